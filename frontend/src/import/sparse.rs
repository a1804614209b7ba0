//! JAX's product of a sparse matrix in compressed rows with a dense matrix or vector, as a gather and a scatter.

use super::site::{Built, Site, one};
use super::symbolic;
use crate::{BinaryOp, ElementType, IndexingDims, Op, Term};

/// Each index is a row of an array of this rank, and stands for all of that row.
fn whole_rows(rank: usize) -> IndexingDims {
    IndexingDims {
        window: (1..rank).collect(),
        collapsed: [0][..].into(),
        index_map: [0][..].into(),
        index_vector: 1,
        ..IndexingDims::default()
    }
}

/// The row of each stored entry: one less than the number of rows that start at or before it. Padding, which lies
/// before the first start or from the last on, gets a row that does not exist.
fn rows_of_entries(starts: Term<'_>, entries: usize) -> Term<'_> {
    let none = starts.builder.scalar_bits(ElementType::S64, 0).splat(&[entries]);
    let count = Op::Scatter { dims: whole_rows(1).into(), body: BinaryOp::Add.body(ElementType::S64) };
    let counts = starts.builder.apply(count, &[none, starts, starts.like(1).convert(ElementType::S64)]);
    starts.builder.apply(Op::Cumulative { op: BinaryOp::Add, dimension: 0, reverse: false }, &[counts]) - 1
}

/// `(values, row starts, columns, dense)`.
pub(super) fn times_dense<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (operands, results) = symbolic::resolve_results(site)?;
    let (&[values, starts, columns, dense], [result]) = (&operands[..], &results[..]) else {
        return site
            .invalid("it takes the values, the rows' starts, the columns and a dense array, and gives one array");
    };
    let suits = [values, starts, columns].iter().all(|x| x.rank() == 1)
        && [starts, columns].iter().all(|x| x.element().is_integer())
        && [values, dense].iter().all(|x| x.element() == result.element)
        && values.count() == columns.count()
        && matches!((dense.rank(), result.rank()), (1, 1) | (2, 2))
        && dense.shape()[1..] == result.shape[1..]
        && starts.count() == result.shape[0] + 1;
    site.require(suits, "the operands are no matrix in compressed rows and a dense array that give this result")?;
    let zeros = site.builder.zeros(result);
    if [values, dense, zeros].iter().any(|x| x.count() == 0) {
        return one(zeros);
    }
    let (dims, slice_sizes) = (whole_rows(dense.rank()), [&[1], &result.shape[1..]].concat().into());
    let picked = site.apply(Op::Gather { dims: dims.clone().into(), slice_sizes }, &[dense, columns])?;
    let terms = values.broadcast(&picked.shape(), &[0]) * picked;
    let sum = Op::Scatter { dims: dims.into(), body: BinaryOp::Add.body(result.element) };
    site.push(sum, &[zeros, rows_of_entries(starts, values.count()), terms])
}
