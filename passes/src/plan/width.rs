//! The width of each kernel's vectors. It is the machine's, unless the kernel has narrow lanes or its core downclocks.

use hlolift_frontend::{BinaryOp, ElementType, Function, FusionKind, Instruction, Op, UnaryOp, Value};

use super::loops::MOST_WORK;
use super::{Action, Kernel, Plan, Step};
use crate::cost::function_work;
use crate::machine::Machine;

/// With no more work than this for each element that it stores, a kernel mostly waits for memory.
const LIGHT_WORK: usize = 16;
/// A kernel of narrow values may have one wider one, such as a row's index, for this many of its largest array.
const RARITY: usize = 64;

/// The machine for a program of scalar loops with little else, on a core that a 512-bit instruction slows for a while.
/// The fill of a scan's result would cost the loop behind it a quarter of its speed.
pub fn without_downclocking(plans: &[Plan], machine: Machine) -> Option<Machine> {
    let short = machine.for_short_vectors();
    let has_loop = |plan: &Plan| plan.steps.iter().any(|step| matches!(step.action, Action::While(_)));
    let suits = |plan: &Plan| has_loop(plan) && gains_little(plan, short.vector_bits, false);
    (machine.core.downclocks && short != machine && plans.iter().all(suits)).then_some(short)
}

/// Whether vectors of more than `bits` would do next to nothing for a plan.
fn gains_little(plan: &Plan, bits: usize, is_repeated: bool) -> bool {
    let inner = |step: &Step, is_repeated| step.action.inner().iter().all(|plan| gains_little(plan, bits, is_repeated));
    plan.steps.iter().all(|step| match &step.action {
        Action::Alias | Action::Unroll => true,
        Action::While(looped) => looped.fused.map_or_else(|| inner(step, true), |own| own <= bits),
        Action::Case { .. } => inner(step, is_repeated),
        Action::Launch(Kernel { op: Op::Fusion { kind, body }, .. }) => {
            !is_repeated && *kind != FusionKind::Matmul && is_light(body)
        }
        _ => false,
    })
}

fn is_light(kernel: &Function) -> bool {
    let stored = kernel.results().iter().map(|&value| kernel.ty(value).count()).fold(0, usize::saturating_add);
    function_work(kernel) <= MOST_WORK.max(stored.saturating_mul(LIGHT_WORK))
}

/// The width of the widest values that count in a kernel, if that is 8 or 16 bits and nothing would widen them again.
pub fn narrow_lane_bits(op: &Op) -> Option<usize> {
    let Op::Fusion { kind, body: function } = op else { return None };
    (!matches!(kind, FusionKind::Matmul | FusionKind::Scatter)).then_some(())?;
    let instructions = function.instructions();
    let values = || function.parameters().iter().chain(instructions.iter().flat_map(|i| &i.results));
    let largest = values().map(|&value| function.ty(value).count()).max()?;
    let counts = |value: Value| function.ty(value).count() > (largest / RARITY).max(1);
    let elements = values().filter(|&&value| counts(value)).map(|&value| function.ty(value).element);
    let bits = 8 * elements.map(ElementType::bytes).max()?;
    let widens = |instruction: &Instruction| counts(instruction.result()) && needs_wide_lanes(function, instruction);
    (bits < 32 && !instructions.iter().any(widens)).then_some(bits)
}

/// Whether the instruction set has the operation only for lanes of 32 bits.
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

fn is_one_constant(function: &Function, value: Value) -> bool {
    function.producer(value).is_some_and(|instruction| match &instruction.op {
        Op::Constant(literal) => literal.ty().count() == 1,
        Op::Broadcast { .. } | Op::Reshape(_) => is_one_constant(function, instruction.operands[0]),
        _ => false,
    })
}
