//! A scatter of very many windows goes into several copies of its target, one for each task, where the way that they are
//! combined cannot change the result.

use std::sync::Arc;

use hlolift_frontend::{BinaryOp, Body, IndexingDims, Op, Term, Terms, other_dims};

use crate::shapes::{cut, divisor_up_to, past};

/// The fewest windows for each copy of a target, and the fewest updates for each of its elements.
const FEWEST_WINDOWS: usize = 4096;
const UPDATES_FOR_EACH: usize = 12;
/// The room in the arena for all the copies.
const COPIES_BYTES: usize = 1 << 20;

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
    let copies = divisor_up_to(updates.shape()[in_updates], most.min(COPIES_BYTES / target.ty().bytes()).min(64));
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
        is_sorted: false,
    };
    let identity = target.builder.scalar_bits(target.element(), op.identity(target.element())?);
    let empty = identity.splat(&[&[copies], &target.shape()[..]].concat());
    let scatter = Op::Scatter { dims: Arc::new(dims), body: body.clone() };
    let filled =
        target.builder.apply(scatter, &[empty, cut(indices, in_indices, copies), cut(updates, in_updates, copies)]);
    Some(body.map(&[target, filled.reduce(op, &[0])]))
}
