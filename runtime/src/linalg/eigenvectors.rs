//! Eigenvalues and eigenvectors of a general matrix, by substitution in its complex Schur form.

use num_complex::Complex;

use super::call::Call;
use super::matrix::{Matrix, Scalar, dot, largest, norm, subtract};
use super::schur::{decompose, eigenvalues, standardise};
use super::spectral::fail;

/// `[n, with left, with right]`: the complex eigenvalues, the complex left and right eigenvectors (each if wanted), and
/// `info`. A vector has length 1, and its largest entry is real. Its scratch holds two matrices and two complex ones.
pub fn geev<T: Scalar>(call: &mut Call, [n, with_left, with_right, _]: [usize; 4]) {
    let mut t = Matrix::<T>::copy_of(call.operand(n * n), call.scratch(n * n), n);
    let [values, left, right] = [n, with_left * n * n, with_right * n * n].map(|length| call.result::<T::Pair>(length));
    let Some(first_scale) = t.normalise() else {
        [values, left, right].into_iter().for_each(fail);
        return call.report(Some(0));
    };
    let weights = call.scratch(n);
    balance(&mut t, weights);
    let scale = first_scale * t.normalise().unwrap_or(1.0);
    let room = call.scratch(left.len().max(right.len()));
    let (z, failure) = decompose(call, &mut t, room);
    eigenvalues(&t, scale, values);
    call.report(failure);
    if z.data.is_empty() {
        return;
    }

    let [mut triangle, mut basis] = [&t, &z].map(|real| {
        let data = call.scratch::<T::Pair>(n * n);
        data.iter_mut().zip(real.data.iter()).for_each(|(entry, real)| *entry = Scalar::narrow(real.wide()));
        Matrix { data, rows: n }
    });
    (0..n - 1).for_each(|k| standardise(&mut triangle, &mut basis, k));
    let x = call.scratch::<T::Pair>(n);
    for (is_left, data) in [(true, left), (false, right)] {
        let mut vectors = Matrix { data, rows: n };
        for k in 0..vectors.columns() {
            let (before, vector, _) = vectors.around(k);
            let is_pair = |first: usize| !T::IS_COMPLEX && first + 1 < n && !t[(first + 1, first)].is_zero();
            if k > 0 && is_pair(k - 1) {
                (0..n).for_each(|row| vector[row] = Scalar::narrow(before[(row, k - 1)].wide().conj()));
                continue;
            }
            substitute(&triangle, k, is_left, x);
            vector.fill(Scalar::real(0.0));
            basis.columns_from(0).zip(x.iter()).for_each(|(column, &x)| subtract(vector, -x, column));
            for (entry, &weight) in vector.iter_mut().zip(weights.iter()) {
                *entry = entry.times(if is_left { 1.0 / weight } else { weight });
            }
            let is_flipped = is_pair(k) && triangle[(k, k)].wide().im < 0.0;
            normalise(vector, |entry| match entry {
                _ if !T::IS_COMPLEX && !is_pair(k) => entry.re.into(),
                _ if is_flipped => entry.conj(),
                _ => entry,
            });
        }
    }
}

/// Replaces `A` by `W^-1 A W`, with powers of two that make each row about as long as its column (Parlett and Reinsch).
fn balance<T: Scalar>(a: &mut Matrix<T>, weights: &mut [f64]) {
    weights.fill(1.0);
    let mut changed = true;
    while core::mem::take(&mut changed) {
        for (k, weight) in weights.iter_mut().enumerate() {
            let (column, row) =
                (norm(a.column(k)), libm::sqrt(a.columns_from(0).map(|column| column[k].wide().norm_sqr()).sum()));
            if column == 0.0 || row == 0.0 {
                continue;
            }
            let factor = libm::scalbn(1.0, (libm::ilogb(row) - libm::ilogb(column)) / 2);
            let stays_in_range =
                (T::EPSILON * T::EPSILON..1.0 / (T::EPSILON * T::EPSILON)).contains(&(*weight * factor));
            if stays_in_range && column * factor + row / factor < 0.95 * (column + row) {
                a.column(k).iter_mut().for_each(|entry| *entry = entry.times(factor));
                a.columns_from(0).for_each(|column| column[k] = column[k].times(1.0 / factor));
                (*weight, changed) = (*weight * factor, true);
            }
        }
    }
}

/// The eigenvector of an upper triangle for its `k`th diagonal entry. Equal eigenvalues are moved a rounding error apart.
fn substitute<T: Scalar>(t: &Matrix<T>, k: usize, is_left: bool, x: &mut [T]) {
    let (n, value) = (t.rows, t[(k, k)]);
    let least = T::EPSILON * value.size().max(T::EPSILON * T::EPSILON);
    let gap = |j: usize| Some(value - t[(j, j)]).filter(|gap| gap.size() >= least).unwrap_or(T::real(least));
    x.fill(T::zero());
    x[k] = T::one();
    let keep_small = |x: &mut [T], j: usize| {
        let size = x[j].size();
        if size > 1e3 {
            x.iter_mut().for_each(|entry| *entry = entry.times(1.0 / size));
        }
    };
    if is_left {
        for j in k + 1..n {
            x[j] = dot(&t.data[j * n..][k..j], &x[k..j]).over(gap(j).conj());
            keep_small(x, j);
        }
        return;
    }
    for j in (1..=k).rev() {
        let known = x[j];
        subtract(&mut x[..j], -known, &t.data[j * n..]);
        x[j - 1] = x[j - 1].over(gap(j - 1));
        keep_small(x, j - 1);
    }
}

/// Turns the largest entry real and positive, applies `adjust`, and scales to length 1.
fn normalise<T: Scalar>(vector: &mut [T], adjust: impl Fn(Complex<f64>) -> Complex<f64>) {
    let place = largest(vector.iter().map(|entry| entry.wide().norm_sqr()));
    let pivot = vector[place];
    vector.iter_mut().for_each(|entry| *entry = T::narrow(adjust(entry.over(pivot).wide())));
    vector[place] = T::one();
    let length = norm(vector);
    vector.iter_mut().for_each(|entry| *entry = entry.times(1.0 / length));
}
