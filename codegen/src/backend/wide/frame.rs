//! The stack frame, in the System V or the Windows calling convention.
//!
//! From the top: the return address, the frame pointer, the saved general registers, the saved vector registers, padding
//! to 64 bytes, the stack slots, and the spills at the stack pointer.

use iced_x86::Code;
use regalloc2::{Edit, Output, PReg};

use super::assemble::Operand::{self, Immediate};
use super::assemble::{Assembler, RBP, RSP};
use super::machine::{GENERAL, Kernel, VECTOR, View};
use crate::code::{Prologue, Save};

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
    /// An offset from the stack pointer.
    pub slots: i32,
    /// Those of the slots and the spills.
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
        Frame { bytes: slots + kernel.slot_bytes as i32, saved_general, saved_vectors, slots }
    }

    /// The most stack that it takes below the frame pointer.
    pub fn most_bytes(&self) -> usize {
        8 * self.saved_general.len() + 16 * self.saved_vectors.len() + self.bytes as usize + 8 + 64
    }

    /// Each saved vector register, and how far below the frame pointer it is kept.
    fn vector_places(&self) -> impl Iterator<Item = (PReg, i32)> {
        let first = (8 * self.saved_general.len()).next_multiple_of(16) as i32 + 16;
        self.saved_vectors.iter().copied().zip((first..).step_by(16))
    }

    /// Writes the prologue at the function's start.
    pub fn enter(&self, code: &mut Assembler) -> Result<Prologue, String> {
        code.push(Code::Push_r64, &[FRAME_POINTER])?;
        let pushed = code.bytes.len() as u32;
        code.push(Code::Mov_rm64_r64, &[FRAME_POINTER, STACK_POINTER])?;
        let mut prologue = Prologue { pushed, framed: code.bytes.len() as u32, saves: Vec::new() };
        for (&saved, depth) in self.saved_general.iter().zip((8..).step_by(8)) {
            code.push(Code::Push_r64, &[register(saved, View::Qword)])?;
            prologue.saves.push(Save { offset: code.bytes.len() as u32, register: saved, depth });
        }
        if let Some((_, depth)) = self.vector_places().last() {
            code.push(Code::Lea_r64_m, &[STACK_POINTER, Operand::at(RBP, -depth)])?;
        }
        for (saved, depth) in self.vector_places() {
            code.push(Code::VEX_Vmovups_xmmm128_xmm, &[Operand::at(RBP, -depth), register(saved, View::Xmm)])?;
            prologue.saves.push(Save { offset: code.bytes.len() as u32, register: saved, depth: depth as u32 });
        }
        if self.bytes == 0 {
            return Ok(prologue);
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
        Ok(prologue)
    }

    pub fn leave(&self, code: &mut Assembler) -> Result<(), String> {
        for (saved, depth) in self.vector_places() {
            code.push(Code::VEX_Vmovups_xmm_xmmm128, &[register(saved, View::Xmm), Operand::at(RBP, -depth)])?;
        }
        // Legacy SSE instructions in the caller would stall on the upper halves.
        code.push(Code::VEX_Vzeroupper, &[])?;
        if self.bytes > 0 || !self.saved_vectors.is_empty() {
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
