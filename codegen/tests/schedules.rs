//! Each kind of schedule, from the text of a program to the text of its loops.

use expect_test::{Expect, expect};
use hlolift_codegen::target::Target;
use hlolift_codegen::{CodegenOptions, compile};
use hlolift_frontend::{ImportOptions, import};
use hlolift_passes::pipeline::{self, Options};

const BODIES: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    less { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }";

/// The schedules for the instructions of an entry.
fn schedules(cpu: &str, text: &str) -> String {
    let target = Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu), None).unwrap();
    let options = Options { machine: target.machine(), ..Options::default() };
    let text = format!("HloModule m\n{BODIES}\nENTRY main {{\n{text}\n}}");
    let mut module = import(&text, &ImportOptions::default()).unwrap();
    pipeline::run(&mut module, &pipeline::pipeline(&options), &options);
    let options = CodegenOptions { keep_listings: true, ..CodegenOptions::default() };
    compile(&[module], &target, options).unwrap().listings.schedules.replace("\n\n", "\n")
}

fn check(text: &str, expected: Expect) {
    expected.assert_eq(&schedules("x86-64-v3", text));
}

#[test]
fn a_map_is_one_loop_if_all_arrays_lie_alike() {
    check(
        "x = f32[10,30] parameter(0)  ROOT y = f32[10,30] add(x, x)",
        expect![[r#"
        0.add: map at 256 bits, 1 task
        vector 300 by 32, 12
        operand 0: contiguous
        result 0: contiguous
    "#]],
    );
}

#[test]
fn a_transpose_goes_by_squares() {
    check(
        "x = f32[40,24] parameter(0)  ROOT y = f32[24,40] transpose(x), dimensions={1,0}",
        expect![[r#"
        0.transpose: map at 256 bits, 1 task
        unroll-and-jam 24 by 8
          vector 40 by 8
        operand 0: transposed
        result 0: contiguous
    "#]],
    );
}

#[test]
fn non_temporal_stores_follow_the_core() {
    let text = "x = f32[8388608] parameter(0)  ROOT y = f32[8388608] negate(x)";
    assert!(!schedules("sapphirerapids", text).contains("non-temporal"));
    expect![[r#"
        0.negate: map at 512 bits, 256 tasks
        vector 8388608 by 64; parallel, 32768 in a task
        operand 0: contiguous
        result 0: contiguous, prefetch 1024 bytes ahead, non-temporal
    "#]]
    .assert_eq(&schedules("znver4", text));
}

#[test]
fn a_sum_of_rows_runs_along_the_lanes() {
    let text = "x = f32[3,20000] parameter(0)  z = f32[] constant(0)
        ROOT y = f32[3] reduce(x, z), dimensions={1}, to_apply=add";
    check(
        text,
        expect![[r#"
        0.reduce: reduce at 256 bits, 1 task
        for 3
          reduce along lanes
            vector 20000 by 32 summed in blocks of 8192
        operand 0: contiguous
        result 0: broadcast
    "#]],
    );
}

#[test]
fn a_sum_of_columns_runs_in_each_lane() {
    let text = "x = f32[100,16] parameter(0)  z = f32[] constant(0)
        ROOT y = f32[16] reduce(x, z), dimensions={0}, to_apply=add";
    check(
        text,
        expect![[r#"
        0.reduce: reduce at 256 bits, 1 task
        vector 16 by 16
          reduce in each of 16 lanes, 2 chains
            unroll 100 by 2
        operand 0: contiguous
        result 0: contiguous
    "#]],
    );
}

#[test]
fn a_stack_stores_its_parts_in_one_loop() {
    let text = "x = f32[64,1] parameter(0)  y = f32[64,1] negate(x)
        ROOT s = f32[64,2] concatenate(x, y), dimensions={1}";
    check(
        text,
        expect![[r#"
        0.negate_concatenate: stack at 256 bits, 1 task
        vector 64 by 32
        operand 0: contiguous
        result 0: stride 2
    "#]],
    );
}

#[test]
fn an_update_loops_over_its_window_alone() {
    let text = "x = f32[100,40] parameter(0)  row = f32[1,40] parameter(1)  i = s32[] parameter(2)
        z = s32[] constant(0)  n = f32[100,40] negate(x)  ROOT y = f32[100,40] dynamic-update-slice(n, row, i, z)";
    check(
        text,
        expect![[r#"
        0.negate: map at 256 bits, 1 task
        vector 4000 by 32
        operand 0: contiguous
        result 0: contiguous
        1.dynamic_update_slice: update at 256 bits, 1 task
        vector 40 by 40
        operand 0: broadcast
        operand 1: contiguous
        operand 2: broadcast
        result 0: contiguous
    "#]],
    );
}

#[test]
fn a_matmul_has_a_microkernel_for_each_edge() {
    let text = "x = f32[20,32] parameter(0)  w = f32[32,40] parameter(1)
        ROOT y = f32[20,40] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    check(
        text,
        expect![[r#"
        0.dot_transpose: matmul (4x24 f32 tile, rhs read in place) at 256 bits, 1 task
        for 2 panels of 24 columns
          for 1 blocks of 20 rows
            microkernel 4x24, epilogue unrolled
              unroll 32 by 4
            microkernel 4x16, epilogue unrolled
              unroll 32 by 4
    "#]],
    );
}

#[test]
fn a_scatter_stages_its_indices() {
    let text = "x = f32[50,8] parameter(0)  i = s32[300,1] parameter(1)  u = f32[300,8] parameter(2)
        n = f32[50,8] negate(x)
        ROOT y = f32[50,8] scatter(n, i, u), update_window_dims={1}, inserted_window_dims={0},
          scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add";
    check(
        text,
        expect![[r#"
        0.negate: map at 256 bits, 1 task
        vector 400 by 32, 16
        operand 0: contiguous
        result 0: contiguous
        1.scatter: scatter at 256 bits, 1 task
        for 1 groups, 1 in a task
          for 1 rows of 300 windows
            for 1 runs, indices staged
              for 64
                unroll 4 by 4
                  vector 8 by 8
            for 1 runs, indices staged
              for 44
                vector 8 by 8
    "#]],
    );
}

#[test]
fn a_running_sum_scans_along_the_lanes() {
    let text = "x = f32[1000] parameter(0)  z = f32[] constant(0)
        ROOT y = f32[1000] reduce-window(x, z), window={size=1000 pad=999_0}, to_apply=add";
    check(
        text,
        expect![[r#"
        0.cumulative: cumulative at 256 bits, 1 task
        for 1
          scan along lanes by 8
    "#]],
    );
}

#[test]
fn a_sort_by_keys_is_a_network() {
    check(
        "x = s32[2,500] parameter(0)  ROOT y = s32[2,500] sort(x), dimensions={1}, to_apply=less",
        expect![[r#"
        0.sort: sort at 256 bits, 1 task
        for each row: sorting network, in chunks of 16384 bytes
    "#]],
    );
}
