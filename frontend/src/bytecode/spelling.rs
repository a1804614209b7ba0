//! Attributes and types as MLIR text.
//!
//! Each is spelled once, but every use counts against a budget before it is copied. So neither one long attribute with
//! many uses nor a chain of lists that double can make much more text than the file has bytes.

use std::fmt::Write;
use std::sync::Arc;

use super::attributes::{Attribute, Piece, size};
use super::container::{AttributeId, Container, TypeId};
use super::reader::Reader;
use super::types::Type;
use super::{Decoded, damaged, past_limit, quotable, unsupported};
use crate::syntax::literal::{self, Stored};
use crate::{ArrayType, Dims, ElementKind, ElementType, Literal, MAX_ELEMENTS, MAX_NESTING, MAX_RANK, Storage};

/// The budget is a base, and so many bytes for each of the file's, up to a most.
const BASE_BUDGET: usize = 64 << 20;
const BUDGET_PER_BYTE: usize = 64;
const MAX_BUDGET: usize = 2 << 30;
/// What a use costs beyond its text, so that many short ones also end soon.
const COST_OF_USE: usize = 8;

pub(super) struct Speller<'c, 'f> {
    container: &'c Container<'f>,
    file: Storage,
    attributes: Vec<Option<Arc<str>>>,
    types: Vec<Option<Arc<str>>>,
    depth: usize,
    spent: usize,
    budget: usize,
}

impl<'c, 'f> Speller<'c, 'f> {
    pub fn new(container: &'c Container<'f>, file: Storage) -> Self {
        let proportional = (*file).as_ref().len().saturating_mul(BUDGET_PER_BYTE);
        Speller {
            container,
            file,
            attributes: vec![None; container.attributes.len()],
            types: vec![None; container.types.len()],
            depth: 0,
            spent: 0,
            budget: proportional.saturating_add(BASE_BUDGET).min(MAX_BUDGET),
        }
    }

    pub fn spend(&mut self, bytes: usize, at: usize) -> Decoded<()> {
        self.spent = self.spent.saturating_add(bytes).saturating_add(COST_OF_USE);
        if self.spent <= self.budget {
            return Ok(());
        }
        let limit = self.budget >> 20;
        past_limit(at, format!("the bytecode is too large when written out: the limit for this file is {limit} MiB"))
    }

    fn nested(&mut self, at: usize, spell: impl FnOnce(&mut Self) -> Decoded<String>) -> Decoded<Arc<str>> {
        if self.depth == MAX_NESTING {
            let message =
                format!("the bytecode's attributes and types form a cycle, or nest more than {MAX_NESTING} deep");
            return past_limit(at, message);
        }
        self.depth += 1;
        let text = spell(self);
        self.depth -= 1;
        text.map(Arc::from)
    }

    pub fn attribute(&mut self, id: AttributeId) -> Decoded<Arc<str>> {
        let at = self.container.attribute_offset(id);
        let text = match self.attributes[id.0].clone() {
            Some(known) => known,
            None => self.nested(at, |this| this.spell_attribute(id, at))?,
        };
        self.spend(text.len(), at)?;
        Ok(self.attributes[id.0].insert(text).clone())
    }

    pub fn ty(&mut self, id: TypeId) -> Decoded<Arc<str>> {
        let at = self.container.type_offset(id);
        let text = match self.types[id.0].clone() {
            Some(known) => known,
            None => self.nested(at, |this| this.spell_type(id, at))?,
        };
        self.spend(text.len(), at)?;
        Ok(self.types[id.0].insert(text).clone())
    }

    /// With commas between them.
    pub fn types(&mut self, ids: &[TypeId]) -> Decoded<String> {
        Ok(ids.iter().map(|&id| self.ty(id)).collect::<Decoded<Vec<_>>>()?.join(", "))
    }

    fn attributes(&mut self, ids: &[AttributeId]) -> Decoded<String> {
        Ok(ids.iter().map(|&id| self.attribute(id)).collect::<Decoded<Vec<_>>>()?.join(", "))
    }

    /// An attribute that must be a string, in quotes.
    pub fn string(&mut self, id: AttributeId) -> Decoded<Arc<str>> {
        match self.container.attribute(id)? {
            Attribute::String(_) => self.attribute(id),
            _ => damaged(self.container.attribute_offset(id), "expected a string"),
        }
    }

    /// `name = value` in a dictionary.
    pub fn entry(&mut self, name: AttributeId, value: AttributeId) -> Decoded<String> {
        let quoted = self.string(name)?;
        let bare = &quoted[1..quoted.len() - 1];
        let is_word = bare.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && bare.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '$'));
        let name = if is_word { bare } else { &quoted };
        Ok(match self.container.attribute(value)? {
            Attribute::Unit => name.to_owned(),
            _ => format!("{name} = {}", self.attribute(value)?),
        })
    }

    /// The array of a tensor attribute, which borrows the file's bytes where it can.
    pub fn stored(&self, id: AttributeId) -> Decoded<Stored> {
        let (container, at) = (self.container, self.container.attribute_offset(id));
        let &Attribute::Tensor { ty, bytes } = container.attribute(id)? else {
            return unsupported(at, "a constant that is not a dense tensor is not supported".to_owned());
        };
        let Type::Tensor { shape, element, .. } = container.ty(ty)? else {
            return damaged(at, "the type of a constant is no tensor's");
        };
        if shape.len() > MAX_RANK {
            return past_limit(at, format!("an array may have at most {MAX_RANK} dimensions"));
        }
        let Some(shape) = shape.iter().map(|&size| size.try_into().ok()).collect::<Option<Dims>>() else {
            return damaged(at, "the shape of a constant is not static");
        };
        self.array(ArrayType { element: container.element_type(*element)?, shape }, bytes)
    }

    fn array(&self, ty: ArrayType, bytes: Reader) -> Decoded<Stored> {
        if !ty.is_within_limits() {
            return past_limit(bytes.offset(), format!("{ty} is too large: the limit is {MAX_ELEMENTS} elements"));
        }
        match literal::from_bytes(&ty, self.file.clone(), bytes.range()) {
            Ok(literal) => Ok(Stored { ty, literal }),
            Err(cause) => damaged(bytes.offset(), cause),
        }
    }

    fn spell_type(&mut self, id: TypeId, at: usize) -> Decoded<String> {
        Ok(match self.container.ty(id)? {
            Type::Named(name) => name.to_string(),
            Type::Complex(part) => format!("complex<{}>", self.ty(*part)?),
            Type::Tensor { shape, element, encoding } => {
                let sizes = shape.iter().map(|&n| Ok(size(n, at)? + "x")).collect::<Decoded<String>>()?;
                match encoding {
                    Some(encoding) => format!("tensor<{sizes}{}, {}>", self.ty(*element)?, self.attribute(*encoding)?),
                    None => format!("tensor<{sizes}{}>", self.ty(*element)?),
                }
            }
            Type::Unranked(element) => format!("tensor<*x{}>", self.ty(*element)?),
            Type::Tuple(elements) => format!("tuple<{}>", self.types(elements)?),
            Type::Future(elements) => format!("!stablehlo.future<{}>", self.types(elements)?),
            Type::Function { parameters, results } => {
                format!("({}) -> ({})", self.types(parameters)?, self.types(results)?)
            }
        })
    }

    fn spell_attribute(&mut self, id: AttributeId, at: usize) -> Decoded<String> {
        Ok(match self.container.attribute(id)? {
            Attribute::Unit => "unit".to_owned(),
            Attribute::String(bytes) => self.quoted(bytes, at)?,
            &Attribute::Number { element: ElementType::Pred, bits, .. } => real(ElementType::Pred, bits),
            &Attribute::Number { ty, element, bits } => format!("{} : {}", real(element, bits), self.ty(ty)?),
            &Attribute::Type(ty) => self.ty(ty)?.to_string(),
            Attribute::Array(items) => format!("[{}]", self.attributes(items)?),
            Attribute::Dictionary(entries) => {
                let entries = entries.iter().map(|&(name, value)| self.entry(name, value));
                format!("{{{}}}", entries.collect::<Decoded<Vec<_>>>()?.join(", "))
            }
            &Attribute::Tensor { ty, .. } => {
                let literal = self.stored(id)?.literal;
                format!("dense<{}> : {}", self.elements(&literal, at)?, self.ty(ty)?)
            }
            &Attribute::NumberArray { element, count, bytes } => {
                let ty = ArrayType::new(self.container.element_type(element)?, &[bytes.plausible(count)?]);
                if bytes.rest().len() != ty.bytes() {
                    return damaged(at, format!("an array of {ty} has {} bytes", bytes.rest().len()));
                }
                let list = self.elements(&Literal::new(ty, bytes.rest().to_vec()), at)?;
                let colon = if list.is_empty() { "" } else { ": " };
                format!("array<{}{colon}{}>", self.ty(element)?, list.trim_matches(['[', ']']))
            }
            Attribute::Spelled(pieces) => pieces.iter().map(|piece| self.piece(piece, at)).collect::<Decoded<_>>()?,
            Attribute::Location(_) => "loc(unknown)".to_owned(),
            Attribute::Unknown { code } => {
                let dialect = quotable(self.container.attributes[id.0].dialect);
                return unsupported(at, format!("attribute {code} of the dialect `{dialect}` is not supported"));
            }
        })
    }

    fn piece(&mut self, piece: &Piece, at: usize) -> Decoded<String> {
        Ok(match *piece {
            Piece::Text(text) => text.to_owned(),
            Piece::Owned(ref text) => text.clone(),
            Piece::Quoted(bytes) => self.quoted(bytes, at)?,
            Piece::Reference(id) if matches!(self.container.attribute(id)?, Attribute::String(_)) => {
                format!("@{}", self.attribute(id)?)
            }
            Piece::Attribute(id) | Piece::Reference(id) => self.attribute(id)?.to_string(),
            Piece::Elements(id) => self.elements(&self.stored(id)?.literal, at)?.trim_matches(['[', ']']).to_owned(),
            Piece::List(ref items) => self.attributes(items)?,
        })
    }

    fn quoted(&mut self, bytes: &[u8], at: usize) -> Decoded<String> {
        self.spend(bytes.len(), at)?;
        let mut text = String::from('"');
        for &byte in bytes {
            match byte {
                b'\\' => text += r"\\",
                b' '..=b'~' if byte != b'"' => text.push(byte.into()),
                _ => drop(write!(text, "\\{byte:02X}")),
            }
        }
        Ok(text + "\"")
    }

    /// In lists as deep as it has dimensions.
    fn elements(&mut self, literal: &Literal, at: usize) -> Decoded<String> {
        let (ty, part) = (literal.ty(), literal.ty().element.real());
        self.spend(ty.count().saturating_mul(2 * ty.rank() + COST_OF_USE), at)?;
        // How many lists open before the element at a position, which is how many close before it too.
        let edges = |position: usize| {
            let spans = ty.shape.iter().rev().scan(1, |span, size| {
                *span *= size;
                Some(*span)
            });
            spans.take_while(|&span| position.is_multiple_of(span)).count()
        };
        let number = |bytes: &[u8]| real(part, bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
        let mut text = String::new();
        for (position, bytes) in literal.bytes().chunks(ty.element.bytes()).enumerate() {
            text += if position == 0 { "" } else { ", " };
            text += &"[".repeat(edges(position));
            text += &match bytes.split_at(part.bytes()) {
                (real, []) => number(real),
                (real, imaginary) => format!("({},{})", number(real), number(imaginary)),
            };
            text += &"]".repeat(edges(position + 1));
        }
        Ok(text)
    }
}

/// A float has seven digits where they give its bits back, as in MLIR's text. Else it has enough for any of its type.
fn real(element: ElementType, bits: u64) -> String {
    let Some(format) = element.float_format() else {
        let spare = 64 - element.bits();
        return match element.kind() {
            ElementKind::Pred => (bits != 0).to_string(),
            ElementKind::Signed => ((bits << spare) as i64 >> spare).to_string(),
            _ => bits.to_string(),
        };
    };
    let value = format.decode(bits);
    if !value.is_finite() {
        return format!("0x{bits:0width$X}", width = element.bits().div_ceil(4));
    }
    let mut text = format!("{value:.6e}");
    if text.parse().map(|read| format.encode(read)) != Ok(bits) {
        text = format!("{value:.digits$e}", digits = if element == ElementType::F64 { 16 } else { 8 });
    }
    let (digits, exponent) = text.split_once('e').expect("it is written with an exponent");
    format!("{digits}e{:+03}", exponent.parse::<i32>().expect("an exponent is a small integer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_spelled_exactly() {
        let single = |value: f32| real(ElementType::F32, value.to_bits().into());
        assert_eq!([0.5, -1e-5, f32::INFINITY].map(single), ["5.000000e-01", "-1.000000e-05", "0x7F800000"]);
        assert_eq!(single(1.0 + f32::EPSILON), "1.00000012e+00");
        assert_eq!(real(ElementType::F64, (0.1f64 + 0.2).to_bits()), "3.0000000000000004e-01");
        assert_eq!([ElementType::S4, ElementType::U4].map(|element| real(element, 0xE)), ["-2", "14"]);
    }
}
