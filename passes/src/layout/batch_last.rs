//! A loop over many small things, as `vmap` makes, keeps their long dimension last.
//!
//! With `f32[512,13]` held as `f32[13,512]`, a coordinate is a row, and small products run with one thing in each lane.

use hlolift_frontend::{
    BinaryOp, Builder, Dims, DotDims, ElementType, Function, Instruction, Op, Term, Terms, Value, inverse, other_dims,
    pick,
};
use rustc_hash::FxHashSet;

use super::{carried, carrying};
use crate::dce::dce;
use crate::reshape_mover::{in_order, sink_transpose, transposed};
use crate::rewrite::{one, rebuild};
use crate::scatter_update::as_update;

const SHORTEST_BATCH: usize = 32;
/// The longest dimension of a small thing.
const LONGEST_SIDE: usize = 16;
/// Rows of a multiple of this fill vectors as they are.
const LANES: usize = 8;
/// A transposed element costs about as much as this many gain.
const TRANSPOSE_COST: usize = 3;

/// The size of the long dimension.
#[derive(Clone, Copy)]
struct Batch(usize);

pub fn put_batch_last<'b>(instruction: &Instruction, x: &[Term<'b>]) -> Option<Terms<'b>> {
    let Op::While { condition, body } = &instruction.op else { return None };
    let body = &rebuild(body, |_, instruction, x| match &instruction.op {
        Op::Scatter { dims, body } => as_update(x, dims, body),
        _ => None,
    });
    let batch = Batch::of(body)?;
    let orders: Vec<Dims> = x.iter().map(|term| batch.order(&term.shape())).collect();
    let source = carrying(body, &orders);
    let turned = dce(&rebuild(&source, |builder, instruction, x| {
        batch.turned(builder, &instruction.op, x, &source.ty(*instruction.results.first()?).shape)
    }));
    let cost = transposed_elements(&turned).saturating_sub(transposed_elements(body));
    (TRANSPOSE_COST * cost < batch.gain(body)).then(|| carried(condition, turned, x, &orders))
}

/// The elements that transposes take across vectors, but for those that a dot absorbs.
fn transposed_elements(body: &Function) -> usize {
    let is_dot = |i: &&Instruction| matches!(i.op, Op::Dot { .. });
    let beside_dots: FxHashSet<Value> =
        body.instructions().iter().filter(is_dot).flat_map(|i| i.operands.iter().chain(&i.results)).copied().collect();
    let elements = |instruction: &Instruction| {
        let Op::Transpose(permutation) = &instruction.op else { return 0 };
        let (from, to) = (instruction.operands[0], instruction.result());
        let long = || permutation.iter().filter(|&&d| body.ty(from).shape[d] > 1);
        let is_free = long().next_back() == long().max() || beside_dots.contains(&from) || beside_dots.contains(&to);
        if is_free { 0 } else { body.ty(to).count() }
    };
    body.instructions().iter().map(elements).sum()
}

impl Batch {
    /// That of the largest array of short rows that each trip makes anew, unless vectors have a far longer way to run.
    fn of(body: &Function) -> Option<Self> {
        let with_batch = |&result: &Value| {
            let last = body.producer(result).filter(|last| !matches!(last.op, Op::Scatter { .. }))?;
            let ty = body.ty(if last.op == Op::DynamicUpdateSlice { last.operands[1] } else { result });
            let (shape, d) = (&body.ty(result).shape, ty.shape.iter().rposition(|&size| size > LONGEST_SIDE)?);
            let row = *shape[d + 1..].iter().rfind(|&&size| size > 1)?;
            (shape[d] >= SHORTEST_BATCH && !row.is_multiple_of(LANES)).then_some((ty.count(), shape[d]))
        };
        let batch = Self(body.results().iter().filter_map(with_batch).max()?.1);
        let is_dwarfed =
            |shape: &Dims| batch.dimension(shape).is_some() && shape.iter().any(|&size| size > 8 * batch.0);
        let mut computed = body.instructions().iter().filter(|i| i.op.is_elementwise());
        (!computed.any(|i| is_dwarfed(&body.ty(i.result()).shape))).then_some(batch)
    }

    /// Its place in a shape, if only short dimensions follow.
    fn dimension(self, shape: &[usize]) -> Option<usize> {
        shape.iter().rposition(|&size| size > LONGEST_SIDE).filter(|&d| shape[d] == self.0)
    }

    /// The order in which the dimensions of such an array are held.
    fn order(self, shape: &[usize]) -> Dims {
        let last = self.dimension(shape);
        other_dims(shape.len(), last.as_slice()).into_iter().chain(last).collect()
    }

    /// The elements of short rows that are taken apart, put together or combined.
    fn gain(self, body: &Function) -> usize {
        let row = |value: &Value| {
            let shape = &body.ty(*value).shape;
            self.dimension(shape).map(|d| (shape[d + 1..].iter().product::<usize>(), body.ty(*value).count()))
        };
        let elements = |instruction: &Instruction| {
            let (from, to) = (row(instruction.operands.first()?)?, row(instruction.results.first()?)?);
            match &instruction.op {
                Op::Dot { dims, .. } if !dims.lhs.batch.is_empty() => Some(from.1.max(to.1)),
                Op::DynamicSlice(_) if from.0 != to.0 => Some(to.1),
                Op::Reduce { .. } if from.0 != to.0 => Some(from.1),
                Op::Slice(_) | Op::Concatenate(_) | Op::Pad(_) | Op::Broadcast { .. } if from.0 != to.0 => Some(to.1),
                _ => None,
            }
        };
        body.instructions().iter().filter_map(elements).sum()
    }

    /// An array as it is held.
    fn held(self, x: Term<'_>) -> Term<'_> {
        transposed(x, &self.order(&x.shape()))
    }

    /// An operation with a result of some shape, on arrays as they are held, and then a transpose back.
    fn turned<'b>(self, builder: &'b Builder, op: &Op, x: &[Term<'b>], shape: &[usize]) -> Option<Terms<'b>> {
        let (from, order) = (x.first()?.shape(), self.order(shape));
        let held = match op {
            Op::Transpose(permutation) => return one(transposed(x[0], permutation)),
            Op::Reshape(_) => {
                let ahead = |shape: &[usize]| Some(shape[..self.dimension(shape)?].iter().product::<usize>());
                (ahead(&from)? == ahead(shape)?).then(|| self.held(x[0]).reshape(&pick(shape, &order)))?
            }
            Op::Broadcast { dimensions, .. } => {
                let dimensions = pick(&inverse(&order), &pick(dimensions, &self.order(&from)));
                self.held(x[0]).broadcast(&pick(shape, &order), &dimensions)
            }
            Op::Dot { dims, element } => self.by_lanes(x, dims, *element, shape)?,
            _ => {
                // A sliver of the batch, or all but one, is held as the whole is.
                let is_cut = from.len() > shape.len() || x[0].count() > shape.iter().product();
                let whole = if is_cut { &from[..] } else { shape };
                return match self.dimension(whole) {
                    Some(d) if d + 1 == whole.len() => None,
                    Some(_) => in_order(builder, op, x, &inverse(&self.order(whole))),
                    None => sink_transpose(builder, op, x),
                };
            }
        };
        one(held.transpose(&inverse(&order)))
    }

    /// A small product for each member of the batch, as it is held. It is a sum along leading dimensions.
    fn by_lanes<'b>(self, x: &[Term<'b>], dims: &DotDims, element: ElementType, result: &[usize]) -> Option<Term<'b>> {
        let (sides, summed) = ([&dims.lhs, &dims.rhs], pick(&x[0].shape(), &dims.lhs.contracting));
        let (lane, batch) = (self.dimension(result)?, dims.lhs.batch.len());
        let (order, free) = (self.order(result), [0, 1].map(|i| sides[i].free(x[i].rank())));
        // The dimensions of one operand up to the lanes, such as those of a grid, all count things.
        let own = if lane < batch + free[0].len() { batch } else { batch + free[0].len() };
        let sides_of_thing = (batch..result.len()).filter(|d| !(own..=lane).contains(d));
        sides_of_thing
            .map(|d| result[d])
            .chain(summed.iter().copied())
            .all(|size| size <= LONGEST_SIDE)
            .then_some(())?;
        let (shape, places) = ([&summed[..], &pick(result, &order)].concat(), inverse(&order));
        let [lhs, rhs] = [0, 1].map(|i| {
            let kept = (0..batch).chain((batch + i * free[0].len()..).take(free[i].len()));
            let spread: Dims = (0..summed.len()).chain(kept.map(|d| summed.len() + places[d])).collect();
            let spread = pick(&spread, &inverse(&[&sides[i].contracting[..], &sides[i].batch, &free[i]].concat()));
            self.held(x[i]).convert(element).broadcast(&shape, &pick(&spread, &self.order(&x[i].shape())))
        });
        Some((lhs * rhs).reduce(BinaryOp::Add, &(0..summed.len()).collect::<Dims>()))
    }
}
