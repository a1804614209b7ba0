//! The `build.rs` helper. The crates are built with rustc itself, as cargo would build the compiler over again.

use std::path::Path;
use std::process::Command;

use hlolift::Options;
use hlolift::build::Build;

use crate::{example, output_of};

fn rustc(source: &Path, folder: &Path) -> Command {
    let mut command = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    command
        .arg(source)
        .args(["--edition", "2024", "-D", "warnings", "--out-dir"])
        .arg(folder)
        .arg("-L")
        .arg(folder)
        .env("OUT_DIR", folder);
    command
}

#[test]
fn the_example_crate_calls_its_model() {
    let folder = tempfile::tempdir().unwrap();
    Build::new(example("classify.mlir")).options(Options::native()).out_dir(folder.path()).try_compile().unwrap();
    output_of(
        rustc(&example("build-script/src/main.rs"), folder.path())
            .args(["-l", "static:+verbatim=libhlolift_classify.a"]),
    );
    assert_eq!(output_of(&mut Command::new(folder.path().join("main"))), "[[0.3175, 0.6825], [0.6253, 0.3747]]\n");
}

#[test]
fn any_names_make_a_module_that_needs_only_core() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["self", "3", "a.b", "a_b", "A b", r#"\22 } fn x() {\0A"#];
    let parameters: Vec<_> =
        names.iter().enumerate().map(|(i, name)| format!("%p{i}: tensor<2x1xcomplex<f32>> loc(\"{name}\")")).collect();
    std::fs::write(folder.path().join("odd.mlir"), format!("func.func @main({}) {{ return }}", parameters.join(", ")))
        .unwrap();
    Build::new(folder.path().join("odd.mlir")).no_std(true).out_dir(folder.path()).try_compile().unwrap();
    let source = "#![no_std]\ninclude!(\"odd.rs\");\npub fn first(a: Arguments) -> [[[f32; 2]; 1]; 2] { *a.self_ }";
    std::fs::write(folder.path().join("lib.rs"), source).unwrap();
    output_of(rustc(&folder.path().join("lib.rs"), folder.path()).args(["--crate-type", "lib", "--emit", "metadata"]));
}
