//! The encodings of types.
//!
//! The codes are those of `VhloBytecode.cpp` and `StablehloBytecode.cpp` in openxla/stablehlo, and of
//! `BuiltinDialectBytecode.td` in llvm-project. Shardy's operations have MLIR's own types, and all others VHLO's.

use std::borrow::Cow;

use super::container::{AttributeId, Container, Entry, TypeId, entry_text};
use super::reader::Reader;
use super::{Decoded, damaged, quotable, unsupported};
use crate::{ElementType, element_type_named};

/// The size of a dimension that is open, and the bound of one that has none.
pub(super) const DYNAMIC: i64 = i64::MIN;

pub(super) enum Type<'f> {
    /// One without parts, as the text spells it.
    Named(Cow<'f, str>),
    Complex(TypeId),
    Tensor {
        shape: Vec<i64>,
        element: TypeId,
        encoding: Option<AttributeId>,
    },
    Unranked(TypeId),
    Tuple(Vec<TypeId>),
    Future(Vec<TypeId>),
    Function {
        parameters: Vec<TypeId>,
        results: Vec<TypeId>,
    },
}

fn named(name: &str) -> Type<'_> {
    Type::Named(name.into())
}

impl<'f> Type<'f> {
    pub fn decode(entry: &Entry<'f, Self>, container: &Container<'f>) -> Decoded<Self> {
        let reader = &mut { entry.bytes };
        if entry.is_text {
            return entry_text(reader).map(named);
        }
        let code = reader.number()?;
        let tensor = |reader: &mut Reader, encoding| {
            Ok(Type::Tensor { shape: reader.list(Reader::signed)?, element: container.read_type(reader)?, encoding })
        };
        let ty = match (entry.dialect, code) {
            (b"vhlo", _) if let Some(name) = vhlo_name(code) => named(name),
            (b"builtin", _) if let Some(name) = builtin_name(code) => named(name),
            (b"builtin", 0) => integer(reader)?,
            (b"stablehlo", 0) => named("!stablehlo.token"),
            (b"vhlo", 1) | (b"builtin", 9) => Type::Complex(container.read_type(reader)?),
            (b"vhlo", 8) | (b"builtin", 2) => {
                Type::Function { parameters: container.read_types(reader)?, results: container.read_types(reader)? }
            }
            (b"vhlo", 20) | (b"builtin", 13) => tensor(reader, None)?,
            (b"vhlo", 21) | (b"builtin", 14) => {
                let encoding = container.read_attribute(reader)?;
                tensor(reader, Some(encoding))?
            }
            (b"vhlo", 23) | (b"builtin", 15) => Type::Tuple(container.read_types(reader)?),
            (b"vhlo", 25) | (b"builtin", 18) => Type::Unranked(container.read_type(reader)?),
            (b"vhlo", 42) | (b"stablehlo", 1) => Type::Future(container.read_types(reader)?),
            // The importer refuses these by their names, whatever their parts.
            (b"vhlo", 24 | 30) | (b"quant", _) => return Ok(named("!quant.uniform")),
            (b"vhlo", 41) | (b"builtin", 10) => return Ok(named("memref")),
            (dialect, _) => {
                let message = format!("type {code} of the dialect `{}` is not supported", quotable(dialect));
                return unsupported(entry.bytes.offset(), message);
            }
        };
        reader.finish("a type").map(|()| ty)
    }
}

impl Container<'_> {
    /// The type of a number in an attribute.
    pub fn element_type(&self, id: TypeId) -> Decoded<ElementType> {
        let name = match self.ty(id)? {
            Type::Named(name) => quotable(name.as_bytes()),
            Type::Complex(part) if let Type::Named(part) = self.ty(*part)? => {
                format!("complex<{}>", quotable(part.as_bytes()))
            }
            _ => return damaged(self.type_offset(id), "expected the type of an element"),
        };
        let refusal = || unsupported(self.type_offset(id), format!("the element type `{name}` is not supported"));
        element_type_named(&name).map_or_else(refusal, Ok)
    }
}

/// The width, above two bits for the signedness.
fn integer<'f>(reader: &mut Reader) -> Decoded<Type<'f>> {
    let both = reader.number()?;
    let prefix = ["i", "si", "ui"][reader.within(both & 3, 3, "signedness")?];
    Ok(Type::Named(format!("{prefix}{}", both >> 2).into()))
}

fn vhlo_name(code: u64) -> Option<&'static str> {
    Some(match code {
        0 => "i1",
        2 => "bf16",
        3 => "f16",
        4 => "f32",
        5 => "f64",
        6 => "f8E4M3FN",
        7 => "f8E5M2",
        9 => "index",
        10 => "i4",
        11 => "i8",
        12 => "i16",
        13 => "i32",
        14 => "i64",
        15 => "ui4",
        16 => "ui8",
        17 => "ui16",
        18 => "ui32",
        19 => "ui64",
        22 => "!stablehlo.token",
        26 => "!shape.witness",
        27 => "f8E4M3FNUZ",
        28 => "f8E5M2FNUZ",
        29 => "f8E4M3B11FNUZ",
        31 => "i2",
        32 => "ui2",
        33 => "none",
        34 => "tf32",
        35 => "f8E4M3",
        36 => "f8E3M4",
        37 => "f4E2M1FN",
        38 => "f6E2M3FN",
        39 => "f6E3M2FN",
        40 => "f8E8M0FNU",
        _ => return None,
    })
}

/// The codes from 22 are as jaxlib 0.12.1 writes them. Earlier writers give those types as text.
fn builtin_name(code: u64) -> Option<&'static str> {
    Some(match code {
        1 => "index",
        3 => "bf16",
        4 => "f16",
        5 => "f32",
        6 => "f64",
        12 => "none",
        22 => "f8E5M2",
        23 => "f8E4M3",
        24 => "f8E4M3FN",
        25 => "f8E5M2FNUZ",
        26 => "f8E4M3FNUZ",
        27 => "f8E4M3B11FNUZ",
        28 => "f8E3M4",
        29 => "f4E2M1FN",
        30 => "f6E2M3FN",
        31 => "f6E3M2FN",
        32 => "f8E8M0FNU",
        _ => return None,
    })
}
