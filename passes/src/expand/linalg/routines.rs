//! The factorisations and solves on matrices in their mathematical sense, by the runtime's column-major routines or unrolled.

use std::sync::Arc;

use hlolift_frontend::{Op, Routine, RuntimeCall, Term, Transposition};

use super::{adjoint, conjugate, sizes, transposed, unrolled};

/// Calls a routine for each item of the batch that `matrix` has. Operands and results of that rank are transposed.
pub fn call<'b>(routine: Routine, sizes: [usize; 4], matrix: Term<'b>, operands: &[Term<'b>]) -> Vec<Term<'b>> {
    let call = RuntimeCall::new(routine, matrix.element(), &matrix.shape()[..matrix.rank() - 2], sizes);
    let flip = |&x: &Term<'b>| if x.rank() == matrix.rank() { transposed(x) } else { x };
    let operands: Vec<_> = operands.iter().map(flip).collect();
    matrix.builder.push(Op::RuntimeCall(Arc::new(call)), &operands).iter().map(flip).collect()
}

/// The factor in the triangle, anything in the rest of the matrix, and `info`.
pub fn cholesky(a: Term<'_>, lower: bool) -> (Term<'_>, Term<'_>) {
    let n = sizes(a).0;
    if !lower {
        // The transpose is the conjugate, and so is its factor.
        let (factor, info) = cholesky(transposed(a), true);
        return (transposed(factor), info);
    }
    if unrolled::suits(a) {
        return unrolled::cholesky(a);
    }
    let results = call(Routine::Potrf, [n, 0, 0, 0], a, &[a]);
    (results[0], results[1])
}

/// The factors, the pivots and `info`.
pub fn lu(a: Term<'_>) -> Vec<Term<'_>> {
    let (m, n) = sizes(a);
    if unrolled::suits(a) {
        return unrolled::lu(a);
    }
    call(Routine::Getrf, [m, n, 0, 0], a, &[a])
}

/// The `X` with `op(A) X = B`, or `X op(A) = B`.
pub fn solve<'b>(a: Term<'b>, b: Term<'b>, left: bool, lower: bool, unit: bool, transpose: Transposition) -> Term<'b> {
    let a = if transpose == Transposition::Adjoint { conjugate(a) } else { a };
    let (a, lower) = if (transpose != Transposition::None) == left { (transposed(a), !lower) } else { (a, lower) };
    let sided = |x: Term<'b>| if left { x } else { transposed(x) };
    let b = sided(b);
    if unrolled::suits(a) {
        return sided(unrolled::solve(a, b, lower, unit));
    }
    let upright = |x: Term<'b>| if lower { x } else { x.reverse(&[x.rank() - 2]) };
    let (a, (n, k)) = (if lower { a } else { super::turned(a) }, sizes(b));
    sided(upright(call(Routine::Trsm, [n, k, unit.into(), 0], a, &[a, upright(b)])[0]))
}

/// `R` with the reflectors below it, and their scales.
pub fn qr(a: Term<'_>) -> Vec<Term<'_>> {
    let (m, n) = sizes(a);
    call(Routine::Geqrf, [m, n, 0, 0], a, &[a])
}

pub fn householder_product<'b>(a: Term<'b>, taus: Term<'b>) -> Term<'b> {
    let ((m, n), k) = (sizes(a), taus.shape()[taus.rank() - 1]);
    call(Routine::Orgqr, [m, n, k, 0], a, &[a, taus])[0]
}

/// The eigenvectors (none unless wanted), the eigenvalues and `info`.
pub fn hermitian_eigen(a: Term<'_>, lower: bool, with_vectors: bool) -> Vec<Term<'_>> {
    let a = if lower { a } else { adjoint(a) };
    call(Routine::Syev, [sizes(a).0, with_vectors.into(), 0, 0], a, &[a])
}
