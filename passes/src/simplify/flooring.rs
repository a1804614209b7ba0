//! Integer division that rounds down, and its remainder, by a positive constant.
//!
//! HLO rounds toward zero, so JAX spells `x // c` and `x % c` with a correction that is selected by signs. For a power
//! of two they become a shift and a mask, and otherwise one unsigned division.

use hlolift_frontend::{BinaryOp, Comparison, ElementType, Op, Term, UnaryOp};

use super::integer_splat;

fn operands(term: Term<'_>, op: Op) -> Option<(Term<'_>, Term<'_>)> {
    term.producer().filter(|(producer, _)| *producer == op).map(|(_, x)| (x[0], x[1]))
}

/// The `x` and the `c` of `x op c`.
fn beside_constant(term: Term<'_>, op: Op) -> Option<(Term<'_>, i128)> {
    let (x, constant) = operands(term, op)?;
    Some((x, integer_splat(constant)?))
}

/// `!x` is `-1 - x`, and `floor(x / c)` is `!(!x / c)` for a negative `x`.
fn floor_quotient(x: Term<'_>, divisor: i64) -> Term<'_> {
    let shifted = |amount: u32| x.binary(BinaryOp::ShiftRightArithmetic, i64::from(amount));
    if divisor.count_ones() == 1 {
        return shifted(divisor.ilog2());
    }
    let (element, sign) = (x.element(), shifted(x.element().bits() as u32 - 1));
    ((x ^ sign).convert(ElementType::integer(false, element.bits())) / divisor).convert(element) ^ sign
}

/// Rewrites `select(is_negative & (x % c != 0), corrected, truncated)`.
pub(super) fn floored<'b>(condition: Term<'b>, corrected: Term<'b>, truncated: Term<'b>) -> Option<Term<'b>> {
    let element = truncated.element();
    (element.is_core() && element.is_integer() && element.is_signed()).then_some(())?;
    let (is_negative, is_inexact) = operands(condition, Op::Binary(BinaryOp::And))?;
    let (remainder, 0) = beside_constant(is_inexact, Op::Compare(Comparison::Ne))? else { return None };
    let (x, divisor @ 2..) = beside_constant(remainder, Op::Binary(BinaryOp::Remainder))? else { return None };
    // Where the remainder is not 0, it has the sign of `x`, and neither is 0.
    let tests_sign = beside_constant(is_negative, Op::Compare(Comparison::Lt)) == Some((remainder, 0))
        || matches!(beside_constant(is_negative, Op::Compare(Comparison::Ne)), Some((sign, 1))
            if sign.producer().is_some_and(|(op, of)| op == Op::Unary(UnaryOp::Sign) && of[0] == x));
    let is_corrected = |op, by| tests_sign && beside_constant(corrected, Op::Binary(op)) == Some((truncated, by));
    let c = divisor as i64;
    if truncated == remainder && is_corrected(BinaryOp::Add, divisor) {
        return Some(if c.count_ones() == 1 { x & (c - 1) } else { x - floor_quotient(x, c) * c });
    }
    let is_quotient = beside_constant(truncated, Op::Binary(BinaryOp::Divide)) == Some((x, divisor));
    (is_quotient && is_corrected(BinaryOp::Subtract, 1)).then(|| floor_quotient(x, c))
}
