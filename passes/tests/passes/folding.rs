//! `constant-folding`.

use expect_test::expect;

use crate::{check, check_unchanged};

#[test]
fn constants_fold_through_a_broadcast() {
    let text = "w = f32[2,2] constant({{1, 2}, {3, 4}})  s = f32[2] constant({10, 100})
        b = f32[2,2] broadcast(s), dimensions={1}
        p = f32[2,2] multiply(w, b)
        ROOT t = f32[2,2] transpose(p), dimensions={1,0}";
    check(
        "constant-folding",
        text,
        expect![[r#"
        ENTRY main {
          ROOT v1 = f32[2,2] constant({{10, 30}, {200, 400}})
        }
    "#]],
    );
}

#[test]
fn splats_fold_as_scalars() {
    let text = "two = f32[] constant(2)  b = f32[300,300] broadcast(two), dimensions={}
        ROOT p = f32[300,300] multiply(b, b)";
    check(
        "constant-folding",
        text,
        expect![[r#"
        ENTRY main {
          v1 = f32[] constant(4)
          ROOT v2 = f32[300,300] broadcast(v1), dimensions={}
        }
    "#]],
    );
}

#[test]
fn an_iota_is_not_made_into_a_table() {
    check_unchanged(
        "constant-folding",
        "i = f32[100,100] iota(), iota_dimension=0\n ROOT p = f32[100,100] multiply(i, i)",
    );
}

#[test]
fn a_large_weight_folds_with_a_splat() {
    let text = format!(
        "w = f32[70000] constant({{{}}})  two = f32[] constant(2)  b = f32[70000] broadcast(two), dimensions={{}}
         ROOT p = f32[70000] multiply(w, b)",
        ["1, 2"; 35000].join(", ")
    );
    let module = crate::after("constant-folding,dce", &text);
    crate::assert_agree(&crate::module(&text), &module, 0.0);
    assert_eq!(crate::opcodes(&module), ["constant"]);
}
