//! One operand of a dot, and what its place in memory allows.

use hlolift_frontend::{Dims, DotSide, ElementType, Op, Sliding, Term, inverse, pick};

use super::constants::layer_of;
use super::packing::{SMALLEST_REMEMBERED, stored};
use crate::cost::is_small;
use crate::shapes::{cut, past};

/// The same view of what a widening conversion reads, if `term` is a view of one.
fn narrowed(term: Term<'_>) -> Option<Term<'_>> {
    match term.producer()? {
        (Op::Convert(to), x) => (x[0].element().bytes() < to.bytes()).then_some(x[0]),
        (view @ (Op::Transpose(_) | Op::Reshape(_) | Op::Slice(_)), x) => {
            Some(term.builder.apply(view, &[narrowed(x[0])?]))
        }
        _ => None,
    }
}

/// The same view of windows, over a copy of their image in another type.
fn with_image_as(term: Term<'_>, element: ElementType) -> Option<Term<'_>> {
    let (op, x) = term.producer()?;
    let operand = match op {
        Op::Windows(_) => stored(x[0].convert(element)),
        Op::Transpose(_) | Op::Reshape(_) => with_image_as(x[0], element)?,
        _ => return None,
    };
    Some(term.builder.apply(op, &[operand]))
}

/// Whether a dimension of a view of windows is the whole last dimension of their image.
fn is_last_of_image(term: Term<'_>, d: usize) -> bool {
    let Some((op, x)) = term.producer() else { return false };
    let extent = |x: Term, d: usize| (x.shape()[d], x.ty().strides()[d]);
    match op {
        Op::Windows(sliding) => d + 1 == sliding.len() && sliding[d] == Sliding::UNIT,
        Op::Transpose(permutation) => is_last_of_image(x[0], permutation[d]),
        Op::Reshape(_) => (0..x[0].rank()).any(|e| extent(x[0], e) == extent(term, d) && is_last_of_image(x[0], e)),
        _ => false,
    }
}

/// An operand as it is stored: under its transposes, and not widened.
#[derive(Clone)]
pub struct Factor<'b> {
    pub stored: Term<'b>,
    pub batch: Dims,
    pub contracting: Dims,
    pub free: Dims,
    /// It is small, and the same in each trip of the loop around it, which so packs it only once.
    pub is_invariant: bool,
}

impl<'b> Factor<'b> {
    pub fn new(term: Term<'b>, side: &DotSide) -> Self {
        let DotSide { batch, contracting } = side.clone();
        let (stored, free) = (narrowed(term).unwrap_or(term), side.free(term.rank()));
        let mut factor = Self { stored, batch, contracting, free, is_invariant: false };
        while let Some((Op::Transpose(permutation), x)) = factor.stored.producer() {
            for dims in [&mut factor.batch, &mut factor.contracting, &mut factor.free] {
                *dims = pick(&permutation, dims);
            }
            factor.stored = x[0];
        }
        factor
    }

    pub fn sizes(&self, dims: &[usize]) -> Dims {
        pick(&self.stored.shape(), dims)
    }

    pub fn count(&self, dims: &[usize]) -> usize {
        self.sizes(dims).iter().product()
    }

    /// Its dimensions as batch, contracting, free.
    pub fn order(&self) -> Dims {
        [&self.batch[..], &self.contracting, &self.free].concat().into()
    }

    pub fn ordered(&self) -> Term<'b> {
        self.stored.transpose(&self.order())
    }

    /// In that order, with its free dimensions as one.
    pub fn as_columns(&self) -> Term<'b> {
        let outer = self.sizes(&[&self.batch[..], &self.contracting].concat());
        self.ordered().reshape(&[&outer[..], &[self.count(&self.free)]].concat())
    }

    /// Its dimensions as batch, free, contracting.
    pub fn free_first(&self) -> Dims {
        [&self.batch[..], &self.free, &self.contracting].concat().into()
    }

    /// The views and conversions that define it, and at last what they read.
    fn chain(&self) -> impl Iterator<Item = Term<'b>> {
        std::iter::successors(Some(self.stored), |term| match term.producer()? {
            (Op::Reshape(_) | Op::Transpose(_) | Op::Windows(_) | Op::Convert(_), x) => Some(x[0]),
            _ => None,
        })
    }

    /// The array that it is a view of.
    pub fn source(&self) -> Term<'b> {
        self.chain().last().unwrap_or(self.stored)
    }

    /// Whether it is a convolution's windows, which overlap, so that a copy would be many times their image.
    pub fn has_windows(&self) -> bool {
        self.chain().any(|term| matches!(term.producer(), Some((Op::Windows(_), _))))
    }

    /// The same windows in another type, of which only the image is converted and stored.
    pub fn with_image_as(&self, element: ElementType) -> Option<Self> {
        Some(Self { stored: with_image_as(self.stored, element)?, ..self.clone() })
    }

    /// Whether it is windows whose last contracting dimension is contiguous in a stored image.
    pub fn has_contiguous_features(&self) -> bool {
        self.contracting.last().is_some_and(|&d| is_last_of_image(self.stored, d))
    }

    /// Whether packing it costs next to nothing.
    pub fn is_constant(&self) -> bool {
        let source = self.source();
        let is_layer =
            source.element().is_float() && source.ty().bytes() >= SMALLEST_REMEMBERED && layer_of(source).is_some();
        self.is_invariant || (source.literal().is_some() || is_layer) && !self.has_windows()
    }

    /// Stores a small, fixed matrix so that vectors run along its free dimensions, if its sums are too short for them.
    pub fn for_vectors(&self) -> Self {
        let (free, depth) = (self.count(&self.free), self.count(&self.contracting));
        if !self.is_constant() || is_small(free * depth) || free < 4 || !(2..=2 * free).contains(&depth) {
            return self.clone();
        }
        let places = inverse(&self.order());
        let [batch, contracting, free] = [&self.batch, &self.contracting, &self.free].map(|dims| pick(&places, dims));
        Self { stored: stored(self.ordered()), batch, contracting, free, ..*self }
    }

    /// How far apart the elements of one sum lie.
    pub fn step_bytes(&self) -> usize {
        self.contracting.last().map_or(1, |&d| self.stored.ty().strides()[d]) * self.stored.element().bytes()
    }

    /// Whether a reshape hides a transpose, so that its own strides say nothing of where its elements lie.
    pub fn is_shuffled(&self) -> bool {
        let mut term = self.stored;
        while let Some((Op::Reshape(_), x)) = term.producer() {
            term = x[0];
        }
        matches!(term.producer(), Some((Op::Transpose(permutation), _)) if !permutation.is_sorted())
    }

    /// Whether `dims` are its minor dimensions, in order.
    pub fn ends_in(&self, dims: &[usize]) -> bool {
        let shape = self.stored.shape();
        let large = dims.iter().copied().filter(|&d| shape[d] > 1);
        large.rev().zip((0..shape.len()).rev().filter(|&d| shape[d] > 1)).all(|(d, minor)| d == minor)
    }

    /// Whether vectors along its free dimensions are plain loads, under all the data movement that defines it.
    pub fn is_contiguous(&self, lanes: usize) -> bool {
        let (mut term, mut is_reshaped) = (self.stored, false);
        while let Some((op, x)) = term.producer() {
            let Some(minor) = term.shape().iter().rposition(|&size| size > 1) else { break };
            let keeps_runs = match &op {
                Op::Reshape(_) => true,
                Op::Transpose(permutation) => x[0].shape()[permutation[minor] + 1..].iter().all(|&size| size == 1),
                Op::Slice(slices) => {
                    slices[minor].stride == 1 && x[0].shape()[minor + 1..].iter().all(|&size| size == 1)
                }
                Op::DynamicSlice(_) => x[0].shape()[minor + 1..].iter().all(|&size| size == 1),
                Op::Windows(_) | Op::Reverse(_) => false,
                _ => break,
            };
            // A reshape above may have joined runs that are not whole vectors.
            if !keeps_runs || is_reshaped && !matches!(op, Op::Reshape(_)) && !term.shape()[minor].is_multiple_of(lanes)
            {
                return false;
            }
            (term, is_reshaped) = (x[0], is_reshaped || matches!(op, Op::Reshape(_)));
        }
        self.ends_in(&self.free)
    }

    /// Split-K: makes `parts` pieces of a contracting dimension a new, last batch dimension.
    pub fn split(&mut self, which: usize, parts: usize) {
        let d = self.contracting[which];
        self.stored = cut(self.stored, d, parts);
        for dims in [&mut self.batch, &mut self.contracting, &mut self.free] {
            *dims = past(dims, d);
        }
        self.batch.push(d);
    }
}
