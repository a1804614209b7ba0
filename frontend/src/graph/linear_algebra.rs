//! Factorisations and solves, batched over all but the last two dimensions.
//!
//! Operands and results are matrices in their mathematical sense. The column-major layouts that a LAPACK call names
//! in the text are not part of the graph.

use super::op::named;
use super::shape::{ShapeError, operands, require};
use super::{ArrayType, ElementType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LinearAlgebra {
    Cholesky {
        lower: bool,
    },
    /// `(a, b)`.
    TriangularSolve {
        left_side: bool,
        lower: bool,
        unit_diagonal: bool,
        transpose: Transposition,
    },
    /// XLA's `Qr`: R with the reflectors below it, and their scales.
    Qr,
    /// XLA's `ProductOfElementaryHouseholderReflectors`: Q from `(reflectors, scales)`.
    HouseholderProduct,
    /// XLA's `Eigh`: the eigenvectors, and the eigenvalues.
    Eigh {
        lower: bool,
        sorted: bool,
    },
    /// One of JAX's `lapack_*_ffi` custom calls, or its perturbed tridiagonal solve. The element type is the first
    /// operand's.
    Lapack {
        routine: LapackRoutine,
        options: Vec<(LapackOption, i64)>,
        results: Vec<ArrayType>,
    },
}

named! {
    Transposition {
        None "NO_TRANSPOSE",
        Transpose "TRANSPOSE",
        Adjoint "ADJOINT",
    }
}

named! {
    /// By its real name. See [`LapackRoutine::target`] for the complex twins.
    LapackRoutine {
        Potrf "potrf",
        Getrf "getrf",
        Trsm "trsm",
        Geqrf "geqrf",
        Geqp3 "geqp3",
        Orgqr "orgqr",
        Ormqr "ormqr",
        Gesdd "gesdd",
        Gesvd "gesvd",
        Syevd "syevd",
        Geev "geev",
        Gees "gees",
        Gehrd "gehrd",
        Sytrd "sytrd",
        Gtsv "gtsv",
        Lagts "lagts",
    }
}

named! {
    /// A key of a LAPACK call's configuration. Its value is LAPACK's letter as a number, but `left` and
    /// `transpose` are 0 or 1, and `low` and `high` are indices.
    LapackOption {
        ComputeLeft "compute_left",
        ComputeRight "compute_right",
        Diag "diag",
        High "high",
        Left "left",
        Low "low",
        Mode "mode",
        Side "side",
        Sort "sort",
        TransX "trans_x",
        Transpose "transpose",
        Uplo "uplo",
    }
}

impl LinearAlgebra {
    /// How many dimensions are the batch, with which every operand and result starts.
    pub fn batch_rank(&self, first: &ArrayType) -> usize {
        let has_vector = matches!(self, Self::Lapack { routine, .. } if routine.is_tridiagonal());
        first.rank() + usize::from(has_vector) - 2
    }
}

impl LapackRoutine {
    /// Whether it takes three diagonals before its first matrix.
    pub fn is_tridiagonal(self) -> bool {
        matches!(self, Self::Gtsv | Self::Lagts)
    }

    /// The custom call's target for an element type, such as `lapack_cheevd_ffi`.
    pub fn target(self, element: ElementType) -> Option<String> {
        let letter = match element {
            ElementType::F32 => 's',
            ElementType::F64 => 'd',
            ElementType::C64 => 'c',
            ElementType::C128 => 'z',
            _ => return None,
        };
        let name = match self {
            Self::Lagts => return Some("tridiagonal_solve_perturbed_ffi".to_owned()),
            Self::Orgqr if element.is_complex() => "ungqr",
            Self::Ormqr if element.is_complex() => "unmqr",
            Self::Syevd if element.is_complex() => "heevd",
            Self::Sytrd if element.is_complex() => "hetrd",
            _ => self.name(),
        };
        Some(format!("lapack_{letter}{name}_ffi"))
    }
}

/// The batch dimensions, the rows and the columns.
pub(super) fn matrix(ty: &ArrayType) -> Result<(&[usize], usize, usize), ShapeError> {
    match &ty.shape[..] {
        [batch @ .., rows, columns] if ty.element.is_float() || ty.element.is_complex() => Ok((batch, *rows, *columns)),
        _ => Err(ShapeError(format!("{ty} is no matrix of floats or complex numbers"))),
    }
}

pub(super) fn square(ty: &ArrayType) -> Result<(&[usize], usize), ShapeError> {
    let (batch, rows, columns) = matrix(ty)?;
    require!(rows == columns, "{ty} is not square");
    Ok((batch, rows))
}

impl LinearAlgebra {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve { .. } => "triangular-solve",
            _ => "custom-call",
        }
    }

    pub(super) fn result_types(&self, types: &[&ArrayType]) -> Result<Vec<ArrayType>, ShapeError> {
        let vector = |element, batch: &[usize], length| ArrayType::new(element, &[batch, &[length]].concat());
        Ok(match self {
            Self::Cholesky { .. } => {
                let [a] = operands(types)?;
                square(a)?;
                vec![a.clone()]
            }
            Self::TriangularSolve { left_side, .. } => {
                let [a, b] = operands(types)?;
                let (batch, rows, columns) = matrix(b)?;
                let suits = square(a)? == (batch, if *left_side { rows } else { columns }) && a.element == b.element;
                require!(suits, "{a} does not suit the right-hand side {b}");
                vec![b.clone()]
            }
            Self::Qr => {
                let [a] = operands(types)?;
                let (batch, rows, columns) = matrix(a)?;
                vec![a.clone(), vector(a.element, batch, rows.min(columns))]
            }
            Self::HouseholderProduct => {
                let [a, scales] = operands(types)?;
                let (batch, rows, columns) = matrix(a)?;
                let count = scales.shape.last().copied().unwrap_or(0);
                let suits = *scales == vector(a.element, batch, count) && count <= columns && columns <= rows;
                require!(suits, "{a} and {scales} are not reflectors and their scales");
                vec![a.clone()]
            }
            Self::Eigh { .. } => {
                let [a] = operands(types)?;
                let (batch, size) = square(a)?;
                vec![a.clone(), vector(a.element.real(), batch, size)]
            }
            Self::Lapack { routine, options, results } => {
                routine.check(options, types, results)?;
                results.clone()
            }
        })
    }
}
