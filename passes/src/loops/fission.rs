//! Takes costly work that no later trip waits for out of a counted loop, and does it for all trips at once: before the
//! loop if it needs only the loop's inputs, and after it if only an output needs it. Elementary functions of short
//! arrays then fill whole vectors, and products with a large matrix read it once.
//!
//! In `for i: s = f(s, log(x[i])); y[i] = sin(s)`, the logarithms go before the loop and the sines after.

use hlolift_frontend::{ArrayType, Body, Builder, ElementType, Function, Instruction, Op, Term, Terms, Value, pick};

use super::batch::{self, Batched, behind};
use super::counted::{Counter, counter};
use super::unchanged;
use crate::cost::element_cost;
use crate::machine::Core;
use crate::rewrite::{Usage, map_functions, rebuild};

const FEWEST_TRIPS: usize = 16;
/// Longer arrays fill most of a vector as they are.
const LONGEST: usize = 4;
/// What a trip must save for each array that passes through memory: an elementary function.
const LEAST_COST: usize = 20;
/// A matrix that meets more rows in each trip is read little anyway.
const MOST_ROWS: usize = 4;
/// The most that the stacks may take of the arena.
const MOST_BYTES: usize = 1 << 20;

/// What a value of the body depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Nothing,
    Counter,
    State,
}

/// An array of the state whose row `i` trip `i` writes, and which the loop never reads.
struct Output {
    position: usize,
    row: Value,
}

struct Fission<'f> {
    body: &'f Function,
    core: &'f Core,
    counter: Counter,
    sources: Vec<Source>,
    /// Values that are computed before the loop.
    early: Vec<Value>,
    /// Outputs that are computed after it, and the values that the loop keeps for that.
    late: Vec<Output>,
    kept: Vec<Value>,
}

pub fn split_loops(root: &Body, core: &Core) -> Body {
    map_functions(root, |function, usage| {
        rebuild(function, |builder, instruction, operands| {
            let Op::While { condition, body } = &instruction.op else { return None };
            let counter = counter(condition, body, operands)
                .filter(|_| usage == Usage::Control && !instruction.op.has_effects())?;
            let fission = Fission::new(body, counter, core)?;
            Some(fission.build(builder, condition, operands))
        })
    })
}

impl<'f> Fission<'f> {
    fn new(body: &'f Function, counter: Counter, core: &'f Core) -> Option<Self> {
        let trips = usize::try_from(counter.trips).ok().filter(|trips| (FEWEST_TRIPS..=MOST_BYTES).contains(trips))?;
        (*counter.range.start() == 0 && *counter.range.end() == counter.trips - 1 && counter.rises).then_some(())?;
        let mut this =
            Self { body, core, counter, sources: Vec::new(), early: Vec::new(), late: Vec::new(), kept: Vec::new() };
        this.sources = vec![Source::State; body.value_count()];
        for (i, (&parameter, fixed)) in body.parameters().iter().zip(unchanged(body)).enumerate() {
            if fixed || i == this.counter.position {
                this.sources[parameter.index()] = if fixed { Source::Nothing } else { Source::Counter };
            }
        }
        // The cost of the dearest chain that leads to each value.
        let mut costs = vec![0; body.value_count()];
        for instruction in body.instructions() {
            let source = instruction.operands.iter().map(|value| this.sources[value.index()]).max();
            if this.is_batchable(instruction) {
                let (result, source) = (instruction.result().index(), source.unwrap_or(Source::Nothing));
                if source == Source::Counter && body.ty(instruction.result()).bytes() > MOST_BYTES / trips {
                    continue;
                }
                let before = instruction.operands.iter().map(|value| costs[value.index()]).max().unwrap_or(0);
                this.sources[result] = source;
                costs[result] =
                    this.saving(instruction).filter(|_| source == Source::Counter).map_or(0, |own| before + own);
            }
        }
        let mut needed = this.choose_late();
        for instruction in body.instructions().iter().rev() {
            let is_early = |value: &Value| costs[value.index()] >= LEAST_COST;
            match instruction.results.iter().find(|value| needed[value.index()]) {
                Some(value) if is_early(value) => this.early.insert(0, *value),
                Some(_) => instruction.operands.iter().for_each(|value| needed[value.index()] = true),
                None => {}
            }
        }
        let bytes: usize = this.early.iter().chain(&this.kept).map(|&value| body.ty(value).bytes()).sum();
        (1..=MOST_BYTES / trips).contains(&bytes).then_some(this)
    }

    fn trips(&self) -> usize {
        self.counter.trips as usize
    }

    fn is_batchable(&self, instruction: &Instruction) -> bool {
        let varies: Vec<bool> =
            instruction.operands.iter().map(|v| self.sources[v.index()] != Source::Nothing).collect();
        let starts = if matches!(instruction.op, Op::DynamicSlice(_)) { &instruction.operands[1..] } else { &[] };
        batch::accepts(&instruction.op, &varies)
            && starts.iter().all(|&start| self.body.ty(start) == self.body.ty(starts[0]))
            && instruction.results.len() == 1
            && instruction.operands.iter().chain(&instruction.results).all(|&value| self.body.ty(value).count() > 0)
    }

    /// What a trip saves if a batchable instruction is done for all at once. `None` if that only takes more memory.
    fn saving(&self, instruction: &Instruction) -> Option<usize> {
        let varying = instruction.operands.iter().filter(|value| self.sources[value.index()] != Source::Nothing);
        if let (Op::Dot { dims, .. }, &[a, b]) = (&instruction.op, &instruction.operands[..]) {
            let (rows, matrix) = if self.sources[b.index()] == Source::Nothing { (a, b) } else { (b, a) };
            let depth: usize = pick(&self.body.ty(a).shape, &dims.lhs.contracting).iter().product();
            let gains = self.body.ty(matrix).bytes() >= self.core.l1 && self.body.ty(rows).count() <= MOST_ROWS * depth;
            return gains.then_some(self.body.ty(matrix).count());
        }
        let is_short = |value: &Value| self.body.ty(*value).count() <= LONGEST;
        varying.chain(&instruction.results).all(is_short).then(|| element_cost(&instruction.op))
    }

    fn output(&self, position: usize, uses: &[usize]) -> Option<Output> {
        let (body, array) = (self.body, self.body.parameters()[position]);
        let result = body.results()[position];
        let Instruction { op: Op::DynamicUpdateSlice, operands, .. } = body.producer(result)? else { return None };
        let (whole, row) = (&body.ty(array).shape, &body.ty(operands[1]).shape);
        let is_rows = whole.first() == Some(&self.trips()) && *row == behind(1, &whole[1..]);
        let is_own = operands[0] == array && uses[array.index()] == 1 && uses[result.index()] == 1;
        (is_rows && is_own && operands[2] == body.parameters()[self.counter.position])
            .then(|| Output { position, row: operands[1] })
    }

    /// Returns which values the loop still needs, as far as its results say.
    fn choose_late(&mut self) -> Vec<bool> {
        let (body, uses) = (self.body, self.body.use_counts());
        let outputs: Vec<Output> = (0..body.results().len()).filter_map(|i| self.output(i, &uses)).collect();
        let results = |except: &[Output]| {
            let mut needed = vec![false; body.value_count()];
            let others = (0..body.results().len()).filter(|&i| except.iter().all(|output| output.position != i));
            others.for_each(|i| needed[body.results()[i].index()] = true);
            needed
        };
        let (mut stays, mut wanted) = (results(&outputs), vec![false; body.value_count()]);
        outputs.iter().for_each(|output| wanted[output.row.index()] = true);
        // What saves something itself, and all that follows a product which does.
        let (mut follows_dot, mut movable) = (vec![false; body.value_count()], vec![false; body.value_count()]);
        for instruction in body.instructions().iter().filter(|instruction| self.is_batchable(instruction)) {
            let (result, saves) = (instruction.result().index(), self.saving(instruction).is_some());
            follows_dot[result] = saves && matches!(instruction.op, Op::Dot { .. })
                || instruction.operands.iter().any(|value| follows_dot[value.index()]);
            movable[result] = saves || follows_dot[result];
        }
        let (mut cost, mut moves) = (0, vec![false; body.value_count()]);
        for instruction in body.instructions().iter().rev() {
            let any = |marks: &[bool]| instruction.results.iter().any(|value| marks[value.index()]);
            let is_input = instruction.results.iter().all(|value| self.sources[value.index()] < Source::State);
            if any(&wanted) && (is_input || !any(&stays) && any(&movable)) {
                moves[instruction.result().index()] = true;
                cost += self.saving(instruction).filter(|_| !any(&stays)).unwrap_or(0);
                instruction.operands.iter().for_each(|value| wanted[value.index()] = true);
            }
            if any(&stays) || any(&wanted) && !any(&moves) {
                instruction.operands.iter().for_each(|value| stays[value.index()] = true);
            }
        }
        let is_kept = |&i: &usize| wanted[i] && !moves[i] && self.sources[i] == Source::State;
        let kept: Vec<Value> = (0..body.value_count()).filter(is_kept).map(Value::new).collect();
        // All trips' values of whatever moves may be in memory at once.
        let moved = (0..body.value_count()).filter(|&i| moves[i] && self.sources[i] != Source::Nothing).map(Value::new);
        let fits = moved.chain(kept.iter().copied()).all(|value| body.ty(value).bytes() <= MOST_BYTES / self.trips());
        if cost >= LEAST_COST * kept.len().max(1) && fits {
            (self.late, self.kept) = (outputs, kept);
        }
        let mut needed = results(&self.late);
        self.kept.iter().for_each(|value| needed[value.index()] = true);
        needed
    }

    /// Every value that follows from the loop's inputs and from these stacks of the kept values.
    fn batched<'b>(&self, builder: &'b Builder, state: &[Term<'b>], kept: &[Term<'b>]) -> Vec<Option<Batched<'b>>> {
        let mut values = vec![None; self.body.value_count()];
        for (&parameter, &term) in self.body.parameters().iter().zip(state) {
            values[parameter.index()] = match self.sources[parameter.index()] {
                Source::Nothing => Some(Batched::Same(term)),
                Source::Counter => Some(Batched::Stacked(builder.iota(term.element(), &[self.trips()], 0))),
                Source::State => None,
            };
        }
        self.kept.iter().zip(kept).for_each(|(value, &stack)| values[value.index()] = Some(Batched::Stacked(stack)));
        for instruction in self.body.instructions().iter().filter(|instruction| self.is_batchable(instruction)) {
            let operands: Option<Vec<_>> = instruction.operands.iter().map(|value| values[value.index()]).collect();
            if let Some(operands) = operands.filter(|_| values[instruction.result().index()].is_none()) {
                builder.locate(&instruction.location);
                let rows = self.rows(instruction, operands.first());
                values[instruction.result().index()] =
                    rows.or_else(|| Some(batch::apply(builder, &instruction.op, &operands, self.trips())));
            }
        }
        values
    }

    /// Row `i` of an array for each trip `i` is that array.
    fn rows<'b>(&self, instruction: &Instruction, array: Option<&Batched<'b>>) -> Option<Batched<'b>> {
        let (Op::DynamicSlice(sizes), &Batched::Same(array)) = (&instruction.op, array?) else { return None };
        let is_counted = instruction.operands.get(1) == Some(&self.body.parameters()[self.counter.position]);
        (is_counted && sizes[0] == 1 && array.shape() == behind(self.trips(), &sizes[1..]))
            .then(|| Batched::Stacked(array.reshape(&behind(self.trips(), sizes))))
    }

    fn build<'b>(&self, builder: &'b Builder, condition: &Body, state: &[Term<'b>]) -> Terms<'b> {
        let (body, count, location) = (self.body, state.len(), builder.location());
        let stack = |values: &[Option<Batched<'b>>], value: Value| {
            values[value.index()].expect("it is batchable").stacked(self.trips())
        };
        let before = self.batched(builder, state, &[]);
        let room = |&value: &Value| {
            builder.zeros(&ArrayType::new(body.ty(value).element, &behind(self.trips(), &body.ty(value).shape)))
        };
        let early = self.early.iter().map(|&value| stack(&before, value));
        let initial: Vec<Term> = state.iter().copied().chain(early).chain(self.kept.iter().map(room)).collect();
        let types: Vec<_> = initial.iter().map(|term| term.ty()).collect();
        let condition = Builder::function(condition.name(), &types, |b, x| b.inline(condition, &x[..count]).to_vec());
        let trip = Builder::function(body.name(), &types, |b, x| self.trip(b, x));
        builder.locate(&location);
        let mut last = builder.push(Op::While { condition, body: trip }, &initial);
        let after = self.batched(builder, state, &last[count + self.early.len()..]);
        last.truncate(count);
        for output in &self.late {
            last[output.position] = stack(&after, output.row).reshape(&state[output.position].shape());
        }
        last
    }

    /// The new body. Its parameters are the old state, the stacks of the early values, and those of the kept.
    fn trip<'b>(&self, builder: &'b Builder, x: &[Term<'b>]) -> Vec<Term<'b>> {
        let (state, stacks) = x.split_at(self.body.parameters().len());
        let (early, kept) = stacks.split_at(self.early.len());
        let starts = |stack: Term<'b>| {
            let mut starts = vec![builder.scalar(ElementType::S64, 0.0); stack.rank()];
            starts[0] = state[self.counter.position].convert(ElementType::S64);
            starts
        };
        let mut values = vec![None; self.body.value_count()];
        self.body.parameters().iter().zip(state).for_each(|(parameter, &term)| values[parameter.index()] = Some(term));
        let mut next = builder.rebuild(self.body, state, |instruction, operands| {
            let results = match instruction.results.first().and_then(|value| self.early.binary_search(value).ok()) {
                Some(i) => {
                    let shape = &self.body.ty(self.early[i]).shape;
                    [early[i].dynamic_slice(&starts(early[i]), &behind(1, shape)).reshape(shape)][..].into()
                }
                None => builder.push(instruction.op.clone(), operands),
            };
            instruction.results.iter().zip(&results).for_each(|(old, &new)| values[old.index()] = Some(new));
            results
        });
        self.late.iter().for_each(|output| next[output.position] = state[output.position]);
        let keep = |(value, &stack): (&Value, &Term<'b>)| {
            let value: Term = values[value.index()].expect("the body has it");
            stack.dynamic_update_slice(value.reshape(&behind(1, &value.shape())), &starts(stack))
        };
        next.iter().chain(early).copied().chain(self.kept.iter().zip(kept).map(keep)).collect()
    }
}
