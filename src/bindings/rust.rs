//! The safe Rust module around a compiled function, for `include!`.

use std::fmt::Write;

use super::parameter_words;
use crate::{ArrayType, Compiled, ElementType};

/// What the module may use beside `core`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RustFeatures {
    pub threads: bool,
    pub allocation: bool,
}

const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";

/// Nested arrays. A type that Rust lacks is given as its bits, and a complex number as its two parts.
fn rust_type(ty: &ArrayType) -> String {
    let element = match ty.element {
        ElementType::Pred => "bool".to_owned(),
        ElementType::F32 | ElementType::F64 => ty.element.name().to_owned(),
        element if element.is_complex() => format!("[{}; 2]", element.real()),
        element if element.is_signed() && element.is_core() => format!("i{}", element.bits()),
        element => format!("u{}", 8 * element.bytes()),
    };
    ty.shape.iter().rev().fold(element, |inner, size| format!("[{inner}; {size}]"))
}

pub(crate) fn rust_module(compiled: &Compiled, features: RustFeatures) -> String {
    let (name, signature, arena_bytes) = (compiled.name(), compiled.signature(), compiled.arena_bytes());
    let [mut argument_fields, mut result_fields, mut argument_pointers, mut result_pointers] =
        [const { String::new() }; 4];
    for (parameter, mut field) in signature.parameters.iter().zip(parameter_words(signature)) {
        // No other word starts or ends with an underscore.
        if field.starts_with(|c: char| c.is_ascii_digit()) {
            field.insert(0, '_');
        } else if KEYWORDS.split_whitespace().any(|keyword| keyword == field) {
            field.push('_');
        }
        let _ =
            writeln!(argument_fields, "    /// `{}`\n    pub {field}: &'a {},", parameter.ty, rust_type(&parameter.ty));
        let _ = write!(argument_pointers, "::core::ptr::from_ref(arguments.{field}).cast(), ");
    }
    for (number, ty) in signature.results.iter().enumerate() {
        let _ = writeln!(result_fields, "    /// `{ty}`\n    pub result_{number}: &'a mut {},", rust_type(ty));
        let _ = write!(result_pointers, "::core::ptr::from_mut(results.result_{number}).cast(), ");
    }
    let [arguments, results] = [("Arguments", &argument_fields), ("Results", &result_fields)]
        .map(|(name, fields)| if fields.is_empty() { name.to_owned() } else { format!("{name}<'a>") });
    let (argument_type, result_type) = (arguments.replace("'a", "'_"), results.replace("'a", "'_"));
    let (argument_count, result_count) = (signature.parameters.len(), signature.results.len());
    let mut text = format!(
        r#"// Written by hlolift.

/// What a call reads.
#[allow(clippy::type_complexity)]
pub struct {arguments} {{
{argument_fields}}}

/// What a call fills.
#[allow(clippy::type_complexity)]
pub struct {results} {{
{result_fields}}}

/// Scratch memory for one call at a time.
#[repr(C, align(64))]
pub struct Arena(::core::mem::MaybeUninit<[u8; {arena_bytes}]>);

#[allow(dead_code)]
impl Arena {{
    /// An arena for a `static`, or for the stack if it is small.
    pub const UNINIT: Self = Self(::core::mem::MaybeUninit::uninit());
}}

/// Why the model cannot run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {{
    /// This CPU lacks instructions that the model was compiled for.
    UnsupportedCpu,
    /// A call returned this status.
    Status(i32),
}}

impl ::core::fmt::Display for Error {{
    fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {{
        match self {{
            Self::UnsupportedCpu => f.write_str("this CPU lacks instructions that `{name}` was compiled for"),
            Self::Status(status) => ::core::write!(f, "`{name}` failed with status {{status}}"),
        }}
    }}
}}

impl ::core::error::Error for Error {{}}

/// The compiled model, on a CPU that can run it, with an arena that it owns or borrows.
pub struct Model<A>(A);

unsafe extern "C" {{
    #[link_name = "{name}"]
    fn entry(args: *const *const u8, results: *const *mut u8, arena: *mut Arena, context: *mut u8) -> i32;
    #[link_name = "{name}_cpu_supported"]
    safe fn cpu_supported() -> i32;
}}

#[allow(dead_code, unused_variables)]
impl<A: ::core::borrow::BorrowMut<Arena>> Model<A> {{
    /// Checks the CPU, and takes the arena.
    pub fn with_arena(arena: A) -> ::core::result::Result<Self, Error> {{
        if cpu_supported() != 0 {{ Ok(Self(arena)) }} else {{ Err(Error::UnsupportedCpu) }}
    }}

    /// Runs the model on this thread. It never allocates.
    pub fn call(&mut self, arguments: {argument_type}, results: {result_type}) -> ::core::result::Result<(), Error> {{
        // SAFETY: a null context is valid.
        unsafe {{ self.enter(arguments, results, ::core::ptr::null_mut()) }}
    }}

    unsafe fn enter(&mut self, arguments: {argument_type}, results: {result_type}, context: *mut u8) -> ::core::result::Result<(), Error> {{
        let arguments: [*const u8; {argument_count}] = [{argument_pointers}];
        let results: [*mut u8; {result_count}] = [{result_pointers}];
        // SAFETY: the CPU is checked, each reference has the type of its array, and the borrows keep the results and
        // the arena apart from all else.
        match unsafe {{ entry(arguments.as_ptr(), results.as_ptr(), self.0.borrow_mut(), context) }} {{
            0 => Ok(()),
            status => Err(Error::Status(status)),
        }}
    }}
}}
"#
    );
    if features.allocation {
        text += r#"
#[allow(dead_code)]
impl Model<::std::boxed::Box<Arena>> {
    /// Checks the CPU, and allocates an arena.
    pub fn new() -> ::core::result::Result<Self, Error> {
        // SAFETY: an arena may hold anything.
        Self::with_arena(unsafe { ::std::boxed::Box::new_uninit().assume_init() })
    }
}
"#;
    }
    if features.threads {
        let _ = write!(
            text,
            r#"
#[allow(dead_code)]
impl<A: ::core::borrow::BorrowMut<Arena>> Model<A> {{
    /// Runs the model on a pool of threads, with the same results.
    pub fn call_on(&mut self, pool: &::hlolift_runtime::ThreadPool, arguments: {argument_type}, results: {result_type}) -> ::core::result::Result<(), Error> {{
        // SAFETY: the pool's context is valid while the pool is borrowed.
        unsafe {{ self.enter(arguments, results, pool.context().cast()) }}
    }}
}}
"#
        );
    }
    if !compiled.program.externals().is_empty() {
        text += "\n// The model calls into the runtime, which must be linked.\nuse ::hlolift_runtime as _;\n";
    }
    text
}
