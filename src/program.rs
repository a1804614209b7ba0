//! A program's text, and its way to a graph with the weights bound.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use hlolift_frontend::{Builder, Donation, ImportOptions, Module};
use hlolift_passes::evaluate::evaluate_op;

use crate::error::printable;
use crate::graph::{custom_calls, on_large_stack};
use crate::options::Size;
use crate::signature::{describe, is_key, padded};
use crate::{Compiled, Error, Graph, Options, Result};

/// The most text that is read.
const MAX_TEXT_BYTES: u64 = 16 << 30;

const EXPORT_TEXT: &str =
    "export text: `jax.jit(f).lower(*args).as_text()`, or `exported.mlir_module()` with jax.export";

/// The text of a program, in HLO or in StableHLO. The language is told from the text.
#[derive(Clone)]
pub struct Program {
    /// What errors call it.
    origin: String,
    text: String,
}

impl Program {
    /// A program from its text. Faults in it show when it is compiled.
    pub fn from_text(text: impl Into<String>) -> Self {
        Program { origin: "model".to_owned(), text: text.into() }
    }

    /// Reads a program's file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| Error::file("read", path, cause))?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_TEXT_BYTES) {
            return Err(too_large(path));
        }
        Self::from_reader(file, path)
    }

    /// Reads a program from a stream. `origin` is what errors call it, and gives the function its default name.
    pub fn from_reader(reader: impl Read, origin: impl AsRef<Path>) -> Result<Self> {
        let (origin, mut bytes) = (origin.as_ref(), Vec::new());
        reader.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).map_err(|cause| Error::file("read", origin, cause))?;
        let refuse = |what: &str| Error::invalid(format!("{} is {what}", origin.display()));
        match bytes[..] {
            _ if bytes.len() as u64 > MAX_TEXT_BYTES => Err(too_large(origin)),
            [b'M', b'L', 0xEF, b'R', ..] => Err(refuse(&format!("MLIR bytecode, not text; {EXPORT_TEXT}"))),
            // An HloModuleProto opens with two strings, its name and its entry's, as fields 1 and 2.
            [0x0A, length, ref rest @ ..] if rest.get(usize::from(length)) == Some(&0x12) => {
                Err(refuse(&format!("a protobuf, not text; {EXPORT_TEXT}")))
            }
            _ => match String::from_utf8(bytes) {
                Ok(text) => Ok(Program { origin: origin.display().to_string(), text }),
                Err(error) => {
                    let at = error.utf8_error().valid_up_to();
                    Err(refuse(&format!(
                        "not UTF-8 text (at byte {at}); if it is a protobuf or a serialised export, {EXPORT_TEXT}"
                    )))
                }
            },
        }
    }

    /// Parses and checks the text, and applies the options that concern parameters: shapes, weights and donations.
    pub fn import(&self, options: &Options) -> Result<Graph> {
        on_large_stack(|| self.import_for(options, &[]))
    }

    /// As [`Program::import`], where the parameters that no weight binds have these shapes, in order.
    pub(crate) fn import_for(&self, options: &Options, arguments: &[&[usize]]) -> Result<Graph> {
        let (start, (target, mut pipeline), sizes) = (Instant::now(), options.resolve()?, options.sizes()?);
        let name = crate::bindings::function_name(options.name.as_deref(), Path::new(&self.origin))?;
        let mut modules = Vec::new();
        for size in &sizes {
            let mut suits = true;
            let module = on_large_stack(|| self.module(options, size, arguments, &mut suits));
            if suits || sizes.len() == 1 {
                modules.push(module?);
            }
        }
        if modules.is_empty() {
            return Err(Error::invalid("the arguments have the shapes of none of the sizes that are given"));
        }
        let mut warnings = Vec::new();
        for module in &mut modules {
            donate(module, &options.donated)?;
            warnings = bind_weights(module, options)?;
            on_large_stack(|| {
                hlolift_passes::partition::partition(module);
                Ok(())
            })?;
        }
        if let (None, Some(count)) = (options.split_annotated, modules[0].ignored_devices) {
            warnings.push(format!(
                "the program is annotated for {count} devices, but is one function on whole arrays; choose with `--annotations split` or `ignore`"
            ));
        }
        let called = custom_calls(&modules);
        let unused = options.externs.iter().filter(|target| !called.contains(target));
        warnings.extend(unused.map(|target| format!("the program makes no custom call `{target}`")));
        pipeline.machine.shares_weights = sizes.len() > 1;
        let timings = vec![("import", start.elapsed())];
        let line_ends = self.text.match_indices('\n').map(|(offset, _)| offset).collect();
        Ok(Graph { modules, name, line_ends, target, pipeline, dump: options.dump.clone(), warnings, timings })
    }

    /// Compiles it, as [`Program::import`] and then [`Graph::compile`] do.
    pub fn compile(&self, options: &Options) -> Result<Compiled> {
        self.import(options)?.compile()
    }

    /// The program for one size. `suits` is cleared if an argument's shape is not that size's.
    fn module(&self, options: &Options, size: &Size, arguments: &[&[usize]], suits: &mut bool) -> Result<Module> {
        let matchers = RefCell::new([options.weights.matcher(), options.shapes_like.matcher()]);
        let (arguments, suits) = (RefCell::new(arguments.iter().copied()), Cell::from_mut(suits));
        let shapes = |number, name: Option<&str>| {
            let like =
                matchers.borrow_mut().iter_mut().find_map(|matcher| Some(matcher.take(number, name).ok()??.shape()));
            let like = like.or_else(|| arguments.borrow_mut().next());
            let given = size.iter().find(|(key, _)| is_key(key, number, name)).map(|&(_, shape)| shape);
            suits.set(suits.get() && given.zip(like).is_none_or(|(given, like)| given == like));
            given.or(like).map(Into::into)
        };
        let evaluate = |op: &_, operands: &_| evaluate_op(op, operands).ok();
        let import_options = ImportOptions {
            shapes: &shapes,
            evaluate,
            externs: &options.externs,
            splits_annotated: options.split_annotated == Some(true),
        };
        let mut module = hlolift_frontend::import(&self.text, &import_options)
            .map_err(|error| Error::in_text(error, &self.origin, &self.text))?;
        for &(key, shape) in size {
            let parameter = keyed(&mut module, key)?;
            if parameter.ty.shape[..] != *shape {
                let parameter_name = describe(parameter.number, parameter.name.as_deref());
                return Err(Error::invalid(format!(
                    "{parameter_name} is {}, and cannot have the shape {shape:?}",
                    parameter.ty
                )));
            }
        }
        Ok(module)
    }
}

fn too_large(path: &Path) -> Error {
    Error::invalid(format!("{} is larger than the limit of {} GiB", path.display(), MAX_TEXT_BYTES >> 30))
}

fn keyed<'m>(module: &'m mut Module, key: &str) -> Result<&'m mut hlolift_frontend::Parameter> {
    let found = module.parameters.iter_mut().find(|parameter| is_key(key, parameter.number, parameter.name.as_deref()));
    found.ok_or_else(|| {
        Error::invalid(format!("no parameter has the key `{}`; a key is `arr_N` or a parameter's name", printable(key)))
    })
}

fn donate(module: &mut Module, keys: &[String]) -> Result<()> {
    for key in keys {
        let parameter = keyed(module, key)?;
        if parameter.donation == Donation::None {
            parameter.donation = Donation::Donor;
        }
    }
    Ok(())
}

/// Turns the parameters that have weights into constants, and returns a warning if some weights were not used.
fn bind_weights(module: &mut Module, options: &Options) -> Result<Vec<String>> {
    if options.weights.is_empty() {
        return Ok(Vec::new());
    }
    let (builder, mut matcher) = (Builder::new(module.entry.name()), options.weights.matcher());
    let (mut arguments, mut remaining) = (Vec::new(), Vec::new());
    for group in module.parameters.chunk_by(|_, next| next.size_of.is_some()) {
        let (number, name) = (group[0].number, group[0].name.as_deref());
        let is_seed = module.is_seeded && arguments.len() + 1 == module.parameters.len();
        if let Some(entry) = if is_seed { None } else { matcher.take(number, name)? } {
            let bounded: Vec<_> = group.iter().filter_map(|size| size.size_of).collect();
            arguments.extend(
                padded(entry, &group[0].ty, &bounded, &describe(number, name))?
                    .into_iter()
                    .map(|literal| builder.constant(literal)),
            );
        } else {
            remaining.extend_from_slice(group);
            arguments.extend(group.iter().map(|parameter| builder.parameter(parameter.ty.clone())));
        }
    }
    let unused: Vec<_> = matcher.unused().collect();
    if remaining.len() == module.parameters.len() {
        let example = module
            .parameters
            .first()
            .map_or("the program has none".to_owned(), |p| format!("the first is {}", describe(0, p.name.as_deref())));
        return Err(Error::invalid(format!("no weight, such as {}, has the key of a parameter; {example}", unused[0])));
    }
    module.entry = builder.finish(&builder.inline(&module.entry, &arguments));
    module.parameters = remaining;
    Ok(match unused[..] {
        [] => Vec::new(),
        [only] => vec![format!("{only} is for no parameter, and is left out")],
        [first, ..] => {
            vec![format!("{first} and {} more arrays are for no parameter, and are left out", unused.len() - 1)]
        }
    })
}
