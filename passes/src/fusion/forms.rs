//! What follows from a kernel's kind: what it may hold, what it stores, and what it may overwrite.

use hlolift_frontend::{Format, Function, FusionKind, Instruction, Op, Origin, Value};

use crate::cost::{SMALL, TINY_REDUCTION, combined, is_small, is_view};

/// The most parts of a stack, and the fewest elements in each.
const MOST_STACKED: usize = 64;
const SHORTEST_STACKED: usize = 4;

/// The kind of the kernel that ends in this instruction, as far as the instruction decides it.
pub(super) fn kind_of_root(function: &Function, root: &Instruction) -> FusionKind {
    match root.op {
        Op::Scatter { .. } => FusionKind::Scatter,
        _ if updates_in_place(function, root) > 0 => FusionKind::Update,
        _ if is_stack(function, root) => FusionKind::Stack,
        _ => FusionKind::Map,
    }
}

/// How many of an instruction's first operands become its results, changed in place.
pub(super) fn updates_in_place(function: &Function, instruction: &Instruction) -> usize {
    match instruction.op {
        Op::DynamicUpdateSlice => usize::from(!is_small(function.ty(instruction.result()).count())),
        Op::Scatter { .. } => instruction.results.len(),
        _ => 0,
    }
}

/// Whether an instruction joins parts of one shape: a few large ones, or many that fill a short vector.
pub(super) fn is_stack(function: &Function, instruction: &Instruction) -> bool {
    let parts = &instruction.operands;
    let count = parts.first().map_or(0, |&part| function.ty(part).count());
    matches!(instruction.op, Op::Concatenate(_))
        && (2..=MOST_STACKED).contains(&parts.len())
        && (count > SMALL || count >= SHORTEST_STACKED && count * parts.len() >= 4 * SMALL)
        && parts.iter().all(|&part| function.ty(part) == function.ty(parts[0]))
}

/// Whether the instruction only shows a matmul its operand in another way, at no cost for each read.
pub(super) fn is_operand_view(function: &Function, instruction: &Instruction) -> bool {
    is_view(&instruction.op) || widens(function, instruction)
}

pub(super) fn widens(function: &Function, instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Convert(to) if to.bytes() > function.ty(instruction.operands[0]).element.bytes())
}

/// Whether it is a reduction with loops of its own.
pub fn is_long_reduction(function: &Function, instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Reduce { .. }) && combined(function, instruction) > TINY_REDUCTION
}

/// The instruction that gives a kernel its kind. A map has none.
pub fn principal<'f>(kind: &FusionKind, body: &'f Function) -> Option<&'f Instruction> {
    match kind {
        FusionKind::Stack | FusionKind::Update | FusionKind::Scatter => body.producer(body.results()[0]),
        FusionKind::Reduce => body.instructions().iter().find(|i| is_long_reduction(body, i)),
        FusionKind::Matmul => body.instructions().iter().find(|i| matches!(i.op, Op::Matmul(_))),
        FusionKind::Imported | FusionKind::Map | FusionKind::Tiled(_) => None,
    }
}

/// The parameter that each result of a kernel is, changed in place. Empty for a kernel that makes new arrays.
pub(crate) fn targets(kind: &FusionKind, body: &Function) -> Vec<usize> {
    let (FusionKind::Update | FusionKind::Scatter, Some(root)) = (kind, principal(kind, body)) else {
        return Vec::new();
    };
    let parameter = |&value: &Value| match body.origin(value) {
        Origin::Parameter(i) => i,
        Origin::Instruction(_) => panic!("a kernel updates an array of its own"),
    };
    root.operands[..root.results.len()].iter().map(parameter).collect()
}

/// For each parameter: whether the kernel reads each of its elements only for the results' element at that position.
pub(crate) fn read_in_step(kind: &FusionKind, body: &Function) -> Vec<bool> {
    let mut in_step = vec![!matches!(kind, FusionKind::Tiled(_)); body.value_count()];
    for instruction in body.instructions().iter().rev() {
        let keeps_step = instruction.op.is_elementwise() || matches!(instruction.op, Op::Reshape(_) | Op::Bitcast(_));
        if !keeps_step || !in_step[instruction.result().index()] {
            instruction.operands.iter().for_each(|value| in_step[value.index()] = false);
        }
    }
    body.parameters().iter().map(|value| in_step[value.index()]).collect()
}

/// Checks that a fusion holds what its kind says.
pub(crate) fn verify_form(kind: &FusionKind, body: &Function) -> Result<(), &'static str> {
    let require = |holds: bool, fault| if holds { Ok(()) } else { Err(fault) };
    let count = |test: &dyn Fn(&Instruction) -> bool| body.instructions().iter().filter(|i| test(i)).count();
    let is_kernel = |i: &Instruction| matches!(&i.op, Op::Fusion { kind, .. } if !matches!(kind, FusionKind::Imported | FusionKind::Tiled(_)));
    match kind {
        FusionKind::Imported => return Ok(()),
        FusionKind::Tiled(_) => return require(body.instructions().iter().all(is_kernel), "a tile holds only kernels"),
        _ => require(
            body.instructions().iter().all(|i| super::is_fusible(body, i)),
            "no kernel can hold an instruction",
        )?,
    }
    let is = |other: FusionKind| usize::from(*kind == other);
    require(count(&|i| is_long_reduction(body, i)) == is(FusionKind::Reduce), "it has a wrong number of reductions")?;
    require(count(&|i| matches!(i.op, Op::Matmul(_))) == is(FusionKind::Matmul), "it has a wrong number of matmuls")?;
    let in_place = is(FusionKind::Update) + is(FusionKind::Scatter);
    require(count(&|i| updates_in_place(body, i) > 0) == in_place, "it has a wrong number of updates in place")?;
    let counts: Vec<usize> = body.results().iter().map(|&value| body.ty(value).count()).collect();
    require(counts.iter().all(|&count| count == counts[0]), "its results differ in size")?;
    let Some(principal) = principal(kind, body) else { return require(*kind == FusionKind::Map, "it has no root") };
    let (operands, is_parameter) = (&principal.operands, |value: &Value| body.producer(*value).is_none());
    match (kind, &principal.op) {
        (FusionKind::Reduce, _) => require(body.ty(principal.result()).count() == counts[0], "its reduction repeats"),
        (FusionKind::Stack, Op::Concatenate(_)) => require(
            counts.len() == 1 && operands.iter().all(|&x| body.ty(x) == body.ty(operands[0])),
            "its parts differ",
        ),
        (FusionKind::Update, Op::DynamicUpdateSlice) | (FusionKind::Scatter, Op::Scatter { .. }) => {
            require(operands[..principal.results.len()].iter().all(is_parameter), "its target is no parameter")
        }
        (FusionKind::Matmul, Op::Matmul(matmul)) => {
            let producers = |&operand: &Value| {
                std::iter::successors(body.producer(operand), |view| body.producer(*view.operands.first()?))
            };
            let is_cheap = |i: &Instruction| i.operands.is_empty() || is_operand_view(body, i);
            require(operands.iter().flat_map(producers).all(is_cheap), "it computes its matmul's operand")?;
            let is_stored = producers(&operands[1]).all(|i| is_view(&i.op));
            require(matmul.rhs == Format::Strided || is_stored, "its packed operand is no view of a parameter")
        }
        _ => Err("its root is of another kind"),
    }
}
