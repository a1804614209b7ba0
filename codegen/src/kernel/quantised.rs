//! The microkernel for quantised weights: each word of codes is taken apart in registers, and each group's sums are scaled
//! and added to totals on the stack. With many rows, a panel is decoded once instead, for the plain microkernel.

use hlolift_frontend::ElementType::{F32, S8, S32, U8};
use hlolift_frontend::{BinaryOp, Code, Decoding, Quantised, QuantisedOperands, Value};
use hlolift_passes::machine::LINE;

use super::bodies;
use super::elements::Elements;
use super::loops::{for_trips, repeat, sum_blocks};
use super::microkernel::{Located, Product, Tile, joined_chains, locate};
use crate::emit::{Access, Address, Cache, Pack};
use crate::index::{Expr, Index};
use crate::schedule::{GroupLoops, Microkernel};

/// One group of one panel.
struct Group<'g> {
    product: &'g Product<'g>,
    format: &'g Quantised,
    operands: QuantisedOperands<'g, Value>,
    loops: &'g GroupLoops,
    /// Its batch, its panel and its own number.
    index: Index,
    lane: Expr,
}

fn add(x: &mut Elements, a: &Pack, b: &Pack) -> Pack {
    x.e.binary(BinaryOp::Add, a, b)
}

impl Product<'_> {
    fn group<'g>(&'g self, loops: &'g GroupLoops, index: Index, lane: Expr) -> Group<'g> {
        let format = self.matmul.rhs.quantised().expect("only quantised weights have groups");
        Group { product: self, format, operands: format.operands(self.operands), loops, index, lane }
    }

    /// Stores a panel's weights, with their scales, where the microkernel reads them.
    pub fn decode_panel(&self, x: &mut Elements, loops: &GroupLoops, batch: &[Expr], panel: Expr) {
        let (nr, stage) = (self.matmul.tile.nr, self.decoded.expect("it has room"));
        let (lane, all) = (x.algebra.lane(nr), x.e.word(0)..x.e.word(loops.groups.extent as i64));
        repeat(x, all, loops.groups.extent, &mut Vec::new(), &mut |x, number, _| {
            let group = self.group(loops, [batch, &[panel, number]].concat().into(), lane);
            let scale = group.column_scale(x);
            for_trips(x, &loops.steps, &mut Vec::new(), &mut |x, (start, steps), _| {
                group.prefetch(x, start, steps);
                for copy in 0..steps {
                    let step = x.algebra.shifted(start, copy as i64);
                    let weights = group.weights(x, step);
                    let scaled =
                        scale.iter().fold(weights, |weights, scale| x.e.binary(BinaryOp::Multiply, &weights, scale));
                    let offset = x.algebra.linear(0, [(number, (loops.steps.extent * nr) as i64), (step, nr as i64)]);
                    let (address, scaled) = (x.address(stage, F32, offset), x.e.splat(&scaled, nr));
                    x.e.store(&scaled, address);
                }
            });
        });
    }

    /// A pack of columns for each row.
    pub fn by_groups(&self, x: &mut Elements, microkernel: &Microkernel, loops: &GroupLoops, tile: &Tile) -> Vec<Pack> {
        let (element, nr, count) = (self.matmul.element, microkernel.tile.nr, loops.groups.extent);
        let (zero, lane) = (x.e.constant(element, 0), x.algebra.lane(nr));
        let pitch = (nr * element.bytes()).next_power_of_two();
        let slot = Address::from(x.e.stack_slot(pitch * tile.rows.len()));
        let place = |row: usize| slot.plus((row * pitch) as i64);
        let (mut totals, all) = (vec![x.e.splat(&zero, nr); tile.rows.len()], x.e.word(0)..x.e.word(count as i64));
        sum_blocks(x, all, &loops.groups.pieces[0].block_sizes(), &mut totals, &mut |x, block, totals| {
            totals.iter().enumerate().for_each(|(row, total)| x.e.store(total, place(row)));
            repeat(x, block, count, &mut Vec::new(), &mut |x, number, _| {
                let group = self.group(loops, [&tile.batch[..], &[tile.panel, number]].concat().into(), lane);
                let sums = group.sums(x, microkernel, tile);
                for (row, sum) in sums.into_iter().enumerate() {
                    let total = group.added(x, tile, row, sum, place(row), nr);
                    x.e.store(&total, place(row));
                }
            });
            *totals = (0..totals.len()).map(|row| x.e.load(element, nr, place(row), Access::Ordered)).collect();
        });
        totals
    }
}

impl Group<'_> {
    fn number(&self) -> Expr {
        self.index[self.index.len() - 1]
    }

    fn by_columns(&self, x: &mut Elements, array: Value) -> Pack {
        x.value(array, &[&self.index[..], &[self.lane]].concat())
    }

    fn column_scale(&self, x: &mut Elements) -> Option<Pack> {
        let stored = self.by_columns(x, self.operands.column_scale?);
        Some(x.e.convert(&stored, F32))
    }

    /// The word that holds a step's codes, for some columns.
    fn word(&self, x: &mut Elements, step: Expr, column: Expr) -> (Located, i64) {
        let (word, field) = x.algebra.divide(step, self.format.fields.steps() as i64);
        let index = [&self.index[..], &[word, column, x.algebra.constant(0)]].concat();
        (locate(x, self.operands.codes, index.into()), x.algebra.bounds(field).0)
    }

    /// Asks for as many bytes of later codes as these steps read.
    fn prefetch(&self, x: &mut Elements, start: Expr, steps: usize) {
        let (Some(distance), fields, first) = (self.loops.prefetch, self.format.fields, x.algebra.constant(0)) else {
            return;
        };
        let Located { base, offset, .. } = self.word(x, start, first).0;
        let (address, row) = (x.address(base, U8, offset), self.product.matmul.tile.nr * fields.word_bytes());
        for line in (0..steps.div_ceil(fields.steps()) * row).step_by(LINE) {
            x.e.prefetch(address.plus((distance + line) as i64), Cache::L1);
        }
    }

    /// The codes of one step as s32 or, with a `k_group`, in the parts of each lane.
    fn codes(&self, x: &mut Elements, step: Expr, is_signed: bool) -> Pack {
        let (fields, (Located { base, access, offset, .. }, field)) =
            (self.format.fields, self.word(x, step, self.lane));
        if fields.word_bytes() == 1 {
            let bytes = x.load(base, if is_signed { S8 } else { U8 }, offset, access);
            return x.e.convert(&bytes, S32);
        }
        let (offset, bits) = (x.algebra.divide(offset, 4).0, fields.bits as i64);
        let words = x.load(base, S32, offset, access);
        let mask =
            (0..fields.k_group).fold(0_i32, |mask, part| mask | ((1 << bits) - 1) << (part * 32 / fields.k_group));
        x.e.formula([&words], |[words]| match is_signed {
            true => (words << (32 - bits * (field + 1))).shift_right_signed(32 - bits),
            false if fields.k_group == 1 && bits * (field + 1) == 32 => words >> (bits * field),
            false => (words >> (bits * field)) & i64::from(mask),
        })
    }

    /// The weights of one step, before their scale.
    fn weights(&self, x: &mut Elements, step: Expr) -> Pack {
        let Some(Decoding { code, weight }) = &self.format.decoding else { return self.codes(x, step, false) };
        let mut arguments = vec![self.codes(x, step, *code == Code::Signed)];
        if let Code::Book(book) = code {
            let entries: Vec<u64> = (0..book.ty().count()).map(|i| book.bits(i)).collect();
            let book = x.e.constants(F32, &entries);
            arguments[0] = x.e.look_up(&book, &arguments[0]);
        }
        arguments.extend(self.operands.parameters.iter().map(|&parameter| self.by_columns(x, parameter)));
        bodies::apply(x.e, weight, &arguments).remove(0)
    }

    /// The group's sums for each row: in f32, or in s32 without their offsets.
    fn sums(&self, x: &mut Elements, microkernel: &Microkernel, tile: &Tile) -> Vec<Pack> {
        let (rows, k_group) = (tile.rows.len(), self.format.fields.k_group);
        let zero = x.e.constant(if k_group == 1 { F32 } else { S32 }, 0);
        let mut sums = vec![x.e.splat(&zero, microkernel.tile.nr); rows * microkernel.chains];
        for_trips(x, &self.loops.steps, &mut sums, &mut |x, (start, steps), sums| {
            self.prefetch(x, start, steps);
            let mut halves: Vec<Option<Pack>> = vec![None; rows];
            for copy in 0..steps {
                let step = x.algebra.shifted(start, copy as i64);
                let right = self.weights(x, step);
                for (i, row) in tile.rows.iter().enumerate() {
                    let left = self.product.left(x, &tile.batch, &[self.number(), step], row);
                    let sum = &mut sums[copy % microkernel.chains * rows + i];
                    if self.loops.sums_in_halves {
                        halves[i] = Some(x.e.add_products_in_halves([&right, &left], halves[i].as_ref()));
                    } else if k_group == 1 {
                        *sum = x.e.multiply_add(&left, &right, sum);
                    } else {
                        *sum = x.e.add_products(k_group, [&right, &left], sum);
                    }
                }
            }
            for (sum, halves) in sums.iter_mut().zip(halves.iter().flatten()) {
                let ones = x.e.constant(S32, 0x0001_0001);
                *sum = x.e.add_products(2, [halves, &ones], sum);
            }
        });
        joined_chains(x, sums, rows)
    }

    /// The total at `place`, with a row's sums scaled and added to it.
    fn added(&self, x: &mut Elements, tile: &Tile, row: usize, mut sum: Pack, place: Address, lanes: usize) -> Pack {
        let (element, index) =
            (self.product.matmul.element, [&tile.batch[..], &tile.rows[row], &[self.number()]].concat());
        if let Some(offsets) = self.operands.offsets {
            let offset = x.value(offsets, &index);
            sum = add(x, &sum, &offset);
        }
        let mut factors = vec![x.e.convert(&sum, element)];
        factors.extend(self.column_scale(x));
        factors.extend(self.operands.row_scale.map(|scale| x.value(scale, &index)));
        let last = factors.pop().expect("there are the sums");
        let others = factors.into_iter().reduce(|a, b| x.e.binary(BinaryOp::Multiply, &a, &b));
        let total = x.e.load(element, lanes, place, Access::Ordered);
        match others {
            Some(others) => x.e.multiply_add(&others, &last, &total),
            None => add(x, &last, &total),
        }
    }
}
