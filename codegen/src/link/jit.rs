//! Loads a program into this process.

use std::ffi::c_void;
use std::sync::Mutex;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, ModuleReloc};
use memmap2::{Mmap, MmapMut};
use rustc_hash::FxHashMap;

use super::{LinkError, Program, Symbols};
use crate::code::{FunctionId, Symbol};
use crate::target::Family;

/// What the module sets aside for a call on Arm, and the most by which it rounds up what it is given.
const VENEER_BYTES: usize = 24;
const LARGEST_PAGE: usize = 64 << 10;

/// The compiled function: `status = entry(args, results, arena, context)`.
pub type EntryPoint = unsafe extern "C" fn(*const *const u8, *const *mut u8, *mut u8, *mut c_void) -> i32;

/// A program in executable memory, which is freed when this is dropped.
pub struct Loaded {
    entries: Vec<EntryPoint>,
    arena_bytes: usize,
    /// Never locked: the mutex only lets threads share what they do not touch.
    module: Mutex<Option<JITModule>>,
    _constants: Mmap,
}

impl Loaded {
    /// The compiled function for the first size, which may be called for as long as this value lives.
    pub fn entry(&self) -> EntryPoint {
        self.entries[0]
    }

    /// As [`Self::entry`], for each size.
    pub fn entries(&self) -> &[EntryPoint] {
        &self.entries
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().ok().and_then(Option::take) {
            // SAFETY: the entry point is only to be called while `self` lives, so none of the code is running.
            unsafe { module.free_memory() };
        }
    }
}

/// For a relocation to an entry of the global offset table, the one that leads to a symbol in the same way.
fn direct_form(kind: Reloc) -> Option<Reloc> {
    match kind {
        Reloc::X86GOTPCRel4 => Some(Reloc::X86PCRel4),
        Reloc::Aarch64AdrGotPage21 => Some(Reloc::Aarch64AdrPrelPgHi21),
        Reloc::RiscvGotHi20 => Some(Reloc::RiscvPCRelHi20),
        _ => None,
    }
}

impl Program {
    /// Makes the program callable. `resolve` gives the address of each of [`Program::externals`].
    pub fn load(&self, resolve: &dyn Fn(&str) -> Option<*const u8>) -> Result<Loaded, LinkError> {
        if !self.target.runs_here() {
            return Err(LinkError::Foreign(format!("{:?}", self.target)));
        }
        let constants = self.map_constants()?;
        let mut far = vec![(Symbol::Constants, constants.as_ptr())];
        for name in self.externals() {
            far.push((
                Symbol::External(name.to_owned()),
                resolve(name).ok_or_else(|| LinkError::Undefined(name.to_owned()))?,
            ));
        }

        // The module only places bytes. It wants flags without position independence, whatever made those bytes.
        let mut flags = settings::builder();
        flags.set("is_pic", "false").expect("Cranelift knows its own flags");
        let isa =
            cranelift_codegen::isa::Builder::from_target_isa(&**self.target.isa()).finish(settings::Flags::new(flags));
        let isa = isa.map_err(|error| LinkError::Layout(error.to_string()))?;
        let mut builder = JITBuilder::with_isa(isa, cranelift_module::default_libcall_names());
        builder.symbols(far.iter().enumerate().map(|(index, &(_, address))| (format!("far{index}"), address)));
        // Functions reach each other by 32-bit offsets, so they need one range of addresses: the default maps a few pages
        // at a time, wherever they fit. What is reserved and not used costs nothing.
        let bytes = self.most_loaded_bytes(far.len());
        let memory = ArenaMemoryProvider::new_with_size(bytes).map_err(std::io::Error::other);
        builder.memory_provider(Box::new(memory.map_err(|cause| LinkError::Memory { bytes, cause })?));
        let mut module = JITModule::new(builder);

        let entries = (0..self.entries.len()).map(|position| format!("entry{position}")).collect();
        let names = Symbols { prefix: "entry".to_owned(), entries };
        let (ids, signature) = (self.declare_functions(&mut module, &names)?, module.make_signature());
        let mut symbols: FxHashMap<Symbol, FuncId> =
            (0..).map(|index| Symbol::Function(FunctionId(index))).zip(ids.clone()).collect();
        for (index, (symbol, _)) in far.into_iter().enumerate() {
            symbols.insert(symbol, module.declare_function(&format!("far{index}"), Linkage::Import, &signature)?);
        }

        // Code reads addresses from the global offset table, which the module lacks: each gets a cell beside the code.
        // On Arm the cell starts a page, so that the offset within the page stays the 0 that the load was encoded with.
        let alignment = if self.target.family() == Family::Arm { 4096 } else { 16 };
        let mut cells = FxHashMap::default();
        for relocation in self.functions.iter().flat_map(|function| &function.code.relocations) {
            if direct_form(relocation.kind).is_some() && !cells.contains_key(&relocation.symbol) {
                let cell = module.declare_anonymous_function(&signature)?;
                let address =
                    ModuleReloc { offset: 0, kind: Reloc::Abs8, name: symbols[&relocation.symbol].into(), addend: 0 };
                module.define_function_bytes(cell, alignment, &[0; 8], &[address])?;
                cells.insert(&relocation.symbol, cell);
            }
        }
        self.define_functions(&mut module, &ids, |relocation| match direct_form(relocation.kind) {
            Some(kind) => Some((kind, cells[&relocation.symbol].into())),
            None if relocation.kind == Reloc::Aarch64Ld64GotLo12Nc => None,
            None => Some((relocation.kind, symbols[&relocation.symbol].into())),
        })?;
        module.finalize_definitions()?;
        let addresses = self.entries.iter().map(|entry| module.get_finalized_function(ids[entry.0 as usize]));
        // SAFETY: this is the address of a function in the C calling convention; calling it is the caller's `unsafe`.
        let entries = addresses.map(|entry| unsafe { std::mem::transmute::<*const u8, EntryPoint>(entry) }).collect();
        Ok(Loaded { entries, arena_bytes: self.arena_bytes, module: Mutex::new(Some(module)), _constants: constants })
    }

    /// Room for each function with its veneers, and for a cell for each of them and of so many far symbols.
    fn most_loaded_bytes(&self, far_symbols: usize) -> usize {
        let veneers: usize = self.functions.iter().map(|function| function.code.relocations.len() * VENEER_BYTES).sum();
        self.code_bytes() + veneers + (2 * self.functions.len() + far_symbols + 1) * LARGEST_PAGE
    }

    fn map_constants(&self) -> Result<Mmap, LinkError> {
        // Code for external weights reads their address first.
        let start = self.external.map_or(0, |external| size_of_val(&external.header));
        let bytes = start + self.constant_bytes().max(1);
        let failed = |cause| LinkError::Memory { bytes, cause };
        let mut blob = MmapMut::map_anon(bytes).map_err(failed)?;
        // Weights stream through the cache with fewer page walks. A kernel without huge pages refuses, to no harm.
        #[cfg(target_os = "linux")]
        let _ = blob.advise(memmap2::Advice::HugePage);
        let (pointer, constants) = blob.split_at_mut(start);
        pointer.iter_mut().zip(constants.as_ptr().expose_provenance().to_le_bytes()).for_each(|(to, byte)| *to = byte);
        self.copy_constants(constants);
        blob.make_read_only().map_err(failed)
    }
}
