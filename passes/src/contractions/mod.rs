//! `contraction-rewriter` saves arithmetic in convolutions and attention, within the freedoms of the numerics.
//!
//! `dot(e / sum(e), v)` becomes `dot(e, v) / sum(e)`, or with a mask or many keys a loop over the visible tiles. A
//! transposed convolution becomes plain ones, whose output features are its phases.

mod attention;
mod masks;
mod online;
mod phases;
mod softmax;
mod winograd;

use hlolift_frontend::{Body, Function, Op, UnaryOp, Value};
use softmax::Attention;

use crate::cost::is_view;
use crate::machine::Machine;
use crate::rewrite::{Usage, map_functions, one, rebuild};

pub fn rewrite_contractions(root: &Body, machine: Machine, allows_winograd: bool) -> Body {
    map_functions(root, |body, usage| {
        let uses = body.use_counts();
        rebuild(body, |_, instruction, x| match &instruction.op {
            Op::Convolution { dims, element } if x.iter().all(|x| x.element() == *element && x.count() > 0) => {
                let allows_winograd = allows_winograd && !dims.is_precise;
                let by_winograd = || allows_winograd.then(|| winograd::convolve(x[0], x[1], dims, machine))?;
                one(phases::by_phases(x[0], x[1], dims).or_else(by_winograd)?)
            }
            Op::Dot { dims, element } if x.iter().all(|x| x.count() > 0) => {
                let (operands, ty) = (&instruction.operands, body.ty(instruction.result()));
                let by_tiles = |side: usize| {
                    (usage == Usage::Control && is_sole_use_of_exponentials(body, &uses, operands[side]))
                        .then_some(())?;
                    let result = online::by_tiles(&Attention::find(x, dims, *element, side)?, machine)?;
                    let own = [&dims.lhs, &dims.rhs][side];
                    let count = |dims: &[usize]| dims.iter().map(|&d| x[side].shape()[d]).product();
                    let shape =
                        [count(&own.batch), count(&own.free(x[side].rank())), result.shape()[result.rank() - 1]];
                    Some(
                        if side == 0 { result } else { result.reshape(&shape).transpose(&[0, 2, 1]) }
                            .reshape(&ty.shape),
                    )
                };
                let divides_last = |side: usize| {
                    let suits = uses[operands[side].index()] == 1 && x.iter().all(|x| x.element() == *element);
                    suits.then(|| attention::divide_last(x, dims, side))?
                };
                one((0..2).find_map(|side| by_tiles(side).or_else(|| divides_last(side)))?)
            }
            _ => None,
        })
    })
}

/// Whether a value is made of exponentials that nothing else needs but their sum. A gradient, say, keeps them all anyway.
fn is_sole_use_of_exponentials(function: &Function, uses: &[usize], mut value: Value) -> bool {
    while let Some(instruction) = function.producer(value) {
        match &instruction.op {
            Op::Unary(UnaryOp::Exp) => return uses[value.index()] <= 2,
            op if uses[value.index()] == 1 && (is_view(op) || op.is_elementwise()) => value = instruction.operands[0],
            _ => break,
        }
    }
    false
}
