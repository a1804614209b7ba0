//! `fft-expander` writes a Fourier transform of any length as a few stages on whole arrays.
//!
//! `fft(x[r * s])` becomes butterflies of `r`, a product with constant twiddles, and butterflies of `s`.
//!
//! One dimension is transformed at a time. Between kernels the data is a *stack* of the shape `[.., parts, n, columns]`:
//! a real part and perhaps an imaginary one, each with transforms of length `n` side by side. Vectors run along the
//! columns, which are the array's later dimensions, or a group of its rows, or else pieces of one row. `tile-fusion`
//! takes each row or group through all its stages, on one thread and in its cache.
//!
//! An inverse transform is a forward one with the parts swapped before and after, so a round trip needs each kernel
//! and table only once.

mod bluestein;
mod butterfly;
mod columns;
mod factors;
mod known;
mod real;
mod stages;
mod twiddles;

use hlolift_frontend::{Body, ElementType, Extended, FftKind, Op, PadDim, Term, inverse, other_dims};

use crate::machine::{Core, Machine};
use crate::rewrite::{one, rewrite};

pub fn expand_ffts(root: &Body, machine: Machine) -> Body {
    rewrite(root, |builder, instruction, operands| {
        let Op::Extended(Extended::Fft { kind, lengths }) = &instruction.op else { return None };
        let x = operands[0];
        if x.count() == 0 {
            return one(builder.zeros(&instruction.op.result_types(&[&x.ty()]).ok()?[0]));
        }
        let part = |part| builder.apply(Op::Extended(part), &[x]);
        let parts = known::evaluated(x, |parts| transformed(parts, *kind, lengths, machine)).unwrap_or_else(|| {
            let parts =
                if *kind == FftKind::RealForward { vec![x] } else { vec![part(Extended::Real), part(Extended::Imag)] };
            transformed(&parts, *kind, lengths, machine)
        });
        one(if let [real] = parts[..] { real } else { builder.apply(Op::Extended(Extended::Complex), &parts) })
    })
}

/// The parts of an operation's result, from those of its operand.
fn transformed<'b>(parts: &[Term<'b>], kind: FftKind, lengths: &[usize], machine: Machine) -> Vec<Term<'b>> {
    let (mut parts, last) = (parts.to_vec(), parts[0].rank() - 1);
    let is_inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
    let mut dimensions: Vec<_> = (last + 1 - lengths.len()..).zip(lengths.iter().copied()).collect();
    if !is_inverse {
        dimensions.reverse();
    }
    let (element, lanes) = (parts[0].element(), machine.lanes(parts[0].element()).max(4));
    for (dimension, length) in dimensions {
        let transform = Transform { length, outputs: length, output_parts: 2, element, lanes, core: machine.core };
        parts = match kind {
            FftKind::RealForward if dimension == last => {
                Transform { outputs: length / 2 + 1, ..transform }.along(&parts, dimension)
            }
            FftKind::RealInverse if dimension == last => {
                let transform = Transform { output_parts: 1, ..transform };
                let gain = if transform.is_halved(2) { length / 2 } else { length };
                vec![transform.along(&parts, dimension)[0] * (1.0 / gain as f64)]
            }
            _ if is_inverse => {
                let swapped = transform.along(&[parts[1], parts[0]], dimension);
                swapped.iter().rev().map(|&part| part * (1.0 / length as f64)).collect()
            }
            _ => transform.along(&parts, dimension),
        };
    }
    parts
}

/// A forward transform along one dimension, or with one output part a real inverse one, short of its division.
#[derive(Clone, Copy)]
struct Transform {
    core: &'static Core,
    length: usize,
    /// How many of the first outputs are wanted, and whether as real parts alone (1) or whole (2).
    outputs: usize,
    output_parts: usize,
    /// The type of a part, and how many columns fill a vector.
    element: ElementType,
    lanes: usize,
}

/// Puts an array in memory as it is shaped, so that no kernel does the work on both sides.
fn stored(x: Term<'_>) -> Term<'_> {
    x.builder.apply(Op::Barrier, &[x])
}

/// Stores parts of the shape `[.., 1, n, columns]` as a stack.
fn stack<'b>(parts: &[Term<'b>]) -> Term<'b> {
    stored(parts[0].builder.concatenate(parts, parts[0].rank() - 3))
}

fn parts_of(stack: Term<'_>) -> Vec<Term<'_>> {
    let dimension = stack.rank() - 3;
    (0..stack.shape()[dimension]).map(|part| stack.slice_along(dimension, part..part + 1, 1)).collect()
}

/// The last dimensions of an array.
fn tail<const N: usize>(x: Term<'_>) -> [usize; N] {
    *x.shape().last_chunk().expect("the array has that many dimensions")
}

/// Reshapes the last `count` dimensions.
fn with_tail<'b>(x: Term<'b>, count: usize, tail: &[usize]) -> Term<'b> {
    x.reshape(&[&x.shape()[..x.rank() - count], tail].concat())
}

/// Transposes the last dimensions.
fn with_order<'b>(x: Term<'b>, order: &[usize]) -> Term<'b> {
    let first = x.rank() - order.len();
    x.transpose(&(0..first).chain(order.iter().map(|d| first + d)).collect::<Vec<_>>())
}

fn zero_padded(x: Term<'_>, dimension: usize, size: usize) -> Term<'_> {
    x.pad_along(dimension, 0.0, PadDim { high: (size - x.shape()[dimension]) as i64, ..PadDim::default() })
}

impl Transform {
    /// A complex transform of which all is wanted.
    fn of_length(self, length: usize) -> Self {
        Self { length, outputs: length, output_parts: 2, ..self }
    }

    /// Transforms an array that is given by its parts, choosing what its columns are.
    fn along<'b>(self, parts: &[Term<'b>], dimension: usize) -> Vec<Term<'b>> {
        let mut shape = parts[0].shape();
        let (rows, columns) = (shape[..dimension].iter().product(), shape[dimension + 1..].iter().product());
        let core = self.of_length(self.working_length(parts.len()));
        if let Some(lanes) = core.half_vectors_for(columns) {
            return Self { lanes, ..self }.along(parts, dimension);
        }
        let transformed = if columns == 1 && core.prefers_groups_of(rows) {
            self.across_rows(parts, rows)
        } else if columns == 1 {
            let row = |&part: &Term<'b>| with_tail(part, shape.len() - dimension, &[1, shape[dimension], 1]);
            self.of_parts(&parts.iter().map(row).collect::<Vec<_>>())
        } else if core.prefers_columns(columns, rows) {
            let padded = core.padded_columns(columns);
            let matrix = |&part: &Term<'b>| {
                zero_padded(with_tail(part, shape.len() - dimension, &[1, self.length, columns]), dimension + 2, padded)
            };
            let x = stack(&parts.iter().map(matrix).collect::<Vec<_>>());
            let y = columns::ungrouped(self.complex(core.grouped(x)));
            parts_of(y.slice_along(dimension + 2, 0..columns, 1))
        } else {
            let order = [&other_dims(shape.len(), &[dimension])[..], &[dimension]].concat();
            let turned: Vec<_> = parts.iter().map(|part| stored(part.transpose(&order))).collect();
            return self.along(&turned, shape.len() - 1).iter().map(|part| part.transpose(&inverse(&order))).collect();
        };
        shape[dimension] = self.outputs;
        transformed.iter().map(|part| part.reshape(&shape)).collect()
    }

    /// The length of the stages that do the work, for an input of this many parts.
    fn working_length(self, parts: usize) -> usize {
        let length = if self.is_halved(parts) { self.length / 2 } else { self.length };
        if factors::radices(length).is_some() { length } else { bluestein::padded_length(length) }
    }

    /// Transforms rows in groups, with a row in each lane.
    fn across_rows<'b>(self, parts: &[Term<'b>], rows: usize) -> Vec<Term<'b>> {
        let (groups, inputs) = (rows.div_ceil(self.lanes), parts[0].count() / rows);
        let grouped = |part: &Term<'b>| {
            let padded = zero_padded(part.reshape(&[rows, inputs]), 0, groups * self.lanes);
            with_order(padded.reshape(&[groups, 1, self.lanes, inputs]), &[1, 0])
        };
        let x = stack(&parts.iter().map(grouped).collect::<Vec<_>>());
        let y = if self.is_halved(parts.len()) || self.output_parts == 1 {
            stack(&self.of_parts(&parts_of(x)))
        } else {
            self.complex(x)
        };
        let ungrouped = |part: Term<'b>| {
            with_order(part, &[1, 0]).reshape(&[groups * self.lanes, self.outputs]).slice_along(0, 0..rows, 1)
        };
        parts_of(y).into_iter().map(ungrouped).collect()
    }

    /// From parts to parts, none of which need be in memory.
    fn of_parts<'b>(self, parts: &[Term<'b>]) -> Vec<Term<'b>> {
        match *parts {
            [re, im] if self.output_parts == 1 => vec![self.real_inverse(re, im)],
            [x] if self.is_halved(1) => self.real_forward(x),
            _ => parts_of(self.complex(stack(parts))),
        }
    }

    /// From a stack in memory to a stack.
    fn complex(self, x: Term<'_>) -> Term<'_> {
        match factors::radices(self.length) {
            None => self.bluestein(x),
            Some(_) if let ([1], Some(split)) = (tail(x), factors::split(self.length, self.lanes, self.core)) => {
                self.in_two_halves(x, split.first)
            }
            Some(_) => self.stages(x, None),
        }
    }
}
