//! `linalg-expander` writes factorisations and triangular solves for their exact sizes, as loops and dots. Only iterations
//! that must converge, and a few rare routines, become calls of the runtime.
//!
//! `cholesky(a[3, 3])` becomes square roots, quotients and products. `cholesky(a[300, 300])` becomes ten panels, each of a
//! dot, a small factorisation and a solve.
//!
//! Each side and transposition is first reduced to one case by moving data, which later passes fuse or cancel: `X A = B` is
//! `A^T X^T = B^T`.

mod blocking;
mod cholesky;
mod condensed;
mod divide;
mod householder;
mod jacobi;
mod lapack;
mod lu;
mod matrix;
mod routines;
mod solve;
mod spectral;
mod unrolled;

use blocking::{Blocking, Functions};
use hlolift_frontend::{ArrayType, Body, ElementType, Extended, LinearAlgebra, Op, Term, Terms};
use matrix::Matrix;
use solve::Triangle;

use super::formulas::at_least_f32;
use crate::machine::Machine;
use crate::rewrite::{Usage, map_functions, rebuild};

/// Unless the graph will be optimised, a task's arrays would not fit its stack.
pub fn expand_linear_algebra(root: &Body, machine: Machine, is_optimised: bool) -> Body {
    let functions = &Functions::default();
    map_functions(root, |body, usage| {
        let may_call = usage == Usage::Control;
        expand(body, Blocking { machine, functions, may_call, may_start_tasks: may_call && is_optimised })
    })
}

fn expand(body: &Body, blocking: Blocking) -> Body {
    rebuild(body, |builder, instruction, operands| {
        let Op::Extended(Extended::LinearAlgebra(operation)) = &instruction.op else { return None };
        let types: Vec<_> = operands.iter().map(|operand| operand.ty()).collect();
        let results = instruction.op.result_types(&types.iter().collect::<Vec<_>>()).expect("a verified instruction");
        let last = operands[operands.len() - 1];
        // Only a product of no reflectors has something to do with an empty operand.
        if operands[0].count() == 0 || last.count() == 0 && last.rank() >= operands[0].rank() {
            let kept = |ty: &ArrayType| if *ty == last.ty() { last } else { builder.zeros(ty) };
            return Some(results.iter().map(kept).collect());
        }
        let widen = |x: &Term<'_>| if x.element().is_float() { at_least_f32(x.element()) } else { x.element() };
        let widened: Terms = operands.iter().map(|x| x.convert(widen(x))).collect();
        let computed = match &**operation {
            LinearAlgebra::Lapack { routine, options, .. } => {
                lapack::expand(blocking, *routine, options, &widened, &results)
            }
            LinearAlgebra::Cholesky { lower } => {
                let (factor, info) = routines::cholesky(blocking, widened[0], *lower);
                let factor = succeeded(info, factor).select(factor, filled(factor, f64::NAN));
                vec![in_triangle(factor, *lower).select(factor, filled(factor, 0.0))]
            }
            &LinearAlgebra::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
                let triangle = Triangle { is_lower: lower, has_unit_diagonal: unit_diagonal };
                vec![routines::solve(blocking, [widened[0], widened[1]], left_side, triangle, transpose)]
            }
            LinearAlgebra::Qr => routines::qr(blocking, widened[0]),
            LinearAlgebra::HouseholderProduct => vec![routines::householder_product(blocking, widened[0], widened[1])],
            LinearAlgebra::Eigh { lower, .. } => {
                routines::hermitian_eigen(blocking, widened[0], *lower, true)[..2].to_vec()
            }
        };
        Some(computed.iter().zip(&results).map(|(result, ty)| result.convert(ty.element)).collect())
    })
}

/// The rows and the columns.
fn sizes(matrix: Term<'_>) -> (usize, usize) {
    (matrix.shape()[matrix.rank() - 2], matrix.shape()[matrix.rank() - 1])
}

fn transposed(matrix: Term<'_>) -> Term<'_> {
    Matrix::batch_first(matrix).transposed().term
}

/// The real and the imaginary part.
fn parts(x: Term<'_>) -> [Term<'_>; 2] {
    [Extended::Real, Extended::Imag].map(|part| x.builder.apply(Op::Extended(part), &[x]))
}

fn conjugate(matrix: Term<'_>) -> Term<'_> {
    Matrix::batch_first(matrix).conjugate().term
}

fn adjoint(matrix: Term<'_>) -> Term<'_> {
    conjugate(transposed(matrix))
}

/// Both axes of each matrix reversed.
fn turned(matrix: Term<'_>) -> Term<'_> {
    matrix.reverse(&[matrix.rank() - 2, matrix.rank() - 1])
}

/// An array of the same real or complex type, full of one real number.
fn filled(like: Term<'_>, value: f64) -> Term<'_> {
    like.builder.scalar(like.element().real(), value).convert(like.element()).splat(&like.shape())
}

/// Whether each entry lies in the triangle, diagonal included.
fn in_triangle(matrix: Term<'_>, lower: bool) -> Term<'_> {
    let [row, column] = [2, 1].map(|back| matrix.builder.iota(ElementType::S32, &matrix.shape(), matrix.rank() - back));
    if lower { row.ge(column) } else { row.le(column) }
}

/// Whether the `info` of each entry's matrix is 0.
fn succeeded<'b>(info: Term<'b>, matrix: Term<'b>) -> Term<'b> {
    info.equals(0).broadcast(&matrix.shape(), &(0..info.rank()).collect::<Vec<_>>())
}
