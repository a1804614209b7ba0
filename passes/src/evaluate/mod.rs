//! The evaluator: the plain meaning of the core, on constant arrays.
//!
//! It is the judge of compiled code in tests, and the engine of constant folding. Data movement, conversions and
//! simple arithmetic are tight loops, since weights go through them. Everything else favours being plainly right.

mod contractions;
mod elementwise;
mod indexing;
mod movement;
mod number;
mod reductions;

use hlolift_frontend::{ArrayType, Builder, Function, Literal, Op};

/// The operation or its type is outside the core, or the work needs an unreasonable amount of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unevaluable;

type Result<T> = std::result::Result<T, Unevaluable>;

/// No array that the evaluator makes is larger.
const MAX_BYTES: usize = 1 << 34;
/// A longer sum goes by halves, so that its error does not grow with its length.
const LONGEST_RUN: usize = 64;

/// A function's results for these arguments. It does not return if a loop never ends.
pub fn evaluate(function: &Function, arguments: &[Literal]) -> Result<Vec<Literal>> {
    run(function, arguments, evaluate_op)
}

/// Walks a function, and drops each value after its last use.
fn run(
    function: &Function,
    arguments: &[Literal],
    step: impl Fn(&Op, &[Literal]) -> Result<Vec<Literal>>,
) -> Result<Vec<Literal>> {
    assert_eq!(arguments.len(), function.parameters().len(), "arguments for {}", function.name());
    let mut uses = function.use_counts();
    let mut values = vec![None; function.value_count()];
    for (parameter, argument) in function.parameters().iter().zip(arguments) {
        values[parameter.index()] = Some(argument.clone());
    }
    let mut take = |values: &mut [Option<Literal>], index: usize| {
        uses[index] -= 1;
        if uses[index] == 0 { values[index].take() } else { values[index].clone() }.expect("defined before its use")
    };
    for instruction in function.instructions() {
        let operands: Vec<_> = instruction.operands.iter().map(|value| take(&mut values, value.index())).collect();
        for (value, result) in instruction.results.iter().zip(step(&instruction.op, &operands)?) {
            values[value.index()] = Some(result);
        }
    }
    Ok(function.results().iter().map(|value| take(&mut values, value.index())).collect())
}

/// One operation's results.
///
/// # Panics
/// If the operands break its shape rule.
pub fn evaluate_op(op: &Op, operands: &[Literal]) -> Result<Vec<Literal>> {
    let types = op.result_types(&operands.iter().map(Literal::ty).collect::<Vec<_>>());
    let types = types.unwrap_or_else(|error| panic!("evaluated an invalid {}: {error}", op.name()));
    if types.iter().any(|ty| ty.bytes() > MAX_BYTES) {
        return Err(Unevaluable);
    }
    if types.iter().all(|ty| ty.count() == 0) {
        return Ok(types.into_iter().map(|ty| Literal::new(ty, Vec::new())).collect());
    }
    let ty = types[0].clone();
    let single = match op {
        Op::Constant(literal) => literal.clone(),
        Op::Iota { dimension, .. } => {
            let length = ty.shape[*dimension];
            let counting =
                Literal::from_bits(ArrayType::new(hlolift_frontend::ElementType::S64, &[length]), 0..length as u64);
            movement::broadcast(&elementwise::convert(&counting, ty.element)?, &ty.shape, &[*dimension])
        }
        Op::Unary(op) => Literal::new(ty, elementwise::unary(*op, &operands[0])?),
        Op::Binary(op) => elementwise::binary(*op, &operands[0], &operands[1])?,
        Op::Compare(comparison) => Literal::new(ty, elementwise::compare(*comparison, &operands[0], &operands[1])?),
        Op::Select => elementwise::select(&operands[0], &operands[1], &operands[2]),
        Op::Fma => elementwise::fma(&operands[0], &operands[1], &operands[2])?,
        Op::Convert(element) => elementwise::convert(&operands[0], *element)?,
        Op::Bitcast(element) => {
            let (from, to) = (operands[0].ty().element.bits(), element.bits());
            if from == to || from.min(to) >= 8 { operands[0].reinterpreted(ty) } else { return Err(Unevaluable) }
        }
        Op::Broadcast { shape, dimensions } => movement::broadcast(&operands[0], shape, dimensions),
        Op::Reshape(_) => operands[0].reinterpreted(ty),
        Op::Transpose(permutation) => movement::transpose(&operands[0], permutation),
        Op::Slice(slices) => movement::slice(&operands[0], slices, &ty.shape),
        Op::Reverse(dimensions) => movement::reverse(&operands[0], dimensions),
        Op::Pad(pads) => movement::pad(&operands[0], &operands[1], pads, &ty.shape),
        Op::Concatenate(dimension) => movement::concatenate(operands, *dimension, ty),
        Op::DynamicSlice(sizes) => movement::dynamic_slice(&operands[0], &operands[1..], sizes),
        Op::DynamicUpdateSlice => movement::dynamic_update_slice(&operands[0], &operands[1], &operands[2..]),
        Op::Gather { dims, slice_sizes } => indexing::gather(&operands[0], &operands[1], dims, slice_sizes, ty),
        Op::Windows(sliding) => movement::windows(&operands[0], sliding, &ty.shape),
        Op::Barrier => return Ok(operands.to_vec()),
        Op::Reduce { dimensions, body } => return reductions::reduce(operands, dimensions, body),
        Op::ReduceWindow { window, body } => return reductions::reduce_window(operands, window, body),
        Op::Cumulative { op, dimension, reverse } => reductions::cumulative(*op, &operands[0], *dimension, *reverse)?,
        Op::SelectAndScatter { window, select, scatter } => {
            indexing::select_and_scatter(operands, window, select, scatter)?
        }
        Op::Scatter { dims, body } => return indexing::scatter(operands, dims, body),
        Op::Sort { dimension, comparator } => return reductions::sort(operands, *dimension, comparator),
        Op::TopK { k, largest } => return reductions::top_k(&operands[0], *k, *largest, ty),
        Op::Dot { dims, .. } => contractions::dot(&operands[0], &operands[1], dims, ty)?,
        Op::Convolution { dims, .. } => contractions::convolution(&operands[0], &operands[1], dims, ty)?,
        Op::Matmul(_) | Op::Idiom(_) | Op::ForEach { .. } => {
            let types: Vec<ArrayType> = operands.iter().map(|operand| operand.ty().clone()).collect();
            return evaluate(
                &Builder::function("", &types, |_, x| op.definition(x).into_iter().flatten().collect()),
                operands,
            );
        }
        Op::While { condition, body } => {
            let mut state = operands.to_vec();
            while evaluate(condition, &state)?[0].bits(0) != 0 {
                state = evaluate(body, &state)?;
            }
            return Ok(state);
        }
        Op::Case(branches) => {
            let index = (operands[0].bits(0) as usize).min(branches.len() - 1);
            return evaluate(&branches[index], &operands[1..]);
        }
        Op::Call(body) | Op::Fusion { body, .. } => return evaluate(body, operands),
        Op::RuntimeCall(_) | Op::Effect { .. } | Op::Extended(_) => return Err(Unevaluable),
    };
    Ok(vec![single])
}

/// An operation with one result.
fn apply(op: Op, operands: &[&Literal]) -> Result<Literal> {
    Ok(evaluate_op(&op, &operands.iter().map(|&literal| literal.clone()).collect::<Vec<_>>())?.remove(0))
}

fn reshaped(x: &Literal, shape: &[usize]) -> Literal {
    x.reinterpreted(ArrayType::new(x.ty().element, shape))
}

/// `count` elements from a row-major position on, with a shape of that many.
fn part(x: &Literal, position: usize, shape: &[usize]) -> Literal {
    let ty = ArrayType::new(x.ty().element, shape);
    let bytes = x.bytes()[position * ty.element.bytes()..][..ty.bytes()].to_vec();
    Literal::new(ty, bytes)
}

/// Calls `visit` with each index of a shape, in row-major order.
fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for d in (0..shape.len()).rev() {
            index[d] += 1;
            if index[d] < shape[d] {
                break;
            }
            index[d] = 0;
        }
    }
}
