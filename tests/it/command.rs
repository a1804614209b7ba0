//! `aot-compile` itself: its commands and its exit statuses.

use std::process::Command;

use crate::{example, output_of};

const X: [&str; 2] = ["--input", "2x3xf32=1,2,3,4,5,6"];

fn aot_compile(command: &[&str], options: &[&str]) -> Command {
    let mut line = Command::new(env!("CARGO_BIN_EXE_aot-compile"));
    line.args(command).arg(example("classify.mlir")).args(options);
    line
}

fn status(command: &mut Command) -> Option<i32> {
    command.output().unwrap().status.code()
}

#[test]
fn run_prints_saves_and_compares() {
    assert!(output_of(&mut aot_compile(&["run"], &X)).starts_with("arr_0: f32[2,2]\n[["));
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("results.npz");
    assert_eq!(output_of(aot_compile(&["run"], &X).arg("-o").arg(&saved)), "");
    assert_eq!(status(aot_compile(&["run", "-O0"], &X).arg("--expect").arg(&saved)), Some(0));
    assert_eq!(status(aot_compile(&["run"], &["--input", "2x3xf32=1"]).arg("--expect").arg(&saved)), Some(1));
}

#[test]
fn the_status_says_whose_fault_it_is_and_output_survives() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("earlier");
    std::fs::write(&output, "earlier").unwrap();
    let cases: [(&[&str], &[&str], i32); 6] = [
        (&["run"], &[], 1),
        (&[], &["--donate", "y"], 1),
        (&[], &["--cpu", "abacus"], 2),
        (&[], &["--name", "int"], 2),
        (&[], &["--disable-pass", "lower"], 2),
        (&["opt"], &["--passes", "polish"], 2),
    ];
    for (command, options, wanted) in cases {
        assert_eq!(status(aot_compile(command, options).arg("-o").arg(&output)), Some(wanted), "{options:?}");
        assert_eq!(std::fs::read(&output).unwrap(), b"earlier");
    }
}

#[test]
fn the_tools_show_the_program() {
    assert!(output_of(&mut aot_compile(&["opt"], &["--passes", "none"])).contains(" tanh("));
    assert!(output_of(&mut aot_compile(&["graph"], &["--passes", "all"])).contains("subgraph cluster_"));
    assert!(output_of(&mut aot_compile(&["explain"], &[])).contains("argument arr_0 (`x`): f32[2,3]"));
    assert!(output_of(&mut aot_compile(&["bench"], &["--seconds", "0", "--profile"])).contains("GFLOP/s"));
    let explained: serde_json::Value =
        serde_json::from_str(&output_of(&mut aot_compile(&["explain"], &["--json"]))).unwrap();
    assert!(explained["arena_bytes"].is_u64() && explained["kernels"].is_array());

    let folder = tempfile::tempdir().unwrap();
    output_of(aot_compile(&["run"], &X).arg("--dump").arg(folder.path()));
    for file in ["00-import.hlo", "code.clif", "code.s"] {
        assert!(folder.path().join(file).metadata().unwrap().len() > 0, "{file}");
    }
}
