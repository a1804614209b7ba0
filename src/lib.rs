//! Compiles HLO and StableHLO, as JAX, TensorFlow and PyTorch export them, to plain native functions.
//!
//! A [`Program`] is text or bytecode. Compiling it gives a [`Compiled`], which is written as an object or a library, or
//! loaded into this process as a [`Function`].
//!
//! ```
//! use hlolift::{Options, Program};
//!
//! let program = Program::from_text(
//!     "ENTRY main {
//!        x = f32[3] parameter(0)
//!        ROOT y = f32[3] multiply(x, x)
//!      }",
//! );
//! let function = program.compile(&Options::native())?.load()?;
//! let mut instance = function.instance(1)?;
//! let (x, mut y) = ([1.0f32, 2.0, 3.0], [0.0f32; 3]);
//! instance.call(&[x[..].into()], &mut [(&mut y[..]).into()])?;
//! assert_eq!(y, [1.0, 4.0, 9.0]);
//! # Ok::<(), hlolift::Error>(())
//! ```

#![warn(missing_docs)]

mod arrays;
mod bindings;
pub mod build;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compiled;
mod devices;
mod donation;
mod error;
mod executor;
mod explain;
mod files;
mod given;
mod graph;
mod handlers;
mod jit;
mod keys;
mod options;
mod package;
mod paths;
mod profile;
mod program;
mod shape_cache;
mod signature;
mod state;
mod temporary;
mod weights;

pub use arrays::{Array, Arrays, Element};
pub use compiled::Compiled;
pub use devices::Shards;
pub use error::{Error, ErrorKind, Result};
pub use executor::Executor;
pub use files::write_file;
pub use graph::{Graph, PassInfo, passes};
pub use handlers::Handlers;
pub use hlolift_frontend::{ArrayType, ElementType};
pub use hlolift_passes::fast_math::FastMath;
pub use hlolift_runtime::{Buffer, Kind as RequestKind, Number, Request, status};
pub use jit::{Function, Input, Instance, Output};
pub use options::{Options, Rounding};
#[cfg(feature = "cli")]
pub use package::runtime_library;
pub use program::Program;
pub use shape_cache::ShapeCache;
pub use signature::{Parameter, Signature};
pub use state::State;
