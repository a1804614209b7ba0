//! What the expanders build: special and complex functions, random bits and narrow types.

#![allow(clippy::approx_constant)]

use hlolift::Array;

use crate::{array, assert_close, assert_gives, doubles, run};

/// Each function with arguments and their values, from mpmath.
#[rustfmt::skip]
const REAL: &[(&str, &[(f64, f64)])] = &[
    ("asin", &[(1e-300, 1e-300), (-0.3, -0.3046926540153975), (0.99999, 1.5663241871131188)]),
    ("acos", &[(-1.0, 3.141592653589793), (0.3, 1.2661036727794992), (0.99999, 0.0044721396817777506)]),
    ("atan", &[(1e-09, 1e-09), (-3.0, -1.2490457723982544), (1e+300, 1.5707963267948966)]),
    ("asinh", &[(-1e-20, -1e-20), (2.0, 1.4436354751788103), (1e+308, 709.889355822726)]),
    ("acosh", &[(1.00001, 0.004472132228242651), (7.0, 2.6339157938496336), (1e+308, 709.889355822726)]),
    ("atanh", &[(1e-20, 1e-20), (-0.5, -0.5493061443340549), (0.99999, 6.1030338227611125)]),
    ("sinh", &[(1e-20, 1e-20), (-3.0, -10.017874927409903), (710.0, 1.1169973830808555e+308)]),
    ("cosh", &[(0.1, 1.0050041680558035), (-19.0, 89241150.48159364), (710.0, 1.1169973830808555e+308)]),
    ("erf-inv", &[(1e-20, 8.86226925452758e-21), (-0.3, -0.2724627147267543), (0.999, 2.3267537655135246), (0.9999999999999998, 5.805018683193453)]),
    ("lgamma", &[(1e-20, 46.051701859880914), (0.9999, 5.7729791561193866e-05), (2.0001, 4.2281658112919945e-05), (9.9, 12.57717990421988), (10.1, 13.027526738633236), (-3.3, -0.8243558050174264), (1e+300, 6.897755278982137e+302)]),
    ("digamma", &[(1e-09, -1000000000.5772156), (0.5, -1.9635100260214235), (30.0, 3.384438132685525), (-2.3, 3.3173231575618227)]),
    ("bessel-i1e", &[(1e-20, 5e-21), (-3.0, -0.19682671329730086), (19.9, 0.0877171021317061), (20.1, 0.08729685184320159), (1000000.0, 0.0003989421307980308)]),
];

/// As `REAL`, for two arguments.
#[rustfmt::skip]
const BINARY: &[(&str, [f64; 3])] = &[
    ("zeta", [2.0, 1.0, 1.6449340668482264]),
    ("zeta", [1.5, 0.001, 31625.386966911912]),
    ("zeta", [30.0, 2.5, 1.1529691685630237e-12]),
    ("zeta", [3.0, -2.5, 0.0541020258208637]),
    ("polygamma", [0.0, 3.0, 0.9227843350984671]),
    ("polygamma", [1.0, 0.5, 4.934802200544679]),
    ("polygamma", [4.0, 20.0, -4.140597772639667e-05]),
    ("polygamma", [2.0, -1.25, 123.72136678366236]),
];

/// As `REAL`, with each argument's parts and then the value's.
#[rustfmt::skip]
const COMPLEX: &[(&str, [f64; 4])] = &[
    ("sqrt", [-3.0, 1e-300, 2.8867513459481287e-301, 1.7320508075688772]),
    ("sqrt", [1e+308, 1e+308, 1.09868411346781e+154, 4.5508986056222734e+153]),
    ("rsqrt", [1.0, -2.0, 0.5688644810057831, 0.3515775842541429]),
    ("cbrt", [-1.0, 2.0, 1.0183221951428538, 0.8203632448837139]),
    ("exponential", [709.9, 1.0, 1.092168192007999e+308, 1.7009511788556363e+308]),
    ("exponential-minus-one", [1e-09, 2e-09, 9.999999985e-10, 2.000000002e-09]),
    ("log", [0.6, 0.8, 2.2204460492503132e-17, 0.9272952180016123]),
    ("log", [1e-310, -1e-310, -713.4548052378742, -0.7853981633974483]),
    ("log-plus-one", [-1e-09, 4e-05, -1.9999999953999993e-10, 4.000000001866667e-05]),
    ("logistic", [1.0, 2.0, 1.0214153641721806, 0.4034387060815425]),
    ("sine", [1.0, -2.0, 3.165778513216168, -1.9596010414216058]),
    ("cosine", [1.0, -2.0, 2.0327230070196656, 3.0518977991518]),
    ("tan", [1.0, -2.0, 0.03381282607989669, -1.0147936161466335]),
    ("tanh", [0.5, 2.0, 1.3212865837711918, -0.8508781211449377]),
    ("tanh", [30.0, 1.0, 1.0, 1.5924545408982667e-26]),
    ("sinh", [1.0, -2.0, -0.4890562590412937, -1.4031192506220407]),
    ("cosh", [1.0, -2.0, -0.64214812471552, -1.0686074213827783]),
    ("asin", [0.5, 1e-09, 0.5235987755982989, 1.1547005383792515e-09]),
    ("asin", [-1e+200, 1e+199, -1.4711276743037345, 461.2151409447957]),
    ("acos", [2.0, -1.0, 0.5073563032171445, 1.4693517443681852]),
    ("asinh", [-2.0, 1.0, -1.5285709194809982, 0.42707858639247614]),
    ("acosh", [-2.0, -1.0, 1.4693517443681852, -2.6342363503726487]),
    ("atanh", [1.0, 1e-200, 230.60508288968455, 0.7853981633974483]),
    ("atanh", [1e+20, -3e+20, 1e-21, -1.5707963267948966]),
    ("atan", [0.3, 2.0, 1.474902255801544, 0.5302493029870838]),
];

#[test]
fn random_bits_are_those_of_xla() {
    let cases = [
        ("three_fry", "2xu64=1,18446744073709551615", ["2xu64=1,1", "3x1xu32=277883032,1381858422,3023415290"]),
        ("three_fry", "2xu64=7,0", ["2xu64=7,2", "2xu64=13563526760692328810,5731837475286458671"]),
        ("three_fry", "2xu64=7,0", ["2xu64=7,2", "1x2x2xu8=106,47,185,208"]),
        (
            "philox",
            "2xu64=1,18446744073709551615",
            ["2xu64=1,1", "5xu32=1483621553,651866410,3635972313,3644338380,3878945999"],
        ),
        (
            "philox",
            "3xu64=1,18446744073709551615,4",
            ["3xu64=1,1,5", "3xu64=7626714615795392738,14325274361347377751,16430207295186078110"],
        ),
    ];
    for (algorithm, state, results) in cases {
        let [next, bits] = results.map(|result| array(result).ty().clone());
        let text = format!(
            "s = {next} parameter(0)  ROOT r = ({next}, {bits}) rng-bit-generator(s), algorithm=rng_{algorithm}"
        );
        assert_gives(&text, &[state], &results);
    }
}

/// One operation, on arguments and a result of one type.
fn elementwise(opcode: &str, arguments: &[Array]) -> Array {
    let (ty, names) = (arguments[0].ty(), ["a", "b"][..arguments.len()].join(", "));
    let parameters: String =
        names.split(", ").enumerate().map(|(i, name)| format!("{name} = {ty} parameter({i})\n")).collect();
    run(&format!("{parameters}ROOT r = {ty} {opcode}({names})"), arguments).remove(0)
}

#[test]
fn special_functions_match_a_wider_reference() {
    for (opcode, points) in REAL {
        let (x, wanted): (Vec<f64>, Vec<f64>) = points.iter().copied().unzip();
        assert_close(&doubles(&elementwise(opcode, &[Array::new(&[x.len()], &x).unwrap()])), &wanted, 4e-15, 0.0);
    }
    for &(opcode, [a, b, wanted]) in BINARY {
        assert_close(
            &doubles(&elementwise(opcode, &[a, b].map(|x| Array::new(&[], &[x]).unwrap()))),
            &[wanted],
            2e-14,
            0.0,
        );
    }
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    for (opcode, wanted) in [
        ("lgamma", [infinity, infinity, 0.0, infinity]),
        ("digamma", [nan, -infinity, -0.5772156649015329, infinity]),
        ("erf-inv", [-infinity, 0.0, infinity, nan]),
        ("acosh", [nan, nan, 0.0, infinity]),
    ] {
        assert_close(&doubles(&elementwise(opcode, &[array("4xf64=-1,0,1,inf")])), &wanted, 2e-15, 0.0);
    }
}

#[test]
fn complex_functions_are_accurate_in_each_part() {
    for &(opcode, [x, y, re, im]) in COMPLEX {
        assert_close(&doubles(&elementwise(opcode, &[Array::new(&[], &[[x, y]]).unwrap()])), &[re, im], 2e-15, 0.0);
    }
    // Far past where the magnitude overflows, one part is still finite.
    let single = elementwise("exponential", &[array("2xc64=(190,1e-45),(-1,2)")]);
    let parts: Vec<f64> = single.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
    assert_close(&parts, &[f64::INFINITY, 4.597081547e+37, -0.153091866, 0.334511829], 4e-7, 0.0);
    let quotients =
        elementwise("divide", &[array("3xc128=(1e300,1e300),(1,1),(1,1)"), array("3xc128=(0,1e300),(0,0),(inf,inf)")]);
    assert_close(&doubles(&quotients), &[1.0, -1.0, f64::INFINITY, f64::INFINITY, 0.0, 0.0], 0.0, 0.0);
    assert_close(&doubles(&elementwise("exponential", &[array("c128=(-inf,inf)")])), &[f64::NAN; 2], 0.0, 0.0);
}

#[test]
fn complex_numbers_pass_through_sorts_dots_and_bitcasts() {
    let text = "less { a = c64[] parameter(0)  b = c64[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }
        ENTRY m { z = c64[3] parameter(0)
          s = c64[3] sort(z), dimensions={0}, to_apply=less
          d = c64[] dot(z, z), lhs_contracting_dims={0}, rhs_contracting_dims={0}
          b = u64[] bitcast-convert(d)
          ROOT t = (c64[3], c64[], u64[]) tuple(s, d, b) }";
    assert_gives(
        text,
        &["3xc64=(1,2),(1,-1),(0,3)"],
        &["3xc64=(0,3),(1,-1),(1,2)", "c64=(-12,2)", "u64=0x40000000C1400000"],
    );
}

#[test]
fn narrow_floats_convert_as_their_formats_say() {
    for element in hlolift::ElementType::ALL.iter().filter(|element| element.is_float() && element.bits() <= 16) {
        let (format, count) = (element.float_format().unwrap(), 1u64 << element.bits());
        // Every value, each midpoint, and the doubles on either side of it, where rounding twice would show.
        let around = |code: u64| {
            let middle = f64::midpoint(format.decode(code), format.decode((code + 1) % count));
            [format.decode(code), middle.next_down(), middle, middle.next_up(), format.decode(code) * 1.3]
        };
        let x: Vec<f64> = (0..count).flat_map(around).chain([0.0, 1e300, -1e300, 1e-300]).collect();
        let n = x.len();
        let text = format!(
            "x = f64[{n}] parameter(0)  y = {element}[{n}] convert(x)  b = {element}[{n}] opt-barrier(y)  ROOT z = f64[{n}] convert(b)"
        );
        let wanted: Vec<f64> = x.iter().map(|&x| format.decode(format.encode(x))).collect();
        assert_close(&doubles(&run(&text, &[Array::new(&[n], &x).unwrap()])[0]), &wanted, 0.0, 0.0);
    }
}

#[test]
fn narrow_integers_wrap_shift_and_saturate_at_their_own_width() {
    let (a, b) = (array("3xs4=7,-8,-3"), array("3xs4=1,-1,2"));
    let cases = [
        ("add", "-8,7,-1"),
        ("divide", "7,-8,-1"),
        ("shift-right-logical", "3,0,3"),
        ("shift-right-arithmetic", "3,-1,-1"),
        ("mulhi", "0,0,-1"),
    ];
    for (opcode, wanted) in cases {
        assert_eq!(elementwise(opcode, &[a.clone(), b.clone()]), array(&format!("3xs4={wanted}")), "{opcode}");
    }
    assert_eq!(elementwise("count-leading-zeros", &[b]), array("3xs4=3,0,2"));
    assert_gives("x = f32[3] parameter(0)  ROOT y = s4[3] convert(x)", &["3xf32=100,-100,nan"], &["3xs4=7,-8,0"]);
    assert_gives("x = u8[] parameter(0)  ROOT y = u4[2] bitcast-convert(x)", &["u8=0x9A"], &["2xu4=10,9"]);
    assert_gives("x = u2[4] parameter(0)  ROOT y = u8[] bitcast-convert(x)", &["4xu2=1,0,2,3"], &["u8=0xE1"]);
}

#[test]
fn operations_on_bits() {
    let text = "x = f32[4] parameter(0)  ROOT y = f32[4] reduce-precision(x), exponent_bits=5, mantissa_bits=2";
    assert_gives(text, &["4xf32=9,-65000,1e-6,nan"], &["4xf32=8,-inf,0,nan"]);
    let next = elementwise("next-after", &[array("5xf32=1,0,-1e-45,inf,2"), array("5xf32=2,-1,1,0,2")]);
    assert_eq!(next, array("5xf32=0x3F800001,-1e-45,-0,0x7F7FFFFF,2"));
    assert_eq!(elementwise("next-after", &[array("f8e4m3fnuz=0x81"), array("f8e4m3fnuz=1")]), array("f8e4m3fnuz=0"));
}

#[test]
fn a_half_precision_sum_rounds_once() {
    let text = "add { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = bf16[] add(a, b) }
        ENTRY m { x = bf16[1000] parameter(0)  zero = bf16[] constant(0)  ROOT s = bf16[] reduce(x, zero), dimensions={0}, to_apply=add }";
    assert_gives(text, &["1000xbf16=1"], &["bf16=1000"]);
}

#[test]
fn batch_norm_survives_a_large_mean() {
    let text = "x = f32[4,1] parameter(0)  s = f32[1] constant({2})  o = f32[1] constant({1})
        ROOT n = (f32[4,1], f32[1], f32[1]) batch-norm-training(x, s, o), epsilon=0, feature_index=1";
    assert_gives(text, &["4x1xf32=99999,100001,99999,100001"], &["4x1xf32=-1,3,-1,3", "1xf32=100000", "1xf32=1"]);
}
