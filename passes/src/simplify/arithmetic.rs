//! Identities of elementwise operations. Each holds for NaNs, infinities and both zeros.

use hlolift_frontend::{BinaryOp, Body, Comparison, Dims, ElementType, Op, Term, Terms, UnaryOp, pick};

use super::flooring::floored;
use super::{Simplifier, integer_splat, under_broadcast};

fn under_unary(term: Term<'_>, op: UnaryOp) -> Option<Term<'_>> {
    term.producer().filter(|(producer, _)| *producer == Op::Unary(op)).map(|(_, x)| x[0])
}

/// Whether every value of `from` is one of `to`, and then converts on as it would have.
fn is_widening(from: ElementType, to: ElementType) -> bool {
    match (from, to) {
        (ElementType::Pred, _) => to.is_core(),
        _ if from.is_integer() && to.is_integer() => to.bits() > from.bits() && (to.is_signed() || from.is_unsigned()),
        _ => from.is_float() && matches!(to, ElementType::F32 | ElementType::F64) && to.bits() > from.bits(),
    }
}

pub(super) fn bitcast(x: Term<'_>, element: ElementType) -> Option<Term<'_>> {
    match x.producer() {
        _ if x.element() == element => Some(x),
        Some((Op::Bitcast(_), inner)) if inner[0].element() == element && x.element() != ElementType::Pred => {
            Some(inner[0])
        }
        _ => None,
    }
}

impl<'b> Simplifier<'b> {
    pub(super) fn identity(&self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let element = x[0].element();
        match *op {
            Op::Unary(op @ (UnaryOp::Negate | UnaryOp::Not)) => under_unary(x[0], op),
            Op::Unary(UnaryOp::Abs) if element.is_unsigned() => Some(x[0]),
            Op::Unary(UnaryOp::Abs) => under_unary(x[0], UnaryOp::Abs)
                .map(|_| x[0])
                .or_else(|| Some(self.apply(op.clone(), &[under_unary(x[0], UnaryOp::Negate)?]))),
            Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or) if x[0] == x[1] => {
                Some(x[0])
            }
            Op::Binary(BinaryOp::Subtract | BinaryOp::Xor) if x[0] == x[1] && element.is_integer() => {
                Some(x[0].like(0))
            }
            Op::Binary(op) if element.is_core() => self
                .with_constant(op, x[0], x[1])
                .or_else(|| op.is_reorderable().then(|| self.with_constant(op, x[1], x[0]))?),
            Op::Compare(comparison) if x[0] == x[1] && element.is_integer() => {
                let holds = matches!(comparison, Comparison::Eq | Comparison::Le | Comparison::Ge);
                Some(self.builder.scalar_bits(ElementType::Pred, holds.into()).splat(&x[0].shape()))
            }
            Op::Compare(Comparison::Lt) if element.is_unsigned() && integer_splat(x[1]) == Some(0) => {
                Some(self.builder.scalar_bits(ElementType::Pred, 0).splat(&x[0].shape()))
            }
            Op::Compare(Comparison::Ne) if element == ElementType::Pred && integer_splat(x[1]) == Some(0) => Some(x[0]),
            Op::Select => match (integer_splat(x[0]), integer_splat(x[1]), integer_splat(x[2])) {
                _ if x[1] == x[2] => Some(x[1]),
                (Some(holds), ..) => Some(if holds == 0 { x[2] } else { x[1] }),
                (_, Some(1), Some(0)) if x[1].element().is_core() => Some(x[0].convert(x[1].element())),
                _ if let Some(simpler) = floored(x[0], x[1], x[2]) => Some(simpler),
                _ => Some(self.apply(Op::Select, &[under_unary(x[0], UnaryOp::Not)?, x[2], x[1]])),
            },
            Op::Convert(to) if to == element => Some(x[0]),
            Op::Convert(to) => {
                let (Op::Convert(_), inner) = x[0].producer()? else { return None };
                // The core converts a half-precision float only to and from f32.
                let (from, is_direct) =
                    (inner[0].element(), |from: ElementType| from == to || from.is_core() && to.is_core());
                (is_widening(from, element) && is_direct(from)).then(|| self.apply(Op::Convert(to), &inner))
            }
            _ => None,
        }
    }

    /// `x op constant`, in a core type.
    fn with_constant(&self, op: BinaryOp, x: Term<'b>, constant: Term<'b>) -> Option<Term<'b>> {
        use BinaryOp::*;
        let (literal, element) = (constant.splat_literal()?, x.element());
        let (bits, value, is_float) = (literal.bits(0), literal.float(0)?, element.is_float());
        let is_power_of_two = |x: f64| x.to_bits() << 12 == 0 && (x as f32).is_normal();
        // The power differs from the square root at -0 and at -∞.
        let root = || x.differs(f64::NEG_INFINITY).select(x.sqrt().abs(), f64::INFINITY);
        Some(match op {
            _ if op.identity(element) == Some(bits) => x,
            Subtract | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic if bits == 0 => x,
            Divide | Power if value == 1.0 => x,
            Multiply | And if !is_float && bits == 0 => constant,
            Or if And.identity(element) == Some(bits) => constant,
            Divide if is_float && is_power_of_two(value) && is_power_of_two(1.0 / value) => x * (1.0 / value),
            Divide if element.is_unsigned() && bits.is_power_of_two() => x >> i64::from(bits.ilog2()),
            Remainder if element.is_unsigned() && bits.is_power_of_two() => x & (bits - 1) as i64,
            Power if value == 0.0 => x.like(1.0),
            Power if value == 2.0 => x * x,
            Power if value == 3.0 => x * x * x,
            Power if is_float && value == -1.0 => 1.0 / x,
            Power if is_float && value == 0.5 => root(),
            Power if is_float && value == 1.5 => root() * x.abs(),
            Power if is_float && value == -0.5 => 1.0 / root(),
            Power if is_float && value == -1.5 => 1.0 / x.abs() / root(),
            _ => return None,
        })
    }

    /// `f(broadcast(a), broadcast(b))` becomes `broadcast(f(a, b))`, over just the dimensions that they have.
    pub(super) fn before_broadcast(&self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let (shape, sources) = (x[0].shape(), x.iter().map(|&term| under_broadcast(term)).collect::<Option<Vec<_>>>()?);
        let kept: Dims =
            (0..shape.len()).filter(|d| sources.iter().any(|(_, dimensions)| dimensions.contains(d))).collect();
        let smaller = pick(&shape, &kept);
        if smaller.iter().product::<usize>() == x[0].count() {
            return None;
        }
        let places = |dimensions: &Dims| dimensions.iter().map(|d| kept.partition_point(|k| k < d)).collect::<Dims>();
        let operands: Terms =
            sources.iter().map(|(source, dimensions)| self.broadcast(*source, &smaller, &places(dimensions))).collect();
        Some(self.broadcast(self.apply(op.clone(), &operands), &shape, &kept))
    }

    /// A reduction of one element is one step of it.
    pub(super) fn trivial_reduction(&self, x: &[Term<'b>], dimensions: &[usize], body: &Body) -> Option<Term<'b>> {
        let op = body.as_reorderable().filter(|_| dimensions.iter().all(|&d| x[0].shape()[d] == 1))?;
        let shape = pick(&x[0].shape(), &hlolift_frontend::other_dims(x[0].rank(), dimensions));
        Some(self.apply(Op::Binary(op), &[self.reshape(x[0], &shape), self.broadcast(x[1], &shape, &[])]))
    }
}
