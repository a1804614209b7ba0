//! The singular values of a bidiagonal matrix, each accurate relative to itself (Demmel and Kahan, "Accurate singular values
//! of bidiagonal matrices", 1990).

use super::call::Call;
use super::matrix::{Matrix, Scalar};
use super::spectral::{MOST_STEPS_PER_VALUE, givens, rotate, sort, wilkinson_shift};

const TOLERANCE: f64 = 8.0 * f64::EPSILON;
/// Anything smaller is about to underflow.
const FLOOR: f64 = 1e-300;
/// A shift costs the smallest value so many of its digits as the block's condition has. It is used up to this, for each row.
const WORST_SHIFTED: f64 = 100.0;

/// What a step does to the columns `k` and `k + 1` of `V` and of `U`: a cosine and a sine for each.
type Rotations<'a> = &'a mut dyn FnMut(usize, [(f64, f64); 2]);

/// A QR step without a shift, which subtracts nothing.
fn zero_shift_step(d: &mut [f64], e: &mut [f64], rotations: Rotations) {
    let (last, mut right_cosine, mut left) = (e.len(), 1.0, (1.0, 0.0));
    for k in 0..last {
        let (c, s, r) = givens(d[k] * right_cosine, e[k]);
        if k > 0 {
            e[k - 1] = left.1 * r;
        }
        (left.0, left.1, d[k]) = givens(left.0 * r, d[k + 1] * s);
        right_cosine = c;
        rotations(k, [(c, s), left]);
    }
    let corner = d[last] * right_cosine;
    (d[last], e[last - 1]) = (corner * left.0, corner * left.1);
}

/// A QR step on `B^T B` with Wilkinson's shift. The entries are no larger than `size`.
fn shifted_step(d: &mut [f64], e: &mut [f64], size: f64, rotations: Rotations) {
    let last = e.len();
    let above = if last > 1 { e[last - 2] } else { 0.0 };
    let [above, p, q, r, top, beside] = [above, d[last - 1], e[last - 1], d[last], d[0], e[0]].map(|x| x / size);
    let (mut x, mut bulge) = (top * top - wilkinson_shift(p * p + above * above, p * q, r * r + q * q), top * beside);
    for k in 0..last {
        let (c, s, r) = givens(x, bulge);
        if k > 0 {
            e[k - 1] = r;
        }
        let (right, beside, next) = ((c, s), c * e[k] - s * d[k], c * d[k + 1]);
        let (c, s, r) = givens(c * d[k] + s * e[k], s * d[k + 1]);
        rotations(k, [right, (c, s)]);
        (d[k], e[k], d[k + 1]) = (r, c * beside + s * next, c * next - s * beside);
        if k + 1 < last {
            (x, bulge, e[k + 1]) = (e[k], s * e[k + 1], c * e[k + 1]);
        }
    }
}

/// Clears an entry beside the diagonal that no value depends on, or else takes a step. Returns whether it took one.
fn advance(d: &mut [f64], e: &mut [f64], rotations: Rotations) -> bool {
    let last = e.len();
    if e[last - 1].abs() <= TOLERANCE * d[last].abs() {
        e[last - 1] = 0.0;
        return false;
    }
    // Each estimate is of the smallest value of the leading rows.
    let (mut estimate, mut smallest) = (d[0].abs(), d[0].abs());
    for k in 0..last {
        if e[k].abs() <= TOLERANCE * estimate {
            e[k] = 0.0;
            return false;
        }
        estimate = d[k + 1].abs() * (estimate / (estimate + e[k].abs()));
        smallest = smallest.min(estimate);
    }
    let size = d.iter().chain(&*e).fold(0.0, |size, x| x.abs().max(size));
    match size < WORST_SHIFTED * d.len() as f64 * smallest {
        true => shifted_step(d, e, size, rotations),
        false => zero_shift_step(d, e, rotations),
    }
    true
}

/// Leaves the singular values in `d`, in no order. Fails with the place that did not converge.
pub fn diagonalise<T: Scalar>(d: &mut [f64], e: &mut [f64], u: &mut Matrix<T>, v: &mut Matrix<T>) -> Option<usize> {
    let (mut last, mut steps, mut known_from, mut is_turned) = (e.len(), 0, usize::MAX, false);
    while last > 0 && steps < MOST_STEPS_PER_VALUE * d.len() {
        let first = (0..last).rfind(|&k| e[k].abs() <= FLOOR).map_or(0, |k| k + 1);
        if first == last {
            last -= 1;
            continue;
        }
        // Steps converge from the large end to the small one. Turned, a block is the transpose with both axes reversed.
        if last < known_from {
            (known_from, is_turned) = (first, d[first].abs() < d[last].abs());
        }
        let (d, e) = (&mut d[first..=last], &mut e[first..last]);
        let turn = |d: &mut [f64], e: &mut [f64]| [d, e].into_iter().filter(|_| is_turned).for_each(<[f64]>::reverse);
        turn(d, e);
        let has_stepped = advance(d, e, &mut |k, [right, left]| {
            let (a, b, [right, left]) = if is_turned {
                (last - k, last - k - 1, [left, right])
            } else {
                (first + k, first + k + 1, [right, left])
            };
            rotate(v, a, b, right.0, right.1);
            rotate(u, a, b, left.0, left.1);
        });
        turn(d, e);
        steps += usize::from(has_stepped);
    }
    for (k, value) in d.iter_mut().enumerate().filter(|(_, value)| value.is_sign_negative()) {
        *value = -*value;
        v.columns_from(k).take(1).flatten().for_each(|entry| *entry = -*entry);
    }
    (last > 0).then_some(last)
}

/// `[n]`: from two real diagonals of `n` entries and of a moderate size, the singular values in falling order, and `info`.
pub fn bdsqr<T: Scalar>(call: &mut Call, [n, ..]: [usize; 4]) {
    let [d, e] = [(); 2].map(|()| call.widened::<T::Part>(n));
    let [mut u, mut v] = [(); 2].map(|()| Matrix::<T>::identity(&mut [], n));
    let failure = diagonalise(d, &mut e[..n - 1], &mut u, &mut v);
    sort::<T>(d, 1.0, &mut [], 1.0, call.result(n));
    call.report(failure);
}
