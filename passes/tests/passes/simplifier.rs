//! `algebraic-simplifier`, and the counted loops of `while-simplifier`.

use hlolift_frontend::{Literal, Op};
use hlolift_passes::evaluate::evaluate;

use crate::{after, assert_agree, check_unchanged, module, opcodes};

/// Asserts the opcodes that some passes leave, but for constants, and that the meaning stays.
#[track_caller]
fn leaves_after(passes: &str, text: &str, wanted: &[&str]) {
    let rewritten = after(passes, text);
    assert_agree(&module(text), &rewritten, 1e-6);
    assert_eq!(
        opcodes(&rewritten).into_iter().filter(|opcode| *opcode != "constant").collect::<Vec<_>>(),
        wanted,
        "{text}"
    );
}

#[track_caller]
fn leaves(text: &str, wanted: &[&str]) {
    leaves_after("algebraic-simplifier,dce", text, wanted);
}

#[test]
fn halves_of_powers_keep_their_special_cases() {
    let inf = f64::INFINITY;
    let bases = [-inf, -0.0, 0.0, 4.0, inf];
    for (exponent, wanted) in
        [(1.5, [inf, 0.0, 0.0, 8.0, inf]), (-0.5, [0.0, inf, inf, 0.5, 0.0]), (-1.5, [0.0, inf, inf, 0.125, 0.0])]
    {
        let text = format!(
            "x = f32[5] parameter(0)  c = f32[] constant({exponent})  e = f32[5] broadcast(c), dimensions={{}}
             ROOT p = f32[5] power(x, e)"
        );
        let rewritten = after("algebraic-simplifier,dce", &text);
        assert!(!opcodes(&rewritten).contains(&"power"));
        let [bases, wanted] = [bases, wanted].map(|values| Literal::from_f64(rewritten.results[0].clone(), values));
        assert_eq!(evaluate(&rewritten.entry, &[bases]).expect("it is in the core"), [wanted], "{exponent}");
    }
}

#[test]
fn only_exact_identities_apply() {
    let cases: [(&str, &str, &str, &[&str]); 14] = [
        ("f32", "multiply", "1", &[]),
        ("f32", "add", "-0", &[]),
        ("f32", "subtract", "0", &[]),
        ("f32", "maximum", "-inf", &[]),
        ("f32", "divide", "8", &["multiply"]),
        ("f32", "power", "2", &["multiply"]),
        ("s32", "multiply", "0", &[]),
        ("u32", "remainder", "8", &["and"]),
        ("f32", "add", "0", &["add"]),
        ("f32", "subtract", "-0", &["subtract"]),
        ("f32", "multiply", "0", &["multiply"]),
        ("f32", "divide", "3", &["divide"]),
        ("f32", "divide", "0x7F000000", &["divide"]),
        ("s32", "divide", "8", &["divide"]),
    ];
    for (ty, opcode, constant, wanted) in cases {
        leaves(&format!("x = {ty}[] parameter(0)  k = {ty}[] constant({constant})  y = {ty}[] {opcode}(x, k)"), wanted);
    }
    leaves("x = s32[] parameter(0)  y = s32[] subtract(x, x)", &[]);
    leaves("x = f32[] parameter(0)  y = f32[] subtract(x, x)", &["subtract"]);
}

#[test]
fn conversions_merge_only_through_a_wider_type() {
    let chain = |from, via, to| format!("x = {from}[9] parameter(0)  y = {via}[9] convert(x)  z = {to}[9] convert(y)");
    leaves(&chain("f32", "f64", "f32"), &[]);
    leaves(&chain("s8", "s32", "f32"), &["convert"]);
    for (from, via, to) in [("f64", "f32", "f64"), ("s8", "u32", "s64"), ("s16", "f32", "s8"), ("bf16", "f32", "f64")] {
        leaves(&chain(from, via, to), &["convert", "convert"]);
    }
}

#[test]
fn chains_of_movement_collapse() {
    let after = |rest: &str| format!("x = f32[4,6] parameter(0)  {rest}");
    leaves(&after("a = f32[24] reshape(x)  b = f32[4,6] reshape(a)"), &[]);
    leaves(&after("a = f32[6,4] transpose(x), dimensions={1,0}  b = f32[4,6] transpose(a), dimensions={1,0}"), &[]);
    leaves(&after("a = f32[4,6] reverse(x), dimensions={0,1}  b = f32[4,6] reverse(a), dimensions={0}"), &["reverse"]);
    leaves(
        &after("a = f32[3,3] slice(x), slice={[1:4], [1:6:2]}  b = f32[2,1] slice(a), slice={[0:3:2], [2:3]}"),
        &["slice"],
    );
    leaves(
        &after(
            "a = f32[4,1,6] reshape(x)  b = f32[5,4,1,6] broadcast(a), dimensions={1,2,3}  c = f32[5,4,6] reshape(b)",
        ),
        &["broadcast"],
    );
    leaves(
        &after("a = f32[5,4,6] broadcast(x), dimensions={1,2}  b = f32[20,6] reshape(a)"),
        &["broadcast", "reshape"],
    );
    leaves(
        &after(
            "a = f32[1,6] slice(x), slice={[0:1], [0:6]}  b = f32[3,6] slice(x), slice={[1:4], [0:6]}  c = f32[4,6] concatenate(a, b), dimensions={0}",
        ),
        &[],
    );
    let joined = "n = f32[4,6] negate(x)  j = f32[8,6] concatenate(x, n), dimensions={0}";
    leaves(&after(&format!("{joined}  s = f32[4,6] slice(j), slice={{[4:8], [0:6]}}")), &["negate"]);
    leaves(
        &after(&format!("{joined}  s = f32[4,6] slice(j), slice={{[3:7], [0:6]}}")),
        &["negate", "concatenate", "slice"],
    );
    let padded = "z = f32[] constant(7)  p = f32[6,6] pad(x, z), padding=2_0x0_0";
    leaves(&after(&format!("{padded}  s = f32[4,6] slice(p), slice={{[2:6], [0:6]}}")), &[]);
    leaves(&after(&format!("{padded}  s = f32[4,6] slice(p), slice={{[1:5], [0:6]}}")), &["pad", "slice"]);
}

#[test]
fn arithmetic_moves_ahead_of_a_broadcast() {
    let spread = "x = f32[4] parameter(0)  a = f32[4,4] broadcast(x), dimensions={0}";
    leaves(
        &format!("{spread}  i = f32[4,4] iota(), iota_dimension=0  s = f32[4,4] add(a, i)"),
        &["iota", "add", "broadcast"],
    );
    leaves(
        &format!("{spread}  b = f32[4,4] broadcast(x), dimensions={{1}}  s = f32[4,4] add(a, b)"),
        &["broadcast", "broadcast", "add"],
    );
}

#[test]
fn constant_indices_become_slices() {
    leaves(
        "x = f32[9] parameter(0)  i = s32[] constant(100)  s = f32[3] dynamic-slice(x, i), dynamic_slice_sizes={3}",
        &["slice"],
    );
    let rows = |indices| {
        format!(
            "x = f32[2,9] parameter(0)  i = s32[3] constant({indices})
             g = f32[2,3] gather(x, i), offset_dims={{0}}, collapsed_slice_dims={{1}}, start_index_map={{1}}, index_vector_dim=1, slice_sizes={{2,1}}"
        )
    };
    leaves(&rows("{2, 5, 99}"), &["slice"]);
    leaves(&rows("{2, 5, 7}"), &["gather"]);
}

#[test]
fn a_dot_absorbs_a_transpose_that_keeps_its_free_dimensions_in_order() {
    let text = |permutation| {
        format!(
            "x = f32[3,3,3] parameter(0)  v = f32[3] parameter(1)  t = f32[3,3,3] transpose(x), dimensions={permutation}
             d = f32[3,3] dot(t, v), lhs_contracting_dims={{2}}, rhs_contracting_dims={{0}}"
        )
    };
    leaves(&text("{1,2,0}"), &["dot"]);
    leaves(&text("{2,1,0}"), &["transpose", "dot"]);
}

#[test]
fn a_convolution_absorbs_only_padding_with_zeros() {
    let text = |value| {
        format!(
            "x = f32[1,4,2] parameter(0)  k = f32[3,2,2] parameter(1)  z = f32[] constant({value})
             p = f32[1,10,2] pad(x, z), padding=0_0x1_2_1x0_0
             c = f32[1,7,2] convolution(p, k), window={{size=3 pad=-2_1}}, dim_labels=b0f_0io->b0f"
        )
    };
    leaves(&text("0"), &["convolution"]);
    leaves(&text("1"), &["pad", "convolution"]);
}

#[test]
fn space_to_batch_becomes_dilation() {
    let text = "x = f32[2,4,3,5] parameter(0)  k = f32[2,5,7] parameter(1)
        t = f32[3,2,4,5] transpose(x), dimensions={2,0,1,3}  b = f32[6,4,5] reshape(t)
        c = f32[6,3,7] convolution(b, k), window={size=2}, dim_labels=b0f_0io->b0f";
    leaves(
        &format!("{text}  r = f32[3,2,3,7] reshape(c)  s = f32[2,3,3,7] transpose(r), dimensions={{1,2,0,3}}"),
        &["reshape", "convolution", "reshape"],
    );
    let other_split =
        format!("{text}  r = f32[2,3,3,7] reshape(c)  s = f32[3,3,2,7] transpose(r), dimensions={{1,2,0,3}}");
    leaves(&other_split, &["transpose", "reshape", "convolution", "reshape", "transpose"]);
}

#[test]
fn only_an_exact_scale_for_each_channel_folds_into_the_weights() {
    let text = |scale, dimension, root| {
        format!(
            "x = f32[2,2] parameter(0)  w = f32[2,2] constant({{{{1, 2}}, {{3, 4}}}})
             d = f32[2,2] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
             m = f32[2] constant({{1, -1}})  mean = f32[2,2] broadcast(m), dimensions={{1}}  c = f32[2,2] subtract(d, mean)
             s = f32[2] constant({scale})  scale = f32[2,2] broadcast(s), dimensions={{{dimension}}}
             y = f32[2,2] multiply(c, scale)  {root}"
        )
    };
    let unfolded = ["dot", "broadcast", "subtract", "broadcast", "multiply"];
    leaves(&text("{2, -0.25}", 1, ""), &["broadcast", "dot", "subtract"]);
    leaves(&text("{2, 3}", 1, ""), &unfolded);
    leaves(&text("{2, 0}", 1, ""), &unfolded);
    leaves(&text("{2, 0.25}", 1, "").replace("{3, 4}", "{3, 1.2e-38}"), &unfolded);
    leaves(&text("{2, 4}", 0, ""), &unfolded);
    leaves(&text("{2, inf}", 1, ""), &unfolded);
    leaves(&text("{2, 4}", 1, "t = (f32[2,2], f32[2,2]) tuple(y, d)"), &unfolded);
}

#[test]
fn zeros_drop_out_only_under_fast_math() {
    let text = "x = f32[3] parameter(0)  y = f32[3] parameter(1)  z = f32[] constant(0)  zero = f32[3] broadcast(z), dimensions={}
        p = f32[3] multiply(x, zero)  s = f32[3] add(p, y)  d = f32[3] subtract(zero, s)";
    let simplified = crate::after_with(&crate::fast_math(), "algebraic-simplifier,dce", text);
    assert_eq!(crate::opcodes(&simplified), ["negate"]);
    crate::check_unchanged("algebraic-simplifier", text);
}

#[test]
fn a_constant_index_picks_its_branch() {
    let text = "a { x = f32[] parameter(0)  y = f32[] negate(x) }  b { x = f32[] parameter(0)  y = f32[] abs(x) }
        ENTRY m { x = f32[] parameter(0)  i = s32[] constant(-1)  c = f32[] conditional(i, x, x), branch_computations={a, b} }";
    leaves(text, &["abs"]);
}

/// A loop that counts in `ty`, and negates its other value on the trips where the counter is under 3.
fn counting(ty: &str, first: i32, limit: i32, step: i32) -> String {
    format!(
        "test {{ s = ({ty}[], f32[]) parameter(0)  n = {ty}[] constant({limit})  more = pred[] compare(s#0, n), direction=LT }}
         trip {{ s = ({ty}[], f32[]) parameter(0)  step = {ty}[] constant({step})  three = {ty}[] constant(3)
           next = {ty}[] add(s#0, step)  low = pred[] compare(s#0, three), direction=LT
           n = f32[] negate(s#1)  y = f32[] select(low, n, s#1)  t = ({ty}[], f32[]) tuple(next, y) }}
         ENTRY m {{ x = f32[] parameter(0)  i = {ty}[] constant({first})  s = ({ty}[], f32[]) tuple(i, x)
           w = ({ty}[], f32[]) while(s), condition=test, body=trip  y = f32[] get-tuple-element(w), index=1 }}"
    )
}

#[test]
fn tiny_loops_unroll_and_the_rest_learn_their_bounds() {
    let passes = "while-simplifier,constant-folding,algebraic-simplifier,dce";
    leaves_after(passes, &counting("s32", 5, 5, 1), &[]);
    leaves_after(passes, &counting("s32", 2, 7, 2), &["negate"]);
    let with_dot = |length: usize| {
        let dot = format!(
            "v = f32[{length}] broadcast(s#1), dimensions={{}}
             n = f32[] dot(v, v), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}"
        );
        after(passes, &counting("s32", 0, 3, 1).replace("n = f32[] negate(s#1)", &dot))
    };
    assert!(!opcodes(&with_dot(5)).contains(&"while"));
    assert!(opcodes(&with_dot(5000)).contains(&"while"));
    // This counter wraps past its limit, and comes round again.
    leaves_after(passes, &counting("u8", 250, 255, 7), &["while"]);
    for (first, compares) in [(3, false), (2, true)] {
        let text = counting("s32", first, 100, 1);
        leaves_after("while-simplifier,dce", &text, &["while"]);
        let rewritten = after("while-simplifier,dce", &text);
        let body = rewritten.entry.instructions().last().unwrap().op.bodies().remove(1);
        assert_eq!(body.instructions().iter().any(|instruction| matches!(instruction.op, Op::Compare(_))), compares);
    }
}

/// JAX's `x // c` and `x % c`, with the constants that it compares the sign with, subtracts, and adds.
fn flooring(element: &str, [c, sign, one, added]: [i64; 4]) -> String {
    let ty = format!("{element}[256]");
    let constants = [("c", c), ("sign", sign), ("one", one), ("added", added), ("zero", 0)].map(|(name, value)| {
        format!("{name}0 = {element}[] constant({value})  {name} = {ty} broadcast({name}0), dimensions={{}}\n")
    });
    format!(
        "x = {ty} parameter(0)  {}
         q = {ty} divide(x, c)  r = {ty} remainder(x, c)  s = {ty} sign(x)
         inexact = pred[256] compare(r, zero), direction=NE
         differs = pred[256] compare(s, sign), direction=NE  lowers = pred[256] and(differs, inexact)
         negative = pred[256] compare(r, zero), direction=LT  raises = pred[256] and(negative, inexact)
         less = {ty} subtract(q, one)  more = {ty} add(r, added)
         floor = {ty} select(lowers, less, q)  modulus = {ty} select(raises, more, r)
         ROOT both = ({ty}, {ty}) tuple(floor, modulus)",
        constants.concat()
    )
}

#[test]
fn flooring_by_a_positive_constant_needs_no_correction() {
    for (element, bits) in [("s8", 8), ("s16", 16), ("s32", 32), ("s64", 64)] {
        let greatest = i64::MAX >> (64 - bits);
        for c in [2, 3, 7, 64, greatest] {
            let rewritten = after("algebraic-simplifier,dce", &flooring(element, [c, 1, 1, c]));
            assert!(!opcodes(&rewritten).contains(&"select"), "{element} by {c}");
            assert_eq!(opcodes(&rewritten).contains(&"divide"), c.count_ones() > 1, "{element} by {c}");
            let x: Vec<i64> = (0..64).flat_map(|i| [i, !i, greatest - i, !greatest + i]).collect();
            let literal = |f: &dyn Fn(i64) -> i64| {
                let bytes = x.iter().flat_map(|&x| f(x).to_le_bytes().into_iter().take(bits / 8));
                Literal::new(rewritten.results[0].clone(), bytes.collect::<Vec<u8>>())
            };
            let got = evaluate(&rewritten.entry, &[literal(&|x| x)]).expect("it is in the core");
            assert_eq!(got, [literal(&|x| x.div_euclid(c)), literal(&|x| x.rem_euclid(c))], "{element} by {c}");
        }
    }
    for near_miss in [[-4, 1, 1, -4], [4, -1, 1, 3], [4, 1, 2, 5]] {
        check_unchanged("algebraic-simplifier", &flooring("s32", near_miss));
    }
}

#[test]
fn a_coordinate_is_found_through_arithmetic_on_its_stack() {
    let text = |rows: usize| {
        format!(
            "a = f32[{rows},1] parameter(0)  b = f32[{rows},1] parameter(1)
             s = f32[{rows},2] concatenate(a, b), dimensions={{1}}  n = f32[{rows},2] negate(s)
             ROOT y = f32[{rows},1] slice(n), slice={{[0:{rows}], [1:2]}}"
        )
    };
    leaves(&text(40), &["negate"]);
    leaves(&text(4), &["concatenate", "negate", "slice"]);
}
