//! Running sums and products, in linear time and in the order of the elements.
//!
//! Lanes are independent runs. Where the runs are rows, a square of them is transposed in registers and back.

use hlolift_frontend::{ArrayType, BinaryOp};

use super::elements::Elements;
use crate::emit::{Access, Address, Pack};
use crate::index::{Axis, Nest, Role};

pub struct Cumulative<'c> {
    pub op: BinaryOp,
    pub dimension: usize,
    pub reverse: bool,
    pub ty: &'c ArrayType,
}

impl Elements<'_> {
    /// Returns the number of tasks.
    pub(super) fn cumulative(&mut self, c: &Cumulative, from: Address, to: Address, is_parallel: bool) -> usize {
        let (element, length, inner) = (c.ty.element, c.ty.shape[c.dimension], c.ty.strides()[c.dimension]);
        let (outer, width) = (c.ty.count() / (length * inner), self.e.lanes_per_register(element));
        let axes = match inner {
            1 => vec![Axis::new(outer, length, Role::Lanes, width, &[])],
            _ => vec![
                Axis::new(outer, length * inner, Role::Copies, 1, &[]),
                Axis::new(inner, 1, Role::Lanes, 4 * width, &[]),
            ],
        };
        let nest = Nest { axes, cycles: c.ty.count() as f64 / 2.0 };
        let (tasks, share) = if is_parallel { self.share(&nest) } else { (1, None) };
        // As in a reduction, a sum starts from +0.
        let neutral = if c.op == BinaryOp::Add { 0 } else { c.op.identity(element).expect("a core type") };
        self.walk(&nest, share, &mut Vec::new(), &mut |this, runs, _| {
            let neutral = this.e.constant(element, neutral);
            let block = if inner == 1 && runs.lanes > 1 { width } else { 1 };
            let along = Nest { axes: vec![Axis::new(length, 1, Role::Lanes, block, &[])], cycles: 0.0 };
            let lane = this.algebra.lane(runs.lanes);
            let first_run =
                this.algebra.linear(0, [(runs.position, 1), (lane, if inner == 1 { -(length as i64) } else { -1 })]);
            let mut total = vec![this.e.splat(&neutral, runs.lanes)];
            this.walk(&along, None, &mut total, &mut |this, steps, total| {
                let (lane, count) = (this.algebra.lane(steps.lanes), steps.lanes as i64);
                let done = this.algebra.linear(0, [(steps.position, 1), (lane, -1)]);
                let first = if c.reverse { this.algebra.linear(length as i64 - count, [(done, -1)]) } else { done };
                let offset = this.algebra.linear(0, [(first_run, 1), (first, inner as i64)]);
                let [from, to] = [from, to].map(|base| this.address(base, element, offset));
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
