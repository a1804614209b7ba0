//! What a sharded program holds on each device, and what its devices exchange.

use std::fmt::Write;

use hlolift_frontend::{ArrayType, Exchange, Op, Recipient};
use hlolift_passes::partition::GATHERED;
use hlolift_passes::rewrite::for_each_function;
use serde_json::json;

use crate::error::printable;
use crate::{Compiled, Shards};

/// One place where devices exchange an array.
pub struct Exchanged {
    name: &'static str,
    /// What one device gives, or else what it gets.
    ty: ArrayType,
    line: Option<usize>,
    source: Option<String>,
    /// Whether the compiler gathers an operand here, which the text does not ask for.
    is_gathered: bool,
}

impl Exchanged {
    pub fn to_json(&self) -> serde_json::Value {
        let Exchanged { name, ty, line, source, is_gathered } = self;
        json!({"operation": name, "type": ty.to_string(), "line": line, "source": source, "gathered": is_gathered})
    }
}

fn spread(shards: &Shards) -> String {
    let cuts = shards.placement.sharding.cuts().iter();
    let cuts: Vec<_> = cuts.map(|(d, groups)| format!("dimension {d} in {} parts", groups.size())).collect();
    format!("{}, {}", shards.whole(), if cuts.is_empty() { "on every device".to_owned() } else { cuts.join(", ") })
}

impl Compiled {
    /// In the order of the text.
    pub(super) fn exchanges(&self) -> Vec<Exchanged> {
        let mut all = Vec::new();
        for_each_function(&self.graph.modules[0].entry, |body, _| {
            for instruction in body.instructions() {
                if let Op::Effect { effect, .. } = &instruction.op
                    && let Recipient::Devices(exchange) = &effect.recipient
                    && **exchange != Exchange::Identify
                {
                    let location = &instruction.location;
                    all.push(Exchanged {
                        name: exchange.name(),
                        ty: effect.operands.first().unwrap_or_else(|| &effect.results[0]).clone(),
                        line: location.offset.and_then(|offset| self.line_of(offset)),
                        source: location.source.as_deref().map(printable),
                        is_gathered: location.remark == Some(GATHERED),
                    });
                }
            }
        });
        all.sort_by_key(|exchanged| exchanged.line);
        all
    }

    /// Nothing, for one device.
    pub(super) fn explain_devices(&self) -> String {
        let (signature, mut text) = (self.signature(), String::new());
        if signature.devices > 1 {
            let _ = writeln!(text, "  devices: {}, each with the arrays above", signature.devices);
        }
        for (parameter, shards) in signature.parameters.iter().zip(&signature.parameter_shards) {
            let _ = writeln!(text, "  whole argument {parameter}: {}", spread(shards));
        }
        for (number, shards) in signature.result_shards.iter().enumerate() {
            let _ = writeln!(text, "  whole result {number}: {}", spread(shards));
        }
        for Exchanged { name, ty, line, source, is_gathered } in self.exchanges() {
            let _ = write!(text, "  exchange: {name} of {ty}");
            text.extend(line.map(|line| format!(" for line {line}")));
            text.extend(source.map(|source| format!(" ({source})")));
            let _ = writeln!(text, "{}", if is_gathered { format!(", which {GATHERED}") } else { String::new() });
        }
        text
    }
}
