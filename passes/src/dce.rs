//! `dce` removes what no result or effect needs: instructions, and the parameters, results and carried values of calls,
//! branches and loops. The root keeps its signature.
//!
//! `while (i, x, y)` whose `y` nothing reads becomes `while (i, x)`.

use std::rc::Rc;

use hlolift_frontend::{Body, Builder, Instruction, Op, Term, Terms, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// Which entries of a list are needed.
type Mask = SmallVec<[bool; 16]>;

pub fn dce(root: &Body) -> Body {
    Pruner::default().whole(root)
}

#[derive(Default)]
struct Pruner {
    live: FxHashMap<(usize, Mask), Rc<Mask>>,
    pruned: FxHashMap<(usize, Mask, Mask), Body>,
}

fn of(values: &[Value], live: &[bool]) -> Mask {
    values.iter().map(|value| live[value.index()]).collect()
}

fn kept(values: &[Value], mask: &[bool]) -> impl Iterator<Item = Value> {
    values.iter().zip(mask).filter(|(_, keep)| **keep).map(|(value, _)| *value)
}

fn either(a: &[bool], b: &[bool]) -> Mask {
    a.iter().zip(b).map(|(a, b)| a | b).collect()
}

impl Pruner {
    /// The values of a function that these of its results need, or its effects.
    fn live_values(&mut self, body: &Body, results: &[bool]) -> Rc<Mask> {
        let key = (body.address(), results.into());
        if let Some(live) = self.live.get(&key) {
            return live.clone();
        }
        let mut live: Mask = smallvec![false; body.value_count()];
        kept(body.results(), results).for_each(|value| live[value.index()] = true);
        for instruction in body.instructions().iter().rev() {
            if instruction.op.has_effects() || instruction.results.iter().any(|value| live[value.index()]) {
                let needed = self.live_operands(instruction, &of(&instruction.results, &live));
                kept(&instruction.operands, &needed).for_each(|value| live[value.index()] = true);
            }
        }
        self.live.entry(key).or_insert(Rc::new(live)).clone()
    }

    fn live_parameters(&mut self, body: &Body, results: &[bool]) -> Mask {
        of(body.parameters(), &self.live_values(body, results))
    }

    fn live_operands(&mut self, instruction: &Instruction, results: &[bool]) -> Mask {
        match &instruction.op {
            Op::Call(callee) => self.live_parameters(callee, results),
            Op::Barrier => results.into(),
            Op::Case(branches) => {
                let none: Mask = smallvec![false; instruction.operands.len() - 1];
                let mut needed = branches.iter().fold(none, |all, b| either(&all, &self.live_parameters(b, results)));
                needed.insert(0, true);
                needed
            }
            Op::While { condition, body } => {
                let mut state = either(results, &self.live_parameters(condition, &[true]));
                loop {
                    let grown = either(&state, &self.live_parameters(body, &state));
                    if grown == state {
                        return state;
                    }
                    state = grown;
                }
            }
            _ => smallvec![true; instruction.operands.len()],
        }
    }

    fn whole(&mut self, body: &Body) -> Body {
        self.prune(body, &vec![true; body.parameters().len()], &vec![true; body.results().len()])
    }

    /// The function with just these parameters and results.
    fn prune(&mut self, body: &Body, parameters: &[bool], results: &[bool]) -> Body {
        let key = (body.address(), parameters.into(), results.into());
        if let Some(pruned) = self.pruned.get(&key) {
            return pruned.clone();
        }
        let (types, live) =
            (body.types(&kept(body.parameters(), parameters).collect::<Vec<_>>()), self.live_values(body, results));
        let is_needed_leaf =
            |i: &Instruction| i.results.len() == 1 && live[i.result().index()] && i.op.bodies().is_empty();
        let pruned =
            if !parameters.iter().chain(results).any(|keep| !keep) && body.instructions().iter().all(is_needed_leaf) {
                body.clone()
            } else if types.len() == parameters.len() {
                Builder::revise(body, |builder, x| self.copy_live(builder, body, &live, [parameters, results], x))
            } else {
                Builder::function(body.name(), &types, |builder, x| {
                    self.copy_live(builder, body, &live, [parameters, results], x)
                })
            };
        self.pruned.entry(key).or_insert(pruned).clone()
    }

    fn copy_live<'b>(
        &mut self,
        builder: &'b Builder,
        body: &Body,
        live: &[bool],
        [parameters, results]: [&[bool]; 2],
        arguments: &[Term<'b>],
    ) -> Vec<Term<'b>> {
        let mut new = vec![None; body.value_count()];
        kept(body.parameters(), parameters).zip(arguments).for_each(|(old, &term)| new[old.index()] = Some(term));
        for instruction in body.instructions() {
            let used = of(&instruction.results, live);
            if !used.contains(&true) && !instruction.op.has_effects() {
                continue;
            }
            let needed = self.live_operands(instruction, &used);
            let operands: Terms = kept(&instruction.operands, &needed).flat_map(|v| new[v.index()]).collect();
            builder.locate(&instruction.location);
            let (terms, remaining) = if instruction.op.bodies().is_empty() && instruction.op != Op::Barrier {
                (builder.copy(body, instruction, &operands), smallvec![true; used.len()])
            } else {
                let (op, remaining) = self.narrow(&instruction.op, &needed, used);
                (builder.push(op, &operands), remaining)
            };
            kept(&instruction.results, &remaining).zip(terms).for_each(|(old, term)| new[old.index()] = Some(term));
        }
        kept(body.results(), results).flat_map(|value| new[value.index()]).collect()
    }

    /// The operation for just these operands, and which of its results it still has.
    fn narrow(&mut self, op: &Op, operands: &[bool], results: Mask) -> (Op, Mask) {
        match op {
            Op::Call(callee) => (Op::Call(self.prune(callee, operands, &results)), results),
            Op::Barrier => (Op::Barrier, results),
            Op::Case(branches) => {
                (Op::Case(branches.iter().map(|b| self.prune(b, &operands[1..], &results)).collect()), results)
            }
            Op::While { condition, body } => {
                let (condition, body) =
                    (self.prune(condition, operands, &[true]), self.prune(body, operands, operands));
                (Op::While { condition, body }, operands.into())
            }
            _ => {
                let mut op = op.clone();
                op.bodies_mut().into_iter().for_each(|body| *body = self.whole(body));
                (op, smallvec![true; results.len()])
            }
        }
    }
}
