//! A program's machine code and constants, laid out as an object file or in this process's memory.
//!
//! Both hold the same instructions; only the addresses that are patched into them differ.

mod jit;
mod object;
mod unwind;

use std::io::{self, Write};
use std::sync::Arc;

use cranelift_codegen::binemit::Reloc;
use cranelift_module::{FuncId, Linkage, Module, ModuleReloc, ModuleRelocTarget};

pub use jit::{EntryPoint, Loaded};
pub use object::Object;

use crate::code::{ExternalWeights, FunctionId, MachineCode, Relocation, Symbol};
use crate::target::Target;

/// A return address and a saved frame pointer.
const LINKAGE_BYTES: usize = 16;

/// A function, and the name that its symbol ends with.
#[derive(Clone, Debug)]
pub struct NamedCode {
    pub name: String,
    pub code: MachineCode,
}

/// Bytes that are shared with the graph, not copied from it.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Everything that a compiled program consists of.
#[derive(Clone)]
pub struct Program {
    pub target: Target,
    pub functions: Vec<NamedCode>,
    /// The functions with the C signature `int32_t (args, results, arena, context)`: one for each size of each program.
    pub entries: Vec<FunctionId>,
    /// The pieces of the constant blob, each with its offset. The gaps are zero.
    pub constants: Vec<(usize, SharedBytes)>,
    pub external: Option<ExternalWeights>,
    /// Enough for any of the entries.
    pub arena_bytes: usize,
}

/// What a program is called in an object.
#[derive(Clone, Debug)]
pub struct Symbols {
    /// What all symbols but the entries' start with.
    pub prefix: String,
    pub entries: Vec<String>,
}

/// Why a program could not be laid out.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the program calls `{0}`, which nothing here defines")]
    Undefined(String),
    #[error("the name `{0}` is both the compiled function's and that of a function that it calls")]
    NameTaken(String),
    #[error("code for {0} cannot run on this machine")]
    Foreign(String),
    #[error("cannot map {bytes} bytes for the program: {cause}")]
    Memory { bytes: usize, cause: std::io::Error },
    #[error(
        "the program has {bytes} bytes of weights, and a linker for {target} takes under 2 GiB; pass some as arguments"
    )]
    TooLarge { bytes: usize, target: String },
    #[error("cannot lay out the code: {0}")]
    Layout(String),
}

impl From<cranelift_module::ModuleError> for LinkError {
    fn from(error: cranelift_module::ModuleError) -> Self {
        LinkError::Layout(error.to_string())
    }
}

impl Program {
    /// The size of the constant blob.
    pub fn constant_bytes(&self) -> usize {
        self.constants.iter().map(|(offset, bytes)| offset + (**bytes).as_ref().len()).max().unwrap_or(0)
    }

    /// The arena's size as C sees it. It is never 0, which no array may have and for which an allocator may give null.
    pub fn exported_arena_bytes(&self) -> usize {
        self.arena_bytes.max(64)
    }

    /// The size of the machine code.
    pub fn code_bytes(&self) -> usize {
        self.functions.iter().map(|function| function.code.bytes.len()).sum()
    }

    /// The most stack that a call takes in the program's own code.
    pub fn stack_bytes(&self) -> usize {
        // A function is defined after all that it calls or hands to the context.
        let mut needs: Vec<usize> = Vec::new();
        for NamedCode { code, .. } in &self.functions {
            let callee = |relocation: &Relocation| match relocation.symbol {
                Symbol::Function(id) => Some(needs[id.0 as usize]),
                _ => None,
            };
            let deepest = code.relocations.iter().filter_map(callee).max().unwrap_or(0);
            needs.push(LINKAGE_BYTES + code.frame_bytes + deepest);
        }
        self.entries.iter().map(|entry| needs[entry.0 as usize]).max().unwrap_or(0)
    }

    /// The C functions that the program calls, sorted by name.
    pub fn externals(&self) -> Vec<&str> {
        let relocations = self.functions.iter().flat_map(|function| &function.code.relocations);
        let mut names: Vec<&str> = relocations
            .filter_map(
                |relocation| if let Symbol::External(name) = &relocation.symbol { Some(name.as_str()) } else { None },
            )
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Copies the constants into zeroed memory of [`Program::constant_bytes`].
    fn copy_constants(&self, blob: &mut [u8]) {
        for (offset, bytes) in &self.constants {
            let bytes = (**bytes).as_ref();
            blob[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Writes the constant blob, without a copy of it in memory.
    fn write_constants(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut written = 0;
        for (offset, bytes) in &self.constants {
            let bytes = (**bytes).as_ref();
            out.write_all(&vec![0; offset - written])?;
            out.write_all(bytes)?;
            written = offset + bytes.len();
        }
        Ok(())
    }

    /// Writes the file of a program's external weights.
    pub fn write_weights(&self, external: ExternalWeights, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(external.header.map(u64::to_le_bytes).as_flattened())?;
        self.write_constants(out)
    }

    /// Declares the exported functions, and the others as local symbols.
    fn declare_functions(&self, module: &mut dyn Module, symbols: &Symbols) -> Result<Vec<FuncId>, LinkError> {
        let name = &symbols.prefix;
        let signature = module.make_signature();
        let declare = |(index, function): (usize, &NamedCode)| {
            if let Some(position) = self.entries.iter().position(|entry| entry.0 as usize == index) {
                return Ok(module.declare_function(&symbols.entries[position], Linkage::Export, &signature)?);
            }
            if self.external.is_some_and(|external| external.setter.0 as usize == index) {
                return Ok(module.declare_function(&format!("{name}_set_weights"), Linkage::Export, &signature)?);
            }
            let own = function.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            Ok(module.declare_function(&format!("{name}.{index}.{own}"), Linkage::Local, &signature)?)
        };
        self.functions.iter().enumerate().map(declare).collect()
    }

    /// Defines every function. `resolve` says how a relocation to something outside it is made, if at all.
    fn define_functions(
        &self,
        module: &mut dyn Module,
        ids: &[FuncId],
        resolve: impl Fn(&Relocation) -> Option<(Reloc, ModuleRelocTarget)>,
    ) -> Result<(), LinkError> {
        for (NamedCode { code, .. }, &id) in self.functions.iter().zip(ids) {
            let relocations = code.relocations.iter().filter_map(|relocation| {
                let (kind, name) = match relocation.symbol {
                    Symbol::Own(offset) => (relocation.kind, ModuleRelocTarget::FunctionOffset(id, offset)),
                    _ => resolve(relocation)?,
                };
                Some(ModuleReloc { offset: relocation.offset, kind, name, addend: relocation.addend })
            });
            module.define_function_bytes(id, code.alignment.into(), &code.bytes, &relocations.collect::<Vec<_>>())?;
        }
        Ok(())
    }
}
