//! An update of most of an array at a constant place, such as a grid's interior, becomes a concatenation. One kernel
//! then writes all of it, where an update in place would have to wait for its last read of the old values.

use hlolift_frontend::{Dims, Term};

use crate::cost::is_small;

pub fn as_concatenation<'b>(x: &[Term<'b>]) -> Option<Term<'b>> {
    let (whole, part) = (x[0].shape(), x[1].shape());
    if is_small(x[0].count()) || x[1].count() < x[0].count() / 4 * 3 {
        return None;
    }
    let start = |d: usize| Some(x[2 + d].literal()?.integer(0)?.clamp(0, (whole[d] - part[d]) as i128) as usize);
    let starts: Dims = (0..whole.len()).map(start).collect::<Option<_>>()?;
    Some(framed(x[0], x[1], &starts, 0))
}

/// `frame` with `part` in it, where the two are as long as each other along the dimensions before `d`.
fn framed<'b>(frame: Term<'b>, part: Term<'b>, starts: &[usize], d: usize) -> Term<'b> {
    let Some(&start) = starts.get(d) else { return part };
    let end = start + part.shape()[d];
    let [before, middle, after] =
        [0..start, start..end, end..frame.shape()[d]].map(|range| frame.slice_along(d, range, 1));
    let parts: Vec<Term> =
        [before, framed(middle, part, starts, d + 1), after].into_iter().filter(|x| x.count() > 0).collect();
    if let [only] = parts[..] { only } else { frame.builder.concatenate(&parts, d) }
}
