//! What the planner must know of a kernel: whether it can live in registers, and what it may overwrite.

use hlolift_frontend::{Function, Instruction, Op, Origin, Value};

use crate::cost::{combined, element_cost, function_work};

/// The most elements of an array that lives in registers, as scalars.
const SMALL: usize = 16;
/// Past this much work, a call of a vectorised kernel is faster than scalar code.
const UNROLLED_WORK: usize = 128;
/// Vectors do little for arrays this short, so they are unrolled up to a much larger amount of work.
const SHORT: usize = 4;
const SHORT_WORK: usize = 4000;

const MOST_STACKED: usize = 64;

pub fn is_small(count: usize) -> bool {
    count <= SMALL
}

/// Whether results of this many elements, and this much work, are best computed as scalars.
pub fn fits_registers(count: usize, work: usize) -> bool {
    is_small(count) && work <= UNROLLED_WORK
}

/// How many of an instruction's first operands become its results, changed in place.
pub fn updates_in_place(function: &Function, instruction: &Instruction) -> usize {
    match instruction.op {
        Op::DynamicUpdateSlice => usize::from(!is_small(function.ty(instruction.result()).count())),
        Op::Scatter { .. } => instruction.results.len(),
        _ => 0,
    }
}

/// Whether an instruction joins parts of one shape, a few large ones or many that fill a short vector. As a kernel's
/// result, it is stored a part at a time from a loop over that shape.
pub fn is_stack(function: &Function, instruction: &Instruction) -> bool {
    let parts = &instruction.operands;
    let count = parts.first().map_or(0, |&part| function.ty(part).count());
    matches!(instruction.op, Op::Concatenate(_))
        && (2..=MOST_STACKED).contains(&parts.len())
        && (count > SMALL || count >= SHORT && count * parts.len() >= 4 * SMALL)
        && parts.iter().all(|&part| function.ty(part) == function.ty(parts[0]))
}

/// The parameter that each result of a kernel is, changed in place. Empty for a kernel that makes new arrays.
pub(super) fn targets(body: &Function) -> Vec<usize> {
    let Some(root) = body.producer(body.results()[0]) else { return Vec::new() };
    let parameter = |&value: &Value| match body.origin(value) {
        Origin::Parameter(i) => i,
        Origin::Instruction(_) => panic!("a kernel updates an array of its own"),
    };
    root.operands[..updates_in_place(body, root)].iter().map(parameter).collect()
}

/// How many elements a kernel writes for one of its results. For a scatter that is not known.
fn written(body: &Function, result: Value) -> usize {
    match body.producer(result) {
        Some(Instruction { op: Op::Scatter { .. }, .. }) => usize::MAX,
        Some(update) if updates_in_place(body, update) > 0 => body.ty(update.operands[1]).count(),
        _ => body.ty(result).count(),
    }
}

/// The work of a kernel that is worth unrolling into scalar code.
pub(super) fn unrolled_work(body: &Function) -> Option<usize> {
    let (count, work) = (body.results().iter().map(|&value| written(body, value)).max()?, function_work(body));
    let computes =
        |instruction: &&Instruction| instruction.op.is_elementwise() || matches!(instruction.op, Op::Reduce { .. });
    let is_short = body.instructions().iter().filter(computes).all(|i| body.ty(i.operands[0]).count() <= SHORT);
    let wants_vectors = body.instructions().iter().any(|i| matches!(i.op, Op::Dot { .. }) || combined(body, i) > SMALL);
    (!wants_vectors && (fits_registers(count, work) || is_small(count) && is_short && work <= SHORT_WORK))
        .then_some(work)
}

/// Whether a kernel that is worth unrolling does better still as vectors, in a function that has them. Gathering
/// scalars into a vector and taking it apart again costs about as much as a few operations on each.
pub fn suits_vectors(body: &Function) -> bool {
    let count = body.results().iter().map(|&value| written(body, value)).min().unwrap_or(0);
    let joins = |i: &Instruction| matches!(i.op, Op::Concatenate(_)) && i.operands.len() > 2;
    let is_heavy = |i: &Instruction| element_cost(&i.op) >= 6 && body.ty(i.result()).count() > 1;
    let gains = |i: &Instruction| combined(body, i) >= 8 || count > 1 && is_heavy(i);
    !body.instructions().iter().any(joins) && (count >= 6 || body.instructions().iter().any(gains))
}

/// For each parameter: whether the kernel reads each of its elements only for the results' element at that position.
pub(super) fn read_in_step(body: &Function) -> Vec<bool> {
    let mut in_step = vec![true; body.value_count()];
    for instruction in body.instructions().iter().rev() {
        let keeps_step = instruction.op.is_elementwise() || matches!(instruction.op, Op::Reshape(_) | Op::Bitcast(_));
        if !keeps_step || !in_step[instruction.result().index()] {
            instruction.operands.iter().for_each(|value| in_step[value.index()] = false);
        }
    }
    body.parameters().iter().map(|value| in_step[value.index()]).collect()
}
