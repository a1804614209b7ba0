//! The verifier: checks a finished function, and all that it holds, against the invariants of the graph.

use rustc_hash::FxHashSet;

use super::{Body, Origin, ShapeError};

/// Checks that every operand is defined before its use, and that every result has the type its shape rule gives.
pub fn verify(root: &Body) -> Result<(), ShapeError> {
    let (mut pending, mut seen) = (vec![root.clone()], FxHashSet::default());
    while let Some(function) = pending.pop() {
        for (position, instruction) in function.instructions().iter().enumerate() {
            let fault = |why: &str| ShapeError(format!("{} in {}: {why}", instruction.op.name(), function.name()));
            if instruction
                .operands
                .iter()
                .any(|&v| matches!(function.origin(v), Origin::Instruction(p) if p >= position))
            {
                return Err(fault("an operand is used before it is defined"));
            }
            let operands: Vec<_> = instruction.operands.iter().map(|&v| function.ty(v)).collect();
            let types = instruction.op.result_types(&operands).map_err(|error| fault(&error.0))?;
            if types != function.types(&instruction.results) {
                return Err(fault("the results do not have the types of the shape rule"));
            }
            pending.extend(instruction.op.bodies().into_iter().filter(|body| seen.insert(body.address())));
        }
    }
    Ok(())
}
