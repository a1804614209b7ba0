//! Eigenvalues of large Hermitian matrices, and singular values: a reduction to two diagonals, their decomposition, and the
//! reflections applied to its vectors.

use hlolift_frontend::{BinaryOp, Routine, Term};

use super::blocking::Blocking;
use super::condensed::{Reflections, bidiagonal, tridiagonal};
use super::divide;
use super::householder::{power_of_two, sizes};
use super::matrix::{Entries, Matrix};
use super::routines::call_as_held;

/// Below this size the runtime's unblocked routines are about as fast, and take no time to compile.
pub const SMALLEST: usize = 64;

/// A matrix over a power of two that brings it to about 1. One that is not finite becomes zero.
pub struct Normalised<'b> {
    pub matrix: Matrix<'b>,
    scale: Matrix<'b>,
    is_finite: Matrix<'b>,
}

impl<'b> Normalised<'b> {
    pub fn new(a: Matrix<'b>) -> Self {
        let largest = sizes(a).across(BinaryOp::Maximum).down(BinaryOp::Maximum);
        let (scale, is_finite) = (power_of_two(largest), largest.map(Term::is_finite));
        let matrix = is_finite.select(a.by_parts(|part| part * (1.0.beside(scale) / scale)), 0.0);
        // The values of a zero matrix are exactly zero.
        Self { matrix, scale: largest.gt(0.0).select(scale, 0.0), is_finite }
    }

    /// From the lower triangle.
    pub fn hermitian(a: Matrix<'b>) -> Self {
        let offset = a.row_numbers() - a.column_numbers();
        Self::new(offset.gt(0.0).select(a, offset.lt(0.0).select(a.adjoint(), a.real().as_in(a))))
    }

    pub fn result(&self, x: Matrix<'b>) -> Matrix<'b> {
        self.is_finite.select(x, f64::NAN)
    }

    pub fn values(&self, values: Matrix<'b>) -> Matrix<'b> {
        self.result(values * self.scale)
    }

    pub fn info(&self, info: Matrix<'b>) -> Matrix<'b> {
        self.is_finite.select(info, 1.0)
    }
}

impl Blocking<'_> {
    /// Reflects rows of vectors, whose first entries the reflections leave alone.
    fn reflected_after_first<'b>(
        self,
        vectors: Matrix<'b>,
        Reflections { reflectors, taus }: Reflections<'b>,
    ) -> Matrix<'b> {
        let (n, vectors) = (vectors.width(), vectors.as_in(reflectors));
        let rest = self.times_q(vectors.columns(1..n), reflectors.block(0..n - 1, 1..n), taus.rows(0..n - 1), false);
        Matrix::side_by_side(&[vectors.columns(0..1), rest])
    }

    /// From the lower triangle: the eigenvectors, the eigenvalues in rising order, and `info`.
    pub fn eigen(self, a: Matrix<'_>) -> [Matrix<'_>; 3] {
        let a = Normalised::hermitian(a);
        let (diagonals, q) = tridiagonal(a.matrix);
        let [vectors, values, info] = divide::eigen(diagonals);
        [a.result(self.reflected_after_first(vectors, q)).transposed(), a.values(values), a.info(info)]
    }

    /// Of a matrix that is not wide: the singular values in falling order, so many columns of `U`, `V`, and `info`.
    pub fn singular(self, a: Matrix<'_>, columns: usize) -> [Matrix<'_>; 4] {
        let (m, n, a) = (a.height(), a.width(), Normalised::new(a));
        // A tall matrix is first made square by QR, whose work is all in matmuls.
        let qr = (m >= 2 * n).then(|| self.qr(a.matrix.transposed()));
        let square = qr.map(|[factors, _]| factors.columns(0..n).transposed());
        let (diagonals, [q, p]) =
            bidiagonal(square.map_or(a.matrix, |r| r.column_numbers().ge(r.row_numbers()).select(r, 0.0)));
        if columns == 0 {
            let solved =
                call_as_held(Routine::Bdsqr, [n, 0, 0, 0], &[1, 1], &[diagonals.on.term, diagonals.beside.term]);
            let [values, info] = [solved[0].reshape(&[1, n]), solved[1]].map(Matrix::batch_last);
            return [a.values(values), a.matrix.zeros(m, 0), a.matrix.zeros(n, 0), a.info(info)];
        }
        let [values, left, right, info] = divide::singular(diagonals);
        let sides = [[q.reflectors, q.taus]].into_iter().chain(qr);
        let left = sides.fold(left.as_in(a.matrix), |left, [reflectors, taus]| {
            let length = reflectors.width();
            self.times_q(left.identity(columns.min(length), length).with(left, 0, 0), reflectors, taus, false)
        });
        let [left, right] = [left, self.reflected_after_first(right, p)].map(|x| a.result(x).transposed());
        [a.values(values), left, right, a.info(info)]
    }
}
