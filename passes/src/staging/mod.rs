//! `movement-rewriter` stores a small array in a form that suits the vectors of a kernel that reads it many times, and
//! writes an update of most of an array as a new array.
//!
//! `gather(bytes, i)` becomes `convert(gather(barrier(convert<s32>(bytes)), i))`.

mod short_rows;
mod tables;
mod update;

use hlolift_frontend::{Body, Op};

use crate::machine::Machine;
use crate::rewrite::{one, rewrite_control};

pub fn rewrite_movement(root: &Body, machine: Machine) -> Body {
    rewrite_control(root, |_, instruction, x| match &instruction.op {
        _ if x.iter().any(|operand| operand.count() == 0) => None,
        Op::Broadcast { shape, dimensions } => one(short_rows::broadcast_by_columns(x[0], shape, dimensions)?),
        gather @ Op::Gather { slice_sizes, .. } if machine.has_gather() => {
            one(tables::widened(gather, slice_sizes, x[0], x[1], machine.core)?)
        }
        Op::DynamicUpdateSlice => one(update::as_concatenation(x)?),
        _ => None,
    })
}
