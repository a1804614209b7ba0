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
            top_k(element, [2, 45, 3], largest, "negate(r)");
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

/// Sorts arrays of one type along their rows, and returns the first `kept` of each.
fn sort(element: &str, [rows, length, kept]: [usize; 3], operands: usize, precedes: &str, draw: fn(&mut Rng) -> f64) {
    let each = |item: &dyn Fn(usize) -> String, joint| (0..operands).map(item).collect::<Vec<_>>().join(joint);
    let (whole, first) = (format!("{element}[{rows},{length}]"), format!("{element}[{rows},{kept}]"));
    let sides =
        each(&|i| format!("a{i} = {element}[] parameter({})  b{i} = {element}[] parameter({})", 2 * i, 2 * i + 1), " ");
    let parameters = each(&|i| format!("x{i} = {whole} parameter({i})"), " ");
    let (types, arrays) = (each(&|_| whole.clone(), ", "), each(&|i| format!("x{i}"), ", "));
    let sorted = if operands == 1 {
        format!("y0 = {whole} sort(x0), dimensions={{1}}, is_stable=true, to_apply=precedes")
    } else {
        let parts = each(&|i| format!("y{i} = {whole} get-tuple-element(s), index={i}"), " ");
        format!("s = ({types}) sort({arrays}), dimensions={{1}}, is_stable=true, to_apply=precedes  {parts}")
    };
    let slices = each(&|i| format!("z{i} = {first} slice(y{i}), slice={{[0:{rows}], [0:{kept}]}}"), " ");
    let (types, arrays) = (each(&|_| first.clone(), ", "), each(&|i| format!("z{i}"), ", "));
    check_module(
        &format!(
            "HloModule m  precedes {{ {sides}  {precedes} }}
             ENTRY main {{ {parameters}  {sorted}  {slices}  ROOT t = ({types}) tuple({arrays}) }}"
        ),
        draw,
    );
}

#[test]
fn a_lone_array_sorts_without_positions() {
    for element in ["f64", "f32", "s64", "u64", "s32", "u32", "s16", "u8", "pred"] {
        sort(element, [3, 401, 401], 1, "ROOT p = pred[] compare(a0, b0), direction=LT", close);
        sort(element, [3, 401, 300], 1, "ROOT p = pred[] compare(b0, a0), direction=LT", close);
    }
    for length in [49, 64, 65, 129, 1025, 4096, 9000] {
        sort("s32", [2, length, length], 1, "ROOT p = pred[] compare(a0, b0), direction=LT", |rng| rng.i32(..).into());
    }
}

#[test]
fn floats_with_equal_keys_keep_their_order() {
    let by_size = "a = f32[] abs(a0)  b = f32[] abs(b0)  ROOT p = pred[] compare(a, b), direction=GT";
    sort("f32", [3, 401, 401], 1, by_size, close);
    // Their bits tell the zeros apart.
    check_module(
        "HloModule m  less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT p = pred[] compare(a, b), direction=LT }
         ENTRY main { x = f32[2000] parameter(0)  s = f32[2000] sort(x), dimensions={0}, is_stable=true, to_apply=less
           ROOT bits = s32[2000] bitcast-convert(s) }",
        |rng| [-1.0, -0.0, 0.0, 1.0][rng.usize(..4)],
    );
}

#[test]
fn later_keys_break_ties() {
    let rest = "l = pred[] compare(a0, b0), direction=LT  g = pred[] compare(a1, b1), direction=GT
                t = pred[] and(g, e)  ROOT p = pred[] or(l, t)";
    for shape in [[2, 12, 12], [2, 300, 300], [2, 300, 5]] {
        sort("f32", shape, 3, &format!("e = pred[] compare(b0, a0), direction=EQ  {rest}"), close);
    }
    // What looks like a tie here is not one of the first key.
    let coarse =
        "one = s32[] constant(1)  a = s32[] shift-right-arithmetic(a0, one)  b = s32[] shift-right-arithmetic(b0, one)
                  l = pred[] compare(a, b), direction=LT  e = pred[] compare(a0, b0), direction=EQ
                  g = pred[] compare(a0, b0), direction=GT  t = pred[] and(e, g)  ROOT p = pred[] or(l, t)";
    sort("s32", [2, 300, 300], 2, coarse, close);
}

#[test]
fn many_short_rows_sort_by_exchanges() {
    let by_size = "a = f32[] abs(a0)  b = f32[] abs(b0)  ROOT p = pred[] compare(a, b), direction=GT";
    for shape in [[35, 2, 2], [35, 9, 5], [35, 12, 12]] {
        sort("f32", shape, 1, by_size, |rng| rng.i32(-2..3).into());
    }
}

#[test]
fn only_what_is_read_of_a_sort_is_sorted() {
    let reversed = "r = s32[2,500] reverse(p), dimensions={1}";
    for reads in [
        "a = s32[2,7] slice(p), slice={[0:2], [493:500]}  b = s32[2,7] slice(p), slice={[0:2], [480:500:3]}".to_owned(),
        format!(
            "{reversed}  a = s32[2,7] slice(r), slice={{[0:2], [0:7]}}  b = s32[2,7] slice(p), slice={{[0:2], [490:497]}}"
        ),
        format!(
            "{reversed}  a = s32[2,7] slice(r), slice={{[0:2], [0:7]}}  b = s32[2,7] slice(p), slice={{[0:2], [0:7]}}"
        ),
        format!(
            "{reversed}  a = s32[2,7] slice(r), slice={{[0:2], [493:500]}}  b = s32[2,7] slice(p), slice={{[0:2], [9:16]}}"
        ),
    ] {
        check_module(
            &format!(
                "HloModule m
                 less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
                   ROOT p = pred[] compare(a, b), direction=LT }}
                 ENTRY main {{ x = f32[2,500] parameter(0)  i = s32[2,500] iota(), iota_dimension=1
                   s = (f32[2,500], s32[2,500]) sort(x, i), dimensions={{1}}, is_stable=true, to_apply=less
                   p = s32[2,500] get-tuple-element(s), index=1  {reads}  ROOT t = (s32[2,7], s32[2,7]) tuple(a, b) }}"
            ),
            close,
        );
    }
}
