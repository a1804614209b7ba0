//! What there is to say of each launch, for symbols, `explain` and the profile.

use hlolift_frontend::{ArrayType, Body, Location, Op};
use hlolift_passes::cost::{combined, element_cost, is_movement};
use hlolift_passes::plan::{Action, Plan, Step};

use super::Probe;

/// How a program spends its time in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Site {
    /// It launches a kernel, a set of tasks or a fused loop.
    #[default]
    Launch,
    /// A kernel inside a fused loop. Only a profile lists these.
    InLoop,
    /// Arithmetic on small arrays, between launches.
    Registers,
    /// It calls the runtime, a handler or a function of the user's.
    Call,
}

/// What happens in one place.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub site: Site,
    /// In a profiled program, how often it has run.
    pub visits: Option<Probe>,
    /// The kernel's symbol, less the program's name.
    pub name: String,
    /// 0 for scalar code.
    pub vector_bits: u32,
    /// How many threads it can use.
    pub tasks: usize,
    /// Each opcode inside, with where it came from.
    pub operations: Vec<(&'static str, Location)>,
    /// The plan of each matmul inside.
    pub matmuls: Vec<String>,
    pub results: Vec<ArrayType>,
    /// Why its results go to memory, and not straight into the kernels that read them.
    pub refusal: Option<&'static str>,
    /// Arithmetic operations, with an elementary function as one. For a loop, those of one trip of one task.
    pub flops: u64,
    /// What it reads of its operands, and writes.
    pub bytes: u64,
}

/// Calls `visit` with each instruction of a kernel, and of the fusions, loops and branches in it.
fn for_each_inside(body: &Body, visit: &mut dyn FnMut(&Body, &hlolift_frontend::Instruction)) {
    for instruction in body.instructions() {
        match &instruction.op {
            Op::Fusion { .. } | Op::While { .. } | Op::Case(_) | Op::ForEach { .. } => {
                instruction.op.bodies().iter().for_each(|inner| for_each_inside(inner, visit));
            }
            _ => visit(body, instruction),
        }
    }
}

impl Launch {
    pub(super) fn of(op: &Op, operands: &[ArrayType], location: &Location) -> Self {
        let results = op.unlimited_result_types(&operands.iter().collect::<Vec<_>>()).expect("the graph is valid");
        let bytes = operands.iter().chain(&results).map(|ty| ty.bytes() as u64).sum();
        let mut launch = Self { results, refusal: location.remark, bytes, ..Self::default() };
        let (Op::Fusion { body, .. } | Op::While { body, .. } | Op::ForEach { body, .. }) = op else {
            return Self { operations: vec![(op.name(), location.clone())], ..launch };
        };
        for_each_inside(body, &mut |function, instruction| {
            // Of an array that it looks into or updates, a kernel touches only a part.
            let size = |value| function.ty(value).bytes() as u64;
            let untouched = match (&instruction.op, &instruction.operands[..]) {
                (Op::Gather { .. } | Op::DynamicSlice(_), &[whole, ..]) => {
                    size(whole).saturating_sub(size(instruction.result()))
                }
                (Op::DynamicUpdateSlice, &[whole, part, ..]) => 2 * size(whole) - size(part),
                _ => 0,
            };
            launch.bytes = launch.bytes.saturating_sub(untouched);
            if let Op::Matmul(matmul) = &instruction.op {
                launch.matmuls.push(matmul.to_string());
            }
            let each = match &instruction.op {
                Op::Constant(_) | Op::Barrier => return,
                Op::Matmul(_) => 2,
                Op::DynamicUpdateSlice | Op::Scatter { .. } | Op::Convert(_) | Op::Bitcast(_) => 0,
                op => u64::from(!is_movement(op)),
            };
            let count = function.ty(instruction.result()).count().saturating_mul(combined(function, instruction));
            launch.flops = launch.flops.saturating_add((count as u64).saturating_mul(each));
            launch.operations.push((instruction.op.name(), instruction.location.clone()));
        });
        launch
    }
}

/// An identifier made of a kernel's most telling operations.
pub(super) fn name(op: &Op) -> String {
    let mut ranked = Vec::new();
    match op {
        Op::Fusion { body, .. } | Op::ForEach { body, .. } => for_each_inside(body, &mut |_, instruction| {
            let rank = match &instruction.op {
                Op::Constant(_) | Op::Reshape(_) => return,
                Op::Matmul(_) | Op::Scatter { .. } | Op::Windows(_) => 1000,
                Op::RuntimeCall(call) => return ranked.push((1000, call.routine.name())),
                Op::Reduce { .. } | Op::Gather { .. } | Op::DynamicUpdateSlice => 100,
                op => element_cost(op),
            };
            if !ranked.iter().any(|&(_, name)| name == instruction.op.name()) {
                ranked.push((rank, instruction.op.name()));
            }
        }),
        Op::RuntimeCall(call) => ranked.push((0, call.routine.name())),
        _ => ranked.push((0, op.name())),
    }
    ranked.sort_by_key(|&(rank, _)| std::cmp::Reverse(rank));
    let names: Vec<&str> = ranked.iter().take(3).map(|&(_, name)| name).collect();
    if names.is_empty() { "copy".into() } else { names.join("_").replace('-', "_") }
}

/// The most bits in a vector of any kernel that a plan runs.
pub(super) fn widest_vectors(plan: &Plan) -> usize {
    let width = |step: &Step| match &step.action {
        Action::Launch(kernel) | Action::Inline(kernel) | Action::Vector(kernel) => kernel.vector_bits,
        action => action.inner().into_iter().map(widest_vectors).fold(0, usize::max),
    };
    plan.steps.iter().map(width).fold(0, usize::max)
}
