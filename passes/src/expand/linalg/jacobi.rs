//! A batch of tiny real matrices is decomposed by Jacobi's rotations, as plain arithmetic with one matrix in each lane.

use hlolift_frontend::{BinaryOp, ElementType, Term};

use super::matrix::{Entries, Matrix};
use super::spectral::Normalised;
use crate::expand::formulas::copy_sign;

/// The code grows with the fourth power of the size.
const LARGEST: usize = 3;
/// Fewer matrices take the runtime less time than this takes to compile.
const SMALLEST_BATCH: usize = 32;

pub fn suits(a: Term<'_>) -> bool {
    let (m, n) = super::sizes(a);
    !a.element().is_complex() && m == n && n <= LARGEST && a.count() >= SMALLEST_BATCH * m * n
}

/// The pairs to rotate. One rotation settles two rows. With three, each sweep at least doubles the digits.
fn sweeps(a: Matrix<'_>) -> impl Iterator<Item = (usize, usize)> + use<> {
    let n = a.width();
    let count = match a.element() {
        _ if n == 2 => 2,
        ElementType::F32 => 5,
        _ => 6,
    };
    (0..count).flat_map(move |_| (0..n).flat_map(move |p| (p + 1..n).map(move |q| (p, q))))
}

/// `(x, y)` over the larger, and the length of that. Both are zero if they are about to underflow.
fn direction<'b>(x: Matrix<'b>, y: Matrix<'b>) -> [Matrix<'b>; 3] {
    let (size, least) =
        (x.zip(y, |x, y| x.abs().max(y.abs())), if x.element() == ElementType::F32 { 1e-30 } else { 1e-290 });
    let [x, y] = [x, y].map(|part| size.gt(least).select(part * (1.0.beside(size) / size), 0.0));
    [x, y, (x * x + y * y).map(Term::sqrt)]
}

#[derive(Clone, Copy)]
struct Rotation<'b> {
    cosine: Matrix<'b>,
    sine: Matrix<'b>,
}

impl<'b> Rotation<'b> {
    /// The smaller one that makes `[a b; b c]` diagonal, and what that moves from `a` to `c`.
    fn symmetric(a: Matrix<'b>, b: Matrix<'b>, c: Matrix<'b>) -> (Self, Matrix<'b>) {
        let [half, beside, length] = direction((c - a) * 0.5, b);
        let tangent = length.gt(0.0).select(beside / (half + length.zip(half, copy_sign)), 0.0);
        let cosine = 1.0.beside(a) / (tangent * tangent + 1.0).map(Term::sqrt);
        (Self { cosine, sine: tangent * cosine }, tangent * b)
    }

    /// The one that moves all of `y` into `x`.
    fn clearing(x: Matrix<'b>, y: Matrix<'b>) -> Self {
        let [x, y, length] = direction(x, y);
        let acts = length.gt(0.0);
        Self { cosine: acts.select(x / length, 1.0), sine: acts.select(y.map(|y| -y) / length, 0.0) }
    }

    fn of(self, x: Matrix<'b>, y: Matrix<'b>) -> (Matrix<'b>, Matrix<'b>) {
        (self.cosine * x - self.sine * y, self.sine * x + self.cosine * y)
    }

    fn turn(self, all: &mut [Matrix<'b>], p: usize, q: usize) {
        (all[p], all[q]) = self.of(all[p], all[q]);
    }
}

fn columns(a: Matrix<'_>) -> Vec<Matrix<'_>> {
    (0..a.width()).map(|j| a.columns(j..j + 1)).collect()
}

/// Sorts by the first list, and the others with it.
fn sort<'b>(lists: &mut [&mut Vec<Matrix<'b>>], precedes: fn(Matrix<'b>, Matrix<'b>) -> Matrix<'b>) {
    for j in (1..lists[0].len()).flat_map(|last| (1..=last).rev()) {
        let swaps = precedes(lists[0][j], lists[0][j - 1]);
        for list in lists.iter_mut() {
            (list[j - 1], list[j]) = (swaps.select(list[j], list[j - 1]), swaps.select(list[j - 1], list[j]));
        }
    }
}

/// From the lower triangle: the eigenvectors, the eigenvalues in rising order, and `info`.
pub fn eigen(a: Matrix<'_>) -> [Matrix<'_>; 3] {
    let (n, a) = (a.height(), Normalised::hermitian(a));
    let mut vectors = columns(a.matrix.identity(n, n));
    let mut values: Vec<_> = (0..n).map(|i| a.matrix.entry(i, i)).collect();
    let mut beside: Vec<Vec<_>> = (0..n).map(|i| (0..n).map(|j| a.matrix.entry(i, j)).collect()).collect();
    for (p, q) in sweeps(a.matrix) {
        let (rotation, moved) = Rotation::symmetric(values[p], beside[p][q], values[q]);
        (values[p], values[q], beside[p][q]) = (values[p] - moved, values[q] + moved, moved.zeros(1, 1));
        for other in (0..n).filter(|other| ![p, q].contains(other)) {
            let [(a, b), (c, d)] = [p, q].map(|i| (i.min(other), i.max(other)));
            (beside[a][b], beside[c][d]) = rotation.of(beside[a][b], beside[c][d]);
        }
        rotation.turn(&mut vectors, p, q);
    }
    sort(&mut [&mut values, &mut vectors], Matrix::lt);
    let [vectors, values] = [vectors, values].map(|parts| Matrix::side_by_side(&parts));
    [a.result(vectors), a.values(values), a.info(values.row_numbers().zeros(1, 1))]
}

/// The singular values in falling order, `U`, `V` and `info`. Rotations make the columns orthogonal, and a QR factorisation
/// of those gives a whole `U` also where one is zero (McAdams and others, 2011).
pub fn singular<'b>(a: Matrix<'b>) -> [Matrix<'b>; 4] {
    let (n, a) = (a.height(), Normalised::new(a));
    let (mut images, mut right) = (columns(a.matrix), columns(a.matrix.identity(n, n)));
    let (mut left, dot) = (right.clone(), |x: Matrix<'b>, y: Matrix<'b>| (x * y).down(BinaryOp::Add));
    for (p, q) in sweeps(a.matrix) {
        let (x, y) = (images[p], images[q]);
        let (rotation, _) = Rotation::symmetric(dot(x, x), dot(x, y), dot(y, y));
        [&mut images, &mut right].into_iter().for_each(|all| rotation.turn(all, p, q));
    }
    let mut values: Vec<_> = images.iter().map(|&x| dot(x, x).map(Term::sqrt)).collect();
    sort(&mut [&mut values, &mut images, &mut right], Matrix::gt);
    let mut rows = columns(Matrix::side_by_side(&images).transposed());
    for p in 0..n {
        for q in p + 1..n {
            let rotation = Rotation::clearing(rows[p].entry(p, 0), rows[q].entry(p, 0));
            [&mut rows, &mut left].into_iter().for_each(|all| rotation.turn(all, p, q));
        }
        left[p] = rows[p].entry(p, 0).lt(0.0).select(left[p].map(|x| -x), left[p]);
    }
    let [values, left, right] = [values, left, right].map(|parts| Matrix::side_by_side(&parts));
    [a.values(values), a.result(left), a.result(right), a.info(values.row_numbers().zeros(1, 1))]
}
