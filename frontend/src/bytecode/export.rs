//! The flatbuffer that `jax.export`'s `serialize()` writes around an artifact.
//!
//! The fields are those of the table `Exported` in JAX's `jax/_src/export/serialization.fbs`. The rest of them describe
//! the Python function, which the artifact's own signature stands for here.

use std::ops::Range;

use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions, field_index_to_field_offset};

use super::{Decoded, Refusal, unsupported};
use crate::ErrorKind;

const SERIALIZATION_VERSION: u16 = 0;
const MLIR_MODULE_SERIALIZED: u16 = 13;
const CALLING_CONVENTION_VERSION: u16 = 14;

const NEWEST_SERIALIZATION: u16 = 13;
const NEWEST_CALLING_CONVENTION: u16 = 10;

/// The file has no mark. It opens with the offset of its table, which is near and aligned.
pub(super) fn is_in(file: &[u8]) -> bool {
    matches!(file, [offset @ 4..=252, 0, 0, 0, ..] if offset % 4 == 0)
}

/// Where the artifact lies in the file.
pub(super) fn artifact(file: &[u8]) -> Decoded<Range<usize>> {
    let refuse = |cause: &str| Refusal {
        kind: ErrorKind::Invalid,
        offset: None,
        message: format!("this is no whole file of `jax.export`'s `serialize()`: {cause}"),
    };
    let exported = Exported::read(file).map_err(|cause| match cause {
        InvalidFlatbuffer::RangeOutOfBounds { range, .. } => {
            refuse(&format!("it refers to bytes {} to {}, but is cut short at {}", range.start, range.end, file.len()))
        }
        cause => refuse(cause.to_string().trim_end()),
    })?;
    let Some(artifact) = exported.artifact else { return Err(refuse("it holds no module")) };
    for (what, Version { offset, number }, newest) in [
        ("serialisation", exported.serialization, NEWEST_SERIALIZATION),
        ("calling convention", exported.calling_convention, NEWEST_CALLING_CONVENTION),
    ] {
        if number > newest {
            let newer = format!("version {number} of `jax.export`'s {what} is newer than {newest}");
            return unsupported(offset, format!("{newer}; export text with `exported.mlir_module()`"));
        }
    }
    Ok(artifact)
}

#[derive(Default)]
struct Version {
    offset: usize,
    number: u16,
}

struct Exported {
    serialization: Version,
    calling_convention: Version,
    artifact: Option<Range<usize>>,
}

impl Exported {
    fn read(file: &[u8]) -> Result<Self, InvalidFlatbuffer> {
        let options = VerifierOptions { max_apparent_size: usize::MAX, ..VerifierOptions::default() };
        let mut verifier = Verifier::new(&options, file);
        let root = verifier.get_uoffset(0)?;
        let mut table = verifier.visit_table(root as usize)?;
        let mut version = |field| -> Result<_, InvalidFlatbuffer> {
            let Some(offset) = table.deref(field_index_to_field_offset(field))? else { return Ok(Version::default()) };
            table.verifier().in_buffer::<u16>(offset)?;
            Ok(Version { offset, number: u16::from_le_bytes([file[offset], file[offset + 1]]) })
        };
        let (serialization, calling_convention) =
            (version(SERIALIZATION_VERSION)?, version(CALLING_CONVENTION_VERSION)?);
        let mut artifact = None;
        if let Some(field) = table.deref(field_index_to_field_offset(MLIR_MODULE_SERIALIZED))? {
            let verifier = table.verifier();
            let vector = field.saturating_add(verifier.get_uoffset(field)? as usize);
            let (length, start) = (verifier.get_uoffset(vector)? as usize, vector + size_of::<u32>());
            verifier.range_in_buffer(start, length)?;
            artifact = Some(start..start + length);
        }
        Ok(Exported { serialization, calling_convention, artifact })
    }
}
