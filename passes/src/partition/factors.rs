//! Along which dimensions an instruction can be cut, so that each device computes its own part.
//!
//! Dimensions of operands and results that must be cut alike share a factor, as they share a letter in an einsum.
//! A factor that no result has is reduced over. A dimension without a factor is needed whole.

use std::sync::Arc;

use hlolift_frontend::{
    ArrayType, BinaryOp, ElementType, Extended, Function, IndexingDims, Instruction, LinearAlgebra, Op, PadDim,
    Sliding, WindowDim, other_dims,
};

/// An operand's position, or the results, which are all cut alike. Then one of its dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    Operand(usize, usize),
    Result(usize),
}

use Member::{Operand, Result};

pub type Factor = Vec<Member>;

/// Whether each element of the result comes from the operands' elements at the same index.
pub fn is_elementwise(op: &Op) -> bool {
    use Extended::*;
    op.is_elementwise() || matches!(op, Op::Extended(Real | Imag | Complex | Special(_) | ReducePrecision { .. }))
}

/// The operation that combines the devices' partial results, and the type to hold them in.
pub fn combination(op: &Op, element: ElementType) -> Option<(BinaryOp, ElementType)> {
    match op {
        Op::Reduce { body, .. } if element.is_core() => Some((body.as_reorderable()?, element)),
        // A contraction rounds once, at its end.
        Op::Dot { .. } | Op::Convolution { .. } => match element {
            ElementType::F16 | ElementType::Bf16 => Some((BinaryOp::Add, ElementType::F32)),
            _ => (element.is_core() && element != ElementType::Pred).then_some((BinaryOp::Add, element)),
        },
        _ => None,
    }
}

pub fn factors(function: &Function, instruction: &Instruction) -> Vec<Factor> {
    let (operands, op) = (function.types(&instruction.operands), &instruction.op);
    let (Some(x), Some(&result)) = (operands.first(), instruction.results.first()) else { return Vec::new() };
    let result = function.ty(result);
    // The dimensions that the instruction leaves alone, in all operands that are no scalars.
    let alike = |is_left: &dyn Fn(usize) -> bool| -> Vec<Factor> {
        let arrays = || (0..operands.len()).filter(|&i| operands[i].rank() > 0);
        let factor = |d| arrays().map(|i| Operand(i, d)).chain([Result(d)]).collect();
        (0..x.rank().min(result.rank())).filter(|&d| is_left(d)).map(factor).collect()
    };
    let is_unit = |window: &WindowDim| *window == WindowDim { sliding: Sliding::UNIT, pad: PadDim::default() };
    let mut factors = match op {
        _ if is_elementwise(op) => alike(&|_| true),
        Op::Bitcast(_) => alike(&|_| true),
        Op::Slice(_) | Op::DynamicSlice(_) => alike(&|d| x.shape[d] == result.shape[d]),
        Op::DynamicUpdateSlice => alike(&|d| x.shape[d] == operands[1].shape[d]),
        Op::Reverse(reversed) => alike(&|d| !reversed.contains(&d)),
        Op::Pad(pads) => alike(&|d| pads[d] == PadDim::default()),
        Op::Concatenate(along) | Op::Sort { dimension: along, .. } => alike(&|d| d != *along),
        Op::TopK { .. } => alike(&|d| d + 1 < x.rank()),
        Op::Extended(Extended::Fft { lengths, .. }) => alike(&|d| d + lengths.len() < x.rank()),
        Op::Extended(Extended::LinearAlgebra(operation)) => alike(&|d| d < operation.batch_rank(x)),
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => alike(&|d| is_unit(&window[d])),
        Op::Transpose(order) => order.iter().enumerate().map(|(d, &from)| vec![Operand(0, from), Result(d)]).collect(),
        Op::Broadcast { shape, dimensions } => {
            let kept = dimensions.iter().enumerate().filter(|&(from, &d)| x.shape[from] == shape[d]);
            kept.map(|(from, &d)| vec![Operand(0, from), Result(d)]).collect()
        }
        Op::Reshape(_) => reshape(x, result),
        Op::Reduce { dimensions, .. } => {
            let kept = other_dims(x.rank(), dimensions);
            let inputs = |d| (0..operands.len() / 2).map(move |i| Operand(i, d));
            (0..x.rank()).map(|d| inputs(d).chain(kept.iter().position(|&k| k == d).map(Result)).collect()).collect()
        }
        Op::Dot { dims, .. } => {
            let pairs = |a: &[usize], b: &[usize]| -> Vec<Factor> {
                a.iter().zip(b).map(|(&a, &b)| vec![Operand(0, a), Operand(1, b)]).collect()
            };
            let free = [&dims.lhs, &dims.rhs]
                .into_iter()
                .enumerate()
                .flat_map(|(i, side)| side.free(operands[i].rank()).into_iter().map(move |d| vec![Operand(i, d)]));
            let kept = pairs(&dims.lhs.batch, &dims.rhs.batch).into_iter().chain(free).enumerate();
            let kept = kept.map(|(d, factor)| [factor, vec![Result(d)]].concat());
            kept.chain(pairs(&dims.lhs.contracting, &dims.rhs.contracting)).collect()
        }
        Op::Convolution { dims, .. } if dims.batch_groups == 1 => {
            let mut factors = vec![vec![Operand(0, dims.input.batch), Result(dims.output.batch)]];
            if dims.feature_groups == 1 {
                factors.push(vec![Operand(1, dims.kernel.batch), Result(dims.output.feature)]);
                factors.push(vec![Operand(0, dims.input.feature), Operand(1, dims.kernel.feature)]);
            }
            factors
        }
        Op::Gather { dims, .. } => {
            let factor = |(index, window_side, batching): (usize, usize, Option<usize>)| {
                [Operand(1, index), Result(window_side)].into_iter().chain(batching.map(|d| Operand(0, d))).collect()
            };
            index_dimensions(dims, &operands[1], result).into_iter().map(factor).collect()
        }
        Op::Scatter { dims, .. } if let [_, indices, updates] = &operands[..] => {
            let factor = |(index, window_side, batching): (usize, usize, Option<usize>)| {
                Some(vec![Operand(0, batching?), Operand(1, index), Operand(2, window_side), Result(batching?)])
            };
            index_dimensions(dims, indices, updates).into_iter().filter_map(factor).collect()
        }
        _ => Vec::new(),
    };
    if combination(op, result.element).is_none() {
        factors.retain(|factor| !is_reduced(factor));
    }
    factors
}

pub fn is_reduced(factor: &Factor) -> bool {
    !factor.iter().any(|member| matches!(member, Result(_)))
}

/// Two dimensions are cut alike if as many elements lie in the dimensions before them.
fn reshape(from: &ArrayType, to: &ArrayType) -> Vec<Factor> {
    let before = |ty: &ArrayType, d| (ty.shape[d] > 1).then(|| ty.shape[..d].iter().product::<usize>());
    let partner = |d| (0..to.rank()).find(|&e| before(from, d).is_some() && before(from, d) == before(to, e));
    (0..from.rank())
        .filter(|_| from.count() > 0)
        .filter_map(|d| Some(vec![Operand(0, d), Result(partner(d)?)]))
        .collect()
}

/// Each dimension along which the indices are listed, with its match on the window side and any in the operand.
fn index_dimensions(
    dims: &IndexingDims,
    indices: &ArrayType,
    window_side: &ArrayType,
) -> Vec<(usize, usize, Option<usize>)> {
    let batching = |index| Some(dims.operand_batching[dims.indices_batching.iter().position(|&d| d == index)?]);
    let listed = other_dims(indices.rank(), &[dims.index_vector]).into_iter();
    listed.zip(other_dims(window_side.rank(), &dims.window)).map(|(index, d)| (index, d, batching(index))).collect()
}

/// The operation that gives shards of these types.
pub fn on_shards(op: &Op, results: Vec<ArrayType>) -> Op {
    let (mut op, result) = (op.clone(), results[0].clone());
    match &mut op {
        Op::Extended(Extended::LinearAlgebra(operation)) => {
            if let LinearAlgebra::Lapack { results: declared, .. } = Arc::make_mut(operation) {
                *declared = results;
            }
        }
        Op::Broadcast { shape, .. } | Op::Reshape(shape) | Op::DynamicSlice(shape) => *shape = result.shape.clone(),
        Op::Slice(slices) => {
            for (slice, &size) in slices.iter_mut().zip(&result.shape) {
                if (slice.start, slice.stride) == (0, 1) {
                    slice.limit = size;
                }
            }
        }
        _ => {}
    }
    op
}
