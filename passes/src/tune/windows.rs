//! Large windows at every position share most of their work. They are reduced along one dimension after another, and
//! along each first in short pieces, which every window that holds them then uses.

use hlolift_frontend::{Body, Dims, Op, Sliding, Term, WindowDim};

use crate::shapes::padded;

/// A smaller window costs less than a pass over memory would.
const FEWEST_SHARED: usize = 20;

pub fn in_steps<'b>(x: &[Term<'b>], window: &[WindowDim], body: &Body) -> Option<Term<'b>> {
    let op = body.as_reorderable()?;
    let slides = |w: &WindowDim| w.sliding == Sliding { size: w.sliding.size, ..Sliding::UNIT };
    let is_long = |(w, length): (&WindowDim, usize)| w.sliding.size == 1 || length >= 2 * w.sliding.size;
    let count: usize = window.iter().map(|w| w.sliding.size).product();
    if count < FEWEST_SHARED || !window.iter().all(slides) || op.identity(x[0].element()).is_none() {
        return None;
    }
    let mut partial =
        Some(padded(x[0], x[1], window)).filter(|padded| window.iter().zip(padded.shape()).all(is_long))?;
    let summed: Dims = (window.len()..2 * window.len()).collect();
    for (d, size) in window.iter().map(|w| w.sliding.size).enumerate().filter(|&(_, size)| size > 1) {
        let reduced = |x: Term<'b>, size, dilation| {
            let mut sliding = vec![Sliding::UNIT; x.rank()];
            sliding[d] = Sliding { size, dilation, stride: 1 };
            x.builder.apply(Op::Windows(sliding), &[x]).reduce(op, &summed)
        };
        if size < FEWEST_SHARED {
            partial = reduced(partial, size, 1);
            continue;
        }
        let (length, piece) = (partial.shape()[d], size.isqrt());
        let (whole, rest) = (size - size % piece, size % piece);
        let most = reduced(reduced(partial.slice_along(d, 0..length - rest, 1), piece, 1), size / piece, piece);
        partial =
            if rest == 0 { most } else { most.binary(op, reduced(partial.slice_along(d, whole..length, 1), rest, 1)) };
    }
    Some(partial.binary(op, x[1].splat(&partial.shape())))
}
