//! The exponential and its kin. With `n` the integer nearest `x / ln 2` and `r = x - n ln 2`, `e^x = 2^n e^r`.

use std::f64::consts::LOG2_E;

use super::coefficients::{EXP, EXP_FULL, EXP2, EXP2_SHORT, TANH};
use super::exact::ordered_sum;
use super::{ByType, EXPONENT_BIAS, FRACTION_BITS, ROUNDER, is_single, odd_polynomial, polynomial};
use crate::emit::formula::Term;

/// `ln 2` in two pieces. The first is short, so that its product with any exponent is exact.
pub const LN2_HIGH: ByType<f64> = ByType(45426.0 / 65536.0, 2977044471.0 / 4294967296.0);
pub const LN2_LOW: ByType<f64> = ByType(1.4286068203094173e-6, 1.9082149292705877e-10);

/// An integer as a float, and with a bias in the low bits of another.
#[derive(Clone, Copy)]
pub struct Exponent<'f> {
    pub n: Term<'f>,
    biased: Term<'f>,
}

impl<'f> Exponent<'f> {
    /// The integer nearest `x * factor`, for [`Exponent::power`] to give `2^(n + offset)`.
    pub fn nearest(x: Term<'f>, factor: f64, offset: i64) -> Self {
        let rounder = ROUNDER.of(x) + (EXPONENT_BIAS.of(x) + offset) as f64;
        let biased = if factor == 1.0 { x + rounder } else { x.mul_add(factor, rounder) };
        Exponent { n: biased - rounder, biased }
    }

    /// The integer nearest `x * factor`, for [`Exponent::scale`].
    pub fn of_any_size(x: Term<'f>, factor: f64) -> Self {
        Self::nearest(x, factor, EXPONENT_BIAS.of(x))
    }

    /// The power of two, which must be normal.
    pub fn power(self) -> Term<'f> {
        (self.biased.bits() << FRACTION_BITS.of(self.n)).as_float()
    }

    /// `y 2^n` for `y` near 1 and `|n|` up to twice the bias, rounded once. Each half of `n` makes a power of two; for the
    /// least `n` they are 0, so that masked-out inputs never make a subnormal on their way to 0.
    pub fn scale(self, y: Term<'f>) -> Term<'f> {
        if y.with(|e| e.bits() == 512) {
            return y.apply([y, self.n], |e, [y, n]| e.scale_by_power_of_two(y, n));
        }
        let (bits, shift) = (self.biased.bits(), FRACTION_BITS.of(y));
        let half = bits >> 1 << shift;
        y * half.as_float() * ((bits << shift) - half).as_float()
    }

    /// `x - n ln 2`, with the exact first step apart from what the second adds.
    pub fn remainder(self, x: Term<'f>) -> (Term<'f>, Term<'f>) {
        let high = self.n.mul_add(-LN2_HIGH.of(x), x);
        (high, self.n.mul_add(-LN2_LOW.of(x), high))
    }
}

/// Keeps `x` where `|n|` is at most twice the bias. The result is 0 or infinite well before.
pub fn clamp_for_exp(x: Term<'_>) -> Term<'_> {
    x.at_least(ByType(-176.0, -1418.0).of(x)).at_most(ByType(89.0, 710.0).of(x))
}

/// `e^r - 1` for a reduced argument.
fn reduced_expm1(r: Term<'_>) -> Term<'_> {
    (r * r).mul_add(polynomial(r, EXP.of(r)), r)
}

pub fn exp(x: Term<'_>) -> Term<'_> {
    let x = clamp_for_exp(x);
    let exponent = Exponent::of_any_size(x, LOG2_E);
    let (_, r) = exponent.remainder(x);
    exponent.scale(polynomial(r, EXP.of(x)).mul_add(r, 1.0).mul_add(r, 1.0))
}

pub fn exp2(x: Term<'_>) -> Term<'_> {
    let bias = EXPONENT_BIAS.of(x) as f64;
    let x = x.at_least(-2.0 * bias).at_most(bias + 2.0);
    let exponent = Exponent::of_any_size(x, 1.0);
    let r = x - exponent.n;
    exponent.scale(polynomial(r, EXP2.of(x)).mul_add(r, 1.0))
}

/// `2^n e^r - 1 = (2^n - 1 + 2^n r) + 2^n (e^r - 1 - r)`, all halved until the end, as `2^n` may overflow.
pub fn expm1(x: Term<'_>) -> Term<'_> {
    let clamped = x.at_least(-40.0).at_most(ByType(89.0, 710.0).of(x));
    let exponent = Exponent::nearest(clamped, LOG2_E, -1);
    let ((high, r), half) = (exponent.remainder(clamped), exponent.power());
    let tail = (r * r).mul_add(polynomial(r, EXP_FULL.of(x)), exponent.n * -LN2_LOW.of(x));
    let halved = half.mul_add(tail, half.mul_add(high, half - 0.5));
    (halved + halved).unless(x.abs().lt(1e-18), x)
}

/// `1 / (1 + e^-x) = b / (b + a + a (e^r - 1))` with `a = 2^n b`. A small `b` keeps `a` finite until the quotient
/// underflows, and what `a + b` loses is added back.
pub fn logistic(x: Term<'_>) -> Term<'_> {
    let offset = ByType(-32, -64).of(x);
    let b = 2f64.powi(offset as i32);
    let x = x.at_least(ByType(-105.0, -746.0).of(x)).at_most(40.0);
    let exponent = Exponent::nearest(x, -LOG2_E, offset);
    let ((_, r), a) = (exponent.remainder(-x), exponent.power());
    let (sum, lost) = ordered_sum(a, a.constant(b));
    b / (sum + a.mul_add(reduced_expm1(r), lost))
}

/// A polynomial near 0, and `1 - 2 / (e^(2|x|) + 1)` beyond, where that no longer cancels. It never passes 1.
pub fn tanh(x: Term<'_>) -> Term<'_> {
    let size = x.abs().at_most(20.0);
    let exponent = Exponent::nearest(size, 2.0 * LOG2_E, 0);
    let power = if is_single(x) {
        // The exponential's error reaches the result only in part, and less as it grows, so a rough one will do.
        let r = size.mul_add(2.0 * LOG2_E, -exponent.n);
        polynomial(r, EXP2_SHORT.of(x)).mul_add(r, 1.0)
    } else {
        reduced_expm1(exponent.remainder(size + size).1) + 1.0
    };
    let far = 1.0 - 2.0 / power.mul_add(exponent.power(), 1.0);
    (far | x.sign_bit()).unless(size.lt(0.875), odd_polynomial(x, TANH))
}
