//! Sets of arrays with keys, and how they are matched to parameters.

use std::path::{Path, PathBuf};

use super::entry::{Contents, Entry};
use super::{file, numpy, safetensors};
use crate::keys::{self, Label};
use crate::{Array, ArrayType, Error, Result};

/// Arrays for a program's parameters, or its results.
///
/// A key is `arr_N` for parameter or result N, a parameter's name, or a unique tail of that name's path, such as
/// `Dense_0/kernel` or `Dense_0.kernel` for `params['Dense_0']['kernel']`.
#[derive(Clone, Debug, Default)]
pub struct Arrays {
    entries: Vec<Entry>,
    files: Vec<PathBuf>,
}

/// A set's arrays, shared out among parameters.
pub(crate) struct Matched<'a> {
    /// One for each parameter.
    pub taken: Vec<Option<&'a Entry>>,
    pub unused: Vec<&'a Entry>,
}

impl Arrays {
    /// Reads an `.npz`, `.npy` or `.safetensors` file, or a sharded checkpoint by its `index.json`, told from the
    /// contents. The one array of an `.npy` file has no key. The arrays are copies, whatever becomes of the files.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (entries, files) = file::read(path.as_ref(), &file::copied)?;
        Ok(Arrays { entries, files })
    }

    /// As [`read`](Self::read), but large files are mapped, which saves their copy in memory.
    ///
    /// # Safety
    /// Nothing writes to the files, or shortens them, while the arrays live or anything that was made from them: a clone,
    /// an [`Array`], or a [`Graph`](crate::Graph), [`Compiled`](crate::Compiled) or [`ShapeCache`](crate::ShapeCache).
    /// Renaming another file over one does no harm.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller vouches for the files.
        let (entries, files) = file::read(path.as_ref(), &|file| unsafe { file::mapped(file) })?;
        Ok(Arrays { entries, files })
    }

    /// The files that the arrays were read from, with every shard.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// Writes arrays as `arr_0`, `arr_1` and so on: to `.safetensors` or `.npy` if the path ends so, else to `.npz`.
    pub fn write(path: impl AsRef<Path>, arrays: &[Array]) -> Result<()> {
        let path = path.as_ref();
        match (path.extension().and_then(|extension| extension.to_str()), arrays) {
            (Some("safetensors"), _) => crate::write_file(path, safetensors::serialise(arrays)?),
            (Some("npy"), [only]) => crate::files::write_with(path, |file| numpy::write_array(file, only)),
            (Some("npy"), _) => Err(Error::invalid(format!(
                "{} can hold one array, but there are {}; write .npz",
                path.display(),
                arrays.len()
            ))),
            _ => crate::files::write_with(path, |file| numpy::write_archive(file, arrays)),
        }
    }

    /// Adds an array under a key.
    pub fn insert(&mut self, key: impl Into<String>, array: Array) {
        self.entries.push(Entry { key: Some(key.into()), origin: None, contents: Contents::Typed(array.0) });
    }

    /// Adds an array for the next parameter that no key names.
    pub fn push(&mut self, array: Array) {
        self.entries.push(Entry { key: None, origin: None, contents: Contents::Typed(array.0) });
    }

    /// Adds all of another set.
    pub fn append(&mut self, mut other: Arrays) {
        self.entries.append(&mut other.entries);
        self.files.append(&mut other.files);
    }

    /// Whether it has no arrays.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The arrays `arr_0`, `arr_1` and so on, which must have these types and be all that there are.
    pub fn as_results(&self, types: &[ArrayType]) -> Result<Vec<Array>> {
        let labels: Vec<_> = (0..types.len()).map(|number| Label { number, name: None }).collect();
        let Matched { taken, unused } = self.matched(&labels)?;
        let result = |(number, (ty, entry)): (usize, (_, Option<&Entry>))| match entry {
            Some(entry) => entry.as_type(ty, &format!("result {number}")).map(Array),
            None => Err(Error::invalid(format!("no array arr_{number} is given for result {number}"))),
        };
        let results = types.iter().zip(taken).enumerate().map(result).collect::<Result<_>>()?;
        unused.first().map_or(Ok(results), |entry| Err(Error::invalid(format!("{entry} is for no result"))))
    }

    /// The arrays in the order of their numbers. Those without a key `arr_N` keep their order, and come last.
    pub(crate) fn into_sequence(mut self) -> Vec<Entry> {
        self.entries.sort_by_key(|entry| entry.number().unwrap_or(usize::MAX));
        self.entries
    }

    /// Gives each array with a key to its parameter, and then the others to the parameters that remain, in order.
    pub(crate) fn matched(&self, labels: &[Label]) -> Result<Matched<'_>> {
        let (keyed, keys): (Vec<_>, Vec<_>) =
            self.entries.iter().filter_map(|entry| Some((entry, entry.key.as_deref()?))).unzip();
        let positions = keys::resolve(&keys, labels).map_err(|ambiguity| ambiguity.error(keyed[ambiguity.key]))?;
        let (mut taken, mut unused) = (vec![None; labels.len()], Vec::new());
        for (entry, position) in keyed.into_iter().zip(positions) {
            let Some(position) = position else {
                unused.push(entry);
                continue;
            };
            if let Some(other) = taken[position].replace(entry) {
                return Err(Error::invalid(format!("{other} and {entry} are both for {}", labels[position])));
            }
        }
        let mut unkeyed = self.entries.iter().filter(|entry| entry.key.is_none());
        taken.iter_mut().filter(|entry| entry.is_none()).for_each(|entry| *entry = unkeyed.next());
        unused.extend(unkeyed);
        Ok(Matched { taken, unused })
    }
}
