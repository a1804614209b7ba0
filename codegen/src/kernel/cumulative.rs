//! Running sums and products, in linear time.
//!
//! A long sum of floats goes in blocks. Each result is `base + total`, where `total` runs within the block. After a block
//! the base takes the total in, and the next total starts from what that addition rounded away. So the error does not
//! grow with the length, and the results still never fall where the terms are positive.

use hlolift_frontend::{BinaryOp, ElementType, Function, Op};
use hlolift_passes::plan::Kernel;

use super::elements::Elements;
use super::loops::{Point, for_blocks, repeat, walk};
use crate::emit::{Access, Address, Emitter, Pack};
use crate::index::Expr;
use crate::schedule::{CumulativeLoops, ElementPlan, Steps};

struct Scan {
    op: BinaryOp,
    reverse: bool,
    element: ElementType,
    /// The terms in a run, and how far apart they lie.
    length: usize,
    stride: usize,
    is_along: bool,
    from: Address,
    to: Address,
}

pub fn emit(e: &mut Emitter, kernel: &Kernel, loops: &CumulativeLoops, from: Address, to: Address) {
    let (&Op::Cumulative { op, dimension, reverse }, ty) = (&kernel.op, &kernel.operands[0]) else {
        unreachable!("the schedule is the kernel's")
    };
    let (length, stride) = (ty.shape[dimension], ty.strides()[dimension]);
    let scan = Scan { op, reverse, element: ty.element, length, stride, is_along: loops.is_along, from, to };
    let (nothing, plan) = (Function::default(), ElementPlan::default());
    walk(
        &mut Elements::dense(e, &nothing, Vec::new(), &plan),
        &loops.runs,
        loops.split,
        &mut Vec::new(),
        &mut |x, runs, _| {
            scan.runs(x, runs, if runs.lanes > 1 { loops.several } else { loops.single });
        },
    );
}

/// Moves a total into its base, and leaves in its place the error of that sum (Knuth's two-sum).
fn rebase(e: &mut Emitter, total: &mut Pack, base: &mut Pack) {
    let sum = e.binary(BinaryOp::Add, base, total);
    let error = e.formula([&*base, &*total, &sum], |[a, b, sum]| (a - (sum - (sum - a))) + (b - (sum - a)));
    // An infinite sum has no error to carry on.
    (*total, *base) = (e.formula([&error], |[error]| error.unless(!error.abs().lt(f64::INFINITY), 0.0)), sum);
}

impl Scan {
    /// The runs that start at one point.
    fn runs(&self, x: &mut Elements, runs: Point, Steps { terms, block }: Steps) {
        // As in a reduction, a sum starts from +0.
        let neutral = if self.op == BinaryOp::Add { 0 } else { self.op.identity(self.element).expect("a core type") };
        let neutral = x.e.constant(self.element, neutral);
        let (lane, apart) = (x.algebra.lane(runs.lanes), if self.stride == 1 { self.length } else { 1 });
        let first = Point { position: x.algebra.linear(0, [(runs.position, 1), (lane, -(apart as i64))]), ..runs };
        let start = x.e.splat(&neutral, if self.is_along { terms } else { runs.lanes });
        let (trips, mut totals) = (self.length / terms, vec![start; if block.is_some() { 2 } else { 1 }]);
        if trips > 0 {
            let all = x.e.word(0)..x.e.word(trips as i64);
            for_blocks(x, all, block.unwrap_or(trips), &mut totals, &mut |x, range, totals| {
                repeat(x, range, trips, totals, &mut |x, trip, totals| {
                    let done = x.algebra.linear(0, [(trip, terms as i64)]);
                    self.step(x, first, done, terms, totals);
                });
                if let [total, base] = &mut totals[..] {
                    rebase(x.e, total, base);
                }
            });
        }
        if self.length > trips * terms {
            let done = x.algebra.constant((trips * terms) as i64);
            self.step(x, first, done, self.length % terms, &mut totals);
        }
    }

    /// Takes in the next `count` terms of each run. `totals` has the total, and in a long sum its base.
    fn step(&self, x: &mut Elements, runs: Point, done: Expr, count: usize, totals: &mut [Pack]) {
        let (element, (total, base)) = (self.element, totals.split_first_mut().expect("there is a total"));
        let result = |e: &mut Emitter, total: &Pack| match base.first() {
            Some(base) if self.is_along => {
                let base = e.slice(base, 0, count);
                e.binary(self.op, &base, total)
            }
            Some(base) => e.binary(self.op, base, total),
            None => total.clone(),
        };
        let first = if self.reverse { x.algebra.linear((self.length - count) as i64, [(done, -1)]) } else { done };
        let offset = x.algebra.linear(0, [(runs.position, 1), (first, self.stride as i64)]);
        let [from, to] = [self.from, self.to].map(|base| x.address(base, element, offset));
        let e = &mut *x.e;
        if self.is_along {
            let terms = e.load(element, count, from, Access::ReadOnly);
            let totals = self.along_lanes(e, terms, total);
            let results = result(e, &totals);
            return e.store(&results, to);
        }
        // A step is so many contiguous packs.
        let are_rows = self.stride == 1;
        let (packs, lanes) = if are_rows { (runs.lanes, count) } else { (1, runs.lanes) };
        let at = |base: Address, i: usize| base.plus((i * self.length * element.bytes()) as i64);
        let loaded: Vec<Pack> = (0..packs).map(|i| e.load(element, lanes, at(from, i), Access::ReadOnly)).collect();
        let mut columns = if are_rows { e.transpose(&loaded) } else { loaded };
        for i in 0..columns.len() {
            let i = if self.reverse { columns.len() - 1 - i } else { i };
            *total = e.binary(self.op, total, &columns[i]);
            columns[i] = result(e, total);
        }
        let stored = if are_rows { e.transpose(&columns) } else { columns };
        stored.iter().enumerate().for_each(|(i, pack)| e.store(pack, at(to, i)));
    }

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
