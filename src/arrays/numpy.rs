//! NumPy's `.npy` arrays and `.npz` archives. Stored arrays in row-major, little-endian order are not copied.

use std::fmt::Display;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use hlolift_frontend::{ElementKind, Literal, Op, Storage};
use npyz::{DType, Endianness, NpyHeader, Order};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::checked_type;
use super::entry::Contents;
use crate::{Array, ElementType, Error, Result};

/// NumPy's own limit for a header that it does not trust.
const MAX_HEADER_BYTES: usize = 10_000;

/// Whether NumPy lacks the type, so that it travels as void of its width.
pub(super) fn is_void(element: ElementType) -> bool {
    !(element.is_core() || element.is_complex() || element == ElementType::F16)
}

/// NumPy's letter for the type's kind.
fn letter(element: ElementType) -> &'static str {
    match element.kind() {
        _ if is_void(element) => "V",
        ElementKind::Pred => "b",
        ElementKind::Signed => "i",
        ElementKind::Unsigned => "u",
        ElementKind::Float => "f",
        ElementKind::Complex => "c",
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(cause.to_string())
}

struct Header {
    fields: NpyHeader,
    bytes: usize,
    /// Whether the type is `f1`, which is how ml_dtypes saves float8_e5m2. The fields then say `u1`.
    is_float8: bool,
}

fn header(file: &[u8]) -> Result<Header> {
    let mut start = file[..file.len().min(MAX_HEADER_BYTES)].to_vec();
    // The parser knows only NumPy's own types. The text ends with its brace, where the data follows.
    let mut text = start.windows(4).enumerate().skip(10).take_while(|(_, window)| window[0] != b'}');
    let float8 = text.find(|(_, window)| matches!(window, [b'<' | b'>' | b'|', b'f', b'1', b'\'' | b'"']));
    let float8 = float8.map(|(position, _)| position + 1);
    float8.into_iter().for_each(|letter| start[letter] = b'u');
    let mut reader = Cursor::new(start);
    let fields = NpyHeader::from_reader(&mut reader).map_err(damaged)?;
    Ok(Header { fields, bytes: reader.position() as usize, is_float8: float8.is_some() })
}

pub(super) fn read_array(storage: &Storage, range: Range<usize>) -> Result<Contents> {
    let bytes = (**storage).as_ref().get(range.clone()).ok_or_else(|| damaged("the archive is cut short"))?;
    let Header { fields: header, bytes: header_bytes, is_float8 } = header(bytes)?;
    let DType::Plain(descriptor) = header.dtype() else { return Ok(Contents::Foreign(header.dtype().descr())) };
    let (kind, width) = (descriptor.type_char().to_str(), descriptor.size_field() as usize);
    let fits =
        |element: &&ElementType| letter(**element) == if kind == "V" { "u" } else { kind } && element.bytes() == width;
    let Some(&element) = is_float8.then_some(&ElementType::F8E5M2).or(ElementType::ALL.iter().find(fits)) else {
        return Ok(Contents::Foreign(descriptor.to_string()));
    };
    let mut shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
    if header.order() == Order::Fortran {
        shape.reverse();
    }
    let ty = checked_type(element, &shape)?;
    if bytes.len() - header_bytes != ty.bytes() {
        return Err(damaged(format!(
            "its header says {ty}, of {} bytes, but {} follow",
            ty.bytes(),
            bytes.len() - header_bytes
        )));
    }
    let mut literal = Literal::shared(ty.clone(), storage.clone(), range.start + header_bytes..range.end);
    if descriptor.endianness() == Endianness::Big {
        let mut swapped = literal.bytes().to_vec();
        swapped.chunks_exact_mut(element.real().bytes()).for_each(<[u8]>::reverse);
        literal = Literal::new(ty, swapped);
    }
    if header.order() == Order::Fortran {
        let transposed =
            hlolift_passes::evaluate::evaluate_op(&Op::Transpose((0..shape.len()).rev().collect()), &[literal]);
        literal = transposed.map_err(|_| damaged("it is too large to reorder from Fortran order"))?.remove(0);
    }
    Ok(if kind == "V" { Contents::Void(literal) } else { Contents::Typed(literal) })
}

/// Unpacks a compressed array, but never more of it than its header accounts for.
fn inflate(mut member: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    member.by_ref().take(MAX_HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(damaged)?;
    let header = header(&bytes)?.fields;
    let width = header.dtype().num_bytes().unwrap_or(0) as u64;
    member
        .take(header.shape().iter().fold(width, |bytes, &size| bytes.saturating_mul(size)))
        .read_to_end(&mut bytes)
        .map_err(damaged)?;
    Ok(bytes)
}

pub(super) fn read_archive(storage: &Storage) -> Result<Vec<(Option<String>, Contents)>> {
    let file = (**storage).as_ref();
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let name = member.name().map_err(damaged)?.into_owned();
        let contents = match member.data_start() {
            _ if !name.ends_with(".npy") => Ok(Contents::Foreign("that is no NumPy array".to_owned())),
            Some(start) if member.compression() == CompressionMethod::Stored => {
                // Reading it through checks its checksum.
                let length = io::copy(&mut member, &mut io::sink()).map_err(damaged);
                let range = length.map(|length| start as usize..(start + length) as usize);
                range.inspect(|range| storage.release(range.clone())).and_then(|range| read_array(storage, range))
            }
            _ => inflate(member).and_then(|bytes| {
                let range = 0..bytes.len();
                read_array(&(Arc::new(bytes) as Storage), range)
            }),
        };
        let contents = contents.map_err(|cause| damaged(format!("{name}: {cause}")))?;
        arrays.push((Some(name.strip_suffix(".npy").unwrap_or(&name).to_owned()), contents));
    }
    Ok(arrays)
}

pub(super) fn write_array(writer: &mut impl Write, array: &Array) -> io::Result<()> {
    let element = array.ty().element;
    let order = if element.bytes() == 1 || is_void(element) { '|' } else { '<' };
    let shape: String = array.ty().shape.iter().map(|size| format!("{size}, ")).collect();
    let fields = format!(
        "{{'descr': '{order}{}{}', 'fortran_order': False, 'shape': ({shape}), }}",
        letter(element),
        element.bytes()
    );
    // Ten bytes come before the header, and the data starts at a multiple of 64.
    let length = (10 + fields.len() + 1).next_multiple_of(64) - 10;
    writer.write_all(b"\x93NUMPY\x01\x00")?;
    writer.write_all(&(length as u16).to_le_bytes())?;
    writeln!(writer, "{fields:width$}", width = length - 1)?;
    writer.write_all(array.bytes())
}

/// A writer that keeps its first fault to itself, and from then on only counts. A `ZipWriter` that meets a fault tries
/// to finish again when it is dropped, and prints about that.
struct Patient<W> {
    writer: io::Result<W>,
    position: u64,
    length: u64,
}

impl<W> Patient<W> {
    fn attempt(&mut self, action: impl FnOnce(&mut W) -> io::Result<()>) {
        if let Ok(Err(fault)) = self.writer.as_mut().map(action) {
            self.writer = Err(fault);
        }
    }
}

impl<W: Write> Write for Patient<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|writer| writer.write_all(bytes));
        self.position += bytes.len() as u64;
        self.length = self.length.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for Patient<W> {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.attempt(|writer| writer.seek(place).map(drop));
        self.position = match place {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.length.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

/// The writer is at the start of an empty file.
pub(super) fn write_archive(writer: &mut (impl Write + Seek), arrays: &[Array]) -> io::Result<()> {
    let mut archive = ZipWriter::new(Patient { writer: Ok(writer), position: 0, length: 0 });
    for (number, array) in arrays.iter().enumerate() {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("arr_{number}.npy"), options.large_file(array.bytes().len() >= 1 << 31))?;
        write_array(&mut archive, array)?;
    }
    archive.finish()?.writer.map(drop)
}
