//! Functions of scalars, such as reducers and comparators, that [`Body::map`] can apply to whole arrays.

use hlolift_frontend::{Body, Function, Instruction, Op, Value};

/// Whether an instruction on scalars means the same on whole arrays.
pub fn applies_to_arrays(function: &Function, instruction: &Instruction) -> bool {
    let is_scalar = |value: &Value| function.ty(*value).rank() == 0;
    let is_pointwise = instruction.op.is_elementwise() || matches!(instruction.op, Op::Constant(_) | Op::Bitcast(_));
    is_pointwise && instruction.operands.iter().chain(&instruction.results).all(is_scalar)
}

pub fn is_elementwise(body: &Body) -> bool {
    body.instructions().iter().all(|instruction| applies_to_arrays(body, instruction))
}
