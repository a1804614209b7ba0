//! Reductions. Where the result's index has lanes, each lane is a reduction of its own. Where it has none, and the
//! order is free, the lanes run along the reduced elements and are combined at the end.

use hlolift_frontend::{BinaryOp, Body, Comparison, Instruction, Op, Value, pick};
use hlolift_passes::machine::LONG_ROW;

use super::elements::{Elements, Mode, Source};
use super::loops::{Point, sequential};
use crate::emit::{Carried, Likelihood, Pack};
use crate::index::{
    Atom, Expr, Index, Nest, Order, Points, Role, UNROLLED, is_of_short_rows, reduction_order, unreduced,
};

/// How many independent registers hide the latency of an addition.
const CHAINS: usize = 4;
/// A core's own prefetcher follows one stream in a page, and about this many pages.
const FOLLOWED_ROWS: usize = 32;
/// The most terms in one running total of floats.
const LONGEST_RUN: usize = 256;

struct Reduction<'r> {
    inputs: &'r [Value],
    dimensions: &'r [usize],
    sizes: &'r [usize],
    body: &'r Body,
    order: Order,
    index: &'r [Expr],
    is_of_short_rows: bool,
    is_float_sum: bool,
}

impl Reduction<'_> {
    /// A nest whose terms take turns at this many chains, in blocks if they are a long sum of floats.
    fn blocked(&self, nest: Nest, chains: usize) -> Nest {
        if self.is_float_sum { nest.summed_in_blocks(LONGEST_RUN * chains) } else { nest }
    }
}

impl Elements<'_> {
    pub(super) fn reduce(
        &mut self,
        instruction: &Instruction,
        dimensions: &[usize],
        body: &Body,
        index: &[Expr],
    ) -> Vec<Pack> {
        let (inputs, initial) = instruction.operands.split_at(instruction.results.len());
        let mut dimensions = dimensions.to_vec();
        dimensions.sort_unstable();
        let sizes = pick(&self.function.ty(inputs[0]).shape, &dimensions);
        let order = reduction_order(body);
        let reduction = Reduction {
            inputs,
            dimensions: &dimensions,
            sizes: &sizes,
            body,
            order,
            index,
            is_of_short_rows: is_of_short_rows(self.function, instruction),
            is_float_sum: order == Order::Operation(BinaryOp::Add) && self.function.ty(inputs[0]).element.is_float(),
        };
        let initial: Vec<Pack> = initial.iter().map(|&value| self.value(value, &[])).collect();
        let neutral = match reduction.order {
            Order::Operation(op) => {
                vec![self.e.constant(initial[0].element, op.identity(initial[0].element).expect("a core type"))]
            }
            Order::Selection | Order::Fixed => initial.clone(),
        };
        let lanes = index.iter().find_map(|&x| self.algebra.lanes(x));
        let count: usize = sizes.iter().product();
        if lanes.is_some() || self.mode != Mode::Loops || reduction.order == Order::Fixed || count <= 4 {
            let each =
                |this: &mut Self, copy| this.reduce_each(&reduction, [&initial, &neutral], lanes.unwrap_or(1), copy);
            return if count <= 4 {
                each(self, None).remove(0)
            } else {
                self.abreast(instruction.result(), index, each)
            };
        }
        let total =
            self.abreast(instruction.result(), index, |this, copy| this.reduce_along(&reduction, &neutral, copy));
        let total = self.combine(&reduction, &initial, &total);
        if reduction.order != Order::Selection {
            return total;
        }
        let has_nan = total.iter().filter(|pack| pack.element.is_float()).fold(self.e.word(0), |others, pack| {
            let is_nan = self.e.compare(Comparison::Ne, pack, pack);
            let is_nan = self.e.to_word(&is_nan);
            self.e.or(others, is_nan)
        });
        let mut branch = self.e.begin_if(has_nan, Likelihood::Cold);
        let in_order = self.scoped(|this| this.reduce_each(&reduction, [&initial, &neutral], 1, None).remove(0));
        self.e.begin_else(&mut branch, &Carried::packs(in_order));
        self.e.end_if(branch, &Carried::packs(total)).packs
    }

    /// One reduction in each lane, for each value of `copy`.
    fn reduce_each(
        &mut self,
        reduction: &Reduction,
        [initial, neutral]: [&[Pack]; 2],
        lanes: usize,
        copy: Option<Atom>,
    ) -> Vec<Vec<Pack>> {
        let (inputs, sizes, count) = (reduction.inputs, reduction.sizes, reduction.sizes.iter().product::<usize>());
        let registers = lanes.div_ceil(self.e.lanes_per_register(initial[0].element)) * inputs.len();
        let copies = self.copies(copy);
        let chains = match reduction.order {
            Order::Operation(_) => (CHAINS / (registers * copies)).min(count / if lanes == 1 { 2 } else { 3 }).max(1),
            Order::Selection | Order::Fixed => 1,
        };
        let starts = initial.iter().chain((1..chains).flat_map(|_| neutral));
        let one_copy: Vec<Pack> = starts.map(|pack| self.e.splat(pack, lanes.max(pack.lanes))).collect();
        let (each, mut carried) = (one_copy.len(), vec![one_copy; copies].concat());
        let mut step = |this: &mut Self, point: Point, carried: &mut Vec<Pack>| {
            this.for_each_if_any(copy, |this, copy| {
                let chain = &mut carried[copy * each + point.copy % chains * inputs.len()..][..inputs.len()];
                this.accumulate(reduction, point.position, chain);
            });
        };
        if self.mode == Mode::Loops && count > UNROLLED {
            let (ty, last) = (self.function.ty(inputs[0]), reduction.dimensions[sizes.len() - 1]);
            let row_bytes = ty.shape[last + 1..].iter().product::<usize>() * ty.element.bytes();
            let is_unfollowed = lanes > 1 && count > FOLLOWED_ROWS && row_bytes >= LONG_ROW;
            let outer = std::mem::replace(&mut self.runs_down_strips, is_unfollowed);
            self.walk(&reduction.blocked(sequential(sizes, 8, chains), chains), None, &mut carried, &mut step);
            self.runs_down_strips = outer;
        } else if reduction.is_of_short_rows
            && lanes > 1
            && self.sources.iter().all(|source| matches!(source, Source::Memory(..)))
        {
            let position = self.algebra.variable(count);
            let counter = self.algebra.as_atom(position).expect("a row has several elements");
            let outer = self.squares.replace((counter, Default::default()));
            self.for_each_copy(counter, |this, copy| step(this, Point { position, lanes, copy }, &mut carried));
            self.squares = outer;
        } else {
            for copy in 0..count {
                let position = self.algebra.constant(copy as i64);
                step(self, Point { position, lanes, copy }, &mut carried);
            }
        }
        let total = |carried: &[Pack]| {
            self.combine_all(reduction, carried.chunks(inputs.len()).map(<[Pack]>::to_vec).collect())
        };
        carried.chunks(each).map(total).collect()
    }

    fn copies(&self, counter: Option<Atom>) -> usize {
        counter.map_or(1, |counter| self.algebra.max(counter) as usize + 1)
    }

    fn for_each_if_any(&mut self, counter: Option<Atom>, mut body: impl FnMut(&mut Self, usize)) {
        match counter {
            Some(counter) => self.for_each_copy(counter, body),
            None => body(self, 0),
        }
    }

    /// The first of some copies of a body reduces for all of them.
    fn abreast(
        &mut self,
        result: Value,
        index: &[Expr],
        reduce: impl Fn(&mut Self, Option<Atom>) -> Vec<Vec<Pack>>,
    ) -> Vec<Pack> {
        let Some((counter, mut totals)) = self.abreast.take() else { return reduce(self, None).remove(0) };
        let (key, copy) = ((result, Index::from(index)), self.e.known(self.words[&counter]));
        let total = match totals.get(&key) {
            Some(all) => all[copy.expect("it counts copies") as usize].clone(),
            None if copy == Some(0) => totals.entry(key).or_insert(reduce(self, Some(counter)))[0].clone(),
            None => reduce(self, None).remove(0),
        };
        self.abreast = Some((counter, totals));
        total
    }

    /// Keeps one set of accumulators for each length of vector that the nest has, and each value of `copy`.
    fn reduce_along(&mut self, reduction: &Reduction, neutral: &[Pack], copy: Option<Atom>) -> Vec<Vec<Pack>> {
        let copies = self.copies(copy);
        let nest = self.plan(
            reduction.sizes.iter().product(),
            Points::Reduced(neutral.len() * copies),
            &|survey, position| {
                let reduced = survey.algebra.index_at(position, reduction.sizes);
                let index = unreduced(reduction.index, reduction.dimensions, &reduced);
                reduction.inputs.iter().for_each(|&input| survey.read(input, index.clone()));
            },
        );
        let nest = reduction.blocked(nest, 1);
        let vector =
            nest.axes.iter().find(|axis| axis.role == Role::Lanes).expect("a reduction's nest has a vector axis");
        let mut lengths: Vec<usize> = vector.pieces.iter().map(|piece| piece.step).collect();
        lengths.sort_unstable();
        lengths.dedup();
        let pairs = lengths.iter().flat_map(|&lanes| neutral.iter().map(move |pack| (pack, lanes)));
        let one_copy: Vec<Pack> = pairs.map(|(pack, lanes)| self.e.splat(pack, lanes)).collect();
        let (each, mut carried) = (one_copy.len(), vec![one_copy; copies].concat());
        self.walk(&nest, None, &mut carried, &mut |this, point, carried| {
            let set = lengths.iter().position(|&lanes| lanes == point.lanes).expect("every length has a set");
            this.for_each_if_any(copy, |this, copy| {
                this.accumulate(
                    reduction,
                    point.position,
                    &mut carried[copy * each + set * neutral.len()..][..neutral.len()],
                );
            });
        });
        let total = |carried: &[Pack]| {
            let sets = carried.chunks(neutral.len()).zip(&lengths).map(|(set, &lanes)| (lanes, set.to_vec())).collect();
            self.across_lanes(reduction, sets)
        };
        carried.chunks(each).map(total).collect()
    }

    /// Combines all lanes of some sets of packs, by halving the longest until it meets another of its length.
    fn across_lanes(&mut self, reduction: &Reduction, mut sets: Vec<(usize, Vec<Pack>)>) -> Vec<Pack> {
        loop {
            sets.sort_by_key(|set| set.0);
            let (lanes, set) = sets.pop().expect("there is a set");
            if let Some(other) = sets.last_mut().filter(|other| other.0 == lanes) {
                other.1 = self.combine(reduction, &other.1, &set);
            } else if lanes == 1 {
                return set;
            } else if let (Order::Operation(op), [pack], []) = (reduction.order, &set[..], &sets[..])
                && (pack.lanes, pack.registers()) == (lanes.next_power_of_two(), 1)
            {
                return vec![self.e.fold_lanes(op, pack)];
            } else {
                let half = lanes.next_power_of_two() / 2;
                for (start, count) in [(0, half), (half, lanes - half)] {
                    let part =
                        |pack: &Pack| if pack.is_uniform() { pack.clone() } else { self.e.slice(pack, start, count) };
                    sets.push((count, set.iter().map(part).collect()));
                }
            }
        }
    }

    fn combine_all(&mut self, reduction: &Reduction, mut sets: Vec<Vec<Pack>>) -> Vec<Pack> {
        while sets.len() > 1 {
            let pair =
                |pair: &[Vec<Pack>]| if let [a, b] = pair { self.combine(reduction, a, b) } else { pair[0].clone() };
            sets = sets.chunks(2).map(pair).collect();
        }
        sets.remove(0)
    }

    fn combine(&mut self, reduction: &Reduction, a: &[Pack], b: &[Pack]) -> Vec<Pack> {
        match reduction.order {
            Order::Operation(op) => vec![self.e.binary(op, &a[0], &b[0])],
            Order::Selection | Order::Fixed => super::bodies::apply(self.e, reduction.body, &[a, b].concat()),
        }
    }

    /// Takes in the inputs' elements at a position among the reduced ones.
    fn accumulate(&mut self, reduction: &Reduction, position: Expr, accumulators: &mut [Pack]) {
        let reduced = self.algebra.index_at(position, reduction.sizes);
        let index: Index = unreduced(reduction.index, reduction.dimensions, &reduced);
        let function = self.function;
        if reduction.is_float_sum
            && let Some(Instruction { op: Op::Binary(BinaryOp::Multiply), operands, .. }) =
                function.producer(reduction.inputs[0])
        {
            let [a, b] = [0, 1].map(|side| self.value(operands[side], &index));
            accumulators[0] = self.e.multiply_add(&a, &b, &accumulators[0]);
        } else {
            let elements: Vec<Pack> = reduction.inputs.iter().map(|&input| self.value(input, &index)).collect();
            let combined = self.combine(reduction, accumulators, &elements);
            accumulators.clone_from_slice(&combined);
        }
    }
}
