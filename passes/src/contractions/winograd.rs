//! 3x3 convolutions by Winograd's minimal filtering, where `--fast-math` allows it and the cost model finds that it wins.
//!
//! An `m` by `m` tile of outputs is `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`, for the kernel `g` and a tile `d` of `m + 2` squared
//! inputs. Summed over input features, that is `(m + 2)²` matrix products in place of `9 m²`. The matrices are those of
//! Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), for the points 0, ±1 and, with `m = 4`, ±2.

use hlolift_frontend::{ConvolutionDims, DotSide, ElementType, Op, PadDim, Sliding, Term, inverse};

use crate::machine::{Machine, PAGE};

/// What a transform costs for each element that it makes or takes, and a weight for each byte that it streams in.
const TRANSFORM_CYCLES: f64 = 0.7;
const WEIGHT_BYTE_CYCLES: f64 = 0.25;
/// Fewer features make rounding errors weigh more, and the transforms outweigh the products.
const FEWEST_FEATURES: usize = 32;

type Transform = for<'b> fn(&[Term<'b>]) -> Vec<Term<'b>>;

/// `Bᵀ`.
fn of_input<'b>(d: &[Term<'b>]) -> Vec<Term<'b>> {
    if let &[a, b, c, d] = d {
        return vec![a - c, b + c, c - b, b - d];
    }
    let (even, odd) = (d[2] * -4.0 + d[4], d[1] * -4.0 + d[3]);
    let (near, far) = (d[4] - d[2], d[3] - d[1]);
    let ends = [0, 1].map(|i| d[i] * 4.0 + (d[i + 2] * -5.0 + d[i + 4]));
    vec![ends[0], even + odd, even - odd, far * 2.0 + near, far * -2.0 + near, ends[1]]
}

/// `G` for `m = 2`.
fn of_kernel_2<'b>(g: &[Term<'b>]) -> Vec<Term<'b>> {
    let ends = g[0] + g[2];
    vec![g[0], (ends + g[1]) * 0.5, (ends - g[1]) * 0.5, g[2]]
}

/// `G` for `m = 4`.
fn of_kernel_4<'b>(g: &[Term<'b>]) -> Vec<Term<'b>> {
    let (ends, weighted, middle) = (g[0] + g[2], g[2] * 4.0 + g[0], g[1] * 2.0);
    vec![
        g[0] * 0.25,
        (ends + g[1]) / -6.0,
        (ends - g[1]) / -6.0,
        (weighted + middle) / 24.0,
        (weighted - middle) / 24.0,
        g[2],
    ]
}

/// `Aᵀ`.
fn of_products<'b>(p: &[Term<'b>]) -> Vec<Term<'b>> {
    let (sum, difference) = (p[1] + p[2], p[1] - p[2]);
    if p.len() == 4 {
        return vec![p[0] + sum, difference - p[3]];
    }
    let (far_sum, far_difference) = (p[3] + p[4], p[3] - p[4]);
    vec![
        p[0] + sum + far_sum,
        far_difference * 2.0 + difference,
        far_sum * 4.0 + sum,
        far_difference * 8.0 + difference + p[5],
    ]
}

/// Applies a transform along both of the first two dimensions, and stacks the results along one. Where the stack is
/// stored, one kernel makes all of it and shares the work.
fn transformed<'b>(x: Term<'b>, transform: Transform) -> Term<'b> {
    let (side, flat) = (x.shape()[0], [&[1], &x.shape()[2..]].concat());
    let entry = |i: usize, j: usize| x.slice_along(0, i..i + 1, 1).slice_along(1, j..j + 1, 1).reshape(&flat);
    let columns: Vec<Vec<Term>> =
        (0..side).map(|j| transform(&(0..side).map(|i| entry(i, j)).collect::<Vec<_>>())).collect();
    let row = |i: usize| transform(&columns.iter().map(|column| column[i]).collect::<Vec<_>>());
    x.builder.concatenate(&(0..columns[0].len()).flat_map(row).collect::<Vec<_>>(), 0)
}

pub fn convolve<'b>(input: Term<'b>, kernel: Term<'b>, dims: &ConvolutionDims, machine: Machine) -> Option<Term<'b>> {
    let is_plain = dims.window.iter().all(|w| w.sliding == Sliding { size: 3, ..Sliding::UNIT } && w.pad.interior == 0);
    let element = input.element();
    if dims.window.len() != 2
        || !is_plain
        || dims.feature_groups * dims.batch_groups != 1
        || element != ElementType::F32
    {
        return None;
    }
    let (batch, [features, outputs]) =
        (input.shape()[dims.input.batch], [dims.kernel.feature, dims.kernel.batch].map(|d| kernel.shape()[d]));
    let [height, width] = [0, 1].map(|s| {
        (input.shape()[dims.input.spatial[s]] as i64 + dims.window[s].pad.low + dims.window[s].pad.high - 2).max(0)
            as usize
    });
    if features.min(outputs) < FEWEST_FEATURES || height * width == 0 {
        return None;
    }
    let is_constant = kernel.literal().is_some();
    // `m = 1` stands for the direct sum.
    let cycles = |&m: &usize| {
        let (tiles, points) = (batch * height.div_ceil(m) * width.div_ceil(m), ((m + 2) * (m + 2)) as f64);
        let products = machine.tile_cycles(element, machine.register_tile(element, tiles, outputs), tiles, outputs)
            * features as f64;
        let weights = (features * outputs) as f64;
        let transforms = (tiles * (features + outputs)) as f64 + if is_constant { 0.0 } else { 2.0 * weights };
        // Streaming mostly hides behind the products, or they behind it.
        let streaming = if is_constant { 4.0 * weights * WEIGHT_BYTE_CYCLES } else { 0.0 };
        let overlapped = products.max(streaming) + products.min(streaming) / 4.0;
        points * (overlapped + if m > 1 { transforms * TRANSFORM_CYCLES } else { 0.0 })
    };
    let m = [1, 2, 4].into_iter().min_by(|a, b| cycles(a).total_cmp(&cycles(b))).filter(|&m| m > 1)?;

    let (builder, side, tiles) = (input.builder, m + 2, [height.div_ceil(m), width.div_ceil(m)]);
    let pad = |s: usize, size: usize| PadDim {
        high: dims.window[s].pad.high + (tiles[s] * m - size) as i64,
        ..dims.window[s].pad
    };
    let padded = input
        .transpose(&dims.input.channels_last())
        .pad(0.0, &[PadDim::default(), pad(0, height), pad(1, width), PadDim::default()]);
    let tile = Sliding { size: side, stride: m, dilation: 1 };
    let windows = builder.apply(Op::Windows(vec![Sliding::UNIT, tile, tile, Sliding::UNIT]), &[padded]);
    let count = batch * tiles[0] * tiles[1];
    let windows = windows.reshape(&[count, features, side, side]).transpose(&[2, 3, 0, 1]);
    // A transform touches all planes at once. Were they whole pages apart, they would crowd one set of each cache.
    let is_crowded = [features, outputs].iter().any(|size| (count * size * element.bytes()).is_multiple_of(PAGE));
    let spare = usize::from(is_crowded && count >= 64);
    let windows = windows.pad_along(2, 0.0, PadDim { high: spare as i64, ..PadDim::default() });

    let weights =
        transformed(kernel.transpose(&dims.kernel.features_last()), if m == 2 { of_kernel_2 } else { of_kernel_4 });
    let products = transformed(windows, of_input).dot(DotSide::new(&[0], &[2]), weights, DotSide::new(&[0], &[1]));
    let results = transformed(products.reshape(&[side, side, count + spare, outputs]), of_products);
    let image = builder
        .apply(Op::Barrier, &[results])
        .slice_along(1, 0..count, 1)
        .reshape(&[m, m, batch, tiles[0], tiles[1], outputs])
        .transpose(&[2, 3, 0, 4, 1, 5]);
    let image = image.reshape(&[batch, tiles[0] * m, tiles[1] * m, outputs]).slice_along(1, 0..height, 1).slice_along(
        2,
        0..width,
        1,
    );
    Some(image.transpose(&inverse(&dims.output.channels_last())))
}
