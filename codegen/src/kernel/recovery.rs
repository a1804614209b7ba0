//! A select that replaces a NaN by the result of a long formula, as a complex quotient does, runs that formula only for
//! packs that hold a NaN.

use hlolift_frontend::{BinaryOp, Comparison, Function, Instruction, Op, Value};
use rustc_hash::FxHashSet;

use super::elements::Elements;
use crate::emit::{Carried, Likelihood, Pack};
use crate::index::Expr;

/// How many instructions such a formula has. A shorter one costs less than the branch.
const LENGTHS: std::ops::Range<usize> = 16..128;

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

/// Whether a select is one of these. Its formula must read nothing new, as loads may be shared beyond the branch.
pub fn is_recovery(function: &Function, select: &Instruction) -> bool {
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

impl Elements<'_> {
    pub(super) fn recover(&mut self, select: &Instruction, index: &[Expr]) -> Pack {
        let [failed, usual] = [0, 2].map(|operand| self.value(select.operands[operand], index));
        let (lanes, any) = (failed.lanes.max(usual.lanes), self.e.any(&failed));
        let usual = self.e.splat(&usual, lanes);
        let mut branch = self.e.begin_if(any, Likelihood::Cold);
        let recovered = self.scoped(|this| this.value(select.operands[1], index));
        let mixed = self.e.select(&failed, &recovered, &usual);
        self.e.begin_else(&mut branch, &Carried::packs([mixed]));
        self.e.end_if(branch, &Carried::packs([usual])).packs.remove(0)
    }
}
