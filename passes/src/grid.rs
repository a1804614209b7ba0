//! An array cut into tiles, of which each task of a `ForEach` makes one.
//!
//! Where a tile does not divide its axis, the last one starts early and overlaps the one before, so all have one shape.

use std::ops::Range;

use hlolift_frontend::{ArrayType, Builder, Dims, ElementType, Op, Term, Terms, row_major_strides};

use crate::cost::is_view;
use crate::shapes::cut;

#[derive(Clone, Debug)]
pub struct Grid {
    pub sizes: Dims,
    /// Of a tile.
    pub extents: Dims,
}

impl Grid {
    /// The tiles along each axis.
    pub fn counts(&self) -> Dims {
        self.sizes.iter().zip(&self.extents).map(|(size, &extent)| size.div_ceil(extent)).collect()
    }

    /// A task's tile, by its number along each axis.
    pub fn numbers<'b>(&self, task: Term<'b>) -> Terms<'b> {
        let counts = self.counts();
        let number = |(&count, stride): (&usize, usize)| match count {
            1 => task.like(0),
            _ => task / stride as i64 % count as i64,
        };
        counts.iter().zip(row_major_strides(&counts)).map(number).collect()
    }

    /// The tile with these numbers, of an array whose dimensions have the axes' sizes or size 1.
    pub fn tile<'b>(&self, x: Term<'b>, numbers: &[Term<'b>]) -> Term<'b> {
        let extents: Dims = x.shape().iter().zip(&self.extents).map(|(&size, &extent)| size.min(extent)).collect();
        let start = |d: usize| match x.shape()[d] == extents[d] {
            true => numbers[d].like(0),
            false => numbers[d] * extents[d] as i64,
        };
        if extents == x.shape() { x } else { x.dynamic_slice(&(0..x.rank()).map(start).collect::<Terms>(), &extents) }
    }

    /// All tiles of such an array. Each dimension becomes two: the tile's number, and the place in it.
    pub fn tiles<'b>(&self, x: Term<'b>) -> Term<'b> {
        (0..x.rank()).rev().fold(x, |x, d| {
            let (size, extent) = (x.shape()[d], self.extents[d].min(x.shape()[d]));
            let whole = x.slice_along(d, 0..size / extent * extent, 1);
            let last = (size % extent > 0).then(|| x.slice_along(d, size - extent..size, 1));
            cut(x.builder.concatenate(&[whole].into_iter().chain(last).collect::<Terms>(), d), d, size.div_ceil(extent))
        })
    }

    /// The whole array, from a task that is given its tile's numbers and the operands, and makes the tile in any shape.
    pub fn for_each<'b>(
        &self,
        operands: &[Term<'b>],
        task: impl for<'c> FnOnce(&[Term<'c>], &[Term<'c>]) -> Term<'c>,
    ) -> Term<'b> {
        let (builder, number) = (operands[0].builder, ArrayType::scalar(ElementType::S32));
        let types: Vec<ArrayType> = [number].into_iter().chain(operands.iter().map(|x| x.ty())).collect();
        let body = Builder::function("task", &types, |inner, x| {
            inner.locate(&builder.location());
            vec![task(&self.numbers(x[0]), &x[1..])]
        });
        self.joined(builder.apply(Op::ForEach { count: self.counts().iter().product(), body }, operands))
    }

    /// The whole array, from its tiles in the order of their tasks.
    pub fn joined<'b>(&self, stacked: Term<'b>) -> Term<'b> {
        let (builder, counts, rank) = (stacked.builder, self.counts(), self.sizes.len());
        let order: Dims = (0..rank).flat_map(|d| [d, rank + d]).collect();
        let covered: Dims = counts.iter().zip(&self.extents).map(|(count, extent)| count * extent).collect();
        let tiles = stacked.reshape(&[&counts[..], &self.extents].concat()).transpose(&order).reshape(&covered);
        (0..rank).filter(|&d| covered[d] > self.sizes[d]).fold(tiles, |x, d| {
            let (whole, rest) = (covered[d] - self.extents[d], self.sizes[d] % self.extents[d]);
            builder.concatenate(&[x.slice_along(d, 0..whole, 1), x.slice_along(d, covered[d] - rest..covered[d], 1)], d)
        })
    }
}

/// How a task gets an operand that may be a view, such as one layer of a stack of caches: as the array under it and any
/// starts, from which it makes the view again where it reads it. The view itself would be copied.
pub struct Passed {
    /// Innermost first, each with the number of its starts.
    views: Vec<(Op, usize)>,
    /// Among the task's operands.
    places: Range<usize>,
}

impl Passed {
    pub fn new<'b>(mut term: Term<'b>, operands: &mut Terms<'b>) -> Self {
        let (mut views, mut starts, first) = (Vec::new(), Terms::new(), operands.len());
        while let Some((op, x)) = term.producer().filter(|(op, _)| is_view(op)) {
            views.insert(0, (op, x.len() - 1));
            starts.insert_from_slice(0, &x[1..]);
            term = x[0];
        }
        operands.extend([term].into_iter().chain(starts));
        Self { views, places: first..operands.len() }
    }

    pub fn view<'c>(&self, operands: &[Term<'c>]) -> Term<'c> {
        let (&array, mut starts) = operands[self.places.clone()].split_first().expect("there is an array");
        self.views.iter().fold(array, |x, (op, count)| {
            let own = starts.split_off(..*count).expect("its starts are passed");
            x.builder.apply(op.clone(), &[&[x], own].concat())
        })
    }
}
