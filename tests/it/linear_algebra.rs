//! Solves and factorisations, at a size that is unrolled and at one that calls the runtime.

use hlolift::Options;

use crate::{array, assert_close, assert_gives, doubles, program, run};

/// A matrix of small integers, so that every result below is exact.
fn matrix(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> i64) -> hlolift::Array {
    let entries: Vec<String> =
        (0..rows * columns).map(|place| entry(place / columns, place % columns).to_string()).collect();
    array(&format!("{rows}x{columns}xf64={}", entries.join(",")))
}

/// A lower triangle with powers of two on its diagonal.
fn lower(row: usize, column: usize) -> i64 {
    if row == column { 2 << (row % 2) } else { i64::from(row > column) * ((row + 2 * column) as i64 % 3 - 1) }
}

#[test]
fn cholesky_finds_the_factor_in_either_triangle() {
    for (n, is_lower) in [(3, true), (3, false), (11, true), (11, false)] {
        let text = format!(
            "a = f64[{n},{n}] parameter(0)\nl = f64[{n},{n}] cholesky(a), lower={is_lower}\nz = f64[] constant(0)
            zeros = f64[{n},{n}] broadcast(z), dimensions={{}}\nROOT unsigned = f64[{n},{n}] add(l, zeros)"
        );
        let product = matrix(n, n, |i, j| {
            if (i >= j) == is_lower || i == j { (0..n).map(|k| lower(i, k) * lower(j, k)).sum() } else { 99 }
        });
        assert_eq!(
            run(&text, &[product]),
            [matrix(n, n, |i, j| if is_lower { lower(i, j) } else { lower(j, i) })],
            "{text}"
        );
    }
}

#[test]
fn triangular_solves_take_every_side_triangle_and_transposition() {
    for (n, case) in [3, 11].into_iter().flat_map(|n| (0..8).map(move |case| (n, case))) {
        let [left, is_lower, transposed] = [1, 2, 4].map(|bit| case & bit != 0);
        let used = |i: usize, j: usize| if is_lower != transposed { lower(i, j) } else { lower(j, i) };
        let stored = matrix(n, n, |i, j| if i != j && (i > j) != is_lower { 99 } else { lower(i.max(j), i.min(j)) });
        let ((rows, columns), x) = (if left { (n, 2) } else { (2, n) }, |i: usize, j: usize| (1 + i + 3 * j) as i64);
        let b = matrix(rows, columns, |i, j| {
            (0..n).map(|k| if left { used(i, k) * x(k, j) } else { x(i, k) * used(k, j) }).sum()
        });
        let transposition = if transposed { "TRANSPOSE" } else { "NO_TRANSPOSE" };
        let text = format!(
            "a = f64[{n},{n}] parameter(0)\nb = f64[{rows},{columns}] parameter(1)
             ROOT x = f64[{rows},{columns}] triangular-solve(a, b), left_side={left}, lower={is_lower}, transpose_a={transposition}"
        );
        assert_eq!(run(&text, &[stored, b]), [matrix(rows, columns, x)], "{text}");
    }
}

fn getrf(pivots: usize) -> String {
    format!(
        r#"a = f64[2,2] parameter(0)
           ROOT lu = (f64[2,2], s32[{pivots}], s32[]) custom-call(a), custom_call_target="lapack_dgetrf_ffi""#
    )
}

#[test]
fn lu_pivots_and_reports_a_singular_matrix() {
    assert_eq!(run(&getrf(2), &[array("2x2xf64=1,2,2,4")]), ["2x2xf64=2,4,0.5,0", "2xs32=2,2", "s32=2"].map(array));
}

#[test]
fn a_lapack_call_with_the_wrong_results_is_refused() {
    let error = program(&getrf(1)).compile(&Options::native()).err().expect("too few pivots");
    assert!(error.to_string().contains("the results of getrf must be"), "{error}");
}

#[test]
fn a_perturbed_tridiagonal_solve_takes_a_singular_matrix() {
    let text = r#"below = f64[3] parameter(0)  on = f64[3] parameter(1)  above = f64[3] parameter(2)  b = f64[3,1] parameter(3)
        x = f64[3,1] custom-call(below, on, above, b), custom_call_target="tridiagonal_solve_perturbed_ffi""#;
    let solve = |arrays: [&str; 4]| doubles(&run(text, &arrays.map(array))[0]);
    assert_eq!(solve(["3xf64=9,2,1", "3xf64=0,1,2", "3xf64=1,1,9", "3x1xf64=2,7,8"]), [1.0, 2.0, 3.0]);
    // Its last pivot is zero, and becomes a rounding error. The solution lies along the null space.
    let singular = solve(["3xf64=0,-1,-1", "3xf64=1,2,1", "3xf64=-1,-1,0", "3x1xf64=0,0,1"]);
    assert_close(&singular, &[1.0 / f64::EPSILON; 3], 1e-12, 0.0);
}

#[test]
fn a_matrix_in_compressed_rows_times_a_dense_array() {
    let text = |dense: &str, result: &str| {
        format!(
            r#"values = f32[4] parameter(0)  starts = s32[4] parameter(1)  columns = s32[4] parameter(2)  x = {dense} parameter(3)
               y = {result} custom-call(values, starts, columns, x), custom_call_target="cpu_csr_sparse_dense_ffi""#
        )
    };
    // The middle row is empty, and the last entry is padding.
    let arguments = |dense| ["4xf32=1,2,3,nan", "4xs32=0,2,2,3", "4xs32=0,1,1,2", dense];
    assert_gives(&text("f32[2]", "f32[3]"), &arguments("2xf32=10,100"), &["3xf32=210,0,300"]);
    assert_gives(&text("f32[2,2]", "f32[3,2]"), &arguments("2x2xf32=1,2,10,20"), &["3x2xf32=21,42,0,0,30,60"]);
    assert!(program(&text("f32[2]", "f32[4]")).import(&Options::native()).is_err());
}
