//! The operations outside the core, with their shape rules. Expanders rewrite each into the core.

use std::sync::Arc;

use super::op::named;
use super::shape::{ShapeError, distinct_dims, operands, require, same_type};
use super::{ArrayType, Dims, ElementType, LinearAlgebra, Reshard};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extended {
    Real,
    Imag,
    /// `(real, imaginary)`.
    Complex,
    Special(SpecialFunction),
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    /// Along the last `lengths.len()` dimensions.
    Fft {
        kind: FftKind,
        lengths: Dims,
    },
    /// From a u64 state, the next state and an array of random bits.
    RngBitGenerator {
        algorithm: RngAlgorithm,
        ty: ArrayType,
    },
    /// `epsilon` is an f32's bits.
    BatchNorm {
        kind: BatchNormKind,
        epsilon: u32,
        feature: usize,
    },
    LinearAlgebra(Arc<LinearAlgebra>),
    /// Partitioning removes it, before any pass runs.
    Reshard(Arc<Reshard>),
}

named! {
    /// Elementwise functions, each of one operand or of two.
    SpecialFunction {
        Acos "acos",
        Acosh "acosh",
        Asin "asin",
        Asinh "asinh",
        Atan "atan",
        Atanh "atanh",
        Cosh "cosh",
        Sinh "sinh",
        ErfInv "erf-inv",
        Lgamma "lgamma",
        Digamma "digamma",
        BesselI1e "bessel-i1e",
        NextAfter "next-after",
        Polygamma "polygamma",
        Zeta "zeta",
    }
}

named! {
    FftKind {
        Forward "FFT",
        Inverse "IFFT",
        RealForward "RFFT",
        RealInverse "IRFFT",
    }
}

named! {
    RngAlgorithm {
        ThreeFry "rng_three_fry",
        Philox "rng_philox",
    }
}

named! {
    BatchNormKind {
        Inference "batch-norm-inference",
        Training "batch-norm-training",
        Gradient "batch-norm-grad",
    }
}

impl SpecialFunction {
    pub fn takes_complex(self) -> bool {
        use SpecialFunction::*;
        matches!(self, Acos | Acosh | Asin | Asinh | Atan | Atanh | Cosh | Sinh)
    }
}

impl Extended {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Real => "real",
            Self::Imag => "imag",
            Self::Complex => "complex",
            Self::Special(function) => function.name(),
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::Fft { .. } => "fft",
            Self::RngBitGenerator { .. } => "rng-bit-generator",
            Self::BatchNorm { kind, .. } => kind.name(),
            Self::LinearAlgebra(operation) => operation.name(),
            Self::Reshard(_) => "reshard",
        }
    }

    pub(super) fn result_types(&self, types: &[&ArrayType]) -> Result<Vec<ArrayType>, ShapeError> {
        let single = match self {
            Self::Real | Self::Imag => {
                let [x] = operands(types)?;
                x.with_element(x.element.real())
            }
            Self::Complex => {
                let part = same_type(&operands::<2>(types)?)?;
                part.with_element(complex_of(part.element)?)
            }
            Self::Special(function) => {
                use SpecialFunction::{NextAfter, Polygamma, Zeta};
                let x = match function {
                    NextAfter | Polygamma | Zeta => same_type(&operands::<2>(types)?)?,
                    _ => operands::<1>(types)?[0],
                };
                let suits = x.element.is_float() || x.element.is_complex() && function.takes_complex();
                require!(suits, "{} does not take {}", function.name(), x.element);
                x.clone()
            }
            Self::ReducePrecision { exponent_bits, .. } => {
                let [x] = operands(types)?;
                require!(x.element.is_float(), "reduce-precision does not take {}", x.element);
                require!(*exponent_bits > 0, "a format needs an exponent bit");
                x.clone()
            }
            Self::Fft { kind, lengths } => fft(operands::<1>(types)?[0], *kind, lengths)?,
            Self::RngBitGenerator { algorithm, ty } => {
                let [state] = operands(types)?;
                let longest = if *algorithm == RngAlgorithm::Philox { 3 } else { 2 };
                let suits =
                    state.element == ElementType::U64 && state.rank() == 1 && (2..=longest).contains(&state.count());
                require!(suits, "{state} is no state of {}", algorithm.name());
                let suits = (ty.element.is_integer() || ty.element.is_float()) && ty.element.bits() >= 8;
                require!(suits, "random bits cannot fill {ty}");
                return Ok(vec![state.clone(), ty.clone()]);
            }
            Self::BatchNorm { kind, feature, .. } => return batch_norm(types, *kind, *feature),
            Self::LinearAlgebra(operation) => return operation.result_types(types),
            Self::Reshard(reshard) => reshard.result_type(operands::<1>(types)?[0])?,
        };
        Ok(vec![single])
    }
}

fn complex_of(part: ElementType) -> Result<ElementType, ShapeError> {
    match part {
        ElementType::F32 => Ok(ElementType::C64),
        ElementType::F64 => Ok(ElementType::C128),
        _ => Err(ShapeError(format!("the parts of a complex number are f32 or f64, not {part}"))),
    }
}

fn fft(x: &ArrayType, kind: FftKind, lengths: &[usize]) -> Result<ArrayType, ShapeError> {
    require!((1..=x.rank()).contains(&lengths.len()), "{x} has no transform of the lengths {lengths:?}");
    let mut signal = x.clone();
    signal.shape.truncate(x.rank() - lengths.len());
    signal.shape.extend_from_slice(lengths);
    let mut spectrum = signal.with_element(complex_of(x.element.real())?);
    if matches!(kind, FftKind::RealForward | FftKind::RealInverse) {
        let length = lengths[lengths.len() - 1];
        spectrum.shape[x.rank() - 1] = if length == 0 { 0 } else { length / 2 + 1 };
        signal.element = x.element.real();
    } else {
        signal.element = spectrum.element;
    }
    let (operand, result) = if kind == FftKind::RealInverse { (spectrum, signal) } else { (signal, spectrum) };
    require!(*x == operand, "{} of the lengths {lengths:?} takes {operand}, not {x}", kind.name());
    Ok(result)
}

fn batch_norm(types: &[&ArrayType], kind: BatchNormKind, feature: usize) -> Result<Vec<ArrayType>, ShapeError> {
    let (x, statistics) = match kind {
        BatchNormKind::Inference => (operands::<5>(types)?[0], &types[1..]),
        BatchNormKind::Training => (operands::<3>(types)?[0], &types[1..]),
        BatchNormKind::Gradient => (same_type(&[operands::<5>(types)?[0], types[4]])?, &types[1..4]),
    };
    distinct_dims(&[feature], x.rank())?;
    let each = same_type(statistics)?;
    let suits = x.element.is_float() && each.element.is_float() && each.shape[..] == [x.shape[feature]];
    require!(suits, "{each} does not hold one float for each feature of {x}");
    Ok(if kind == BatchNormKind::Inference { vec![x.clone()] } else { vec![x.clone(), each.clone(), each.clone()] })
}
