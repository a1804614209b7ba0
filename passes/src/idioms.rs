//! `multiply-add` picks the arithmetic that rounds less often than the program does.
//!
//! A product with one use fuses with its sum: `a * b + c` becomes `fma(a, b, c)`, and in `reduce(a * b, add)` the product
//! becomes an [`Idiom::Term`]. `1 + exp(x)` becomes one idiom too.
//!
//! This is settled before fusion, which may copy a product into several kernels: were it rounded in one and not in
//! another, `x * s - max(x * s)` would not be 0 at the maximum.

use hlolift_frontend::{BinaryOp, Body, ElementType, Function, Idiom, Instruction, Op, Term, Terms, UnaryOp};

use crate::machine::Machine;
use crate::rewrite::{map_functions, one, rebuild};

/// For each value, the most steps of arithmetic on a path to it.
fn depths(function: &Function) -> Vec<usize> {
    let mut depths = vec![0; function.value_count()];
    for instruction in function.instructions() {
        let op = &instruction.op;
        let own = usize::from(op.is_elementwise() || matches!(op, Op::Matmul(_) | Op::Reduce { .. }));
        let before = instruction.operands.iter().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        instruction.results.iter().for_each(|result| depths[result.index()] = before + own);
    }
    depths
}

struct Selector<'f> {
    function: &'f Function,
    uses: Vec<usize>,
    depths: Vec<usize>,
}

pub fn select_idioms(root: &Body, machine: Machine) -> Body {
    map_functions(root, |function, _| {
        let selector = Selector { function, uses: function.use_counts(), depths: depths(function) };
        rebuild(function, |_, instruction, x| match &instruction.op {
            _ if !matches!(x.first()?.element(), ElementType::F32 | ElementType::F64) => None,
            &Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)) => {
                let fused = || machine.isa.has_fma.then(|| selector.multiply_add(op, instruction, x))?;
                one(selector.one_plus_exp(op, instruction, x).or_else(fused)?)
            }
            Op::Reduce { body, .. } if body.as_reorderable() == Some(BinaryOp::Add) && machine.isa.has_fma => {
                let factors = selector.sole(instruction, x, 0, &Op::Binary(BinaryOp::Multiply))?;
                let term = x[0].builder.apply(Op::Idiom(Idiom::Term), &factors);
                Some(x[0].builder.push(instruction.op.clone(), &[term, x[1]]))
            }
            _ => None,
        })
    })
}

impl Selector<'_> {
    /// The operands of one operand, if that has no other use and comes from this operation.
    fn sole<'b>(&self, instruction: &Instruction, x: &[Term<'b>], side: usize, op: &Op) -> Option<Terms<'b>> {
        let old = instruction.operands[side];
        let suits = self.uses[old.index()] == 1 && self.function.producer(old)?.op == *op;
        suits.then(|| x[side].producer())?.map(|(_, operands)| operands)
    }

    fn one_plus_exp<'b>(&self, op: BinaryOp, instruction: &Instruction, x: &[Term<'b>]) -> Option<Term<'b>> {
        (0..2).filter(|_| op == BinaryOp::Add).find_map(|side| {
            let exponent = self.sole(instruction, x, side, &Op::Unary(UnaryOp::Exp))?;
            let is_one = x[1 - side].splat_literal()?.float(0) == Some(1.0);
            is_one.then(|| x[0].builder.apply(Op::Idiom(Idiom::OnePlusExp), &exponent))
        })
    }

    fn multiply_add<'b>(&self, op: BinaryOp, instruction: &Instruction, x: &[Term<'b>]) -> Option<Term<'b>> {
        let product = |side| Some((side, self.sole(instruction, x, side, &Op::Binary(BinaryOp::Multiply))?));
        // The product that is ready last lies on the critical path, which its fusing shortens.
        let readiness = |&(side, _): &(usize, _)| (self.depths[instruction.operands[side].index()], x[side].value);
        let (side, factors) = (0..2).filter_map(product).max_by_key(readiness)?;
        Some(match (op, side) {
            (BinaryOp::Add, _) => factors[0].fma(factors[1], x[1 - side]),
            (_, 0) => factors[0].fma(factors[1], -x[1]),
            _ => (-factors[0]).fma(factors[1], x[0]),
        })
    }
}
