//! The plan, from the text of a program to its own.

use expect_test::{Expect, expect};
use hlolift_passes::machine::{Core, Machine};
use hlolift_passes::pipeline::{self, Options};

use crate::module;

fn planned(machine: Machine, text: &str) -> String {
    let (mut module, options) = (module(text), Options { machine, ..Options::default() });
    pipeline::run(&mut module, &pipeline::pipeline(&options), &options);
    hlolift_passes::plan::plan(&[module], machine)[0].to_string()
}

fn check(text: &str, expected: Expect) {
    expected.assert_eq(&planned(Machine::default(), text));
}

/// A thousand trips of `x = sine(x)`.
fn repeated(length: usize) -> String {
    let (array, state) = (format!("f32[{length}]"), format!("(s32[], f32[{length}])"));
    format!(
        "more {{ s = {state} parameter(0)  n = s32[] get-tuple-element(s), index=0
           most = s32[] constant(1000)  ROOT c = pred[] compare(n, most), direction=LT }}
         trip {{ s = {state} parameter(0)  n = s32[] get-tuple-element(s), index=0
           x = {array} get-tuple-element(s), index=1
           one = s32[] constant(1)  m = s32[] add(n, one)  y = {array} sine(x)  ROOT t = {state} tuple(m, y) }}
         ENTRY main {{ s = {state} parameter(0)  ROOT w = {state} while(s), condition=more, body=trip }}"
    )
}

#[test]
fn small_arrays_stay_in_registers_and_large_ones_are_launched() {
    let text = "x = f32[2] parameter(0)  y = f32[50,2] parameter(1)  e = f32[2] exponential(x)
        b = f32[50,2] broadcast(e), dimensions={1}
        ROOT p = f32[50,2] multiply(b, y)";
    check(
        text,
        expect![[r#"
        v0: f32[2] in parameter 0
        v1: f32[50,2] in parameter 1
        v2: f32[2] in arena + 0 = unroll map of v0
        v3: f32[50,2] in result 0 = launch map at 256 bits of v2, v1
        return v3; arena of 64 bytes
    "#]],
    );
}

#[test]
fn a_loop_of_small_kernels_is_one_function() {
    check(
        &repeated(64),
        expect![[r#"
        v0: s32[] in parameter 0
        v1: f32[64] in parameter 1
        copy 256 bytes from parameter 1 to result 1
        v2: s32[] in result 0, v3: f32[64] in result 1 = launch fused loop at 256 bits [counter, memory and registers] of v0, v1
          condition:
            v0: s32[] in registers
            v1: f32[64] in parameter 1
            v2: pred[] in registers = unroll map of v0
            return v2; arena of 0 bytes
          body:
            v0: s32[] in registers
            v1: f32[64] in result 1
            v2: s32[] in registers = unroll map of v0
            v3: f32[64] in result 1 = inline map at 256 bits of v1
            return v2, v3; arena of 0 bytes
        return v2, v3; arena of 0 bytes
    "#]],
    );
}

#[test]
fn a_loop_of_large_kernels_launches_them() {
    check(
        &repeated(100_000),
        expect![[r#"
        v0: s32[] in parameter 0
        v1: f32[100000] in parameter 1
        copy 400000 bytes from parameter 1 to result 1
        v2: s32[] in result 0, v3: f32[100000] in result 1 = loop [scalars, memory] of v0, v1
          condition:
            v0: s32[] in registers
            v1: f32[100000] in parameter 1
            v2: pred[] in registers = unroll map of v0
            return v2; arena of 0 bytes
          body:
            v0: s32[] in registers
            v1: f32[100000] in result 1
            v2: s32[] in registers = unroll map of v0
            v3: f32[100000] in result 1 = launch map at 256 bits of v1
            return v2, v3; arena of 0 bytes
        return v2, v3; arena of 0 bytes
    "#]],
    );
}

#[test]
fn only_a_core_that_lowers_its_clock_narrows_a_short_kernel_in_scalar_code() {
    let text = repeated(1).replace("ROOT w = (s32[], f32[1]) while(s), condition=more, body=trip", {
        "w = (s32[], f32[1]) while(s), condition=more, body=trip
         x = f32[1] get-tuple-element(w), index=1
         y = f32[1,64] parameter(1)  b = f32[1,64] broadcast(x), dimensions={0}
         ROOT z = f32[1,64] add(b, y)"
    });
    let on = |core| planned(Machine { vector_bits: 512, core: Core::named(core), ..Machine::default() }, &text);
    assert!(on("znver4").contains("launch map at 512 bits"), "{}", on("znver4"));
    assert!(on("skylake-avx512").contains("launch map at 256 bits"), "{}", on("skylake-avx512"));
}
