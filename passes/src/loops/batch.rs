//! The values of a loop's body for all trips at once, stacked along a new first dimension.

use hlolift_frontend::{Builder, Dims, DotDims, IndexingDims, Op, PadDim, SliceDim, Term, Terms, other_dims};

/// A value outside the loop: one for all trips, or a stack of one for each.
#[derive(Clone, Copy)]
pub enum Batched<'b> {
    Same(Term<'b>),
    Stacked(Term<'b>),
}

impl<'b> Batched<'b> {
    pub fn stacked(self, trips: usize) -> Term<'b> {
        match self {
            Self::Stacked(term) => term,
            Self::Same(term) => term.broadcast(&behind(trips, &term.shape()), &(1..=term.rank()).collect::<Dims>()),
        }
    }
}

pub fn behind(first: usize, rest: &[usize]) -> Dims {
    [first].into_iter().chain(rest.iter().copied()).collect()
}

/// Whether [`apply`] takes this operation, where `varies` says which operands differ from trip to trip.
pub fn accepts(op: &Op, varies: &[bool]) -> bool {
    match op {
        Op::DynamicSlice(_) => !varies[0],
        Op::Dot { dims, .. } => dims.lhs.batch.is_empty() && varies != [true; 2],
        Op::Pad(_) => !varies[1],
        Op::Reduce { .. } => varies[1..] == [false],
        Op::Bitcast(_)
        | Op::Reshape(_)
        | Op::Broadcast { .. }
        | Op::Transpose(_)
        | Op::Slice(_)
        | Op::Concatenate(_)
        | Op::Constant(_)
        | Op::Iota { .. } => true,
        op => op.is_elementwise(),
    }
}

pub fn apply<'b>(builder: &'b Builder, op: &Op, operands: &[Batched<'b>], trips: usize) -> Batched<'b> {
    let same = |operand: &Batched<'b>| if let Batched::Same(term) = operand { Some(*term) } else { None };
    if let Some(operands) = operands.iter().map(same).collect::<Option<Terms>>() {
        return Batched::Same(builder.apply(op.clone(), &operands));
    }
    let fixed = |i: usize| same(&operands[i]).expect("it is accepted");
    let stacks = |first: usize| operands[first..].iter().map(|operand| operand.stacked(trips));
    let (x, later) = (|| operands[0].stacked(trips), |dims: &[usize]| dims.iter().map(|d| d + 1).collect::<Dims>());
    Batched::Stacked(match op {
        Op::DynamicSlice(sizes) => {
            let starts: Vec<Term> = stacks(1).map(|start| start.reshape(&[trips, 1])).collect();
            let dims = IndexingDims {
                window: (1..=sizes.len()).collect(),
                index_map: (0..sizes.len()).collect(),
                index_vector: 1,
                ..IndexingDims::default()
            };
            let gather = Op::Gather { dims: dims.into(), slice_sizes: sizes.clone() };
            builder.apply(gather, &[fixed(0), builder.concatenate(&starts, 1)])
        }
        Op::Dot { dims, element } => {
            let mut dims = DotDims::clone(dims);
            let stacked = usize::from(same(&operands[0]).is_some());
            let side = if stacked == 0 { &mut dims.lhs } else { &mut dims.rhs };
            side.contracting = later(&side.contracting);
            let factors = [0, 1].map(|i| if i == stacked { operands[i].stacked(trips) } else { fixed(i) });
            let position = stacked * dims.lhs.free(factors[0].rank()).len();
            let product = builder.apply(Op::Dot { dims: dims.into(), element: *element }, &factors);
            product.transpose(&behind(position, &other_dims(product.rank(), &[position])))
        }
        Op::Pad(pads) => x().pad(fixed(1), &[&[PadDim::default()], &pads[..]].concat()),
        Op::Reduce { dimensions, body } => {
            builder.apply(Op::Reduce { dimensions: later(dimensions), body: body.clone() }, &[x(), fixed(1)])
        }
        Op::Reshape(shape) => x().reshape(&behind(trips, shape)),
        Op::Broadcast { shape, dimensions } => x().broadcast(&behind(trips, shape), &behind(0, &later(dimensions))),
        Op::Transpose(permutation) => x().transpose(&behind(0, &later(permutation))),
        Op::Slice(slices) => x().slice(&[&[SliceDim { start: 0, limit: trips, stride: 1 }], &slices[..]].concat()),
        Op::Concatenate(dimension) => builder.concatenate(&stacks(0).collect::<Vec<_>>(), dimension + 1),
        op => builder.apply(op.clone(), &stacks(0).collect::<Terms>()),
    })
}
