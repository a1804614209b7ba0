//! The loops of a running sum or product (a prefix scan).
//!
//! Lanes are independent runs. Where the runs are rows, a square of them is transposed in registers and back. Rows that
//! are too few for that are each taken a vector at a time.

use hlolift_frontend::BinaryOp;
use hlolift_passes::machine::Machine;
use hlolift_passes::plan::Kernel;

use super::reduce::LONGEST_RUN;
use super::{ElementPlan, Loop, LoopKind, Loops, Nest, Schedule, Split};

#[derive(Clone, Debug)]
pub struct CumulativeLoops {
    /// Over the first element of each run.
    pub runs: Nest,
    pub split: Option<Split>,
    /// Whether a vector holds neighbouring terms of one run.
    pub is_along: bool,
    /// How a vector of runs goes on, and how a single run does.
    pub several: Steps,
    pub single: Steps,
}

#[derive(Clone, Copy, Debug)]
pub struct Steps {
    /// The terms of each run that one step takes.
    pub terms: usize,
    /// In a long sum of floats, the steps in each block.
    pub block: Option<usize>,
}

pub fn schedule(kernel: &Kernel, op: BinaryOp, dimension: usize, machine: Machine) -> Schedule {
    let ty = &kernel.operands[0];
    let (length, inner, lanes) = (ty.shape[dimension], ty.strides()[dimension], machine.lanes(ty.element));
    let outer = ty.count() / (length * inner);
    let is_along = inner == 1 && length >= lanes && 2 * outer <= lanes;
    let loops = match inner {
        _ if is_along => vec![Loop::new(outer, length, LoopKind::Unroll, 1, &[])],
        1 => vec![Loop::new(outer, length, LoopKind::Vector, lanes, &[])],
        _ => vec![
            Loop::new(outer, length * inner, LoopKind::Unroll, 1, &[]),
            Loop::new(inner, 1, LoopKind::Vector, machine.core.fma_latency * lanes, &[]),
        ],
    };
    let steps = |terms: usize| {
        let longest = if is_along { LONGEST_RUN } else { LONGEST_RUN / terms };
        Steps {
            terms,
            block: (op == BinaryOp::Add && ty.element.is_float() && length / terms > longest).then_some(longest),
        }
    };
    let (several, single) = (steps(if inner == 1 { lanes } else { 1 }), steps(if is_along { lanes } else { 1 }));
    let runs = Nest { loops };
    let split = Split::of(&runs, ty.count() as f64 / 2.0).filter(|_| kernel.is_parallel);
    Schedule {
        tasks: Split::tasks(split, &runs),
        is_dense: false,
        loops: Loops::Cumulative(CumulativeLoops { runs, split, is_along, several, single }),
        elements: ElementPlan::default(),
    }
}
