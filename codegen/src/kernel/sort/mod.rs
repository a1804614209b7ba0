//! The kernels that sort or select along rows. A row belongs to one task, and uses that task's scratch.

mod merge;
mod network;
mod order;
mod selection;
mod top_k;

use hlolift_frontend::{ElementType, Op};
use hlolift_passes::plan::{SortScratch, sorts_integers};
use network::Network;

use super::{Kernel, task_range};
use crate::emit::{Access, Address, Emitter, Pack, Word};

/// Fewer elements than this are sorted by one thread. Eight times as many are looked through by one.
const LEAST_SHARED: usize = 1024;

/// Consecutive elements in memory.
#[derive(Clone, Copy)]
struct List {
    element: ElementType,
    start: Word,
}

impl List {
    /// One row of a matrix.
    fn row(e: &mut Emitter, matrix: Address, element: ElementType, length: usize, number: Word) -> Self {
        let address = e.element_address(matrix.base, number, (length * element.bytes()) as i64);
        Self { element, start: e.address_word(address.plus(matrix.offset)) }
    }

    fn at(self, e: &mut Emitter, position: Word) -> Address {
        e.element_address(self.start, position, self.element.bytes() as i64)
    }

    fn load(self, e: &mut Emitter, first: Word, lanes: usize) -> Pack {
        let address = self.at(e, first);
        e.load(self.element, lanes, address, Access::Ordered)
    }

    fn store(self, e: &mut Emitter, first: Word, pack: &Pack) {
        let address = self.at(e, first);
        e.store(pack, address);
    }

    fn word(self, e: &mut Emitter, position: Word) -> Word {
        let address = self.at(e, position);
        e.load_word(self.element, address, Access::Ordered)
    }

    fn set(self, e: &mut Emitter, position: Word, word: Word) {
        let address = self.at(e, position);
        e.store_word(self.element, word, address);
    }
}

/// Covers so many elements with packs, given by their first position and their lanes. The last may have fewer.
fn in_packs(e: &mut Emitter, count: usize, lanes: usize, body: impl Fn(&mut Emitter, Word, usize)) {
    let whole = count / lanes * lanes;
    let [zero, end] = [0, whole].map(|n| e.word(n as i64));
    if whole > 0 {
        e.for_steps(zero..end, lanes, |e, first| body(e, first, lanes));
    }
    if whole < count {
        body(e, end, count - whole);
    }
}

impl Kernel {
    /// Whether it compares one pair of elements at a time.
    pub(super) fn merges(&self) -> bool {
        matches!(self.op, Op::Sort { .. }) && !sorts_integers(&self.op)
    }

    /// Emits a `sort` or a `top_k`, and returns its number of tasks.
    pub(super) fn sort(&self, e: &mut Emitter, operands: &[Address], results: &[Address], arena: Word) -> usize {
        let (ty, sizes) = (&self.operands[0], SortScratch::new(&self.op, &self.operands[0]));
        let length = ty.shape[ty.rank() - 1];
        let is_selective = matches!(self.op, Op::TopK { k, .. } if 8 * k < length);
        let is_parallel = self.is_parallel && ty.count() >= if is_selective { 8 * LEAST_SHARED } else { LEAST_SHARED };
        let (tasks, rows) = (task_range(e, is_parallel, sizes.tasks), ty.count() / length);
        let scratch = if sizes.arena_bytes() == 0 {
            e.stack_slot(sizes.bytes)
        } else {
            // No other call that is under way starts with the same task.
            let own = e.element_address(arena, tasks.start, sizes.bytes as i64);
            e.address_word(own)
        };
        let [first, end] = [tasks.start, tasks.end].map(|task| {
            if sizes.tasks == rows {
                return task;
            }
            let scaled = e.mul_constant(task, rows as i64);
            e.div(scaled, sizes.tasks as i64)
        });
        e.for_each(first..end, |e, row| {
            let elements = List::row(e, operands[0], ty.element, length, row);
            match self.op {
                Op::TopK { k, largest } => {
                    let values = List::row(e, results[0], ty.element, k, row);
                    let positions = List::row(e, results[1], ElementType::S32, k, row);
                    top_k::TopK { length, k, largest, elements, values, positions }.emit(e, scratch, &sizes);
                }
                Op::Sort { ref comparator, .. } if self.merges() => {
                    merge::Merge { comparator, types: &self.operands, operands, results }.emit(e, row, scratch, &sizes);
                }
                _ => {
                    let network = Network::new(e, length, List { element: ty.element, start: scratch });
                    network.sort(e, &|e, first, lanes| elements.load(e, first, lanes));
                    let sorted = List::row(e, results[0], ty.element, length, row);
                    in_packs(e, length, network::RUN, |e, first, lanes| {
                        let entries = network.sorted(e, first, lanes);
                        sorted.store(e, first, &entries);
                    });
                }
            }
        });
        if is_parallel { sizes.tasks } else { 1 }
    }
}
