//! By default a result is the program's own arithmetic.

use hlolift::{Array, ElementType, FastMath, Options};

use crate::{array, assert_close, assert_gives, floats, program, run, run_with};

#[test]
fn a_convolution_keeps_a_nan_within_its_window_unless_winograd_is_allowed() {
    let text = "x = f32[4,18,18,32] parameter(0)  k = f32[3,3,32,32] parameter(1)
        y = f32[4,16,16,32] convolution(x, k), window={size=3x3}, dim_labels=b01f_01io->b01f";
    let mut image = vec![1.0f32; 4 * 18 * 18 * 32];
    image[18 * 32] = f32::NAN;
    let arguments = [Array::new(&[4, 18, 18, 32], &image).unwrap(), array("3x3x32x32xf32=1")];
    // The second row's first pixel lies in two windows.
    let exact = |options: &Options| {
        floats(&run_with(options, text, &arguments)[0]).iter().filter(|&&y| y != 288.0).count() == 2 * 32
    };
    let mut options = Options::native();
    assert!(exact(&options));
    options.fast_math = FastMath::ALL;
    assert!(!exact(&options));
    assert!("winograd,finite".parse() == Ok(FastMath::ALL) && "all".parse::<FastMath>().is_err());
}

#[test]
fn a_quotient_of_a_product_with_weights_is_rounded_once() {
    let text = "x = f32[1,2] parameter(0)  w = f32[2,2] constant({{7, 1}, {-1, -10}})
        p = f32[1,2] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        c = f32[] constant(3)  three = f32[1,2] broadcast(c), dimensions={}  q = f32[1,2] divide(p, three)";
    assert_gives(text, &["1x2xf32=1,1"], &["1x2xf32=2,-3"]);
}

#[test]
fn attention_over_huge_values_stays_finite() {
    let text = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }
        max { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] maximum(a, b) }
        ENTRY m { s = f32[4,100] parameter(0)  v = f32[100,8] parameter(1)  zero = f32[] constant(0)  low = f32[] constant(-inf)
          m = f32[4] reduce(s, low), dimensions={1}, to_apply=max  most = f32[4,100] broadcast(m), dimensions={0}
          d = f32[4,100] subtract(s, most)  e = f32[4,100] exponential(d)
          t = f32[4] reduce(e, zero), dimensions={1}, to_apply=add  total = f32[4,100] broadcast(t), dimensions={0}
          p = f32[4,100] divide(e, total)  o = f32[4,8] dot(p, v), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
    assert_close(&floats(&run(text, &["4x100xf32=1", "100x8xf32=3e38"].map(array))[0]), &[3e38; 32], 1e-5, 0.0);
}

#[test]
fn a_scatter_drops_all_of_a_window_that_lies_partly_outside() {
    let text = |windows| {
        format!(
            "add {{ a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] add(a, b) }}
             ENTRY m {{ x = s32[6] parameter(0)  i = s32[{windows},1] parameter(1)  u = s32[{windows},3] parameter(2)
               y = s32[6] scatter(x, i, u), update_window_dims={{1}}, inserted_window_dims={{}},
                 scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add }}"
        )
    };
    assert_gives(&text(1), &["6xs32=0", "1x1xs32=4", "1x3xs32=1"], &["6xs32=0"]);
    let (arguments, result) = (["6xs32=0", "3x1xs32=-1,3,4", "3x3xs32=1"], "6xs32=0,0,0,1,1,1");
    assert_gives(&text(3), &arguments, &[result]);
    let mut folded = Options::native();
    ["x", "i", "u"].into_iter().zip(arguments).for_each(|(name, value)| folded.weights.insert(name, array(value)));
    assert_eq!(run_with(&folded, &text(3), &[]), [array(result)]);
}

#[test]
fn a_scatter_drops_a_window_that_passes_a_bounded_size() {
    let text = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] add(a, b) }
        ENTRY m { x = s32[6] parameter(0)  n = s32[] parameter(1)  i = s32[2,1] parameter(2)  u = s32[2,2] parameter(3)
          b = s32[<=6] set-dimension-size(x, n), dimensions={0}  zero = s32[] constant(0)
          y = s32[<=6] scatter(b, i, u), update_window_dims={1}, inserted_window_dims={},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
          sum = s32[] reduce(y, zero), dimensions={0}, to_apply=add }";
    assert_gives(text, &["6xs32=0", "s32=4", "2x1xs32=2,3", "2x2xs32=1,1,10,10"], &["s32=2"]);
}

#[test]
fn only_the_low_bits_of_a_sub_byte_argument_count() {
    let text = "x = u4[2] parameter(0)  wide = s32[2] convert(x)  t = (s32[2], u4[2]) tuple(wide, x)";
    let dirty = Array::from_bytes(ElementType::U4, &[2], vec![0xF3, 0x1F]).unwrap();
    let (wanted, mut bound) = (["2xs32=3,15", "2xu4=3,15"].map(array), Options::native());
    assert_eq!(run(text, std::slice::from_ref(&dirty)), wanted);
    bound.weights.insert("x", dirty);
    assert_eq!(run_with(&bound, text, &[]), wanted);
}

#[test]
fn a_long_row_of_halves_is_sorted() {
    for half in ["f16", "bf16"] {
        let text = format!(
            "less {{ a = {half}[] parameter(0)  b = {half}[] parameter(1)  c = pred[] compare(a, b), direction=LT, type=TOTALORDER }}
             ENTRY m {{ x = f32[1024] parameter(0)  h = {half}[1024] convert(x)
               s = {half}[1024] sort(h), dimensions={{0}}, to_apply=less  y = f32[1024] convert(s) }}"
        );
        let mut values: Vec<f32> = (0..1024).map(|i| (i * 37 % 255 - 127) as f32).collect();
        let sorted = run(&text, &[Array::new(&[1024], &values).unwrap()]);
        values.sort_by(f32::total_cmp);
        assert_eq!(sorted[0].to_vec::<f32>().unwrap(), values);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_oldest_cpu_compares_and_converts_unaligned_vectors() {
    let mut options = Options::default();
    options.cpu = Some("x86-64-v2".to_owned());
    for ty in ["f32", "f64"] {
        let text = format!(
            "x = {ty}[101] parameter(0)  y = {ty}[101] parameter(1)  z = {ty}[101] parameter(2)
             a = {ty}[100] slice(x), slice={{[1:101]}}  b = {ty}[100] slice(y), slice={{[1:101]}}
             c = {ty}[100] slice(z), slice={{[1:101]}}  less = pred[100] compare(a, b), direction=LT  n = s32[100] convert(c)
             t = (pred[100], s32[100]) tuple(less, n)"
        );
        let arguments = [1, 2, 3].map(|value| array(&format!("101x{ty}={value}")));
        assert_eq!(run_with(&options, &text, &arguments), ["100xpred=1", "100xs32=3"].map(array));
    }
}

#[test]
fn large_weights_lie_beyond_the_code_and_its_data_on_x86_64() {
    let text =
        "w = f32[300000] parameter(0)  i = s32[] parameter(1)  y = f32[1] dynamic-slice(w, i), dynamic_slice_sizes={1}";
    let mut options = Options::default();
    options.target = Some("x86_64-unknown-linux-gnu".to_owned());
    options.weights.insert("w", Array::new(&[300_000], &(0..300_000).map(|i| i as f32).collect::<Vec<_>>()).unwrap());
    let object = program(text).compile(&options).unwrap().object().unwrap();
    assert!(object.windows(16).any(|name| name == b".lrodata.weights"));
}
