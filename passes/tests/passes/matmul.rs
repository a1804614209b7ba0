//! `matmul-planner`: packing, split-K and groups of integers.

use expect_test::{Expect, expect};
use hlolift_frontend::{Instruction, Op};
use hlolift_passes::machine::{Core, Machine};
use hlolift_passes::pipeline::Options;

use crate::{after_with, assert_agree, module};

const ROWS_BY_COLUMNS: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

/// Asserts the instructions that the pass leaves, and that they mean the same.
fn check_on(machine: Machine, text: &str, expected: Expect) {
    let text = format!("{text}, {ROWS_BY_COLUMNS}");
    let planned = after_with(&Options { machine, ..Options::default() }, "matmul-planner,dce", &text);
    assert_agree(&module(&text), &planned, 1e-5);
    let line = |instruction: &Instruction| {
        let plan = if let Op::Matmul(matmul) = &instruction.op { format!(" ({matmul})") } else { String::new() };
        format!("{} {}{plan}\n", planned.entry.ty(instruction.result()), instruction.op.name())
    };
    let steps = planned.entry.instructions().iter().filter(|instruction| !matches!(instruction.op, Op::Constant(_)));
    expected.assert_eq(&steps.map(line).collect::<String>());
}

fn check(text: &str, expected: Expect) {
    check_on(Machine::default(), text, expected);
}

#[test]
fn a_small_right_operand_is_read_in_place() {
    check(
        "x = f32[30,20] parameter(0)  w = f32[20,32] parameter(1)  ROOT y = f32[30,32] dot(x, w)",
        expect![[r#"
        f32[20,30] transpose
        f32[30,32] dot (6x16 f32 tile, rhs read in place)
    "#]],
    );
}

#[test]
fn one_that_overflows_l1_is_packed_in_panels() {
    check(
        "x = f32[30,64] parameter(0)  w = f32[64,90] parameter(1)  ROOT y = f32[30,90] dot(x, w)",
        expect![[r#"
        f32[64,96] pad
        f32[64,6,16] reshape
        f32[6,64,16] transpose
        f32[6,64,16] opt-barrier
        f32[64,30] transpose
        f32[30,90] dot (6x16 f32 tile, rhs packed in panels)
    "#]],
    );
}

#[test]
fn a_long_sum_is_split() {
    check(
        "x = f32[6,9000] parameter(0)  w = f32[9000,16] parameter(1)  ROOT y = f32[6,16] dot(x, w)",
        expect![[r#"
        f32[6,8,1125] reshape
        f32[8,1125,16] reshape
        f32[8,1125,6] transpose
        f32[8,6,16] dot (6x16 f32 tile, rhs read in place, split-K in 8 parts)
        f32[6,16] reduce
    "#]],
    );
}

#[test]
fn a_matrix_times_a_vector_is_a_reduction() {
    check(
        "x = f32[30,64] parameter(0)  v = f32[64] parameter(1)  ROOT y = f32[30] dot(x, v)",
        expect![[r#"
        f32[30,64] broadcast
        f32[30,64] multiply
        f32[30] reduce
    "#]],
    );
}

#[test]
fn bytes_behind_a_reshape_are_summed_in_groups() {
    let text = "x = s8[4,6,64] parameter(0)  w = s8[64,32] parameter(1)
        wide = s32[4,6,64] convert(x)  rows = s32[24,64] reshape(wide)  right = s32[64,32] convert(w)
        ROOT y = s32[24,32] dot(rows, right)";
    check(
        text,
        expect![[r#"
        s8[24,64] reshape
        s16[24,64] convert
        s16[24,64] opt-barrier
        s16[24,32,2] reshape
        s8[32,2,32] reshape
        s8[32,32,2] transpose
        s8[32,2,16,2] reshape
        s8[2,32,16,2] transpose
        s8[2,32,16,2] opt-barrier
        s32[24,32] dot (6x16 s32 tile, rhs packed in panels, K in groups of 2)
    "#]],
    );
}

#[test]
fn a_narrowed_machine_is_tiled_for_the_registers_that_it_has() {
    let text = "x = f32[48,20] parameter(0)  w = f32[20,64] parameter(1)  ROOT y = f32[48,64] dot(x, w)";
    let machine = Machine { vector_bits: 512, core: Core::named("skylake-avx512"), ..Machine::default() };
    check_on(
        machine,
        text,
        expect![[r#"
        f32[20,48] transpose
        f32[48,64] dot (6x64 f32 tile, rhs read in place)
    "#]],
    );
    check_on(
        machine.narrowed(256),
        text,
        expect![[r#"
        f32[20,48] transpose
        f32[48,64] dot (6x16 f32 tile, rhs read in place)
    "#]],
    );
}
