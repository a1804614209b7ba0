//! StableHLO's portable artifacts, bare or inside a file of `jax.export`, as a listing that the MLIR parser reads.
//!
//! The listing is MLIR's generic form, so bytecode and text share one syntax tree and one importer. A constant is only
//! a number in it, which stands for a literal that borrows the file's bytes:
//!
//! ```text
//! %0 = "stablehlo.constant"() <{value = stored<0>}> : () -> (tensor<512x512xf32>)
//! %1 = "stablehlo.add"(%arg0, %0) : () -> (tensor<512x512xf32>) loc("model.py":7:0)
//! ```
//!
//! Nothing in the file is trusted. Each count is checked against the bytes that are left, nesting has a limit, and so
//! has the listing, as a file can refer to one attribute any number of times.

mod attributes;
mod container;
mod export;
mod listing;
mod locations;
mod operations;
mod reader;
mod spelling;
mod types;

use std::sync::Arc;

use crate::syntax::attribute::{unescaped, unquoted};
use crate::syntax::literal::Stored;
use crate::syntax::{Language, excerpt};
use crate::{Diagnostic, Error, ErrorKind};
use container::Container;
use listing::Listing;
use reader::Reader;

/// A program that has been read from bytecode, and is ready for [`import_bytecode`](crate::import_bytecode).
pub struct Bytecode {
    listing: Listing,
}

impl Bytecode {
    /// Whether a file opens as bytecode or a file of `jax.export` does. No text does.
    pub fn is_in(file: &[u8]) -> bool {
        file.starts_with(container::MAGIC) || export::is_in(file)
    }

    /// Reads a whole file. Its constants keep it alive. Nesting at the limit needs some megabytes of stack.
    pub fn read(file: Vec<u8>) -> Result<Self, Error> {
        let file = Arc::new(file);
        let read = || {
            let artifact = if export::is_in(&file) { export::artifact(&file)? } else { 0..file.len() };
            Listing::of(&Container::read(Reader::new(&file, artifact))?, file.clone())
        };
        read()
            .map(|listing| Bytecode { listing })
            .map_err(|Refusal { kind, offset, message }| Error { kind, faults: vec![Diagnostic { offset, message }] })
    }

    /// The name and any source line of the operation that starts at this byte of the file.
    pub fn operation_at(&self, offset: usize) -> Option<String> {
        let place = self.listing.places.iter().find(|place| place.in_file == offset)?;
        let source = place.source.as_ref().map(|(file, line)| {
            let file = unquoted(file);
            format!(" from {}:{line}", unescaped(file, Language::Mlir))
        });
        Some(format!("`{}`{}", place.operation, source.unwrap_or_default()))
    }

    pub(crate) fn text(&self) -> &str {
        &self.listing.text
    }

    pub(crate) fn constants(&self) -> &[Stored] {
        &self.listing.constants
    }

    /// Where in the file the operation starts that this byte of the listing belongs to.
    pub(crate) fn offset_in_file(&self, offset: usize) -> Option<usize> {
        let places = &self.listing.places;
        places[..places.partition_point(|place| place.in_listing <= offset)].last().map(|place| place.in_file)
    }
}

/// Why a file cannot be read.
#[derive(Debug)]
struct Refusal {
    kind: ErrorKind,
    offset: Option<usize>,
    message: String,
}

type Decoded<T> = Result<T, Refusal>;

/// The file breaks the rules of its format.
fn damaged<T>(offset: usize, cause: impl std::fmt::Display) -> Decoded<T> {
    let message = format!("the bytecode is damaged: {cause}; export it again, or as text with JAX's `as_text()`");
    Err(Refusal { kind: ErrorKind::Invalid, offset: Some(offset), message })
}

fn past_limit<T>(offset: usize, message: String) -> Decoded<T> {
    Err(Refusal { kind: ErrorKind::Invalid, offset: Some(offset), message })
}

fn unsupported<T>(offset: usize, message: String) -> Decoded<T> {
    Err(Refusal { kind: ErrorKind::Unsupported, offset: Some(offset), message })
}

/// A name from the file, short enough to quote in a message.
fn quotable(name: &[u8]) -> String {
    excerpt(&String::from_utf8_lossy(&name[..name.len().min(256)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_stay_bytes_of_the_file() {
        let file = include_bytes!("../../../tests/it/programs/bytecode/classify-1.25.3.mlirbc").to_vec();
        let addresses = file.as_ptr_range();
        let bytecode = Bytecode::read(file).unwrap();
        assert!(bytecode.constants().iter().any(|stored| stored.literal.ty().count() > 1));
        assert!(bytecode.constants().iter().all(|stored| addresses.contains(&stored.literal.bytes().as_ptr())));
        assert_eq!(bytecode.text().matches("value = stored<").count(), bytecode.text().matches("value = ").count());
    }
}
