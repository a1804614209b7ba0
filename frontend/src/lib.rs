//! Internal to hlolift: the graph, its parsers and its printer.

mod bytecode;
mod draw;
mod error;
mod graph;
mod import;
mod print;
mod syntax;

pub use bytecode::Bytecode;
pub use draw::{draw_dot, draw_svg};
pub use error::*;
pub use graph::*;
pub use import::{ImportOptions, import, import_bytecode, operation_names};
pub use print::{element_text, print};
pub use syntax::MAX_NESTING;
pub use syntax::literal::parse_elements;
pub use syntax::types::element_type_named;
