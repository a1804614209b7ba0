//! The graph as a picture, in Graphviz's language or laid out here as SVG.
//!
//! A fusion, a loop, a branch or a call is a cluster that holds its functions. A function is drawn where it is first
//! used, and only named after that. A scalar constant is written into the instructions that use it.

mod dot;
mod svg;

use rustc_hash::FxHashSet;

pub use dot::draw_dot;
pub use svg::draw_svg;

use crate::{Body, Function, Instruction, Module, Op, Origin, Value, element_text};

/// One function. Its first nodes are its parameters, and its last is its results.
struct Picture {
    title: String,
    nodes: Vec<Node>,
}

struct Node {
    lines: Vec<String>,
    colour: &'static str,
    /// Earlier nodes.
    inputs: Vec<usize>,
    inner: Vec<Picture>,
}

/// Users' text, short and without control characters.
fn label(text: &str) -> String {
    let skipped = text.chars().count().saturating_sub(48);
    let kept = text
        .chars()
        .skip(skipped)
        .map(|c| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c });
    if skipped > 0 { "..." } else { "" }.chars().chain(kept).collect()
}

fn colour(op: &Op) -> &'static str {
    match op {
        Op::Constant(_) | Op::Iota { .. } => "#eeeeee",
        Op::Dot { .. } | Op::Matmul(_) | Op::Convolution { .. } => "#bbdefb",
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Cumulative { .. } | Op::Sort { .. } | Op::TopK { .. } => {
            "#e1bee7"
        }
        Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::ForEach { .. } => "#fff3d6",
        Op::Fusion { .. } => "#e3f1f1",
        Op::Extended(_) | Op::RuntimeCall(_) | Op::Effect { .. } => "#ffccbc",
        _ if op.is_elementwise() => "#ffffff",
        _ => "#dcedc8",
    }
}

/// The text of a scalar constant, or of the broadcast of one.
fn scalar_text(function: &Function, value: Value) -> Option<String> {
    match function.producer(value)? {
        Instruction { op: Op::Constant(literal), .. } if literal.ty().rank() == 0 => {
            Some(element_text(literal.ty().element, literal.bytes()))
        }
        Instruction { op: Op::Broadcast { shape, dimensions }, operands, .. }
            if dimensions.is_empty() && !shape.is_empty() =>
        {
            scalar_text(function, operands[0])
        }
        _ => None,
    }
}

fn picture(title: &str, function: &Function, names: &[Option<&str>], drawn: &mut FxHashSet<usize>) -> Picture {
    let mut nodes = Vec::new();
    for (position, &parameter) in function.parameters().iter().enumerate() {
        let name = names.get(position).copied().flatten().map_or(format!("parameter {position}"), label);
        nodes.push(Node {
            lines: vec![name, function.ty(parameter).to_string()],
            colour: "#ffe0b2",
            inputs: Vec::new(),
            inner: Vec::new(),
        });
    }
    let mut node_of = vec![None; function.instructions().len()];
    let reading = |node_of: &[Option<usize>], mut lines: Vec<String>, operands: &[Value], colour| {
        let mut inputs = Vec::new();
        for (position, &operand) in operands.iter().enumerate() {
            match function.origin(operand) {
                Origin::Parameter(node) => inputs.push(node),
                Origin::Instruction(at) => inputs.extend(node_of[at]),
            }
            lines.extend(
                scalar_text(function, operand)
                    .filter(|_| lines.len() < 6)
                    .map(|text| format!("operand {position} = {text}")),
            );
        }
        inputs.sort_unstable();
        inputs.dedup();
        Node { lines, colour, inputs, inner: Vec::new() }
    };
    for (position, Instruction { op, operands, results, .. }) in function.instructions().iter().enumerate() {
        if results.first().is_some_and(|&result| scalar_text(function, result).is_some()) {
            continue;
        }
        let mut lines = vec![op.name().to_owned()];
        lines.extend(results.iter().take(3).map(|&result| function.ty(result).to_string()));
        lines.extend((results.len() > 3).then(|| format!("and {} more", results.len() - 3)));
        let mut inner = Vec::new();
        for (index, body) in op.bodies().iter().enumerate() {
            match inner_title(op, index, body) {
                Some(title) if drawn.insert(body.address()) => inner.push(picture(&title, body, &[], drawn)),
                Some(title) => lines.push(format!("{title}, as drawn before")),
                None => lines[0] += &body.as_reorderable().map_or(String::new(), |op| format!(" ({})", op.name())),
            }
        }
        node_of[position] = Some(nodes.len());
        nodes.push(Node { inner, ..reading(&node_of, lines, operands, colour(op)) });
    }
    nodes.push(reading(&node_of, vec!["results".to_owned()], function.results(), "#ffe0b2"));
    Picture { title: label(title), nodes }
}

/// What a function is called in the picture, unless it is a function of scalars, which is not drawn.
fn inner_title(op: &Op, index: usize, body: &Body) -> Option<String> {
    match op {
        Op::While { .. } => Some(["condition", "body"][index].to_owned()),
        Op::Case(_) => Some(format!("branch {index}")),
        Op::Call(_) => Some(label(body.name())),
        Op::Fusion { .. } => Some("kernel".to_owned()),
        Op::ForEach { count, .. } => Some(format!("each of {count} tasks")),
        _ => None,
    }
}

fn whole(module: &Module) -> Picture {
    let names: Vec<_> = module.parameters.iter().map(|parameter| parameter.name.as_deref()).collect();
    picture(&module.name, &module.entry, &names, &mut FxHashSet::default())
}
