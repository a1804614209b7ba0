//! Loops of small kernels that become one function.

use hlolift_frontend::{ImportOptions, import};

use crate::chosen::{check_module, small};
use crate::{Target, compiled};

/// The inner loop's matrix is fixed for it, but changes with each trip of the outer one. `b` never changes.
#[test]
fn only_what_no_loop_changes_is_loaded_before_them() {
    for n in [5, 7, 10] {
        let (vector, matrix) = (format!("f32[{n}]"), format!("f32[{n},{n}]"));
        let state = format!("(s32[], {vector}, {matrix}, {matrix})");
        let parts = format!(
            "s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  x = {vector} get-tuple-element(s), index=1
             a = {matrix} get-tuple-element(s), index=2  b = {matrix} get-tuple-element(s), index=3
             one = s32[] constant(1)  next = s32[] add(i, one)  zero = s32[] constant(0)  end = s32[] constant(20)"
        );
        check_module(
            &format!(
                "HloModule m
                 more {{ {parts}  ROOT c = pred[] compare(i, end), direction=LT }}
                 inner {{ {parts}
                   y = {vector} dot(a, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
                   z = {vector} dot(y, b), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
                   seven = f32[] constant(7)  sevens = {vector} broadcast(seven), dimensions={{}}
                   sum = {vector} add(z, x)  r = {vector} remainder(sum, sevens)  ROOT t = {state} tuple(next, r, a, b) }}
                 outer {{ {parts}
                   first = {state} tuple(i, x, a, b)  w = {state} while(first), condition=more, body=inner
                   y = {vector} get-tuple-element(w), index=1  c = {matrix} add(a, b)
                   ROOT t = {state} tuple(next, y, c, b) }}
                 ENTRY main {{ x = {vector} parameter(0)  a = {matrix} parameter(1)  b = {matrix} parameter(2)
                   zero = s32[] constant(0)  s = {state} tuple(zero, x, a, b)
                   w = {state} while(s), condition=more, body=outer  y = {vector} get-tuple-element(w), index=1
                   ROOT magnitude = {vector} abs(y) }}"
            ),
            small,
        );
    }
}

#[test]
fn a_counter_wraps_in_the_indices_that_follow_from_it() {
    check_module(
        "HloModule m
         more { s = (s32[], f32[40], f32[9,40]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           end = s32[] constant(-2147483643)  ROOT c = pred[] compare(i, end), direction=NE }
         step { s = (s32[], f32[40], f32[9,40]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           sum = f32[40] get-tuple-element(s), index=1  rows = f32[9,40] get-tuple-element(s), index=2
           zero = s32[] constant(0)  one = s32[] constant(1)  twice = s32[] add(i, i)  back = s32[] subtract(one, twice)
           low = pred[] compare(i, zero), direction=LE  at = s32[] select(low, twice, back)
           row = f32[1,40] dynamic-slice(rows, at, zero), dynamic_slice_sizes={1,40}  flat = f32[40] reshape(row)
           next = s32[] add(i, one)  total = f32[40] add(sum, flat)
           ROOT t = (s32[], f32[40], f32[9,40]) tuple(next, total, rows) }
         ENTRY main { x = f32[40] parameter(0)  rows = f32[9,40] parameter(1)  first = s32[] constant(2147483641)
           s = (s32[], f32[40], f32[9,40]) tuple(first, x, rows)
           ROOT w = (s32[], f32[40], f32[9,40]) while(s), condition=more, body=step }",
        small,
    );
}

#[test]
fn only_light_kernels_beside_a_scalar_loop_forgo_512_bits() {
    let target = Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v4"), None).expect("it is supported");
    for (operation, bits) in [("negate", 256), ("sine", 512)] {
        let text = format!(
            "HloModule m
             more {{ x = f32[] parameter(0)  end = f32[] constant(100)  ROOT c = pred[] compare(x, end), direction=LT }}
             step {{ x = f32[] parameter(0)  ROOT y = f32[] add(x, x) }}
             ENTRY main {{ x = f32[] parameter(0)  y = f32[90000] parameter(1)  z = f32[90000] {operation}(y)
               w = f32[] while(x), condition=more, body=step  ROOT t = (f32[], f32[90000]) tuple(w, z) }}"
        );
        let mut module = import(&text, &ImportOptions::default()).expect("the text is valid");
        let launches = compiled(&mut module, &target, false).launches;
        assert_eq!(launches.iter().map(|launch| launch.vector_bits).collect::<Vec<_>>(), [bits]);
    }
}
