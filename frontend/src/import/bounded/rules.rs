//! Each instruction on padded arrays: what it must mask, and the sizes of its results.

use super::Padded;
use crate::{
    ArrayType, BinaryOp, Body, Builder, Comparison, Dims, ElementType, Extended, IndexingDims, LinearAlgebra, Op,
    PadDim, Sample, Term, Terms, WindowDim, other_dims,
};

type Sizes<'b> = Vec<Option<Term<'b>>>;

/// For each dimension, the size of the first array that has one there.
fn shared<'b>(arrays: &[Padded<'b>]) -> Sizes<'b> {
    (0..arrays[0].sizes.len()).map(|d| arrays.iter().find_map(|x| *x.sizes.get(d)?)).collect()
}

/// The sizes of an elementwise result. Where the operands' may differ, one that is 1 while running is broadcast to the
/// others, as in XLA, and `arrays` become the operands so stretched. Of other sizes that differ, the least counts.
fn broadcast_together<'b>(x: &[Padded<'b>], arrays: &mut [Term<'b>]) -> Sizes<'b> {
    let mut sizes = shared(x);
    let may_differ = |&d: &usize| x.iter().any(|x| x.sizes[d].zip(sizes[d]).is_some_and(|(a, b)| a.value != b.value));
    let dimensions: Dims = (0..sizes.len()).filter(may_differ).collect();
    for &d in &dimensions {
        let joined = |a: Term<'b>, b: Term<'b>| a.equals(1).select(b, b.equals(1).select(a, a.min(b)));
        sizes[d] = x.iter().filter_map(|x| x.sizes[d]).reduce(joined);
    }
    arrays.iter_mut().zip(x).for_each(|(array, x)| *array = x.stretched(dimensions.iter().copied()));
    sizes
}

fn picked<'b>(x: &Padded<'b>, dimensions: &[usize]) -> Sizes<'b> {
    dimensions.iter().map(|&d| x.sizes[d]).collect()
}

pub(super) fn zero(like: Term<'_>) -> Term<'_> {
    like.builder.zeros(&ArrayType::scalar(like.element()))
}

/// What a pooling's selection takes any other value over, if it is a plain comparison.
pub(super) fn never_selected<'b>(like: Term<'b>, select: &Body) -> Option<Term<'b>> {
    let test = select.producer(select.results()[0]).filter(|test| test.operands[..] == *select.parameters())?;
    let op = match test.op {
        Op::Compare(Comparison::Ge | Comparison::Gt) => BinaryOp::Maximum,
        Op::Compare(Comparison::Le | Comparison::Lt) => BinaryOp::Minimum,
        _ => return None,
    };
    identity(op, like)
}

fn identity(op: BinaryOp, like: Term<'_>) -> Option<Term<'_>> {
    let element = like.element();
    let wide = if matches!(element, ElementType::F16 | ElementType::Bf16) { ElementType::F32 } else { element };
    Some(like.builder.scalar_bits(wide, op.identity(wide)?).convert(element))
}

/// The bits of the last value of the total order that `TopK` would take.
fn last_in_order(element: ElementType, largest: bool) -> Option<u64> {
    match element {
        // NaNs lie beyond the infinities.
        ElementType::F16 | ElementType::Bf16 | ElementType::F32 | ElementType::F64 => {
            Some(u64::MAX >> (64 - element.bits() + usize::from(!largest)))
        }
        _ if element.is_float() => None,
        _ => if largest { BinaryOp::Maximum } else { BinaryOp::Minimum }.identity(element),
    }
}

fn after_padding<'b>(size: Term<'b>, pad: &PadDim) -> Term<'b> {
    (size + (size - 1).max(0) * pad.interior as i64 + (pad.low + pad.high)).max(0)
}

fn window_count<'b>(size: Term<'b>, WindowDim { sliding, pad }: &WindowDim) -> Term<'b> {
    let span = (sliding.size.saturating_sub(1) * sliding.dilation + 1) as i64;
    (after_padding(size, pad) - span + sliding.stride as i64).max(0) / sliding.stride as i64
}

/// Starts that keep a part inside what counts of an array, as they are clamped for a whole one.
fn clamped<'b>(x: &Padded<'b>, starts: &[Term<'b>], part: impl Fn(usize) -> Term<'b>) -> Terms<'b> {
    let start = |(d, &start): (usize, &Term<'b>)| match x.sizes[d] {
        Some(size) => start.convert(ElementType::S64).min((size - part(d)).convert(ElementType::S64)),
        None => start,
    };
    starts.iter().enumerate().map(start).collect()
}

/// The results of an operation that is valid on the padded arrays, unless it has no rule for their sizes.
pub(super) fn build<'b>(builder: &'b Builder, op: &Op, x: &[Padded<'b>]) -> Option<Vec<Padded<'b>>> {
    let mut arrays: Terms = x.iter().map(|x| x.array).collect();
    if x.iter().flat_map(|x| &x.sizes).all(Option::is_none) {
        return Some(builder.push(op.clone(), &arrays).into_iter().map(Padded::whole).collect());
    }
    let (shape, half) = (arrays[0].shape(), x.len() / 2);
    let every: Dims = (0..shape.len()).collect();
    let number = |n: usize| builder.scalar_bits(ElementType::S32, n as u64);
    let mut sizes: Sizes = match op {
        _ if op.is_elementwise() => broadcast_together(x, &mut arrays),
        Op::Extended(
            Extended::Real
            | Extended::Imag
            | Extended::Complex
            | Extended::Special(_)
            | Extended::ReducePrecision { .. },
        ) => broadcast_together(x, &mut arrays),
        Op::Bitcast(_) => x[0].sizes.clone(),
        Op::Broadcast { shape: wider, dimensions } => {
            let (kept, stretched): (Dims, Dims) = (0..shape.len()).partition(|&d| shape[d] == wider[dimensions[d]]);
            arrays[0] = x[0].masked(&stretched, zero(arrays[0]));
            (0..wider.len()).map(|to| x[0].sizes[*kept.iter().find(|&&d| dimensions[d] == to)?]).collect()
        }
        Op::Transpose(permutation) => picked(&x[0], permutation),
        Op::Slice(slices) => {
            let length = |d: usize| {
                Some(
                    (x[0].sizes[d]?.min(slices[d].limit as i64) - slices[d].start as i64
                        + (slices[d].stride as i64 - 1))
                        .max(0)
                        / slices[d].stride as i64,
                )
            };
            every.iter().map(|&d| length(d)).collect()
        }
        Op::Pad(pads) => {
            arrays[0] = x[0].masked(&every, arrays[1]);
            x[0].sizes.iter().zip(pads).map(|(size, pad)| Some(after_padding((*size)?, pad))).collect()
        }
        Op::Reverse(dimensions) => {
            // Reversing puts the padding first. Rotating puts it last again.
            let rotate = |array: Term<'b>, &d: &usize| {
                let starts: Terms = every
                    .iter()
                    .map(|&other| if other == d { shape[d] as i64 - x[0].size(d) } else { number(0) })
                    .collect();
                x[0].sizes[d].map_or(array, |_| builder.concatenate(&[array, array], d).dynamic_slice(&starts, &shape))
            };
            return Some(vec![Padded {
                array: dimensions.iter().fold(arrays[0].reverse(dimensions), rotate),
                ..x[0].clone()
            }]);
        }
        Op::Concatenate(d) if x.iter().any(|part| part.sizes[*d].is_some()) => {
            // Each part overwrites the padding of the one before.
            let (mut array, mut sizes, mut end) = (builder.concatenate(&arrays, *d), shared(x), x[0].size(*d));
            for part in &x[1..] {
                array = array.dynamic_update_slice(
                    part.array,
                    &every.iter().map(|other| if other == d { end } else { number(0) }).collect::<Terms>(),
                );
                end = end + part.size(*d);
            }
            sizes[*d] = Some(end);
            return Some(vec![Padded { array, sizes }]);
        }
        Op::Concatenate(_) => shared(x),
        Op::DynamicSlice(lengths) => {
            // A slice may be longer than what counts.
            arrays[0] = x[0].cleared();
            arrays = [&arrays[..1], &clamped(&x[0], &arrays[1..], |d| number(lengths[d]))].concat().into();
            every.iter().map(|&d| x[0].sizes[d].filter(|_| lengths[d] == shape[d])).collect()
        }
        Op::DynamicUpdateSlice if x[1].sizes.iter().all(Option::is_none) => {
            arrays = [&arrays[..2], &clamped(&x[0], &arrays[2..], |d| x[1].size(d))].concat().into();
            x[0].sizes.clone()
        }
        Op::DynamicUpdateSlice => {
            // There must be room for the update's padding wherever what counts of it may go.
            let (lengths, all) = (
                arrays[1].shape(),
                Padded { array: arrays[0], sizes: every.iter().map(|&d| Some(x[0].size(d))).collect() },
            );
            let starts = clamped(&all, &arrays[2..], |d| x[1].size(d));
            let roomy = arrays[0].pad(
                zero(arrays[0]),
                &lengths.iter().map(|&n| PadDim { high: n as i64, ..PadDim::default() }).collect::<Vec<_>>(),
            );
            let updated =
                roomy.dynamic_update_slice(x[1].masked(&every, roomy.dynamic_slice(&starts, &lengths)), &starts);
            return Some(vec![Padded {
                array: every.iter().fold(updated, |array, &d| array.slice_along(d, 0..shape[d], 1)),
                ..x[0].clone()
            }]);
        }
        Op::Gather { dims, slice_sizes } => {
            arrays[0] = x[0].cleared();
            arrays[1] = clamped_indices(&x[0], arrays[1], dims, slice_sizes);
            let mut sizes = picked(&x[1], &other_dims(arrays[1].rank(), &[dims.index_vector]));
            for (&to, from) in dims.window.iter().zip(dims.operand_window(shape.len())) {
                sizes.insert(to, x[0].sizes[from].filter(|_| slice_sizes[from] == shape[from]));
            }
            sizes
        }
        Op::Scatter { dims, .. } => {
            // An index in the padding is sent out of bounds, which drops its update.
            let (mut indices, updates) =
                (Padded { array: arrays[half].convert(ElementType::S64), ..x[half].clone() }, shared(&x[half + 1..]));
            let batch = other_dims(indices.sizes.len(), &[dims.index_vector]);
            batch
                .iter()
                .zip(other_dims(updates.len(), &dims.window))
                .for_each(|(&i, u)| indices.sizes[i] = indices.sizes[i].or(updates[u]));
            arrays[half] = indices.masked(&batch, builder.scalar_bits(ElementType::S64, 1 << 60));
            // So is one whose window would reach into the operand's padding.
            for (&u, d) in
                dims.window.iter().zip(dims.operand_window(shape.len())).filter(|(u, _)| updates[**u].is_none())
            {
                let (Some(size), Some(c)) = (x[0].sizes[d], dims.index_map.iter().position(|&to| to == d)) else {
                    continue;
                };
                let starts = arrays[half];
                let mut overhangs = starts.gt(size.convert(ElementType::S64) - arrays[half + 1].shape()[u] as i64);
                if dims.index_vector < starts.rank() {
                    overhangs =
                        overhangs & builder.iota(ElementType::S64, &starts.shape(), dims.index_vector).equals(c as i64);
                }
                arrays[half] = overhangs.select(starts.like(1i64 << 60), starts);
            }
            let is_padding_matched = dims
                .window
                .iter()
                .zip(dims.operand_window(shape.len()))
                .all(|(&u, d)| updates[u].is_none() || x[0].sizes[d].is_some());
            is_padding_matched.then(|| shared(&x[..half]))?
        }
        Op::Reduce { .. } | Op::ReduceWindow { .. } => {
            let sizes = shared(&x[..half]);
            let masked = if let Op::Reduce { dimensions, .. } = op { dimensions } else { &every };
            (0..half).for_each(|i| {
                arrays[i] = Padded { array: arrays[i], sizes: sizes.clone() }.masked(masked, arrays[half + i])
            });
            match op {
                Op::ReduceWindow { window, .. } => {
                    sizes.iter().zip(window).map(|(size, window)| Some(window_count((*size)?, window))).collect()
                }
                _ => other_dims(shape.len(), masked).iter().map(|&d| sizes[d]).collect(),
            }
        }
        Op::Sort { dimension, comparator } => {
            let sizes = shared(x);
            let Some(size) = sizes[*dimension] else {
                return Some(with_sizes(builder.push(op.clone(), &arrays), &sizes));
            };
            arrays.push(builder.iota(ElementType::S32, &shape, *dimension).lt(size));
            let sorted =
                builder.push(Op::Sort { dimension: *dimension, comparator: padding_last(comparator) }, &arrays);
            return Some(with_sizes(sorted[..x.len()].into(), &sizes));
        }
        Op::TopK { k, largest } => {
            // The padding comes last among equals too.
            let (mut sizes, last, element) = (x[0].sizes.clone(), shape.len() - 1, arrays[0].element());
            if let Some(size) = &mut sizes[last] {
                arrays[0] = x[0].masked(&[last], builder.scalar_bits(element, last_in_order(element, *largest)?));
                *size = size.min(*k as i64);
            }
            sizes
        }
        Op::SelectAndScatter { window, select, scatter } => {
            let mut source = x[1].clone();
            let is_slid = |&d: &usize| window[d].sliding.size != 1 && x[0].sizes[d].is_some();
            if every.iter().any(is_slid) {
                arrays[0] = x[0].masked(&every, never_selected(arrays[0], select)?);
            }
            for &d in &every {
                source.sizes[d] = source.sizes[d].or(x[0].sizes[d].map(|size| window_count(size, &window[d])));
            }
            arrays[1] = source.masked(&every, identity(scatter.as_reorderable()?, arrays[0])?);
            x[0].sizes.clone()
        }
        Op::Extended(Extended::BatchNorm { kind, epsilon, feature }) => {
            let whole: Vec<_> = x.iter().filter(|x| x.sizes.len() == shape.len()).cloned().collect();
            let input = Padded { array: arrays[0], sizes: shared(&whole) };
            let others = other_dims(shape.len(), &[*feature]);
            let count = others
                .iter()
                .fold(number(1).convert(ElementType::S64), |count, &d| count * input.size(d).convert(ElementType::S64));
            let results =
                kind.formula(*epsilon, *feature, &arrays, input.mask(&others).map(|mask| Sample { mask, count }));
            let statistics = with_sizes(results[1..].into(), &picked(&input, &[*feature]));
            return Some([Padded { array: results[0], ..input }].into_iter().chain(statistics).collect());
        }
        Op::Extended(Extended::Fft { lengths, .. }) => return batched(op, x, shape.len() - lengths.len()),
        Op::Extended(Extended::LinearAlgebra(operation)) if !matches!(**operation, LinearAlgebra::Lapack { .. }) => {
            return batched(op, x, shape.len() - 2);
        }
        Op::Dot { dims, .. } => {
            // Both sides are masked, as zero times the other's padding might be NaN.
            let (mut lhs, mut rhs) = (x[0].clone(), x[1].clone());
            for (&l, &r) in dims
                .lhs
                .batch
                .iter()
                .chain(&dims.lhs.contracting)
                .zip(dims.rhs.batch.iter().chain(&dims.rhs.contracting))
            {
                lhs.sizes[l] = lhs.sizes[l].or(rhs.sizes[r]);
                rhs.sizes[r] = lhs.sizes[l];
            }
            arrays = [
                lhs.masked(&dims.lhs.contracting, zero(lhs.array)),
                rhs.masked(&dims.rhs.contracting, zero(rhs.array)),
            ][..]
                .into();
            [
                picked(&lhs, &dims.lhs.batch),
                picked(&lhs, &dims.lhs.free(shape.len())),
                picked(&rhs, &dims.rhs.free(rhs.sizes.len())),
            ]
            .concat()
        }
        Op::Convolution { dims, .. }
            if (dims.batch_groups == 1 || x[0].sizes[dims.input.batch].is_none())
                && (dims.feature_groups == 1 || x[0].sizes[dims.input.feature].is_none())
                && dims.kernel.spatial.iter().all(|&d| x[1].sizes[d].is_none()) =>
        {
            let mut x = [x[0].clone(), x[1].clone()];
            if dims.feature_groups == 1 {
                let features = x[0].sizes[dims.input.feature].or(x[1].sizes[dims.kernel.feature]);
                (x[0].sizes[dims.input.feature], x[1].sizes[dims.kernel.feature]) = (features, features);
            }
            arrays[0] = x[0].masked(&other_dims(shape.len(), &[dims.input.batch]), zero(arrays[0]));
            arrays[1] = x[1].masked(&[dims.kernel.feature], zero(arrays[1]));
            let mut sizes = vec![None; shape.len()];
            (sizes[dims.output.batch], sizes[dims.output.feature]) =
                (x[0].sizes[dims.input.batch], x[1].sizes[dims.kernel.batch]);
            for ((&from, &to), window) in dims.input.spatial.iter().zip(&dims.output.spatial).zip(&dims.window) {
                sizes[to] = x[0].sizes[from].map(|size| window_count(size, window));
            }
            sizes
        }
        _ => return None,
    };
    let results = builder.push(op.clone(), &arrays);
    sizes.resize(results[0].rank(), None);
    Some(with_sizes(results, &sizes))
}

/// An operation on each entry of a batch, where only the batch's dimensions may be bounded. It sees zeros in the padding.
fn batched<'b>(op: &Op, x: &[Padded<'b>], batch: usize) -> Option<Vec<Padded<'b>>> {
    if x.iter().any(|x| x.sizes.iter().skip(batch).any(Option::is_some)) {
        return None;
    }
    let sizes = shared(x);
    let result =
        |array: Term<'b>| Padded { array, sizes: (0..array.rank()).map(|d| *sizes[..batch].get(d)?).collect() };
    Some(
        x[0].array
            .builder
            .push(op.clone(), &x.iter().map(Padded::cleared).collect::<Terms>())
            .into_iter()
            .map(result)
            .collect(),
    )
}

fn with_sizes<'b>(arrays: Terms<'b>, sizes: &Sizes<'b>) -> Vec<Padded<'b>> {
    arrays.into_iter().map(|array| Padded { array, sizes: sizes.clone() }).collect()
}

/// A gather's indices, kept from reaching into the operand's padding.
fn clamped_indices<'b>(x: &Padded<'b>, indices: Term<'b>, dims: &IndexingDims, slice_sizes: &[usize]) -> Term<'b> {
    if dims.index_map.iter().all(|&d| x.sizes[d].is_none()) {
        return indices;
    }
    let limits: Terms = dims
        .index_map
        .iter()
        .map(|&d| (x.size(d) - slice_sizes[d] as i64).convert(ElementType::S64).reshape(&[1]))
        .collect();
    let limits = indices.builder.concatenate(&limits, 0);
    let limits = if dims.index_vector < indices.rank() {
        limits.broadcast(&indices.shape(), &[dims.index_vector])
    } else {
        limits.reshape(&[])
    };
    indices.convert(ElementType::S64).min(limits)
}

/// A comparator with one more operand, which says whether an element counts. What does not comes last.
fn padding_last(comparator: &Body) -> Body {
    let parameters =
        [comparator.types(comparator.parameters()), vec![ArrayType::scalar(ElementType::Pred); 2]].concat();
    Builder::function(comparator.name(), &parameters, |builder, x| {
        let (own, counts) = x.split_at(x.len() - 2);
        vec![counts[0] & (!counts[1] | builder.inline(comparator, own)[0])]
    })
}
