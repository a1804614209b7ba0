//! What a compiled function, or one that it calls, may be named.

use std::path::Path;

use super::words;
use crate::{Error, Result};

/// What a function cannot be called in C or in C++.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto \
    hlolift_array hlolift_buffer hlolift_context hlolift_kernel hlolift_context_free hlolift_context_new hlolift_context_set_handler \
    hlolift_function hlolift_handler hlolift_request if inline int long main mutable namespace new noexcept \
    not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return \
    short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try \
    typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq";

/// The symbols of glibc's libc, libm and libresolv, with what C23 and the BSDs add. It is a list, and not this machine's
/// library, so that a build has the same outcome everywhere.
const LIBC: &str = include_str!("libc_names.txt");

/// What a header declares after the name of a library, and after that of each of its programs.
pub(crate) const SHARED_NAMES: &[&str] = &["arena_bytes", "cpu_supported", "set_weights", "calls_out", "failed_call"];
pub(crate) const PROGRAM_NAMES: &[&str] = &[
    "call",
    "run",
    "step",
    "arguments",
    "results",
    "inputs",
    "outputs",
    "state",
    "state_init",
    "initial_values",
    "argument_table",
    "result_table",
    "input_table",
    "output_table",
    "state_table",
    "shapes",
];

/// Whether C or C++ has another use for a word.
pub(super) fn is_reserved(word: &str) -> bool {
    RESERVED.split_whitespace().any(|reserved| reserved == word)
}

fn is_function_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !is_reserved(name)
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

/// `model` for `libmodel.so.1`.
#[cfg(feature = "cli")]
pub(crate) fn library_name(file: &Path) -> String {
    let stem = file.file_prefix().unwrap_or_default().to_string_lossy();
    function_name(None, Path::new(stem.strip_prefix("lib").unwrap_or(&stem))).expect("a name is made to suit")
}

/// Refuses a symbol that a linker would take in place of the C library's, for the whole program and without a word.
pub(crate) fn check_export(symbol: &str) -> Result<()> {
    let reason = match symbol {
        _ if symbol.starts_with("__") => "a name that starts with `__` is kept for the C library",
        _ if LIBC.split_ascii_whitespace().any(|name| name == symbol) => "it would replace the C library's own",
        _ => return Ok(()),
    };
    Err(Error::usage(format!("the function cannot be named `{symbol}`, as {reason}; choose another with `--name`")))
}
