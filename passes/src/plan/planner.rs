//! Plans a function, and under their conventions the functions that it holds.

use std::sync::Arc;

use hlolift_frontend::{ArrayType, Body, Builder, Dims, ElementType, FusionKind, Op, TileAxis, Value};
use rustc_hash::FxHashMap;

use super::arena::allocate;
use super::buffers::{Buffers, Move};
use super::facts::Facts;
use super::inlining::suits_vectors;
use super::width::narrow_lane_bits;
use super::{
    Action, Carry, Convention, Copying, Host, Kernel, Loop, Passing, Place, Plan, Returning, Spare, Step, Tiles,
    Transfer,
};
use crate::loops::unchanged;
use crate::machine::{LINE, Machine};
use crate::sorting::{Method, SortScratch};
use crate::tiling::tile_body;

/// Up to this many bytes are copied without a call.
const INLINE_COPY: usize = 128;

pub struct Planner {
    machine: Machine,
    /// By the address of the body, which each plan keeps alive.
    callees: FxHashMap<usize, Arc<Plan>>,
}

/// One step of a function, once its results have their buffers.
struct Site<'s> {
    buffers: &'s Buffers<'s>,
    convention: &'s Convention,
    position: usize,
    /// The arrays that it overwrites.
    taken: &'s [usize],
}

impl Site<'_> {
    fn returning(&self, value: Value) -> Returning {
        if self.buffers.facts.in_registers(self.position, value) { Returning::Registers } else { Returning::Memory }
    }

    fn strides(&self, value: Value) -> Dims {
        let outer = |[parameters, results]: &[Vec<Dims>; 2]| match self.buffers.place(value)? {
            Place::Parameter(i) => parameters.get(i).cloned(),
            Place::Result(j) => results.get(j).cloned(),
            Place::Arena(_) | Place::Constant(_) => None,
        };
        let own = || self.buffers.facts.function.ty(value).strides();
        self.convention.strides.as_ref().and_then(outer).unwrap_or_else(own)
    }
}

impl Planner {
    pub fn new(machine: Machine) -> Self {
        Self { machine, callees: FxHashMap::default() }
    }

    pub fn plan(&mut self, body: &Body, convention: &Convention) -> Plan {
        let facts = Facts::new(body, convention.host);
        let mut buffers = Buffers::new(&facts, convention);
        let mut steps = Vec::new();
        for position in 0..body.instructions().len() {
            let (moves, taken) = buffers.step(position);
            let (action, scratch_bytes) = self.action(&Site { buffers: &buffers, convention, position, taken: &taken });
            steps.push((moves, action, buffers.request(scratch_bytes, position)));
        }
        let epilogue = buffers.epilogue(convention);

        let (offsets, arena_bytes) = allocate(&buffers.requests);
        let settle =
            |place: Place| if let Place::Arena(request) = place { Place::Arena(offsets[request]) } else { place };
        let transfers = |moves: Vec<Move>| -> Vec<Transfer> {
            let transfer = |Move { from, to, bytes }| Transfer {
                from: settle(from),
                to: settle(to),
                how: self.copying(bytes, convention.host),
            };
            moves.into_iter().map(transfer).collect()
        };
        let step = |(moves, action, request): (_, _, usize)| Step {
            transfers: transfers(moves),
            action,
            scratch: offsets[request],
        };
        Plan {
            body: body.clone(),
            places: (0..body.value_count()).map(|value| buffers.place(Value::new(value)).map(settle)).collect(),
            steps: steps.into_iter().map(step).collect(),
            epilogue: transfers(epilogue),
            arena_bytes,
        }
    }

    /// A kernel that overwrites nothing.
    fn kernel(&self, op: Op, operands: Vec<ArrayType>, strides: Vec<Dims>, host: Host) -> Kernel {
        let narrow = self.machine.with_narrow_lanes().and_then(|machine| Some((machine, narrow_lane_bits(&op)?)));
        let (vector_bits, narrow_lane_bits) = match (host, narrow) {
            (Host::FusedLoop(bits), _) => (bits, None),
            (_, Some((machine, lane_bits))) => (machine.vector_bits, Some(lane_bits)),
            _ if Method::of(&op) == Some(Method::Merge) => (0, None),
            _ => (self.machine.vector_bits, None),
        };
        let is_parallel = host == Host::Driver;
        Kernel { op, operands, strides, overwritten: Vec::new(), is_parallel, vector_bits, narrow_lane_bits }
    }

    fn copying(&self, bytes: usize, host: Host) -> Copying {
        let is_fused = matches!(host, Host::FusedLoop(_));
        if bytes == 0 || bytes <= INLINE_COPY && !is_fused {
            return Copying::Words(bytes);
        }
        let element = ElementType::integer(false, 8 << bytes.trailing_zeros().min(2));
        let ty = ArrayType::new(element, &[bytes / element.bytes()]);
        let body = Builder::function("copy", std::slice::from_ref(&ty), |_, x| x.to_vec());
        let strides = vec![ty.strides(); 2];
        let kernel = self.kernel(Op::Fusion { kind: FusionKind::Map, body }, vec![ty], strides, host);
        if is_fused { Copying::Inline(kernel) } else { Copying::Launch(kernel) }
    }

    /// What a step does, and the scratch that it takes.
    fn action(&mut self, site: &Site) -> (Action, usize) {
        let (facts, host) = (site.buffers.facts, site.convention.host);
        let instruction = &facts.function.instructions()[site.position];
        let (operands, is_fused) = (&instruction.operands, matches!(host, Host::FusedLoop(_)));
        let kernel = || {
            let strides = operands.iter().chain(&instruction.results).map(|&value| site.strides(value)).collect();
            let is_taken = |&slot: &usize| site.taken.contains(&facts.array(operands[slot]));
            let overwritten = (0..operands.len()).filter(is_taken).collect();
            Kernel { overwritten, ..self.kernel(instruction.op.clone(), facts.function.types(operands), strides, host) }
        };
        match &instruction.op {
            Op::Constant(_) | Op::Reshape(_) | Op::Barrier => (Action::Alias, 0),
            Op::Fusion { kind, body } if facts.is_unrolled[site.position] => {
                (if is_fused && suits_vectors(kind, body) { Action::Vector(kernel()) } else { Action::Unroll }, 0)
            }
            Op::Fusion { kind: FusionKind::Tiled(axes), body } => (Action::Tiles(self.tiles(body, axes)), 0),
            Op::ForEach { body, .. } => {
                let mut convention = Convention::by_reference(body, Host::Task);
                convention.parameters[0] = Passing::Registers;
                (Action::ForEach(self.plan(body, &convention).into()), 0)
            }
            Op::While { condition, body } => {
                let called = self.looped(site, [condition, body], host);
                let (looped, bytes) = match called.0.fused_width(self.machine).filter(|_| !is_fused) {
                    None => called,
                    Some(bits) => {
                        let (looped, bytes) = self.looped(site, [condition, body], Host::FusedLoop(bits));
                        (Loop { fused: Some(bits), ..looped }, bytes)
                    }
                };
                (Action::While(looped), bytes)
            }
            Op::Case(branches) => self.branched(site, branches),
            Op::Call(callee) => {
                if !self.callees.contains_key(&callee.address()) {
                    let plan = Arc::new(self.plan(callee, &Convention::by_reference(callee, Host::Driver)));
                    self.callees.insert(callee.address(), plan);
                }
                let plan = &self.callees[&callee.address()];
                (Action::Call(plan.clone()), plan.arena_bytes)
            }
            Op::RuntimeCall(call) => (Action::CallOut, call.scratch_bytes()),
            Op::Effect { .. } => (Action::CallOut, 0),
            _ if is_fused => (Action::Inline(kernel()), 0),
            op => {
                let scratch = |method| SortScratch::new(method, facts.function.ty(operands[0])).arena_bytes();
                (Action::Launch(kernel()), Method::of(op).map_or(0, scratch))
            }
        }
    }

    fn looped(&mut self, site: &Site, [condition, body]: [&Body; 2], host: Host) -> (Loop, usize) {
        let function = site.buffers.facts.function;
        let (operands, fixed) = (&function.instructions()[site.position].operands, unchanged(body));
        let alternating = Facts::new(body, Host::Tile).outlived_parameters();
        let passed = |i: usize| match site.returning(operands[i]) {
            _ if fixed[i] => (Passing::Borrowed, Returning::Ignored),
            Returning::Registers => (Passing::Registers, Returning::Registers),
            _ if alternating.contains(&i) => (Passing::Borrowed, Returning::Memory),
            _ => (Passing::Owned(i), Returning::Memory),
        };
        let (parameters, results): (Vec<_>, Vec<_>) = (0..operands.len()).map(passed).unzip();
        let read = parameters.iter().map(|&p| if p == Passing::Registers { p } else { Passing::Borrowed }).collect();
        let test = Convention { parameters: read, results: vec![Returning::Registers], host, strides: None };
        let trip = Convention { parameters, results, host, strides: None };
        let (condition, body) = (self.plan(condition, &test), self.plan(body, &trip));

        let mut bytes = condition.arena_bytes.max(body.arena_bytes);
        let mut spare = |size: usize| {
            let offset = bytes.next_multiple_of(LINE);
            bytes = offset + size;
            Box::new(Spare { offset, copy_back: self.copying(size, host) })
        };
        let carry = |(i, returning): (usize, &Returning)| match returning {
            Returning::Ignored => Carry::Fixed,
            Returning::Registers => Carry::Scalars,
            Returning::Memory => {
                let spare = alternating.contains(&i).then(|| spare(function.ty(operands[i]).bytes()));
                Carry::Memory { spare, is_cached: false }
            }
        };
        let state = trip.results.iter().enumerate().map(carry).collect();
        let mut looped = Loop { condition: condition.into(), body: body.into(), state, fused: None };
        if let Host::FusedLoop(bits) = host {
            looped.carry_in_vectors(self.machine.narrowed(bits));
        }
        (looped, bytes)
    }

    fn branched(&mut self, site: &Site, branches: &[Body]) -> (Action, usize) {
        let (buffers, facts) = (site.buffers, site.buffers.facts);
        let instruction = &facts.function.instructions()[site.position];
        let passing = |&operand: &Value| {
            let is_heir = |&result: &Value| {
                site.returning(result) == Returning::Memory && buffers.place(result) == buffers.place(operand)
            };
            match instruction.results.iter().position(is_heir) {
                _ if facts.in_registers(site.position, operand) => Passing::Registers,
                Some(j) => Passing::Owned(j),
                None => Passing::Borrowed,
            }
        };
        let convention = Convention {
            parameters: instruction.operands[1..].iter().map(passing).collect(),
            results: instruction.results.iter().map(|&result| site.returning(result)).collect(),
            host: site.convention.host,
            strides: None,
        };
        let branches: Vec<Plan> = branches.iter().map(|branch| self.plan(branch, &convention)).collect();
        let bytes = branches.iter().map(|plan| plan.arena_bytes).max().unwrap_or(0);
        (Action::Case { branches, passes_registers: facts.passes_registers[site.position] }, bytes)
    }

    fn tiles(&mut self, body: &Body, axes: &[TileAxis]) -> Tiles {
        let mut plan = |axes: &[TileAxis]| {
            let tile = tile_body(body, axes);
            let strides =
                [body.parameters(), body.results()].map(|x| x.iter().map(|&v| body.ty(v).strides()).collect());
            Box::new(
                self.plan(&tile, &Convention { strides: Some(strides), ..Convention::by_reference(&tile, Host::Tile) }),
            )
        };
        let (whole, mut shorter) = (plan(axes), axes.to_vec());
        let last = shorter.last_mut().expect("there is an axis");
        last.size = last.length % last.size;
        Tiles { whole, remainder: (last.size > 0).then(|| plan(&shorter)) }
    }
}
