//! Schedules: how each kernel runs, as a value. [`schedule`] is a pure function, and the emitter only obeys its result.
//!
//! A schedule has the kernel's loops, its tasks, and a plan for each array and each reduction. Tasks follow from shapes
//! alone, and each element of a result belongs to one of them, so the bits never depend on the threads.

mod analysis;
mod branches;
mod cumulative;
mod map;
mod matmul;
mod nest;
mod patterns;
mod reduce;
mod scatter;
mod sort;
mod summation;
mod tasks;
mod text;
mod vectorize;

pub use cumulative::{CumulativeLoops, Steps};
use hlolift_frontend::{Function, FusionKind, Op, Value};
use hlolift_passes::machine::Machine;
use hlolift_passes::plan::Kernel;
use hlolift_passes::sorting::Method;
pub use map::{MapLoops, Stored};
pub use matmul::{Depth, GroupLoops, MatmulLoops, Microkernel, PanelPrefetch};
pub use nest::{Loop, LoopKind, Nest, Piece};
pub use patterns::{MOST_INTERLEAVED, WIDEST_SPREAD};
pub use reduce::{Across, Order, ReduceForm, ReducePlan, Terms, reduction_order};
pub use scatter::{Run, ScatterLoops, ScatterShape};
pub use sort::SortLoops;
pub use tasks::Split;

#[derive(Clone, Debug)]
pub struct Schedule {
    pub tasks: usize,
    /// Whether values of 8 and 16 bits have lanes of their own width.
    pub is_dense: bool,
    pub loops: Loops,
    pub elements: ElementPlan,
}

#[derive(Clone, Debug)]
pub enum Loops {
    /// For the kinds `Map`, `Reduce`, `Stack` and `Update`.
    Map(MapLoops),
    Matmul(MatmulLoops),
    Scatter(ScatterLoops),
    Cumulative(CumulativeLoops),
    Sort(SortLoops),
}

/// How a fusion's values are computed at one point of its loops.
#[derive(Clone, Debug, Default)]
pub struct ElementPlan {
    /// For each operand and then each result. Empty where all are plain.
    pub accesses: Vec<AccessPlan>,
    /// For the fusion's long reduction, at each kind of point that the loops have. Any other is unrolled.
    pub reductions: Vec<ReducePlan>,
    /// The selects whose first arm is computed out of line, and only for a vector that needs it.
    pub cold_selects: Vec<Value>,
    /// The concatenations of which only one part is computed, wherever the loops leave open which and all lanes agree.
    pub branched: Vec<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessPlan {
    /// The costliest way in which it is read or written.
    pub how: How,
    pub prefetch: Option<Prefetch>,
    pub non_temporal: bool,
}

/// How the lanes of a vector lie in an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    /// All on one element.
    #[default]
    Broadcast,
    Contiguous,
    Strided(i64),
    /// At fixed places near each other.
    Shuffled,
    Gather,
    /// At a short stride, whose gaps the unrolled copies fill.
    Interleaved,
    /// At a long stride. Jammed copies read a square of rows, which is transposed in registers.
    Transposed,
}

/// Each vector that is loaded or stored also asks for the cache lines of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    /// Into L1, this many bytes on.
    Bytes(usize),
    /// This many vectors on along the vector loop: into L2 if that is a whole reduction away, and else into L1.
    Vectors { count: usize, is_far: bool },
}

impl ElementPlan {
    /// For a function that has no loops: a small kernel in scalars, a reducer or a comparator.
    pub fn unrolled(function: &Function) -> Self {
        Self { cold_selects: branches::cold_selects(function), ..Self::default() }
    }

    pub fn access(&self, array: usize) -> AccessPlan {
        self.accesses.get(array).copied().unwrap_or_default()
    }
}

pub fn schedule(kernel: &Kernel, machine: Machine) -> Schedule {
    let machine = machine.narrowed(kernel.vector_bits);
    match &kernel.op {
        Op::Fusion { kind: FusionKind::Matmul, body } => matmul::schedule(kernel, body, machine),
        Op::Fusion { kind: FusionKind::Scatter, body } => scatter::schedule(kernel, body, machine),
        Op::Fusion { kind, body } => map::schedule(kernel, kind, body, machine),
        &Op::Cumulative { op, dimension, .. } => cumulative::schedule(kernel, op, dimension, machine),
        op => sort::schedule(kernel, Method::of(op).expect("a kernel of no other kind sorts"), machine),
    }
}

/// The schedule of a small kernel that the plan puts in one vector.
pub fn schedule_one_vector(kernel: &Kernel, machine: Machine) -> Schedule {
    let Op::Fusion { kind, body } = &kernel.op else { unreachable!("only fusions are unrolled") };
    map::one_vector(kernel, kind, body, machine.narrowed(kernel.vector_bits))
}
