//! Source code that declares a compiled function. Names from a program reach it only as identifiers made of ASCII
//! letters and digits, or as escaped strings.

mod c;
mod rust;
mod sizes;

use std::collections::HashSet;
use std::path::Path;

pub(crate) use c::c_header;
pub(crate) use rust::{RustFeatures, rust_module};

use crate::{Error, Result, Signature};

/// What a function cannot be called in C or in C++.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto \
    hlolift_buffer hlolift_context hlolift_context_free hlolift_context_new hlolift_context_set_handler \
    hlolift_function hlolift_handler hlolift_request if inline int long main mutable namespace new noexcept \
    not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return \
    short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try \
    typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq";

/// The runs of ASCII letters and digits, joined by underscores.
fn words(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

fn is_function_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.split_whitespace().any(|reserved| reserved == name)
}

/// Refuses a custom call's target that a header could not declare.
pub(crate) fn check_extern(target: &str) -> Result<()> {
    if is_function_name(target) && !target.starts_with("hlolift_") {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{target:?} cannot name the C function of a custom call; use letters, digits and `_`, no keyword, and no `hlolift_` in front"
    )))
}

/// The name that is given, or else one made from the stem of the program's file.
pub(crate) fn function_name(given: Option<&str>, file: &Path) -> Result<String> {
    match given {
        Some(name) if is_function_name(name) => Ok(name.to_owned()),
        Some(name) => {
            Err(Error::usage(format!("{name:?} cannot name a C function; use letters, digits and `_`, and no keyword")))
        }
        None => {
            let stem = words(&file.file_stem().unwrap_or_default().to_string_lossy());
            Ok(if is_function_name(&stem) { stem } else { words(&format!("model {stem}")) })
        }
    }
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
