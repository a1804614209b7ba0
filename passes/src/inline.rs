//! `inline` replaces calls by their callees' instructions, and `defuser` does so for fusions, matmuls and idioms.
//!
//! `call(f, x)` with `f(a) = exp(a)` becomes `exp(x)`.
//! A large function that is called from many places stays a call, so the program grows by a bounded factor.

use hlolift_frontend::{Body, Op};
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
            (size <= SMALL || size * (sites[callee.name()] - 1) <= budget).then(|| builder.inline(callee, operands))
        })
    })
}

pub fn defuse(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| match &instruction.op {
        Op::Fusion { body, .. } => Some(builder.inline(body, operands)),
        op => op.definition(operands),
    })
}
