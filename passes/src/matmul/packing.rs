//! Packing: a matrix is cut into panels as wide as the register tile, each of which is then contiguous.

use hlolift_frontend::{Dims, Op, Term};

use crate::shapes::{cut, rounded_up};

/// Has an array computed into memory, in its own order.
pub fn stored(x: Term<'_>) -> Term<'_> {
    x.builder.apply(Op::Barrier, &[x])
}

/// `[batch..., depth..., columns, rest...]` stored as `[batch..., panel, depth..., nr, rest...]`. `batch` is a rank, and
/// `column` a dimension.
pub fn panels(x: Term<'_>, batch: usize, column: usize, nr: usize) -> Term<'_> {
    let order: Dims = (0..batch).chain([column]).chain(batch..column).chain(column + 1..=x.rank()).collect();
    stored(cut(rounded_up(x, column, nr), column, x.shape()[column].div_ceil(nr)).transpose(&order))
}
