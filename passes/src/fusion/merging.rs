//! Merges loops of one size that feed each other or share an input.

use hlolift_frontend::{FusionKind, Op, Value};
use rustc_hash::FxHashMap;

use super::groups::{Group, Grouping, MOST_MEMBERS, MOST_READS, Read};
use crate::cost::{is_movement, is_small};
use crate::machine::Core;

const MOST_RESULTS: usize = 8;

impl Grouping<'_> {
    /// Groups come latest first, so each one's readers have found their final places. A merged group runs where its
    /// leader did, which is sound when nothing reads the absorbed group's results before that.
    pub(super) fn merge_loops(&mut self, core: &Core) {
        // For each large array, the earliest loop so far that reads it from memory in step with its own results.
        let mut sharers = FxHashMap::<Value, usize>::default();
        // Likewise for the loops of each shape that read slices of it, such as a stencil's or a point's coordinates.
        let mut slicers = FxHashMap::default();
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            if group.kind != FusionKind::Map || is_small(group.count) {
                continue;
            }
            let instructions = group.members.iter().map(|&position| &self.function.instructions()[position]);
            if instructions.clone().all(|instruction| is_movement(&instruction.op)) {
                continue;
            }
            let in_step = |value: &Value| {
                let reads = &self.reads[value.index()];
                reads.len() <= 8 * MOST_READS && reads.iter().any(|read| read.group == index && read.path == 0)
            };
            let operands = instructions.clone().flat_map(|i| i.operands.iter().copied());
            let sliced = instructions.filter(|i| matches!(i.op, Op::Slice(_))).map(|i| i.operands[0]);
            // A smaller array stays in L1 from one loop to the next.
            let is_large = |value: &Value| {
                let ty = self.function.ty(*value);
                ty.count() >= group.count && ty.count() * ty.element.bytes().max(4) >= core.l1_operand()
            };
            let inputs: Vec<Value> = operands.filter(in_step).collect();
            let sliced: Vec<Value> = sliced.filter(is_large).collect();
            let shape = &self.function.ty(group.results[0]).shape;
            let readers = || group.results.iter().flat_map(|value| &self.reads[value.index()]);
            let leader = |read: &Read| self.groups[read.group].leader;
            let needed_at = group.results.iter().filter_map(|value| self.needed_at[value.index()]).min();
            let suits = |&other: &usize| {
                let Group { kind, root, count, members, results, .. } = &self.groups[other];
                (kind, *count) == (&FusionKind::Map, group.count)
                    && members.len() + group.members.len() <= MOST_MEMBERS
                    && results.len() + group.results.len() <= MOST_RESULTS
                    && needed_at.is_none_or(|position| position > *root)
                    && readers().all(|read| {
                        if leader(read) == other { read.path == 0 } else { self.groups[leader(read)].root > *root }
                    })
            };
            let neighbours = sliced.iter().filter_map(|&value| slicers.get(&(value, shape)));
            let siblings = inputs.iter().filter_map(|value| sharers.get(value)).chain(neighbours).copied();
            let host = readers().map(leader).max().into_iter().chain(siblings).find(suits);
            if let Some(host) = host {
                let is_used_outside = |value: &&Value| {
                    self.needed_at[value.index()].is_some()
                        || self.reads[value.index()].iter().any(|read| leader(read) != host)
                };
                let results: Vec<Value> = group.results.iter().filter(is_used_outside).copied().collect();
                let members = std::mem::take(&mut self.groups[index].members);
                self.groups[index].leader = host;
                self.groups[host].members.extend(members);
                self.groups[host].results.extend(results);
            }
            let is_array = |value: &&Value| {
                self.function.position(**value).is_none_or(|p| !self.function.instructions()[p].operands.is_empty())
            };
            sharers.extend(inputs.iter().filter(is_array).map(|&value| (value, host.unwrap_or(index))));
            slicers.extend(sliced.iter().map(|&value| ((value, shape), host.unwrap_or(index))));
        }
    }
}
