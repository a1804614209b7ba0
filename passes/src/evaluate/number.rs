//! Rust's number types as elements of arrays, and the dispatch from an element type to one.

use hlolift_frontend::Literal;

pub(super) trait Number: Copy + PartialOrd + Default {
    fn read(literal: &Literal) -> impl Iterator<Item = Self>;
    fn write(values: impl Iterator<Item = Self>) -> Vec<u8>;
    /// `self + a * b`, which wraps for integers.
    fn plus_product(self, a: Self, b: Self) -> Self;
    fn plus(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($($ty:ty),*: |$sum:ident, $a:ident, $b:ident| $formula:expr) => {$(
        impl Number for $ty {
            #[inline]
            fn read(literal: &Literal) -> impl Iterator<Item = Self> {
                literal.bytes().as_chunks().0.iter().map(|&bytes| Self::from_le_bytes(bytes))
            }

            #[inline]
            fn write(values: impl Iterator<Item = Self>) -> Vec<u8> {
                values.map(Self::to_le_bytes).collect::<Vec<_>>().into_flattened()
            }

            #[inline]
            fn plus_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                $formula
            }

            fn plus(self, other: Self) -> Self {
                self.plus_product(other, 1 as Self)
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, u8, u16, u32, u64: |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));
numbers!(f32, f64: |sum, a, b| sum + a * b);

#[inline]
pub(super) fn map<T: Number, U: Number>(x: &Literal, f: impl Fn(T) -> U) -> Vec<u8> {
    U::write(T::read(x).map(f))
}

#[inline]
pub(super) fn zip<T: Number, U: Number>(x: &Literal, y: &Literal, f: impl Fn(T, T) -> U) -> Vec<u8> {
    U::write(T::read(x).zip(T::read(y)).map(|(x, y)| f(x, y)))
}

/// Evaluates an expression with `$T` as the Rust type of a core element type. Pred counts as u8.
macro_rules! dispatch {
    ($element:expr, $T:ident => $any:expr) => {
        dispatch!($element, $T, integer => $any, float => $any)
    };
    ($element:expr, $T:ident, integer => $integer:expr, float => $float:expr) => {{
        use hlolift_frontend::ElementType as E;
        match $element {
            E::S8 => { type $T = i8; $integer }
            E::S16 => { type $T = i16; $integer }
            E::S32 => { type $T = i32; $integer }
            E::S64 => { type $T = i64; $integer }
            E::U8 | E::Pred => { type $T = u8; $integer }
            E::U16 => { type $T = u16; $integer }
            E::U32 => { type $T = u32; $integer }
            E::U64 => { type $T = u64; $integer }
            E::F32 => { type $T = f32; $float }
            E::F64 => { type $T = f64; $float }
            _ => return Err(super::Unevaluable),
        }
    }};
}
pub(super) use dispatch;
