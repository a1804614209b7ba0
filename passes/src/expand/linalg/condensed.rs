//! Reductions to two real diagonals by reflections from both sides.
//!
//! Within a panel the matrix is only read, and its updates are kept apart until one product applies them all (Dongarra,
//! Hammarling and Sorensen, 1989).

use hlolift_frontend::{BinaryOp, Term};

use super::blocking::leaves;
use super::householder::Reflection;
use super::matrix::{Matrix, repeat};

const NARROWEST_PANEL: usize = 16;
const MOST_PANELS: usize = 16;

/// The matrix `base - left^T conj(right)`. Vectors are rows.
#[derive(Clone, Copy)]
struct Deferred<'b> {
    base: Matrix<'b>,
    left: Matrix<'b>,
    right: Matrix<'b>,
}

impl<'b> Deferred<'b> {
    fn adjoint(self) -> Self {
        Self { base: self.base.adjoint(), left: self.right, right: self.left }
    }

    /// What the updates take from a product, given its product with `conj(right)`.
    fn taken(self, amounts: Matrix<'b>) -> Matrix<'b> {
        (amounts * self.left).down(BinaryOp::Add)
    }

    /// The conjugate of a row.
    fn conjugate_row(self, j: Term<'b>) -> Matrix<'b> {
        self.base.row(j).conjugate() - self.adjoint().taken(self.left.column(j).conjugate())
    }

    fn column(self, j: Term<'b>) -> Matrix<'b> {
        self.base.column(j).transposed() - self.taken(self.right.column(j).conjugate())
    }

    fn times(self, v: Matrix<'b>) -> Matrix<'b> {
        v.times(self.base.transposed()) - self.taken((self.right.conjugate() * v).across(BinaryOp::Add))
    }

    /// Less `a b^H`, as its update of this number.
    fn less(self, a: Matrix<'b>, b: Matrix<'b>, number: Term<'b>) -> Self {
        Self { left: self.left.with(a, number, 0), right: self.right.with(b, number, 0), ..self }
    }

    /// All but its first rows and columns.
    fn rest(self, first: usize) -> Matrix<'b> {
        let [left, right] = [self.left, self.right].map(|x| x.columns(first..x.width()));
        self.base.block(first..self.base.height(), first..self.base.width())
            - left.transposed().times(right.conjugate())
    }
}

/// Reflections, each in a row from the place where it acts, and a column of their `tau`.
#[derive(Clone, Copy)]
pub struct Reflections<'b> {
    pub reflectors: Matrix<'b>,
    pub taus: Matrix<'b>,
}

impl<'b> Reflections<'b> {
    fn none(like: Matrix<'b>, count: usize, length: usize) -> Self {
        Self { reflectors: like.zeros(count, length), taus: like.zeros(count, 1) }
    }

    /// With a panel's, which are every other one of its updates from `parity` on.
    fn with(self, updates: Matrix<'b>, parity: usize, taus: Matrix<'b>, first: usize) -> Self {
        let own = updates.map(|x| x.slice_along(0, parity..updates.height(), 2));
        Self { reflectors: self.reflectors.with(own, first, first), taus: self.taus.with(taus, first, 0) }
    }
}

/// Columns of equal length. The last entry beside the diagonal is zero.
#[derive(Clone, Copy)]
pub struct Diagonals<'b> {
    pub on: Matrix<'b>,
    pub beside: Matrix<'b>,
}

impl<'b> Diagonals<'b> {
    fn of_panels(panels: &[Matrix<'b>]) -> Self {
        let both = Matrix::stacked(panels);
        Self { on: both.columns(0..1), beside: both.columns(1..2) }
    }
}

fn panels(n: usize) -> Vec<std::ops::Range<usize>> {
    leaves(n, n.div_ceil(MOST_PANELS).max(NARROWEST_PANEL))
}

/// `T = Q^H A Q` of a Hermitian matrix, and `Q`, whose reflection `j` starts in place `j + 1`.
pub fn tridiagonal(a: Matrix<'_>) -> (Diagonals<'_>, Reflections<'_>) {
    let n = a.height();
    let (mut base, mut q, mut diagonals) = (a, Reflections::none(a, n, n), Vec::new());
    for step in panels(n) {
        let (count, none) = (step.len(), a.zeros(2 * step.len(), base.width()));
        let state = [none, none, a.zeros(count, 1), a.real().zeros(count, 2)];
        let [left, right, taus, entries] = repeat(count, [base], state, |j, [base], [left, right, taus, entries]| {
            let a = Deferred { base, left, right };
            let column = a.conjugate_row(j);
            let Reflection { v, tau, beta } = Reflection::new(column, j + 1);
            // With `p = tau A v` and `w = p - tau (p^H v) v / 2`, `H^H A H = A - v w^H - w v^H`.
            let p = tau * a.times(v);
            let w = p - tau * 0.5 * (p.conjugate() * v).across(BinaryOp::Add) * v;
            let a = a.less(v, w, j * 2).less(w, v, j * 2 + 1);
            let pair = Matrix::side_by_side(&[column.column(j).real(), beta]);
            [a.left, a.right, taus.with(tau, j, 0), entries.with(pair, j, 0)]
        });
        q = q.with(left, 0, taus, step.start);
        diagonals.push(entries);
        if step.end < n {
            base = Deferred { base, left, right }.rest(count);
        }
    }
    (Diagonals::of_panels(&diagonals), q)
}

/// The upper bidiagonal `B = Q^H A P` of a matrix that is not wide, `Q`, and `P`, whose reflection `j` starts in place `j + 1`.
pub fn bidiagonal(a: Matrix<'_>) -> (Diagonals<'_>, [Reflections<'_>; 2]) {
    let (m, n) = (a.height(), a.width());
    let (mut base, [mut q, mut p], mut diagonals) =
        (a, [m, n].map(|length| Reflections::none(a, n, length)), Vec::new());
    for step in panels(n) {
        let count = step.len();
        let [left, right] = [base.height(), base.width()].map(|length| a.zeros(2 * count, length));
        let state = [left, right, a.zeros(count, 2), a.real().zeros(count, 2)];
        let [left, right, taus, entries] = repeat(count, [base], state, |j, [base], [left, right, taus, entries]| {
            let a = Deferred { base, left, right };
            let down = Reflection::new(a.column(j), j);
            let a = a.less(down.v, down.tau * a.adjoint().times(down.v), j * 2);
            let across = Reflection::new(a.conjugate_row(j), j + 1);
            let a = a.less(across.tau * a.times(across.v), across.v, j * 2 + 1);
            let [both_taus, betas] =
                [[down.tau, across.tau], [down.beta, across.beta]].map(|x| Matrix::side_by_side(&x));
            [a.left, a.right, taus.with(both_taus, j, 0), entries.with(betas, j, 0)]
        });
        (q, p) = (q.with(left, 0, taus.columns(0..1), step.start), p.with(right, 1, taus.columns(1..2), step.start));
        diagonals.push(entries);
        if step.end < n {
            base = Deferred { base, left, right }.rest(count);
        }
    }
    (Diagonals::of_panels(&diagonals), [q, p])
}
