//! The plan of a fused function: its steps, where each value lives, and where each kernel's code goes. It is final: code
//! generation only follows it.
//!
//! Arrays share the arena by liveness, results are written straight to the caller's buffers, and updates happen in
//! place wherever nothing reads the old array afterwards. Small arrays live in registers between the steps that run
//! there, and have a place in memory only if another step needs one. A loop of small kernels is one function.

mod arena;
mod buffers;
mod facts;
mod inlining;
mod loops;
mod planner;
mod text;
mod width;

use std::sync::Arc;

use hlolift_frontend::{ArrayType, Body, Dims, Donation, Module, Op};
pub use inlining::is_hoisted;
use planner::Planner;

use crate::machine::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Parameter(usize),
    Result(usize),
    /// An offset in the function's part of the arena.
    Arena(usize),
    /// The literal of the instruction at this position.
    Constant(usize),
}

/// All that a kernel's schedule and code depend on, beside the machine. Equal kernels are compiled once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// A fusion, a sort or a running sum.
    pub op: Op,
    pub operands: Vec<ArrayType>,
    /// Of the operands, and then of the results.
    pub strides: Vec<Dims>,
    /// The operands that may share memory with a result.
    pub overwritten: Vec<usize>,
    /// Whether it may have several tasks.
    pub is_parallel: bool,
    /// 0 for scalar code.
    pub vector_bits: usize,
    /// If its values may be held in lanes of 8 or 16 bits, that width.
    pub narrow_lane_bits: Option<usize>,
}

/// How to copy an array between two buffers that are either one or apart.
#[derive(Clone, Debug)]
pub enum Copying {
    /// A few loads and stores of scalars.
    Words(usize),
    Inline(Kernel),
    /// It is skipped if the buffers turn out to be one, as a donated one may.
    Launch(Kernel),
}

#[derive(Clone, Debug)]
pub struct Transfer {
    pub from: Place,
    pub to: Place,
    pub how: Copying,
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
}

#[derive(Debug)]
pub enum Action {
    /// The results are other names for operands, or for a constant.
    Alias,
    /// A small fusion as scalars in the function itself. It reads all its operands before it stores anything.
    Unroll,
    /// The same with each array in one vector, in a fused loop.
    Vector(Kernel),
    /// A kernel's loops in a fused loop.
    Inline(Kernel),
    /// A call of a kernel.
    Launch(Kernel),
    /// An effect, or a call of the runtime.
    CallOut,
    Tiles(Tiles),
    /// The plan of each task, whose arena is stack.
    ForEach(Box<Plan>),
    While(Loop),
    Case {
        branches: Vec<Plan>,
        /// Whether small arguments and results travel in registers. They do unless there are very many.
        passes_registers: bool,
    },
    Call(Arc<Plan>),
}

/// The plans of a tiled fusion. Their parameters and results are parts of the fusion's, and their arena is stack.
#[derive(Debug)]
pub struct Tiles {
    pub whole: Box<Plan>,
    /// For a shorter last tile along the last axis.
    pub remainder: Option<Box<Plan>>,
}

#[derive(Debug)]
pub struct Loop {
    pub condition: Box<Plan>,
    pub body: Box<Plan>,
    pub state: Vec<Carry>,
    /// If the loop is a function of its own, with all its kernels inside: the width of its vectors.
    pub fused: Option<usize>,
}

/// How one array goes from trip to trip.
#[derive(Debug)]
pub enum Carry {
    /// It never changes, and stays where it is.
    Fixed,
    /// In registers alone: an element in each, all in one vector, or as a loop counter in a general register.
    Scalars,
    Vector,
    Counter,
    /// In the buffer of the loop's result, and perhaps in registers too.
    Memory {
        spare: Option<Box<Spare>>,
        is_cached: bool,
    },
}

/// A second buffer for an array that the body cannot change in place. Each trip reads one and writes the other.
#[derive(Debug)]
pub struct Spare {
    /// In the step's scratch.
    pub offset: usize,
    /// What brings the last value to the result's buffer.
    pub copy_back: Copying,
}

impl Carry {
    pub fn is_in_registers(&self) -> bool {
        matches!(self, Self::Scalars | Self::Vector | Self::Counter)
    }
}

impl Action {
    /// The plans that it runs itself, which leaves out a callee's.
    pub fn inner(&self) -> Vec<&Plan> {
        match self {
            Self::While(inner) => vec![&inner.condition, &inner.body],
            Self::Case { branches, .. } => branches.iter().collect(),
            Self::Tiles(tiles) => [&tiles.whole].into_iter().chain(&tiles.remainder).map(Box::as_ref).collect(),
            Self::ForEach(task) => vec![task],
            _ => Vec::new(),
        }
    }
}

/// The function that a plan's code is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Host {
    /// Scalar code that launches kernels on any threads.
    Driver,
    /// One task of a tiled fusion. Its parameters and results have strides of their own, so only kernels touch them.
    Tile,
    /// One task of a `ForEach`.
    Task,
    /// A fused loop with vectors of this width, which calls nothing.
    FusedLoop(usize),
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
    host: Host,
    /// Of each parameter and then of each result, if they are parts of larger arrays.
    strides: Option<[Vec<Dims>; 2]>,
}

impl Convention {
    fn by_reference(body: &Body, host: Host) -> Self {
        let parameters = vec![Passing::Borrowed; body.parameters().len()];
        Self { parameters, results: vec![Returning::Memory; body.results().len()], host, strides: None }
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

/// Plans the fused modules of one program.
pub fn plan(modules: &[Module], machine: Machine) -> Vec<Plan> {
    let at = |kernels: Machine| -> Vec<Plan> {
        let plan = |module: &Module| {
            let passing = |alias: Option<usize>| alias.map_or(Passing::Borrowed, Passing::Donated);
            let parameters = aliases(module).into_iter().map(passing).collect();
            let convention = Convention { parameters, ..Convention::by_reference(&module.entry, Host::Driver) };
            Planner::new(kernels).plan(&module.entry, &convention)
        };
        modules.iter().map(plan).collect()
    };
    let plans = at(machine);
    width::without_downclocking(&plans, machine).map_or(plans, at)
}
