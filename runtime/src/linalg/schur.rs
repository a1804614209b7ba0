//! The Schur form `A = Z T Z^H`, by Francis's double-shift QR steps on the Hessenberg form (Golub and Van Loan, section 7.5).
//!
//! `T` is upper triangular, except that in a real `T` each conjugate pair is a block `[a b; c a]` with `b c < 0`.

use num_complex::Complex;

use super::call::Call;
use super::householder::{hessenberg, product, reflect, reflect_rows, reflector};
use super::matrix::{Matrix, Scalar, vectorised};
use super::spectral::fail;

const MOST_STEPS_PER_VALUE: usize = 300;

/// `[n]`: `T`, `Z`, the complex eigenvalues, and `info`.
pub fn gees<T: Scalar>(call: &mut Call, [n, ..]: [usize; 4]) {
    let (mut t, z, values) = (call.in_place::<T>(n, n), call.result(n * n), call.result::<T::Pair>(n));
    let Some(scale) = t.normalise() else {
        [t.data, z].into_iter().for_each(fail);
        fail(values);
        return call.report(Some(0));
    };
    let (_, failure) = decompose(call, &mut t, z);
    eigenvalues(&t, scale, values);
    t.data.iter_mut().for_each(|entry| *entry = entry.times(scale));
    call.report(failure);
}

/// The eigenvalues of a Schur form. Of a pair, the one with the positive imaginary part is first.
pub fn eigenvalues<T: Scalar>(t: &Matrix<T>, scale: f64, values: &mut [T::Pair]) {
    let spread = |k: usize| {
        if k + 1 < t.rows { libm::sqrt(t[(k + 1, k)].size()) * libm::sqrt(t[(k, k + 1)].size()) } else { 0.0 }
    };
    for (k, value) in values.iter_mut().enumerate() {
        let imaginary = spread(k) - k.checked_sub(1).map_or(0.0, spread);
        *value = Scalar::narrow((t[(k, k)].wide() + Complex::new(0.0, imaginary)) * scale);
    }
}

/// Replaces a normalised matrix by `T`. Returns `Z`, if there is room for it, and the place that did not converge.
pub fn decompose<'a, T: Scalar>(call: &mut Call, t: &mut Matrix<T>, z: &'a mut [T]) -> (Matrix<'a, T>, Option<usize>) {
    let n = t.rows;
    let (taus, work) = (call.scratch(n - 1), call.scratch(n));
    hessenberg(t, 0..n, taus, work);
    let mut z = product(t.data, n, taus, 1, z);
    t.columns_from(0).enumerate().for_each(|(k, column)| column[n.min(k + 2)..].fill(T::zero()));

    let (mut end, mut steps) = (n, 0);
    while end > 1 {
        let first = (1..end).rfind(|&k| is_negligible(t, k)).unwrap_or(0);
        if first > 0 {
            t[(first, first - 1)] = T::zero();
        }
        if end - first <= 2 {
            if end - first == 2 {
                standardise(t, &mut z, first);
            }
            (end, steps) = (first, 0);
        } else if steps == MOST_STEPS_PER_VALUE {
            return (z, Some(end - 1));
        } else {
            steps += 1;
            francis_step(t, &mut z, first, end, steps % 10 == 0, work);
        }
    }
    (z, None)
}

/// Whether the entry left of the diagonal in this row is lost in the rounding of its neighbours.
fn is_negligible<T: Scalar>(t: &Matrix<T>, k: usize) -> bool {
    let mut neighbours = t[(k - 1, k - 1)].size() + t[(k, k)].size();
    if neighbours <= T::EPSILON {
        neighbours += [k - 1, k + 1]
            .into_iter()
            .filter(|row| (1..t.rows).contains(row))
            .map(|row| t[(row, row - 1)].size())
            .sum::<f64>();
    }
    t[(k, k - 1)].size() <= T::EPSILON * neighbours.max(T::EPSILON * T::EPSILON)
}

/// Chases the bulge of `(T - a)(T - b)` down the block, where `a` and `b` are the eigenvalues of its last corner, or
/// arbitrary ones that break a cycle.
fn francis_step<T: Scalar>(
    t: &mut Matrix<T>,
    z: &mut Matrix<T>,
    first: usize,
    end: usize,
    arbitrary: bool,
    work: &mut [T],
) {
    let (n, at) = (t.rows, |row: usize, column: usize| t[(row, column)].wide());
    let (mut a, mut d, mut cross) =
        (at(end - 2, end - 2), at(end - 1, end - 1), at(end - 2, end - 1) * at(end - 1, end - 2));
    if arbitrary {
        let size = t[(end - 1, end - 2)].size() + t[(end - 2, end - 3)].size();
        (a, d, cross) = (d + 0.75 * size, d + 0.75 * size, (-0.4375 * size * size).into());
    } else if !T::IS_COMPLEX && ((a - d) * (a - d) / 4.0 + cross).re >= 0.0 {
        // Of two real shifts, the nearer one twice converges more surely.
        let half = (a - d).re / 2.0;
        let nearer = d + half - libm::sqrt(half * half + cross.re).copysign(half);
        (a, d, cross) = (nearer, nearer, 0.0.into());
    }
    let (top, below) = (at(first, first), at(first + 1, first));
    let start = [
        (top - a) * (top - d) - cross + at(first, first + 1) * below,
        below * (top - a + (at(first + 1, first + 1) - d)),
        below * at(first + 2, first + 1),
    ];
    let size: f64 = start.iter().map(Complex::l1_norm).sum();
    let mut bulge = start.map(|entry| T::narrow(entry / size));
    for k in first..end - 1 {
        let v = &mut bulge[..3.min(end - k)];
        if k > first {
            v.copy_from_slice(&t.column(k - 1)[k..k + v.len()]);
        }
        let tau = reflector(v);
        if k > first {
            t.column(k - 1)[k..k + v.len()].fill(T::zero());
            t[(k, k - 1)] = v[0];
        }
        if let [_, p, q] = *v {
            reflect_three(t, z, k, end, [p, q], tau);
            continue;
        }
        t.columns_from(k).for_each(|column| reflect(&v[1..], tau.conj(), &mut column[k..k + v.len()]));
        reflect_rows(t, 0..end.min(k + 4), k, &v[1..], tau, work);
        reflect_rows(z, 0..n, k, &v[1..], tau, work);
    }
}

/// The similarity by a reflection of three rows and columns, where nearly all the time goes.
fn reflect_three<T: Scalar>(t: &mut Matrix<T>, z: &mut Matrix<T>, k: usize, end: usize, [p, q]: [T; 2], tau: T) {
    let apply = |[p, q]: [T; 2], tau: T, x: &mut T, y: &mut T, z: &mut T| {
        let amount = tau * (*x + p.conj() * *y + q.conj() * *z);
        (*x, *y, *z) = (*x - amount, *y - amount * p, *z - amount * q);
    };
    let n = t.rows;
    for column in t.columns_from(k) {
        let [x, y, z] = column[k..].first_chunk_mut().expect("three rows");
        apply([p, q], tau.conj(), x, y, z);
    }
    for (matrix, rows) in [(&mut *t.data, end.min(k + 4)), (&mut *z.data, n)] {
        let Ok([x, y, z]) = matrix.get_disjoint_mut([0, 1, 2].map(|i| (k + i) * n..(k + i) * n + rows)) else {
            continue;
        };
        vectorised(
            rows,
            #[inline(always)]
            move || x.iter_mut().zip(y).zip(z).for_each(|((x, y), z)| apply([p.conj(), q.conj()], tau, x, y, z)),
        );
    }
}

/// Makes the 2 by 2 block at `k` triangular or, if it is real with complex eigenvalues, gives it an even diagonal.
pub fn standardise<T: Scalar>(t: &mut Matrix<T>, z: &mut Matrix<T>, k: usize) {
    // Evening the diagonal may round the eigenvalues to real ones, which the second round then separates.
    for _ in 0..2 {
        let [a, b, c, d] = [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)].map(|place| t[place].wide());
        let (half, sum) = ((a - d) / 2.0, (b + c).re);
        let discriminant = half * half + b * c;
        if c == 0.0.into() {
            return;
        }
        if T::IS_COMPLEX || discriminant.re >= 0.0 {
            // `(x, c)` is an eigenvector; of the two roots, take the one that does not cancel.
            let root = discriminant.sqrt();
            let x = if (half.conj() * root).re >= 0.0 { half + root } else { half - root };
            let length = libm::hypot(x.norm(), c.norm());
            turn(t, z, k, T::narrow(x / length), T::narrow(c / length));
            t[(k + 1, k)] = T::zero();
        } else if half.re != 0.0 {
            let length = libm::hypot(sum, 2.0 * half.re);
            let cosine = libm::sqrt((1.0 + sum.abs() / length) / 2.0);
            turn(t, z, k, T::real(cosine), T::real(-half.re / (length * cosine) * 1f64.copysign(sum)));
            (t[(k, k)], t[(k + 1, k + 1)]) = (T::narrow((a + d) / 2.0), T::narrow((a + d) / 2.0));
        }
    }
}

/// The similarity by the unitary matrix whose first column is `(c, s)`, in rows and columns `k` and `k + 1`.
fn turn<T: Scalar>(t: &mut Matrix<T>, z: &mut Matrix<T>, k: usize, c: T, s: T) {
    for column in t.columns_from(k) {
        (column[k], column[k + 1]) =
            (c.conj() * column[k] + s.conj() * column[k + 1], c * column[k + 1] - s * column[k]);
    }
    for (x, y) in t.pairs(k, k + 1).take(k + 2).chain(z.pairs(k, k + 1)) {
        (*x, *y) = (*x * c + *y * s, *y * c.conj() - *x * s.conj());
    }
}
