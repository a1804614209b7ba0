//! Internal to hlolift: graph passes, the memory plan and the evaluator.

pub mod cost;
mod cse;
mod dce;
mod inline;
mod loops;
pub mod machine;
pub mod pipeline;
pub mod rewrite;
