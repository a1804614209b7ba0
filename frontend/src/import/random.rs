//! Random numbers. The unseeded `rng` draws from a ThreeFry generator that starts from the caller's seed, and whose
//! state calls, loops and branches pass on, so that no two draws repeat.

use super::operations::bare;
use super::site::{Built, Site, one};
use crate::syntax::attribute::{find, keyword};
use crate::syntax::{Argument, Parsed, invalid};
use crate::{ArrayType, BinaryOp, ElementType, Extended, Module, Op, RngAlgorithm, Term};

pub(super) fn draws(operation: &str) -> bool {
    let name = bare(operation);
    name == "rng" || name.ends_with("rng_get_and_update_state")
}

/// Whether a parameter is the seed that an earlier import added, as the printer marks it.
pub(super) fn is_printed_seed(argument: &Argument) -> bool {
    argument.ty == "u64[]" && find(&argument.attributes, "frontend_attributes") == Some(Module::SEED_MARK)
}

pub(super) fn generator_type() -> ArrayType {
    ArrayType::new(ElementType::U64, &[2])
}

/// The seed is the key, and the counter starts at zero.
pub(super) fn first_generator(seed: Term<'_>) -> Term<'_> {
    seed.builder.concatenate(&[seed.reshape(&[1]), seed.like(0).reshape(&[1])], 0)
}

fn draw<'b, 't>(site: &Site<'_, 'b, 't>, ty: ArrayType) -> Parsed<'t, Term<'b>> {
    let generator = &site.scope.frame.generator;
    let Some(state) = generator.get() else { return site.unsupported("random numbers inside a reducer") };
    let results =
        site.push(Op::Extended(Extended::RngBitGenerator { algorithm: RngAlgorithm::ThreeFry, ty }), &[state])?;
    generator.set(Some(results[0]));
    Ok(results[1])
}

/// Uniform in `[0, 1)`, as f32 or f64, in steps of `2^-bits`.
fn unit_interval<'b, 't>(site: &Site<'_, 'b, 't>, ty: &ArrayType, bits: u32) -> Parsed<'t, Term<'b>> {
    let width = ty.element.bits();
    let random = draw(site, ty.with_element(ElementType::integer(false, width)))?;
    let steps = (random >> (width as i64 - i64::from(bits))).bitcast(ElementType::integer(true, width));
    Ok(steps.convert(ty.element) * 0.5f64.powi(bits as i32))
}

pub(super) fn rng<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([a, b] | [a, b, _]) = site.operands[..] else { return site.invalid("there must be two bounds") };
    let shape = match site.operands.get(2) {
        Some(&shape) => super::symbolic::result_shape(site, shape)?,
        None => site.fixed_result(0)?.shape,
    };
    let element = a.element();
    site.require(
        a.rank() == 0 && a.ty() == b.ty() && !element.is_complex(),
        "the bounds must be real scalars of one type",
    )?;
    let is_normal =
        keyword(site.required(&["distribution", "rng_distribution"])?).to_ascii_lowercase().ends_with("normal");
    let Some(format) = element.float_format() else {
        site.require(!is_normal, "a normal distribution needs floats")?;
        let (low, high) = (a.convert(ElementType::U64), b.convert(ElementType::U64));
        let random = draw(site, ArrayType { element: ElementType::U64, shape })?;
        return one((random.binary(BinaryOp::MultiplyHigh, high - low) + low).convert(element));
    };
    let ty = ArrayType { element: if element.is_core() { element } else { ElementType::F32 }, shape };
    let (a, b) = (a.convert(ty.element), b.convert(ty.element));
    if is_normal {
        // Box and Muller's transform.
        let bits = if ty.element == ElementType::F64 { 53 } else { 24 };
        let radius = ((1.0 - unit_interval(site, &ty, bits)?).log() * -2.0).sqrt();
        return one((radius * (unit_interval(site, &ty, bits)? * std::f64::consts::TAU).cos() * b + a).convert(element));
    }
    // Rounding may reach the upper bound, which is excluded.
    let value =
        (unit_interval(site, &ty, format.mantissa_bits + 1)? * (b - a) + a).convert(element).convert(ty.element);
    one(value.lt(b).select(value, a).convert(element))
}

/// An optimised dump's `rng` keys a generator of its own with this.
pub(super) fn get_and_update_state<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    one(draw(site, site.fixed_result(0)?)?)
}

pub(super) fn bit_generator<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    generate_bits(site, site.operands::<1>()?[0], site.fixed_result(1)?)
}

pub(super) fn generate_bits<'b, 't>(site: &Site<'_, 'b, 't>, state: Term<'b>, ty: ArrayType) -> Built<'b, 't> {
    let name = site.required(&["rng_algorithm", "algorithm"])?;
    let algorithm = match keyword(name).to_ascii_lowercase().trim_start_matches("rng_") {
        "three_fry" => RngAlgorithm::ThreeFry,
        "philox" | "default" => RngAlgorithm::Philox,
        _ => return invalid(name, "expected the algorithm DEFAULT, THREE_FRY or PHILOX"),
    };
    site.push(Op::Extended(Extended::RngBitGenerator { algorithm, ty }), &[state])
}
