//! A counted loop that does a little to each element of large arrays spends its time loading and storing them. With
//! several trips in one, fusion keeps the values between those in registers.

use hlolift_frontend::{Body, Builder, Function, Instruction, Op, Term, Terms};

use super::unchanged;
use crate::cost::element_cost;

const MOST_TRIPS: usize = 8;
/// The most that the trips of a group may cost together, for each element.
const MOST_COST: usize = 128;
const MOST_INSTRUCTIONS: usize = 400;
/// Smaller arrays go from trip to trip in registers anyway.
const FEWEST_ELEMENTS: usize = 256;
/// A dimension of up to this size may be taken apart and put together, as coordinates are.
const MOST_COORDINATES: usize = 8;

/// Whether the elements that it combines all belong to one lane of a kernel.
fn keeps_lanes(body: &Function, instruction: &Instruction) -> bool {
    let (from, to) = (&body.ty(instruction.operands[0]).shape, body.ty(instruction.result()));
    match instruction.op {
        Op::Slice(_) | Op::Concatenate(_) => {
            from.iter().zip(&to.shape).all(|(&from, &to)| from == to || from.max(to) <= MOST_COORDINATES)
        }
        Op::Broadcast { .. } => to.count() <= MOST_COORDINATES * from.iter().product::<usize>(),
        Op::Reshape(_) | Op::Bitcast(_) => true,
        // Its indices are what changes.
        Op::Gather { .. } => from.iter().product::<usize>() < to.count(),
        ref op => op.is_elementwise(),
    }
}

/// How many trips to run as one, if that helps.
fn group_size(body: &Function, trips: usize) -> Option<usize> {
    // Which values depend on a large array that the loop changes.
    let mut flows = vec![false; body.value_count()];
    for (&parameter, is_fixed) in body.parameters().iter().zip(unchanged(body)) {
        flows[parameter.index()] = !is_fixed && body.ty(parameter).count() >= FEWEST_ELEMENTS;
    }
    let mut cost = 0;
    for instruction in body.instructions() {
        let is_flowing = instruction.operands.iter().any(|operand| flows[operand.index()]);
        if !instruction.op.bodies().is_empty()
            || instruction.op.has_effects()
            || is_flowing && !keeps_lanes(body, instruction)
        {
            return None;
        }
        instruction.results.iter().for_each(|result| flows[result.index()] = is_flowing);
        if instruction.results.iter().any(|&result| body.ty(result).count() >= FEWEST_ELEMENTS) {
            cost += element_cost(&instruction.op);
        }
    }
    let most = MOST_TRIPS.min(MOST_COST / cost.max(1)).min(MOST_INSTRUCTIONS / body.instructions().len().max(1));
    let is_worthwhile = cost > 0 && most > 1 && body.results().iter().any(|result| flows[result.index()]);
    // Trips that are left over take a kernel of their own.
    is_worthwhile.then(|| (most.div_ceil(2).max(2)..=most).rev().min_by_key(|size| trips % size))?
}

/// The results of a loop of so many trips, which its condition counts.
pub fn in_groups<'b>(condition: &Body, body: &Body, trips: usize, state: &[Term<'b>]) -> Option<Terms<'b>> {
    fn repeated<'b>(body: &Body, times: usize, state: &[Term<'b>]) -> Terms<'b> {
        (0..times).fold(Terms::from(state), |state, _| state[0].builder.inline(body, &state))
    }
    let size = group_size(body, trips)?;
    let (state, types) = (repeated(body, trips % size, state), body.types(body.parameters()));
    let body = Builder::function(body.name(), &types, |_, state| repeated(body, size, state).to_vec());
    Some(state[0].builder.push(Op::While { condition: condition.clone(), body }, &state))
}
