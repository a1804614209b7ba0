//! The expanders, which rewrite the rest of the language into the core.
//!
//! After all of them, arithmetic is on pred, 8- to 64-bit integers, f32 and f64. f16 and bf16 are only stored, moved
//! and converted to and from f32. Every other narrow type is its code in a u8. A complex parameter or result of the
//! entry is a real array with a last dimension of 2.

mod batch_norm;
mod complex;
mod fft;
mod formulas;
mod linalg;
mod narrow;
mod narrow_codes;
mod random;
mod special;
mod variadic;

pub use batch_norm::expand_batch_norms;
pub use complex::expand_complex;
pub use fft::expand_ffts;
pub use linalg::expand_linear_algebra;
pub use narrow::expand_narrow_types;
pub use random::expand_random_bits;
pub use special::expand_special_functions;
pub use variadic::expand_variadic_reductions;
