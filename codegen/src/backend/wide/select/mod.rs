//! Instruction selection: Cranelift IR to machine instructions on virtual registers.
//!
//! Every value gets a register. A pattern that looks through a value simply does not use that register, and the next pass
//! drops what defined it. A constant is a register that nothing defines, until that pass decides where it lives.

mod dense;
mod memory;
mod scalar;
mod shuffle;
mod vector;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, BlockCall, FuncRef, Inst, InstructionData, Opcode, StackSlot, Type, Value};
use cranelift_codegen::isa::CallConv;
use iced_x86::Code;
use regalloc2::{PReg, VReg};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::machine::{Arg, Block, Constant, GENERAL, Instruction, Kernel, MASK, Purpose, RAX, VECTOR, View};
use super::table::Row;
use crate::backend::innermost_preheaders;
use crate::emit::Intrinsic;

struct Selector<'a> {
    function: &'a ir::Function,
    intrinsics: &'a SecondaryMap<FuncRef, Option<Intrinsic>>,
    /// Names each block's innermost loop.
    loops: SecondaryMap<ir::Block, Option<ir::Block>>,
    current: ir::Block,
    kernel: Kernel,
    registers: SecondaryMap<Value, Option<VReg>>,
    constants: FxHashMap<Constant, VReg>,
    /// For AVX-512, the mask register that says the same as a vector mask of so many lanes.
    masks: FxHashMap<(VReg, u32), VReg>,
    slots: SecondaryMap<StackSlot, i32>,
}

pub fn select(
    function: &ir::Function,
    intrinsics: &SecondaryMap<FuncRef, Option<Intrinsic>>,
    bits: u32,
) -> Result<Kernel, String> {
    let windows = function.signature.call_conv == CallConv::WindowsFastcall;
    let mut selector = Selector {
        function,
        intrinsics,
        loops: innermost_preheaders(function),
        current: function.layout.entry_block().expect("a function has a block"),
        kernel: Kernel { avx512: bits == 512, windows, ..Kernel::default() },
        registers: SecondaryMap::new(),
        constants: FxHashMap::default(),
        masks: FxHashMap::default(),
        slots: SecondaryMap::new(),
    };
    for (slot, data) in function.sized_stack_slots.iter() {
        selector.slots[slot] = selector.kernel.slot_bytes as i32;
        selector.kernel.slot_bytes += data.size.next_multiple_of(64);
    }

    // A branch is followed by one block for each of its two edges, where moves can go.
    let (mut numbers, mut count) = (SecondaryMap::<ir::Block, usize>::new(), 0);
    for block in function.layout.blocks() {
        numbers[block] = count;
        count += if function.block_successors(block).count() == 2 { 3 } else { 1 };
    }
    for block in function.layout.blocks() {
        selector.block(block, &numbers)?;
    }
    Ok(selector.kernel)
}

impl Selector<'_> {
    fn block(&mut self, block: ir::Block, numbers: &SecondaryMap<ir::Block, usize>) -> Result<(), String> {
        let (function, dfg) = (self.function, &self.function.dfg);
        self.current = block;
        let parameters = dfg.block_params(block).iter().map(|&value| {
            let register = self.kernel.new_register(if dfg.value_type(value).is_vector() { VECTOR } else { GENERAL });
            *self.registers[value].insert(register)
        });
        let mut parameters: Vec<VReg> = parameters.collect();
        let mut instructions = Vec::new();
        if self.kernel.blocks.is_empty() {
            let places: &[usize] = if self.kernel.windows { &[1, 2, 8, 9] } else { &[7, 6, 2, 1, 8, 9] };
            if parameters.len() > places.len() {
                return Err("parameters on the stack".to_owned());
            }
            let args = parameters
                .drain(..)
                .zip(places)
                .map(|(register, &place)| Arg::FixedDef(register, PReg::new(place, GENERAL)));
            instructions.push(Instruction::new(Code::INVALID, Purpose::Entry, &args.collect::<Vec<_>>()));
        }
        let cold = function.layout.is_cold(block);
        self.kernel.blocks.push(Block { parameters, instructions, cold, ..Block::default() });

        for inst in function.layout.block_insts(block) {
            match dfg.insts[inst] {
                InstructionData::Jump { destination, .. } => self.jump(destination, numbers),
                InstructionData::Brif { arg, blocks, .. } => {
                    let condition = self.condition(arg);
                    self.push(Code::INVALID, Purpose::Branch(condition), &[]);
                    self.open_block().successors = vec![numbers[block] + 1, numbers[block] + 2];
                    for edge in blocks {
                        let cold = cold || function.layout.is_cold(edge.block(&dfg.value_lists));
                        self.kernel.blocks.push(Block { cold, ..Block::default() });
                        self.jump(edge, numbers);
                    }
                }
                data if data.opcode() == Opcode::Return => {
                    let status = dfg.inst_args(inst).first().map(|&status| Arg::FixedUse(self.register(status), RAX));
                    self.push(Code::INVALID, Purpose::Return, status.as_slice());
                }
                _ => {
                    let first = self.open_block().instructions.len();
                    let selected = self.instruction(inst);
                    let is_encodable =
                        self.open_block().instructions[first..].iter().all(|new| new.code != Code::INVALID);
                    selected.filter(|()| is_encodable).ok_or_else(|| format!("`{}`", dfg.display_inst(inst)))?;
                }
            }
        }
        Ok(())
    }

    fn jump(&mut self, edge: BlockCall, numbers: &SecondaryMap<ir::Block, usize>) {
        let lists = &self.function.dfg.value_lists;
        let arguments =
            edge.args(lists).filter_map(|argument| argument.as_value()).map(|value| self.register(value)).collect();
        self.push(Code::INVALID, Purpose::Jump, &[]);
        let block = self.open_block();
        (block.successors, block.arguments) = (vec![numbers[edge.block(lists)]], arguments);
    }

    fn instruction(&mut self, inst: Inst) -> Option<()> {
        let dfg = &self.function.dfg;
        let (data, args) = (dfg.insts[inst], dfg.inst_args(inst));
        let intrinsic =
            if let InstructionData::Call { func_ref, .. } = data { self.intrinsics[func_ref] } else { None };
        let Some(&result) = dfg.inst_results(inst).first() else {
            return match intrinsic {
                Some(intrinsic) => self.intrinsic_effect(intrinsic, args),
                None => self.store(data.opcode(), args, data.load_store_offset()?),
            };
        };
        let ty = dfg.value_type(result);
        self.registers[result] = Some(match (data, intrinsic) {
            (_, Some(intrinsic)) => self.intrinsic(intrinsic, ty, args)?,
            (InstructionData::Load { opcode, arg, offset, .. }, _) => self.load(opcode, ty, arg, offset.into())?,
            _ if ty.is_vector() => self.vector(data, ty, args)?,
            _ => self.scalar(data, ty, args)?,
        });
        Some(())
    }

    fn open_block(&mut self) -> &mut Block {
        self.kernel.blocks.last_mut().expect("a block is open")
    }

    fn push(&mut self, code: Code, purpose: Purpose, args: &[Arg]) -> &mut Instruction {
        let instructions = &mut self.open_block().instructions;
        instructions.push(Instruction::new(code, purpose, args));
        instructions.last_mut().expect("just pushed")
    }

    /// The instruction that was selected last.
    fn last(&mut self) -> &mut Instruction {
        self.open_block().instructions.last_mut().expect("an instruction")
    }

    /// An instruction whose first operand is its result.
    fn define(&mut self, code: Code, view: View, inputs: &[Arg]) -> VReg {
        let result = self.kernel.new_register(view.class());
        let args: SmallVec<[Arg; 4]> = [Arg::Def(result, view)].into_iter().chain(inputs.iter().copied()).collect();
        self.push(code, Purpose::Pure, &args);
        result
    }

    /// An instruction whose first operand is an input, and then its result.
    fn update(&mut self, code: Code, view: View, input: VReg, rest: &[Arg]) -> VReg {
        let result = self.define(code, view, rest);
        self.last().args[0] = Arg::Update { result, input, view };
        result
    }

    fn code(&self, row: Row) -> Code {
        row.code(self.kernel.avx512)
    }

    fn register(&self, value: Value) -> VReg {
        self.registers[value].expect("a definition comes before its uses")
    }

    fn type_of(&self, value: Value) -> Type {
        self.function.dfg.value_type(value)
    }

    fn constant(&mut self, constant: Constant) -> VReg {
        *self.constants.entry(constant).or_insert_with_key(|constant| {
            let register = self.kernel.new_register(match constant {
                Constant::Integer(_) | Constant::Slot(_) => GENERAL,
                Constant::Vector(_) => VECTOR,
                Constant::Mask(_) => MASK,
            });
            self.kernel.constants.insert(register, constant.clone());
            register
        })
    }

    /// A vector constant from each of its 32-bit lanes.
    fn dwords(&mut self, dword: impl Fn(usize) -> u32) -> VReg {
        let bytes = (0..self.dword_count()).flat_map(|lane| dword(lane).to_le_bytes()).collect();
        self.constant(Constant::Vector(bytes))
    }

    fn dword_count(&self) -> usize {
        usize::from(self.kernel.full().bytes()) / 4
    }

    fn integer(&self, value: Value) -> Option<i64> {
        if let Some(&Constant::Integer(integer)) = self.kernel.constants.get(&self.register(value)) {
            Some(integer)
        } else {
            None
        }
    }

    /// The value's instruction and its operands, if it is in the current loop: using those of one that was hoisted would
    /// undo the hoisting.
    fn nearby(&self, value: Value) -> Option<(InstructionData, SmallVec<[Value; 3]>)> {
        let (dfg, inst) = (&self.function.dfg, self.function.dfg.value_def(value).inst()?);
        let is_near = self.loops[self.function.layout.inst_block(inst)?] == self.loops[self.current];
        is_near.then(|| (dfg.insts[inst], SmallVec::from_slice(dfg.inst_args(inst))))
    }

    /// The operands of the value's instruction, if it is nearby and has this opcode.
    fn operands_of(&self, opcode: Opcode, value: Value) -> Option<SmallVec<[Value; 3]>> {
        self.nearby(value).filter(|(data, _)| data.opcode() == opcode).map(|(_, args)| args)
    }
}
