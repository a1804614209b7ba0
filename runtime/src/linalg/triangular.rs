//! Cholesky and LU factorisations, and triangular solves.
//!
//! The factorisations look left: each column gets all its updates at once, while it is in the cache.

use core::array::from_fn;

use super::call::Call;
use super::matrix::{Scalar, largest, subtract, subtract_four};

/// Forward substitution in `y` with the first `count` columns of a lower triangle or trapezoid.
fn substitute<T: Scalar>(lower: &[T], count: usize, unit_diagonal: bool, y: &mut [T]) {
    let rows = y.len();
    for first in (0..count).step_by(4) {
        // Up to four unknowns are found among themselves, and then leave the rows below together.
        let end = if first + 4 <= count { first + 4 } else { rows };
        for k in first..count.min(first + 4) {
            if !unit_diagonal {
                y[k] = y[k].over(lower[k * rows + k]);
            }
            let known = y[k];
            subtract(&mut y[k + 1..end], known, &lower[k * rows + k + 1..]);
        }
        if end < rows {
            let known = from_fn(|k| y[first + k]);
            subtract_four(&mut y[end..], known, from_fn(|k| &lower[(first + k) * rows + end..]));
        }
    }
}

/// `[n, k, unit diagonal]`: from a lower triangle `L` and `B`, the `X` with `L X = B`.
pub fn trsm<T: Scalar>(call: &mut Call, [n, k, unit_diagonal, _]: [usize; 4]) {
    let lower = call.operand::<T>(n * n);
    call.in_place(n, k).columns_from(0).for_each(|column| substitute(lower, n, unit_diagonal != 0, column));
}

/// `[n]`: `A` with its lower triangle replaced by the `L` of `A = L L^H`, and `info`.
pub fn potrf<T: Scalar>(call: &mut Call, [n, ..]: [usize; 4]) {
    let mut a = call.in_place::<T>(n, n);
    let failure = (0..n).find(|&j| {
        let (done, column, _) = a.around(j);
        let (column, below) = (&mut column[j..], |k: usize| &done.data[k * n + j..]);
        for k in (0..j / 4 * 4).step_by(4) {
            subtract_four(column, from_fn(|i| done[(j, k + i)].conj()), from_fn(|i| below(k + i)));
        }
        (j / 4 * 4..j).for_each(|k| subtract(column, done[(j, k)].conj(), below(k)));
        let square = column[0].wide().re;
        if square > 0.0 {
            let root = libm::sqrt(square);
            column.iter_mut().for_each(|x| *x = x.over(T::real(root)));
            column[0] = T::real(root);
        }
        square <= 0.0 || square.is_nan()
    });
    call.report(failure);
}

/// `[m, n]`: `L` and `U` in place of `A`, the row that each row was swapped with (from 1), and `info`.
pub fn getrf<T: Scalar>(call: &mut Call, [m, n, ..]: [usize; 4]) {
    let (mut a, pivots, mut failure) = (call.in_place::<T>(m, n), call.result::<i32>(m.min(n)), None);
    for j in 0..n {
        let (done, column, _) = a.around(j);
        substitute(done.data, j.min(m), true, column);
        if j >= m {
            continue;
        }
        let row = j + largest(column[j..].iter().map(|x| x.size()));
        pivots[j] = row as i32 + 1;
        a.columns_from(0).for_each(|column| column.swap(j, row));
        match a[(j, j)] {
            pivot if pivot.is_zero() => failure = failure.or(Some(j)),
            pivot => a.column(j)[j + 1..].iter_mut().for_each(|x| *x = x.over(pivot)),
        }
    }
    call.report(failure);
}
