//! Roots of unity, and constant tables of complex numbers.

use std::f64::consts::FRAC_PI_2;

use hlolift_frontend::{ArrayType, Literal, Term};

use super::butterfly::Number;
use super::{stored, tail};

/// `exp(-2πi k / n)`, exact on the axes.
pub fn root_of_unity(k: usize, n: usize) -> (f64, f64) {
    let quarters = (8 * (k % n) + n) / (2 * n);
    let (sin, cos) = libm::sincos(FRAC_PI_2 * ((4 * (k % n)) as f64 - (quarters * n) as f64) / n as f64);
    [(cos, -sin), (-sin, -cos), (-cos, sin), (sin, cos)][quarters % 4]
}

/// [`root_of_unity`] for many `k < n`, from two tables of about `√n` entries. A coarse root is turned by adding its
/// product with a fine root less 1, which is small, so the result is within an ULP or so.
pub fn roots(n: usize) -> impl Fn(usize) -> (f64, f64) {
    let shift = n.ilog2() / 2;
    let coarse: Vec<_> = (0..=n >> shift).map(|k| root_of_unity(k << shift, n)).collect();
    let less_one = |k| (-2.0 * root_of_unity(k, 2 * n).1.powi(2), root_of_unity(k, n).1);
    let fine: Vec<_> = (0..1 << shift).map(less_one).collect();
    move |k| {
        let ((re, im), (c, s)) = (coarse[k >> shift], fine[k & ((1 << shift) - 1)]);
        (re + (re * c - im * s), im + (re * s + im * c))
    }
}

/// A constant of the type of `like`, that holds the real parts and then the imaginary parts of each block in turn. It
/// stays one array however it is sliced, so a kernel needs one pointer for it.
pub fn table<'b, Block: Iterator<Item = (f64, f64)> + Clone>(
    like: Term<'b>,
    shape: &[usize],
    blocks: impl IntoIterator<Item = Block>,
) -> Term<'b> {
    let values = blocks.into_iter().flat_map(|block| block.clone().map(|w| w.0).chain(block.map(|w| w.1)));
    stored(like.builder.constant(Literal::from_f64(ArrayType::new(like.element(), shape), values)))
}

/// A table with a factor for each row of a part of the shape `[.., 1, n, columns]`. It may have more.
pub fn for_rows<'b>(like: Term<'b>, count: usize, factor: impl Fn(usize) -> (f64, f64)) -> Number<'b> {
    let (table, [rows, _]) = (table(like, &[2, count], [(0..count).map(&factor)]), tail(like));
    let part = |part: usize| {
        let factors = table.slice_along(0, part..part + 1, 1).slice_along(1, 0..rows, 1).reshape(&[rows]);
        factors.broadcast(&like.shape(), &[like.rank() - 2])
    };
    Number::of(&[part(0), part(1)])
}
