//! What operations cost, in rough units of one vector addition for each element.

use hlolift_frontend::{BinaryOp, Function, Idiom, Instruction, Op, UnaryOp, pick};

/// The most elements of an array that lives in registers, as scalars.
pub const SMALL: usize = 16;
/// Past this much work, a call of a vectorised kernel is faster than scalar code.
const UNROLLED_WORK: usize = 128;
/// A reduction of up to this many terms is as good as elementwise: any kernel may hold it, unrolled.
pub const TINY_REDUCTION: usize = 4;

pub fn is_small(count: usize) -> bool {
    count <= SMALL
}

/// Whether results of this many elements, and this much work, are best computed as scalars.
pub fn fits_registers(count: usize, work: usize) -> bool {
    is_small(count) && work <= UNROLLED_WORK
}

/// Whether the operation only says where each element of its result comes from.
pub fn is_movement(op: &Op) -> bool {
    matches!(
        op,
        Op::Constant(_)
            | Op::Iota { .. }
            | Op::Broadcast { .. }
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Slice(_)
            | Op::Reverse(_)
            | Op::Pad(_)
            | Op::Concatenate(_)
            | Op::DynamicSlice(_)
            | Op::Gather { .. }
            | Op::Windows(_)
    )
}

/// Whether the operation is data movement that needs no check and no look-up for each element.
pub fn is_view(op: &Op) -> bool {
    matches!(
        op,
        Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Broadcast { .. }
            | Op::Windows(_)
            | Op::Slice(_)
            | Op::DynamicSlice(_)
            | Op::Reverse(_)
    )
}

/// The cost of one application of the operation to elements.
pub fn element_cost(op: &Op) -> usize {
    use UnaryOp::*;
    match op {
        Op::Unary(Sqrt | Rsqrt | Popcount | CountLeadingZeros) | Op::Binary(BinaryOp::Divide) => 6,
        Op::Unary(Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Logistic | Tanh | Erf) => 20,
        Op::Idiom(Idiom::OnePlusExp) => 21,
        Op::Unary(Cbrt | Sin | Cos | Tan | Erfc) | Op::Binary(BinaryOp::Remainder) => 35,
        Op::Binary(BinaryOp::Power | BinaryOp::Atan2) => 60,
        Op::Gather { .. } | Op::Pad(_) | Op::Concatenate(_) | Op::DynamicUpdateSlice => 1,
        Op::Bitcast(_) | Op::Barrier => 0,
        _ if is_movement(op) => 0,
        _ => op.bodies().iter().flat_map(|body| body.instructions()).map(|i| element_cost(&i.op)).sum::<usize>().max(1),
    }
}

/// How many elements a reduction or a dot combines into each element of its result. 1 for anything else.
pub fn combined(function: &Function, instruction: &Instruction) -> usize {
    let along = |dims: &[usize]| pick(&function.ty(instruction.operands[0]).shape, dims).iter().product();
    match &instruction.op {
        Op::Reduce { dimensions, .. } => along(dimensions),
        Op::Dot { dims, .. } => along(&dims.lhs.contracting),
        Op::Matmul(matmul) => along(&matmul.lhs.contracting),
        _ => 1,
    }
}

/// The cost of an instruction that a kernel can hold, or of a whole kernel.
pub fn work(function: &Function, instruction: &Instruction) -> usize {
    let count = |value| function.ty(value).count();
    let applications = match &instruction.op {
        Op::Fusion { body, .. } => return function_work(body),
        Op::Scatter { .. } => count(instruction.operands[instruction.operands.len() - 1]),
        Op::DynamicUpdateSlice => count(instruction.operands[1]),
        Op::Sort { .. } => count(instruction.result()).saturating_mul(200),
        Op::TopK { .. } => (count(instruction.operands[0]) / 8 + count(instruction.results[0])).saturating_mul(64),
        Op::Cumulative { .. } => count(instruction.operands[0]).saturating_mul(8),
        _ => instruction.results.first().map_or(0, |&v| count(v)).saturating_mul(combined(function, instruction)),
    };
    applications.saturating_mul(element_cost(&instruction.op))
}

/// The cost of a kernel's body, if nothing in it is computed twice, with that of storing its results.
pub fn function_work(body: &Function) -> usize {
    let is_stored =
        |&&v: &&_| !body.producer(v).is_some_and(|i| matches!(i.op, Op::DynamicUpdateSlice | Op::Scatter { .. }));
    let stores = body.results().iter().filter(is_stored).map(|&value| body.ty(value).count());
    body.instructions().iter().map(|i| work(body, i)).chain(stores).fold(0, usize::saturating_add)
}
