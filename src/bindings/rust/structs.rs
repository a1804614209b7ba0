//! A program's trees as structs, and their tables.

use std::collections::HashSet;
use std::fmt::Write;

use super::{RustFeatures, identifier};
use crate::bindings::interface::{Initial, Interface, Node, Side, Tree};
use crate::compiled::Export;
use crate::{ArrayType, ElementType, Signature};

/// The type of an array that has these types in the sizes: nested arrays, but a slice for all dimensions up to the last
/// that varies. Also the slice's length in each size. A type that Rust lacks is given as its bits, and a complex number
/// as its two parts.
fn rust_type(types: &[ArrayType]) -> (String, Option<Vec<usize>>) {
    let ty = &types[0];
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

fn types(interface: &Interface<'_>, side: Side, position: usize) -> Vec<ArrayType> {
    interface.signatures.iter().map(|size| side.ty(size, position).clone()).collect()
}

/// The structs of one module.
pub struct Structs<'i> {
    interface: &'i Interface<'i>,
    names: HashSet<String>,
    pub text: String,
}

/// A word as part of a type's name.
fn capitalised(word: &str) -> String {
    word.split('_').map(|part| part[..1].to_ascii_uppercase() + &part[1..]).collect()
}

/// The type of a struct of references, with this lifetime unless it is empty.
pub fn type_name(kind: &str, tree: &Tree, lifetime: &str) -> String {
    if tree.0.is_empty() { capitalised(kind) } else { format!("{}<{lifetime}>", capitalised(kind)) }
}

impl<'i> Structs<'i> {
    pub fn new(interface: &'i Interface<'i>) -> Self {
        Structs { interface, names: HashSet::new(), text: String::new() }
    }

    /// Declares a struct, and one for each tree in it, whose name is this one's and then its own. Without a `side` it
    /// holds its arrays, and with one it borrows them.
    fn declare(&mut self, name: &str, summary: &str, tree: &Tree, side: Option<Side>) {
        let (lifetime, mut fields) = (if side.is_some() && !tree.0.is_empty() { "<'a>" } else { "" }, String::new());
        for (word, node) in &tree.0 {
            let (comment, ty) = match node {
                &Node::Array(position) => {
                    let types = types(self.interface, side.unwrap_or(Side::Arguments), position);
                    let mut listed: Vec<_> = types.iter().map(|ty| format!("`{ty}`")).collect();
                    listed.dedup();
                    let borrow = side.map_or("", |side| if side == Side::Results { "&'a mut " } else { "&'a " });
                    (listed.join(", "), format!("{borrow}{}", rust_type(&types).0))
                }
                Node::Struct(inner) => {
                    let mut own = format!("{name}{}", capitalised(word));
                    while !self.names.insert(own.clone()) {
                        own += "Too";
                    }
                    self.declare(&own, &format!("A part of [`{name}`]."), inner, side);
                    ("A tree of arrays.".to_owned(), own + lifetime)
                }
            };
            let _ = writeln!(fields, "    /// {comment}\n    pub {}: {ty},", identifier(word));
        }
        let traits = if side.is_none() { "#[derive(Clone, Debug, PartialEq)]\n#[repr(C)]\n" } else { "" };
        let _ = write!(
            self.text,
            "\n/// {summary}\n#[allow(dead_code, clippy::type_complexity)]\n{traits}pub struct {name}{lifetime} {{\n{fields}}}\n"
        );
    }

    fn rows(signature: &Signature, side: Side, tree: &Tree) -> String {
        let row = |(position, _)| {
            let (name, ty) = (side.name(signature, position), side.ty(signature, position));
            let (name, element, shape, bytes) = (name.escape_default(), ty.element, &ty.shape[..], ty.bytes());
            format!(
                "    ArrayInfo {{ name: \"{name}\", element: \"{element}\", shape: &{shape:?}, bytes: {bytes} }},\n"
            )
        };
        format!("&[\n{}]", tree.arrays(identifier).into_iter().map(row).collect::<String>())
    }

    /// A struct of references, with its table.
    pub fn references(&mut self, kind: &str, side: Side, tree: &Tree) {
        let summary = match kind {
            "arguments" => "What a call reads.",
            "results" => "What a call fills.",
            "inputs" => "What a step reads, beside its state.",
            _ => "What a step fills, beside its state.",
        };
        self.declare(&capitalised(kind), summary, tree, Some(side));
        let tables: Vec<_> = self.interface.signatures.iter().map(|size| Self::rows(size, side, tree)).collect();
        let table = match &tables[..] {
            [only] => format!("pub const ARRAYS: &'static [ArrayInfo] = {only};"),
            _ => format!(
                "pub fn arrays(size: Size) -> &'static [ArrayInfo] {{\nconst ALL: &[&[ArrayInfo]] = &[{}];\nALL[size.0]\n}}",
                tables.join(", ")
            ),
        };
        let _ = write!(
            self.text,
            "\n#[allow(dead_code)]\nimpl {} {{\n/// Its arrays, in the order of its fields.\n{table}\n}}\n",
            type_name(kind, tree, "'_")
        );
    }

    /// Statements that refuse a slice in such a struct whose length is not the size's.
    pub fn checks(&self, variable: &str, side: Side, tree: &Tree) -> String {
        let check = |(position, way): (usize, String)| {
            let lengths = rust_type(&types(self.interface, side, position)).1?;
            Some(format!(
                "        if {variable}.{way}.len() != {lengths:?}[size.0] {{\n            return Err(Error::Length(\"{way}\"));\n        }}\n"
            ))
        };
        tree.arrays(identifier).into_iter().filter_map(check).collect()
    }

    pub fn state(&mut self, export: &Export, features: RustFeatures) {
        let (interface, symbol) = (self.interface, &export.initial_symbol);
        self.declare("State", "What a step updates in place.", &interface.state, None);
        let (table, arrays) =
            (Self::rows(&export.signatures[0], Side::Arguments, &interface.state), interface.state.arrays(identifier));
        let bytes: String = arrays.iter().map(|(_, way)| format!("bytes(&self.{way}), ")).collect();
        let copy = |Initial { way, offset, bytes }: &Initial| {
            let length = bytes.len();
            format!(
                "            (&raw mut self.{way}).cast::<u8>().copy_from((&raw const VALUES).cast::<u8>().add({offset}), {length});\n"
            )
        };
        let copies: String = interface.initial(identifier).iter().map(copy).collect();
        let boxed = if !features.allocation {
            ""
        } else {
            r#"
    /// The initial state. It is never on the stack, however large it is.
    pub fn new() -> ::std::boxed::Box<Self> {
        // SAFETY: zeros are valid for all of its fields.
        let mut state: ::std::boxed::Box<Self> = unsafe { ::std::boxed::Box::new_zeroed().assume_init() };
        state.reset();
        state
    }
"#
        };
        let (count, length) = (arrays.len(), interface.initial_values().len());
        let _ = write!(
            self.text,
            r#"
#[allow(dead_code)]
impl State {{
    /// Its arrays, in the order of its fields.
    pub const ARRAYS: &'static [ArrayInfo] = {table};

    /// All zeros, for a `static` or for the stack. `reset` gives it its initial value.
    // SAFETY: zeros are valid for all of its fields.
    pub const ZERO: Self = unsafe {{ ::core::mem::zeroed() }};
{boxed}
    /// Sets it to its initial value.
    pub fn reset(&mut self) {{
        unsafe extern "C" {{
            #[link_name = "{symbol}"]
            static VALUES: [u8; {length}];
        }}
        // SAFETY: zeros are valid for all of its fields, and each copy is of the start of a valid value for one.
        unsafe {{
            ::core::ptr::from_mut(self).write_bytes(0, 1);
{copies}        }}
    }}

    /// The bytes of each of [`Self::ARRAYS`].
    pub fn bytes(&self) -> [&[u8]; {count}] {{
        fn bytes<T>(array: &T) -> &[u8] {{
            // SAFETY: an array of numbers has no padding.
            unsafe {{ ::core::slice::from_raw_parts(::core::ptr::from_ref(array).cast(), ::core::mem::size_of::<T>()) }}
        }}
        [{bytes}]
    }}
}}
"#
        );
    }
}
