//! Reductions that go in two steps: a large one with few results, so that threads can share the first; and one over
//! outer dimensions and a short last one, as in group norm, so that the first has whole vectors.

use hlolift_frontend::{Body, Dims, Op, Term, Terms, pick};

use super::{cut, past};

/// The fewest elements worth sharing, and the fewest for each partial result.
const LARGE: usize = 1 << 16;
const PART: usize = 64;

const LONGEST_SHORT: usize = 16;

pub fn split<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body) -> Option<Terms<'b>> {
    outer_first(x, dimensions, body).or_else(|| in_parts(x, dimensions, body))
}

fn outer_first<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body) -> Option<Terms<'b>> {
    let (op, builder, shape) = (body.as_reorderable()?, x[0].builder, x[0].shape());
    let last = shape.len().checked_sub(1).filter(|&last| last >= 2 && shape[last] <= LONGEST_SHORT)?;
    let outer: Dims = dimensions.iter().copied().filter(|&d| d != last).collect();
    let is_apart = dimensions.contains(&last) && !outer.contains(&(last - 1)) && shape[last - 1] > 1;
    if !is_apart || pick(&shape, &outer).iter().product::<usize>() < PART {
        return None;
    }
    let reduce = |dimensions: &[usize]| Op::Reduce { dimensions: dimensions.into(), body: body.clone() };
    let first = [x[0], builder.scalar_bits(x[0].element(), op.identity(x[0].element())?)];
    let partial =
        in_parts(&first, &outer, body).map_or_else(|| builder.apply(reduce(&outer), &first), |parts| parts[0]);
    Some(builder.push(reduce(&[partial.rank() - 1]), &[partial, x[1]]))
}

fn in_parts<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body) -> Option<Terms<'b>> {
    let (op, shape) = (body.as_reorderable()?, x[0].shape());
    let combined: usize = pick(&shape, dimensions).iter().product();
    let outer = dimensions.iter().copied().filter(|&d| shape[d] > 1).min()?;
    let rows: usize = shape[..outer].iter().product();
    let parts = super::divisor_up_to(shape[outer], (combined / PART).min(64).min(x[0].count() / (LARGE / 16)));
    if x[0].count() < LARGE || rows >= 4 || parts < 2 {
        return None;
    }
    let inner = past(dimensions, outer);
    let identity = x[0].builder.scalar_bits(x[0].element(), op.identity(x[0].element())?);
    let position = outer - dimensions.iter().filter(|&&d| d < outer).count();
    let partial =
        x[0].builder.apply(Op::Reduce { dimensions: inner, body: body.clone() }, &[cut(x[0], outer, parts), identity]);
    Some(x[0].builder.push(Op::Reduce { dimensions: [position][..].into(), body: body.clone() }, &[partial, x[1]]))
}
