//! What a profile and `explain` say of where the time goes.

use std::time::Duration;

use hlolift::{Array, Compiled, Options};

use crate::{array, program};

/// Each row's share in percent, its launches in a call, and its label.
fn rows(compiled: &Compiled, arguments: &[Array]) -> Vec<(f64, f64, String)> {
    let row = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        (fields[0].trim_end_matches('%').parse().unwrap(), fields[2].parse().unwrap(), fields[5..].join(" "))
    };
    let rows: Vec<_> =
        compiled.profile(arguments, 1, Duration::from_millis(100)).unwrap().lines().skip(1).map(row).collect();
    assert!((rows.iter().map(|row| row.0).sum::<f64>() - 100.0).abs() < 1.0, "{rows:?}");
    rows
}

#[test]
fn a_call_of_the_runtime_has_its_row() {
    let text = r#"a = f64[40,40] parameter(0)
        ROOT e = (f64[40,40], f64[40], s32[]) custom-call(a), custom_call_target="lapack_dsyevd_ffi", backend_config={mode = 86 : ui8, uplo = 76 : ui8}"#;
    let compiled = program(text).compile(&Options::native()).unwrap();
    let entries: Vec<f64> = (0..1600).map(|i| f64::from(i * i % 17)).collect();
    let rows = rows(&compiled, &[Array::new(&[40, 40], &entries).unwrap()]);
    assert!(rows.iter().any(|(_, launches, label)| *launches == 1.0 && label.starts_with("hlolift_syev")), "{rows:?}");
    assert!(compiled.explain().contains("calls of hlolift_syev: 1"));
}

/// A loop of 1,000 trips over a state of this type.
fn repeated_sine(state: &str) -> Compiled {
    let text = format!(
        "test {{ s = (s32[], {state}) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(1000)
                 ROOT go = pred[] compare(i, n), direction=LT }}
         trip {{ s = (s32[], {state}) parameter(0)  i = s32[] get-tuple-element(s), index=0  x = {state} get-tuple-element(s), index=1
                 one = s32[] constant(1)  j = s32[] add(i, one)  y = {state} sine(x)  ROOT t = (s32[], {state}) tuple(j, y) }}
         ENTRY main {{ x = {state} parameter(0)  zero = s32[] constant(0)  s = (s32[], {state}) tuple(zero, x)
                 last = (s32[], {state}) while(s), condition=test, body=trip  ROOT y = {state} get-tuple-element(last), index=1 }}"
    );
    program(&text).compile(&Options::native()).unwrap()
}

#[test]
fn a_profile_looks_inside_loops() {
    for (state, argument, label) in
        [("f32[500]", "500xf32=1", "sine f32[500] in a loop"), ("f32[]", "f32=1", "registers")]
    {
        let rows = rows(&repeated_sine(state), &[array(argument)]);
        assert!(rows.iter().any(|row| row.1 >= 100.0 && row.2.starts_with(label)), "{rows:?}");
    }
}

#[test]
fn equal_kernels_share_a_row_that_names_the_users_line() {
    let product = |name: &str, x: &str| {
        format!(
            "%{name} = stablehlo.dot_general %{x}, %w, contracting_dims = [1] x [0] : (!m, !m) -> !m \
             loc(callsite(\"/env/site-packages/flax/linear.py\":9:1 at \"model.py\":4:1))\n"
        )
    };
    let text = format!(
        "func.func @main(%x: !m, %w: !m) -> !m {{\n{}{}{}return %c : !m\n}}",
        product("a", "x"),
        product("b", "a"),
        product("c", "b")
    );
    let rows = rows(
        &program(&text.replace("!m", "tensor<48x48xf32>")).compile(&Options::native()).unwrap(),
        &["48x48xf32=1"; 2].map(array),
    );
    assert!(rows.iter().any(|(_, launches, label)| *launches == 3.0 && label.ends_with("model.py:4")), "{rows:?}");
}
