//! Sorts run along the rows of matrices. A comparator that compares one key of each side becomes a sort on that key,
//! as an unsigned integer, which the kernel can do by radix.

use hlolift_frontend::{
    ArrayType, Body, Builder, Comparison, ElementType, Function, Op, Term, Terms, Value, inverse, other_dims, pick,
};

use super::ranks;
use super::scatter::map;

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
    let sort = |comparator: Body, operands: &[Term<'b>]| -> Terms<'b> {
        let sorted = builder.push(Op::Sort { dimension: 1, comparator }, operands);
        sorted[operands.len() - x.len()..].iter().map(|x| x.slice_along(1, 0..kept, 1)).collect()
    };
    let sorted = match key(comparator, &rows) {
        Some(key) if matrix[1] <= longest_ranked => ranks::sorted(key, &rows, kept),
        Some(key) => {
            let operands = [&[key], &rows[..]].concat();
            let pairs: Vec<_> = operands.iter().flat_map(|row| vec![ArrayType::scalar(row.element()); 2]).collect();
            sort(Builder::function("by_key", &pairs, |_, p| vec![p[0].lt(p[1])]), &operands)
        }
        None => sort(comparator.clone(), &rows),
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

/// Unsigned integers that rise in the comparator's order.
fn key<'b>(comparator: &Function, rows: &[Term<'b>]) -> Option<Term<'b>> {
    let last = comparator.producer(comparator.results()[0])?;
    let Op::Compare(comparison @ (Comparison::Lt | Comparison::Gt)) = last.op else { return None };
    let is_swapped = side(comparator, last.operands[0], false).is_none();
    let formula = side(comparator, last.operands[0], is_swapped)?;
    let element = formula.ty(formula.results()[0]).element;
    if formula != side(comparator, last.operands[1], !is_swapped)? || !element.is_core() || element == ElementType::Pred
    {
        return None;
    }
    let mut key = map(&formula, rows)[0];
    if element.is_float() {
        // The zeros are equal. A NaN is in no order, so it may go anywhere.
        key = key.equals(0.0).select(key.like(0.0), key).total_order_key();
    }
    let unsigned = key.bitcast(ElementType::integer(false, element.bits()));
    let rising = if key.element().is_signed() { unsigned ^ (1i64 << (element.bits() - 1)) } else { unsigned };
    Some(if (comparison == Comparison::Lt) != is_swapped { rising } else { !rising })
}
