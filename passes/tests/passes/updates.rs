//! `update-mover`.

use hlolift_frontend::Op;

use crate::{after, assert_agree, check_unchanged, module};

/// Thirty trips that make `next` of the state `x`, from `start`. `at` is a place that passes the array's end.
fn looped(start: &str, step: &str) -> String {
    let state = "(s32[], f32[40])";
    format!(
        "more {{ p = {state} parameter(0)  i = s32[] get-tuple-element(p), index=0
           n = s32[] constant(30)  ROOT c = pred[] compare(i, n), direction=LT }}
         trip {{ p = {state} parameter(0)  i = s32[] get-tuple-element(p), index=0
           x = f32[40] get-tuple-element(p), index=1
           at = s32[] add(i, i)  f = f32[] convert(i)  u = f32[3] broadcast(f), dimensions={{}}
           zero = f32[] constant(0)  zeros = f32[40] broadcast(zero), dimensions={{}}
           {step}
           one = s32[] constant(1)  j = s32[] add(i, one)  ROOT t = {state} tuple(j, next) }}
         ENTRY main {{ given = f32[40] parameter(0)  zero = f32[] constant(0)  i = s32[] constant(0)
           zeros = f32[40] broadcast(zero), dimensions={{}}
           p = {state} tuple(i, {start})  ROOT w = {state} while(p), condition=more, body=trip }}"
    )
}

/// What makes the next state once the pass is seen to keep the results.
fn last_step(text: &str) -> &'static str {
    let moved = after("constant-folding,update-mover,dce", text);
    assert_agree(&module(text), &moved, 0.0);
    let body = |op: &Op| if let Op::While { body, .. } = op { Some(body.clone()) } else { None };
    let body = moved.entry.instructions().iter().find_map(|instruction| body(&instruction.op)).unwrap();
    body.producer(body.results()[1]).unwrap().op.name()
}

const ADDED: &str = "s = f32[40] dynamic-update-slice(zeros, u, at)  next = f32[40] add(s, x)";

#[test]
fn a_window_is_added_to_a_total_in_place() {
    assert_eq!(last_step(&looped("zeros", ADDED)), "dynamic-update-slice");
    assert_eq!(last_step(&looped("given", &ADDED.replace("add(s, x)", "subtract(x, s)"))), "dynamic-update-slice");
}

#[test]
fn a_total_that_may_hold_a_negative_zero_is_added_to_whole() {
    check_unchanged("update-mover", &looped("given", ADDED));
    let negated = ADDED.replace("next =", "sum =") + "  next = f32[40] negate(sum)";
    check_unchanged("update-mover", &looped("zeros", &negated));
}

#[test]
fn overlapping_updates_are_selected_in_place() {
    let step = "a = f32[40] dynamic-update-slice(x, u, at)  v = f32[3] negate(u)
        b = f32[40] dynamic-update-slice(a, v, i)  c = pred[40] compare(x, zeros), direction=GT";
    for arms in ["b, x", "x, b"] {
        let text = looped("given", &format!("{step}  next = f32[40] select(c, {arms})"));
        assert_eq!(last_step(&text), "dynamic-update-slice");
    }
    check_unchanged("update-mover", &looped("given", &format!("{step}  next = f32[40] select(c, b, zeros)")));
}
