//! Sorts run along the rows of matrices. Under a comparator that compares one key of each side, the order of the keys
//! is found once, by counting or by a `top_k`, and each operand is gathered in that order.

use hlolift_frontend::ElementType::{Pred, S32};
use hlolift_frontend::{Body, Builder, Comparison, Function, Op, Term, Terms, Value, inverse, other_dims, pick};

use super::ranks;
use super::scatter::map;
use crate::plan::{POSITION_BITS, candidates};

/// Whether the kernel of `top_k` has bits enough for its positions.
pub fn suits_the_network(length: usize, k: usize) -> bool {
    candidates(length, k) < 1 << POSITION_BITS && i32::try_from(length).is_ok()
}

/// The first `kept` along the dimension, once sorted.
pub fn along_rows<'b>(
    x: &[Term<'b>],
    dimension: usize,
    comparator: &Body,
    kept: usize,
    longest_ranked: usize,
) -> Terms<'b> {
    let (builder, mut shape) = (x[0].builder, x[0].shape());
    let mut order = other_dims(shape.len(), &[dimension]);
    order.push(dimension);
    let matrix = [x[0].count() / shape[dimension], shape[dimension]];
    let rows: Terms = x.iter().map(|x| x.transpose(&order).reshape(&matrix)).collect();
    let sorted: Terms = match key(comparator, &rows).filter(|_| suits_the_network(matrix[1], kept)) {
        Some((key, largest)) => {
            let positions = if matrix[1] <= longest_ranked {
                ranks::positions(if largest { !key } else { key }, kept)
            } else {
                builder.push(Op::TopK { k: kept, largest }, &[key])[1]
            };
            let in_order = |(x, &row): (&Term<'b>, &Term<'b>)| match x.producer() {
                Some((Op::Iota { dimension: along, .. }, _)) if along == dimension => positions.convert(x.element()),
                _ => ranks::taken(row, positions),
            };
            x.iter().zip(&rows).map(in_order).collect()
        }
        None => {
            let sorted = builder.push(Op::Sort { dimension: 1, comparator: comparator.clone() }, &rows);
            sorted.iter().map(|x| x.slice_along(1, 0..kept, 1)).collect()
        }
    };
    shape[dimension] = kept;
    sorted.iter().map(|x| x.reshape(&pick(&shape, &order)).transpose(&inverse(&order))).collect()
}

/// One side of a comparison as a function of its own, of the left or the right parameters alone.
fn side(comparator: &Function, value: Value, right: bool) -> Option<Body> {
    // Depth first, so that the same formula gives the same function however the two sides were interleaved.
    fn copy<'b>(
        from: &Function,
        value: Value,
        to: &'b Builder,
        new: &mut [Option<Term<'b>>],
        depth: usize,
    ) -> Option<Term<'b>> {
        if new[value.index()].is_none() {
            let instruction =
                from.producer(value).filter(|i| depth < 64 && super::scatter::applies_to_arrays(from, i))?;
            let operands: Terms =
                instruction.operands.iter().map(|&v| copy(from, v, to, new, depth + 1)).collect::<Option<_>>()?;
            new[value.index()] = Some(to.apply(instruction.op.clone(), &operands));
        }
        new[value.index()]
    }
    let (builder, mut new) = (Builder::new("key"), vec![None; comparator.value_count()]);
    for &parameter in comparator.parameters().iter().skip(right.into()).step_by(2) {
        new[parameter.index()] = Some(builder.parameter(comparator.ty(parameter).clone()));
    }
    Some(builder.finish(&[copy(comparator, value, &builder, &mut new, 0)?]))
}

/// Integers in the comparator's order, and whether the largest comes first.
fn key<'b>(comparator: &Function, rows: &[Term<'b>]) -> Option<(Term<'b>, bool)> {
    let last = comparator.producer(comparator.results()[0])?;
    let Op::Compare(comparison @ (Comparison::Lt | Comparison::Gt)) = last.op else { return None };
    let is_swapped = side(comparator, last.operands[0], false).is_none();
    let formula = side(comparator, last.operands[0], is_swapped)?;
    let element = formula.ty(formula.results()[0]).element;
    if formula != side(comparator, last.operands[1], !is_swapped)? || !element.is_core() {
        return None;
    }
    let key = match map(&formula, rows)[0] {
        // The zeros are equal. A NaN is in no order, so it may go anywhere.
        key if element.is_float() => key.equals(0.0).select(key.like(0.0), key).total_order_key(),
        key if element == Pred => key.convert(S32),
        key => key,
    };
    Some((key, (comparison == Comparison::Lt) == is_swapped))
}
