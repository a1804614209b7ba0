//! Programs for several devices in HLO text: one device's function, as a manual region of a program on whole arrays.

use super::{Lines, joined};
use crate::{ArrayType, Devices, Exchange, Placement, Sharding, Value};

/// Collectives share the first channel, and transfers have those after it.
const FIRST_TRANSFER_CHANNEL: u64 = 2;

/// As a tile assignment, with the devices that hold one part in order.
fn sharding_text(sharding: &Sharding, rank: usize, count: usize) -> String {
    if sharding.is_whole() {
        return "{replicated}".to_owned();
    }
    let mut devices: Vec<_> = (0..count).collect();
    devices.sort_by_key(|&device| sharding.cuts().iter().map(|(_, cut)| cut.position(device)).collect::<Vec<_>>());
    let parts: Vec<_> = (0..rank).map(|d| sharding.parts(d)).collect();
    let (parts, devices, copies) = (joined(&parts, ","), joined(devices, ","), count / parts.iter().product::<usize>());
    match copies {
        1 => format!("{{devices=[{parts}]{devices}}}"),
        _ => format!("{{devices=[{parts},{copies}]{devices} last_tile_dim_replicate}}"),
    }
}

impl Lines<'_> {
    /// Writes an entry that calls this function, whose name is `callee`, on each device's shards. Returns its root.
    pub(super) fn over_devices(&mut self, devices: &Devices, callee: &str, metadata: &[String]) -> String {
        let function = self.function;
        // A shard with the rank of the whole array, that whole array, and its sharding.
        let describe = |value, Placement { whole, sharding }: &Placement| {
            let (ty, is_row) = (function.ty(value), devices.is_stacked && whole.rank() > 0);
            let shard = ArrayType::new(ty.element, &[&[1][..usize::from(is_row)], &ty.shape].concat());
            (sharding.whole(&shard), sharding_text(sharding, shard.rank(), devices.count), shard)
        };
        let target = |name: &str, sharding: &str| format!(", custom_call_target=\"{name}\", sharding={sharding}");
        let mut arguments = Vec::new();
        for (position, (&value, placement)) in function.parameters().iter().zip(&devices.parameters).enumerate() {
            let (whole, sharding, shard) = describe(value, placement);
            let attributes = format!(", sharding={sharding}{}", metadata[position]);
            let x = self.line(&whole, "parameter", &position.to_string(), &attributes);
            let x = self.line(&whole, "custom-call", &x, &target("Sharding", &sharding));
            let x = self.line(shard, "custom-call", &x, &target("SPMDFullToShardShape", "{manual}"));
            arguments.push(self.line(function.ty(value), "reshape", &x, ""));
        }
        let returned = self.call(callee, &arguments.join(", "), &function.types(function.results()));
        let (mut wholes, mut results) = (Vec::new(), Vec::new());
        for ((&value, placement), x) in function.results().iter().zip(&devices.results).zip(returned) {
            let (whole, sharding, shard) = describe(value, placement);
            let x = self.line(&shard, "reshape", &x, "");
            let x = self.line(&shard, "custom-call", &x, &target("Sharding", "{manual}"));
            results.push(self.line(&whole, "custom-call", &x, &target("SPMDShardToFullShape", &sharding)));
            wholes.push(whole);
        }
        self.root(&wholes, results)
    }

    pub(super) fn exchange(&mut self, exchange: &Exchange, operands: &[Value], results: &[Value]) {
        let lists = joined(exchange.lists().iter().map(|list| format!("{{{}}}", joined(*list, ","))), ",");
        let transfer = |channel| {
            let pairs = format!("_xla_send_recv_source_target_pairs=\"{{{lists}}}\"");
            format!(", channel_id={}, frontend_attributes={{{pairs}}}", channel + FIRST_TRANSFER_CHANNEL)
        };
        let grouped = format!(", channel_id=1, replica_groups={{{lists}}}");
        let attributes = match exchange {
            Exchange::Identify => String::new(),
            Exchange::AllGather(_) => grouped + ", dimensions={0}, use_global_device_ids=true",
            Exchange::AllToAll(_) => grouped + ", dimensions={0}",
            Exchange::Broadcast(_) => grouped,
            Exchange::Permute(_) => format!(", channel_id=1, source_target_pairs={{{lists}}}"),
            Exchange::Send { channel, .. } => {
                let (ty, arguments) =
                    (self.function.ty(operands[0]), format!("{}, {}", self.list(operands), self.token()));
                let start = self.line(format!("({ty}, u32[], token[])"), "send", &arguments, &transfer(channel));
                self.token = Some(self.line("token[]", "send-done", &start, &transfer(channel)));
                return;
            }
            Exchange::Receive { channel, .. } => {
                let (ty, token) = (self.function.ty(results[0]), self.token());
                let start = self.line(format!("({ty}, u32[], token[])"), "recv", &token, &transfer(channel));
                let pair = self.line(format!("({ty}, token[])"), "recv-done", &start, &transfer(channel));
                self.names[results[0].index()] = self.without_token(&pair, &ty.to_string());
                return;
            }
        };
        self.names[results[0].index()] =
            self.line(self.function.ty(results[0]), exchange.name(), &self.list(operands), &attributes);
    }
}
