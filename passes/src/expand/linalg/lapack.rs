//! JAX's LAPACK calls, with their results in JAX's order. What LAPACK leaves undefined is zero, or the operand.

use hlolift_frontend::{ArrayType, ElementType, LapackOption, LapackRoutine, Term, Transposition};

use super::routines::{self, Gives, Routine};
use super::{adjoint, in_triangle, parts, sizes, transposed, turned};

pub fn expand<'b>(
    routine: LapackRoutine,
    options: &[(LapackOption, i64)],
    operands: &[Term<'b>],
    results: &[ArrayType],
) -> Vec<Term<'b>> {
    use {Gives::*, LapackOption::*};
    let a = operands[if routine == LapackRoutine::Gtsv { 3 } else { 0 }];
    let ((m, n), element, lower) = (sizes(a), a.element(), Uplo.is('L', options));
    let (k, real, whole) = (m.min(n), element.real(), Matrix(element, m, n));
    let pair = if real == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
    let call = |symbol, sizes, scratch, gives: &[Gives], operands: &[Term<'b>]| {
        Routine { symbol, sizes, scratch, gives }.call(a, operands)
    };
    let unused = |index: usize| a.builder.zeros(&results[index]);
    let eigenvalues = |values: Term<'b>| if element.is_complex() { vec![values] } else { parts(values).to_vec() };

    match routine {
        LapackRoutine::Potrf => {
            let (factor, info) = routines::cholesky(a, lower);
            vec![in_triangle(a, lower).select(factor, a), info]
        }
        LapackRoutine::Getrf => routines::lu(a),
        LapackRoutine::Trsm => {
            let letters = [('T', Transposition::Transpose), ('C', Transposition::Adjoint)];
            let transpose = letters
                .iter()
                .find(|letter| TransX.is(letter.0, options))
                .map_or(Transposition::None, |letter| letter.1);
            vec![routines::solve(a, operands[1], Side.is('L', options), lower, Diag.is('U', options), transpose)]
        }
        LapackRoutine::Geqrf => routines::qr(a),
        LapackRoutine::Geqp3 => {
            call("hlolift_geqp3", [m, n, 0, 0], 0, &[whole, Vector(ElementType::S32, n), Vector(element, k)], operands)
        }
        LapackRoutine::Orgqr => vec![routines::householder_product(a, operands[1])],
        LapackRoutine::Ormqr => {
            // `C Q` is the adjoint of `Q^H C^H`.
            let [left, transpose] = [Left, Transpose].map(|option| option.value_in(options) == Some(1));
            let sided = |x: Term<'b>| if left { x } else { adjoint(x) };
            let (c, count) = (sided(operands[2]), operands[1].shape()[a.rank() - 2]);
            let (reflectors, columns) = (a.slice_along(a.rank() - 1, 0..count, 1), sizes(c).1);
            let sizes = [m, columns, count, usize::from(transpose == left)];
            vec![sided(
                call("hlolift_ormqr", sizes, 0, &[Matrix(element, m, columns)], &[reflectors, operands[1], c])[0],
            )]
        }
        LapackRoutine::Gesdd | LapackRoutine::Gesvd => {
            // A wide matrix goes as its adjoint, which swaps `U` and `V`.
            let (tall, long) = (if m >= n { a } else { adjoint(a) }, m.max(n));
            let columns = [('A', long), ('S', k)].iter().find(|mode| Mode.is(mode.0, options)).map_or(0, |mode| mode.1);
            let gives = [Vector(real, k), Matrix(element, long, columns), Matrix(element, k, k.min(columns)), Info];
            let svd = call("hlolift_gesvd", [long, k, columns, 0], (long + k) * k, &gives, &[tall]);
            let (u, v) = if m >= n { (svd[1], svd[2]) } else { (svd[2], svd[1]) };
            let (u, v_adjoint) = if columns == 0 { (unused(2), unused(3)) } else { (u, adjoint(v)) };
            vec![a, svd[0], u, v_adjoint, svd[3]]
        }
        LapackRoutine::Syevd => {
            let eigen = routines::hermitian_eigen(a, lower, Mode.is('V', options));
            vec![if Mode.is('V', options) { eigen[0] } else { a }, eigen[1], eigen[2]]
        }
        LapackRoutine::Geev => {
            let [left, right] = [ComputeLeft, ComputeRight].map(|option| usize::from(option.is('V', options)));
            let gives = [Vector(pair, n), Matrix(pair, n, left * n), Matrix(pair, n, right * n), Info];
            let scratch = if left + right == 0 { 1 } else { 2 + 2 * pair.bytes() / element.bytes() } * n * n;
            let eigen = call("hlolift_geev", [n, left, right, 0], scratch, &gives, operands);
            let vectors = [eigen[1], eigen[2]]
                .map(|vectors| if vectors.count() == 0 { unused(results.len() - 2) } else { vectors });
            [&eigenvalues(eigen[0]), &vectors[..], &[eigen[3]]].concat()
        }
        LapackRoutine::Gees => {
            let schur = call("hlolift_gees", [n, 0, 0, 0], 0, &[whole, whole, Vector(pair, n), Info], operands);
            [&schur[..2], &eigenvalues(schur[2]), &[unused(results.len() - 2), schur[3]]].concat()
        }
        LapackRoutine::Gehrd => {
            let [low, high] = [Low, High].map(|option| option.value_in(options).expect("a checked option") as usize);
            call("hlolift_gehrd", [n, low - 1, high, 0], 0, &[whole, Vector(element, n - 1), Info], operands)
        }
        LapackRoutine::Sytrd => {
            let gives = [whole, Vector(real, n), Vector(real, n - 1), Vector(element, n - 1), Info];
            // Working up from the upper triangle's last column is working down a turned matrix.
            let upright = |x: Term<'b>| match a.rank() - x.rank() {
                0 if !lower => turned(x),
                1 if !lower => x.reverse(&[x.rank() - 1]),
                _ => x,
            };
            call("hlolift_sytrd", [n, 0, 0, 0], 0, &gives, &[upright(a)]).into_iter().map(upright).collect()
        }
        LapackRoutine::Gtsv => {
            // This routine works on whole rows, so the transposes cancel.
            let gives = [Vector(element, m), Vector(element, m), Vector(element, m), Matrix(element, n, m), Info];
            let mut solved =
                call("hlolift_gtsv", [m, n, 0, 0], 0, &gives, &[operands[0], operands[1], operands[2], transposed(a)]);
            solved[3] = transposed(solved[3]);
            solved
        }
    }
}
