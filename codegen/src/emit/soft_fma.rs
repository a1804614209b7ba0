//! A fused multiply-add for CPUs that have none.

use hlolift_frontend::ElementType::{F32, F64, S64, U64};
use hlolift_frontend::UnaryOp;

use super::formula::Term;
use super::{Emitter, Pack};

impl Emitter {
    pub(super) fn soft_fma(&mut self, a: &Pack, b: &Pack, c: &Pack) -> Pack {
        self.formula([a, b, c], |[a, b, c]| if a.element() == F32 { single(a, b, c) } else { double(a, b, c) })
    }
}

/// The product of two f32 is exact in f64. The sum is rounded to odd there, so that rounding again does no harm.
fn single<'f>(a: Term<'f>, b: Term<'f>, c: Term<'f>) -> Term<'f> {
    let (product, addend) = (a.convert(F64) * b.convert(F64), c.convert(F64));
    let sum = product + addend;
    let addend_part = sum - product;
    let error = (product - (sum - addend_part)) + (addend - addend_part);
    let toward_zero = sum.bits() - ((sum ^ error).bits() >> 63);
    sum.unless(error.abs().gt(0.0), (toward_zero | 1).as_float()).convert(F32)
}

/// An unsigned integer of 128 bits, as two u64.
#[derive(Clone, Copy)]
struct Long<'f> {
    high: Term<'f>,
    low: Term<'f>,
}

impl<'f> Long<'f> {
    fn unless(self, condition: Term<'f>, other: Self) -> Self {
        Long { high: self.high.unless(condition, other.high), low: self.low.unless(condition, other.low) }
    }

    fn add(self, other: Self) -> Self {
        let low = self.low + other.low;
        Long { high: self.high + other.high + low.lt(self.low).convert(U64), low }
    }

    fn negate(self) -> Self {
        Long { high: !self.high + self.low.eq(0).convert(U64), low: -self.low }
    }

    /// A pack's shift by 64 or more gives 0, and so does one by a difference that has wrapped.
    fn shift_left(self, by: Term<'f>) -> Self {
        Long { high: self.high << by | self.low >> (64 - by) | self.low << (by - 64), low: self.low << by }
    }

    /// Shifts right, and sets the last bit if a set bit was lost.
    fn shift_right_sticky(self, by: Term<'f>) -> Self {
        let kept =
            Long { high: self.high >> by, low: self.low >> by | self.high << (64 - by) | self.high >> (by - 64) };
        let back = kept.shift_left(by);
        Long { high: kept.high, low: kept.low | (back.high.ne(self.high) | back.low.ne(self.low)).convert(U64) }
    }
}

/// `|x| = significand 2^exponent`, with the significand's top bit at 62 unless it is 0.
fn unpack(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let bits = x.abs().bitcast(U64);
    let field = (bits >> 52).max(1);
    let significand = bits - ((field - 1) << 52);
    let shift = significand.unary(UnaryOp::CountLeadingZeros) - 1;
    (significand << shift, (field - shift).bitcast(S64) - 1075)
}

/// Adds the exact product in 128-bit integers. Both terms have at least 19 trailing zeros and 2 leading zeros, and a term
/// that loses bits to alignment is too small to cancel more than 2 bits of the other, so one sticky bit is enough.
fn double<'f>(a: Term<'f>, b: Term<'f>, c: Term<'f>) -> Term<'f> {
    let ((a_bits, a_exponent), (b_bits, b_exponent), (c_bits, c_exponent)) = (unpack(a), unpack(b), unpack(c));
    let product = Long { high: a_bits.mul_high(b_bits), low: a_bits * b_bits };
    let addend = Long { high: c_bits >> 1, low: c_bits.constant(0) };
    let (product_exponent, addend_exponent) = (a_exponent + b_exponent, (c_exponent - 63).unless(c.eq(0.0), -9999));
    let exponent = product_exponent.max(addend_exponent);
    let product = product.shift_right_sticky((exponent - product_exponent).bitcast(U64));
    let addend = addend.shift_right_sticky((exponent - addend_exponent).bitcast(U64));

    let product_sign = (a ^ b).sign_bit();
    let sum = product.add(addend.unless((product_sign ^ c).bits().lt(0), addend.negate()));
    let flipped = sum.high.bitcast(S64).lt(0);
    let (sum, sign) = (sum.unless(flipped, sum.negate()), product_sign.unless(flipped, -product_sign));

    // Keep 53 bits, or fewer for a subnormal, and two more to round with.
    let zeros = sum.high.unary(UnaryOp::CountLeadingZeros);
    let zeros = zeros.unless(sum.high.eq(0), sum.low.unary(UnaryOp::CountLeadingZeros) + 64);
    let field = exponent - zeros.bitcast(S64) + (127 + 1023);
    let kept = sum.shift_left(zeros).shift_right_sticky(((1 - field).max(0) + (128 - 55)).bitcast(U64)).low;
    let rounded = (kept + 1 + (kept >> 2 & 1)) >> 2;
    let bits = (rounded + ((field.max(1).min(2047) - 1).bitcast(U64) << 52)).min(0x7ff << 52);
    let fused = (bits.as_float() | sign).unless((sum.high | sum.low).eq(0), 0.0);

    let finite = |x: Term<'f>| x.unary(UnaryOp::IsFinite);
    let factors_finite = finite(a) & finite(b);
    fused.unless(!factors_finite | a.eq(0.0) | b.eq(0.0), a * b + c).unless(factors_finite & !finite(c), c + c)
}
