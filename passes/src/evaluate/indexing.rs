//! Operations whose positions come from data: gather, scatter and select-and-scatter.

use hlolift_frontend::{ArrayType, Function, IndexingDims, Literal, WindowDim, other_dims};

use super::{Result, evaluate, for_each_index, part};

/// For each index of the window side, in row-major order, the operand's position if it has one. `start` may
/// adjust the start that the indices give for a dimension of the operand.
fn positions(
    operand: &ArrayType,
    indices: &Literal,
    dims: &IndexingDims,
    side: &[usize],
    start: impl Fn(usize, i128) -> i128,
    mut visit: impl FnMut(Option<usize>),
) {
    let (strides, index_strides) = (operand.strides(), indices.ty().strides());
    let (batch, index_batch) =
        (other_dims(side.len(), &dims.window), other_dims(indices.ty().rank(), &[dims.index_vector]));
    let windowed = dims.operand_window(operand.rank());
    let component_stride = index_strides.get(dims.index_vector).copied().unwrap_or(0);
    let mut place = vec![0; operand.rank()];
    for_each_index(side, |index| {
        place.fill(0);
        let vector: usize = batch.iter().zip(&index_batch).map(|(&s, &i)| index[s] * index_strides[i]).sum();
        for (component, &d) in dims.index_map.iter().enumerate() {
            place[d] = start(d, indices.integer(vector + component * component_stride).unwrap_or(0));
        }
        for (&d, &i) in dims.operand_batching.iter().zip(&dims.indices_batching) {
            place[d] += index[batch[i - usize::from(i > dims.index_vector)]] as i128;
        }
        windowed.iter().zip(&dims.window).for_each(|(&d, &s)| place[d] += index[s] as i128);
        let is_inside = place.iter().zip(&operand.shape).all(|(i, &size)| (0..size as i128).contains(i));
        visit(is_inside.then(|| place.iter().zip(&strides).map(|(&i, stride)| i as usize * stride).sum()));
    });
}

pub(super) fn gather(x: &Literal, indices: &Literal, dims: &IndexingDims, sizes: &[usize], ty: ArrayType) -> Literal {
    let (mut bytes, source, width) = (Vec::with_capacity(ty.bytes()), x.bytes(), ty.element.bytes());
    let clamp = |d: usize, start: i128| start.clamp(0, x.ty().shape[d].saturating_sub(sizes[d].max(1)) as i128);
    positions(x.ty(), indices, dims, &ty.shape, clamp, |position| match position {
        Some(position) => bytes.extend_from_slice(&source[position * width..][..width]),
        None => bytes.resize(bytes.len() + width, 0),
    });
    Literal::new(ty, bytes)
}

/// Replaces one element of each array by `body(those elements..., updates...)`.
fn combine(
    arrays: &mut [(ArrayType, Vec<u8>)],
    position: usize,
    updates: impl Iterator<Item = Literal>,
    body: &Function,
) -> Result<()> {
    let range = |ty: &ArrayType| position * ty.element.bytes()..(position + 1) * ty.element.bytes();
    let current =
        arrays.iter().map(|(ty, bytes)| Literal::new(ArrayType::scalar(ty.element), bytes[range(ty)].to_vec()));
    let results = evaluate(body, &current.chain(updates).collect::<Vec<_>>())?;
    arrays.iter_mut().zip(results).for_each(|((ty, bytes), result)| bytes[range(ty)].copy_from_slice(result.bytes()));
    Ok(())
}

/// Updates apply in row-major order. A window that lies partly outside the operand is dropped whole.
pub(super) fn scatter(operands: &[Literal], dims: &IndexingDims, body: &Function) -> Result<Vec<Literal>> {
    let (inputs, rest) = operands.split_at(operands.len() / 2);
    let (whole, indices, updates) = (inputs[0].ty(), &rest[0], &rest[1..]);
    let mut targets = Vec::new();
    let (side, along) = (&updates[0].ty().shape, dims.operand_window(whole.rank()));
    let size = |d: usize| along.iter().position(|&a| a == d).map_or(1, |w| side[dims.window[w]]);
    // A start past the end puts all of its window outside.
    let checked = |d: usize, start: i128| {
        let length = whole.shape[d] as i128;
        if (0..=length - size(d) as i128).contains(&start) { start } else { length }
    };
    positions(whole, indices, dims, side, checked, |position| targets.push(position));
    let mut arrays: Vec<_> = inputs.iter().map(|x| (x.ty().clone(), x.bytes().to_vec())).collect();
    for (source, target) in targets.into_iter().enumerate() {
        if let Some(target) = target {
            combine(&mut arrays, target, updates.iter().map(|update| part(update, source, &[])), body)?;
        }
    }
    Ok(arrays.into_iter().map(|(ty, bytes)| Literal::new(ty, bytes)).collect())
}

pub(super) fn select_and_scatter(
    operands: &[Literal],
    window: &[WindowDim],
    select: &Function,
    scatter: &Function,
) -> Result<Literal> {
    let (x, source, initial) = (&operands[0], &operands[1], &operands[2]);
    let (shape, strides) = (&x.ty().shape, x.ty().strides());
    let sizes: Vec<_> = window.iter().map(|w| w.sliding.size).collect();
    let mut members = Vec::new();
    for_each_index(&source.ty().shape, |outer| {
        let mut positions = Vec::new();
        for_each_index(&sizes, |inner| {
            let term = |(d, WindowDim { sliding, pad }): (usize, &WindowDim)| {
                let spread =
                    usize::try_from((outer[d] * sliding.stride + inner[d] * sliding.dilation) as i64 - pad.low).ok()?;
                let i = spread / (pad.interior + 1);
                (spread.is_multiple_of(pad.interior + 1) && i < shape[d]).then(|| i * strides[d])
            };
            positions.extend(window.iter().enumerate().map(term).sum::<Option<usize>>());
        });
        members.push(positions);
    });
    let mut result = [(x.ty().clone(), initial.bytes().repeat(x.ty().count()))];
    for (from, positions) in members.iter().enumerate() {
        let Some((&first, others)) = positions.split_first() else { continue };
        let mut chosen = first;
        for &other in others {
            if evaluate(select, &[part(x, chosen, &[]), part(x, other, &[])])?[0].bits(0) == 0 {
                chosen = other;
            }
        }
        combine(&mut result, chosen, [part(source, from, &[])].into_iter(), scatter)?;
    }
    let [(ty, bytes)] = result;
    Ok(Literal::new(ty, bytes))
}
