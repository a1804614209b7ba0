//! Compiles a model from a crate's `build.rs`, links it, and writes a safe Rust module around it.
//!
//! ```no_run
//! // build.rs
//! hlolift::build::Build::new("model.mlir").weights("weights.npz").compile();
//! ```
//!
//! The crate then has `mod model { include!(concat!(env!("OUT_DIR"), "/model.rs")); }`, and calls
//! `model::Model::new()?.call(model::Arguments { .. }, model::Results { .. })`. It links none of the compiler. It
//! depends on `hlolift-runtime` only if it asks for [`Build::threads`], or if the model has the runtime's linear algebra
//! or talks to the host.

use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::xxh3_128;

use crate::bindings::{RustFeatures, rust_module};
use crate::{Arrays, Compiled, Error, Options, Program, Result, package, write_file};

/// One model to compile. Its name, for the module's file, is the program file's unless an option gives another. Its
/// symbols also hold a hash of its code and weights, so the models of different crates never stand in for each other.
#[derive(Clone, Debug)]
pub struct Build {
    programs: Vec<PathBuf>,
    weights: Vec<PathBuf>,
    state: Vec<PathBuf>,
    options: Options,
    features: RustFeatures,
    out_dir: Option<PathBuf>,
}

impl Build {
    /// Starts from any file that [`Program::read`] takes.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let features = RustFeatures { threads: false, allocation: true };
        Build {
            programs: vec![program.into()],
            weights: Vec::new(),
            state: Vec::new(),
            options: Options::default(),
            features,
            out_dir: None,
        }
    }

    /// Adds a program that shares the weights and the arena. Each is then a module of its file's name, inside one that
    /// is called `model` unless an option gives another name.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.programs.push(path.into());
        self
    }

    /// Binds the parameters that an `.npz` or `.safetensors` file names, or a sharded checkpoint's `index.json`.
    pub fn weights(mut self, path: impl Into<PathBuf>) -> Self {
        self.weights.push(path.into());
        self
    }

    /// Makes the parameters that such a file names the module's `State`, which starts with its arrays.
    pub fn state(mut self, path: impl Into<PathBuf>) -> Self {
        self.state.push(path.into());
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

    /// Compiles, writes `NAME.rs` and a static library, and tells cargo to link that and when to rerun. With
    /// [`Options::external_weights`] it writes `NAME.weights` too.
    pub fn try_compile(self) -> Result<()> {
        let Build { programs, weights, state, mut options, features, out_dir } = self;
        let folder = out_dir.or(env::var_os("OUT_DIR").map(PathBuf::from));
        let folder = folder
            .ok_or_else(|| Error::usage("OUT_DIR is not set: run this from a build script, or give `out_dir`"))?;
        let folder_text = for_cargo(&folder)?;
        let watch = |path: &Path| for_cargo(path).map(|path| println!("cargo::rerun-if-changed={path}"));
        programs.iter().try_for_each(|program| watch(program))?;
        for path in &weights {
            options.weights.append(Arrays::read(path)?);
        }
        for path in &state {
            options.state.append(Arrays::read(path)?);
        }
        options.weights.files().chain(options.state.files()).try_for_each(watch)?;
        if options.target.is_none() {
            let enabled = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
            let has_v4 = ["avx512f", "avx512bw", "avx512dq", "avx512vl"]
                .iter()
                .all(|wanted| enabled.split(',').any(|feature| feature == *wanted));
            options.target = env::var("TARGET").ok();
            options.cpu = options.cpu.or(has_v4.then(|| "x86-64-v4".to_owned()));
        }
        let compiled = match &programs.iter().map(Program::read).collect::<Result<Vec<_>>>()?[..] {
            [only] => only.compile(&options)?,
            several => Program::import_all(several, &options)?.compile()?,
        };
        compiled.warnings().iter().for_each(|warning| println!("cargo::warning={warning}"));
        let (name, prefix) = (compiled.name(), symbol_prefix(&compiled)?);
        let (object, library) = (compiled.object_with(Some(&prefix))?.to_bytes(), format!("lib{prefix}.a"));
        remove_libraries(&folder, name);
        write_file(folder.join(&library), package::archive(&[("model.o", &object)], &compiled.program.target)?)?;
        write_file(folder.join(format!("{name}.rs")), rust_module(&compiled, &prefix, features))?;
        if options.external_weights {
            compiled.write_weights(folder.join(format!("{name}.weights")))?;
        }
        println!("cargo::rustc-link-search=native={folder_text}");
        println!("cargo::rustc-link-lib=static:+verbatim={library}");
        Ok(())
    }
}

fn for_cargo(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains('\n'));
    text.ok_or_else(|| Error::usage(format!("cargo cannot be told of the path {path:?}")))
}

/// `hlolift_NAME_HASH`. A linker takes the first symbol of a name, and the first library, so both are named by contents.
fn symbol_prefix(compiled: &Compiled) -> Result<String> {
    let stem = format!("hlolift_{}", compiled.name());
    Ok(format!("{stem}_{:032x}", xxh3_128(&compiled.object_with(Some(&stem))?.to_bytes())))
}

/// Cargo keeps the folder between builds, where the libraries of earlier contents would pile up.
fn remove_libraries(folder: &Path, name: &str) {
    let start = format!("libhlolift_{name}_");
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let file = entry.file_name();
        let hash = file.to_str().and_then(|file| file.strip_prefix(&start)?.strip_suffix(".a"));
        if hash.is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())) {
            // One that stays only takes up room.
            let _ = fs::remove_file(entry.path());
        }
    }
}
