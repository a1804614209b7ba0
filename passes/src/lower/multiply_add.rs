//! A product with one use fuses with its sum.
//!
//! This is settled before fusion, which may copy a product into several kernels: were it rounded in one and not in
//! another, `x * s - max(x * s)` would not be 0 at the maximum.

use hlolift_frontend::{BinaryOp, Body, ElementType, Function, Op};

use crate::rewrite::{map_functions, one, rebuild};

/// For each value, the most steps of arithmetic on a path to it.
fn depths(function: &Function) -> Vec<usize> {
    let mut depths = vec![0; function.value_count()];
    for instruction in function.instructions() {
        let op = &instruction.op;
        let own = usize::from(op.is_elementwise() || matches!(op, Op::Dot { .. } | Op::Reduce { .. }));
        let before = instruction.operands.iter().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        instruction.results.iter().for_each(|result| depths[result.index()] = before + own);
    }
    depths
}

pub fn fuse_multiply_adds(root: &Body) -> Body {
    map_functions(root, |body, _| {
        let (uses, depths) = (body.use_counts(), depths(body));
        rebuild(body, |_, instruction, x| {
            let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)) = instruction.op else { return None };
            let is_product = |&side: &usize| {
                let old = instruction.operands[side];
                uses[old.index()] == 1 && body.producer(old).is_some_and(|i| i.op == Op::Binary(BinaryOp::Multiply))
            };
            // The product that is ready last lies on the critical path, which its fusing shortens.
            let readiness = |&side: &usize| (depths[instruction.operands[side].index()], x[side].value);
            let side = (0..2).filter(is_product).max_by_key(readiness)?;
            let (_, factors) = x[side].producer()?;
            if !matches!(x[0].element(), ElementType::F32 | ElementType::F64) {
                return None;
            }
            one(match (op, side) {
                (BinaryOp::Add, _) => factors[0].fma(factors[1], x[1 - side]),
                (_, 0) => factors[0].fma(factors[1], -x[1]),
                _ => (-factors[0]).fma(factors[1], x[0]),
            })
        })
    })
}
