//! Element types and array types. Every array is dense, row-major and of a static shape.

use std::fmt;

use smallvec::SmallVec;

/// Sizes of dimensions, or a list of dimension numbers.
pub type Dims = SmallVec<[usize; 6]>;

/// The most dimensions that an array in a program's text may have.
pub const MAX_RANK: usize = 64;
/// The most elements that an array may have. Byte offsets then stay far from overflow.
pub const MAX_ELEMENTS: usize = 1 << 44;

/// The family of an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementKind {
    Pred,
    Signed,
    Unsigned,
    Float,
    Complex,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)*) => {
        /// The type of one element.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum ElementType { $($variant,)* }

        impl ElementType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its spelling in HLO text.
            pub fn name(self) -> &'static str { match self { $(Self::$variant => $name,)* } }
            pub fn kind(self) -> ElementKind { match self { $(Self::$variant => ElementKind::$kind,)* } }
            /// The bits that carry the value.
            pub fn bits(self) -> usize { match self { $(Self::$variant => $bits,)* } }
        }
    };
}

element_types! {
    Pred "pred" Pred 1,
    S2 "s2" Signed 2,
    S4 "s4" Signed 4,
    S8 "s8" Signed 8,
    S16 "s16" Signed 16,
    S32 "s32" Signed 32,
    S64 "s64" Signed 64,
    U2 "u2" Unsigned 2,
    U4 "u4" Unsigned 4,
    U8 "u8" Unsigned 8,
    U16 "u16" Unsigned 16,
    U32 "u32" Unsigned 32,
    U64 "u64" Unsigned 64,
    F4E2M1Fn "f4e2m1fn" Float 4,
    F6E2M3Fn "f6e2m3fn" Float 6,
    F6E3M2Fn "f6e3m2fn" Float 6,
    F8E3M4 "f8e3m4" Float 8,
    F8E4M3 "f8e4m3" Float 8,
    F8E4M3Fn "f8e4m3fn" Float 8,
    F8E4M3Fnuz "f8e4m3fnuz" Float 8,
    F8E4M3B11Fnuz "f8e4m3b11fnuz" Float 8,
    F8E5M2 "f8e5m2" Float 8,
    F8E5M2Fnuz "f8e5m2fnuz" Float 8,
    F8E8M0Fnu "f8e8m0fnu" Float 8,
    F16 "f16" Float 16,
    Bf16 "bf16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "c64" Complex 64,
    C128 "c128" Complex 128,
}

impl ElementType {
    /// The bytes that one element takes in memory. A type under 8 bits lies in the low bits of a byte.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether no byte of these elements has a bit set that the type does not use, as compiled code expects.
    pub fn is_canonical(self, bytes: &[u8]) -> bool {
        self.bits() >= 8 || bytes.iter().fold(0, |all, byte| all | byte) >> self.bits() == 0
    }

    /// Clears those bits. Any pred that is not 0 becomes 1.
    pub fn canonicalise(self, bytes: &mut [u8]) {
        match self.bits() {
            1 => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            bits @ ..8 => bytes.iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
            _ => {}
        }
    }

    pub fn is_float(self) -> bool {
        self.kind() == ElementKind::Float
    }

    pub fn is_complex(self) -> bool {
        self.kind() == ElementKind::Complex
    }

    /// Whether it is a signed integer.
    pub fn is_signed(self) -> bool {
        self.kind() == ElementKind::Signed
    }

    pub fn is_unsigned(self) -> bool {
        self.kind() == ElementKind::Unsigned
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether the core computes in it. Beside these, the core stores and converts f16 and bf16.
    pub fn is_core(self) -> bool {
        matches!(self, Self::Pred | Self::F32 | Self::F64) || self.is_integer() && self.bits() >= 8
    }

    /// The type of a complex number's parts, or else the type itself.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The integer type of this signedness and width.
    ///
    /// # Panics
    /// If there is none.
    pub fn integer(signed: bool, bits: usize) -> Self {
        let fits = |t: &&Self| t.is_integer() && t.is_signed() == signed && t.bits() == bits;
        *Self::ALL.iter().find(fits).expect("an integer type of this width")
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An element type and a shape. It prints as in HLO: `f32[2,3]`.
#[derive(PartialEq, Eq, Hash)]
pub struct ArrayType {
    pub element: ElementType,
    pub shape: Dims,
}

/// A `SmallVec` clones an element at a time, which is several times slower than this copy.
impl Clone for ArrayType {
    fn clone(&self) -> Self {
        Self::new(self.element, &self.shape)
    }
}

impl ArrayType {
    pub fn new(element: ElementType, shape: &[usize]) -> Self {
        Self { element, shape: Dims::from_slice(shape) }
    }

    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, &[])
    }

    pub fn with_element(&self, element: ElementType) -> Self {
        Self::new(element, &self.shape)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.element.bytes()
    }

    /// The distance in elements between neighbours along each dimension.
    pub fn strides(&self) -> Dims {
        row_major_strides(&self.shape)
    }

    /// Whether its size is within [`MAX_ELEMENTS`], so that `count`, `bytes` and `strides` cannot overflow.
    pub fn is_within_limits(&self) -> bool {
        let count = self.shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        count.is_some_and(|count| count <= MAX_ELEMENTS)
    }
}

/// The distance in elements between neighbours along each dimension of a dense array.
pub fn row_major_strides(shape: &[usize]) -> Dims {
    let mut strides: Dims = smallvec::smallvec![1; shape.len()];
    for d in (1..shape.len()).rev() {
        strides[d - 1] = strides[d] * shape[d];
    }
    strides
}

/// The dimensions below `rank` that are not in `taken`, in order.
pub fn other_dims(rank: usize, taken: &[usize]) -> Dims {
    (0..rank).filter(|d| !taken.contains(d)).collect()
}

/// `values[d]` for each `d` of `dims`.
pub fn pick(values: &[usize], dims: &[usize]) -> Dims {
    dims.iter().map(|&d| values[d]).collect()
}

/// The permutation that undoes `permutation`.
pub fn inverse(permutation: &[usize]) -> Dims {
    let mut inverse: Dims = permutation.into();
    for (to, &from) in permutation.iter().enumerate() {
        inverse[from] = to;
    }
    inverse
}

impl fmt::Display for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.element, sizes.join(","))
    }
}

impl fmt::Debug for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
