//! The contract of the kernels that sort: they work along the rows of a matrix, by one of three methods.

use hlolift_frontend::{ArrayType, Body, Builder, Comparison, ElementType, Op, Term, Terms, inverse, other_dims, pick};

use crate::machine::TASK_SCRATCH;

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

/// Whether the sorting network has bits enough for the positions of the first `k` of a row.
pub(crate) fn suits_the_network(length: usize, k: usize) -> bool {
    candidates(length, k) < 1 << POSITION_BITS && i32::try_from(length).is_ok()
}

/// Whether a `top_k` of this array can run as it is.
pub(crate) fn has_kernel(ty: &ArrayType, k: usize) -> bool {
    suits_the_network(ty.shape[ty.rank() - 1], k) && ty.element != ElementType::Pred
}

/// The comparator with which a sort of values and their positions gives a `top_k`.
pub(crate) fn top_k_comparator(element: ElementType, largest: bool) -> Body {
    let pairs = [element, element, ElementType::S32, ElementType::S32].map(ArrayType::scalar);
    let comparison = if largest { Comparison::Gt } else { Comparison::Lt };
    Builder::function("precedes", &pairs, |_, p| {
        vec![p[0].total_order_key().compare(comparison, p[1].total_order_key())]
    })
}

/// Applies `sort` to the arrays as matrices whose rows run along `dimension`. It may shorten the rows.
pub(crate) fn along_rows<'b>(
    x: &[Term<'b>],
    dimension: usize,
    sort: impl FnOnce(&[Term<'b>]) -> Terms<'b>,
) -> Terms<'b> {
    let mut shape = x[0].shape();
    let (order, length) = ([&other_dims(shape.len(), &[dimension])[..], &[dimension]].concat(), shape[dimension]);
    let rows: Terms = x.iter().map(|x| x.transpose(&order).reshape(&[x.count() / length, length])).collect();
    let sorted = sort(&rows);
    shape[dimension] = sorted[0].shape()[1];
    sorted.iter().map(|x| x.reshape(&pick(&shape, &order)).transpose(&inverse(&order))).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// A bitonic sorting network, for one array of s32 or s64 under `<`.
    Network,
    /// The network on keys and positions, of a whole row or of the candidates that pass a threshold.
    TopK { k: usize, largest: bool },
    /// A merge sort, which applies the comparator to one pair at a time.
    Merge,
}

impl Method {
    /// `None` for an operation that does not sort.
    pub fn of(op: &Op) -> Option<Self> {
        let comparator = match op {
            &Op::TopK { k, largest } => return Some(Self::TopK { k, largest }),
            Op::Sort { comparator, .. } => comparator,
            _ => return None,
        };
        let is_less = comparator.producer(comparator.results()[0]).is_some_and(|last| {
            last.op == Op::Compare(Comparison::Lt)
                && last.operands[..] == *comparator.parameters()
                && matches!(comparator.ty(last.operands[0]).element, ElementType::S32 | ElementType::S64)
        });
        Some(if is_less { Self::Network } else { Self::Merge })
    }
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
    /// For the type of the first operand.
    pub fn new(method: Method, ty: &ArrayType) -> Self {
        let length = ty.shape[ty.rank() - 1];
        // The network takes at least eight vectors, which may have 64 bytes.
        let padded = |bytes: usize| bytes.next_power_of_two().max(8 * 64);
        let (entries, listed, lists) = match method {
            Method::TopK { k, .. } => {
                let listed = candidates(length, k);
                (padded(8 * listed), listed, usize::from(ty.element.bits() == 64) + 2 * usize::from(listed < length))
            }
            Method::Network => (padded(ty.element.bytes() * length), 0, 0),
            Method::Merge => (8 * length, length, 1),
        };
        let [entries, list] = [entries, 8 * listed].map(|bytes| bytes.next_multiple_of(64));
        let (bytes, rows) = (entries + lists * list, ty.count() / length);
        Self { entries, list, bytes, tasks: if bytes <= TASK_SCRATCH { rows } else { rows.min(ARENA_TASKS) } }
    }

    /// That of all tasks, or 0 if each has its own on the stack.
    pub fn arena_bytes(&self) -> usize {
        if self.bytes <= TASK_SCRATCH { 0 } else { self.bytes * self.tasks }
    }
}
