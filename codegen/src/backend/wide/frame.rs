//! The stack frame, in the System V or the Windows calling convention.
//!
//! From the top: the return address, the frame pointer, the saved general registers, padding to 64 bytes, the saved vector
//! registers, the stack slots, and the spills at the stack pointer.

use cranelift_codegen::gimli::write::CallFrameInstruction;
use cranelift_codegen::gimli::{self, X86_64};
use iced_x86::Code;
use regalloc2::{Edit, Output, PReg};

use super::assemble::Operand::{self, Immediate};
use super::assemble::{Assembler, RBP, RSP};
use super::machine::{GENERAL, Kernel, VECTOR, View};

const PAGE: i32 = 4096;
const STACK_POINTER: Operand = Operand::Register(RSP, View::Qword);
const FRAME_POINTER: Operand = Operand::Register(RBP, View::Qword);

fn register(register: PReg, view: View) -> Operand {
    Operand::Register(register.hw_enc() as u8, view)
}

pub fn is_callee_saved(register: PReg, windows: bool) -> bool {
    match (register.class(), register.hw_enc()) {
        (GENERAL, 3 | 12..) => true,
        (GENERAL, 6 | 7) | (VECTOR, 6..16) => windows,
        _ => false,
    }
}

pub struct Frame {
    saved_general: Vec<PReg>,
    saved_vectors: Vec<PReg>,
    /// Offsets from the stack pointer.
    pub slots: i32,
    vectors: i32,
    bytes: i32,
}

impl Frame {
    pub fn new(kernel: &Kernel, output: &Output) -> Self {
        let moved_to = output.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let mut saved: Vec<PReg> = output.allocs.iter().chain(moved_to).filter_map(|place| place.as_reg()).collect();
        saved.retain(|&register| is_callee_saved(register, kernel.windows));
        saved.sort_unstable();
        saved.dedup();
        let (saved_general, saved_vectors): (Vec<_>, Vec<_>) =
            saved.into_iter().partition(|register| register.class() == GENERAL);
        let slots = (output.num_spillslots * 8).next_multiple_of(64) as i32;
        let vectors = slots + kernel.slot_bytes as i32;
        Frame { bytes: vectors + saved_vectors.len() as i32 * 16, saved_general, saved_vectors, slots, vectors }
    }

    /// The most stack that it takes below the frame pointer.
    pub fn most_bytes(&self) -> usize {
        8 * self.saved_general.len() + self.bytes as usize + 64
    }

    fn vector_places(&self) -> impl Iterator<Item = (Operand, Operand)> {
        let places = (self.vectors..).step_by(16).map(|offset| Operand::at(RSP, offset));
        self.saved_vectors.iter().map(|&saved| register(saved, View::Xmm)).zip(places)
    }

    /// Writes the prologue at the function's start, and returns the rules for unwinding through the function.
    pub fn enter(&self, code: &mut Assembler) -> Result<Vec<(u32, CallFrameInstruction)>, String> {
        code.push(Code::Push_r64, &[FRAME_POINTER])?;
        let mut rules = vec![
            (code.bytes.len() as u32, CallFrameInstruction::CfaOffset(16)),
            (code.bytes.len() as u32, CallFrameInstruction::Offset(X86_64::RBP, -16)),
        ];
        code.push(Code::Mov_rm64_r64, &[FRAME_POINTER, STACK_POINTER])?;
        rules.push((code.bytes.len() as u32, CallFrameInstruction::CfaRegister(X86_64::RBP)));
        for (index, &saved) in self.saved_general.iter().enumerate() {
            code.push(Code::Push_r64, &[register(saved, View::Qword)])?;
            // DWARF numbers `rbx` and `r8` to `r15` as the hardware does; only Windows saves others, and it has no DWARF.
            let rule = CallFrameInstruction::Offset(gimli::Register(saved.hw_enc() as u16), -24 - 8 * index as i32);
            rules.push((code.bytes.len() as u32, rule));
        }
        if self.bytes == 0 {
            return Ok(rules);
        }
        // Touch each page in turn, so that a guard page is never stepped over. The alignment may take 56 bytes more.
        let (reserved, counter) = (self.bytes + 64, Operand::Register(0, View::Dword));
        if reserved >= PAGE {
            code.push(Code::Mov_r32_imm32, &[counter, Immediate((reserved / PAGE).into())])?;
            let again = Immediate(code.bytes.len() as i64);
            code.push(Code::Sub_rm64_imm32, &[STACK_POINTER, Immediate(PAGE.into())])?;
            code.push(Code::Test_rm32_r32, &[Operand::at(RSP, 0), counter])?;
            code.push(Code::Dec_rm32, &[counter])?;
            code.push(Code::Jne_rel8_64, &[again])?;
        }
        code.push(Code::Sub_rm64_imm32, &[STACK_POINTER, Immediate((reserved % PAGE - 64).into())])?;
        code.push(Code::And_rm64_imm8, &[STACK_POINTER, Immediate(-64)])?;
        for (saved, place) in self.vector_places() {
            code.push(Code::VEX_Vmovups_xmmm128_xmm, &[place, saved])?;
        }
        Ok(rules)
    }

    pub fn leave(&self, code: &mut Assembler) -> Result<(), String> {
        for (saved, place) in self.vector_places() {
            code.push(Code::VEX_Vmovups_xmm_xmmm128, &[saved, place])?;
        }
        // Legacy SSE instructions in the caller would stall on the upper halves.
        code.push(Code::VEX_Vzeroupper, &[])?;
        if self.bytes > 0 {
            let pushed = Operand::at(RBP, -8 * self.saved_general.len() as i32);
            code.push(Code::Lea_r64_m, &[STACK_POINTER, pushed])?;
        }
        for &saved in self.saved_general.iter().rev() {
            code.push(Code::Pop_r64, &[register(saved, View::Qword)])?;
        }
        code.push(Code::Pop_r64, &[FRAME_POINTER])?;
        code.push(Code::Retnq, &[])
    }
}
