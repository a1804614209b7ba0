//! A plan's loops. One of small kernels becomes a single function with vectors: no calls, and its state in registers.

use hlolift_frontend::{ArrayType, ElementType, Instruction, Op};
use hlolift_passes::cost::function_work;
use hlolift_passes::plan::{Action, Plan, Step, is_small, suits_vectors};

use super::driver::{Argument, Driver, Frame, Registers};
use super::{Assembly, Launchable};
use crate::emit::{Access, Address, Carried, Emitter, Word};
use crate::kernel::{self, Elements, Kernel, Mode, Source, regrouped, scalars};

/// A kernel with more work than this might be shared among threads, and a call costs it little.
pub const MOST_WORK: usize = 1 << 16;
/// The most instructions and launches in one function. Past that, the register allocator is slow, and kernels are
/// better compiled side by side, and once if they are equal.
const MOST_INSTRUCTIONS: usize = 1500;
const MOST_LAUNCHES: usize = 40;

#[derive(Clone, Copy)]
pub struct Loop<'p> {
    pub condition: &'p Plan,
    pub body: &'p Plan,
    pub spares: &'p [(usize, usize)],
    passes_registers: bool,
}

/// What a loop holds, with the loops and branches inside it.
#[derive(Default)]
struct Contents {
    instructions: usize,
    launches: usize,
    gains_from_vectors: bool,
    /// The most bytes that one launch writes.
    longest: usize,
}

impl Contents {
    /// `None` if the plan has a step that must be called.
    fn add(&mut self, plan: &Plan) -> Option<()> {
        for (step, instruction) in plan.steps.iter().zip(plan.body.instructions()) {
            match (&step.action, &instruction.op) {
                (Action::Alias, _) => {}
                (Action::While { .. } | Action::Case(_), _) if !step.passes_registers => return None,
                (Action::While { condition, body, .. }, _) => self.add(condition).and_then(|()| self.add(body))?,
                (Action::Case(branches), _) => branches.iter().try_for_each(|branch| self.add(branch))?,
                (Action::Inline, Op::Fusion { body, .. }) => {
                    self.instructions += body.instructions().len();
                    self.gains_from_vectors |= suits_vectors(body);
                }
                (Action::Launch { .. }, Op::Fusion { body, .. }) if function_work(body) <= MOST_WORK => {
                    self.instructions += body.instructions().len();
                    self.launches += 1;
                    self.gains_from_vectors = true;
                    self.longest = body.results().iter().map(|&v| body.ty(v).bytes()).fold(self.longest, usize::max);
                }
                _ => return None,
            }
        }
        plan.steps
            .iter()
            .flat_map(|step| &step.transfers)
            .chain(&plan.epilogue)
            .all(|t| t.bytes <= MOST_WORK)
            .then_some(())
    }
}

impl<'p> Loop<'p> {
    pub fn of(step: &'p Step) -> Option<Self> {
        let Action::While { condition, body, spares } = &step.action else { return None };
        Some(Self { condition, body, spares, passes_registers: step.passes_registers })
    }

    /// The width of the vectors of a function for the whole loop, if it should have one.
    pub fn vector_bits(self, widest: u32) -> Option<u32> {
        let mut contents = Contents::default();
        contents.add(self.condition).and_then(|()| contents.add(self.body))?;
        let fits = contents.instructions <= MOST_INSTRUCTIONS && contents.launches <= MOST_LAUNCHES;
        // Scalars fill whole registers here, and 512-bit instructions have fewer ports and a slower divider.
        let bits = if contents.longest <= 32 { widest.min(256) } else { widest };
        (fits && self.passes_registers && contents.gains_from_vectors && bits > 0).then_some(bits)
    }

    fn is_fixed(self, i: usize) -> bool {
        self.body.body.parameters()[i] == self.body.body.results()[i]
    }

    fn ty(&self, i: usize) -> &ArrayType {
        self.body.body.ty(self.body.body.parameters()[i])
    }

    /// Whether a part of the state has no memory.
    fn is_in_registers(self, i: usize) -> bool {
        self.passes_registers && !self.is_fixed(i) && is_small(self.ty(i).count())
    }

    /// Where each part of the state starts among the words that the loop's own function is passed, after those for
    /// the arena and the constants, and then their count. A part is its elements or its address.
    pub fn table(self) -> Vec<usize> {
        let mut starts = vec![2];
        for i in 0..self.body.body.parameters().len() {
            starts.push(starts[i] + if self.is_in_registers(i) { self.ty(i).bytes().div_ceil(8) } else { 1 });
        }
        starts
    }

    /// Whether a part of the state is an integer that the condition reads.
    fn is_counter(self, i: usize) -> bool {
        let (condition, ty) = (&self.condition.body, self.ty(i));
        let is_read = |instruction: &Instruction| instruction.operands.contains(&condition.parameters()[i]);
        matches!(ty.element, ElementType::S32 | ElementType::S64)
            && ty.count() == 1
            && condition.instructions().iter().any(is_read)
    }

    /// Whether the body computes this part of the state in vectors.
    fn yields_vector(self, i: usize) -> bool {
        let (function, mut value) = (&self.body.body, self.body.body.results()[i]);
        while let Some(position) = function.position(value) {
            let (Step { action, .. }, instruction) = (&self.body.steps[position], &function.instructions()[position]);
            match (action, &instruction.op) {
                (Action::Alias, Op::Reshape(_)) => value = instruction.operands[0],
                (Action::Inline, Op::Fusion { body, .. }) => {
                    return is_small(self.ty(i).count()) && suits_vectors(body);
                }
                (action, _) => return matches!(action, Action::Launch { .. }),
            }
        }
        self.ty(i).count() >= 4
    }
}

impl Driver<'_, '_> {
    pub fn repeat(&mut self, frame: &mut Frame, instruction: &Instruction, plans: Loop, arena: Address) {
        let mut state = Vec::new();
        for (i, (&operand, &result)) in instruction.operands.iter().zip(&instruction.results).enumerate() {
            state.push(if plans.is_in_registers(i) {
                Argument { address: None, registers: Some(self.registers(frame, operand)) }
            } else {
                let place = if plans.is_fixed(i) { operand } else { result };
                Argument {
                    address: Some(self.address(frame, place)),
                    registers: frame.registers[operand.index()].clone(),
                }
            });
        }
        let last = match plans.vector_bits(self.assembly.target.vector_bits()).filter(|_| self.e.bits() == 0) {
            Some(bits) => self.launch_loop(instruction, plans, &state, arena, bits),
            None => self.iterate(plans, state.clone(), arena),
        };
        for (i, (&result, registers)) in instruction.results.iter().zip(last).enumerate() {
            match registers {
                Some(registers) if plans.is_in_registers(i) => self.define(frame, result, registers),
                _ if plans.is_fixed(i) => frame.registers[result.index()].clone_from(&state[i].registers),
                registers => frame.registers[result.index()] = registers,
            }
        }
    }

    /// Emits the loop here. Returns the last values of what it carries in registers.
    fn iterate(&mut self, plans: Loop, mut state: Vec<Argument>, arena: Address) -> Vec<Option<Registers>> {
        let (mut carried, mut initial, mut room) = (Vec::new(), Vec::new(), self.e.registers() / 2);
        let (counters, others): (Vec<usize>, Vec<usize>) =
            (0..state.len()).filter(|&i| !plans.is_fixed(i)).partition(|&i| self.e.bits() > 0 && plans.is_counter(i));
        for i in others {
            let argument = &mut state[i];
            let (ty, is_vector) = (plans.ty(i), self.e.bits() > 0 && plans.yields_vector(i));
            let registers = ty.count().div_ceil(self.e.lanes_per_register(ty.element));
            let packs = match (argument.registers.take(), argument.address) {
                (Some(packs), None) => packs,
                // It stays in memory as well, for the kernels that loop over it.
                (_, Some(address)) if is_vector && registers <= room => {
                    room -= registers;
                    self.load(ty, address)
                }
                _ => continue,
            };
            carried.push((i, is_vector));
            initial.push(self.laid_out(&packs, is_vector));
        }
        let positions: Vec<usize> = carried.iter().map(|part| part.0).chain(counters.iter().copied()).collect();
        // For each array with two buffers: the one to read, and the one to write.
        let homes: Vec<Address> = plans.spares.iter().filter_map(|&(i, _)| state[i].address).collect();
        let buffers = homes.iter().zip(plans.spares).flat_map(|(&home, spare)| [home, arena.plus(spare.1 as i64)]);
        let mut words: Vec<Word> = buffers.map(|address| self.e.address_word(address)).collect();
        words.extend(counters.iter().map(|&i| self.e.to_word(&state[i].registers.as_ref().expect("it is small")[0])));
        let registers_of = |e: &mut Emitter, at: &Carried| {
            let counts = counters.iter().zip(&at.words[2 * homes.len()..]);
            let mut all = regrouped(at.packs.clone(), &initial);
            all.extend(counts.map(|(&i, &word)| vec![e.from_word(plans.ty(i).element, word)]));
            all
        };
        let (mut open, inside) = self.e.begin_while(&Carried { words, packs: initial.concat() });
        let mut results: Vec<_> = state.iter().map(|argument| argument.address).collect();
        for (&(i, _), pair) in plans.spares.iter().zip(inside.words.chunks(2)) {
            (state[i].address, results[i]) = (Some(pair[0].into()), Some(pair[1].into()));
        }
        for (&i, registers) in positions.iter().zip(registers_of(&mut self.e, &inside)) {
            state[i].registers = Some(registers);
        }
        let holds = self.run(&mut Frame::new(plans.condition, state.clone(), vec![None], arena), &[0]);
        let holds = self.e.to_word(&holds[0][0]);
        self.e.exit_unless(&mut open, holds, &inside);
        let mut last = vec![None; state.len()];
        let next = self.run(&mut Frame::new(plans.body, state, results, arena), &positions);
        let mut words: Vec<Word> =
            inside.words.chunks(2).take(homes.len()).flat_map(|pair| [pair[1], pair[0]]).collect();
        words.extend(next[carried.len()..].iter().map(|packs| self.e.to_word(&packs[0])));
        let next = next.iter().zip(&carried).flat_map(|(packs, &(_, is_vector))| self.laid_out(packs, is_vector));
        let next = Carried { words, packs: next.collect() };
        let after = self.e.end_while(open, &next);
        for (&i, registers) in positions.iter().zip(registers_of(&mut self.e, &after)) {
            last[i] = Some(registers);
        }
        for ((&(i, _), &home), pair) in plans.spares.iter().zip(&homes).zip(after.words.chunks(2)) {
            self.copy(pair[0].into(), home, plans.ty(i).bytes());
        }
        last
    }

    fn laid_out(&mut self, packs: &Registers, is_vector: bool) -> Registers {
        if is_vector { vec![self.e.concat(packs)] } else { scalars(&mut self.e, packs) }
    }

    fn launch_loop(
        &mut self,
        instruction: &Instruction,
        plans: Loop,
        state: &[Argument],
        arena: Address,
        bits: u32,
    ) -> Vec<Option<Registers>> {
        let operands: Vec<ArrayType> = (0..state.len()).map(|i| plans.ty(i).clone()).collect();
        let key = Kernel {
            op: instruction.op.clone(),
            operands: operands.clone(),
            strides: Vec::new(),
            overwritten: Vec::new(),
            is_parallel: false,
        };
        if !self.assembly.kernels.contains_key(&key) {
            let bits = if self.assembly.narrowed.contains(&key) { 128 } else { bits };
            let compiled = function(self.assembly, plans, bits);
            self.assembly.kernels.insert(key.clone(), compiled);
        }
        let (table, starts) = (Address::from(self.table), plans.table());
        for (argument, &start) in state.iter().zip(&starts) {
            let place = table.plus(8 * start as i64);
            match argument.address {
                Some(address) => {
                    let word = self.e.address_word(address);
                    self.e.store_word(ElementType::U64, word, place);
                }
                None => self.store(argument.registers.as_ref().expect("it has no memory"), place),
            }
        }
        let pointers = [arena, self.constants].map(|address| self.e.address_word(address));
        self.launch(self.assembly.kernels[&key], &pointers, &instruction.op, &operands, &instruction.location);
        let read = |i| plans.is_in_registers(i).then(|| self.load(plans.ty(i), table.plus(8 * starts[i] as i64)));
        (0..state.len()).map(read).collect()
    }

    /// A kernel of a loop that is one function.
    pub fn inline_kernel(&mut self, frame: &mut Frame, instruction: &Instruction) {
        let Op::Fusion { body, .. } = &instruction.op else { unreachable!("such a loop holds only fusions") };
        let sources: Vec<Source> = instruction.operands.iter().map(|&operand| self.source(frame, operand)).collect();
        let results: Vec<Address> = instruction.results.iter().map(|&result| self.address(frame, result)).collect();
        let held = Elements::new(&mut self.e, body, sources, Mode::Loops).inlined(&results);
        for (result, packs) in instruction.results.iter().zip(held) {
            frame.registers[result.index()] = packs;
        }
    }
}

fn function(assembly: &mut Assembly, plans: Loop, bits: u32) -> Launchable {
    let mut driver = Driver::leaf(assembly, bits, kernel::SIGNATURE);
    let (table, starts) = (Address::from(driver.e.parameter(0)), plans.table());
    let word = |driver: &mut Driver, i: usize| {
        Address::from(driver.e.load_word(ElementType::U64, table.plus(8 * i as i64), Access::Ordered))
    };
    let arena = word(&mut driver, 0);
    driver.constants = word(&mut driver, 1);
    let argument = |i: usize| match plans.is_in_registers(i) {
        true => Argument { address: None, registers: Some(driver.load(plans.ty(i), table.plus(8 * starts[i] as i64))) },
        false => word(&mut driver, starts[i]).into(),
    };
    let state: Vec<Argument> = (0..starts.len() - 1).map(argument).collect();
    let fixed = state.iter().enumerate().filter_map(|(i, part)| part.address.filter(|_| plans.is_fixed(i)));
    driver.fixed = fixed.chain([driver.constants]).map(|address| address.base).collect();
    for (i, packs) in driver.iterate(plans, state, arena).iter().enumerate() {
        if let Some(packs) = packs.as_ref().filter(|_| plans.is_in_registers(i)) {
            driver.store(packs, table.plus(8 * starts[i] as i64));
        }
    }
    let function = driver.e.finish();
    Launchable { id: assembly.define("while", function), tasks: 1, bits }
}
