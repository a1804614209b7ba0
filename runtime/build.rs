//! Tells the compiler's build script where this crate's source is, so that it can build it again for C programs.

fn main() {
    println!("cargo::metadata=folder={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=build.rs");
}
