//! The `build.rs` helper. It runs here, and not in a build script, for which cargo would build the compiler over again.

use std::path::{Path, PathBuf};
use std::process::Command;

use hlolift::build::Build;
use hlolift::{Array, Options};

use crate::{EXCHANGED, PICKED, example, output_of, test_program};

pub fn rustc(source: &Path, folder: &Path) -> Command {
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

/// The option that links the one library in a folder, as cargo would pass it.
pub fn link(folder: &Path) -> String {
    let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let [library] = &names.filter(|name| name.ends_with(".a")).collect::<Vec<_>>()[..] else {
        panic!("not one library")
    };
    format!("-lstatic:+verbatim={library}")
}

#[test]
fn the_example_crate_calls_its_model() {
    assert_example_crate_runs(&example("classify.mlir"));
}

#[test]
fn the_model_may_be_bytecode() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("classify.mlirbc");
    std::fs::copy(test_program("bytecode/classify-1.25.3.mlirbc"), &path).unwrap();
    assert_example_crate_runs(&path);
}

fn assert_example_crate_runs(program: &Path) {
    let folder = tempfile::tempdir().unwrap();
    Build::new(program).options(Options::native()).out_dir(folder.path()).try_compile().unwrap();
    output_of(rustc(&example("build-script/src/main.rs"), folder.path()).arg(link(folder.path())));
    assert_eq!(output_of(&mut Command::new(folder.path().join("main"))), "[[0.3175, 0.6825], [0.6253, 0.3747]]\n");
}

#[test]
fn crates_whose_models_have_one_name_each_run_their_own() {
    const SOURCE: &str = r#"
        mod model { include!("model.rs"); }
        pub fn answer() -> [i32; 32] {
            let mut y = [0; 32];
            model::Model::new().unwrap().call(model::Arguments {}, model::Results { result_0: &mut y }).unwrap();
            y
        }"#;
    let root = tempfile::tempdir().unwrap();
    let text = "fn main() { print!(\"{:?}\", [a::answer()[0], b::answer()[0], c::answer()[0]]) }";
    std::fs::write(root.path().join("main.rs"), text).unwrap();
    let mut main = rustc(&root.path().join("main.rs"), root.path());
    // The first two differ only in a weight, and the third is the same as the first.
    for (name, first) in [("a", 1), ("b", 2), ("c", 1)] {
        let folder = root.path().join(name);
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("model.hlo"), "ENTRY main { ROOT w = s32[32] parameter(0) }").unwrap();
        // A second build takes the place of the first.
        for first in [0, first] {
            let mut options = Options::native();
            options.weights.push(Array::new(&[32], &(first..first + 32).collect::<Vec<i32>>()).unwrap());
            Build::new(folder.join("model.hlo")).options(options).out_dir(&folder).try_compile().unwrap();
        }
        let source = folder.join(format!("{name}.rs"));
        std::fs::write(&source, SOURCE).unwrap();
        output_of(rustc(&source, &folder).args(["--crate-type", "lib", &link(&folder)]));
        main.arg("-L").arg(&folder).args(["--extern", name]);
    }
    output_of(&mut main);
    assert_eq!(output_of(&mut Command::new(root.path().join("main"))), "[1, 2, 1]");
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

/// What `NAME.rs` prints, as a crate that depends on the runtime alone and has this model, `NAME.mlir`.
fn printed_with_the_runtime(model: PathBuf, options: Options) -> String {
    let folder = tempfile::tempdir().unwrap();
    let name = model.file_stem().unwrap().to_str().unwrap();
    let build = Build::new(&model).options(options).threads(true);
    build.out_dir(folder.path()).try_compile().unwrap();
    let (source, runtime) =
        (test_program(&format!("{name}.rs")), Path::new(env!("CARGO_MANIFEST_DIR")).join("runtime"));
    let manifest = format!(
        r#"package = {{ name = "{name}", edition = "2024" }}
        bin = [{{ name = "{name}", path = {source:?} }}]
        dependencies.hlolift-runtime = {{ path = {runtime:?}, default-features = false, features = ["threads", "devices"] }}
        [workspace]"#
    );
    std::fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    let (target, mut cargo) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("crates"), Command::new(env!("CARGO")));
    cargo
        .args(["rustc", "--offline", "--target-dir"])
        .arg(&target)
        .args(["--", "-D", "warnings", "-L"])
        .arg(folder.path());
    cargo.arg(link(folder.path()));
    output_of(cargo.env("MODELS", folder.path()).current_dir(folder.path()));
    output_of(&mut Command::new(target.join("debug").join(name)))
}

#[test]
fn rust_exchanges_data_with_a_loop_until_its_custom_call_fails() {
    let mut options = Options::native();
    options.externs.push("scale".to_owned());
    assert_eq!(printed_with_the_runtime(test_program("exchange.mlir"), options), EXCHANGED);
}

#[test]
fn rust_picks_among_sizes_and_runs_them_on_threads() {
    let mut options = Options::native();
    options.shapes = [4, 1, 2].map(|rows| ("x".to_owned(), vec![rows, 3])).into();
    assert_eq!(printed_with_the_runtime(test_program("rows.mlir"), options), PICKED);
}

#[test]
fn rust_calls_a_sharded_model_on_a_pool_for_each_device() {
    assert_eq!(printed_with_the_runtime(example("sharded.mlir"), Options::native()), "[-1.5, -0.5, 0.5, 1.5]\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_without_std_links_and_calls_its_model() {
    let folder = tempfile::tempdir().unwrap();
    let build = Build::new(example("classify.mlir")).options(Options::native()).no_std(true);
    build.out_dir(folder.path()).try_compile().unwrap();
    let mut command = rustc(&test_program("bare.rs"), folder.path());
    output_of(command.args(["-O", "-Cpanic=abort", "-Clto", "-lc", &link(folder.path())]));
    assert_eq!(Command::new(folder.path().join("bare")).status().unwrap().code(), Some(68));
}
