//! Householder reflections, and the factorisations that are products of them.
//!
//! A reflection is `H = I - tau v v^H`, where `v` is 1 followed by a *tail* that is stored where it made zeros.

use core::ops::Range;

use super::call::Call;
use super::matrix::{Matrix, Scalar, dot, largest, norm, subtract};

/// Returns the `tau` for which `H^H x` is real in its first entry and 0 in the others, and leaves that entry and the tail.
pub fn reflector<T: Scalar>(x: &mut [T]) -> T {
    let (first, rest) = (x[0].wide(), norm(&x[1..]));
    if rest == 0.0 && first.im == 0.0 {
        return T::zero();
    }
    let beta = -libm::hypot(first.norm(), rest).copysign(first.re);
    // A length near the subnormal numbers has too few digits for an orthogonal `H`.
    if beta.abs() < f64::MIN_POSITIVE / f64::EPSILON {
        let scale = 1.0 / (f64::EPSILON * f64::EPSILON);
        x.iter_mut().for_each(|x| *x = x.times(scale));
        let tau = reflector(x);
        x[0] = x[0].times(1.0 / scale);
        return tau;
    }
    x[1..].iter_mut().for_each(|x| *x = T::narrow(x.wide() / beta).over(T::narrow(first / beta - 1.0)));
    x[0] = T::real(beta);
    T::narrow(1.0 - first / beta)
}

/// `y = H y`.
pub fn reflect<T: Scalar>(tail: &[T], tau: T, y: &mut [T]) {
    if !tau.is_zero() {
        let amount = tau * (y[0] + dot(tail, &y[1..]));
        y[0] -= amount;
        subtract(&mut y[1..], amount, tail);
    }
}

/// `A = A H`, in these rows of the columns from `first` on.
pub fn reflect_rows<T: Scalar>(
    a: &mut Matrix<T>,
    rows: Range<usize>,
    first: usize,
    tail: &[T],
    tau: T,
    work: &mut [T],
) {
    let (v, product) = (|| [T::one()].into_iter().chain(tail.iter().copied()), &mut work[..rows.len()]);
    product.fill(T::zero());
    v().zip(a.columns_from(first)).for_each(|(v, column)| subtract(product, -v, &column[rows.clone()]));
    v().zip(a.columns_from(first)).for_each(|(v, column)| subtract(&mut column[rows.clone()], tau * v.conj(), product));
}

/// The leading columns of `H_0 H_1 ...`, where reflection `k` starts in row `k + offset` of column `k`.
pub fn product<'a, T: Scalar>(
    reflectors: &[T],
    rows: usize,
    taus: &[T],
    offset: usize,
    q: &'a mut [T],
) -> Matrix<'a, T> {
    let mut q = Matrix::identity(q, rows);
    for (k, &tau) in taus.iter().enumerate().rev() {
        let tail = &reflectors[k * rows..][k + offset + 1..rows];
        q.columns_from(k + offset).for_each(|column| reflect(tail, tau, &mut column[k + offset..]));
    }
    q
}

/// Clears a column below a row, and reflects the columns after it too.
pub fn clear_column<T: Scalar>(a: &mut Matrix<T>, row: usize, column: usize) -> T {
    let (_, own, mut rest) = a.around(column);
    let tau = reflector(&mut own[row..]);
    rest.columns_from(0).for_each(|column| reflect(&own[row + 1..], tau.conj(), &mut column[row..]));
    tau
}

/// `[m, n]`: `R` with the reflectors below it, and their `tau`.
pub fn geqrf<T: Scalar>(call: &mut Call, [m, n, ..]: [usize; 4]) {
    let mut a = call.in_place::<T>(m, n);
    call.result(m.min(n)).iter_mut().enumerate().for_each(|(k, tau)| *tau = clear_column(&mut a, k, k));
}

/// `[m, n]`: as `geqrf`, taking the longest remaining column each time, after those whose flag in the second operand is
/// set. The second result is where each column came from, from 1.
pub fn geqp3<T: Scalar>(call: &mut Call, [m, n, ..]: [usize; 4]) {
    let (mut a, flags, order) = (call.in_place::<T>(m, n), call.operand::<i32>(n), call.result::<i32>(n));
    (1..).zip(order.iter_mut()).for_each(|(number, place)| *place = number);
    let mut fixed = 0;
    for column in (0..n).filter(|&column| flags[column] != 0) {
        a.swap_columns(fixed, column);
        order.swap(fixed, column);
        fixed += 1;
    }
    for (k, tau) in call.result(m.min(n)).iter_mut().enumerate() {
        if k >= fixed {
            let longest = k + largest(a.columns_from(k).map(|column| norm(&column[k..])));
            a.swap_columns(k, longest);
            order.swap(k, longest);
        }
        *tau = clear_column(&mut a, k, k);
    }
}

/// `[m, n, k]`: from reflectors and `k` of their `tau`, the first `n` columns of `Q`.
pub fn orgqr<T: Scalar>(call: &mut Call, [m, n, k, _]: [usize; 4]) {
    product::<T>(call.operand(m * n), m, call.operand(k), 0, call.result(m * n));
}

/// `[m, n, k, adjoint]`: from `k` reflectors, their `tau` and an `m` by `n` matrix `C`, `Q C` or `Q^H C`.
pub fn ormqr<T: Scalar>(call: &mut Call, [m, n, k, adjoint]: [usize; 4]) {
    let (reflectors, taus) = (call.operand::<T>(m * k), call.operand::<T>(k));
    for column in call.in_place(m, n).columns_from(0) {
        for step in 0..k {
            let (j, tau) = if adjoint != 0 { (step, taus[step].conj()) } else { (k - 1 - step, taus[k - 1 - step]) };
            reflect(&reflectors[j * m..][j + 1..m], tau, &mut column[j..]);
        }
    }
}

/// Reduces these rows and columns to upper Hessenberg form, `Q^H A Q`. It needs `n` entries to work in.
pub fn hessenberg<T: Scalar>(a: &mut Matrix<T>, active: Range<usize>, taus: &mut [T], work: &mut [T]) {
    taus.fill(T::zero());
    for (k, tau) in taus.iter_mut().enumerate().take(active.end - 1).skip(active.start) {
        let (_, own, mut rest) = a.around(k);
        *tau = reflector(&mut own[k + 1..active.end]);
        let tail = &own[k + 2..active.end];
        reflect_rows(&mut rest, 0..active.end, 0, tail, *tau, work);
        rest.columns_from(0).for_each(|column| reflect(tail, tau.conj(), &mut column[k + 1..active.end]));
    }
}

/// `[n, first, end]`: the Hessenberg form with the reflectors below it, their `n - 1` `tau`, and `info`.
pub fn gehrd<T: Scalar>(call: &mut Call, [n, first, end, _]: [usize; 4]) {
    hessenberg::<T>(&mut call.in_place(n, n), first..end, call.result(n - 1), call.scratch(n));
    call.report(None);
}

/// Reduces the Hermitian matrix in the lower triangle to real tridiagonal form. It needs `n` entries to work in.
pub fn tridiagonalise<T: Scalar>(a: &mut Matrix<T>, taus: &mut [T], work: &mut [T]) {
    (0..a.rows).for_each(|k| a[(k, k)] = T::real(a[(k, k)].wide().re));
    for (k, tau) in taus.iter_mut().enumerate() {
        let (_, own, mut rest) = a.around(k);
        let v = &mut own[k + 1..];
        *tau = reflector(v);
        let (beta, w) = (core::mem::replace(&mut v[0], T::one()), &mut work[..v.len()]);
        // With `p = tau A v` and `w = p - tau (p^H v) v / 2`, `H^H A H = A - v w^H - w v^H`.
        w.fill(T::zero());
        for (j, column) in rest.columns_from(0).enumerate() {
            let column = &column[k + 1 + j..];
            subtract(&mut w[j..], -*tau * v[j], column);
            w[j] += *tau * dot(&column[1..], &v[j + 1..]);
        }
        subtract(w, tau.times(0.5) * dot(w, v), v);
        for (j, column) in rest.columns_from(0).enumerate() {
            let (column, factors) = (&mut column[k + 1 + j..], (w[j].conj(), v[j].conj()));
            column.iter_mut().zip(&v[j..]).zip(&w[j..]).for_each(|((a, &v), &w)| *a -= v * factors.0 + w * factors.1);
            column[0] = T::real(column[0].wide().re);
        }
        v[0] = beta;
    }
}

/// `[n]`: the lower triangle as a tridiagonal matrix with the reflectors below it, its real diagonal and subdiagonal,
/// the `n - 1` `tau`, and `info`.
pub fn sytrd<T: Scalar>(call: &mut Call, [n, ..]: [usize; 4]) {
    let (mut a, diagonals) = (call.in_place::<T>(n, n), [call.result::<T::Part>(n), call.result(n - 1)]);
    tridiagonalise(&mut a, call.result(n - 1), call.scratch(n));
    for (offset, diagonal) in diagonals.into_iter().enumerate() {
        diagonal.iter_mut().enumerate().for_each(|(k, entry)| *entry = Scalar::narrow(a[(k + offset, k)].wide()));
    }
    call.report(None);
}
