//! Internal to hlolift: planned graphs to machine code.

pub mod emit;
pub mod link;
mod math;
pub mod target;
mod wide;
