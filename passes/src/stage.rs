//! The stages of a graph, and the verifier of what each may hold.

use hlolift_frontend::{Body, Function, FusionKind, Instruction, Op};

use crate::fusion::{is_fusible, verify_form};
use crate::rewrite::{Usage, for_each_function};

/// Each holds what the ones before it promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Anything with the right shapes. Every fusion has the form of its kind.
    Imported,
    /// Only the core: no extended operation, no complex array and no fusion of the program's own.
    Core,
    /// No convolution or windowed operation. A bitcast keeps its width, and a sort runs along the rows of a matrix.
    Lowered,
    /// No dot: each is a typed matmul or a reduction.
    Planned,
    /// What a fusion can hold stands inside one, but for constants and reshapes, which only name an array.
    Fused,
}

impl Stage {
    /// The last stage in which an instruction is allowed.
    fn last_with(function: &Function, instruction: &Instruction, usage: Usage) -> Self {
        let operand = || function.ty(instruction.operands[0]);
        match &instruction.op {
            Op::Extended(_) | Op::Fusion { kind: FusionKind::Imported, .. } => Self::Imported,
            _ if instruction.results.iter().any(|&value| function.ty(value).element.is_complex()) => Self::Imported,
            Op::Convolution { .. } | Op::ReduceWindow { .. } | Op::SelectAndScatter { .. } => Self::Core,
            Op::Bitcast(element) if element.bits() != operand().element.bits() => Self::Core,
            Op::Sort { dimension, .. } if (operand().rank(), *dimension) != (2, 1) => Self::Core,
            Op::Dot { .. } => Self::Lowered,
            Op::Constant(_) | Op::Reshape(_) => Self::Fused,
            _ if usage == Usage::Control && is_fusible(function, instruction) => Self::Planned,
            _ => Self::Fused,
        }
    }

    /// Checks a function, and all that it holds.
    pub fn verify(self, root: &Body) -> Result<(), String> {
        let mut outcome = hlolift_frontend::verify(root).map_err(|fault| fault.0);
        for_each_function(root, |function, usage| {
            let check = |instruction: &Instruction| match &instruction.op {
                op if Self::last_with(function, instruction, usage) < self => {
                    Err(format!("{} in {} does not belong in a graph that is {self:?}", op.name(), function.name()))
                }
                Op::Fusion { kind, body } => verify_form(kind, body)
                    .map_err(|fault| format!("a {} fusion in {}: {fault}", kind.name(), function.name())),
                _ => Ok(()),
            };
            outcome = outcome.clone().and_then(|()| function.instructions().iter().try_for_each(check));
        });
        outcome
    }
}
