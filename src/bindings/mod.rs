//! Source code that declares a compiled function. Names from a program reach it only as identifiers made of ASCII
//! letters and digits, or as escaped strings.

mod c;
mod interface;
mod names;
mod rust;
mod sizes;

use std::collections::HashSet;

pub(crate) use c::c_header;
pub(crate) use interface::Interface;
#[cfg(feature = "cli")]
pub(crate) use names::library_name;
pub(crate) use names::{PROGRAM_NAMES, SHARED_NAMES, check_export, check_extern, function_name};
pub(crate) use rust::{RustFeatures, rust_module};

use crate::Signature;

/// The runs of ASCII letters and digits, joined by underscores.
fn words(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// A distinct lower-case word for each parameter, which may still be a keyword or start with a digit.
fn parameter_words(signature: &Signature) -> Vec<String> {
    let mut taken = HashSet::new();
    let word = |parameter: &crate::Parameter| {
        let name = if parameter.is_seed { Some("seed") } else { parameter.name.as_deref() };
        let mut word = name.map(words).filter(|word| !word.is_empty()).unwrap_or("arg".to_owned()).to_ascii_lowercase();
        word.extend(parameter.size_of.map(|dimension| format!("_size{dimension}")));
        while word == "arg" || !taken.insert(word.clone()) {
            word += &format!("_{}", parameter.number);
        }
        word
    };
    signature.parameters.iter().map(word).collect()
}
