//! The error function and its complement.

use std::f64::consts::LOG2_E;

use super::coefficients::{ERF_FAR, ERF_NEAR, ERFC, EXP};
use super::exact::{cancelling_mul_add, product};
use super::exp::{Exponent, LN2_HIGH, LN2_LOW};
use super::{ByType, is_single, polynomial};
use crate::emit::formula::Term;

/// A polynomial below 1. Beyond, `1 - erfc`, where in f32 the fourth root of `erfc` is flat enough for a polynomial.
pub fn erf(x: Term<'_>) -> Term<'_> {
    let size = x.abs();
    let far = if is_single(x) {
        let root = polynomial(size.at_most(4.0) - 1.0, ERF_FAR.0);
        let square = root * root;
        (-square).mul_add(square, 1.0)
    } else {
        1.0 - erfc_of_size(size)
    };
    (far | x.sign_bit()).unless(size.lt(1.0), x.mul_add(polynomial(x * x, ERF_NEAR.of(x)), x))
}

pub fn erfc(x: Term<'_>) -> Term<'_> {
    let positive = erfc_of_size(x.abs());
    positive.unless(x.lt(0.0), 2.0 - positive)
}

/// `erfc(x) = t exp(h(t) - x^2)` with `t = 1 / (1 + x)`, where `h` is smooth and stays within `[-0.54, 0]`.
///
/// The rounding errors of `x^2` and of `t` are found exactly and join the exponent. A relative change in `t` changes
/// `t exp(h(t))` by between 1 and 1.3 times as much, which is near enough to constant.
fn erfc_of_size(x: Term<'_>) -> Term<'_> {
    let x = x.at_most(ByType(10.2, 27.4).of(x));
    let t = 1.0 / (x + 1.0);
    let u = t - 0.5;
    let t_error = cancelling_mul_add(-t, x, x.constant(0.5)) - u;
    let (constant, rest) = ERFC.of(x).split_first().expect("a coefficient");
    let slope = polynomial(u, rest);
    let (square, square_error) = product(x, x);

    // The constant's upper bits are added while that is exact, and its lower bits go with the errors.
    let (constant, offset) = (if is_single(x) { f64::from(*constant as f32) } else { *constant }, ByType(40, 80).of(x));
    let constant_high = (constant * 65536.0).round() / 65536.0;
    let exponent = Exponent::nearest(u.mul_add(slope, constant_high - square), LOG2_E, offset);
    let exact = exponent.n.mul_add(-LN2_HIGH.of(x), constant_high) - square;
    let small = t_error.mul_add(1.19, exponent.n.mul_add(-LN2_LOW.of(x), constant - constant_high) - square_error);
    let r_high = u.mul_add(slope, exact);
    let r = r_high + small;
    let expm1 = r_high + (r * r).mul_add(polynomial(r, EXP.of(x)), small);
    t.mul_add(expm1, t) * exponent.power() * 2f64.powi(-offset as i32)
}
