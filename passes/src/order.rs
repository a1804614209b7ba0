//! `schedule` orders the steps of each control function.
//!
//! It tries the order as written and a depth-first one, and keeps that with the lower peak of live bytes. In both, a
//! step that would overwrite an array waits for the array's other readers, unless they need its result. Effects
//! keep their order. So `y = update(x); z = sum(x)` becomes `z = sum(x); y = update(x)`, which needs no copy of `x`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hlolift_frontend::{Body, Builder, Function, Instruction, Op, Value};

use crate::fusion::targets;
use crate::loops::unchanged;
use crate::rewrite::{Usage, map_functions};

/// An array with more readers than this is copied, rather than have so many waits tracked.
const MOST_WAITS: usize = 64;

pub fn order_steps(root: &Body) -> Body {
    map_functions(root, |body, usage| {
        if usage != Usage::Control {
            return body.clone();
        }
        let orders = [as_written(body), depth_first(body)].map(|priority| order(body, &priority));
        reordered(body, orders.iter().min_by_key(|order| peak_bytes(body, order)).expect("there are orders"))
    })
}

fn producers<'f>(function: &'f Function, values: &'f [Value]) -> impl DoubleEndedIterator<Item = usize> + 'f {
    values.iter().filter_map(|&value| function.position(value))
}

fn effects(function: &Function) -> Vec<usize> {
    (0..function.instructions().len()).filter(|&p| function.instructions()[p].op.has_effects()).collect()
}

/// The order of the text, except that a step that reads nothing goes just before its first reader.
fn as_written(function: &Function) -> Vec<usize> {
    let instructions = function.instructions();
    let mut priority: Vec<usize> = (0..instructions.len()).map(|position| 2 * position + 1).collect();
    for (position, instruction) in instructions.iter().enumerate().rev() {
        for source in producers(function, &instruction.operands).filter(|&p| instructions[p].operands.is_empty()) {
            priority[source] = 2 * position;
        }
    }
    priority
}

fn depth_first(function: &Function) -> Vec<usize> {
    let mut priority = vec![usize::MAX; function.instructions().len()];
    let (mut is_open, mut next) = (vec![false; priority.len()], 0);
    let mut pending: Vec<usize> =
        effects(function).into_iter().chain(producers(function, function.results())).rev().collect();
    while let Some(&position) = pending.last() {
        if !std::mem::replace(&mut is_open[position], true) {
            pending.extend(
                producers(function, &function.instructions()[position].operands).rev().filter(|&p| !is_open[p]),
            );
        } else {
            priority[position] = priority[position].min(next);
            next += 1;
            pending.pop();
        }
    }
    priority
}

/// Pairs of a step and an array that it would like to overwrite. A function's result may take the place of the
/// parameter of its number, as a loop's does.
fn overwrites(function: &Function) -> Vec<(usize, Value)> {
    let mut pairs = Vec::new();
    for (position, instruction) in function.instructions().iter().enumerate() {
        let slots = match &instruction.op {
            Op::Fusion { kind, body } => targets(kind, body),
            Op::While { body, .. } => {
                unchanged(body).iter().enumerate().filter(|(_, fixed)| !**fixed).map(|(i, _)| i).collect()
            }
            Op::Case(_) => (1..instruction.operands.len()).collect(),
            Op::Effect { effect, .. } => effect.aliases.iter().map(|alias| alias.1).collect(),
            _ => Vec::new(),
        };
        pairs.extend(slots.iter().map(|&slot| (position, instruction.operands[slot])));
    }
    if function.types(function.parameters()) == function.types(function.results()) {
        for (&parameter, &result) in function.parameters().iter().zip(function.results()) {
            pairs.extend(function.position(result).map(|position| (position, parameter)));
        }
    }
    pairs
}

/// List scheduling: the ready step of the lowest priority goes next, one that waits for no reader if there is any.
fn order(function: &Function, priority: &[usize]) -> Vec<usize> {
    let count = priority.len();
    let (mut users, mut waiters) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    let (mut missing, mut waits) = (vec![0; count], vec![0; count]);
    let mut readers = vec![Vec::new(); function.value_count()];
    for (position, instruction) in function.instructions().iter().enumerate() {
        instruction.operands.iter().for_each(|value| readers[value.index()].push(position));
        for source in producers(function, &instruction.operands) {
            users[source].push(position);
            missing[position] += 1;
        }
    }
    for pair in effects(function).windows(2) {
        users[pair[0]].push(pair[1]);
        missing[pair[1]] += 1;
    }
    for (writer, array) in overwrites(function) {
        let readers = &readers[array.index()];
        for &reader in readers.iter().filter(|&&reader| reader != writer && readers.len() <= MOST_WAITS) {
            waiters[reader].push(writer);
            waits[writer] += 1;
        }
    }
    let key = |position: usize, waits: &[usize]| Reverse((waits[position] > 0, priority[position], position));
    let mut ready: BinaryHeap<_> = (0..count).filter(|&p| missing[p] == 0).map(|p| key(p, &waits)).collect();
    let (mut order, mut is_done) = (Vec::new(), vec![false; count]);
    while let Some(Reverse((_, _, position))) = ready.pop() {
        if std::mem::replace(&mut is_done[position], true) {
            continue;
        }
        order.push(position);
        waiters[position].iter().for_each(|&waiter| waits[waiter] -= 1);
        users[position].iter().for_each(|&user| missing[user] -= 1);
        ready.extend(
            waiters[position].iter().chain(&users[position]).filter(|&&p| missing[p] == 0).map(|&p| key(p, &waits)),
        );
    }
    order
}

fn peak_bytes(function: &Function, order: &[usize]) -> usize {
    let mut uses = function.use_counts();
    let mut bytes: Vec<usize> = vec![0; uses.len()];
    let (mut live, mut peak) = (0usize, 0);
    for instruction in order.iter().map(|&position| &function.instructions()[position]) {
        for &value in instruction.results.iter().filter(|_| !matches!(instruction.op, Op::Constant(_))) {
            bytes[value.index()] = function.ty(value).bytes();
            live = live.saturating_add(bytes[value.index()]);
        }
        peak = peak.max(live);
        for value in &instruction.operands {
            uses[value.index()] -= 1;
            if uses[value.index()] == 0 {
                live = live.saturating_sub(bytes[value.index()]);
            }
        }
    }
    peak
}

fn reordered(function: &Function, order: &[usize]) -> Body {
    Builder::function(function.name(), &function.types(function.parameters()), |builder, parameters| {
        let copy = |instruction: &Instruction, operands: &[_]| builder.push(instruction.op.clone(), operands);
        builder.rebuild_in_order(function, order.iter().copied(), parameters, copy).to_vec()
    })
}
