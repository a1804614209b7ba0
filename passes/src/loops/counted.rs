//! Loops that count from one constant to another. One of no trips goes, a tiny one is unrolled, and in the rest,
//! comparisons of the counter that always come out the same, such as JAX's test for a negative index, become constants.

use std::ops::RangeInclusive;

use hlolift_frontend::{
    BinaryOp, Body, Comparison, ElementType, Function, Instruction, Literal, Op, Origin, Term, Terms, Value,
};

use super::grouped_trips::in_groups;
use crate::cost::fits_registers;
use crate::cost::work;
use crate::rewrite::{one, rebuild, rewrite};

/// A loop is unrolled if it has at most this many trips, and they add up to at most this many instructions.
const MOST_TRIPS: i128 = 8;
const MOST_INSTRUCTIONS: usize = 640;

pub(super) struct Counter {
    /// Its position in the loop's state, which is all that the condition reads.
    pub position: usize,
    pub trips: i128,
    /// The values that the body sees.
    pub range: RangeInclusive<i128>,
    pub rises: bool,
}

fn constant(function: &Function, value: Value) -> Option<i128> {
    if let Op::Constant(literal) = &function.producer(value)?.op {
        Some(literal).filter(|l| l.ty().rank() == 0)?.integer(0)
    } else {
        None
    }
}

/// An instruction as `parameter comparison constant`.
fn bound(function: &Function, op: &Op, operands: &[Value]) -> Option<(usize, Comparison, i128)> {
    let (&Op::Compare(comparison), &[a, b]) = (op, operands) else { return None };
    match (function.origin(a), function.origin(b)) {
        (Origin::Parameter(position), _) => Some((position, comparison, constant(function, b)?)),
        (_, Origin::Parameter(position)) => Some((position, comparison.swapped(), constant(function, a)?)),
        _ => None,
    }
}

fn holds(a: i128, comparison: Comparison, b: i128) -> bool {
    match comparison {
        Comparison::Eq => a == b,
        Comparison::Ne => a != b,
        Comparison::Lt => a < b,
        Comparison::Le => a <= b,
        Comparison::Gt => a > b,
        Comparison::Ge => a >= b,
    }
}

pub(super) fn counter(condition: &Function, body: &Function, state: &[Term]) -> Option<Counter> {
    counter_from(condition, body, |position| state[position].literal()?.integer(0))
}

/// Whether an instruction is a loop that is sure to end.
pub(super) fn ends(function: &Function, instruction: &Instruction) -> bool {
    let Op::While { condition, body } = &instruction.op else { return false };
    let is_plain = |i: &Instruction| !matches!(i.op, Op::While { .. } | Op::Case(_) | Op::Call(_));
    let first = |position: usize| constant(function, instruction.operands[position]);
    counter_from(condition, body, first).is_some()
        && body.instructions().iter().chain(condition.instructions()).all(is_plain)
}

fn counter_from(condition: &Function, body: &Function, first: impl Fn(usize) -> Option<i128>) -> Option<Counter> {
    let test = condition.producer(condition.results()[0])?;
    let (position, comparison, limit) = bound(condition, &test.op, &test.operands)?;
    let (first, parameter) = (first(position)?, body.parameters()[position]);
    if !holds(first, comparison, limit) {
        return Some(Counter { position, trips: 0, range: first..=first, rises: true });
    }
    let update = body.producer(body.results()[position])?;
    let step = match (&update.op, &update.operands[..]) {
        (Op::Binary(BinaryOp::Add), &[a, b] | &[b, a]) if a == parameter => constant(body, b)?,
        (Op::Binary(BinaryOp::Subtract), &[a, b]) if a == parameter => -constant(body, b)?,
        _ => return None,
    };
    let distance = match comparison {
        Comparison::Lt | Comparison::Le if step > 0 => limit - first + i128::from(comparison == Comparison::Le),
        Comparison::Gt | Comparison::Ge if step < 0 => first - limit + i128::from(comparison == Comparison::Ge),
        _ => return None,
    };
    let trips = (distance + step.abs() - 1) / step.abs();
    // A counter that would wrap does not stop there.
    let (last, end) = (first + (trips - 1) * step, first + trips * step);
    let fits = Literal::from_bits(body.ty(parameter).clone(), [end as u64]).integer(0) == Some(end);
    fits.then(|| Counter { position, trips, range: first.min(last)..=first.max(last), rises: step > 0 })
}

/// The number of instructions, unless it holds what gains nothing from being copied.
fn unrollable_size(body: &Function) -> Option<usize> {
    let is_heavy = |op: &Op| {
        matches!(
            op,
            Op::While { .. }
                | Op::Case(_)
                | Op::Call(_)
                | Op::Convolution { .. }
                | Op::Matmul(_)
                | Op::ForEach { .. }
                | Op::Sort { .. }
                | Op::RuntimeCall(_)
                | Op::Effect { .. }
        )
    };
    body.instructions().iter().try_fold(0, |size, instruction| {
        let is_large_dot = matches!(instruction.op, Op::Dot { .. })
            && !fits_registers(body.ty(instruction.result()).count(), work(body, instruction));
        (!is_heavy(&instruction.op) && !is_large_dot).then_some(size + usize::from(!instruction.operands.is_empty()))
    })
}

pub fn simplify_counted(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| {
        let Op::While { condition, body } = &instruction.op else { return None };
        if condition.has_effects() {
            return None;
        }
        if constant(condition, condition.results()[0]) == Some(0) {
            return Some(operands.into());
        }
        let Counter { position, trips, range, .. } = counter(condition, body, operands)?;
        if trips <= 1
            || trips <= MOST_TRIPS
                && unrollable_size(body).is_some_and(|size| size * trips as usize <= MOST_INSTRUCTIONS)
        {
            return Some((0..trips).fold(Terms::from(operands), |state, _| builder.inline(body, &state)));
        }
        let informed = rebuild(body, |builder, instruction, _| {
            let (_, comparison, limit) =
                bound(body, &instruction.op, &instruction.operands).filter(|bound| bound.0 == position)?;
            let mut outcomes = [*range.start(), limit.clamp(*range.start(), *range.end()), *range.end()]
                .map(|i| holds(i, comparison, limit));
            outcomes.sort_unstable();
            (outcomes[0] == outcomes[2])
                .then(|| builder.scalar_bits(ElementType::Pred, outcomes[0].into()))
                .and_then(one)
        });
        let grouped = usize::try_from(trips).ok().and_then(|trips| in_groups(condition, &informed, trips, operands));
        grouped.or_else(|| Some(builder.push(Op::While { condition: condition.clone(), body: informed }, operands)))
    })
}
