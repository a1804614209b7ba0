//! The contraction kernel: a dot, summed a register tile at a time, with its epilogue applied before the tile is stored.
//!
//! The operands are read through their index maps, so one tile serves any transposition, packed panels, narrow
//! storage and a convolution's windows. A task is one panel of columns against one block of rows. The panel changes
//! fastest, so a thread keeps its block of the left operand in the second cache while the panels stream past. With few
//! rows against a large right operand the block changes fastest, so that each panel has the time to come from memory.

use hlolift_frontend::{ArrayType, Comparison, Dims, DotDims, DotSide, ElementType, Instruction, Value, pick};
use hlolift_passes::machine::RegisterTile;

use super::elements::Elements;
use super::groups::Group;
use super::loops::PARALLEL_CYCLES;
use super::tile::Tile;
use crate::emit::{Address, Likelihood};
use crate::index::{Expr, Index, Kind, Survey};

/// The bytes of the left operand in one block of rows. Cores with AVX-512 mostly have a second cache of 1 MiB or more,
/// and take twice as many.
const BLOCK_BYTES: usize = 200 << 10;
/// A larger right operand is prefetched.
const STREAMED_BYTES: usize = 256 << 10;
/// Up to this many tiles of rows all take their turn at a streamed panel before the next.
const FEW_TILES: usize = 64;
/// Beside this many times its rows or columns, a partial tile hardly counts.
const MANY: usize = 12;
/// Enough tasks for this many threads, if the work allows.
const THREADS: usize = 64;

pub struct Contraction<'c> {
    pub dot: &'c Instruction,
    pub dims: &'c DotDims,
    pub element: ElementType,
    /// The sizes of each group of dimensions.
    pub batch: Dims,
    pub rows: Dims,
    pub columns: Dims,
    pub depth: Dims,
    /// For narrow integers, a last dimension that `depth` leaves out.
    pub group: Option<Group>,
    pub results: &'c [Address],
    /// The instructions in the epilogue for one register, and a place on the stack for a tile.
    pub epilogue: usize,
    pub spill: Address,
    /// Into how many interleaved sums each is split, where a tile is too small to hide their latency.
    pub chains: usize,
    /// The bytes in one row of a panel, if the right operand is packed and too large for the caches.
    pub streamed_row: Option<usize>,
    /// Whether vectors run along the sum, and not along the columns.
    pub is_along_depth: bool,
}

impl Contraction<'_> {
    /// How many terms one step of the sum takes.
    fn terms(&self) -> usize {
        self.group.map_or(1, |group| group.size)
    }
}

pub fn count(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// An operand's index, from its parts.
pub fn assembled(side: &DotSide, batch: &[Expr], contracting: &[Expr], free: &[Expr]) -> Index {
    let mut index: Index = [batch, contracting, free].concat().into();
    let order = [&side.batch[..], &side.contracting, &side.free(index.len())].concat();
    order.iter().zip(index.clone()).for_each(|(&d, x)| index[d] = x);
    index
}

impl Elements<'_> {
    /// Returns the number of tasks.
    pub(super) fn contraction(
        &mut self,
        dot: &Instruction,
        dims: &DotDims,
        results: &[Address],
        is_parallel: bool,
    ) -> usize {
        let function = self.function;
        let (lhs, rhs, element) =
            (function.ty(dot.operands[0]), function.ty(dot.operands[1]), function.ty(dot.result()).element);
        let mut c = Contraction {
            dot,
            dims,
            element,
            batch: pick(&lhs.shape, &dims.lhs.batch),
            rows: pick(&lhs.shape, &dims.lhs.free(lhs.rank())),
            columns: pick(&rhs.shape, &dims.rhs.free(rhs.rank())),
            depth: pick(&lhs.shape, &dims.lhs.contracting),
            group: self.group(dot, dims),
            results,
            epilogue: 0,
            spill: results[0],
            chains: 1,
            streamed_row: None,
            is_along_depth: false,
        };
        c.depth.truncate(c.depth.len() - usize::from(c.group.is_some()));
        let (batch, rows, columns, depth) = (count(&c.batch), count(&c.rows), count(&c.columns), count(&c.depth));
        let machine = super::machine(self.e.target(), self.e.bits());
        let mut size = machine.register_tile(element, rows, columns);
        let is_by_columns = c.group.is_none() && dims.rhs.contracting.last().is_some_and(|&d| d + 1 == rhs.rank());
        if let Some(tile) =
            c.depth.last().filter(|_| is_by_columns).and_then(|&run| machine.depth_tile(element, columns, run))
        {
            (size, c.is_along_depth) = (RegisterTile { rows: tile.rows.min(rows), columns }, true);
        } else if let Some(panel) = self.panel_width(&c).filter(|&panel| panel <= 16 * machine.lanes(element)) {
            size = RegisterTile { rows: machine.tile_rows(element, panel).min(rows), columns: panel };
            let stored = self.stored_type(dot.operands[1]);
            c.streamed_row = (stored.bytes() > STREAMED_BYTES).then(|| panel * c.terms() * stored.element.bytes());
        }
        c.epilogue = self
            .surveyed(function.results()[0], |survey, position| drop(survey.read_at(function.results()[0], position)))
            .0;
        let registers = size.rows * size.columns.min(columns).div_ceil(machine.lanes(element));
        c.chains = [4, 2].into_iter().find(|chains| chains * registers <= 12 && 4 * chains <= depth).unwrap_or(1);
        c.spill = self.e.stack_slot(size.rows * size.columns * element.bytes()).into();

        let cycles = machine.tile_cycles(element, size, rows, columns) * (batch * (depth + c.epilogue + 4)) as f64;
        let is_parallel = is_parallel && cycles >= PARALLEL_CYCLES;
        let (tiles, panels) = (rows / size.rows, columns.div_ceil(size.columns));
        // Windows overlap, so rows may share what they read.
        let row_bytes = depth.min(self.stored_type(dot.operands[0]).count().div_ceil(batch * rows)) * element.bytes();
        let block_bytes = if machine.vector_bits < 512 { BLOCK_BYTES } else { 2 * BLOCK_BYTES };
        let mut block = (block_bytes / (row_bytes * size.rows)).max(4);
        if is_parallel {
            block = block.min((tiles * batch * panels / THREADS).max(8));
        }
        let blocks = tiles.div_ceil(block);
        let block = tiles.div_ceil(blocks);
        let tasks = batch * blocks * panels;
        let keeps_panel = blocks == 1 || c.streamed_row.is_some() && rows <= columns && tiles <= FEW_TILES;
        let turns = if keeps_panel { rows.div_ceil(size.rows) } else { block };
        let (order, at_block, at_panel) =
            if keeps_panel { ([batch, panels, blocks], 2, 1) } else { ([batch, blocks, panels], 1, 2) };

        let range = super::task_range(self.e, is_parallel, tasks);
        self.repeat(range, tasks, &mut Vec::new(), &mut |this, task, _| {
            let index = this.algebra.index_at(task, &order);
            let (batch, this_block, panel) = (index[0], this.word(index[at_block]), this.word(index[at_panel]));
            let whole_panels = columns / size.columns;
            for (is_whole, width) in [(true, size.columns), (false, columns % size.columns)] {
                let bound = this.e.word(whole_panels as i64);
                let is_this = match (is_whole, whole_panels) {
                    _ if width == 0 => this.e.word(0),
                    (_, 0) => this.e.word(i64::from(!is_whole)),
                    (true, _) if whole_panels == panels => this.e.word(1),
                    _ => this.e.compare_words(if is_whole { Comparison::Lt } else { Comparison::Eq }, panel, bound),
                };
                this.when(is_this, Likelihood::Even, |this| {
                    let panel = if is_whole { this.bind(panel, whole_panels) } else { this.bind(bound, 1) };
                    let column = this.algebra.linear(0, [(panel, size.columns as i64)]);
                    let tile = |row, height, turn| Tile {
                        batch,
                        row,
                        column,
                        size: RegisterTile { rows: height, columns: width },
                        turn: (turn, turns),
                        is_rare: !is_whole && columns >= MANY * width || height < size.rows && rows >= MANY * height,
                    };
                    let first = this.e.mul_constant(this_block, block as i64);
                    let (end, all) = (this.e.add_constant(first, block as i64), this.e.word(tiles as i64));
                    let end = this.e.min(end, all);
                    this.repeat(first..end, tiles, &mut Vec::new(), &mut |this, number, _| {
                        let row = this.algebra.linear(0, [(number, size.rows as i64)]);
                        let turn = this.word(number);
                        this.tile(&c, tile(row, size.rows, turn));
                    });
                    if rows > tiles * size.rows {
                        let (is_last, row) = (
                            this.e.compare_words(Comparison::Eq, end, all),
                            this.algebra.constant((tiles * size.rows) as i64),
                        );
                        this.when(is_last, Likelihood::Even, |this| this.tile(&c, tile(row, rows % size.rows, all)));
                    }
                });
            }
        });
        if is_parallel { tasks } else { 1 }
    }

    /// The size of the code for an element of a value, and the offsets that it loads from.
    fn surveyed(&mut self, value: Value, read: impl FnOnce(&mut Survey, Expr)) -> (usize, Vec<Expr>) {
        let position = self.algebra.variable(self.function.ty(value).count());
        let mut survey = Survey::new(&mut self.algebra, self.function, &self.strides);
        read(&mut survey, position);
        (survey.size, survey.accesses.iter().map(|access| access.offset).collect())
    }

    /// How many columns of the right operand lie side by side, if not all.
    fn panel_width(&mut self, c: &Contraction) -> Option<usize> {
        let (zero, column) = (self.algebra.constant(0), self.algebra.variable(count(&c.columns)));
        let free = self.algebra.index_at(column, &c.columns);
        let index =
            assembled(&c.dims.rhs, &vec![zero; c.batch.len()], &vec![zero; c.dims.rhs.contracting.len()], &free);
        let offsets = self.surveyed(c.dot.operands[1], |survey, _| survey.read(c.dot.operands[1], index)).1;
        offsets.iter().flat_map(|&offset| &self.algebra.sum(offset).terms).find_map(|term| {
            match *self.algebra.kind(term.0) {
                Kind::Remainder(x, width) if x == column && term.1 == c.terms() as i64 => Some(width as usize),
                _ => None,
            }
        })
    }

    /// The type of the parameter that a value is a view of.
    fn stored_type(&self, mut value: Value) -> ArrayType {
        while let Some(&operand) = self.function.producer(value).and_then(|instruction| instruction.operands.first()) {
            value = operand;
        }
        self.function.ty(value).clone()
    }
}
