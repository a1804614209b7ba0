//! The plan of a fused function: its steps, and where each value lives.
//!
//! Arrays share the arena by liveness, results are written straight to the caller's buffers, and updates happen in
//! place wherever nothing reads the old array afterwards. Small arrays live in registers between the steps that run
//! there, and have a place in memory only if another step needs one.

mod arena;
mod buffers;
mod facts;
mod kernels;
mod planner;
mod schedule;
mod sorting;

use std::sync::Arc;

use hlolift_frontend::{Body, Donation, Module};
pub use kernels::{fits_registers, is_small, is_stack, suits_vectors, updates_in_place};
use planner::Planner;
pub use schedule::schedule;
pub use sorting::{POSITION_BITS, SELECTION_STEP, SortScratch, candidates, sorts_integers};

/// The most stack that the arrays inside one tile may take.
pub const TILE_SCRATCH: usize = 224 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Parameter(usize),
    Result(usize),
    /// An offset in the function's part of the arena.
    Arena(usize),
    /// The literal of the instruction at this position.
    Constant(usize),
}

/// Does nothing if both places turn out to be one buffer, as a donated one may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: Place,
    pub to: Place,
    pub bytes: usize,
}

#[derive(Debug)]
pub struct Plan {
    pub body: Body,
    /// For each value, its place in memory if it needs one.
    pub places: Vec<Option<Place>>,
    /// One for each instruction.
    pub steps: Vec<Step>,
    /// What brings the results to their buffers after the last step.
    pub epilogue: Vec<Transfer>,
    pub arena_bytes: usize,
}

#[derive(Debug)]
pub struct Step {
    /// Copies to make first, of arrays that the step changes in place.
    pub transfers: Vec<Transfer>,
    pub action: Action,
    /// Where its scratch, or its inner plans' arena, starts in the arena.
    pub scratch: usize,
    /// For a loop or a branch, whether its small arrays travel in registers. They do unless there are very many.
    pub passes_registers: bool,
}

#[derive(Debug)]
pub enum Action {
    /// The results are other names for operands, or for a constant.
    Alias,
    /// A fusion that is unrolled into the function itself. It reads all its operands before it stores anything.
    Inline,
    /// A kernel, an effect, or a call of the runtime. It may be overwriting the operands at these positions.
    Launch {
        overwritten: Vec<usize>,
    },
    Tiles(Tiles),
    /// The body's results are the buffers of what changes and does not travel in registers.
    While {
        condition: Box<Plan>,
        body: Box<Plan>,
        /// The arrays that the body cannot change in place, each with the offset of a second buffer in the step's
        /// scratch. Each trip reads one of the two and writes the other.
        spares: Vec<(usize, usize)>,
    },
    Case(Vec<Plan>),
    Call(Arc<Plan>),
}

/// The plans of a tiled fusion. Their parameters and results are parts of the fusion's, and their arena is stack.
#[derive(Debug)]
pub struct Tiles {
    pub whole: Box<Plan>,
    /// For a shorter last tile along the last axis.
    pub remainder: Option<Box<Plan>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Passing {
    /// In memory that the function only reads.
    Borrowed,
    /// In the buffer of this result.
    Owned(usize),
    /// Borrowed, in what may or may not be the buffer of this result.
    Donated(usize),
    Registers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Returning {
    Memory,
    Registers,
    /// The caller has it already.
    Ignored,
}

/// How a function takes its parameters and gives its results.
struct Convention {
    parameters: Vec<Passing>,
    results: Vec<Returning>,
    /// Parameters and results have strides of their own, so only kernels may touch them.
    is_tile: bool,
}

impl Convention {
    fn by_reference(body: &Body) -> Self {
        Self {
            parameters: vec![Passing::Borrowed; body.parameters().len()],
            results: vec![Returning::Memory; body.results().len()],
            is_tile: false,
        }
    }

    fn for_tile(body: &Body) -> Self {
        Self { is_tile: true, ..Self::by_reference(body) }
    }
}

/// For each parameter, the result that may share its buffer: the declared one, or for a bare donor the first free
/// one of its size.
pub fn aliases(module: &Module) -> Vec<Option<usize>> {
    let declared = |donation| if let Donation::Result(j) = donation { Some(j) } else { None };
    let mut aliases: Vec<_> = module.parameters.iter().map(|parameter| declared(parameter.donation)).collect();
    let mut free: Vec<usize> = (0..module.results.len()).filter(|&j| !aliases.contains(&Some(j))).collect();
    for (i, parameter) in module.parameters.iter().enumerate().filter(|(_, p)| p.donation == Donation::Donor) {
        let alike = free.iter().position(|&j| module.results[j] == parameter.ty);
        let found = alike.or_else(|| free.iter().position(|&j| module.results[j].bytes() == parameter.ty.bytes()));
        aliases[i] = found.map(|position| free.remove(position));
    }
    aliases
}

/// Plans a module whose control functions are fused.
pub fn plan(module: &Module) -> Plan {
    let parameters =
        aliases(module).into_iter().map(|alias| alias.map_or(Passing::Borrowed, Passing::Donated)).collect();
    Planner::default().plan(&module.entry, &Convention { parameters, ..Convention::by_reference(&module.entry) })
}

/// The stack that a tile's function needs for the arrays inside it.
pub(crate) fn tile_scratch_bytes(tile: &Body) -> usize {
    Planner::default().plan(tile, &Convention::for_tile(tile)).arena_bytes
}
