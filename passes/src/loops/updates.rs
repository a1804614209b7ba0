//! `update-mover` has a loop's body do to a small window what it would do to a whole array, so that the array changes
//! in place and a trip costs as much as the window.
//!
//! `select(p, update(x, u, i), x)` becomes `update(x, select(p, u, x[i]), i)`, and `x + update(0, u, i)`, which is the
//! gradient of a look-up, becomes `update(x, x[i] + u, i)`. Outside the window that leaves out `x + 0`, which would make
//! +0 of a -0. So it needs an `x` that holds no -0, as a total that starts from +0 never does.

use hlolift_frontend::{BinaryOp, Body, Function, Instruction, Op, Term, Terms};

use crate::cost::is_small;
use crate::rewrite::{map_functions, one, rebuild};

/// An array is at least this many times as large as a window that is worth it.
const SPARSITY: usize = 8;
/// The most updates in a row that one instruction goes through.
const MOST_UPDATES: usize = 16;

/// For each value, whether it is sure to hold no -0, given that for the parameters. A sum is -0 only if both terms are.
fn without_negative_zero(function: &Function, parameters: &[bool]) -> Vec<bool> {
    let mut known = vec![false; function.value_count()];
    function.parameters().iter().zip(parameters).for_each(|(value, &holds)| known[value.index()] = holds);
    for instruction in function.instructions() {
        let holds = |operand: usize| known[instruction.operands[operand].index()];
        let result = match &instruction.op {
            Op::Constant(literal) => literal.ty().count() == 1 && literal.bits(0) == 0,
            Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Binary(BinaryOp::Subtract) => holds(0),
            Op::Binary(BinaryOp::Add) => holds(0) || holds(1),
            Op::DynamicUpdateSlice => holds(0) && holds(1),
            Op::DynamicSlice(_) | Op::Barrier if instruction.results.len() == 1 => holds(0),
            Op::Select => holds(1) && holds(2),
            _ => continue,
        };
        known[instruction.result().index()] = result;
    }
    known
}

/// The same for a loop's body, by induction from what holds for its first state.
fn in_every_trip(body: &Function, mut state: Vec<bool>) -> Vec<bool> {
    for _ in 0..2 {
        let known = without_negative_zero(body, &state);
        let kept: Vec<bool> = state.iter().zip(body.results()).map(|(&was, next)| was && known[next.index()]).collect();
        if kept == state {
            return known;
        }
        state = kept;
    }
    without_negative_zero(body, &[])
}

/// The updates that lead from a base to an array, in order. Each is a window and its starts.
fn peeled<'b>(mut array: Term<'b>, is_base: impl Fn(Term<'b>) -> bool) -> Option<Vec<Terms<'b>>> {
    let mut updates = Vec::new();
    while !is_base(array) {
        let (Op::DynamicUpdateSlice, operands) = array.producer()? else { return None };
        if updates.len() == MOST_UPDATES || operands[1].count() > array.count() / SPARSITY {
            return None;
        }
        array = operands[0];
        updates.insert(0, operands[1..].into());
    }
    (!updates.is_empty()).then_some(updates)
}

fn window_of<'b>(array: Term<'b>, update: &[Term<'b>]) -> Term<'b> {
    array.dynamic_slice(&update[1..], &update[0].shape())
}

/// `updated` is the arm that may be an update of the other.
fn selected<'b>(x: &[Term<'b>], updated: usize) -> Option<Term<'b>> {
    let old = x[3 - updated];
    let choose = |array: Term<'b>, update: Terms<'b>| {
        // Where the old array is chosen, the earlier updates have left it as it was.
        let mut arms = [window_of(array, &update); 2];
        arms[updated - 1] = update[0];
        let condition = if x[0].rank() == 0 { x[0] } else { window_of(x[0], &update) };
        array.dynamic_update_slice(condition.select(arms[0], arms[1]), &update[1..])
    };
    Some(peeled(x[updated], |base| base.value == old.value)?.into_iter().fold(old, choose))
}

/// `total op sparse`, where `total op 0` is `total`.
fn accumulated<'b>(op: &Op, total: Term<'b>, sparse: Term<'b>) -> Option<Term<'b>> {
    let is_zero = |base: Term| base.splat_literal().is_some_and(|literal| literal.bits(0) == 0);
    // Of several, a later one would replace an earlier one where they overlap.
    let [update] = &peeled(sparse, is_zero)?[..] else { return None };
    let window = total.builder.apply(op.clone(), &[window_of(total, update), update[0]]);
    Some(total.dynamic_update_slice(window, &update[1..]))
}

fn moved(body: &Body, state: Vec<bool>) -> Body {
    let (known, uses) = (in_every_trip(body, state), body.use_counts());
    rebuild(body, |_, Instruction { op, operands, .. }, x| {
        let is_sparse = |i: usize| uses[operands[i].index()] == 1 && !is_small(x[i].count());
        let keeps = |i: usize| !x[i].element().is_float() || known[operands[i].index()];
        one(match op {
            Op::Select => [1, 2].into_iter().filter(|&arm| is_sparse(arm)).find_map(|arm| selected(x, arm)),
            Op::Binary(BinaryOp::Subtract) if is_sparse(1) => accumulated(op, x[0], x[1]),
            Op::Binary(BinaryOp::Add) => {
                (0..2).filter(|&i| keeps(i) && is_sparse(1 - i)).find_map(|i| accumulated(op, x[i], x[1 - i]))
            }
            _ => None,
        }?)
    })
}

pub fn move_updates(root: &Body) -> Body {
    map_functions(root, |function, _| {
        let known = std::cell::LazyCell::new(|| without_negative_zero(function, &[]));
        rebuild(function, |builder, instruction, operands| {
            let Op::While { condition, body } = &instruction.op else { return None };
            let moved = moved(body, instruction.operands.iter().map(|value| known[value.index()]).collect());
            (moved.address() != body.address())
                .then(|| builder.push(Op::While { condition: condition.clone(), body: moved }, operands))
        })
    })
}
