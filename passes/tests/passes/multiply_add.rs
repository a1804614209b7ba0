//! `multiply-add`.

use expect_test::expect;
use hlolift_frontend::{Idiom, Op};

use crate::{after, check};

#[test]
fn of_two_products_the_one_that_is_ready_last_fuses() {
    check(
        "multiply-add",
        "x = f32[4] parameter(0)  y = f32[4] parameter(1)  t = f32[4] tanh(x)
         late = f32[4] multiply(y, t)  early = f32[4] multiply(x, y)  ROOT sum = f32[4] add(late, early)",
        expect![[r#"
            ENTRY main {
              v1 = f32[4] parameter(0), metadata={op_name="x"}
              v2 = f32[4] parameter(1), metadata={op_name="y"}
              v3 = f32[4] tanh(v1)
              v4 = f32[4] multiply(v1, v2)
              ROOT v5 = f32[4] fma(v2, v3, v4)
            }
        "#]],
    );
}

#[test]
fn only_a_product_of_one_use_fuses_with_its_reduction() {
    let fused = |root: &str| {
        let text = format!(
            "x = f32[40] parameter(0)  p = f32[40] multiply(x, x)  z = f32[] constant(0)
             s = f32[] reduce(p, z), dimensions={{0}}, to_apply=add
             ROOT t = {root}"
        );
        after("multiply-add,dce", &text).entry.instructions().iter().any(|i| i.op == Op::Idiom(Idiom::Term))
    };
    assert!(fused("(f32[]) tuple(s)"));
    assert!(!fused("(f32[], f32[40]) tuple(s, p)"));
}
