//! Which kernels are not worth a call: small ones are unrolled into their function, as scalars or as one vector.

use hlolift_frontend::{ArrayType, Function, FusionKind, Instruction, Op};

use crate::cost::{SMALL, combined, element_cost, fits_registers, function_work, is_small};
use crate::fusion::principal;

/// Vectors do little for arrays this short, so they are unrolled up to a much larger amount of work.
const SHORT: usize = 4;
const SHORT_WORK: usize = 4000;
/// From this many elements on, a vector is faster than scalars even for light work.
const FEWEST_LANES: usize = 6;
const MOST_HOISTED: usize = 128;

/// Whether a fused loop loads and shuffles an array that it never changes before its first trip. A larger one would only
/// be spilled.
pub fn is_hoisted(ty: &ArrayType) -> bool {
    ty.count() <= MOST_HOISTED
}

/// How many elements a kernel writes for each of its results, unless that is known only while running.
fn written(kind: &FusionKind, body: &Function) -> Option<usize> {
    match kind {
        FusionKind::Map | FusionKind::Reduce | FusionKind::Stack => Some(body.ty(body.results()[0]).count()),
        FusionKind::Update => Some(body.ty(principal(kind, body)?.operands[1]).count()),
        FusionKind::Matmul | FusionKind::Scatter | FusionKind::Tiled(_) | FusionKind::Imported => None,
    }
}

/// The work of a kernel that is worth unrolling into scalar code.
pub(super) fn unrolled_work(kind: &FusionKind, body: &Function) -> Option<usize> {
    let (count, work) = (written(kind, body).filter(|&count| is_small(count))?, function_work(body));
    let computes =
        |instruction: &&Instruction| instruction.op.is_elementwise() || matches!(instruction.op, Op::Reduce { .. });
    let is_short = body.instructions().iter().filter(computes).all(|i| body.ty(i.operands[0]).count() <= SHORT);
    let wants_vectors = body.instructions().iter().any(|i| combined(body, i) > SMALL);
    (!wants_vectors && (fits_registers(count, work) || is_short && work <= SHORT_WORK)).then_some(work)
}

/// Whether a kernel that is worth unrolling does better still as vectors, in a function that has them. Gathering
/// scalars into a vector and taking it apart again costs about as much as a few operations on each.
pub(super) fn suits_vectors(kind: &FusionKind, body: &Function) -> bool {
    let count = written(kind, body).unwrap_or(0);
    let joins = |i: &Instruction| matches!(i.op, Op::Concatenate(_)) && i.operands.len() > 2;
    let is_heavy = |i: &Instruction| element_cost(&i.op) >= FEWEST_LANES && body.ty(i.result()).count() > 1;
    let gains = |i: &Instruction| combined(body, i) >= SMALL / 2 || count > 1 && is_heavy(i);
    !body.instructions().iter().any(joins) && (count >= FEWEST_LANES || body.instructions().iter().any(gains))
}
