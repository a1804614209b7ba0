//! Triangular solves: each block of rows loses its product with the rows that are known, and is then solved by itself.

use hlolift_frontend::Dims;

use super::blocking::{Blocking, LARGEST_UNBLOCKED, PARALLEL_WORK, leaves, panels, shared_length};
use super::matrix::Matrix;
use crate::grid::Grid;

/// A leaf's rows stay in registers, and its code grows with their square.
pub const LEAF: usize = 8;
/// The vectors in each row of a task's columns.
const TASK_VECTORS: usize = 6;

#[derive(Clone, Copy)]
pub struct Triangle {
    pub is_lower: bool,
    pub has_unit_diagonal: bool,
}

impl Triangle {
    pub const LOWER: Self = Self { is_lower: true, has_unit_diagonal: false };
    pub const UNIT_LOWER: Self = Self { is_lower: true, has_unit_diagonal: true };

    fn name(self) -> &'static str {
        [["solve_upper", "solve_unit_upper"], ["solve_lower", "solve_unit_lower"]][usize::from(self.is_lower)]
            [usize::from(self.has_unit_diagonal)]
    }

    /// The `X` with `A X = B`, row by row.
    pub fn substitute<'b>(self, a: Matrix<'b>, b: Matrix<'b>) -> Matrix<'b> {
        let n = a.height();
        let mut solved: Vec<(usize, Matrix)> = Vec::new();
        for i in (0..n).map(|step| if self.is_lower { step } else { n - 1 - step }) {
            let row = solved.iter().fold(b.rows(i..i + 1), |row, &(k, known)| row - a.entry(i, k) * known);
            solved.push((i, if self.has_unit_diagonal { row } else { row / a.entry(i, i) }));
        }
        solved.sort_by_key(|row| row.0);
        Matrix::stacked(&solved.iter().map(|row| row.1).collect::<Vec<_>>())
    }
}

impl Blocking<'_> {
    /// The `X` with `A X = B`. Only the triangle is read.
    pub fn solve<'b>(self, triangle: Triangle, a: Matrix<'b>, b: Matrix<'b>) -> Matrix<'b> {
        let (n, k, columns) = (a.height(), b.width(), TASK_VECTORS * self.machine.lanes(a.element().real()));
        if n <= LEAF {
            return triangle.substitute(a, b);
        }
        if n <= LARGEST_UNBLOCKED && self.may_start_tasks && k >= 3 * columns && n * n * k >= PARALLEL_WORK {
            let grid = Grid { sizes: Dims::from_slice(&[n, k]), extents: Dims::from_slice(&[n, columns]) };
            return b.holding(grid.for_each(&[a.term, b.term], |numbers, x| {
                self.in_task().solve(triangle, a.holding(x[0]), b.holding(grid.tile(x[1], numbers))).term
            }));
        }
        let mut blocks = if n > LARGEST_UNBLOCKED { panels(n) } else { leaves(n, LEAF) };
        if !triangle.is_lower {
            blocks = blocks.iter().map(|rows| n - rows.end..n - rows.start).collect();
        }
        blocks.into_iter().fold(b.zeros(n, k), |x, rows| {
            let (known, own) = (if triangle.is_lower { 0..rows.start } else { rows.end..n }, b.rows(rows.clone()));
            let rest =
                if known.is_empty() { own } else { own - a.block(rows.clone(), known.clone()).times(x.rows(known)) };
            x.with(self.solve_block(triangle, a.block(rows.clone(), rows.clone()), rest), rows.start, 0)
        })
    }

    /// A solve with a block of the diagonal, of which there are more like it.
    pub fn solve_block<'b>(self, triangle: Triangle, a: Matrix<'b>, b: Matrix<'b>) -> Matrix<'b> {
        if a.height() <= 2 * LEAF {
            return self.solve(triangle, a, b);
        }
        self.shared(triangle.name(), [a, b], |[a, b]| [self.solve(triangle, a, b)])[0]
    }

    /// The same for right-hand sides that shrink from block to block, from `widest` columns.
    pub fn solve_beside<'b>(self, triangle: Triangle, a: Matrix<'b>, b: Matrix<'b>, widest: usize) -> Matrix<'b> {
        let width = if a.height() <= 2 * LEAF { b.width() } else { shared_length(b.width(), widest) };
        self.solve_block(triangle, a, b.padded(b.height(), width)).columns(0..b.width())
    }
}
