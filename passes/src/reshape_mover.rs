//! `reshape-mover` sinks transposes and reshapes towards the results, until they cancel or something absorbs them.
//!
//! `tanh(transpose(a) * transpose(b))` becomes `transpose(tanh(a * b))`. A reshape sinks through elementwise
//! operations; a transpose also through padding, slicing, joining, pooling and reductions. Neither sinks where that
//! would take more of them than it saves.

use hlolift_frontend::{Body, Builder, Dims, Op, Term, Terms, inverse, other_dims, pick};

use crate::rewrite::{one, rewrite};

pub fn move_reshapes(root: &Body) -> Body {
    rewrite(root, |builder, instruction, x| match &instruction.op {
        Op::Transpose(permutation) => one(transposed(x[0], permutation)),
        Op::Reshape(shape) => one(under_reshape(x[0]).unwrap_or(x[0]).reshape(shape)),
        op => sink_transpose(builder, op, x).or_else(|| sink_reshape(builder, op, x)),
    })
}

fn under_reshape(term: Term<'_>) -> Option<Term<'_>> {
    term.producer().filter(|(op, _)| matches!(op, Op::Reshape(_))).map(|(_, x)| x[0])
}

fn permutation_of(term: Term<'_>) -> Option<Dims> {
    if let (Op::Transpose(permutation), _) = term.producer()? { Some(permutation) } else { None }
}

/// A transpose, merged into what defines its operand if that can take it.
pub fn transposed<'b>(term: Term<'b>, permutation: &[usize]) -> Term<'b> {
    let (shape, places) = (pick(&term.shape(), permutation), inverse(permutation));
    match term.producer() {
        _ if permutation.is_sorted() => term,
        Some((Op::Transpose(first), x)) => x[0].transpose(&pick(&first, permutation)),
        Some((Op::Broadcast { dimensions, .. }, x)) => x[0].broadcast(&shape, &pick(&places, &dimensions)),
        Some((Op::Iota { ty, dimension }, _)) => term.builder.iota(ty.element, &shape, places[dimension]),
        _ => term.transpose(permutation),
    }
}

pub fn sink_transpose<'b>(builder: &'b Builder, op: &Op, x: &[Term<'b>]) -> Option<Terms<'b>> {
    let arrays = || x.iter().copied().filter(|term| term.rank() > 0);
    let permutation = arrays().find_map(permutation_of)?;
    let is_free =
        |term: &Term| matches!(term.producer(), Some((Op::Broadcast { .. } | Op::Iota { .. } | Op::Constant(_), _)));
    let (alike, unlike): (Vec<_>, Vec<_>) =
        arrays().filter(|term| !is_free(term)).partition(|&term| permutation_of(term).as_ref() == Some(&permutation));
    let is_dynamic = matches!(op, Op::DynamicSlice(_) | Op::DynamicUpdateSlice);
    if is_dynamic || unlike.len() > alike.len() { None } else { in_order(builder, op, x, &permutation) }
}

/// An operation on what its operands are this transpose of, and then a transpose of each result.
pub fn in_order<'b>(builder: &'b Builder, op: &Op, x: &[Term<'b>], permutation: &[usize]) -> Option<Terms<'b>> {
    let (places, mut x) = (inverse(permutation), Terms::from(x));
    fn moved<T: Copy>(entries: &[T], places: &[usize]) -> Vec<T> {
        places.iter().map(|&d| entries[d]).collect()
    }
    let (mut op, mut after) = (op.clone(), Dims::from(permutation));
    match &mut op {
        Op::Pad(pads) => *pads = moved(pads, &places),
        Op::Slice(slices) => *slices = moved(slices, &places),
        Op::DynamicSlice(sizes) => {
            *sizes = pick(sizes, &places);
            let starts = moved(&x[1..], &places);
            x[1..].copy_from_slice(&starts);
        }
        Op::DynamicUpdateSlice => {
            let starts = moved(&x[2..], &places);
            x[2..].copy_from_slice(&starts);
        }
        Op::Reverse(dimensions) => *dimensions = pick(permutation, dimensions),
        Op::Concatenate(dimension) => *dimension = permutation[*dimension],
        // The order within a window changes, which only some reducers allow.
        Op::ReduceWindow { window, body } if body.as_reorderable().is_some() => *window = moved(window, &places),
        Op::SelectAndScatter { window, .. } if is_order_kept(permutation, |d| window[d].sliding.size > 1) => {
            *window = moved(window, &places);
        }
        Op::Reduce { dimensions, body }
            if body.as_reorderable().is_some() || is_order_kept(permutation, |d| dimensions.contains(&d)) =>
        {
            let kept = pick(permutation, &other_dims(permutation.len(), dimensions));
            after = kept.iter().map(|d| kept.iter().filter(|other| *other < d).count()).collect();
            *dimensions = pick(permutation, dimensions);
            dimensions.sort_unstable();
        }
        Op::Bitcast(element) if element.bits() == x[0].element().bits() => {}
        op if op.is_elementwise() => {}
        _ => return None,
    }
    let operands: Terms =
        x.iter().map(|&term| if term.rank() > 0 { transposed(term, &places) } else { term }).collect();
    Some(builder.push(op, &operands).iter().map(|result| result.transpose(&after)).collect())
}

/// Whether a permutation leaves the chosen dimensions in their order.
fn is_order_kept(permutation: &[usize], is_chosen: impl Fn(usize) -> bool) -> bool {
    (0..permutation.len()).filter(|&d| is_chosen(d)).map(|d| permutation[d]).is_sorted()
}

fn sink_reshape<'b>(builder: &'b Builder, op: &Op, x: &[Term<'b>]) -> Option<Terms<'b>> {
    let shape = x.iter().copied().find_map(under_reshape).filter(|_| op.is_elementwise())?.shape();
    let before = |&term: &Term<'b>| match term.producer()? {
        (Op::Reshape(_), x) if x[0].shape() == shape => Some(x[0]),
        (Op::Broadcast { .. }, x) if x[0].rank() == 0 => Some(x[0].splat(&shape)),
        _ => None,
    };
    let operands: Terms = x.iter().map(before).collect::<Option<_>>()?;
    one(builder.apply(op.clone(), &operands).reshape(&x[0].shape()))
}
