//! The schedule of a loop kernel: every result's element at each position, or each element of an update or of a stack.

use hlolift_frontend::{Function, FusionKind, Op, Value};
use hlolift_passes::fusion::principal;
use hlolift_passes::machine::{LINE, Machine};
use hlolift_passes::plan::Kernel;

use super::patterns::MANY_PARTS;
use super::vectorize::{Points, Setting, Vectorized};
use super::{AccessPlan, ElementPlan, How, LoopKind, Loops, Nest, Prefetch, Schedule, Split, reduce};
use crate::index::{Algebra, Expr, Index, start};

/// Narrow lanes must save at least this share of the time, as they make more code where each is loaded alone.
const LEAST_SAVING: f64 = 0.25;
/// How far a large nest prefetches: in squares where it transposes, and else in lines.
const SQUARES_AHEAD: usize = 2;
const LINES_AHEAD: usize = 16;

#[derive(Clone, Debug)]
pub struct MapLoops {
    pub nest: Nest,
    pub split: Option<Split>,
    /// What each point stores, in order.
    pub stored: Vec<Stored>,
    /// Values to compute as soon as every part before them in the function is stored, the last first. Part by part, a
    /// butterfly network would start all its branches and finish none.
    pub early: Vec<Value>,
}

/// A value that a kernel stores: a result, the update that a result takes in place, or one part of a stack.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub value: Value,
    pub result: usize,
    /// Its number in a stack.
    part: usize,
}

impl Stored {
    pub fn all(kind: &FusionKind, function: &Function) -> Vec<Self> {
        match (kind, principal(kind, function)) {
            (FusionKind::Update, Some(update)) => vec![Self { value: update.operands[1], result: 0, part: 0 }],
            (FusionKind::Stack, Some(stack)) => {
                stack.operands.iter().enumerate().map(|(part, &value)| Self { value, result: 0, part }).collect()
            }
            _ => {
                function.results().iter().enumerate().map(|(result, &value)| Self { value, result, part: 0 }).collect()
            }
        }
    }

    /// Where in its result the element at a position goes.
    pub(crate) fn destination(self, algebra: &mut Algebra, function: &Function, position: Expr) -> Index {
        let result = function.results()[self.result];
        let (own, whole) = (&function.ty(self.value).shape, &function.ty(result).shape);
        let mut index = algebra.index_at(position, own);
        match function.producer(result).filter(|_| result != self.value).map(|root| (&root.op, &root.operands)) {
            Some((&Op::Concatenate(d), _)) => index[d] = algebra.shifted(index[d], (self.part * own[d]) as i64),
            Some((_, operands)) => {
                for (d, x) in index.iter_mut().enumerate() {
                    let first = start(algebra, function, operands[2 + d], Index::new(), whole[d] - own[d]);
                    *x = algebra.add(*x, first);
                }
            }
            None => {}
        }
        index
    }
}

impl MapLoops {
    fn new(nest: Nest, split: Option<Split>, mut stored: Vec<Stored>, function: &Function) -> Self {
        let mut early = Vec::new();
        if function.results().len() == 1 && stored.len() > MANY_PARTS {
            stored.sort_by_key(|part| part.value);
            let mut is_read = vec![false; function.value_count()];
            stored.iter().for_each(|part| is_read[part.value.index()] = true);
            for instruction in function.instructions().iter().rev().filter(|i| i.op.is_elementwise()) {
                if is_read[instruction.result().index()] {
                    early.push(instruction.result());
                    instruction.operands.iter().for_each(|operand| is_read[operand.index()] = true);
                }
            }
        }
        Self { nest, split, stored, early }
    }
}

pub fn schedule(kernel: &Kernel, kind: &FusionKind, function: &Function, machine: Machine) -> Schedule {
    let stored = Stored::all(kind, function);
    let count = function.ty(stored[0].value).count();
    let vectorized = |setting: Setting| {
        setting.vectorize(count, Points::Independent, &|analysis, position| {
            for part in &stored {
                analysis.read_at(part.value, position);
                let index = part.destination(analysis.algebra, function, position);
                analysis.write(part.result, &index);
            }
        })
    };
    let widened = Setting { function, strides: &kernel.strides, machine, dense_lane_bits: None };
    let (mut setting, mut best) = (widened, vectorized(widened));
    if kernel.narrow_lane_bits.is_some() {
        let dense = Setting { dense_lane_bits: kernel.narrow_lane_bits, ..widened };
        let narrow = vectorized(dense);
        if narrow.cycles < (1.0 - LEAST_SAVING) * best.cycles {
            (setting, best) = (dense, narrow);
        }
    }
    let accesses = access_plans(kernel, kind, setting, &best, &stored);
    let reductions = reduce::plans(kind, setting, &best.nest);
    let split = Split::of(&best.nest, best.cycles).filter(|_| kernel.is_parallel);
    Schedule {
        tasks: Split::tasks(split, &best.nest),
        is_dense: setting.dense_lane_bits.is_some(),
        loops: Loops::Map(MapLoops::new(best.nest, split, stored, function)),
        elements: ElementPlan {
            accesses,
            reductions,
            branched: super::branches::branched_concatenations(function),
            ..ElementPlan::unrolled(function)
        },
    }
}

pub fn one_vector(kernel: &Kernel, kind: &FusionKind, function: &Function, machine: Machine) -> Schedule {
    // A small stack is computed whole, like any other result.
    let stored = Stored::all(if *kind == FusionKind::Stack { &FusionKind::Map } else { kind }, function);
    let count = function.ty(stored[0].value).count();
    let setting = Setting { function, strides: &kernel.strides, machine, dense_lane_bits: None };
    let nest = Nest::vectors(count, count);
    let elements = ElementPlan { reductions: reduce::plans(kind, setting, &nest), ..ElementPlan::unrolled(function) };
    Schedule { tasks: 1, is_dense: false, loops: Loops::Map(MapLoops::new(nest, None, stored, function)), elements }
}

fn access_plans(
    kernel: &Kernel,
    kind: &FusionKind,
    setting: Setting,
    best: &Vectorized,
    stored: &[Stored],
) -> Vec<AccessPlan> {
    let Setting { function, machine, .. } = setting;
    let (mut plans, operands) = (vec![AccessPlan::default(); kernel.strides.len()], &kernel.operands);
    let is_jammed = best.nest.steps(&[LoopKind::Jam]) != [1];
    let runs_down_strips = best.nest.steps(&[LoopKind::Vector]) != [1] && reduce::outruns_prefetcher(kind, setting);
    for &(access, how) in &best.accesses {
        let Some(array) = access.array else { continue };
        let prefetch = match how {
            How::Transposed if best.is_large => Some(Prefetch::Vectors { count: SQUARES_AHEAD, is_far: false }),
            // Stores leave a core in order, so without this each would wait for its line in turn.
            How::Contiguous if access.is_store && best.is_large => {
                Some(Prefetch::Bytes(LINE * if is_jammed { SQUARES_AHEAD } else { LINES_AHEAD }))
            }
            How::Contiguous
                if access.is_reduced() && runs_down_strips && machine.core.is_in_memory(operands[array].bytes()) =>
            {
                Some(Prefetch::Vectors { count: 1, is_far: true })
            }
            _ => None,
        };
        let plan = &mut plans[array];
        if how > plan.how || how == plan.how && plan.prefetch.is_none() {
            (plan.how, plan.prefetch) = (how, prefetch.filter(|_| machine.has_prefetch()));
        }
    }
    // A result that takes an operand's place has its lines at hand already.
    let points = function.ty(stored[0].value).count();
    let touched = function.parameters().iter().copied().chain(stored.iter().map(|part| part.value));
    let bytes = touched.map(|value| function.ty(value).count().min(points) * function.ty(value).element.bytes()).sum();
    let non_temporal = kernel.overwritten.is_empty()
        && machine.has_non_temporal_stores()
        && machine.core.prefers_non_temporal(bytes, stored.len());
    plans[operands.len()..].iter_mut().for_each(|plan| plan.non_temporal = non_temporal);
    plans
}
