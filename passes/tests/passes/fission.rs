//! `loop-fission`.

use hlolift_frontend::{Module, Op};

use crate::{after, assert_agree, check_unchanged, module, opcodes};

/// A scan over `x`. The step takes the state `s` and the element `a`, and gives `next` and the output `b`.
fn scan(trips: usize, step: &str) -> String {
    let state = "(s32[], f32[], f32[20], f32[20])";
    format!(
        "more {{ p = {state} parameter(0)  i = s32[] get-tuple-element(p), index=0
           n = s32[] constant({trips})  ROOT c = pred[] compare(i, n), direction=LT }}
         trip {{ p = {state} parameter(0)  i = s32[] get-tuple-element(p), index=0
           s = f32[] get-tuple-element(p), index=1
           x = f32[20] get-tuple-element(p), index=2
           y = f32[20] get-tuple-element(p), index=3
           row = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={{1}}
           a = f32[] reshape(row)
           {step}
           out = f32[1] reshape(b)  z = f32[20] dynamic-update-slice(y, out, i)
           one = s32[] constant(1)  j = s32[] add(i, one)  ROOT t = {state} tuple(j, next, x, z) }}
         ENTRY main {{ s = f32[] parameter(0)  x = f32[20] parameter(1)  y = f32[20] parameter(2)
           i = s32[] constant(0)  p = {state} tuple(i, s, x, y)
           ROOT w = {state} while(p), condition=more, body=trip }}"
    )
}

/// The elementary functions and products outside the loop, and inside it.
fn split(text: &str) -> [Vec<&'static str>; 2] {
    let rewritten = after("dce,loop-fission,dce", text);
    assert_agree(&module(text), &rewritten, 0.0);
    let body = rewritten.entry.instructions().iter().find_map(|instruction| match &instruction.op {
        Op::While { body, .. } => Some(body.clone()),
        _ => None,
    });
    let inside = Module { entry: body.expect("the loop stays"), ..rewritten.clone() };
    let is_costly = |opcode: &&str| ["exponential", "tanh", "sine", "dot"].contains(opcode);
    [rewritten, inside].map(|module| opcodes(&module).into_iter().filter(is_costly).collect())
}

const CHAIN: &str = "e = f32[] exponential(a)  sum = f32[] add(s, e)  next = f32[] tanh(sum)
    turned = f32[] sine(s)  b = f32[] multiply(turned, a)";

#[test]
fn only_the_recurrence_stays_in_the_loop() {
    assert_eq!(split(&scan(20, CHAIN)), [vec!["exponential", "sine"], vec!["tanh"]]);
}

#[test]
fn an_output_that_is_written_in_part_stays() {
    assert_eq!(split(&scan(18, CHAIN)), [vec!["exponential"], vec!["tanh", "sine"]]);
}

#[test]
fn an_output_that_the_next_trip_needs_stays() {
    check_unchanged("loop-fission", &scan(20, "sum = f32[] add(s, a)  b = f32[] sine(sum)  next = f32[] negate(b)"));
}

#[test]
fn products_with_a_large_matrix_are_done_for_all_trips() {
    let dots = |features: usize| {
        let (matrix, vector) = (format!("f32[{features},{features}]"), format!("f32[{features}]"));
        let state = format!("(s32[], {vector}, {matrix}, f32[16,{features}], f32[16,{features}])");
        let text = format!(
            "more {{ p = {state} parameter(0)  i = s32[] get-tuple-element(p), index=0
               n = s32[] constant(16)  ROOT c = pred[] compare(i, n), direction=LT }}
             trip {{ p = {state} parameter(0)  i = s32[] get-tuple-element(p), index=0
               s = {vector} get-tuple-element(p), index=1
               w = {matrix} get-tuple-element(p), index=2
               x = f32[16,{features}] get-tuple-element(p), index=3
               y = f32[16,{features}] get-tuple-element(p), index=4
               zero = s32[] constant(0)  one = s32[] constant(1)  j = s32[] add(i, one)
               a = f32[1,{features}] dynamic-slice(x, i, zero), dynamic_slice_sizes={{1,{features}}}
               d = f32[{features},1] dot(w, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
               e = {vector} reshape(d)  next = {vector} maximum(s, e)
               b = {vector} dot(next, w), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
               out = f32[1,{features}] reshape(b)  z = f32[16,{features}] dynamic-update-slice(y, out, i, zero)
               ROOT t = {state} tuple(j, next, w, x, z) }}
             ENTRY main {{ s = {vector} parameter(0)  w = {matrix} parameter(1)  x = f32[16,{features}] parameter(2)
               i = s32[] constant(0)  p = {state} tuple(i, s, w, x, x)
               ROOT r = {state} while(p), condition=more, body=trip }}"
        );
        split(&text).map(|opcodes| opcodes.len())
    };
    assert_eq!(dots(96), [2, 0]);
    assert_eq!(dots(32), [0, 2]);
}
