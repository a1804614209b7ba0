//! Elementary functions of f32 and f64, written once on packs, so that every lane count gives the same bits.
//!
//! Each reduces its argument to a short interval, evaluates a minimax polynomial there, and undoes the reduction. Each
//! keeps its bound with and without FMA: 2 ULP, or 3 for `pow`, `tan` and `atan2`. `docs/numerics.md` has the measured
//! errors, and `tools/fit_polynomials.py` makes the coefficients.

mod coefficients;
mod erf;
mod exact;
mod exp;
mod huge_angle;
mod log;
mod power;
mod remainder;
#[cfg(test)]
mod tests;
mod trigonometry;

pub(crate) use exp::one_plus_exp_of_negative;
use hlolift_frontend::{BinaryOp, ElementType, UnaryOp};

use crate::emit::formula::Term;

pub(crate) fn unary(op: UnaryOp, x: Term<'_>) -> Term<'_> {
    match op {
        UnaryOp::Exp => exp::exp(x),
        UnaryOp::Exp2 => exp::exp2(x),
        UnaryOp::Expm1 => exp::expm1(x),
        UnaryOp::Logistic => exp::logistic(x),
        UnaryOp::Tanh => exp::tanh(x),
        UnaryOp::Log => log::log(x),
        UnaryOp::Log2 => log::log2(x),
        UnaryOp::Log1p => log::log1p(x),
        UnaryOp::Cbrt => power::cbrt(x),
        UnaryOp::Sin => trigonometry::sin(x),
        UnaryOp::Cos => trigonometry::cos(x),
        UnaryOp::Tan => trigonometry::tan(x),
        UnaryOp::Erf => erf::erf(x),
        UnaryOp::Erfc => erf::erfc(x),
        _ => panic!("{op:?} of a float"),
    }
}

pub(crate) fn binary<'f>(op: BinaryOp, x: Term<'f>, y: Term<'f>) -> Term<'f> {
    match op {
        BinaryOp::Power => power::pow(x, y),
        BinaryOp::Atan2 => trigonometry::atan2(x, y),
        BinaryOp::Remainder => remainder::remainder(x, y),
        _ => panic!("{op:?} of floats"),
    }
}

/// One thing for f32 and another for f64.
#[derive(Clone, Copy)]
struct ByType<T>(T, T);

impl<T> ByType<T> {
    fn of(self, x: Term<'_>) -> T {
        if is_single(x) { self.0 } else { self.1 }
    }
}

const FRACTION_BITS: ByType<i64> = ByType(23, 52);
const EXPONENT_BIAS: ByType<i64> = ByType(127, 1023);
/// Added to a number far below it, this rounds that to an integer, and leaves the integer in the sum's low bits.
const ROUNDER: ByType<f64> = ByType(1.5 * (1u64 << 23) as f64, 1.5 * (1u64 << 52) as f64);

fn is_single(x: Term<'_>) -> bool {
    x.element() == ElementType::F32
}

fn has_fma(x: Term<'_>) -> bool {
    x.with(|e| e.has_fma())
}

/// The polynomial with these coefficients, lowest power first. A long one runs as its even and its odd half side by side,
/// which halves the wait for one more multiplication.
fn polynomial<'f>(x: Term<'f>, coefficients: &[f64]) -> Term<'f> {
    let horner = |x: Term<'f>, first: usize, step: usize| {
        let mut descending = coefficients[first..].iter().step_by(step).rev();
        let highest = x.constant(*descending.next().expect("a coefficient"));
        descending.fold(highest, |sum, &coefficient| sum.mul_add(x, coefficient))
    };
    if is_single(x) || coefficients.len() < 8 {
        return horner(x, 0, 1);
    }
    // The first two terms stay with Horner's rule, as their rounding matters most.
    let square = x * x;
    horner(square, 3, 2).mul_add(x, horner(square, 2, 2)).mul_add(x, coefficients[1]).mul_add(x, coefficients[0])
}

/// `x + x z P(z)` for `z = x^2`. Adding +0 to `z P` keeps the sign of a zero `x`.
fn odd_polynomial<'f>(x: Term<'f>, coefficients: ByType<&[f64]>) -> Term<'f> {
    let z = x * x;
    x.mul_add(z.mul_add(polynomial(z, coefficients.of(x)), 0.0), x)
}
