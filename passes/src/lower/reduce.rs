//! A large reduction with few results goes in two steps, so that threads can share the first.

use hlolift_frontend::{Body, Dims, Op, Term, Terms, pick};

/// The fewest elements worth sharing, and the fewest for each partial result.
const LARGE: usize = 1 << 16;
const PART: usize = 64;

pub fn split<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body) -> Option<Terms<'b>> {
    let (op, mut shape) = (body.as_reorderable()?, x[0].shape());
    let combined: usize = pick(&shape, dimensions).iter().product();
    let outer = dimensions.iter().copied().filter(|&d| shape[d] > 1).min()?;
    let rows: usize = shape[..outer].iter().product();
    let parts = super::divisor_up_to(shape[outer], (combined / PART).min(64).min(x[0].count() / (LARGE / 16)));
    if x[0].count() < LARGE || rows >= 4 || parts < 2 {
        return None;
    }
    shape[outer] /= parts;
    shape.insert(outer, parts);
    let inner: Dims = dimensions.iter().map(|&d| if d >= outer { d + 1 } else { d }).collect();
    let identity = x[0].builder.scalar_bits(x[0].element(), op.identity(x[0].element())?);
    let position = outer - dimensions.iter().filter(|&&d| d < outer).count();
    let partial =
        x[0].builder.apply(Op::Reduce { dimensions: inner, body: body.clone() }, &[x[0].reshape(&shape), identity]);
    Some(x[0].builder.push(Op::Reduce { dimensions: [position][..].into(), body: body.clone() }, &[partial, x[1]]))
}
