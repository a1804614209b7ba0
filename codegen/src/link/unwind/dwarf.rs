//! `.eh_frame`, for ELF and for Mach-O on aarch64.

use cranelift_codegen::gimli::write::{Address, CallFrameInstruction, EhFrame, EndianVec, FrameDescriptionEntry};
use cranelift_codegen::gimli::write::{FrameTable, RelocateWriter, Relocation, RelocationTarget};
use cranelift_codegen::gimli::{self, LittleEndian, X86_64};
use cranelift_object::object::write::{self, Object, StandardSection, SymbolId};
use cranelift_object::object::{BinaryFormat, RelocationFlags, RelocationKind, SectionKind, elf};

use super::{failed, generic};
use crate::code::{MachineCode, Prologue, Unwind};
use crate::link::LinkError;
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

fn add_rules(entry: &mut FrameDescriptionEntry, prologue: &Prologue) {
    entry.add_instruction(prologue.pushed, CallFrameInstruction::CfaOffset(16));
    entry.add_instruction(prologue.pushed, CallFrameInstruction::Offset(X86_64::RBP, -16));
    entry.add_instruction(prologue.framed, CallFrameInstruction::CfaRegister(X86_64::RBP));
    for save in &prologue.saves {
        // DWARF numbers `rbx` and `r12` to `r15` as the hardware does, and only Windows saves others.
        let register = gimli::Register(save.register.hw_enc() as u16);
        entry.add_instruction(save.offset, CallFrameInstruction::Offset(register, -16 - save.depth as i32));
    }
}

pub fn add(object: &mut Object, target: &Target, functions: &[(SymbolId, &MachineCode)]) -> Result<(), LinkError> {
    let is_elf = object.format() == BinaryFormat::Elf;
    let mut common = target.isa().create_systemv_cie().ok_or_else(|| failed("the target has none"))?;
    // Apple's assembler writes addresses of 64 bits.
    common.fde_address_encoding =
        gimli::DW_EH_PE_pcrel | if is_elf { gimli::DW_EH_PE_sdata4 } else { gimli::DW_EH_PE_absptr };
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for (symbol, (_, code)) in functions.iter().enumerate() {
        let address = Address::Symbol { symbol, addend: 0 };
        let mut entry = FrameDescriptionEntry::new(address, code.instruction_bytes as u32);
        match &code.unwind {
            Unwind::Leaf => {}
            Unwind::X86(prologue) => add_rules(&mut entry, prologue),
            Unwind::Dwarf(info) => entry = info.to_fde(address),
        }
        table.add_fde(common, entry);
    }
    let mut written = EhFrame(Section { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() });
    table.write_eh_frame(&mut written).map_err(failed)?;

    let section = match is_elf {
        true => object.add_section(Vec::new(), b".eh_frame".to_vec(), SectionKind::ReadOnlyData),
        false => object.section_id(StandardSection::EhFrame),
    };
    object.set_section_data(section, written.0.bytes.into_vec(), 8);
    for relocation in written.0.relocations {
        let RelocationTarget::Symbol(index) = relocation.target else { return Err(failed("a section is referred to")) };
        // On ELF through its section, as an exported function's symbol could be replaced when a library is loaded.
        let (symbol, addend) = match is_elf {
            true => object.symbol_section_and_offset(functions[index].0).ok_or_else(|| failed("no code"))?,
            false => (functions[index].0, 0),
        };
        let flags = match target.family() {
            Family::Riscv => RelocationFlags::Elf { r_type: elf::R_RISCV_32_PCREL },
            _ => generic(RelocationKind::Relative, 8 * relocation.size),
        };
        let relocation = write::Relocation { offset: relocation.offset as u64, symbol, addend: addend as i64, flags };
        object.add_relocation(section, relocation).map_err(failed)?;
    }
    Ok(())
}
