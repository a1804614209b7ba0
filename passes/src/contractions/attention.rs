//! `(e / sum(e)) v` becomes `(c e) v / sum(c e)` for the exponentials `e` of a softmax: a division for each result, not
//! for each score. A row of NaNs, as a wholly masked one may be, gives NaN either way.
//!
//! Each `e` is at most 1, and `c` is the largest power of two with `c n <= 1`, for rows of length `n`. So the weights
//! `c e` add up to at most 1, as the probabilities do, and their product with `v` overflows only where theirs would.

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

/// The array, the initial value and the operation, if `term` is a reduction along these dimensions that is spread along
/// them again.
fn row_reduction<'b>(term: Term<'b>, along: &[usize]) -> Option<(Term<'b>, Term<'b>, BinaryOp)> {
    let (mut reduced, places) = spread_from(term)?;
    if let (Op::Binary(BinaryOp::Maximum), pair) = reduced.producer()? {
        reduced = pair[1 - pair.iter().position(|&x| is_lowest(x))?];
    }
    let (Op::Reduce { dimensions, body }, x) = reduced.producer()? else { return None };
    let is_in_place = other_dims(term.rank(), along).into_iter().filter(|&d| term.shape()[d] > 1).eq(places);
    (is_in_place && dimensions[..] == *along).then_some((x[0], x[1], body.as_reorderable()?))
}

/// Whether it is a constant below every ordinary score.
fn is_lowest(term: Term<'_>) -> bool {
    term.splat_literal().and_then(|literal| literal.float(0)).is_some_and(|value| value <= f32::MIN.into())
}

/// Whether they are the exponentials of `s - max(s)`, so that the largest of each row is 1.
fn are_shifted_exponentials(term: Term<'_>, along: &[usize]) -> bool {
    let Some((Op::Unary(UnaryOp::Exp), x)) = term.producer() else { return false };
    let Some((Op::Binary(BinaryOp::Subtract), x)) = x[0].producer() else { return false };
    matches!(row_reduction(x[1], along), Some((s, initial, BinaryOp::Maximum)) if s == x[0] && is_lowest(initial))
}

/// `side` is the operand that may be a softmax.
pub fn divide_last<'b>(x: &[Term<'b>], dims: &DotDims, side: usize) -> Option<Term<'b>> {
    let (Op::Binary(BinaryOp::Divide), quotient) = x[side].producer()? else { return None };
    let own = [&dims.lhs, &dims.rhs][side];
    let (exponentials, initial, BinaryOp::Add) = row_reduction(quotient[1], &own.contracting)? else { return None };
    let is_softmax = exponentials == quotient[0] && initial.splat_literal()?.float(0) == Some(0.0);
    if !is_softmax || !exponentials.element().is_core() || !are_shifted_exponentials(exponentials, &own.contracting) {
        return None;
    }
    let length: usize = pick(&exponentials.shape(), &own.contracting).iter().product();
    let scores = exponentials * (1.0 / length.next_power_of_two() as f64);
    let (sums, kept) = (scores.reduce(BinaryOp::Add, &own.contracting), other_dims(scores.rank(), &own.contracting));
    let operands = if side == 0 { [scores, x[1]] } else { [x[0], scores] };
    let product = operands[0].dot(dims.lhs.clone(), operands[1], dims.rhs.clone());
    let (free, skipped) = (own.free(scores.rank()), if side == 0 { 0 } else { dims.lhs.free(x[0].rank()).len() });
    let place = |d: &usize| {
        let in_free = || own.batch.len() + skipped + free.iter().position(|f| f == d).expect("it is not contracted");
        own.batch.iter().position(|b| b == d).unwrap_or_else(in_free)
    };
    Some(product / sums.broadcast(&product.shape(), &kept.iter().map(place).collect::<Dims>()))
}
