//! Internal to hlolift: graph passes, the memory plan and the evaluator.

mod contractions;
pub mod cost;
mod cse;
mod dce;
pub mod evaluate;
mod expand;
pub mod fast_math;
mod fold;
mod fusion;
mod inline;
mod integer_narrowing;
mod layout;
mod loops;
mod lower;
pub mod machine;
pub mod partition;
pub mod pipeline;
pub mod plan;
pub mod precision;
mod reshape_mover;
mod retype;
pub mod rewrite;
pub mod selection;
mod simplify;

/// The greatest common divisor.
pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
