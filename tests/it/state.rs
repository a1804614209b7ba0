//! Named results, trees and state, from C, C++, a build script and the JIT.

use std::path::{Path, PathBuf};
use std::process::Command;

use hlolift::build::Build;
use hlolift::{Arrays, Graph, Instance, Options, Program};

use crate::build_script::{link, rustc};
use crate::{array, output_of, program, test_program};

/// What `plant.c` and `plant.rs` print. The heat is 0.5 + sin(0.5 + sin(0.5)).
const STEPPED: &str = "3: 13 6, 1.3302, seen -12 -4\n\
    state['count'] s32 0 4\nstate['field'].heat f32 512 1048576\nstate['x'] f32 2 8\n";

/// A file that gives `x` its initial value.
fn initial_values(folder: &Path) -> PathBuf {
    let header = r#"{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &10_f32.to_le_bytes(), &[0; 4]].concat();
    std::fs::write(folder.join("state.safetensors"), bytes).unwrap();
    folder.join("state.safetensors")
}

#[test]
#[cfg(all(feature = "cli", target_os = "linux"))]
fn c_and_cpp_step_on_openmp_and_on_the_headers_stack() {
    let folder = tempfile::tempdir().unwrap();
    let [header, object, main] = ["plant.h", "plant.o", "main"].map(|file| folder.path().join(file));
    let mut compile = Command::new(env!("CARGO_BIN_EXE_aot-compile"));
    compile.arg(test_program("plant.mlir")).args(["--cpu", "native", "--state"]).arg(initial_values(folder.path()));
    output_of(compile.arg("--header").arg(header).arg("-o").arg(&object));
    for (compiler, language) in [("cc", ["-std=c99", "-xc"]), ("c++", ["-std=c++17", "-xc++"])] {
        let mut link = Command::new(compiler);
        link.args("-Wall -Wextra -Wshadow -Werror -pedantic -fopenmp -pthread -I".split(' ')).arg(folder.path());
        output_of(link.args(language).arg(test_program("plant.c")).arg("-xnone").arg(&object).arg("-o").arg(&main));
        assert_eq!(output_of(&mut Command::new(&main)), STEPPED);
    }
}

#[test]
fn a_crate_steps_in_safe_rust() {
    let folder = tempfile::tempdir().unwrap();
    let build = Build::new(test_program("plant.mlir")).state(initial_values(folder.path()));
    build.options(Options::native()).out_dir(folder.path()).try_compile().unwrap();
    output_of(rustc(&test_program("plant.rs"), folder.path()).arg(link(folder.path())));
    assert_eq!(output_of(&mut Command::new(folder.path().join("plant"))), STEPPED);
}

#[test]
fn an_instance_owns_its_function_and_steps_a_state() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::native());
    options.state = Arrays::read(initial_values(folder.path())).unwrap();
    let compiled = Program::read(test_program("plant.mlir")).unwrap().compile(&options).unwrap();
    assert!(compiled.arena_bytes() < 1 << 20 && compiled.warnings().is_empty());
    let mut instance: Instance<'static> = compiled.load().unwrap().into_instance(2).unwrap();
    drop(compiled);

    let (mut state, mut seen) = (instance.function().state().unwrap(), [0.0_f32; 2]);
    let inputs = [[0.5_f32][..].into(), [0.0_f32; 0][..].into(), [2.0_f32, 4.0][..].into()];
    for _ in 0..3 {
        instance.step(&mut state, &inputs, &mut [(&mut seen[..]).into()]).unwrap();
    }
    assert_eq!((state.get::<f32>("x").unwrap(), seen), (&[13.0, 6.0][..], [-12.0, -4.0]));
    assert_eq!(state.array("count").unwrap(), array("s32=3"));
    assert!(state.get::<i32>("x").is_err() && state.set("x", &array("3xf32=1")).is_err());
    assert!(instance.step(&mut state, &inputs, &mut []).is_err());
    state.reset();
    assert_eq!(state.get_mut::<f32>("x").unwrap(), [10.0, 0.0]);

    let other = program("ROOT x = f32[] parameter(0)").compile(&Options::native()).unwrap().load().unwrap();
    let error = instance.step(&mut other.state().unwrap(), &inputs, &mut [(&mut seen[..]).into()]).unwrap_err();
    assert!(error.to_string().contains("not those of this function"), "{error}");
}

/// A program that returns its first argument under each name. All are donated scalars.
fn passing(parameters: &[&str], results: &[&str]) -> Program {
    let parameter = |(i, name)| format!("%p{i}: tensor<f32> {{jax.buffer_donor = true}} loc(\"{name}\")");
    let list = |items: Vec<String>| items.join(", ");
    program(&format!(
        "func.func @main({}) -> ({}) {{ return {} : {} }}",
        list(parameters.iter().enumerate().map(parameter).collect()),
        list(results.iter().map(|name| format!("tensor<f32> {{jax.result_info = \"{name}\"}}")).collect()),
        list(vec!["%p0".to_owned(); results.len()]),
        list(vec!["tensor<f32>".to_owned(); results.len()]),
    ))
}

/// Each parameter's result, and whether that was a guess.
fn paired(parameters: &[&str], results: &[&str]) -> (Vec<usize>, bool) {
    let graph = passing(parameters, results).import(&Options::native()).unwrap();
    (graph.signature().parameters.iter().map(|each| each.alias.unwrap()).collect(), !graph.warnings().is_empty())
}

#[test]
fn state_goes_with_the_result_of_its_name_or_its_structure() {
    assert_eq!(paired(&["h"], &["result['a']", "result['h']"]), (vec![1], false));
    assert_eq!(paired(&["s.a", "s.b"], &["result[0]", "result[1].b", "result[1].a"]), (vec![2, 1], false));
    assert_eq!(paired(&["kv[0]", "kv[1]"], &["result[0]", "result[1][0]", "result[1][1]"]).0, [1, 2]);
    assert_eq!(paired(&["k", "v"], &["result[0]", "result[1]"]), (vec![0, 1], false));
    let trained = ["result[0].mu.w", "result[0].nu.w", "result[1].w"];
    assert_eq!(paired(&["params.w", "adam.mu.w", "adam.nu.w"], &trained), (vec![2, 0, 1], false));
    assert_eq!(paired(&["h"], &["result[0]", "result[1]"]), (vec![0], true));

    let mut options = Options::native();
    options.result_names = vec!["y".to_owned(), "h".to_owned()];
    assert_eq!(passing(&["h"], &["", ""]).import(&options).unwrap().signature().parameters[0].alias, Some(1));
}

#[test]
fn a_result_with_only_a_position_has_no_name_and_printing_keeps_the_others() {
    let graph = passing(&["x"], &["result[0]", r"result[1]['\22\0A']", "result"]).import(&Options::native()).unwrap();
    let names = [None, Some("result[1]['\"\n']".to_owned()), None];
    assert_eq!(graph.signature().result_names, names);
    assert_eq!(Program::from_text(graph.to_hlo()).import(&Options::native()).unwrap().signature().result_names, names);
}

#[test]
fn an_initial_value_that_no_step_would_update_is_refused() {
    for (key, value, words) in
        [("x", "f32=1", "cannot be state"), ("y", "f32=1", "no parameter"), ("x", "s32=1", "astype")]
    {
        let mut options = Options::native();
        options.state.insert(key, array(value));
        let error = program("x = f32[] parameter(0)  ROOT n = s32[] convert(x)").import(&options).err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
#[cfg(unix)]
fn any_names_make_a_header_and_programs_share_their_state() {
    let names = ["s.int", "s.errno", "s.a", "s.a.b", "s['A']", "s['*/']", "s[3]", "s.uint8_t", r"s['??/\0A']"];
    let graph = |name: &str| {
        let mut options = Options::native();
        (options.name, options.result_names) =
            (Some(name.to_owned()), names.map(|name| name.replace(r"\0A", "\n")).into());
        passing(&names, &names).import(&options).unwrap()
    };
    let compiled = Graph::join("both", ["state", "arena"].map(graph)).unwrap().compile().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let main = "int f(state_state *s) { return s->int_ + s->a_3.b + arena_step(s, NULL, NULL, NULL, NULL); }";
    std::fs::write(folder.path().join("main.c"), format!("#include <errno.h>\n{}\n{main}\n", compiled.header()))
        .unwrap();
    for language in [["-std=c99", "-xc"], ["-std=c++17", "-xc++"]] {
        output_of(
            Command::new("cc")
                .args(language)
                .args(["-pedantic-errors", "-fsyntax-only"])
                .arg(folder.path().join("main.c")),
        );
    }
    let error = Graph::join("both", ["a", "a_step"].map(graph)).unwrap().compile().unwrap().object().unwrap_err();
    assert!(error.to_string().contains("`a_step`"), "{error}");
}

/// A check, as Equinox writes one: a callback in a branch.
const CHECKED: &str = r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %y = "stablehlo.case"(%x) ({ stablehlo.return %x : tensor<i32> }, {
    %a = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) {mhlo.backend_config = {index = 0 : ui64}} : (tensor<i32>) -> tensor<i32> loc("sim.py":12:3)
    stablehlo.return %a : tensor<i32>
  }, {
    %a = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) {mhlo.backend_config = {index = 1 : ui64}} : (tensor<i32>) -> tensor<i32> loc("*/\22.py":34:3)
    stablehlo.return %a : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  return %y : tensor<i32>
}"#;

#[test]
#[cfg(unix)]
fn the_call_that_stopped_a_model_is_named() {
    let compiled = program(CHECKED).compile(&Options::native()).unwrap();
    let error = compiled.load().unwrap().instance(1).unwrap().run(&[array("s32=1")]).unwrap_err().to_string();
    assert!(error.contains("callback 0") && error.contains("sim.py:12"), "{error}");

    let folder = tempfile::tempdir().unwrap();
    let main = r#"#include <stdio.h>
        static char arena[MODEL_ARENA_BYTES] __attribute__((aligned(64)));
        int main(void) {
            for (int32_t x = 2, y; x >= 0; x--) {
                const char *call = model_failed_call(model_call(&x, &y, arena, NULL), arena);
                puts(call ? call : "none");
            }
        }"#;
    std::fs::write(folder.path().join("main.c"), compiled.header() + main).unwrap();
    compiled.write(folder.path().join("model.o")).unwrap();
    output_of(Command::new("cc").args(["main.c", "model.o", "-o", "main"]).current_dir(&folder));
    let printed = "callback 1: (s32[]) -> (s32[]) at */\".py:34\ncallback 0: (s32[]) -> (s32[]) at sim.py:12\nnone\n";
    assert_eq!(output_of(&mut Command::new(folder.path().join("main"))), printed);
}

#[test]
fn a_librarys_check_is_traced_to_the_users_line() {
    let text = r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %a = call @check(%x) : (tensor<i32>) -> tensor<i32> loc("sim.py":5:1)
      %b = call @check(%a) : (tensor<i32>) -> tensor<i32> loc(callsite("/site-packages/equinox/_jit.py":9:1 at callsite("/site-packages/diffrax/_integrate.py":7:1 at "sim.py":6:1)))
      return %b : tensor<i32>
    }
    func.func private @check(%x: tensor<i32>) -> tensor<i32> {
      %y = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) {mhlo.backend_config = {index = 0 : ui64}} : (tensor<i32>) -> tensor<i32> loc("/site-packages/equinox/_errors.py":111:3)
      return %y : tensor<i32>
    }"#;
    let header = program(text).compile(&Options::native()).unwrap().header();
    for trail in ["sim.py:5", "sim.py:6 > diffrax/_integrate.py:7"] {
        assert!(header.contains(&format!("for a failed check at {trail} > equinox/_errors.py:111\"")), "{header}");
    }
}
