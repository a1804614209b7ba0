//! What the passes and the kernels that sort agree on: which method applies, and its scratch.

use hlolift_frontend::{ArrayType, Comparison, ElementType, Op};

use super::TILE_SCRATCH;

/// The sorting network has this many bits for a position.
pub const POSITION_BITS: u32 = 29;
/// A selection looks at this many elements at a time.
pub const SELECTION_STEP: usize = 16;
/// The most tasks that get scratch from the arena.
const ARENA_TASKS: usize = 16;

/// How many candidates a `top_k` sorts at a time. If that is not the whole row, it is a power of two.
pub fn candidates(length: usize, k: usize) -> usize {
    // Of a row in random order, about `1.5 k` elements pass the threshold that this many columns give.
    let some = (k + 3 * k / 4 + SELECTION_STEP).next_power_of_two().max(2 * SELECTION_STEP);
    // The two sorts and the search between them cost more than a short row does whole.
    if 2 * some <= length && length > 128 && length.saturating_mul(k + 1) > 1024 { some } else { length }
}

/// Whether it sorts nothing but one array of s32 or s64, by `<`.
pub fn sorts_integers(op: &Op) -> bool {
    let Op::Sort { comparator, .. } = op else { return false };
    comparator.producer(comparator.results()[0]).is_some_and(|last| {
        last.op == Op::Compare(Comparison::Lt)
            && last.operands[..] == *comparator.parameters()
            && matches!(comparator.ty(last.operands[0]).element, ElementType::S32 | ElementType::S64)
    })
}

/// What each task of a `sort` or a `top_k` needs.
pub struct SortScratch {
    /// The bytes of the entries that are sorted.
    pub entries: usize,
    /// The bytes of each list that follows them: a list has 8 for each candidate.
    pub list: usize,
    pub bytes: usize,
    /// How many tasks there may be.
    pub tasks: usize,
}

impl SortScratch {
    /// For an instruction and the type of its first operand.
    pub fn new(op: &Op, ty: &ArrayType) -> Self {
        let length = ty.shape[ty.rank() - 1];
        // The network takes at least eight vectors, which may have 64 bytes.
        let padded = |bytes: usize| bytes.next_power_of_two().max(8 * 64);
        let (entries, listed, lists) = match *op {
            Op::TopK { k, .. } => {
                let listed = candidates(length, k);
                (padded(8 * listed), listed, usize::from(ty.element.bits() == 64) + 2 * usize::from(listed < length))
            }
            _ if sorts_integers(op) => (padded(ty.element.bytes() * length), 0, 0),
            _ => (8 * length, length, 1),
        };
        let [entries, list] = [entries, 8 * listed].map(|bytes| bytes.next_multiple_of(64));
        let (bytes, rows) = (entries + lists * list, ty.count() / length);
        Self { entries, list, bytes, tasks: if bytes <= TILE_SCRATCH { rows } else { rows.min(ARENA_TASKS) } }
    }

    /// That of all tasks, or 0 if each has its own on the stack.
    pub fn arena_bytes(&self) -> usize {
        if self.bytes <= TILE_SCRATCH { 0 } else { self.bytes * self.tasks }
    }
}
