//! The graph: functions of instructions on statically shaped arrays, without tuples or layouts.

mod batch_norm;
mod builder;
mod draft;
mod effect;
mod exchange;
mod extended;
mod float_format;
mod function;
mod lapack;
mod linear_algebra;
mod literal;
mod module;
mod op;
mod routine;
mod shape;
mod sharding;
mod term;
mod types;
mod verify;

pub use batch_norm::Sample;
pub use builder::*;
pub use effect::*;
pub use exchange::*;
pub use extended::*;
pub use float_format::*;
pub use function::*;
pub use linear_algebra::*;
pub use literal::*;
pub use module::*;
pub use op::*;
pub use routine::*;
pub use shape::ShapeError;
pub use sharding::*;
pub use term::*;
pub use types::*;
pub use verify::*;
