//! `linalg-expander` writes small Cholesky and LU factorisations and triangular solves as arithmetic, and the rest of linear
//! algebra as calls to the runtime.
//!
//! `cholesky(a[3, 3])` becomes square roots, quotients and products, and `cholesky(a[300, 300])` a call of `potrf`.
//!
//! Each side, triangle and transposition is first reduced to one case by moving data, which later passes fuse or cancel:
//! an upper triangle is a lower one with both axes reversed, and `X A = B` is `A^T X^T = B^T`.

mod lapack;
mod routines;
mod unrolled;

use hlolift_frontend::{ArrayType, Body, ElementType, Extended, LinearAlgebra, Op, Term, Terms};

use super::formulas::at_least_f32;
use crate::rewrite::rewrite;

pub fn expand_linear_algebra(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| {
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
            LinearAlgebra::Lapack { routine, options, .. } => lapack::expand(*routine, options, &widened, &results),
            LinearAlgebra::Cholesky { lower } => {
                let (factor, info) = routines::cholesky(widened[0], *lower);
                let factor = succeeded(info, factor).select(factor, filled(factor, f64::NAN));
                vec![in_triangle(factor, *lower).select(factor, filled(factor, 0.0))]
            }
            &LinearAlgebra::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
                vec![routines::solve(widened[0], widened[1], left_side, lower, unit_diagonal, transpose)]
            }
            LinearAlgebra::Qr => routines::qr(widened[0]),
            LinearAlgebra::HouseholderProduct => vec![routines::householder_product(widened[0], widened[1])],
            LinearAlgebra::Eigh { lower, .. } => routines::hermitian_eigen(widened[0], *lower, true)[..2].to_vec(),
        };
        Some(computed.iter().zip(&results).map(|(result, ty)| result.convert(ty.element)).collect())
    })
}

/// The rows and the columns.
fn sizes(matrix: Term<'_>) -> (usize, usize) {
    (matrix.shape()[matrix.rank() - 2], matrix.shape()[matrix.rank() - 1])
}

fn transposed(matrix: Term<'_>) -> Term<'_> {
    let mut order: Vec<usize> = (0..matrix.rank()).collect();
    order.swap(matrix.rank() - 2, matrix.rank() - 1);
    matrix.transpose(&order)
}

/// The real and the imaginary part.
fn parts(x: Term<'_>) -> [Term<'_>; 2] {
    [Extended::Real, Extended::Imag].map(|part| x.builder.apply(Op::Extended(part), &[x]))
}

fn conjugate(x: Term<'_>) -> Term<'_> {
    if !x.element().is_complex() {
        return x;
    }
    let [real, imaginary] = parts(x);
    x.builder.apply(Op::Extended(Extended::Complex), &[real, -imaginary])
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
