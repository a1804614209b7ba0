//! A program's trees as structs, their tables, and the calls that take them.

use std::fmt::Write;

use super::{c_string, c_type};
use crate::bindings::interface::{Initial, Interface, Node, Side, Tree};
use crate::bindings::names::is_reserved;
use crate::compiled::Export;

/// What common headers and compilers define as macros in lower case.
const MACROS: &str = "complex errno far i386 imaginary interface linux near noreturn small stderr stdin stdout unix";

/// A word as a member's name. No word starts or ends with an underscore.
fn member(word: &str) -> String {
    // In C++ a member would hide a type such as `uint8_t` from the later ones.
    let is_type = word.ends_with("_t") && word.trim_start_matches('u').starts_with("int");
    match word {
        _ if word.starts_with(|c: char| c.is_ascii_digit()) => format!("_{word}"),
        _ if is_reserved(word) || is_type || MACROS.split(' ').any(|name| name == word) => format!("{word}_"),
        _ => word.to_owned(),
    }
}

/// The members of a struct. `declare` gets an array's position and its name.
fn members(tree: &Tree, depth: usize, declare: &dyn Fn(usize, &str) -> String) -> String {
    let indent = "    ".repeat(depth);
    let line = |(word, node): &(String, Node)| match node {
        &Node::Array(position) => format!("{indent}{}\n", declare(position, &member(word))),
        Node::Struct(inner) => {
            format!("{indent}struct {{\n{}{indent}}} {};\n", members(inner, depth + 1, declare), member(word))
        }
    };
    if tree.0.is_empty() { format!("{indent}char unused;\n") } else { tree.0.iter().map(line).collect() }
}

/// The table of each size, or the one of the state, and the shapes that they point to.
fn tables(Export { name, signatures, symbols, .. }: &Export, interface: &Interface) -> String {
    let (mut text, mut shapes, mut count) = (String::new(), String::new(), 0);
    let structs = interface.ways_to_call().flat_map(|is_step| interface.pointer_structs(is_step));
    let of_sizes = structs.flat_map(|each| symbols.iter().zip(*signatures).map(move |size| (each, size)));
    let state = interface.has_state().then_some((("state", Side::Arguments, &interface.state), (name, &signatures[0])));
    for ((kind, side, tree), (symbol, signature)) in of_sizes.chain(state) {
        let _ = writeln!(text, "static const hlolift_array {symbol}_{}_table[] = {{", kind.trim_end_matches('s'));
        for (position, way) in tree.arrays(member) {
            let (key, ty) = (c_string(&side.name(signature, position)), side.ty(signature, position));
            let (element, rank, bytes) = (ty.element, ty.rank(), ty.bytes());
            let _ = writeln!(
                text,
                "    {{{key}, \"{element}\", {rank}, {name}_shapes + {count}, {bytes}, {position}, offsetof({name}_{kind}, {way})}},"
            );
            shapes.extend(ty.shape.iter().map(|size| format!("{size}, ")));
            count += rank;
        }
        text += "    {NULL, NULL, 0, NULL, 0, 0, 0},\n};\n";
    }
    format!("\nstatic const size_t {name}_shapes[] = {{{shapes}0}};\n{text}")
}

/// The state's type, which may be that of an earlier program, and the function that sets it to its initial value.
fn state(export: &Export, interface: &Interface, owner: &str) -> String {
    let Export { name, initial_symbol, signatures, .. } = export;
    let declare = |position: usize, member: &str| {
        let ty = &signatures[0].parameters[position].ty;
        let sizes = ty.shape.iter().chain(ty.element.is_complex().then_some(&2));
        let result = signatures[0].parameters[position].alias.expect("state has a result");
        let sizes: String = sizes.map(|size| format!("[{size}]")).collect();
        format!("{} {member}{sizes}; /* {ty}, from result {result} */", c_type(ty.element))
    };
    let definition = match owner == name {
        true => format!("struct {name}_state {{\n{}}}", members(&interface.state, 1, &declare)),
        false => format!("{owner}_state"),
    };
    let copy = |Initial { way, offset, bytes }: &Initial| {
        let length = bytes.len();
        format!(
            "    for (size_t i = 0; i < {length}; i++) ((unsigned char *)&state->{way})[i] = {initial_symbol}[{offset} + i];\n"
        )
    };
    let copies: String = interface.initial(member).iter().map(copy).collect();
    let values =
        if copies.is_empty() { String::new() } else { format!("extern const unsigned char {initial_symbol}[];\n") };
    format!(
        r#"
/* What a step updates in place. */
typedef {definition} {name}_state;

{values}static inline void {name}_state_init({name}_state *state) {{
    for (size_t i = 0; i < sizeof *state; i++) ((unsigned char *)state)[i] = 0;
{copies}}}
"#
    )
}

fn call(export: &Export, interface: &Interface, is_step: bool) -> String {
    let (name, [(given, ..), (filled, ..)]) = (&export.name, interface.pointer_structs(is_step));
    let address = |variable: &str, way: &str, _| {
        format!("{}{name}_{variable}_->{way}", if variable == "state" { "&" } else { "" })
    };
    let lists = interface.addresses(is_step, member, &format!("{name}_arena"), address);
    let [arguments, results] = lists.map(|list| list.iter().map(|address| format!("{address}, ")).collect::<String>());
    let (size, function) = match export.signatures.len() {
        1 => (String::new(), name.as_str()),
        _ => (format!("const {name}_size *size, "), "size->call"),
    };
    let (verb, state, summary) = match is_step {
        true => (
            "step",
            format!("{name}_state *{name}_state_, "),
            "The call that updates the state in place, on its other arrays",
        ),
        false => ("run", String::new(), "The call on structs"),
    };
    let upper = name.to_ascii_uppercase();
    // Each parameter starts with the function's name, so that none can hide it.
    format!(
        r#"
/* {summary}. A struct without arrays may be NULL. */
static inline int32_t {name}_{verb}({size}{state}const {name}_{given} *{name}_{given}_, const {name}_{filled} *{name}_{filled}_,
                                    void *{name}_arena, hlolift_context *{name}_context) {{
    const void *const {name}_in[] = {{{arguments}NULL}};
    void *const {name}_out[] = {{{results}NULL}};
    (void){name}_{given}_, (void){name}_{filled}_;
    for (int i = 0; i != {upper}_ARG_COUNT; i++) if (!{name}_in[i]) return HLOLIFT_MISSING_ARRAY;
    for (int i = 0; i != {upper}_RESULT_COUNT; i++) if (!{name}_out[i]) return HLOLIFT_MISSING_ARRAY;
    return {function}({name}_in, {name}_out, {name}_arena, {name}_context);
}}
"#
    )
}

/// `owner` is the first program with the same state.
pub fn declarations(export: &Export, interface: &Interface, owner: &str) -> String {
    let (name, mut text) = (&export.name, String::new());
    text.extend(interface.has_state().then(|| state(export, interface, owner)));
    for is_step in interface.ways_to_call() {
        for (kind, side, tree) in interface.pointer_structs(is_step) {
            let declare = |position: usize, member: &str| {
                let mut types: Vec<_> =
                    export.signatures.iter().map(|size| side.ty(size, position).to_string()).collect();
                types.dedup();
                let element = c_type(side.ty(&export.signatures[0], position).element);
                let constant = if side == Side::Arguments { "const " } else { "" };
                format!("{constant}{element} *{member}; /* {} */", types.join(", "))
            };
            let _ =
                writeln!(text, "\ntypedef struct {name}_{kind} {{\n{}}} {name}_{kind};", members(tree, 1, &declare));
        }
        text += &call(export, interface, is_step);
    }
    text + &tables(export, interface)
}
