//! Plans a function, and under their conventions the functions that it holds.

use std::sync::Arc;

use hlolift_frontend::{Body, Instruction, Op, TileAxis, Value};
use rustc_hash::FxHashMap;

use super::arena::allocate;
use super::buffers::Buffers;
use super::facts::Facts;
use super::{Action, Convention, Passing, Place, Plan, Returning, SortScratch, Step, Tiles};
use crate::fusion::tile_body;
use crate::loops::unchanged;

#[derive(Default)]
pub struct Planner {
    /// By the address of the body, which each plan keeps alive.
    callees: FxHashMap<usize, Arc<Plan>>,
}

impl Planner {
    pub fn plan(&mut self, body: &Body, convention: &Convention) -> Plan {
        let facts = Facts::new(body, convention);
        let mut buffers = Buffers::new(&facts, convention);
        let mut steps = Vec::new();
        for (position, instruction) in body.instructions().iter().enumerate() {
            let (transfers, taken) = buffers.step(position);
            let (action, scratch_bytes) = self.action(&buffers, position, instruction, &taken);
            let (scratch, passes_registers) =
                (buffers.request(scratch_bytes, position), facts.passes_registers[position]);
            steps.push(Step { transfers, action, scratch, passes_registers });
        }
        let mut epilogue = buffers.epilogue(convention);

        let (offsets, arena_bytes) = allocate(&buffers.requests);
        let settle =
            |place: Place| if let Place::Arena(request) = place { Place::Arena(offsets[request]) } else { place };
        steps.iter_mut().for_each(|step| step.scratch = offsets[step.scratch]);
        for transfer in steps.iter_mut().flat_map(|step| &mut step.transfers).chain(&mut epilogue) {
            (transfer.from, transfer.to) = (settle(transfer.from), settle(transfer.to));
        }
        let places = (0..body.value_count()).map(|value| buffers.place(Value::new(value)).map(settle)).collect();
        Plan { body: body.clone(), places, steps, epilogue, arena_bytes }
    }

    /// What a step does, and the scratch that it takes. `taken` are the arrays that it overwrites.
    fn action(
        &mut self,
        buffers: &Buffers,
        position: usize,
        instruction: &Instruction,
        taken: &[usize],
    ) -> (Action, usize) {
        let (facts, operands) = (buffers.facts, &instruction.operands);
        let launch = || Action::Launch {
            overwritten: (0..operands.len()).filter(|&slot| taken.contains(&facts.array(operands[slot]))).collect(),
        };
        let returning =
            |value: &Value| if facts.in_registers(position, *value) { Returning::Registers } else { Returning::Memory };
        let mut inner = |body: &Body, parameters: &[Passing], results: &[Returning]| {
            self.plan(body, &Convention { parameters: parameters.into(), results: results.into(), is_tile: false })
        };
        match &instruction.op {
            Op::Constant(_) | Op::Reshape(_) | Op::Barrier => (Action::Alias, 0),
            _ if facts.is_inline[position] => (Action::Inline, 0),
            Op::Fusion { body, tiles } if !tiles.is_empty() => (Action::Tiles(self.tiles(body, tiles)), 0),
            Op::While { condition, body } => {
                let carry = |(i, (value, fixed)): (usize, (&Value, bool))| match returning(value) {
                    _ if fixed => (Passing::Borrowed, Returning::Ignored),
                    Returning::Registers => (Passing::Registers, Returning::Registers),
                    _ => (Passing::Owned(i), Returning::Memory),
                };
                let (mut parameters, results): (Vec<_>, Vec<_>) =
                    operands.iter().zip(unchanged(body)).enumerate().map(carry).unzip();
                let alternating = Facts::new(body, &Convention::for_tile(body)).outlived_parameters();
                alternating.iter().for_each(|&i| parameters[i] = Passing::Borrowed);
                let read: Vec<_> =
                    parameters.iter().map(|&p| if p == Passing::Registers { p } else { Passing::Borrowed }).collect();
                let (condition, body) =
                    (inner(condition, &read, &[Returning::Registers]), inner(body, &parameters, &results));
                let mut bytes = condition.arena_bytes.max(body.arena_bytes);
                let spare = |&i: &usize| {
                    let offset = bytes.next_multiple_of(64);
                    bytes = offset + facts.function.ty(operands[i]).bytes();
                    (i, offset)
                };
                let spares = alternating.iter().map(spare).collect();
                (Action::While { condition: condition.into(), body: body.into(), spares }, bytes)
            }
            Op::Case(branches) => {
                let passing = |&operand: &Value| {
                    let is_heir = |&result: &Value| {
                        !facts.in_registers(position, result) && buffers.place(result) == buffers.place(operand)
                    };
                    match instruction.results.iter().position(is_heir) {
                        _ if facts.in_registers(position, operand) => Passing::Registers,
                        Some(j) => Passing::Owned(j),
                        None => Passing::Borrowed,
                    }
                };
                let parameters: Vec<_> = operands[1..].iter().map(passing).collect();
                let results: Vec<_> = instruction.results.iter().map(returning).collect();
                let plans: Vec<Plan> = branches.iter().map(|branch| inner(branch, &parameters, &results)).collect();
                let bytes = plans.iter().map(|plan| plan.arena_bytes).max().unwrap_or(0);
                (Action::Case(plans), bytes)
            }
            Op::Call(callee) => {
                if !self.callees.contains_key(&callee.address()) {
                    let plan = Arc::new(self.plan(callee, &Convention::by_reference(callee)));
                    self.callees.insert(callee.address(), plan);
                }
                let plan = &self.callees[&callee.address()];
                (Action::Call(plan.clone()), plan.arena_bytes)
            }
            op @ (Op::Sort { .. } | Op::TopK { .. }) => {
                (launch(), SortScratch::new(op, facts.function.ty(operands[0])).arena_bytes())
            }
            Op::RuntimeCall(call) => (launch(), call.scratch_bytes()),
            _ => (launch(), 0),
        }
    }

    fn tiles(&mut self, body: &Body, axes: &[TileAxis]) -> Tiles {
        let mut plan = |axes: &[TileAxis]| {
            let tile = tile_body(body, axes);
            Box::new(self.plan(&tile, &Convention::for_tile(&tile)))
        };
        let (whole, mut shorter) = (plan(axes), axes.to_vec());
        let last = shorter.last_mut().expect("there is an axis");
        last.size = last.length % last.size;
        Tiles { whole, remainder: (last.size > 0).then(|| plan(&shorter)) }
    }
}
