//! Pooling and its gradient, as reductions over the `Windows` of a padded array.

use std::sync::Arc;

use hlolift_frontend::{
    ArrayType, BinaryOp, Body, Builder, Dims, ElementType, IndexingDims, Op, PadDim, Sliding, Term, Terms, WindowDim,
};

/// Shorter running sums are as fast when each window is summed afresh.
const SHORTEST_CUMULATIVE: usize = 5;

/// The result has the windows' positions, then the positions within a window.
pub fn padded_windows<'b>(x: Term<'b>, padding: Term<'b>, window: &[WindowDim]) -> Term<'b> {
    let padded = x.pad(padding, &window.iter().map(|w| w.pad).collect::<Vec<_>>());
    x.builder.apply(Op::Windows(window.iter().map(|w| w.sliding).collect()), &[padded])
}

pub fn reduce_window<'b>(x: &[Term<'b>], window: &[WindowDim], body: &Body) -> Terms<'b> {
    if let Some(op) = cumulative(x, window, body) {
        return x[0].builder.push(op, &x[..1]);
    }
    let (inputs, initial) = x.split_at(x.len() / 2);
    let windows = inputs.iter().zip(initial).map(|(&input, &padding)| padded_windows(input, padding, window));
    let operands: Terms = windows.chain(initial.iter().copied()).collect();
    let dimensions = (window.len()..2 * window.len()).collect();
    x[0].builder.push(Op::Reduce { dimensions, body: body.clone() }, &operands)
}

/// Recognises a window that spans one whole dimension, padded on one side so that it covers each prefix or suffix.
fn cumulative(x: &[Term<'_>], window: &[WindowDim], body: &Body) -> Option<Op> {
    let op = body.as_reorderable()?;
    let initial = x[1].literal()?.bits(0);
    let is_neutral = op.identity(x[0].element()) == Some(initial) || op == BinaryOp::Add && initial == 0;
    let is_unit = |w: &WindowDim| w.sliding == Sliding::UNIT && w.pad == PadDim::default();
    let dimension = window.iter().position(|w| !is_unit(w))?;
    let (WindowDim { sliding, pad }, length) = (window[dimension], x[0].shape()[dimension]);
    let spans = sliding == Sliding { size: length, ..Sliding::UNIT } && length >= SHORTEST_CUMULATIVE;
    let one_sided = pad.interior == 0 && pad.low.min(pad.high) == 0 && pad.low.max(pad.high) == length as i64 - 1;
    (is_neutral && spans && one_sided && window[dimension + 1..].iter().all(is_unit)).then_some(Op::Cumulative {
        op,
        dimension,
        reverse: pad.low == 0,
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
    if window.iter().all(is_tiling) && super::scatter::is_elementwise(scatter) {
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
        let scattered = super::scatter::map(scatter, &[initial.splat(&shape), spread(source, initial)])[0];
        return spread(chosen, builder.scalar(index_type, -1.0)).equals(positions).select(scattered, initial);
    }
    let (collapsed, index_map) = ([0][..].into(), [0][..].into());
    let dims = IndexingDims { collapsed, index_map, index_vector: shape.len(), ..IndexingDims::default() };
    let scatter = Op::Scatter { dims: Arc::new(dims), body: scatter.clone() };
    builder.apply(scatter, &[initial.splat(&[count]), chosen, source]).reshape(&shape)
}
