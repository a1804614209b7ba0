//! Bad programs get a message that names the place and the cause.

use hlolift::{Error, ErrorKind, Options, Program};

use crate::{example, program};

fn refusal(program: Program) -> Error {
    program.import(&Options::native()).err().expect("the program is refused")
}

#[test]
fn a_fault_shows_its_line_with_a_caret() {
    let error = refusal(program("x = f32[2] parameter(0)\n  y = f32[3] negate(x)"));
    let wanted = "the operation gives f32[2], but the text declares f32[3]\n --> model:3:14\n  |\n3 |   y = f32[3] negate(x)\n  |              ^";
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Invalid, wanted));
}

#[test]
fn unsupported_operations_are_listed_together() {
    let error = refusal(program(
        "func.func @main(%x: tensor<f32>) -> tensor<f32> {
           %a = tf.Quux %x : tensor<f32>
           %b = stablehlo.custom_call @mine(%a) : (tensor<f32>) -> tensor<f32>
           %c = \"stablehlo.frobnicate\"(%b) : (tensor<f32>) -> tensor<f32>
           return %c : tensor<f32> }",
    ));
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(["tf.Quux", "`mine`", "frobnicate"].iter().all(|name| error.to_string().contains(name)), "{error}");
}

#[test]
fn only_a_target_that_could_be_the_users_suggests_declaring_it() {
    for (target, advice) in [
        ("my_kernel", "--extern my_kernel"),
        ("cusolver_getrf_ffi", "export the program for the CPU"),
        ("__gpu$xla.gpu.triton", "export the program for the CPU"),
        ("lapack_sgetrf", "a current version"),
        ("some.name", "is not supported\n"),
    ] {
        let error = refusal(program(&format!("y = f32[] custom-call(), custom_call_target={target:?}"))).to_string();
        assert!(error.contains(advice) && error.contains("--extern") == (target == "my_kernel"), "{error}");
    }
}

#[test]
fn each_kind_of_fault_is_named() {
    let deep = format!("x = {}f32[]{} parameter(0)", "(".repeat(5000), ")".repeat(5000));
    let chain: String = (1..300)
        .map(|i| format!("f{i} {{ x = f32[] parameter(0)  y = f32[] call(x), to_apply=f{} }}\n", i - 1))
        .collect();
    let chain = format!(
        "f0 {{ x = f32[] parameter(0) }}\n{chain}ENTRY m {{ x = f32[] parameter(0)  y = f32[] call(x), to_apply=f299 }}"
    );
    let cases = [
        ("x = f32[2] constant({...})", "elided"),
        ("x = f32[2] constant({1, 2, 3})", "3 entries"),
        ("x = s8[] constant(300)", "no value of the type s8"),
        ("x = f32[] parameter(1)", "the next in order is 0"),
        ("x = f32[] parameter(0)  x = f32[] negate(x)", "defined twice"),
        ("x = f32[4294967296,4294967296] iota(), iota_dimension=0", "too large"),
        ("ENTRY m { x = f32[] parameter(0)  y = f32[] call(x), to_apply=m }", "recursive"),
        ("HloModule m, num_partitions=9999 ENTRY m { x = u32[] partition-id() }", "4096 devices"),
        ("func.func @main(%x: tensor<2x!quant.uniform<i8:f32, 0.5>>) { return }", "quantised"),
        ("func.func @main(%x: tensor<2xf32, #sparse_tensor.encoding<{}>>) { return }", "sparse"),
        ("func.func @main(%x: tensor<?xf32>) { return }", "--shape arr_0="),
        ("func.func @main(%x: tensor<=2xf32>) { return }", "element type"),
        (&deep, "nest"),
        (&chain, "nest"),
    ];
    for (text, word) in cases {
        let error = refusal(program(text));
        assert!(error.to_string().contains(word) && error.kind() != ErrorKind::Internal, "no `{word}` in: {error}");
    }
}

#[test]
fn other_files_are_told_apart() {
    for (bytes, word) in
        [(&b"ML\xefR\x0d"[..], "bytecode"), (b"\x0a\x01m\x12\x04main", "protobuf"), (b"\xff\xfeH\0", "UTF-8")]
    {
        let message = Program::from_reader(bytes, "file").err().unwrap().to_string();
        assert!(message.contains(word) && message.contains("as_text()"), "{message}");
    }
}

#[test]
fn damaged_text_never_trips_the_compiler() {
    let mlir = std::fs::read_to_string(example("classify.mlir")).unwrap();
    let hlo = program(&mlir).import(&Options::native()).unwrap().to_hlo();
    for text in [mlir, hlo] {
        for at in (0..text.len()).step_by(3) {
            let replacement = ["", "0", "9", "-", ",", "{", ">", "%", "\"", "é", "("][at % 11];
            for damaged in [text[..at].to_owned(), [&text[..at], replacement, &text[at + 1..]].concat()] {
                let kind = Program::from_text(&damaged).import(&Options::native()).err().map(|error| error.kind());
                assert_ne!(kind, Some(ErrorKind::Internal), "{damaged}");
            }
        }
    }
}

#[test]
fn an_array_at_the_limit_compiles_or_is_refused_for_what_it_grows_to() {
    let copied = "x = s64[17592186044416] parameter(0)";
    assert!(program(copied).compile(&Options::default()).is_ok());
    let split = "x = c128[17592186044416] parameter(0)  y = c128[17592186044416] negate(x)";
    let error = program(split).compile(&Options::default()).err().unwrap();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("f64[17592186044416,2]"), "{error}");
}
