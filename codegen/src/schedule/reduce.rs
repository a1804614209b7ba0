//! The loops of a reduction. Where the result's index has lanes, each lane is a reduction of its own. Where it has none,
//! and the order is free, the lanes run along the terms and are combined at the end.

use hlolift_frontend::{BinaryOp, Body, Dims, Function, FusionKind, Instruction, Op, Value, pick};
use hlolift_passes::cost::TINY_REDUCTION;
use hlolift_passes::fusion::principal;
use hlolift_passes::selection::is_commutative_selection;

use super::vectorize::{Points, Setting};
use super::{LoopKind, Nest};
use crate::index::{Index, unreduced};

/// Up to this many terms are combined without a loop, so that a window's range checks fold away.
const UNROLLED: usize = 27;
/// The most terms in one running total of floats.
pub const LONGEST_RUN: usize = 256;

/// In what order a reduction may take its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Any, from the operation's identity.
    Operation(BinaryOp),
    /// Any, and a term may count twice: the body picks the best of its arguments, as `argmax` does. A result with a NaN
    /// must be found again in order.
    Selection,
    /// Row-major.
    Fixed,
}

pub fn reduction_order(body: &Body) -> Order {
    match body.as_reorderable() {
        Some(op) if body.ty(body.results()[0]).element.is_core() => Order::Operation(op),
        _ if is_commutative_selection(body) => Order::Selection,
        _ => Order::Fixed,
    }
}

/// How the reduction runs at the points with this many lanes and jammed copies.
#[derive(Clone, Debug)]
pub struct ReducePlan {
    /// Its first result.
    pub result: Value,
    pub lanes: usize,
    pub copies: usize,
    pub form: ReduceForm,
}

#[derive(Clone, Debug)]
pub enum ReduceForm {
    Across(Across),
    /// Vectors of terms, with a set of accumulators for each length of vector.
    Along {
        nest: Nest,
        /// For a selection, what finds a result with a NaN again.
        in_order: Option<Across>,
    },
}

/// One reduction in each lane.
#[derive(Clone, Debug)]
pub struct Across {
    /// The accumulators that the terms take turns at, which hides the latency of each step.
    pub chains: usize,
    pub terms: Terms,
}

#[derive(Clone, Debug)]
pub enum Terms {
    Loops(Nest),
    Unrolled,
    /// Unrolled along short rows, which are loaded whole and transposed.
    Transposed,
}

impl Across {
    /// For a reduction that no schedule names: a tiny one, or one in scalar code.
    pub fn unrolled(order: Order, count: usize, lanes: usize) -> Self {
        let is_free = matches!(order, Order::Operation(_)) && lanes == 1;
        Self { chains: if is_free { (count / 2).clamp(1, TINY_REDUCTION) } else { 1 }, terms: Terms::Unrolled }
    }
}

/// Whether a reduction is unrolled along the last dimension, with no range checks.
pub fn is_of_short_rows(function: &Function, reduction: &Instruction) -> bool {
    let shape = &function.ty(reduction.operands[0]).shape;
    let checks =
        |i: &Instruction| matches!(i.op, Op::Pad(_) | Op::Concatenate(_) | Op::Windows(_) | Op::DynamicUpdateSlice);
    matches!(&reduction.op, Op::Reduce { dimensions, .. } if dimensions.len() == 1 && dimensions[0] + 1 == shape.len())
        && (TINY_REDUCTION + 1..=UNROLLED).contains(&shape[shape.len() - 1])
        && !function.instructions().iter().any(checks)
}

struct Reduction<'k> {
    setting: Setting<'k>,
    instruction: &'k Instruction,
    /// Rising, with their sizes.
    dimensions: Dims,
    sizes: Dims,
    order: Order,
}

impl<'k> Reduction<'k> {
    fn of(kind: &FusionKind, setting: Setting<'k>) -> Option<Self> {
        let instruction = principal(kind, setting.function)?;
        let Op::Reduce { dimensions, body } = &instruction.op else { return None };
        let mut dimensions = dimensions.clone();
        dimensions.sort_unstable();
        let sizes = pick(&setting.function.ty(instruction.operands[0]).shape, &dimensions);
        Some(Self { setting, instruction, dimensions, sizes, order: reduction_order(body) })
    }

    fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// A nest whose terms take turns at this many chains, in blocks if they are a long sum of floats.
    fn blocked(&self, nest: Nest, chains: usize) -> Nest {
        let is_float = self.setting.function.ty(self.instruction.result()).element.is_float();
        if is_float && self.order == Order::Operation(BinaryOp::Add) {
            nest.summed_in_blocks(LONGEST_RUN * chains)
        } else {
            nest
        }
    }

    fn across(&self, lanes: usize, copies: usize) -> Across {
        let (Setting { function, machine, .. }, count) = (self.setting, self.count());
        let registers = copies * lanes.div_ceil(self.setting.lanes(function.ty(self.instruction.result()).element));
        let chains = match self.order {
            Order::Operation(_) => {
                (machine.core.fma_latency / registers).min(count / if lanes == 1 { 2 } else { 3 }).max(1)
            }
            Order::Selection | Order::Fixed => 1,
        };
        let terms = match count {
            ..=UNROLLED if lanes > 1 && is_of_short_rows(function, self.instruction) => Terms::Transposed,
            ..=UNROLLED => Terms::Unrolled,
            _ => Terms::Loops(self.blocked(Nest::sequential(&self.sizes, 8, chains), chains)),
        };
        Across { chains, terms }
    }

    fn along(&self, copies: usize) -> ReduceForm {
        let Instruction { operands, results, .. } = self.instruction;
        let kept = &self.setting.function.ty(results[0]).shape;
        let vectorized =
            self.setting.vectorize(self.count(), Points::Reduced(results.len() * copies), &|analysis, position| {
                let kept: Index = kept.iter().map(|&size| analysis.algebra.variable(size)).collect();
                let index = unreduced(&kept, &self.dimensions, &analysis.algebra.index_at(position, &self.sizes));
                operands[..results.len()].iter().for_each(|&input| analysis.read(input, index.clone()));
            });
        let in_order = (self.order == Order::Selection).then(|| self.across(1, 1));
        ReduceForm::Along { nest: self.blocked(vectorized.nest, 1), in_order }
    }
}

/// The plans of a kernel's long reduction, if it has one, for each kind of point of its nest.
pub fn plans(kind: &FusionKind, setting: Setting, nest: &Nest) -> Vec<ReducePlan> {
    let Some(reduction) = Reduction::of(kind, setting) else { return Vec::new() };
    let mut plans = Vec::new();
    for lanes in nest.steps(&[LoopKind::Vector]) {
        for copies in nest.steps(&[LoopKind::Jam, LoopKind::Streams]) {
            let form = match (lanes, reduction.order) {
                (2.., _) | (_, Order::Fixed) => ReduceForm::Across(reduction.across(lanes, copies)),
                _ => reduction.along(copies),
            };
            plans.push(ReducePlan { result: reduction.instruction.result(), lanes, copies, form });
        }
    }
    plans
}

/// Whether a strip of columns goes down more rows than the hardware prefetcher follows.
pub fn outruns_prefetcher(kind: &FusionKind, setting: Setting) -> bool {
    Reduction::of(kind, setting).is_some_and(|reduction| {
        let (ty, core) = (setting.function.ty(reduction.instruction.operands[0]), setting.machine.core);
        let row_bytes = ty.strides()[reduction.dimensions[reduction.sizes.len() - 1]] * ty.element.bytes();
        reduction.count() > core.prefetched_pages && core.is_own_stream(row_bytes)
    })
}
