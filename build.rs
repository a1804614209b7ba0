//! Builds the runtime as self-contained objects, one for each of its features, which `aot-compile`
//! carries inside itself and puts into the libraries that it writes.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// What a Rust program would get from the standard library.
const SOURCE: &str = r#"
#![cfg_attr(unix, no_std)]
extern crate hlolift_runtime;

#[cfg(unix)]
mod bare {
    use core::alloc::{GlobalAlloc, Layout};

    unsafe extern "C" {
        fn abort() -> !;
        fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
        fn free(memory: *mut u8);
    }

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        unsafe { abort() }
    }

    struct Libc;

    #[global_allocator]
    static ALLOCATOR: Libc = Libc;

    unsafe impl GlobalAlloc for Libc {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let alignment = layout.align().max(16);
            unsafe { aligned_alloc(alignment, layout.size().next_multiple_of(alignment)) }
        }

        unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
            unsafe { free(memory) }
        }
    }
}
"#;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return Ok(());
    }
    let (runtime, out) = (env::var("DEP_HLOLIFT_RUNTIME_FOLDER")?, PathBuf::from(env::var("OUT_DIR")?));
    println!("cargo::rerun-if-changed={runtime}/src");
    // Beside all the folders that cargo gives this script, so that linting and building share the parts' dependencies.
    let target = out.ancestors().nth(3).unwrap_or(&out).join("hlolift-runtime-parts");

    for part in ["threads", "devices", "linalg"].into_iter().chain(env::var_os("CARGO_FEATURE_MPI").map(|_| "mpi")) {
        // A crate of its own, as the parts differ from the compiler in their features and in how they panic.
        let folder = out.join(part);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("lib.rs"), if part == "mpi" { "extern crate hlolift_runtime;" } else { SOURCE })?;
        let manifest = format!(
            r#"
            package = {{ name = "hlolift-{part}", edition = "2024" }}
            lib = {{ path = "lib.rs", crate-type = ["staticlib"] }}
            dependencies.hlolift-runtime = {{ path = "{}", default-features = false, features = ["{part}"] }}
            profile.release = {{ panic = "abort", lto = true, codegen-units = 1, strip = "debuginfo" }}
            [workspace]"#,
            runtime.replace('\\', "\\\\").replace('"', "\\\"")
        );
        fs::write(folder.join("Cargo.toml"), manifest)?;
        let object = out.join(format!("{part}.o"));
        let mut emit = std::ffi::OsString::from("--emit=obj=");
        emit.push(if part == "mpi" { folder.join("rust.o") } else { object.clone() });
        let status = Command::new(env::var("CARGO")?)
            .args(["rustc", "--release", "--offline", "--target", &env::var("TARGET")?, "--target-dir"])
            .args([target.as_os_str(), "--".as_ref(), &emit])
            .current_dir(&folder)
            // The objects must run on any CPU of the target, whatever the compiler itself is built for.
            .env("CARGO_ENCODED_RUSTFLAGS", "")
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()?;
        if !status.success() {
            return Err(format!("building the runtime's `{part}` failed").into());
        }
        // The `mpi` crate reads MPI's constants through a little C, which only the static library holds.
        if part == "mpi" {
            let library = target.join(env::var("TARGET")?).join("release/libhlolift_mpi.a");
            let mut link = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".to_owned()));
            if !link.args(["-r", "-nostdlib", "-o"]).args([object, folder.join("rust.o"), library]).status()?.success()
            {
                return Err("linking the runtime's `mpi` failed".into());
            }
        }
    }
    Ok(())
}
