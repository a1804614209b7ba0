//! Powers and the cube root. `x^y = exp(y ln x)` multiplies the logarithm's error by up to 745, so that is computed with
//! about ten more bits than the result has: in f64 for f32, and as a sum of two f64 for f64.

use std::f64::consts::LOG2_E;

use hlolift_frontend::ElementType::{F32, F64};
use hlolift_frontend::UnaryOp;

use super::coefficients::{ATANH_SHORT, ATANH_TAIL, EXP_FULL, EXP2_SHORT};
use super::exact::{cancelling_mul_add, ordered_sum, product};
use super::exp::{Exponent, LN2_HIGH, LN2_LOW, clamp_for_exp, exp2};
use super::log::{decompose, log2};
use super::{EXPONENT_BIAS, is_single, polynomial};
use crate::emit::formula::Term;

/// With the special cases of C's `pow`.
pub fn pow<'f>(x: Term<'f>, y: Term<'f>) -> Term<'f> {
    let size = x.abs();
    let power = if is_single(x) { single_power(size, y) } else { double_power(size, y) };
    let power = power.unless(size.eq(1.0), 1.0);
    let whole = |y: Term<'f>| y.unary(UnaryOp::Floor).eq(y);
    let signed = power.unless(whole(y) & !whole(y * 0.5), power | x.sign_bit());
    signed.unless(x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !whole(y), f64::NAN).unless(y.eq(0.0), 1.0)
}

fn single_power<'f>(x: Term<'f>, y: Term<'f>) -> Term<'f> {
    let (k, f) = decompose(x);
    let (k, f) = (k.convert(F64), f.convert(F64));
    let s = f / (f + 2.0);
    let z = s * s;
    let log2 = (s * LOG2_E).mul_add(z.mul_add(polynomial(z, ATANH_SHORT.1), 2.0), k);
    // At this bound the exponent's power is 0, so that a power of 0 does not underflow, which is slow.
    let scaled = (log2 * y.convert(F64)).at_least(-EXPONENT_BIAS.1 as f64).at_most(200.0);
    let exponent = Exponent::nearest(scaled, 1.0, 0);
    let r = scaled - exponent.n;
    (polynomial(r, EXP2_SHORT.1).mul_add(r, 1.0) * exponent.power()).convert(F32)
}

fn double_power<'f>(x: Term<'f>, y: Term<'f>) -> Term<'f> {
    // ln x = k ln 2 + 2 s + 2 s^3 / 3 + ..., with s = f / (2 + f); the first three terms are kept in two pieces.
    let (k, f) = decompose(x);
    let (divisor, divisor_low) = ordered_sum(f.constant(2.0), f);
    let s = f / divisor;
    let s_low = (-s).mul_add(divisor_low, cancelling_mul_add(-s, divisor, f)) / divisor;
    let (z, z_low) = product(s, s);
    let (cube, cube_low) = product(z, s);
    let (third, third_low) = product(cube, s.constant(2.0 / 3.0));
    // An f64's 2/3 is short by 2^-53 / 3. The series' derivative, 2 / (1 - z), carries the low part of s.
    let third_low = z_low.mul_add(s, cube_low).mul_add(2.0 / 3.0, cube.mul_add(2f64.powi(-53) / 3.0, third_low));
    let tail =
        (cube * z).mul_add(polynomial(z, ATANH_TAIL.1), (s_low + s_low).mul_add(z.mul_add(z, z) + 1.0, third_low));
    let (first, first_low) = ordered_sum(k * LN2_HIGH.1, s + s);
    let (second, second_low) = ordered_sum(first, third);
    let (log, log_low) = ordered_sum(second, k.mul_add(LN2_LOW.1, tail + first_low + second_low));
    // An infinite `k` has made the sums NaN.
    let log = log.unless(!k.unary(UnaryOp::IsFinite), k);

    let (scaled, scaled_low) = product(log, y);
    let clamped = clamp_for_exp(scaled);
    let scaled_low = log_low.mul_add(y, scaled_low).unless(clamped.ne(scaled), 0.0);
    let exponent = Exponent::of_any_size(clamped, LOG2_E);
    let (r, r_low) = ordered_sum(exponent.remainder(clamped).0, exponent.n.mul_add(-LN2_LOW.1, scaled_low));
    // Adding 1 + r without error leaves little more than the last rounding, so that exact powers come out exact.
    let (sum, sum_low) = ordered_sum(r.constant(1.0), r);
    exponent.scale(sum + (r * r).mul_add(polynomial(r, EXP_FULL.1), r_low.mul_add(sum, sum_low)))
}

/// One step of Newton's method from `2^(log2|x| / 3)`, which has lost at most ten bits.
pub fn cbrt(x: Term<'_>) -> Term<'_> {
    let size = x.abs();
    let guess = exp2(log2(size) * (1.0 / 3.0));
    let root = (size / (guess * guess) - guess).mul_add(1.0 / 3.0, guess);
    (root | x.sign_bit()).unless(root.ne(root), x)
}
