//! Running sums and products, in linear time.
//!
//! Lanes are independent runs. Where the runs are rows, a square of them is transposed in registers and back. Rows that
//! are too few for that are each taken a vector at a time.

use hlolift_frontend::{ArrayType, BinaryOp};

use super::elements::Elements;
use crate::emit::{Access, Address, Emitter, Pack};
use crate::index::{Axis, Nest, Role};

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
            let along = Nest { axes: vec![Axis::new(length, 1, Role::Lanes, block, &[])], ..Nest::default() };
            let lane = this.algebra.lane(runs.lanes);
            let first_run =
                this.algebra.linear(0, [(runs.position, 1), (lane, if inner == 1 { -(length as i64) } else { -1 })]);
            let mut total = vec![this.e.splat(&neutral, if is_along { width } else { runs.lanes })];
            this.walk(&along, None, &mut total, &mut |this, steps, total| {
                let (lane, count) = (this.algebra.lane(steps.lanes), steps.lanes as i64);
                let done = this.algebra.linear(0, [(steps.position, 1), (lane, -1)]);
                let first = if c.reverse { this.algebra.linear(length as i64 - count, [(done, -1)]) } else { done };
                let offset = this.algebra.linear(0, [(first_run, 1), (first, inner as i64)]);
                let [from, to] = [from, to].map(|base| this.address(base, element, offset));
                if is_along {
                    let terms = this.e.load(element, steps.lanes, from, Access::ReadOnly);
                    let totals = c.along_lanes(this.e, terms, &mut total[0]);
                    return this.e.store(&totals, to);
                }
                // A block is so many contiguous packs.
                let (packs, lanes) = if inner == 1 { (runs.lanes, steps.lanes) } else { (1, runs.lanes) };
                let at = |base: Address, i: usize| base.plus((i * length * element.bytes()) as i64);
                let loaded: Vec<Pack> =
                    (0..packs).map(|i| this.e.load(element, lanes, at(from, i), Access::ReadOnly)).collect();
                let mut columns = if inner == 1 { this.e.transpose(&loaded) } else { loaded };
                for i in 0..columns.len() {
                    let i = if c.reverse { columns.len() - 1 - i } else { i };
                    total[0] = this.e.binary(c.op, &total[0], &columns[i]);
                    columns[i] = total[0].clone();
                }
                let stored = if inner == 1 { this.e.transpose(&columns) } else { columns };
                stored.iter().enumerate().for_each(|(i, pack)| this.e.store(pack, at(to, i)));
            });
        });
        tasks
    }
}
