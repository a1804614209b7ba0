//! Machine code, and the forms in which it leaves the compiler.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hlolift_codegen::backend::{BackendError, CRANELIFT_BITS};
use hlolift_codegen::link::{LinkError, NamedCode, Object, Program, Symbols};
use hlolift_codegen::{CallOut, CodegenOptions, Compilation, Launch, Probe, compile};
use hlolift_frontend::Module;

use crate::files::write_with;
use crate::graph::on_large_stack;
use crate::package::OutputKind;
use crate::{Error, ErrorKind, Function, Graph, Result, Signature, bindings};

/// A call fits a thread with 512 KiB of stack. The rest of that is for the runtime, and for the caller's own frames.
const MOST_STACK_BYTES: usize = 448 << 10;

/// What the bindings' own lists and structs take, unoptimised.
const STACK_BYTES_PER_ARRAY: usize = 64;
/// The runtime's routines do not recurse, and keep their matrices in the arena.
const LINALG_STACK_BYTES: usize = 8 << 10;
/// The least that glibc gives a thread on x86-64. That holds its own data, the runtime's pool, and the registers that the
/// dynamic linker or a signal saves.
const SYSTEM_STACK_BYTES: usize = 16 << 10;

/// A compiled program.
pub struct Compiled {
    pub(crate) graph: Graph,
    pub(crate) program: Program,
    pub(crate) launches: Vec<Launch>,
    pub(crate) sites: Vec<Launch>,
    pub(crate) calls_out: Arc<[CallOut]>,
    signatures: Vec<Signature>,
}

/// One program of an object.
pub(crate) struct Export<'c> {
    pub name: String,
    /// One for each size, as is each symbol.
    pub signatures: &'c [Signature],
    pub symbols: Vec<String>,
    /// That of the data which its state starts with.
    pub initial_symbol: String,
}

impl From<LinkError> for Error {
    fn from(error: LinkError) -> Self {
        let kind = match error {
            LinkError::NameTaken(_) | LinkError::Foreign(_) => ErrorKind::Usage,
            LinkError::Undefined(_) | LinkError::TooLarge { .. } => ErrorKind::Unsupported,
            LinkError::Memory { .. } => ErrorKind::System,
            LinkError::Layout(_) => ErrorKind::Internal,
        };
        Error::new(kind, error.to_string())
    }
}

impl Compiled {
    pub(crate) fn generate(mut graph: Graph, profile: Option<Probe>) -> Result<Self> {
        let start = Instant::now();
        let (keep_listings, external_weights) = (graph.dump.is_some(), graph.external_weights);
        let options = CodegenOptions { keep_listings, profile: profile.clone(), external_weights };
        let Compilation { program, launches, sites, calls_out, listings } =
            match compile(&graph.modules, &graph.target, options) {
                Ok(compilation) => compilation,
                // Cranelift's own back end has every instruction, so the user still gets the right results.
                Err(fault @ BackendError::Wide(_)) if graph.target.vector_bits() > CRANELIFT_BITS => {
                    graph.warnings.push(format!("{fault}, so the program has 128-bit vectors; please report this bug"));
                    graph.target = graph.target.narrowed(CRANELIFT_BITS);
                    graph.pipeline.machine = graph.target.machine();
                    graph.optimise()?;
                    return Self::generate(graph, profile);
                }
                Err(fault) => return Err(Error::new(ErrorKind::Internal, format!("{fault}; please report this bug"))),
            };
        if program.stack_bytes() > MOST_STACK_BYTES {
            let message = format!(
                "the program holds so many arrays at once that its code would take {} KiB of stack, and the limit is {}; stack small arrays into larger ones",
                program.stack_bytes().div_ceil(1024),
                MOST_STACK_BYTES >> 10
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        graph.timings.push(("code generation", start.elapsed()));
        let listing =
            |function: &NamedCode| format!("{}:\n{}\n", function.name, function.code.disassembly(&graph.target));
        graph.dump_file("plan.txt", || listings.plans)?;
        graph.dump_file("schedules.txt", || listings.schedules)?;
        graph.dump_file("code.clif", || listings.clif)?;
        graph.dump_file("code.s", || program.functions.iter().map(listing).collect())?;
        Ok(Compiled {
            signatures: graph.modules.iter().map(Signature::of).collect(),
            graph,
            program,
            launches,
            sites,
            calls_out: calls_out.into(),
        })
    }

    /// Whether it calls the runtime's linear algebra.
    pub(crate) fn needs_linalg(&self) -> bool {
        self.program.externals().iter().any(|name| hlolift_runtime::symbol(name).is_some())
    }

    /// The programs, whose symbols are their names unless there is a prefix that makes them unique.
    pub(crate) fn exports(&self, prefix: Option<&str>) -> Vec<Export<'_>> {
        let export = |(name, modules): (String, std::ops::Range<usize>)| {
            let stem = prefix.map_or(name.clone(), |prefix| format!("{prefix}_{name}"));
            let symbol = |size| if modules.len() == 1 { stem.clone() } else { format!("{stem}_size{size}") };
            let initial_symbol = format!("{stem}_initial_values");
            Export {
                symbols: (0..modules.len()).map(symbol).collect(),
                initial_symbol,
                name,
                signatures: &self.signatures[modules],
            }
        };
        self.graph.named_modules().into_iter().map(export).collect()
    }

    pub(crate) fn object_with(&self, prefix: Option<&str>) -> Result<Object<'_>> {
        let exports = self.exports(prefix);
        let entries: Vec<String> = exports.iter().flat_map(|export| export.symbols.clone()).collect();
        let prefix = prefix.unwrap_or(self.name()).to_owned();
        let mut taken: Vec<_> = bindings::SHARED_NAMES.iter().map(|suffix| format!("{prefix}_{suffix}")).collect();
        taken.extend(
            exports
                .iter()
                .flat_map(|export| bindings::PROGRAM_NAMES.iter().map(|suffix| format!("{}_{suffix}", export.name))),
        );
        for symbol in &entries {
            bindings::check_export(symbol)?;
            if taken.contains(symbol) {
                return Err(Error::usage(format!(
                    "two things in the object would be called `{symbol}`; rename a program"
                )));
            }
            taken.push(symbol.clone());
        }
        let values: Vec<_> =
            exports.iter().map(|export| bindings::Interface::of(export.signatures).initial_values()).collect();
        let data = exports.iter().zip(&values).map(|(export, values)| (export.initial_symbol.as_str(), &values[..]));
        let data: Vec<_> = data.filter(|(_, values)| !values.is_empty()).collect();
        Ok(self.program.to_object(&Symbols { prefix, entries }, &data)?)
    }

    /// The function's C name, or the name of several programs' library.
    pub fn name(&self) -> &str {
        &self.graph.name
    }

    /// What the function takes and gives. Of several sizes, it is the first's.
    pub fn signature(&self) -> &Signature {
        &self.signatures[0]
    }

    /// A signature for each size that [`Options::shapes`](crate::Options::shapes) gives, of each program in turn.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// The targets of the custom calls that it makes, of those that [`Options::externs`](crate::Options::externs) declares.
    pub fn custom_calls(&self) -> Vec<String> {
        crate::graph::custom_calls(&self.graph.modules)
    }

    /// The size of the scratch memory that a call needs.
    pub fn arena_bytes(&self) -> usize {
        self.program.arena_bytes
    }

    /// The stack of a thread that makes a call, or runs a part of one. Its own frames, handlers, custom calls and MPI are
    /// extra.
    pub fn stack_bytes(&self) -> usize {
        let arrays = self.signatures.iter().map(|each| each.parameters.len() + each.results.len()).max().unwrap_or(0);
        let has_system = self.graph.target.triple().operating_system.to_string() != "none";
        let extras = [(self.needs_linalg(), LINALG_STACK_BYTES), (has_system, SYSTEM_STACK_BYTES)];
        let extra: usize = extras.iter().filter(|(is_needed, _)| *is_needed).map(|(_, bytes)| bytes).sum();
        (self.program.stack_bytes() + STACK_BYTES_PER_ARRAY * arrays + extra).next_multiple_of(4096)
    }

    /// What was odd but not wrong, such as weights that no parameter takes.
    pub fn warnings(&self) -> &[String] {
        self.graph.warnings()
    }

    /// How long each step of compiling took, in order.
    pub fn timings(&self) -> &[(&'static str, Duration)] {
        self.graph.timings()
    }

    /// The bytes of an object file for the target. A function with a name of the C library's is refused.
    pub fn object(&self) -> Result<Vec<u8>> {
        Ok(self.object_with(None)?.to_bytes())
    }

    /// A header that declares the function, for C99 and C++.
    pub fn header(&self) -> String {
        bindings::c_header(self)
    }

    /// Writes a static library if the path ends in `.a`, a shared one for `.so`, `.so.1` or `.dylib`, and else the
    /// object file. Windows' `.lib` and `.dll` are refused. The libraries need the `cli` feature.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match OutputKind::of(path)? {
            OutputKind::Object => {
                let object = self.object_with(None)?;
                write_with(path, |file| object.write(file))
            }
            #[cfg(feature = "cli")]
            OutputKind::StaticLibrary => self.write_static_library(path),
            #[cfg(feature = "cli")]
            OutputKind::SharedLibrary => {
                self.link(path, |library| write_with(path, |file| std::io::copy(library, file).map(drop)))
            }
            #[cfg(not(feature = "cli"))]
            _ => Err(Error::usage("writing a library needs hlolift's `cli` feature")),
        }
    }

    /// Writes the weights that [`Options::external_weights`](crate::Options::external_weights) leaves out of the object.
    pub fn write_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        let external = self
            .program
            .external
            .ok_or_else(|| Error::usage("the weights are in the object; set `external_weights`"))?;
        write_with(path.as_ref(), |file| self.program.write_weights(external, file))
    }

    /// Makes it callable in this process. The target must be one that this machine can run. Of several sizes, it
    /// is the first.
    pub fn load(&self) -> Result<Function> {
        Ok(self.load_sizes()?.swap_remove(0))
    }

    /// As [`Compiled::load`], with a function for each size of each program. They share their weights and kernels.
    pub fn load_sizes(&self) -> Result<Vec<Function>> {
        let custom_call = hlolift_runtime::custom_call_as_request as *const u8;
        let resolve = |name: &str| hlolift_runtime::symbol(name).or(Some(custom_call));
        let loaded = Arc::new(on_large_stack(|| Ok(self.program.load(&resolve)?))?);
        let function = |(size, module): (usize, &Module)| {
            Function::new(loaded.clone(), self.calls_out.clone(), size, self.signatures[size].clone(), &module.entry)
        };
        Ok(self.graph.modules.iter().enumerate().map(function).collect())
    }
}
