//! Pooling and its gradient, as reductions over the `Windows` of a padded array.

use std::sync::Arc;

use hlolift_frontend::{
    ArrayType, BinaryOp, Body, Builder, Dims, ElementType, IndexingDims, Op, PadDim, Sliding, Term, Terms, WindowDim,
};

use crate::pointwise::is_elementwise;
use crate::shapes::padded;

/// Shorter running sums are as fast when each window is summed afresh.
const SHORTEST_CUMULATIVE: usize = 5;
const SHORTEST_DOUBLED: usize = 32;

/// The result has the windows' positions, then the positions within a window.
pub fn windows_of<'b>(padded: Term<'b>, window: &[WindowDim]) -> Term<'b> {
    padded.builder.apply(Op::Windows(window.iter().map(|w| w.sliding).collect()), &[padded])
}

pub fn reduce_window<'b>(x: &[Term<'b>], window: &[WindowDim], body: &Body) -> Terms<'b> {
    if let Some(results) = cumulative(x, window, body) {
        return results;
    }
    let (inputs, initial) = x.split_at(x.len() / 2);
    let windows =
        inputs.iter().zip(initial).map(|(&input, &padding)| windows_of(padded(input, padding, window), window));
    let operands: Terms = windows.chain(initial.iter().copied()).collect();
    let dimensions = (window.len()..2 * window.len()).collect();
    x[0].builder.push(Op::Reduce { dimensions, body: body.clone() }, &operands)
}

/// Recognises a window that spans one whole dimension, padded on one side so that it covers each prefix or suffix.
fn cumulative<'b>(x: &[Term<'b>], window: &[WindowDim], body: &Body) -> Option<Terms<'b>> {
    let is_unit = |w: &WindowDim| w.sliding == Sliding::UNIT && w.pad == PadDim::default();
    let dimension = window.iter().position(|w| !is_unit(w))?;
    let (WindowDim { sliding, pad }, length) = (window[dimension], x[0].shape()[dimension]);
    let spans = sliding == Sliding { size: length, ..Sliding::UNIT } && length >= SHORTEST_CUMULATIVE;
    let one_sided = pad.interior == 0 && pad.low.min(pad.high) == 0 && pad.low.max(pad.high) == length as i64 - 1;
    (spans && one_sided && window[dimension + 1..].iter().all(is_unit)).then_some(())?;
    let reverse = pad.low == 0;
    let Some(op) = body.as_reorderable() else {
        return (length >= SHORTEST_DOUBLED && is_elementwise(body)).then(|| by_doubling(x, dimension, reverse, body));
    };
    let initial = x[1].literal()?.bits(0);
    let is_neutral = op.identity(x[0].element()) == Some(initial) || op == BinaryOp::Add && initial == 0;
    is_neutral.then(|| x[0].builder.push(Op::Cumulative { op, dimension, reverse }, &x[..1]))
}

/// Running totals under any other function, such as the logarithm of a sum of exponentials. Each round joins every total
/// with the one just before its span, or after it, which doubles the span. The specification leaves the grouping open,
/// and how many initial values take part.
fn by_doubling<'b>(x: &[Term<'b>], dimension: usize, reverse: bool, body: &Body) -> Terms<'b> {
    let ((inputs, initial), length) = (x.split_at(x.len() / 2), x[0].shape()[dimension]);
    (0..=length.ilog2()).fold(inputs.into(), |totals: Terms, round| {
        let span = if reverse { -1 } else { 1 } << round;
        let shift = PadDim { low: span, high: -span, interior: 0 };
        let others: Terms =
            totals.iter().zip(initial).map(|(x, &first)| x.pad_along(dimension, first, shift)).collect();
        body.map(&if reverse { [totals, others] } else { [others, totals] }.concat())
    })
}

/// Padding is never selected, as in XLA.
pub fn select_and_scatter<'b>(x: &[Term<'b>], window: &[WindowDim], select: &Body, scatter: &Body) -> Term<'b> {
    let (builder, &[operand, source, initial]) = (x[0].builder, x) else { unreachable!("the graph is valid") };
    let (shape, count) = (operand.shape(), operand.count());
    let index_type = if i32::try_from(count).is_ok() { ElementType::S32 } else { ElementType::S64 };
    let positions = builder.iota(index_type, &[count], 0).reshape(&shape);

    let pair = [initial.ty(), ArrayType::scalar(index_type)];
    let choose = Builder::function("choose", &[pair.clone(), pair].concat(), |b, p| {
        let stays = p[3].lt(0i64) | (p[1].ge(0i64) & b.inline(select, &[p[0], p[2]])[0]);
        vec![stays.select(p[0], p[2]), stays.select(p[1], p[3])]
    });
    let chosen = reduce_window(&[operand, positions, initial, builder.scalar(index_type, -1.0)], window, &choose)[1];

    let is_tiling =
        |w: &WindowDim| w.sliding.size == w.sliding.stride && w.sliding.dilation == 1 && w.pad.interior == 0;
    if window.iter().all(is_tiling) && is_elementwise(scatter) {
        // Each element lies in at most one window.
        let spread = |per_window: Term<'b>, outside: Term<'b>| {
            let pairs: Dims = per_window.shape().iter().zip(window).flat_map(|(&n, w)| [n, w.sliding.size]).collect();
            let covered: Dims = pairs.chunks(2).map(|pair| pair[0] * pair[1]).collect();
            let fit = |d: usize| {
                let low = -window[d].pad.low;
                PadDim { low, high: shape[d] as i64 - covered[d] as i64 - low, interior: 0 }
            };
            let repeated = per_window.broadcast(&pairs, &(0..shape.len()).map(|d| 2 * d).collect::<Dims>());
            repeated.reshape(&covered).pad(outside, &(0..shape.len()).map(fit).collect::<Vec<_>>())
        };
        let scattered = scatter.map(&[initial.splat(&shape), spread(source, initial)])[0];
        return spread(chosen, builder.scalar(index_type, -1.0)).equals(positions).select(scattered, initial);
    }
    let (collapsed, index_map) = ([0][..].into(), [0][..].into());
    let dims = IndexingDims { collapsed, index_map, index_vector: shape.len(), ..IndexingDims::default() };
    let scatter = Op::Scatter { dims: Arc::new(dims), body: scatter.clone() };
    builder.apply(scatter, &[initial.splat(&[count]), chosen, source]).reshape(&shape)
}
