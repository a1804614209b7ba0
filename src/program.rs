//! A program as it was read, and its way to a graph with the weights bound.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use hlolift_frontend::{Bytecode, ImportOptions, Module};
use hlolift_passes::evaluate::evaluate_op;

use crate::arrays::Entry;
use crate::given::Given;
use crate::graph::{custom_calls, on_large_stack};
use crate::keys::Label;
use crate::options::Size;
use crate::weights::Unused;
use crate::{Compiled, Error, Graph, Options, Result, Signature, donation};

/// The largest file that is read.
const MAX_FILE_BYTES: u64 = 16 << 30;

const EXPORT_TEXT: &str =
    "export text: `jax.jit(f).lower(*args).as_text()`, or `exported.mlir_module()` with jax.export";

/// A program: HLO or StableHLO text, StableHLO's portable bytecode, or a file of `jax.export`'s `serialize()`. Which
/// of them it is shows in its contents.
#[derive(Clone)]
pub struct Program {
    /// What errors call it.
    origin: String,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    Text(String),
    Bytecode(Arc<Bytecode>),
}

impl Program {
    /// A program from its text. Faults in it show when it is compiled.
    pub fn from_text(text: impl Into<String>) -> Self {
        Program { origin: "model".to_owned(), contents: Contents::Text(text.into()) }
    }

    /// Reads a program's file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| Error::file("read", path, cause))?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
            return Err(too_large(path));
        }
        Self::from_reader(file, path)
    }

    /// Reads a program from a stream, or from a slice of bytes. `origin` is what errors call it, and gives the
    /// function its default name.
    pub fn from_reader(reader: impl Read, origin: impl AsRef<Path>) -> Result<Self> {
        let (origin, mut bytes) = (origin.as_ref(), Vec::new());
        reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|cause| Error::file("read", origin, cause))?;
        let refuse = |what: &str| Error::invalid(format!("{} is {what}", origin.display()));
        let origin_text = origin.display().to_string();
        match bytes[..] {
            _ if bytes.len() as u64 > MAX_FILE_BYTES => Err(too_large(origin)),
            _ if Bytecode::is_in(&bytes) => {
                let read = || Bytecode::read(bytes).map_err(|error| Error::in_bytecode(error, &origin_text, |_| None));
                let contents = Contents::Bytecode(Arc::new(on_large_stack(read)?));
                Ok(Program { origin: origin_text, contents })
            }
            // An HloModuleProto opens with two strings, its name and its entry's, as fields 1 and 2.
            [0x0A, length, ref rest @ ..] if rest.get(usize::from(length)) == Some(&0x12) => {
                Err(refuse(&format!("a protobuf, not text or bytecode; {EXPORT_TEXT}")))
            }
            _ => match String::from_utf8(bytes) {
                Ok(text) => Ok(Program { origin: origin_text, contents: Contents::Text(text) }),
                Err(error) => {
                    let at = error.utf8_error().valid_up_to();
                    Err(refuse(&format!(
                        "neither bytecode nor UTF-8 text (at byte {at}); if it is a protobuf, {EXPORT_TEXT}"
                    )))
                }
            },
        }
    }

    /// Parses and checks the program, and applies the options that concern parameters: shapes, weights and donations.
    pub fn import(&self, options: &Options) -> Result<Graph> {
        on_large_stack(|| self.import_for(options, &[]))
    }

    /// As [`Program::import`] and then [`Graph::join`], with one set of options. Each function is named after its file,
    /// and takes the weights that have its parameters' keys.
    pub fn import_all(programs: &[Program], options: &Options) -> Result<Graph> {
        let import = |program: &Program| on_large_stack(|| program.import_part(options, None, &[]));
        let (graphs, used): (Vec<_>, Vec<_>) =
            programs.iter().map(import).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let mut graph = Graph::join(options.name.as_deref().unwrap_or("model"), graphs)?;
        graph.warn_of_unused(options, used.into_iter().reduce(Used::with).expect("there is a program"))?;
        Ok(graph)
    }

    /// As [`Program::import`], where the parameters that no weight binds have these shapes, in order.
    pub(crate) fn import_for(&self, options: &Options, arguments: &[&[usize]]) -> Result<Graph> {
        let (mut graph, used) = self.import_part(options, options.name.as_deref(), arguments)?;
        graph.warn_of_unused(options, used)?;
        Ok(graph)
    }

    /// The graph, and what it leaves for other programs.
    fn import_part<'o>(
        &self,
        options: &'o Options,
        name: Option<&str>,
        arguments: &[&[usize]],
    ) -> Result<(Graph, Used<'o>)> {
        let (start, (target, mut pipeline), sizes) = (Instant::now(), options.resolve()?, options.sizes()?);
        let name = crate::bindings::function_name(name, Path::new(&self.origin))?;
        let (mut modules, mut warnings, mut used) = (Vec::new(), Vec::new(), None);
        for size in &sizes {
            let (module, given) = on_large_stack(|| self.module(options, size, arguments))?;
            if !given.suits_size && sizes.len() > 1 {
                continue;
            }
            // A weight that binds nothing may be why the import fails.
            let mut module = module.or_else(|fault| given.weights.unused().warning().and(Err(fault)))?;
            given.check_shapes(&module)?;
            name_results(&mut module, &options.result_names)?;
            let state = donation::donate(&mut module, &options.donated, &options.state)?;
            warnings = given.weights.bind(&mut module, given.are_all_given || options.counts_hoisted)?;
            warnings.extend(donation::pair(&mut module));
            modules.push(module);
            used = Some(Used { unused_weights: given.weights.unused(), state });
        }
        let used =
            used.ok_or_else(|| Error::invalid("the arguments have the shapes of none of the sizes that are given"))?;
        for module in &mut modules {
            on_large_stack(|| {
                hlolift_passes::partition::partition(module);
                donation::check_initial_values(&Signature::of(module))
            })?;
        }
        if let (None, Some(count)) = (options.split_annotated, modules[0].ignored_devices) {
            warnings.push(format!(
                "the program is annotated for {count} devices, but is one function on whole arrays; choose with `--annotations split` or `ignore`"
            ));
        }
        pipeline.shares_weights = sizes.len() > 1;
        let timings = vec![("import", start.elapsed())];
        let line_ends = match &self.contents {
            Contents::Text(text) => Some(text.match_indices('\n').map(|(offset, _)| offset).collect()),
            Contents::Bytecode(_) => None,
        };
        let (programs, external_weights, dump) = (Vec::new(), options.external_weights, options.dump.clone());
        Ok((
            Graph { modules, name, programs, external_weights, line_ends, target, pipeline, dump, warnings, timings },
            used,
        ))
    }

    /// Compiles it, as [`Program::import`] and then [`Graph::compile`] do.
    pub fn compile(&self, options: &Options) -> Result<Compiled> {
        self.import(options)?.compile()
    }

    /// The program for one size, and what its parameters are given. A fault in that comes first, as it may be why the
    /// import fails.
    fn module<'o>(
        &self,
        options: &'o Options,
        size: &Size<'o>,
        arguments: &[&[usize]],
    ) -> Result<(Result<Module>, Given<'o>)> {
        let given = OnceCell::new();
        let shapes = |names: &[Option<&str>]| {
            let labels: Vec<_> = names.iter().enumerate().map(|(number, &name)| Label { number, name }).collect();
            let given = given.get_or_init(|| Given::new(&labels, options, size, arguments));
            given.as_ref().map_or(Vec::new(), |given| given.shapes.clone())
        };
        let evaluate = |op: &_, operands: &_| evaluate_op(op, operands).ok();
        let import_options = ImportOptions {
            shapes: &shapes,
            evaluate,
            externs: &options.externs,
            splits_annotated: options.split_annotated == Some(true),
        };
        let module = match &self.contents {
            Contents::Text(text) => hlolift_frontend::import(text, &import_options)
                .map_err(|error| Error::in_text(error, &self.origin, text)),
            Contents::Bytecode(bytecode) => hlolift_frontend::import_bytecode(bytecode, &import_options)
                .map_err(|error| Error::in_bytecode(error, &self.origin, |offset| bytecode.operation_at(offset))),
        };
        match given.into_inner() {
            Some(given) => Ok((module, given?)),
            None => Err(module.expect_err("an import that succeeds has asked for the shapes")),
        }
    }
}

impl Graph {
    /// For the weights and the custom calls of the options that no program has. Such state is an error.
    fn warn_of_unused(&mut self, options: &Options, used: Used) -> Result<()> {
        donation::check_all_taken(&options.state, &used.state)?;
        self.warnings.extend(used.unused_weights.warning()?);
        let called = custom_calls(&self.modules);
        let unused = options.externs.iter().filter(|target| !called.contains(target));
        self.warnings.extend(unused.map(|target| format!("the program makes no custom call `{target}`")));
        Ok(())
    }
}

fn too_large(path: &Path) -> Error {
    Error::invalid(format!("{} is larger than the limit of {} GiB", path.display(), MAX_FILE_BYTES >> 30))
}

/// Gives the arrays among the results these names, if there are any.
fn name_results(module: &mut Module, names: &[String]) -> Result<()> {
    let count = module.result_sizes.iter().filter(|size| size.is_none()).count();
    if names.is_empty() {
        return Ok(());
    } else if names.len() != count {
        return Err(Error::usage(format!("the program has {count} results, but {} names are given", names.len())));
    }
    let (mut names, mut name) = (names.iter(), None);
    for (own, size_of) in module.result_names.iter_mut().zip(&module.result_sizes) {
        name = if size_of.is_some() { name } else { names.next() };
        *own = name.cloned();
    }
    Ok(())
}

/// What of the options' arrays a program has used.
struct Used<'o> {
    unused_weights: Unused<'o>,
    state: Vec<&'o Entry>,
}

impl Used<'_> {
    fn with(self, other: Self) -> Self {
        Used {
            unused_weights: self.unused_weights.in_both(other.unused_weights),
            state: [self.state, other.state].concat(),
        }
    }
}
