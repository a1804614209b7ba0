//! The driver: from fused modules through their plans and Cranelift IR to machine code.

use std::sync::Arc;

use hlolift_frontend::Module;
use hlolift_passes::plan::plan;
use rayon::prelude::*;

use crate::backend::{self, BackendError};
use crate::link::{NamedCode, Program, SharedBytes};
use crate::program::{self, CallOut, Functions, Launch, Listings, Options, Site};
use crate::target::Target;

/// What a back end may take of a thread's stack. A host's thread-local data can leave a thread less.
const BACKEND_STACK: usize = 1 << 20;

pub struct Compilation {
    pub program: Program,
    /// Each place where a kernel is launched, in the order of the code.
    pub launches: Vec<Launch>,
    /// Those, and the other places where the program spends time.
    pub sites: Vec<Launch>,
    /// In the order of the numbers that a failed call leaves in the arena.
    pub calls_out: Vec<CallOut>,
    /// Empty unless they were asked for.
    pub listings: Listings,
}

/// Compiles modules that have been through the pipeline, with an entry for each. They share kernels and constants.
pub fn compile(modules: &[Module], target: &Target, options: Options) -> Result<Compilation, BackendError> {
    let (plans, devices) =
        (plan(modules, target.machine()), modules[0].devices.as_ref().map_or(1, |devices| devices.count));
    let Functions { emitted, entries, constants, external, sites, calls_out, listings } =
        program::emit(&plans, devices, target, options);
    let compile = |(name, function)| {
        let code = stacker::maybe_grow(BACKEND_STACK, 8 * BACKEND_STACK, || backend::compile(function))?;
        Ok(NamedCode { name, code })
    };
    let functions: Vec<_> = emitted.into_par_iter().with_max_len(1).map(compile).collect();
    // A function that needs no arena may be given the end of its caller's, and still leaves a number there.
    let room_for_number = if calls_out.is_empty() { 0 } else { 64 };
    let program = Program {
        target: target.clone(),
        functions: functions.into_iter().collect::<Result<_, _>>()?,
        entries,
        constants: constants.into_iter().map(|(offset, literal)| (offset, Arc::new(literal) as SharedBytes)).collect(),
        external,
        arena_bytes: plans.iter().map(|plan| plan.arena_bytes).max().unwrap_or(0) + room_for_number,
    };
    let launches = sites.iter().filter(|each| each.site == Site::Launch).cloned().collect();
    Ok(Compilation { program, launches, sites, calls_out, listings })
}
