//! A transposed convolution without the zeros that dilate its input.
//!
//! With a dilation `s`, the outputs `q s + r` of one phase `r` meet the input only at every `s`th tap, so they are a
//! plain convolution with those taps. The phases are then interleaved.

use std::sync::Arc;

use hlolift_frontend::{ConvolutionDims, Op, PadDim, Term};

/// Smaller convolutions are not worth a kernel for each phase.
const FEWEST_PRODUCTS: usize = 1 << 14;
const MOST_PHASES: usize = 16;

pub fn by_phases<'b>(input: Term<'b>, kernel: Term<'b>, dims: &ConvolutionDims) -> Option<Term<'b>> {
    let phases = dims.window.iter().fold(1usize, |phases, w| phases.saturating_mul(w.pad.interior + 1));
    let products = input.count().saturating_mul(kernel.count()) / kernel.shape()[dims.kernel.feature];
    ((2..=MOST_PHASES).contains(&phases) && products >= FEWEST_PRODUCTS).then(|| split(input, kernel, dims))
}

fn split<'b>(input: Term<'b>, kernel: Term<'b>, dims: &ConvolutionDims) -> Term<'b> {
    let builder = input.builder;
    let op = Op::Convolution { dims: Arc::new(dims.clone()), element: input.element() };
    let mut ty = op.result_types(&[&input.ty(), &kernel.ty()]).expect("the graph is valid").remove(0);
    let splits =
        |w: &hlolift_frontend::WindowDim| w.pad.interior > 0 && w.sliding.stride == 1 && w.sliding.dilation == 1;
    let Some(s) = dims.window.iter().position(splits).filter(|_| ty.count() > 0) else {
        return builder.apply(op, &[input, kernel]);
    };

    let (window, d) = (dims.window[s], dims.output.spatial[s]);
    let (step, size, outputs) = (window.pad.interior + 1, window.sliding.size, ty.shape[d]);
    ty.shape[d] = outputs.div_ceil(step);
    let mut single = ty.shape.clone();
    single.insert(d + 1, 1);
    let phase = |r: i64| {
        let first = (window.pad.low - r).rem_euclid(step as i64);
        if first as usize >= size {
            return builder.zeros(&ty).reshape(&single);
        }
        let (taps, mut dims) = (kernel.slice_along(dims.kernel.spatial[s], first as usize..size, step), dims.clone());
        let (count, low) = (taps.shape()[dims.kernel.spatial[s]], (window.pad.low - r - first) / step as i64);
        let high = (ty.shape[d] + count - 1) as i64 - input.shape()[dims.input.spatial[s]] as i64 - low;
        (dims.window[s].sliding.size, dims.window[s].pad) = (count, PadDim { low, high, interior: 0 });
        split(input, taps, &dims).reshape(&single)
    };
    let interleaved = builder.concatenate(&(0..step as i64).map(phase).collect::<Vec<_>>(), d + 1);
    ty.shape[d] *= step;
    interleaved.reshape(&ty.shape).slice_along(d, 0..outputs, 1)
}
