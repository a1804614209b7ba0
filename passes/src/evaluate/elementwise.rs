//! Elementwise operations. Elementary functions are computed in f64, and so are nearly always exact in f32.

// One expression serves every number type, so some of its casts change nothing.
#![allow(clippy::unnecessary_cast)]

use hlolift_frontend::{BinaryOp, Comparison, ElementType, Literal, UnaryOp};

use super::number::{Number, dispatch, map, zip};
use super::{Result, Unevaluable};

fn real_function(op: UnaryOp) -> Result<fn(f64) -> f64> {
    Ok(match op {
        UnaryOp::Sign => |x| if x == 0.0 { x } else { x.signum() },
        UnaryOp::Ceil => f64::ceil,
        UnaryOp::Floor => f64::floor,
        UnaryOp::RoundAway => f64::round,
        UnaryOp::RoundEven => f64::round_ties_even,
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Rsqrt => |x| 1.0 / x.sqrt(),
        UnaryOp::Cbrt => libm::cbrt,
        UnaryOp::Exp => libm::exp,
        UnaryOp::Exp2 => libm::exp2,
        UnaryOp::Expm1 => libm::expm1,
        UnaryOp::Log => libm::log,
        UnaryOp::Log2 => libm::log2,
        UnaryOp::Log1p => libm::log1p,
        UnaryOp::Logistic => {
            |x| if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) }
        }
        UnaryOp::Sin => libm::sin,
        UnaryOp::Cos => libm::cos,
        UnaryOp::Tan => libm::tan,
        UnaryOp::Tanh => libm::tanh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Erfc => libm::erfc,
        _ => return Err(Unevaluable),
    })
}

pub(super) fn unary(op: UnaryOp, x: &Literal) -> Result<Vec<u8>> {
    let element = x.ty().element;
    Ok(dispatch!(element, T,
        integer => match op {
            UnaryOp::Not if element == ElementType::Pred => map(x, |x: T| x ^ 1),
            UnaryOp::Not => map(x, |x: T| !x),
            UnaryOp::Abs => map(x, |x: T| if (x as i128) < 0 { x.wrapping_neg() } else { x }),
            UnaryOp::Negate => map(x, T::wrapping_neg),
            UnaryOp::Sign => map(x, |x: T| (x as i128).signum() as T),
            UnaryOp::Popcount => map(x, |x: T| x.count_ones() as T),
            UnaryOp::CountLeadingZeros => map(x, |x: T| x.leading_zeros() as T),
            _ => return Err(Unevaluable),
        },
        float => match op {
            UnaryOp::Abs => map(x, T::abs),
            UnaryOp::Negate => map(x, |x: T| -x),
            UnaryOp::IsFinite => map(x, |x: T| u8::from(x.is_finite())),
            _ => real_function(op).map(|f| map(x, |x: T| f(x as f64) as T))?,
        }
    ))
}

/// An integer operation that no weights go through, on values widened to 128 bits.
fn rare_integer(op: BinaryOp, x: i128, y: i128, width: u32) -> i128 {
    let unsigned = |n: i128| n & ((1 << width) - 1);
    let shift = unsigned(y).min(width.into()) as u32;
    match op {
        BinaryOp::MultiplyHigh => x.wrapping_mul(y) >> width,
        BinaryOp::Divide => x.checked_div(y).unwrap_or(-1),
        BinaryOp::Remainder => x.checked_rem(y).unwrap_or(x),
        BinaryOp::ShiftLeft => x << shift,
        BinaryOp::ShiftRightLogical => unsigned(x) >> shift,
        BinaryOp::ShiftRightArithmetic => x << (128 - width) >> (128 - width) >> shift,
        // A negative power is a fraction, which truncates to 0, unless the base is 1 or -1.
        BinaryOp::Power if y < 0 && x.abs() != 1 => 0,
        BinaryOp::Power => (0..64)
            .rev()
            .fold(1i128, |power, bit| power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })),
        _ => unreachable!("{} has a loop of its own", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, x: &Literal, y: &Literal) -> Result<Literal> {
    let element = x.ty().element;
    let bytes = dispatch!(element, T,
        integer => match op {
            BinaryOp::Add if element == ElementType::Pred => zip(x, y, |x: T, y| x | y),
            BinaryOp::Add => zip(x, y, T::wrapping_add),
            BinaryOp::Subtract => zip(x, y, T::wrapping_sub),
            BinaryOp::Multiply => zip(x, y, T::wrapping_mul),
            BinaryOp::Maximum => zip(x, y, T::max),
            BinaryOp::Minimum => zip(x, y, T::min),
            BinaryOp::And => zip(x, y, |x: T, y| x & y),
            BinaryOp::Or => zip(x, y, |x: T, y| x | y),
            BinaryOp::Xor => zip(x, y, |x: T, y| x ^ y),
            _ => zip(x, y, |x: T, y| rare_integer(op, x.into(), y.into(), T::BITS) as T),
        },
        float => match op {
            BinaryOp::Add => zip(x, y, |x: T, y| x + y),
            BinaryOp::Subtract => zip(x, y, |x: T, y| x - y),
            BinaryOp::Multiply => zip(x, y, |x: T, y| x * y),
            BinaryOp::Divide => zip(x, y, |x: T, y| x / y),
            BinaryOp::Remainder => zip(x, y, |x: T, y| x % y),
            BinaryOp::Maximum => zip(x, y, |x: T, y| if x.is_nan() || !y.is_nan() && x.total_cmp(&y).is_ge() { x } else { y }),
            BinaryOp::Minimum => zip(x, y, |x: T, y| if x.is_nan() || !y.is_nan() && x.total_cmp(&y).is_le() { x } else { y }),
            BinaryOp::Power => zip(x, y, |x: T, y| libm::pow(x as f64, y as f64) as T),
            BinaryOp::Atan2 => zip(x, y, |x: T, y| libm::atan2(x as f64, y as f64) as T),
            _ => return Err(Unevaluable),
        }
    );
    Ok(Literal::new(x.ty().clone(), bytes))
}

pub(super) fn compare(comparison: Comparison, x: &Literal, y: &Literal) -> Result<Vec<u8>> {
    fn typed<T: Number>(comparison: Comparison, x: &Literal, y: &Literal) -> Vec<u8> {
        zip(x, y, |x: T, y| {
            u8::from(match comparison {
                Comparison::Eq => x == y,
                Comparison::Ne => x != y,
                Comparison::Lt => x < y,
                Comparison::Le => x <= y,
                Comparison::Gt => x > y,
                Comparison::Ge => x >= y,
            })
        })
    }
    Ok(dispatch!(x.ty().element, T => typed::<T>(comparison, x, y)))
}

pub(super) fn select(pred: &Literal, on_true: &Literal, on_false: &Literal) -> Literal {
    let width = on_true.ty().element.bytes();
    let mut bytes = on_false.bytes().to_vec();
    for ((to, from), &pred) in bytes.chunks_exact_mut(width).zip(on_true.bytes().chunks_exact(width)).zip(pred.bytes())
    {
        if pred != 0 {
            to.copy_from_slice(from);
        }
    }
    Literal::new(on_true.ty().clone(), bytes)
}

pub(super) fn fma(a: &Literal, b: &Literal, c: &Literal) -> Result<Literal> {
    fn typed<T: Number>([a, b, c]: [&Literal; 3], f: fn(T, T, T) -> T) -> Vec<u8> {
        T::write(T::read(a).zip(T::read(b)).zip(T::read(c)).map(|((a, b), c)| f(a, b, c)))
    }
    let bytes = match a.ty().element {
        ElementType::F32 => typed([a, b, c], f32::mul_add),
        ElementType::F64 => typed([a, b, c], f64::mul_add),
        _ => return Err(Unevaluable),
    };
    Ok(Literal::new(a.ty().clone(), bytes))
}

/// Rust's casts are the design's: integers wrap, and floats saturate with NaN to 0.
pub(super) fn convert(x: &Literal, element: ElementType) -> Result<Literal> {
    use ElementType::{Bf16, F16, F32, Pred};
    let bytes = match (x.ty().element, element) {
        (from, to) if from == to => return Ok(x.clone()),
        (F32, F16) => map(x, |x| half::f16::from_f32(x).to_bits()),
        (F32, Bf16) => map(x, |x| half::bf16::from_f32(x).to_bits()),
        (F16, F32) => map(x, |bits| half::f16::from_bits(bits).to_f32()),
        (Bf16, F32) => map(x, |bits: u16| u32::from(bits) << 16),
        (from, Pred) => dispatch!(from, T => map(x, |x: T| u8::from(x != T::default()))),
        (from, to) => dispatch!(from, T => dispatch!(to, U => map(x, |x: T| x as U))),
    };
    Ok(Literal::new(x.ty().with_element(element), bytes))
}
