//! What is printed after any passes reads back, with the same interface and the same results.

use hlolift::{Array, Arrays, ErrorKind, Handlers, Options, Program, RequestKind};

use crate::{array, program};

/// As `run` calls a program: with arrays that are not padded, a seed, and a record of what it sends out.
fn outcome(program: &Program, arguments: &[&str]) -> Vec<Array> {
    let function = program.compile(&Options::native()).unwrap().load().unwrap();
    let (mut given, mut sent, mut handlers) = (Arrays::default(), Vec::new(), Handlers::new());
    arguments.iter().for_each(|text| given.push(array(text)));
    handlers.on(RequestKind::Outfeed, |request| {
        sent.extend(request.arguments.iter().map(|buffer| Array::try_from(buffer).unwrap()));
        0
    });
    let arguments = function.signature().arrange(&given, 7).unwrap();
    let results = function.instance(1).unwrap().run_with(&mut handlers, &arguments).unwrap();
    drop(handlers);
    [function.signature().trim(&results).unwrap(), sent].concat()
}

#[track_caller]
fn assert_reads_back(text: &str, arguments: &[&str]) {
    let mut graph = program(text).import(&Options::native()).unwrap();
    graph.optimise().unwrap();
    let printed = graph.to_hlo();
    assert_eq!(outcome(&Program::from_text(&printed), arguments), outcome(&program(text), arguments), "{printed}");
}

#[test]
fn linear_algebra() {
    let qr = r#"a = c64[2,2] parameter(0)  r = (c64[2,2], c64[2]) custom-call(a), custom_call_target="Qr""#;
    assert_reads_back(qr, &["2x2xc64=(1,2),(3,4),(5,6),(7,9)"]);
    let eigh = r#"a = f64[2,2,2] parameter(0)
        r = (f64[2,2,2], f64[2,2]) custom-call(a), custom_call_target="Eigh", backend_config="1,1,15,0.000001""#;
    assert_reads_back(eigh, &["2x2x2xf64=2,1,1,2,5,0,0,3"]);
}

#[test]
fn narrow_and_complex_types_at_the_interface_and_in_calls_out() {
    for (ty, values) in [("s4", "-3,2"), ("f6e2m3fn", "-0.125,7.5"), ("f8e5m2", "-0.5,3"), ("c128", "(1,2),(3,-4)")] {
        let text = format!(
            "x = {ty}[2] parameter(0)  y = negate(x)  o = token[] outfeed(y, after-all())  ROOT t = tuple(y, x)"
        );
        assert_reads_back(&text, &[&format!("2x{ty}={values}")]);
    }
}

#[test]
fn bounded_arrays_and_the_seed() {
    let text = "x = f32[<=3,2,<=2] parameter(0)  y = f32[2] parameter(1)  r = reverse(x), dimensions={0}
        n = f32[2] rng(f32[] constant(0), f32[] constant(1)), distribution=rng_uniform  t = tuple(r, add(y, n))";
    assert_reads_back(text, &["2x2x1xf32=1,2,3,4", "2xf32=1,2"]);
}

#[test]
fn a_call_of_the_runtime_must_suit_its_arrays() {
    let call = |target: &str, results: &str, arguments: &str| {
        program(&format!(
            r#"a = f64[2,2] parameter(0)
               r = {results} custom-call(a), custom_call_target="hlolift_{target}", backend_config="{arguments}""#
        ))
    };
    // The third number, the size of the scratch, is not believed.
    let eigen = outcome(&call("syev", "(f64[2,0], f64[2], s32[])", "1,1,0,2,0,0,0"), &["2x2xf64=3,0,0,1"]);
    assert_eq!(eigen[1], array("2xf64=1,3"));
    for (results, arguments) in [
        ("(f64[2,2], s32[])", "1,1,512,3,0,0,0"),
        ("(f64[2,2], s32[])", "1,2,512,2,0,0,0"),
        ("(f64[2,2], s32[])", "3,1,512,2,0,0,0"),
        ("(f64[2,2], s32[])", "4,1,512,2,0,0,0"),
        ("(f64[2,2], s32[])", "1,1,512,0,0,0,0"),
        ("(f64[2,2], s32[])", "1,1,512,9223372036854775810,0,0,0"),
        ("(f64[2,2], s32[])", "1,1,512,2"),
        ("(u8[32], s32[])", "1,1,512,2,0,0,0"),
        ("f64[2,2]", "1,1,512,2,0,0,0"),
    ] {
        let error = call("potrf", results, arguments).import(&Options::native()).err().expect(arguments);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
}
