//! Chains of broadcasts, reshapes, transposes, reversals, slices, pads and joins.
//!
//! Afterwards a broadcast's operand has no dimension of size 1, and is no broadcast itself.

use hlolift_frontend::{ArrayType, Dims, Op, PadDim, SliceDim, Term, Terms, inverse, pick};

use super::{Simplifier, under_broadcast};

/// A stack of up to this many parts, of at least this many elements, holds the coordinates of many points.
const MOST_COORDINATES: usize = 8;
const SHORTEST_COORDINATE: usize = 32;

/// The dimensions that are longer than 1.
fn long_dims(shape: &[usize]) -> Dims {
    (0..shape.len()).filter(|&d| shape[d] != 1).collect()
}

/// Where a dimension that a reshape neither splits nor merges ends up.
fn place_after_reshape(from: &[usize], to: &[usize], dimension: usize) -> Option<usize> {
    let outer = |shape: &[usize], d: usize| shape[..d].iter().product::<usize>();
    (0..to.len()).find(|&d| to[d] == from[dimension] && outer(to, d) == outer(from, dimension))
}

fn length(slice: &SliceDim) -> usize {
    (slice.limit - slice.start).div_ceil(slice.stride)
}

/// The slice of `count` elements, which is at least one.
fn slice_of(start: usize, count: usize, stride: usize) -> SliceDim {
    SliceDim { start, limit: start + (count - 1) * stride + 1, stride }
}

impl<'b> Simplifier<'b> {
    pub(super) fn simplify_broadcast(&self, x: Term<'b>, shape: &[usize], dimensions: &[usize]) -> Option<Term<'b>> {
        let long = long_dims(&x.shape());
        let (places, is_whole) = (pick(dimensions, &long), shape.iter().product::<usize>() == x.count());
        match under_broadcast(x) {
            _ if shape.contains(&0) => None,
            Some((source, inner)) => Some(self.broadcast(source, shape, &pick(dimensions, &inner))),
            None if is_whole && places.is_sorted() && (x.rank() > 0 || shape.is_empty()) => {
                Some(self.reshape(x, shape))
            }
            None => (long.len() < x.rank())
                .then(|| self.broadcast(self.reshape(x, &pick(&x.shape(), &long)), shape, &places)),
        }
    }

    pub(super) fn simplify_reshape(&self, x: Term<'b>, shape: &[usize]) -> Option<Term<'b>> {
        if x.shape()[..] == *shape {
            return Some(x);
        }
        match x.producer()? {
            (Op::Reshape(_), inner) => Some(self.reshape(inner[0], shape)),
            (Op::Constant(literal), _) => {
                Some(self.builder.constant(literal.reinterpreted(ArrayType::new(x.element(), shape))))
            }
            (Op::Broadcast { dimensions, .. }, inner)
                if inner[0].shape() == pick(&x.shape(), &dimensions) && !inner[0].shape().contains(&1) =>
            {
                let places =
                    dimensions.iter().map(|&d| place_after_reshape(&x.shape(), shape, d)).collect::<Option<Dims>>()?;
                Some(self.broadcast(inner[0], shape, &places))
            }
            _ => None,
        }
    }

    pub(super) fn simplify_transpose(&self, x: Term<'b>, permutation: &[usize]) -> Option<Term<'b>> {
        let shape = pick(&x.shape(), permutation);
        match x.producer() {
            Some((Op::Transpose(first), inner)) => Some(self.apply(Op::Transpose(pick(&first, permutation)), &inner)),
            Some((Op::Broadcast { dimensions, .. }, inner)) => {
                Some(self.broadcast(inner[0], &shape, &pick(&inverse(permutation), &dimensions)))
            }
            _ => pick(permutation, &long_dims(&shape)).is_sorted().then(|| self.reshape(x, &shape)),
        }
    }

    pub(super) fn simplify_reverse(&self, x: Term<'b>, dimensions: &[usize]) -> Option<Term<'b>> {
        let (source, varying, earlier) = match x.producer() {
            Some((Op::Reverse(earlier), inner)) => (inner[0], long_dims(&x.shape()), earlier),
            Some((Op::Broadcast { dimensions, .. }, _)) => (x, dimensions, Dims::new()),
            _ => (x, long_dims(&x.shape()), Dims::new()),
        };
        let reversed: Dims = varying.into_iter().filter(|d| dimensions.contains(d) != earlier.contains(d)).collect();
        (source != x || reversed.len() < dimensions.len() || reversed.is_empty()).then(|| source.reverse(&reversed))
    }

    pub(super) fn simplify_slice(&self, x: Term<'b>, slices: &[SliceDim]) -> Option<Term<'b>> {
        let shape: Dims = slices.iter().map(length).collect();
        if shape.contains(&0) {
            return None;
        }
        if shape == x.shape() {
            return Some(x);
        }
        let (op, inner) = x.producer()?;
        let sliced = |source: Term<'b>, slices: Vec<SliceDim>| self.apply(Op::Slice(slices), &[source]);
        // A slice of one element may have any stride.
        let stride = |d: usize| if shape[d] == 1 { 1 } else { slices[d].stride };
        let last = |d: usize| slices[d].start + (shape[d] - 1) * stride(d);
        match op {
            Op::Slice(first) => {
                let composed = |d: usize| {
                    slice_of(first[d].start + slices[d].start * first[d].stride, shape[d], stride(d) * first[d].stride)
                };
                Some(sliced(inner[0], (0..shape.len()).map(composed).collect()))
            }
            Op::Broadcast { dimensions, .. } if inner[0].shape() == pick(&x.shape(), &dimensions) => Some(
                self.broadcast(sliced(inner[0], dimensions.iter().map(|&d| slices[d]).collect()), &shape, &dimensions),
            ),
            Op::Concatenate(d) => {
                let mut ends = inner
                    .iter()
                    .scan(0, |end, part| Some((*part, std::mem::replace(end, *end + part.shape()[d]), *end)));
                let (part, start, _) = ends.find(|&(_, start, end)| start <= slices[d].start && last(d) < end)?;
                let mut slices = slices.to_vec();
                slices[d] = slice_of(slices[d].start - start, shape[d], stride(d));
                Some(sliced(part, slices))
            }
            Op::Pad(pads) => {
                let inside = |d: usize| {
                    let start =
                        usize::try_from(slices[d].start as i64 - pads[d].low).ok().filter(|_| pads[d].interior == 0)?;
                    Some(slice_of(start, shape[d], stride(d))).filter(|slice| slice.limit <= inner[0].shape()[d])
                };
                Some(sliced(inner[0], (0..shape.len()).map(inside).collect::<Option<_>>()?))
            }
            // A reshape that only adds dimensions of size 1.
            Op::Reshape(_) if inner[0].shape() == pick(&x.shape(), &long_dims(&x.shape())) && self.has_one_use(x) => {
                Some(self.reshape(sliced(inner[0], long_dims(&x.shape()).iter().map(|&d| slices[d]).collect()), &shape))
            }
            _ => None,
        }
    }

    /// Padding that adds nothing is a slice.
    pub(super) fn simplify_pad(&self, x: Term<'b>, pads: &[PadDim]) -> Option<Term<'b>> {
        let cropped = |(pad, size): (&PadDim, usize)| {
            let (start, limit) = (usize::try_from(-pad.low).ok()?, size.checked_sub(usize::try_from(-pad.high).ok()?)?);
            ((pad.interior == 0 || size == 1) && start < limit).then_some(SliceDim { start, limit, stride: 1 })
        };
        Some(self.apply(Op::Slice(pads.iter().zip(x.shape()).map(cropped).collect::<Option<_>>()?), &[x]))
    }

    /// Arithmetic on a stack of long coordinates is done on each, so that what takes them apart again finds them.
    pub(super) fn by_coordinates(&self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let (dimension, count) = x.iter().find_map(|term| match term.producer()? {
            (Op::Concatenate(d), parts) if parts.iter().all(|part| part.shape()[d] == 1) => Some((d, parts.len())),
            _ => None,
        })?;
        if count > MOST_COORDINATES || x[0].count() < count * SHORTEST_COORDINATE {
            return None;
        }
        let coordinate = |i: usize| {
            let mut slices: Vec<_> = x[0].shape().iter().map(|&size| slice_of(0, size, 1)).collect();
            slices[dimension] = slice_of(i, 1, 1);
            let parts: Terms = x.iter().map(|&term| self.apply(Op::Slice(slices[..].into()), &[term])).collect();
            self.apply(op.clone(), &parts)
        };
        Some(self.builder.concatenate(&(0..count).map(coordinate).collect::<Terms>(), dimension))
    }

    /// Neighbouring slices of one array become one slice.
    pub(super) fn simplify_concatenate(&self, parts: &[Term<'b>], dimension: usize) -> Option<Term<'b>> {
        let merge = |left: Term<'b>, right: Term<'b>| {
            let ((Op::Slice(mut slices), a), (Op::Slice(next), b)) = (left.producer()?, right.producer()?) else {
                return None;
            };
            let (ours, theirs) = (slices[dimension], next[dimension]);
            let agree = (0..slices.len()).all(|d| d == dimension || slices[d] == next[d]);
            slices[dimension].limit = theirs.limit;
            (a == b && agree && ours.limit == theirs.start && (ours.stride, theirs.stride) == (1, 1))
                .then(|| a[0].slice(&slices))
        };
        let mut merged = Terms::new();
        for &part in parts {
            let joined =
                merged.last().and_then(|&last| merge(last, part)).inspect(|_| merged.truncate(merged.len() - 1));
            merged.push(joined.unwrap_or(part));
        }
        (merged.len() < parts.len() || merged.len() == 1).then(|| self.builder.concatenate(&merged, dimension))
    }
}
