//! `reduction-splitter` does a reduction in two steps: `reduce(x[640, n])` becomes `reduce(reduce(x[40, 16, n]))`.
//!
//! It splits a large one with few results, so that threads can share the first step; one down the columns of a large
//! array, so that it streams from memory; and one over outer dimensions and a short last one, as in group norm, so that
//! the first step has whole vectors.

use hlolift_frontend::{Body, Dims, Op, Term, Terms, other_dims, pick};

use crate::machine::Core;
use crate::rewrite::rewrite_control;
use crate::shapes::{cut, divisor_up_to, past};

/// The fewest elements worth sharing, and the fewest for each partial result.
const LARGE: usize = 1 << 16;
const PART: usize = 64;

const LONGEST_SHORT: usize = 16;

/// How many values are searched for the array that a reduction reads.
const MOST_SEARCHED: usize = 32;

pub fn split_reductions(root: &Body, core: &Core) -> Body {
    rewrite_control(root, |_, instruction, x| match &instruction.op {
        Op::Reduce { dimensions, body } if x[0].count() > 0 => {
            outer_first(x, dimensions, body, core).or_else(|| in_parts(x, dimensions, body, core))
        }
        _ => None,
    })
}

fn outer_first<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body, core: &Core) -> Option<Terms<'b>> {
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
        in_parts(&first, &outer, body, core).map_or_else(|| builder.apply(reduce(&outer), &first), |parts| parts[0]);
    Some(builder.push(reduce(&[partial.rank() - 1]), &[partial, x[1]]))
}

fn in_parts<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body, core: &Core) -> Option<Terms<'b>> {
    if let Some(banded) = in_bands(x, dimensions, body, core) {
        return Some(banded);
    }
    let shape = x[0].shape();
    let combined: usize = pick(&shape, dimensions).iter().product();
    let outer = dimensions.iter().copied().filter(|&d| shape[d] > 1).min()?;
    let rows: usize = shape[..outer].iter().product();
    let parts = divisor_up_to(shape[outer], (combined / PART).min(64).min(x[0].count() / (LARGE / 16)));
    if x[0].count() < LARGE || rows >= 4 {
        return None;
    }
    in_two_steps(x, dimensions, body, (outer, parts))
}

/// Reduces a few long rows at a time, as many as stream in side by side.
fn in_bands<'b>(x: &[Term<'b>], dimensions: &[usize], body: &Body, core: &Core) -> Option<Terms<'b>> {
    let shape = x[0].shape();
    let long: Dims = dimensions.iter().copied().filter(|&d| shape[d] > 1).collect();
    let (&[rows], Some(_)) = (&long[..], body.as_reorderable()) else { return None };
    step_bytes(x[0], rows).filter(|&step| core.is_own_stream(step) && core.overflows_l2(step * shape[rows]))?;
    let parts = Some(divisor_up_to(shape[rows], shape[rows] / core.streams())).filter(|&parts| parts > 2)?;
    let order = [dimensions, &other_dims(shape.len(), dimensions)].concat();
    let (first, outer): (Dims, _) = ((0..dimensions.len()).collect(), order.iter().position(|&d| d == rows)?);
    in_two_steps(&[x[0].transpose(&order), x[1]], &first, body, (outer, parts))
}

/// How far apart the elements along a dimension lie in a stored array of the same size that `x` is computed from.
fn step_bytes(x: Term<'_>, dimension: usize) -> Option<usize> {
    let mut pending = vec![(x, dimension)];
    for _ in 0..MOST_SEARCHED {
        let (term, d) = pending.pop()?;
        match term.producer() {
            _ if term.count() < x.count() => {}
            Some((Op::Transpose(permutation), from)) => pending.push((from[0], permutation[d])),
            Some((Op::Broadcast { dimensions, .. }, from)) => {
                pending.extend(dimensions.iter().position(|&to| to == d).map(|d| (from[0], d)))
            }
            Some((op, from)) if op.is_elementwise() => pending.extend(from.iter().map(|&operand| (operand, d))),
            _ if is_stored(term) => return Some(term.ty().strides()[d] * term.element().bytes()),
            _ => {}
        }
    }
    None
}

/// Fusion may keep any other array, such as the distances of all pairs, out of memory, and a share of it may not fit.
fn is_stored(mut x: Term<'_>) -> bool {
    while let Some((Op::Reshape(_) | Op::Slice(_) | Op::DynamicSlice(_), from)) = x.producer() {
        x = from[0];
    }
    matches!(x.producer(), None | Some((Op::Constant(_), _)))
}

/// Cuts the outermost reduced dimension into parts, and reduces each of them first.
fn in_two_steps<'b>(
    x: &[Term<'b>],
    dimensions: &[usize],
    body: &Body,
    (outer, parts): (usize, usize),
) -> Option<Terms<'b>> {
    let (op, inner) = (body.as_reorderable().filter(|_| parts > 1)?, past(dimensions, outer));
    let identity = x[0].builder.scalar_bits(x[0].element(), op.identity(x[0].element())?);
    let position = outer - dimensions.iter().filter(|&&d| d < outer).count();
    let partial =
        x[0].builder.apply(Op::Reduce { dimensions: inner, body: body.clone() }, &[cut(x[0], outer, parts), identity]);
    Some(x[0].builder.push(Op::Reduce { dimensions: [position][..].into(), body: body.clone() }, &[partial, x[1]]))
}
