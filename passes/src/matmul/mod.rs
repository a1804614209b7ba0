//! `matmul-planner` replaces each dot by a typed matmul or, if it has no use for a register tile, by a reduction.
//!
//! `dot(x[64, 512], w[512, 96])` becomes `matmul(x, barrier(pack(w)[6, 512, 16]))` with a 6x16 tile. All that the
//! kernel does follows from that plan: which operand is the right one, the register tile, the format and split-K.
//!
//! Packing is plain data movement in front of a barrier. So constant folding packs weights, the loop simplifier hoists
//! packing, and fusion merges it with its producer.

mod codes;
mod constants;
mod factor;
mod integers;
mod one_row;
mod packing;
mod product;
mod quantised;
mod ragged;

use hlolift_frontend::{Body, Function, Op};
pub use packing::PackedWeights;
use product::Product;
pub use quantised::plan_quantised;

use crate::loops::unchanged;
use crate::machine::Machine;
use crate::rewrite::{Usage, map_functions, one, rebuild};

/// With `shares_weights`, several programs or sizes go into one object, so how weights are packed must not depend on the
/// other operand.
pub fn plan_matmuls(root: &Body, machine: Machine, weights: &PackedWeights, shares_weights: bool) -> Body {
    let planned = map_functions(root, |body, usage| {
        if !body.instructions().iter().any(|instruction| matches!(instruction.op, Op::Dot { .. })) {
            return body.clone();
        }
        let (wanted, fixed) = (wanted_minor_dimensions(body), unchanged(body));
        rebuild(body, |_, instruction, x| {
            let Op::Dot { dims, element } = &instruction.op else { return None };
            x.iter().all(|operand| operand.count() > 0).then_some(())?;
            if usage == Usage::Control
                && let Some(result) = ragged::by_groups(x, dims, *element, machine, weights)
            {
                return one(result.reshape(&body.ty(instruction.result()).shape));
            }
            let product = Product::new([x[0], x[1]].map(|x| x.convert(*element)), dims, machine, weights);
            if usage == Usage::Scalar {
                return one(product.as_reduction());
            }
            let product = product.in_loop(&fixed);
            let shared = shares_weights.then(|| product.for_any_size()).flatten();
            one(shared.unwrap_or_else(|| product.planned(wanted[instruction.result().index()])))
        })
    });
    weights.share_with_look_ups(&planned)
}

/// For each value that a transpose reads, perhaps after elementwise work: the dimension which that makes minor.
fn wanted_minor_dimensions(function: &Function) -> Vec<Option<usize>> {
    let mut wanted = vec![None; function.value_count()];
    for instruction in function.instructions().iter().rev() {
        if let Op::Transpose(permutation) = &instruction.op {
            let shape = &function.ty(instruction.result()).shape;
            let minor = wanted[instruction.result().index()].or_else(|| shape.iter().rposition(|&size| size > 1));
            wanted[instruction.operands[0].index()] = minor.map(|d| permutation[d]);
        } else if instruction.op.is_elementwise() {
            let minor = wanted[instruction.result().index()];
            instruction.operands.iter().for_each(|value| wanted[value.index()] = wanted[value.index()].or(minor));
        }
    }
    wanted
}
