//! `inline` replaces calls by their callees' instructions, and `defuser` does so for fusions, matmuls and idioms.
//!
//! `call(f, x)` with `f(a) = exp(a)` becomes `exp(x)`.
//! A large function that is called from many places stays a call, so the program grows by a bounded factor.

use hlolift_frontend::{Body, Instruction, Location, Op, trail};
use rustc_hash::FxHashMap;

use crate::rewrite::{Usage, for_each_function, map_functions, rebuild, rewrite};

/// A callee of up to this many instructions is inlined everywhere.
const SMALL: usize = 64;
/// How many instructions the extra copies of a larger callee may add up to.
const GROWTH: usize = 2000;

pub fn inline(root: &Body) -> Body {
    // Rewriting changes a function's identity but not its name. Namesakes share a count, which only errs high.
    let mut sites = FxHashMap::<String, usize>::default();
    for_each_function(root, |body, _| {
        for instruction in body.instructions() {
            if let Op::Call(callee) = &instruction.op {
                *sites.entry(callee.name().to_owned()).or_default() += 1;
            }
        }
    });
    map_functions(root, |body, usage| {
        rebuild(body, |builder, instruction, operands| {
            let Op::Call(callee) = &instruction.op else { return None };
            let size = callee.instructions().len();
            // A kernel cannot call, so it pays more for a callee that stays.
            let budget = if usage == Usage::Scalar { 50 * GROWTH } else { GROWTH };
            (size <= SMALL || size * (sites[callee.name()] - 1) <= budget)
                .then(|| builder.inline(&called_from(callee, instruction), operands))
        })
    })
}

/// The callee, with the trail of each call out in it led on through its caller's.
fn called_from(callee: &Body, call: &Instruction) -> Body {
    let Some(outer) = call.location.source.as_deref().filter(|_| callee.has_effects()) else { return callee.clone() };
    rewrite(callee, |builder, Instruction { op, location, .. }, operands| {
        (matches!(op, Op::Effect { .. } | Op::Call(_)) && op.has_effects()).then_some(())?;
        let source = trail(location.source.as_deref().unwrap_or_default().lines().chain(outer.lines()));
        builder.locate(&Location { source, ..location.clone() });
        Some(builder.push(op.clone(), operands))
    })
}

pub fn defuse(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| match &instruction.op {
        Op::Fusion { body, .. } => Some(builder.inline(body, operands)),
        op => op.definition(operands),
    })
}
