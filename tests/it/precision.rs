//! The precision options.

use hlolift::{ElementType, Options};

use crate::{array, program, run, run_with};

#[test]
fn excess_precision_drops_only_the_implicit_roundings() {
    let text = "a = bf16[] parameter(0)  b = bf16[] parameter(1)  c = f32[] parameter(2)
        s = bf16[] add(a, b)  d = bf16[] subtract(s, b)
        narrow = bf16[] convert(c)  wide = f32[] convert(narrow)
        ROOT t = (bf16[], f32[]) tuple(d, wide)";
    let (arguments, mut options) = (["bf16=1", "bf16=512", "f32=257"].map(array), Options::native());
    assert_eq!(run(text, &arguments), ["bf16=0", "f32=256"].map(array));
    options.excess_precision = true;
    assert_eq!(run_with(&options, text, &arguments), ["bf16=1", "f32=256"].map(array));
}

#[test]
fn one_type_is_computed_as_another_behind_the_same_interface() {
    let text = "a = f64[] parameter(0)  z = c128[] parameter(1)  one = f64[] constant(1)
        s = f64[] add(a, one)  bits = u64[] bitcast-convert(s)  n = c128[] negate(z)
        ROOT t = (f64[], u64[], c128[]) tuple(s, bits, n)";
    let mut options = Options::native();
    options.conversions.push((ElementType::F64, ElementType::F32));
    let results = run_with(&options, text, &["f64=1e-9", "c128=(16777217,2)"].map(array));
    assert_eq!(results, ["f64=1", "u64=0x3FF0000000000000", "c128=(-16777216,-2)"].map(array));
}

#[test]
fn only_the_chosen_operations_round() {
    let text =
        "a = f32[] parameter(0)  s = f32[] add(a, a)  p = f32[] multiply(a, a)  ROOT t = (f32[], f32[]) tuple(s, p)";
    let mut options = Options::native();
    options.roundings.push("e5m2:add".parse().unwrap());
    assert_eq!(run_with(&options, text, &[array("f32=9")]), ["f32=16", "f32=81"].map(array));
    assert!("e5m2:plus".parse::<hlolift::Rounding>().is_err() && "e0m2".parse::<hlolift::Rounding>().is_err());
}

#[test]
fn weights_are_stored_narrow() {
    let text = "x = f32[1,128] parameter(0)  w = f32[128,128] parameter(1)
        ROOT y = f32[1,128] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let weights: Vec<f32> =
        (0..128 * 128).map(|i| if i % 128 == 0 { 257.0 } else { (i / 128 + i % 128) as f32 }).collect();
    let mut options = Options::native();
    options.weights.insert("w", hlolift::Array::new(&[128, 128], &weights).unwrap());
    options.store_as = Some(ElementType::Bf16);
    assert_eq!(
        run_with(&options, text, &[array("1x128xf32=1")])[0].to_vec::<f32>().unwrap()[..2],
        [128.0 * 256.0, 128.0 * 129.0 / 2.0]
    );
    assert!(program(text).compile(&options).unwrap().object().unwrap().len() < 128 * 128 * 3);
}
