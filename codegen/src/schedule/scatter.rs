//! The loops of a scatter: one window after another, with vectors along each window.
//!
//! The indices of a run of windows are computed in vectors first, and wait on the stack. So do updates of one element.
//! Windows at different places along a batching dimension never meet, so those are what tasks share out.

use hlolift_frontend::{Dims, Function, FusionKind, IndexingDims, Instruction, Op, inverse, other_dims, pick};
use hlolift_passes::fusion::principal;
use hlolift_passes::machine::Machine;
use hlolift_passes::plan::Kernel;

use super::tasks::task_count;
use super::vectorize::{Points, Setting};
use super::{ElementPlan, Loop, LoopKind, Loops, Nest, Piece, Schedule};
use crate::index::{Algebra, Expr, Index, indexed, unreduced};

/// The most windows in a run.
const RUN: usize = 256;
/// Sorted indices repeat, and each such update waits for the store before it. So a run of short windows goes in this many
/// parts side by side, if their order is free.
const CHAINS: usize = 4;
/// How many windows ahead a large target is prefetched, and for how many lines. The hardware finds the rest.
const WINDOWS_AHEAD: usize = 16;
const LINES_AHEAD: usize = 4;

#[derive(Clone, Debug)]
pub struct ScatterLoops {
    pub shape: ScatterShape,
    /// The groups of windows that one task takes.
    pub groups_in_a_task: usize,
    /// A group's windows are rows of this length, each of which is cut into `runs`.
    pub row: usize,
    pub runs: Vec<Run>,
    pub window: Nest,
    /// How many vectors of indices are computed in one step.
    pub staged_vectors: usize,
    /// The stack has this many more indices than a run, for the prefetch to read.
    pub windows_ahead: usize,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub piece: Piece,
    pub windows: Nest,
    /// How many lines of a later window to ask for. A load waits until the addresses of the stores before it are known,
    /// so few would else be under way at once.
    pub prefetched_lines: usize,
}

#[derive(Clone, Debug)]
pub struct ScatterShape {
    /// The shapes of the targets, and of a window of the updates.
    pub whole: Dims,
    pub window: Dims,
    /// The sizes of the updates' other dimensions: the batching ones, which number the groups, and the rest.
    pub groups: Dims,
    pub turns: Dims,
    /// Where each of those dimensions stands in the two together.
    pub order: Dims,
    /// The sizes of the dimensions that an index picks from, if they are neighbours. Its components are then checked in
    /// vectors, and joined into one.
    pub joined: Option<Dims>,
}

impl ScatterShape {
    /// The updates' index and the targets' index for a position in the window.
    pub(crate) fn locate(
        &self,
        algebra: &mut Algebra,
        dims: &IndexingDims,
        [batch, starts]: [&[Expr]; 2],
        position: Expr,
    ) -> [Index; 2] {
        let within = algebra.index_at(position, &self.window);
        let starts = self.joined.as_ref().map_or(starts.into(), |sizes| algebra.index_at(starts[0], sizes));
        [unreduced(batch, &dims.window, &within), indexed(algebra, dims, &starts, batch, &within)]
    }

    /// For each component of an index, how many of its values leave the whole window inside.
    pub fn ranges(&self, dims: &IndexingDims) -> Dims {
        if let Some(sizes) = &self.joined {
            return smallvec::smallvec![sizes.iter().product()];
        }
        let along = dims.operand_window(self.whole.len());
        let size = |d: usize| along.iter().position(|&a| a == d).map_or(1, |w| self.window[w]);
        dims.index_map.iter().map(|&d| self.whole[d] + 1 - size(d)).collect()
    }
}

pub fn schedule(kernel: &Kernel, function: &Function, machine: Machine) -> Schedule {
    let Some(Instruction { op: Op::Scatter { dims, body }, operands, results, .. }) =
        principal(&FusionKind::Scatter, function)
    else {
        unreachable!("the kernel has its kind's form")
    };
    let (indices, updates) = (function.ty(operands[results.len()]), &operands[results.len() + 1..]);
    let (whole, update, picked) = (function.ty(results[0]), function.ty(updates[0]), &dims.index_map);
    let joins = picked.len() > 1
        && picked.iter().zip(picked[0]..).all(|(&d, next)| d == next && dims.collapsed.contains(&d))
        && indices.element.bits() >= 32
        && i32::try_from(whole.count()).is_ok();
    let batch = pick(&update.shape, &other_dims(update.rank(), &dims.window));
    let batching: Dims = dims.indices_batching.iter().map(|&d| d - usize::from(d > dims.index_vector)).collect();
    let others = other_dims(batch.len(), &batching);
    let shape = ScatterShape {
        whole: whole.shape.clone(),
        window: pick(&update.shape, &dims.window),
        groups: pick(&batch, &batching),
        turns: pick(&batch, &others),
        order: inverse(&[&batching[..], &others].concat()),
        joined: joins.then(|| pick(&whole.shape, picked)),
    };
    let [groups, turns, elements] =
        [&shape.groups, &shape.turns, &shape.window].map(|sizes| sizes.iter().product::<usize>());

    let setting = Setting { function, strides: &kernel.strides, machine, dense_lane_bits: None };
    let window = setting.vectorize(elements, Points::Window, &|analysis, position| {
        let [batch, starts]: [Index; 2] = [&batch, &shape.ranges(dims)]
            .map(|sizes| sizes.iter().map(|&size| analysis.algebra.variable(size)).collect());
        let [from, to] = shape.locate(analysis.algebra, dims, [&batch, &starts], position);
        updates.iter().for_each(|&update| analysis.read(update, from.clone()));
        analysis.write(0, &to);
    });
    // A run that stays within the last dimension needs no division to find its place.
    let row = shape.turns.iter().copied().rfind(|&size| size > 1).filter(|&size| size >= RUN / 4).unwrap_or(turns);
    // The target shares L2 with the updates.
    let prefetches = machine.has_prefetch() && !machine.core.stays_in_l2(2 * whole.bytes() / groups);
    let is_interleaved = body.as_reorderable().is_some() && elements <= machine.lanes(update.element);
    let run = |piece: Piece| Run {
        piece,
        windows: match is_interleaved && piece.step >= RUN / 4 && piece.step.is_multiple_of(CHAINS) {
            true => {
                let length = piece.step / CHAINS;
                let along = Loop::new(length, 1, LoopKind::Unroll, 1, &[]);
                Nest { loops: vec![along, Loop::new(CHAINS, length, LoopKind::Unroll, CHAINS, &[])] }
            }
            false => Nest::sequential(&[piece.step], 0, if elements == 1 { CHAINS } else { 1 }),
        },
        prefetched_lines: if prefetches && piece.step > WINDOWS_AHEAD { LINES_AHEAD } else { 0 },
    };
    let runs = Loop::new(row, 1, LoopKind::Unroll, RUN, &[]).pieces.into_iter().map(run).collect();

    let cycles = (groups * turns * (4 + elements * update.element.bytes() / 16)) as f64;
    let groups_in_a_task = if kernel.is_parallel { groups.div_ceil(task_count(cycles)) } else { groups };
    let loops = ScatterLoops {
        shape,
        groups_in_a_task,
        row,
        runs,
        window: window.nest,
        staged_vectors: 2,
        windows_ahead: WINDOWS_AHEAD,
    };
    Schedule {
        tasks: groups.div_ceil(groups_in_a_task),
        is_dense: false,
        loops: Loops::Scatter(loops),
        elements: ElementPlan::unrolled(function),
    }
}
