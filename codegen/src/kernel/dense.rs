//! Chooses the loop kernels that hold their 8- and 16-bit values in lanes of that width. It is a matter of speed alone.

use hlolift_frontend::{BinaryOp, ElementType, Function, Instruction, Op, UnaryOp, Value};

use super::elements::Elements;
use crate::emit::Emitter;
use crate::index::Width;

/// Wider values, such as the indices of rows, may have one element for this many of the largest array.
const RARITY: usize = 64;

/// More lanes must save at least this share of the time, as they make more code where each is loaded alone.
const LEAST_SAVING: f64 = 0.25;

fn is_one_constant(function: &Function, value: Value) -> bool {
    function.producer(value).is_some_and(|instruction| match &instruction.op {
        Op::Constant(literal) => literal.ty().count() == 1,
        Op::Broadcast { .. } | Op::Reshape(_) => is_one_constant(function, instruction.operands[0]),
        _ => false,
    })
}

/// Whether the emitter would widen the instruction's lanes again.
fn needs_wide_lanes(function: &Function, instruction: &Instruction) -> bool {
    use BinaryOp::{Divide, Remainder, ShiftLeft, ShiftRightArithmetic, ShiftRightLogical};
    match instruction.op {
        Op::Iota { .. } | Op::Unary(UnaryOp::Popcount | UnaryOp::CountLeadingZeros) => true,
        Op::Binary(Divide | Remainder | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic) => {
            !is_one_constant(function, instruction.operands[1])
        }
        Op::Convert(to) => to.is_float() || function.ty(instruction.operands[0]).element.is_float(),
        _ => false,
    }
}

/// The width of the widest values that count, if that is 8 or 16 bits.
fn dense_lane_bits(function: &Function) -> Option<usize> {
    let instructions = function.instructions();
    let values = || function.parameters().iter().chain(instructions.iter().flat_map(|i| &i.results));
    let largest = values().map(|&value| function.ty(value).count()).max()?;
    let counts = |value: Value| function.ty(value).count() > (largest / RARITY).max(1);
    let elements = values().filter(|&&value| counts(value)).map(|&value| function.ty(value).element);
    let bits = 8 * elements.map(ElementType::bytes).max()?;
    let widens = |instruction: &Instruction| counts(instruction.result()) && needs_wide_lanes(function, instruction);
    (bits < 32 && !instructions.iter().any(widens)).then_some(bits)
}

impl Elements<'_> {
    /// Makes the packs of a loop kernel dense if its schedule gains by that. Nothing of it is emitted yet.
    pub(super) fn consider_dense_packs(&mut self) {
        let Some(lane_bits) = dense_lane_bits(self.function).filter(|_| self.e.bits() > 0) else { return };
        let widened = Width { bits: self.e.bits().min(Emitter::DENSE_BITS) as usize, ..self.width() };
        let dense = Width { dense_lane_bits: Some(lane_bits), ..widened };
        if self.plan_map(dense).cycles < (1.0 - LEAST_SAVING) * self.plan_map(widened).cycles {
            self.e.hold_densely();
            self.dense_lane_bits = Some(lane_bits);
        }
    }
}
