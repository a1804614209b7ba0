//! Hermitian eigenvalues and singular values: a reduction to two real diagonals, and then implicit QR steps with
//! Wilkinson's shift (Golub and Van Loan, "Matrix Computations", sections 8.3 and 8.6). The diagonals are kept in f64.

use super::bidiagonal::diagonalise;
use super::call::Call;
use super::householder::{clear_column, product, reflect_rows, reflector, tridiagonalise};
use super::matrix::{Matrix, Scalar, largest, vectorised};

/// Two or three steps for each value are usual.
pub const MOST_STEPS_PER_VALUE: usize = 60;

/// `(c, s, r)` with `c x + s y = r` and `c y - s x = 0`.
pub fn givens(x: f64, y: f64) -> (f64, f64, f64) {
    let scale = if x * x + y * y < 1e-280 { libm::scalbn(1.0, 600) } else { 1.0 };
    let (x, y) = (x * scale, y * scale);
    let r = libm::sqrt(x * x + y * y);
    if r == 0.0 { (1.0, 0.0, 0.0) } else { (x / r, y / r, if scale == 1.0 { r } else { r / scale }) }
}

pub fn rotate<T: Scalar>(q: &mut Matrix<T>, a: usize, b: usize, c: f64, s: f64) {
    let (rows, pairs) = (q.rows, q.pairs(a, b));
    vectorised(
        rows,
        #[inline(always)]
        move || pairs.for_each(|(x, y)| (*x, *y) = (x.times(c) + y.times(s), y.times(c) - x.times(s))),
    );
}

/// The eigenvalue of the symmetric `[a b; b c]` that is nearer to `c`.
pub fn wilkinson_shift(a: f64, b: f64, c: f64) -> f64 {
    let half = (a - c) / 2.0;
    if b == 0.0 { c } else { c - b * (b / (half + libm::hypot(half, b).copysign(half))) }
}

/// Applies `step` to the last block that has no negligible entry beside its diagonal, until there is none.
/// Fails with the place that did not converge.
fn iterate(d: &mut [f64], e: &mut [f64], mut step: impl FnMut(&mut [f64], &mut [f64], usize, usize)) -> Option<usize> {
    let (mut last, mut steps, floor) = (e.len(), 0, f64::EPSILON * f64::EPSILON);
    while last > 0 {
        let negligible = |k: usize| e[k].abs() <= floor.max(f64::EPSILON / 2.0 * (d[k].abs() + d[k + 1].abs()));
        let first = (0..last).rfind(|&k| negligible(k)).map_or(0, |k| k + 1);
        if first > 0 {
            e[first - 1] = 0.0;
        }
        if first == last {
            last -= 1;
        } else if steps == MOST_STEPS_PER_VALUE * d.len() {
            return Some(last);
        } else {
            step(d, e, first, last);
            steps += 1;
        }
    }
    None
}

/// Sorts by falling `sign * value`, with the columns that belong to the values, and writes the values out.
pub fn sort<T: Scalar>(d: &mut [f64], sign: f64, vectors: &mut [Matrix<T>], scale: f64, values: &mut [T::Part]) {
    for k in 0..d.len() {
        let next = k + largest(d[k..].iter().map(|value| sign * value));
        d.swap(k, next);
        vectors.iter_mut().for_each(|q| q.swap_columns(k, next));
        values[k] = Scalar::real(d[k] * scale);
    }
}

/// What a matrix that is not finite gives.
pub fn fail<T: Scalar>(results: &mut [T]) {
    results.fill(T::real(f64::NAN));
}

/// `[n, with vectors]`: of the Hermitian matrix in the lower triangle, the eigenvectors (if wanted), the eigenvalues in
/// rising order, and `info`. Its scratch holds one matrix.
pub fn syev<T: Scalar>(call: &mut Call, [n, with_vectors, ..]: [usize; 4]) {
    let mut a = Matrix::<T>::copy_of(call.operand(n * n), call.scratch(n * n), n);
    let (vectors, values) = (call.result::<T>(with_vectors * n * n), call.result::<T::Part>(n));
    a.columns_from(0).enumerate().for_each(|(k, column)| column[..k].fill(T::zero()));
    let Some(scale) = a.normalise() else {
        fail(vectors);
        fail(values);
        return call.report(Some(0));
    };
    let (taus, d, e) = (call.scratch(n - 1), call.scratch::<f64>(n), call.scratch::<f64>(n - 1));
    tridiagonalise(&mut a, taus, call.scratch(n));
    d.iter_mut().enumerate().for_each(|(k, d)| *d = a[(k, k)].wide().re);
    e.iter_mut().enumerate().for_each(|(k, e)| *e = a[(k + 1, k)].wide().re);
    let mut q = product(a.data, n, taus, 1, vectors);

    let failure = iterate(d, e, |d, e, first, last| {
        let (mut x, mut bulge) = (d[first] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), e[first]);
        for k in first..last {
            let (c, s, r) = givens(x, bulge);
            if k > first {
                e[k - 1] = r;
            }
            let change = (d[k + 1] - d[k]) * s + 2.0 * c * e[k];
            (d[k], d[k + 1], e[k]) = (d[k] + s * change, d[k + 1] - s * change, c * change - e[k]);
            if k + 1 < last {
                (x, bulge, e[k + 1]) = (e[k], s * e[k + 1], c * e[k + 1]);
            }
            rotate(&mut q, k, k + 1, c, s);
        }
    });
    sort(d, -1.0, &mut [q], scale, values);
    call.report(failure);
}

/// `[m, n, columns of U]` with `m >= n`: the singular values in falling order, `U` and `V` (if `U` has columns), and `info`.
/// Its scratch holds two matrices.
pub fn gesvd<T: Scalar>(call: &mut Call, [m, n, u_columns, _]: [usize; 4]) {
    let mut a = Matrix::<T>::copy_of(call.operand(m * n), call.scratch(m * n), m);
    let (values, u, v) =
        (call.result::<T::Part>(n), call.result::<T>(m * u_columns), call.result::<T>(n * n.min(u_columns)));
    let Some(scale) = a.normalise() else {
        [u, v].into_iter().for_each(fail);
        fail(values);
        return call.report(Some(0));
    };
    let (mut across, work) = (Matrix { data: call.scratch::<T>(n * n), rows: n }, call.scratch(m));
    let (left_taus, right_taus) = (call.scratch(n), call.scratch(n - 1));
    let (d, e) = (call.scratch::<f64>(n), call.scratch::<f64>(n - 1));
    for k in 0..n {
        left_taus[k] = clear_column(&mut a, k, k);
        d[k] = a[(k, k)].wide().re;
        if k + 1 < n {
            let row = &mut across.column(k)[k + 1..];
            (k + 1..).zip(row.iter_mut()).for_each(|(column, entry)| *entry = a[(k, column)].conj());
            right_taus[k] = reflector(row);
            e[k] = row[0].wide().re;
            reflect_rows(&mut a, k + 1..m, k + 1, &row[1..], right_taus[k], work);
        }
    }
    let (mut u, mut v) = (product(a.data, m, left_taus, 0, u), product(across.data, n, right_taus, 1, v));

    let failure = diagonalise(d, e, &mut u, &mut v);
    sort(d, 1.0, &mut [u, v], scale, values);
    call.report(failure);
}
