//! Constant arrays. Clones and reshapes share their bytes, which may lie in a mapped file.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{ArrayType, ElementKind, ElementType};

/// Whatever owns a literal's bytes.
pub trait Owner: AsRef<[u8]> + Send + Sync {
    /// Lets the system take back the memory of these bytes, if it can read them again from a file.
    fn release(&self, _: Range<usize>) {}
}

impl Owner for Vec<u8> {}

pub type Storage = Arc<dyn Owner>;

/// A dense, row-major, little-endian array. Its bytes have no particular alignment.
#[derive(Clone)]
pub struct Literal {
    ty: ArrayType,
    data: Arc<Data>,
}

struct Data {
    storage: Storage,
    range: Range<usize>,
    fingerprint: OnceLock<u128>,
}

impl Literal {
    /// # Panics
    /// If the number of bytes does not suit the type.
    pub fn new(ty: ArrayType, bytes: Vec<u8>) -> Self {
        let range = 0..bytes.len();
        Self::shared(ty, Arc::new(bytes), range)
    }

    /// A literal that borrows `range` of `storage`.
    ///
    /// # Panics
    /// If the range does not suit the type.
    pub fn shared(ty: ArrayType, storage: Storage, range: Range<usize>) -> Self {
        assert_eq!(range.len(), ty.bytes(), "bytes for a literal of type {ty}");
        Self { ty, data: Arc::new(Data { storage, range, fingerprint: OnceLock::new() }) }
    }

    /// An array from each element's bit pattern. Not for c128.
    pub fn from_bits(ty: ArrayType, bits: impl IntoIterator<Item = u64>) -> Self {
        let width = ty.element.bytes();
        let mask = u64::MAX >> (64 - ty.element.bits());
        let mut bytes = Vec::with_capacity(ty.bytes() + 8);
        // A copy of a fixed size is one store.
        bits.into_iter().for_each(|bits| {
            bytes.extend_from_slice(&(bits & mask).to_le_bytes());
            bytes.truncate(bytes.len() - (8 - width));
        });
        Self::new(ty, bytes)
    }

    /// An array of the nearest values of a type that is pred, an integer, f16, bf16, f32 or f64.
    pub fn from_f64(ty: ArrayType, values: impl IntoIterator<Item = f64>) -> Self {
        let element = ty.element;
        let bits = move |x: f64| match element {
            ElementType::F64 => x.to_bits(),
            ElementType::F32 => (x as f32).to_bits().into(),
            ElementType::F16 => half::f16::from_f64(x).to_bits().into(),
            ElementType::Bf16 => half::bf16::from_f64(x).to_bits().into(),
            ElementType::Pred => (x != 0.0).into(),
            _ if element.is_integer() => x as i128 as u64,
            _ => panic!("{element} constants are made from their bits"),
        };
        Self::from_bits(ty, values.into_iter().map(bits))
    }

    pub fn ty(&self) -> &ArrayType {
        &self.ty
    }

    pub fn bytes(&self) -> &[u8] {
        &(*self.data.storage).as_ref()[self.data.range.clone()]
    }

    /// Says that its bytes will not be read for a while. Mapped weights then take no memory beside their packed copy.
    pub fn release(&self) {
        self.data.storage.release(self.data.range.clone());
    }

    /// Reads all bytes, and [releases](Self::release) them.
    pub fn scan<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        let outcome = read(self.bytes());
        self.release();
        outcome
    }

    /// The same bytes as another type of the same size.
    pub fn reinterpreted(&self, ty: ArrayType) -> Self {
        assert_eq!(ty.bytes(), self.ty.bytes(), "{} as {ty}", self.ty);
        Self { ty, data: self.data.clone() }
    }

    /// The bit pattern of the element at a row-major position. Not for c128.
    pub fn bits(&self, position: usize) -> u64 {
        let width = self.ty.element.bytes();
        let mut word = [0; 8];
        word[..width].copy_from_slice(&self.bytes()[position * width..][..width]);
        u64::from_le_bytes(word)
    }

    /// The element at a position, if it is a pred or an integer.
    pub fn integer(&self, position: usize) -> Option<i128> {
        let unused = 64usize.saturating_sub(self.ty.element.bits());
        match self.ty.element.kind() {
            ElementKind::Signed => Some(((self.bits(position) << unused) as i64 >> unused).into()),
            ElementKind::Unsigned | ElementKind::Pred => Some(self.bits(position).into()),
            ElementKind::Float | ElementKind::Complex => None,
        }
    }

    /// The element at a position, for the types of [`Self::from_f64`]. Large integers are rounded.
    pub fn float(&self, position: usize) -> Option<f64> {
        match self.ty.element {
            ElementType::F64 => Some(f64::from_bits(self.bits(position))),
            ElementType::F32 => Some(f32::from_bits(self.bits(position) as u32).into()),
            ElementType::F16 => Some(half::f16::from_bits(self.bits(position) as u16).into()),
            ElementType::Bf16 => Some(half::bf16::from_bits(self.bits(position) as u16).into()),
            _ => self.integer(position).map(|n| n as f64),
        }
    }

    /// The scalar that fills it, if it has elements and all have the same bits.
    pub fn splat(&self) -> Option<Self> {
        let (bytes, width) = (self.bytes(), self.ty.element.bytes());
        let uniform = !bytes.is_empty() && bytes[width..] == bytes[..bytes.len() - width];
        uniform.then(|| Self::new(ArrayType::scalar(self.ty.element), bytes[..width].to_vec()))
    }

    /// A hash of the bytes, wide enough to stand for them. It is computed once.
    pub fn fingerprint(&self) -> u128 {
        *self.data.fingerprint.get_or_init(|| self.scan(xxhash_rust::xxh3::xxh3_128))
    }
}

impl AsRef<[u8]> for Literal {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Literals are equal when their types and bits are.
impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (Arc::ptr_eq(&self.data, &other.data) || self.bytes() == other.bytes())
    }
}

impl Eq for Literal {}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.fingerprint().hash(state);
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.ty.count().min(32);
        match (0..shown).map(|i| self.float(i)).collect::<Option<Vec<f64>>>() {
            Some(values) => write!(f, "{} {values:?}", self.ty),
            None => write!(f, "{} {:02x?}", self.ty, &self.bytes()[..shown * self.ty.element.bytes()]),
        }
    }
}
