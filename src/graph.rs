//! A program between its text and its machine code, and the passes over it.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hlolift_codegen::target::Target;
use hlolift_frontend::{Effect, MAX_ELEMENTS, Module, Op, Recipient, TooLarge};
use hlolift_passes::pipeline::{self, Pass, Step};

use crate::{Compiled, Error, ErrorKind, Result, Signature, write_file};

/// An imported program, which passes rewrite. See [`Program::import`](crate::Program::import).
#[derive(Clone)]
pub struct Graph {
    /// One for each size of each program.
    pub(crate) modules: Vec<Module>,
    pub(crate) name: String,
    /// If there are several programs: each one's name, and its modules.
    pub(crate) programs: Vec<(String, Range<usize>)>,
    pub(crate) external_weights: bool,
    /// The offset of each newline in the text. Bytecode has no lines, nor have several programs.
    pub(crate) line_ends: Option<Vec<usize>>,
    pub(crate) target: Target,
    pub(crate) pipeline: pipeline::Options,
    pub(crate) dump: Option<PathBuf>,
    pub(crate) warnings: Vec<String>,
    pub(crate) timings: Vec<(&'static str, Duration)>,
}

/// A pass that [`Graph::run_passes`] can run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PassInfo {
    /// What it is called in options.
    pub name: &'static str,
    /// What it does, in a line.
    pub summary: &'static str,
    /// Whether it can be disabled.
    pub is_optional: bool,
}

/// Every pass, in the order in which compiling first runs it.
pub fn passes() -> Vec<PassInfo> {
    pipeline::passes()
        .iter()
        .map(|pass| PassInfo { name: pass.name, summary: pass.summary, is_optional: pass.optional })
        .collect()
}

pub(crate) fn pass_named(name: &str) -> Result<&'static Pass> {
    let all = pipeline::passes();
    let names = || all.iter().map(|pass| pass.name).collect::<Vec<_>>().join(", ");
    all.iter()
        .copied()
        .find(|pass| pass.name == name)
        .ok_or_else(|| Error::usage(format!("there is no pass `{name}`; there are {}", names())))
}

/// Runs part of the compiler on a stack that holds the deepest nesting allowed, whatever thread the caller is on.
/// A nested call keeps that stack, whose pages are then mapped already.
/// A panic there is the compiler's own bug, but for an array that outgrows the limit.
pub(crate) fn on_large_stack<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    stacker::maybe_grow(255 << 20, 256 << 20, || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)))
        .unwrap_or_else(|payload| {
            let Some(TooLarge { ty, location }) = payload.downcast_ref() else {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "this is a bug in the compiler; please report it, with the program",
                ));
            };
            let subject =
                location.offset.map_or("the program".to_owned(), |offset| format!("the operation at byte {offset}"));
            Err(Error::invalid(format!(
                "{subject} needs an array {ty}, which is too large: the limit is {MAX_ELEMENTS} elements"
            )))
        })
}

/// The distinct calls out of a program.
pub(crate) fn effects(modules: &[Module]) -> Vec<Arc<Effect>> {
    let (mut effects, mut seen) = (Vec::new(), HashSet::new());
    for module in modules.iter().filter(|module| module.entry.has_effects()) {
        hlolift_passes::rewrite::for_each_function(&module.entry, |body, _| {
            for instruction in body.instructions() {
                if let Op::Effect { effect, .. } = &instruction.op
                    && effect.recipient.is_outside()
                    && seen.insert(effect.clone())
                {
                    effects.push(effect.clone());
                }
            }
        });
    }
    effects
}

/// The targets of a program's custom calls, sorted.
pub(crate) fn custom_calls(modules: &[Module]) -> Vec<String> {
    let target =
        |effect: Arc<Effect>| if let Recipient::Function(name) = &effect.recipient { Some(name.clone()) } else { None };
    effects(modules).into_iter().filter_map(target).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Graph {
    /// Several programs as one library, in which each is a function of its own name. They share equal weights, kernels
    /// and one size of arena, whose symbols start with `name`. Their options must ask for the same code.
    pub fn join(name: &str, graphs: impl IntoIterator<Item = Graph>) -> Result<Graph> {
        let (name, mut graphs) = (crate::bindings::function_name(Some(name), "".as_ref())?, graphs.into_iter());
        let mut all = graphs.next().ok_or_else(|| Error::usage("a library needs at least one program"))?;
        all.programs = all.named_modules();
        for graph in graphs {
            let code = |graph: &Graph| {
                let pipeline::Options { unoptimised, disabled, precision, fast_math, .. } = graph.pipeline.clone();
                let devices = graph.modules[0].devices.as_ref().map(|devices| devices.count);
                (
                    format!("{:?}", graph.target),
                    unoptimised,
                    disabled,
                    precision,
                    fast_math,
                    devices,
                    graph.external_weights,
                )
            };
            if code(&graph) != code(&all) {
                return Err(Error::usage(format!(
                    "`{}` and `{}` cannot share a library, as their targets, options or numbers of devices differ",
                    all.name, graph.name
                )));
            }
            let first = all.modules.len();
            let moved = |(name, own): (String, Range<usize>)| (name, first + own.start..first + own.end);
            all.programs.extend(graph.named_modules().into_iter().map(moved));
            all.modules.extend(graph.modules);
            all.warnings.extend(graph.warnings);
            all.timings[0].1 += graph.timings[0].1;
        }
        // A header's macros are in upper case.
        let mut seen = HashSet::new();
        if let Some((twice, _)) = all.programs.iter().find(|(name, _)| !seen.insert(name.to_ascii_uppercase())) {
            return Err(Error::usage(format!("two programs would both be the function `{twice}`; rename one")));
        }
        all.pipeline.shares_weights = all.modules.len() > 1;
        Ok(Graph { name, line_ends: None, ..all })
    }

    /// Each program's name, and its modules.
    pub(crate) fn named_modules(&self) -> Vec<(String, Range<usize>)> {
        if self.programs.is_empty() { vec![(self.name.clone(), 0..self.modules.len())] } else { self.programs.clone() }
    }

    /// What the compiled function will take and give. Of several sizes, this and the text and drawings show the first.
    pub fn signature(&self) -> Signature {
        Signature::of(&self.modules[0])
    }

    /// What was odd but not wrong, such as weights that no parameter takes.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How long each step so far took, in order.
    pub fn timings(&self) -> &[(&'static str, Duration)] {
        &self.timings
    }

    /// Runs just the passes named, in order.
    pub fn run_passes(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        self.run(&names.iter().map(|name| pass_named(name.as_ref()).map(Step::from)).collect::<Result<Vec<_>>>()?)
    }

    /// Runs all the passes that compiling runs.
    pub fn optimise(&mut self) -> Result<()> {
        self.run(&pipeline::pipeline(&self.pipeline))?;
        // With its platform index bound, a program may be sure to stop.
        let stops = |op: &Op| matches!(op, Op::Effect { effect, .. } if effect.recipient == Recipient::OtherPlatform);
        if self.modules.iter().flat_map(|module| module.entry.instructions()).any(|instruction| stops(&instruction.op))
        {
            return Err(Error::new(ErrorKind::Unsupported, crate::handlers::OTHER_PLATFORM));
        }
        Ok(())
    }

    fn run(&mut self, steps: &[Step]) -> Result<()> {
        on_large_stack(|| {
            self.dump_step()?;
            for &step in steps {
                let time = self.modules.iter_mut().map(|module| pipeline::run(module, &[step], &self.pipeline)).sum();
                self.timings.push((step.pass.name, time));
                self.dump_step()?;
            }
            Ok(())
        })
    }

    fn dump_step(&self) -> Result<()> {
        let step = self.timings.len() - 1;
        self.dump_file(&format!("{step:02}-{}.hlo", self.timings[step].0), || hlolift_frontend::print(&self.modules[0]))
    }

    pub(crate) fn dump_file(&self, name: &str, contents: impl FnOnce() -> String) -> Result<()> {
        let Some(folder) = &self.dump else { return Ok(()) };
        std::fs::create_dir_all(folder).map_err(|cause| Error::file("create", folder, cause))?;
        write_file(folder.join(name), contents())
    }

    /// The graph as HLO text.
    pub fn to_hlo(&self) -> String {
        hlolift_frontend::print(&self.modules[0])
    }

    /// A drawing of the graph for Graphviz.
    pub fn to_dot(&self) -> String {
        hlolift_frontend::draw_dot(&self.modules[0])
    }

    /// A drawing of the graph as an SVG image.
    pub fn to_svg(&self) -> String {
        hlolift_frontend::draw_svg(&self.modules[0])
    }

    /// Runs all passes and makes machine code.
    pub fn compile(mut self) -> Result<Compiled> {
        on_large_stack(|| {
            self.optimise()?;
            // Only the forms that the modules hold are needed from here on.
            self.pipeline.packed_weights = Default::default();
            Compiled::generate(self, None)
        })
    }
}
