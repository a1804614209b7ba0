//! Index arithmetic, with no code generation in it.

mod expr;
mod maps;
mod nest;
mod patterns;
mod schedule;
mod summation;
mod survey;

pub use expr::{Algebra, Atom, Expr, Index, Kind, Sum};
pub use maps::{Condition, Edges, choices, component, indexed, start, unreduced};
pub use nest::{Axis, Nest, Piece, Points, Role, Width};
pub use patterns::{MANY_PARTS, MOST_INTERLEAVED, STREAMED_BYTES, STREAMS};
pub use schedule::WIDEST_SPREAD;
pub use survey::{Order, Survey, UNROLLED, is_of_short_rows, reduction_order};
