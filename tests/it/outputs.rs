//! What the command writes, and what it leaves alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use hlolift::Arrays;
use tempfile::TempDir;

use crate::{array, output_of};

const PROGRAM: &str = "ENTRY main { x = f32[4096] parameter(0) ROOT y = f32[4096] negate(x) }";

/// A folder with `model.hlo` and `x.npz`, which is also the command's temporary folder.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Folder(tempfile::tempdir().unwrap());
        fs::write(folder.path("model.hlo"), PROGRAM).unwrap();
        Arrays::write(folder.path("x.npz"), &[array("4096xf32=1")]).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell line, in which `$AOT` is the command.
    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", line]).env("AOT", env!("CARGO_BIN_EXE_aot-compile"));
        command.current_dir(&self.0).env("TMPDIR", self.0.path());
        command
    }

    fn contents(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        let mut contents: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).ok())).collect();
        contents.sort();
        contents
    }

    /// Asserts that a line fails with this status and changes no file, and returns its message.
    #[track_caller]
    fn refusal(&self, line: &str, status: i32) -> String {
        let before = self.contents();
        let output = self.shell(line).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {message}");
        assert!(self.contents() == before, "{line} has changed a file");
        message
    }
}

#[test]
fn no_output_overwrites_an_input_or_another_output() {
    let folder = Folder::new();
    symlink("model.hlo", folder.path("soft")).unwrap();
    symlink("new.o", folder.path("dangling")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    fs::hard_link(folder.path("model.hlo"), folder.path("00-import.hlo")).unwrap();
    fs::write(folder.path("index.json"), r#"{"weight_map": {"arr_0": "x.npz"}}"#).unwrap();
    for arguments in [
        "model.hlo -o ./model.hlo",
        "model.hlo -o new.o --header soft",
        "soft -o new.o --depfile here/model.hlo",
        "model.hlo -o 00-import.hlo",
        "- -o model.hlo <model.hlo",
        "model.hlo --weights x.npz -o x.npz",
        "model.hlo --weights index.json -o x.npz",
        "model.hlo -o new.o --header here/new.o",
        "model.hlo -o new.o --depfile dangling",
        "opt model.hlo -o model.hlo",
        "explain 00-import.hlo --dump .",
        "run model.hlo --inputs x.npz -o x.npz",
        "run model.hlo --input 4096xf32=1 --expect x.npz -o x.npz",
    ] {
        assert!(folder.refusal(&format!("$AOT {arguments}"), 2).contains("would overwrite"), "{arguments}");
    }
    output_of(&mut folder.shell("$AOT model.hlo -o dangling --header /dev/null --depfile /dev/null"));
    assert!(folder.path("dangling").is_symlink() && folder.path("new.o").is_file());
}

#[test]
fn a_depfile_lists_the_shards() {
    let folder = Folder::new();
    fs::write(folder.path("index.json"), r#"{"weight_map": {"arr_0": "x.npz"}}"#).unwrap();
    let rule = output_of(&mut folder.shell("$AOT model.hlo --weights index.json -o m.o --depfile m.d && cat m.d"));
    assert_eq!(rule, "m.o: model.hlo index.json x.npz\n");
}

#[test]
fn an_output_keeps_its_permissions() {
    let folder = Folder::new();
    let mode_after_compiling = || {
        output_of(&mut folder.shell("umask 027; $AOT model.hlo -o model.o"));
        folder.path("model.o").metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(mode_after_compiling(), 0o640);
    for mode in [0o600, 0o775] {
        fs::set_permissions(folder.path("model.o"), Permissions::from_mode(mode)).unwrap();
        assert_eq!(mode_after_compiling(), mode);
    }
}

#[test]
fn a_library_is_never_a_bare_object() {
    let folder = Folder::new();
    output_of(
        &mut folder.shell("$AOT model.hlo -o libm.so && $AOT model.hlo -o libm.so.1.20 && cmp libm.so libm.so.1.20"),
    );
    for name in ["model.dll", "MODEL.LIB"] {
        assert!(folder.refusal(&format!("$AOT model.hlo -o {name}"), 2).contains(name));
    }
}

#[test]
fn no_object_replaces_a_function_of_the_c_library() {
    let folder = Folder::new();
    fs::write(folder.path("tanh.hlo"), PROGRAM).unwrap();
    for arguments in ["tanh.hlo -o m.o", "model.hlo --name select -o m.a", "model.hlo --name __errno_location -o m.so"]
    {
        assert!(folder.refusal(&format!("$AOT {arguments}"), 2).contains("--name"), "{arguments}");
    }
    output_of(&mut folder.shell("$AOT tanh.hlo --name step -o m.o && $AOT run tanh.hlo --inputs x.npz"));
    assert!(output_of(&mut folder.shell("$AOT - -o m.o --header m.h <tanh.hlo && cat m.h")).contains("int32_t model("));
}

#[test]
fn a_write_that_finds_no_room_says_so_once() {
    let folder = Folder::new();
    for (output, blocks) in [("y.npz", 0), ("y.npz", 4), ("y.npy", 4), ("y.safetensors", 4)] {
        let message = folder.refusal(&format!("ulimit -f {blocks}; $AOT run model.hlo --inputs x.npz -o {output}"), 1);
        assert!(message.starts_with(&format!("error: cannot write {output}: File too large")), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

#[test]
fn an_interrupt_leaves_no_temporary_file() {
    let folder = Folder::new();
    // It stands for the linker, and so runs while the temporary files exist.
    fs::write(folder.path("interrupt.sh"), "kill -TERM $PPID; while kill -0 $PPID; do sleep 1; done").unwrap();
    let before = folder.contents();
    let status = folder.shell("exec $AOT model.hlo -o model.so").env("CC", "sh interrupt.sh").status().unwrap();
    assert_eq!(status.signal(), Some(15));
    assert!(folder.contents() == before);
}
