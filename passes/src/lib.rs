//! Internal to hlolift: graph passes, the plan and the evaluator.
//!
//! The modules stand in groups, in the order of the stages. None imports one of a later group.

// What all stages share.
pub mod cost;
mod empty;
pub mod evaluate;
pub mod fast_math;
mod formula;
mod grid;
pub mod machine;
mod pointwise;
mod retype;
pub mod rewrite;
mod scatter_update;
pub mod selection;
pub mod shapes;
pub mod sorting;
mod view;

// Clean-ups, which run at several stages.
mod cse;
mod dce;
mod fold;
mod inline;

// To one device's core graph.
mod expand;
pub mod partition;
pub mod precision;

// The optimiser.
mod contractions;
mod integer_narrowing;
mod layout;
mod loops;
mod reshape_mover;
mod scalarise;
mod simplify;
mod tune;

// To what kernels are written for.
mod lower;

// Matmuls.
mod matmul;

// What suits the kernels' loops.
mod idioms;
mod reductions;
mod staging;

// Typed kernels.
pub mod fusion;

// Their tiles and their order.
mod order;
mod tiling;

// The plan.
pub mod plan;

// The driver.
pub mod pipeline;
pub mod stage;
