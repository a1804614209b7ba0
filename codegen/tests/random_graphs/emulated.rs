//! Calls code for aarch64 under qemu.

use std::process::Command;

use hlolift_codegen::link::{Program, Symbols};
use hlolift_frontend::{Literal, Module};

/// Each donated argument shares its result's buffer.
pub fn run(module: &Module, program: &Program, arguments: &[Literal]) -> Vec<Literal> {
    let (mut buffers, mut steps) = (String::new(), String::new());
    let mut buffer = |name: String, bytes: usize| {
        buffers += &format!("static _Alignas(64) char {name}[{bytes} + 1];\n");
        name
    };
    let arena = buffer("arena".to_owned(), program.arena_bytes);
    let results: Vec<_> = (0..).zip(&module.results).map(|(j, ty)| buffer(format!("result{j}"), ty.bytes())).collect();
    let mut inputs = String::new();
    for (i, (argument, alias)) in arguments.iter().zip(hlolift_passes::plan::aliases(module)).enumerate() {
        let bytes = argument.bytes().len();
        let name = alias.map_or_else(|| buffer(format!("argument{i}"), bytes), |j| results[j].clone());
        steps += &format!("if (fread({name}, 1, {bytes}, stdin) != {bytes}) return 1;\n");
        inputs += &format!("{name}, ");
    }
    steps +=
        &format!("if (model((void *[]){{{inputs}0}}, (void *[]){{{}}}, {arena}, 0)) return 2;\n", results.join(", "));
    steps.extend(results.iter().map(|name| format!("fwrite({name}, 1, sizeof {name} - 1, stdout);\n")));
    let main = format!(
        "#include <stdio.h>\nint model(void **, void **, void *, void *);\n{buffers}int main(void) {{\n{steps}}}"
    );

    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    let symbols = Symbols { prefix: "model".to_owned(), entries: vec!["model".to_owned()] };
    write("main.c", main.as_bytes());
    write("model.o", &program.to_object(&symbols, &[]).unwrap().to_bytes());
    write("arguments", &arguments.iter().flat_map(Literal::bytes).copied().collect::<Vec<_>>());
    let script = "aarch64-linux-gnu-gcc -static main.c model.o -o main && qemu-aarch64 main <arguments";
    let output = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    let mut bytes = output.stdout.into_iter();
    module.results.iter().map(|ty| Literal::new(ty.clone(), bytes.by_ref().take(ty.bytes()).collect())).collect()
}
