//! Objects and libraries, called from C through their header.

use std::process::Command;

use crate::{EXCHANGED, PICKED, assert_probabilities, example, output_of, test_program};

const CALLER: &str = r#"
#include <stdio.h>
#include "classify.h"

static _Alignas(CLASSIFY_ARENA_ALIGNMENT) char arena[CLASSIFY_ARENA_BYTES + 1];

int main(void) {
    const float x[CLASSIFY_ARG0_ELEMENTS] = {1, 2, 3, 4, 5, 6};
    float probabilities[CLASSIFY_RESULT0_ELEMENTS];
    if (classify_call(x, probabilities, arena, CONTEXT) != HLOLIFT_OK) return 1;
    for (int i = 0; i < CLASSIFY_RESULT0_ELEMENTS; i++) printf("%.8f\n", probabilities[i]);
    return classify_arena_bytes != CLASSIFY_ARENA_BYTES;
}
"#;

#[test]
fn c_calls_an_object_and_both_libraries() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::write(path("main.c"), CALLER).unwrap();
    for (output, context) in
        [("classify.o", "NULL"), ("classify.a", "hlolift_context_new(2)"), ("classify.so", "hlolift_context_new(2)")]
    {
        let mut compile = Command::new(env!("CARGO_BIN_EXE_aot-compile"));
        output_of(
            compile
                .arg(example("classify.mlir"))
                .args(["--cpu", "native", "--header"])
                .arg(path("classify.h"))
                .arg("-o")
                .arg(path(output)),
        );
        let mut link = Command::new("cc");
        link.args(["-Wall", "-Wextra", "-Werror", "-pthread", &format!("-DCONTEXT={context}")]);
        output_of(link.args([path("main.c"), path(output)]).arg("-o").arg(path("main")));
        let printed = output_of(&mut Command::new(path("main")));
        assert_probabilities(&printed.lines().map(|line| line.parse().unwrap()).collect::<Vec<_>>());
    }
}

#[test]
fn the_c_example_links_an_object_with_the_separate_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(folder.path());
        command
    };
    std::fs::copy(example("classify.mlir"), folder.path().join("classify.mlir")).unwrap();
    let compile = "classify.mlir --cpu native -o classify.o --header classify.h --depfile classify.d";
    for arguments in [compile, "runtime -o libhlolift.a"] {
        output_of(in_folder(env!("CARGO_BIN_EXE_aot-compile")).args(arguments.split(' ')));
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("classify.d")).unwrap(), "classify.o: classify.mlir\n");
    output_of(in_folder("cc").arg(example("c/main.c")).args([
        "-I.",
        "classify.o",
        "libhlolift.a",
        "-pthread",
        "-o",
        "main",
    ]));
    assert_eq!(output_of(&mut Command::new(folder.path().join("main"))), "0.3175 0.6825\n0.6253 0.3747\n");
}

/// Compiles `NAME.mlir` to a library, and asserts what `NAME.c` prints, as C and as C++.
fn assert_prints(name: &str, options: &[&str], printed: &str) {
    let folder = tempfile::tempdir().unwrap();
    let [header, library, main] = [&format!("{name}.h"), "model.a", "main"].map(|file| folder.path().join(file));
    let mut compile = Command::new(env!("CARGO_BIN_EXE_aot-compile"));
    compile.arg(test_program(&format!("{name}.mlir"))).args(["--cpu", "native"]).args(options);
    output_of(compile.arg("--header").arg(header).arg("-o").arg(&library));
    for (compiler, language) in [("cc", ["-std=c99", "-xc"]), ("c++", ["-std=c++17", "-xc++"])] {
        let mut link = Command::new(compiler);
        link.args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", "-I"]).arg(folder.path()).args(language);
        output_of(link.arg(test_program(&format!("{name}.c"))).arg("-xnone").arg(&library).arg("-o").arg(&main));
        assert_eq!(output_of(&mut Command::new(&main)), printed);
    }
}

#[test]
fn c_exchanges_data_with_a_loop_until_its_custom_call_fails() {
    assert_prints("exchange", &["--extern", "scale"], EXCHANGED);
}

#[test]
fn c_picks_among_sizes() {
    assert_prints("rows", &["--shape", "x=4x3,1x3,2x3"], PICKED);
}

#[test]
fn run_loads_a_custom_call_feeds_the_program_and_prints_what_it_sends() {
    let folder = tempfile::tempdir().unwrap();
    let source = "#include <stddef.h>
        int scale(const float **args, float **results, const char *config, size_t bytes) {
            for (int i = 0; i < 2; i++) results[0][i] = args[0][i] * (config[bytes - 1] - '0');
            return args[0][0] > 100 ? 7 : 0; }";
    std::fs::write(folder.path().join("scale.c"), source).unwrap();
    output_of(Command::new("cc").args("-shared -fPIC scale.c -o scale.so".split(' ')).current_dir(folder.path()));
    hlolift::Arrays::write(folder.path().join("feed.npy"), &[crate::array("3x2xf32=0,10,1,10,2,10")]).unwrap();
    let run = |command: &str, options: &str| {
        let mut line = Command::new(env!("CARGO_BIN_EXE_aot-compile"));
        line.arg(command).arg(test_program("exchange.mlir")).args(["--extern", "scale"]).args(options.split(' '));
        let output = line.current_dir(folder.path()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (status, printed) = run("run", "--load scale.so --feed feed.npy --input 2xf32=1,2");
    assert!(status == 0 && printed.starts_with("send 5: s32[]\n0\noutfeed: f32[2]\n"), "{printed}");
    assert!(printed.ends_with(&format!("arr_0: f32[2]\n{}\n", crate::array("2xf32=16,156"))), "{printed}");
    assert_eq!(run("bench", "--load scale.so --feed feed.npy --seconds 0 --profile").0, 0);
    for (options, words) in [
        ("--load scale.so --feed feed.npy --input 2xf32=60,0 -o y.npy", "`scale` failed with status 7"),
        ("--feed feed.npy --input 2xf32=1,2", "--load"),
        ("--load scale.so --input 2xf32=1,2", "--feed"),
    ] {
        let (status, printed) = run("run", options);
        assert!(status == 1 && printed.contains(words) && !folder.path().join("y.npy").exists(), "{printed}");
    }
}

const DEVICE_THREADS: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include "sharded.h"

static hlolift_context *contexts[SHARDED_DEVICES];
static float x[SHARDED_DEVICES][SHARDED_ARG0_ELEMENTS], y[SHARDED_DEVICES][SHARDED_RESULT0_ELEMENTS];

static void *run(void *number) {
    size_t device = (size_t)number;
    _Alignas(SHARDED_ARENA_ALIGNMENT) char arena[SHARDED_ARENA_BYTES + 1];
    float mean[SHARDED_RESULT1_ELEMENTS];
    x[device][0] = 8.0f * device;
    intptr_t status = sharded_call(x[device], y[device], mean, arena, contexts[device]);
    hlolift_context_free(contexts[device]);
    return (void *)status;
}

int main(void) {
    pthread_t threads[SHARDED_DEVICES];
    hlolift_contexts_for_devices(1, 1, contexts);
    if ((intptr_t)run(0) != HLOLIFT_WRONG_DEVICE_COUNT) return 1;
    hlolift_contexts_for_devices(SHARDED_DEVICES, 0, contexts);
    for (size_t i = 0; i < SHARDED_DEVICES; i++) pthread_create(&threads[i], NULL, run, (void *)i);
    for (size_t i = 0; i < SHARDED_DEVICES; i++) {
        void *status;
        pthread_join(threads[i], &status);
        printf("%d %g\n", (int)(intptr_t)status, y[i][0]);
    }
}
"#;

#[test]
fn c_runs_devices_on_its_own_threads_without_mpi() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::write(path("main.c"), DEVICE_THREADS).unwrap();
    let mut compile = Command::new(env!("CARGO_BIN_EXE_aot-compile"));
    compile.arg(example("sharded.mlir")).args(["--cpu", "native", "--header"]).arg(path("sharded.h"));
    output_of(compile.arg("-o").arg(path("sharded.a")));
    let mut link = Command::new("cc");
    link.args(["-Wall", "-Wextra", "-Werror", "-pthread"]).args([path("main.c"), path("sharded.a")]);
    output_of(link.arg("-o").arg(path("main")));
    assert_eq!(output_of(&mut Command::new(path("main"))), "0 -6\n0 2\n0 10\n0 18\n");
}

#[test]
#[cfg(target_os = "linux")]
fn the_runtime_suits_its_host() {
    let folder = tempfile::tempdir().unwrap();
    let (runtime, host) = (folder.path().join("libhlolift.a"), folder.path().join("host"));
    output_of(Command::new(env!("CARGO_BIN_EXE_aot-compile")).args(["runtime", "-o"]).arg(&runtime));
    output_of(Command::new("cc").args([test_program("host.c"), runtime]).args(["-pthread", "-lm", "-o"]).arg(&host));
    output_of(&mut Command::new(host));
}
