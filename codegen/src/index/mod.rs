//! Index arithmetic, with no scheduling and no code generation in it.

mod expr;
mod maps;

pub use expr::{Algebra, Atom, AtomKind, Expr, Index, Sum};
pub use maps::{Choice, Condition, Edges, choices, component, indexed, start, unreduced};
