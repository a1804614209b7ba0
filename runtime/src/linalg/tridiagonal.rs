//! Tridiagonal solves, by Gaussian elimination that pivots between neighbouring rows.

use super::call::Call;
use super::matrix::{Matrix, Scalar};

/// `[n, k]`: from the three diagonals, each of `n` entries, and the row-major `B`: the factor's second superdiagonal
/// (from its second entry on), its diagonal and its superdiagonal, the solution, and `info`.
pub fn gtsv<T: Scalar>(call: &mut Call, [n, k, ..]: [usize; 4]) {
    let [below, diagonal, above] = [(); 3].map(|()| call.in_place::<T>(n, 1).data);
    // Each column of this is a row of `B`.
    let mut b: Matrix<T> = call.in_place(k, n);
    for i in 0..n - 1 {
        let mut upper = [diagonal[i], above[i], T::zero()];
        let mut lower = [below[i + 1], diagonal[i + 1], if i + 2 < n { above[i + 1] } else { T::zero() }];
        if lower[0].size() > upper[0].size() {
            core::mem::swap(&mut upper, &mut lower);
            b.swap_columns(i, i + 1);
        }
        let factor = if upper[0].is_zero() { T::zero() } else { lower[0].over(upper[0]) };
        [diagonal[i], above[i], below[i + 1]] = upper;
        diagonal[i + 1] = lower[1] - factor * upper[1];
        if i + 2 < n {
            above[i + 1] = lower[2] - factor * upper[2];
        }
        b.pairs(i, i + 1).for_each(|(x, y)| *y -= factor * *x);
    }
    let failure = diagonal.iter().position(T::is_zero);
    for i in (0..n).rev().filter(|_| failure.is_none()) {
        if i + 1 < n {
            b.pairs(i, i + 1).for_each(|(x, y)| *x -= above[i] * *y);
            b.pairs(i, i + 2).for_each(|(x, y)| *x -= below[i + 1] * *y);
        }
        b.column(i).iter_mut().for_each(|x| *x = x.over(diagonal[i]));
    }
    call.report(failure);
}

fn modulus<T: Scalar>(x: T) -> f64 {
    let x = x.wide();
    libm::hypot(x.re, x.im)
}

fn sum_of_moduli<T: Scalar>(row: [T; 3]) -> f64 {
    row.into_iter().map(modulus).sum()
}

/// A pivot, moved away from zero by doubling steps until dividing a number of this size by it cannot overflow.
fn perturbed<T: Scalar>(mut pivot: T, step: f64, size: f64) -> T {
    let least_normal = if T::EPSILON > f64::EPSILON { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let mut step = libm::copysign(step.max(least_normal), pivot.wide().re);
    while pivot.is_zero() || modulus(pivot) < (size * least_normal).min(1.0) {
        pivot += T::real(step);
        step *= 2.0;
    }
    pivot
}

/// `[n, k]`: from the operands of `gtsv`, the solution alone. The matrix may be singular, as it is in inverse
/// iteration: a pivot that would overflow the solution changes by about a rounding error of the factor's largest entry.
/// It follows LAPACK's `lagtf` and `lagts` as JAX does, and so weighs each candidate for a pivot against the rest of
/// its row.
pub fn lagts<T: Scalar>(call: &mut Call, [n, k, ..]: [usize; 4]) {
    let [below, diagonal, above] = [(); 3].map(|()| call.operand::<T>(n));
    let row = |i: usize| [below[i], diagonal[i], if i + 1 < n { above[i] } else { T::zero() }];
    // Each row of the factor from its diagonal on, and in each column of `x` a row of `B`.
    let (factor, mut x) = (call.scratch::<[T; 3]>(n), call.in_place::<T>(k, n));
    let mut upper = [diagonal[0], row(0)[2], T::zero()];
    let (mut weight, mut largest) = (sum_of_moduli(upper), modulus(upper[0]).max(modulus(upper[1])));
    for (i, done) in factor[..n - 1].iter_mut().enumerate() {
        let mut lower = row(i + 1);
        let lower_weight = sum_of_moduli(lower);
        let swaps = !lower[0].is_zero()
            && (upper[0].is_zero() || modulus(lower[0]) / lower_weight > modulus(upper[0]) / weight);
        if swaps {
            core::mem::swap(&mut upper, &mut lower);
            x.swap_columns(i, i + 1);
        }
        *done = upper;
        if i + 2 < n {
            largest = upper.into_iter().map(modulus).fold(largest, f64::max);
        }
        if !lower[0].is_zero() {
            let multiple = lower[0].over(upper[0]);
            lower = [T::zero(), lower[1] - multiple * upper[1], lower[2] - multiple * upper[2]];
            x.pairs(i, i + 1).for_each(|(x, y)| *y -= multiple * *x);
        }
        upper = [lower[1], lower[2], T::zero()];
        weight = if swaps { sum_of_moduli(upper) } else { lower_weight };
    }
    factor[n - 1] = upper;
    let step = T::EPSILON * largest.max(modulus(upper[0]));
    for (i, &[pivot, next, second]) in factor.iter().enumerate().rev() {
        x.pairs(i, i + 1).for_each(|(x, y)| *x -= next * *y);
        x.pairs(i, i + 2).for_each(|(x, y)| *x -= second * *y);
        let pivot = perturbed(pivot, step, x.column(i).iter().map(|&x| modulus(x)).fold(0.0, f64::max));
        x.column(i).iter_mut().for_each(|x| *x = x.over(pivot));
    }
}
