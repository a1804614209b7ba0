//! Internal to hlolift: the graph, its parsers and its printer.

mod graph;

pub use graph::*;
