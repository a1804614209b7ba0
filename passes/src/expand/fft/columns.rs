//! Where a transform's columns come from, and how they are cut into groups that stay in L1.

use hlolift_frontend::Term;

use super::{Transform, factors, stored, tail, twiddles, with_order, with_tail};
use crate::machine::{PAGE, TASK_SCRATCH};

/// The most that a group may take, so that it fits a tile's scratch twice.
const GROUP_BYTES: usize = TASK_SCRATCH / 2;
/// The rough cost of whole transforms side by side, over that of one at a time: where rows must be transposed for it,
/// and where columns are spared their transposes.
const TURNED_ROWS: f64 = 1.15;
const KEPT_COLUMNS: f64 = 0.6;

/// A view of `[.., groups, parts, n, columns]` as one matrix for each part.
fn joined(x: Term<'_>) -> Term<'_> {
    let [groups, parts, n, columns] = tail(x);
    with_tail(with_order(x, &[1, 2, 0, 3]), 4, &[parts, n, groups * columns])
}

/// The same in memory, where no reader needs a division to find an element.
pub fn ungrouped(x: Term<'_>) -> Term<'_> {
    if let [1, _, _, _] = tail(x) { joined(x) } else { stored(joined(x)) }
}

impl Transform {
    fn bytes(self, columns: usize) -> usize {
        2 * self.length * columns * self.element.bytes()
    }

    /// Whether this many columns fill vectors better than pieces of one transform do, by enough to pay for `margin`.
    fn fills_better(self, columns: usize, margin: f64) -> bool {
        let own = factors::split(self.length, self.lanes, self.core).map_or(self.lanes as f64, |split| split.waste);
        self.bytes(self.lanes) <= GROUP_BYTES && factors::waste(columns, self.lanes) * margin < own
    }

    /// Whether rows are better transposed, a vector of them at a time, than transformed one by one.
    pub(super) fn prefers_groups_of(self, rows: usize) -> bool {
        rows > 1 && self.fills_better(rows, TURNED_ROWS)
    }

    /// Whether columns are better left as they are than transposed into rows.
    pub(super) fn prefers_columns(self, columns: usize, rows: usize) -> bool {
        self.fills_better(columns, KEPT_COLUMNS) && (columns >= self.lanes || !self.prefers_groups_of(rows * columns))
    }

    /// The lanes of half a long vector, if only that spares many columns their transposes into rows that lie whole pages
    /// apart, and so share one set of L1.
    pub(super) fn half_vectors_for(self, columns: usize) -> Option<usize> {
        let fits_only_halved = (GROUP_BYTES + 1..=2 * GROUP_BYTES).contains(&self.bytes(self.lanes));
        let rows_collide = (self.length * self.element.bytes()).is_multiple_of(PAGE);
        (self.lanes >= 16 && columns >= self.lanes && fits_only_halved && rows_collide).then_some(self.lanes / 2)
    }

    /// How many columns a group has, if there are too many for one. A stage reads and writes dozens of rows at
    /// once, which conflict in L1 unless the whole stack fits it.
    fn group_width(self, columns: usize) -> Option<usize> {
        let is_short = self.bytes(2 * self.lanes) <= self.core.l1_operand() && columns.is_multiple_of(2 * self.lanes);
        (self.bytes(columns) >= self.core.l1).then_some(if is_short { 2 * self.lanes } else { self.lanes })
    }

    /// The columns that make whole groups.
    pub(super) fn padded_columns(self, columns: usize) -> usize {
        self.group_width(columns).map_or(columns, |width| columns.next_multiple_of(width))
    }

    /// A view of a stack as `[.., groups, parts, n, columns]`.
    fn cut(self, x: Term<'_>) -> Term<'_> {
        let [columns] = tail(x);
        let width = self.group_width(columns).filter(|&width| columns.is_multiple_of(width)).unwrap_or(columns);
        with_order(with_tail(x, 1, &[columns / width, width]), &[2, 0, 1, 3])
    }

    /// The same in memory, for a stack that is in memory.
    pub(super) fn grouped(self, x: Term<'_>) -> Term<'_> {
        let cut = self.cut(x);
        match tail(cut) {
            [1, _, _, _] => cut,
            // Flat, it joins no tile of rows, each of which would write a little of every group.
            [groups, _, _, width] if self.core.overflows_l2(self.bytes(groups * width)) => {
                stored(self.cut(stored(x.reshape(&[x.count()])).reshape(&x.shape())))
            }
            _ => stored(cut),
        }
    }

    /// Transforms a single column as a matrix of `first` rows: down its columns, and after twiddles and a transpose
    /// down the columns again. That leaves the outputs in order.
    pub(super) fn in_two_halves(self, x: Term<'_>, first: usize) -> Term<'_> {
        let second = self.length / first;
        let early = self.of_length(first);
        let late = Self { length: second, outputs: self.outputs.div_ceil(first), ..self };
        let halfway = early.stages(early.grouped(with_tail(x, 2, &[first, second])), None);
        let turned = stored(late.cut(with_order(joined(halfway), &[1, 0])));

        let ([groups, _, _, width], root) = (tail(turned), twiddles::roots(self.length));
        let group = |g: usize| {
            let root = &root;
            (0..second).flat_map(move |row| (g * width..(g + 1) * width).map(move |column| root(row * column)))
        };
        let table = twiddles::table(x, &[groups, 2, second, width], (0..groups).map(group));
        let y = ungrouped(late.stages(turned, Some(table)));
        with_tail(y, 2, &[late.outputs * first, 1]).slice_along(x.rank() - 2, 0..self.outputs, 1)
    }
}
