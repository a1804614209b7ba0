//! The loops around a matmul's microkernel, and the microkernel's own.
//!
//! A task is one panel of columns against one block of rows (`mc`). The panel changes fastest, so a thread keeps its block
//! of the left operand in L2 while the panels stream past. With few rows against a large right operand the block changes
//! fastest, so that each panel has the time to come from memory.

use hlolift_frontend::{
    ElementType, Format, Function, FusionKind, Instruction, MatmulShape, Op, Quantised, RegisterTile, Value,
};
use hlolift_passes::fusion::principal;
use hlolift_passes::machine::{LINE, Machine, PAGE, PANEL_SCRATCH};
use hlolift_passes::plan::Kernel;

use super::analysis::Analysis;
use super::patterns::STREAMS;
use super::tasks::PARALLEL_CYCLES;
use super::{ElementPlan, Loop, LoopKind, Loops, Nest, Schedule};
use crate::index::Algebra;

/// Up to this many tiles of rows all take their turn at a streamed panel before the next.
const FEW_TILES: usize = 64;
/// Beside this many times its rows or columns, an edge tile hardly counts, so its code had better be short.
const MANY: usize = 12;
/// Enough tasks for this many threads, if the work allows.
const THREADS: usize = 64;
/// An epilogue of more instructions for the whole tile becomes a loop over its rows.
const UNROLLED_EPILOGUE: usize = 100;
/// The most terms in one running total of floats.
const LONGEST_RUN: usize = 1024;
/// A step adds up to 2 * 15 * 128 to a half, for codes of four bits. So this many fit its 16 bits.
const STEPS_IN_HALVES: usize = 8;

#[derive(Clone, Debug)]
pub struct MatmulLoops {
    pub shape: MatmulShape,
    /// That of the plan, with no more rows than there are.
    pub tile: RegisterTile,
    /// The whole tiles in a block of rows. The last block also has the tile of the rows that are left over.
    pub block: usize,
    pub blocks: usize,
    pub panels: usize,
    /// Whether the blocks are the inner loop.
    pub keeps_panel: bool,
    /// If each task first decodes its panel of quantised weights onto the stack, the loops for that.
    pub decoding: Option<GroupLoops>,
    /// One for the whole tile, and one for each size at the edges.
    pub microkernels: Vec<Microkernel>,
}

#[derive(Clone, Debug)]
pub struct Microkernel {
    pub tile: RegisterTile,
    pub depth: Depth,
    /// Into how many interleaved sums each is split, where the tile is too small to hide their latency.
    pub chains: usize,
    pub prefetch: Option<PanelPrefetch>,
    /// Whether the epilogue has a copy for each row. If not, the sums go to the stack, and it loops over them.
    pub unrolls_epilogue: bool,
}

#[derive(Clone, Debug)]
pub enum Depth {
    Plain(Nest),
    /// Quantised weights are decoded in registers, and each group's sums are scaled.
    Groups(GroupLoops),
}

#[derive(Clone, Debug)]
pub struct GroupLoops {
    pub groups: Loop,
    /// Over the steps of one group, in whole words of codes.
    pub steps: Loop,
    /// Whether products of bytes are summed in 16 bits, and widened after each trip.
    pub sums_in_halves: bool,
    /// How many bytes ahead the codes are asked for.
    pub prefetch: Option<usize>,
}

/// The tiles that read a panel take turns at the lines of the next, so that it streams into L2 at an even pace.
#[derive(Clone, Copy, Debug)]
pub struct PanelPrefetch {
    /// In bytes, from where the right operand is read.
    pub distance: usize,
    /// The lines that one tile asks for in each trip, and how many tiles it takes to cover the trip's.
    pub lines: usize,
    pub turns: usize,
}

struct Scheduler<'k> {
    machine: Machine,
    element: ElementType,
    format: &'k Format,
    is_decoded: bool,
    shape: &'k MatmulShape,
    tile: RegisterTile,
    chains: usize,
    /// The instructions in the epilogue for one register.
    epilogue: usize,
    /// The bytes in one row of a panel, if the right operand is packed and does not stay in L2.
    streamed_row: Option<usize>,
    /// How many tiles read a panel in a row.
    turns: usize,
}

fn count(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// How many elements the array under a view has.
fn footprint(function: &Function, view: Value) -> usize {
    let sources = std::iter::successors(Some(view), |&value| function.producer(value)?.operands.first().copied());
    function.ty(sources.last().unwrap_or(view)).count()
}

fn epilogue_size(kernel: &Kernel, function: &Function) -> usize {
    let (mut algebra, result) = (Algebra::default(), function.results()[0]);
    let position = algebra.variable(function.ty(result).count());
    let mut analysis = Analysis::new(&mut algebra, function, &kernel.strides);
    analysis.read_at(result, position);
    analysis.size
}

pub fn schedule(kernel: &Kernel, function: &Function, machine: Machine) -> Schedule {
    let Some(Instruction { op: Op::Matmul(matmul), operands, .. }) = principal(&FusionKind::Matmul, function) else {
        unreachable!("the kernel has its kind's form")
    };
    let (rhs, element, core) = (function.ty(operands[1]), matmul.element, machine.core);
    let shape = matmul.shape(function.ty(operands[0]), rhs);
    let (batch, rows, columns, depth) = (count(&shape.batch), count(&shape.rows), shape.columns, count(&shape.depth));
    let tile = RegisterTile { mr: matmul.tile.mr.min(rows), ..matmul.tile };
    let (tiles, panels, epilogue) = (rows / tile.mr, columns.div_ceil(tile.nr), epilogue_size(kernel, function));
    let is_streamed = matches!(matmul.rhs, Format::Panels { .. }) && panels > 1 && !core.stays_in_l2(rhs.bytes());
    let is_decoded = matmul.rhs.quantised().is_some_and(|quantised| {
        let fits = depth * tile.nr * element.bytes() <= PANEL_SCRATCH;
        quantised.decoding.is_some() && !quantised.has_row_scale && fits && machine.decodes_panels(tile, rows)
    });

    let cycles = machine.tile_cycles(element, tile, rows, columns) * (batch * (depth + epilogue + 4)) as f64;
    let is_parallel = kernel.is_parallel && cycles >= PARALLEL_CYCLES;
    // Windows overlap, so rows may share what they read.
    let row_bytes = depth.min(footprint(function, operands[0]).div_ceil(batch * rows)) * element.bytes();
    let cached = (core.l2_block() / (row_bytes * tile.mr)).max(4);
    let most = if is_parallel { cached.min((tiles * batch * panels / THREADS).max(8)) } else { cached };
    // Each block decodes the panel again.
    let blocks = tiles.div_ceil(if is_decoded { most.max(FEW_TILES / 2) } else { most });
    let block = tiles.div_ceil(blocks);
    let keeps_panel = blocks == 1 || is_streamed && rows <= columns && tiles <= FEW_TILES;

    let registers = tile.mr * tile.nr.div_ceil(machine.lanes(element));
    let suits = |chains: &usize| 2 * chains * registers <= 3 * core.sums_in_flight() && 4 * chains <= depth;
    let scheduler = Scheduler {
        machine,
        element,
        format: &matmul.rhs,
        is_decoded,
        shape: &shape,
        tile,
        chains: [4, 2].into_iter().find(suits).unwrap_or(1),
        epilogue,
        streamed_row: is_streamed.then(|| tile.nr * matmul.rhs.k_group() * rhs.element.bytes()),
        turns: if keeps_panel { rows.div_ceil(tile.mr) } else { block },
    };
    let sizes = [tile.nr, columns % tile.nr]
        .into_iter()
        .flat_map(|nr| [tile.mr, rows % tile.mr].map(|mr| RegisterTile { mr, nr }));
    let microkernels = sizes.filter(|size| size.mr * size.nr > 0).map(|size| scheduler.microkernel(size)).collect();
    let decoding = matmul.rhs.quantised().filter(|_| is_decoded).map(|quantised| scheduler.group_loops(quantised));
    Schedule {
        tasks: if is_parallel { batch * blocks * panels } else { 1 },
        is_dense: false,
        loops: Loops::Matmul(MatmulLoops { shape, tile, block, blocks, panels, keeps_panel, decoding, microkernels }),
        elements: ElementPlan::unrolled(function),
    }
}

impl Scheduler<'_> {
    fn microkernel(&self, tile: RegisterTile) -> Microkernel {
        let (shape, lanes) = (self.shape, self.machine.lanes(self.element));
        let registers = tile.mr * tile.nr.div_ceil(lanes);
        let is_rare = tile.nr < self.tile.nr && shape.columns >= MANY * tile.nr
            || tile.mr < self.tile.mr && count(&shape.rows) >= MANY * tile.mr;
        let (mut chains, mut prefetch) = (self.chains, None);
        let unrolls_epilogue = tile.mr == 1 || self.epilogue * registers <= UNROLLED_EPILOGUE;
        if let Some(quantised) = self.format.quantised().filter(|_| !self.is_decoded) {
            let chains = if quantised.decoding.is_some() { chains } else { 1 };
            return Microkernel {
                tile,
                depth: Depth::Groups(self.group_loops(quantised)),
                chains,
                prefetch,
                unrolls_epilogue,
            };
        }
        // A decoded panel has no groups left.
        let sizes = if self.is_decoded { &[count(&shape.depth)] } else { &shape.depth[..] };
        let mut depth = if *self.format == Format::Columns {
            let mut nest = Nest::sequential(&shape.depth, 1, 1);
            let run = nest.loops.pop().expect("a run fills a vector");
            nest.loops.push(Loop::new(run.extent, 1, LoopKind::Vector, lanes, &[]));
            chains = 1;
            nest
        } else if let Some(nest) = self.in_streams() {
            nest
        } else {
            let nest = match registers {
                _ if is_rare => Nest::sequential(sizes, 1, chains),
                ..=12 => Nest::sequential(sizes, 12, 4),
                _ => Nest::sequential(sizes, 9, 2),
            };
            prefetch = self.panel_prefetch(nest.loops.iter().map(|level| level.pieces[0].step).product());
            nest
        };
        if self.element.is_float() {
            depth = depth.summed_in_blocks(LONGEST_RUN);
        }
        Microkernel { tile, depth: Depth::Plain(depth), chains, prefetch, unrolls_epilogue }
    }

    fn group_loops(&self, quantised: &Quantised) -> GroupLoops {
        let (fields, &[groups, steps]) = (quantised.fields, &self.shape.depth[..]) else {
            unreachable!("the graph is valid")
        };
        let sums_in_halves = fields.k_group == 4 && self.machine.dot_bytes().is_none();
        let in_floats = |is_float: bool, each: Loop| {
            let nest = Nest { loops: vec![each] };
            if is_float { nest.summed_in_blocks(LONGEST_RUN) } else { nest }.loops.remove(0)
        };
        let unrolled = Loop::new(steps, 1, LoopKind::Unroll, fields.steps().max(STEPS_IN_HALVES), &[]);
        GroupLoops {
            groups: in_floats(self.element.is_float(), Loop::new(groups, 1, LoopKind::Unroll, 1, &[])),
            steps: in_floats(quantised.decoding.is_some() && !self.is_decoded, unrolled),
            sums_in_halves,
            prefetch: self.machine.has_prefetch().then_some(PAGE / 2),
        }
    }

    /// A panel that comes from memory for just one tile is read in several parts side by side, each of a few pages.
    fn in_streams(&self) -> Option<Nest> {
        let (depth, row_bytes) = (count(&self.shape.depth), self.streamed_row?);
        let suits = |&streams: &usize| depth.is_multiple_of(streams) && depth / streams * row_bytes >= 4 * PAGE;
        let streams = [STREAMS, 3, 5, 2].into_iter().find(suits);
        let streams = streams.filter(|_| self.turns == 1 && self.shape.depth.contains(&depth))?;
        let length = depth / streams;
        let along = Loop::new(length, 1, LoopKind::Unroll, 1, &[]);
        Some(Nest { loops: vec![along, Loop::new(streams, length, LoopKind::Unroll, streams, &[])] })
    }

    /// For a trip of this many steps.
    fn panel_prefetch(&self, steps: usize) -> Option<PanelPrefetch> {
        let row_bytes = self.streamed_row.filter(|_| self.machine.has_prefetch())?;
        let all = (steps * row_bytes).div_ceil(LINE);
        let lines = all.div_ceil(self.turns);
        let distance = if self.turns == 1 { PAGE / 2 } else { count(&self.shape.depth) * row_bytes };
        Some(PanelPrefetch { distance, lines, turns: all.div_ceil(lines) })
    }
}
