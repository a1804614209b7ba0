//! Cutting and padding dimensions, as several passes do.

use hlolift_frontend::{Dims, PadDim, Term, WindowDim};

/// The greatest common divisor.
pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// The largest divisor of `n` that is at most `limit`.
pub(crate) fn divisor_up_to(n: usize, limit: usize) -> usize {
    (1..=limit.min(n)).rev().find(|d| n.is_multiple_of(*d)).unwrap_or(1)
}

/// Appends zeros along a dimension, up to a multiple of `step`.
pub(crate) fn rounded_up(x: Term<'_>, dimension: usize, step: usize) -> Term<'_> {
    let (size, zero) = (x.shape()[dimension], x.builder.scalar_bits(x.element(), 0));
    x.pad_along(dimension, zero, PadDim { low: 0, high: (size.next_multiple_of(step) - size) as i64, interior: 0 })
}

/// Cuts a dimension into equal parts. Their number becomes a new dimension just before it.
pub(crate) fn cut(x: Term<'_>, dimension: usize, parts: usize) -> Term<'_> {
    let mut shape = x.shape();
    shape[dimension] /= parts;
    shape.insert(dimension, parts);
    x.reshape(&shape)
}

/// Where these dimensions lie once a new one has taken the place `new`.
pub(crate) fn past(dims: &[usize], new: usize) -> Dims {
    dims.iter().map(|&d| d + usize::from(d >= new)).collect()
}

/// An array with the padding of a window.
pub(crate) fn padded<'b>(x: Term<'b>, padding: Term<'b>, window: &[WindowDim]) -> Term<'b> {
    x.pad(padding, &window.iter().map(|w| w.pad).collect::<Vec<_>>())
}
