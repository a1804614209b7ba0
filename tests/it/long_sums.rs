//! The error of a sum does not grow with its length. The lengths are prime, and equal terms drift the most.

use hlolift::{Array, Options};

use crate::{array, assert_close, floats, run_with};

const LENGTH: usize = 100_003;
const TERM: f64 = 0.1f32 as f64;
const ADD: &str = "HloModule m  add { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }";

/// The results at each vector width that this machine has, and when the arguments are constants.
fn results(entry: &str, arguments: &[Array]) -> Vec<Vec<f64>> {
    let text = format!("{ADD} {entry}");
    let mut bound = Options::native();
    arguments.iter().enumerate().for_each(|(i, x)| bound.weights.insert(format!("arr_{i}"), x.clone()));
    let at_width = |bits| {
        let mut options = Options::native();
        options.vector_bits = bits;
        run_with(&options, &text, arguments)
    };
    let all = [Some(0), None].map(at_width).into_iter().chain([run_with(&bound, &text, &[])]);
    all.map(|results| floats(&results[0])).collect()
}

fn assert_sums(entry: &str, arguments: &[Array], count: usize) {
    for sums in results(entry, arguments) {
        assert_close(&sums, &vec![LENGTH as f64 * TERM; count], 2e-5, 0.0);
    }
}

#[test]
fn reductions_do_not_drift() {
    for (shape, dimension, count) in [([3, LENGTH], 1, 3), ([LENGTH, 3], 0, 3), ([LENGTH, 37], 0, 37)] {
        let [rows, columns] = shape;
        let entry = format!(
            "ENTRY m {{ x = f32[{rows},{columns}] parameter(0)  z = f32[] constant(0)
               y = f32[{count}] reduce(x, z), dimensions={{{dimension}}}, to_apply=add }}"
        );
        assert_sums(&entry, &[array(&format!("{rows}x{columns}xf32=0.1"))], count);
    }
}

#[test]
fn a_sum_beside_a_maximum_does_not_drift() {
    let entry = format!(
        "both {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
           s = f32[] add(a, c)  m = f32[] maximum(d, b)  t = (f32[], f32[]) tuple(s, m) }}
         ENTRY m {{ x = f32[{LENGTH}] parameter(0)  z = f32[] constant(0)
           y = (f32[], f32[]) reduce(x, x, z, z), dimensions={{0}}, to_apply=both }}"
    );
    assert_sums(&entry, &[array(&format!("{LENGTH}xf32=0.1"))], 1);
}

#[test]
fn products_do_not_drift() {
    for (rows, columns) in [(1, 1), (1, 20), (9, 20)] {
        let entry = format!(
            "ENTRY m {{ a = f32[{rows},{LENGTH}] parameter(0)  b = f32[{LENGTH},{columns}] parameter(1)
               y = f32[{rows},{columns}] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} }}"
        );
        let arguments = [format!("{rows}x{LENGTH}xf32=0.1"), format!("{LENGTH}x{columns}xf32=1")];
        assert_sums(&entry, &arguments.map(|text| array(&text)), rows * columns);
    }
}

fn running_sum([rows, columns]: [usize; 2], window: &str) -> String {
    format!(
        "ENTRY m {{ x = f32[{rows},{columns}] parameter(0)  z = f32[] constant(0)
           y = f32[{rows},{columns}] reduce-window(x, z), window={{{window}}}, to_apply=add }}"
    )
}

#[test]
fn running_sums_do_not_drift() {
    let (forward, backward) = (format!("{}_0", LENGTH - 1), format!("0_{}", LENGTH - 1));
    type Terms = fn(usize) -> usize;
    let cases: [(_, _, Terms); 4] = [
        ([1, LENGTH], format!("size=1x{LENGTH} pad=0_0x{forward}"), |i| i + 1),
        ([1, LENGTH], format!("size=1x{LENGTH} pad=0_0x{backward}"), |i| LENGTH - i),
        ([17, LENGTH], format!("size=1x{LENGTH} pad=0_0x{forward}"), |i| i % LENGTH + 1),
        ([LENGTH, 3], format!("size={LENGTH}x1 pad={backward}x0_0"), |i| LENGTH - i / 3),
    ];
    for (shape @ [rows, columns], window, terms) in cases {
        let wanted: Vec<f64> = (0..rows * columns).map(|i| terms(i) as f64 * TERM).collect();
        for sums in results(&running_sum(shape, &window), &[array(&format!("{rows}x{columns}xf32=0.1"))]) {
            assert_close(&sums, &wanted, 1e-5, 0.0);
        }
    }
}

#[test]
fn a_long_running_sum_never_falls_and_stays_infinite() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut terms: Vec<f32> = (0..LENGTH).map(|_| rng.f32().powi(40)).collect();
    terms[LENGTH / 2] = f32::INFINITY;
    let entry = running_sum([1, LENGTH], &format!("size=1x{LENGTH} pad=0_0x{}_0", LENGTH - 1));
    for sums in results(&entry, &[Array::new(&[1, LENGTH], &terms).unwrap()]) {
        assert!(sums.is_sorted() && sums[LENGTH / 2 - 1].is_finite() && sums[LENGTH - 1] == f64::INFINITY);
    }
}
