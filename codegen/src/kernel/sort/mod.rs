//! The kernels that sort or select along rows. A row belongs to one task, and uses that task's scratch.

mod merge;
mod network;
mod order;
mod selection;
mod top_k;

use hlolift_frontend::{ElementType, Op};
use hlolift_passes::plan::Kernel;
use hlolift_passes::sorting::{Method, SortScratch};
use network::Network;

use super::loops::task_range;
use crate::emit::{Access, Address, Emitter, Pack, Word};
use crate::schedule::SortLoops;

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

/// `arrays` has the operands and the results, and `arena` is the step's scratch.
pub fn emit(e: &mut Emitter, kernel: &Kernel, loops: SortLoops, is_shared: bool, arrays: [&[Address]; 2], arena: Word) {
    let (SortLoops { method, chunk }, [operands, results], ty) = (loops, arrays, &kernel.operands[0]);
    let (length, sizes) = (ty.shape[ty.rank() - 1], SortScratch::new(method, ty));
    let (tasks, rows) = (task_range(e, is_shared, sizes.tasks), ty.count() / length);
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
        match method {
            Method::TopK { k, largest } => {
                let values = List::row(e, results[0], ty.element, k, row);
                let positions = List::row(e, results[1], ElementType::S32, k, row);
                top_k::TopK { length, k, largest, chunk, elements, values, positions }.emit(e, scratch, &sizes);
            }
            Method::Merge => {
                let Op::Sort { comparator, .. } = &kernel.op else { unreachable!("only a sort merges") };
                merge::Merge { comparator, types: &kernel.operands, operands, results }.emit(e, row, scratch, &sizes);
            }
            Method::Network => {
                let network = Network::new(e, length, List { element: ty.element, start: scratch }, chunk);
                network.sort(e, &|e, first, lanes| elements.load(e, first, lanes));
                let sorted = List::row(e, results[0], ty.element, length, row);
                in_packs(e, length, network::RUN, |e, first, lanes| {
                    let entries = network.sorted(e, first, lanes);
                    sorted.store(e, first, &entries);
                });
            }
        }
    });
}
