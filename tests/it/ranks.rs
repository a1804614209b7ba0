//! Devices as the ranks of an MPI job on this machine.

use std::path::Path;
use std::process::{Command, Output};

use crate::devices::{EXCHANGES, EXCHANGES_ARGUMENT, FAILING_DEVICE};
use crate::{example, output_of};

const COMPILER: &str = env!("CARGO_BIN_EXE_aot-compile");

fn command(folder: &Path, program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).args(arguments.split_whitespace());
    command
}

/// The launcher ends a job that hangs, with a status that no test expects.
fn mpirun(folder: &Path, ranks: usize, program: &str, arguments: &str) -> Output {
    let options = format!("--allow-run-as-root --oversubscribe --timeout 600 -n {ranks}");
    command(folder, "mpirun", &options).arg(program).args(arguments.split_whitespace()).output().unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[test]
fn ranks_give_the_bits_that_threads_give() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("exchanges.hlo"), EXCHANGES).unwrap();
    let run = format!("run exchanges.hlo --input {EXCHANGES_ARGUMENT}");
    let on_ranks = mpirun(folder.path(), 4, COMPILER, &format!("{run} --mpi"));
    assert!(on_ranks.status.success(), "{}", text(&on_ranks.stderr));
    assert_eq!(text(&on_ranks.stdout), output_of(&mut command(folder.path(), COMPILER, &run)));

    let too_few = mpirun(folder.path(), 3, COMPILER, &format!("{run} --mpi -o results.npz"));
    assert_eq!(too_few.status.code(), Some(1));
    assert_eq!(text(&too_few.stderr).matches("which makes 4, but there are 3").count(), 1, "{}", text(&too_few.stderr));
    assert!(!folder.path().join("results.npz").exists());
}

#[test]
fn a_c_program_runs_on_four_ranks() {
    let folder = tempfile::tempdir().unwrap();
    for library in ["sharded.a", "./sharded.so"] {
        let compile = format!("--cpu native --header sharded.h -o {library}");
        output_of(command(folder.path(), COMPILER, &compile).arg(example("sharded.mlir")));
        output_of(
            command(folder.path(), "mpicc", "-Wall -Wextra -Werror -I. -o main")
                .arg(example("mpi/main.c"))
                .arg(library),
        );
        let job = mpirun(folder.path(), 4, "./main", "");
        assert!(job.status.success(), "{}", text(&job.stderr));
        let mut lines: Vec<_> = text(&job.stdout).lines().map(str::to_owned).collect();
        lines.sort();
        let wanted = ["row 0: -7 -7", "row 2: -3 -3", "row 4: 1 1", "row 6: 5 5"];
        assert_eq!(lines, wanted.map(|start| format!("{start}, less 7 8")));
    }
    let too_few = mpirun(folder.path(), 2, "./main", "");
    assert_eq!((too_few.status.code(), text(&too_few.stdout)), (Some(1), String::new()));
    assert!(text(&too_few.stderr).contains("this needs 4 ranks"));
}

const STEP: &str = "
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
int32_t step(const void *const *args, void *const *results, const char *config, size_t config_bytes) {
    return *(const uint32_t *)args[0] == 2 && *(const uint32_t *)args[1] == 1 ? FAULT : 0;
}";

const CALLER: &str = r#"
#include <mpi.h>
#include "failing.h"
static _Alignas(FAILING_ARENA_ALIGNMENT) char arena[FAILING_ARENA_BYTES + 1];
int main(void) {
    uint32_t sum;
    MPI_Init(NULL, NULL);
    failing_call(&sum, arena, hlolift_context_for_mpi(MPI_COMM_WORLD, 1));
    return MPI_Finalize();
}"#;

#[test]
fn a_rank_that_fails_or_is_killed_ends_the_job_without_results() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for (name, contents) in
        [("failing.hlo", FAILING_DEVICE), ("step.c", STEP), ("main.c", CALLER), ("results.npz", "old")]
    {
        std::fs::write(path(name), contents).unwrap();
    }
    for (fault, code, message) in
        [("raise(SIGKILL)", 137, "signal 9"), ("7", 1, "device 2: the custom call `step` failed")]
    {
        output_of(&mut command(folder.path(), "cc", &format!("-shared -fPIC -DFAULT={fault} step.c -o step.so")));
        let job =
            mpirun(folder.path(), 4, COMPILER, "run failing.hlo --extern step --load step.so --mpi -o results.npz");
        assert_eq!(job.status.code(), Some(code), "{}", text(&job.stderr));
        assert!(text(&[job.stdout, job.stderr].concat()).contains(message));
        assert_eq!(std::fs::read(path("results.npz")).unwrap(), b"old");
    }

    output_of(&mut command(
        folder.path(),
        COMPILER,
        "failing.hlo --extern step --cpu native --header failing.h -o failing.a",
    ));
    output_of(&mut command(folder.path(), "mpicc", "-DFAULT=7 main.c step.c failing.a -o main"));
    let job = mpirun(folder.path(), 4, "./main", "");
    assert_eq!(job.status.code(), Some(1));
    assert!(text(&job.stderr).contains("device 2 failed with status 7"), "{}", text(&job.stderr));
}
