//! One register tile of a contraction: its sums, and then the epilogue on them.

use hlolift_frontend::{BinaryOp, Op, Value};
use hlolift_passes::machine::RegisterTile;

use super::contraction::{Contraction, assembled, count};
use super::elements::Elements;
use super::groups::Group;
use super::loops::sequential;
use crate::emit::{Access, Cache, Pack, Word};
use crate::index::{Axis, Expr, Index, Nest, Role, STREAMS};

const LINE: usize = Cache::LINE;
const SHORTEST_STREAM: usize = 16 << 10;
/// An epilogue of more instructions for the whole tile becomes a loop over its rows.
const UNROLLED_EPILOGUE: usize = 100;
/// The most terms in one running total of floats.
const LONGEST_RUN: usize = 1024;

/// A tile's first row and column, and its size.
#[derive(Clone, Copy)]
pub struct Tile {
    pub batch: Expr,
    pub row: Expr,
    pub column: Expr,
    pub size: RegisterTile,
    /// Its number among the tiles of one panel, and how many of them run in a row.
    pub turn: (Word, usize),
    /// It is at the edge of so many whole tiles that its code had better be short.
    pub is_rare: bool,
}

impl Contraction<'_> {
    /// A nest over the depth, in blocks if that is a long sum of floats.
    fn blocked(&self, nest: Nest) -> Nest {
        if self.element.is_float() { nest.summed_in_blocks(LONGEST_RUN) } else { nest }
    }

    /// In how many parts to read a panel side by side, if it comes from memory for this one tile.
    fn streams(&self, tile: Tile) -> Option<usize> {
        let (depth, row_bytes) = (count(&self.depth), self.streamed_row?);
        let suits = |&streams: &usize| depth.is_multiple_of(streams) && depth / streams * row_bytes >= SHORTEST_STREAM;
        [STREAMS, 3, 5, 2].into_iter().find(suits).filter(|_| tile.turn.1 == 1 && self.depth.contains(&depth))
    }
}

impl Elements<'_> {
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
                (Nest { axes: axes.into(), ..Nest::default() }, Vec::new())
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
        self.walk(&c.blocked(nest), None, &mut sums, &mut |this, point, sums| {
            let mut depth = this.algebra.index_at(point.position, &c.depth);
            depth.extend(c.group.map(|_| this.algebra.constant(0)));
            if point.copy == 0 {
                this.ahead.clone_from(&ahead);
            }
            let factor = |this: &mut Self, operand: usize, index: Index| match c.group {
                None => this.value(c.dot.operands[operand], &index),
                Some(group) => this.groups(c.dot.operands[operand], index, group.size),
            };
            let right = factor(this, 1, assembled(&c.dims.rhs, batch, &depth, column));
            for (sum, row) in sums[point.copy % c.chains * rows.len()..].iter_mut().zip(rows) {
                let left = factor(this, 0, assembled(&c.dims.lhs, batch, &depth, row));
                *sum = match c.group {
                    None => this.e.multiply_add(&left, &right, sum),
                    Some(Group { size, is_exchanged }) => {
                        this.e.add_products(size, if is_exchanged { [&right, &left] } else { [&left, &right] }, sum)
                    }
                };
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
        self.walk(&c.blocked(nest), None, &mut sums, &mut |this, point, sums| {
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

    pub(super) fn tile(&mut self, c: &Contraction, tile: Tile) {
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
