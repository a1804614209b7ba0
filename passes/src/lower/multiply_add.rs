//! A product with one use fuses with its sum.
//!
//! This is settled before fusion, which may copy a product into several kernels: were it rounded in one and not in
//! another, `x * s - max(x * s)` would not be 0 at the maximum.

use hlolift_frontend::{BinaryOp, Body, ElementType, Op};

use crate::rewrite::{map_functions, one, rebuild};

pub fn fuse_multiply_adds(root: &Body) -> Body {
    map_functions(root, |body, _| {
        let uses = body.use_counts();
        rebuild(body, |_, instruction, x| {
            let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)) = instruction.op else { return None };
            let is_product = |&side: &usize| {
                let old = instruction.operands[side];
                uses[old.index()] == 1 && body.producer(old).is_some_and(|i| i.op == Op::Binary(BinaryOp::Multiply))
            };
            // The later product is the likelier to lie on the critical path.
            let side = (0..2).filter(is_product).max_by_key(|&side| x[side].value)?;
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
