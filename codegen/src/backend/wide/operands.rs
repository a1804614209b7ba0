//! Decides where each operand comes from, before registers are allocated.
//!
//! Unused instructions go. A load with one use becomes that instruction's memory operand. The constants that an innermost
//! loop uses most take the registers that it leaves free; any other is a memory operand, or is made again where it is used,
//! so that none is ever spilled. Each FMA takes the form that overwrites an input which is not needed again.

use iced_x86::Code;
use regalloc2::{RegClass, VReg};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::machine::{Arg, Base, Constant, Instruction, Kernel, MASK, Memory, Purpose, VECTOR, View};
use super::table;

pub fn settle(kernel: &mut Kernel) {
    remove_unused(kernel);
    fold_loads(kernel);
    remove_unused(kernel);
    delay_loads(kernel);
    hoist_constants(kernel);
    share_constants(kernel);
    place_constants(kernel);
}

fn count_uses(kernel: &Kernel) -> Vec<u32> {
    let mut uses = vec![0; kernel.register_count];
    for block in &kernel.blocks {
        let inputs = block.instructions.iter().flat_map(Instruction::inputs);
        inputs.chain(block.arguments.iter().copied()).for_each(|register| uses[register.vreg()] += 1);
    }
    uses
}

fn remove_unused(kernel: &mut Kernel) {
    let mut uses = count_uses(kernel);
    for block in kernel.blocks.iter_mut().rev() {
        let mut kept_next = true;
        block.instructions.reverse();
        block.instructions.retain(|instruction| {
            kept_next = match instruction.purpose {
                Purpose::Flags => kept_next,
                Purpose::Store | Purpose::Entry | Purpose::Jump | Purpose::Branch(_) | Purpose::Return => true,
                _ => instruction.results().any(|result| uses[result.vreg()] > 0),
            };
            if !kept_next {
                instruction.inputs().for_each(|input| uses[input.vreg()] -= 1);
            }
            kept_next
        });
        block.instructions.reverse();
    }
}

/// Replaces one input by the memory operand that `source` offers for it, given how many bytes would be read.
fn fold_operand(instruction: &mut Instruction, mut source: impl FnMut(usize, VReg, u8) -> Option<Arg>) {
    if instruction.args.iter().any(|arg| matches!(arg, Arg::Memory(_) | Arg::Pooled { .. })) {
        return;
    }
    for (position, arg) in instruction.args.iter_mut().enumerate() {
        if let Arg::Any(register, _, bytes) = *arg
            && let Some(memory) = source(position, register, bytes)
        {
            *arg = memory;
            return;
        }
    }
    if let (Purpose::Commutative, [_, Arg::Use(first, view), Arg::Any(second, _, bytes)]) =
        (instruction.purpose, &instruction.args[..])
        && let Some(memory) = source(1, *first, *bytes)
    {
        (instruction.args[1], instruction.args[2]) = (Arg::Use(*second, *view), memory);
    }
}

fn fold_loads(kernel: &mut Kernel) {
    let uses = count_uses(kernel);
    for block in &mut kernel.blocks {
        // The loads with one use that no store has followed.
        let mut loads: FxHashMap<VReg, (Memory, u8, bool)> = FxHashMap::default();
        for instruction in &mut block.instructions {
            let broadcast = instruction.broadcast;
            fold_operand(instruction, |_, register, wanted| {
                let &(memory, bytes, splat) = loads.get(&register)?;
                (bytes == if splat { broadcast } else { wanted })
                    .then_some(Arg::Memory(Memory { broadcast: splat, ..memory }))
            });
            match (instruction.purpose, &instruction.args[..]) {
                (Purpose::Store, _) if !matches!(instruction.code, Code::Prefetcht0_m8 | Code::Prefetcht1_m8) => {
                    loads.clear()
                }
                (Purpose::Load { bytes, splat }, &[Arg::Def(result, _), Arg::Memory(memory)])
                    if uses[result.vreg()] == 1 =>
                {
                    loads.insert(result, (memory, bytes, splat));
                }
                _ => {}
            }
        }
    }
}

/// Moves each load down to its first use, or to the next store, so that it holds a register no longer than it must.
fn delay_loads(kernel: &mut Kernel) {
    for block in &mut kernel.blocks {
        let mut waiting: Vec<Instruction> = Vec::new();
        let mut placed: Vec<Instruction> = Vec::with_capacity(block.instructions.len());
        for instruction in block.instructions.drain(..) {
            if matches!(instruction.purpose, Purpose::Load { .. })
                && instruction.results().all(|result| result.class() == VECTOR)
            {
                waiting.push(instruction);
                continue;
            }
            // Nothing may come between a comparison and what reads its flags.
            if matches!(instruction.purpose, Purpose::Store | Purpose::Flags | Purpose::Jump | Purpose::Return) {
                placed.append(&mut waiting);
            } else if !waiting.is_empty() {
                let inputs: SmallVec<[VReg; 8]> = instruction.inputs().collect();
                placed.extend(waiting.extract_if(.., |load| load.results().any(|result| inputs.contains(&result))));
            }
            placed.push(instruction);
        }
        block.instructions = placed;
    }
}

/// Where each register is defined and where it is last needed, with the instructions numbered in order.
struct Lifetimes {
    /// The number of each block's first instruction, and then the count of all.
    starts: Vec<usize>,
    born: Vec<usize>,
    /// For a use in a loop that the definition is outside of, that loop's end.
    dies: Vec<usize>,
}

impl Lifetimes {
    fn new(kernel: &Kernel) -> Self {
        let mut starts = vec![0];
        kernel.blocks.iter().for_each(|block| starts.push(starts[starts.len() - 1] + block.instructions.len()));
        let (mut born, mut dies) = (vec![0; kernel.register_count], vec![0; kernel.register_count]);
        let loops = kernel.loops();
        for (index, block) in kernel.blocks.iter().enumerate() {
            let around: Vec<_> = loops.iter().rev().filter(|(first, last)| (*first..=*last).contains(&index)).collect();
            block.parameters.iter().for_each(|parameter| born[parameter.vreg()] = starts[index]);
            for (position, instruction) in (starts[index]..).zip(&block.instructions) {
                let arguments = if instruction.purpose == Purpose::Jump { &block.arguments[..] } else { &[] };
                for input in instruction.inputs().chain(arguments.iter().copied()).map(VReg::vreg) {
                    let crossed = around.iter().find(|(first, _)| born[input] < starts[*first]);
                    dies[input] = dies[input].max(crossed.map_or(position, |(_, last)| starts[last + 1]));
                }
                instruction.results().for_each(|result| born[result.vreg()] = position);
            }
        }
        Lifetimes { starts, born, dies }
    }

    /// How many registers of the class are in use after each instruction.
    fn pressure(&self, kernel: &Kernel, class: RegClass) -> Vec<i32> {
        let mut live = vec![0i32; self.starts[kernel.blocks.len()] + 1];
        for block in &kernel.blocks {
            let defined =
                block.instructions.iter().flat_map(Instruction::results).chain(block.parameters.iter().copied());
            for register in defined.filter(|register| register.class() == class).map(VReg::vreg) {
                live[self.born[register]] += 1;
                live[self.dies[register].max(self.born[register] + 1)] -= 1;
            }
        }
        (1..live.len()).for_each(|position| live[position] += live[position - 1]);
        live
    }
}

/// Gives the free registers of each innermost loop to the constants that it uses most.
fn hoist_constants(kernel: &mut Kernel) {
    let lifetimes = Lifetimes::new(kernel);
    let mut preambles = Vec::new();
    // One register of each class stays free for the constants that are made where they are used.
    for (class, available) in [(VECTOR, kernel.vector_registers() as i32 - 1), (MASK, 6)] {
        let live = lifetimes.pressure(kernel, class);
        for (first, last) in kernel.innermost_loops() {
            let hot: Vec<usize> = (first..=last).filter(|&block| !kernel.blocks[block].cold).collect();
            let pressure =
                hot.iter().flat_map(|&block| &live[lifetimes.starts[block]..lifetimes.starts[block + 1]]).max();
            let mut worth: FxHashMap<VReg, usize> = FxHashMap::default();
            for instruction in hot.iter().flat_map(|&block| &kernel.blocks[block].instructions) {
                for input in
                    instruction.inputs().filter(|input| input.class() == class && kernel.constants.contains_key(input))
                {
                    // A use that cannot read memory would cost an instruction as well as a load.
                    let folds =
                        instruction.args.iter().any(|arg| matches!(*arg, Arg::Any(register, ..) if register == input));
                    *worth.entry(input).or_default() += if folds { 1 } else { 3 };
                }
            }
            let mut ranked: Vec<_> = worth.into_iter().collect();
            ranked.sort_by_key(|&(constant, worth)| (std::cmp::Reverse(worth), constant));
            let mut hoisted = FxHashMap::default();
            for (constant, _) in ranked.into_iter().take((available - pressure.unwrap_or(&0)).max(0) as usize) {
                let (register, instruction) = materialise(kernel, constant);
                hoisted.insert(constant, register);
                preambles.push((first - 1, instruction));
            }
            for &block in &hot {
                for input in kernel.blocks[block].instructions.iter_mut().flat_map(Instruction::inputs_mut) {
                    *input = hoisted.get(input).copied().unwrap_or(*input);
                }
            }
        }
    }
    for (preheader, instruction) in preambles {
        let instructions = &mut kernel.blocks[preheader].instructions;
        instructions.insert(instructions.len() - 1, instruction);
    }
}

/// The registers of a pack come in a row, so a constant that they need in a register is made once for all of them.
fn share_constants(kernel: &mut Kernel) {
    for index in 0..kernel.blocks.len() {
        let mut placed = Vec::with_capacity(kernel.blocks[index].instructions.len());
        let mut shared: Option<(VReg, VReg)> = None;
        for mut instruction in std::mem::take(&mut kernel.blocks[index].instructions) {
            let constant = instruction.args.iter_mut().find_map(|arg| match arg {
                Arg::Use(input, _) if input.class() == VECTOR && kernel.constants.contains_key(input) => Some(input),
                _ => None,
            });
            shared = constant.filter(|_| instruction.purpose != Purpose::Commutative).map(|input| {
                let pair = shared.filter(|shared| shared.0 == *input).unwrap_or_else(|| {
                    let (register, setting) = materialise(kernel, *input);
                    placed.push(setting);
                    (*input, register)
                });
                *input = pair.1;
                pair
            });
            placed.push(instruction);
        }
        kernel.blocks[index].instructions = placed;
    }
}

fn repeats(bytes: &[u8], size: usize) -> bool {
    size > 0 && bytes.chunks(size).all(|chunk| chunk == &bytes[..size])
}

/// A new register with the constant's value, and the instruction that sets it. It leaves the flags alone.
fn materialise(kernel: &mut Kernel, constant: VReg) -> (VReg, Instruction) {
    let (result, avx512, full) = (kernel.new_register(constant.class()), kernel.avx512, kernel.full());
    let (code, view, source) = match kernel.constants[&constant].clone() {
        Constant::Integer(value) if u32::try_from(value).is_ok() => {
            (Code::Mov_r32_imm32, View::Dword, Arg::Immediate(value))
        }
        Constant::Integer(value) if i32::try_from(value).is_ok() => {
            (Code::Mov_rm64_imm32, View::Qword, Arg::Immediate(value))
        }
        Constant::Integer(value) => (Code::Mov_r64_imm64, View::Qword, Arg::Immediate(value)),
        Constant::Slot(displacement) => (
            Code::Lea_r64_m,
            View::Qword,
            Arg::Memory(Memory { base: Base::Slots, index: None, displacement, broadcast: false }),
        ),
        Constant::Mask(bits) => (Code::VEX_Kmovq_kr_km64, View::Mask, kernel.pooled(&bits.to_le_bytes(), false)),
        Constant::Vector(bytes) if bytes.iter().all(|&byte| byte == 0) => {
            return (result, Instruction::new(table::ZERO.code(avx512), Purpose::Zero, &[Arg::Def(result, View::Xmm)]));
        }
        Constant::Vector(bytes) => match [4, 8].into_iter().find(|&size| repeats(&bytes, size)) {
            Some(size) => (table::LOAD_SPLAT[size / 8].code(avx512), full, kernel.pooled(&bytes[..size], false)),
            None => (table::LOAD[0].code(avx512), full, kernel.pooled(&bytes, false)),
        },
    };
    (result, Instruction::new(code, Purpose::Pure, &[Arg::Def(result, view), source]))
}

/// Folds or makes each constant that is left, and settles the order of operands.
fn place_constants(kernel: &mut Kernel) {
    let lifetimes = Lifetimes::new(kernel);
    for index in 0..kernel.blocks.len() {
        let mut placed: Vec<Instruction> = Vec::with_capacity(kernel.blocks[index].instructions.len());
        for (position, mut instruction) in
            (lifetimes.starts[index]..).zip(std::mem::take(&mut kernel.blocks[index].instructions))
        {
            let is_fma = matches!(instruction.purpose, Purpose::Fma(_));
            // A register that was made for this instruction is past the table's end.
            let ends_here = |register: VReg| lifetimes.dies.get(register.vreg()).is_none_or(|&dies| dies == position);
            let factor_ends = is_fma
                && instruction.args[1..3].iter().any(|arg| matches!(*arg, Arg::Any(factor, ..) if ends_here(factor)));
            let broadcast = usize::from(instruction.broadcast);
            fold_operand(&mut instruction, |place, register, _| match kernel.constants.get(&register).cloned() {
                // If both factors live on, the addend had better be made in the register that the result takes.
                _ if is_fma && place == 3 && !factor_ends => None,
                Some(Constant::Vector(bytes)) if repeats(&bytes, broadcast) => {
                    Some(kernel.pooled(&bytes[..broadcast], true))
                }
                Some(Constant::Vector(bytes)) => Some(kernel.pooled(&bytes, false)),
                _ => None,
            });

            let mut arguments = if instruction.purpose == Purpose::Jump {
                std::mem::take(&mut kernel.blocks[index].arguments)
            } else {
                Vec::new()
            };
            for input in instruction.inputs_mut().chain(&mut arguments) {
                if kernel.constants.contains_key(input) {
                    let (register, setting) = materialise(kernel, *input);
                    placed.push(setting);
                    *input = register;
                }
            }
            kernel.blocks[index].arguments.append(&mut arguments);

            // Of two inputs, the one that lives longer is the likelier to be spilled, so it takes the place that can read memory.
            let age = |register: VReg| {
                lifetimes.dies.get(register.vreg()).map_or(0, |dies| dies - lifetimes.born[register.vreg()])
            };
            match (instruction.purpose, &mut instruction.args[..]) {
                (Purpose::Fma(forms), _) => choose_form(&mut instruction, forms, ends_here, age),
                (Purpose::Commutative, [_, Arg::Use(first, _), Arg::Any(second, ..)]) if age(*first) > age(*second) => {
                    std::mem::swap(first, second)
                }
                _ => {}
            }
            placed.push(instruction);
        }
        kernel.blocks[index].instructions = placed;
    }
}

/// With operands `x, y, z`, of which `x` is overwritten and `z` may be memory, the forms 132, 213 and 231 compute
/// `x z + y`, `y x + z` and `y z + x`.
fn choose_form(fma: &mut Instruction, forms: [Code; 3], ends_here: impl Fn(VReg) -> bool, age: impl Fn(VReg) -> usize) {
    let &[Arg::Def(result, view), a, b, c] = &fma.args[..] else { unreachable!("an FMA has three inputs") };
    let register = |arg: Arg| if let Arg::Any(register, ..) = arg { Some(register) } else { None };
    let is_free = |arg: Arg| register(arg).is_some_and(&ends_here);
    // The higher this is, the better the input suits the last place, and the worse the first.
    let rank = |arg: Arg| (register(arg).is_none(), !is_free(arg), register(arg).map(&age));
    let (a, b) = if rank(a) > rank(b) { (b, a) } else { (a, b) };
    let (form, x, y, z) = if is_free(c) || (register(c).is_some() && !is_free(a)) {
        (2, c, a, b)
    } else if rank(c) > rank(b) {
        (1, a, b, c)
    } else {
        (0, a, c, b)
    };
    let [input, y] = [x, y].map(|arg| register(arg).expect("at most one input is memory"));
    fma.code = forms[form];
    fma.args = [Arg::Update { result, input, view }, Arg::Use(y, view), z].into_iter().collect();
}
