//! Ragged dots and transposed convolutions, which multiply no zeros. Small integers keep them exact.

use std::sync::Arc;

use hlolift_frontend::ElementType::{F32, S32};
use hlolift_frontend::{ArrayType, ConvolutionDims, ConvolutionLayout, DotSide, Op, PadDim, Sliding, Term, WindowDim};

use crate::{Drawing, check_drawn};

fn small<'b>(d: &mut Drawing<'b>, is_constant: bool, shape: &[usize]) -> Term<'b> {
    d.array(is_constant, ArrayType::new(F32, shape), |rng| rng.i8(-3..4).into())
}

/// The groups may be empty, overlap, or leave rows out.
fn ragged_dot<'b>(d: &mut Drawing<'b>) -> Term<'b> {
    let (groups, rows, depth, columns) =
        (d.rng.usize(2..7), d.one_of(&[1, 2, 13, 50]), d.rng.usize(30..50), d.rng.usize(36..90));
    let shape = [groups, rows, depth];
    let [start, size] = [rows, rows / 2 + 2].map(|bound| {
        d.array(false, ArrayType::new(S32, &[groups]), |rng| rng.usize(..bound) as f64).broadcast(&shape, &[0])
    });
    let (row, is_constant) = (d.builder.iota(S32, &shape, 1), d.rng.bool());
    let masked =
        (row.ge(start) & row.lt(start + size)).select(small(d, false, &shape[1..]).broadcast(&shape, &[1, 2]), 0.0);
    let (weights, own, other) =
        (small(d, is_constant, &[groups, depth, columns]), DotSide::new(&[], &[2, 0]), DotSide::new(&[], &[1, 0]));
    if d.rng.bool() { masked.dot(own, weights, other) } else { weights.dot(other, masked, own) }
}

fn transposed_convolution<'b>(d: &mut Drawing<'b>) -> Term<'b> {
    let (feature_groups, is_constant) = (d.one_of(&[1, 1, 2]), d.rng.bool());
    let mut window = || {
        let (size, mut edge) = (d.rng.usize(1..8), || d.rng.i64(-1..8));
        let pad = PadDim { low: edge(), high: edge(), interior: d.rng.usize(..6) };
        WindowDim { sliding: Sliding { size, ..Sliding::UNIT }, pad }
    };
    let window = vec![window(), window()];
    let layout =
        |batch, feature, spatial: [usize; 2]| ConvolutionLayout { batch, feature, spatial: spatial[..].into() };
    let kernel = small(d, is_constant, &[4, window[0].sliding.size, window[1].sliding.size, 6]);
    let (input, kernel_layout, output) = (layout(0, 3, [1, 2]), layout(0, 3, [1, 2]), layout(0, 1, [3, 2]));
    let dims = ConvolutionDims {
        input,
        kernel: kernel_layout,
        output,
        window,
        feature_groups,
        batch_groups: 1,
        is_precise: false,
    };
    d.builder.apply(
        Op::Convolution { dims: Arc::new(dims), element: F32 },
        &[small(d, false, &[1, 9, 10, 6 * feature_groups]), kernel],
    )
}

#[test]
fn ragged_dots_agree_with_the_evaluator() {
    let launched = check_drawn(0..24, 0.0, ragged_dot);
    assert_eq!(launched.matches("cumulative").count(), 24, "each goes by groups:\n{launched}");
}

#[test]
fn transposed_convolutions_agree_with_the_evaluator() {
    check_drawn(0..20, 0.0, transposed_convolution);
}
