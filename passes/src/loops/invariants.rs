//! Moves what does not change from trip to trip: constants go into a loop, and work comes out of it.
//!
//! Constants also go into the branches and callees that they are passed to, where they can be folded and packed.
//! The parameters that this leaves unused stay, for `dce`.

use hlolift_frontend::{Body, Builder, Function, Op, Term, Terms, Value};

use super::counted::ends;
use crate::cost::is_movement;
use crate::rewrite::{Usage, map_functions, rebuild};

/// Which carried values a loop's body returns unchanged.
pub fn unchanged(body: &Function) -> Vec<bool> {
    body.parameters().iter().zip(body.results()).map(|(parameter, result)| parameter == result).collect()
}

/// Builds a constant, an iota or the broadcast of one anew in another function.
fn cloned_constant<'b>(term: Term<'_>, into: &'b Builder) -> Option<Term<'b>> {
    match term.producer()? {
        (op @ (Op::Constant(_) | Op::Iota { .. }), _) => Some(into.apply(op, &[])),
        (op @ Op::Broadcast { .. }, operands) if operands[0].producer().is_some_and(|(_, inner)| inner.is_empty()) => {
            Some(into.apply(op, &[cloned_constant(operands[0], into)?]))
        }
        _ => None,
    }
}

/// `body` with constants in place of the `fixed` parameters that have one for an argument. With `carries`, a fixed
/// parameter is still returned unchanged.
fn specialised(body: &Body, arguments: &[Term<'_>], fixed: &[bool], carries: bool) -> Body {
    let inner = Builder::revise(body, |builder, parameters| {
        let constant = |i: usize| fixed[i].then(|| cloned_constant(arguments[i], builder)).flatten();
        let values: Terms = (0..parameters.len()).map(|i| constant(i).unwrap_or(parameters[i])).collect();
        let results = builder.inline(body, &values).into_iter().enumerate();
        results.map(|(i, result)| if carries && fixed[i] { parameters[i] } else { result }).collect()
    });
    sink_constants(&inner)
}

/// Outermost first, so that a constant reaches the innermost loop. A function that is called stays shared.
pub fn sink_constants(root: &Body) -> Body {
    rebuild(root, |builder, instruction, operands| match &instruction.op {
        Op::While { condition, body } => {
            let fixed = unchanged(body);
            let condition = specialised(condition, operands, &fixed, false);
            let results =
                builder.push(Op::While { condition, body: specialised(body, operands, &fixed, true) }, operands);
            Some((0..fixed.len()).map(|i| if fixed[i] { operands[i] } else { results[i] }).collect())
        }
        Op::Case(branches) => {
            let (arguments, fixed) = (&operands[1..], vec![true; operands.len()]);
            let branches = branches.iter().map(|branch| specialised(branch, arguments, &fixed, false)).collect();
            Some(builder.push(Op::Case(branches), operands))
        }
        _ => None,
    })
}

/// Which values of a loop's body to compute before the loop. What only moves or enlarges data stays inside, where
/// it fuses, unless real work on it moves.
fn worth_hoisting(body: &Function) -> Vec<Value> {
    // For each invariant value: the size of the largest carried value under it, or 0 if it is made of constants.
    let mut source: Vec<Option<usize>> = vec![None; body.value_count()];
    for (&parameter, fixed) in body.parameters().iter().zip(unchanged(body)) {
        source[parameter.index()] = fixed.then(|| body.ty(parameter).count());
    }
    let mut hoisted = Vec::new();
    for instruction in body.instructions() {
        // A loop might never end where the outer one makes no trip.
        let may_loop =
            matches!(instruction.op, Op::While { .. } | Op::Case(_) | Op::Call(_)) && !ends(body, instruction);
        let largest = instruction.operands.iter().try_fold(0, |most, v| source[v.index()].map(|size| size.max(most)));
        let Some(largest) = largest.filter(|_| !may_loop && !instruction.op.has_effects()) else { continue };
        let size = instruction.results.iter().map(|&value| body.ty(value).count()).max().unwrap_or(0);
        let is_work = !is_movement(&instruction.op) && !matches!(instruction.op, Op::Convert(_) | Op::Bitcast(_));
        let moves = is_work && largest > 0 && size <= 4 * largest.max(256);
        for value in &instruction.results {
            source[value.index()] = Some(if moves { largest.max(size) } else { largest });
        }
        hoisted.extend(instruction.results.iter().filter(|_| moves));
    }
    hoisted
}

/// Builds `body` on `arguments`, with `known` in place of the values `hoisted`. Returns its results, then those values.
/// With none known it is only to find them, and leaves out the effects, on which none of them depends.
fn replay<'b>(
    builder: &'b Builder,
    body: &Function,
    arguments: &[Term<'b>],
    hoisted: &[Value],
    known: &[Term<'b>],
) -> Vec<Term<'b>> {
    let mut found = Vec::new();
    let results = builder.rebuild(body, arguments, |instruction, operands| {
        let is_next = hoisted.get(found.len()).is_some_and(|value| instruction.results.contains(value));
        let results = match known.get(found.len()..found.len() + instruction.results.len()) {
            Some(known) if is_next => known.into(),
            _ if known.is_empty() && instruction.op.has_effects() => {
                instruction.results.iter().map(|&value| builder.zeros(body.ty(value))).collect()
            }
            _ => builder.push(instruction.op.clone(), operands),
        };
        found.extend(results.iter().filter(|_| is_next));
        results
    });
    [&results[..], &found].concat()
}

pub fn hoist_invariants(root: &Body) -> Body {
    map_functions(root, |function, usage| {
        rebuild(function, |builder, instruction, operands| {
            let Op::While { condition, body } = &instruction.op else { return None };
            let (hoisted, count) = (worth_hoisting(body), operands.len());
            if hoisted.is_empty() || usage != Usage::Control {
                return None;
            }
            // The rest of this copy of the body is dead.
            let state = [operands, &replay(builder, body, operands, &hoisted, &[])[count..]].concat();
            let types: Vec<_> = state.iter().map(|term| term.ty()).collect();
            let condition =
                Builder::function(condition.name(), &types, |b, x| b.inline(condition, &x[..count]).to_vec());
            let body =
                Builder::function(body.name(), &types, |b, x| replay(b, body, &x[..count], &hoisted, &x[count..]));
            builder.locate(&instruction.location);
            Some(builder.push(Op::While { condition, body }, &state)[..count].into())
        })
    })
}
