//! The safe Rust module around a compiled function, for `include!`.

mod structs;

use std::fmt::Write;
use std::sync::Arc;

use hlolift_frontend::{Effect, Recipient};

use super::interface::{Interface, Side};
use super::sizes::{self, Axis};
use crate::compiled::Export;
use crate::{Compiled, Signature, status};
use structs::{Structs, type_name};

/// What the module may use beside `core`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RustFeatures {
    pub threads: bool,
    pub allocation: bool,
}

const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";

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

/// `call` or `step`, and their kin. They take the arrays as `parameters` declares them, and pass them on to `enter_VERB` as
/// `passed` names them.
fn calls(features: RustFeatures, has_requests: bool, verb: &str, parameters: &str, passed: &str) -> String {
    let (mut text, what) =
        (String::new(), if verb == "step" { "Updates the state in place" } else { "Runs the model" });
    let alone = ("", "on this thread", "", "", "::core::ptr::null_mut::<u8>()");
    let host = (
        "_using",
        "on the host's own threads, with the same results",
        "threads: &dyn Threads, ",
        "let host = Host::new(threads);\n        ",
        "::core::ptr::from_ref(&host).cast_mut()",
    );
    let pool = (
        "_on",
        "on a pool of threads, with the same results",
        "pool: &::hlolift_runtime::ThreadPool, ",
        "",
        "pool.context()",
    );
    for (suffix, place, threads, start, context) in [alone, host].into_iter().chain(features.threads.then_some(pool)) {
        let _ = write!(
            text,
            r#"
    /// {what} {place}. It never allocates.
    pub fn {verb}{suffix}(&mut self, {threads}{parameters}) -> ::core::result::Result<(), Error> {{
        {start}// SAFETY: the context is null, or that of threads that are borrowed.
        unsafe {{ self.enter_{verb}({passed}, {context}.cast()) }}
    }}
"#
        );
        if has_requests {
            let _ = write!(
                text,
                r#"
    /// As `{verb}{suffix}`, with a handler for the model's requests. It returns 0, or a status that stops the model.
    pub fn {verb}{suffix}_with(&mut self, {threads}handler: &mut dyn FnMut(::hlolift_runtime::Request<'_>) -> i32, {parameters}) -> ::core::result::Result<(), Error> {{
        {start}let handling = ::hlolift_runtime::Handling::new({context}.cast(), handler);
        // SAFETY: the context lives through the call, as do any threads inside it.
        unsafe {{ self.enter_{verb}({passed}, handling.context().cast()) }}
    }}
"#
            );
        }
    }
    text
}

/// A word as a field's or a module's name. No other word starts or ends with an underscore.
fn identifier(word: &str) -> String {
    let mut word = word.to_owned();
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
    for (export, interface, owner) in Interface::of_all(&exports) {
        let items = program(export, &interface, owner, features, has_requests);
        if compiled.graph.programs.is_empty() {
            text += &items;
        } else {
            let (name, module) = (&export.name, identifier(&export.name.to_ascii_lowercase()));
            let _ = write!(
                text,
                "\n/// The program `{name}`.\npub mod {module} {{\nuse super::{{Arena, ArrayInfo, Error, Host, Threads, cpu_supported, failed_call}};\n{items}}}\n"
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
    let (stack_bytes, host) = (compiled.stack_bytes(), include_str!("shared.rs.in"));
    let calls: String = compiled.calls_out().iter().map(|call| format!("\"{}\", ", call.escape_default())).collect();
    let (lowest, highest) = status::OWN.into_inner();
    format!(
        r#"// Written by hlolift.

/// The stack of a thread that calls the model or runs its tasks. Your own frames and handlers are extra.
#[allow(dead_code)]
pub const STACK_BYTES: usize = {stack_bytes};

/// Where the model calls out.
pub const CALLS_OUT: &[&str] = &[{calls}];

/// # Safety
/// A call with this arena has just returned this status.
unsafe fn failed_call(status: i32, arena: *const Arena) -> ::core::option::Option<&'static str> {{
    let has_number = !CALLS_OUT.is_empty() && status != 0 && !({lowest}..={highest}).contains(&status);
    // SAFETY: a call out that stops the model leaves its number there.
    CALLS_OUT.get(has_number.then(|| unsafe {{ arena.cast::<u32>().read() }})? as usize).copied()
}}

{host}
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

/// The types and the calls of one program. `owner` is the first program with the same state.
fn program(
    export: &Export,
    interface: &Interface,
    owner: &Export,
    features: RustFeatures,
    has_requests: bool,
) -> String {
    let Export { signatures, symbols, .. } = export;
    let (has_sizes, mut structs, mut methods) = (signatures.len() > 1, Structs::new(interface), String::new());
    let (mut declarations, mut entries) = (String::new(), String::new());
    for (size, symbol) in symbols.iter().enumerate() {
        let _ = writeln!(
            declarations,
            "    #[link_name = \"{symbol}\"]\n    fn entry{size}(args: *const *const u8, results: *const *mut u8, arena: *mut Arena, context: *mut u8) -> i32;"
        );
        let _ = write!(entries, "entry{size}, ");
    }
    let entry = if has_sizes { format!("[{entries}][size.0]") } else { "entry0".to_owned() };
    if owner.name != export.name {
        let _ = writeln!(structs.text, "pub use super::{}::State;", identifier(&owner.name.to_ascii_lowercase()));
    } else if interface.has_state() {
        structs.state(export, features);
    }
    for is_step in interface.ways_to_call() {
        let (verb, mut checks) = (if is_step { "step" } else { "call" }, String::new());
        let mut parameters: Vec<_> = has_sizes.then(|| ("size", "Size".to_owned())).into_iter().collect();
        parameters.extend(is_step.then(|| ("state", "&mut State".to_owned())));
        for (kind, side, tree) in interface.pointer_structs(is_step) {
            structs.references(kind, side, tree);
            checks += &structs.checks(kind, side, tree);
            parameters.push((kind, type_name(kind, tree, "'_")));
        }
        let passed = parameters.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let parameters = parameters.iter().map(|(name, ty)| format!("{name}: {ty}")).collect::<Vec<_>>().join(", ");
        let address = |variable: &str, way: &str, side| match (variable, side) {
            ("state", _) => format!("(&raw mut (*state).{way}).cast::<u8>()"),
            (_, Side::Arguments) => format!("::core::ptr::from_ref({variable}.{way}).cast()"),
            (_, Side::Results) => format!("::core::ptr::from_mut({variable}.{way}).cast()"),
        };
        let [read, written] = interface.addresses(is_step, identifier, "arena.cast::<u8>()", address);
        let (reads, writes, read, written) = (read.len(), written.len(), read.join(", "), written.join(", "));
        let state = if is_step { "        let state = ::core::ptr::from_mut(state);\n" } else { "" };
        methods += &calls(features, has_requests, verb, &parameters, &passed);
        let _ = write!(
            methods,
            r#"
    unsafe fn enter_{verb}(&mut self, {parameters}, context: *mut u8) -> ::core::result::Result<(), Error> {{
        self.1 = None;
{checks}{state}        let arena = ::core::ptr::from_mut::<Arena>(self.0.borrow_mut());
        // SAFETY: the CPU is checked, and each reference has the type and the length of its array. The borrows keep the
        // results and the arena apart from all else, but for the state, whose arrays the code updates in place.
        unsafe {{
            let read: [*const u8; {reads}] = [{read}];
            let written: [*mut u8; {writes}] = [{written}];
            let status = {entry}(read.as_ptr(), written.as_ptr(), arena, context);
            self.1 = failed_call(status, arena);
            if status == 0 {{ Ok(()) }} else {{ Err(Error::Status(status)) }}
        }}
    }}
"#
        );
    }
    let mut text = structs.text;
    let _ = write!(
        text,
        r#"
/// The compiled model, on a CPU that can run it, with an arena that it owns or borrows.
pub struct Model<A>(A, ::core::option::Option<&'static str>);

unsafe extern "C" {{
{declarations}}}

#[allow(dead_code, unused_variables, clippy::too_many_arguments)]
impl<A: ::core::borrow::BorrowMut<Arena>> Model<A> {{
    /// Checks the CPU, and takes the arena.
    pub fn with_arena(arena: A) -> ::core::result::Result<Self, Error> {{
        if cpu_supported() != 0 {{ Ok(Self(arena, None)) }} else {{ Err(Error::UnsupportedCpu) }}
    }}

    /// Which of `CALLS_OUT` stopped the last call, if one did.
    pub fn failed_call(&self) -> ::core::option::Option<&'static str> {{
        self.1
    }}
{methods}}}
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
