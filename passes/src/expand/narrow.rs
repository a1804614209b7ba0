//! `narrow-expander` computes on narrow floats in f32 and on narrow integers in bytes, and rounds after each operation.
//!
//! `a + b` in bf16 becomes `convert<bf16>(convert<f32>(a) + convert<f32>(b))`.
//!
//! A contraction or a reduction rounds once, at its end. Data movement stays in the narrow storage. It also expands
//! `reduce-precision` and `next-after`, for every float.

use std::cell::RefCell;

use hlolift_frontend::ElementType::{F32, Pred, S64, U8};
use hlolift_frontend::{
    ArrayType, BinaryOp, Body, Builder, ElementType, Extended, Function, Instruction, Op, SpecialFunction, Term, Terms,
    UnaryOp, Value,
};
use rustc_hash::FxHashMap;

use super::narrow_codes::{decode, encode, next_after, reduce_precision, sign_extended, storage_type, working_type};
use crate::retype::{ComputeAs, Representation, has_element, singly, translate};
use crate::rewrite::for_each_function;

/// With `keeps_excess`, an operation sees the unrounded result of the one before it.
pub fn expand_narrow_types(root: &Body, keeps_excess: bool) -> Body {
    let mut has_work = has_element(root, is_narrow);
    for_each_function(root, |body, _| {
        has_work |= body.instructions().iter().any(|i| matches!(i.op, Op::Extended(_) | Op::Effect { .. }));
    });
    if !has_work {
        return root.clone();
    }
    let expanded = translate(root, &Stored { unrounded: keeps_excess.then(RefCell::default) });
    let declared = root.types(root.parameters());
    if declared.iter().all(|ty| !is_sub_byte(ty.element)) {
        return expanded;
    }
    Builder::function(root.name(), &expanded.types(expanded.parameters()), |builder, arguments| {
        let codes: Terms = arguments.iter().zip(&declared).map(|(&x, ty)| without_high_bits(x, ty.element)).collect();
        builder.inline(&expanded, &codes).to_vec()
    })
}

fn is_sub_byte(element: ElementType) -> bool {
    element != Pred && element.bits() < 8
}

/// The code of a stored value that comes from outside, which may have set the other bits of its byte.
fn without_high_bits(stored: Term<'_>, element: ElementType) -> Term<'_> {
    if is_sub_byte(element) { stored & ((1 << element.bits()) - 1) } else { stored }
}

struct Stored {
    /// For a value of a function, given by its address, the f32 that it is rounded from.
    unrounded: Option<RefCell<FxHashMap<(usize, Value), Value>>>,
}

fn is_narrow(element: ElementType) -> bool {
    working_type(element) != element
}

fn is_narrow_float(element: ElementType) -> bool {
    is_narrow(element) && element.is_float()
}

impl Representation for Stored {
    fn parts(&self, ty: &ArrayType) -> Vec<ArrayType> {
        vec![ty.with_element(storage_type(ty.element))]
    }

    fn build<'b>(
        &self,
        builder: &'b Builder,
        source: &Function,
        instruction: &Instruction,
        mut op: Op,
        operands: &[Terms<'b>],
    ) -> Vec<Terms<'b>> {
        let stored: Terms = operands.iter().map(|parts| parts[0]).collect();
        let from = |position: usize| source.ty(instruction.operands[position]).element;
        let to = |position: usize| source.ty(instruction.results[position]).element;
        match op {
            Op::Extended(Extended::ReducePrecision { exponent_bits, mantissa_bits }) => {
                return singly([reduce_precision(stored[0], from(0), exponent_bits, mantissa_bits)]);
            }
            Op::Extended(Extended::Special(SpecialFunction::NextAfter)) => {
                return singly([next_after(stored[0], stored[1], from(0))]);
            }
            Op::Effect { effect, results } => {
                // Code outside may set any bit of a byte.
                let held = |ty: &ArrayType| if ty.element == Pred { U8 } else { storage_type(ty.element) };
                let results = results.iter().map(|ty| ty.with_element(held(ty))).collect();
                let cleaned = |(position, x): (usize, Term<'b>)| match to(position) {
                    Pred => x.convert(Pred),
                    element => without_high_bits(x, element),
                };
                return singly(
                    builder.push(Op::Effect { effect, results }, &stored).into_iter().enumerate().map(cleaned),
                );
            }
            _ if !instruction
                .operands
                .iter()
                .chain(&instruction.results)
                .any(|&value| is_narrow(source.ty(value).element)) =>
            {
                return singly(builder.push(op, &stored));
            }
            _ => {}
        }
        let key = |value: Value| (std::ptr::from_ref(source).addr(), value);
        let unrounded = |position: usize| {
            Some(builder.term(*self.unrounded.as_ref()?.borrow().get(&key(instruction.operands[position]))?))
        };
        let wide = |position: usize| unrounded(position).unwrap_or_else(|| decode(stored[position], from(position)));
        let all_wide = || (0..stored.len()).map(wide).collect::<Terms>();
        let computed = match &mut op {
            Op::Constant(literal) => {
                let stored = builder.constant(literal.reinterpreted(self.parts(literal.ty()).remove(0)));
                let set_bits = || literal.scan(|bytes| bytes.iter().fold(0, |all, byte| all | byte));
                let is_clean = !is_sub_byte(to(0)) || set_bits() >> to(0).bits() == 0;
                return singly([if is_clean { stored } else { without_high_bits(stored, to(0)) }]);
            }
            Op::Iota { ty, dimension } => {
                return singly([encode(
                    builder.iota(if ty.element.is_float() { F32 } else { S64 }, &ty.shape, *dimension),
                    ty.element,
                )]);
            }
            Op::Convert(element) => return singly([encode(wide(0), *element)]),
            Op::Bitcast(element) => return singly([bitcast(stored[0], from(0), *element)]),
            Op::Unary(_) | Op::Binary(_) if from(0).is_integer() => [small_integer(&op, &stored, from(0))][..].into(),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Fma
            | Op::Cumulative { .. }
            | Op::TopK { .. }
            | Op::Extended(_) => builder.push(op, &all_wide()),
            Op::Dot { element, .. } | Op::Convolution { element, .. } => {
                *element = working_type(*element);
                builder.push(op, &all_wide())
            }
            Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::SelectAndScatter { .. }
                if (0..stored.len()).any(|i| is_narrow_float(from(i))) =>
            {
                let widen = ComputeAs(|element| if is_narrow_float(element) { F32 } else { element });
                for (body, original) in op.bodies_mut().into_iter().zip(instruction.op.bodies()) {
                    *body = expand_narrow_types(&translate(&original, &widen), false);
                }
                builder.push(
                    op,
                    &(0..stored.len())
                        .map(|i| if is_narrow_float(from(i)) { wide(i) } else { stored[i] })
                        .collect::<Terms>(),
                )
            }
            _ => {
                // An index must have its value, not its code.
                let is_index = |position: usize| match op {
                    Op::DynamicSlice(_) | Op::Gather { .. } => position >= 1,
                    Op::DynamicUpdateSlice => position >= 2,
                    Op::Scatter { .. } => position == stored.len() / 2,
                    _ => false,
                };
                let operands: Terms =
                    (0..stored.len()).map(|i| if is_index(i) { wide(i) } else { stored[i] }).collect();
                let is_view = matches!(
                    op,
                    Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_)
                );
                if !(is_view && unrounded(0).is_some()) {
                    return singly(builder.push(op, &operands));
                }
                builder.push(op, &[wide(0)])
            }
        };
        for (result, &value) in
            computed.iter().zip(&instruction.results).filter(|(_, value)| is_narrow_float(source.ty(**value).element))
        {
            self.unrounded.iter().for_each(|unrounded| unrounded.borrow_mut().extend([(key(value), result.value)]));
        }
        singly(computed.iter().enumerate().map(|(position, &result)| encode(result, to(position))))
    }
}

/// An operation on integers of under 8 bits. Only the low bits of its result count.
fn small_integer<'b>(op: &Op, codes: &[Term<'b>], element: ElementType) -> Term<'b> {
    let (builder, bits) = (codes[0].builder, element.bits());
    match op {
        Op::Unary(UnaryOp::CountLeadingZeros) => builder.apply(op.clone(), codes) - (8 - bits as i64),
        Op::Unary(UnaryOp::Popcount) | Op::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical) => {
            builder.apply(op.clone(), codes)
        }
        Op::Binary(BinaryOp::ShiftRightArithmetic) => {
            sign_extended(codes[0], bits).convert(U8).shift_right_arithmetic(codes[1])
        }
        Op::Binary(BinaryOp::MultiplyHigh) => (decode(codes[0], element) * decode(codes[1], element)) >> bits as i64,
        _ => builder.apply(op.clone(), &codes.iter().map(|&code| decode(code, element)).collect::<Terms>()),
    }
}

/// A bitcast between stored types. Codes of under 8 bits are packed, least significant first.
fn bitcast(stored: Term<'_>, from: ElementType, to: ElementType) -> Term<'_> {
    let unsigned = |element: ElementType| ElementType::integer(false, 8 * element.bytes());
    let (builder, mut shape) = (stored.builder, stored.shape());
    if from.bits().min(to.bits()) >= 8 || from.bits() == to.bits() {
        return stored.bitcast(storage_type(to));
    }
    let bits = if from == ElementType::Pred { stored.convert(U8) } else { stored.bitcast(unsigned(from)) };
    let cast = if from.bits() > to.bits() {
        let kept: Vec<_> = (0..shape.len()).collect();
        shape.push(from.bits() / to.bits());
        let shifts = builder.iota(bits.element(), &shape, kept.len()) * to.bits() as i64;
        ((bits.broadcast(&shape, &kept) >> shifts) & ((1 << to.bits()) - 1)).convert(U8)
    } else {
        let shifts = builder.iota(unsigned(to), &shape, shape.len() - 1) * from.bits() as i64;
        (bits.convert(unsigned(to)) << shifts).reduce(BinaryOp::Or, &[shape.len() - 1])
    };
    if to == ElementType::Pred { cast.convert(to) } else { cast.bitcast(storage_type(to)) }
}
