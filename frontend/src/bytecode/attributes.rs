//! The encodings of attributes.
//!
//! The codes are those of `VhloBytecode.cpp` and `VhloEnums.td` in openxla/stablehlo, of `bytecode.td` in
//! openxla/shardy, and of `BuiltinDialectBytecode.td` in llvm-project. An attribute only refers to others, so decoding
//! one never recurses.

use super::container::{AttributeId, Container, Entry, TypeId, entry_text};
use super::reader::Reader;
use super::types::DYNAMIC;
use super::{Decoded, damaged};
use crate::ElementType;

pub(super) enum Attribute<'f> {
    Unit,
    String(&'f [u8]),
    Number {
        ty: TypeId,
        element: ElementType,
        bits: u64,
    },
    Type(TypeId),
    Array(Vec<AttributeId>),
    Dictionary(Vec<(AttributeId, AttributeId)>),
    /// The bytes of all its elements, or of the one that repeats.
    Tensor {
        ty: TypeId,
        bytes: Reader<'f>,
    },
    /// `array<i64: 1, 2>`.
    NumberArray {
        element: TypeId,
        count: u64,
        bytes: Reader<'f>,
    },
    /// Any other kind, as the text that stands for it.
    Spelled(Vec<Piece<'f>>),
    Location(Location),
    /// It is refused if the program has a use for it.
    Unknown {
        code: u64,
    },
}

/// A part of an attribute's text.
pub(super) enum Piece<'f> {
    Text(&'f str),
    Owned(String),
    /// A string, in quotes.
    Quoted(&'f [u8]),
    Attribute(AttributeId),
    /// With commas between them.
    List(Vec<AttributeId>),
    /// Those of a tensor of one dimension, with commas between them.
    Elements(AttributeId),
    /// As `Attribute`, but a string is the name of a symbol.
    Reference(AttributeId),
}

pub(super) enum Location {
    Line {
        file: AttributeId,
        line: u64,
    },
    Named {
        name: AttributeId,
        inner: AttributeId,
    },
    /// Those that are fused, or a callee and its caller. An unknown location has none.
    Several(Vec<AttributeId>),
}

impl<'f> Attribute<'f> {
    pub fn decode(entry: &Entry<'f, Self>, container: &Container<'f>) -> Decoded<Self> {
        let mut fields = Fields { reader: entry.bytes, container };
        if entry.is_text {
            return spelled([Piece::Text(entry_text(&mut fields.reader)?)]);
        }
        let code = fields.reader.number()?;
        let attribute = match entry.dialect {
            b"builtin" => fields.builtin(code)?,
            b"vhlo" => fields.vhlo(code)?,
            b"sdy" => fields.shardy(code)?,
            b"stablehlo" if code == 13 => fields.bounds()?,
            _ => Attribute::Unknown { code },
        };
        if !matches!(attribute, Attribute::Unknown { .. }) {
            fields.reader.finish("an attribute")?;
        }
        Ok(attribute)
    }
}

fn spelled<'f>(pieces: impl Into<Vec<Piece<'f>>>) -> Decoded<Attribute<'f>> {
    Ok(Attribute::Spelled(pieces.into()))
}

/// The fields of one attribute, after its code.
struct Fields<'c, 'f> {
    reader: Reader<'f>,
    container: &'c Container<'f>,
}

impl<'f> Fields<'_, 'f> {
    fn builtin(&mut self, code: u64) -> Decoded<Attribute<'f>> {
        let location = |location| Ok(Attribute::Location(location));
        match code {
            0 => self.ids().map(Attribute::Array),
            1 => self.dictionary(),
            2 => self.string().map(Attribute::String),
            4 => spelled([Piece::Reference(self.id()?)]),
            6 => self.ty().map(Attribute::Type),
            7 => Ok(Attribute::Unit),
            8 | 9 => self.number(),
            10 => location(Location::Several(vec![self.id()?, self.id()?])),
            11 => {
                let (file, line, _column) = (self.id()?, self.reader.number()?, self.reader.number()?);
                location(Location::Line { file, line })
            }
            12 => location(Location::Several(self.ids()?)),
            13 => {
                let (fused, _metadata) = (self.ids()?, self.id()?);
                location(Location::Several(fused))
            }
            14 => location(Location::Named { name: self.id()?, inner: self.id()? }),
            15 => location(Location::Several(Vec::new())),
            17 => {
                let (element, count) = (self.ty()?, self.reader.number()?);
                Ok(Attribute::NumberArray { element, count, bytes: self.reader.blob()? })
            }
            18 => self.tensor(),
            // A range of a file, whose first number is its first line.
            22 => {
                let (file, numbers) = (self.id()?, self.reader.list(Reader::number)?);
                location(Location::Line { file, line: numbers.first().copied().unwrap_or(0) })
            }
            _ => Ok(Attribute::Unknown { code }),
        }
    }

    fn vhlo(&mut self, code: u64) -> Decoded<Attribute<'f>> {
        use Piece::{Owned, Reference, Text};
        match code {
            1 => self.ids().map(Attribute::Array),
            2 => spelled([self.choice("truth value", 0, &["false", "true"])?]),
            3 => self.enumeration("comparison_direction", 0, &["EQ", "NE", "GE", "GT", "LE", "LT"]),
            4 => self.enumeration("comparison_type", 0, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
            5 => spelled([self.choice("api_version", 0, &["0", "1", "2", "3", "4"])?, Text(" : i32")]),
            6 => self.dictionary(),
            7 => self.enumeration("fft_type", 0, &["FFT", "IFFT", "RFFT", "IRFFT"]),
            8 | 9 => self.number(),
            10 => {
                let (output, operand, path) = (self.integers()?, self.reader.signed()?, self.integers()?);
                spelled([Owned(format!(
                    "#stablehlo.output_operand_alias<output_tuple_indices = {output:?}, operand_index = {operand}, \
                    operand_tuple_indices = {path:?}>"
                ))])
            }
            11 => self.enumeration("precision", 0, &["DEFAULT", "HIGH", "HIGHEST"]),
            12 => self.enumeration("rng_algorithm", 0, &["DEFAULT", "THREE_FRY", "PHILOX"]),
            13 => self.enumeration("rng_distribution", 1, &["UNIFORM", "NORMAL"]),
            14 => self.string().map(Attribute::String),
            15 => self.tensor(),
            16 => self.enumeration("transpose", 0, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
            17 => self.ty().map(Attribute::Type),
            18 => self.bounds(),
            19 => self.enumeration("result_accuracy_mode", 0, &["DEFAULT", "HIGHEST", "TOLERANCE"]),
            20 => {
                let mut float = || self.reader.signed().map(|bits| f64::from_bits(bits as u64));
                let (atol, rtol, ulps) = (float()?, float()?, self.reader.signed()?);
                let start =
                    format!("#stablehlo.result_accuracy<atol = {atol:e}, rtol = {rtol:e}, ulps = {ulps}, mode = ");
                spelled([Owned(start), self.attribute()?, Text(">")])
            }
            21 => self.sub_axis(),
            22 => {
                let mut pieces = vec![Text("#stablehlo.axis_ref<name = "), self.attribute()?];
                if self.reader.number()? != 0 {
                    pieces.extend([Text(", sub_axis_info = "), self.attribute()?]);
                }
                pieces.push(Text(">"));
                spelled(pieces)
            }
            23 => {
                let start = Text("#stablehlo.replica_group_mesh_axes<mesh = ");
                spelled([start, Reference(self.id()?), Text(", axes = "), self.attribute()?, Text(">")])
            }
            24 => spelled([self.attribute()?, Owned(format!("={}", self.reader.signed()?))]),
            25 => {
                let mut pieces = vec![Text("#stablehlo.mesh<"), self.attribute()?];
                if let Some(devices) = self.container.read_optional_attribute(&mut self.reader)? {
                    pieces.extend([Text(", device_ids=["), Piece::Elements(devices), Text("]")]);
                }
                pieces.push(Text(">"));
                spelled(pieces)
            }
            _ => Ok(Attribute::Unknown { code }),
        }
    }

    fn shardy(&mut self, code: u64) -> Decoded<Attribute<'f>> {
        use Piece::{Owned, Quoted, Text};
        match code {
            0 => self.bracketed("#sdy<manual_axes{", "}>"),
            1 => spelled([Quoted(self.string()?), Owned(format!("={}", self.reader.signed()?))]),
            2 => {
                let (axes, devices) = (self.list()?, self.integers()?);
                let end = if devices.is_empty() { Text("]>") } else { Owned(format!("], device_ids={devices:?}>")) };
                spelled([Text("#sdy.mesh<["), axes, end])
            }
            3 => self.sub_axis(),
            4 => match (Quoted(self.string()?), self.container.read_optional_attribute(&mut self.reader)?) {
                (name, Some(part)) => spelled([name, Text(":"), Piece::Attribute(part)]),
                (name, None) => spelled([name]),
            },
            5 => {
                let (axes, is_closed) = (self.ids()?, self.reader.byte()? != 0);
                let end = match (is_closed, axes.is_empty()) {
                    (true, _) => "}",
                    (false, true) => "?}",
                    (false, false) => ", ?}",
                };
                let (priority, has_priority) = self.reader.flagged()?;
                let priority = if has_priority { Owned(format!("p{priority}")) } else { Text("") };
                spelled([Text("{"), Piece::List(axes), Text(end), priority])
            }
            6 => self.sharding(|_| Ok(Vec::new())),
            7 | 16 => self.bracketed("#sdy.sharding_per_value<[", "]>"),
            // It tells Shardy how shardings may spread through an operation, which changes no result.
            10 => {
                self.reader.take(self.reader.rest().len() as u64)?;
                spelled([Text("#sdy.op_sharding_rule<>")])
            }
            11 => self.bracketed("{", "}"),
            12 | 14 => self.bracketed("[", "]"),
            13 => {
                let (axes, source, target) = (self.list()?, self.reader.signed()?, self.reader.signed()?);
                spelled([Text("{"), axes, Owned(format!("}}: {source}->{target}"))])
            }
            15 => self.sharding(|fields| Ok(vec![Text(", unreduced={"), fields.list()?, Text("}")])),
            17 => self.sharding(|fields| {
                let (axes, reduction) = (fields.list()?, fields.reader.signed()? as u64);
                let reduction = ["", "max", "min"][fields.reader.within(reduction, 3, "reduction")?];
                Ok(vec![Text(", unreduced="), Text(reduction), Text("{"), axes, Text("}")])
            }),
            _ => Ok(Attribute::Unknown { code }),
        }
    }

    /// Its three encodings differ in what they say of unreduced axes, which come last.
    fn sharding(&mut self, unreduced: fn(&mut Self) -> Decoded<Vec<Piece<'f>>>) -> Decoded<Attribute<'f>> {
        use Piece::Text;
        let mut pieces = vec![Text("#sdy.sharding<"), self.attribute()?, Text(", ["), self.list()?, Text("]")];
        let replicated = self.ids()?;
        if !replicated.is_empty() {
            pieces.extend([Text(", replicated={"), Piece::List(replicated), Text("}")]);
        }
        pieces.extend(unreduced(self)?);
        pieces.push(Text(">"));
        spelled(pieces)
    }

    fn sub_axis(&mut self) -> Decoded<Attribute<'f>> {
        spelled([Piece::Owned(format!("({}){}", self.reader.signed()?, self.reader.signed()?))])
    }

    fn bounds(&mut self) -> Decoded<Attribute<'f>> {
        let (at, bounds) = (self.reader.offset(), self.integers()?);
        let bounds = bounds.into_iter().map(|bound| size(bound, at)).collect::<Decoded<Vec<_>>>()?;
        spelled([Piece::Owned(format!("#stablehlo.bounds<{}>", bounds.join(", ")))])
    }

    /// Up to 8 bits take a byte, and more a signed number.
    fn number(&mut self) -> Decoded<Attribute<'f>> {
        let ty = self.ty()?;
        let element = self.container.element_type(ty)?;
        if element.is_complex() {
            return damaged(self.reader.offset(), "a number's type is complex");
        }
        let bits = if element.bits() <= 8 { self.reader.byte()?.into() } else { self.reader.signed()? as u64 };
        Ok(Attribute::Number { ty, element, bits: bits & u64::MAX >> (64 - element.bits()) })
    }

    fn tensor(&mut self) -> Decoded<Attribute<'f>> {
        Ok(Attribute::Tensor { ty: self.ty()?, bytes: self.reader.blob()? })
    }

    fn dictionary(&mut self) -> Decoded<Attribute<'f>> {
        let container = self.container;
        let entry = |reader: &mut Reader| Ok((container.read_attribute(reader)?, container.read_attribute(reader)?));
        self.reader.list(entry).map(Attribute::Dictionary)
    }

    /// One of `names`, which are numbered from `first`.
    fn choice(&mut self, kind: &str, first: u64, names: &[&'static str]) -> Decoded<Piece<'f>> {
        let (at, value) = (self.reader.offset(), self.reader.number()?);
        let name = value.checked_sub(first).and_then(|position| names.get(usize::try_from(position).ok()?));
        name.map_or_else(|| damaged(at, format!("{value} is no {kind}")), |name| Ok(Piece::Text(name)))
    }

    fn enumeration(&mut self, kind: &'static str, first: u64, names: &[&'static str]) -> Decoded<Attribute<'f>> {
        use Piece::Text;
        spelled([Text("#stablehlo<"), Text(kind), Text(" "), self.choice(kind, first, names)?, Text(">")])
    }

    fn bracketed(&mut self, open: &'static str, close: &'static str) -> Decoded<Attribute<'f>> {
        spelled([Piece::Text(open), self.list()?, Piece::Text(close)])
    }

    fn id(&mut self) -> Decoded<AttributeId> {
        self.container.read_attribute(&mut self.reader)
    }

    fn ids(&mut self) -> Decoded<Vec<AttributeId>> {
        self.container.read_attributes(&mut self.reader)
    }

    fn attribute(&mut self) -> Decoded<Piece<'f>> {
        self.id().map(Piece::Attribute)
    }

    fn list(&mut self) -> Decoded<Piece<'f>> {
        self.ids().map(Piece::List)
    }

    fn ty(&mut self) -> Decoded<TypeId> {
        self.container.read_type(&mut self.reader)
    }

    fn string(&mut self) -> Decoded<&'f [u8]> {
        self.container.read_string(&mut self.reader)
    }

    fn integers(&mut self) -> Decoded<Vec<i64>> {
        self.reader.list(Reader::signed)
    }
}

/// A dimension's size or its bound.
pub(super) fn size(size: i64, at: usize) -> Decoded<String> {
    match size {
        DYNAMIC => Ok("?".to_owned()),
        0.. => Ok(size.to_string()),
        _ => damaged(at, format!("a dimension has the size {size}")),
    }
}
