//! `inline`, `cse`, `dce`, and the invariants of `while-simplifier`.

use expect_test::expect;
use hlolift_passes::rewrite::for_each_function;

use crate::{after, check, check_unchanged};

#[test]
fn calls_are_inlined_and_equal_instructions_merge() {
    let text = "twice { x = f32[3] parameter(0)  y = f32[3] parameter(1)  ROOT s = f32[3] add(x, y) }
        ENTRY main { a = f32[3] parameter(0)  b = f32[3] parameter(1)
          p = f32[3] call(a, b), to_apply=twice
          q = f32[3] call(b, a), to_apply=twice
          ROOT r = f32[3] multiply(p, q) }";
    check(
        "inline,cse",
        text,
        expect![[r#"
        ENTRY main {
          v1 = f32[3] parameter(0), metadata={op_name="a"}
          v2 = f32[3] parameter(1), metadata={op_name="b"}
          v3 = f32[3] add(v1, v2)
          ROOT v4 = f32[3] multiply(v3, v3)
        }
    "#]],
    );
}

#[test]
fn differences_in_another_order_do_not_merge() {
    let text = "a = f32[3] parameter(0)  b = f32[3] parameter(1)
        p = f32[3] subtract(a, b)  q = f32[3] subtract(b, a)  ROOT r = f32[3] multiply(p, q)";
    check_unchanged("cse", text);
}

#[test]
fn calls_that_double_stay_calls() {
    let mut text = "f0 { x = f32[] parameter(0)  ROOT y = f32[] sine(x) }\n".to_owned();
    for i in 1..=40 {
        let (name, callee) = (if i == 40 { "ENTRY main".into() } else { format!("f{i}") }, i - 1);
        text += &format!(
            "{name} {{ x = f32[] parameter(0)\n y = f32[] call(x), to_apply=f{callee}\n ROOT z = f32[] call(y), to_apply=f{callee} }}\n"
        );
    }
    let mut size = 0;
    for_each_function(&after("inline", &text).entry, |function, _| size += function.instructions().len());
    assert!((40..20_000).contains(&size), "{size} instructions");
}

/// A loop that adds `step` to its second value, with a third that only `step` may need.
fn looping(step: &str) -> String {
    format!(
        "more {{ s = (f32[], f32[4], f32[4]) parameter(0)  n = f32[] get-tuple-element(s), index=0
           most = f32[] constant(90)  ROOT c = pred[] compare(n, most), direction=LT }}
         trip {{ s = (f32[], f32[4], f32[4]) parameter(0)  n = f32[] get-tuple-element(s), index=0
           x = f32[4] get-tuple-element(s), index=1
           y = f32[4] get-tuple-element(s), index=2
           one = f32[] constant(1)  m = f32[] add(n, one)
           {step}
           ROOT t = (f32[], f32[4], f32[4]) tuple(m, next_x, next_y) }}
         ENTRY main {{ n = f32[] parameter(0)  x = f32[4] parameter(1)  y = f32[4] parameter(2)
           s = (f32[], f32[4], f32[4]) tuple(n, x, y)
           w = (f32[], f32[4], f32[4]) while(s), condition=more, body=trip
           ROOT r = f32[4] get-tuple-element(w), index=1 }}"
    )
}

#[test]
fn dead_loop_state_goes() {
    check(
        "dce",
        &looping("next_x = f32[4] negate(x)  next_y = f32[4] add(x, y)"),
        expect![[r#"
        more.1 {
          v1 = (f32[], f32[4]) parameter(0)
          v2 = f32[] get-tuple-element(v1), index=0
          v3 = f32[4] get-tuple-element(v1), index=1
          v4 = f32[] constant(90)
          ROOT v5 = pred[] compare(v2, v4), direction=LT
        }
        trip.2 {
          v1 = (f32[], f32[4]) parameter(0)
          v2 = f32[] get-tuple-element(v1), index=0
          v3 = f32[4] get-tuple-element(v1), index=1
          v4 = f32[] constant(1)
          v5 = f32[] add(v2, v4)
          v6 = f32[4] negate(v3)
          ROOT v7 = (f32[], f32[4]) tuple(v5, v6)
        }
        ENTRY main {
          v1 = f32[] parameter(0), metadata={op_name="n"}
          v2 = f32[4] parameter(1), metadata={op_name="x"}
          v3 = f32[4] parameter(2), metadata={op_name="y"}
          v4 = (f32[], f32[4]) tuple(v1, v2)
          v5 = (f32[], f32[4]) while(v4), condition=more.1, body=trip.2
          v6 = f32[] get-tuple-element(v5), index=0
          ROOT v7 = f32[4] get-tuple-element(v5), index=1
        }
    "#]],
    );
}

#[test]
fn state_that_feeds_live_state_stays() {
    let module = after("dce", &looping("next_x = f32[4] add(x, y)  next_y = f32[4] negate(y)"));
    assert_eq!(module.entry.instructions().last().map(|repeat| repeat.operands.len()), Some(3));
}

#[test]
fn invariant_work_leaves_a_loop() {
    let text = looping("e = f32[4] exponential(y)  next_x = f32[4] add(x, e)  next_y = f32[4] copy(y)");
    check(
        "while-simplifier",
        &text,
        expect![[r#"
        more.1 {
          v1 = (f32[], f32[4], f32[4]) parameter(0)
          v2 = f32[] get-tuple-element(v1), index=0
          v3 = f32[4] get-tuple-element(v1), index=1
          v4 = f32[4] get-tuple-element(v1), index=2
          v5 = f32[] constant(90)
          ROOT v6 = pred[] compare(v2, v5), direction=LT
        }
        trip.2 {
          v1 = (f32[], f32[4], f32[4]) parameter(0)
          v2 = f32[] get-tuple-element(v1), index=0
          v3 = f32[4] get-tuple-element(v1), index=1
          v4 = f32[4] get-tuple-element(v1), index=2
          v5 = f32[] constant(1)
          v6 = f32[] add(v2, v5)
          v7 = f32[4] add(v3, v4)
          ROOT v8 = (f32[], f32[4], f32[4]) tuple(v6, v7, v4)
        }
        ENTRY main {
          v1 = f32[] parameter(0), metadata={op_name="n"}
          v2 = f32[4] parameter(1), metadata={op_name="x"}
          v3 = f32[4] parameter(2), metadata={op_name="y"}
          v4 = f32[4] exponential(v3)
          v5 = (f32[], f32[4], f32[4]) tuple(v1, v2, v4)
          v6 = (f32[], f32[4], f32[4]) while(v5), condition=more.1, body=trip.2
          v7 = f32[] get-tuple-element(v6), index=0
          ROOT v8 = f32[4] get-tuple-element(v6), index=1
          v9 = f32[4] get-tuple-element(v6), index=2
        }
    "#]],
    );
}

#[test]
fn work_on_changing_state_stays_in_a_loop() {
    check_unchanged(
        "while-simplifier",
        &looping("e = f32[4] exponential(y)  next_x = f32[4] add(x, e)  next_y = f32[4] negate(y)"),
    );
}

#[test]
fn state_that_starts_equal_merges_only_if_it_stays_so() {
    for (next_y, parts) in [("multiply(y, x)", 2), ("add(y, x)", 3)] {
        let text = looping(&format!("next_x = f32[4] multiply(x, y)  next_y = f32[4] {next_y}"))
            .replace("tuple(n, x, y)", "tuple(n, x, x)");
        let module = after("while-simplifier,dce", &text);
        assert_eq!(module.entry.instructions().last().map(|repeat| repeat.operands.len()), Some(parts));
    }
}

#[test]
fn an_invariant_inner_loop_leaves_only_if_it_is_sure_to_end() {
    let inner = "go { s = (s32[], f32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           most = s32[] constant(20)  ROOT c = pred[] compare(i, most), direction=LT }
         square { s = (s32[], f32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0  z = f32[4] get-tuple-element(s), index=1
           step = s32[] constant(STEP)  j = s32[] add(i, step)  q = f32[4] sine(z)  ROOT t = (s32[], f32[4]) tuple(j, q) }";
    let outer = looping(
        "zero = s32[] constant(0)  first = (s32[], f32[4]) tuple(zero, y)  last = (s32[], f32[4]) while(first), condition=go, body=square
         e = f32[4] get-tuple-element(last), index=1  next_x = f32[4] add(x, e)  next_y = f32[4] copy(y)",
    );
    for (step, loops) in [("1", 2), ("0", 1)] {
        let module = after("while-simplifier,dce", &(inner.replace("STEP", step) + &outer));
        assert_eq!(crate::opcodes(&module).iter().filter(|&&name| name == "while").count(), loops);
    }
}
