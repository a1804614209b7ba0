//! Cholesky's factorisation, looking left: each step gets all its updates in one product.

use hlolift_frontend::{BinaryOp, Term};

use super::blocking::{Blocking, LARGEST_UNBLOCKED, leaves, panels};
use super::matrix::{Matrix, repeat};
use super::solve::Triangle;

const LEAF: usize = 16;

/// The first rows of `U`, from those of `A`. Vectors run along them.
fn leaf(a: Matrix<'_>) -> Matrix<'_> {
    repeat(a.height(), [a], [a.zeros(a.height(), a.width())], |j, [a], [u]| {
        let (rest, at) = (a.row(j) - (u.column(j).conjugate() * u).down(BinaryOp::Add), u.column_numbers());
        let root = rest.column(j).real().map(Term::sqrt);
        let row = at.gt(j).select(rest.by_parts(|part| part / root), at.equals(j).select(root.as_in(u), 0.0));
        [u.with(row, j, 0)]
    })[0]
}

/// The `U` of `A = U^H U`, from the upper triangle.
fn by_rows(a: Matrix<'_>) -> Matrix<'_> {
    let n = a.height();
    leaves(n, LEAF).into_iter().fold(a.zeros(n, n), |u, rows| {
        let (first, own) = (rows.start, a.block(rows.clone(), rows.start..n));
        let rest =
            if first == 0 { own } else { own - u.block(0..first, rows).adjoint().times(u.block(0..first, first..n)) };
        u.with(leaf(rest), first, first)
    })
}

impl Blocking<'_> {
    /// The `L` of `A = L L^H` with zeros above it, from the lower triangle.
    fn lower_factor(self, a: Matrix<'_>) -> Matrix<'_> {
        let n = a.height();
        if n <= LARGEST_UNBLOCKED {
            // The transpose is the conjugate, and so is its factor.
            return by_rows(a.transposed()).transposed();
        }
        let panels = panels(n);
        let widest = n - panels[0].end;
        panels.into_iter().fold(a.zeros(n, n), |l, columns| {
            let (first, width, own) = (columns.start, columns.len(), a.block(columns.start..n, columns.clone()));
            let done = l.block(first..n, 0..first);
            let rest = if first == 0 { own } else { own - done.times(done.rows(0..width).adjoint()) };
            let [corner] = self.shared("cholesky", [rest.rows(0..width)], |[a]| [self.lower_factor(a)]);
            let l = l.with(corner, first, first);
            if columns.end == n {
                return l;
            }
            let below = self.solve_beside(
                Triangle::LOWER,
                corner.conjugate(),
                rest.rows(width..n - first).transposed(),
                widest,
            );
            l.with(below.transposed(), columns.end, first)
        })
    }

    /// The lower factor and `info`.
    pub fn cholesky(self, a: Matrix<'_>) -> [Matrix<'_>; 2] {
        let factor = self.lower_factor(a);
        [factor, factor.diagonal().real().gt(0.0).map(|holds| !holds).first_failure()]
    }
}
