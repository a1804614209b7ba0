//! Functions of complex numbers, accurate in each part. The transcendental ones but `exp` and `sqrt` compute in f64.
//!
//! The square root, `tanh` and the inverse functions follow Kahan, "Branch cuts for complex elementary functions", so
//! the sign of a zero picks the side of a cut.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E};

use hlolift_frontend::ElementType::F64;
use hlolift_frontend::{BinaryOp, Comparison, SpecialFunction, Term, Terms, UnaryOp};

use super::number::{Complex, complex};
use crate::expand::formulas::{copy_sign, hypot, is_infinite, safe_scale, sum_of_squares, unless};
use crate::expand::special;

/// Past this, 1 is nothing beside a number's square.
const HUGE: f64 = 1e9;

pub(super) fn unary(op: UnaryOp, narrow: Complex<'_>) -> Terms<'_> {
    let (z, magnitude) = (narrow.convert(F64), || hypot(narrow.re, narrow.im));
    let result = match op {
        UnaryOp::Abs => return [magnitude()][..].into(),
        UnaryOp::Negate => -narrow,
        UnaryOp::Sign => narrow.map(|x| x / magnitude()).unless(narrow.is(0.0), narrow),
        UnaryOp::Sqrt => sqrt(narrow),
        UnaryOp::Rsqrt => z.like(1.0) / sqrt(z),
        UnaryOp::Cbrt => polar(hypot(z.re, z.im).unary(UnaryOp::Cbrt), z.im.atan2(z.re) / 3.0),
        UnaryOp::Exp => exp(narrow),
        UnaryOp::Exp2 => polar(z.re.unary(UnaryOp::Exp2), z.im * LN_2),
        UnaryOp::Expm1 => expm1(z),
        UnaryOp::Log => log(z),
        UnaryOp::Log2 => log(z).map(|x| x * LOG2_E),
        UnaryOp::Log1p => log1p(z),
        UnaryOp::Logistic => z.like(1.0) / (z.like(1.0) + exp(-z)),
        UnaryOp::Sin => sinh(z.swapped()).swapped(),
        UnaryOp::Cos => cosh(z.times_i()),
        UnaryOp::Tan => tanh(z.swapped()).swapped(),
        UnaryOp::Tanh => tanh(z),
        _ => unreachable!("{} takes no complex numbers", op.name()),
    };
    result.convert(narrow.re.element()).parts()
}

pub(super) fn binary<'b>(op: BinaryOp, a: Complex<'b>, b: Complex<'b>) -> Complex<'b> {
    let (y, x) = (a.convert(F64), b.convert(F64));
    let result = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        BinaryOp::Maximum => b.unless(a.compare(Comparison::Ge, b) | a.re.is_nan(), a),
        BinaryOp::Minimum => b.unless(a.compare(Comparison::Le, b) | a.re.is_nan(), a),
        BinaryOp::Power => power(y, x),
        BinaryOp::Atan2 => -log((x + y.times_i()) / sqrt(x * x + y * y)).times_i(),
        _ => unreachable!("{} takes no complex numbers", op.name()),
    };
    result.convert(a.re.element())
}

pub(super) fn special(function: SpecialFunction, narrow: Complex<'_>) -> Complex<'_> {
    let z = narrow.convert(F64);
    let result = match function {
        SpecialFunction::Sinh => sinh(z),
        SpecialFunction::Cosh => cosh(z),
        SpecialFunction::Asin => asin_and_acos(z).0,
        SpecialFunction::Acos => asin_and_acos(z).1,
        SpecialFunction::Asinh => asin_and_acos(z.swapped()).0.swapped(),
        SpecialFunction::Acosh => {
            let acos = asin_and_acos(z).1;
            complex(acos.im.abs(), copy_sign(acos.re, z.im))
        }
        SpecialFunction::Atanh => atanh(z),
        SpecialFunction::Atan => atanh(z.swapped()).swapped(),
        _ => unreachable!("{} takes no complex numbers", function.name()),
    };
    result.convert(narrow.re.element())
}

/// A product in which a zero wins, even over an infinity or a NaN.
fn times<'b>(a: Term<'b>, b: Term<'b>) -> Term<'b> {
    let product = a * b;
    unless(product, product.is_nan() & (a.equals(0.0) | b.equals(0.0)), 0.0)
}

/// A product that is `a` where that is zero.
fn times_unless_zero<'b>(a: Term<'b>, b: Term<'b>) -> Term<'b> {
    a.equals(0.0).select(a, a * b)
}

fn polar<'b>(magnitude: Term<'b>, angle: Term<'b>) -> Complex<'b> {
    complex(angle.cos(), angle.sin()).map(|x| times(magnitude, x))
}

fn largest_part(z: Complex<'_>) -> Term<'_> {
    z.re.abs().max(z.im.abs())
}

fn sqrt(z: Complex<'_>) -> Complex<'_> {
    let [scale, inverse] = [1.0, -0.5].map(|power| safe_scale(largest_part(z), power));
    let (a, b) = (z.re.abs() * scale, z.im * scale);
    let larger = unless((0.5 * (a + (a * a + b * b).sqrt())).sqrt() * inverse, is_infinite(z.re), f64::INFINITY);
    let smaller = unless(z.im.abs() / (2.0 * larger), larger.equals(0.0), 0.0);
    let [larger, smaller] = [larger, smaller].map(|x| unless(x, is_infinite(z.im), f64::INFINITY));
    let root = complex(larger, smaller).unless(z.re.lt(0.0), complex(smaller, larger));
    complex(root.re, copy_sign(root.im, z.im))
}

/// A large magnitude is applied in three factors, as a part may be finite where it is not.
fn exp(z: Complex<'_>) -> Complex<'_> {
    // From where `exp` is about to overflow until no part is finite, taking off the shift is exact.
    let (largest, shift) = if z.re.element() == F64 { (700.0, 800.0) } else { (88.0, 110.0) };
    let is_large = z.re.gt(largest);
    let (middle, outer) =
        (is_large.select(z.re - shift, z.re).exp(), unless(z.re.like(1.0), is_large, libm::exp(shift / 2.0)));
    complex(z.im.cos() * outer * middle * outer, times_unless_zero(z.im.sin() * outer, middle) * outer)
}

fn expm1(z: Complex<'_>) -> Complex<'_> {
    let (whole, half_sine) = (exp(z), (0.5 * z.im).sin());
    let near_zero = z.re.expm1() * z.im.cos() - 2.0 * half_sine * half_sine;
    complex(z.re.abs().lt(1.0).select(near_zero, whole.re - 1.0), whole.im)
}

/// `log |z|`. Near the unit circle it comes from `excess`, which is `|z|² - 1`.
fn log_magnitude<'b>(z: Complex<'b>, excess: Term<'b>) -> Term<'b> {
    let [scale, inverse] = [1.0, -1.0].map(|power| safe_scale(largest_part(z), power));
    let far = hypot(z.re * scale, z.im * scale).log() + inverse.log();
    (excess.gt(-0.6) & excess.lt(8.0)).select(0.5 * excess.log1p(), far)
}

fn log(z: Complex<'_>) -> Complex<'_> {
    let excess = sum_of_squares(z.re.like(-1.0), largest_part(z), z.re.abs().min(z.im.abs()));
    complex(log_magnitude(z, excess), z.im.atan2(z.re))
}

fn log1p(z: Complex<'_>) -> Complex<'_> {
    let shifted = complex(z.re + 1.0, z.im);
    complex(log_magnitude(shifted, sum_of_squares(2.0 * z.re, z.im, z.re)), z.im.atan2(shifted.re))
}

fn power<'b>(base: Complex<'b>, exponent: Complex<'b>) -> Complex<'b> {
    let Complex { re: log_radius, im: angle } = log(base);
    let product = complex(
        times(exponent.re, log_radius) - times(exponent.im, angle),
        times(exponent.re, angle) + times(exponent.im, log_radius),
    );
    exp(product)
        .unless(product.re.equals(f64::NEG_INFINITY), base.like(0.0))
        .unless(exponent.is(0.0) | base.is(1.0), base.like(1.0))
}

fn sinh(z: Complex<'_>) -> Complex<'_> {
    complex(times(special::sinh(z.re), z.im.cos()), times(special::cosh(z.re), z.im.sin()))
}

fn cosh(z: Complex<'_>) -> Complex<'_> {
    complex(times(special::cosh(z.re), z.im.cos()), times(special::sinh(z.re), z.im.sin()))
}

fn tanh(z: Complex<'_>) -> Complex<'_> {
    let (t, s) = (z.im.tan(), special::sinh(z.re));
    let beta = 1.0 + t * t;
    let near = complex(beta * (1.0 + s * s).sqrt() * s, t).map(|x| x / (1.0 + beta * s * s));
    let far = complex(z.re.sign(), times(4.0 * t / beta, (-2.0 * z.re.abs()).exp()));
    near.unless(z.re.abs().gt(22.0), far)
}

fn asin_and_acos(z: Complex<'_>) -> (Complex<'_>, Complex<'_>) {
    let (minus, plus) = (sqrt(complex(1.0 - z.re, -z.im)), sqrt(complex(1.0 + z.re, z.im)));
    let is_huge = largest_part(z).gt(HUGE);
    let far = copy_sign(log_magnitude(z, z.re.like(f64::INFINITY)) + LN_2, z.im);
    let im = is_huge.select(far, special::asinh(minus.re * plus.im - minus.im * plus.re));
    let cathetus = is_huge.select(z.im.abs(), minus.re * plus.re - minus.im * plus.im);
    (complex(z.re.atan2(cathetus), im), complex(cathetus.atan2(z.re), -im))
}

fn atanh(z: Complex<'_>) -> Complex<'_> {
    let (a, y) = (z.re.abs(), z.im);
    let re = 0.25 * (4.0 * a / ((1.0 - a) * (1.0 - a) + y * y)).log1p();
    // Beside the pole, `y²` would underflow.
    let re = (a.equals(1.0) & y.abs().lt(1.0 / HUGE)).select(0.5 * (LN_2 - y.abs().log()), re);
    let near = complex(re, 0.5 * (2.0 * y).atan2((1.0 - a) * (1.0 + a) - y * y));
    // Far out it is `1 / z ± iπ / 2`.
    let half = hypot(0.5 * a, 0.5 * y);
    let inverse = complex(a, y).map(|x| unless(0.25 * x / half / half, z.is_infinite(), 0.0));
    let result =
        near.unless(largest_part(z).gt(HUGE), complex(inverse.re, copy_sign(y.like(FRAC_PI_2), y) - inverse.im));
    complex(copy_sign(result.re, z.re), result.im)
}
