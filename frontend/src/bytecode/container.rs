//! The header of an artifact, its versions, and the tables that its operations refer to.
//!
//! The format is that of `mlir/docs/BytecodeFormat.md` in llvm-project, in its versions 0 to 6.

use std::cell::OnceCell;

use super::attributes::Attribute;
use super::reader::Reader;
use super::types::Type;
use super::{Decoded, damaged, quotable, unsupported};
use crate::syntax::Language;
use crate::syntax::cursor::Cursor;

pub(super) const MAGIC: &[u8] = b"ML\xEFR";

/// Major and minor. A patch version changes nothing in the file.
const OLDEST_STABLEHLO: [u64; 2] = [0, 9];
const NEWEST_STABLEHLO: [u64; 2] = [1, 25];
const NEWEST_SHARDY: [u64; 3] = [0, 0, 2];
const NEWEST_FORMAT: u64 = 6;

/// What the format has gained, each with the version that first had it.
#[derive(Clone, Copy)]
pub(super) enum Feature {
    DialectVersions = 1,
    RegionsInSections = 2,
    UseListOrders = 3,
    OptionalArgumentLocations = 4,
    Properties = 5,
}

#[derive(Clone, Copy)]
pub(super) struct Format(u64);

impl Format {
    pub fn has(self, feature: Feature) -> bool {
        self.0 >= feature as u64
    }
}

/// The sections that matter, by number. 5 and 6 hold resources, which a portable artifact has no use for.
#[derive(Clone, Copy)]
pub(super) enum Section {
    Strings = 0,
    Dialects = 1,
    Entries = 2,
    EntrySizes = 3,
    Operations = 4,
    DialectVersion = 7,
    Properties = 8,
}

impl Section {
    /// The contents of a section inside another, which must be this one.
    pub fn nested<'f>(self, reader: &mut Reader<'f>) -> Decoded<Reader<'f>> {
        match (reader.offset(), reader.section()?) {
            (_, (number, contents)) if number == self as u8 => Ok(contents),
            (at, (number, _)) => damaged(at, format!("expected section {}, found section {number}", self as u8)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct AttributeId(pub usize);

#[derive(Clone, Copy)]
pub(super) struct TypeId(pub usize);

/// An attribute or a type. It is decoded when it is first asked for.
pub(super) struct Entry<'f, T> {
    pub dialect: &'f [u8],
    pub bytes: Reader<'f>,
    /// Whether it is in MLIR's text, for want of an encoding of its dialect's own.
    pub is_text: bool,
    decoded: OnceCell<Box<T>>,
}

impl<T> Entry<'_, T> {
    fn decoded(&self, decode: impl FnOnce() -> Decoded<T>) -> Decoded<&T> {
        if let Some(known) = self.decoded.get() {
            return Ok(known);
        }
        let value = decode()?;
        Ok(self.decoded.get_or_init(|| Box::new(value)))
    }
}

pub(super) struct OperationName<'f> {
    pub dialect: &'f [u8],
    pub name: &'f [u8],
}

pub(super) struct Container<'f> {
    pub format: Format,
    pub strings: Vec<&'f [u8]>,
    pub operation_names: Vec<OperationName<'f>>,
    pub attributes: Vec<Entry<'f, Attribute<'f>>>,
    pub types: Vec<Entry<'f, Type<'f>>>,
    pub properties: Vec<Reader<'f>>,
    pub operations: Reader<'f>,
}

impl<'f> Container<'f> {
    pub fn read(mut reader: Reader<'f>) -> Decoded<Self> {
        let format = header(&mut reader)?;
        let mut sections = [None; Section::Properties as usize + 1];
        while !reader.is_empty() {
            let (at, (number, contents)) = (reader.offset(), reader.section()?);
            match sections.get_mut(usize::from(number)) {
                Some(vacant @ None) => *vacant = Some(contents),
                Some(_) => return damaged(at, format!("there is a second section {number}")),
                None => return damaged(at, format!("the format has no section {number}")),
            }
        }
        let section = |section: Section| match sections[section as usize] {
            Some(contents) => Ok(contents),
            None => damaged(reader.offset(), format!("it is cut short, or lacks section {}", section as u8)),
        };
        let strings = strings(section(Section::Strings)?)?;
        let mut names = section(Section::Dialects)?;
        let dialects = names.list(|reader| dialect(reader, format, &strings))?;
        let operation_names = operation_names(names, format, &strings, &dialects)?;
        let (mut sizes, mut contents) = (section(Section::EntrySizes)?, section(Section::Entries)?);
        let (attribute_count, type_count) = (sizes.count()?, sizes.count()?);
        let attributes = entries(attribute_count, &mut sizes, &mut contents, &dialects)?;
        let types = entries(type_count, &mut sizes, &mut contents, &dialects)?;
        sizes.finish("the sizes of the attributes and types")?;
        let properties = if format.has(Feature::Properties) {
            section(Section::Properties)?.list(Reader::blob)?
        } else {
            Vec::new()
        };
        let operations = section(Section::Operations)?;
        Ok(Container { format, strings, operation_names, attributes, types, properties, operations })
    }

    pub fn attribute(&self, id: AttributeId) -> Decoded<&Attribute<'f>> {
        let entry = &self.attributes[id.0];
        entry.decoded(|| Attribute::decode(entry, self))
    }

    pub fn ty(&self, id: TypeId) -> Decoded<&Type<'f>> {
        let entry = &self.types[id.0];
        entry.decoded(|| Type::decode(entry, self))
    }

    pub fn attribute_offset(&self, id: AttributeId) -> usize {
        self.attributes[id.0].bytes.offset()
    }

    pub fn type_offset(&self, id: TypeId) -> usize {
        self.types[id.0].bytes.offset()
    }

    pub fn read_string(&self, reader: &mut Reader) -> Decoded<&'f [u8]> {
        reader.pick(&self.strings, "string").copied()
    }

    pub fn read_attribute(&self, reader: &mut Reader) -> Decoded<AttributeId> {
        let index = reader.number()?;
        reader.within(index, self.attributes.len(), "attribute").map(AttributeId)
    }

    pub fn read_optional_attribute(&self, reader: &mut Reader) -> Decoded<Option<AttributeId>> {
        let (index, is_present) = reader.flagged()?;
        is_present.then(|| reader.within(index, self.attributes.len(), "attribute").map(AttributeId)).transpose()
    }

    pub fn read_attributes(&self, reader: &mut Reader) -> Decoded<Vec<AttributeId>> {
        reader.list(|reader| self.read_attribute(reader))
    }

    pub fn read_type(&self, reader: &mut Reader) -> Decoded<TypeId> {
        let index = reader.number()?;
        reader.within(index, self.types.len(), "type").map(TypeId)
    }

    pub fn read_types(&self, reader: &mut Reader) -> Decoded<Vec<TypeId>> {
        reader.list(|reader| self.read_type(reader))
    }
}

fn dotted(version: &[u64]) -> String {
    version.iter().map(u64::to_string).collect::<Vec<_>>().join(".")
}

/// The earliest artifacts name no version of StableHLO. There, as everywhere, each operation has its own.
fn header(reader: &mut Reader) -> Decoded<Format> {
    let start = reader.offset();
    if reader.take(MAGIC.len() as u64)?.rest() != MAGIC {
        return damaged(start, "it does not open with MLIR's four bytes");
    }
    let (format, at, producer) = (reader.number()?, reader.offset(), reader.terminated()?);
    if let Some(version) = producer.strip_prefix(b"StableHLO_v").map(quotable) {
        let numbers: Option<Vec<u64>> = version.split('.').map(|number| number.parse().ok()).collect();
        let Some(&[major, minor, _]) = numbers.as_deref() else {
            return damaged(at, format!("`{version}` is no version of StableHLO"));
        };
        if !(OLDEST_STABLEHLO..=NEWEST_STABLEHLO).contains(&[major, minor]) {
            let [oldest, newest] = [OLDEST_STABLEHLO, NEWEST_STABLEHLO].map(|version| dotted(&version));
            return unsupported(
                at,
                format!(
                    "this is bytecode of StableHLO {version}, but only versions {oldest} to {newest} are supported; \
                    serialise it for one of those, or export text"
                ),
            );
        }
    }
    if format > NEWEST_FORMAT {
        return unsupported(start, format!("version {format} of MLIR's bytecode is newer than {NEWEST_FORMAT}"));
    }
    Ok(Format(format))
}

/// The lengths come first, and backwards. Each counts a closing zero.
fn strings(mut reader: Reader<'_>) -> Decoded<Vec<&[u8]>> {
    let lengths = reader.list(Reader::number)?;
    let string = |&length: &u64| match reader.take(length)?.rest() {
        [string @ .., 0] => Ok(string),
        _ => damaged(reader.offset(), "a string lacks its closing zero"),
    };
    let strings = lengths.iter().rev().map(string).collect::<Decoded<_>>()?;
    reader.finish("the strings").map(|()| strings)
}

fn dialect<'f>(reader: &mut Reader<'f>, format: Format, strings: &[&'f [u8]]) -> Decoded<&'f [u8]> {
    let (index, has_version) =
        if format.has(Feature::DialectVersions) { reader.flagged()? } else { (reader.number()?, false) };
    let name = strings[reader.within(index, strings.len(), "string")?];
    if has_version {
        let (at, mut contents) = (reader.offset(), Section::DialectVersion.nested(reader)?);
        if name != b"sdy" {
            return unsupported(at, format!("versions of the dialect `{}` are not supported", quotable(name)));
        }
        let version = [contents.number()?, contents.number()?, contents.number()?];
        if version > NEWEST_SHARDY {
            let [version, newest] = [version, NEWEST_SHARDY].map(|version| dotted(&version));
            return unsupported(at, format!("version {version} of Shardy's bytecode is newer than {newest}"));
        }
    }
    Ok(name)
}

fn operation_names<'f>(
    mut reader: Reader<'f>,
    format: Format,
    strings: &[&'f [u8]],
    dialects: &[&'f [u8]],
) -> Decoded<Vec<OperationName<'f>>> {
    // The same version brought the total, which is only a hint.
    if format.has(Feature::OptionalArgumentLocations) {
        reader.number()?;
    }
    let mut names = Vec::new();
    while !reader.is_empty() {
        let dialect = *reader.pick(dialects, "dialect")?;
        for _ in 0..reader.count()? {
            let index = if format.has(Feature::Properties) { reader.flagged()?.0 } else { reader.number()? };
            names.push(OperationName { dialect, name: strings[reader.within(index, strings.len(), "string")?] });
        }
    }
    Ok(names)
}

/// The sizes come in groups of one dialect.
fn entries<'f, T>(
    count: usize,
    sizes: &mut Reader<'f>,
    contents: &mut Reader<'f>,
    dialects: &[&'f [u8]],
) -> Decoded<Vec<Entry<'f, T>>> {
    let mut entries = Vec::new();
    while entries.len() < count {
        let dialect = *sizes.pick(dialects, "dialect")?;
        for _ in 0..sizes.count()? {
            let (size, is_encoded) = sizes.flagged()?;
            if size == 0 || entries.len() == count {
                return damaged(sizes.offset(), "the table of attributes and types has an empty or a surplus entry");
            }
            let bytes = contents.take(size)?;
            entries.push(Entry { dialect, bytes, is_text: !is_encoded, decoded: OnceCell::new() });
        }
    }
    Ok(entries)
}

/// An entry that is in MLIR's text. It must be one value, so that it can stand in the listing as it is.
pub(super) fn entry_text<'f>(reader: &mut Reader<'f>) -> Decoded<&'f str> {
    let at = reader.offset();
    let is_one_value = |text: &&str| {
        let followed = format!("{text},");
        let mut cursor = Cursor::new(&followed);
        cursor.balanced_until(Language::Mlir, |byte| byte == b',').is_ok_and(|value| value == *text)
    };
    let text = str::from_utf8(reader.terminated()?).ok().filter(|text| !text.is_empty()).filter(is_one_value);
    text.map_or_else(|| damaged(at, "the text of an attribute or a type is malformed"), Ok)
}
