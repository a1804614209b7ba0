//! The contraction kernel: a dot, summed a register tile at a time, with its epilogue applied before the tile is stored.
//!
//! The operands are read through their index maps, so one tile serves any transposition, packed panels, narrow
//! storage and a convolution's windows. A task is one panel of columns against one block of rows. The panel changes
//! fastest, so a thread keeps its block of the left operand in the second cache while the panels stream past. With few
//! rows against a large right operand the block changes fastest, so that each panel has the time to come from memory.

use hlolift_frontend::{
    ArrayType, BinaryOp, Comparison, Dims, DotDims, DotSide, ElementType, Instruction, Op, Value, pick,
};
use hlolift_passes::machine::RegisterTile;

use super::elements::Elements;
use super::loops::{PARALLEL_CYCLES, sequential};
use crate::emit::{Access, Address, Cache, Likelihood, Pack, Word};
use crate::index::{Axis, Expr, Index, Kind, Nest, Role, STREAMS, Survey};

/// The bytes of the left operand in one block of rows.
const BLOCK_BYTES: usize = 200 << 10;
/// A larger right operand is prefetched.
const STREAMED_BYTES: usize = 256 << 10;
/// Up to this many tiles of rows all take their turn at a streamed panel before the next.
const FEW_TILES: usize = 64;
/// Beside this many whole tiles or panels, a partial one hardly counts.
const MANY: usize = 12;
const LINE: usize = Cache::LINE;
const SHORTEST_STREAM: usize = 16 << 10;
/// Enough tasks for this many threads, if the work allows.
const THREADS: usize = 64;
/// An epilogue of more instructions for the whole tile becomes a loop over its rows.
const UNROLLED_EPILOGUE: usize = 100;

struct Contraction<'c> {
    dot: &'c Instruction,
    dims: &'c DotDims,
    element: ElementType,
    /// The sizes of each group of dimensions.
    batch: Dims,
    rows: Dims,
    columns: Dims,
    depth: Dims,
    results: &'c [Address],
    /// The instructions in the epilogue for one register, and a place on the stack for a tile.
    epilogue: usize,
    spill: Address,
    /// Into how many interleaved sums each is split, where a tile is too small to hide their latency.
    chains: usize,
    /// The bytes in one row of a panel, if the right operand is packed and too large for the caches.
    streamed_row: Option<usize>,
    /// Whether vectors run along the sum, and not along the columns.
    is_along_depth: bool,
}

/// A tile's first row and column, and its size.
#[derive(Clone, Copy)]
struct Tile {
    batch: Expr,
    row: Expr,
    column: Expr,
    size: RegisterTile,
    /// Its number among the tiles of one panel, and how many of them run in a row.
    turn: (Word, usize),
    /// It is at the edge of so many whole tiles that its code had better be short.
    is_rare: bool,
}

impl Contraction<'_> {
    /// In how many parts to read a panel side by side, if it comes from memory for this one tile.
    fn streams(&self, tile: Tile) -> Option<usize> {
        let (depth, row_bytes) = (count(&self.depth), self.streamed_row?);
        let suits = |&streams: &usize| depth.is_multiple_of(streams) && depth / streams * row_bytes >= SHORTEST_STREAM;
        [STREAMS, 3, 5, 2].into_iter().find(suits).filter(|_| tile.turn.1 == 1 && self.depth.contains(&depth))
    }
}

fn count(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// An operand's index, from its parts.
fn assembled(side: &DotSide, batch: &[Expr], contracting: &[Expr], free: &[Expr]) -> Index {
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
            results,
            epilogue: 0,
            spill: results[0],
            chains: 1,
            streamed_row: None,
            is_along_depth: false,
        };
        let (batch, rows, columns, depth) = (count(&c.batch), count(&c.rows), count(&c.columns), count(&c.depth));
        let machine = super::machine(self.e.target(), self.e.bits());
        let mut size = machine.register_tile(element, rows, columns);
        let is_by_columns = dims.rhs.contracting.last().is_some_and(|&d| d + 1 == rhs.rank());
        if let Some(tile) =
            c.depth.last().filter(|_| is_by_columns).and_then(|&run| machine.depth_tile(element, columns, run))
        {
            (size, c.is_along_depth) = (RegisterTile { rows: tile.rows.min(rows), columns }, true);
        } else if let Some(panel) = self.panel_width(&c).filter(|&panel| panel <= 16 * machine.lanes(element)) {
            size = RegisterTile { rows: machine.tile_rows(element, panel).min(rows), columns: panel };
            let stored = self.stored_type(dot.operands[1]);
            c.streamed_row = (stored.bytes() > STREAMED_BYTES).then(|| panel * stored.element.bytes());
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
        let mut block = (BLOCK_BYTES / (row_bytes * size.rows)).max(4);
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
                    let tile = |row, rows, turn| Tile {
                        batch,
                        row,
                        column,
                        size: RegisterTile { rows, columns: width },
                        turn: (turn, turns),
                        is_rare: !is_whole && whole_panels >= MANY || rows < size.rows && tiles >= MANY,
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
        let index = assembled(&c.dims.rhs, &vec![zero; c.batch.len()], &vec![zero; c.depth.len()], &free);
        let offsets = self.surveyed(c.dot.operands[1], |survey, _| survey.read(c.dot.operands[1], index)).1;
        offsets.iter().flat_map(|&offset| &self.algebra.sum(offset).terms).find_map(|term| {
            match *self.algebra.kind(term.0) {
                Kind::Remainder(x, width) if x == column && term.1 == 1 => Some(width as usize),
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

    /// How far ahead of its right operand a trip of `steps` steps prefetches. The tiles of a panel take turns at the
    /// lines of the next one, so that it streams in at an even pace.
    fn next_panel(&mut self, c: &Contraction, tile: Tile, steps: usize) -> Vec<Word> {
        let Some(row_bytes) = c.streamed_row else { return Vec::new() };
        let lines = (steps * row_bytes).div_ceil(LINE);
        let each = lines.div_ceil(tile.turn.1);
        let turn = self.e.rem(tile.turn.0, lines.div_ceil(each) as i64);
        let first = self.e.mul_constant(turn, (each * LINE) as i64);
        let distance = if tile.turn.1 == 1 { 32 * LINE } else { count(&c.depth) * row_bytes };
        (0..each).map(|line| self.e.add_constant(first, (distance + line * LINE) as i64)).collect()
    }

    /// A pack of columns for each row.
    fn sums_along_columns(
        &mut self,
        c: &Contraction,
        tile: Tile,
        batch: &[Expr],
        rows: &[Index],
        column: &[Expr],
    ) -> Vec<Pack> {
        let zero = self.e.constant(c.element, 0);
        let mut sums = vec![self.e.splat(&zero, tile.size.columns); rows.len() * c.chains];
        let (nest, ahead) = match c.streams(tile) {
            Some(streams) => {
                let length = count(&c.depth) / streams;
                let axes = [(length, 1, 1), (streams, length, streams)];
                let axes = axes.map(|(extent, stride, step)| Axis::new(extent, stride, Role::Copies, step, &[]));
                (Nest { axes: axes.into(), cycles: 0.0 }, Vec::new())
            }
            None => {
                let nest = match rows.len() * sums[0].registers() {
                    _ if tile.is_rare => sequential(&c.depth, 1, c.chains),
                    0..=12 => sequential(&c.depth, 12, 4),
                    _ => sequential(&c.depth, 9, 2),
                };
                let ahead = self.next_panel(c, tile, nest.axes.iter().map(|axis| axis.pieces[0].step).product());
                (nest, ahead)
            }
        };
        self.walk(&nest, None, &mut sums, &mut |this, point, sums| {
            let depth = this.algebra.index_at(point.position, &c.depth);
            if point.copy == 0 {
                this.ahead.clone_from(&ahead);
            }
            let right = this.value(c.dot.operands[1], &assembled(&c.dims.rhs, batch, &depth, column));
            for (sum, row) in sums[point.copy % c.chains * rows.len()..].iter_mut().zip(rows) {
                let left = this.value(c.dot.operands[0], &assembled(&c.dims.lhs, batch, &depth, row));
                *sum = this.e.multiply_add(&left, &right, sum);
            }
        });
        while sums.len() > rows.len() {
            let upper = sums.split_off(sums.len() / 2);
            sums.iter_mut().zip(&upper).for_each(|(sum, other)| *sum = self.e.binary(BinaryOp::Add, sum, other));
        }
        sums
    }

    /// The same for all columns, with a vector of partial sums for each element.
    fn sums_along_depth(&mut self, c: &Contraction, batch: &[Expr], rows: &[Index]) -> Vec<Pack> {
        let (lanes, zero) = (self.e.lanes_per_register(c.element), self.e.constant(c.element, 0));
        let column = |position| {
            let position = self.algebra.constant(position as i64);
            self.algebra.index_at(position, &c.columns)
        };
        let columns: Vec<Index> = (0..count(&c.columns)).map(column).collect();
        let mut nest = sequential(&c.depth, 1, 1);
        let run = nest.axes.pop().expect("a run fills a vector");
        nest.axes.push(Axis::new(run.extent, 1, Role::Lanes, lanes, &[]));
        let mut sums = vec![self.e.splat(&zero, lanes); rows.len() * columns.len()];
        self.walk(&nest, None, &mut sums, &mut |this, point, sums| {
            let depth = this.algebra.index_at(point.position, &c.depth);
            for (sums, row) in sums.chunks_mut(columns.len()).zip(rows) {
                let left = this.value(c.dot.operands[0], &assembled(&c.dims.lhs, batch, &depth, row));
                for (sum, column) in sums.iter_mut().zip(&columns) {
                    let right = this.value(c.dot.operands[1], &assembled(&c.dims.rhs, batch, &depth, column));
                    *sum = this.e.multiply_add(&left, &right, sum);
                }
            }
        });
        let totals: Vec<Pack> = sums.iter().map(|sum| self.e.fold_lanes(BinaryOp::Add, sum)).collect();
        totals.chunks(columns.len()).map(|row| self.e.concat(row)).collect()
    }

    fn tile(&mut self, c: &Contraction, tile: Tile) {
        let RegisterTile { rows, columns } = tile.size;
        let lane = self.algebra.lane(columns);
        let (batch, column) = (self.algebra.index_at(tile.batch, &c.batch), self.algebra.add(tile.column, lane));
        let column = self.algebra.index_at(column, &c.columns);
        let row = |this: &mut Self, offset: Expr| {
            let row = this.algebra.add(tile.row, offset);
            this.algebra.index_at(row, &c.rows)
        };
        let offsets: Index = (0..rows).map(|i| self.algebra.constant(i as i64)).collect();
        let row_indices: Vec<Index> = offsets.into_iter().map(|i| row(self, i)).collect();

        let sums = if c.is_along_depth {
            self.sums_along_depth(c, &batch, &row_indices)
        } else {
            self.sums_along_columns(c, tile, &batch, &row_indices, &column)
        };
        let registers = rows * sums[0].registers();

        let finish = |this: &mut Self, row: &[Expr], sum: Pack| {
            let position = this.result_position(c.dot.result(), [&batch[..], row, &column].concat().into());
            this.product = Some(sum);
            this.scoped(|this| this.store_results(c.results, position));
        };
        if rows == 1 || c.epilogue * registers <= UNROLLED_EPILOGUE {
            return row_indices.iter().zip(sums).for_each(|(row, sum)| finish(self, row, sum));
        }
        for (i, sum) in sums.iter().enumerate() {
            let sum = self.e.splat(sum, columns);
            self.e.store(&sum, c.spill.plus((i * columns * c.element.bytes()) as i64));
        }
        self.count_to(rows, &mut |this, i| {
            let (offset, row) = (this.algebra.linear(0, [(i, columns as i64), (lane, 1)]), row(this, i));
            let sum = this.load(c.spill, c.element, offset, Access::Ordered);
            finish(this, &row, sum);
        });
    }

    /// Follows an element of the dot through the epilogue's reshapes and transposes, to its position in the result.
    fn result_position(&mut self, mut value: Value, mut index: Index) -> Expr {
        let function = self.function;
        for instruction in function.instructions() {
            if instruction.operands.contains(&value) {
                let (from, to) = (&function.ty(value).shape, &function.ty(instruction.result()).shape);
                index = match &instruction.op {
                    Op::Transpose(permutation) => permutation.iter().map(|&d| index[d]).collect(),
                    _ => self.algebra.reshaped(&index, from, to),
                };
                value = instruction.result();
            }
        }
        self.algebra.position(&index, &function.ty(value).shape)
    }
}
