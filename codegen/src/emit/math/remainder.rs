//! The exact remainder of floats, with the dividend's sign, as C's `fmod`.
//!
//! It is long division in a base small enough that each step's product is exact.

use super::exact::split;
use super::{ByType, has_fma};
use crate::emit::formula::Term;

/// `rest mod divisor`, for a quotient below the base.
fn step<'f>(rest: Term<'f>, divisor: Term<'f>) -> Term<'f> {
    // The rounded quotient may reach the next integer, but never falls short of the true one.
    let digit = (rest / divisor).trunc();
    let rest = if has_fma(rest) {
        (-digit).mul_add(divisor, rest)
    } else {
        let (high, low) = split(divisor);
        rest - digit * high - digit * low
    };
    rest.unless(rest.lt(0.0), rest + divisor)
}

pub fn remainder<'f>(x: Term<'f>, y: Term<'f>) -> Term<'f> {
    let base = 2f64.powi(if has_fma(x) { ByType(22, 51) } else { ByType(11, 25) }.of(x));
    let (size, divisor) = (x.abs(), y.abs());
    let defined = size.lt(f64::INFINITY) & divisor.gt(0.0);
    let divides = defined & size.ge(divisor);
    let (rest, divisor) = (x.constant(0.0).unless(divides, size), x.constant(1.0).unless(divides, divisor));

    let is_long = |rest: Term<'f>, divisor: Term<'f>| rest.ge(divisor * base);
    let [rest] = is_long(rest, divisor).rarely([rest], || {
        let raise = |[scaled]: [Term<'f>; 1]| [scaled.unless(is_long(rest, scaled), scaled * base)];
        let [scaled] = Term::iterate([divisor], |[scaled]| is_long(rest, scaled), raise);
        let lower = |[rest, scaled]: [Term<'f>; 2]| [step(rest, scaled), (scaled / base).at_least(divisor)];
        [Term::iterate([rest, scaled], |[rest, _]| is_long(rest, divisor), lower)[0]]
    });
    x.unless(divides, step(rest, divisor) | x.sign_bit()).unless(!defined, f64::NAN)
}
