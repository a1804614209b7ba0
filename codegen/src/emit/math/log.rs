//! Logarithms. With `x = 2^k (1 + f)` and `1 + f` within a factor of `sqrt(2)` from 1, `ln x = k ln 2 + ln(1 + f)`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::coefficients::{ATANH, LOG};
use super::exp::{LN2_HIGH, LN2_LOW};
use super::{ByType, EXPONENT_BIAS, FRACTION_BITS, ROUNDER, is_single, polynomial};
use crate::emit::formula::Term;

/// `k` and `f`. If `x` is not positive and finite, `k` is its logarithm and `f` is 0.
pub fn decompose(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let (shift, bias) = (FRACTION_BITS.of(x), EXPONENT_BIAS.of(x));
    // One signed comparison finds what is not a positive normal number: that range is moved to the bottom.
    let sign = ByType(1 << 31, i64::MIN).of(x);
    let unusual = (x.bits() + sign.wrapping_sub(1 << shift)).gt(sign.wrapping_add((2 * bias) << shift) - 1);
    let [normal, offset] = unusual.rarely_or_once([x, x.constant(0.0)], || {
        let (tiny, ordinary) = (x.lt(2f64.powi(1 - bias as i32)), x.gt(0.0) & x.lt(f64::INFINITY));
        let special = x.unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY);
        let normal = x.unless(tiny, x * 2f64.powi(60)).unless(!ordinary, 1.0);
        [normal, special.unless(ordinary, x.constant(0.0).unless(tiny, -60.0))]
    });
    let root = ByType((FRAC_1_SQRT_2 as f32).to_bits().into(), FRAC_1_SQRT_2.to_bits() as i64).of(x);
    let (distance, k) = if is_single(x) {
        let distance = normal.bits() - root;
        (distance, distance.shift_right_signed(shift).convert(x.element()))
    } else {
        // The biased exponent is not negative, so it can take the low bits of the rounder.
        let distance = normal.bits() + ((bias << shift) - root);
        (distance, (distance >> shift | ROUNDER.1.to_bits() as i64).as_float() - (ROUNDER.1 + bias as f64))
    };
    (k + offset, ((distance & ((1 << shift) - 1)) + root).as_float() - 1.0)
}

/// Two factors whose product is `ln(1 + f) - f`.
///
/// For f64, `ln(1 + f) = 2 atanh(s)` with `s = f / (2 + f)`, and `2 s = f - s f`.
fn excess(f: Term<'_>) -> (Term<'_>, Term<'_>) {
    if is_single(f) {
        return (f * f, polynomial(f, LOG.0));
    }
    let s = f / (f + 2.0);
    let z = s * s;
    (s, z.mul_add(polynomial(z, ATANH.1), -f))
}

/// `k ln 2 + ln(1 + f) + small`.
fn assemble<'f>(k: Term<'f>, f: Term<'f>, small: Option<Term<'f>>) -> Term<'f> {
    let (a, b) = excess(f);
    match small {
        // In f32, `ln 2` happens to be within a thirtieth of a last place.
        None if is_single(f) => k.mul_add(LN_2, a.mul_add(b, f)),
        None => k.mul_add(LN2_HIGH.of(f), f + a.mul_add(b, k * LN2_LOW.of(f))),
        Some(small) => k.mul_add(LN2_HIGH.of(f), f + a.mul_add(b, k.mul_add(LN2_LOW.of(f), small))),
    }
}

pub fn log(x: Term<'_>) -> Term<'_> {
    let (k, f) = decompose(x);
    assemble(k, f, None)
}

/// The logarithm of `u = 1 + x` as rounded, plus what the rounding lost divided by `u`.
pub fn log1p(x: Term<'_>) -> Term<'_> {
    let u = x + 1.0;
    let ((k, f), lost) = (decompose(u), (x - (u - 1.0)) / u);
    assemble(k, f, Some(lost.unless(lost.ne(lost), 0.0))).unless(x.eq(0.0), x)
}

/// `k + f + (f (log2(e) - 1) + excess log2(e))`: the largest term is never rounded alone.
pub fn log2(x: Term<'_>) -> Term<'_> {
    let (k, f) = decompose(x);
    let (a, b) = excess(f);
    k + (f + f.mul_add(0.4426950408889634, a * b * LOG2_E))
}
