//! Empty arrays become constants, and what reads one is replaced by its meaning.

use hlolift_frontend::{Builder, Instruction, Literal, Op, PadDim, Term, Terms};

pub fn without_empty_arrays<'b>(builder: &'b Builder, instruction: &Instruction, x: &[Term<'b>]) -> Option<Terms<'b>> {
    if instruction.op.is_elementwise() && x[0].count() > 0 {
        return None;
    }
    let op = Some(&instruction.op).filter(|op| !op.has_effects())?;
    let operand_types: Vec<_> = x.iter().map(|term| term.ty()).collect();
    let types = op.result_types(&operand_types.iter().collect::<Vec<_>>()).expect("the graph is valid");
    let each = |make: &dyn Fn(usize) -> Term<'b>| Some((0..types.len()).map(make).collect());
    if !types.is_empty() && types.iter().all(|ty| ty.count() == 0) {
        return each(&|i| builder.constant(Literal::new(types[i].clone(), Vec::new())));
    }
    let empty = |i: usize| operand_types[i].count() == 0;
    match op {
        // With no components, every index is the origin: the indices are never read.
        Op::Gather { slice_sizes, .. } if empty(0) || slice_sizes.contains(&0) => each(&|_| builder.zeros(&types[0])),
        _ if !(0..x.len()).any(empty) => None,
        Op::Pad(_) => each(&|_| x[1].splat(&types[0].shape)),
        Op::Concatenate(dimension) => {
            let parts: Terms = x.iter().copied().filter(|part| part.count() > 0).collect();
            each(&|_| builder.concatenate(&parts, *dimension))
        }
        Op::DynamicUpdateSlice => each(&|_| x[0]),
        Op::Scatter { .. } if empty(x.len() - 1) => each(&|i| x[i]),
        Op::Reduce { .. } => each(&|i| x[x.len() / 2 + i].splat(&types[i].shape)),
        Op::ReduceWindow { window, body } => {
            // All that the windows see is padding.
            let (pads, mut window): (Vec<_>, _) = (window.iter().map(|w| w.pad).collect(), window.clone());
            window.iter_mut().for_each(|w| w.pad = PadDim::default());
            let (inputs, initial) = x.split_at(x.len() / 2);
            let shape = inputs[0].pad(initial[0], &pads).shape();
            let filled: Terms =
                initial.iter().map(|value| value.splat(&shape)).chain(initial.iter().copied()).collect();
            Some(builder.push(Op::ReduceWindow { window, body: body.clone() }, &filled))
        }
        Op::SelectAndScatter { .. } => each(&|_| x[2].splat(&types[0].shape)),
        Op::Dot { .. } | Op::Convolution { .. } => each(&|_| builder.zeros(&types[0])),
        _ => None,
    }
}
