//! HLO as people write it: without a header, without shapes, and with instructions inside others.

use hlolift::{ErrorKind, Options, Program};

use crate::{array, assert_gives, program};

const ADD: &str = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = add(a, b) }";

#[test]
fn a_module_a_computation_or_an_instruction_is_a_program() {
    for text in [
        "HloModule m: main { a = s32[2] parameter(0)  b = s32[2] parameter(1)  c = s32[2] subtract(a, b) }",
        "%func.1 (a: s32[2], b: s32[2]) -> s32[2] { a = s32[2] parameter(0)  b = s32[2] parameter(1)  c = subtract(a, b) }",
        "unused { x = s32[] parameter(0) }  last { ROOT c = subtract(s32[2] parameter(0), s32[2] parameter(1)) }",
        "a = s32[2] parameter(0)  b = s32[2] parameter(1)  ROOT c = subtract(a, b)  d = negate(c)",
        "ROOT %c = s32[2]{0} subtract(s32[2]{0} %z, s32[2]{0} %y)",
        "// Both operands are parameters.\ns32[2] subtract(s32[2], s32[2])",
    ] {
        let function = Program::from_text(text).compile(&Options::native()).expect(text).load().unwrap();
        let results = function.instance(1).unwrap().run(&["2xs32=5,7", "2xs32=1,2"].map(array)).unwrap();
        assert_eq!(results, [array("2xs32=4,5")], "{text}");
    }
}

#[test]
fn shapes_are_inferred() {
    let text = format!(
        "{ADD}
        more {{ t = (s32[], s32[2]) parameter(0)  c = compare(t#0, s32[] constant(3)), direction=LT }}
        step {{ t = (s32[], s32[2]) parameter(0)  r = tuple(add(t#0, s32[] constant(1)), add(t#1, t#1)) }}
        ENTRY m {{
          x = s32[2,3] parameter(0)  zero = s32[] constant(0)
          sums = reduce(x, zero), dimensions={{1}}, to_apply=add
          loop = while(tuple(zero, sums)), condition=more, body=step
          doubled = get-tuple-element(loop), index=1
          turned = transpose(x), dimensions={{1,0}}
          product = dot(s8[2,3] convert(x), turned), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
          top = topk(sums), k=1
          called = call(zero, s32[] constant(4)), to_apply=add
          ROOT all = tuple(doubled, product, top, tuple(called, after-all()))
        }}"
    );
    let results = ["2xs32=48,120", "2x2xs32=14,32,32,77", "1xs32=15", "1xs32=1", "s32=4"];
    assert_gives(&text, &["2x3xs32=1,2,3,4,5,6"], &results);
}

#[test]
fn an_inferred_shape_keeps_bounds_and_layouts() {
    let bounded = format!(
        "{ADD} ENTRY m {{ x = s32[4] parameter(0)  y = set-dimension-size(x, s32[] parameter(1)), dimensions={{0}}
           s = reduce(multiply(y, y), s32[] constant(0)), dimensions={{0}}, to_apply=add }}"
    );
    assert_gives(&bounded, &["4xs32=1,2,3,4", "s32=2"], &["s32=5"]);
    let laid_out = "x = s32[2,2] parameter(0)  t = transpose(x), dimensions={1,0}  b = s32[4] bitcast(negate(t))";
    assert_gives(laid_out, &["2x2xs32=1,2,3,4"], &["4xs32=-1,-2,-3,-4"]);
}

#[test]
fn a_computation_may_stand_in_place_of_its_name() {
    let text = "x = s32[2] parameter(0)
        s = reduce(x, s32[] constant(1)), dimensions={0}, to_apply={ c = multiply(s32[] parameter(0), s32[] parameter(1)) }
        c = conditional(s32[] constant(1), s, s), branch_computations={{ p = s32[] parameter(0) }, { n = negate(s32[] parameter(0)) }}";
    assert_gives(text, &["2xs32=5,7"], &["s32=-35"]);
}

#[test]
fn any_operation_has_asynchronous_forms() {
    let text = "x = s32[2] parameter(0)
        a = (s32[2], s32[2], u32[]) copy-start(x)
        b = ((s32[2]), f32[2], s32[]) convert-start(s32[2] copy-done(a))
        c = ((s32[2]), f32[2], s32[]) convert-update(b)
        d = f32[2] convert-done(c)";
    assert_gives(text, &["2xs32=5,7"], &["2xf32=5,7"]);
}

#[test]
fn constants_may_be_untidy() {
    let text = "t = tuple(s32[3] constant({1 2 3}), s32[2,2] constant(0), s32[1] constant(7))";
    assert_gives(text, &[], &["3xs32=1,2,3", "2x2xs32=0", "1xs32=7"]);
}

#[test]
fn what_cannot_be_made_out_is_refused() {
    let deep = format!("x = f32[] parameter(0)  y = {}x{}", "negate(".repeat(5000), ")".repeat(5000));
    let doubling: String = (1..60).map(|i| format!("t{i} = tuple(t{0}, t{0})\n", i - 1)).collect();
    let wrapping: String = (1..300).map(|i| format!("t{i} = tuple(t{})\n", i - 1)).collect();
    let [doubling, wrapping] = [doubling, wrapping].map(|lines| format!("t0 = f32[] parameter(0)\n{lines}"));
    for (text, words) in [
        ("x = parameter(0)", "needs a shape"),
        ("x = constant(1)", "cannot be inferred"),
        ("x = f32[] parameter(0)  y = convert(x)", "cannot be inferred"),
        ("x = f32[] parameter(0)  y = add(x, f32[2] broadcast(x))", "f32[] and f32[2]"),
        ("x = f32[] parameter(0)  y = f32[] copy-start(x)", "a start gives a tuple"),
        ("x = f32[2] constant(5)", "`broadcast` a scalar"),
        (&deep, "nest more than"),
        (&doubling, "a tuple without a shape"),
        (&wrapping, "a tuple without a shape"),
    ] {
        let error = program(text).import(&Options::native()).err().expect(words);
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "no `{words}` in: {error}");
    }
    let error = Program::from_text("import jax\nx = 3").import(&Options::native()).err().unwrap();
    assert!(error.to_string().contains("neither HLO"), "{error}");
}
