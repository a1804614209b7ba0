//! `layout-assignment` gives every convolution the dimension order that its kernel wants, features last, and carries
//! that order through what lies between convolutions, loops included.
//!
//! Every vector width wants the same order: a register tile's columns are output features. A dot takes its operands
//! in any order, and `lower` chooses which way round it runs.

use std::sync::Arc;

use hlolift_frontend::{Body, Builder, ConvolutionDims, ConvolutionLayout, Dims, Op, Term, Terms, inverse};

use crate::reshape_mover::{move_reshapes, transposed};
use crate::rewrite::{one, rewrite};

pub fn assign_layouts(root: &Body) -> Body {
    let mut has_convolution = false;
    let root = rewrite(root, |builder, instruction, x| {
        let Op::Convolution { dims, element } = &instruction.op else { return None };
        has_convolution = true;
        let spatial = dims.window.len();
        let image = ConvolutionLayout { batch: 0, spatial: (1..=spatial).collect(), feature: spatial + 1 };
        let kernel = ConvolutionLayout { spatial: (0..spatial).collect(), feature: spatial, batch: spatial + 1 };
        let operands = [transposed(x[0], &dims.input.channels_last()), transposed(x[1], &dims.kernel.features_last())];
        let ordered = ConvolutionDims { input: image.clone(), kernel, output: image, ..(**dims).clone() };
        let output = builder.apply(Op::Convolution { dims: Arc::new(ordered), element: *element }, &operands);
        one(output.transpose(&inverse(&dims.output.channels_last())))
    });
    if has_convolution { move_reshapes(&rewrite(&move_reshapes(&root), carry_through_loop)) } else { root }
}

/// Where a loop's body ends by transposing a carried value, carries it as it was before that.
fn carry_through_loop<'b>(
    builder: &'b Builder,
    instruction: &hlolift_frontend::Instruction,
    x: &[Term<'b>],
) -> Option<Terms<'b>> {
    let Op::While { condition, body } = &instruction.op else { return None };
    let ending = |&result: &_| match body.producer(result).map(|last| &last.op) {
        Some(Op::Transpose(permutation)) => permutation.clone(),
        _ => (0..body.ty(result).rank()).collect(),
    };
    let outward: Vec<Dims> = body.results().iter().map(ending).collect();
    let inward: Vec<Dims> = outward.iter().map(|permutation| inverse(permutation)).collect();
    fn each<'b>(terms: &[Term<'b>], permutations: &[Dims]) -> Vec<Term<'b>> {
        terms.iter().zip(permutations).map(|(&term, permutation)| transposed(term, permutation)).collect()
    }
    let state = each(x, &inward);
    let types: Vec<_> = state.iter().map(|term| term.ty()).collect();
    let condition =
        Builder::function(condition.name(), &types, |b, p| b.inline(condition, &each(p, &outward)).to_vec());
    let body = Builder::function(body.name(), &types, |b, p| each(&b.inline(body, &each(p, &outward)), &inward));
    Some(each(&builder.push(Op::While { condition, body }, &state), &outward).into())
}
