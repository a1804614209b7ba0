//! `layout-assignment` gives every convolution the dimension order that its kernel wants, features last, and carries
//! that order through what lies between convolutions, loops included. Other loops may get their batch last.
//!
//! `convolution(x[n, c, h, w])` becomes `transpose(convolution(transpose(x)[n, h, w, c]))`, and the transposes between
//! two of them cancel.
//!
//! Every vector width wants the same order: a register tile's columns are output features. A dot takes its operands
//! in any order, and `matmul-planner` chooses which way round it runs.

mod batch_last;

use std::sync::Arc;

use hlolift_frontend::{
    ArrayType, Body, Builder, ConvolutionDims, ConvolutionLayout, Dims, Instruction, Op, Term, Terms, inverse, pick,
};

use crate::reshape_mover::{move_reshapes, transposed};
use crate::rewrite::{one, rewrite};

pub fn assign_layouts(root: &Body) -> Body {
    let mut has_convolution = false;
    let root = rewrite(root, |builder, instruction, x| {
        let Op::Convolution { dims, element } = &instruction.op else {
            return batch_last::put_batch_last(instruction, x);
        };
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
fn carry_through_loop<'b>(_: &'b Builder, instruction: &Instruction, x: &[Term<'b>]) -> Option<Terms<'b>> {
    let Op::While { condition, body } = &instruction.op else { return None };
    x.first()?;
    let before_ending = |&result: &_| match body.producer(result).map(|last| &last.op) {
        Some(Op::Transpose(permutation)) => inverse(permutation),
        _ => (0..body.ty(result).rank()).collect(),
    };
    let orders: Vec<Dims> = body.results().iter().map(before_ending).collect();
    Some(carried(condition, carrying(body, &orders), x, &orders))
}

fn to_held<'b>(terms: &[Term<'b>], orders: &[Dims]) -> Vec<Term<'b>> {
    terms.iter().zip(orders).map(|(&term, order)| transposed(term, order)).collect()
}

fn from_held<'b>(terms: &[Term<'b>], orders: &[Dims]) -> Vec<Term<'b>> {
    terms.iter().zip(orders).map(|(&term, order)| transposed(term, &inverse(order))).collect()
}

/// A loop's body for a state that is held with its dimensions in these orders.
fn carrying(body: &Body, orders: &[Dims]) -> Body {
    let held = |(ty, order): (ArrayType, &Dims)| ArrayType::new(ty.element, &pick(&ty.shape, order));
    let types: Vec<_> = body.types(body.parameters()).into_iter().zip(orders).map(held).collect();
    Builder::function(body.name(), &types, |b, p| to_held(&b.inline(body, &from_held(p, orders)), orders))
}

/// The results of a loop with such a body. Its condition and its state are still in the old order.
fn carried<'b>(condition: &Body, body: Body, state: &[Term<'b>], orders: &[Dims]) -> Terms<'b> {
    let types = body.types(body.parameters());
    let condition =
        Builder::function(condition.name(), &types, |b, p| b.inline(condition, &from_held(p, orders)).to_vec());
    from_held(&state[0].builder.push(Op::While { condition, body }, &to_held(state, orders)), orders).into()
}
