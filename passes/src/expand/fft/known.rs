//! Computes the transform of a real constant, such as a filter, when compiling. `constant-folding` could not: it stops
//! at the barriers between stages.

use hlolift_frontend::{Builder, Literal, Op, Term, Value};
use rustc_hash::FxHashMap;

use crate::cost::is_movement;
use crate::evaluate::{evaluate, evaluate_op};

/// The most elements of any array on the way, and the longest chain of instructions.
const MOST_ELEMENTS: usize = 1 << 18;
const MOST_DEPTH: usize = 24;

/// A value that elementwise work and data movement make of constants.
fn literal(x: Term<'_>, depth: usize, known: &mut FxHashMap<Value, Literal>) -> Option<Literal> {
    if !known.contains_key(&x.value) {
        let (op, operands) = x.producer().filter(|(op, _)| op.is_elementwise() || is_movement(op))?;
        (depth < MOST_DEPTH && x.count() <= MOST_ELEMENTS && x.element().is_core()).then_some(())?;
        let operands: Vec<_> = operands.iter().map(|&x| literal(x, depth + 1, known)).collect::<Option<_>>()?;
        known.insert(x.value, evaluate_op(&op, &operands).ok()?.pop()?);
    }
    Some(known[&x.value].clone())
}

/// The constants that `transform` makes of the parts of `x`, if that is a real constant or one made complex.
pub fn evaluated<'b>(x: Term<'b>, transform: impl for<'a> Fn(&[Term<'a>]) -> Vec<Term<'a>>) -> Option<Vec<Term<'b>>> {
    let real = match x.producer()? {
        (Op::Convert(element), source) if element.is_complex() => source[0],
        _ => x,
    };
    let signal = literal(real, 0, &mut FxHashMap::default())?;
    let function = Builder::function("transform", &[real.ty()], |_, parameters| {
        let re = parameters[0].convert(x.element().real());
        transform(&[re, re.like(0.0)][..if x.element().is_complex() { 2 } else { 1 }])
    });
    Some(evaluate(&function, &[signal]).ok()?.into_iter().map(|part| x.builder.constant(part)).collect())
}
