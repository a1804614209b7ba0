//! `contraction-rewriter` saves arithmetic in convolutions and attention, within the freedoms of the numerics.
//!
//! `dot(e / sum(e), v)` becomes `dot(e, v) / sum(e)`, and a transposed convolution one plain convolution for each phase.

mod attention;
mod phases;
mod winograd;

use hlolift_frontend::{Body, Op};

use crate::machine::Machine;
use crate::rewrite::{map_functions, one, rebuild};

pub fn rewrite_contractions(root: &Body, machine: Machine, allows_winograd: bool) -> Body {
    map_functions(root, |body, _| {
        let uses = body.use_counts();
        rebuild(body, |_, instruction, x| match &instruction.op {
            Op::Convolution { dims, element } if x.iter().all(|x| x.element() == *element && x.count() > 0) => {
                let allows_winograd = allows_winograd && !dims.is_precise;
                let by_winograd = || allows_winograd.then(|| winograd::convolve(x[0], x[1], dims, machine))?;
                one(phases::by_phases(x[0], x[1], dims).or_else(by_winograd)?)
            }
            Op::Dot { dims, element } if x.iter().all(|x| x.element() == *element) => {
                let mut sides = (0..2).filter(|&side| uses[instruction.operands[side].index()] == 1);
                one(sides.find_map(|side| attention::divide_last(x, dims, side))?)
            }
            _ => None,
        })
    })
}
