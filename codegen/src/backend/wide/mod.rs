//! The back end for 256- and 512-bit kernels on x86-64, which Cranelift's own stops short of.
//!
//! It takes a leaf function in the subset of Cranelift IR that the emitter writes, already numbered and hoisted:
//!
//! 1. `select` turns each instruction into machine instructions on virtual registers, from one `table` for both widths.
//! 2. `operands` drops what is unused, folds loads and constants into operands, and picks the form of each FMA.
//! 3. `allocate` runs `regalloc2`.
//! 4. `encode` writes the frame, the instructions and the constant pool, and `assemble` makes their bytes.
//!
//! 256-bit code uses VEX encodings and 16 vector registers; 512-bit code uses EVEX encodings and 32.
//! Only 256-bit code has lanes of 8 and 16 bits.

mod allocate;
pub(crate) mod assemble;
mod encode;
mod frame;
mod layout;
pub(crate) mod machine;
mod operands;
mod select;
mod table;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir;

use crate::code::MachineCode;
use crate::emit::Intrinsic;

/// Fails with a description of what it cannot compile.
pub(crate) fn compile(
    function: &ir::Function,
    intrinsics: &SecondaryMap<ir::FuncRef, Option<Intrinsic>>,
    bits: u32,
) -> Result<MachineCode, String> {
    let mut kernel = select::select(function, intrinsics, bits)?;
    operands::settle(&mut kernel);
    let allocation = allocate::allocate(&kernel)?;
    encode::encode(&kernel, &allocation)
}
