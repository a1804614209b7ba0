//! The shape rules, after the constraints of the StableHLO specification. Each stands here once: the builder applies
//! them to every instruction, so the importer, the passes and the verifier all share them.

use super::{
    ArrayType, BinaryOp, Body, ConvolutionDims, Dims, DotDims, ElementKind, ElementType, Idiom, IndexingDims,
    MAX_ELEMENTS, Op, PadDim, Sliding, UnaryOp, WindowDim, other_dims, pick,
};

/// Why operands do not suit an operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ShapeError(pub String);

type Result<T> = std::result::Result<T, ShapeError>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::graph::ShapeError(format!($($message)*)));
        }
    };
}
pub(super) use require;

impl Op {
    /// The types of the results, if operands of these types suit the operation.
    pub fn result_types(&self, types: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        let results = infer(self, types)?;
        for ty in &results {
            require!(ty.is_within_limits(), "{ty} is too large: the limit is {MAX_ELEMENTS} elements");
        }
        Ok(results)
    }

    /// As [`Self::result_types`], however large they are.
    pub fn unlimited_result_types(&self, types: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        infer(self, types)
    }
}

fn infer(op: &Op, types: &[&ArrayType]) -> Result<Vec<ArrayType>> {
    let all = || types.iter().map(|&ty| ty.clone()).collect::<Vec<_>>();
    if matches!(
        op,
        Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::SelectAndScatter { .. }
            | Op::Scatter { .. }
            | Op::Sort { .. }
    ) {
        let is_pure = op.bodies().iter().all(|body| !body.has_effects());
        require!(is_pure, "its function runs in no fixed order, so it cannot call out of the program");
    }
    let single = match op {
        Op::Constant(literal) => operands::<0>(types).map(|_| literal.ty().clone())?,
        Op::Iota { ty, dimension } => {
            operands::<0>(types)?;
            distinct_dims(&[*dimension], ty.rank())?;
            ty.clone()
        }
        Op::Unary(op) => unary(*op, operands::<1>(types)?[0])?,
        Op::Binary(op) => binary(*op, same_type(&operands::<2>(types)?)?)?,
        Op::Compare(_) => same_type(&operands::<2>(types)?)?.with_element(ElementType::Pred),
        Op::Select => {
            let [pred, on_true, on_false] = operands(types)?;
            let wanted = on_true.with_element(ElementType::Pred);
            require!(*pred == wanted, "the condition is {pred}, but must be {wanted}");
            same_type(&[on_true, on_false])?.clone()
        }
        Op::Fma => {
            let ty = same_type(&operands::<3>(types)?)?;
            require!(ty.element.is_float(), "fma does not take {}", ty.element);
            ty.clone()
        }
        Op::Convert(element) => operands::<1>(types)?[0].with_element(*element),
        Op::Bitcast(element) => bitcast(operands::<1>(types)?[0], *element)?,
        Op::Broadcast { shape, dimensions } => {
            let [x] = operands(types)?;
            one_for_each_dim(dimensions.len(), x, "broadcast dimensions")?;
            distinct_dims(dimensions, shape.len())?;
            let result = ArrayType::new(x.element, shape);
            let fits = x.shape.iter().zip(dimensions).all(|(&size, &d)| size == 1 || size == shape[d]);
            require!(fits, "{x} does not broadcast to {result} along {dimensions:?}");
            result
        }
        Op::Reshape(shape) => {
            let [x] = operands(types)?;
            let result = ArrayType::new(x.element, shape);
            require!(!result.is_within_limits() || result.count() == x.count(), "{x} does not reshape to {result}");
            result
        }
        Op::Transpose(permutation) => {
            let [x] = operands(types)?;
            one_for_each_dim(permutation.len(), x, "entries in the permutation")?;
            distinct_dims(permutation, x.rank())?;
            ArrayType::new(x.element, &pick(&x.shape, permutation))
        }
        Op::Slice(slices) => {
            let [x] = operands(types)?;
            one_for_each_dim(slices.len(), x, "ranges")?;
            for (s, &size) in slices.iter().zip(&x.shape) {
                let fits = s.start <= s.limit && s.limit <= size && s.stride > 0;
                require!(fits, "[{}:{}:{}] is no slice of a dimension of size {size}", s.start, s.limit, s.stride);
            }
            ArrayType {
                element: x.element,
                shape: slices.iter().map(|s| (s.limit - s.start).div_ceil(s.stride)).collect(),
            }
        }
        Op::Reverse(dimensions) => {
            let [x] = operands(types)?;
            distinct_dims(dimensions, x.rank())?;
            x.clone()
        }
        Op::Pad(pads) => {
            let [x, value] = operands(types)?;
            scalar_of(value, x.element, "the padding value")?;
            one_for_each_dim(pads.len(), x, "paddings")?;
            let mut shape = Dims::new();
            for (pad, &size) in pads.iter().zip(&x.shape) {
                let padded = padded_size(size, pad)?;
                require!(padded >= 0, "padding leaves a dimension of size {padded}");
                shape.push(padded as usize);
            }
            ArrayType { element: x.element, shape }
        }
        Op::Concatenate(dimension) => concatenate(types, *dimension)?,
        Op::DynamicSlice(sizes) => {
            require!(!types.is_empty(), "an operand is missing");
            let result = ArrayType::new(types[0].element, sizes);
            dynamic_part(types[0], &result, &types[1..])?;
            result
        }
        Op::DynamicUpdateSlice => {
            require!(types.len() >= 2, "an operand is missing");
            dynamic_part(types[0], types[1], &types[2..])?;
            types[0].clone()
        }
        Op::Gather { dims, slice_sizes } => {
            let [x, indices] = operands(types)?;
            gather(x, indices, dims, slice_sizes)?
        }
        Op::Windows(sliding) => {
            let [x] = operands(types)?;
            let window: Vec<_> = sliding.iter().map(|&sliding| WindowDim { sliding, pad: PadDim::default() }).collect();
            let mut shape = window_counts(&x.shape, &window)?;
            shape.extend(sliding.iter().map(|s| s.size));
            ArrayType { element: x.element, shape }
        }
        Op::Barrier => return Ok(all()),
        Op::Reduce { dimensions, body } => {
            let inputs = reduced_inputs(types, body)?;
            distinct_dims(dimensions, inputs[0].rank())?;
            let shape = pick(&inputs[0].shape, &other_dims(inputs[0].rank(), dimensions));
            return Ok(inputs.iter().map(|x| ArrayType::new(x.element, &shape)).collect());
        }
        Op::ReduceWindow { window, body } => {
            let inputs = reduced_inputs(types, body)?;
            let shape = window_counts(&inputs[0].shape, window)?;
            return Ok(inputs.iter().map(|x| ArrayType::new(x.element, &shape)).collect());
        }
        Op::Cumulative { op, dimension, .. } => {
            let [x] = operands(types)?;
            distinct_dims(&[*dimension], x.rank())?;
            binary(*op, x)?
        }
        Op::SelectAndScatter { window, select, scatter } => {
            let [x, source, initial] = operands(types)?;
            let wanted = ArrayType { element: x.element, shape: window_counts(&x.shape, window)? };
            require!(*source == wanted, "the source is {source}, but must be {wanted}");
            scalar_of(initial, x.element, "the initial value")?;
            let pair = [initial.clone(), initial.clone()];
            signature(select, "the selection", &pair, &[ArrayType::scalar(ElementType::Pred)])?;
            signature(scatter, "the scatter function", &pair, &pair[..1])?;
            x.clone()
        }
        Op::Scatter { dims, body } => return scatter(types, dims, body),
        Op::Sort { dimension, comparator } => {
            distinct_dims(&[*dimension], same_shape(types)?.len())?;
            let pairs: Vec<_> = scalars(types).into_iter().flat_map(|x| [x.clone(), x]).collect();
            signature(comparator, "the comparator", &pairs, &[ArrayType::scalar(ElementType::Pred)])?;
            return Ok(all());
        }
        Op::TopK { k, .. } => {
            let mut values = operands::<1>(types)?[0].clone();
            let fits = values.shape.last().is_some_and(|size| k <= size) && !values.element.is_complex();
            require!(fits, "{values} has no top {k} along its last dimension");
            let last = values.rank() - 1;
            values.shape[last] = *k;
            return Ok(vec![values.clone(), values.with_element(ElementType::S32)]);
        }
        Op::Dot { dims, element } => {
            let [lhs, rhs] = operands(types)?;
            ArrayType { element: *element, shape: dot(lhs, rhs, dims)? }
        }
        Op::Convolution { dims, element } => {
            let [input, kernel] = operands(types)?;
            ArrayType { element: *element, shape: convolution(input, kernel, dims)? }
        }
        Op::Matmul(matmul) => matmul.result_type(types)?,
        Op::ForEach { count, body } => {
            require!(!body.has_effects(), "a task has no effects");
            let (number, tile) = (ArrayType::scalar(ElementType::S32), body.types(body.results()));
            signature(body, "the task", &[vec![number], all()].concat(), &tile)?;
            return Ok(tile
                .iter()
                .map(|ty| ArrayType::new(ty.element, &[&[*count], &ty.shape[..]].concat()))
                .collect());
        }
        Op::Idiom(Idiom::Term) => same_type(&operands::<2>(types)?)?.clone(),
        Op::Idiom(Idiom::OnePlusExp) => operands::<1>(types)?[0].clone(),
        Op::While { condition, body } => {
            let state = all();
            signature(condition, "the condition", &state, &[ArrayType::scalar(ElementType::Pred)])?;
            signature(body, "the body", &state, &state)?;
            return Ok(state);
        }
        Op::Case(branches) => {
            require!(!types.is_empty() && !branches.is_empty(), "an index and at least one branch are needed");
            scalar_of(types[0], ElementType::S32, "the branch index")?;
            let results = branches[0].types(branches[0].results());
            branches.iter().try_for_each(|branch| signature(branch, "a branch", &all()[1..], &results))?;
            return Ok(results);
        }
        Op::Call(body) | Op::Fusion { body, .. } => {
            let results = body.types(body.results());
            signature(body, "the called function", &all(), &results)?;
            return Ok(results);
        }
        Op::Effect { effect, results } => return effect.check(types, results).map(|()| results.clone()),
        Op::RuntimeCall(call) => return call.check(types).map(|()| call.results.clone()),
        Op::Extended(extended) => return extended.result_types(types),
    };
    Ok(vec![single])
}

pub(super) fn operands<'a, const N: usize>(types: &[&'a ArrayType]) -> Result<[&'a ArrayType; N]> {
    types.try_into().map_err(|_| ShapeError(format!("there are {} operands, but must be {N}", types.len())))
}

pub(super) fn same_type<'a>(types: &[&'a ArrayType]) -> Result<&'a ArrayType> {
    for ty in types {
        require!(*ty == types[0], "the operands must have one type, but are {} and {ty}", types[0]);
    }
    Ok(types[0])
}

pub(super) fn same_shape<'a>(types: &[&'a ArrayType]) -> Result<&'a Dims> {
    require!(!types.is_empty(), "an operand is missing");
    for ty in types {
        require!(ty.shape == types[0].shape, "the operands must have one shape, but are {} and {ty}", types[0]);
    }
    Ok(&types[0].shape)
}

pub(super) fn distinct_dims(dims: &[usize], rank: usize) -> Result<()> {
    for (i, d) in dims.iter().enumerate() {
        require!(*d < rank, "dimension {d} does not exist in an array of rank {rank}");
        require!(!dims[..i].contains(d), "dimension {d} is named twice");
    }
    Ok(())
}

pub(super) fn signature(body: &Body, role: &str, parameters: &[ArrayType], results: &[ArrayType]) -> Result<()> {
    let (takes, gives) = (body.types(body.parameters()), body.types(body.results()));
    require!(takes == parameters, "{role} takes {takes:?}, but is given {parameters:?}");
    require!(gives == results, "{role} returns {gives:?}, but must return {results:?}");
    Ok(())
}

pub(super) fn scalars(types: &[&ArrayType]) -> Vec<ArrayType> {
    types.iter().map(|ty| ArrayType::scalar(ty.element)).collect()
}

fn scalar_of(ty: &ArrayType, element: ElementType, role: &str) -> Result<()> {
    require!(*ty == ArrayType::scalar(element), "{role} is {ty}, but must be {element}[]");
    Ok(())
}

fn one_for_each_dim(count: usize, ty: &ArrayType, what: &str) -> Result<()> {
    require!(count == ty.rank(), "there are {count} {what}, but {ty} has {} dimensions", ty.rank());
    Ok(())
}

fn unary(op: UnaryOp, x: &ArrayType) -> Result<ArrayType> {
    use ElementKind::*;
    let kinds: &[ElementKind] = match op {
        UnaryOp::Abs | UnaryOp::Negate | UnaryOp::Sign => &[Signed, Unsigned, Float, Complex],
        UnaryOp::Not => &[Pred, Signed, Unsigned],
        UnaryOp::Popcount | UnaryOp::CountLeadingZeros => &[Signed, Unsigned],
        UnaryOp::Ceil | UnaryOp::Floor | UnaryOp::RoundAway | UnaryOp::RoundEven => &[Float],
        UnaryOp::IsFinite | UnaryOp::Erf | UnaryOp::Erfc => &[Float],
        _ => &[Float, Complex],
    };
    require!(kinds.contains(&x.element.kind()), "{} does not take {}", op.name(), x.element);
    Ok(x.with_element(match op {
        UnaryOp::IsFinite => ElementType::Pred,
        UnaryOp::Abs => x.element.real(),
        _ => x.element,
    }))
}

fn binary(op: BinaryOp, x: &ArrayType) -> Result<ArrayType> {
    use {BinaryOp::*, ElementKind::*};
    let kinds: &[ElementKind] = match op {
        Add | Multiply | Maximum | Minimum => &[Pred, Signed, Unsigned, Float, Complex],
        Subtract | Divide | Remainder | Power => &[Signed, Unsigned, Float, Complex],
        And | Or | Xor => &[Pred, Signed, Unsigned],
        MultiplyHigh | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => &[Signed, Unsigned],
        Atan2 => &[Float, Complex],
    };
    require!(kinds.contains(&x.element.kind()), "{} does not take {}", op.name(), x.element);
    Ok(x.clone())
}

fn bitcast(x: &ArrayType, element: ElementType) -> Result<ArrayType> {
    let (from, to, mut result) = (x.element.bits(), element.bits(), x.with_element(element));
    require!(from.max(to).is_multiple_of(from.min(to)), "{} does not bitcast to {element}", x.element);
    if from > to {
        result.shape.push(from / to);
    } else if from < to {
        require!(
            result.shape.pop() == Some(to / from),
            "{x} must end in a dimension of {} to become {element}",
            to / from
        );
    }
    Ok(result)
}

fn concatenate(types: &[&ArrayType], dimension: usize) -> Result<ArrayType> {
    require!(!types.is_empty(), "an operand is missing");
    let (first, mut result) = (types[0], types[0].clone());
    distinct_dims(&[dimension], first.rank())?;
    let others = other_dims(first.rank(), &[dimension]);
    for ty in &types[1..] {
        let fits = ty.rank() == first.rank() && pick(&ty.shape, &others) == pick(&first.shape, &others);
        require!(fits && ty.element == first.element, "{first} and {ty} do not join along dimension {dimension}");
        result.shape[dimension] = result.shape[dimension].saturating_add(ty.shape[dimension]);
    }
    Ok(result)
}

fn dynamic_part(whole: &ArrayType, part: &ArrayType, starts: &[&ArrayType]) -> Result<()> {
    let fits = part.rank() == whole.rank() && part.shape.iter().zip(&whole.shape).all(|(p, w)| p <= w);
    require!(fits && part.element == whole.element, "{part} is no part of {whole}");
    one_for_each_dim(starts.len(), whole, "start indices")?;
    for start in starts {
        require!(start.rank() == 0 && start.element.is_integer(), "a start index is {start}, not an integer scalar");
    }
    Ok(())
}

/// Checks what gather and scatter share, and returns the sizes of the indices without their vector dimension.
fn index_batch(x: &ArrayType, indices: &ArrayType, dims: &IndexingDims) -> Result<Dims> {
    require!(indices.element.is_integer(), "the indices are {indices}, not integers");
    require!(dims.index_vector <= indices.rank(), "{indices} has no index vector dimension {}", dims.index_vector);
    let components = indices.shape.get(dims.index_vector).copied().unwrap_or(1);
    require!(components == dims.index_map.len(), "an index has {components} components for {:?}", dims.index_map);
    distinct_dims(&[&dims.index_map[..], &dims.operand_batching].concat(), x.rank())?;
    distinct_dims(&[&dims.collapsed[..], &dims.operand_batching].concat(), x.rank())?;
    distinct_dims(&dims.indices_batching, indices.rank())?;
    require!(!dims.indices_batching.contains(&dims.index_vector), "the index vector dimension is a batching dimension");
    let same = pick(&x.shape, &dims.operand_batching) == pick(&indices.shape, &dims.indices_batching);
    require!(same, "the batching dimensions of {x} and {indices} differ");
    let windowed = dims.operand_window(x.rank()).len();
    require!(dims.window.len() == windowed, "{:?} must name {windowed} window dimensions", dims.window);
    require!(dims.window.is_sorted(), "the window dimensions {:?} are not sorted", dims.window);
    let batch = pick(&indices.shape, &other_dims(indices.rank(), &[dims.index_vector]));
    distinct_dims(&dims.window, batch.len() + windowed)?;
    Ok(batch)
}

fn gather(x: &ArrayType, indices: &ArrayType, dims: &IndexingDims, sizes: &[usize]) -> Result<ArrayType> {
    let mut shape = index_batch(x, indices, dims)?;
    one_for_each_dim(sizes.len(), x, "slice sizes")?;
    let windowed = dims.operand_window(x.rank());
    let fits = (0..x.rank()).all(|d| sizes[d] <= x.shape[d] && (windowed.contains(&d) || sizes[d] <= 1));
    require!(fits, "the slice sizes {sizes:?} do not suit {x}");
    for (&to, &from) in dims.window.iter().zip(&windowed) {
        shape.insert(to, sizes[from]);
    }
    Ok(ArrayType { element: x.element, shape })
}

fn scatter(types: &[&ArrayType], dims: &IndexingDims, body: &Body) -> Result<Vec<ArrayType>> {
    require!(types.len() >= 3 && types.len() % 2 == 1, "there must be inputs, indices, and an update for each input");
    let count = types.len() / 2;
    let (inputs, indices, updates) = (&types[..count], types[count], &types[count + 1..]);
    let (whole, update) = (same_shape(inputs)?, same_shape(updates)?);
    let batch = index_batch(inputs[0], indices, dims)?;
    let fits = update.len() == batch.len() + dims.window.len()
        && pick(update, &other_dims(update.len(), &dims.window)) == batch
        && dims.window.iter().zip(dims.operand_window(whole.len())).all(|(&u, d)| update[u] <= whole[d]);
    require!(fits, "the updates {} do not suit {} and the indices {indices}", updates[0], inputs[0]);
    require!(scalars(inputs) == scalars(updates), "the updates' element types differ from the inputs'");
    signature(body, "the update function", &[scalars(inputs), scalars(inputs)].concat(), &scalars(inputs))?;
    Ok(inputs.iter().map(|&ty| ty.clone()).collect())
}

fn reduced_inputs<'a>(types: &'a [&'a ArrayType], body: &Body) -> Result<&'a [&'a ArrayType]> {
    require!(types.len().is_multiple_of(2), "there must be an initial value for each input");
    let (inputs, initial) = types.split_at(types.len() / 2);
    same_shape(inputs)?;
    inputs.iter().zip(initial).try_for_each(|(x, initial)| scalar_of(initial, x.element, "the initial value"))?;
    signature(body, "the reducer", &[scalars(inputs), scalars(inputs)].concat(), &scalars(inputs))?;
    Ok(inputs)
}

fn padded_size(size: usize, pad: &PadDim) -> Result<i64> {
    let limit = MAX_ELEMENTS as u64;
    let spread = size.saturating_sub(1).saturating_mul(pad.interior).saturating_add(size);
    let small = [pad.low.unsigned_abs(), pad.high.unsigned_abs(), pad.interior as u64, spread as u64];
    require!(small.iter().all(|&n| n <= limit), "the padding is too large: the limit is {limit} elements");
    Ok(spread as i64 + pad.low + pad.high)
}

/// How many positions the window has along each dimension.
fn window_counts(shape: &[usize], window: &[WindowDim]) -> Result<Dims> {
    require!(window.len() == shape.len(), "the window has {} dimensions, but must have {}", window.len(), shape.len());
    let mut counts = Dims::new();
    for (WindowDim { sliding: Sliding { size, stride, dilation }, pad }, &length) in window.iter().zip(shape) {
        let sound = [stride, dilation].iter().all(|n| (1..=MAX_ELEMENTS).contains(*n));
        require!(sound, "a window's stride and dilation must be between 1 and {MAX_ELEMENTS}");
        let padded = padded_size(length, pad)?;
        let span = padded_size(*size, &PadDim { low: 0, high: 0, interior: dilation - 1 })?;
        counts.push(if padded <= 0 || span > padded { 0 } else { (padded - span) as usize / stride + 1 });
    }
    Ok(counts)
}

fn dot(lhs: &ArrayType, rhs: &ArrayType, dims: &DotDims) -> Result<Dims> {
    for (side, ty) in [(&dims.lhs, lhs), (&dims.rhs, rhs)] {
        distinct_dims(&[&side.batch[..], &side.contracting].concat(), ty.rank())?;
    }
    let mut shape = pick(&lhs.shape, &dims.lhs.batch);
    require!(shape == pick(&rhs.shape, &dims.rhs.batch), "the batch dimensions of {lhs} and {rhs} differ");
    let same = pick(&lhs.shape, &dims.lhs.contracting) == pick(&rhs.shape, &dims.rhs.contracting);
    require!(same, "the contracting dimensions of {lhs} and {rhs} differ");
    shape.extend(pick(&lhs.shape, &dims.lhs.free(lhs.rank())));
    shape.extend(pick(&rhs.shape, &dims.rhs.free(rhs.rank())));
    Ok(shape)
}

fn convolution(input: &ArrayType, kernel: &ArrayType, dims: &ConvolutionDims) -> Result<Dims> {
    one_for_each_dim(kernel.rank(), input, "dimensions in the kernel")?;
    for layout in [&dims.input, &dims.kernel, &dims.output] {
        one_for_each_dim(layout.spatial.len() + 2, input, "dimension labels")?;
        distinct_dims(&layout.channels_last(), input.rank())?;
    }
    let (batch, features) = (input.shape[dims.input.batch], input.shape[dims.input.feature]);
    let (outputs, inputs) = (kernel.shape[dims.kernel.batch], kernel.shape[dims.kernel.feature]);
    let (by_feature, by_batch) = (dims.feature_groups, dims.batch_groups);
    require!(by_feature.min(by_batch) == 1, "one group count must be 1, and the other at least 1");
    let fits = inputs.checked_mul(by_feature) == Some(features)
        && batch.is_multiple_of(by_batch)
        && outputs.is_multiple_of(by_feature * by_batch);
    require!(fits, "{input} and {kernel} do not suit {by_feature} feature groups and {by_batch} batch groups");
    let sizes: Dims = dims.window.iter().map(|w| w.sliding.size).collect();
    require!(sizes == pick(&kernel.shape, &dims.kernel.spatial), "the window {sizes:?} is not that of {kernel}");
    let mut sizes = window_counts(&pick(&input.shape, &dims.input.spatial), &dims.window)?;
    sizes.insert(0, batch / by_batch);
    sizes.push(outputs);
    Ok(pick(&sizes, &super::inverse(&dims.output.channels_last())))
}
