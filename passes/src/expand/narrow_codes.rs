//! Arithmetic on the codes of numbers: narrow types to and from core ones, and the operations that are defined on bits.

use hlolift_frontend::ElementType::{Bf16, F16, F32, F64, S8, S32, U8};
use hlolift_frontend::{ElementType, FloatFormat, NonFinite, Term};

use super::formulas::{copy_sign, unless};

const F32_MANTISSA: i64 = 23;
const F32_BIAS: i64 = 127;

/// The type that holds one in memory.
pub fn storage_type(element: ElementType) -> ElementType {
    if element.is_core() || element.is_complex() || matches!(element, F16 | Bf16) { element } else { U8 }
}

/// The core type that one computes in.
pub fn working_type(element: ElementType) -> ElementType {
    match element {
        _ if element.is_core() || element.is_complex() => element,
        _ if element.is_float() => F32,
        _ if element.is_signed() => S8,
        _ => U8,
    }
}

/// The low bits of a u8 as a signed number.
pub fn sign_extended(code: Term<'_>, bits: usize) -> Term<'_> {
    (code.convert(S8) << (8 - bits as i64)).shift_right_arithmetic(8 - bits as i64)
}

/// From the storage type to the working type, which is exact.
pub fn decode(stored: Term<'_>, element: ElementType) -> Term<'_> {
    match element.float_format() {
        _ if storage_type(element) == element => stored.convert(working_type(element)),
        Some(format) => decode_float(stored.convert(S32), format),
        None if element.is_signed() => sign_extended(stored, element.bits()),
        None => stored,
    }
}

/// From any core type to the storage type, as `convert` would.
pub fn encode(x: Term<'_>, element: ElementType) -> Term<'_> {
    let Some(format) = element.float_format().filter(|_| !element.is_core()) else {
        if storage_type(element) == element {
            return x.convert(element);
        }
        let mask = (1 << element.bits()) - 1;
        let (low, high) = if element.is_signed() { (-1 - mask / 2, mask / 2) } else { (0, mask) };
        return if x.element().is_float() { x.convert(S32).max(low).min(high) } else { x }.convert(U8) & mask;
    };
    let single = if x.element() == F64 { rounded_to_odd(x) } else { x.convert(F32) };
    if storage_type(element) == element { single.convert(element) } else { encode_float(single, format).convert(U8) }
}

/// The f32 neighbour with an odd mantissa, unless the number is exact. Rounding that further is as rounding once.
fn rounded_to_odd(x: Term<'_>) -> Term<'_> {
    let nearest = x.convert(F32);
    let (exact, rounded) = (x.abs(), nearest.convert(F64).abs());
    let truncated = nearest.bitcast(S32) - rounded.gt(exact).convert(S32);
    (truncated | (rounded.gt(exact) | rounded.lt(exact)).convert(S32)).bitcast(F32)
}

fn decode_float(code: Term<'_>, format: FloatFormat) -> Term<'_> {
    let (mantissa, bias) = (i64::from(format.mantissa_bits), i64::from(format.bias));
    let magnitude = code & format.magnitude_mask() as i64;
    let normal = ((magnitude << (F32_MANTISSA - mantissa)) + ((F32_BIAS - bias) << F32_MANTISSA)).bitcast(F32);
    let mut value = match mantissa {
        0 => unless(normal, code.equals(0), format.decode(0)),
        _ => magnitude.lt(1 << mantissa).select(magnitude.convert(F32) * format.decode(1), normal),
    };
    if format.non_finite != NonFinite::None {
        let is_nan = if format.non_finite == NonFinite::NanNegativeZero {
            code.equals(format.nan() as i64)
        } else {
            magnitude.gt(format.largest() as i64)
        };
        value = unless(value, is_nan, f64::NAN);
    }
    if format.non_finite == NonFinite::Ieee {
        value = unless(value, magnitude.equals(format.overflow() as i64), f64::INFINITY);
    }
    code.equals(magnitude).select(value, -value)
}

/// Adds what makes cutting off the low `dropped` bits round to the nearest, ties to even.
fn with_rounding_bias(bits: Term<'_>, dropped: i64) -> Term<'_> {
    bits + (((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1))
}

fn encode_float(x: Term<'_>, format: FloatFormat) -> Term<'_> {
    let (mantissa, bias) = (i64::from(format.mantissa_bits), i64::from(format.bias));
    let (magnitude, dropped) = (x.abs().bitcast(S32), F32_MANTISSA - mantissa);
    let nan = magnitude.like(format.nan() as i64);
    if mantissa == 0 {
        // Only powers of two: a tie goes up, and the lowest one is an f32 subnormal.
        let code = x
            .lt(format.decode(1))
            .select(x.ge(1.5 * format.decode(0)).convert(S32), (magnitude + (1 << (dropped - 1))) >> dropped);
        return x.gt(0.0).select(code.min(nan), nan);
    }
    let normal = (with_rounding_bias(magnitude, dropped) >> dropped) - ((F32_BIAS - bias) << mantissa);
    let subnormal = (x.abs() * (1.0 / format.decode(1))).round_even().convert(S32);
    let code = x.abs().lt(format.decode(1 << mantissa)).select(subnormal, normal).min(format.overflow() as i64);
    let code = x.is_nan().select(nan, code);
    let mut has_sign = x.bitcast(S32).lt(0);
    if format.non_finite == NonFinite::NanNegativeZero {
        has_sign = has_sign & code.differs(0);
    }
    has_sign.select(code | format.sign_mask() as i64, code)
}

/// The bits of a stored float, as an unsigned integer.
fn bits_of(stored: Term<'_>) -> Term<'_> {
    stored.bitcast(ElementType::integer(false, stored.element().bits()))
}

/// Rounds the mantissa, and then sends what the exponent cannot hold to zero or infinity. A NaN stays.
pub fn reduce_precision(stored: Term<'_>, element: ElementType, exponent_bits: u32, mantissa_bits: u32) -> Term<'_> {
    let format = element.float_format().expect("a float");
    if format.non_finite != NonFinite::Ieee {
        return encode(reduce_precision(decode(stored, element), F32, exponent_bits, mantissa_bits), element);
    }
    let (bits, mask) = (bits_of(stored), format.magnitude_mask() as i64);
    let mut magnitude = bits & mask;
    let is_nan = magnitude.gt(format.overflow() as i64);
    if let dropped @ 1.. = i64::from(format.mantissa_bits) - i64::from(mantissa_bits) {
        magnitude = with_rounding_bias(magnitude, dropped) & (-1 << dropped);
    }
    if exponent_bits < format.exponent_bits {
        let (exponent, bias, reach) =
            (magnitude >> i64::from(format.mantissa_bits), i64::from(format.bias), (1 << (exponent_bits - 1)) - 1);
        magnitude =
            exponent.gt(bias - reach).select(exponent.le(bias + reach).select(magnitude, format.overflow() as i64), 0);
    }
    is_nan.select(bits, bits & !mask | magnitude).bitcast(stored.element())
}

pub fn next_after<'b>(from: Term<'b>, towards: Term<'b>, element: ElementType) -> Term<'b> {
    let format = element.float_format().expect("a float");
    let (x, y, bits) = (decode(from, element), decode(towards, element), bits_of(from));
    let stepped = x.lt(y).equals(x.gt(0.0)).select(bits + 1, bits - 1).bitcast(from.element());
    // Starting from zero, ending there, equal operands and NaNs all give a value that the format may spell its own way.
    let tiniest = format.decode(1);
    let special = x.equals(0.0).select(copy_sign(x.like(tiniest), y), x * 0.0);
    let special = unless(x.equals(y).select(y, special), x.is_nan() | y.is_nan(), f64::NAN);
    let reaches_zero =
        if format.mantissa_bits == 0 { x.equals(0.0) } else { x.abs().equals(tiniest) & x.lt(y).differs(x.gt(0.0)) };
    ((x.lt(y) | x.gt(y)) & x.differs(0.0) & !reaches_zero).select(stepped, encode(special, element))
}
