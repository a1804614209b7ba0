//! A long scatter with sorted indices, such as a sparse matrix times a vector, is shared out by its target's rows. Each task
//! takes the chunks of updates whose indices reach its rows, so any order of indices gives the right result.

use std::sync::Arc;

use hlolift_frontend::ElementType::{S32, S64};
use hlolift_frontend::{BinaryOp, Body, Dims, IndexingDims, Op, Term, Terms};

use crate::grid::Grid;
use crate::machine::Core;

/// In elements of the updates.
const CHUNK: usize = 2048;
const FEWEST_CHUNKS: usize = 32;
const FEWEST_TASKS: usize = 8;
/// Updates must be stored first, which costs longer rows more than the threads gain.
const LONGEST_COMPUTED_ROW: usize = 4;

pub fn by_rows<'b>(x: &[Term<'b>], dims: &IndexingDims, body: &Body, core: &Core) -> Option<Term<'b>> {
    let &[target, indices, updates] = x else { return None };
    let (shape, count, builder) = (target.shape(), indices.count(), target.builder);
    let takes_rows = dims.index_map[..] == [0] && dims.collapsed[..] == [0] && dims.operand_batching.is_empty();
    let is_plain = takes_rows
        && dims.window.iter().copied().eq(1..shape.len())
        && updates.shape()[..] == [&[count], &shape[1..]].concat();
    let (row, fits) =
        (updates.count() / count, matches!(indices.element(), S32 | S64) && i32::try_from(count.max(shape[0])).is_ok());
    let pays =
        updates.count() >= FEWEST_CHUNKS * CHUNK && (row <= LONGEST_COMPUTED_ROW || updates.producer().is_none());
    (dims.is_sorted && is_plain && fits && pays && count >= FEWEST_CHUNKS).then_some(())?;
    let height = shape[0].div_ceil(FEWEST_TASKS).min(core.l1 / (row * target.element().bytes()));
    (height > 0 && shape[0] >= FEWEST_TASKS).then_some(())?;

    let length = CHUNK.div_ceil(row);
    let stored = builder.push(Op::Barrier, &[indices.reshape(&[count]), updates]);
    let chunks = Grid { sizes: Dims::from_slice(&[count]), extents: Dims::from_slice(&[length]) }.tiles(stored[0]);
    let [lowest, highest] = [BinaryOp::Minimum, BinaryOp::Maximum].map(|op| chunks.reduce(op, &[1]));
    let grid = Grid { sizes: shape.clone(), extents: [&[height], &shape[1..]].concat().into() };
    let dims = Arc::new(IndexingDims { index_vector: 1, is_sorted: false, ..dims.clone() });
    Some(grid.for_each(&[target, stored[0], stored[1], lowest, highest], |numbers, x| {
        let top = (numbers[0] * height as i64).min((shape[0] - height) as i64).convert(x[1].element());
        let (reaches, number) = (x[4].ge(top) & x[3].lt(top + height as i64), top.builder.iota(S32, &x[3].shape(), 0));
        let first = reaches.select(number, i64::from(i32::MAX)).reduce(BinaryOp::Minimum, &[0]);
        let last = reaches.select(number, -1).reduce(BinaryOp::Maximum, &[0]);
        let state = [first, grid.tile(x[0], numbers)];
        top.builder.repeat(
            &[x[1], x[2], top, last],
            &state,
            |fixed, state| state[0].le(fixed[3]),
            |fixed, state| {
                let (&[indices, updates, top, _], &[chunk, tile]) = (fixed, state) else { unreachable!("as passed") };
                // The last chunk starts early, and must not add what the one before has.
                let (start, builder) = (chunk * length as i64, chunk.builder);
                let is_new = builder.iota(S32, &[length], 0).ge(start - (count - length) as i64);
                let places = is_new.select(indices.dynamic_slice(&[start], &[length]) - top, -1);
                let starts: Terms = [start].into_iter().chain(shape[1..].iter().map(|_| start.like(0))).collect();
                let rows = updates.dynamic_slice(&starts, &[&[length], &shape[1..]].concat());
                vec![chunk + 1, builder.apply(Op::Scatter { dims, body: body.clone() }, &[tile, places, rows])]
            },
        )[1]
    }))
}
