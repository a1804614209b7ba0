//! `fft-expander` writes a Fourier transform of any length as a few stages on whole arrays.
//!
//! With the batch innermost, stage after stage turns `T[l, m] = Σₜ x[t M + m] ω_L^(t l)` into the same for `L r` and
//! `M / r`. For each `l` that is `r` twiddles and a transform of length `r`, on `M / r` columns for each batch entry:
//! a formula for a small `r`, and else a product with a matrix. The new digit of `l` comes out after the old ones, so
//! no stage moves data, and one transpose at the end reverses the digits. A length with a large prime factor goes
//! through Bluestein's convolution.
//!
//! A large batch of short transforms is cut into groups of one vector. `tile-fusion` then takes each group through
//! all the stages, on one thread and in its cache.

use std::f64::consts::FRAC_PI_2;

use hlolift_frontend::{
    ArrayType, Body, DotSide, ElementType, Extended, FftKind, Literal, Op, PadDim, Term, inverse, other_dims, pick,
};

use super::butterfly::{self, Number};
use crate::machine::Machine;
use crate::plan::TILE_SCRATCH;
use crate::rewrite::{one, rewrite};

const LARGEST_RADIX: usize = 256;
/// The radices that are formulas.
const BUTTERFLIES: &[usize] = &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16];
/// With fewer columns than this, a stage's vectors run along `l`.
const FEWEST_COLUMNS: usize = 8;

/// The most that one part of a group may take, so that both parts fit a tile's scratch twice.
const GROUP_BYTES: usize = TILE_SCRATCH / 4;

pub fn expand_ffts(root: &Body, machine: Machine) -> Body {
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
            let mut transform = Transform { length, is_inverse, outputs: length, output_parts: 2, machine };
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

/// Mostly that of a pass over memory. A formula's grows slowly, once its values outnumber the registers.
fn stage_cost(radix: usize) -> usize {
    if BUTTERFLIES.contains(&radix) { 8 + radix * radix / 48 } else { 16 + radix }
}

/// The cheapest radices, unless the length has too large a prime factor. The least goes in the middle: vectors run
/// along the first digit when the digits are reversed, and along the last in a single transform.
fn radices(length: usize) -> Option<Vec<usize>> {
    let mut divisors: Vec<_> =
        (1..=length.isqrt()).filter(|d| length.is_multiple_of(*d)).flat_map(|d| [d, length / d]).collect();
    divisors.sort_unstable();
    let mut best = rustc_hash::FxHashMap::from_iter([(1, Vec::new())]);
    for n in divisors {
        let extended =
            |radix: usize| Some([&best.get(&(n / radix)).filter(|_| n.is_multiple_of(radix))?[..], &[radix]].concat());
        let cost = |radices: &Vec<usize>| radices.iter().map(|&radix| stage_cost(radix)).sum::<usize>();
        if let Some(mut radices) = (2..=LARGEST_RADIX.min(n)).filter_map(extended).min_by_key(cost) {
            radices.sort_unstable();
            best.insert(n, radices);
        }
    }
    let mut radices = best.remove(&length).map(|radices| if radices.is_empty() { vec![1] } else { radices })?;
    let middle = radices.len() / 2;
    radices.swap(0, middle);
    Some(radices)
}

#[derive(Clone, Copy)]
struct Transform {
    length: usize,
    is_inverse: bool,
    /// How many of the first outputs are wanted, and whether as real parts alone (1) or whole (2).
    outputs: usize,
    output_parts: usize,
    machine: Machine,
}

/// A complex array times a constant for each position along one dimension.
fn scaled<'b>(parts: &[Term<'b>], factors: &[(f64, f64)], dimension: usize) -> Vec<Term<'b>> {
    let (x, ty) = (parts[0], ArrayType::new(parts[0].element(), &[factors.len()]));
    let constant = |part: fn(&(f64, f64)) -> f64| {
        x.builder.constant(Literal::from_f64(ty.clone(), factors.iter().map(part))).broadcast(&x.shape(), &[dimension])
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

    /// Into how many groups to cut these columns, and how many each has. Together they may have more.
    fn groups(self, columns: usize, element: ElementType) -> (usize, usize) {
        let lanes = self.machine.lanes(element).max(4);
        if columns >= 4 * lanes && self.length * lanes * element.bytes() <= GROUP_BYTES {
            return (columns.div_ceil(lanes), lanes);
        }
        // A stage's rows would all meet in a few sets of the cache if their length were a large power of two.
        (1, columns + if columns.is_multiple_of(64) { 16 } else { 0 })
    }

    /// Transforms the columns of a matrix, which has a real part and perhaps an imaginary one.
    fn stages<'b>(self, parts: &[Term<'b>], radices: &[usize]) -> Vec<Term<'b>> {
        let columns = parts[0].shape()[1];
        let (groups, batch) = self.groups(columns, parts[0].element());
        let spare = PadDim { high: (groups * batch - columns) as i64, ..PadDim::default() };
        // Each part is [group, l, t, batch], and `frequencies` has the value of `l` at each position.
        let grouped = |part: &Term<'b>| {
            part.pad_along(1, 0.0, spare).reshape(&[self.length, groups, batch]).transpose(&[1, 0, 2])
        };
        // A kernel that only copies transposes in whole squares.
        let stored = |part: Term<'b>| if groups > 1 { part.builder.apply(Op::Barrier, &[part]) } else { part };
        let mut state: Vec<Term> = parts.iter().map(grouped).map(stored).collect();
        let (mut frequencies, mut digits) = (vec![0], Vec::new());
        for (stage, &radix) in radices.iter().enumerate() {
            let (done, is_last) = (frequencies.len(), stage + 1 == radices.len());
            let (rest, kept) =
                (self.length / (done * radix), if is_last { self.outputs.div_ceil(done) } else { radix });
            let inputs: Vec<Term> =
                state.iter().map(|part| part.reshape(&[groups, done, radix, rest, batch])).collect();
            let stage = Stage {
                transform: self,
                frequencies: &frequencies,
                radix,
                kept,
                parts: if is_last { self.output_parts } else { 2 },
            };
            let stacked =
                if BUTTERFLIES.contains(&radix) { stage.by_formula(&inputs) } else { stage.by_matrix(&inputs) };
            let part = |p| stacked.slice_along(2, p * kept..(p + 1) * kept, 1);
            state = (0..stage.parts).map(part).collect();
            frequencies = frequencies.iter().flat_map(|&l| (0..kept).map(move |q| l + done * q)).collect();
            digits.push(kept);
        }
        let order: Vec<_> = (1..=digits.len()).rev().chain([0, digits.len() + 1]).collect();
        let finished = |part: &Term<'b>| {
            let ordered = part.reshape(&[&[groups], &digits[..], &[batch]].concat()).transpose(&order);
            let ordered = ordered.reshape(&[frequencies.len(), groups * batch]);
            let wanted = ordered.slice_along(0, 0..self.outputs, 1).slice_along(1, 0..columns, 1);
            if self.is_inverse { wanted * (1.0 / self.length as f64) } else { wanted }
        };
        state.iter().map(finished).collect()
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
        let signal: Vec<_> = scaled(parts, &chirp, 0).iter().map(|part| part.pad_along(0, 0.0, pad)).collect();
        let forward = Transform { length: padded, is_inverse: false, outputs: padded, output_parts: 2, ..self };
        let spectrum = scaled(&forward.along(&signal, 0), &constant_spectrum(&filter), 0);
        let convolved = Transform { is_inverse: true, outputs: self.outputs, ..forward }.along(&spectrum, 0);
        scaled(&convolved, &chirp[..self.outputs], 0)[..self.output_parts].to_vec()
    }
}

/// From parts of the shape `[group, l, radix, m, batch]` to one array of `[group, l, parts * kept, m, batch]`.
struct Stage<'s> {
    transform: Transform,
    frequencies: &'s [usize],
    radix: usize,
    /// How many of each short transform's first outputs are wanted, and how many parts of each.
    kept: usize,
    parts: usize,
}

impl Stage<'_> {
    fn twiddle(&self, l: usize, j: usize) -> (f64, f64) {
        self.transform.root(j * l, self.frequencies.len() * self.radix)
    }

    fn by_formula<'b>(&self, inputs: &[Term<'b>]) -> Term<'b> {
        let (builder, shape) = (inputs[0].builder, inputs[0].shape());
        let is_narrow = shape[3] * shape[4] < FEWEST_COLUMNS && shape[1] >= FEWEST_COLUMNS;
        let order: &[usize] = if is_narrow { &[0, 2, 3, 4, 1] } else { &[0, 1, 2, 3, 4] };
        let (along_l, along_j) = (inverse(order)[1], inverse(order)[2]);
        let stored =
            |&part: &Term<'b>| if is_narrow { builder.apply(Op::Barrier, &[part.transpose(order)]) } else { part };
        let inputs: Vec<Term> = inputs.iter().map(stored).collect();
        let input = |j: usize| {
            let row = |part: &Term<'b>| part.slice_along(along_j, j..j + 1, 1);
            let x = Number { re: row(&inputs[0]), im: inputs.get(1).map(row) };
            let factors = |part: fn((f64, f64)) -> f64| {
                let values = self.frequencies.iter().map(|&l| part(self.twiddle(l, j)));
                builder
                    .constant(Literal::from_f64(ArrayType::new(x.re.element(), &shape[1..2]), values))
                    .broadcast(&x.re.shape(), &[along_l])
            };
            if j == 0 || shape[1] == 1 { x } else { x.times(factors(|w| w.0), factors(|w| w.1)) }
        };
        let outputs =
            butterfly::transform(&(0..self.radix).map(input).collect::<Vec<_>>(), &|k, n| self.transform.root(k, n));
        let part = |p: usize| {
            outputs[..self.kept].iter().map(move |y| if p == 0 { y.re } else { y.im.unwrap_or_else(|| y.re.like(0.0)) })
        };
        builder.concatenate(&(0..self.parts).flat_map(part).collect::<Vec<_>>(), along_j).transpose(&inverse(order))
    }

    fn by_matrix<'b>(&self, inputs: &[Term<'b>]) -> Term<'b> {
        let (builder, shape, radix) = (inputs[0].builder, inputs[0].shape(), self.radix);
        let mut inputs = inputs.to_vec();
        if shape[1] > 1 {
            let twiddles: Vec<_> =
                self.frequencies.iter().flat_map(|&l| (0..radix).map(move |j| self.twiddle(l, j))).collect();
            let rows: Vec<Term> =
                inputs.iter().map(|part| part.reshape(&[shape[0], twiddles.len(), shape[3], shape[4]])).collect();
            inputs = scaled(&rows, &twiddles, 1).iter().map(|part| part.reshape(&shape)).collect();
        }
        let (rows, columns) = (self.parts * self.kept, inputs.len() * radix);
        let entry = |position: usize| {
            let (row, column) = (position / columns, position % columns);
            let (re, im) = self.transform.root(column % radix * (row % self.kept), radix);
            [[re, -im], [im, re]][row / self.kept][column / radix]
        };
        let matrix = builder.constant(Literal::from_f64(
            ArrayType::new(inputs[0].element(), &[rows, columns]),
            (0..rows * columns).map(entry),
        ));
        builder
            .concatenate(&inputs, 2)
            .dot(DotSide::new(&[], &[2]), matrix, DotSide::new(&[], &[1]))
            .transpose(&[0, 1, 4, 2, 3])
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
