//! TensorFlow's custom calls for windows along a bounded dimension, whose padding depends on its size.
//!
//! Each is first read as the plain operation, with the padding that suits the bound. Here that padding is written out,
//! at the place that suits the size. The formulas are those of XLA's `dynamic_window_utils.cc`.

use std::sync::Arc;

use super::{Padded, rules};
use crate::{ElementType, Op, PadDim, Term, Terms, WindowDim};

#[derive(Clone, Copy)]
pub(super) enum Pass<'b> {
    /// A convolution, a pooling or a pooling's gradient.
    Forward,
    /// With the vector of the sizes of the result.
    InputGradient(Term<'b>),
    KernelGradient,
}

/// What `SAME` padding puts before an input of this size.
fn same_padding(size: Term<'_>, span: i64, stride: i64) -> Term<'_> {
    ((size - 1).max(0) / stride * stride + span - size).max(0) / 2
}

fn span(size: usize, step: usize) -> i64 {
    (size.saturating_sub(1) * step + 1) as i64
}

/// `length` elements along a dimension, from a start that is known only while running.
fn cut<'b>(array: Term<'b>, d: usize, start: Term<'b>, length: usize) -> Term<'b> {
    let mut shape = array.shape();
    shape[d] = length;
    array.dynamic_slice(
        &(0..shape.len()).map(|other| if other == d { start } else { start.like(0) }).collect::<Terms>(),
        &shape,
    )
}

/// As [`rules::build`]. Without `is_same`, the forward pass has no padding.
pub(super) fn build<'b>(op: &Op, x: &[Padded<'b>], pass: Pass<'b>, is_same: bool) -> Option<Vec<Padded<'b>>> {
    let (builder, mut op, mut x) = (x[0].array.builder, op.clone(), x.to_vec());
    let types: Vec<_> = x.iter().map(|x| x.array.ty()).collect();
    let whole = op.result_types(&types.iter().collect::<Vec<_>>()).ok()?.remove(0).shape;
    let (every, is_scatter): (Vec<usize>, _) = ((0..whole.len()).collect(), matches!(op, Op::SelectAndScatter { .. }));
    let (window, inputs, outputs, filling) = match &mut op {
        Op::Convolution { dims, .. } => {
            let dims = Arc::make_mut(dims);
            if matches!(pass, Pass::KernelGradient) {
                x[1].array = x[1].cleared();
                dims.kernel.spatial.iter().for_each(|&d| x[1].sizes[d] = None);
            }
            (&mut dims.window, dims.input.spatial.to_vec(), dims.output.spatial.to_vec(), rules::zero(x[0].array))
        }
        Op::ReduceWindow { window, .. } if x.len() == 2 => (window, every.clone(), every, x[1].array),
        Op::SelectAndScatter { window, select, .. } => {
            (window, every.clone(), every, rules::never_selected(x[0].array, select)?)
        }
        _ => return rules::build(builder, &op, &x),
    };
    let mut shifts = Vec::new();
    for ((WindowDim { sliding, pad }, d), to) in window.iter_mut().zip(inputs).zip(outputs) {
        let (Some(size), stride) = (x[0].sizes[d], sliding.stride as i64) else { continue };
        let before =
            |size: Term<'b>, span, stride| if is_same { same_padding(size, span, stride) } else { size.like(0) };
        let mut reach = span(sliding.size, sliding.dilation);
        let (low, result_size) = match pass {
            Pass::Forward if is_same => (before(size, reach, stride), Some((size + (stride - 1)) / stride)),
            Pass::Forward => continue,
            Pass::InputGradient(sizes) => {
                let sizes =
                    Some(sizes).filter(|sizes| sizes.shape()[..] == [whole.len()] && sizes.element().is_integer())?;
                let size = sizes.slice_along(0, to..to + 1, 1).reshape(&[]);
                super::check_size(size, whole[to]);
                let size = size.convert(ElementType::S32);
                (reach - 1 - before(size, reach, pad.interior as i64 + 1), Some(size))
            }
            // The forward pass's stride and dilation have changed places.
            Pass::KernelGradient => {
                reach = span(whole[to], sliding.stride);
                (before(size, reach, sliding.dilation as i64), None)
            }
        };
        let length = span(types[0].shape[d], pad.interior + 1) + pad.low + pad.high;
        let mut pads = vec![PadDim::default(); whole.len()];
        pads[d] = PadDim { low: reach, high: (pad.low + pad.high).max(0), ..*pad };
        let roomy = builder.try_push(Op::Pad(pads), &[x[0].masked(&[d], filling), filling]).ok()?[0];
        x[0].array = cut(roomy, d, reach - low, usize::try_from(length).ok().filter(|_| types[0].shape[d] > 0)?);
        (x[0].sizes[d], *pad) = (None, PadDim::default());
        shifts.push((to, low, reach, if is_scatter { Some(size) } else { result_size }));
    }
    let mut result = rules::build(builder, &op, &x)?.remove(0);
    for (d, low, reach, size) in shifts {
        if is_scatter {
            let roomy = result.array.pad_along(d, filling, PadDim { high: reach, ..PadDim::default() });
            result.array = cut(roomy, d, low, whole[d]);
        }
        result.sizes[d] = size;
    }
    Some(vec![result])
}
