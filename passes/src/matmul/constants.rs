//! Weights before constant folding, which would keep a copy of all of them at each step of their decoding.

use hlolift_frontend::{Builder, Literal, Op, Term};

use crate::cost::is_movement;
use crate::evaluate::{evaluate, evaluate_op};
use crate::view::View;

/// The most instructions that are followed, counting each way to one.
const MOST_VISITS: usize = 64;

/// Whether a few cheap steps make it from constants.
pub fn is_constant(term: Term<'_>) -> bool {
    let mut pending = vec![term];
    for _ in 0..MOST_VISITS {
        let Some(term) = pending.pop() else { return true };
        match term.producer() {
            Some((op, x)) if op.is_elementwise() || is_movement(&op) || matches!(op, Op::Bitcast(_)) => {
                pending.extend(x)
            }
            _ => return false,
        }
    }
    false
}

/// The value of such a term. A chain of data movement takes one copy.
pub fn value_of(term: Term<'_>) -> Option<Literal> {
    let View { array, layout } = View::of(term);
    let (op, x) = array.producer()?;
    let source = evaluate_op(&op, &x.into_iter().map(value_of).collect::<Option<Vec<_>>>()?).ok()?.pop()?;
    let read = Builder::function("", std::slice::from_ref(source.ty()), |_, x| vec![layout.read(x[0])]);
    evaluate(&read, &[source]).ok()?.pop()
}

/// The constant and the index, if a term is one layer of a stack of weights, as in a scan over a network's layers.
pub fn layer_of(term: Term<'_>) -> Option<[Term<'_>; 2]> {
    let (Op::DynamicSlice(sizes), x) = term.producer()? else { return None };
    let is_layer = sizes.first() == Some(&1) && sizes[1..] == x[0].shape()[1..] && x[0].literal().is_some();
    is_layer.then(|| [x[0], x[1]])
}

/// The stack that a term is a layer of, or else itself.
pub fn weights_under(term: Term<'_>) -> Term<'_> {
    layer_of(term).map_or(term, |[stack, _]| stack)
}
