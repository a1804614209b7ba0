//! A scatter of one window is a dynamic update, which fuses and can live in registers.
//!
//! `scatter(x, i, u, add)` becomes `dynamic-update-slice(x, select(fits(i), old + u, old), i)`.

use hlolift_frontend::{Body, Dims, ElementType, IndexingDims, Term, Terms};

use crate::pointwise::is_elementwise;

pub fn as_update<'b>(x: &[Term<'b>], dims: &IndexingDims, body: &Body) -> Option<Terms<'b>> {
    let (builder, count) = (x[0].builder, x.len() / 2);
    let (inputs, indices, updates) = (&x[..count], x[count], &x[count + 1..]);
    let (whole, components) = (inputs[0].shape(), dims.index_map.len());
    let mut sizes: Dims = smallvec::smallvec![1; whole.len()];
    for (&from, to) in dims.window.iter().zip(dims.operand_window(whole.len())) {
        sizes[to] = updates[0].shape()[from];
    }
    let last_start = |d: usize| (whole[d] - sizes[d]) as i64;
    let known =
        |i: usize| indices.splat_literal().map_or_else(|| indices.literal()?.integer(i), |splat| splat.integer(0));
    let is_inside =
        |i: usize| known(i).is_some_and(|start| (0..=last_start(dims.index_map[i]).into()).contains(&start));
    if updates[0].count() != sizes.iter().product() || !is_elementwise(body) {
        return None;
    }

    let mut starts = vec![builder.scalar(ElementType::S64, 0.0); whole.len()];
    let mut inside = None;
    for (i, &d) in dims.index_map.iter().enumerate() {
        if let Some(start) = known(i).filter(|_| is_inside(i)) {
            starts[d] = builder.scalar_bits(ElementType::S64, start as u64);
        } else {
            starts[d] =
                indices.reshape(&[components]).slice_along(0, i..i + 1, 1).reshape(&[]).convert(ElementType::S64);
            let fits = starts[d].bitcast(ElementType::U64).le(last_start(d));
            inside = Some(inside.map_or(fits, |others| fits & others));
        }
    }
    let old: Terms = inputs.iter().map(|input| input.dynamic_slice(&starts, &sizes)).collect();
    let arguments: Terms = old.iter().copied().chain(updates.iter().map(|update| update.reshape(&sizes))).collect();
    let new = body.map(&arguments);
    let guarded = |i: usize| inside.map_or(new[i], |inside| inside.select(new[i], old[i]));
    Some((0..count).map(|i| inputs[i].dynamic_update_slice(guarded(i), &starts)).collect())
}
