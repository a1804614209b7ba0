//! Internal to hlolift: graph passes, the memory plan and the evaluator.

pub mod cost;
mod cse;
mod dce;
pub mod evaluate;
mod fold;
mod fusion;
pub mod selection;
mod inline;
mod layout;
mod loops;
mod reshape_mover;
mod lower;
pub mod machine;
pub mod pipeline;
pub mod plan;
pub mod rewrite;
