//! `reshape-mover` and `layout-assignment`.

use expect_test::expect;

use crate::{after, check, check_unchanged, opcodes};

#[test]
fn transposes_cancel_through_elementwise_work() {
    let text = "a = f32[2,3] parameter(0)  b = f32[2,3] parameter(1)
        s = f32[3,2] transpose(a), dimensions={1,0}
        t = f32[3,2] transpose(b), dimensions={1,0}
        p = f32[3,2] multiply(s, t)
        ROOT r = f32[2,3] transpose(p), dimensions={1,0}";
    check(
        "reshape-mover",
        text,
        expect![[r#"
        ENTRY main {
          v1 = f32[2,3] parameter(0), metadata={op_name="a"}
          v2 = f32[2,3] parameter(1), metadata={op_name="b"}
          ROOT v3 = f32[2,3] multiply(v1, v2)
        }
    "#]],
    );
}

#[test]
fn a_reduction_absorbs_a_transpose() {
    let text = "a = f32[2,3,4] parameter(0)  z = f32[] constant(0)
        t = f32[4,2,3] transpose(a), dimensions={2,0,1}
        ROOT r = f32[2,3] reduce(t, z), dimensions={0}, to_apply=add";
    check(
        "reshape-mover",
        text,
        expect![[r#"
        add.1 {
          v1 = f32[] parameter(0)
          v2 = f32[] parameter(1)
          ROOT v3 = f32[] add(v1, v2)
        }
        ENTRY main {
          v1 = f32[2,3,4] parameter(0), metadata={op_name="a"}
          v2 = f32[] constant(0)
          ROOT v3 = f32[2,3] reduce(v1, v2), dimensions={2}, to_apply=add.1
        }
    "#]],
    );
}

#[test]
fn reshapes_of_unlike_shapes_stay() {
    let text = "a = f32[2,3] parameter(0)  b = f32[3,2] parameter(1)
        s = f32[6] reshape(a)  t = f32[6] reshape(b)  ROOT p = f32[6] multiply(s, t)";
    check_unchanged("reshape-mover", text);
}

const CONVOLUTION: &str = "window={size=3 pad=1_1}, dim_labels=bf0_oi0->bf0";

#[test]
fn features_stay_last_between_convolutions() {
    let text = format!(
        "x = f32[1,2,5] parameter(0)  k = f32[2,2,3] parameter(1)
         a = f32[1,2,5] convolution(x, k), {CONVOLUTION}
         t = f32[1,2,5] tanh(a)
         ROOT b = f32[1,2,5] convolution(t, k), {CONVOLUTION}"
    );
    check(
        "layout-assignment,cse",
        &text,
        expect![[r#"
        ENTRY main {
          v1 = f32[1,2,5] parameter(0), metadata={op_name="x"}
          v2 = f32[2,2,3] parameter(1), metadata={op_name="k"}
          v3 = f32[1,5,2] transpose(v1), dimensions={0,2,1}
          v4 = f32[3,2,2] transpose(v2), dimensions={2,1,0}
          v5 = f32[1,5,2] convolution(v3, v4), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f
          v6 = f32[1,5,2] tanh(v5)
          v7 = f32[1,5,2] convolution(v6, v4), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f
          ROOT v8 = f32[1,2,5] transpose(v7), dimensions={0,2,1}
        }
    "#]],
    );
}

#[test]
fn a_loop_carries_features_last() {
    let state = "(f32[], f32[1,2,5])";
    let text = format!(
        "more {{ s = {state} parameter(0)  n = f32[] get-tuple-element(s), index=0
           most = f32[] constant(0)  ROOT c = pred[] compare(n, most), direction=LT }}
         trip {{ s = {state} parameter(0)  n = f32[] get-tuple-element(s), index=0
           x = f32[1,2,5] get-tuple-element(s), index=1
           k = f32[2,2,3] iota(), iota_dimension=2
           y = f32[1,2,5] convolution(x, k), {CONVOLUTION}
           one = f32[] constant(1)  m = f32[] add(n, one)  ROOT t = {state} tuple(m, y) }}
         ENTRY main {{ s = {state} parameter(0)  ROOT w = {state} while(s), condition=more, body=trip }}"
    );
    let module = after("layout-assignment,dce", &text);
    crate::assert_agree(&crate::module(&text), &module, 1e-6);
    assert_eq!(opcodes(&module), ["transpose", "while", "transpose"]);
    let body = &module.entry.instructions()[1].op.bodies()[1];
    assert!(body.instructions().iter().all(|instruction| instruction.op.name() != "transpose"));
}

/// A loop of eleven trips on one array, after a pass: that array's type, and the operations of a trip.
fn loop_after(pass: &str, ty: &str, trip: &str) -> (String, Vec<&'static str>) {
    let text = format!(
        "more {{ s = (s32[], {ty}) parameter(0)  n = s32[] get-tuple-element(s), index=0
           most = s32[] constant(11)  ROOT c = pred[] compare(n, most), direction=LT }}
         trip {{ s = (s32[], {ty}) parameter(0)  n = s32[] get-tuple-element(s), index=0
           x = {ty} get-tuple-element(s), index=1  {trip}
           one = s32[] constant(1)  m = s32[] add(n, one)  ROOT t = (s32[], {ty}) tuple(m, y) }}
         ENTRY main {{ x = {ty} parameter(0)  zero = s32[] constant(0)  s = (s32[], {ty}) tuple(zero, x)
           w = (s32[], {ty}) while(s), condition=more, body=trip  ROOT y = {ty} get-tuple-element(w), index=1 }}"
    );
    let module = after(&format!("{pass},dce"), &text);
    crate::assert_agree(&crate::module(&text), &module, 1e-6);
    let body = module.entry.instructions().iter().find_map(|i| i.op.bodies().into_iter().nth(1)).expect("a loop");
    (body.ty(body.parameters()[1]).to_string(), body.instructions().iter().map(|i| i.op.name()).collect())
}

#[test]
fn a_loop_over_many_short_rows_carries_their_batch_last() {
    let turn = |rows: usize, columns: usize| {
        let (ty, rest) = (format!("f32[{rows},{columns}]"), columns - 1);
        let trip = format!(
            "a = f32[{rows},1] slice(x), slice={{[0:{rows}], [0:1]}}
             b = f32[{rows},{rest}] slice(x), slice={{[0:{rows}], [1:{columns}]}}
             y = {ty} concatenate(b, a), dimensions={{1}}"
        );
        loop_after("layout-assignment", &ty, &trip)
    };
    assert_eq!(turn(40, 3), ("f32[3,40]".to_owned(), vec!["slice", "slice", "concatenate", "constant", "add"]));
    assert_eq!(turn(40, 8).0, "f32[40,8]");
    assert_eq!(turn(20, 3).0, "f32[20,3]");
    assert_eq!(loop_after("layout-assignment", "f32[40,3]", "y = f32[40,3] negate(x)").0, "f32[40,3]");
}

#[test]
fn a_small_product_at_each_point_of_a_grid_runs_by_lanes() {
    let trip = "c = f32[3,2] iota(), iota_dimension=0
        u = f32[20,40,2] dot(x, c), lhs_contracting_dims={2}, rhs_contracting_dims={0}
        a = f32[20,40,1] slice(x), slice={[0:20], [0:40], [0:1]}
        y = f32[20,40,3] concatenate(u, a), dimensions={2}";
    let (ty, operations) = loop_after("layout-assignment", "f32[20,40,3]", trip);
    assert!(
        ty == "f32[20,3,40]" && !operations.contains(&"dot") && !operations.contains(&"transpose"),
        "{operations:?}"
    );
}

#[test]
fn trips_of_an_elementwise_loop_run_as_one() {
    let count = |ty: &str, trip: &str| {
        loop_after("while-simplifier", ty, trip).1.into_iter().filter(|&name| name == "negate").count()
    };
    assert_eq!(count("f32[300]", "y = f32[300] negate(x)"), 5);
    assert_eq!(count("f32[30]", "y = f32[30] negate(x)"), 1);
    assert_eq!(count("f32[300]", "r = f32[300] reverse(x), dimensions={0}  y = f32[300] negate(r)"), 1);
}
