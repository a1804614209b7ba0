//! The LU factorisation with partial pivoting, looking right. Rows move once for each step, as the next product reads them.

use hlolift_frontend::{BinaryOp, Term};

use super::blocking::{Blocking, LARGEST_IN_LANES, shared_length, steps};
use super::matrix::{Entries, Matrix, repeat};
use super::solve::Triangle;

const LEAF: usize = 16;
// Rows are gathered for a single matrix only.
const _: () = assert!(LEAF >= LARGEST_IN_LANES);

/// The place of the first of the largest entries from `j` on. As in LAPACK, a NaN is taken only if it comes first.
fn pivot<'b>(entries: Matrix<'b>, j: Term<'b>) -> Matrix<'b> {
    let (size, at) = (entries.over_parts(BinaryOp::Add, Term::abs), entries.column_numbers());
    let size = (at.ge(j) & size.ge(0.0)).select(size, at.equals(j).select(f64::INFINITY.beside(size), -1.0));
    size.equals(size.across(BinaryOp::Maximum)).select(at, entries.width() as f64).across(BinaryOp::Minimum)
}

/// The columns are held as rows, so that vectors run along them. A row that is finished leaves for `top`.
fn leaf(a: Matrix<'_>) -> [Matrix<'_>; 3] {
    let (m, count, columns) = (a.height(), a.height().min(a.width()), a.transposed());
    let order = columns.column_numbers();
    let state = [columns, a.zeros(count, a.width()), order, order.zeros(1, count)];
    let [columns, top, order, pivots] = repeat(count, [], state, |j, [], [columns, top, order, pivots]| {
        let (own, at, number) = (columns.row(j), columns.column_numbers(), columns.row_numbers());
        let place = pivot(own, j);
        let (is_pivot, chosen, displaced) =
            (at.equals(place), columns.column_at(place).stored(), columns.column(j).stored());
        let divisor = chosen.row(j).differs(0.0).select(chosen.row(j), 1.0);
        let factors = at.gt(j).select(is_pivot.select(displaced.row(j), own) / divisor, 0.0);
        let swapped = is_pivot.select(displaced, columns);
        [
            (swapped - number.gt(j).select(chosen, 0.0) * factors).with(factors, j, 0),
            top.with(chosen.transposed(), j, 0),
            at.equals(j).select(order.column_at(place), is_pivot.select(order.column(j), order)),
            pivots.with(place, 0, j),
        ]
    });
    [Matrix::stacked(&[top, columns.columns(count..m).transposed()]), order, pivots]
}

impl Blocking<'_> {
    /// `L` and `U` in one matrix, the row of `A` that each row is, and the row that each was swapped with, from 0.
    fn pivoted(self, a: Matrix<'_>) -> [Matrix<'_>; 3] {
        let (m, n) = (a.height(), a.width());
        if n <= LEAF {
            return leaf(a);
        }
        let (mut factors, mut rest, mut panels, mut pivots) = (a.zeros(m, n), a, Vec::new(), Vec::new());
        for step in steps(m.min(n), LEAF) {
            let (first, width, height) = (step.start, step.len(), rest.height());
            let [panel, order, swaps] = self.panel(rest.columns(0..width), m);
            let (corner, below) = (panel.rows(0..width), panel.rows(width..height));
            factors = factors.with(corner, first, first);
            if step.end < n {
                let right = rest.columns(width..n - first);
                let upper = self.solve_beside(Triangle::UNIT_LOWER, corner, right.rows_at(order.columns(0..width)), n);
                factors = factors.with(upper, first, step.end);
                if step.end < m {
                    rest = right.rows_at(order.columns(width..height)) - below.times(upper);
                }
            }
            pivots.push(swaps + first as f64);
            panels.push((step, below, order));
        }
        // Each panel's rows take the order that the later ones have given them.
        let mut later: Option<Matrix> = None;
        for (step, below, order) in panels.into_iter().rev() {
            let (own, others) = (order.columns(0..step.len()), order.columns(step.len()..order.width()));
            factors = factors.with(later.map_or(below, |later| below.rows_at(later)), step.end, step.start);
            let others = later.map_or(others, |later| others.transposed().rows_at(later).transposed());
            later = Some(Matrix::side_by_side(&[own, others]));
        }
        [factors, later.expect("there is a panel"), Matrix::side_by_side(&pivots)]
    }

    /// Rows of zeros below a panel are never its pivots.
    fn panel(self, a: Matrix<'_>, tallest: usize) -> [Matrix<'_>; 3] {
        if a.width() <= LEAF {
            return leaf(a);
        }
        let padded = a.padded(shared_length(a.height(), tallest), a.width());
        let [factors, order, pivots] = self.shared("lu", [padded], |[a]| self.pivoted(a));
        [factors.rows(0..a.height()), order.columns(0..a.height()), pivots]
    }

    /// The factors, the pivots from 1, and `info`.
    pub fn lu(self, a: Matrix<'_>) -> [Matrix<'_>; 3] {
        let [factors, _, pivots] = self.pivoted(a);
        [factors, pivots + 1.0, factors.diagonal().equals(0.0).first_failure()]
    }
}
