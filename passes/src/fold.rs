//! `constant-folding` computes instructions whose operands are all known: `x * exp(0)` becomes `x * 1`.
//!
//! It never makes an array much larger than the constants under it, so broadcasts, iotas and widened weights stay as
//! they are, though what shrinks them again is folded. It leaves loops, and any instruction that would take long.

use hlolift_frontend::{Body, Builder, Literal, Op, Term, Terms};
use rustc_hash::FxHashMap;

use crate::cost::work;
use crate::evaluate::evaluate_op;
use crate::rewrite::{map_functions, one, rebuild};

/// An array of up to this many bytes may be made from nothing.
const SMALL_BYTES: usize = 1024;
/// How many times larger than its constants an array that is only needed on the way may be, beyond this many bytes.
const PASSING_GROWTH: usize = 4;
const PASSING_BYTES: usize = 256 << 10;
/// The most work for an instruction that the evaluator takes an element at a time, and for all such in one function.
const SLOW_WORK: usize = 1 << 20;
const ALL_SLOW_WORK: usize = 1 << 24;
/// The longest chain of unfolded instructions to evaluate through.
const MOST_DEPTH: usize = 12;

/// A value that could be computed now.
#[derive(Clone)]
struct Known {
    /// The bytes of the constants under it.
    weight: usize,
    /// The longest chain of unfolded instructions under it, and the bytes of the largest.
    depth: usize,
    peak: usize,
    literal: Option<Literal>,
}

#[derive(Default)]
struct Folder {
    /// By new value.
    known: FxHashMap<usize, Known>,
    slow_work: usize,
}

pub fn fold_constants(root: &Body) -> Body {
    map_functions(root, |body, _| {
        let mut folder = Folder::default();
        rebuild(body, |builder, instruction, operands| {
            let is_fast = |op: &Op| match op {
                Op::Binary(_) | Op::Unary(_) => crate::cost::element_cost(op) < 10,
                Op::Gather { .. } => false,
                _ => op.is_elementwise() || crate::cost::is_movement(op) || matches!(op, Op::Bitcast(_)),
            };
            let effort = match &instruction.op {
                op if is_fast(op) => 0,
                Op::Effect { .. } | Op::ForEach { .. } => return None,
                Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Barrier | Op::RuntimeCall(_) | Op::Extended(_) => {
                    return None;
                }
                Op::Fusion { .. } | Op::Convolution { .. } | Op::ReduceWindow { .. } | Op::SelectAndScatter { .. } => {
                    return None;
                }
                op if op.bodies().iter().flat_map(|b| b.instructions()).any(|i| !i.op.bodies().is_empty()) => {
                    return None;
                }
                _ => work(body, instruction),
            };
            let bytes = instruction.results.iter().map(|&value| body.ty(value).bytes()).sum();
            folder.fold(builder, &instruction.op, operands, bytes, effort)
        })
    })
}

impl Folder {
    fn constant<'b>(&mut self, builder: &'b Builder, literal: Literal) -> Term<'b> {
        let splat = literal.splat().filter(|_| literal.ty().rank() > 0);
        let weight = splat.as_ref().unwrap_or(&literal).bytes().len();
        let term = match splat {
            Some(scalar) => self.constant(builder, scalar).splat(&literal.ty().shape),
            None => builder.constant(literal.clone()),
        };
        self.known.insert(term.value.index(), Known { weight, depth: 0, peak: 0, literal: Some(literal) });
        term
    }

    fn evaluate(&mut self, term: Term<'_>) -> Option<Literal> {
        if let Some(literal) = &self.known[&term.value.index()].literal {
            return Some(literal.clone());
        }
        let (op, operands) = term.producer()?;
        let operands: Option<Vec<Literal>> = operands.iter().map(|&operand| self.evaluate(operand)).collect();
        let literal = evaluate_op(&op, &operands?).ok()?.pop()?;
        self.known.get_mut(&term.value.index())?.literal =
            (literal.bytes().len() <= PASSING_BYTES).then(|| literal.clone());
        Some(literal)
    }

    fn fold<'b>(
        &mut self,
        builder: &'b Builder,
        op: &Op,
        operands: &[Term<'b>],
        bytes: usize,
        effort: usize,
    ) -> Option<Terms<'b>> {
        if let Op::Constant(literal) = op {
            return one(self.constant(builder, literal.clone()));
        }
        if op.is_elementwise()
            && operands[0].rank() > 0
            && let Some(scalars) = operands.iter().map(|operand| operand.splat_literal()).collect::<Option<Vec<_>>>()
        {
            let scalar = self.constant(builder, evaluate_op(op, &scalars).ok()?.pop()?);
            let splat = Op::Broadcast { shape: operands[0].shape(), dimensions: Default::default() };
            return self.fold(builder, &splat, &[scalar], bytes, 0);
        }
        let known: Vec<&Known> =
            operands.iter().map(|operand| self.known.get(&operand.value.index())).collect::<Option<_>>()?;
        let (weight, depth) =
            (known.iter().map(|k| k.weight).sum::<usize>(), known.iter().map(|k| k.depth + 1).max().unwrap_or(0));
        let peak = known.iter().map(|k| k.peak).max().unwrap_or(0);
        if effort > SLOW_WORK || self.slow_work + effort > ALL_SLOW_WORK {
            return None;
        }
        self.slow_work += effort;
        // Packing pads a matrix to whole panels.
        let limit = SMALL_BYTES.max(if matches!(op, Op::Pad(_)) { 2 * weight } else { weight });
        let spreads =
            matches!(op, Op::Iota { .. }) || matches!(op, Op::Broadcast { .. }) && bytes > operands[0].ty().bytes();
        if bytes <= limit && !spreads && peak <= PASSING_BYTES.max(PASSING_GROWTH * weight) {
            let operands: Option<Vec<Literal>> = operands.iter().map(|&operand| self.evaluate(operand)).collect();
            let results = evaluate_op(op, operands.as_ref()?).ok()?;
            operands.iter().flatten().for_each(Literal::release);
            return Some(results.into_iter().map(|literal| self.constant(builder, literal)).collect());
        }
        let results = builder.push(op.clone(), operands);
        if results.len() == 1 && depth <= MOST_DEPTH {
            self.known.insert(results[0].value.index(), Known { weight, depth, peak: peak.max(bytes), literal: None });
        }
        Some(results)
    }
}
