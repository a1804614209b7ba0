//! Each routine's results, put together again, give its input: on seeded matrices and on hard ones.

use std::vec::Vec;
use std::{format, vec};

use num_complex::Complex;

use super::call::Call;
use super::matrix::Scalar;
use super::{eigenvectors, householder, schur, spectral, triangular, tridiagonal};

type Wide = Complex<f64>;

/// A column-major matrix for checking with.
#[derive(Clone, Debug)]
struct Plain(usize, Vec<Wide>);

impl Plain {
    fn new(rows: usize, columns: usize, mut entry: impl FnMut(usize, usize) -> Wide) -> Self {
        Plain(rows, (0..rows * columns).map(|place| entry(place % rows, place / rows)).collect())
    }

    fn diagonal(values: &[Wide]) -> Self {
        Self::new(values.len(), values.len(), |i, j| if i == j { values[i] } else { 0.0.into() })
    }

    fn columns(&self) -> usize {
        self.1.len() / self.0
    }

    fn at(&self, row: usize, column: usize) -> Wide {
        self.1[column * self.0 + row]
    }

    fn times(&self, other: &Self) -> Self {
        Self::new(self.0, other.columns(), |i, j| (0..other.0).map(|k| self.at(i, k) * other.at(k, j)).sum())
    }

    fn adjoint(&self) -> Self {
        Self::new(self.columns(), self.0, |i, j| self.at(j, i).conj())
    }

    fn keep(&self, rows: usize, columns: usize, kept: impl Fn(usize, usize) -> bool) -> Self {
        Self::new(rows, columns, |i, j| if kept(i, j) { self.at(i, j) } else { 0.0.into() })
    }
}

#[track_caller]
fn assert_near<T: Scalar>(got: &Plain, wanted: &Plain, scale: f64, what: &str) {
    let near = got.1.len() == wanted.1.len()
        && got.1.iter().zip(&wanted.1).all(|(a, b)| (a - b).norm() <= 400.0 * T::EPSILON * scale);
    assert!(near, "{what} in {}: {got:?} is not {wanted:?}", core::any::type_name::<T>());
}

#[track_caller]
fn assert_orthonormal<T: Scalar>(q: &Plain, what: &str) {
    assert_near::<T>(&q.adjoint().times(q), &Plain::diagonal(&vec![1.0.into(); q.columns()]), 1.0, what);
}

/// The buffers of a finished call.
struct Results(Vec<Vec<Wide>>);

impl Results {
    fn raw<T: Copy>(&self, index: usize, length: usize) -> Vec<T> {
        // SAFETY: each buffer is larger than any result, and any bits are a number.
        unsafe { core::slice::from_raw_parts(self.0[index].as_ptr().cast(), length) }.to_vec()
    }

    fn matrix<T: Scalar>(&self, index: usize, rows: usize, columns: usize) -> Plain {
        Plain(rows, self.raw::<T>(index, rows * columns).into_iter().map(T::wide).collect())
    }
}

fn call<T: Scalar>(routine: fn(&mut Call, [usize; 4]), sizes: [usize; 4], operands: &[&Plain]) -> Results {
    let operands: Vec<Vec<T>> =
        operands.iter().map(|operand| operand.1.iter().map(|&entry| T::narrow(entry)).collect()).collect();
    let operands: Vec<*const u8> = operands.iter().map(|operand| operand.as_ptr().cast()).collect();
    let mut buffers = vec![vec![Wide::new(f64::NAN, f64::NAN); 4096]; 6];
    let results: Vec<*mut u8> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr().cast()).collect();
    // SAFETY: the buffers are large enough for the tests' sizes; the last is the scratch.
    routine(&mut unsafe { Call::new(operands.as_ptr(), results.as_ptr(), 0, results[5], 4096 * 16) }, sizes);
    Results(buffers)
}

/// Matrices of one shape, with their names and the size of their entries.
fn matrices<T: Scalar>(m: usize, n: usize) -> Vec<(std::string::String, Plain, f64)> {
    let mut rng = fastrand::Rng::with_seed((m * 100 + n) as u64);
    let mut uniform = move || 2.0 * f64::from(rng.f32()) - 1.0;
    let mut random =
        |rows, columns| Plain::new(rows, columns, |_, _| T::narrow(Wide::new(uniform(), uniform())).wide());
    let (dense, extreme) = (random(m, n), if T::EPSILON > 1e-10 { 1e30 } else { 1e250 });
    let pattern =
        |holds: &dyn Fn(usize, usize) -> bool| Plain::new(m, n, |i, j| f64::from(u8::from(holds(i, j))).into());
    let kinds = [
        ("dense", dense.clone(), 1.0),
        ("huge", Plain::new(m, n, |i, j| dense.at(i, j) * extreme), extreme),
        ("tiny", Plain::new(m, n, |i, j| dense.at(i, j) / extreme), 1.0 / extreme),
        ("graded", Plain::new(m, n, |i, j| dense.at(i, j) * libm::pow(0.3, (m + n - i - j) as f64)), 1.0),
        ("rank two", random(m, 2).times(&random(2, n)), 4.0),
        ("zero", pattern(&|_, _| false), 1.0),
        ("ones", pattern(&|_, _| true), 4.0),
        ("cycle", pattern(&|i, j| i == (j + 1) % m), 1.0),
        ("nilpotent", pattern(&|i, j| i + 1 == j), 1.0),
        ("defective", pattern(&|i, j| i == j || i == j + 1), 1.0),
    ];
    kinds.into_iter().map(|(kind, matrix, scale)| (format!("{kind} {m}x{n}"), matrix, scale)).collect()
}

fn rectangular<T: Scalar>(m: usize, n: usize, what: &str, a: &Plain, scale: f64) {
    let k = m.min(n);
    let lu = call::<T>(triangular::getrf::<T>, [m, n, 0, 0], &[a]);
    let (factors, mut rows): (_, Vec<usize>) = (lu.matrix::<T>(0, m, n), (0..m).collect());
    lu.raw::<i32>(1, k).into_iter().enumerate().for_each(|(row, pivot)| rows.swap(row, pivot as usize - 1));
    let lower = Plain::new(m, k, |i, j| if i > j { factors.at(i, j) } else { f64::from(u8::from(i == j)).into() });
    assert_near::<T>(
        &lower.times(&factors.keep(k, n, |i, j| i <= j)),
        &Plain::new(m, n, |i, j| a.at(rows[i], j)),
        scale,
        what,
    );

    let free = Plain::new(n, 1, |_, _| 0.0.into());
    let (plain, pivoted) = (
        call::<T>(householder::geqrf::<T>, [m, n, 0, 0], &[a]),
        call::<T>(householder::geqp3::<T>, [m, n, 0, 0], &[a, &free]),
    );
    for (qr, taus, order) in [(&plain, 1, (1..=n as i32).collect()), (&pivoted, 2, pivoted.raw::<i32>(1, n))] {
        let (factors, taus) = (qr.matrix::<T>(0, m, n), qr.matrix::<T>(taus, k, 1));
        let (r, ordered) = (factors.keep(m, n, |i, j| i <= j), Plain::new(m, n, |i, j| a.at(i, order[j] as usize - 1)));
        let q = call::<T>(householder::orgqr::<T>, [m, k, k, 0], &[&factors, &taus]).matrix::<T>(0, m, k);
        assert_orthonormal::<T>(&q, what);
        assert_near::<T>(&q.times(&r.keep(k, n, |_, _| true)), &ordered, scale, what);
        for (adjoint, from, to) in [(0, &r, &ordered), (1, &ordered, &r)] {
            let applied = call::<T>(householder::ormqr::<T>, [m, n, k, adjoint], &[&factors, &taus, from]);
            assert_near::<T>(&applied.matrix::<T>(0, m, n), to, scale, what);
        }
    }

    if m >= n {
        let svd = call::<T>(spectral::gesvd::<T>, [m, n, m, 0], &[a]);
        let (values, u, v) = (svd.matrix::<T::Part>(0, n, 1).1, svd.matrix::<T>(1, m, m), svd.matrix::<T>(2, n, n));
        assert!(
            svd.raw::<i32>(3, 1) == [0] && values.is_sorted_by(|a, b| a.re >= b.re) && values[n - 1].re >= 0.0,
            "{what}"
        );
        [&u, &v].into_iter().for_each(|q| assert_orthonormal::<T>(q, what));
        assert_near::<T>(
            &u.keep(m, n, |_, _| true).times(&Plain::diagonal(&values)).times(&v.adjoint()),
            a,
            scale,
            what,
        );
        assert_eq!(call::<T>(spectral::gesvd::<T>, [m, n, 0, 0], &[a]).matrix::<T::Part>(0, n, 1).1, values);
    }
}

fn square<T: Scalar>(n: usize, what: &str, a: &Plain, scale: f64) {
    let hermitian = Plain::new(n, n, |i, j| a.at(i, j) + a.at(j, i).conj());
    let spoiled = Plain::new(n, n, |i, j| if i >= j { hermitian.at(i, j) } else { f64::NAN.into() });
    let eigh = call::<T>(spectral::syev::<T>, [n, 1, 0, 0], &[&spoiled]);
    let (q, values) = (eigh.matrix::<T>(0, n, n), eigh.matrix::<T::Part>(1, n, 1).1);
    assert!(eigh.raw::<i32>(2, 1) == [0] && values.is_sorted_by(|a, b| a.re <= b.re), "{what}");
    assert_orthonormal::<T>(&q, what);
    assert_near::<T>(&q.times(&Plain::diagonal(&values)).times(&q.adjoint()), &hermitian, scale, what);

    let gees = call::<T>(schur::gees::<T>, [n, 0, 0, 0], &[a]);
    let (t, z) = (gees.matrix::<T>(0, n, n), gees.matrix::<T>(1, n, n));
    let is_pair = |k: usize| {
        !T::IS_COMPLEX && t.at(k, k) == t.at(k + 1, k + 1) && (t.at(k, k + 1).re < 0.0) != (t.at(k + 1, k).re < 0.0)
    };
    assert_eq!(gees.raw::<i32>(3, 1), [0], "{what}");
    assert_orthonormal::<T>(&z, what);
    assert_near::<T>(
        &z.times(&t.keep(n, n, |i, j| i <= j || i == j + 1 && is_pair(j))).times(&z.adjoint()),
        a,
        scale,
        what,
    );

    let geev = call::<T>(eigenvectors::geev::<T>, [n, 1, 1, 0], &[a]);
    let (values, [left, right]) =
        (Plain::diagonal(&geev.matrix::<T::Pair>(0, n, 1).1), [1, 2].map(|index| geev.matrix::<T::Pair>(index, n, n)));
    assert_near::<T>(&a.times(&right), &right.times(&values), scale, what);
    assert_near::<T>(&left.adjoint().times(a), &values.times(&left.adjoint()), scale, what);
    assert_near::<T>(
        &right.adjoint().times(&right).keep(n, n, |i, j| i == j),
        &Plain::diagonal(&vec![1.0.into(); n]),
        1.0,
        what,
    );
}

fn solves<T: Scalar>(n: usize) {
    let (a, b) = (matrices::<T>(n, n).remove(0).1, matrices::<T>(n, 3).remove(0).1);
    let gram = a.times(&a.adjoint());
    let positive = Plain::new(n, n, |i, j| gram.at(i, j) + f64::from(u8::from(i == j)));
    let lower =
        call::<T>(triangular::potrf::<T>, [n, 0, 0, 0], &[&positive]).matrix::<T>(0, n, n).keep(n, n, |i, j| i >= j);
    assert_near::<T>(&lower.times(&lower.adjoint()), &positive, 1.0, "potrf");
    assert_near::<T>(
        &lower.times(&call::<T>(triangular::trsm::<T>, [n, 3, 0, 0], &[&lower, &b]).matrix::<T>(0, n, 3)),
        &b,
        1.0,
        "trsm",
    );

    let band = a.keep(n, n, |i, j| i.abs_diff(j) <= 1);
    let [below, on, above] = [n - 1, 0, 1].map(|offset| Plain::new(n, 1, |i, _| a.at(i, (i + offset) % n)));
    let transposed = |x: &Plain| Plain::new(x.columns(), x.0, |i, j| x.at(j, i));
    let solved =
        call::<T>(tridiagonal::gtsv::<T>, [n, 3, 0, 0], &[&below, &on, &above, &transposed(&b)]).matrix::<T>(3, 3, n);
    assert_near::<T>(&band.times(&transposed(&solved)), &b, 10.0, "gtsv");
}

fn exam<T: Scalar>() {
    for (m, n) in [(1, 1), (2, 2), (3, 3), (4, 4), (9, 9), (22, 22), (1, 4), (5, 1), (13, 6), (6, 13)] {
        for (what, a, scale) in matrices::<T>(m, n) {
            rectangular::<T>(m, n, &what, &a, scale);
            if m == n {
                square::<T>(n, &what, &a, scale);
            }
        }
        solves::<T>(n);
    }
}

#[test]
fn real_factors_give_the_matrix_back() {
    exam::<f32>();
    exam::<f64>();
}

#[test]
fn complex_factors_give_the_matrix_back() {
    exam::<Complex<f32>>();
    exam::<Complex<f64>>();
}

#[test]
fn info_names_the_place_of_a_failure() {
    let info = |routine, place, a: &Plain| call::<f64>(routine, [3, 3, 0, 0], &[a]).raw::<i32>(place, 1)[0];
    assert_eq!(info(triangular::potrf::<f64>, 1, &Plain::diagonal(&[1.0, -1.0, 1.0].map(Wide::from))), 2);
    assert_eq!(info(triangular::getrf::<f64>, 2, &Plain::diagonal(&[1.0, 1.0, 0.0].map(Wide::from))), 3);
    let broken = Plain::diagonal(&[1.0, f64::NAN, 1.0].map(Wide::from));
    assert_eq!([info(spectral::gesvd::<f64>, 3, &broken), info(schur::gees::<f64>, 3, &broken)], [1, 1]);
}
