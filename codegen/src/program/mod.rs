//! A planned module to a program: its kernels, the functions that launch them, and its constants.

mod devices;
mod driver;
mod effects;
mod launch;
mod loops;
mod report;
mod tiles;
mod width;

use std::sync::Arc;

use hlolift_frontend::{Body, Literal, Module};
use hlolift_passes::plan::{Plan, plan};
use rayon::prelude::*;
pub use report::Launch;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::{CodegenError, Emitted};
use crate::kernel::Kernel;
use crate::link::{FunctionId, NamedCode, Program, SharedBytes};
use crate::target::Target;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Keep each function's Cranelift IR.
    pub keep_clif: bool,
    /// Send every launch through the context, with its number in the word before its pointers. The context must not be null.
    pub instrument: bool,
}

pub struct Compilation {
    pub program: Program,
    /// Each place where a kernel is launched, in the order of the code.
    pub launches: Vec<Launch>,
    /// Empty unless it was asked for.
    pub clif: String,
}

/// A function that can be launched.
#[derive(Clone, Copy)]
struct Launchable {
    id: FunctionId,
    tasks: usize,
    bits: u32,
}

/// The program so far.
struct Assembly<'a> {
    target: &'a Target,
    options: Options,
    kernel_bits: u32,
    /// The kernels that the wide back end could not compile in an earlier attempt.
    narrowed: &'a FxHashSet<Kernel>,
    functions: Vec<(String, Emitted)>,
    kernels: FxHashMap<Kernel, Launchable>,
    /// By the fusion's body, and by the address of the callee's plan.
    tiled: FxHashMap<Body, Launchable>,
    callees: FxHashMap<*const Plan, FunctionId>,
    empty_kernel: Option<FunctionId>,
    /// How many devices the program runs on.
    devices: usize,
    offsets: FxHashMap<Literal, usize>,
    constants: Vec<(usize, SharedBytes)>,
    constant_bytes: usize,
    launches: Vec<Launch>,
}

/// Compiles modules that have been through the pipeline, with an entry for each. They share kernels and constants.
///
/// # Panics
/// On a fault of the compiler's own.
pub fn compile(modules: &[Module], target: &Target, options: Options) -> Compilation {
    let plans: Vec<Plan> = modules.iter().map(plan).collect();
    let arena_bytes = plans.iter().map(|plan| plan.arena_bytes).max().unwrap_or(0);
    let kernel_bits = width::kernel_bits(&plans, target.vector_bits());
    let mut narrowed = FxHashSet::default();
    loop {
        let mut assembly = Assembly {
            target,
            options,
            kernel_bits,
            narrowed: &narrowed,
            functions: Vec::new(),
            kernels: FxHashMap::default(),
            tiled: FxHashMap::default(),
            callees: FxHashMap::default(),
            empty_kernel: None,
            devices: modules[0].devices.as_ref().map_or(1, |devices| devices.count),
            offsets: FxHashMap::default(),
            constants: Vec::new(),
            constant_bytes: 0,
            launches: Vec::new(),
        };
        let entry = |plan| {
            let function = driver::function(&mut assembly, plan, "entry");
            if assembly.devices > 1 { devices::entry(&mut assembly, function) } else { function }
        };
        let entries = plans.iter().map(entry).collect();
        let Assembly { functions, kernels, constants, launches, .. } = assembly;
        let listed = functions.iter().filter(|_| options.keep_clif);
        let clif = listed.map(|(name, function)| format!("; {name}\n{}\n", function.clif())).collect();
        let compile = |(name, function): (String, Emitted)| function.compile().map(|code| NamedCode { name, code });
        let functions: Vec<_> = functions.into_par_iter().with_max_len(1).map(compile).collect();
        let is_refused = |kernel: &Launchable| matches!(functions[kernel.id.0 as usize], Err(CodegenError::Wide(_)));
        let refused: Vec<Kernel> =
            kernels.into_iter().filter(|(_, compiled)| is_refused(compiled)).map(|(kernel, _)| kernel).collect();
        if refused.is_empty() {
            let functions = functions.into_iter().map(|code| code.unwrap_or_else(|error| panic!("{error}"))).collect();
            let program = Program { target: target.clone(), functions, entries, constants, arena_bytes };
            return Compilation { program, launches, clif };
        }
        narrowed.extend(refused);
    }
}

impl Assembly<'_> {
    fn define(&mut self, name: &str, function: Emitted) -> FunctionId {
        let id = self.functions.len();
        self.functions.push((name.to_owned(), function));
        FunctionId(id as u32)
    }

    fn kernel(&mut self, kernel: Kernel) -> Launchable {
        if let Some(&compiled) = self.kernels.get(&kernel) {
            return compiled;
        }
        let (function, tasks) =
            kernel.emit(self.target, if self.narrowed.contains(&kernel) { 128 } else { self.kernel_bits });
        let compiled =
            Launchable { bits: function.bits(), tasks, id: self.define(&report::name(&kernel.op), function) };
        *self.kernels.entry(kernel).or_insert(compiled)
    }

    /// A constant's offset in the blob.
    fn constant(&mut self, literal: &Literal) -> usize {
        *self.offsets.entry(literal.clone()).or_insert_with(|| {
            let bytes = literal.bytes().len();
            let offset = self.constant_bytes.next_multiple_of(bytes.next_power_of_two().min(64));
            self.constants.push((offset, Arc::new(literal.clone())));
            self.constant_bytes = offset + bytes;
            offset
        })
    }
}
