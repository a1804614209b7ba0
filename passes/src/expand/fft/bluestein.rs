//! Bluestein's transform, for a length with a large prime factor.
//!
//! `jk = (j² + k² - (k - j)²) / 2` makes the transform a convolution with a chirp, which is done at a length with small
//! factors.

use hlolift_frontend::Term;

use super::butterfly::Number;
use super::{Transform, parts_of, stack, twiddles, zero_padded};

/// The first power of two times 1, 3 or 5 that holds the convolution.
pub fn padded_length(length: usize) -> usize {
    let times = |odd: usize| odd * (2 * length - 1).div_ceil(odd).next_power_of_two();
    times(1).min(times(3)).min(times(5))
}

/// Parts times a factor for each row.
fn scaled<'b>(parts: &[Term<'b>], factors: &[(f64, f64)]) -> [Term<'b>; 2] {
    Number::of(parts).times(twiddles::for_rows(parts[0], factors.len(), |k| factors[k])).parts()
}

impl Transform {
    pub(super) fn bluestein(self, x: Term<'_>) -> Term<'_> {
        let (n, padded, root) = (self.length, padded_length(self.length), twiddles::roots(2 * self.length));
        let chirp: Vec<_> = (0..n as u128).map(|k| root((k * k % (2 * n as u128)) as usize)).collect();
        let scale = 1.0 / padded as f64;
        let filter: Vec<_> = (0..padded)
            .map(|k| chirp.get(k.min(padded - k)).map_or((0.0, 0.0), |&(re, im)| (scale * re, -scale * im)))
            .collect();
        let (along, whole) = (x.rank() - 2, self.of_length(padded));
        let signal = stack(&scaled(&parts_of(x), &chirp).map(|part| zero_padded(part, along, padded)));
        let response = constant_spectrum(&filter, 1, &twiddles::roots(padded));
        let [re, im] = scaled(&parts_of(whole.complex(signal)), &response);
        let swapped = parts_of(whole.complex(stack(&[im, re])).slice_along(along, 0..self.outputs, 1));
        stack(&scaled(&[swapped[1], swapped[0]], &chirp)[..self.output_parts])
    }
}

/// The transform of every `step`th of some numbers that are known now. `root` is that of the whole signal's length.
fn constant_spectrum(signal: &[(f64, f64)], step: usize, root: &impl Fn(usize) -> (f64, f64)) -> Vec<(f64, f64)> {
    let plus = |sum: (f64, f64), x: (f64, f64), w: (f64, f64)| {
        (sum.0 + (x.0 * w.0 - x.1 * w.1), sum.1 + (x.0 * w.1 + x.1 * w.0))
    };
    let n = signal.len().div_ceil(step);
    if n % 2 == 1 {
        let output = |k: usize| (1..n).fold(signal[0], |sum, j| plus(sum, signal[j * step], root(j * k % n * step)));
        return (0..n).map(output).collect();
    }
    let [mut low, mut high] = [0, step].map(|first| constant_spectrum(&signal[first..], 2 * step, root));
    for (k, (even, odd)) in low.iter_mut().zip(&mut high).enumerate() {
        let w = root(k * step);
        (*even, *odd) = (plus(*even, *odd, w), plus(*even, *odd, (-w.0, -w.1)));
    }
    low.append(&mut high);
    low
}
