//! `fusion`, `tile-fusion` and `defuser`.

use expect_test::{Expect, expect};
use hlolift_frontend::{Function, Op};

use crate::{after, assert_agree, module, opcodes};

fn outline(function: &Function) -> Vec<String> {
    let entry = |op: &Op| match op {
        Op::Constant(_) => None,
        Op::Fusion { kind, body } => Some(format!("{}({})", kind.name(), outline(body).join(" "))),
        op => Some(op.name().to_owned()),
    };
    function.instructions().iter().filter_map(|instruction| entry(&instruction.op)).collect()
}

/// Asserts the operations in each kernel.
fn check_kernels(text: &str, expected: Expect) {
    let fused = after("matmul-planner,fusion,tile-fusion", text);
    assert_agree(&module(text), &fused, 0.0);
    expected.assert_eq(&outline(&fused.entry).join(" "));
}

#[test]
fn producers_join_a_reduction_and_its_epilogue() {
    let text = "x = f32[8,30] parameter(0)  e = f32[8,30] exponential(x)  z = f32[] constant(0)
        s = f32[8] reduce(e, z), dimensions={1}, to_apply=add
        ROOT l = f32[8] log(s)";
    check_kernels(text, expect!["reduce(exponential reduce log)"]);
    assert_eq!(opcodes(&after("fusion,defuser", text)), opcodes(&module(text)));
}

#[test]
fn costly_work_is_never_repeated() {
    let text = "x = f32[30] parameter(0)  y = f32[8,30] parameter(1)  e = f32[30] exponential(x)
        b = f32[8,30] broadcast(e), dimensions={1}
        ROOT p = f32[8,30] multiply(b, y)";
    check_kernels(text, expect!["map(exponential) map(broadcast multiply)"]);
    let fused = after("fusion", text);
    assert_eq!(fused.entry.instructions()[0].location.remark, Some("its work would be repeated"));
}

#[test]
fn indices_join_a_gather_of_elements_but_not_one_of_rows() {
    let gather = |length| {
        format!(
            "x = f32[9,4] parameter(0)  i = s32[30] parameter(1)  j = s32[30] parameter(2)  k = s32[30] add(i, j)
             ROOT g = f32[30,{length}] gather(x, k), offset_dims={{1}}, collapsed_slice_dims={{0}},
               start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,{length}}}"
        )
    };
    check_kernels(&gather(1), expect!["map(add gather)"]);
    check_kernels(&gather(4), expect!["map(add) map(gather)"]);
}

#[test]
fn siblings_share_a_loop() {
    let text = "x = f32[99] parameter(0)  a = f32[99] sine(x)  b = f32[99] cosine(x)
        ROOT t = (f32[99], f32[99]) tuple(a, b)";
    check_kernels(text, expect!["map(sine cosine)"]);
}

#[test]
fn slices_of_a_large_array_share_a_loop_if_they_have_one_shape() {
    let text = "x = f32[2100,2] parameter(0)
        u = f32[2100,1] slice(x), slice={[0:2100], [0:1]}  v = f32[2100,1] slice(x), slice={[0:2100], [1:2]}
        w = f32[1050,2] slice(x), slice={[0:1050], [0:2]}
        a = f32[2100,1] sine(u)  b = f32[2100,1] cosine(v)  c = f32[1050,2] tanh(w)
        ROOT t = (f32[2100,1], f32[2100,1], f32[1050,2]) tuple(a, b, c)";
    check_kernels(text, expect!["map(slice sine slice cosine) map(slice tanh)"]);
}

#[test]
fn a_result_that_is_read_out_of_step_has_its_own_loop() {
    let text = "x = f32[99] parameter(0)  a = f32[99] sine(x)  r = f32[99] reverse(a), dimensions={0}
        b = f32[99] add(r, x)  ROOT t = (f32[99], f32[99]) tuple(a, b)";
    check_kernels(text, expect!["map(sine) map(reverse add)"]);
}

#[test]
fn a_dot_takes_its_epilogue_but_not_work_on_its_operand() {
    let text = "x = f32[8,20] parameter(0)  w = f32[20,20] parameter(1)  t = f32[8,20] tanh(x)
        d = f32[8,20] dot(t, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        a = f32[8,20] abs(d)  ROOT r = f32[8,20] add(a, x)";
    check_kernels(text, expect!["map(tanh) matmul(transpose dot abs add)"]);
}

fn normalised(dimension: usize) -> String {
    format!(
        "x = f32[128,128] parameter(0)  z = f32[] constant(0)  e = f32[128,128] exponential(x)
         s = f32[128] reduce(e, z), dimensions={{{dimension}}}, to_apply=add
         b = f32[128,128] broadcast(s), dimensions={{{}}}
         ROOT p = f32[128,128] divide(e, b)",
        1 - dimension
    )
}

#[test]
fn kernels_on_the_same_rows_are_tiled() {
    check_kernels(&normalised(1), expect!["tiled(map(exponential) reduce(reduce) map(broadcast divide))"]);
}

#[test]
fn kernels_on_the_same_columns_are_not_tiled() {
    check_kernels(&normalised(0), expect!["map(exponential) reduce(reduce) map(broadcast divide)"]);
}

#[test]
fn an_update_that_reads_its_target_is_computed_first() {
    let text = "x = f32[99] parameter(0)  at = s32[] constant(1)  s = f32[90] slice(x), slice={[0:90]}
        n = f32[90] negate(s)  ROOT u = f32[99] dynamic-update-slice(x, n, at)";
    check_kernels(text, expect!["map(slice negate) update(dynamic-update-slice)"]);
}

#[test]
fn one_iota_along_both_rows_and_columns_does_not_stop_tiling() {
    let text = "x = f32[128,128] parameter(0)  z = f32[] constant(0)  i = f32[128] iota(), iota_dimension=0
        row = f32[128,128] broadcast(i), dimensions={0}
        column = f32[128,128] broadcast(i), dimensions={1}
        seen = pred[128,128] compare(row, column), direction=GE
        e = f32[128,128] exponential(x)  m = f32[128,128] select(seen, e, x)
        s = f32[128] reduce(m, z), dimensions={1}, to_apply=add
        b = f32[128,128] broadcast(s), dimensions={0}
        ROOT p = f32[128,128] multiply(m, b)";
    check_kernels(
        text,
        expect![
            "tiled(map(iota broadcast iota broadcast compare exponential select) reduce(reduce) map(broadcast multiply))"
        ],
    );
}

#[test]
fn kernels_that_share_a_constant_come_out_equal() {
    let text = "x = f32[99] parameter(0)  s = f32[99] sine(x)
        c = f32[] constant(3)  b = f32[99] broadcast(c), dimensions={}  m = f32[99] multiply(s, b)
        y = f32[99] opt-barrier(m)  t = f32[99] sine(y)  ROOT n = f32[99] multiply(t, b)";
    let fused = after("fusion", text);
    let kernels: Vec<_> = fused.entry.instructions().iter().flat_map(|instruction| instruction.op.bodies()).collect();
    assert!(kernels.len() == 2 && kernels[0] == kernels[1]);
}

#[test]
fn the_parts_of_a_split_sum_are_not_cut_into_single_rows() {
    let text = "x = f32[8,2048] parameter(0)  w = f32[2048,2048] parameter(1)
        ROOT y = f32[8,2048] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let kernels = outline(&after("matmul-planner,fusion,tile-fusion", text).entry).join(" ");
    assert_eq!(kernels, "matmul(reshape transpose reshape dot) reduce(reduce)");
}
