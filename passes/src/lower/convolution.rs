//! A convolution is a dot of its kernel with the `Windows` of its input. The windows are never stored: the
//! contraction kernel reads them through their index map.

use hlolift_frontend::{ConvolutionDims, Dims, DotSide, ElementType, PadDim, Sliding, Term, WindowDim, inverse};

use super::windows::padded_windows;

pub fn as_dot<'b>(input: Term<'b>, kernel: Term<'b>, dims: &ConvolutionDims, element: ElementType) -> Term<'b> {
    let (spatial, groups) = (dims.window.len(), dims.feature_groups * dims.batch_groups);
    let kernel = kernel.transpose(&dims.kernel.features_last()).convert(element);
    let (taps, inputs, outputs) = (&kernel.shape()[..spatial], kernel.shape()[spatial], kernel.shape()[spatial + 1]);
    let kernel = kernel.reshape(&[taps, &[inputs, groups, outputs / groups]].concat());

    // To [batch, spatial..., group, feature].
    let input = input.transpose(&dims.input.channels_last()).convert(element);
    let (batch, image) = (input.shape()[0] / dims.batch_groups, &input.shape()[1..=spatial]);
    let input = if dims.batch_groups > 1 {
        let order: Dims = (1..spatial + 2).chain([0, spatial + 2]).collect();
        input.reshape(&[&[groups, batch], image, &[inputs]].concat()).transpose(&order)
    } else {
        input.reshape(&[&[batch], image, &[groups, inputs]].concat())
    };

    let unit = WindowDim { sliding: Sliding::UNIT, pad: PadDim::default() };
    let window = [&[unit], &dims.window[..], &[unit, unit]].concat();
    let windows = padded_windows(input, input.builder.scalar(element, 0.0), &window);
    let places = &windows.shape()[..spatial + 3];
    let windows = windows.reshape(&[places, taps].concat());

    let contracting: Dims = (spatial + 3..2 * spatial + 3).chain([spatial + 2]).collect();
    let (lhs, rhs) =
        (DotSide::new(&[spatial + 1], &contracting), DotSide::new(&[spatial + 1], &(0..=spatial).collect::<Dims>()));
    let group_last: Dims = (1..spatial + 2).chain([0, spatial + 2]).collect();
    let output =
        windows.dot(lhs, kernel, rhs).transpose(&group_last).reshape(&[&places[..=spatial], &[outputs]].concat());
    output.transpose(&inverse(&dims.output.channels_last()))
}
