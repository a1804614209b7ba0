//! The safe Rust module around a compiled function, for `include!`.

use std::fmt::Write;
use std::sync::Arc;

use hlolift_frontend::{Effect, Recipient};

use super::parameter_words;
use super::sizes::{self, Axis};
use crate::compiled::Export;
use crate::{ArrayType, Compiled, ElementType, Signature};

/// What the module may use beside `core`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RustFeatures {
    pub threads: bool,
    pub allocation: bool,
}

const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";

/// The type of an array that has these types in the sizes: nested arrays, but a slice for all dimensions up to the last
/// that varies. Also the slice's length in each size. A type that Rust lacks is given as its bits, and a complex number
/// as its two parts.
fn rust_type(types: &[&ArrayType]) -> (String, Option<Vec<usize>>) {
    let ty = types[0];
    let element = match ty.element {
        ElementType::Pred => "bool".to_owned(),
        ElementType::F32 | ElementType::F64 => ty.element.name().to_owned(),
        element if element.is_complex() => format!("[{}; 2]", element.real()),
        element if element.is_signed() && element.is_core() => format!("i{}", element.bits()),
        element => format!("u{}", 8 * element.bytes()),
    };
    let varying = (0..ty.rank()).rfind(|&d| types.iter().any(|other| other.shape[d] != ty.shape[d]));
    let fixed = &ty.shape[varying.map_or(0, |d| d + 1)..];
    let nested = fixed.iter().rev().fold(element, |inner, size| format!("[{inner}; {size}]"));
    match varying {
        Some(d) => (format!("[{nested}]"), Some(types.iter().map(|ty| ty.shape[..=d].iter().product()).collect())),
        None => (nested, None),
    }
}

/// The arguments or the results.
#[derive(Default)]
struct Arrays {
    fields: String,
    pointers: String,
    /// Statements that refuse a slice whose length is not the size's.
    checks: String,
}

impl Arrays {
    fn add(&mut self, field: &str, is_result: bool, types: &[&ArrayType]) {
        let (owner, borrow, pointer) = if is_result { ("results", "mut ", "mut") } else { ("arguments", "", "ref") };
        let ((ty, lengths), mut listed) =
            (rust_type(types), types.iter().map(|ty| format!("`{ty}`")).collect::<Vec<_>>());
        listed.dedup();
        let _ = writeln!(self.fields, "    /// {}\n    pub {field}: &'a {borrow}{ty},", listed.join(", "));
        let _ = write!(self.pointers, "::core::ptr::from_{pointer}({owner}.{field}).cast(), ");
        self.checks.extend(lengths.map(|lengths| {
            format!("        if {owner}.{field}.len() != {lengths:?}[size.0] {{\n            return Err(Error::Length(\"{field}\"));\n        }}\n")
        }));
    }

    /// The struct's name with this lifetime, unless it is empty.
    fn type_name(&self, name: &str, lifetime: &str) -> String {
        if self.fields.is_empty() { name.to_owned() } else { format!("{name}<{lifetime}>") }
    }
}

/// The type that picks one of several sizes.
fn size_type(signatures: &[Signature]) -> String {
    let (axes, count) = (sizes::axes(signatures), signatures.len());
    let all: String = sizes::smallest_first(signatures).iter().map(|size| format!("Self({size}), ")).collect();
    let parameters: String = axes.iter().map(|axis| format!("{}: usize, ", axis.word)).collect();
    let [exact, at_least] = ["==", ">="].map(|comparison| {
        axes.iter().map(|axis| format!("size.{0}() {comparison} {0}", axis.word)).collect::<Vec<_>>().join(" && ")
    });
    let length = |Axis { word, lengths }: &Axis| {
        format!(
            "\n    /// Its length along that dimension.\n    pub fn {word}(self) -> usize {{\n        {lengths:?}[self.0]\n    }}\n"
        )
    };
    let lengths: String = axes.iter().map(length).collect();
    format!(
        r#"
/// One of the sizes that the model is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(usize);

#[allow(dead_code, clippy::too_many_arguments)]
impl Size {{
    /// The smallest comes first.
    pub const ALL: [Self; {count}] = [{all}];

    /// The size with just these lengths.
    pub fn pick({parameters}) -> ::core::option::Option<Self> {{
        Self::ALL.into_iter().find(|size| {exact})
    }}

    /// The smallest size with at least these lengths. The caller pads the arrays to it.
    pub fn pick_at_least({parameters}) -> ::core::option::Option<Self> {{
        Self::ALL.into_iter().find(|size| {at_least})
    }}
{lengths}}}
"#
    )
}

/// `call` and its kin, which take the arrays as `parameters` declares them and pass them on as `passed` names them.
fn calls(features: RustFeatures, has_requests: bool, parameters: &str, passed: &str) -> String {
    let mut text = String::new();
    let pool = (
        "_on",
        "on a pool of threads, with the same results",
        "pool: &::hlolift_runtime::ThreadPool, ",
        "pool.context()",
    );
    let places = [("", "on this thread", "", "::core::ptr::null_mut::<u8>()")]
        .into_iter()
        .chain(features.threads.then_some(pool));
    for (suffix, place, pool, context) in places {
        let _ = write!(
            text,
            r#"
    /// Runs the model {place}. It never allocates.
    pub fn call{suffix}(&mut self, {pool}{parameters}) -> ::core::result::Result<(), Error> {{
        // SAFETY: the context is null, or that of a pool that is borrowed.
        unsafe {{ self.enter({passed}, {context}.cast()) }}
    }}
"#
        );
        if has_requests {
            let _ = write!(
                text,
                r#"
    /// As `call{suffix}`, with a handler for the model's requests. It returns 0, or a status that stops the model.
    pub fn call{suffix}_with(&mut self, {pool}handler: &mut dyn FnMut(::hlolift_runtime::Request<'_>) -> i32, {parameters}) -> ::core::result::Result<(), Error> {{
        let handling = ::hlolift_runtime::Handling::new({context}.cast(), handler);
        // SAFETY: the context lives through the call, as does any pool inside it.
        unsafe {{ self.enter({passed}, handling.context().cast()) }}
    }}
"#
            );
        }
    }
    text
}

/// A word as a field's or a module's name. No other word starts or ends with an underscore.
fn identifier(mut word: String) -> String {
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        word.insert(0, '_');
    } else if KEYWORDS.split_whitespace().any(|keyword| keyword == word) {
        word.push('_');
    }
    word
}

/// The module for an object whose symbols start with `prefix`. Several programs are modules inside it.
pub(crate) fn rust_module(compiled: &Compiled, prefix: &str, features: RustFeatures) -> String {
    let exports = compiled.exports(Some(prefix));
    let is_request = |effect: &Arc<Effect>| !matches!(effect.recipient, Recipient::Function(_));
    let has_requests = crate::graph::effects(&compiled.graph.modules).iter().any(is_request);
    let mut text = shared(compiled, prefix, exports.iter().any(|export| export.signatures.len() > 1));
    for export in &exports {
        let items = program(export, features, has_requests);
        if compiled.graph.programs.is_empty() {
            text += &items;
        } else {
            let (name, module) = (&export.name, identifier(export.name.to_ascii_lowercase()));
            let _ = write!(
                text,
                "\n/// The program `{name}`.\npub mod {module} {{\nuse super::{{Arena, Error, cpu_supported}};\n{items}}}\n"
            );
        }
    }
    if compiled.program.external.is_some() {
        text += &external_weights(prefix);
    }
    if compiled.needs_linalg() {
        text += "\n// The model calls into the runtime, which must be linked.\nuse ::hlolift_runtime as _;\n";
    }
    text
}

fn external_weights(prefix: &str) -> String {
    format!(
        r#"
/// Checks the file of weights, mapped or read, and keeps it for all later calls. It must be aligned to 16 bytes. A file
/// that is cut short or is another model's is refused.
///
/// # Safety
/// The bytes after its header must not have been changed, and no call of the model may be running.
pub unsafe fn set_weights(file: &'static [u8]) -> ::core::result::Result<(), Error> {{
    unsafe extern "C" {{
        #[link_name = "{prefix}_set_weights"]
        fn set(file: *const u8, bytes: usize) -> i32;
    }}
    // SAFETY: it reads only the slice, which lives for ever.
    match unsafe {{ set(file.as_ptr(), file.len()) }} {{
        0 => Ok(()),
        status => Err(Error::Status(status)),
    }}
}}
"#
    )
}

/// What all programs of an object have in common.
fn shared(compiled: &Compiled, prefix: &str, has_sizes: bool) -> String {
    let (name, arena_bytes) = (compiled.name(), compiled.arena_bytes());
    let if_sizes = |text: &'static str| if has_sizes { text } else { "" };
    let length_error =
        if_sizes("    /// The slice of this name has another length than the size's.\n    Length(&'static str),\n");
    let length_message = if_sizes(
        "            Self::Length(name) => ::core::write!(f, \"the length of `{name}` is not the size's\"),\n",
    );
    format!(
        r#"// Written by hlolift.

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
{length_error}}}

impl ::core::fmt::Display for Error {{
    fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {{
        match self {{
            Self::UnsupportedCpu => f.write_str("this CPU lacks instructions that `{name}` was compiled for"),
            Self::Status(status) => ::core::write!(f, "`{name}` failed with status {{status}}"),
{length_message}        }}
    }}
}}

impl ::core::error::Error for Error {{}}

unsafe extern "C" {{
    #[link_name = "{prefix}_cpu_supported"]
    safe fn cpu_supported() -> i32;
}}
"#
    )
}

/// The types and the calls of one program.
fn program(Export { signatures, symbols, .. }: &Export, features: RustFeatures, has_requests: bool) -> String {
    let (mut arguments, mut results) = (Arrays::default(), Arrays::default());
    for (position, field) in parameter_words(&signatures[0]).into_iter().map(identifier).enumerate() {
        arguments.add(&field, false, &signatures.iter().map(|size| &size.parameters[position].ty).collect::<Vec<_>>());
    }
    let (argument_count, result_count) = (signatures[0].parameters.len(), signatures[0].results.len());
    for number in 0..result_count {
        let types: Vec<_> = signatures.iter().map(|size| &size.results[number]).collect();
        results.add(&format!("result_{number}"), true, &types);
    }
    let has_sizes = signatures.len() > 1;
    let if_sizes = |text: &'static str| if has_sizes { text } else { "" };
    let (mut declarations, mut entries) = (String::new(), String::new());
    for (size, symbol) in symbols.iter().enumerate() {
        let _ = writeln!(
            declarations,
            "    #[link_name = \"{symbol}\"]\n    fn entry{size}(args: *const *const u8, results: *const *mut u8, arena: *mut Arena, context: *mut u8) -> i32;"
        );
        let _ = write!(entries, "entry{size}, ");
    }
    let entry = if has_sizes { format!("[{entries}][size.0]") } else { "entry0".to_owned() };
    let parameters = format!(
        "{}arguments: {}, results: {}",
        if_sizes("size: Size, "),
        arguments.type_name("Arguments", "'_"),
        results.type_name("Results", "'_")
    );
    let calls = calls(features, has_requests, &parameters, &format!("{}arguments, results", if_sizes("size, ")));
    let (argument_type, result_type) = (arguments.type_name("Arguments", "'a"), results.type_name("Results", "'a"));
    let Arrays { fields: argument_fields, pointers: argument_pointers, checks: argument_checks } = arguments;
    let Arrays { fields: result_fields, pointers: result_pointers, checks: result_checks } = results;
    let mut text = format!(
        r#"
/// What a call reads.
#[allow(clippy::type_complexity)]
pub struct {argument_type} {{
{argument_fields}}}

/// What a call fills.
#[allow(clippy::type_complexity)]
pub struct {result_type} {{
{result_fields}}}

/// The compiled model, on a CPU that can run it, with an arena that it owns or borrows.
pub struct Model<A>(A);

unsafe extern "C" {{
{declarations}}}

#[allow(dead_code, unused_variables)]
impl<A: ::core::borrow::BorrowMut<Arena>> Model<A> {{
    /// Checks the CPU, and takes the arena.
    pub fn with_arena(arena: A) -> ::core::result::Result<Self, Error> {{
        if cpu_supported() != 0 {{ Ok(Self(arena)) }} else {{ Err(Error::UnsupportedCpu) }}
    }}
{calls}
    unsafe fn enter(&mut self, {parameters}, context: *mut u8) -> ::core::result::Result<(), Error> {{
{argument_checks}{result_checks}        let arguments: [*const u8; {argument_count}] = [{argument_pointers}];
        let results: [*mut u8; {result_count}] = [{result_pointers}];
        // SAFETY: the CPU is checked, each reference has the type and the length of its array, and the borrows keep
        // the results and the arena apart from all else.
        match unsafe {{ {entry}(arguments.as_ptr(), results.as_ptr(), self.0.borrow_mut(), context) }} {{
            0 => Ok(()),
            status => Err(Error::Status(status)),
        }}
    }}
}}
"#
    );
    text.extend(has_sizes.then(|| size_type(signatures)));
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
    text
}
