//! Internal to hlolift: planned graphs to machine code.

pub mod emit;
pub mod link;
mod math;
pub mod target;
mod wide;

mod index;
mod kernel;
mod program;

pub use program::{Compilation, Launch, Options as CodegenOptions, compile};

/// What the passes need to know of a target.
pub fn machine(target: &target::Target) -> hlolift_passes::machine::Machine {
    kernel::machine(target, target.vector_bits())
}
