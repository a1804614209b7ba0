//! Schedules that random graphs are too small, or too tame, to reach.

use fastrand::Rng;
use hlolift_frontend::{ImportOptions, Literal, import};
use hlolift_passes::evaluate::evaluate;
use hlolift_runtime::ThreadPool;

use crate::{assert_same, run, targets};

/// Runs the instructions of an entry at each width, on arguments whose elements `element` draws.
pub fn check(instructions: &str, element: fn(&mut Rng) -> f64) {
    let text = format!(
        "HloModule m
         add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
         max {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }}
         argmax {{ a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
           greater = pred[] compare(a, b), direction=GT
           nan = pred[] compare(a, a), direction=NE
           equal = pred[] compare(a, b), direction=EQ
           earlier = pred[] compare(i, j), direction=LT
           wins = pred[] or(greater, nan)  ties = pred[] and(equal, earlier)  stays = pred[] or(wins, ties)
           v = f32[] select(wins, a, b)  k = s32[] select(stays, i, j)  ROOT t = (f32[], s32[]) tuple(v, k) }}
         ENTRY main {{\n{instructions}\n}}"
    );
    check_module(&text, element);
}

pub fn check_module(text: &str, element: fn(&mut Rng) -> f64) {
    let (module, mut rng) = (import(text, &ImportOptions::default()).expect("the text is valid"), Rng::with_seed(0));
    let argument =
        |p: &hlolift_frontend::Parameter| Literal::from_f64(p.ty.clone(), (0..p.ty.count()).map(|_| element(&mut rng)));
    let arguments: Vec<Literal> = module.parameters.iter().map(argument).collect();
    let (wanted, pool) = (evaluate(&module.entry, &arguments).expect("it is in the core"), ThreadPool::new(3));
    for target in targets() {
        assert_same(
            &run(&module, &target, false, &arguments, &pool),
            &wanted,
            &format!("{} bits", target.vector_bits()),
        );
    }
}

pub fn small(rng: &mut Rng) -> f64 {
    rng.i32(-3..4).into()
}

#[test]
fn argmax_finds_the_first_nan() {
    check(
        "x = f32[40,100] parameter(0)  i = s32[40,100] iota(), iota_dimension=1
         low = f32[] constant(-inf)  zero = s32[] constant(0)
         r = (f32[40], s32[40]) reduce(x, i, low, zero), dimensions={1}, to_apply=argmax
         ROOT at = s32[40] get-tuple-element(r), index=1",
        |rng| if rng.usize(..60) == 0 { f64::NAN } else { small(rng) },
    );
}

#[test]
fn products_of_bytes_are_exact_past_the_precision_of_f32() {
    check(
        "a = s8[7,3000] parameter(0)  b = s8[3000,9] parameter(1)
         ROOT d = s32[7,9] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        |rng| rng.i32(-128..-120).into(),
    );
}

#[test]
fn long_sums_are_split() {
    check(
        "a = f32[5,9000] parameter(0)  b = f32[9000,17] parameter(1)  seven = f32[] constant(7)
         d = f32[5,17] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
         s = f32[17] reduce(b, seven), dimensions={0}, to_apply=add
         ROOT t = (f32[5,17], f32[17]) tuple(d, s)",
        small,
    );
}

#[test]
fn a_transposed_left_operand_is_copied_into_rows() {
    check(
        "a = f32[20,300] parameter(0)  b = f32[20,260] parameter(1)
         ROOT d = f32[300,260] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        small,
    );
}

#[test]
fn tiles_of_masked_scores_keep_their_origins_and_strides() {
    // Attention's shape, with a maximum in place of the exponentials so that it is exact.
    check(
        "q = f32[100,2,4] parameter(0)  k = f32[300,2,4] parameter(1)  low = f32[] constant(-9)
         s = f32[2,100,300] dot(q, k), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={2}
         row = s32[2,100,300] iota(), iota_dimension=1
         column = s32[2,100,300] iota(), iota_dimension=2
         seen = pred[2,100,300] compare(row, column), direction=GE
         floor = f32[2,100,300] broadcast(low), dimensions={}
         masked = f32[2,100,300] select(seen, s, floor)
         m = f32[2,100] reduce(masked, low), dimensions={2}, to_apply=max
         most = f32[2,100,300] broadcast(m), dimensions={0,1}
         p = f32[2,100,300] subtract(masked, most)
         o = f32[2,100,4] dot(p, k), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={0}
         ROOT t = f32[100,2,4] transpose(o), dimensions={1,0,2}",
        small,
    );
}

#[test]
fn large_matrices_are_read_in_several_streams() {
    check(
        "a = f32[1003,600] parameter(0)  x = f32[600] parameter(1)  i = f32[600,200] iota(), iota_dimension=0
         j = f32[600,200] iota(), iota_dimension=1
         w = f32[600,200] subtract(i, j)
         rows = f32[1003] dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
         pair = f32[2,600] slice(a), slice={[0:2], [0:600]}
         columns = f32[2,200] dot(pair, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
         ROOT t = (f32[1003], f32[2,200]) tuple(rows, columns)",
        small,
    );
}

#[test]
fn short_rows_are_stored_interleaved() {
    for length in 2..=5 {
        let text =
            format!("x = f32[{length},101] parameter(0)  ROOT t = f32[101,{length}] transpose(x), dimensions={{1,0}}");
        check(&text, |rng| rng.i32(0..1000).into());
    }
}

#[test]
fn vectors_run_through_many_small_matrices() {
    for (element, [m, k, n]) in [("f32", [3, 3, 3]), ("f64", [2, 2, 2]), ("s32", [3, 4, 1]), ("s16", [2, 3, 3])] {
        let text = format!(
            "a = {element}[77,{m},{k}] parameter(0)  b = {element}[77,{n},{k}] parameter(1)
             r = {element}[77,{n},{k}] reverse(b), dimensions={{0,2}}
             ROOT d = {element}[77,{m},{n}] dot(a, r), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
               lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}"
        );
        check(&text, small);
    }
}

#[test]
fn a_gather_computes_its_indices_and_clamps_them() {
    for element in ["f32", "f64", "u8"] {
        let text = format!(
            "table = {element}[9] parameter(0)  i = s32[203] parameter(1)  j = s32[203] parameter(2)
             k = s32[203] subtract(i, j)
             ROOT g = {element}[203] gather(table, k), offset_dims={{}}, collapsed_slice_dims={{0}},
               start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1}}"
        );
        check(&text, |rng| rng.i32(0..14).into());
    }
}

#[test]
fn groups_of_few_features_are_summed_in_two_steps() {
    check(
        "x = f32[2,70,5,3] parameter(0)  seven = f32[] constant(7)
         s = f32[2,5] reduce(x, seven), dimensions={1,3}, to_apply=add
         b = f32[2,70,5,3] broadcast(s), dimensions={0,2}
         ROOT d = f32[2,70,5,3] subtract(x, b)",
        small,
    );
}

#[test]
fn neighbours_in_a_depthwise_convolution_share_their_loads() {
    for (size, pad) in [(3, 1), (7, 3)] {
        let text = format!(
            "x = f32[1,9,23,20] parameter(0)  k = f32[{size},{size},1,20] parameter(1)
             ROOT y = f32[1,9,23,20] convolution(x, k), window={{size={size}x{size} pad={pad}_{pad}x{pad}_{pad}}},
               dim_labels=b01f_01io->b01f, feature_group_count=20"
        );
        check(&text, small);
    }
}

#[test]
fn tiles_go_on_through_a_reshape_that_groups_rows() {
    check(
        "x = f32[300,50] parameter(0)  zero = f32[] constant(0)  i = f32[300,50] iota(), iota_dimension=0
         y = f32[300,50] add(x, i)  s = f32[300] reduce(y, zero), dimensions={1}, to_apply=add
         g = f32[75,4,50] reshape(x)  r = f32[75,4] reshape(s)  m = f32[75] reduce(r, zero), dimensions={1}, to_apply=max
         b = f32[75,4,50] broadcast(m), dimensions={0}
         d = f32[75,4,50] subtract(g, b)  ROOT flat = f32[300,50] reshape(d)",
        small,
    );
}

#[test]
fn long_scatters_go_in_runs_and_into_copies() {
    for (body, target, window) in
        [("add", "40000", ""), ("max", "9", ""), ("add", "5,9000", "5,"), ("max", "5,3", "5,")]
    {
        let (window_dims, at) = if window.is_empty() { ("", 0) } else { ("0", 1) };
        check(
            &format!(
                "x = f32[{target}] parameter(0)  i = s32[30,700] parameter(1)  u = f32[{window}30,700] parameter(2)
                 ROOT s = f32[{target}] scatter(x, i, u), update_window_dims={{{window_dims}}}, inserted_window_dims={{{at}}},
                   scatter_dims_to_operand_dims={{{at}}}, index_vector_dim=2, to_apply={body}"
            ),
            |rng| rng.i32(-2000..20000).div_euclid(rng.i32(1..2000)).into(),
        );
    }
}

#[test]
fn tasks_share_out_the_batching_dimensions_of_a_scatter() {
    check(
        "x = f32[4,37,3,3] parameter(0)  i = s64[3,2,300,37] parameter(1)  u = f32[3,300,2,37] parameter(2)
         ROOT s = f32[4,37,3,3] scatter(x, i, u), update_window_dims={2}, inserted_window_dims={3},
           scatter_dims_to_operand_dims={3,0}, input_batching_dims={1,2}, scatter_indices_batching_dims={3,0},
           index_vector_dim=1, to_apply=add",
        small,
    );
}

#[test]
fn one_plus_an_exponential_has_the_same_bits_whether_or_not_that_is_shared() {
    for (ty, reach) in [("f32", 110.0), ("f64", 800.0)] {
        let module = |results: &str| {
            let text = format!(
                "HloModule m
                 ENTRY main {{ x = {ty}[4000] parameter(0)  c = {ty}[] constant(1)  one = {ty}[4000] broadcast(c), dimensions={{}}
                   e = {ty}[4000] exponential(x)  s = {ty}[4000] add(one, e)  ROOT t = ({ty}[4000], {ty}[4000]) tuple({results}) }}"
            );
            import(&text, &ImportOptions::default()).expect("the text is valid")
        };
        let (alone, shared, pool) = (module("s, x"), module("s, e"), ThreadPool::new(1));
        let edges = [f64::NAN, 0.0, f64::INFINITY, f64::NEG_INFINITY, 88.72283, 88.72284, 709.78271, 709.78272];
        let sweep = (edges.len()..4000).map(|i| reach * (i as f64 / 2000.0 - 1.0).powi(3));
        let x = [Literal::from_f64(alone.parameters[0].ty.clone(), edges.into_iter().chain(sweep))];
        for target in targets() {
            let [got, wanted] = [&alone, &shared].map(|module| run(module, &target, false, &x, &pool));
            assert!(got[0].float(0).is_some_and(f64::is_nan));
            assert_eq!(got[0].bytes()[8..], wanted[0].bytes()[8..], "{ty} at {} bits", target.vector_bits());
        }
    }
}

#[test]
fn large_sliding_windows_go_in_steps() {
    for (window, shape) in [("1x23 pad=0_0x4_-2", "12,70"), ("5x25 pad=2_2x0_0", "12,66"), ("6x4", "7,87")] {
        for body in ["add", "max"] {
            check(
                &format!(
                    "x = f32[12,90] parameter(0)  first = f32[] constant(2)
                     ROOT r = f32[{shape}] reduce-window(x, first), window={{size={window}}}, to_apply={body}"
                ),
                |rng| rng.i32(-900..100).into(),
            );
        }
    }
}

#[test]
fn a_slice_at_a_variable_place_crosses_joins_and_padding() {
    check(
        "a = f32[3,150] parameter(0)  b = u8[3,150] parameter(1)  at = s32[40,1] parameter(2)  zero = u8[] constant(0)
         joined = f32[3,300] concatenate(a, a), dimensions={1}  padded = u8[3,300] pad(b, zero), padding=0_0x70_80
         g = f32[40,3,141] gather(joined, at), offset_dims={1,2}, collapsed_slice_dims={}, start_index_map={1},
           index_vector_dim=1, slice_sizes={3,141}
         one = s32[1,1] slice(at), slice={[3:4],[0:1]}  j = s32[] reshape(one)  i = s32[] constant(0)
         s = f32[3,141] dynamic-slice(joined, i, j), dynamic_slice_sizes={3,141}
         p = u8[3,141] dynamic-slice(padded, i, j), dynamic_slice_sizes={3,141}
         ROOT t = (f32[40,3,141], f32[3,141], u8[3,141]) tuple(g, s, p)",
        |rng| rng.i32(0..170).into(),
    );
}

#[test]
fn a_narrow_table_is_widened() {
    check(
        "table = s8[100] parameter(0)  at = s8[900,1] parameter(1)
         ROOT g = s8[900] gather(table, at), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0},
           index_vector_dim=1, slice_sizes={1}",
        |rng| rng.i32(-128..128).into(),
    );
}

#[test]
fn running_totals_under_any_function_keep_their_order() {
    for (length, pad) in [(64, "63_0"), (45, "44_0"), (64, "0_63"), (33, "0_32")] {
        check_module(
            &format!(
                "HloModule m
                 compose {{ a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] parameter(2)  d = s32[] parameter(3)
                   ac = s32[] multiply(a, c)  bc = s32[] multiply(b, c)  e = s32[] add(bc, d)
                   ROOT t = (s32[], s32[]) tuple(ac, e) }}
                 ENTRY main {{ x = s32[3,{length}] parameter(0)  y = s32[3,{length}] parameter(1)
                   one = s32[] constant(1)  zero = s32[] constant(0)
                   ROOT r = (s32[3,{length}], s32[3,{length}]) reduce-window(x, y, one, zero),
                     window={{size=1x{length} pad=0_0x{pad}}}, to_apply=compose }}"
            ),
            |rng| (2 * rng.i32(-3..3) + 1).into(),
        );
    }
}

#[test]
fn products_of_few_columns_are_summed_along_their_depth() {
    check(
        "a = f32[2,37,3,32] parameter(0)  b = f32[2,3,32,3] parameter(1)  c = s32[2,80] parameter(2)  d = s32[50,80] parameter(3)
         x = f32[1,9,11,16] parameter(4)  k = f32[3,3,16,2] parameter(5)
         thin = f32[2,37,3] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2,3}, rhs_contracting_dims={1,2}
         flat = s32[2,50] dot(c, d), lhs_contracting_dims={1}, rhs_contracting_dims={1}
         head = f32[1,9,11,2] convolution(x, k), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f
         ROOT t = (f32[2,37,3], s32[2,50], f32[1,9,11,2]) tuple(thin, flat, head)",
        small,
    );
}

#[test]
fn a_large_matrix_that_few_rows_read_is_summed_in_parts() {
    check(
        "a = f32[3,640] parameter(0)  b = f32[640,420] parameter(1)
         ROOT d = f32[3,420] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        small,
    );
}

#[test]
fn narrow_rows_roll_and_take_updates_at_places_known_only_when_running() {
    for (element, length) in [("u8", 300), ("s16", 150), ("pred", 67)] {
        for shift in [-3, 0, 1, 31, 32, 33, 64, 127, 128, 129, 149, 299, 400] {
            let row = format!("{element}[5,{length}]");
            let text = format!(
                "x = {row} parameter(0)  u = {element}[2,45] parameter(1)  any = u32[] parameter(2)
                 top = u32[] constant(31)  nothing = u32[] shift-right-logical(any, top)  zero = s32[] convert(nothing)
                 c = s32[] constant({shift})  at = s32[] add(zero, c)
                 twice = {element}[5,{}] concatenate(x, x), dimensions={{1}}
                 rolled = {row} dynamic-slice(twice, zero, at), dynamic_slice_sizes={{5,{length}}}
                 updated = {row} dynamic-update-slice(x, u, zero, at)
                 ROOT r = {row} xor(rolled, updated)",
                2 * length
            );
            check(&text, |rng| (rng.u8(..) / rng.u8(1..) % 200).into());
        }
    }
}

#[test]
fn a_scatter_drops_an_index_with_any_component_outside() {
    for element in ["s32", "u32", "s64", "s8"] {
        check(
            &format!(
                "t = f32[2,3,2,5] parameter(0)  x = s32[300,3] parameter(1)  u = f32[300,5] parameter(2)
                 i = {element}[300,3] convert(x)
                 ROOT s = f32[2,3,2,5] scatter(t, i, u), update_window_dims={{1}}, inserted_window_dims={{0,1,2}},
                   scatter_dims_to_operand_dims={{0,1,2}}, index_vector_dim=1, to_apply=add"
            ),
            |rng| rng.i32(-1..4).into(),
        );
    }
}

#[test]
fn a_long_formula_replaces_just_the_nans() {
    let steps: String = (1..=20).map(|i| format!("y{i} = f32[203] add(y{}, b)\n", i - 1)).collect();
    check(
        &format!(
            "a = f32[203] parameter(0)  b = f32[203] parameter(1)
             q = f32[203] divide(a, b)  y0 = f32[203] exponential(b)  {steps}
             failed = pred[203] compare(q, q), direction=NE
             ROOT r = f32[203] select(failed, y20, q)"
        ),
        small,
    );
}

#[test]
fn a_few_long_rows_keep_their_running_totals_across_vectors() {
    for (length, reducer, start) in [(8, "add", "0"), (77, "add", "0"), (99, "max", "-inf"), (1000, "add", "0")] {
        for pad in [format!("{}_0", length - 1), format!("0_{}", length - 1)] {
            check(
                &format!(
                    "x = f32[2,{length}] parameter(0)  start = f32[] constant({start})
                     ROOT r = f32[2,{length}] reduce-window(x, start), window={{size=1x{length} pad=0_0x{pad}}},
                       to_apply={reducer}"
                ),
                |rng| rng.i32(-300..300).into(),
            );
        }
    }
}

#[test]
fn large_arrays_are_transposed_and_split_into_planes() {
    check(
        "x = f32[701,750] parameter(0)  t = f32[750,701] transpose(x), dimensions={1,0}
         y = f32[101,3] parameter(1)  planes = f32[3,101] transpose(y), dimensions={1,0}
         ROOT both = (f32[750,701], f32[3,101]) tuple(t, planes)",
        small,
    );
}

#[test]
fn long_columns_are_reduced_in_bands() {
    check(
        "x = f32[2,1,340,803] parameter(0)  v = f32[340] parameter(1)  m = f32[340,803] parameter(2)
         five = f32[] constant(5)  low = f32[] constant(-inf)
         sums = f32[2,803] reduce(x, five), dimensions={2,1}, to_apply=add
         rows = f32[340,803] broadcast(v), dimensions={0}  scaled = f32[340,803] multiply(m, rows)
         most = f32[803] reduce(scaled, low), dimensions={0}, to_apply=max
         product = f32[803] dot(m, v), lhs_contracting_dims={0}, rhs_contracting_dims={0}
         ROOT all = (f32[2,803], f32[803], f32[803]) tuple(sums, most, product)",
        |rng| rng.i32(-100..100).into(),
    );
}

#[test]
fn rows_that_crowd_the_caches_are_transposed_in_whole_lines() {
    check(
        "x = f32[1037,512] parameter(0)  part = f32[1037,507] slice(x), slice={[0:1037], [2:509]}
         ROOT y = f32[507,1037] transpose(part), dimensions={1,0}",
        |rng| rng.i32(-10000..10000).into(),
    );
}
