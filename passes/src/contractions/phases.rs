//! A transposed convolution without the zeros that dilate its input.
//!
//! With a dilation `s` and `k` taps, the output `q s + r` of phase `r` is the sum over `t` of `x[q - t] w[k - 1 - r - s t]`:
//! a plain convolution with every `s`th tap. The first `k % s` phases have one tap more than the others. Each of these two
//! classes is one convolution, with its phases as further output features, which are then moved between the outputs.

use std::ops::Range;
use std::sync::Arc;

use hlolift_frontend::{ConvolutionDims, Dims, Op, PadDim, Term, Terms, WindowDim, inverse};

/// Smaller convolutions are not worth several kernels.
const FEWEST_PRODUCTS: usize = 1 << 14;
/// A grouped convolution has its vectors along the groups, so up to this many phases are better each on its own.
const MOST_APART: usize = 16;

pub fn by_phases<'b>(input: Term<'b>, kernel: Term<'b>, dims: &ConvolutionDims) -> Option<Term<'b>> {
    let phases = dims.window.iter().fold(1usize, |phases, w| phases.saturating_mul(w.pad.interior + 1));
    let products = input.count().saturating_mul(kernel.count()) / kernel.shape()[dims.kernel.feature];
    let are_apart = dims.feature_groups * dims.batch_groups > 1 && phases <= MOST_APART;
    (phases > 1 && products >= FEWEST_PRODUCTS).then(|| split(input, kernel, dims, are_apart))
}

fn split<'b>(input: Term<'b>, kernel: Term<'b>, dims: &ConvolutionDims, are_apart: bool) -> Term<'b> {
    let builder = input.builder;
    let op = Op::Convolution { dims: Arc::new(dims.clone()), element: input.element() };
    let ty = op.result_types(&[&input.ty(), &kernel.ty()]).expect("the graph is valid").remove(0);
    let splits = |w: &WindowDim| w.pad.interior > 0 && w.sliding.stride == 1 && w.sliding.dilation == 1;
    let Some(s) = dims.window.iter().position(splits).filter(|_| ty.count() > 0) else {
        return builder.apply(op, &[input, kernel]);
    };
    let (window, d, groups) = (dims.window[s], dims.output.spatial[s], dims.feature_groups * dims.batch_groups);
    let (step, size, features) = (window.pad.interior + 1, window.sliding.size, ty.shape[dims.output.feature] / groups);
    // The outputs that are wanted start at this phase of this `q`.
    let start = size as i64 - 1 - window.pad.low;
    let (first, skipped) = (start.div_euclid(step as i64), start.rem_euclid(step as i64) as usize);
    let length = (skipped + ty.shape[d]).div_ceil(step);
    // The output's other dimensions, then this one, then its features.
    let last_two = |rank: usize, two: [usize; 2]| (0..rank).filter(|d| !two.contains(d)).chain(two).collect::<Dims>();
    let order = last_two(ty.rank(), [d, dims.output.feature]);
    let outer: Dims = order[..ty.rank() - 2].iter().map(|&d| ty.shape[d]).collect();

    // As `[outer..., q, phase, group, feature]`.
    let class = |phases: Range<usize>| {
        let (count, taps) = (phases.len(), size.saturating_sub(phases.start).div_ceil(step));
        let shape = [&outer[..], &[length, count, groups, features]].concat();
        if taps == 0 {
            return builder.scalar_bits(ty.element, 0).splat(&shape);
        }
        let (along, rank) = (dims.kernel.spatial[s], kernel.rank());
        let whole = PadDim { high: (taps * step) as i64 - size as i64, ..PadDim::default() };
        let backwards = kernel.reverse(&[along]).pad_along(along, builder.scalar_bits(ty.element, 0), whole);
        let places = last_two(rank, [along, dims.kernel.batch]);
        let others: Dims = places[..rank - 2].iter().map(|&d| kernel.shape()[d]).collect();
        let own = backwards.transpose(&places).reshape(&[&others[..], &[taps, step, groups, features]].concat());
        let moved: Dims = (0..=rank - 2).chain([rank, rank - 1, rank + 1]).collect();
        let own = own.slice_along(rank - 1, phases, 1).reverse(&[rank - 2]).transpose(&moved);
        let own = own.reshape(&[&others[..], &[taps, groups * count * features]].concat()).transpose(&inverse(&places));

        let (mut dims, low) = (dims.clone(), taps as i64 - 1 - first);
        let high = (length + taps - 1) as i64 - input.shape()[dims.input.spatial[s]] as i64 - low;
        (dims.window[s].sliding.size, dims.window[s].pad) = (taps, PadDim { low, high, interior: 0 });
        let output = split(input, own, &dims, are_apart).transpose(&order);
        output.reshape(&[&outer[..], &[length, groups, count, features]].concat()).transpose(&moved)
    };
    let classes: Vec<Range<usize>> = match are_apart {
        true => (0..step).map(|phase| phase..phase + 1).collect(),
        false => [0..size % step, size % step..step].into_iter().filter(|phases| !phases.is_empty()).collect(),
    };
    let phases = builder.concatenate(&classes.into_iter().map(class).collect::<Terms>(), outer.len() + 1);
    let outputs = phases.reshape(&[&outer[..], &[length * step, groups * features]].concat());
    outputs.slice_along(outer.len(), skipped..skipped + ty.shape[d], 1).transpose(&inverse(&order))
}
