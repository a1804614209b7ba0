//! Reads a file of arrays, whose format is told from its contents, or the shards that an index lists.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hlolift_frontend::{Owner, Storage};

use super::entry::{Contents, Entry};
use super::{numpy, safetensors};
use crate::error::printable;
use crate::{Error, Result};

/// The most that is read of a pipe, which has no length.
const MAX_STREAM_BYTES: u64 = 16 << 30;
/// A smaller file is read faster than it is mapped.
const MIN_MAPPED_BYTES: u64 = 1 << 20;

/// Gives an open file's bytes.
pub(super) type Loader<'l> = &'l dyn Fn(File) -> io::Result<Storage>;

pub(super) fn copied(file: File) -> io::Result<Storage> {
    let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
    bytes.try_reserve_exact(length as usize)?;
    file.take(length.max(MAX_STREAM_BYTES)).read_to_end(&mut bytes)?;
    Ok(Arc::new(bytes))
}

/// # Safety
/// Nothing writes to the file, or shortens it, while the bytes live.
pub(super) unsafe fn mapped(file: File) -> io::Result<Storage> {
    if file.metadata()?.len() < MIN_MAPPED_BYTES {
        return copied(file);
    }
    // SAFETY: the mapping is only read, and the caller vouches for the file.
    Ok(Arc::new(Mapped(unsafe { memmap2::Mmap::map(&file)? })))
}

struct Mapped(memmap2::Mmap);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Owner for Mapped {
    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        // SAFETY: the mapping is shared and only read, so its pages come back from the file with the same bytes.
        let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}

enum Parsed {
    Arrays(Vec<(Option<String>, Contents)>),
    /// The keys that each shard holds.
    Index(BTreeMap<PathBuf, Vec<String>>),
}

fn faulty(path: &Path, cause: impl ToString) -> Error {
    Error::invalid(format!("cannot read {}: {}", path.display(), printable(&cause.to_string())))
}

fn parse(path: &Path, load: Loader) -> Result<Parsed> {
    let storage = File::open(path).and_then(load).map_err(|cause| Error::file("read", path, cause))?;
    let bytes = (*storage).as_ref();
    let parsed = match bytes {
        [b'P', b'K', 3 | 5, 4 | 6, ..] => numpy::read_archive(&storage).map(Parsed::Arrays),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
            numpy::read_array(&storage, 0..bytes.len()).map(|array| Parsed::Arrays(vec![(None, array)]))
        }
        // The length of a header in 64 bits, whose zeros no text has, and then its JSON.
        [_, _, _, _, _, _, _, 0, b'{', ..] => safetensors::read(&storage).map(Parsed::Arrays),
        _ if bytes.trim_ascii_start().starts_with(b"{") => parse_index(bytes).map(Parsed::Index),
        _ => Err(Error::invalid("it is no .npz, .npy or .safetensors file, nor the index of a sharded checkpoint")),
    };
    parsed.map_err(|cause| faulty(path, cause))
}

/// `{"weight_map": {KEY: SHARD, ...}}`, as Hugging Face's libraries write it.
fn parse_index(bytes: &[u8]) -> Result<BTreeMap<PathBuf, Vec<String>>> {
    let index: serde_json::Value = serde_json::from_slice(bytes).map_err(|cause| Error::invalid(cause.to_string()))?;
    let map = index["weight_map"].as_object().filter(|map| !map.is_empty());
    let map = map.ok_or_else(|| Error::invalid("it is JSON, but has no `weight_map` that lists arrays and shards"))?;
    // A checkpoint comes from someone else, and must not have this machine's other files compiled in.
    let is_inside = |shard: &&str| {
        !shard.contains(char::is_control)
            && Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (key, shard) in map {
        let Some(shard) = shard.as_str().filter(is_inside) else {
            return Err(Error::invalid(format!("the shard of `{key}` is {shard}, which is no file in its folder")));
        };
        shards.entry(shard.into()).or_default().push(key.clone());
    }
    Ok(shards)
}

/// The arrays, and every file that was read for them.
pub(super) fn read(path: &Path, load: Loader) -> Result<(Vec<Entry>, Vec<PathBuf>)> {
    let entries_of = |path: &Path, arrays: Vec<(Option<String>, Contents)>| {
        let origin: Arc<str> = path.display().to_string().into();
        arrays.into_iter().map(move |(key, contents)| Entry { key, origin: Some(origin.clone()), contents })
    };
    let (mut entries, mut files) = (Vec::new(), vec![path.to_owned()]);
    let shards = match parse(path, load)? {
        Parsed::Arrays(arrays) => return Ok((entries_of(path, arrays).collect(), files)),
        Parsed::Index(shards) => shards,
    };
    for (name, keys) in shards {
        let shard = path.parent().unwrap_or(path).join(name);
        let listed = |error: Error| Error::new(error.kind(), format!("{error}; it is a shard of {}", path.display()));
        let Parsed::Arrays(arrays) = parse(&shard, load).map_err(listed)? else {
            return Err(faulty(path, format_args!("its shard {} is another index", shard.display())));
        };
        let mut held: HashMap<_, _> = entries_of(&shard, arrays).map(|entry| (entry.key.clone(), entry)).collect();
        for key in keys {
            let missing = || faulty(path, format_args!("its shard {} lacks `{key}`", shard.display()));
            entries.push(held.remove(&Some(key.clone())).ok_or_else(missing)?);
        }
        files.push(shard);
    }
    Ok((entries, files))
}
