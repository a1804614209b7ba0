//! Builds the runtime as self-contained objects, one for each of its features, which `aot-compile`
//! carries inside itself and puts into the libraries that it writes.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return Ok(());
    }
    let (runtime, out) = (PathBuf::from(env::var("DEP_HLOLIFT_RUNTIME_FOLDER")?), PathBuf::from(env::var("OUT_DIR")?));
    println!("cargo::rerun-if-changed={}", runtime.display());
    let (triple, target) = (env::var("TARGET")?, out.join("target"));

    for part in ["threads", "devices", "linalg"].into_iter().chain(env::var_os("CARGO_FEATURE_MPI").map(|_| "mpi")) {
        let object = out.join(format!("{part}.o"));
        let rust_object = if part == "mpi" { out.join("mpi_rust.o") } else { object.clone() };
        let mut emit = std::ffi::OsString::from("--emit=obj=");
        emit.push(&rust_object);
        let status = Command::new(env::var("CARGO")?)
            .args(["rustc", "--locked", "--lib", "--crate-type", "staticlib", "--target", &triple])
            .args(["--profile", "standalone", "--no-default-features", "--features", &format!("standalone,{part}")])
            .args(["--config".into(), runtime.join("standalone.toml")])
            .args(["--manifest-path".into(), runtime.join("Cargo.toml")])
            .args(["--target-dir".as_ref(), target.as_os_str(), "--".as_ref(), &emit])
            // The objects must run on any CPU of the target, whatever the compiler itself is built for.
            .env("CARGO_ENCODED_RUSTFLAGS", "")
            .env("CARGO_BUILD_BUILD_DIR", &target)
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()?;
        if !status.success() {
            return Err(format!("building the runtime's `{part}` failed").into());
        }
        // The `mpi` crate reads MPI's constants through a little C, which only the static library holds.
        if part == "mpi" {
            let library = target.join(&triple).join("standalone/libhlolift_runtime.a");
            let mut link = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".to_owned()));
            if !link.args(["-r", "-nostdlib", "-o"]).args([object, rust_object, library]).status()?.success() {
                return Err("linking the runtime's `mpi` failed".into());
            }
        }
    }
    Ok(())
}
