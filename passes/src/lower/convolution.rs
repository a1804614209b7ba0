//! A convolution is a dot of its kernel with the `Windows` of its input. The contraction kernel reads them through
//! their index map, unless the dot has to pack them, or to pad their narrow integers to whole groups.

use hlolift_frontend::{
    ConvolutionDims, Dims, DotSide, ElementType, Op, PadDim, Sliding, Term, WindowDim, inverse, pick,
};

use super::integer_dot;
use super::windows::{padded, windows_of};
use crate::machine::Machine;

/// The input and the kernel in the result's type, unless they are narrow integers that the dot can sum in groups.
fn held<'b>(x: [Term<'b>; 2], dims: &ConvolutionDims, element: ElementType, machine: Machine) -> [Term<'b>; 2] {
    let [input, kernel] = x.map(|x| match x.producer() {
        Some((Op::Convert(ElementType::S32), narrow)) => narrow[0],
        _ => x,
    });
    let (shape, types) = (pick(&kernel.shape(), &dims.kernel.features_last()), [input.element(), kernel.element()]);
    let (run, columns) = (shape[shape.len() - 2], shape[shape.len() - 1] / (dims.feature_groups * dims.batch_groups));
    match integer_dot::left_type(machine, types, run, columns).filter(|_| element == ElementType::S32) {
        Some(left_type) => [input.convert(left_type), kernel],
        None => x.map(|x| x.convert(element)),
    }
}

pub fn as_dot<'b>(x: [Term<'b>; 2], dims: &ConvolutionDims, element: ElementType, machine: Machine) -> Term<'b> {
    let (spatial, groups) = (dims.window.len(), dims.feature_groups * dims.batch_groups);
    let [input, kernel] = held(x, dims, element, machine);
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
    let mut input = padded(input, input.builder.scalar(input.element(), 0.0), &window);
    if input.element() != element {
        // The kernel finds its groups only in an array that is stored just so.
        input = input.builder.apply(Op::Barrier, &[input]);
    }
    let windows = windows_of(input, &window);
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
