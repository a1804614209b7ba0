//! Portable artifacts and files of `jax.export`.
//!
//! `tools/write_bytecode_fixtures.py` has jaxlib write the binary files in `programs/bytecode`, each from the text of
//! the same name. Files that no writer would make are put together here.

use hlolift::{Array, Error, ErrorKind, Handlers, Options, Program};

use crate::devices::{run_split, split};
use crate::{array, run, test_program};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(test_program("bytecode").join(name)).unwrap()
}

fn read(bytes: &[u8]) -> Program {
    Program::from_reader(bytes, "file").unwrap()
}

fn results(program: &Program, options: &Options, arguments: &[Array]) -> Vec<Array> {
    program.compile(options).unwrap().load().unwrap().instance(1).unwrap().run(arguments).unwrap()
}

fn outcome(bytes: &[u8]) -> Option<Error> {
    Program::from_reader(bytes, "file").and_then(|program| program.import(&split())).err()
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, words: &[&str]) {
    let error = outcome(bytes).expect("the file is refused");
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// With the first `from` in it changed.
fn patched(name: &str, from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut bytes = fixture(name);
    let start = bytes.windows(from.len()).position(|window| window == from).unwrap();
    bytes[start..start + from.len()].copy_from_slice(to);
    bytes
}

#[test]
fn every_version_gives_what_its_text_gives() {
    let arguments = [array("2x4xf32=1,-2,3,0,-0,6,5,8"), array("s32=3")];
    let wanted = run(include_str!("programs/bytecode/attributes.mlir"), &arguments);
    assert_eq!(wanted[6..8], [array("10xpred=0,1,1,0,0,1,1,1,1,0"), array("3xs32=-8,7,-1")]);
    for version in ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.25.3"] {
        let program = read(&fixture(&format!("attributes-{version}.mlirbc")));
        assert_eq!(results(&program, &Options::native(), &arguments), wanted, "{version}");
    }
}

#[test]
fn shardings_and_recent_attributes_give_what_their_text_gives() {
    let (text, arguments) = (include_str!("programs/bytecode/recent.mlir"), [array("4xf32=257,2,3,4")]);
    let compiled = read(&fixture("recent-1.25.3.mlirbc")).compile(&split()).unwrap();
    let got = compiled.load().unwrap().run_on_devices(1, |_| Handlers::new(), &arguments).unwrap();
    assert_eq!(got, run_split(text, &arguments).unwrap());
    assert_eq!(got, ["f32=65565", "4xf32=257,5,14,35", "4xu32=3,1,2,0", "4xu32=4,4,2,2"].map(array));
}

#[test]
fn names_and_python_lines_survive() {
    for name in ["attributes-0.9.0.mlirbc", "attributes-1.25.3.mlirbc"] {
        let graph = read(&fixture(name)).import(&Options::native()).unwrap();
        let names: Vec<_> = graph.signature().parameters.into_iter().map(|parameter| parameter.name.unwrap()).collect();
        assert_eq!(names, ["params['größe']", "n"]);
    }
    let explanation = read(&fixture("scaled.exported")).compile(&with_rows(100)).unwrap().explain();
    assert!(explanation.contains("write_bytecode_fixtures.py:22") && !explanation.contains("lines:"), "{explanation}");
}

fn with_rows(count: usize) -> Options {
    let mut options = Options::native();
    options.shapes.push(("rows".to_owned(), vec![count, 2]));
    options
}

#[test]
fn a_serialised_export_runs_with_its_symbolic_shapes() {
    let arguments = [array("2xf32=10,100"), array("3x2xf32=1,2,3,4,5,6")];
    let got = results(&read(&fixture("scaled.exported")), &with_rows(3), &arguments);
    assert_eq!(got, [array("3x2xf32=13,203,33,403,53,603")]);
}

#[test]
fn what_is_too_new_is_refused_by_name() {
    let changed = |from: &[u8], to: &[u8]| patched("attributes-1.25.3.mlirbc", from, to);
    assert_refused(&changed(b"v1.25.3", b"v1.26.0"), ErrorKind::Unsupported, &["StableHLO 1.26.0", "1.25"]);
    assert!(outcome(&changed(b"v1.25.3", b"v1.25.9")).is_none());
    assert_refused(&changed(b"R\x0d", b"R\x0f"), ErrorKind::Unsupported, &["version 7 of MLIR's bytecode"]);
    assert_refused(&changed(b"pad_v1", b"pad_v2"), ErrorKind::Unsupported, &["`vhlo.pad_v2`", "file, at byte"]);
    assert_refused(&changed(b"vhlo\0", b"mhlo\0"), ErrorKind::Unsupported, &["`mhlo.func_v1`", "portable"]);
    assert_refused(&module_with(&[numbers(&[99])], 0), ErrorKind::Unsupported, &["attribute 99", "`builtin`"]);

    let mut export = fixture("scaled.exported");
    let table = usize::from(export[0]);
    let first_field = export[table - usize::from(export[table]) + 4];
    export[table + usize::from(first_field)] = 14;
    assert_refused(&export, ErrorKind::Unsupported, &["version 14 of `jax.export`'s serialisation"]);
}

#[test]
fn an_old_lapack_call_is_refused_with_advice_and_its_place() {
    let words = ["`lapack_spotrf`", "export the program again", "`stablehlo.custom_call` from solver.py:7"];
    assert_refused(&fixture("old_lapack-0.9.0.mlirbc"), ErrorKind::Unsupported, &words);
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for name in ["attributes-0.9.0.mlirbc", "recent-1.25.3.mlirbc"] {
        let bytes = fixture(name);
        (4..bytes.len()).for_each(|end| assert_refused(&bytes[..end], ErrorKind::Invalid, &["cut short", "at byte"]));
    }
    let bytes = fixture("scaled.exported");
    (4..bytes.len() / 2).for_each(|end| assert_refused(&bytes[..end], ErrorKind::Invalid, &["jax.export"]));
}

#[test]
fn a_damaged_byte_never_trips_the_compiler() {
    for name in ["attributes-0.12.0.mlirbc", "attributes-1.25.3.mlirbc", "recent-1.25.3.mlirbc", "scaled.exported"] {
        let bytes = fixture(name);
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] = [0, 0xFF, bytes[at] ^ 2, bytes[at] ^ 4, 1][at % 5];
            assert_ne!(outcome(&damaged).map(|error| error.kind()), Some(ErrorKind::Internal), "{name} at {at}");
        }
    }
}

#[test]
fn a_file_that_lies_is_refused_within_the_limits() {
    let huge_list = numbers(&[ARRAY, 1 << 60]);
    assert_refused(&module_with(&[huge_list], 0), ErrorKind::Invalid, &["claims 1152921504606846976 entries"]);
    let cycle = numbers(&[ARRAY, 1, FIRST_GIVEN]);
    assert_refused(&module_with(&[cycle], 0), ErrorKind::Invalid, &["cycle"]);
    let stray = numbers(&[ARRAY, 1, 77]);
    assert_refused(&module_with(&[stray], 0), ErrorKind::Invalid, &["attribute 77, but there are only 4"]);
    let mut doubling: Vec<_> = (1..=60).map(|i| numbers(&[ARRAY, 2, FIRST_GIVEN + i, FIRST_GIVEN + i])).collect();
    doubling.push(numbers(&[ARRAY, 0]));
    assert_refused(&module_with(&doubling, 0), ErrorKind::Invalid, &["too large", "64 MiB"]);
    assert_refused(&module_with(&[numbers(&[ARRAY, 0])], 100_000), ErrorKind::Invalid, &["nest more than 200"]);
}

/// The code of a list among MLIR's own attributes.
const ARRAY: u64 = 0;
/// The number of the first attribute that `module_with` is given.
const FIRST_GIVEN: u64 = 3;

/// Each in the longest form, of nine bytes.
fn numbers(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| [0].into_iter().chain(value.to_le_bytes())).collect()
}

/// A module in version 0 of the format. It has the first of `given` for an attribute, and `depth` modules inside it.
fn module_with(given: &[Vec<u8>], depth: usize) -> Vec<u8> {
    let (unknown_location, name, dictionary) = (numbers(&[15]), numbers(&[2, 2]), numbers(&[1, 1, 1, FIRST_GIVEN]));
    let attributes = [&[unknown_location, name, dictionary], given].concat();
    let count = attributes.len() as u64;
    let sizes: Vec<_> = attributes.iter().map(|bytes| 2 * bytes.len() as u64 + 1).collect();
    // A block of one operation, with attributes and a region of one block.
    let module = [numbers(&[2, 0]), vec![0x11], numbers(&[0, 2, 2, 1, 0])].concat();
    let sections = [
        [numbers(&[3, 2, 7, 8]), b"builtin\0module\0a\0".to_vec()].concat(),
        numbers(&[1, 0, 0, 1, 1]),
        attributes.concat(),
        [numbers(&[count, 0, 0, count]), numbers(&sizes)].concat(),
        [module.repeat(depth + 1), numbers(&[0])].concat(),
    ];
    let mut file = b"ML\xefR\x01StableHLO_v0.9.0\0".to_vec();
    for (number, contents) in (0..).zip(sections) {
        file.extend([vec![number], numbers(&[contents.len() as u64]), contents].concat());
    }
    file
}

#[cfg(feature = "cli")]
#[test]
fn the_command_takes_it_as_it_takes_text() {
    let printed = |program| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_aot-compile"));
        crate::output_of(command.arg("run").arg(program).args(["--input", "2x3xf32=1,2,3,4,5,6"]))
    };
    assert_eq!(printed(test_program("bytecode/classify-1.25.3.mlirbc")), printed(crate::example("classify.mlir")));
}
