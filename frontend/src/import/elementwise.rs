//! Elementwise operations, and CHLO's forms of them that broadcast.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::operations::bare;
use super::site::{Built, Site, one};
use crate::syntax::attribute::keyword;
use crate::syntax::{Parsed, invalid};
use crate::{BinaryOp, Comparison, Dims, ElementType, Extended, Op, SpecialFunction, Term, Terms, UnaryOp};

/// The operations that have no attributes, by their bare names.
static PLAIN: LazyLock<FxHashMap<String, Op>> = LazyLock::new(|| {
    let special = SpecialFunction::ALL.iter().map(|&function| Extended::Special(function));
    (UnaryOp::ALL.iter().map(|&op| Op::Unary(op)))
        .chain(BinaryOp::ALL.iter().map(|&op| Op::Binary(op)))
        .chain(special.chain([Extended::Complex]).map(Op::Extended))
        .map(|op| (bare(op.name()), op))
        .collect()
});

pub(super) fn is_plain(name: &str) -> bool {
    PLAIN.contains_key(name)
}

/// Builds the operation of this bare name, whose operands may belong to another function than the site's.
pub(super) fn by_name<'c, 't>(site: &Site<'_, '_, 't>, name: &str, operands: &[Term<'c>]) -> Built<'c, 't> {
    let (Some(op), Some(first)) = (PLAIN.get(name), operands.first()) else {
        return site.invalid("expected an elementwise operation with its operands");
    };
    let op = match (op, first.element()) {
        (Op::Binary(BinaryOp::Add | BinaryOp::Maximum), ElementType::Pred) => Op::Binary(BinaryOp::Or),
        (Op::Binary(BinaryOp::Multiply | BinaryOp::Minimum), ElementType::Pred) => Op::Binary(BinaryOp::And),
        (Op::Binary(BinaryOp::Remainder), element) if element.is_complex() => {
            return site.unsupported("the specification leaves the remainder of complex numbers undefined");
        }
        _ => op.clone(),
    };
    first.builder.try_push(op, operands).or_else(|error| site.invalid(error))
}

pub(super) fn plain<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    by_name(site, &bare(site.operation.name), &site.operands)
}

pub(super) fn compare<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    compare_these(site, &site.operands)
}

fn compare_these<'b, 't>(site: &Site<'_, 'b, 't>, operands: &[Term<'b>]) -> Built<'b, 't> {
    let comparison = match site.operation.name {
        "equal-to" => Comparison::Eq,
        "not-equal-to" => Comparison::Ne,
        "less-than" => Comparison::Lt,
        "less-than-or-equal-to" => Comparison::Le,
        "greater-than" => Comparison::Gt,
        "greater-than-or-equal-to" => Comparison::Ge,
        _ => site.choice(&["comparison_direction", "direction", ""], Comparison::ALL, Comparison::name)?,
    };
    let mut orders = ["", "compare_type", "type", "order"].into_iter().flat_map(|name| site.attributes_named(name));
    let is_total = orders.any(|order| keyword(order).starts_with("TOTAL"));
    let key = |&x: &Term<'b>| match x.element() {
        element if !is_total || !element.is_float() => x,
        element if element.bits() < 16 => x.convert(ElementType::F32).total_order_key(),
        _ => x.total_order_key(),
    };
    site.require(operands.iter().all(|x| x.element() == operands[0].element()), "the operands must have one type")?;
    site.push(Op::Compare(comparison), &operands.iter().map(key).collect::<Terms>())
}

pub(super) fn select<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [pred, on_true, on_false] = site.operands()?;
    site.push(Op::Select, &[site.spread(pred, &on_true.shape()), on_true, on_false])
}

pub(super) fn clamp<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [low, x, high] = site.operands()?;
    let raised = by_name(site, "maximum", &[x, site.spread(low, &x.shape())])?[0];
    by_name(site, "minimum", &[raised, site.spread(high, &x.shape())])
}

pub(super) fn reduce_precision<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (exponent_bits, mantissa_bits) = match site.attribute(&["format"]) {
        Some(format) => {
            let parse =
                || format.strip_prefix('e')?.split_once('m').and_then(|(e, m)| e.parse().ok().zip(m.parse().ok()));
            parse().map_or_else(|| invalid(format, "expected a format such as `e5m10`"), Ok)?
        }
        None => (site.natural(&["exponent_bits"])?, site.natural(&["mantissa_bits"])?),
    };
    let [exponent_bits, mantissa_bits] = [exponent_bits, mantissa_bits].map(|bits: usize| bits.min(64) as u32);
    site.build(Op::Extended(Extended::ReducePrecision { exponent_bits, mantissa_bits }))
}

pub(super) fn conjugate<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [z] = site.operands()?;
    if !z.element().is_complex() {
        return one(z);
    }
    let part = |part| site.apply(Op::Extended(part), &[z]);
    site.push(Op::Extended(Extended::Complex), &[part(Extended::Real)?, -part(Extended::Imag)?])
}

pub(super) fn square<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [z] = site.operands()?;
    if !z.element().is_complex() {
        return by_name(site, "multiply", &[z, z]);
    }
    // (x - y)(x + y) neither cancels nor overflows early, as x² - y² does.
    let part = |part| site.apply(Op::Extended(part), &[z]);
    let (x, y) = (part(Extended::Real)?, part(Extended::Imag)?);
    let cancels = x.is_finite() & x.abs().equals(y.abs());
    site.push(Op::Extended(Extended::Complex), &[cancels.select(x.like(0.0), (x - y) * (x + y)), 2.0 * (x * y)])
}

pub(super) fn is_infinite<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x] = site.operands()?;
    site.require(x.element().is_float(), "the operand must be a float")?;
    let x = if x.element().is_core() { x } else { x.convert(ElementType::F32) };
    one(match &bare(site.operation.name)[..] {
        "is_pos_inf" => x.equals(f64::INFINITY),
        "is_neg_inf" => x.equals(f64::NEG_INFINITY),
        _ => x.abs().equals(f64::INFINITY),
    })
}

/// NumPy's rule, unless `broadcast_dimensions` places the operand of lower rank.
pub(super) fn broadcasting<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let rank = site.operands.iter().map(|x| x.rank()).max().unwrap_or(0);
    let given = site.dims(&["broadcast_dimensions"])?;
    site.require(given.iter().all(|&d| d < rank), "a broadcast dimension does not exist")?;
    let places = |x: Term| {
        if x.rank() < rank && given.len() == x.rank() { given.clone() } else { (rank - x.rank()..rank).collect() }
    };
    let mut shape: Dims = smallvec::smallvec![1; rank];
    for &x in &site.operands {
        places(x).into_iter().zip(x.shape()).filter(|&(_, size)| size != 1).for_each(|(d, size)| shape[d] = size);
    }
    let operands = site.operands.iter().map(|&x| site.broadcast(x, &shape, &places(x))).collect::<Parsed<Terms>>()?;
    match bare(site.operation.name).trim_start_matches("broadcast_") {
        "compare" => compare_these(site, &operands),
        "select" => site.push(Op::Select, &operands),
        name => by_name(site, name, &operands),
    }
}
