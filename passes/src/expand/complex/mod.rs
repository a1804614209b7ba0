//! `complex-expander` holds each complex array as two real ones, through loops, branches and reducers too.
//!
//! `z + w` becomes `z.re + w.re, z.im + w.im`.
//!
//! The parts are interleaved only where bytes matter: in the entry's parameters and results, and in bitcasts.

mod functions;
mod number;

use hlolift_frontend::{
    ArrayType, BinaryOp, Body, Builder, Extended, Function, Instruction, Op, SliceDim, Term, Terms,
};
use number::Complex;

use crate::evaluate::evaluate_op;
use crate::retype::{Representation, has_element, singly, translate};
use crate::rewrite::{one, rewrite};

pub fn expand_complex(root: &Body) -> Body {
    if !has_element(root, |element| element.is_complex()) {
        return rewrite(root, |_, instruction, x| part_of_real(&instruction.op, x).and_then(one));
    }
    let (inner, types) = (translate(root, &Pairs), root.types(root.parameters()));
    Builder::function(root.name(), &types.iter().map(interleaved_type).collect::<Vec<_>>(), |builder, parameters| {
        let arguments: Terms =
            parameters.iter().zip(&types).flat_map(|(&parameter, ty)| split(parameter, ty)).collect();
        grouped(&builder.inline(&inner, &arguments), &root.types(root.results()))
            .iter()
            .map(|parts| interleave(parts))
            .collect()
    })
}

fn part_of_real<'b>(op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
    match op {
        Op::Extended(Extended::Real) => Some(x[0]),
        Op::Extended(Extended::Imag) => Some(x[0].builder.zeros(&x[0].ty())),
        _ => None,
    }
}

fn interleaved_type(ty: &ArrayType) -> ArrayType {
    if ty.element.is_complex() {
        ArrayType::new(ty.element.real(), &[&ty.shape[..], &[2]].concat())
    } else {
        ty.clone()
    }
}

fn interleave<'b>(parts: &[Term<'b>]) -> Term<'b> {
    let [re, im] = *parts else { return parts[0] };
    let column = [&re.shape()[..], &[1]].concat();
    re.builder.concatenate(&[re.reshape(&column), im.reshape(&column)], re.rank())
}

/// The parts of an interleaved array that stands for this type.
fn split<'b>(x: Term<'b>, ty: &ArrayType) -> Terms<'b> {
    let part = |p| x.slice_along(ty.rank(), p..p + 1, 1).reshape(&ty.shape);
    if ty.element.is_complex() { (0..2).map(part).collect() } else { [x][..].into() }
}

/// A flat list of parts, cut up by the types that they stand for.
fn grouped<'b>(mut parts: &[Term<'b>], types: &[ArrayType]) -> Vec<Terms<'b>> {
    types
        .iter()
        .map(|ty| parts.split_off(..1 + usize::from(ty.element.is_complex())).expect("enough parts").into())
        .collect()
}

/// The same bytes as another type.
fn reinterpreted<'b>(x: Term<'b>, ty: &ArrayType) -> Term<'b> {
    let pieces = ty.element.bits() / x.element().bits();
    if pieces > 1 { x.reshape(&[&ty.shape[..], &[pieces]].concat()) } else { x }.bitcast(ty.element).reshape(&ty.shape)
}

struct Pairs;

impl Representation for Pairs {
    fn parts(&self, ty: &ArrayType) -> Vec<ArrayType> {
        vec![ty.with_element(ty.element.real()); 1 + usize::from(ty.element.is_complex())]
    }

    fn build<'b>(
        &self,
        builder: &'b Builder,
        source: &Function,
        instruction: &Instruction,
        op: Op,
        operands: &[Terms<'b>],
    ) -> Vec<Terms<'b>> {
        let (types, flat) = (source.types(&instruction.results), operands.iter().flatten().copied().collect::<Terms>());
        if flat.len() == operands.len() && types.iter().all(|ty| !ty.element.is_complex()) {
            return singly(part_of_real(&op, &flat).map_or_else(|| builder.push(op, &flat), |part| [part][..].into()));
        }
        let z = |position: usize| Complex::of(&operands[position]);
        // An operation that treats both parts alike. A real operand, such as an index, serves both.
        let each_part = |op: Op| -> Terms<'b> {
            (0..2)
                .map(|p| {
                    builder.apply(op.clone(), &operands.iter().map(|parts| parts[p % parts.len()]).collect::<Terms>())
                })
                .collect()
        };
        let single = match op {
            Op::Constant(literal) => {
                let (ty, whole) = (literal.ty(), [literal.reinterpreted(interleaved_type(literal.ty()))]);
                let part = |p| {
                    let slices = ty
                        .shape
                        .iter()
                        .map(|&limit| (0, limit))
                        .chain([(p, p + 1)])
                        .map(|(start, limit)| SliceDim { start, limit, stride: 1 });
                    let sliced = evaluate_op(&Op::Slice(slices.collect()), &whole).expect("a slice is in the core");
                    builder.constant(sliced[0].reinterpreted(ty.with_element(ty.element.real())))
                };
                (0..2).map(part).collect()
            }
            Op::Iota { ty, dimension } => Complex::of(&[builder.iota(ty.element.real(), &ty.shape, dimension)]).parts(),
            Op::Extended(Extended::Complex) => flat,
            Op::Extended(Extended::Real) => flat[..1].into(),
            Op::Extended(Extended::Imag) => flat[1..].into(),
            Op::Convert(element) if element.is_complex() => {
                Complex::of(&flat.iter().map(|part| part.convert(element.real())).collect::<Terms>()).parts()
            }
            Op::Convert(element) => [flat[0].convert(element)][..].into(),
            Op::Bitcast(_) => split(reinterpreted(interleave(&flat), &interleaved_type(&types[0])), &types[0]),
            Op::Unary(op) => functions::unary(op, z(0)),
            Op::Binary(op) => functions::binary(op, z(0), z(1)).parts(),
            Op::Extended(Extended::Special(function)) => functions::special(function, z(0)).parts(),
            Op::Compare(comparison) => [z(0).compare(comparison, z(1))][..].into(),
            Op::Dot { .. } | Op::Convolution { .. } => product(op, &operands[0], &operands[1], &types[0]),
            Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Scatter { .. }
                if instruction.op.bodies()[0].as_reorderable() == Some(BinaryOp::Add) =>
            {
                let mut op = op;
                *op.bodies_mut()[0] = BinaryOp::Add.body(types[0].element.real());
                each_part(op)
            }
            Op::Sort { dimension, comparator } => {
                return grouped(
                    &builder.push(Op::Sort { dimension, comparator: part_by_part(&comparator, operands) }, &flat),
                    &types,
                );
            }
            Op::Barrier
            | Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::Scatter { .. }
            | Op::While { .. }
            | Op::Case(_)
            | Op::ForEach { .. }
            | Op::Call(_) => {
                return grouped(&builder.push(op, &flat), &types);
            }
            Op::Fusion { body, .. } => return grouped(&builder.inline(&body, &flat), &types),
            Op::RuntimeCall(_) | Op::Effect { .. } => {
                let (mut op, held) = (op, types.iter().map(interleaved_type).collect());
                match &mut op {
                    Op::RuntimeCall(call) => std::sync::Arc::make_mut(call).results = held,
                    Op::Effect { results, .. } => *results = held,
                    _ => unreachable!("it is one of those"),
                }
                let results = builder.push(op, &operands.iter().map(|parts| interleave(parts)).collect::<Terms>());
                return results.into_iter().zip(&types).map(|(result, ty)| split(result, ty)).collect();
            }
            // Another expander has not run yet.
            Op::Extended(_) | Op::SelectAndScatter { .. } | Op::Cumulative { .. } => {
                let whole = |parts: &Terms<'b>| {
                    if parts.len() == 2 { builder.apply(Op::Extended(Extended::Complex), parts) } else { parts[0] }
                };
                let results = builder.push(instruction.op.clone(), &operands.iter().map(whole).collect::<Terms>());
                return results
                    .into_iter()
                    .zip(&types)
                    .map(|(result, ty)| split(result.bitcast(ty.element.real()), ty))
                    .collect();
            }
            _ => each_part(op),
        };
        vec![single]
    }
}

/// A dot or a convolution, as up to four real ones.
fn product<'b>(mut op: Op, lhs: &[Term<'b>], rhs: &[Term<'b>], ty: &ArrayType) -> Terms<'b> {
    if let Op::Dot { element, .. } | Op::Convolution { element, .. } = &mut op {
        *element = element.real();
    }
    let times = |a: Term<'b>, b: Term<'b>| a.builder.apply(op.clone(), &[a, b]);
    match (lhs, rhs) {
        _ if !ty.element.is_complex() => [times(lhs[0], rhs[0])][..].into(),
        (&[a, b], &[c, d]) => [times(a, c) - times(b, d), times(a, d) + times(b, c)][..].into(),
        _ => Complex::of(
            &lhs.iter().flat_map(|&a| rhs.iter().map(move |&b| (a, b))).map(|(a, b)| times(a, b)).collect::<Terms>(),
        )
        .parts(),
    }
}

/// A comparator that takes both parts of the left and then both of the right, as one that takes left and right of each.
fn part_by_part(comparator: &Body, operands: &[Terms]) -> Body {
    Builder::function(comparator.name(), &comparator.types(comparator.parameters()), |builder, parameters| {
        let (mut arguments, mut first) = (parameters.to_vec(), 0);
        for parts in operands {
            if parts.len() == 2 {
                arguments.swap(first + 1, first + 2);
            }
            first += 2 * parts.len();
        }
        builder.inline(comparator, &arguments).to_vec()
    })
}
