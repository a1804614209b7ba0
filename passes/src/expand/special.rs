//! `special-expander` writes the inverse, hyperbolic and special functions of real numbers in the elementary ones.
//!
//! `atanh(x)` becomes a formula in `log1p`.
//!
//! Formulas cited as DLMF are from NIST's Digital Library of Mathematical Functions. Those that are sums of many terms
//! compute in f64 whatever their type.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI, TAU};

use hlolift_frontend::ElementType::{F32, F64};
use hlolift_frontend::{Body, Extended, Op, SpecialFunction, Term, UnaryOp};

use super::formulas::{at_least_f32, copy_sign, is_infinite, polynomial, unless};
use crate::rewrite::{one, rewrite};

/// Chebyshev interpolants (mpmath's `chebyfit`) of `erfinv(x) / x`, good to f32, with `w = -log(1 - x²)`: in
/// `w - 2.5` for `w < 5`, in `sqrt(w) - 3.5` for `sqrt(w) < 4.25`, and beyond that, which only f64 reaches, in
/// `sqrt(w) - 5`. The variables are those of Giles, "Approximating the erfinv function".
const CENTRAL: [f64; 10] = [
    1.501409360e+00,
    2.466402791e-01,
    -4.177392875e-03,
    -1.252726392e-03,
    2.183493862e-04,
    -4.972419689e-06,
    -3.463985268e-06,
    4.681313481e-07,
    2.333596720e-08,
    -8.931925970e-09,
];
const TAIL: [f64; 11] = [
    3.335485718e+00,
    1.007368782e+00,
    3.276753983e-03,
    -2.062572275e-03,
    1.095394515e-03,
    -6.828381998e-04,
    4.198901130e-04,
    -2.215283454e-04,
    1.028499442e-04,
    -2.891133309e-07,
    -3.368721383e-05,
];
const FAR: [f64; 6] =
    [4.849906437e+00, 1.010300831e+00, -1.396403850e-04, -2.174383777e-04, 7.999186407e-05, -1.701437165e-05];

/// B₂, B₄, ... B₁₆.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];
/// From here on, the asymptotic series in those numbers are good to f64.
const ASYMPTOTIC: usize = 10;
/// Past this, `1 + x²` is `x²`.
const HUGE: f64 = 1e9;
/// Past this, `exp(-x)` is nothing beside `exp(x)`.
const SATURATED: f64 = 20.0;

/// Complex operands are left to their expander, and `next-after` to the one that knows each type's bits.
pub fn expand_special_functions(root: &Body) -> Body {
    use SpecialFunction::*;
    rewrite(root, |_, instruction, operands| {
        let Op::Extended(Extended::Special(function)) = instruction.op else { return None };
        let element = Some(operands[0].element()).filter(|element| element.is_float() && function != NextAfter)?;
        let working = if matches!(function, Lgamma | Digamma | BesselI1e | Polygamma | Zeta) {
            F64
        } else {
            at_least_f32(element)
        };
        let (x, y) = (operands[0].convert(working), operands[operands.len() - 1].convert(working));
        let cathetus = || ((1.0 - x) * (1.0 + x)).sqrt();
        let result = match function {
            Asin => x.atan2(cathetus()),
            Acos => cathetus().atan2(x),
            Atan => x.atan2(1.0),
            Asinh => asinh(x),
            Acosh => unless(log_of_sum(x, (x - 1.0) + ((x - 1.0) * (x + 1.0)).sqrt()), x.lt(1.0), f64::NAN),
            Atanh => copy_sign(0.5 * (2.0 * x.abs() / (1.0 - x.abs())).log1p(), x),
            Sinh => sinh(x),
            Cosh => cosh(x),
            ErfInv => erf_inv(x),
            Lgamma => lgamma(x),
            Digamma => digamma(x),
            BesselI1e => bessel_i1e(x),
            Polygamma => polygamma(x, y),
            Zeta => zeta(x, y),
            NextAfter => return None,
        };
        one(result.convert(element))
    })
}

/// `log(1 + excess)`, where that sum tends to `2x`, and may overflow on the way.
fn log_of_sum<'b>(x: Term<'b>, excess: Term<'b>) -> Term<'b> {
    let is_huge = x.gt(HUGE);
    is_huge.select(x, excess).log1p() + unless(x.like(0.0), is_huge, LN_2) - is_huge.select(1.0 / x, 0.0)
}

pub(super) fn asinh(x: Term<'_>) -> Term<'_> {
    let (a, square) = (x.abs(), x * x);
    copy_sign(log_of_sum(a, a + square / (1.0 + (1.0 + square).sqrt())), x)
}

/// `exp(a) / 2`, which is finite a little further than `exp(a)` is.
fn half_exp(a: Term<'_>) -> Term<'_> {
    let root = (0.5 * a).exp();
    0.5 * root * root
}

pub(super) fn sinh(x: Term<'_>) -> Term<'_> {
    let (a, e) = (x.abs(), x.abs().expm1());
    copy_sign(a.lt(SATURATED).select(0.5 * (e + e / (e + 1.0)), half_exp(a)), x)
}

pub(super) fn cosh(x: Term<'_>) -> Term<'_> {
    let (a, e) = (x.abs(), x.abs().exp());
    a.lt(SATURATED).select(0.5 * e + 0.5 / e, half_exp(a))
}

fn erf_inv(x: Term<'_>) -> Term<'_> {
    let a = x.abs();
    let w = -((1.0 - a) * (1.0 + a)).log();
    let root = w.sqrt();
    let ratio = w.lt(5.0).select(polynomial(w - 2.5, &CENTRAL), polynomial(root - 3.5, &TAIL));
    let magnitude = if x.element() == F32 {
        ratio * a
    } else {
        // One step of Halley's method triples the digits.
        let y = root.lt(4.25).select(ratio, polynomial(root - 5.0, &FAR)) * a;
        let residual = a.lt(0.5).select(y.unary(UnaryOp::Erf) - a, (1.0 - a) - y.unary(UnaryOp::Erfc));
        y - residual / (FRAC_2_SQRT_PI * (-(y * y)).exp() + y * residual)
    };
    copy_sign(unless(magnitude, a.equals(1.0), f64::INFINITY), x)
}

/// `B₂ₖ / divisor(2k)` for each k.
fn bernoulli_over(divisor: impl Fn(f64) -> f64) -> Vec<f64> {
    BERNOULLI.iter().zip(1..).map(|(number, k)| number / divisor(f64::from(2 * k))).collect()
}

/// `ζ(k) - 1`, by the sum that [`zeta`] builds.
fn zeta_less_one(k: i32) -> f64 {
    let (s, start) = (f64::from(k), 20.0f64);
    let mut factor = s / (2.0 * start);
    let mut tail = start / (s - 1.0) + 0.5;
    for (number, j) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
        tail += number * factor;
        factor *= (s + j - 1.0) * (s + j) / ((j + 1.0) * (j + 2.0) * start * start);
    }
    (2..20).rev().fold(tail * libm::pow(start, -s), |sum, n| sum + libm::pow(n.into(), -s))
}

fn lgamma(x: Term<'_>) -> Term<'_> {
    const EULER_GAMMA: f64 = 0.577_215_664_901_532_9;
    let a = x.abs();
    // log Γ(2 + t) for |t| ≤ 1/2 (DLMF 5.7.3), and the recurrence from there, keep the zeros at 1 and 2 exact.
    let (n, t) = (a.round_even(), a - a.round_even());
    let series = (2..28).map(|k| zeta_less_one(k) / f64::from(if k % 2 == 0 { k } else { -k }));
    let at_two = t * polynomial(t, &[1.0 - EULER_GAMMA].into_iter().chain(series).collect::<Vec<_>>());
    let product =
        (2..ASYMPTOTIC).fold(a.like(1.0), |product, k| n.gt(k as f64).select(product * (t + k as f64), product));
    let small = at_two + n.lt(1.0).select(-a.log(), product.log()) - n.lt(2.0).select(t.log1p(), 0.0);
    // Stirling's series (DLMF 5.11.1).
    let correction = polynomial(1.0 / (a * a), &bernoulli_over(|k| k * (k - 1.0))) / a;
    let large = (a - 0.5) * (a.log() - 1.0) + (correction + 0.5 * (libm::log(TAU) - 1.0));
    let positive = a.lt(ASYMPTOTIC as f64).select(small, large);
    // Γ(-a) Γ(a) = -π / (a sin πa).
    let reflected = -((PI * t).sin().abs() / PI).log() - a.log() - positive;
    unless(x.lt(0.0).select(reflected, positive), is_infinite(x) | x.lt(0.0) & t.equals(0.0), f64::INFINITY)
}

fn digamma(x: Term<'_>) -> Term<'_> {
    // ψ(x) = ψ(1 - x) - π cot πx, then ψ(a) = ψ(a + 1) - 1/a up to the asymptotic series (DLMF 5.11.2).
    let (is_reflected, t) = (x.lt(0.0), x - x.round_even());
    let a = is_reflected.select(1.0 - x, x);
    let far = a + ASYMPTOTIC as f64;
    let inverse_square = 1.0 / (far * far);
    let steps = (0..ASYMPTOTIC).rev().fold(0.5 / far, |sum, k| sum + 1.0 / (a + k as f64));
    let positive = far.log() - inverse_square * polynomial(inverse_square, &bernoulli_over(|k| k)) - steps;
    unless(is_reflected.select(positive - PI / (PI * t).tan(), positive), is_reflected & t.equals(0.0), f64::NAN)
}

/// Hurwitz's `Σ (q + k)⁻ˢ`: some terms, and Euler and Maclaurin's formula for the rest (DLMF 25.11.43).
fn zeta<'b>(s: Term<'b>, q: Term<'b>) -> Term<'b> {
    const TERMS: usize = 16;
    let start = q + TERMS as f64;
    let (mut factor, mut tail) = (s / (2.0 * start), start / (s - 1.0) + 0.5);
    for (&number, j) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
        tail = tail + number * factor;
        factor = factor * (s + (j - 1.0)) * (s + j) / ((j + 1.0) * (j + 2.0) * start * start);
    }
    let last = start.pow(-s);
    let sum = (0..TERMS).rev().fold(unless(tail * last, last.equals(0.0), 0.0), |sum, k| sum + (q + k as f64).pow(-s));
    // At a pole the sign is known only for an even power.
    let is_pole = q.le(0.0) & q.equals(q.floor());
    let is_undefined = s.lt(1.0) | q.le(0.0) & s.differs(s.floor()) | is_pole & (s % 2.0).differs(0.0);
    unless(unless(unless(sum, is_pole, f64::INFINITY), is_undefined, f64::NAN), s.equals(1.0), f64::INFINITY)
}

/// `(-1)ⁿ⁺¹ n! ζ(n + 1, x)`.
fn polygamma<'b>(n: Term<'b>, x: Term<'b>) -> Term<'b> {
    let derivative = (2.0 * (n % 2.0) - 1.0) * lgamma(n + 1.0).exp() * zeta(n + 1.0, x);
    unless(n.equals(0.0).select(digamma(x), derivative), n.lt(0.0) | n.differs(n.floor()), f64::NAN)
}

/// `exp(-|x|) I₁(x)`, by its power series (DLMF 10.25.2) or its asymptotic one (DLMF 10.40.1).
fn bessel_i1e(x: Term<'_>) -> Term<'_> {
    let terms = |count: u32, ratio: fn(f64) -> f64| -> Vec<f64> {
        (1..=count).scan(1.0, |term, k| Some(std::mem::replace(term, *term * ratio(k.into())))).collect()
    };
    let a = x.abs();
    let small = 0.5 * a * polynomial(0.25 * a * a, &terms(36, |k| 1.0 / (k * (k + 1.0)))) * (-a).exp();
    let large =
        polynomial(1.0 / a, &terms(24, |k| (2.0 * k - 3.0) * (2.0 * k + 1.0) / (8.0 * k))) / (a.sqrt() * TAU.sqrt());
    copy_sign(a.lt(SATURATED).select(small, large), x)
}
