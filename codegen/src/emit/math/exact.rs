//! Sums and products with their rounding errors (Dekker, 1971).

use super::{ByType, has_fma};
use crate::emit::formula::Term;

/// `a + b` and its error, if `|a| >= |b|` or `a` is a multiple of `b`'s last place.
pub fn ordered_sum<'f>(a: Term<'f>, b: Term<'f>) -> (Term<'f>, Term<'f>) {
    let sum = a + b;
    (sum, (a - sum) + b)
}

/// The upper half of the significand, and the rest.
pub fn split(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let high = (x.bits() & -1i64 << ByType(12, 27).of(x)).as_float();
    (high, x - high)
}

/// `a * b` and its error, short of overflow and underflow. Without FMA the error's own last bits may be off.
pub fn product<'f>(a: Term<'f>, b: Term<'f>) -> (Term<'f>, Term<'f>) {
    let product = a * b;
    if has_fma(a) {
        return (product, a.mul_add(b, -product));
    }
    let ((a_high, a_low), (b_high, b_low)) = (split(a), split(b));
    (product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low)
}

/// `a * b + c` where the two terms largely cancel, so that rounding the product would matter.
pub fn cancelling_mul_add<'f>(a: Term<'f>, b: Term<'f>, c: Term<'f>) -> Term<'f> {
    if has_fma(a) {
        return a.mul_add(b, c);
    }
    let (product, error) = product(a, b);
    (product + c) + error
}
