//! Emits a scheduled nest: its loops, its pieces, and each task's share of it.

use std::ops::Range;

use hlolift_frontend::{BinaryOp, Comparison, row_major_strides};

use super::elements::Elements;
use crate::emit::{Access, Address, Carried, Likelihood, Pack, Word};
use crate::index::{Atom, Axis, Expr, Nest, Piece, Points, Role, Survey, Width};

/// The fewest cycles worth waking other threads for, the fewest in one task, and the most tasks.
pub const PARALLEL_CYCLES: f64 = 10_000.0;
const TASK_CYCLES: f64 = 2_500.0;
const MOST_TASKS: usize = 256;

/// One point of a nest, or a vector of them.
#[derive(Clone, Copy)]
pub struct Point {
    /// Row-major.
    pub position: Expr,
    pub lanes: usize,
    /// Counts the unrolled copies within one trip of the innermost loop.
    pub copy: usize,
}

/// What a nest does at each point, to the packs that it carries along.
pub type Visit<'v, 'a> = dyn FnMut(&mut Elements<'a>, Point, &mut Vec<Pack>) + 'v;

/// What is done for a range of trips, to the packs that are carried along.
type VisitBlock<'v, 'a> = dyn FnMut(&mut Elements<'a>, Range<Word>, &mut Vec<Pack>) + 'v;

/// The positions along one axis that a call of the kernel covers: those steps that start in `first..end`.
#[derive(Clone, Copy)]
pub struct Share {
    axis: usize,
    first: Word,
    end: Word,
}

/// Plain loops in row-major order, with up to `unrolled` copies of the body in the innermost.
pub fn sequential(shape: &[usize], unrolled: usize, step: usize) -> Nest {
    let (mut axes, mut copies) = (Vec::new(), 1);
    for (&extent, stride) in shape.iter().zip(row_major_strides(shape)).rev().filter(|(extent, _)| **extent > 1) {
        let step = match extent.saturating_mul(copies) {
            all if all <= unrolled => extent,
            _ if copies == 1 => step,
            _ => 1,
        };
        copies = extent.saturating_mul(copies);
        axes.insert(0, Axis::new(extent, stride, Role::Copies, step, &[]));
    }
    Nest { axes, ..Nest::default() }
}

/// How many tasks are worth making of this much work.
pub fn task_count(cycles: f64) -> usize {
    if cycles < PARALLEL_CYCLES { 1 } else { ((cycles / TASK_CYCLES) as usize).min(MOST_TASKS) }
}

impl<'a> Elements<'a> {
    pub fn width(&self) -> Width {
        Width { bits: self.e.bits() as usize, registers: self.e.registers(), dense_lane_bits: self.dense_lane_bits }
    }

    pub fn plan(&mut self, count: usize, points: Points, body: &dyn Fn(&mut Survey, Expr)) -> Nest {
        let width = self.width();
        Nest::plan(&mut self.algebra, (self.function, &self.strides), width, (count, points), body)
    }

    /// Cuts a nest into tasks, of which the kernel's parameters name a range. Returns how many there are.
    pub fn share(&mut self, nest: &Nest) -> (usize, Option<Share>) {
        let wanted = task_count(nest.cycles);
        let step = |axis: &Axis| axis.pieces.iter().map(|piece| piece.step).max().unwrap_or(1);
        let steps = |&axis: &usize| nest.axes[axis].extent.div_ceil(step(&nest.axes[axis]));
        // Outer rows stay with one thread from kernel to kernel.
        let outermost = (0..nest.axes.len()).find(|axis| steps(axis) >= wanted.min(24));
        let Some(axis) = outermost.or_else(|| (0..nest.axes.len()).rev().max_by_key(steps)).filter(|_| wanted > 1)
        else {
            return (1, None);
        };
        let chunk = steps(&axis).div_ceil(wanted) * step(&nest.axes[axis]);
        let [first, end] = [1, 2].map(|i| self.e.mul_constant(self.e.parameter(i), chunk as i64));
        (nest.axes[axis].extent.div_ceil(chunk), Some(Share { axis, first, end }))
    }

    pub fn walk(&mut self, nest: &Nest, share: Option<Share>, carried: &mut Vec<Pack>, visit: &mut Visit<'_, 'a>) {
        let origin = Point { position: self.algebra.constant(0), lanes: 1, copy: 0 };
        self.walk_from(&nest.axes, share, origin, carried, visit);
    }

    fn walk_from(
        &mut self,
        axes: &[Axis],
        share: Option<Share>,
        point: Point,
        carried: &mut Vec<Pack>,
        visit: &mut Visit<'_, 'a>,
    ) {
        let Some((axis, inner)) = axes.split_first() else { return visit(self, point, carried) };
        let inner_share = share.and_then(|share| Some(Share { axis: share.axis.checked_sub(1)?, ..share }));
        for &piece in &axis.pieces {
            self.piece(piece, share.filter(|share| share.axis == 0), carried, &mut |this, start, carried| {
                let mut at = |this: &mut Self, offset: Expr, lanes: usize, copy: usize| {
                    let stride = axis.stride as i64;
                    let position = this.algebra.linear(0, [(point.position, 1), (start, stride), (offset, stride)]);
                    this.walk_from(inner, inner_share, Point { position, lanes, copy }, carried, visit);
                };
                match axis.role {
                    Role::Lanes => {
                        let lane = this.algebra.lane(piece.step);
                        this.interleaving(|this| at(this, lane, piece.step, point.copy));
                    }
                    // The copies are inside all further loops.
                    Role::Block if piece.step > 1 => {
                        let copy = this.algebra.variable(piece.step);
                        let position = this
                            .algebra
                            .linear(0, [(point.position, 1), (start, axis.stride as i64), (copy, axis.stride as i64)]);
                        let counter = this.algebra.as_atom(copy).expect("there are several copies");
                        this.walk_from(
                            inner,
                            inner_share,
                            Point { position, ..point },
                            carried,
                            &mut |this, point, carried| {
                                this.squares = Some((counter, Default::default()));
                                this.abreast = Some((counter, Default::default()));
                                this.for_each_copy(counter, |this, _| visit(this, point, carried));
                                (this.squares, this.abreast) = (None, None);
                            },
                        );
                    }
                    Role::Streams if piece.step > 1 => {
                        let passed = this.algebra.shifted(start, -(piece.start as i64));
                        let (trip, copy) =
                            (this.algebra.divide(passed, piece.step as i64).0, this.algebra.variable(piece.step));
                        let offset = this
                            .algebra
                            .linear(piece.start as i64, [(start, -1), (trip, 1), (copy, piece.trips as i64)]);
                        let counter = this.algebra.as_atom(copy).expect("there are several copies");
                        this.abreast = Some((counter, Default::default()));
                        this.for_each_copy(counter, |this, _| at(this, offset, point.lanes, point.copy));
                        this.abreast = None;
                    }
                    Role::Copies | Role::Block | Role::Streams => {
                        for copy in 0..piece.step {
                            let offset = this.algebra.constant(copy as i64);
                            at(this, offset, point.lanes, point.copy * piece.step + copy);
                        }
                    }
                }
            });
        }
    }

    /// Runs `body` for each value of a variable, which is then a known word. It is left at 0.
    pub(super) fn for_each_copy(&mut self, counter: Atom, mut body: impl FnMut(&mut Self, usize)) {
        for copy in 0..=self.algebra.max(counter) {
            let word = self.e.word(copy);
            self.words.insert(counter, word);
            self.scoped(|this| body(this, copy as usize));
        }
        let zero = self.e.word(0);
        self.words.insert(counter, zero);
    }

    /// Runs `body` with the first position of each step of a piece.
    fn piece(
        &mut self,
        piece: Piece,
        share: Option<Share>,
        carried: &mut Vec<Pack>,
        body: &mut dyn FnMut(&mut Self, Expr, &mut Vec<Pack>),
    ) {
        let Piece { start, step, trips, .. } = piece;
        let (mut first, mut end, mut guard) = (self.e.word(0), self.e.word(trips as i64), None);
        if let Some(share) = share {
            let [from, to] = [share.first, share.end].map(|bound| {
                let distance = self.e.add_constant(bound, step as i64 - 1 - start as i64);
                let distance = self.e.max(distance, first);
                self.e.div(distance, step as i64)
            });
            let to = self.e.min(to, end);
            let has_trips = self.e.compare_words(Comparison::Lt, from, to);
            guard = Some(self.e.begin_if(has_trips, Likelihood::Even));
            if trips > 1 {
                (first, end) = (from, to);
            }
        }
        self.sum_blocks(first..end, &piece.block_sizes(), carried, &mut |this, block, carried| {
            this.repeat(block, trips, carried, &mut |this, trip, carried| {
                let position = this.algebra.linear(start as i64, [(trip, step as i64)]);
                body(this, position, carried);
            });
        });
        if let Some(guard) = guard {
            self.e.end_if(guard, &Carried::default());
        }
    }

    /// Cuts a range that is not empty into blocks of this size, of which the last may be shorter.
    pub(super) fn for_blocks(
        &mut self,
        range: Range<Word>,
        size: usize,
        carried: &mut Vec<Pack>,
        body: &mut VisitBlock<'_, 'a>,
    ) {
        let (open, first, inside) =
            self.e.begin_loop(range.start, range.end, size as i64, &Carried::packs(std::mem::take(carried)));
        let (next, mut packs) = (self.e.add_constant(first, size as i64), inside.packs);
        let end = self.e.min(next, range.end);
        self.scoped(|this| body(this, first..end, &mut packs));
        *carried = self.e.end_loop(open, &Carried::packs(packs)).packs;
    }

    /// Has `body` add a range's terms to `sums`, in nested blocks of these sizes. The totals of the blocks so far wait on
    /// the stack, which leaves the registers to the innermost loop.
    fn sum_blocks(&mut self, range: Range<Word>, sizes: &[usize], sums: &mut Vec<Pack>, body: &mut VisitBlock<'_, 'a>) {
        let Some((&size, smaller)) = sizes.split_first() else { return body(self, range, sums) };
        let (element, lanes): (_, Vec<usize>) = (sums[0].element, sums.iter().map(|sum| sum.lanes).collect());
        let pitch = lanes.iter().fold(0, |most, &lanes| most.max(lanes * element.bytes())).next_power_of_two();
        let slot = Address::from(self.e.stack_slot(pitch * sums.len()));
        let place = |i: usize| slot.plus((i * pitch) as i64);
        let total = |this: &mut Self, i: usize| this.e.load(element, lanes[i], place(i), Access::Ordered);
        sums.iter().enumerate().for_each(|(i, sum)| self.e.store(sum, place(i)));
        self.for_blocks(range, size, &mut Vec::new(), &mut |this, block, _| {
            let zero = this.e.constant(element, BinaryOp::Add.identity(element).expect("a core type"));
            let mut partial = lanes.iter().map(|&lanes| this.e.splat(&zero, lanes)).collect();
            this.sum_blocks(block, smaller, &mut partial, body);
            for (i, partial) in partial.iter().enumerate() {
                let earlier = total(this, i);
                let sum = this.e.binary(BinaryOp::Add, &earlier, partial);
                this.e.store(&sum, place(i));
            }
        });
        *sums = (0..lanes.len()).map(|i| total(self, i)).collect();
    }

    /// A loop over a range that is not empty, and lies below `count`.
    pub fn repeat(
        &mut self,
        range: Range<Word>,
        count: usize,
        carried: &mut Vec<Pack>,
        body: &mut dyn FnMut(&mut Self, Expr, &mut Vec<Pack>),
    ) {
        let (open, counter, inside) =
            self.e.begin_loop(range.start, range.end, 1, &Carried::packs(std::mem::take(carried)));
        let (counter, mut packs) = (self.bind(counter, count), inside.packs);
        self.scoped(|this| body(this, counter, &mut packs));
        *carried = self.e.end_loop(open, &Carried::packs(packs)).packs;
    }

    /// A loop over `0..count` that carries nothing.
    pub fn count_to(&mut self, count: usize, body: &mut dyn FnMut(&mut Self, Expr)) {
        let range = self.e.word(0)..self.e.word(count as i64);
        self.repeat(range, count, &mut Vec::new(), &mut |this, counter, _| body(this, counter));
    }

    /// Runs `body` if a word is not 0.
    pub fn when(&mut self, condition: Word, likelihood: Likelihood, body: impl FnOnce(&mut Self)) {
        match self.e.known(condition) {
            Some(0) => {}
            Some(_) => body(self),
            None => {
                let branch = self.e.begin_if(condition, likelihood);
                self.scoped(body);
                self.e.end_if(branch, &Carried::default());
            }
        }
    }
}
