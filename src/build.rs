//! Compiles a model from a crate's `build.rs`, links it, and writes a safe Rust module around it.
//!
//! ```no_run
//! // build.rs
//! hlolift::build::Build::new("model.mlir").weights("weights.npz").compile();
//! ```
//!
//! The crate then has `mod model { include!(concat!(env!("OUT_DIR"), "/model.rs")); }`, and calls
//! `model::Model::new()?.call(model::Arguments { .. }, model::Results { .. })`. It links none of the compiler. It
//! depends on `hlolift-runtime` only if it asks for [`Build::threads`], or if the model calls LAPACK or talks to the
//! host.

use std::env;
use std::path::PathBuf;

use crate::bindings::{RustFeatures, rust_module};
use crate::{Arrays, Error, Options, Program, Result, package, write_file};

/// One model to compile. Its name, for the module's file and the symbols, is the program file's unless an option
/// gives another.
#[derive(Clone, Debug)]
pub struct Build {
    program: PathBuf,
    weights: Vec<PathBuf>,
    options: Options,
    features: RustFeatures,
    out_dir: Option<PathBuf>,
}

impl Build {
    /// Starts from a file of HLO or StableHLO text.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let features = RustFeatures { threads: false, allocation: true };
        Build { program: program.into(), weights: Vec::new(), options: Options::default(), features, out_dir: None }
    }

    /// Binds the parameters that an `.npz` or `.safetensors` file names.
    pub fn weights(mut self, path: impl Into<PathBuf>) -> Self {
        self.weights.push(path.into());
        self
    }

    /// Sets how to compile. Without a target it is cargo's, and on x86-64 the CPU is then `x86-64-v3`, or
    /// `x86-64-v4` if cargo's target features include that.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Also gives the module `Model::call_on`, which takes an `hlolift_runtime::ThreadPool`.
    pub fn threads(mut self, threads: bool) -> Self {
        self.features.threads = threads;
        self
    }

    /// Leaves out `Model::new`, which allocates, so that the module needs only `core`.
    pub fn no_std(mut self, no_std: bool) -> Self {
        self.features.allocation = !no_std;
        self
    }

    /// Writes to this folder, and not to cargo's `OUT_DIR`.
    pub fn out_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.out_dir = Some(folder.into());
        self
    }

    /// Compiles. On a fault it shows the message through cargo, and ends the build script.
    pub fn compile(self) {
        if let Err(error) = self.try_compile() {
            error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
            std::process::exit(1);
        }
    }

    /// Compiles, writes `NAME.rs` and a static library, and tells cargo to link that and when to rerun.
    pub fn try_compile(self) -> Result<()> {
        let Build { program, weights, mut options, features, out_dir } = self;
        let folder = out_dir.or(env::var_os("OUT_DIR").map(PathBuf::from));
        let folder = folder
            .ok_or_else(|| Error::usage("OUT_DIR is not set: run this from a build script, or give `out_dir`"))?;
        for path in weights.iter().chain([&program, &folder]) {
            if path.to_str().is_none_or(|path| path.contains('\n')) {
                return Err(Error::usage(format!("cargo cannot be told of the path {path:?}")));
            }
        }
        weights.iter().chain([&program]).for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
        for path in &weights {
            options.weights.append(Arrays::read(path)?);
        }
        if options.target.is_none() {
            let enabled = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
            let has_v4 = ["avx512f", "avx512bw", "avx512dq", "avx512vl"]
                .iter()
                .all(|wanted| enabled.split(',').any(|feature| feature == *wanted));
            options.target = env::var("TARGET").ok();
            options.cpu = options.cpu.or(has_v4.then(|| "x86-64-v4".to_owned()));
        }
        let compiled = Program::read(&program)?.compile(&options)?;
        compiled.warnings().iter().for_each(|warning| println!("cargo::warning={warning}"));
        let name = compiled.name();
        let library = package::archive(&[("model.o", &compiled.object()?)], &compiled.program.target)?;
        write_file(folder.join(format!("libhlolift_{name}.a")), library)?;
        write_file(folder.join(format!("{name}.rs")), rust_module(&compiled, features))?;
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-link-lib=static:+verbatim=libhlolift_{name}.a");
        Ok(())
    }
}
