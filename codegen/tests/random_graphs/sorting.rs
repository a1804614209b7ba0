//! Sorts and selections at each size where their schedule changes.

use fastrand::Rng;

use crate::chosen::{check, check_module};

/// Many ties, and for an f64 also values that differ in the low half alone.
fn close(rng: &mut Rng) -> f64 {
    f64::from(rng.i32(-40..40)) * (1.0 + 1e-9 * f64::from(rng.i32(..) % 3))
}

fn top_k(element: &str, [rows, length, k]: [usize; 3], largest: bool, row: &str) {
    let (ty, kept) = (format!("[{rows},{length}]"), format!("[{rows},{k}]"));
    check(
        &format!(
            "r = f64{ty} parameter(0)  i = f64{ty} iota(), iota_dimension=1  y = f64{ty} {row}  x = {element}{ty} convert(y)
             ROOT t = ({element}{kept}, s32{kept}) topk(x), k={k}, largest={largest}"
        ),
        close,
    );
}

#[test]
fn whole_rows_of_any_length_sort_stably() {
    for length in [17, 32, 33, 63, 100, 129, 300, 1025, 2048, 4100, 9000] {
        top_k("f32", [2, length, length], length % 2 == 0, "negate(r)");
    }
}

#[test]
fn long_rows_share_the_arena_among_tasks() {
    top_k("s32", [17, 16400, 9000], true, "multiply(r, i)");
}

#[test]
fn each_type_sorts_and_selects_in_both_directions() {
    for element in ["f64", "f32", "s64", "u64", "s32", "u32", "s16", "u16", "s8", "u8", "pred"] {
        for largest in [true, false] {
            top_k(element, [2, 203, 150], largest, "negate(r)");
            top_k(element, [2, 203, 9], largest, "negate(r)");
        }
    }
}

#[test]
fn a_selection_survives_more_candidates_than_its_list_holds() {
    for row in ["add(r, i)", "subtract(r, i)", "sign(r)", "subtract(r, r)", "multiply(r, i)"] {
        top_k("f32", [3, 1003, 1], true, row);
        top_k("f32", [3, 1003, 27], true, row);
        top_k("u8", [3, 1003, 27], false, row);
        top_k("s64", [3, 1003, 40], false, row);
    }
}

#[test]
fn a_sort_by_a_key_moves_all_its_operands() {
    for (length, direction) in [(9, "LT"), (9, "GT"), (70, "LT"), (70, "GT")] {
        let ty = format!("[{length},3]");
        check_module(
            &format!(
                "HloModule m
                 precedes {{ a = s8[] parameter(0)  b = s8[] parameter(1)  c = f64[] parameter(2)  d = f64[] parameter(3)
                   e = u8[] parameter(4)  f = u8[] parameter(5)  g = s32[] parameter(6)  h = s32[] parameter(7)
                   ROOT p = pred[] compare(c, d), direction={direction} }}
                 ENTRY main {{ x = s8{ty} parameter(0)  y = f64{ty} parameter(1)
                   along = u8{ty} iota(), iota_dimension=0  across = s32{ty} iota(), iota_dimension=1
                   ROOT s = (s8{ty}, f64{ty}, u8{ty}, s32{ty}) sort(x, y, along, across), dimensions={{0}},
                     is_stable=true, to_apply=precedes }}"
            ),
            close,
        );
    }
}
