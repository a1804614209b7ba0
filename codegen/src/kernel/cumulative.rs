//! Running sums and products, in linear time.
//!
//! Lanes are independent runs. Where the runs are rows, a square of them is transposed in registers and back. Rows that
//! are too few for that are each taken a vector at a time.
//!
//! A long sum of floats goes in blocks. Each result is `base + total`, where `total` runs within the block. After a block
//! the base takes the total in, and the next total starts from what that addition rounded away. So the error does not
//! grow with the length, and the results still never fall where the terms are positive.

use hlolift_frontend::{ArrayType, BinaryOp};

use super::elements::Elements;
use crate::emit::{Access, Address, Emitter, Pack};
use crate::index::{Axis, Expr, Nest, Role};

/// The most terms in one running total of floats.
const LONGEST_RUN: usize = 256;

pub struct Cumulative<'c> {
    pub op: BinaryOp,
    pub dimension: usize,
    pub reverse: bool,
    pub ty: &'c ArrayType,
}

impl Cumulative<'_> {
    /// The running totals of a pack's lanes, which go on from `total`. That has the same in all its lanes, and is updated.
    ///
    /// In ever larger blocks, the second half takes the last total of the first (Sklansky, 1960). Unlike totals that
    /// overlap, these never fall where the terms are positive.
    fn along_lanes(&self, e: &mut Emitter, mut x: Pack, total: &mut Pack) -> Pack {
        let lanes = x.lanes;
        let turned = |lane: usize| if self.reverse { lanes - 1 - lane } else { lane };
        for half in (0..).map(|level| 1 << level).take_while(|&half| half < lanes) {
            let middle = |lane: usize| turned((turned(lane) / (2 * half) * 2 * half + half).min(lanes) - 1);
            let earlier = e.permute(&x, &(0..lanes).map(middle).collect::<Vec<_>>());
            let joined = e.binary(self.op, &earlier, &x);
            let source = |lane: usize| (if turned(lane) & half == 0 { &x } else { &joined }, lane);
            x = e.collect(&(0..lanes).map(source).collect::<Vec<_>>());
        }
        let (before, last) = (e.slice(total, 0, lanes), e.permute(&x, &vec![turned(lanes - 1); total.lanes]));
        *total = e.binary(self.op, total, &last);
        e.binary(self.op, &before, &x)
    }
}

/// Moves a total into its base, and leaves in its place the error of that sum (Knuth's two-sum).
fn rebase(e: &mut Emitter, total: &mut Pack, base: &mut Pack) {
    let sum = e.binary(BinaryOp::Add, base, total);
    let error = e.formula([&*base, &*total, &sum], |[a, b, sum]| (a - (sum - (sum - a))) + (b - (sum - a)));
    // An infinite sum has no error to carry on.
    (*total, *base) = (e.formula([&error], |[error]| error.unless(!error.abs().lt(f64::INFINITY), 0.0)), sum);
}

impl Elements<'_> {
    /// Returns the number of tasks.
    pub(super) fn cumulative(&mut self, c: &Cumulative, from: Address, to: Address, is_parallel: bool) -> usize {
        let (element, length, inner) = (c.ty.element, c.ty.shape[c.dimension], c.ty.strides()[c.dimension]);
        let (outer, width) = (c.ty.count() / (length * inner), self.e.lanes_per_register(element));
        let is_along = inner == 1 && length >= width && 2 * outer <= width;
        let axes = match inner {
            _ if is_along => vec![Axis::new(outer, length, Role::Copies, 1, &[])],
            1 => vec![Axis::new(outer, length, Role::Lanes, width, &[])],
            _ => vec![
                Axis::new(outer, length * inner, Role::Copies, 1, &[]),
                Axis::new(inner, 1, Role::Lanes, 4 * width, &[]),
            ],
        };
        let nest = Nest { axes, cycles: c.ty.count() as f64 / 2.0, prefetches: false };
        let (tasks, share) = if is_parallel { self.share(&nest) } else { (1, None) };
        // As in a reduction, a sum starts from +0.
        let neutral = if c.op == BinaryOp::Add { 0 } else { c.op.identity(element).expect("a core type") };
        self.walk(&nest, share, &mut Vec::new(), &mut |this, runs, _| {
            let neutral = this.e.constant(element, neutral);
            let block = if is_along || inner == 1 && runs.lanes > 1 { width } else { 1 };
            let lane = this.algebra.lane(runs.lanes);
            let first_run =
                this.algebra.linear(0, [(runs.position, 1), (lane, if inner == 1 { -(length as i64) } else { -1 })]);
            // Takes in the next `count` terms of each run. `totals` has the total, and in a long sum its base.
            let step = |this: &mut Self, done: Expr, count: usize, totals: &mut [Pack]| {
                let (total, base) = totals.split_first_mut().expect("there is a total");
                let result = |e: &mut Emitter, total: &Pack| match base.first() {
                    Some(base) if is_along => {
                        let base = e.slice(base, 0, count);
                        e.binary(c.op, &base, total)
                    }
                    Some(base) => e.binary(c.op, base, total),
                    None => total.clone(),
                };
                let first = if c.reverse { this.algebra.linear((length - count) as i64, [(done, -1)]) } else { done };
                let offset = this.algebra.linear(0, [(first_run, 1), (first, inner as i64)]);
                let [from, to] = [from, to].map(|base| this.address(base, element, offset));
                if is_along {
                    let terms = this.e.load(element, count, from, Access::ReadOnly);
                    let totals = c.along_lanes(this.e, terms, total);
                    let results = result(this.e, &totals);
                    return this.e.store(&results, to);
                }
                // A step is so many contiguous packs.
                let (packs, lanes) = if inner == 1 { (runs.lanes, count) } else { (1, runs.lanes) };
                let at = |base: Address, i: usize| base.plus((i * length * element.bytes()) as i64);
                let loaded: Vec<Pack> =
                    (0..packs).map(|i| this.e.load(element, lanes, at(from, i), Access::ReadOnly)).collect();
                let mut columns = if inner == 1 { this.e.transpose(&loaded) } else { loaded };
                for i in 0..columns.len() {
                    let i = if c.reverse { columns.len() - 1 - i } else { i };
                    *total = this.e.binary(c.op, total, &columns[i]);
                    columns[i] = result(this.e, total);
                }
                let stored = if inner == 1 { this.e.transpose(&columns) } else { columns };
                stored.iter().enumerate().for_each(|(i, pack)| this.e.store(pack, at(to, i)));
            };
            let (trips, longest) = (length / block, if is_along { LONGEST_RUN } else { LONGEST_RUN / block });
            let is_long = c.op == BinaryOp::Add && element.is_float() && trips > longest;
            let start = this.e.splat(&neutral, if is_along { width } else { runs.lanes });
            let mut totals = vec![start; if is_long { 2 } else { 1 }];
            if trips > 0 {
                let all = this.e.word(0)..this.e.word(trips as i64);
                this.for_blocks(all, if is_long { longest } else { trips }, &mut totals, &mut |this, range, totals| {
                    this.repeat(range, trips, totals, &mut |this, trip, totals| {
                        let done = this.algebra.linear(0, [(trip, block as i64)]);
                        step(this, done, block, totals);
                    });
                    if let [total, base] = &mut totals[..] {
                        rebase(this.e, total, base);
                    }
                });
            }
            if length > trips * block {
                let done = this.algebra.constant((trips * block) as i64);
                step(this, done, length % block, &mut totals);
            }
        });
        tasks
    }
}
