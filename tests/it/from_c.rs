//! Objects and libraries, called from C through their header.

use std::process::Command;

use crate::{assert_probabilities, example, output_of};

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
