//! What the compiler made of a program, for people and as JSON.

mod devices;

use std::fmt::Write;

use hlolift_codegen::{CallOut, Launch, Site};
use hlolift_frontend::{ArrayType, Recipient, is_library_file};
use serde_json::json;

use crate::Compiled;
use crate::compiled::Export;
use crate::error::printable;
use crate::weights::HOISTED;
use devices::Exchanged;

/// Each distinct item once, in order, with its count if it repeats.
fn tally<'a>(items: impl Iterator<Item = &'a str>) -> Vec<(&'a str, usize)> {
    let (mut counts, mut positions) = (Vec::new(), std::collections::HashMap::new());
    for item in items {
        let position = *positions.entry(item).or_insert(counts.len());
        counts.resize(counts.len().max(position + 1), (item, 0));
        counts[position].1 += 1;
    }
    counts
}

/// The user's own lines come before a library's.
pub(crate) fn sources(launch: &Launch) -> Vec<&str> {
    let mut sources = tally(launch.operations.iter().filter_map(|(_, location)| location.source.as_deref()));
    sources.sort_by_key(|(source, _)| is_library_file(source));
    sources.into_iter().map(|(source, _)| source).collect()
}

impl Compiled {
    fn line_of(&self, offset: usize) -> Option<usize> {
        Some(self.graph.line_ends.as_ref()?.partition_point(|&end| end < offset) + 1)
    }

    /// The lines of the program's text that a kernel's operations come from.
    pub(crate) fn lines(&self, launch: &Launch) -> Vec<usize> {
        let offsets = launch.operations.iter().filter_map(|(_, location)| location.offset);
        let mut lines: Vec<_> = offsets.filter_map(|offset| self.line_of(offset)).collect();
        lines.sort_unstable();
        lines.dedup();
        lines
    }

    /// A line for each request or custom call, by its number: whom it is for, its arrays, and where it is made.
    pub(crate) fn calls_out(&self) -> Vec<String> {
        let list = |types: &[ArrayType]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let line = |call @ CallOut { effect, .. }: &CallOut| {
            let recipient = match &effect.recipient {
                Recipient::Function(target) => format!("custom call {target}"),
                Recipient::Callback(index) => format!("callback {index}"),
                Recipient::Infeed => "infeed".to_owned(),
                Recipient::Outfeed => "outfeed".to_owned(),
                Recipient::Send(channel) => format!("send {channel}"),
                Recipient::Receive(channel) => format!("receive {channel}"),
                Recipient::Devices(_) | Recipient::SizeCheck | Recipient::OtherPlatform => {
                    unreachable!("nobody is called")
                }
            };
            let place = call.place().map_or(String::new(), |place| format!(" {}", printable(&place)));
            format!("{recipient}: ({}) -> ({}){place}", list(&effect.operands), list(&effect.results))
        };
        self.calls_out.iter().map(line).collect()
    }

    /// The signature, the memory, and each place where a kernel is launched.
    pub fn explain(&self) -> String {
        let mut text = format!("{} for {:?}\n", self.name(), self.graph.target);
        let label = |export: &Export, size: usize| {
            let name = if self.graph.programs.is_empty() { String::new() } else { format!("{}, ", export.name) };
            if export.signatures.len() > 1 { format!("  {name}size {size}, ") } else { format!("  {name}") }
        };
        let exports = self.exports(None);
        let labels = exports.iter().flat_map(|export| (0..export.signatures.len()).map(|size| label(export, size)));
        for (indent, signature) in labels.zip(self.signatures()) {
            for parameter in &signature.parameters {
                let alias = parameter.alias.map_or(String::new(), |result| format!(", may be result {result}"));
                let hoisted = if parameter.is_hoisted { format!(", {HOISTED}") } else { String::new() };
                let _ = writeln!(text, "{indent}argument {parameter}: {}{alias}{hoisted}", parameter.ty);
            }
            for (number, ty) in signature.results.iter().enumerate() {
                let name = signature.result_names[number].as_ref();
                let name = name.map_or(String::new(), |name| format!(" (`{}`)", printable(name)));
                let _ = writeln!(text, "{indent}result {number}{name}: {ty}");
            }
        }
        text += &self.explain_devices();
        for call in self.calls_out() {
            let _ = writeln!(text, "  calls out: {call}");
        }
        let of_kind = |kind: Site| self.sites.iter().filter(move |each| each.site == kind);
        for (name, count) in tally(of_kind(Site::Call).map(|call| call.name.as_str())) {
            let _ = writeln!(text, "  calls of {name}: {count}");
        }
        let _ = writeln!(
            text,
            "  operations in registers, between kernels: {}",
            of_kind(Site::Registers).map(|run| run.flops).sum::<u64>()
        );
        let _ = writeln!(text, "  arena: {} bytes\n  stack: {} bytes", self.arena_bytes(), self.stack_bytes());
        let _ = writeln!(
            text,
            "  constants: {} bytes\n  code: {} bytes",
            self.program.constant_bytes(),
            self.program.code_bytes()
        );
        let _ = writeln!(text, "  kernels: {}", self.launches.len());
        for launch in &self.launches {
            let results: Vec<_> = launch.results.iter().map(ToString::to_string).collect();
            let width = if launch.vector_bits == 0 {
                "scalar".to_owned()
            } else {
                format!("{}-bit vectors", launch.vector_bits)
            };
            let threads = if launch.tasks > 1 {
                format!("{} tasks for any threads", launch.tasks)
            } else {
                "one thread".to_owned()
            };
            let _ = writeln!(text, "\n{} -> {}\n  {width}, {threads}", launch.name, results.join(", "));
            let counted = |(opcode, count): (&str, usize)| {
                if count > 1 { format!("{opcode} x{count}") } else { opcode.to_owned() }
            };
            let lists = [
                (
                    "operations",
                    tally(launch.operations.iter().map(|(opcode, _)| &**opcode))
                        .into_iter()
                        .map(counted)
                        .collect::<Vec<_>>(),
                ),
                ("matmul", Some(launch.matmuls.join("; ")).into_iter().filter(|all| !all.is_empty()).collect()),
                ("lines", ranges(&self.lines(launch))),
                ("source", sources(launch).into_iter().map(printable).collect()),
                ("not fused further", launch.refusal.iter().map(ToString::to_string).collect()),
            ];
            for (label, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
                let _ = writeln!(text, "  {label}: {}", list.join(", "));
            }
        }
        text
    }

    /// What [`Compiled::explain`] says, as a JSON object.
    pub fn explain_json(&self) -> String {
        let argument = |p: &crate::Parameter| {
            json!({
                "number": p.number,
                "name": p.name,
                "type": p.ty.to_string(),
                "alias": p.alias,
                "state": p.is_state,
                "hoisted": p.is_hoisted,
            })
        };
        let kernel = |launch: &Launch| {
            json!({
                "name": launch.name,
                "vector_bits": launch.vector_bits,
                "tasks": launch.tasks,
                "results": launch.results.iter().map(ToString::to_string).collect::<Vec<_>>(),
                "operations": launch.operations.iter().map(|(opcode, _)| opcode).collect::<Vec<_>>(),
                "matmuls": launch.matmuls,
                "lines": self.lines(launch),
                "source": sources(launch),
                "not_fused": launch.refusal.as_ref().map(ToString::to_string),
                "flops": launch.flops,
                "bytes": launch.bytes,
            })
        };
        let whole = json!({
            "name": self.name(),
            "arguments": self.signature().parameters.iter().map(argument).collect::<Vec<_>>(),
            "results": self.signature().results.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "result_names": self.signature().result_names,
            "stack_bytes": self.stack_bytes(),
            "devices": self.signature().devices,
            "exchanges": self.exchanges().iter().map(Exchanged::to_json).collect::<Vec<_>>(),
            "arena_bytes": self.arena_bytes(),
            "constant_bytes": self.program.constant_bytes(),
            "code_bytes": self.program.code_bytes(),
            "kernels": self.launches.iter().map(kernel).collect::<Vec<_>>(),
        });
        format!("{whole:#}\n")
    }
}

/// Sorted numbers, with each run as `first-last`.
fn ranges(numbers: &[usize]) -> Vec<String> {
    let text =
        |run: &[usize]| if run.len() > 1 { format!("{}-{}", run[0], run[run.len() - 1]) } else { run[0].to_string() };
    numbers.chunk_by(|a, b| a + 1 == *b).map(text).collect()
}
