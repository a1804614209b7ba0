//! The exponential and its kin. With `n` the integer nearest `x / ln 2` and `r = x - n ln 2`, `e^x = 2^n e^r`.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP, EXP_FULL, EXP2};
use super::exact::ordered_sum;
use super::{ByType, EXPONENT_BIAS, FRACTION_BITS, ROUNDER, is_single, polynomial};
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

    /// `y 2^n` for `y` near 1 and `|n|` up to twice the bias, rounded once. For the least `n` a factor is 0, as an
    /// underflow costs Intel's cores over a hundred cycles, and masked-out inputs are common.
    pub fn scale(self, y: Term<'f>) -> Term<'f> {
        if y.with(|e| e.has_scale()) {
            let vanishes = self.n.lt(-(EXPONENT_BIAS.of(y) + FRACTION_BITS.of(y)) as f64);
            return y.apply([y.unless(vanishes, 0.0), self.n], |e, [y, n]| e.scale_by_power_of_two(y, n));
        }
        // Each half of `n` makes a power of two.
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

/// The very bits of `1 + exp(-x)`, the core of a sigmoid, in two thirds of the steps. The sum hides whatever would be
/// subnormal, so one power of two is enough, if it is halved and the polynomial doubled.
pub fn one_plus_exp_of_negative(x: Term<'_>) -> Term<'_> {
    let x = x.at_least(ByType(-89.0, -710.0).of(x)).at_most(40.0);
    let exponent = Exponent::nearest(x, -LOG2_E, -1);
    let (_, r) = exponent.remainder(-x);
    let doubled: Vec<f64> = EXP.of(x).iter().map(|coefficient| 2.0 * coefficient).collect();
    polynomial(r, &doubled).mul_add(r, 2.0).mul_add(r, 2.0).mul_add(exponent.power(), 1.0)
}

pub fn exp2(x: Term<'_>) -> Term<'_> {
    let bias = EXPONENT_BIAS.of(x) as f64;
    let x = x.at_least(-2.0 * bias).at_most(bias + 2.0);
    let exponent = Exponent::of_any_size(x, 1.0);
    let r = x - exponent.n;
    exponent.scale(polynomial(r, EXP2.of(x)).mul_add(r, 1.0))
}

/// `e^x / 2 + c = (s + c + s r) + s (e^r - 1 - r)`, where `s = 2^(n - 1)` is the exponent's power.
fn half_exp_plus<'f>(x: Term<'f>, exponent: Exponent<'f>, c: f64) -> Term<'f> {
    let ((high, r), s) = (exponent.remainder(x), exponent.power());
    let tail = (r * r).mul_add(polynomial(r, EXP_FULL.of(x)), exponent.n * -LN2_LOW.of(x));
    s.mul_add(tail, s.mul_add(high, s + c))
}

/// It is halved until the end, as `2^n` may overflow.
pub fn expm1(x: Term<'_>) -> Term<'_> {
    let clamped = x.at_least(-40.0).at_most(ByType(89.0, 710.0).of(x));
    let halved = half_exp_plus(clamped, Exponent::nearest(clamped, LOG2_E, -1), -0.5);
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

/// `h / (h + 1)` for `h = (e^(2|x|) - 1) / 2`. That is `m - m^2 / (h + 1)` with `m = min(h, 1)`, where the quotient is
/// only a correction. It never passes 1.
pub fn tanh(x: Term<'_>) -> Term<'_> {
    let (sign, size) = (x.sign_bit(), x.abs().at_most(20.0));
    let (exponent, twice) = (Exponent::nearest(size, 2.0 * LOG2_E, -1), size + size);
    let [h, denominator] = [-0.5, 0.5].map(|addend| {
        if !is_single(x) {
            return half_exp_plus(twice, exponent, addend);
        }
        // `ln 2` is unusually close to an f32, and the error of a larger multiple hardly reaches the result.
        exponent.power().mul_add(reduced_expm1(exponent.n.mul_add(-LN_2, twice)), exponent.power() + addend)
    });
    let m = h.at_most(1.0);
    (-m).mul_add(m / denominator, m) | sign
}
