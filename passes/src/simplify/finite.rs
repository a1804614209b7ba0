//! What `--fast-math=finite` allows: `x * 0` becomes `0`, and `x + 0` becomes `x`.

use hlolift_frontend::{BinaryOp, Op, Term, UnaryOp};

use super::Simplifier;

impl<'b> Simplifier<'b> {
    pub(super) fn without_zeros(&self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let is_zero = |term: &Term| term.splat_literal().is_some_and(|literal| literal.float(0) == Some(0.0));
        let zero = x.iter().position(is_zero)?;
        Some(match (op, zero) {
            (Op::Binary(BinaryOp::Multiply), _) => x[zero],
            (Op::Binary(BinaryOp::Add), _) | (Op::Binary(BinaryOp::Subtract), 1) => x[1 - zero],
            (Op::Binary(BinaryOp::Subtract), _) => self.apply(Op::Unary(UnaryOp::Negate), &[x[1]]),
            (Op::Fma, 0 | 1) => x[2],
            (Op::Fma, _) => self.apply(Op::Binary(BinaryOp::Multiply), &x[..2]),
            (Op::Dot { .. } | Op::Convolution { .. }, _) => {
                self.builder.zeros(&op.result_types(&[&x[0].ty(), &x[1].ty()]).ok()?[0])
            }
            _ => return None,
        })
    }
}
