//! An array of short rows, such as points in space, that a broadcast reads many times is first stored by columns, so
//! that vectors can run down them.

use hlolift_frontend::{Dims, Op, Term, inverse};

const LONGEST_ROW: usize = 4;
const FEWEST_ROWS: usize = 32;
const FEWEST_READS: usize = 16;

pub fn broadcast_by_columns<'b>(x: Term<'b>, shape: &[usize], dimensions: &[usize]) -> Option<Term<'b>> {
    let minor = x.shape().iter().rposition(|&size| size > 1)?;
    let (length, reads) = (x.shape()[minor], shape.iter().product::<usize>() / x.count().max(1));
    // Only if the short dimension is the broadcast's own minor one: otherwise vectors run along that.
    let is_minor = shape[dimensions[minor] + 1..].iter().all(|&size| size == 1);
    if length > LONGEST_ROW || x.count() < FEWEST_ROWS * length || reads < FEWEST_READS || !is_minor {
        return None;
    }
    let order: Dims = [minor].into_iter().chain((0..x.rank()).filter(|&d| d != minor)).collect();
    Some(x.builder.apply(Op::Barrier, &[x.transpose(&order)]).transpose(&inverse(&order)).broadcast(shape, dimensions))
}
