//! The back end for 256- and 512-bit kernels.
use cranelift_codegen::{entity::SecondaryMap, ir};
pub(crate) fn compile(
    f: &ir::Function,
    _: &SecondaryMap<ir::FuncRef, Option<crate::emit::Intrinsic>>,
    bits: u32,
) -> Result<crate::link::MachineCode, String> {
    crate::emit::innermost_preheaders(f);
    Err(format!("{bits}-bit code yet"))
}
