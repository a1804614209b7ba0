//! `reduce-expander` splits a reduction of several arrays, if each has a reorderable operation of its own.
//!
//! `reduce((x, y), (a + b, max(c, d)))` becomes `sum(x), max(y)`. Any other function takes its elements in order, in
//! which a long sum would drift.

use hlolift_frontend::{BinaryOp, Body, Instruction, Op, Term, Terms};

use crate::rewrite::rewrite;

pub fn expand_variadic_reductions(root: &Body) -> Body {
    rewrite(root, |_, instruction, x| match &instruction.op {
        Op::Reduce { dimensions, body } if x.len() > 2 => separated(x, dimensions, body),
        _ => None,
    })
}

fn separated<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body) -> Option<Terms<'b>> {
    let (count, parameters) = (x.len() / 2, body.parameters());
    let operation = |i: usize| {
        let Instruction { op: Op::Binary(op), operands, .. } = body.producer(body.results()[i])? else { return None };
        let [a, b] = [parameters[i], parameters[count + i]];
        (op.is_reorderable() && (operands[..] == [a, b] || operands[..] == [b, a])).then_some(*op)
    };
    let operations: Vec<BinaryOp> = (0..count).map(operation).collect::<Option<_>>()?;
    let reduced = |(i, op): (usize, BinaryOp)| {
        let reduce = Op::Reduce { dimensions: dimensions.into(), body: op.body(x[i].element()) };
        x[i].builder.apply(reduce, &[x[i], x[count + i]])
    };
    Some(operations.into_iter().enumerate().map(reduced).collect())
}
