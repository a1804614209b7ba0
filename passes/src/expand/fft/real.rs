//! A real transform of even length `n = 2 h` as a complex one of length `h`, on `z[t] = x[2 t] + i x[2 t + 1]`.
//!
//! With `Z[h] = Z[0]` and `a[k] = (1 - i ω_n^k) / 2`, the spectrum is `X[k] = a[k] Z[k] + (1 - a[k]) conj Z[h - k]`.
//! The way back is `Z[h - k] = a[k] X[h - k] + (1 - a[k]) conj X[k]`, and `Z` in that order needs a forward transform.
//! Each row is paired only with itself.

use hlolift_frontend::{PadDim, Term};

use super::butterfly::Number;
use super::{Transform, factors, parts_of, stack, tail, twiddles, with_order, with_tail};

impl Transform {
    /// Whether half the length will do, for an input of this many parts. A single formula saves as much by itself.
    pub(super) fn is_halved(self, parts: usize) -> bool {
        parts.min(self.output_parts) == 1 && self.length.is_multiple_of(2) && !factors::is_formula(self.length)
    }

    /// `a[k] own[k] + (1 - a[k]) conj mirrored[k]`.
    fn mixed<'b>(self, own: [Term<'b>; 2], mirrored: [Term<'b>; 2]) -> [Term<'b>; 2] {
        let (half, root) = (self.length / 2, twiddles::roots(self.length));
        let factor = |k: usize| {
            // The last root is exact, so that the last output is real.
            let (re, im) = if k == half { (-1.0, 0.0) } else { root(k) };
            (0.5 + 0.5 * im, -0.5 * re)
        };
        let [c, s] = twiddles::for_rows(own[0], half + 1, factor).parts();
        let (re, im) = (own[0] - mirrored[0], own[1] + mirrored[1]);
        [mirrored[0] + re * c - im * s, re * s - mirrored[1] + im * c]
    }

    pub(super) fn real_forward(self, x: Term<'_>) -> Vec<Term<'_>> {
        let (half, along, [columns]) = (self.length / 2, x.rank() - 2, tail(x));
        // A group of rows is in memory already.
        let z = match columns {
            1 => stack(&[0, 1].map(|first| x.slice_along(along, first..self.length, 2))),
            _ => with_order(with_tail(x, 3, &[half, 2, columns]), &[1, 0, 2]),
        };
        let z = Number::of(&parts_of(self.of_length(half).complex(z))).parts();
        let own = z.map(|z| x.builder.concatenate(&[z, z.slice_along(along, 0..1, 1)], along));
        self.mixed(own, own.map(|z| z.reverse(&[along]))).to_vec()
    }

    /// The imaginary parts of the first entry, and of the last for an even length, count as 0.
    pub(super) fn real_inverse<'b>(self, re: Term<'b>, im: Term<'b>) -> Term<'b> {
        let (half, along, [columns]) = (self.length / 2, re.rank() - 2, tail(re));
        let paired = 1..self.length.div_ceil(2);
        let ends = PadDim { low: 1, high: i64::from(self.length.is_multiple_of(2)), interior: 0 };
        let im = if paired.is_empty() {
            im.like(0.0)
        } else {
            im.slice_along(along, paired.clone(), 1).pad_along(along, 0.0, ends)
        };
        if !self.is_halved(2) {
            // The missing half of the spectrum is the conjugate of the first, in reverse. The forward transform of
            // the conjugate of it all has the same real part as its inverse transform.
            let whole = [(re, re), (-im, im)].map(|(own, other)| {
                re.builder.concatenate(&[own, other.slice_along(along, paired.clone(), 1).reverse(&[along])], along)
            });
            return self.complex(stack(&whole));
        }
        let own = [re, im].map(|x| x.slice_along(along, 0..half, 1));
        let mirrored = [re, im].map(|x| x.slice_along(along, 1..half + 1, 1).reverse(&[along]));
        let z = self.of_length(half).complex(stack(&self.mixed(mirrored, own)));
        with_tail(with_order(z, &[1, 0, 2]), 3, &[1, self.length, columns])
    }
}
