//! `.pdata` and `.xdata`, for COFF on x86-64 (Microsoft, "x64 exception handling").
//!
//! A save's place counts up from a base, which is the frame pointer less a multiple of 16. So the codes tell of a
//! prologue that pushes `rbp`, allocates room for the saves, points `rbp` at the top of that, and fills it.

use cranelift_object::object::write::{Object, Relocation, SymbolId};
use cranelift_object::object::{RelocationKind, SectionKind};
use regalloc2::RegClass;

use super::{failed, generic};
use crate::code::{MachineCode, Prologue, Unwind};
use crate::link::LinkError;

const VERSION: u8 = 1;
const RBP: u8 = 5;

const PUSH_NONVOL: u8 = 0;
const ALLOC_LARGE: u8 = 1;
const SET_FPREG: u8 = 3;
const SAVE_NONVOL: u8 = 4;
const SAVE_XMM128: u8 = 8;

/// An `UNWIND_INFO`, whose codes undo the prologue from its end.
fn unwind_info(prologue: &Prologue) -> Result<Vec<u8>, LinkError> {
    let room = prologue.saves.iter().map(|save| save.depth).max().unwrap_or(0).next_multiple_of(16);
    let end = prologue.saves.last().map_or(prologue.framed, |save| save.offset);
    let (Ok(end), Ok(room)) = (u8::try_from(end), u8::try_from(room)) else {
        return Err(failed("a prologue is too long"));
    };
    let mut slots: Vec<[u8; 2]> = Vec::new();
    for save in prologue.saves.iter().rev() {
        let (operation, unit) =
            if save.register.class() == RegClass::Int { (SAVE_NONVOL, 8) } else { (SAVE_XMM128, 16) };
        slots.push([save.offset as u8, operation | (save.register.hw_enc() as u8) << 4]);
        slots.push([(room - save.depth as u8) / unit, 0]);
    }
    slots.push([prologue.framed as u8, SET_FPREG]);
    if room > 0 {
        slots.extend([[prologue.framed as u8, ALLOC_LARGE], [room / 8, 0]]);
    }
    slots.push([prologue.pushed as u8, PUSH_NONVOL | RBP << 4]);
    let header = [VERSION, end, slots.len() as u8, RBP | (room / 16) << 4];
    slots.resize(slots.len().next_multiple_of(2), [0, 0]);
    Ok([&header, slots.as_flattened()].concat())
}

pub fn add(object: &mut Object, functions: &[(SymbolId, &MachineCode)]) -> Result<(), LinkError> {
    let [table, codes] =
        [".pdata", ".xdata"].map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData));
    let codes_symbol = object.section_symbol(codes);
    for &(function, code) in functions {
        // A leaf needs no entry.
        let Unwind::X86(prologue) = &code.unwind else { continue };
        let info = object.append_section_data(codes, &unwind_info(prologue)?, 4);
        for (symbol, addend) in [(function, 0), (function, code.instruction_bytes as i64), (codes_symbol, info as i64)]
        {
            let (offset, flags) =
                (object.append_section_data(table, &[0; 4], 4), generic(RelocationKind::ImageOffset, 32));
            object.add_relocation(table, Relocation { offset, symbol, addend, flags }).map_err(failed)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use regalloc2::PReg;

    use super::*;
    use crate::code::Save;

    #[test]
    fn saves_count_up_from_the_frame_base() {
        let rbx = Save { offset: 5, register: PReg::new(3, RegClass::Int), depth: 8 };
        let xmm6 = Save { offset: 14, register: PReg::new(6, RegClass::Float), depth: 32 };
        let info = unwind_info(&Prologue { pushed: 1, framed: 4, saves: vec![rbx, xmm6] }).unwrap();
        assert_eq!(info, [1, 14, 8, 0x25, 14, 0x68, 0, 0, 5, 0x34, 3, 0, 4, 3, 4, 1, 4, 0, 1, 0x50]);
    }
}
