//! One function's machine code, as the back ends make it and the linker takes it.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::isa::unwind::systemv;

/// A function's index in its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

/// What a program has if its constants are in a file. Their symbol is then a pointer to them.
#[derive(Clone, Copy, Debug)]
pub struct ExternalWeights {
    /// The function that checks the file, and sets the pointer.
    pub setter: FunctionId,
    /// The words that the file starts with.
    pub header: [u64; 8],
}

/// What code refers to outside itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbol {
    Function(FunctionId),
    External(String),
    Constants,
    /// An offset in the function itself.
    Own(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct Relocation {
    pub offset: u32,
    pub kind: Reloc,
    pub symbol: Symbol,
    pub addend: i64,
}

/// One compiled function.
#[derive(Clone, Debug)]
pub struct MachineCode {
    pub(crate) bytes: Vec<u8>,
    /// The bytes after these are constants.
    pub(crate) instruction_bytes: usize,
    pub(crate) alignment: u32,
    pub(crate) relocations: Vec<Relocation>,
    pub(crate) unwind: Unwind,
    /// The stack that it takes below its frame pointer.
    pub(crate) frame_bytes: usize,
}

impl MachineCode {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// How to find a function's caller.
#[derive(Clone, Debug)]
pub(crate) enum Unwind {
    /// It touches neither the stack nor the return address.
    Leaf,
    X86(Prologue),
    Dwarf(systemv::UnwindInfo),
}

/// The start of a function on x86-64. Each offset is that of the first instruction after a step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prologue {
    /// After `push rbp`.
    pub pushed: u32,
    /// After `mov rbp, rsp`.
    pub framed: u32,
    /// They lie side by side under the frame pointer.
    pub saves: Vec<Save>,
}

/// A register that the caller owns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Save {
    pub offset: u32,
    pub register: regalloc2::PReg,
    /// How many bytes below the frame pointer it is kept.
    pub depth: u32,
}
