//! A plan's loops: in the function that holds them, or as a fused loop's own function.

use hlolift_frontend::{ArrayType, ElementType, Instruction};
use hlolift_passes::plan::{Carry, Loop, Spare};

use super::driver::{Argument, Driver, Frame, Registers};
use super::{Assembly, Launchable};
use crate::emit::{Access, Address, Carried, Emitter, Word};
use crate::kernel::{self, regrouped, scalars};

fn ty(looped: &Loop, i: usize) -> &ArrayType {
    looped.body.body.ty(looped.body.body.parameters()[i])
}

/// Where each part of the state starts among the words that a fused loop's function is passed, after those for the arena
/// and the constants, and then their count. A part is its elements or its address.
pub fn table(looped: &Loop) -> Vec<usize> {
    let mut starts = vec![2];
    for (i, carry) in looped.state.iter().enumerate() {
        starts.push(starts[i] + if carry.is_in_registers() { ty(looped, i).bytes().div_ceil(8) } else { 1 });
    }
    starts
}

impl Driver<'_, '_> {
    pub fn repeat(&mut self, frame: &mut Frame, instruction: &Instruction, looped: &Loop, arena: Address) {
        let mut state = Vec::new();
        for ((&operand, &result), carry) in instruction.operands.iter().zip(&instruction.results).zip(&looped.state) {
            state.push(if carry.is_in_registers() {
                Argument { address: None, registers: Some(self.registers(frame, operand)) }
            } else {
                let address = self.address(frame, if matches!(carry, Carry::Fixed) { operand } else { result });
                Argument { address: Some(address), registers: frame.registers[operand.index()].clone() }
            });
        }
        let last = match looped.fused {
            Some(bits) => self.launch_loop(instruction, looped, &state, arena, bits),
            None => self.iterate(looped, state.clone(), arena),
        };
        for (i, (&result, registers)) in instruction.results.iter().zip(last).enumerate() {
            match (&looped.state[i], registers) {
                (carry, Some(registers)) if carry.is_in_registers() => self.define(frame, result, registers),
                (Carry::Fixed, _) => frame.registers[result.index()].clone_from(&state[i].registers),
                (_, registers) => frame.registers[result.index()] = registers,
            }
        }
    }

    /// Emits the loop here. Returns the last values of what it carries in registers.
    fn iterate(&mut self, looped: &Loop, mut state: Vec<Argument>, arena: Address) -> Vec<Option<Registers>> {
        // The parts of the state that go round as packs, as words, and as a pair of addresses.
        let (mut packed, mut counters, mut spares) = (Vec::new(), Vec::new(), Vec::<(usize, Address, &Spare)>::new());
        let mut initial = Vec::new();
        for (i, (carry, Argument { address, registers })) in looped.state.iter().zip(&mut state).enumerate() {
            let packs = match (carry, *address) {
                (Carry::Fixed, _) => None,
                (Carry::Counter, _) => {
                    counters.push(i);
                    None
                }
                (Carry::Memory { spare, is_cached }, Some(home)) => {
                    spares.extend(spare.iter().map(|spare| (i, home, &**spare)));
                    *registers = None;
                    is_cached.then(|| self.load(ty(looped, i), home))
                }
                _ => registers.take(),
            };
            if let Some(packs) = packs {
                packed.push(i);
                initial.push(self.laid_out(&packs, carry));
            }
        }
        let positions = [&packed[..], &counters].concat();
        // For each array with two buffers: the one to read, and the one to write.
        let buffers = spares.iter().flat_map(|&(_, home, spare)| [home, arena.plus(spare.offset as i64)]);
        let mut words: Vec<Word> = buffers.map(|address| self.e.address_word(address)).collect();
        words.extend(counters.iter().map(|&i| self.e.to_word(&state[i].registers.as_ref().expect("it is small")[0])));
        let registers_of = |e: &mut Emitter, at: &Carried| {
            let counts = counters.iter().zip(&at.words[2 * spares.len()..]);
            let mut all = regrouped(at.packs.clone(), &initial);
            all.extend(counts.map(|(&i, &word)| vec![e.from_word(ty(looped, i).element, word)]));
            all
        };

        let (mut open, inside) = self.e.begin_while(&Carried { words, packs: initial.concat() });
        let mut results: Vec<_> = state.iter().map(|argument| argument.address).collect();
        for (&(i, ..), pair) in spares.iter().zip(inside.words.chunks(2)) {
            (state[i].address, results[i]) = (Some(pair[0].into()), Some(pair[1].into()));
        }
        for (&i, registers) in positions.iter().zip(registers_of(&mut self.e, &inside)) {
            state[i].registers = Some(registers);
        }
        let holds = self.run(&mut Frame::new(&looped.condition, state.clone(), vec![None], arena), &[0]);
        let holds = self.e.to_word(&holds[0][0]);
        self.e.exit_unless(&mut open, holds, &inside);
        let next = self.run(&mut Frame::new(&looped.body, state, results, arena), &positions);
        let mut words: Vec<Word> =
            inside.words.chunks(2).take(spares.len()).flat_map(|pair| [pair[1], pair[0]]).collect();
        words.extend(next[packed.len()..].iter().map(|packs| self.e.to_word(&packs[0])));
        let packs = next.iter().zip(&packed).flat_map(|(packs, &i)| self.laid_out(packs, &looped.state[i])).collect();
        let after = self.e.end_while(open, &Carried { words, packs });

        let mut last = vec![None; looped.state.len()];
        for (&i, registers) in positions.iter().zip(registers_of(&mut self.e, &after)) {
            last[i] = Some(registers);
        }
        for (&(_, home, spare), pair) in spares.iter().zip(after.words.chunks(2)) {
            self.copy(pair[0].into(), home, &spare.copy_back);
        }
        last
    }

    fn laid_out(&mut self, packs: &Registers, carry: &Carry) -> Registers {
        if matches!(carry, Carry::Scalars) { scalars(&mut self.e, packs) } else { vec![self.e.concat(packs)] }
    }

    fn launch_loop(
        &mut self,
        instruction: &Instruction,
        looped: &Loop,
        state: &[Argument],
        arena: Address,
        bits: usize,
    ) -> Vec<Option<Registers>> {
        self.assembly.is_in_profiled_loop = self.context.is_some() && self.assembly.options.profile.is_some();
        let compiled = self.assembly.composite(&instruction.op, |assembly| function(assembly, looped, bits));
        self.assembly.is_in_profiled_loop = false;
        let (words, starts) = (Address::from(self.table), table(looped));
        for (argument, &start) in state.iter().zip(&starts) {
            let place = words.plus(8 * start as i64);
            match argument.address {
                Some(address) => {
                    let word = self.e.address_word(address);
                    self.e.store_word(ElementType::U64, word, place);
                }
                None => self.store(argument.registers.as_ref().expect("it has no memory"), place),
            }
        }
        let pointers = [arena, self.constants].map(|address| self.e.address_word(address));
        let operands = looped.body.body.types(looped.body.body.parameters());
        self.launch(compiled, &pointers, &instruction.op, &operands, &instruction.location);
        let read = |i: usize| {
            looped.state[i].is_in_registers().then(|| self.load(ty(looped, i), words.plus(8 * starts[i] as i64)))
        };
        (0..state.len()).map(read).collect()
    }
}

fn function(assembly: &mut Assembly, looped: &Loop, bits: usize) -> Launchable {
    let mut driver = Driver::leaf(assembly, bits, kernel::SIGNATURE);
    let (words, starts) = (Address::from(driver.e.parameter(0)), table(looped));
    let at = |word: usize| words.plus(8 * word as i64);
    let address =
        |driver: &mut Driver, word| Address::from(driver.e.load_word(ElementType::U64, at(word), Access::Ordered));
    let arena = address(&mut driver, 0);
    driver.constants = address(&mut driver, 1);
    let argument = |(i, carry): (usize, &Carry)| match carry.is_in_registers() {
        true => Argument { address: None, registers: Some(driver.load(ty(looped, i), at(starts[i]))) },
        false => address(&mut driver, starts[i]).into(),
    };
    let state: Vec<Argument> = looped.state.iter().enumerate().map(argument).collect();
    let fixed = state
        .iter()
        .zip(&looped.state)
        .filter_map(|(part, carry)| part.address.filter(|_| matches!(carry, Carry::Fixed)));
    driver.fixed = fixed.chain([driver.constants]).map(|address| address.base).collect();
    for (i, packs) in driver.iterate(looped, state, arena).iter().enumerate() {
        if let Some(packs) = packs.as_ref().filter(|_| looped.state[i].is_in_registers()) {
            driver.store(packs, at(starts[i]));
        }
    }
    let function = driver.e.finish();
    Launchable { id: assembly.define("while", function), tasks: 1, bits }
}
