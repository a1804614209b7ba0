//! A dot of narrow integers, laid out for the instructions that multiply several neighbours and add them up in one lane.
//!
//! The result is still a plain dot. Its last contracting dimension is one group of terms, which lie side by side in both
//! operands, and that is what the contraction kernel looks for.

use hlolift_frontend::ElementType::{self, S8, S16, S32, U8};
use hlolift_frontend::{BinaryOp, Dims, DotSide, Op, Term};

use super::dot::packed;
use super::factor::Factor;
use super::{cut, rounded_up};
use crate::machine::Machine;

/// Fewer rows do not pay for packing an operand that is not constant.
pub const FEWEST_ROWS: usize = 16;
const SHORTEST_RUN: usize = 8;

/// The type that the left operand takes, if operands of these types are better summed in groups. `run` is the size of
/// the last contracting dimension.
pub fn left_type(machine: Machine, types: [ElementType; 2], run: usize, columns: usize) -> Option<ElementType> {
    let are_narrow = types.iter().all(|element| matches!(element, S8 | U8 | S16));
    let suits = are_narrow && machine.vector_bits > 128 && run >= SHORTEST_RUN && 2 * columns >= machine.lanes(S32);
    suits.then(|| if machine.sums_four_bytes && !types.contains(&S16) { types[0] } else { S16 })
}

/// The product as `[batch..., rows..., columns]`, with the right operand in panels of `width` columns.
pub fn grouped<'b>(lhs: &Factor<'b>, rhs: &Factor<'b>, left_type: ElementType, width: usize) -> Term<'b> {
    let (batch, free, summed) = (lhs.batch.len(), lhs.free.len(), lhs.contracting.len());
    let (group, column) = (4 / left_type.bytes(), batch + summed);
    let (a, b) = (lhs.stored.transpose(&lhs.free_first()), rhs.as_columns());
    let (last, groups) = (a.rank() - 1, a.shape()[a.rank() - 1].div_ceil(group));

    // Of four bytes, one side must be signed and the other not. If they are alike, one is moved by 128.
    let (are_alike, moves_left) = (group == 4 && a.element() == b.element(), lhs.is_constant());
    let (left, right) = match are_alike {
        false => (a.convert(left_type), b),
        true if moves_left => (with_other_sign(a), b),
        true => (a, with_other_sign(b)),
    };
    let mut rows = rounded_up(left, last, group);
    // Windows of whole groups are read where they lie.
    if !(lhs.source().1 && rows.ty() == a.ty()) {
        rows = a.builder.apply(Op::Barrier, &[rows]);
    }
    let left = cut(rows, last, groups);
    let group_last: Dims = (0..column).chain([column + 1, column]).collect();
    let right = cut(rounded_up(right, column - 1, group), column - 1, groups);
    let right = packed(right.transpose(&group_last), batch, column, width);
    let (batches, left_sums): (Dims, Dims) = ((0..batch).collect(), (batch + free..left.rank()).collect());
    let right_sums: Dims = (batch..column).chain([column + 1]).collect();
    let product = left.convert(S32).dot(
        DotSide::new(&batches, &left_sums),
        right.convert(S32),
        DotSide::new(&batches, &right_sums),
    );
    if !are_alike {
        return product;
    }
    let (other, sums, kept): (_, _, Dims) = match moves_left {
        true => (b, &right_sums[..summed], (0..batch).chain([batch + free]).collect()),
        false => (rows, &left_sums[..summed], (0..batch + free).collect()),
    };
    let moved_by = if a.element() == S8 { 128 } else { -128 };
    product - (other.convert(S32).reduce(BinaryOp::Add, sums) * moved_by).broadcast(&product.shape(), &kept)
}

/// `x + 128` as u8, or `x - 128` as s8.
fn with_other_sign(x: Term<'_>) -> Term<'_> {
    (x.bitcast(U8) ^ 0x80).bitcast(if x.element() == S8 { U8 } else { S8 })
}
