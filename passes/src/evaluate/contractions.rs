//! Dots as batches of plain matrix products, and convolutions as dots with windows.

use hlolift_frontend::{
    ArrayType, ConvolutionDims, DotDims, DotSide, ElementType, Literal, PadDim, Sliding, WindowDim, inverse, pick,
};

use super::elementwise::convert;
use super::movement::transpose;
use super::number::{Number, dispatch};
use super::reductions::padded_windows;
use super::{LONGEST_RUN, Result, reshaped};

/// A vector times the first rows of a matrix with this many columns.
fn weighted_rows<T: Number>(factors: &[T], matrix: &[T], columns: usize) -> Vec<T> {
    if factors.len() > LONGEST_RUN {
        let (first, second) = factors.split_at(factors.len() / 2);
        let later = weighted_rows(second, &matrix[first.len() * columns..], columns);
        return weighted_rows(first, matrix, columns).into_iter().zip(later).map(|(a, b)| a.plus(b)).collect();
    }
    let mut sums = vec![T::default(); columns];
    for (&a, others) in factors.iter().zip(matrix.chunks(columns)) {
        sums.iter_mut().zip(others).for_each(|(sum, &b)| *sum = sum.plus_product(a, b));
    }
    sums
}

/// `[batch, rows, depth]` times `[batch, depth, columns]`. No size is zero.
fn products<T: Number>(lhs: &Literal, rhs: &Literal, [rows, depth, columns]: [usize; 3]) -> Vec<u8> {
    let (lhs, rhs): (Vec<T>, Vec<T>) = (T::read(lhs).collect(), T::read(rhs).collect());
    let row = |(row, factors)| weighted_rows(factors, &rhs[row / rows * depth * columns..], columns);
    T::write(lhs.chunks(depth).enumerate().flat_map(row).collect::<Vec<_>>().into_iter())
}

pub(super) fn dot(lhs: &Literal, rhs: &Literal, dims: &DotDims, ty: ArrayType) -> Result<Literal> {
    let (lhs_free, rhs_free) = (dims.lhs.free(lhs.ty().rank()), dims.rhs.free(rhs.ty().rank()));
    let size = |x: &Literal, dims: &[usize]| pick(&x.ty().shape, dims).iter().product();
    let sizes = [size(lhs, &lhs_free), size(lhs, &dims.lhs.contracting), size(rhs, &rhs_free)];
    if sizes[1] == 0 {
        return Ok(Literal::new(ty.clone(), vec![0; ty.bytes()]));
    }
    // A sum of preds is their "or": it is counted in a type that cannot wrap.
    let working = if ty.element == ElementType::Pred { ElementType::U64 } else { ty.element };
    let prepared =
        |x: &Literal, order: [&[usize]; 3]| convert(&convert(&transpose(x, &order.concat()), ty.element)?, working);
    let lhs = prepared(lhs, [&dims.lhs.batch, &lhs_free, &dims.lhs.contracting])?;
    let rhs = prepared(rhs, [&dims.rhs.batch, &dims.rhs.contracting, &rhs_free])?;
    let bytes = dispatch!(working, T => products::<T>(&lhs, &rhs, sizes));
    convert(&Literal::new(ty.with_element(working), bytes), ty.element)
}

pub(super) fn convolution(input: &Literal, kernel: &Literal, dims: &ConvolutionDims, ty: ArrayType) -> Result<Literal> {
    if kernel.ty().count() == 0 {
        return Ok(Literal::new(ty.clone(), vec![0; ty.bytes()]));
    }
    let (input, kernel) =
        (transpose(input, &dims.input.channels_last()), transpose(kernel, &dims.kernel.channels_last()));
    let unit = [WindowDim { sliding: Sliding::UNIT, pad: PadDim::default() }];
    let zero = Literal::new(ArrayType::scalar(input.ty().element), vec![0; input.ty().element.bytes()]);
    let windows = padded_windows(&input, &zero, &[&unit, &dims.window[..], &unit].concat())?;

    let output = pick(&ty.shape, &dims.output.channels_last());
    let last = output.len() - 1;
    let (groups, places) = (dims.feature_groups * dims.batch_groups, output[1..last].iter().product());
    let (taps, inputs) = (kernel.ty().shape[1..last].iter().product(), kernel.ty().shape[last]);
    let windows = reshaped(&windows, &[dims.batch_groups, output[0], places, dims.feature_groups, inputs, taps]);
    let kernel = reshaped(&kernel, &[dims.batch_groups, dims.feature_groups, output[last] / groups, taps, inputs]);
    let sides = DotDims { lhs: DotSide::new(&[0, 3], &[5, 4]), rhs: DotSide::new(&[0, 1], &[3, 4]) };
    let grouped = dot(
        &windows,
        &kernel,
        &sides,
        ArrayType::new(ty.element, &[groups, output[0] * places, output[last] / groups]),
    )?;
    Ok(transpose(&reshaped(&transpose(&grouped, &[1, 0, 2]), &output), &inverse(&dims.output.channels_last())))
}
