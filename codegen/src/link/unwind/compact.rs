//! `__compact_unwind`, for Mach-O on x86-64. The encodings are those of libunwind's `compact_unwind_encoding.h`.

use cranelift_object::object::write::{Object, Relocation, SymbolId};
use cranelift_object::object::{RelocationKind, SectionFlags, SectionKind, macho};

use super::{failed, generic};
use crate::code::{MachineCode, Prologue, Save, Unwind};
use crate::link::LinkError;

const RBP_FRAME: u32 = 1 << 24;
/// No frame, and a stack of one word: the return address.
const LEAF: u32 = 2 << 24 | 1 << 16;

/// How many words below the frame pointer the saves start, and three bits for the register in each word from there.
fn encoding(prologue: &Prologue) -> u32 {
    let lowest = prologue.saves.iter().map(|save| save.depth / 8).max().unwrap_or(0);
    let field = |save: &Save| {
        let position = [3, 12, 13, 14, 15].iter().position(|&number| number == save.register.hw_enc());
        (position.expect("System V saves `rbx` and `r12` to `r15`") as u32 + 1) << (3 * (lowest - save.depth / 8))
    };
    RBP_FRAME | lowest << 16 | prologue.saves.iter().map(field).sum::<u32>()
}

pub fn add(object: &mut Object, functions: &[(SymbolId, &MachineCode)]) -> Result<(), LinkError> {
    let section = object.add_section(b"__LD".to_vec(), b"__compact_unwind".to_vec(), SectionKind::Debug);
    object.section_mut(section).flags = SectionFlags::MachO { flags: macho::S_ATTR_DEBUG };
    for &(symbol, code) in functions {
        let encoding = if let Unwind::X86(prologue) = &code.unwind { encoding(prologue) } else { LEAF };
        // The address, the length and the encoding; no personality routine, and no data for one.
        let entry = [0, code.bytes.len() as u64 | u64::from(encoding) << 32, 0, 0].map(u64::to_le_bytes);
        let offset = object.append_section_data(section, entry.as_flattened(), 8);
        let flags = generic(RelocationKind::Absolute, 64);
        object.add_relocation(section, Relocation { offset, symbol, addend: 0, flags }).map_err(failed)?;
    }
    Ok(())
}
