//! Writes a program as a position-independent object file.

use std::io::{self, Write};

use cranelift_module::{DataDescription, FuncId, Linkage, Module};
use cranelift_object::object::write::{self, StandardSegment, SymbolSection, WritableBuffer};
use cranelift_object::object::{BinaryFormat, SectionFlags, SectionKind, SymbolKind, SymbolScope, elf};
use cranelift_object::{ObjectBuilder, ObjectModule};
use rustc_hash::FxHashMap;

use super::{LinkError, Program, Symbols, unwind};
use crate::backend::cpu_check;
use crate::code::Symbol;
use crate::target::Family;

/// Code and ordinary data must lie within 2 GiB of each other. On x86-64, weights of this many bytes go in a large
/// section (System V psABI, "Section Flags"), which linkers put beyond both. So several models add up to any size.
const FAR_BYTES: usize = 1 << 20;
const SHF_X86_64_LARGE: u64 = 0x1000_0000;

/// An object file, whose weights stay where they are until it is written.
pub struct Object<'p> {
    program: &'p Program,
    rest: Cut,
}

/// What the object's writer writes, less one run of bytes that stands in for the weights.
struct Cut {
    bytes: Vec<u8>,
    stand_in: Option<*const [u8]>,
    /// Where that was left out.
    position: Option<usize>,
}

impl WritableBuffer for Cut {
    fn len(&self) -> usize {
        self.bytes.len() + self.position.and(self.stand_in).map_or(0, |weights| weights.len())
    }

    fn reserve(&mut self, _: usize) -> Result<(), ()> {
        Ok(())
    }

    fn resize(&mut self, length: usize) {
        self.bytes.resize(self.bytes.len() + length - self.len(), 0);
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        match self.stand_in.is_some_and(|weights| std::ptr::eq(bytes, weights)) {
            true => self.position = Some(self.bytes.len()),
            false => self.bytes.extend_from_slice(bytes),
        }
    }
}

impl Object<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Cut { bytes, position, .. } = &self.rest;
        let Some(position) = *position else { return out.write_all(bytes) };
        out.write_all(&bytes[..position])?;
        self.program.write_constants(out)?;
        out.write_all(&bytes[position..])
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.rest.len());
        self.write(&mut bytes).expect("a vector takes all");
        bytes
    }
}

impl Program {
    /// An object that exports the entry functions and, after the prefix, `_arena_bytes`, `_cpu_supported` and for external
    /// weights `_set_weights`. It also exports the named `data`, which is read-only.
    pub fn to_object(&self, symbols: &Symbols, data: &[(&str, &[u8])]) -> Result<Object<'_>, LinkError> {
        let (name, triple) = (symbols.prefix.as_str(), self.target.triple());
        let bytes = if self.external.is_some() { 0 } else { self.constant_bytes() };
        if bytes >= 1 << 31 && triple.binary_format != target_lexicon::BinaryFormat::Elf {
            return Err(LinkError::TooLarge { bytes, target: triple.to_string() });
        }
        let builder = ObjectBuilder::new(self.target.isa().clone(), name, cranelift_module::default_libcall_names())?;
        let mut module = ObjectModule::new(builder);

        let (arena_name, check_name) = (format!("{name}_arena_bytes"), format!("{name}_cpu_supported"));
        let signature = module.make_signature();
        let mut externals: FxHashMap<&str, FuncId> = FxHashMap::default();
        for external in self.externals() {
            let is_entry = symbols.entries.iter().any(|entry| entry == external);
            if is_entry || [name, &arena_name, &check_name, &format!("{name}_set_weights")].contains(&external) {
                return Err(LinkError::NameTaken(external.to_owned()));
            }
            externals.insert(external, module.declare_function(external, Linkage::Import, &signature)?);
        }
        // Declared as an import and defined below, as the module would copy the weights twice.
        let constants = module.declare_data(&format!("{name}.constants"), Linkage::Import, false, false)?;
        let ids = self.declare_functions(&mut module, symbols)?;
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

        let arena_bytes = (self.exported_arena_bytes() as u64).to_le_bytes();
        for (name, bytes) in [(arena_name.as_str(), &arena_bytes[..])].into_iter().chain(data.iter().copied()) {
            let mut description = DataDescription::new();
            description.define(bytes.into());
            description.set_align(8);
            let id = module.declare_data(name, Linkage::Export, false, false)?;
            module.define_data(id, &description)?;
        }

        let mut product = module.finish();
        let symbol = product.data_symbol(constants);
        let stand_in = self.define_constants(&mut product.object, symbol);
        let functions =
            ids.iter().zip(&self.functions).map(|(&id, function)| (product.function_symbol(id), &function.code));
        let functions: Vec<_> = functions.chain([(product.function_symbol(check), &check_code)]).collect();
        unwind::add(&mut product.object, &self.target, &functions)?;
        let mut rest = Cut { bytes: Vec::new(), stand_in, position: None };
        product.object.emit(&mut rest).map_err(|error| LinkError::Layout(error.to_string()))?;
        assert_eq!(rest.position.is_some(), stand_in.is_some(), "a section is written in one piece");
        Ok(Object { program: self, rest })
    }

    /// Gives the constants' symbol its section. Large ones get untouched zeros in their place, which take no memory.
    fn define_constants(&self, object: &mut write::Object, symbol: write::SymbolId) -> Option<*const [u8]> {
        let is_elf = object.format() == BinaryFormat::Elf;
        let mut blob = vec![0; if self.external.is_some() { size_of::<u64>() } else { self.constant_bytes().max(1) }];
        let stand_in = (is_elf && blob.len() >= FAR_BYTES).then(|| std::ptr::from_ref(&blob[..]));
        let section = if self.external.is_some() {
            let segment = object.segment_name(StandardSegment::Data).to_vec();
            let name = match object.format() {
                BinaryFormat::MachO => "__weights",
                BinaryFormat::Coff => ".data$weights",
                _ => ".data.weights",
            };
            object.add_section(segment, name.into(), SectionKind::Data)
        } else {
            if stand_in.is_none() {
                self.copy_constants(&mut blob);
            }
            let is_far = stand_in.is_some() && self.target.family() == Family::X86;
            let name = match object.format() {
                BinaryFormat::MachO => "__weights",
                BinaryFormat::Coff => ".rdata$weights",
                _ if is_far => ".lrodata.weights",
                _ => ".rodata.weights",
            };
            let segment = object.segment_name(StandardSegment::Text).to_vec();
            let section = object.add_section(segment, name.into(), SectionKind::ReadOnlyData);
            if is_far {
                let sh_flags = u64::from(elf::SHF_ALLOC) | SHF_X86_64_LARGE;
                object.section_mut(section).flags = SectionFlags::Elf { sh_flags };
            }
            section
        };
        let symbol = object.symbol_mut(symbol);
        (symbol.section, symbol.size) = (SymbolSection::Section(section), blob.len() as u64);
        (symbol.kind, symbol.scope) = (SymbolKind::Data, SymbolScope::Compilation);
        object.set_section_data(section, blob, 64);
        stand_in
    }
}
