//! The factorisations and solves of a batch of matrices: which method each size gets, and the calls of the runtime.

use std::sync::Arc;

use hlolift_frontend::{Op, Routine, RuntimeCall, Term, Terms, Transposition};

use super::blocking::{Blocking, by_tasks, in_turn, room_in_task};
use super::matrix::Matrix;
use super::solve::Triangle;
use super::{adjoint, conjugate, jacobi, sizes, spectral, transposed, unrolled};

/// The cubes of the sizes of one task's decompositions add up to about this, which takes some tens of microseconds.
const TASK_WORK: usize = 1 << 10;

/// Calls a routine for each item of a batch. It takes the last dimension of a matrix for the rows.
pub fn call_as_held<'b>(routine: Routine, sizes: [usize; 4], batch: &[usize], operands: &[Term<'b>]) -> Terms<'b> {
    let call = RuntimeCall::new(routine, operands[0].element(), batch, sizes);
    operands[0].builder.push(Op::RuntimeCall(Arc::new(call)), operands)
}

/// Calls a routine for each item of the batch that `matrix` has. Operands and results of that rank are transposed.
pub fn call<'b>(routine: Routine, sizes: [usize; 4], matrix: Term<'b>, operands: &[Term<'b>]) -> Vec<Term<'b>> {
    let flip = |&x: &Term<'b>| if x.rank() == matrix.rank() { transposed(x) } else { x };
    let operands: Vec<_> = operands.iter().map(flip).collect();
    call_as_held(routine, sizes, &matrix.shape()[..matrix.rank() - 2], &operands).iter().map(flip).collect()
}

/// The same for a routine of one operand and `R` results, with a large batch shared among tasks.
fn call_on_threads<'b, const R: usize>(
    blocking: Blocking,
    routine: Routine,
    sizes: [usize; 4],
    a: Term<'b>,
) -> Vec<Term<'b>> {
    let (batch, (m, n)) = (&a.shape()[..a.rank() - 2], super::sizes(a));
    let (count, longest) = (a.count() / (m * n), m.max(n));
    let items = room_in_task(longest * (longest + 8) * a.element().bytes()).min(TASK_WORK.div_ceil(m * n * n));
    if !blocking.may_start_tasks || items == 0 || count < 2 * items {
        return call(routine, sizes, a, &[a]);
    }
    let results: [Term; R] = by_tasks([a.reshape(&[count, m, n])], items, true, |[a]| {
        call(routine, sizes, a, &[a]).try_into().expect("it has so many results")
    });
    results.iter().map(|x| x.reshape(&[batch, &x.shape()[1..]].concat())).collect()
}

/// A formula on a batch that has one dimension.
fn flatly<'b, const R: usize>(a: Term<'b>, formula: fn(Matrix<'b>) -> [Matrix<'b>; R]) -> [Term<'b>; R] {
    let (batch, (m, n)) = (&a.shape()[..a.rank() - 2], sizes(a));
    let results = formula(Matrix::batch_first(a.reshape(&[a.count() / (m * n), m, n])));
    results.map(|x| x.term.reshape(&[batch, &[x.height(), x.width()]].concat()))
}

/// A batch of single rows or columns, without the dimension of size 1.
fn vectors(x: Term<'_>) -> Term<'_> {
    x.reshape(&[&x.shape()[..x.rank() - 2], &[sizes(x).0 * sizes(x).1]].concat())
}

fn scalars(x: Term<'_>) -> Term<'_> {
    x.reshape(&x.shape()[..x.rank() - 2])
}

fn as_columns(vectors: Term<'_>) -> Term<'_> {
    vectors.reshape(&[&vectors.shape()[..], &[1]].concat())
}

/// The factor in the triangle, anything in the rest of the matrix, and `info`.
pub fn cholesky<'b>(blocking: Blocking, a: Term<'b>, lower: bool) -> (Term<'b>, Term<'b>) {
    if !lower {
        // The transpose is the conjugate, and so is its factor.
        let (factor, info) = cholesky(blocking, transposed(a), true);
        return (transposed(factor), info);
    }
    let [factor, info] = match unrolled::suits(a) {
        true => unrolled::cholesky(Matrix::batch_first(a)).map(|x| x.term),
        false => blocking.for_each_matrix([a], |blocking, [a]| blocking.cholesky(a)),
    };
    (factor, scalars(info))
}

/// The factors, the pivots and `info`.
pub fn lu<'b>(blocking: Blocking, a: Term<'b>) -> Vec<Term<'b>> {
    let [factors, pivots, info] = match unrolled::suits(a) {
        true => unrolled::lu(Matrix::batch_first(a)).map(|x| x.term),
        false => blocking.for_each_matrix([a], |blocking, [a]| blocking.lu(a)),
    };
    vec![factors, vectors(pivots), scalars(info)]
}

/// The `X` with `op(A) X = B`, or `X op(A) = B`.
pub fn solve<'b>(
    blocking: Blocking,
    [a, b]: [Term<'b>; 2],
    left: bool,
    triangle: Triangle,
    transpose: Transposition,
) -> Term<'b> {
    let a = if transpose == Transposition::Adjoint { conjugate(a) } else { a };
    let (a, triangle) = match (transpose != Transposition::None) == left {
        true => (transposed(a), Triangle { is_lower: !triangle.is_lower, ..triangle }),
        false => (a, triangle),
    };
    let sided = |x: Term<'b>| if left { x } else { transposed(x) };
    sided(match unrolled::suits(a) {
        true => triangle.substitute(Matrix::batch_first(a), Matrix::batch_first(sided(b))).term,
        false => blocking.for_each_matrix([a, sided(b)], |blocking, [a, b]| [blocking.solve(triangle, a, b)])[0],
    })
}

/// `R` with the reflectors below it, and their scales.
pub fn qr<'b>(blocking: Blocking, a: Term<'b>) -> Vec<Term<'b>> {
    let [factors, taus] = blocking.for_each_matrix([transposed(a)], |blocking, [a]| blocking.qr(a));
    vec![transposed(factors), vectors(taus)]
}

pub fn householder_product<'b>(blocking: Blocking, a: Term<'b>, taus: Term<'b>) -> Term<'b> {
    if taus.count() == 0 {
        return Matrix::batch_first(a).identity(sizes(a).0, sizes(a).1).term;
    }
    transposed(
        blocking.for_each_matrix([transposed(a), as_columns(taus)], |blocking, [a, taus]| [blocking.q(a, taus)])[0],
    )
}

/// `Q C` or `Q^H C`.
pub fn times_q<'b>(blocking: Blocking, [a, taus, c]: [Term<'b>; 3], is_adjoint: bool) -> Term<'b> {
    if taus.count() == 0 {
        return c;
    }
    let operands = [transposed(a), as_columns(taus), transposed(c)];
    transposed(
        blocking.for_each_matrix(operands, |blocking, [a, taus, c]| [blocking.times_q(c, a, taus, is_adjoint)])[0],
    )
}

/// The eigenvectors (perhaps none unless wanted), the eigenvalues and `info`.
pub fn hermitian_eigen<'b>(blocking: Blocking, a: Term<'b>, lower: bool, with_vectors: bool) -> Vec<Term<'b>> {
    let (n, a) = (sizes(a).0, if lower { a } else { adjoint(a) });
    let [eigenvectors, values, info] = match n {
        _ if jacobi::suits(a) => flatly(a, jacobi::eigen),
        ..spectral::SMALLEST => {
            return call_on_threads::<3>(blocking, Routine::Syev, [n, with_vectors.into(), 0, 0], a);
        }
        _ => in_turn([a], |[a]| blocking.eigen(a)),
    };
    vec![eigenvectors, vectors(values), scalars(info)]
}

/// Of a matrix that is not wide: the singular values, so many columns of `U`, `V` if those are any, and `info`.
pub fn singular<'b>(blocking: Blocking, a: Term<'b>, columns: usize) -> Vec<Term<'b>> {
    let (m, n) = sizes(a);
    let [values, u, v, info] = match n {
        _ if jacobi::suits(a) => flatly(a, jacobi::singular),
        ..spectral::SMALLEST => return call_on_threads::<4>(blocking, Routine::Gesvd, [m, n, columns, 0], a),
        _ => in_turn([a], |[a]| blocking.singular(a, columns)),
    };
    vec![vectors(values), u, v, scalars(info)]
}
