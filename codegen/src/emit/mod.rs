//! Builds one function of Cranelift IR from operations on words and packs.
//!
//! A [`Word`] is a 64-bit integer for addresses and indices. A [`Pack`] is any number of lanes of one element type, in
//! as many registers as that takes, so that unrolling and tails are only a choice of lane count. The same calls give
//! scalar, 128-, 256- and 512-bit code, with the same results, and never a trap or a library call.
//!
//! Equal pure operations are emitted once. Each lands in front of the outermost loop that does not define one of its
//! operands, but never leaves an `if`. What nothing uses is dropped.
//!
//! ```text
//! let (counted, i, _) = e.begin_loop(first, end, 16, &Carried::default());
//! let at = e.element_address(base, i, 4);
//! let x = e.load(F32, 16, at, Access::Ordered);
//! let y = e.unary(UnaryOp::Tanh, &x);
//! e.store(&y, at);
//! e.end_loop(counted, &Carried::default());
//! ```

mod calls;
mod control;
mod convert;
mod dense;
mod finish;
mod float;
pub(crate) mod formula;
mod integer;
mod lanes;
pub(crate) mod math;
mod memory;
mod node;
mod pack;
mod register;
mod scalars;
mod soft_fma;
#[cfg(test)]
pub(crate) mod tests;
mod word;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, AbiParam, Block, FuncRef, Type, Value, types};
use rustc_hash::FxHashMap;

pub(crate) use calls::symbol_named;
pub use control::{Carried, If, Likelihood, Loop, While};
pub use finish::Emitted;
pub use memory::{Access, Address, Cache};
pub(crate) use node::{ANY_LANE, Intrinsic};
pub use pack::Pack;
pub use word::Word;

use crate::target::{Family, Target};
use node::{Node, Scope};

/// A function's type in the target's C calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// How many 64-bit parameters it takes. A 256- or 512-bit function takes at most four.
    pub words: usize,
    /// Whether it returns an `int32_t`.
    pub status: bool,
}

impl Signature {
    pub(crate) fn to_cranelift(self, target: &Target) -> ir::Signature {
        let mut signature = ir::Signature::new(target.isa().default_call_conv());
        signature.params.resize(self.words, AbiParam::new(types::I64));
        signature.returns.extend(self.status.then(|| AbiParam::new(types::I32).sext()));
        signature
    }
}

/// A function under construction.
pub struct Emitter {
    target: Target,
    bits: u32,
    is_dense: bool,
    has_fma: bool,
    signature: Signature,
    function: ir::Function,
    /// Where the next instruction that cannot move goes.
    block: Block,
    /// The function's body, and then each open loop and branch.
    scopes: Vec<Scope>,
    numbered: FxHashMap<Node, Value>,
    definitions: SecondaryMap<Value, Option<Node>>,
    /// The index of the scope that defines each value.
    levels: SecondaryMap<Value, usize>,
    intrinsics: FxHashMap<(Intrinsic, Option<Type>, Vec<Type>), FuncRef>,
    externals: Vec<String>,
}

impl Emitter {
    /// Starts a function whose vectors have `bits` bits: 0 (scalar registers), 128, 256 or 512, up to the target's.
    pub fn new(target: &Target, bits: u32, signature: Signature) -> Self {
        assert!(matches!(bits, 0 | 128 | 256 | 512) && bits <= target.vector_bits(), "{target:?} lacks {bits} bits");
        let mut function = ir::Function::with_name_signature(Default::default(), signature.to_cranelift(target));
        let block = function.dfg.make_block();
        function.layout.append_block(block);
        for _ in 0..signature.words {
            function.dfg.append_block_param(block, types::I64);
        }
        Emitter {
            target: target.clone(),
            bits,
            is_dense: false,
            has_fma: target.has_fma(),
            signature,
            function,
            block,
            scopes: vec![Scope::default()],
            numbered: FxHashMap::default(),
            definitions: SecondaryMap::new(),
            levels: SecondaryMap::new(),
            intrinsics: FxHashMap::default(),
            externals: Vec::new(),
        }
    }

    pub fn has_vectors(&self) -> bool {
        self.bits > 0
    }

    /// Whether one instruction multiplies by a power of two of any size.
    pub(crate) fn has_scale(&self) -> bool {
        self.bits == 512
    }

    /// Whether one instruction picks a register's lanes by indices that are known only while running.
    pub fn picks_lanes(&self) -> bool {
        self.is_wide()
    }

    /// How many registers there are for packs.
    pub fn registers(&self) -> usize {
        self.target.machine().narrowed(self.bits as usize).registers()
    }

    pub fn has_fma(&self) -> bool {
        self.has_fma
    }

    pub fn parameter(&self, index: usize) -> Word {
        Word(self.function.dfg.block_params(self.entry_block())[index])
    }

    fn entry_block(&self) -> Block {
        self.function.layout.entry_block().expect("made with the emitter")
    }

    fn is_wide(&self) -> bool {
        self.bits > 128
    }

    fn has_neon(&self) -> bool {
        self.has_vectors() && self.target.family() == Family::Arm
    }

    fn is_x86(&self) -> bool {
        self.target.family() == Family::X86
    }
}
