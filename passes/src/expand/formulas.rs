//! Pieces of floating-point formulas that several expanders use. All take f32 or f64.

use hlolift_frontend::{ElementType, Term};

/// The type that a formula on this one is computed in.
pub fn at_least_f32(element: ElementType) -> ElementType {
    if element.is_core() { element } else { ElementType::F32 }
}

/// `condition ? number : otherwise`.
pub fn unless<'b>(otherwise: Term<'b>, condition: Term<'b>, number: f64) -> Term<'b> {
    condition.select(otherwise.like(number), otherwise)
}

pub fn is_infinite(x: Term<'_>) -> Term<'_> {
    x.abs().equals(f64::INFINITY)
}

/// Whether the sign bit is set, as it is in -0.
pub fn is_negative(x: Term<'_>) -> Term<'_> {
    x.bitcast(ElementType::integer(true, x.element().bits())).lt(0)
}

pub fn copy_sign<'b>(magnitude: Term<'b>, sign: Term<'b>) -> Term<'b> {
    is_negative(sign).select(-magnitude.abs(), magnitude.abs())
}

/// Horner's rule, with the constant term first.
pub fn polynomial<'b>(x: Term<'b>, coefficients: &[f64]) -> Term<'b> {
    let (&highest, lower) = coefficients.split_last().expect("a polynomial has a term");
    lower.iter().rev().fold(x.like(highest), |sum, &coefficient| sum * x + coefficient)
}

/// An even power of two that brings `largest` to where its square neither overflows nor underflows, to a power.
pub fn safe_scale(largest: Term<'_>, power: f64) -> Term<'_> {
    let (limit, step) = if largest.element() == ElementType::F32 { (40, 90.0) } else { (400, 600.0) };
    let (limit, factor) = (2f64.powi(limit), 2f64.powi((step * power) as i32));
    unless(unless(largest.like(1.0), largest.gt(limit), 1.0 / factor), largest.lt(1.0 / limit), factor)
}

/// `sqrt(x² + y²)`, which is infinite if either is, even beside a NaN.
pub fn hypot<'b>(x: Term<'b>, y: Term<'b>) -> Term<'b> {
    let [scale, inverse] = [1.0, -1.0].map(|power| safe_scale(x.abs() + y.abs(), power));
    let (a, b) = (x * scale, y * scale);
    unless((a * a + b * b).sqrt() * inverse, is_infinite(x) | is_infinite(y), f64::INFINITY)
}

/// `addend + x² + y²` as if in twice the precision, from exact products and Knuth's exact sums.
pub fn sum_of_squares<'b>(addend: Term<'b>, x: Term<'b>, y: Term<'b>) -> Term<'b> {
    let (mut sum, mut error) = (addend, addend.like(0.0));
    for factor in [x, y] {
        let square = factor * factor;
        let next = sum + square;
        let taken = next - sum;
        error = error + ((sum - (next - taken)) + (square - taken)) + factor.fma(factor, -square);
        sum = next;
    }
    sum + error
}
