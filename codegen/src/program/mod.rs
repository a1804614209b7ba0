//! Plans as Cranelift IR: their kernels, the functions that launch them, and their constants.

mod devices;
mod driver;
mod effects;
mod launch;
mod loops;
mod report;
mod sites;
mod tasks;
mod tiles;
mod weights;

use std::fmt::Write;

pub use effects::CallOut;
use hlolift_frontend::{Literal, Op};
use hlolift_passes::plan::{Kernel, Plan};
pub use report::{Launch, Site};
use rustc_hash::FxHashMap;
pub use sites::Probe;

use crate::code::{ExternalWeights, FunctionId};
use crate::emit::Emitted;
use crate::kernel;
use crate::schedule::{Schedule, schedule};
use crate::target::Target;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Keep the [`Listings`].
    pub keep_listings: bool,
    /// Keep the number of the present site here, from 1, and count the visits to each.
    pub profile: Option<Probe>,
    /// Read the constants from memory that the caller hands over.
    pub external_weights: bool,
}

/// The stages of code generation as text.
#[derive(Clone, Debug, Default)]
pub struct Listings {
    pub plans: String,
    pub schedules: String,
    pub clif: String,
}

/// A program before its back ends.
#[derive(Default)]
pub struct Functions {
    /// Each with its name, and after all that it calls.
    pub emitted: Vec<(String, Emitted)>,
    pub entries: Vec<FunctionId>,
    /// The pieces of the constant blob, each with its offset.
    pub constants: Vec<(usize, Literal)>,
    pub external: Option<ExternalWeights>,
    /// In the order of the code.
    pub sites: Vec<Launch>,
    pub calls_out: Vec<CallOut>,
    pub listings: Listings,
}

/// A function that can be launched.
#[derive(Clone, Copy)]
struct Launchable {
    id: FunctionId,
    tasks: usize,
    /// The widest vectors in it, or in the kernels that it calls.
    bits: usize,
}

/// The program so far.
struct Assembly<'a> {
    target: &'a Target,
    options: Options,
    /// How many devices the program runs on.
    devices: usize,
    functions: Functions,
    kernels: FxHashMap<Kernel, Launchable>,
    /// Tiled fusions, sets of tasks and fused loops.
    composites: FxHashMap<Op, Launchable>,
    /// By the address of the callee's plan.
    callees: FxHashMap<*const Plan, FunctionId>,
    empty_kernel: Option<FunctionId>,
    offsets: FxHashMap<Literal, usize>,
    constant_bytes: usize,
    /// Whether a fused loop is being emitted whose steps are sites.
    is_in_profiled_loop: bool,
}

/// Emits an entry for each plan. They share kernels and constants.
pub fn emit(plans: &[Plan], devices: usize, target: &Target, options: Options) -> Functions {
    let (functions, kernels, composites, callees, offsets) = Default::default();
    let external_weights = options.external_weights;
    let mut assembly = Assembly {
        target,
        options,
        devices,
        functions,
        kernels,
        composites,
        callees,
        empty_kernel: None,
        offsets,
        constant_bytes: 0,
        is_in_profiled_loop: false,
    };
    for plan in plans {
        let function = driver::function(&mut assembly, plan, "entry");
        let entry = if devices > 1 { devices::entry(&mut assembly, function) } else { function };
        let entry = if external_weights { weights::entry(&mut assembly, entry) } else { entry };
        assembly.functions.entries.push(entry);
    }
    assembly.functions.external = external_weights.then(|| weights::setter(&mut assembly));
    assembly.functions
}

impl Assembly<'_> {
    fn define(&mut self, name: &str, function: Emitted) -> FunctionId {
        let id = self.functions.emitted.len();
        if self.options.keep_listings {
            let _ = writeln!(self.functions.listings.clif, "; {id}.{name}\n{}", function.clif());
        }
        self.functions.emitted.push((name.to_owned(), function));
        FunctionId(id as u32)
    }

    /// `place` says where the kernel's code is.
    fn list(&mut self, place: &str, kernel: &Kernel, schedule: &Schedule) {
        if self.options.keep_listings {
            let _ = writeln!(
                self.functions.listings.schedules,
                "{place}{}: {kernel}, {schedule}",
                report::name(&kernel.op)
            );
        }
    }

    fn kernel(&mut self, kernel: &Kernel) -> Launchable {
        if let Some(&compiled) = self.kernels.get(kernel) {
            return compiled;
        }
        let schedule = schedule(kernel, self.target.machine());
        self.list(&format!("{}.", self.functions.emitted.len()), kernel, &schedule);
        let id = self.define(&report::name(&kernel.op), kernel::function(kernel, &schedule, self.target));
        *self.kernels.entry(kernel.clone()).or_insert(Launchable {
            id,
            tasks: schedule.tasks,
            bits: kernel.vector_bits,
        })
    }

    /// The function of one of the composites, which `build` makes unless an equal one has it.
    fn composite(&mut self, op: &Op, build: impl FnOnce(&mut Self) -> Launchable) -> Launchable {
        if !self.composites.contains_key(op) {
            let compiled = build(self);
            self.composites.insert(op.clone(), compiled);
        }
        self.composites[op]
    }

    /// A constant's offset in the blob.
    fn constant(&mut self, literal: &Literal) -> usize {
        *self.offsets.entry(literal.clone()).or_insert_with(|| {
            let bytes = literal.bytes().len();
            let offset = self.constant_bytes.next_multiple_of(bytes.next_power_of_two().min(64));
            self.functions.constants.push((offset, literal.clone()));
            self.constant_bytes = offset + bytes;
            offset
        })
    }
}
