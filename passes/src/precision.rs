//! The options that trade precision for speed or size. None changes the function's interface.

use hlolift_frontend::ElementType;

#[derive(Clone, Debug, Default)]
pub struct Precision {
    /// Drop the roundings between operations on floats narrower than f32.
    pub excess: bool,
    /// The type for weights, and for values that only contractions read.
    pub store_as: Option<ElementType>,
    /// Compute each first type as the second.
    pub conversions: Vec<(ElementType, ElementType)>,
    pub roundings: Vec<Rounding>,
}

/// A rounding to a narrower format, after each operation with one of these opcodes, or after all that compute.
#[derive(Clone, Debug)]
pub struct Rounding {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub opcodes: Vec<String>,
}
