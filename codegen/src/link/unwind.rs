//! Writes `.eh_frame`, with which debuggers, profilers and C++ walk the stack through compiled code.

use cranelift_codegen::gimli::write::{Address, EhFrame, EndianVec, FrameDescriptionEntry, FrameTable};
use cranelift_codegen::gimli::write::{RelocateWriter, Relocation, RelocationTarget};
use cranelift_codegen::gimli::{self, LittleEndian};
use cranelift_object::object::write::{self, Object, SymbolId};
use cranelift_object::object::{RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, elf};

use super::LinkError;
use crate::code::{MachineCode, Unwind};
use crate::target::{Family, Target};

struct Section {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<Relocation>,
}

impl RelocateWriter for Section {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.relocations.push(relocation);
    }
}

pub(super) fn add_eh_frame(
    object: &mut Object,
    target: &Target,
    functions: &[(SymbolId, &MachineCode)],
) -> Result<(), LinkError> {
    let failed = |error: &dyn std::fmt::Display| LinkError::Layout(format!("in .eh_frame: {error}"));
    let mut common = target.isa().create_systemv_cie().ok_or_else(|| failed(&"the target has none"))?;
    common.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for (symbol, (_, code)) in functions.iter().enumerate() {
        let address = Address::Symbol { symbol, addend: 0 };
        match &code.unwind {
            Unwind::None => {}
            Unwind::Cranelift(info) => table.add_fde(common, info.to_fde(address)),
            Unwind::Rules(rules) => {
                let mut entry = FrameDescriptionEntry::new(address, code.instruction_bytes as u32);
                rules.iter().for_each(|(offset, rule)| entry.add_instruction(*offset, rule.clone()));
                table.add_fde(common, entry);
            }
        }
    }
    let mut written = EhFrame(Section { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() });
    table.write_eh_frame(&mut written).map_err(|error| failed(&error))?;

    let section = object.add_section(Vec::new(), b".eh_frame".to_vec(), SectionKind::ReadOnlyData);
    object.set_section_data(section, written.0.bytes.into_vec(), 8);
    let flags = match target.family() {
        Family::Riscv => RelocationFlags::Elf { r_type: elf::R_RISCV_32_PCREL },
        _ => {
            RelocationFlags::Generic { kind: RelocationKind::Relative, encoding: RelocationEncoding::Generic, size: 32 }
        }
    };
    for relocation in written.0.relocations {
        let RelocationTarget::Symbol(index) = relocation.target else {
            return Err(failed(&"a section is referred to"));
        };
        // Through its section, as an exported function's symbol could be replaced when a library is loaded.
        let (symbol, addend) =
            object.symbol_section_and_offset(functions[index].0).ok_or_else(|| failed(&"no code"))?;
        let relocation = write::Relocation { offset: relocation.offset as u64, symbol, addend: addend as i64, flags };
        object.add_relocation(section, relocation).map_err(|error| failed(&error))?;
    }
    Ok(())
}
