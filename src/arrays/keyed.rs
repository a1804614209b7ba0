//! Sets of arrays with keys, and how they are matched to parameters.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use hlolift_frontend::{Literal, Storage};

use super::{canonical, numpy, safetensors};
use crate::error::printable;
use crate::{Array, ArrayType, ElementType, Error, Result};

/// Arrays for a program's parameters, or its results.
///
/// A key is `arr_N` for parameter or result N, or a parameter's name.
#[derive(Clone, Debug, Default)]
pub struct Arrays {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    key: Option<String>,
    /// The file that it came from.
    origin: Option<Arc<str>>,
    contents: Contents,
}

#[derive(Clone, Debug)]
pub(super) enum Contents {
    Typed(Literal),
    /// NumPy's void, for any type of its width that NumPy lacks. It is held as unsigned integers.
    Void(Literal),
    /// An array of a type that no program has, such as strings. That is a fault only if a parameter takes it.
    Foreign(String),
}

impl Arrays {
    /// Reads an `.npz`, `.npy` or `.safetensors` file, told from its contents. The one array of an `.npy` file has
    /// no key. Large files are mapped, not copied, so they must not change while the arrays live.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let storage = file_bytes(path).map_err(|cause| Error::file("read", path, cause))?;
        let contents = match (*storage).as_ref() {
            [b'P', b'K', 3 | 5, 4 | 6, ..] => numpy::read_archive(&storage),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
                numpy::read_array(&storage, 0..(*storage).as_ref().len()).map(|array| vec![(None, array)])
            }
            [_, _, _, _, _, _, _, _, b'{', ..] => safetensors::read(&storage),
            _ => Err(Error::invalid("it is no .npz, .npy or .safetensors file")),
        };
        let contents = contents.map_err(|cause| {
            Error::invalid(format!("cannot read {}: {}", path.display(), printable(&cause.to_string())))
        })?;
        let origin: Arc<str> = path.display().to_string().into();
        Ok(Arrays {
            entries: contents
                .into_iter()
                .map(|(key, contents)| Entry { key, origin: Some(origin.clone()), contents })
                .collect(),
        })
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
    }

    /// Whether it has no arrays.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The arrays `arr_0`, `arr_1` and so on, which must have these types and be all that there are.
    pub fn as_results(&self, types: &[ArrayType]) -> Result<Vec<Array>> {
        let mut matcher = self.matcher();
        let mut result = |(number, ty)| match matcher.take(number, None)? {
            Some(entry) => entry.as_type(ty, &format!("result {number}")).map(Array),
            None => Err(Error::invalid(format!("no array arr_{number} is given for result {number}"))),
        };
        let results = types.iter().enumerate().map(&mut result).collect::<Result<_>>()?;
        matcher.unused().next().map_or(Ok(results), |entry| Err(Error::invalid(format!("{entry} is for no result"))))
    }

    /// The arrays in the order of their numbers. Those without a key `arr_N` keep their order, and come last.
    pub(crate) fn into_sequence(mut self) -> Vec<Entry> {
        let number = |entry: &Entry| entry.key.as_ref()?.strip_prefix("arr_")?.parse::<usize>().ok();
        self.entries.sort_by_key(|entry| number(entry).unwrap_or(usize::MAX));
        self.entries
    }

    pub(crate) fn matcher(&self) -> Matcher<'_> {
        let mut matcher = Matcher { entries: &self.entries, keyed: HashMap::new(), unkeyed: VecDeque::new() };
        for (position, entry) in self.entries.iter().enumerate() {
            match &entry.key {
                Some(key) => matcher.keyed.entry(key).or_default().push(position),
                None => matcher.unkeyed.push_back(position),
            }
        }
        matcher
    }
}

fn file_bytes(path: &Path) -> std::io::Result<Storage> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() < 1 << 20 {
        // A pipe has no length, and cannot be mapped.
        file.by_ref().take(1 << 34).read_to_end(&mut bytes)?;
        return Ok(Arc::new(bytes));
    }
    // SAFETY: the mapping is only read. That the file does not change meanwhile is a documented condition.
    Ok(Arc::new(unsafe { memmap2::Mmap::map(&file)? }))
}

/// Hands out each array of a set once, to parameters that ask in order.
pub(crate) struct Matcher<'a> {
    entries: &'a [Entry],
    /// The positions that are not yet taken.
    keyed: HashMap<&'a str, Vec<usize>>,
    unkeyed: VecDeque<usize>,
}

impl<'a> Matcher<'a> {
    pub fn take(&mut self, number: usize, name: Option<&str>) -> Result<Option<&'a Entry>> {
        let numbered = format!("arr_{number}");
        let name = name.filter(|name| crate::signature::is_key(name, number, Some(name)));
        let keys = [Some(numbered.as_str()), name].into_iter().flatten();
        let found: Vec<_> = keys.filter_map(|key| self.keyed.remove(key)).flatten().collect();
        match found[..] {
            [] => Ok(self.unkeyed.pop_front().map(|position| &self.entries[position])),
            [only] => Ok(Some(&self.entries[only])),
            [a, b, ..] => {
                Err(Error::invalid(format!("{} and {} are both for one parameter", self.entries[a], self.entries[b])))
            }
        }
    }

    pub fn unused(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let (mut positions, entries): (Vec<_>, _) =
            (self.keyed.values().flatten().chain(&self.unkeyed).copied().collect(), self.entries);
        positions.sort_unstable();
        positions.into_iter().map(move |position| &entries[position])
    }
}

impl Entry {
    pub fn shape(&self) -> &[usize] {
        match &self.contents {
            Contents::Typed(literal) | Contents::Void(literal) => &literal.ty().shape,
            Contents::Foreign(_) => &[],
        }
    }

    /// The array, if it has this type. `taker` is what wants it.
    pub fn as_type(&self, wanted: &ArrayType, taker: &str) -> Result<Literal> {
        let (given, is_shaped) = match &self.contents {
            Contents::Typed(literal) if literal.ty() == wanted => return Ok(canonical(literal.clone())),
            Contents::Void(literal)
                if numpy::is_void(wanted.element)
                    && literal.ty().shape == wanted.shape
                    && literal.ty().element.bytes() == wanted.element.bytes() =>
            {
                return Ok(canonical(literal.reinterpreted(wanted.clone())));
            }
            Contents::Typed(literal) => (literal.ty().to_string(), literal.ty().shape == wanted.shape),
            Contents::Void(literal) => {
                (format!("void of {} bytes, with the shape {:?}", literal.ty().element.bytes(), self.shape()), false)
            }
            Contents::Foreign(name) => (format!("of the type {}", printable(name)), false),
        };
        let remedy = if is_shaped {
            format!("; cast it with `.astype({})`", python_name(wanted.element))
        } else {
            String::new()
        };
        Err(Error::invalid(format!("{self} is {given}, but {taker} is {wanted}{remedy}")))
    }
}

fn python_name(element: ElementType) -> String {
    let (name, bits) = (element.name(), element.bits());
    let module = if numpy::is_void(element) { "ml_dtypes" } else { "np" };
    match element {
        ElementType::Pred => "bool".to_owned(),
        ElementType::Bf16 => "ml_dtypes.bfloat16".to_owned(),
        _ if element.is_signed() => format!("{module}.int{bits}"),
        _ if element.is_unsigned() => format!("{module}.uint{bits}"),
        _ if element.is_complex() => format!("np.complex{bits}"),
        _ if bits <= 8 => format!("ml_dtypes.float{bits}_{}", &name[2..]),
        _ => format!("np.float{bits}"),
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "`{}`", printable(key))?,
            None => f.write_str("an array")?,
        }
        self.origin.iter().try_for_each(|origin| write!(f, " in {origin}"))
    }
}
