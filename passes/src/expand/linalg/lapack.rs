//! JAX's LAPACK calls, with their results in JAX's order. What LAPACK leaves undefined is zero, or the operand.

use hlolift_frontend::{ArrayType, LapackOption, LapackRoutine, Routine, Term, Transposition};

use super::blocking::Blocking;
use super::solve::Triangle;
use super::{adjoint, in_triangle, parts, routines, sizes, transposed, turned};

pub fn expand<'b>(
    blocking: Blocking,
    routine: LapackRoutine,
    options: &[(LapackOption, i64)],
    operands: &[Term<'b>],
    results: &[ArrayType],
) -> Vec<Term<'b>> {
    use LapackOption::*;
    let a = operands[if routine.is_tridiagonal() { 3 } else { 0 }];
    let ((m, n), element, lower) = (sizes(a), a.element(), Uplo.is('L', options));
    let call = |routine, sizes, operands: &[Term<'b>]| routines::call(routine, sizes, a, operands);
    let unused = |index: usize| a.builder.zeros(&results[index]);
    let eigenvalues = |values: Term<'b>| if element.is_complex() { vec![values] } else { parts(values).to_vec() };

    match routine {
        LapackRoutine::Potrf => {
            let (factor, info) = routines::cholesky(blocking, a, lower);
            vec![in_triangle(a, lower).select(factor, a), info]
        }
        LapackRoutine::Getrf => routines::lu(blocking, a),
        LapackRoutine::Trsm => {
            let letters = [('T', Transposition::Transpose), ('C', Transposition::Adjoint)];
            let transpose = letters
                .iter()
                .find(|letter| TransX.is(letter.0, options))
                .map_or(Transposition::None, |letter| letter.1);
            let triangle = Triangle { is_lower: lower, has_unit_diagonal: Diag.is('U', options) };
            vec![routines::solve(blocking, [a, operands[1]], Side.is('L', options), triangle, transpose)]
        }
        LapackRoutine::Geqrf => routines::qr(blocking, a),
        LapackRoutine::Geqp3 => call(Routine::Geqp3, [m, n, 0, 0], operands),
        LapackRoutine::Orgqr => vec![routines::householder_product(blocking, a, operands[1])],
        LapackRoutine::Ormqr => {
            // `C Q` is the adjoint of `Q^H C^H`.
            let [left, transpose] = [Left, Transpose].map(|option| option.value_in(options) == Some(1));
            let sided = |x: Term<'b>| if left { x } else { adjoint(x) };
            let (c, count) = (sided(operands[2]), operands[1].shape()[a.rank() - 2]);
            let reflectors = a.slice_along(a.rank() - 1, 0..count, 1);
            vec![sided(routines::times_q(blocking, [reflectors, operands[1], c], transpose == left))]
        }
        LapackRoutine::Gesdd | LapackRoutine::Gesvd => {
            // A wide matrix goes as its adjoint, which swaps `U` and `V`.
            let (tall, long, k) = (if m >= n { a } else { adjoint(a) }, m.max(n), m.min(n));
            let columns = [('A', long), ('S', k)].iter().find(|mode| Mode.is(mode.0, options)).map_or(0, |mode| mode.1);
            let svd = routines::singular(blocking, tall, columns);
            let (u, v) = if m >= n { (svd[1], svd[2]) } else { (svd[2], svd[1]) };
            let (u, v_adjoint) = if columns == 0 { (unused(2), unused(3)) } else { (u, adjoint(v)) };
            vec![a, svd[0], u, v_adjoint, svd[3]]
        }
        LapackRoutine::Syevd => {
            let eigen = routines::hermitian_eigen(blocking, a, lower, Mode.is('V', options));
            vec![if Mode.is('V', options) { eigen[0] } else { a }, eigen[1], eigen[2]]
        }
        LapackRoutine::Geev => {
            let [left, right] = [ComputeLeft, ComputeRight].map(|option| usize::from(option.is('V', options)));
            let eigen = call(Routine::Geev, [n, left, right, 0], operands);
            let vectors = [eigen[1], eigen[2]]
                .map(|vectors| if vectors.count() == 0 { unused(results.len() - 2) } else { vectors });
            [&eigenvalues(eigen[0]), &vectors[..], &[eigen[3]]].concat()
        }
        LapackRoutine::Gees => {
            let schur = call(Routine::Gees, [n, 0, 0, 0], operands);
            [&schur[..2], &eigenvalues(schur[2]), &[unused(results.len() - 2), schur[3]]].concat()
        }
        LapackRoutine::Gehrd => {
            let [low, high] = [Low, High].map(|option| option.value_in(options).expect("a checked option") as usize);
            call(Routine::Gehrd, [n, low - 1, high, 0], operands)
        }
        LapackRoutine::Sytrd => {
            // Working up from the upper triangle's last column is working down a turned matrix.
            let upright = |x: Term<'b>| match a.rank() - x.rank() {
                0 if !lower => turned(x),
                1 if !lower => x.reverse(&[x.rank() - 1]),
                _ => x,
            };
            call(Routine::Sytrd, [n, 0, 0, 0], &[upright(a)]).into_iter().map(upright).collect()
        }
        // These routines work on whole rows, so the transposes cancel.
        LapackRoutine::Gtsv => {
            let mut solved = call(Routine::Gtsv, [m, n, 0, 0], &[&operands[..3], &[transposed(a)]].concat());
            solved[3] = transposed(solved[3]);
            solved
        }
        LapackRoutine::Lagts => {
            vec![transposed(call(Routine::Lagts, [m, n, 0, 0], &[&operands[..3], &[transposed(a)]].concat())[0])]
        }
    }
}
