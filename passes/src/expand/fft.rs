//! `fft-expander` writes a Fourier transform of any length as a few products with small constant matrices.
//!
//! With the batch innermost, stage after stage turns `T[l, m] = Σₜ x[t M + m] ω_L^(t l)` into the same for `L r` and
//! `M / r`. For each `l` that is one real `2r` by `2r` matrix, twiddles included, times `M / r` columns for each batch
//! entry. The new digit of `l` comes out after the old ones, so no stage moves data, and one transpose at the end
//! reverses the digits. A length with a large prime factor goes through Bluestein's convolution.

use std::f64::consts::FRAC_PI_2;

use hlolift_frontend::{
    ArrayType, Body, DotSide, Extended, FftKind, Literal, Op, PadDim, Term, inverse, other_dims, pick,
};

use crate::rewrite::{one, rewrite};

const LARGEST_RADIX: usize = 256;
/// What a stage costs beside its arithmetic, in units of its radix.
const STAGE_COST: usize = 12;
/// The most entries of a stage's matrices. Past it they share one matrix, and the twiddles are applied before it.
const MOST_ENTRIES: usize = 1 << 16;

pub fn expand_ffts(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| {
        let Op::Extended(Extended::Fft { kind, lengths }) = &instruction.op else { return None };
        let (x, last) = (operands[0], operands[0].rank() - 1);
        if x.count() == 0 {
            return one(builder.zeros(&instruction.op.result_types(&[&x.ty()]).ok()?[0]));
        }
        let part = |part| builder.apply(Op::Extended(part), &[x]);
        let mut parts =
            if *kind == FftKind::RealForward { vec![x] } else { vec![part(Extended::Real), part(Extended::Imag)] };
        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
        let mut dimensions: Vec<_> = (x.rank() - lengths.len()..).zip(lengths.iter().copied()).collect();
        if !is_inverse {
            dimensions.reverse();
        }
        for (dimension, length) in dimensions {
            let mut transform = Transform { length, is_inverse, outputs: length, output_parts: 2 };
            match kind {
                FftKind::RealForward if dimension == last => transform.outputs = length / 2 + 1,
                FftKind::RealInverse if dimension == last => {
                    // The missing half of the spectrum is the conjugate of the first, in reverse.
                    let [re, im] = [parts[0], -parts[1]]
                        .map(|part| part.slice_along(last, 1..length.div_ceil(2), 1).reverse(&[last]));
                    parts =
                        vec![builder.concatenate(&[parts[0], re], last), builder.concatenate(&[parts[1], im], last)];
                    transform.output_parts = 1;
                }
                _ => {}
            }
            parts = transform.along(&parts, dimension);
        }
        one(if let [real] = parts[..] { real } else { builder.apply(Op::Extended(Extended::Complex), &parts) })
    })
}

/// `exp(-2πi k / n)`, exact on the axes.
fn root_of_unity(k: usize, n: usize) -> (f64, f64) {
    let quarters = (8 * (k % n) + n) / (2 * n);
    let (sin, cos) = libm::sincos(FRAC_PI_2 * ((4 * (k % n)) as f64 - (quarters * n) as f64) / n as f64);
    [(cos, -sin), (-sin, -cos), (-cos, sin), (sin, cos)][quarters % 4]
}

/// The cheapest radices, largest last, unless the length has too large a prime factor.
fn radices(length: usize) -> Option<Vec<usize>> {
    let mut divisors: Vec<_> =
        (1..=length.isqrt()).filter(|d| length.is_multiple_of(*d)).flat_map(|d| [d, length / d]).collect();
    divisors.sort_unstable();
    let mut best = rustc_hash::FxHashMap::from_iter([(1, Vec::new())]);
    for n in divisors {
        let extended =
            |radix: usize| Some([&best.get(&(n / radix)).filter(|_| n.is_multiple_of(radix))?[..], &[radix]].concat());
        let cost = |radices: &Vec<usize>| radices.iter().map(|radix| radix + STAGE_COST).sum::<usize>();
        if let Some(mut radices) = (2..=LARGEST_RADIX.min(n)).filter_map(extended).min_by_key(cost) {
            radices.sort_unstable();
            best.insert(n, radices);
        }
    }
    best.remove(&length).map(|radices| if radices.is_empty() { vec![1] } else { radices })
}

#[derive(Clone, Copy)]
struct Transform {
    length: usize,
    is_inverse: bool,
    /// How many of the first outputs are wanted, and whether as real parts alone (1) or whole (2).
    outputs: usize,
    output_parts: usize,
}

/// Each row of complex matrices times a constant of its own.
fn scaled_rows<'b>(parts: &[Term<'b>], factors: &[(f64, f64)]) -> Vec<Term<'b>> {
    let (x, ty) = (parts[0], ArrayType::new(parts[0].element(), &[factors.len()]));
    let constant = |part: fn(&(f64, f64)) -> f64| {
        x.builder.constant(Literal::from_f64(ty.clone(), factors.iter().map(part))).broadcast(&x.shape(), &[0])
    };
    let (re, im) = (constant(|factor| factor.0), constant(|factor| factor.1));
    if let [_, y] = *parts { vec![x * re - y * im, x * im + y * re] } else { vec![x * re, x * im] }
}

impl Transform {
    fn root(self, k: usize, n: usize) -> (f64, f64) {
        root_of_unity(if self.is_inverse { n - k % n } else { k }, n)
    }

    fn along<'b>(self, parts: &[Term<'b>], dimension: usize) -> Vec<Term<'b>> {
        let order = [&[dimension], &other_dims(parts[0].rank(), &[dimension])[..]].concat();
        let mut shape = pick(&parts[0].shape(), &order);
        let columns: Vec<_> = parts
            .iter()
            .map(|part| part.transpose(&order).reshape(&[self.length, part.count() / self.length]))
            .collect();
        shape[0] = self.outputs;
        let transformed =
            radices(self.length).map_or_else(|| self.bluestein(&columns), |radices| self.stages(&columns, &radices));
        transformed.iter().map(|part| part.reshape(&shape).transpose(&inverse(&order))).collect()
    }

    /// Transforms the columns of a matrix, which has a real part and perhaps an imaginary one.
    fn stages<'b>(self, parts: &[Term<'b>], radices: &[usize]) -> Vec<Term<'b>> {
        let (builder, element, batch) = (parts[0].builder, parts[0].element(), parts[0].shape()[1]);
        let (mut state, mut inputs) = (builder.concatenate(parts, 0), parts.len());
        // The value of `l` for each position along the state's first dimension.
        let (mut frequencies, mut digits) = (vec![0], Vec::new());
        for (stage, &radix) in radices.iter().enumerate() {
            let (done, is_last) = (frequencies.len(), stage + 1 == radices.len());
            let columns = self.length / (done * radix) * batch;
            let (kept, outputs) = if is_last { (self.outputs.div_ceil(done), self.output_parts) } else { (radix, 2) };
            let scale = if is_last && self.is_inverse { 1.0 / self.length as f64 } else { 1.0 };
            let matrices = |frequencies: &[usize]| {
                let mut entries = Vec::new();
                for (l, row) in frequencies.iter().flat_map(|&l| (0..kept * outputs).map(move |row| (l, row))) {
                    entries.extend((0..inputs * radix).map(|column| {
                        let (re, im) = self.root(column % radix * (l + done * (row / outputs)), done * radix);
                        scale * [[re, -im], [im, re]][row % outputs][column / radix]
                    }));
                }
                builder.constant(Literal::from_f64(
                    ArrayType::new(element, &[frequencies.len(), kept * outputs, inputs * radix]),
                    entries,
                ))
            };
            state = if done == 1 || done * 4 * radix * radix <= MOST_ENTRIES && columns >= 4 {
                matrices(&frequencies).dot(
                    DotSide::new(&[0], &[2]),
                    state.reshape(&[done, inputs * radix, columns]),
                    DotSide::new(&[0], &[1]),
                )
            } else {
                let twiddles: Vec<_> =
                    frequencies.iter().flat_map(|&l| (0..radix).map(move |j| self.root(j * l, done * radix))).collect();
                let part = |p| {
                    state
                        .reshape(&[done, 2, radix, columns])
                        .slice_along(1, p..p + 1, 1)
                        .reshape(&[done * radix, columns])
                };
                let twiddled: Vec<_> = scaled_rows(&[part(0), part(1)], &twiddles)
                    .iter()
                    .map(|part| part.reshape(&[done, radix, columns]))
                    .collect();
                let matrix = matrices(&[0]).reshape(&[kept * outputs, 2 * radix]);
                builder
                    .concatenate(&twiddled, 1)
                    .dot(DotSide::new(&[], &[1]), matrix, DotSide::new(&[], &[1]))
                    .transpose(&[0, 2, 1])
            };
            frequencies = frequencies.iter().flat_map(|&l| (0..kept).map(move |q| l + done * q)).collect();
            digits.push(kept);
            inputs = 2;
        }
        let count = digits.len();
        let order: Vec<_> = (0..count).rev().chain([count, count + 1]).collect();
        let state = state.reshape(&[&digits[..], &[self.output_parts, batch]].concat());
        let part = |p| {
            state.slice_along(count, p..p + 1, 1).transpose(&order).reshape(&[frequencies.len(), batch]).slice_along(
                0,
                0..self.outputs,
                1,
            )
        };
        (0..self.output_parts).map(part).collect()
    }

    /// `jk = (j² + k² - (k - j)²) / 2` makes the transform a convolution with a chirp, which is done at a power of two.
    fn bluestein<'b>(self, parts: &[Term<'b>]) -> Vec<Term<'b>> {
        let (n, padded) = (self.length, (2 * self.length - 1).next_power_of_two());
        let chirp: Vec<_> = (0..n as u128).map(|k| self.root((k * k % (2 * n as u128)) as usize, 2 * n)).collect();
        let scale = if self.is_inverse { 1.0 / n as f64 } else { 1.0 };
        let filter: Vec<_> = (0..padded)
            .map(|k| chirp.get(k.min(padded - k)).map_or((0.0, 0.0), |&(re, im)| (scale * re, -scale * im)))
            .collect();
        let pad = PadDim { high: (padded - n) as i64, ..PadDim::default() };
        let signal: Vec<_> = scaled_rows(parts, &chirp).iter().map(|part| part.pad_along(0, 0.0, pad)).collect();
        let forward = Transform { length: padded, is_inverse: false, outputs: padded, output_parts: 2 };
        let spectrum = scaled_rows(&forward.along(&signal, 0), &constant_spectrum(&filter));
        let convolved = Transform { is_inverse: true, outputs: self.outputs, ..forward }.along(&spectrum, 0);
        scaled_rows(&convolved, &chirp[..self.outputs])[..self.output_parts].to_vec()
    }
}

/// The transform of a power of two of numbers that are known now.
fn constant_spectrum(signal: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let n = signal.len();
    if n == 1 {
        return signal.to_vec();
    }
    let [even, odd] =
        [0, 1].map(|first| constant_spectrum(&signal[first..].iter().step_by(2).copied().collect::<Vec<_>>()));
    let output = |k| {
        let (e, o, w) = (even[k % (n / 2)], odd[k % (n / 2)], root_of_unity(k, n));
        (e.0 + (o.0 * w.0 - o.1 * w.1), e.1 + (o.0 * w.1 + o.1 * w.0))
    };
    (0..n).map(output).collect()
}
