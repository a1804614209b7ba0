//! Small real factorisations and solves as plain arithmetic, which can stay in registers and needs no runtime.
//!
//! Every piece keeps the matrix's rank, so an entry has the shape `[batch..., 1, 1]`.

use std::ops::Range;

use hlolift_frontend::{ArrayType, ElementType, PadDim, Term};

use super::sizes;

/// The graph grows with the square of the size, and the machine code with its cube.
const LARGEST: usize = 8;

pub fn suits(a: Term<'_>) -> bool {
    !a.element().is_complex() && sizes(a).0.max(sizes(a).1) <= LARGEST
}

fn rows(matrix: Term<'_>, range: Range<usize>) -> Term<'_> {
    matrix.slice_along(matrix.rank() - 2, range, 1)
}

fn columns(matrix: Term<'_>, range: Range<usize>) -> Term<'_> {
    matrix.slice_along(matrix.rank() - 1, range, 1)
}

fn entry(matrix: Term<'_>, row: usize, column: usize) -> Term<'_> {
    columns(rows(matrix, row..row + 1), column..column + 1)
}

/// An entry without its two last axes.
fn per_matrix(entry: Term<'_>) -> Term<'_> {
    entry.reshape(&entry.shape()[..entry.rank() - 2])
}

/// An entry repeated to the shape of a piece.
fn spread<'b>(entry: Term<'b>, like: Term<'b>) -> Term<'b> {
    per_matrix(entry).broadcast(&like.shape(), &(0..entry.rank() - 2).collect::<Vec<_>>())
}

/// LAPACK's `info`: 0, or the first step that failed, from 1.
fn first_failure<'b>(failed: &[Term<'b>]) -> Term<'b> {
    let none = failed[0].builder.zeros(&ArrayType::new(ElementType::S32, &failed[0].shape()));
    per_matrix(
        failed.iter().enumerate().rfold(none, |info, (step, failed)| failed.select(info.like(step as i64 + 1), info)),
    )
}

/// The lower factor with zeros above it, and `info`.
pub fn cholesky(a: Term<'_>) -> (Term<'_>, Term<'_>) {
    let (n, down) = (sizes(a).0, a.rank() - 2);
    // Each column from the diagonal down.
    let (mut factor, mut failed): (Vec<Term>, Vec<Term>) = Default::default();
    for j in 0..n {
        let column = factor.iter().enumerate().fold(rows(columns(a, j..j + 1), j..n), |column, (k, &earlier)| {
            column - rows(earlier, j - k..n - k) * spread(entry(earlier, j - k, 0), column)
        });
        let (square, below) = (entry(column, 0, 0), rows(column, 1..n - j));
        failed.push(!square.gt(0.0));
        let root = square.sqrt();
        factor.push(if j + 1 == n { root } else { a.builder.concatenate(&[root, below / spread(root, below)], down) });
    }
    let padded =
        factor.iter().zip(0..).map(|(column, low)| column.pad_along(down, 0.0, PadDim { low, high: 0, interior: 0 }));
    (a.builder.concatenate(&padded.collect::<Vec<_>>(), down + 1), first_failure(&failed))
}

/// The `X` with `A X = B`, row by row.
pub fn solve<'b>(a: Term<'b>, b: Term<'b>, lower: bool, unit_diagonal: bool) -> Term<'b> {
    let n = sizes(a).0;
    let mut solved: Vec<(usize, Term)> = Vec::new();
    for i in (0..n).map(|step| if lower { step } else { n - 1 - step }) {
        let row = solved.iter().fold(rows(b, i..i + 1), |row, &(k, known)| row - spread(entry(a, i, k), row) * known);
        solved.push((i, if unit_diagonal { row } else { row / spread(entry(a, i, i), row) }));
    }
    solved.sort_by_key(|row| row.0);
    a.builder.concatenate(&solved.iter().map(|row| row.1).collect::<Vec<_>>(), a.rank() - 2)
}

/// The factors, the pivots from 1, and `info`. Rows trade places by selection.
pub fn lu(a: Term<'_>) -> Vec<Term<'_>> {
    let ((m, n), across) = (sizes(a), a.rank() - 1);
    let mut lines: Vec<Term> = (0..m).map(|i| rows(a, i..i + 1)).collect();
    let (mut pivots, mut failed) = (Vec::new(), Vec::new());
    for j in 0..m.min(n) {
        let (displaced, mut best) = (lines[j], lines[j]);
        let mut place = a.builder.scalar(ElementType::S32, (j + 1) as f64).splat(&entry(best, 0, j).shape());
        for (i, &line) in lines.iter().enumerate().skip(j + 1) {
            let larger = entry(line, 0, j).abs().gt(entry(best, 0, j).abs());
            (best, place) = (spread(larger, best).select(line, best), larger.select(place.like(i as i64 + 1), place));
        }
        let pivot = entry(best, 0, j);
        let singular = pivot.equals(0.0);
        lines[j] = best;
        for (i, line) in lines.iter_mut().enumerate().skip(j + 1) {
            let swapped = spread(place.equals(i as i64 + 1), best).select(displaced, *line);
            let (factor, rest) =
                (entry(swapped, 0, j) / singular.select(pivot.like(1.0), pivot), columns(swapped, j + 1..n));
            let pieces = [columns(swapped, 0..j), factor, rest - spread(factor, rest) * columns(best, j + 1..n)];
            *line = a
                .builder
                .concatenate(&pieces.into_iter().filter(|piece| piece.count() > 0).collect::<Vec<_>>(), across);
        }
        pivots.push(place.reshape(&place.shape()[..across]));
        failed.push(singular);
    }
    vec![a.builder.concatenate(&lines, across - 1), a.builder.concatenate(&pivots, across - 1), first_failure(&failed)]
}
