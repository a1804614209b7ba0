//! End-to-end tests, through the public face alone.

mod arrays;
mod bounded;
mod build_script;
mod by_hand;
mod bytecode;
mod calling_out;
#[cfg(feature = "cli")]
mod command;
mod devices;
mod dot_algorithms;
mod errors;
mod exactness;
mod factorisations;
mod fourier;
#[cfg(all(feature = "cli", unix))]
mod from_c;
mod in_process;
mod language;
mod layers;
#[cfg(all(feature = "cli", unix))]
mod libraries;
mod linear_algebra;
mod long_sums;
mod manual;
mod numbers;
#[cfg(all(feature = "cli", unix))]
mod outputs;
mod platforms;
mod precision;
mod printing;
mod profiles;
#[cfg(all(feature = "cli", feature = "mpi"))]
mod ranks;
mod shapes;
mod shardings;
mod sizes;
mod stack;
mod state;
mod weights;

use std::path::{Path, PathBuf};
use std::process::Command;

use hlolift::{Array, Options, Program};

/// What the example gives for the rows 1, 2, 3 and 4, 5, 6, according to JAX.
const PROBABILITIES: [f32; 4] = [0.317_492_5, 0.682_507_46, 0.625_282_94, 0.374_717_03];

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name)
}

fn test_program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/programs").join(name)
}

/// What `exchange.c` and `exchange.rs` print: three whole trips, and then a call whose second trip fails.
const EXCHANGED: &str = "send 5: 0\nf32[2]: 2 24\nsend 5: 1\nf32[2]: 6 68\nsend 5: 2\nf32[2]: 16 156\nresult 16 156\n\
    send 5: 0\nf32[2]: 120 20\nsend 5: 1\nstatus 7\n";

/// What `rows.c` and `rows.rs` print.
const PICKED: &str = "1 of 1: 6 320\n2 of 2: 15 650\n3 of 4: 24 980\n";

/// The standard output of a command that must succeed.
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A whole program, or just the instructions of an HLO entry.
fn program(text: &str) -> Program {
    let is_whole = text.contains("ENTRY") || text.contains("func.func");
    Program::from_text(if is_whole { text.to_owned() } else { format!("ENTRY main {{\n{text}\n}}") })
}

fn array(text: &str) -> Array {
    text.parse().unwrap()
}

fn doubles(array: &Array) -> Vec<f64> {
    array.bytes().as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect()
}

fn floats(array: &Array) -> Vec<f64> {
    array.to_vec::<f32>().unwrap().into_iter().map(f64::from).collect()
}

fn run_with(options: &Options, text: &str, arguments: &[Array]) -> Vec<Array> {
    program(text).compile(options).unwrap().load().unwrap().instance(1).unwrap().run(arguments).unwrap()
}

fn run(text: &str, arguments: &[Array]) -> Vec<Array> {
    run_with(&Options::native(), text, arguments)
}

/// Asserts the bits of a program's results, also after it is printed as HLO and read back.
#[track_caller]
fn assert_gives(text: &str, arguments: &[&str], results: &[&str]) {
    let [arguments, results] =
        [arguments, results].map(|texts| texts.iter().map(|text| array(text)).collect::<Vec<_>>());
    assert_eq!(run(text, &arguments), results);
    let printed = program(text).import(&Options::native()).unwrap().to_hlo();
    assert_eq!(run(&printed, &arguments), results, "after printing as\n{printed}");
}

#[track_caller]
fn assert_close(got: &[f64], wanted: &[f64], relative: f64, absolute: f64) {
    assert_eq!(got.len(), wanted.len());
    for (i, (a, b)) in got.iter().zip(wanted).enumerate() {
        assert!(
            a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= absolute + relative * b.abs(),
            "element {i} is {a:e}, not {b:e}"
        );
    }
}

#[track_caller]
fn assert_probabilities(got: &[f32]) {
    assert_close(&got.iter().map(|&x| x.into()).collect::<Vec<_>>(), &PROBABILITIES.map(f64::from), 1e-5, 0.0);
}
