//! Reductions, running combinations and sorting.

use hlolift_frontend::{
    ArrayType, BinaryOp, Dims, ElementType, Function, Literal, Op, WindowDim, inverse, other_dims, pick,
};

use super::elementwise::{binary, convert};
use super::movement::{broadcast, concatenate, transpose};
use super::{LONGEST_RUN, Result, apply, evaluate, evaluate_op, part, reshaped, run};

/// Applies a function of scalars at each position of vectors.
fn map(body: &Function, vectors: &[Literal]) -> Result<Vec<Literal>> {
    let length = vectors[0].ty().count();
    let lifts = |op: &Op| op.is_elementwise() || matches!(op, Op::Constant(literal) if literal.ty().rank() == 0);
    if body.instructions().iter().all(|instruction| lifts(&instruction.op)) {
        return run(body, vectors, |op, operands| match op {
            Op::Constant(scalar) => Ok(vec![broadcast(scalar, &[length], &[])]),
            _ => evaluate_op(op, operands),
        });
    }
    let mut columns = vec![Vec::new(); body.results().len()];
    for position in 0..length {
        let results = evaluate(body, &vectors.iter().map(|x| part(x, position, &[])).collect::<Vec<_>>())?;
        columns.iter_mut().zip(results).for_each(|(column, result)| column.extend_from_slice(result.bytes()));
    }
    let vector = |(&result, bytes)| Literal::new(ArrayType::new(body.ty(result).element, &[length]), bytes);
    Ok(body.results().iter().zip(columns).map(vector).collect())
}

/// Combines in row-major order, but a reorderable operation goes by halves, which is faster and more accurate.
pub(super) fn reduce(operands: &[Literal], dimensions: &[usize], body: &Function) -> Result<Vec<Literal>> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let shape = &inputs[0].ty().shape;
    let kept = other_dims(shape.len(), dimensions);
    let (reduced, result_shape) = (other_dims(shape.len(), &kept), pick(shape, &kept));
    let width: usize = result_shape.iter().product();
    let mut rows: usize = pick(shape, &reduced).iter().product();
    let mut inputs: Vec<_> = inputs.iter().map(|x| transpose(x, &[&reduced[..], &kept].concat())).collect();
    let mut totals: Vec<_> = initial.iter().map(|x| broadcast(x, &[width], &[])).collect();
    if let Some(op) = body.as_reorderable() {
        while rows > 0 {
            if rows % 2 == 1 {
                totals[0] = binary(op, &totals[0], &part(&inputs[0], (rows - 1) * width, &[width]))?;
            }
            rows /= 2;
            inputs[0] =
                binary(op, &part(&inputs[0], 0, &[rows * width]), &part(&inputs[0], rows * width, &[rows * width]))?;
        }
    }
    for row in 0..rows {
        totals.extend(inputs.iter().map(|x| part(x, row * width, &[width])));
        totals = map(body, &totals)?;
    }
    Ok(totals.iter().map(|total| reshaped(total, &result_shape)).collect())
}

/// The windows of an array that is padded with `filling`.
pub(super) fn padded_windows(x: &Literal, filling: &Literal, window: &[WindowDim]) -> Result<Literal> {
    let padded = apply(Op::Pad(window.iter().map(|w| w.pad).collect()), &[x, filling])?;
    apply(Op::Windows(window.iter().map(|w| w.sliding).collect()), &[&padded])
}

pub(super) fn reduce_window(operands: &[Literal], window: &[WindowDim], body: &Function) -> Result<Vec<Literal>> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let mut operands = inputs
        .iter()
        .zip(initial)
        .map(|(x, filling)| padded_windows(x, filling, window))
        .collect::<Result<Vec<_>>>()?;
    operands.extend_from_slice(initial);
    reduce(&operands, &(window.len()..2 * window.len()).collect::<Dims>(), body)
}

fn running_totals(op: BinaryOp, rows: &mut [Literal]) -> Result<()> {
    if rows.len() <= LONGEST_RUN {
        return (1..rows.len()).try_for_each(|i| binary(op, &rows[i - 1], &rows[i]).map(|total| rows[i] = total));
    }
    let (first, second) = rows.split_at_mut(rows.len() / 2);
    running_totals(op, first)?;
    running_totals(op, second)?;
    second.iter_mut().try_for_each(|row| binary(op, &first[first.len() - 1], row).map(|total| *row = total))
}

pub(super) fn cumulative(op: BinaryOp, x: &Literal, dimension: usize, reverse: bool) -> Result<Literal> {
    let order = [&[dimension], &other_dims(x.ty().rank(), &[dimension])[..]].concat();
    let moved = transpose(x, &order);
    let mut row_shape = moved.ty().shape.clone();
    let length = std::mem::replace(&mut row_shape[0], 1);
    let mut rows: Vec<_> = (0..length).map(|row| part(&moved, row * (x.ty().count() / length), &row_shape)).collect();
    if reverse {
        rows.reverse();
    }
    running_totals(op, &mut rows)?;
    if reverse {
        rows.reverse();
    }
    Ok(transpose(&concatenate(&rows, 0, moved.ty().clone()), &inverse(&order)))
}

/// A stable merge sort that, unlike the standard library's, accepts a comparator that is no order.
fn merge_sort(items: &[usize], is_less: &impl Fn(usize, usize) -> Result<bool>) -> Result<Vec<usize>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let (left, right) = items.split_at(items.len() / 2);
    let (left, right) = (merge_sort(left, is_less)?, merge_sort(right, is_less)?);
    let (mut left, mut right, mut merged) = (&left[..], &right[..], Vec::with_capacity(items.len()));
    while let (Some(&l), Some(&r)) = (left.first(), right.first()) {
        merged.extend(if is_less(r, l)? { right.split_off_first() } else { left.split_off_first() });
    }
    Ok([&merged, left, right].concat())
}

fn picked(x: &Literal, positions: &[usize], ty: ArrayType) -> Literal {
    let (bytes, width) = (x.bytes(), ty.element.bytes());
    Literal::new(ty, positions.iter().flat_map(|position| &bytes[position * width..][..width]).copied().collect())
}

pub(super) fn sort(operands: &[Literal], dimension: usize, comparator: &Function) -> Result<Vec<Literal>> {
    let ty = operands[0].ty();
    let order = [&other_dims(ty.rank(), &[dimension])[..], &[dimension]].concat();
    let moved: Vec<_> = operands.iter().map(|x| transpose(x, &order)).collect();
    let is_less = |a, b| {
        let pairs: Vec<_> = moved.iter().flat_map(|x| [part(x, a, &[]), part(x, b, &[])]).collect();
        Ok(evaluate(comparator, &pairs)?[0].bits(0) != 0)
    };
    let mut positions = Vec::new();
    for row in (0..ty.count()).collect::<Vec<_>>().chunks(ty.shape[dimension]) {
        positions.append(&mut merge_sort(row, &is_less)?);
    }
    Ok(moved.iter().map(|x| transpose(&picked(x, &positions, x.ty().clone()), &inverse(&order))).collect())
}

pub(super) fn top_k(x: &Literal, k: usize, largest: bool, ty: ArrayType) -> Result<Vec<Literal>> {
    let comparable =
        if x.ty().element.is_float() && x.ty().element.bits() < 32 { convert(x, ElementType::F32)? } else { x.clone() };
    let sign = 1 << (comparable.ty().element.bits() - 1);
    let key = |&position: &usize| {
        let bits = i128::from(comparable.bits(position));
        let key = comparable.integer(position).unwrap_or(if bits & sign == 0 { bits } else { sign - 1 - bits });
        if largest { -key } else { key }
    };
    let length = x.ty().shape[ty.rank() - 1];
    let mut positions = Vec::new();
    for row in (0..x.ty().count()).collect::<Vec<_>>().chunks_mut(length) {
        row.sort_by_key(key);
        positions.extend_from_slice(&row[..k]);
    }
    let indices = Literal::from_bits(
        ty.with_element(ElementType::S32),
        positions.iter().map(|&position| (position % length) as u64),
    );
    Ok(vec![picked(x, &positions, ty), indices])
}
