//! Axes along which a kernel can be cut into independent tiles, and the kernel for one tile.

use std::sync::Arc;

use hlolift_frontend::{
    ArrayType, Body, Builder, Dims, ElementType, Function, Instruction, Op, Term, Terms, TileAxis, Value, other_dims,
};

/// For each value of a function, its dimension along an axis.
pub type AxisMap = Vec<Option<usize>>;

/// An axis goes on through a reshape that takes up to this many rows as one, or the other way.
const MOST_GROUPED: usize = 16;

/// The dimension of an operand that runs along the result's dimension `d`: `Some(None)` if the operand is needed
/// whole, and `None` if the result cannot be cut there.
fn operand_dimension(function: &Function, instruction: &Instruction, slot: usize, d: usize) -> Option<Option<usize>> {
    let (from, to) = (&function.ty(instruction.operands[slot]).shape, &function.ty(instruction.result()).shape);
    let same_if = |holds: bool| holds.then_some(Some(d));
    match &instruction.op {
        _ if from.is_empty() => Some(None),
        Op::Broadcast { dimensions, .. } => Some(dimensions.iter().position(|&b| b == d).filter(|&o| from[o] > 1)),
        Op::Transpose(permutation) => Some(Some(permutation[d])),
        Op::Reshape(_) => {
            let before = |shape: &[usize], d: usize| shape[..d].iter().product::<usize>();
            let divides = |a: usize, b: usize| a > 1 && b.is_multiple_of(a) && b / a <= MOST_GROUPED;
            let is_alike = |o: usize| from[o] == to[d] || divides(from[o], to[d]) || divides(to[d], from[o]);
            (0..from.len()).find(|&o| is_alike(o) && before(from, o) == before(to, d)).map(Some)
        }
        Op::Slice(_) => same_if(from[d] == to[d]),
        Op::Pad(pads) => same_if(pads[d] == Default::default()),
        Op::Concatenate(dimension) => same_if(*dimension != d),
        Op::Reverse(dimensions) => same_if(!dimensions.contains(&d)),
        Op::Reduce { dimensions, .. } => Some(Some(other_dims(from.len(), dimensions)[d])),
        // Each tile would decode all the weights.
        Op::Matmul(matmul) if matmul.rhs.quantised().is_some() => None,
        Op::Matmul(matmul) => match d.checked_sub(matmul.lhs.batch.len()) {
            None => Some(Some(if slot == 0 { matmul.lhs.batch[d] } else { d })),
            // The columns are not cut, as the right operand may be packed for its whole width.
            Some(row) => {
                let rows = matmul.lhs.free(function.ty(instruction.operands[0]).rank());
                rows.get(row).map(|&o| (slot == 0).then_some(o))
            }
        },
        Op::Bitcast(_) => same_if(from.len() == to.len()),
        op => same_if(op.is_elementwise()),
    }
}

/// The axis of a kernel's body that runs along dimension `d` of its results, if it can be cut there.
pub fn axis_of(body: &Function, d: usize) -> Option<AxisMap> {
    let mut known: Vec<Option<Option<usize>>> = vec![None; body.value_count()];
    for &result in body.results() {
        (body.ty(result).shape == body.ty(body.results()[0]).shape).then_some(())?;
        known[result.index()] = Some(Some(d));
    }
    for instruction in body.instructions().iter().rev() {
        let along = instruction.results.iter().find_map(|value| known[value.index()]).flatten();
        for value in &instruction.results {
            (*known[value.index()].get_or_insert(along) == along).then_some(())?;
        }
        for (slot, operand) in instruction.operands.iter().enumerate() {
            let wanted = along.map_or(Some(None), |d| operand_dimension(body, instruction, slot, d))?;
            (*known[operand.index()].get_or_insert(wanted) == wanted).then_some(())?;
        }
    }
    Some(known.into_iter().map(Option::flatten).collect())
}

/// A function cut down to one tile. It gains a last s64 parameter for each axis: the tile's first position there.
pub fn tile_body(body: &Function, axes: &[TileAxis]) -> Body {
    let shape_of = |value: Value| {
        let mut shape = body.ty(value).shape.clone();
        for axis in axes {
            if let Some(d) = axis.dimensions[value.index()] {
                shape[d] = shape[d] / axis.length * axis.size;
            }
        }
        shape
    };
    let arrays =
        body.parameters().iter().map(|&value| ArrayType { element: body.ty(value).element, shape: shape_of(value) });
    let types: Vec<_> = arrays.chain(axes.iter().map(|_| ArrayType::scalar(ElementType::S64))).collect();
    Builder::function(body.name(), &types, |builder, parameters| {
        let (arrays, origins) = parameters.split_at(body.parameters().len());
        let results = builder.rebuild(body, arrays, |instruction, operands| {
            let along: Vec<_> = axes.iter().map(|axis| axis.dimensions[instruction.result().index()]).collect();
            if let Op::Fusion { kind, body: kernel } = &instruction.op {
                let inner = |(axis, d): (&TileAxis, &Option<usize>)| {
                    let dimensions = d.and_then(|d| axis_of(kernel, d)).expect("each kernel has each axis");
                    TileAxis { dimensions, ..*axis }
                };
                let body = tile_body(kernel, &axes.iter().zip(&along).map(inner).collect::<Vec<_>>());
                return builder.push(Op::Fusion { kind: kind.clone(), body }, &[operands, origins].concat());
            }
            resized(builder, &instruction.op, operands, shape_of(instruction.result()), &along, axes, origins)
        });
        results.to_vec()
    })
}

fn resized<'b>(
    builder: &'b Builder,
    op: &Op,
    operands: &[Term<'b>],
    tile: Dims,
    along: &[Option<usize>],
    axes: &[TileAxis],
    origins: &[Term<'b>],
) -> Terms<'b> {
    let mut op = op.clone();
    match &mut op {
        Op::Broadcast { shape, .. } | Op::Reshape(shape) => *shape = tile,
        Op::Slice(slices) => along.iter().flatten().for_each(|&d| slices[d].limit = tile[d]),
        // A tile may have only some of the parts of a split sum.
        Op::Matmul(matmul) if matmul.split_k > 1 => Arc::make_mut(matmul).split_k = tile[matmul.lhs.batch.len() - 1],
        Op::Iota { ty, dimension } => {
            if let Some(axis) = along.iter().position(|d| *d == Some(*dimension)) {
                let counter =
                    if i32::try_from(ty.shape[*dimension]).is_ok() { ElementType::S32 } else { ElementType::S64 };
                let origin = origins[axis] * (ty.shape[*dimension] / axes[axis].length) as i64;
                let positions = builder.iota(counter, &tile, *dimension) + origin.convert(counter);
                return smallvec::smallvec![positions.convert(ty.element)];
            }
            ty.shape = tile;
        }
        _ => {}
    }
    builder.push(op, operands)
}
