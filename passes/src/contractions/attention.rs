//! `(e / sum(e)) v` becomes `(e v) / sum(e)` for the exponentials `e` of a softmax: a division for each result, not for
//! each score. A row of NaNs, as a wholly masked one may be, gives NaN either way.

use hlolift_frontend::{BinaryOp, Dims, DotDims, Op, Term, UnaryOp, other_dims, pick};

/// The operand of a chain of broadcasts and reshapes that only add or drop dimensions of size 1, with the dimension
/// that each of its own becomes, leaving out those of size 1.
fn spread_from(mut term: Term<'_>) -> Option<(Term<'_>, Dims)> {
    let long = |term: Term| -> Dims { (0..term.rank()).filter(|&d| term.shape()[d] > 1).collect() };
    let mut places = long(term);
    loop {
        match term.producer()? {
            (Op::Broadcast { dimensions, .. }, x) => {
                let place =
                    |&d: &usize| places[long(term).iter().position(|&l| l == dimensions[d]).expect("it is long too")];
                (places, term) = (long(x[0]).iter().map(place).collect(), x[0]);
            }
            (Op::Reshape(shape), x) if pick(&shape, &long(term)) == pick(&x[0].shape(), &long(x[0])) => term = x[0],
            _ => return Some((term, places)),
        }
    }
}

/// `side` is the operand that may be a softmax.
pub fn divide_last<'b>(x: &[Term<'b>], dims: &DotDims, side: usize) -> Option<Term<'b>> {
    let (Op::Binary(BinaryOp::Divide), quotient) = x[side].producer()? else { return None };
    let (scores, own) = (quotient[0], [&dims.lhs, &dims.rhs][side]);
    let (sums, places) = spread_from(quotient[1])?;
    let (Op::Reduce { dimensions, body }, summed) = sums.producer()? else { return None };
    let is_softmax = summed[0] == scores
        && matches!(scores.producer(), Some((Op::Unary(UnaryOp::Exp), _)))
        && body.as_reorderable() == Some(BinaryOp::Add);
    let kept = other_dims(scores.rank(), &dimensions);
    let is_in_place = kept.iter().filter(|&&d| scores.shape()[d] > 1).eq(&places);
    if !is_softmax || !is_in_place || dimensions != own.contracting || !is_shifted_by_maximum(scores) {
        return None;
    }
    let operands = if side == 0 { [scores, x[1]] } else { [x[0], scores] };
    let product = operands[0].dot(dims.lhs.clone(), operands[1], dims.rhs.clone());
    let (free, skipped) = (own.free(scores.rank()), if side == 0 { 0 } else { dims.lhs.free(x[0].rank()).len() });
    let place = |d: &usize| {
        let in_free = || own.batch.len() + skipped + free.iter().position(|f| f == d).expect("it is not contracted");
        own.batch.iter().position(|b| b == d).unwrap_or_else(in_free)
    };
    Some(product / sums.broadcast(&product.shape(), &kept.iter().map(place).collect::<Dims>()))
}

/// Whether the exponentials are of `s - max(s)`, and so at most 1: their products cannot overflow where the
/// probabilities' would not, short of values within a row's length of the largest float.
fn is_shifted_by_maximum(exponentials: Term<'_>) -> bool {
    let maximum = || {
        let (Op::Binary(BinaryOp::Subtract), difference) = exponentials.producer()?.1[0].producer()? else {
            return None;
        };
        let (mut shift, _) = spread_from(difference[1])?;
        if let (Op::Binary(BinaryOp::Maximum), pair) = shift.producer()? {
            shift = if pair[0].splat_literal().is_some() { pair[1] } else { pair[0] };
        }
        let (Op::Reduce { body, .. }, reduced) = shift.producer()? else { return None };
        Some(reduced[0] == difference[0] && body.as_reorderable() == Some(BinaryOp::Maximum))
    };
    maximum() == Some(true)
}
