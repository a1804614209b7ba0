//! `cse` keeps the first of equal instructions in each function, unless they have effects.
//!
//! `(a + b) * (b + a)` becomes `s * s`, for one `s = a + b`.

use hlolift_frontend::{Body, Op, Values};
use rustc_hash::FxHashMap;

use crate::rewrite::{map_functions, rebuild};

pub fn cse(root: &Body) -> Body {
    map_functions(root, |body, _| {
        let mut seen = FxHashMap::<(Op, Values), Values>::default();
        rebuild(body, |builder, instruction, operands| {
            if instruction.op.has_effects() {
                return None;
            }
            let mut key: Values = operands.iter().map(|term| term.value).collect();
            if matches!(instruction.op, Op::Binary(op) if op.is_reorderable()) {
                key.sort_unstable();
            }
            let build = || builder.copy(body, instruction, operands).iter().map(|term| term.value).collect();
            let results = seen.entry((instruction.op.clone(), key)).or_insert_with(build);
            Some(results.iter().map(|&value| builder.term(value)).collect())
        })
    })
}
