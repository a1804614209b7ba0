//! The tables with which debuggers, profilers and C++ walk the stack through compiled code.

mod compact;
mod dwarf;
mod windows;

use cranelift_object::object::write::{Object, SymbolId};
use cranelift_object::object::{BinaryFormat, RelocationEncoding, RelocationFlags, RelocationKind};

use super::LinkError;
use crate::code::MachineCode;
use crate::target::{Family, Target};

pub fn add(object: &mut Object, target: &Target, functions: &[(SymbolId, &MachineCode)]) -> Result<(), LinkError> {
    match (object.format(), target.family()) {
        (BinaryFormat::Coff, _) => windows::add(object, functions),
        (BinaryFormat::MachO, Family::X86) => compact::add(object, functions),
        _ => dwarf::add(object, target, functions),
    }
}

fn failed(cause: impl std::fmt::Display) -> LinkError {
    LinkError::Layout(format!("in the unwind tables: {cause}"))
}

fn generic(kind: RelocationKind, size: u8) -> RelocationFlags {
    RelocationFlags::Generic { kind, encoding: RelocationEncoding::Generic, size }
}
