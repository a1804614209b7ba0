//! A convolution is a dot of its kernel with the `Windows` of its input, which are a view and are never stored.

use hlolift_frontend::{ConvolutionDims, Dims, DotSide, ElementType, Op, PadDim, Sliding, Term, WindowDim, inverse};

use super::windows::windows_of;
use crate::shapes::padded;

/// An operand in the result's type. Narrow integers stay as they are, so that the dot sees their range.
fn held(x: Term<'_>, element: ElementType) -> Term<'_> {
    let is_narrow = |x: Term| element == ElementType::S32 && x.element().is_integer() && x.element().bits() < 32;
    match x.producer() {
        Some((Op::Convert(ElementType::S32), narrow)) if is_narrow(narrow[0]) => narrow[0],
        _ if is_narrow(x) => x,
        _ => x.convert(element),
    }
}

pub fn as_dot<'b>(x: [Term<'b>; 2], dims: &ConvolutionDims, element: ElementType) -> Term<'b> {
    let (spatial, groups) = (dims.window.len(), dims.feature_groups * dims.batch_groups);
    let [input, kernel] = x.map(|x| held(x, element));
    let kernel = kernel.transpose(&dims.kernel.features_last());
    let (taps, inputs, outputs) = (&kernel.shape()[..spatial], kernel.shape()[spatial], kernel.shape()[spatial + 1]);
    let kernel = kernel.reshape(&[taps, &[inputs, groups, outputs / groups]].concat());

    // To [batch, spatial..., group, feature].
    let input = input.transpose(&dims.input.channels_last());
    let (batch, image) = (input.shape()[0] / dims.batch_groups, &input.shape()[1..=spatial]);
    let input = if dims.batch_groups > 1 {
        let order: Dims = (1..spatial + 2).chain([0, spatial + 2]).collect();
        input.reshape(&[&[groups, batch], image, &[inputs]].concat()).transpose(&order)
    } else {
        input.reshape(&[&[batch], image, &[groups, inputs]].concat())
    };

    let unit = WindowDim { sliding: Sliding::UNIT, pad: PadDim::default() };
    let window = [&[unit], &dims.window[..], &[unit, unit]].concat();
    let windows = windows_of(padded(input, input.builder.scalar_bits(input.element(), 0), &window), &window);
    let places = &windows.shape()[..spatial + 3];
    let windows = windows.reshape(&[places, taps].concat());

    let contracting: Dims = (spatial + 3..2 * spatial + 3).chain([spatial + 2]).collect();
    let (lhs, rhs) =
        (DotSide::new(&[spatial + 1], &contracting), DotSide::new(&[spatial + 1], &(0..=spatial).collect::<Dims>()));
    let group_last: Dims = (1..spatial + 2).chain([0, spatial + 2]).collect();
    let output = windows
        .convert(element)
        .dot(lhs, kernel.convert(element), rhs)
        .transpose(&group_last)
        .reshape(&[&places[..=spatial], &[outputs]].concat());
    output.transpose(&inverse(&dims.output.channels_last()))
}
