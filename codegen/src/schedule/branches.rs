//! Which choices become branches, where the rule is to compute all arms and blend them.
//!
//! - A test for NaN is taken to fail, so a long formula that only such a test picks, as a complex quotient has, runs out
//!   of line and only for a vector that holds a NaN.
//! - Of a concatenation of long formulas, a vector that lies within one part computes only that.

use hlolift_frontend::{BinaryOp, Comparison, ElementType, Function, Instruction, Op, Value};
use rustc_hash::FxHashSet;

/// How many instructions such a formula has. A shorter one costs less than the branch.
const LENGTHS: std::ops::Range<usize> = 16..128;

/// Limits on compile time. A branch hides what it computes from the code after it, which may compute that again.
const MOST_NESTED: usize = 2;
const MOST_PARTS: usize = 16;
const MOST_EXAMINED: usize = 32;

/// Whether it holds only where some value is a NaN.
fn tests_for_nan(function: &Function, condition: Value) -> bool {
    let is_test = |i: &Instruction| i.op == Op::Compare(Comparison::Ne) && i.operands[0] == i.operands[1];
    function.producer(condition).is_some_and(|i| match i.op {
        Op::Binary(BinaryOp::And) => i.operands.iter().filter_map(|&x| function.producer(x)).any(is_test),
        _ => is_test(i),
    })
}

fn is_lanewise(op: &Op) -> bool {
    op.is_elementwise() || matches!(op, Op::Bitcast(_))
}

/// The values nearest under `root`, through elementwise instructions and short of those that are `known`.
fn beneath(function: &Function, root: Value, known: &FxHashSet<Value>) -> FxHashSet<Value> {
    let (mut found, mut next) = (vec![root], 0);
    while next < found.len() && found.len() < LENGTHS.end {
        let producer = function.producer(found[next]).filter(|i| is_lanewise(&i.op));
        for operand in producer.iter().flat_map(|i| &i.operands) {
            if !known.contains(operand) && !found.contains(operand) {
                found.push(*operand);
            }
        }
        next += 1;
    }
    found.into_iter().collect()
}

/// Its formula must read nothing new, as loads may be shared beyond the branch.
fn is_cold(function: &Function, select: &Instruction) -> bool {
    if !tests_for_nan(function, select.operands[0]) {
        return false;
    }
    let formula = beneath(function, select.operands[1], &beneath(function, select.operands[2], &FxHashSet::default()));
    let is_arithmetic = |i: &Instruction| match i.op {
        Op::Broadcast { .. } => function.producer(i.operands[0]).is_some_and(|i| matches!(i.op, Op::Constant(_))),
        _ => is_lanewise(&i.op) || matches!(i.op, Op::Constant(_)),
    };
    LENGTHS.contains(&formula.len()) && formula.iter().all(|&value| function.producer(value).is_some_and(is_arithmetic))
}

pub fn cold_selects(function: &Function) -> Vec<Value> {
    let selects = function.instructions().iter().filter(|instruction| instruction.op == Op::Select);
    selects.filter(|select| is_cold(function, select)).map(Instruction::result).collect()
}

/// The arithmetic that a value takes, however deep.
fn arithmetic(function: &Function, root: Value) -> FxHashSet<Value> {
    let (mut seen, mut pending) = (FxHashSet::default(), vec![root]);
    while let Some(value) = pending.pop() {
        if let Some(instruction) = function.producer(value).filter(|_| seen.insert(value)) {
            pending.extend(&instruction.operands);
        }
    }
    seen.retain(|&value| function.producer(value).is_some_and(|i| is_lanewise(&i.op)));
    seen
}

/// Whether a part leaves much to skip on average, and the parts have little in common.
fn has_long_parts(function: &Function, concatenation: &Instruction) -> bool {
    let parts: Vec<_> = concatenation.operands.iter().map(|&part| arithmetic(function, part)).collect();
    let (apart, together) =
        (parts.iter().map(FxHashSet::len).sum::<usize>(), parts.iter().flatten().collect::<FxHashSet<_>>().len());
    together - apart / parts.len() >= LENGTHS.start / 2 && apart <= 2 * together
}

pub fn branched_concatenations(function: &Function) -> Vec<Value> {
    let is_candidate = |i: &Instruction| matches!(i.op, Op::Concatenate(_)) && i.operands.len() <= MOST_PARTS;
    let (mut branched, mut examined) = (Vec::new(), 0);
    // Under how many branches each value may be computed.
    let mut depths = vec![0; function.value_count()];
    for instruction in function.instructions().iter().rev() {
        let mut depth = instruction.results.iter().map(|result| depths[result.index()]).max().unwrap_or(0);
        if is_candidate(instruction) && depth < MOST_NESTED && examined < MOST_EXAMINED {
            examined += 1;
            if function.ty(instruction.result()).element != ElementType::Pred && has_long_parts(function, instruction) {
                branched.push(instruction.result());
                depth += 1;
            }
        }
        instruction.operands.iter().for_each(|operand| depths[operand.index()] = depths[operand.index()].max(depth));
    }
    branched
}
