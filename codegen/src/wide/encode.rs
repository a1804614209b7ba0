//! Encodes each block with its registers in place, through `iced-x86`.

use iced_x86::{self as x86, Code, IcedError, MemoryOperand, OpKind, Register};
use regalloc2::{Allocation, Block, Edit, InstOrEdit, PReg};

use super::allocate::Allocated;
use super::frame::Frame;
use super::layout::{self, Exit, Fragment};
use super::machine::{Arg, Base, GENERAL, Instruction, Kernel, Role, VECTOR, View};
use super::table;
use crate::link::{MachineCode, Unwind};

pub fn register(register: PReg, view: View) -> Register {
    let number = register.hw_enc() as u32;
    number
        + match view {
            // The four high-byte registers lie between `bl` and `spl`.
            View::Byte if number >= 4 => Register::AH,
            View::Byte => Register::AL,
            View::Word => Register::AX,
            View::Dword => Register::EAX,
            View::Qword => Register::RAX,
            View::Xmm => Register::XMM0,
            View::Ymm => Register::YMM0,
            View::Zmm => Register::ZMM0,
            View::Mask => Register::K0,
        }
}

/// An operand with its place known.
#[derive(Clone, Copy)]
enum Placed {
    Register(Register),
    Memory(MemoryOperand),
    Pooled { entry: usize, broadcast: bool },
    Immediate(OpKind, i64),
}

impl Placed {
    fn new(place: Allocation, view: View) -> Self {
        match place.as_stack() {
            Some(slot) => Placed::Memory(MemoryOperand::with_base_displ(Register::RSP, slot.index() as i64 * 8)),
            None => Placed::Register(in_register(place, view)),
        }
    }
}

fn in_register(place: Allocation, view: View) -> Register {
    register(place.as_reg().expect("the operand asked for a register"), view)
}

pub fn encode(kernel: &Kernel, Allocated { function, output }: &Allocated) -> Result<MachineCode, String> {
    let frame = Frame::new(kernel, output);
    let mut fragments = Vec::new();
    let mut rules = Vec::new();
    for (index, block) in kernel.blocks.iter().enumerate() {
        let mut code = Fragment::new(block.cold);
        if index == 0 {
            rules = frame.enter(&mut code).map_err(|error| format!("its prologue: {error}"))?;
        }
        for step in output.block_insts_and_edits(function, Block::new(index)) {
            let inst = match step {
                InstOrEdit::Inst(inst) => inst,
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    copy(kernel, &mut code, from, to).map_err(|error| format!("a move: {error}"))?;
                    continue;
                }
            };
            let instruction = function.instructions[inst.index()];
            match instruction.role {
                Role::Entry => {}
                Role::Jump => code.exit = Exit::Jump(block.successors[0]),
                Role::Branch(condition) => {
                    code.exit = Exit::Branch(condition, block.successors[0], block.successors[1])
                }
                Role::Return => frame.leave(&mut code).map_err(|error| format!("its epilogue: {error}"))?,
                _ => plain(kernel, &frame, &mut code, instruction, output.inst_allocs(inst))
                    .map_err(|error| format!("{:?}: {error}", instruction.code))?,
            }
        }
        fragments.push(code);
    }
    let (bytes, instruction_bytes) = layout::join(fragments, kernel).map_err(|error| format!("a jump: {error}"))?;
    Ok(MachineCode { bytes, instruction_bytes, alignment: 64, relocations: Vec::new(), unwind: Unwind::Rules(rules) })
}

fn copy(kernel: &Kernel, code: &mut Fragment, from: Allocation, to: Allocation) -> Result<(), IcedError> {
    let class = from.as_reg().or(to.as_reg()).expect("one end of a move is a register").class();
    let (view, load, store) = match class {
        GENERAL => (View::Qword, Code::Mov_r64_rm64, Code::Mov_rm64_r64),
        VECTOR => (kernel.full(), table::COPY.code(kernel.avx512), table::STORE.code(kernel.avx512)),
        _ => (View::Mask, Code::VEX_Kmovq_kr_km64, Code::VEX_Kmovq_m64_kr),
    };
    write(code, if to.is_reg() { load } else { store }, &[Placed::new(to, view), Placed::new(from, view)], None)
}

fn plain(
    kernel: &Kernel,
    frame: &Frame,
    code: &mut Fragment,
    instruction: &Instruction,
    places: &[Allocation],
) -> Result<(), IcedError> {
    let mut rest = places.iter().copied();
    let mut next = || rest.next().expect("a place for each operand");
    let mut operands: smallvec::SmallVec<[Placed; 5]> = smallvec::SmallVec::new();
    for &arg in &instruction.args {
        match arg {
            Arg::Def(_, view) | Arg::EarlyDef(_, view) | Arg::Use(_, view) | Arg::Any(_, view, _) => {
                operands.push(Placed::new(next(), view))
            }
            Arg::Update { view, .. } => operands.push(Placed::new([next(), next()][1], view)),
            Arg::Memory(memory) => {
                let (base, start) = match memory.base {
                    Base::None => (Register::None, 0),
                    Base::Register(_) => (in_register(next(), View::Qword), 0),
                    Base::Slots => (Register::RSP, frame.slots),
                };
                let (index, scale) = memory.index.map_or((Register::None, 1), |(index, scale)| {
                    (in_register(next(), if index.class() == VECTOR { kernel.full() } else { View::Qword }), scale)
                });
                let displacement = i64::from(start + memory.displacement);
                // The encoder grows a size of 1 to what the displacement needs.
                let size = if base == Register::None { 8 } else { u32::from(displacement != 0) };
                let operand =
                    MemoryOperand::new(base, index, scale.into(), displacement, size, memory.broadcast, Register::None);
                operands.push(Placed::Memory(operand));
            }
            Arg::Pooled { entry, broadcast } => operands.push(Placed::Pooled { entry, broadcast }),
            Arg::Immediate(kind, value) => operands.push(Placed::Immediate(kind, value)),
            Arg::FixedUse(..) | Arg::FixedDef(..) => _ = next(),
        }
    }
    let mask = instruction.mask.map(|(_, zeroing)| (in_register(next(), View::Mask), zeroing));
    match (instruction.role, &operands[..]) {
        (Role::Zero, &[result]) => write(code, instruction.code, &[result; 3], None),
        (Role::Gather, &[result, memory, mask @ Placed::Register(mask_register), start]) => {
            // A gather merges into its result and clears its mask.
            write(code, table::ZERO.code(kernel.avx512), &[Placed::new(places[0], View::Xmm); 3], None)?;
            if kernel.avx512 {
                write(code, Code::VEX_Kmovq_kr_km64, &[mask, start], None)?;
                return write(code, instruction.code, &[result, memory], Some((mask_register, false)));
            }
            write(code, table::LOAD[0].code(false), &[mask, start], None)?;
            write(code, instruction.code, &[result, memory, mask], None)
        }
        _ => write(code, instruction.code, &operands, mask),
    }
}

fn write(
    fragment: &mut Fragment,
    code: Code,
    operands: &[Placed],
    mask: Option<(Register, bool)>,
) -> Result<(), IcedError> {
    let mut instruction = x86::Instruction::new();
    instruction.set_code(code);
    let mut pooled = None;
    for (index, &operand) in (0..).zip(operands) {
        let memory = match operand {
            Placed::Register(register) => {
                instruction.try_set_op_kind(index, OpKind::Register)?;
                instruction.try_set_op_register(index, register)?;
                continue;
            }
            Placed::Immediate(kind, value) => {
                instruction.try_set_op_kind(index, kind)?;
                instruction.try_set_immediate_i64(index, value)?;
                continue;
            }
            Placed::Memory(memory) => memory,
            Placed::Pooled { entry, broadcast } => {
                pooled = Some(entry);
                MemoryOperand::new(Register::RIP, Register::None, 1, 0, 8, broadcast, Register::None)
            }
        };
        instruction.try_set_op_kind(index, OpKind::Memory)?;
        instruction.set_memory_base(memory.base);
        instruction.set_memory_index(memory.index);
        instruction.set_memory_index_scale(memory.scale);
        instruction.set_memory_displacement64(memory.displacement as u64);
        instruction.set_memory_displ_size(memory.displ_size);
        instruction.set_is_broadcast(memory.is_broadcast);
    }
    if let Some((mask, zeroing)) = mask {
        instruction.set_op_mask(mask);
        instruction.set_zeroing_masking(zeroing);
    }
    fragment.push(&instruction)?;
    if let Some(entry) = pooled {
        fragment.refer_to(entry);
    }
    Ok(())
}
