//! Encodes each block with its registers in place.

use iced_x86::Code;
use regalloc2::{Allocation, Block, Edit, InstOrEdit};
use smallvec::SmallVec;

use super::allocate::Allocated;
use super::assemble::{Address, Operand, RSP};
use super::frame::Frame;
use super::layout::{self, Exit, Fragment};
use super::machine::{Arg, Base, GENERAL, Instruction, Kernel, Purpose, VECTOR, View};
use super::table;
use crate::code::{MachineCode, Prologue, Unwind};

fn placed(place: Allocation, view: View) -> Operand {
    match place.as_stack() {
        Some(slot) => Operand::at(RSP, slot.index() as i32 * 8),
        None => Operand::Register(number(place), view),
    }
}

fn number(place: Allocation) -> u8 {
    place.as_reg().expect("the operand asked for a register").hw_enc() as u8
}

pub fn encode(kernel: &Kernel, Allocated { function, output }: &Allocated) -> Result<MachineCode, String> {
    let frame = Frame::new(kernel, output);
    let mut fragments = Vec::new();
    let mut prologue = Prologue::default();
    for (index, block) in kernel.blocks.iter().enumerate() {
        let mut code = Fragment::new(block.cold);
        if index == 0 {
            prologue = frame.enter(&mut code.text)?;
        }
        for step in output.block_insts_and_edits(function, Block::new(index)) {
            let inst = match step {
                InstOrEdit::Inst(inst) => inst,
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    copy(kernel, &mut code, from, to)?;
                    continue;
                }
            };
            let instruction = function.instructions[inst.index()];
            match instruction.purpose {
                Purpose::Entry => {}
                Purpose::Jump => code.exit = Exit::Jump(block.successors[0]),
                Purpose::Branch(condition) => {
                    code.exit = Exit::Branch(condition, block.successors[0], block.successors[1])
                }
                Purpose::Return => frame.leave(&mut code.text)?,
                _ => plain(kernel, &frame, &mut code, instruction, output.inst_allocs(inst))?,
            }
        }
        fragments.push(code);
    }
    let (bytes, instruction_bytes) = layout::join(fragments, kernel)?;
    let (unwind, frame_bytes) = (Unwind::X86(prologue), frame.most_bytes());
    Ok(MachineCode { bytes, instruction_bytes, alignment: 64, relocations: Vec::new(), unwind, frame_bytes })
}

fn copy(kernel: &Kernel, code: &mut Fragment, from: Allocation, to: Allocation) -> Result<(), String> {
    let class = from.as_reg().or(to.as_reg()).expect("one end of a move is a register").class();
    let (view, load, store) = match class {
        GENERAL => (View::Qword, Code::Mov_r64_rm64, Code::Mov_rm64_r64),
        VECTOR => (kernel.full(), table::COPY.code(kernel.avx512), table::STORE.code(kernel.avx512)),
        _ => (View::Mask, Code::VEX_Kmovq_kr_km64, Code::VEX_Kmovq_m64_kr),
    };
    code.text.push(if to.is_reg() { load } else { store }, &[placed(to, view), placed(from, view)])
}

fn plain(
    kernel: &Kernel,
    frame: &Frame,
    code: &mut Fragment,
    instruction: &Instruction,
    places: &[Allocation],
) -> Result<(), String> {
    let mut rest = places.iter().copied();
    let mut next = || rest.next().expect("a place for each operand");
    let (mut operands, mut pooled) = (SmallVec::<[Operand; 5]>::new(), None);
    for &arg in &instruction.args {
        match arg {
            Arg::Def(_, view) | Arg::EarlyDef(_, view) | Arg::Use(_, view) | Arg::Any(_, view, _) => {
                operands.push(placed(next(), view))
            }
            Arg::Update { view, .. } => operands.push(placed([next(), next()][1], view)),
            Arg::Memory(memory) => {
                let (base, start) = match memory.base {
                    Base::None => (None, 0),
                    Base::Register(_) => (Some(number(next())), 0),
                    Base::Slots => (Some(RSP), frame.slots),
                };
                let index = memory.index.map(|(index, scale)| {
                    (number(next()), if index.class() == VECTOR { kernel.full() } else { View::Qword }, scale)
                });
                let displacement = start + memory.displacement;
                operands.push(Operand::Memory(Address { base, index, displacement, broadcast: memory.broadcast }));
            }
            Arg::Pooled { entry, broadcast } => {
                pooled = Some(entry);
                operands.push(Operand::Memory(Address { broadcast, ..Address::default() }));
            }
            Arg::Immediate(value) => operands.push(Operand::Immediate(value)),
            Arg::FixedUse(..) | Arg::FixedDef(..) => _ = next(),
        }
    }
    let mask = instruction.mask.map(|(_, zeroing)| (number(next()), zeroing));
    match (instruction.purpose, &operands[..]) {
        (Purpose::Zero, &[result]) => code.text.push(instruction.code, &[result; 3]),
        (Purpose::Gather, &[result, memory, mask @ Operand::Register(mask_number, _), start]) => {
            // A gather merges into its result and clears its mask.
            code.text.push(table::ZERO.code(kernel.avx512), &[placed(places[0], View::Xmm); 3])?;
            let set_mask = if kernel.avx512 { Code::VEX_Kmovq_kr_km64 } else { table::LOAD[0].code(false) };
            code.text.push(set_mask, &[mask, start])?;
            code.refer_to(pooled);
            if kernel.avx512 {
                return code.text.push_masked(instruction.code, &[result, memory], Some((mask_number, false)));
            }
            code.text.push(instruction.code, &[result, memory, mask])
        }
        _ => code.text.push_masked(instruction.code, &operands, mask).map(|()| code.refer_to(pooled)),
    }
}
