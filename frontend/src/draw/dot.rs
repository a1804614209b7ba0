//! A picture in Graphviz's language.

use std::fmt::Write;

use super::{Picture, whole};
use crate::Module;

/// The module for Graphviz's `dot`.
pub fn draw_dot(module: &Module) -> String {
    let picture = whole(module);
    let mut text =
        format!("digraph program {{\nlabel={};\ncompound=true;\n", quoted(std::slice::from_ref(&picture.title)));
    text += "node [shape=box, style=\"filled,rounded\", fontname=monospace, fontsize=10];\n";
    write_nodes(&mut text, &picture, &mut 0);
    text + "}\n"
}

fn quoted(lines: &[String]) -> String {
    let escaped: Vec<_> =
        lines.iter().map(|line| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")).collect();
    format!("\"{}\"", escaped.join("\\n"))
}

/// Writes a function, and returns the number of its node of results.
fn write_nodes(text: &mut String, picture: &Picture, count: &mut usize) -> usize {
    let first = *count;
    *count += picture.nodes.len();
    for (id, node) in (first..).zip(&picture.nodes) {
        let declaration = format!("n{id} [label={}, fillcolor=\"{}\"];\n", quoted(&node.lines), node.colour);
        // Operands point at the cluster, and its functions' results at the node that stands for its own.
        let (mut head, mut attributes) = (id, String::new());
        if node.inner.is_empty() {
            *text += &declaration;
        } else {
            (head, attributes) = (*count, format!(" [lhead=cluster_{id}]"));
            let _ = write!(
                text,
                "subgraph cluster_{id} {{\nlabel={};\nbgcolor=\"{}\";\n{declaration}",
                quoted(&node.lines[..1]),
                node.colour
            );
            for (index, inner) in node.inner.iter().enumerate() {
                let _ = writeln!(
                    text,
                    "subgraph cluster_{id}_{index} {{\nlabel={};",
                    quoted(std::slice::from_ref(&inner.title))
                );
                let results = write_nodes(text, inner, count);
                let _ = writeln!(text, "}}\nn{results} -> n{id} [style=dashed];");
            }
            *text += "}\n";
        }
        for input in &node.inputs {
            let _ = writeln!(text, "n{} -> n{head}{attributes};", first + input);
        }
    }
    first + picture.nodes.len() - 1
}
