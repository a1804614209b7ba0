//! The factorisations and solves on matrices in their mathematical sense, by the runtime's column-major routines or unrolled.

use std::sync::Arc;

use hlolift_frontend::{ArrayType, ElementType, Op, RuntimeCall, Term, Transposition};

use super::{adjoint, conjugate, sizes, transposed, unrolled};

/// What a routine gives for each item of the batch.
#[derive(Clone, Copy)]
pub enum Gives {
    Matrix(ElementType, usize, usize),
    Vector(ElementType, usize),
    Info,
}

/// A call to one of the runtime's routines, whose module describes the four sizes.
pub struct Routine<'a> {
    pub symbol: &'static str,
    pub sizes: [usize; 4],
    /// How many entries of the operands' type its scratch needs, beside a few vectors.
    pub scratch: usize,
    pub gives: &'a [Gives],
}

impl Routine<'_> {
    /// Calls it for each item of the batch that `matrix` has. Operands and results of that rank are transposed.
    pub fn call<'b>(&self, matrix: Term<'b>, operands: &[Term<'b>]) -> Vec<Term<'b>> {
        let (shape, element, (rows, columns)) = (matrix.shape(), matrix.element(), sizes(matrix));
        let batch = &shape[..shape.len() - 2];
        let results = self.gives.iter().map(|gives| match *gives {
            Gives::Matrix(element, rows, columns) => ArrayType::new(element, &[batch, &[columns, rows]].concat()),
            Gives::Vector(element, length) => ArrayType::new(element, &[batch, &[length]].concat()),
            Gives::Info => ArrayType::new(ElementType::S32, batch),
        });
        let kind = usize::from(element.real() == ElementType::F64) + 2 * usize::from(element.is_complex());
        let scratch_bytes = self.scratch * element.bytes() + 64 * (rows + columns) + 256;
        let arguments =
            [kind, batch.iter().product(), scratch_bytes].into_iter().chain(self.sizes).map(|size| size as i64);
        let call = RuntimeCall {
            symbol: self.symbol,
            arguments: arguments.collect(),
            scratch_bytes,
            results: results.collect(),
        };
        let flip = |&x: &Term<'b>| if x.rank() == shape.len() { transposed(x) } else { x };
        matrix
            .builder
            .push(Op::RuntimeCall(Arc::new(call)), &operands.iter().map(flip).collect::<Vec<_>>())
            .iter()
            .map(flip)
            .collect()
    }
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
    let gives = &[Gives::Matrix(a.element(), n, n), Gives::Info];
    let results = Routine { symbol: "hlolift_potrf", sizes: [n, 0, 0, 0], scratch: 0, gives }.call(a, &[a]);
    (results[0], results[1])
}

/// The factors, the pivots and `info`.
pub fn lu(a: Term<'_>) -> Vec<Term<'_>> {
    let (m, n) = sizes(a);
    if unrolled::suits(a) {
        return unrolled::lu(a);
    }
    let gives = &[Gives::Matrix(a.element(), m, n), Gives::Vector(ElementType::S32, m.min(n)), Gives::Info];
    Routine { symbol: "hlolift_getrf", sizes: [m, n, 0, 0], scratch: 0, gives }.call(a, &[a])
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
    let routine = Routine {
        symbol: "hlolift_trsm",
        sizes: [n, k, unit.into(), 0],
        scratch: 0,
        gives: &[Gives::Matrix(a.element(), n, k)],
    };
    sided(upright(routine.call(a, &[a, upright(b)])[0]))
}

/// `R` with the reflectors below it, and their scales.
pub fn qr(a: Term<'_>) -> Vec<Term<'_>> {
    let (m, n) = sizes(a);
    let gives = &[Gives::Matrix(a.element(), m, n), Gives::Vector(a.element(), m.min(n))];
    Routine { symbol: "hlolift_geqrf", sizes: [m, n, 0, 0], scratch: 0, gives }.call(a, &[a])
}

pub fn householder_product<'b>(a: Term<'b>, taus: Term<'b>) -> Term<'b> {
    let ((m, n), k) = (sizes(a), taus.shape()[taus.rank() - 1]);
    Routine { symbol: "hlolift_orgqr", sizes: [m, n, k, 0], scratch: 0, gives: &[Gives::Matrix(a.element(), m, n)] }
        .call(a, &[a, taus])[0]
}

/// The eigenvectors (none unless wanted), the eigenvalues and `info`.
pub fn hermitian_eigen(a: Term<'_>, lower: bool, with_vectors: bool) -> Vec<Term<'_>> {
    let (n, a, wanted) = (sizes(a).0, if lower { a } else { adjoint(a) }, usize::from(with_vectors));
    let gives = &[Gives::Matrix(a.element(), n, wanted * n), Gives::Vector(a.element().real(), n), Gives::Info];
    Routine { symbol: "hlolift_syev", sizes: [n, wanted, 0, 0], scratch: n * n, gives }.call(a, &[a])
}
