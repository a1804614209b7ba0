//! Decides which values go to memory. Every other value is computed inside each kernel that reads it.
//!
//! One walk from the results to the parameters tracks the ways in which kernels read each value. A value that is read
//! in one way, once for each element, joins its reader. One that is read again and again joins only if it is nearly
//! free.

use hlolift_frontend::{Function, FusionKind, Instruction, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::forms::{is_long_reduction, is_operand_view, is_stack, kind_of_root, updates_in_place, widens};
use super::{Outline, Slot, extract, is_fusible};
use crate::cost::{element_cost, is_movement, is_view};
use crate::machine::Core;

/// Bounds the emitter's recursion, and the register allocator's work.
pub(super) const MOST_MEMBERS: usize = 2000;
const WHOLE: usize = 1 << 16;
pub(super) const MOST_READS: usize = 12;
/// How much work a kernel may repeat for each element to save a trip through memory.
const MOST_REPEATED: usize = 3;
/// How much work a mask that depends on the index alone may be, to be computed wherever it is read.
const MOST_FORMULA: usize = 6;

/// One way in which a kernel reads a value: the same for two values exactly when their elements are read in step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Read {
    pub group: usize,
    /// Numbers the chain of index maps from the kernel's results. 0 is the identity on row-major positions.
    pub path: usize,
    /// Each element is read exactly once, for one element of the results.
    is_bijective: bool,
    repeats: bool,
    /// How much of the value slices and look-ups leave to be read, in parts of [`WHOLE`], rounded down.
    share: usize,
    feeds_matmul: bool,
    /// The cost of what is already computed more than once on the way.
    repeated_cost: usize,
}

pub(super) struct Group {
    pub kind: FusionKind,
    pub root: usize,
    /// The elements in each result.
    pub count: usize,
    pub members: Vec<usize>,
    pub results: Vec<Value>,
    refusal: Option<&'static str>,
    /// The group that has absorbed it, or itself.
    pub leader: usize,
}

pub(super) struct Grouping<'f> {
    pub function: &'f Function,
    optimise: bool,
    pub groups: Vec<Group>,
    paths: FxHashMap<(usize, usize, usize), usize>,
    pub reads: Vec<SmallVec<[Read; 2]>>,
    /// The first position that needs the value in memory, whatever the kernels do.
    pub needed_at: Vec<Option<usize>>,
    /// Whether the value is elementwise work on a matmul's result, so that it could be its epilogue.
    follows_matmul: Vec<bool>,
    /// The cost of computing the value from its index alone, if that is low.
    formula_cost: Vec<Option<usize>>,
    /// The last position that changes the value in place.
    updated_at: Vec<Option<usize>>,
}

pub(super) fn group(function: &Function, core: &Core, optimise: bool) -> Vec<Slot> {
    let values = function.value_count();
    let mut grouping = Grouping {
        function,
        optimise,
        groups: Vec::new(),
        paths: FxHashMap::default(),
        reads: vec![SmallVec::new(); values],
        needed_at: vec![None; values],
        follows_matmul: follows_matmul(function),
        formula_cost: formula_costs(function),
        updated_at: vec![None; values],
    };
    for (position, instruction) in function.instructions().iter().enumerate() {
        let targets = &instruction.operands[..updates_in_place(function, instruction)];
        targets.iter().for_each(|value| grouping.updated_at[value.index()] = Some(position));
    }
    function.results().iter().for_each(|value| grouping.needed_at[value.index()] = Some(usize::MAX));
    let mut slots = vec![Slot::Empty; function.instructions().len()];
    for position in (0..slots.len()).rev() {
        if grouping.place(position) {
            slots[position] = Slot::Kept;
        }
    }
    if optimise {
        grouping.merge_loops(core);
    }
    for (_, group) in grouping.groups.iter_mut().enumerate().filter(|(i, group)| group.leader == *i) {
        group.members.sort_unstable();
        group.members.dedup();
        // Tiling may want to cut one array along different dimensions for these.
        let apart = |op: &Op| matches!(op, Op::Broadcast { .. } | Op::Transpose(_));
        let (body, operands) = extract(function, &group.members, &group.results, apart);
        let only_reshapes =
            body.instructions().iter().all(|i| matches!(i.op, Op::Reshape(_))) && group.results.len() == 1;
        let op = match only_reshapes {
            true => Op::Reshape(function.ty(group.results[0]).shape.clone()),
            false => Op::Fusion { kind: group.kind.clone(), body },
        };
        slots[group.root] =
            Slot::Fused(Outline { op, operands, results: group.results.clone(), refusal: group.refusal });
    }
    slots
}

fn follows_matmul(function: &Function) -> Vec<bool> {
    let (mut follows, uses) = (vec![false; function.value_count()], function.use_counts());
    for instruction in function.instructions() {
        let passes_on = instruction.op.is_elementwise() || matches!(instruction.op, Op::Reshape(_) | Op::Transpose(_));
        let after = |value: &Value| follows[value.index()] && uses[value.index()] == 1;
        if matches!(instruction.op, Op::Matmul(_)) || passes_on && instruction.operands.iter().any(after) {
            follows[instruction.result().index()] = true;
        }
    }
    follows
}

fn formula_costs(function: &Function) -> Vec<Option<usize>> {
    let mut costs = vec![None; function.value_count()];
    for instruction in function.instructions() {
        let is_formula = match &instruction.op {
            Op::Constant(literal) => literal.ty().count() == 1,
            Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) => true,
            op => op.is_elementwise(),
        };
        if is_formula {
            let operands = instruction.operands.iter().map(|value| costs[value.index()]).sum::<Option<usize>>();
            let total = operands.map(|cost| cost + element_cost(&instruction.op));
            costs[instruction.result().index()] = total.filter(|&cost| cost <= MOST_FORMULA);
        }
    }
    costs
}

impl Grouping<'_> {
    fn count(&self, value: Value) -> usize {
        self.function.ty(value).count()
    }

    /// Puts an instruction into its readers' groups, or into a new one. Returns whether it stays outside any.
    fn place(&mut self, position: usize) -> bool {
        let instruction = &self.function.instructions()[position];
        let mut reads: SmallVec<[Read; 2]> = SmallVec::new();
        let mut seen = FxHashSet::default();
        let all_reads = instruction.results.iter().flat_map(|value| &self.reads[value.index()]);
        reads.extend(all_reads.filter(|read| seen.insert((read.group, read.path))).copied());
        let is_needed = instruction.results.iter().any(|value| self.needed_at[value.index()].is_some());
        if !is_fusible(self.function, instruction) {
            instruction.operands.iter().for_each(|value| self.needed_at[value.index()] = Some(position));
            return true;
        }
        let is_free = match instruction.op {
            Op::Broadcast { .. } => self.count(instruction.operands[0]) == 1,
            _ => instruction.operands.is_empty(),
        };
        let refusal = match is_free {
            true => None,
            false if is_needed => Some("it is a result, or what reads it needs it in memory"),
            false => self.refusal(instruction, &reads),
        };
        if refusal.is_none() {
            let again = if reads.len() > 1 || reads.iter().any(|read| read.repeats) {
                element_cost(&instruction.op)
            } else {
                0
            };
            for read in reads {
                self.join(position, Read { repeated_cost: read.repeated_cost + again, ..read });
            }
            // No kernel reads it from memory.
            instruction.results.iter().for_each(|value| self.reads[value.index()].clear());
            if !is_needed || matches!(instruction.op, Op::Constant(_)) {
                return is_needed;
            }
        }
        let (group, count) = (self.groups.len(), self.count(instruction.result()));
        let is_used = |value: &&Value| self.needed_at[value.index()].is_some() || !self.reads[value.index()].is_empty();
        let (kind, is_in_place) =
            (kind_of_root(self.function, instruction), updates_in_place(self.function, instruction) > 0);
        let results = instruction.results.iter().filter(|value| is_in_place || is_used(value)).copied().collect();
        self.groups.push(Group { kind, root: position, count, members: Vec::new(), results, refusal, leader: group });
        self.join(
            position,
            Read {
                group,
                path: 0,
                is_bijective: true,
                repeats: false,
                share: WHOLE,
                feeds_matmul: false,
                repeated_cost: 0,
            },
        );
        false
    }

    /// Why an instruction cannot be computed where it is read.
    fn refusal(&self, instruction: &Instruction, reads: &[Read]) -> Option<&'static str> {
        let (op, any) = (&instruction.op, |test: fn(&Read) -> bool| reads.iter().any(test));
        let is_repeated = reads.len() > 1 || any(|read| read.repeats);
        // A few slices of one kernel that together take no more than the whole, such as a recurrent cell's gates.
        // Or look-ups, by any kernels, that take a small part of it.
        let share = reads.iter().map(|read| read.share).sum::<usize>();
        let is_sliced = reads.len() <= 4 && share <= WHOLE && reads.iter().all(|read| read.group == reads[0].group);
        let is_divided = (is_sliced || share <= WHOLE / 16)
            && !any(|read| read.repeats)
            && !self.follows_matmul[instruction.result().index()];
        let joins_a_loop =
            || reads.iter().all(|read| read.is_bijective && self.groups[read.group].kind == FusionKind::Map);
        let is_view = is_view(op);
        let is_full = |read: &Read| self.groups[read.group].members.len() >= MOST_MEMBERS * if is_view { 2 } else { 1 };
        if updates_in_place(self.function, instruction) > 0 {
            Some("it updates an array in place")
        } else if self.is_overtaken(instruction, reads) {
            Some("its array changes in place before it is read")
        } else if reads.iter().any(is_full) {
            Some("the kernel that reads it is large enough")
        } else if any(|read| read.feeds_matmul) {
            (!is_operand_view(self.function, instruction)).then_some("a dot reads each of its elements many times")
        } else if is_view && reads.len() <= 8 * MOST_READS {
            None
        } else if reads.len() > MOST_READS {
            Some("it is read in too many ways")
        } else if self.formula_cost[instruction.result().index()].is_some() {
            None
        } else if !self.optimise {
            Some("optimisation is off")
        } else if is_movement(op) {
            if self.shares_work(instruction) {
                return Some("its parts share work, which a kernel of its own does once");
            }
            let is_costly = matches!(op, Op::Gather { .. }) || instruction.operands.len() > 4;
            (is_costly && (is_repeated || instruction.operands.len() > 4 && !joins_a_loop()))
                .then_some("its elements would be looked up more than once")
        } else if matches!(op, Op::Matmul(_)) || is_long_reduction(self.function, instruction) {
            (is_repeated || !joins_a_loop()).then_some("its reader does more than elementwise work on it")
        } else if is_repeated && !is_divided {
            let is_whole =
                |value: &&Value| !self.function.producer(**value).is_some_and(|i| matches!(i.op, Op::Broadcast { .. }));
            let arrays: FxHashSet<_> = instruction.operands.iter().filter(is_whole).collect();
            let cost = element_cost(op) + reads.iter().map(|read| read.repeated_cost).max().unwrap_or(0);
            let is_cheap =
                cost <= MOST_REPEATED && arrays.len() <= 1 && reads.len() <= 4 && !matches!(op, Op::Reduce { .. });
            // Work on a broadcast's operand is a small part of the work on its result.
            let is_spread = any(|read| read.repeats) && !widens(self.function, instruction);
            (!is_cheap || is_spread || self.follows_matmul[instruction.result().index()])
                .then_some("its work would be repeated")
        } else {
            None
        }
    }

    /// Whether the instruction is a stack of which two parts have a computed operand in common.
    fn shares_work(&self, instruction: &Instruction) -> bool {
        let computed = |part: Value| {
            let (mut pending, mut found) = (vec![part], FxHashSet::default());
            while let Some(value) = pending.pop().filter(|_| found.len() < MOST_READS) {
                match self.function.producer(value) {
                    Some(i) if i.op.is_elementwise() && found.insert(value) => pending.extend(&i.operands),
                    Some(i)
                        if matches!(i.op, Op::Reshape(_) | Op::Broadcast { .. })
                            && self.count(i.operands[0]) == self.count(value) =>
                    {
                        pending.push(i.operands[0]);
                    }
                    _ => {}
                }
            }
            found
        };
        let mut seen = FxHashSet::default();
        is_stack(self.function, instruction)
            && instruction.operands.iter().flat_map(|&part| computed(part)).any(|value| !seen.insert(value))
    }

    /// Adds an instruction to the group that reads it in this way, and notes how that reads its operands.
    fn join(&mut self, position: usize, read: Read) {
        let instruction = &self.function.instructions()[position];
        let group = &mut self.groups[read.group];
        group.members.push(position);
        if matches!(instruction.op, Op::Matmul(_)) {
            group.kind = FusionKind::Matmul;
        } else if is_long_reduction(self.function, instruction) {
            group.kind = FusionKind::Reduce;
        }
        let targets = updates_in_place(self.function, instruction);
        for (slot, &operand) in instruction.operands.iter().enumerate() {
            let read = self.through(position, slot, read);
            if slot < targets || targets > 0 && self.may_read(operand, &instruction.operands[..targets]) {
                self.needed_at[operand.index()] = Some(position);
            }
            if slot >= targets && self.reads[operand.index()].last() != Some(&read) {
                self.reads[operand.index()].push(read);
            }
        }
    }

    /// How an instruction that is read in this way reads one of its operands.
    fn through(&mut self, position: usize, slot: usize, read: Read) -> Read {
        let instruction = &self.function.instructions()[position];
        let (from, to) = (self.count(instruction.operands[slot]), self.count(instruction.result()));
        let (is_bijective, repeats) = match &instruction.op {
            Op::Bitcast(_) | Op::Reshape(_) => return read,
            Op::Broadcast { dimensions, .. } if from == to && dimensions.is_sorted() => return read,
            op if op.is_elementwise() => return read,
            Op::Concatenate(_)
                if self.groups[read.group].kind == FusionKind::Stack && self.groups[read.group].root == position =>
            {
                return read;
            }
            Op::Transpose(_) => (true, false),
            // Each element of a slice looks up its start again.
            Op::Gather { slice_sizes, .. } if slot > 0 => (false, slice_sizes.iter().any(|&size| size > 1)),
            Op::Broadcast { .. } | Op::Windows(_) | Op::Gather { .. } => (false, to > from),
            Op::DynamicSlice(_) => (false, slot > 0 || to > from),
            Op::Pad(_) => (false, slot > 0),
            Op::DynamicUpdateSlice => (false, slot > 1),
            Op::Reduce { .. } => (false, 2 * slot >= instruction.operands.len()),
            Op::Matmul(_) => (false, true),
            _ => (false, false),
        };
        // A variadic reduction reads its inputs in step.
        let slot = if matches!(instruction.op, Op::Reduce { .. }) { usize::from(repeats) } else { slot };
        let next = self.paths.len() + 1;
        Read {
            path: *self.paths.entry((read.path, position, slot)).or_insert(next),
            is_bijective: read.is_bijective && is_bijective,
            repeats: read.repeats || repeats,
            share: if matches!(instruction.op, Op::Slice(_) | Op::DynamicSlice(_) | Op::Gather { .. })
                && slot == 0
                && to < from
            {
                (read.share as u128 * to as u128 / from as u128) as usize
            } else {
                read.share
            },
            feeds_matmul: read.feeds_matmul || matches!(instruction.op, Op::Matmul(_)),
            ..read
        }
    }

    /// Whether it takes a small part of an array that is changed in place before one of its readers runs, as in a swap.
    /// That reader would need a copy of the whole array.
    fn is_overtaken(&self, instruction: &Instruction, reads: &[Read]) -> bool {
        let (Op::DynamicSlice(_) | Op::Gather { .. }, &[array, ..]) = (&instruction.op, &instruction.operands[..])
        else {
            return false;
        };
        let is_late = |update: usize| reads.iter().any(|read| self.groups[read.group].root > update);
        4 * self.count(instruction.result()) <= self.count(array) && self.updated_at[array.index()].is_some_and(is_late)
    }

    /// Whether computing `value` inside a kernel might read an array that the kernel changes. A small update is
    /// computed whole before any of it is stored, but only if it runs in registers, which is not known yet.
    fn may_read(&self, value: Value, targets: &[Value]) -> bool {
        let under_reshapes = |mut value: Value| {
            while let Some(Instruction { op: Op::Reshape(_), operands, .. }) = self.function.producer(value) {
                value = operands[0];
            }
            value
        };
        let targets: SmallVec<[Value; 2]> = targets.iter().map(|&target| under_reshapes(target)).collect();
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if targets.contains(&value) || seen.len() > MOST_MEMBERS {
                return true;
            }
            let is_inlined = |i: &&Instruction| is_fusible(self.function, i) && updates_in_place(self.function, i) == 0;
            if let Some(instruction) = self.function.producer(value).filter(is_inlined) {
                pending.extend(instruction.operands.iter().filter(|operand| seen.insert(**operand)));
            }
        }
        false
    }
}
