//! Writes a program as a position-independent object file.

use cranelift_module::{DataDescription, FuncId, Linkage, Module};
use cranelift_object::object::write::{StandardSegment, SymbolSection};
use cranelift_object::object::{BinaryFormat, SectionFlags, SectionKind, SymbolKind, SymbolScope, elf};
use cranelift_object::{ObjectBuilder, ObjectModule};
use rustc_hash::FxHashMap;

use super::{LinkError, Program, unwind};
use crate::backend::cpu_check;
use crate::code::Symbol;
use crate::target::Family;

/// Code and ordinary data must lie within 2 GiB of each other. On x86-64, weights of this many bytes go in a large
/// section (System V psABI, "Section Flags"), which linkers put beyond both. So several models add up to any size.
const FAR_BYTES: usize = 1 << 20;
const SHF_X86_64_LARGE: u64 = 0x1000_0000;

impl Program {
    /// An object that exports the entry functions, the size `name_arena_bytes` and the test `name_cpu_supported`.
    pub fn to_object(&self, name: &str) -> Result<Vec<u8>, LinkError> {
        let (bytes, triple) = (self.constant_bytes(), self.target.triple());
        if bytes >= 1 << 31 && triple.binary_format != target_lexicon::BinaryFormat::Elf {
            return Err(LinkError::TooLarge { bytes, target: triple.to_string() });
        }
        let builder = ObjectBuilder::new(self.target.isa().clone(), name, cranelift_module::default_libcall_names())?;
        let mut module = ObjectModule::new(builder);

        let (arena_name, check_name) = (format!("{name}_arena_bytes"), format!("{name}_cpu_supported"));
        let signature = module.make_signature();
        let mut externals: FxHashMap<&str, FuncId> = FxHashMap::default();
        for external in self.externals() {
            let is_entry = (0..self.entries.len()).any(|position| self.entry_symbol(name, position) == external);
            if is_entry || [name, &arena_name, &check_name].contains(&external) {
                return Err(LinkError::NameTaken(external.to_owned()));
            }
            externals.insert(external, module.declare_function(external, Linkage::Import, &signature)?);
        }
        // Declared as an import and defined below, as the module would copy the weights twice.
        let constants = module.declare_data(&format!("{name}.constants"), Linkage::Import, false, false)?;
        let ids = self.declare_functions(&mut module, name)?;
        self.define_functions(&mut module, &ids, |relocation| {
            Some(match &relocation.symbol {
                Symbol::External(external) => (relocation.kind, externals[external.as_str()].into()),
                Symbol::Function(callee) => (relocation.kind, ids[callee.0 as usize].into()),
                _ => (relocation.kind, constants.into()),
            })
        })?;

        let (check, check_code) = (
            module.declare_function(&check_name, Linkage::Export, &signature)?,
            cpu_check(&self.target).map_err(|error| LinkError::Layout(error.to_string()))?,
        );
        module.define_function_bytes(check, check_code.alignment.into(), &check_code.bytes, &[])?;

        let mut size = DataDescription::new();
        size.define(Box::new((self.exported_arena_bytes() as u64).to_le_bytes()));
        size.set_align(8);
        let arena_bytes = module.declare_data(&arena_name, Linkage::Export, false, false)?;
        module.define_data(arena_bytes, &size)?;

        let mut product = module.finish();
        let (symbol, mut blob) = (product.data_symbol(constants), vec![0; bytes.max(1)]);
        self.copy_constants(&mut blob);
        let object = &mut product.object;
        let is_far =
            object.format() == BinaryFormat::Elf && self.target.family() == Family::X86 && blob.len() >= FAR_BYTES;
        let section_name = match object.format() {
            BinaryFormat::MachO => "__weights",
            BinaryFormat::Coff => ".rdata$weights",
            _ if is_far => ".lrodata.weights",
            _ => ".rodata.weights",
        };
        let segment = object.segment_name(StandardSegment::Text).to_vec();
        let section = object.add_section(segment, section_name.into(), SectionKind::ReadOnlyData);
        if is_far {
            object.section_mut(section).flags =
                SectionFlags::Elf { sh_flags: u64::from(elf::SHF_ALLOC) | SHF_X86_64_LARGE };
        }
        let symbol = object.symbol_mut(symbol);
        (symbol.section, symbol.size) = (SymbolSection::Section(section), blob.len() as u64);
        (symbol.kind, symbol.scope) = (SymbolKind::Data, SymbolScope::Compilation);
        object.set_section_data(section, blob, 64);

        if object.format() == BinaryFormat::Elf {
            let functions =
                ids.iter().zip(&self.functions).map(|(&id, function)| (product.function_symbol(id), &function.code));
            let functions: Vec<_> = functions.chain([(product.function_symbol(check), &check_code)]).collect();
            unwind::add_eh_frame(&mut product.object, &self.target, &functions)?;
        }
        product.emit().map_err(|error| LinkError::Layout(error.to_string()))
    }
}
