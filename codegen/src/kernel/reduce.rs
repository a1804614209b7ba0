//! A reduction at one point of a kernel, in the form that its plan gives.

use hlolift_frontend::{BinaryOp, Body, Comparison, Dims, Idiom, Instruction, Op, Value, pick};

use super::bodies::apply;
use super::elements::Elements;
use super::loops::{for_each_copy, jammed, walk};
use super::memory::Source;
use crate::emit::{Carried, Emitter, Likelihood, Pack};
use crate::index::{Atom, Expr, Index, unreduced};
use crate::schedule::{Across, LoopKind, Nest, Order, ReduceForm, Terms, reduction_order};

/// A pack for each of the reduction's arrays.
type Totals = Vec<Pack>;

struct Reduction<'r> {
    result: Value,
    inputs: &'r [Value],
    /// Rising, with their sizes.
    dimensions: Dims,
    sizes: Dims,
    body: &'r Body,
    order: Order,
    index: &'r [Expr],
    initial: Totals,
    /// What changes no total.
    neutral: Totals,
}

pub fn emit(x: &mut Elements, instruction: &Instruction, dimensions: &[usize], body: &Body, index: &[Expr]) -> Totals {
    let (inputs, initial) = instruction.operands.split_at(instruction.results.len());
    let mut dimensions = Dims::from(dimensions);
    dimensions.sort_unstable();
    let (sizes, order) = (pick(&x.function.ty(inputs[0]).shape, &dimensions), reduction_order(body));
    let initial: Totals = initial.iter().map(|&value| x.value(value, &[])).collect();
    let neutral = match order {
        Order::Operation(op) => {
            vec![x.e.constant(initial[0].element, op.identity(initial[0].element).expect("a core type"))]
        }
        Order::Selection | Order::Fixed => initial.clone(),
    };
    let reduction =
        Reduction { result: instruction.result(), inputs, dimensions, sizes, body, order, index, initial, neutral };
    let lanes = index.iter().find_map(|&i| x.algebra.lanes(i)).unwrap_or(1);
    let (plan, counter) = (x.plan, x.jam.as_ref().map(|jam| jam.counter));
    if plan.reductions.first().is_none_or(|plan| plan.result != reduction.result) {
        return reduction.across(x, &Across::unrolled(order, reduction.count(), lanes), lanes, None).remove(0);
    }
    let own = plan.reductions.iter().find(|plan| (plan.lanes, plan.copies) == (lanes, copies(x, counter)));
    match &own.expect("the schedule has a plan for each kind of point").form {
        ReduceForm::Across(across) => reduction.for_all_copies(x, |x| reduction.across(x, across, lanes, counter)),
        ReduceForm::Along { nest, in_order } => {
            let total = reduction.for_all_copies(x, |x| reduction.along(x, nest, counter));
            let total = reduction.combine(x.e, &reduction.initial, &total);
            match in_order {
                Some(in_order) => reduction.unless_nan(x, total, in_order),
                None => total,
            }
        }
    }
}

fn copies(x: &Elements, counter: Option<Atom>) -> usize {
    counter.map_or(1, |counter| x.algebra.max(counter) as usize + 1)
}

fn for_each_if_any<'a>(x: &mut Elements<'a>, counter: Option<Atom>, mut body: impl FnMut(&mut Elements<'a>, usize)) {
    match counter {
        Some(counter) => for_each_copy(x, counter, body),
        None => body(x, 0),
    }
}

impl Reduction<'_> {
    fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The first of some jammed copies reduces for all of them.
    fn for_all_copies(&self, x: &mut Elements, reduce: impl FnOnce(&mut Elements) -> Vec<Totals>) -> Totals {
        let Some(jam) = &x.jam else { return reduce(x).remove(0) };
        let (key, copy) = ((self.result, Index::from(self.index)), x.e.known(x.words[&jam.counter]));
        if let Some(all) = jam.shared.get(&key) {
            return all[copy.expect("it counts copies") as usize].clone();
        }
        assert_eq!(copy, Some(0), "the first copy reduces");
        let all = reduce(x);
        x.jam.as_mut().expect("the copies go on").shared.entry(key).or_insert(all)[0].clone()
    }

    /// The total, or if that holds a NaN the one that the terms give in order.
    fn unless_nan(&self, x: &mut Elements, total: Totals, in_order: &Across) -> Totals {
        let has_nan = total.iter().filter(|pack| pack.element.is_float()).fold(x.e.word(0), |others, pack| {
            let is_nan = x.e.compare(Comparison::Ne, pack, pack);
            let is_nan = x.e.to_word(&is_nan);
            x.e.or(others, is_nan)
        });
        let mut branch = x.e.begin_if(has_nan, Likelihood::Cold);
        let again = x.scoped(|x| self.across(x, in_order, 1, None).remove(0));
        x.e.begin_else(&mut branch, &Carried::packs(again));
        x.e.end_if(branch, &Carried::packs(total)).packs
    }

    /// One reduction in each lane, for each value of `counter`.
    fn across(&self, x: &mut Elements, plan: &Across, lanes: usize, counter: Option<Atom>) -> Vec<Totals> {
        let arrays = self.inputs.len();
        let starts = self.initial.iter().chain((1..plan.chains).flat_map(|_| &self.neutral));
        let one_copy: Vec<Pack> = starts.map(|pack| x.e.splat(pack, lanes.max(pack.lanes))).collect();
        let (each, mut carried) = (one_copy.len(), vec![one_copy; copies(x, counter)].concat());
        let step = |x: &mut Elements, position: Expr, turn: usize, carried: &mut [Pack]| {
            for_each_if_any(x, counter, |x, copy| {
                self.accumulate(x, position, &mut carried[copy * each + turn % plan.chains * arrays..][..arrays]);
            });
        };
        match &plan.terms {
            Terms::Loops(nest) => {
                walk(x, nest, None, &mut carried, &mut |x, point, carried| {
                    step(x, point.position, point.copy, carried)
                });
            }
            // Rows that an earlier kernel has left in registers are not loaded at all.
            Terms::Transposed if x.sources.iter().all(|source| matches!(source, Source::Memory(..))) => {
                let position = x.algebra.variable(self.count());
                jammed(x, position, true, |x, turn| step(x, position, turn, &mut carried));
            }
            Terms::Unrolled | Terms::Transposed => {
                for turn in 0..self.count() {
                    let position = x.algebra.constant(turn as i64);
                    step(x, position, turn, &mut carried);
                }
            }
        }
        carried
            .chunks(each)
            .map(|chains| self.combine_all(x.e, chains.chunks(arrays).map(<[Pack]>::to_vec).collect()))
            .collect()
    }

    /// Keeps one set of accumulators for each length of vector that the nest has, and each value of `counter`.
    fn along(&self, x: &mut Elements, nest: &Nest, counter: Option<Atom>) -> Vec<Totals> {
        let (lengths, arrays) = (nest.steps(&[LoopKind::Vector]), self.inputs.len());
        let pairs = lengths.iter().flat_map(|&lanes| self.neutral.iter().map(move |pack| (pack, lanes)));
        let one_copy: Vec<Pack> = pairs.map(|(pack, lanes)| x.e.splat(pack, lanes)).collect();
        let (each, mut carried) = (one_copy.len(), vec![one_copy; copies(x, counter)].concat());
        walk(x, nest, None, &mut carried, &mut |x, point, carried| {
            let set = lengths.iter().position(|&lanes| lanes == point.lanes).expect("every length has a set");
            for_each_if_any(x, counter, |x, copy| {
                self.accumulate(x, point.position, &mut carried[copy * each + set * arrays..][..arrays]);
            });
        });
        let total = |carried: &[Pack]| {
            let sets = carried.chunks(arrays).zip(&lengths).map(|(set, &lanes)| (lanes, set.to_vec())).collect();
            self.fold_lanes(x.e, sets)
        };
        carried.chunks(each).map(total).collect()
    }

    /// Combines all lanes of some sets of packs, each given with its lanes, by halving the longest until it meets another
    /// of its length.
    fn fold_lanes(&self, e: &mut Emitter, mut sets: Vec<(usize, Totals)>) -> Totals {
        loop {
            sets.sort_by_key(|&(lanes, _)| lanes);
            let (lanes, set) = sets.pop().expect("there is a set");
            if let Some((_, other)) = sets.last_mut().filter(|(other, _)| *other == lanes) {
                *other = self.combine(e, other, &set);
            } else if lanes == 1 {
                return set;
            } else if let (Order::Operation(op), [pack], []) = (self.order, &set[..], &sets[..])
                && (pack.lanes, pack.registers()) == (lanes.next_power_of_two(), 1)
            {
                return vec![e.fold_lanes(op, pack)];
            } else {
                let half = lanes.next_power_of_two() / 2;
                for (start, count) in [(0, half), (half, lanes - half)] {
                    let part = |pack: &Pack| if pack.is_uniform() { pack.clone() } else { e.slice(pack, start, count) };
                    sets.push((count, set.iter().map(part).collect()));
                }
            }
        }
    }

    fn combine_all(&self, e: &mut Emitter, mut sets: Vec<Totals>) -> Totals {
        while sets.len() > 1 {
            let pair = |pair: &[Totals]| if let [a, b] = pair { self.combine(e, a, b) } else { pair[0].clone() };
            sets = sets.chunks(2).map(pair).collect();
        }
        sets.remove(0)
    }

    fn combine(&self, e: &mut Emitter, a: &[Pack], b: &[Pack]) -> Totals {
        match self.order {
            Order::Operation(op) => vec![e.binary(op, &a[0], &b[0])],
            Order::Selection | Order::Fixed => apply(e, self.body, &[a, b].concat()),
        }
    }

    /// Takes in the terms at a position among the reduced ones.
    fn accumulate(&self, x: &mut Elements, position: Expr, accumulators: &mut [Pack]) {
        let reduced = x.algebra.index_at(position, &self.sizes);
        let (index, function) = (unreduced(self.index, &self.dimensions, &reduced), x.function);
        if let Some(Instruction { op: Op::Idiom(Idiom::Term), operands, .. }) = function.producer(self.inputs[0]) {
            debug_assert_eq!(self.order, Order::Operation(BinaryOp::Add), "a term is of a sum");
            let [a, b] = [0, 1].map(|side| x.value(operands[side], &index));
            accumulators[0] = x.e.multiply_add(&a, &b, &accumulators[0]);
        } else {
            let terms: Totals = self.inputs.iter().map(|&input| x.value(input, &index)).collect();
            let combined = self.combine(x.e, accumulators, &terms);
            accumulators.clone_from_slice(&combined);
        }
    }
}
