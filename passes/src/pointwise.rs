//! Functions of scalars, such as reducers and comparators, applied to whole arrays.

use hlolift_frontend::{Body, Function, Instruction, Op, Term, Terms, Value};

/// Whether an instruction on scalars means the same on whole arrays.
pub fn applies_to_arrays(function: &Function, instruction: &Instruction) -> bool {
    let is_scalar = |value: &Value| function.ty(*value).rank() == 0;
    let is_pointwise = instruction.op.is_elementwise() || matches!(instruction.op, Op::Constant(_) | Op::Bitcast(_));
    is_pointwise && instruction.operands.iter().chain(&instruction.results).all(is_scalar)
}

pub fn is_elementwise(body: &Body) -> bool {
    body.instructions().iter().all(|instruction| applies_to_arrays(body, instruction))
}

/// Applies a function that [`is_elementwise`] to whole arrays.
pub fn map<'b>(body: &Body, arguments: &[Term<'b>]) -> Terms<'b> {
    let (builder, shape) = (arguments[0].builder, arguments[0].shape());
    let location = builder.location();
    let results = builder.rebuild(body, arguments, |instruction, operands| {
        builder.locate(&location);
        let result = builder.apply(instruction.op.clone(), operands);
        smallvec::smallvec![if operands.is_empty() { result.splat(&shape) } else { result }]
    });
    builder.locate(&location);
    results
}
