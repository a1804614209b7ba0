//! `algebraic-simplifier` replaces instructions by cheaper ones that give the same bits.
//!
//! `reshape(reshape(x)) * 1` becomes one reshape, but `x * 0`, `x + 0` and `x - x` stay for floats. The only rules
//! that may give other bits are those that the numerics allow: a small constant power becomes a product, and under
//! `--fast-math=finite` products and sums with a constant zero go.
//!
//! It is one walk. A rule builds through [`Simplifier::apply`], so what it builds is simplified too, and each rule
//! builds only from values that lie deeper in the graph or are smaller, so that ends.

mod arithmetic;
mod contractions;
mod finite;
mod flooring;
mod indexing;
mod movement;

use std::cell::{Cell, RefCell};

use hlolift_frontend::{Body, Builder, Dims, Op, Recipient, Term, Terms, Value};
use rustc_hash::FxHashMap;

use crate::empty::without_empty_arrays;
use crate::fast_math::FastMath;
use crate::rewrite::map_functions;

/// How deeply rules may build on each other, which keeps the pass linear on long chains of slices and joins.
const MOST_DEPTH: usize = 24;

pub fn simplify(root: &Body, fast_math: FastMath) -> Body {
    map_functions(root, |body, _| {
        Builder::revise(body, |builder, parameters| {
            let simplifier = Simplifier { builder, fast_math, uses: RefCell::default(), depth: Cell::new(0) };
            let counts = body.use_counts();
            let results = builder.rebuild(body, parameters, |instruction, operands| {
                let results = without_empty_arrays(builder, instruction, operands)
                    .or_else(|| simplifier.simplified(&instruction.op, operands))
                    .unwrap_or_else(|| builder.copy(body, instruction, operands));
                for (new, old) in results.iter().zip(&instruction.results) {
                    *simplifier.uses.borrow_mut().entry(new.value).or_default() += counts[old.index()];
                }
                results
            });
            results.to_vec()
        })
    })
}

struct Simplifier<'b> {
    builder: &'b Builder,
    fast_math: FastMath,
    /// For a new value, at least the uses of the old ones that it stands for.
    uses: RefCell<FxHashMap<Value, usize>>,
    depth: Cell<usize>,
}

/// The value of a constant integer or pred that fills an array.
fn integer_splat(term: Term<'_>) -> Option<i128> {
    term.splat_literal()?.integer(0)
}

/// What a broadcast spreads, and along which dimensions.
fn under_broadcast(term: Term<'_>) -> Option<(Term<'_>, Dims)> {
    if let (Op::Broadcast { dimensions, .. }, x) = term.producer()? { Some((x[0], dimensions)) } else { None }
}

impl<'b> Simplifier<'b> {
    fn simplified(&self, op: &Op, x: &[Term<'b>]) -> Option<Terms<'b>> {
        let depth = self.depth.replace(self.depth.get() + 1);
        let results = if depth < MOST_DEPTH { self.rule(op, x) } else { None };
        self.depth.set(depth);
        results
    }

    fn apply(&self, op: Op, x: &[Term<'b>]) -> Term<'b> {
        self.simplified(&op, x).map_or_else(|| self.builder.apply(op, x), |results| results[0])
    }

    fn reshape(&self, x: Term<'b>, shape: &[usize]) -> Term<'b> {
        self.apply(Op::Reshape(shape.into()), &[x])
    }

    fn broadcast(&self, x: Term<'b>, shape: &[usize], dimensions: &[usize]) -> Term<'b> {
        self.apply(Op::Broadcast { shape: shape.into(), dimensions: dimensions.into() }, &[x])
    }

    fn has_one_use(&self, term: Term<'b>) -> bool {
        self.uses.borrow().get(&term.value) == Some(&1)
    }

    fn rule(&self, op: &Op, x: &[Term<'b>]) -> Option<Terms<'b>> {
        let single = match op {
            Op::Case(branches) => {
                let index = if branches.len() == 1 { 0 } else { integer_splat(x[0])? };
                let branch = usize::try_from(index).ok().and_then(|index| branches.get(index)).or(branches.last())?;
                return Some(self.builder.inline(branch, &x[1..]));
            }
            Op::Effect { effect, .. } => {
                return (effect.recipient == Recipient::SizeCheck && integer_splat(x[0])? == 1).then(Terms::new);
            }
            _ if x.iter().any(|term| term.count() == 0) => None,
            _ if self.fast_math.finite
                && let Some(simpler) = self.without_zeros(op, x) =>
            {
                Some(simpler)
            }
            _ if op.is_elementwise() => self
                .identity(op, x)
                .or_else(|| self.before_broadcast(op, x))
                .or_else(|| self.scale_into_weights(op, x))
                .or_else(|| self.by_coordinates(op, x)),
            Op::Bitcast(element) => arithmetic::bitcast(x[0], *element),
            Op::Reduce { dimensions, body } => self.trivial_reduction(x, dimensions, body),
            Op::Iota { ty, dimension } if ty.rank() > 1 && ty.count() > 0 => Some(self.broadcast(
                self.builder.iota(ty.element, &[ty.shape[*dimension]], 0),
                &ty.shape,
                &[*dimension],
            )),
            Op::Broadcast { shape, dimensions } => self.simplify_broadcast(x[0], shape, dimensions),
            Op::Reshape(shape) => self.simplify_reshape(x[0], shape),
            Op::Transpose(permutation) => {
                self.dilated_convolution(x[0], permutation).or_else(|| self.simplify_transpose(x[0], permutation))
            }
            Op::Reverse(dimensions) => self.simplify_reverse(x[0], dimensions),
            Op::Slice(slices) => self.simplify_slice(x[0], slices),
            Op::Pad(pads) => self.simplify_pad(x[0], pads),
            Op::Concatenate(dimension) => self.simplify_concatenate(x, *dimension),
            Op::DynamicSlice(sizes) => self.simplify_dynamic_slice(x[0], &x[1..], sizes),
            Op::DynamicUpdateSlice => (x[0].shape() == x[1].shape()).then_some(x[1]),
            Op::Gather { dims, slice_sizes } => self.simplify_gather(x[0], x[1], dims, slice_sizes),
            Op::Dot { dims, element } => self.absorb_transposes(x, dims, *element),
            Op::Convolution { .. } | Op::ReduceWindow { .. } => self.absorb_padding(op, x),
            _ => None,
        };
        single.map(|term| [term][..].into())
    }
}
