//! Operations that take sizes as operands. Those are evaluated while importing, and the static form is built.

use super::reductions::WindowLists;
use super::scope::{Role, Scope};
use super::site::{Built, Site, one};
use super::{contractions, movement, random};
use crate::syntax::Parsed;
use crate::syntax::attribute::{items, unescaped, unquoted};
use crate::{ArrayType, BinaryOp, Dims, ElementType, Literal, MAX_RANK, Op, Term, Terms};

/// Arithmetic on sizes involves no larger arrays.
const MAX_EVALUATED: usize = 1024;

impl<'b> Scope<'_, 'b, '_> {
    /// The value of a small array that follows from constants alone.
    pub fn known(&self, term: Term<'b>) -> Option<Literal> {
        let (function, known) = (term.builder.view(), &mut *self.frame.known.borrow_mut());
        let mut pending = vec![term.value];
        while let Some(&value) = pending.last() {
            let is_small = |&value: &_| function.ty(value).count() <= MAX_EVALUATED;
            let producer = function
                .producer(value)
                .filter(|i| i.results.iter().all(is_small) && !matches!(i.op, Op::While { .. } | Op::Call(_)));
            match producer {
                _ if known.contains_key(&value) => drop(pending.pop()),
                None => drop(known.insert(value, None)),
                Some(instruction) => {
                    match instruction.operands.iter().find(|operand| !matches!(known.get(operand), Some(Some(_)))) {
                        Some(&operand) if !known.contains_key(&operand) => pending.push(operand),
                        Some(_) => drop(known.insert(value, None)),
                        None => {
                            let operands: Vec<_> =
                                instruction.operands.iter().filter_map(|operand| known[operand].clone()).collect();
                            let results = match &instruction.op {
                                Op::Constant(literal) => Some(vec![literal.clone()]),
                                op => (self.importer.evaluate)(op, &operands),
                            };
                            for (position, &result) in instruction.results.iter().enumerate() {
                                known.insert(result, results.as_ref().map(|results| results[position].clone()));
                            }
                        }
                    }
                }
            }
        }
        known[&term.value].clone()
    }
}

fn known_integers<'b>(site: &Site<'_, 'b, '_>, term: Term<'b>) -> Option<Vec<i64>> {
    let literal = site.scope.known(term)?;
    (0..term.count()).map(|position| literal.integer(position)?.try_into().ok()).collect()
}

fn integers<'b, 't>(site: &Site<'_, 'b, 't>, term: Term<'b>) -> Parsed<'t, Vec<i64>> {
    known_integers(site, term)
        .map_or_else(|| site.unsupported("a size depends on values that are known only while running"), Ok)
}

fn sizes<'b, 't>(site: &Site<'_, 'b, 't>, term: Term<'b>) -> Parsed<'t, Dims> {
    let sizes = integers(site, term)?;
    if sizes.len() > MAX_RANK || sizes.iter().any(|&size| size < 0) {
        return site.invalid(format!("{:?} is no shape", &sizes[..sizes.len().min(MAX_RANK)]));
    }
    Ok(sizes.into_iter().map(|size| size as usize).collect())
}

/// The shape that an operand holds. Where it is not known, a static result's is the only one that is valid.
pub(super) fn result_shape<'b, 't>(site: &Site<'_, 'b, 't>, shape: Term<'b>) -> Parsed<'t, Dims> {
    match site.result(0)?.fixed() {
        Some(ty) if known_integers(site, shape).is_none() => Ok(ty.shape),
        _ => sizes(site, shape),
    }
}

pub(super) fn dimension_size<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([x], dimension) = (site.operands()?, site.natural(&["dimension", "dim", "dimensions"])?);
    match x.shape().get(dimension).map(|&size| i32::try_from(size)) {
        Some(Ok(size)) => one(site.builder.scalar_bits(ElementType::S32, size as u64)),
        _ => site.invalid(format!("{} has no dimension {dimension} whose size fits s32", x.ty())),
    }
}

/// Without bounded dimensions, it can only restate a size.
pub(super) fn set_dimension_size<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([x, size], dimension) = (site.operands()?, site.natural(&["dimension", "dim", "dimensions"])?);
    site.require(
        x.shape().get(dimension..=dimension) == Some(&sizes(site, size)?),
        "the size is not that of the dimension",
    )?;
    one(x)
}

pub(super) fn broadcast<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, shape] = site.operands()?;
    one(site.broadcast(x, &result_shape(site, shape)?, &site.dims(&["broadcast_dimensions", "dims"])?)?)
}

pub(super) fn reshape<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let shape = if site.is_hlo() { site.fixed_result(0)?.shape } else { result_shape(site, site.operands::<2>()?[1])? };
    one(site.reshape(site.first_operand()?, &shape)?)
}

pub(super) fn iota<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ty = ArrayType { element: site.result(0)?.element, shape: result_shape(site, site.operands::<1>()?[0])? };
    site.push(Op::Iota { ty, dimension: site.natural(&["iota_dimension", "dim"])? }, &[])
}

pub(super) fn pad<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, value, low, high, interior] = site.operands()?;
    movement::padded(site, &[x, value], &[integers(site, low)?, integers(site, high)?, integers(site, interior)?])
}

pub(super) fn gather<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, indices, slice_sizes] = site.operands()?;
    movement::gather(site, &[x, indices], sizes(site, slice_sizes)?)
}

pub(super) fn convolution<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, kernel, padding] = site.operands()?;
    contractions::convolution(site, [x, kernel], Some(integers(site, padding)?))
}

/// Whether two values are computed in the same way, as far as so many steps can show.
fn are_alike(a: Term, b: Term, steps: &mut usize) -> bool {
    *steps = steps.saturating_sub(1);
    let alike = |((op, x), (other, y)): ((Op, Terms), (Op, Terms))| {
        let has_one_result = op.is_elementwise()
            || matches!(
                op,
                Op::Constant(_) | Op::Reshape(_) | Op::Concatenate(_) | Op::Slice(_) | Op::Broadcast { .. }
            );
        *steps > 0
            && has_one_result
            && op == other
            && x.len() == y.len()
            && x.iter().zip(&y).all(|(&x, &y)| are_alike(x, y, steps))
    };
    a.value == b.value || a.producer().zip(b.producer()).is_some_and(alike)
}

/// A slice if the starts are known. Otherwise the limits must be the starts plus known sizes.
pub(super) fn slice<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, starts, limits, strides] = site.operands()?;
    let strides = sizes(site, strides)?;
    if known_integers(site, starts).is_some() && known_integers(site, limits).is_some() {
        return movement::strided_slice(site, x, &sizes(site, starts)?, &sizes(site, limits)?, &strides);
    }
    let lengths = match (limits.producer(), site.result(0)?.fixed()) {
        (Some((Op::Binary(BinaryOp::Add), terms)), _)
            if let Some(side) = terms.iter().position(|&term| are_alike(term, starts, &mut { MAX_EVALUATED })) =>
        {
            sizes(site, terms[1 - side])?
        }
        (_, Some(ty)) => ty
            .shape
            .iter()
            .zip(&strides)
            .map(|(&size, stride)| stride.saturating_mul(size.saturating_sub(1)).saturating_add(size.min(1)))
            .collect(),
        _ => sizes(site, limits)?,
    };
    let part = site.apply(Op::DynamicSlice(lengths.clone()), &movement::with_scalar_starts(&[x, starts], 1))?;
    movement::strided_slice(site, part, &vec![0; lengths.len()], &lengths, &strides)
}

pub(super) fn reduce_window<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let Some((arrays, &[sizes, strides, base_dilations, window_dilations, padding])) = site.operands.split_last_chunk()
    else {
        return site.invalid("an operand is missing");
    };
    let lists = WindowLists {
        sizes: integers(site, sizes)?,
        strides: integers(site, strides)?,
        padding: integers(site, padding)?,
        base_dilations: integers(site, base_dilations)?,
        window_dilations: integers(site, window_dilations)?,
        reversals: Vec::new(),
    };
    let [reducer] = items(site.required(&["called_computations"])?)?[..] else {
        return site.invalid("there must be one reducer");
    };
    site.push(
        Op::ReduceWindow { window: lists.window(site)?, body: site.importer.function(reducer, Role::Scalar)? },
        arrays,
    )
}

pub(super) fn top_k<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, k] = site.operands()?;
    let [k] = sizes(site, k)?[..] else { return site.invalid("k must be a scalar") };
    site.push(Op::TopK { k, largest: true }, &[x])
}

pub(super) fn bit_generator<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [state, shape] = site.operands()?;
    random::generate_bits(site, state, ArrayType { element: site.result(1)?.element, shape: sizes(site, shape)? })
}

/// A custom call's operands without those that only give the results' shapes, and the results' types.
pub(super) fn resolve_results<'b, 't>(site: &Site<'_, 'b, 't>) -> Parsed<'t, (Terms<'b>, Vec<ArrayType>)> {
    let positions = site.dims(&["indices_of_shape_operands"])?;
    if positions.is_empty() {
        return Ok((site.operands.clone(), site.fixed_results()?));
    }
    let mut results = Vec::new();
    for (&position, leaf) in positions.iter().zip(site.result_leaves()) {
        let Some(&shape) = site.operands.get(position) else { return site.invalid("a shape operand is missing") };
        results.push(ArrayType { element: leaf.element, shape: sizes(site, shape)? });
    }
    let operands = site.operands.iter().enumerate().filter(|(position, _)| !positions.contains(position));
    Ok((operands.map(|(_, &operand)| operand).collect(), results))
}

/// Reports a failed assertion in the exporter's words, where `{0}` stands for the next operand, and so on.
pub(super) fn assertion<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if integers(site, site.first_operand()?)? != [0] {
        return Ok(Terms::new());
    }
    let mut message = unescaped(unquoted(site.required(&["error_message"])?), site.importer.program.language);
    for (position, &operand) in site.operands[1..].iter().enumerate() {
        let values: Vec<_> = integers(site, operand)?.iter().map(i64::to_string).collect();
        message = message.replace(&format!("{{{position}}}"), &values.join(", "));
    }
    crate::syntax::invalid(site.operation.name, message)
}
