//! Many very short rows are sorted by a formula, with a row in each lane. It exchanges only neighbours, so it is stable.

use hlolift_frontend::Term;

/// A longer row takes too long to compile.
const LONGEST: usize = 12;
/// Fewer rows leave lanes idle, which counting would fill.
const FEWEST: usize = 16;

pub fn suits(x: Term<'_>, dimension: usize) -> bool {
    let length = x.shape()[dimension];
    length <= LONGEST && x.count() >= FEWEST * length
}

/// The first `kept` along a dimension, in the rising order of integer keys.
pub fn sorted<'b>(x: Term<'b>, keys: Term<'b>, dimension: usize, kept: usize) -> Term<'b> {
    let length = x.shape()[dimension];
    let [mut elements, mut keys] =
        [x, keys].map(|x| (0..length).map(|i| x.slice_along(dimension, i..i + 1, 1)).collect::<Vec<_>>());
    for (i, j) in (0..kept).flat_map(|done| (done + 1..length).rev().map(|j| (j - 1, j))) {
        let swaps = keys[j].lt(keys[i]);
        (keys[i], keys[j]) = (keys[i].min(keys[j]), keys[i].max(keys[j]));
        (elements[i], elements[j]) = (swaps.select(elements[j], elements[i]), swaps.select(elements[i], elements[j]));
    }
    x.builder.concatenate(&elements[..kept], dimension)
}
