//! `top_k` is a sort unless it keeps only a few of many, which the selection kernel does.
//!
//! The best `k` elements of a row lie in the `k` blocks whose own best are best. So a row of `n` needs only sorts of
//! about `√(n k)` elements: of its blocks, and then of those that the chosen blocks hold. Both are stable, which
//! gives a tie to the earlier element.

use hlolift_frontend::ElementType::{Pred, S32};
use hlolift_frontend::{ArrayType, BinaryOp, Builder, Comparison, PadDim, Term, Terms};

use super::ranks::taken;
use super::sort::along_rows;

/// Selection costs up to this much for each element, when the best come last.
const MOST_SELECTED: usize = 128;
/// Shorter blocks save nothing.
const SHORTEST_BLOCK: usize = 3;

pub fn as_sorts<'b>(x: Term<'b>, k: usize, largest: bool, longest_ranked: usize) -> Option<Terms<'b>> {
    let (builder, last, mut shape) = (x.builder, x.rank() - 1, x.shape());
    let length = std::mem::replace(&mut shape[last], k);
    if k <= MOST_SELECTED && (2 * k).max(longest_ranked + 1) <= length && x.element() != Pred {
        return None;
    }
    // The first `k` of each row of some arrays, in the order of the first array.
    let leading = |arrays: &[Term<'b>], comparison: Comparison| {
        let pairs: Vec<_> = arrays.iter().flat_map(|array| vec![ArrayType::scalar(array.element()); 2]).collect();
        let comparator = Builder::function("precedes", &pairs, |_, p| {
            vec![p[0].total_order_key().compare(comparison, p[1].total_order_key())]
        });
        along_rows(arrays, arrays[0].rank() - 1, &comparator, k, longest_ranked)
    };
    let (comparison, best) =
        if largest { (Comparison::Gt, BinaryOp::Maximum) } else { (Comparison::Lt, BinaryOp::Minimum) };
    let block = (length / k.max(1)).isqrt();
    if block < SHORTEST_BLOCK || x.element() == Pred || i32::try_from(length + block).is_err() {
        return Some(leading(&[x, builder.iota(S32, &x.shape(), last)], comparison));
    }

    let (rows, blocks) = (x.count() / length, length.div_ceil(block));
    let matrix = x.reshape(&[rows, length]);
    let keys = matrix.total_order_key();
    let worst = builder.scalar_bits(keys.element(), best.identity(keys.element()).expect("integers have bounds"));
    let keys = keys.pad_along(1, worst, PadDim { high: (blocks * block - length) as i64, ..PadDim::default() });
    let leaders = keys.reshape(&[rows, blocks, block]).reduce(best, &[2]);
    let chosen = leading(&[leaders, builder.iota(S32, &[rows, blocks], 1)], comparison)[1];
    let (starts, held) = (leading(&[chosen], Comparison::Lt)[0] * block as i64, [rows, k, block]);
    let candidates = (starts.broadcast(&held, &[0, 1]) + builder.iota(S32, &held, 2)).reshape(&[rows, k * block]);
    let positions = leading(&[taken(keys, candidates), candidates], comparison)[1];
    Some([taken(matrix, positions), positions].iter().map(|result| result.reshape(&shape)).collect())
}
