//! `contraction-rewriter`.

use crate::{after_with, assert_agree, check_unchanged, fast_math, module, opcodes};

/// The opcodes that the pass leaves under `--fast-math`, once it is seen to keep the results.
fn rewritten(text: &str, tolerance: f64) -> Vec<&'static str> {
    let result = after_with(&fast_math(), "contraction-rewriter,dce", text);
    assert_agree(&module(text), &result, tolerance);
    opcodes(&result)
}

fn convolution(image: &str, kernel: &str, result: &str, window: &str) -> String {
    format!(
        "x = f32[{image}] parameter(0)  k = f32[{kernel}] parameter(1)
         ROOT y = f32[{result}] convolution(x, k), window={{{window}}}, dim_labels=b01f_01io->b01f"
    )
}

#[test]
fn a_wide_3x3_convolution_goes_by_winograd() {
    // Tiles of 4 suit the first, and tiles of 2 the second. Both have partial tiles. The third gains a spare one.
    for (shape, kernel) in [("2,15,11,64", "3,3,64,64"), ("30,2,3,64", "3,3,64,64"), ("4,16,16,32", "3,3,32,32")] {
        let left = rewritten(&convolution(shape, kernel, shape, "size=3x3 pad=1_1x1_1"), 2e-5);
        assert!(left.contains(&"dot") && !left.contains(&"convolution"), "{shape}");
    }
}

#[test]
fn winograd_needs_fast_math_and_the_default_precision() {
    let text = convolution("4,16,16,32", "3,3,32,32", "4,16,16,32", "size=3x3 pad=1_1x1_1");
    check_unchanged("contraction-rewriter", &text);
    assert_eq!(rewritten(&format!("{text}, operand_precision={{high,high}}"), 0.0), ["convolution"]);
}

#[test]
fn a_strided_or_narrow_convolution_stays() {
    let strided = convolution("1,16,16,32", "3,3,32,32", "1,7,7,32", "size=3x3 stride=2x2");
    for text in [strided, convolution("1,16,16,3", "3,3,3,32", "1,14,14,32", "size=3x3")] {
        assert_eq!(rewritten(&text, 0.0), ["convolution"]);
    }
}

#[test]
fn a_transposed_convolution_splits_into_phases() {
    // Along the second dimension, one phase of the three meets no tap, and the others have one each.
    let text = convolution("2,7,6,8", "3,2,8,9", "2,14,15,9", "size=3x2 pad=2_1x-1_1 lhs_dilate=2x3");
    assert_eq!(rewritten(&text, 1e-6).iter().filter(|&&opcode| opcode == "convolution").count(), 2);
}

fn attention(shift: &str) -> String {
    format!(
        "s = f32[4,6] parameter(0)  v = f32[6,3] parameter(1)  zero = f32[] constant(0)  low = f32[] constant(-inf)
         m = f32[4] reduce(s, low), dimensions={{1}}, to_apply=max
         most = f32[4,6] broadcast(m), dimensions={{0}}
         d = f32[4,6] subtract(s, most)  e = f32[4,6] exponential({shift})
         t = f32[4] reduce(e, zero), dimensions={{1}}, to_apply=add
         total = f32[4,6] broadcast(t), dimensions={{0}}
         p = f32[4,6] divide(e, total)
         ROOT o = f32[4,3] dot(p, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
    )
}

#[test]
fn attention_divides_last() {
    assert!(rewritten(&attention("d"), 1e-6).ends_with(&["dot", "broadcast", "divide"]));
}

#[test]
fn unshifted_exponentials_are_divided_first() {
    check_unchanged("contraction-rewriter", &attention("s"));
}

#[test]
fn exponentials_that_may_not_reach_1_or_may_pass_it_are_divided_first() {
    check_unchanged("contraction-rewriter", &attention("d").replace("constant(-inf)", "constant(0)"));
    let square = attention("d").replace('6', "4");
    let by_columns = square.replace("broadcast(m), dimensions={0}", "broadcast(m), dimensions={1}");
    check_unchanged("contraction-rewriter", &by_columns);
}
