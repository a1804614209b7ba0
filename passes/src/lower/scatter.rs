//! A scatter of one window is a dynamic update, which fuses and can live in registers. One of very many goes into
//! several copies of its target, one for each task, where the way they are combined cannot change the result.

use std::sync::Arc;

use hlolift_frontend::{
    BinaryOp, Body, Dims, ElementType, Function, IndexingDims, Instruction, Op, Term, Terms, Value, other_dims,
};

use super::{cut, past};

/// The fewest windows for each copy of a target, and the fewest updates for each of its elements.
const FEWEST_WINDOWS: usize = 4096;
const UPDATES_FOR_EACH: usize = 12;
/// The room in the arena for all the copies.
const COPIES_BYTES: usize = 1 << 20;

/// Whether an instruction on scalars means the same on whole arrays.
pub fn applies_to_arrays(function: &Function, instruction: &Instruction) -> bool {
    let is_scalar = |value: &Value| function.ty(*value).rank() == 0;
    let is_pointwise = instruction.op.is_elementwise() || matches!(instruction.op, Op::Constant(_) | Op::Bitcast(_));
    is_pointwise && instruction.operands.iter().chain(&instruction.results).all(is_scalar)
}

pub fn is_elementwise(body: &Body) -> bool {
    body.instructions().iter().all(|instruction| applies_to_arrays(body, instruction))
}

/// Applies a function that [`is_elementwise`] to whole arrays.
pub fn map<'b>(body: &Body, arguments: &[Term<'b>]) -> Terms<'b> {
    let (builder, shape) = (arguments[0].builder, arguments[0].shape());
    let location = builder.location();
    let results = builder.rebuild(body, arguments, |instruction, operands| {
        builder.locate(&location);
        let result = builder.apply(instruction.op.clone(), operands);
        smallvec::smallvec![if operands.is_empty() { result.splat(&shape) } else { result }]
    });
    builder.locate(&location);
    results
}

pub fn as_update<'b>(x: &[Term<'b>], dims: &IndexingDims, body: &Body) -> Option<Terms<'b>> {
    let (builder, count) = (x[0].builder, x.len() / 2);
    let (inputs, indices, updates) = (&x[..count], x[count], &x[count + 1..]);
    let (whole, components) = (inputs[0].shape(), dims.index_map.len());
    let mut sizes: Dims = smallvec::smallvec![1; whole.len()];
    for (&from, to) in dims.window.iter().zip(dims.operand_window(whole.len())) {
        sizes[to] = updates[0].shape()[from];
    }
    let last_start = |d: usize| (whole[d] - sizes[d]) as i64;
    let known =
        |i: usize| indices.splat_literal().map_or_else(|| indices.literal()?.integer(i), |splat| splat.integer(0));
    let is_inside =
        |i: usize| known(i).is_some_and(|start| (0..=last_start(dims.index_map[i]).into()).contains(&start));
    if updates[0].count() != sizes.iter().product() || !is_elementwise(body) {
        return None;
    }

    let mut starts = vec![builder.scalar(ElementType::S64, 0.0); whole.len()];
    let mut inside = None;
    for (i, &d) in dims.index_map.iter().enumerate() {
        if let Some(start) = known(i).filter(|_| is_inside(i)) {
            starts[d] = builder.scalar_bits(ElementType::S64, start as u64);
        } else {
            starts[d] =
                indices.reshape(&[components]).slice_along(0, i..i + 1, 1).reshape(&[]).convert(ElementType::S64);
            let fits = starts[d].bitcast(ElementType::U64).le(last_start(d));
            inside = Some(inside.map_or(fits, |others| fits & others));
        }
    }
    let old: Terms = inputs.iter().map(|input| input.dynamic_slice(&starts, &sizes)).collect();
    let arguments: Terms = old.iter().copied().chain(updates.iter().map(|update| update.reshape(&sizes))).collect();
    let new = map(body, &arguments);
    let guarded = |i: usize| inside.map_or(new[i], |inside| inside.select(new[i], old[i]));
    Some((0..count).map(|i| inputs[i].dynamic_update_slice(guarded(i), &starts)).collect())
}

pub fn into_copies<'b>(x: &[Term<'b>], dims: &IndexingDims, body: &Body) -> Option<Terms<'b>> {
    let (&[target, indices, updates], op) = (x, body.as_reorderable()?) else { return None };
    let rounds = target.element().is_float() && matches!(op, BinaryOp::Add | BinaryOp::Multiply);
    if rounds || !dims.operand_batching.is_empty() {
        return None;
    }
    let batch = other_dims(updates.rank(), &dims.window);
    let outer = batch.iter().position(|&d| updates.shape()[d] > 1)?;
    let (in_updates, in_indices) = (batch[outer], outer + usize::from(outer >= dims.index_vector));
    let windows: usize = batch.iter().map(|&d| updates.shape()[d]).product();
    let most = (updates.count() / (UPDATES_FOR_EACH * target.count())).min(windows / FEWEST_WINDOWS);
    let copies =
        super::divisor_up_to(updates.shape()[in_updates], most.min(COPIES_BYTES / target.ty().bytes()).min(64));
    if copies == 1 {
        return None;
    }
    let dims = IndexingDims {
        window: past(&dims.window, in_updates),
        collapsed: past(&dims.collapsed, 0),
        index_map: past(&dims.index_map, 0),
        operand_batching: smallvec::smallvec![0],
        indices_batching: smallvec::smallvec![in_indices],
        index_vector: past(&[dims.index_vector], in_indices)[0],
    };
    let identity = target.builder.scalar_bits(target.element(), op.identity(target.element())?);
    let empty = identity.splat(&[&[copies], &target.shape()[..]].concat());
    let scatter = Op::Scatter { dims: Arc::new(dims), body: body.clone() };
    let filled =
        target.builder.apply(scatter, &[empty, cut(indices, in_indices, copies), cut(updates, in_updates, copies)]);
    Some(map(body, &[target, filled.reduce(op, &[0])]))
}
