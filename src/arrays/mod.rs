//! Arrays in memory, and sets of them as `.npz`, `.npy` and `.safetensors` files hold them.

mod entry;
mod feed;
mod file;
mod keyed;
#[cfg(feature = "ndarray")]
mod ndarray;
mod numpy;
mod safetensors;
mod text;

use std::sync::Arc;

use hlolift_frontend::{Literal, MAX_RANK, Owner};
use memmap2::MmapMut;

pub(crate) use entry::Entry;
pub(crate) use feed::Feed;
pub use keyed::Arrays;
pub(crate) use keyed::Matched;

use crate::jit::{allocate, is_aligned};
use crate::{ArrayType, ElementType, Error, Result};

/// A dense, row-major array. Clones share its memory.
///
/// It parses from text such as `2x3xf32=1,2,3,4,5,6`, and prints as NumPy would.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array(pub(crate) Literal);

mod sealed {
    pub trait Sealed: bytemuck::NoUninit {
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

/// A Rust type that is an element type. `[f32; 2]` and `[f64; 2]` are the complex numbers.
pub trait Element: sealed::Sealed {
    /// The element type that it is.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($ty:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $ty {
            fn from_bytes(bytes: &[u8]) -> Self {
                bytemuck::checked::pod_read_unaligned(bytes)
            }
        }

        impl Element for $ty {
            const TYPE: ElementType = ElementType::$variant;
        }
    )*};
}

elements!(bool => Pred, i8 => S8, i16 => S16, i32 => S32, i64 => S64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f32 => F32, f64 => F64, [f32; 2] => C64, [f64; 2] => C128);

fn checked_type(element: ElementType, shape: &[usize]) -> Result<ArrayType> {
    let ty = ArrayType::new(element, shape);
    match ty.rank() {
        0..=MAX_RANK if ty.is_within_limits() => Ok(ty),
        0..=MAX_RANK => Err(Error::invalid(format!("{ty} is too large"))),
        _ => Err(Error::invalid(format!("an array may have at most {MAX_RANK} dimensions"))),
    }
}

/// The array with the unused bits of each byte clear, and each pred 0 or 1, as compiled code expects.
fn canonical(literal: Literal) -> Literal {
    let element = literal.ty().element;
    if literal.scan(|bytes| element.is_canonical(bytes)) {
        return literal;
    }
    let mut bytes = literal.bytes().to_vec();
    element.canonicalise(&mut bytes);
    Literal::new(literal.ty().clone(), bytes)
}

impl Array {
    /// A copy of elements in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::TYPE, shape, bytemuck::cast_slice(elements).to_vec())
    }

    /// An array of any type, from little-endian bytes. A type under 8 bits takes one byte an element.
    pub fn from_bytes(element: ElementType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        let ty = checked_type(element, shape)?;
        if bytes.len() != ty.bytes() {
            return Err(Error::invalid(format!(
                "{ty} has {} elements, but {} are given",
                ty.count(),
                bytes.len() / element.bytes()
            )));
        }
        Array(canonical(Literal::new(ty, bytes))).aligned()
    }

    /// Its element type and shape.
    pub fn ty(&self) -> &ArrayType {
        self.0.ty()
    }

    /// Its little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// A copy of its elements, which must be of this type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.ty().element != T::TYPE {
            return Err(Error::invalid(format!("the array is {}, and has no {} elements", self.ty(), T::TYPE)));
        }
        Ok(self.bytes().chunks_exact(size_of::<T>()).map(T::from_bytes).collect())
    }

    /// The same array, moved if its elements are not aligned, as those in an archive need not be.
    pub(crate) fn aligned(&self) -> Result<Self> {
        if is_aligned(self.ty().element, self.bytes()) {
            return Ok(self.clone());
        }
        let mut memory = allocate(self.bytes().len(), self.ty())?;
        memory.copy_from_slice(self.bytes());
        Ok(Array::in_memory(self.ty(), memory))
    }

    /// The array at the start of memory from [`allocate`].
    pub(crate) fn in_memory(ty: &ArrayType, memory: MmapMut) -> Self {
        Array(Literal::shared(ty.clone(), Arc::new(Anonymous(memory)), 0..ty.bytes()))
    }
}

struct Anonymous(MmapMut);

impl AsRef<[u8]> for Anonymous {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Owner for Anonymous {}
