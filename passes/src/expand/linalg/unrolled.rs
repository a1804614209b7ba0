//! The smallest real factorisations as plain arithmetic, which stays in registers and fuses with what is around it.

use hlolift_frontend::{ElementType, Term};

use super::matrix::{Entries, Matrix};
use super::sizes;

/// The graph grows with the square of the size, and the machine code with its cube.
const LARGEST: usize = 8;

pub fn suits(a: Term<'_>) -> bool {
    !a.element().is_complex() && sizes(a).0.max(sizes(a).1) <= LARGEST
}

/// A number from 1, for each matrix.
fn counting(index: usize, like: Matrix<'_>) -> Matrix<'_> {
    like.term.builder.scalar(ElementType::S32, index as f64 + 1.0).beside(like)
}

/// LAPACK's `info`: 0, or the first step that failed, from 1.
fn first_failure<'b>(failed: &[Matrix<'b>]) -> Matrix<'b> {
    let none = counting(0, failed[0]).zeros(1, 1);
    failed.iter().enumerate().rfold(none, |info, (step, failed)| failed.select(counting(step, info), info))
}

/// The lower factor with zeros above it, and `info`.
pub fn cholesky(a: Matrix<'_>) -> [Matrix<'_>; 2] {
    let n = a.height();
    // Each column from the diagonal down.
    let (mut factor, mut failed): (Vec<Matrix>, Vec<Matrix>) = Default::default();
    for j in 0..n {
        let column = factor.iter().enumerate().fold(a.block(j..n, j..j + 1), |column, (k, &earlier)| {
            column - earlier.rows(j - k..n - k) * earlier.entry(j - k, 0)
        });
        let (square, below) = (column.entry(0, 0), column.rows(1..n - j));
        failed.push(square.gt(0.0).map(|holds| !holds));
        let root = square.map(Term::sqrt);
        factor.push(Matrix::stacked(&[root, below / root]));
    }
    let padded: Vec<_> = factor.iter().map(|column| column.lowered_to(n)).collect();
    [Matrix::side_by_side(&padded), first_failure(&failed)]
}

/// The factors, the pivots from 1, and `info`. Rows trade places by selection.
pub fn lu(a: Matrix<'_>) -> [Matrix<'_>; 3] {
    let (m, n) = (a.height(), a.width());
    let mut lines: Vec<Matrix> = (0..m).map(|i| a.rows(i..i + 1)).collect();
    let (mut pivots, mut failed) = (Vec::new(), Vec::new());
    for j in 0..m.min(n) {
        let (displaced, mut best, mut place) = (lines[j], lines[j], counting(j, a));
        for (i, &line) in lines.iter().enumerate().skip(j + 1) {
            let larger = line.entry(0, j).map(Term::abs).gt(best.entry(0, j).map(Term::abs));
            (best, place) = (larger.select(line, best), larger.select(counting(i, a), place));
        }
        let pivot = best.entry(0, j);
        let singular = pivot.equals(0.0);
        lines[j] = best;
        for (i, line) in lines.iter_mut().enumerate().skip(j + 1) {
            let swapped = place.equals(counting(i, a)).select(displaced, *line);
            let factor = swapped.entry(0, j) / singular.select(1.0.beside(pivot), pivot);
            let rest = swapped.columns(j + 1..n) - factor * best.columns(j + 1..n);
            *line = Matrix::side_by_side(&[swapped.columns(0..j), factor, rest]);
        }
        pivots.push(place);
        failed.push(singular);
    }
    [Matrix::stacked(&lines), Matrix::side_by_side(&pivots), first_failure(&failed)]
}
