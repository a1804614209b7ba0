//! Internal to hlolift: plans to machine code.
//!
//! The modules stand in groups, in the order of the stages. None imports one of a later group.

// What all stages share.
pub mod code;
mod index;
pub mod target;

// For each kernel, its loops as a value.
pub mod schedule;

// Words and packs as Cranelift IR.
pub mod emit;

// A schedule as Cranelift IR.
mod kernel;

// A plan as Cranelift IR.
mod program;

// Cranelift IR to machine code.
pub mod backend;
mod listing;

// Machine code to an object, or into this process.
pub mod link;

// The driver.
mod compile;

pub use compile::{Compilation, compile};
pub use program::{CallOut, Launch, Listings, Options as CodegenOptions, Probe, Site};
