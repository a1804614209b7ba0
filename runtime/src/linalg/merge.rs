//! The merges of divide and conquer: the eigenvectors of a diagonal matrix plus one of rank one, and the singular vectors of
//! a diagonal matrix with one full row.
//!
//! Values that the update hardly moves are deflated, and the others are the roots of a secular equation. The vectors come
//! from the update for which those roots are exact, which makes them orthogonal (Gu and Eisenstat, 1994 and 1995).

use super::call::Call;
use super::matrix::{Scalar, dot, vectorised};
use super::secular::{Poles, Root};
use super::spectral::givens;

/// A change of basis that moves one place's part of the update to another.
#[derive(Clone, Copy)]
struct Rotation {
    from: usize,
    to: usize,
    cosine: f64,
    sine: f64,
}

impl Rotation {
    fn new(z: &mut [f64], from: usize, to: usize) -> Self {
        let (cosine, sine, length) = givens(z[to], z[from]);
        (z[from], z[to]) = (0.0, length);
        Self { from, to, cosine, sine }
    }

    fn undo<T: Scalar>(&self, x: &mut [T]) {
        let (a, b) = (x[self.from], x[self.to]);
        (x[self.from], x[self.to]) =
            (a.times(self.cosine) + b.times(self.sine), b.times(self.cosine) - a.times(self.sine));
    }
}

/// A solved problem. A place with a zero in `z` is deflated.
struct Merge<'a> {
    poles: Poles,
    values: &'a [f64],
    z: &'a [f64],
    rotations: &'a [Rotation],
    /// For each of the other places, in rising order: the place, its first value, and its entry of the exact update.
    kept: &'a [usize],
    diagonal: &'a [f64],
    exact: &'a [f64],
    /// By place.
    roots: &'a [Root],
}

/// The places in rising order of a key.
fn in_order<'a>(call: &mut Call, n: usize, key: impl Fn(usize) -> f64) -> &'a mut [usize] {
    let order = call.scratch(n);
    order.iter_mut().enumerate().for_each(|(i, place)| *place = i);
    order.sort_unstable_by(|&a, &b| key(a).total_cmp(&key(b)).then(a.cmp(&b)));
    order
}

impl<'a> Merge<'a> {
    /// `order` has the places that are not deflated yet. With squared poles, its first one has the value zero and must stay.
    fn new(call: &mut Call, poles: Poles, [d, z]: [&'a mut [f64]; 2], order: &'a mut [usize], tolerance: f64) -> Self {
        let (rotations, fixed) = (call.scratch::<Rotation>(d.len()), usize::from(poles == Poles::Squared));
        let (mut count, mut rotated) = (fixed, 0);
        for next in fixed..order.len() {
            let (place, before) = (order[next], order[count.saturating_sub(1)]);
            if z[place] == 0.0 {
                continue;
            }
            let (c, s, _) = givens(z[place], z[before]);
            if count > fixed && ((d[place] - d[before]) * c * s).abs() <= tolerance {
                let moved = (d[place] - d[before]) * s * s;
                (d[before], d[place]) = (d[before] + moved, d[place] - moved);
                rotations[rotated] = Rotation::new(z, before, place);
                (count, rotated) = (count - 1, rotated + 1);
            }
            order[count] = place;
            count += 1;
        }
        let (kept, roots) = (&order[..count], call.scratch::<Root>(d.len()));
        let [diagonal, weights, exact, gaps] = [(); 4].map(|()| call.scratch::<f64>(count));
        kept.iter().enumerate().for_each(|(i, &place)| (diagonal[i], weights[i]) = (d[place], z[place] * z[place]));
        if fixed == 1 && count > 1 {
            diagonal[1] = diagonal[1].max(tolerance / 2.0);
        }
        exact.fill(1.0);
        for (number, &place) in kept.iter().enumerate() {
            let (root, own) = (poles.root(diagonal, weights, number, gaps), diagonal[number]);
            (roots[place], d[place]) = (root, poles.value(root));
            vectorised(
                count,
                #[inline(always)]
                || {
                    for (product, &value) in exact.iter_mut().zip(&*diagonal) {
                        let apart = if value == own { 1.0 } else { poles.gap(own, value) };
                        *product *= (root.shift - poles.gap(value, root.origin)) / apart;
                    }
                },
            );
        }
        exact.iter_mut().zip(kept).for_each(|(square, &place)| *square = libm::sqrt(square.abs()).copysign(z[place]));
        Self { poles, values: d, z, rotations: &rotations[..rotated], kept, diagonal, exact, roots }
    }

    /// The entries of a root's vector in the places that are kept, at any length.
    fn direction(&self, place: usize, entries: &mut [f64]) {
        let (root, poles) = (self.roots[place], self.poles);
        vectorised(
            self.kept.len(),
            #[inline(always)]
            || {
                for ((entry, &exact), &value) in entries.iter_mut().zip(self.exact).zip(self.diagonal) {
                    *entry = exact / (poles.gap(value, root.origin) - root.shift);
                }
            },
        );
    }

    /// A place's unit vector in the first basis, from its entries unless it is deflated.
    fn write<T: Scalar>(&self, place: usize, entries: &[f64], vector: &mut [T]) {
        vector.fill(T::zero());
        if self.z[place] == 0.0 {
            vector[place] = T::one();
        } else {
            let factor = 1.0 / libm::sqrt(dot(entries, entries));
            self.kept.iter().zip(entries).for_each(|(&place, entry)| vector[place] = T::real(entry * factor));
        }
        self.rotations.iter().rev().for_each(|rotation| rotation.undo(vector));
    }
}

fn largest_size(x: &[f64]) -> f64 {
    x.iter().fold(0.0, |size, x| x.abs().max(size))
}

fn divide(x: &mut [f64], size: f64) {
    x.iter_mut().filter(|_| size > 0.0).for_each(|x| *x /= size);
}

/// `[half]`: from the eigenvalues of two halves, their vectors' entries beside the cut, and the entry that was cut: the
/// eigenvalues of the whole in rising order, and its vectors in the basis of the halves'.
pub fn merge_eigen<T: Scalar>(call: &mut Call, [half, ..]: [usize; 4]) {
    let (n, tolerance) = (2 * half, 4.0 * T::EPSILON);
    let ([d, z], cut) = ([(); 2].map(|()| call.widened::<T::Part>(n)), call.operand::<T::Part>(1)[0].wide().re);
    let size = largest_size(d).max(cut.abs());
    divide(d, size);
    let factor = if cut == 0.0 { 0.0 } else { libm::sqrt(cut.abs() / size) };
    for (place, z) in z.iter_mut().enumerate() {
        let is_negligible = z.abs() * factor * factor <= tolerance;
        *z *= if is_negligible { 0.0 } else { factor.copysign(if place < half { 1.0 } else { cut }) };
    }
    let order = in_order(call, n, |place| d[place]);
    let merge = Merge::new(call, Poles::Plain, [d, z], order, tolerance);
    let (values, vectors, entries) =
        (call.result::<T::Part>(n), call.result::<T::Part>(n * n), call.scratch(merge.kept.len()));
    for ((&place, value), vector) in
        in_order(call, n, |place| merge.values[place]).iter().zip(values).zip(vectors.chunks_mut(n))
    {
        *value = Scalar::real(merge.values[place] * size);
        if merge.z[place] != 0.0 {
            merge.direction(place, entries);
        }
        merge.write(place, entries, vector);
    }
}

/// `[half]`: from the singular values of two halves and the row that joins them: the singular values of the whole in falling
/// order, and its left and right vectors in the basis of the halves'. The last place of each half, and of the whole, has
/// the value zero and its null vector. That of the first half is where the row goes.
pub fn merge_singular<T: Scalar>(call: &mut Call, [half, ..]: [usize; 4]) {
    let (n, tolerance) = (2 * half, 4.0 * T::EPSILON);
    let ([d, z], row, null) = ([(); 2].map(|()| call.widened::<T::Part>(n)), half - 1, n - 1);
    let size = largest_size(d).max(largest_size(z));
    [&mut *d, &mut *z].into_iter().for_each(|x| divide(x, size));
    z.iter_mut().filter(|z| z.abs() <= tolerance).for_each(|z| *z = 0.0);
    let nulls = Rotation::new(z, null, row);
    (d[row], z[row]) = (0.0, z[row].max(tolerance));
    let order = in_order(call, n, |place| if place == row { -1.0 } else { d[place] });
    let merge = Merge::new(call, Poles::Squared, [d, z], order, tolerance);
    let (values, entries) = (call.result::<T::Part>(n), call.scratch(merge.kept.len()));
    let [left, right] = [(); 2].map(|()| call.result::<T::Part>(n * n).chunks_mut(n));
    let order = in_order(call, n, |place| if place == null { 1.0 } else { -merge.values[place] });
    for (((&place, value), left), right) in order.iter().zip(values).zip(left).zip(right) {
        *value = Scalar::real(merge.values[place] * size);
        if merge.z[place] != 0.0 {
            merge.direction(place, entries);
        }
        merge.write(place, entries, right);
        nulls.undo(right);
        if merge.z[place] != 0.0 {
            entries.iter_mut().zip(merge.diagonal).for_each(|(entry, value)| *entry *= value);
            entries[0] = -1.0;
        }
        merge.write(place, entries, left);
    }
}
