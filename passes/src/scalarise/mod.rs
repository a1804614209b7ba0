//! `scalariser` breaks a long run of work on small arrays into scalars, and vectorises it again along the one dimension that
//! the run never mixes: a batch, or the tangents of a Jacobian.
//!
//! A thousand instructions on `f64[50, 21, 3]` become one kernel on rows of 50. No element is shuffled or stored between
//! them, and equal elements, such as those of tangents that are still zero, are computed once.

mod runs;
mod scalars;

use hlolift_frontend::{
    Body, Builder, Dims, Function, FusionKind, Instruction, Op, PadDim, Term, Terms, Value, inverse, other_dims, pick,
};
use runs::{Lanes, Run};
use rustc_hash::FxHashMap;
use scalars::{Array, Scalars};

use crate::cost::{element_cost, work};
use crate::fast_math::FastMath;
use crate::machine::Machine;
use crate::rewrite::{Usage, map_functions};

/// A shorter run is a few kernels anyway.
const FEWEST_INSTRUCTIONS: usize = 150;
/// Limits on compile time: the scalar operations that are tried, and those of the kernel.
const MOST_TRIED: usize = 200_000;
const MOST_KEPT: usize = 24_000;
/// What a vector's worth of work costs on short rows between small kernels, against 1 inside the one kernel.
const SHORT_ROWS: f64 = 3.0;
/// What an element costs on its way into the kernel or out of it.
const BOUNDARY: f64 = 1.0;
/// The share of the cost that may remain.
const MOST_REMAINING: f64 = 0.75;

/// A run as one kernel, whose operands and result have a row for each scalar.
struct Kernel {
    body: Body,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// Whole vectors.
    width: usize,
}

pub fn scalarise(root: &Body, machine: Machine, fast_math: FastMath) -> Body {
    map_functions(root, |function, usage| {
        let suits =
            usage == Usage::Control && machine.has_vectors() && function.instructions().len() >= FEWEST_INSTRUCTIONS;
        let Some(mut lanes) = suits.then(|| Lanes::of(function)).flatten() else { return function.clone() };
        let (order, runs) = lanes.runs();
        let runs = runs.iter().filter(|run| run.members.len() >= FEWEST_INSTRUCTIONS);
        let kernels: FxHashMap<Value, Kernel> = runs
            .filter_map(|run| {
                Some((function.instructions()[run.members[0]].result(), kernel(&lanes, run, machine, fast_math)?))
            })
            .collect();
        if kernels.is_empty() { function.clone() } else { with_kernels(&lanes, order, &kernels) }
    })
}

fn members<'f>(function: &'f Function, run: &Run) -> impl Iterator<Item = &'f Instruction> + Clone {
    run.members.iter().map(|&position| &function.instructions()[position])
}

/// `None` unless it pays.
fn kernel(lanes: &Lanes, run: &Run, machine: Machine, fast_math: FastMath) -> Option<Kernel> {
    let function = lanes.function;
    let (inputs, outputs) = lanes.boundary(run);
    let element = function.ty(*outputs.first()?).element;
    outputs.iter().all(|&value| function.ty(value).element == element).then_some(())?;
    let vector = machine.lanes(element);
    let width = lanes.count.next_multiple_of(vector);

    let cost = |instruction: &Instruction| {
        let has_long_rows =
            lanes.dimension(instruction.result()).is_some_and(|d| d + 1 == function.ty(instruction.result()).rank());
        work(function, instruction) as f64 * if has_long_rows { 1.0 } else { SHORT_ROWS } / vector as f64
    };
    let crossing = inputs.iter().chain(&outputs).filter(|&&value| lanes.constant(value).is_none());
    let crossing: usize = crossing.map(|&value| function.ty(value).count()).sum();
    let budget = MOST_REMAINING * members(function, run).map(cost).sum::<f64>() - BOUNDARY * crossing as f64;
    let tried: usize = members(function, run).map(|instruction| lanes.scalar_work(instruction)).sum();
    (budget > 0.0 && tried <= MOST_TRIED).then_some(())?;

    let builder = Builder::new("scalars");
    let mut scalars = Scalars::new(&builder, width, fast_math);
    let mut arrays: FxHashMap<Value, Array> =
        inputs.iter().map(|&value| (value, scalars.parameter(lanes, value))).collect();
    for instruction in members(function, run) {
        builder.locate(&instruction.location);
        scalars.apply(lanes, instruction, &mut arrays);
    }
    let rows: Terms =
        outputs.iter().flat_map(|value| &arrays[value].elements).map(|&scalar| scalars.row(scalar)).collect();
    (rows.len() > 1).then_some(())?;
    let body = by_results(&builder.finish(&[builder.concatenate(&rows, 0)]));
    let trips = |instruction: &Instruction| body.ty(instruction.result()).count().div_ceil(vector);
    let computed = body.instructions().iter().filter(|instruction| instruction.op.is_elementwise());
    let cost: usize = computed.clone().map(|instruction| element_cost(&instruction.op) * trips(instruction)).sum();
    let varies = computed.clone().any(|instruction| trips(instruction) > 1);
    (varies && cost as f64 <= budget && computed.count() <= MOST_KEPT).then_some(Kernel {
        body,
        inputs,
        outputs,
        width,
    })
}

/// What the rows of the result need, for one row after the other. One tangent is then finished before the next begins, and
/// few values are alive at once.
fn by_results(body: &Body) -> Body {
    let (stack, steps) = body.instructions().split_last().expect("it ends in its stack");
    let mut first_reader = vec![usize::MAX; body.value_count()];
    stack.operands.iter().enumerate().rev().for_each(|(row, value)| first_reader[value.index()] = row);
    for step in steps.iter().rev() {
        let row = first_reader[step.result().index()];
        step.operands.iter().for_each(|value| first_reader[value.index()] = first_reader[value.index()].min(row));
    }
    let row = |position: &usize| first_reader[steps[*position].result().index()];
    let mut order: Vec<usize> = (0..steps.len()).filter(|position| row(position) < usize::MAX).collect();
    order.sort_by_key(row);
    order.push(steps.len());
    Builder::function(body.name(), &body.types(body.parameters()), |builder, parameters| {
        builder
            .rebuild_in_order(body, order, parameters, |step, operands| builder.push(step.op.clone(), operands))
            .to_vec()
    })
}

impl Lanes<'_> {
    /// The order of a value's dimensions that has the lanes last.
    fn last(&self, value: Value) -> Dims {
        let lanes = self.dimension(value);
        other_dims(self.function.ty(value).rank(), lanes.as_slice()).into_iter().chain(lanes).collect()
    }

    fn as_rows<'b>(&self, value: Value, array: Term<'b>, width: usize) -> Term<'b> {
        if self.dimension(value).is_none() {
            return array.reshape(&[array.count()]);
        }
        let rows = array.transpose(&self.last(value)).reshape(&[array.count() / self.count, self.count]);
        rows.pad_along(1, 1, PadDim { high: (width - self.count) as i64, ..PadDim::default() })
    }

    fn of_rows<'b>(&self, value: Value, rows: Term<'b>) -> Term<'b> {
        let (order, lanes) = (self.last(value), if self.dimension(value).is_some() { self.count } else { 1 });
        rows.slice_along(1, 0..lanes, 1)
            .reshape(&pick(&self.function.ty(value).shape, &order))
            .transpose(&inverse(&order))
    }
}

/// Each kernel stands before the first instruction of its run, most of which are then dead.
fn with_kernels(lanes: &Lanes, order: Vec<usize>, kernels: &FxHashMap<Value, Kernel>) -> Body {
    let function = lanes.function;
    Builder::function(function.name(), &function.types(function.parameters()), |builder, parameters| {
        let mut new: FxHashMap<Value, Term> =
            function.parameters().iter().copied().zip(parameters.iter().copied()).collect();
        let results = builder.rebuild_in_order(function, order, parameters, |instruction, operands| {
            let first = instruction.results.first();
            if let Some(Kernel { body, inputs, outputs, width }) = first.and_then(|value| kernels.get(value)) {
                let operands: Terms = inputs.iter().map(|value| lanes.as_rows(*value, new[value], *width)).collect();
                let all = builder.apply(Op::Fusion { kind: FusionKind::Stack, body: body.clone() }, &operands);
                outputs.iter().fold(0, |start, &value| {
                    let end = start + lanes.item_shape(value).iter().product::<usize>();
                    new.insert(value, lanes.of_rows(value, all.slice_along(0, start..end, 1)));
                    end
                });
            }
            if let Some(&computed) = first.and_then(|value| new.get(value)) {
                return Terms::from_slice(&[computed]);
            }
            let results = builder.push(instruction.op.clone(), operands);
            new.extend(instruction.results.iter().copied().zip(results.iter().copied()));
            results
        });
        results.to_vec()
    })
}
