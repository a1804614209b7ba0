//! The roots of a secular equation `1 + sum(w[i] / (p[i] - x)) = 0` with rising poles and positive weights.
//!
//! A root is found as its distance from the nearer pole, so that its distance from every pole is accurate. Each step solves
//! a model with the two poles beside the root (Li, "Solving secular equations stably and efficiently", 1993).

use super::matrix::vectorised;

/// From this step on, every other one halves the bracket. That ends any search within 150 steps.
const PATIENCE: usize = 12;

/// Whether the poles are the values that are given, or their squares.
#[derive(Clone, Copy, PartialEq)]
pub enum Poles {
    Plain,
    Squared,
}

#[derive(Clone, Copy)]
pub struct Root {
    /// The value of its pole.
    pub origin: f64,
    pub shift: f64,
}

impl Poles {
    /// The distance from the pole of `from` to that of `to`.
    #[inline(always)]
    pub fn gap(self, to: f64, from: f64) -> f64 {
        (to - from) * if self == Self::Squared { to + from } else { 1.0 }
    }

    pub fn value(self, Root { origin, shift }: Root) -> f64 {
        origin + if self == Self::Squared { shift / (origin + libm::sqrt(origin * origin + shift)) } else { shift }
    }

    /// The root above the pole of this number. It needs an entry for each pole to work in.
    pub fn root(self, values: &[f64], weights: &[f64], number: usize, gaps: &mut [f64]) -> Root {
        let measure = |gaps: &mut [f64], origin: f64| {
            gaps.iter_mut().zip(values).for_each(|(gap, &value)| *gap = self.gap(value, origin));
            origin
        };
        let both_sides = |gaps: &[f64], x| {
            [0..number + 1, number + 1..values.len()].map(|side| sums(&gaps[side.clone()], &weights[side], x))
        };
        let (mut origin, is_last) = (measure(gaps, values[number]), number + 1 == values.len());
        let mut x = if is_last { weights.iter().sum() } else { gaps[number + 1] / 2.0 };
        let (mut sides, mut bracket) = (both_sides(gaps, x), [0.0, x]);
        if !is_last && 1.0 + sides[0].0 + sides[1].0 < 0.0 {
            (origin, x, bracket) = (measure(gaps, values[number + 1]), -x, [-x, 0.0]);
        }
        for step in 0.. {
            let [(below, below_slope), (above, above_slope)] = sides;
            let residual = 1.0 + below + above;
            if residual.abs() <= f64::EPSILON * (1.0 + 4.0 * (above - below)) {
                break;
            }
            bracket[usize::from(residual > 0.0)] = x;
            // The model is `c + s / (left - x) + t / (right - x)`. One of its poles is zero.
            let (left, right) = (gaps[number], if is_last { 0.0 } else { gaps[number + 1] });
            let (s, t) = ((left - x) * (left - x) * below_slope, (right - x) * (right - x) * above_slope);
            let c = residual - (left - x) * below_slope - (right - x) * above_slope;
            let (a, b) = (c * (left + right) + s + t, s * right + t * left);
            let radical = libm::sqrt((a * a - 4.0 * b * c).abs());
            let modelled = match a > 0.0 {
                _ if is_last => s / c,
                true => 2.0 * b / (a + radical),
                false => (a - radical) / (2.0 * c),
            };
            let is_inside = |x: f64| bracket[0] < x && x < bracket[1];
            let next =
                if is_inside(modelled) && (step < PATIENCE || step % 2 == 0) { modelled } else { halfway(bracket) };
            if !is_inside(next) || (modelled - x).abs() <= f64::EPSILON * x.abs() {
                break;
            }
            (x, sides) = (next, both_sides(gaps, next));
        }
        Root { origin, shift: x }
    }
}

/// The float with as many between it and either end, which have one sign.
fn halfway([low, high]: [f64; 2]) -> f64 {
    f64::from_bits(low.abs().to_bits().midpoint(high.abs().to_bits())).copysign(low + high)
}

/// The sum of the terms and that of their slopes, in eight parts that can share vector registers.
fn sums(gaps: &[f64], weights: &[f64], x: f64) -> (f64, f64) {
    let ((gap_chunks, gap_rest), (weight_chunks, weight_rest)) = (gaps.as_chunks::<8>(), weights.as_chunks::<8>());
    let [mut terms, mut slopes] = vectorised(
        gaps.len(),
        #[inline(always)]
        || {
            let [mut terms, mut slopes] = [[0.0; 8]; 2];
            for (gaps, weights) in gap_chunks.iter().zip(weight_chunks) {
                let inverses: [f64; 8] = core::array::from_fn(|lane| 1.0 / (gaps[lane] - x));
                terms = core::array::from_fn(|lane| terms[lane] + weights[lane] * inverses[lane]);
                slopes = core::array::from_fn(|lane| slopes[lane] + weights[lane] * inverses[lane] * inverses[lane]);
            }
            [terms, slopes]
        },
    );
    for (lane, (gap, weight)) in gap_rest.iter().zip(weight_rest).enumerate() {
        let inverse = 1.0 / (gap - x);
        terms[lane] += weight * inverse;
        slopes[lane] += weight * inverse * inverse;
    }
    (terms.iter().sum(), slopes.iter().sum())
}
