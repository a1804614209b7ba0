//! A short row is sorted by counting: each element's rank is the number that precede it. That takes the square of
//! the length, but in whole vectors, with no branch.

use hlolift_frontend::{BinaryOp, ElementType, IndexingDims, Op, Term};

/// Past this, the sorting network is faster.
pub const LONGEST_RANKED: usize = 26;

/// The positions of the `kept` least of each row of signed integers, in stable order.
pub fn positions(key: Term<'_>, kept: usize) -> Term<'_> {
    let (builder, [rows, length]) = (key.builder, [0, 1].map(|d| key.shape()[d]));
    let pairs = [rows, length, length];
    let (own, other) = (key.broadcast(&pairs, &[0, 2]), key.broadcast(&pairs, &[0, 1]));
    let is_earlier = builder.iota(ElementType::S32, &pairs, 1).lt(builder.iota(ElementType::S32, &pairs, 2));
    let ranks = (other.lt(own) | other.equals(own) & is_earlier).convert(ElementType::S32).reduce(BinaryOp::Add, &[1]);

    let pairs = [rows, length, kept];
    let has_rank = ranks.broadcast(&pairs, &[0, 1]).equals(builder.iota(ElementType::S32, &pairs, 2));
    has_rank.select(builder.iota(ElementType::S32, &pairs, 1), 0).reduce(BinaryOp::Add, &[1])
}

/// The elements at these positions of each row.
pub fn taken<'b>(matrix: Term<'b>, positions: Term<'b>) -> Term<'b> {
    let dims = IndexingDims {
        window: Default::default(),
        collapsed: [1][..].into(),
        index_map: [1][..].into(),
        operand_batching: [0][..].into(),
        indices_batching: [0][..].into(),
        index_vector: 2,
        is_sorted: false,
    };
    let gather = Op::Gather { dims: dims.into(), slice_sizes: [1, 1][..].into() };
    matrix.builder.apply(gather, &[matrix, positions])
}
