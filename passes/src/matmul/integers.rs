//! A dot of narrow integers, laid out for the instructions that multiply several neighbouring terms and add them up in
//! one lane: the sum gets a last dimension of that many, the `k_group`, which is contiguous in both operands.

use std::sync::Arc;

use hlolift_frontend::ElementType::{self, S8, S16, S32, U8};
use hlolift_frontend::{BinaryOp, Dims, DotSide, Format, Matmul, Op, RegisterTile, Term};

use super::factor::Factor;
use super::packing::{panels, stored};
use crate::machine::Machine;
use crate::shapes::{cut, rounded_up};

/// Fewer rows do not pay for packing an operand that is not constant.
pub const FEWEST_ROWS: usize = 16;
const SHORTEST_RUN: usize = 8;

/// The type that the left operand takes, if operands of these types are better summed in groups. `run` is the size of
/// the last contracting dimension.
pub fn left_type(machine: Machine, types: [ElementType; 2], run: usize, columns: usize) -> Option<ElementType> {
    let are_narrow = types.iter().all(|element| matches!(element, S8 | U8 | S16));
    let suits = are_narrow && machine.dot_pairs() && run >= SHORTEST_RUN && 2 * columns >= machine.lanes(S32);
    suits.then(|| if machine.dot_bytes() && !types.contains(&S16) { types[0] } else { S16 })
}

/// The product as `[batch..., rows..., columns]`.
pub fn grouped<'b>(lhs: &Factor<'b>, rhs: &Factor<'b>, left_type: ElementType, tile: RegisterTile) -> Term<'b> {
    let (batch, free, summed) = (lhs.batch.len(), lhs.free.len(), lhs.contracting.len());
    let (k_group, column) = (4 / left_type.bytes(), batch + summed);
    let (a, b) = (lhs.stored.transpose(&lhs.free_first()), rhs.as_columns());
    let last = a.rank() - 1;
    let (run, columns) = (a.shape()[last], b.shape()[column]);

    // Of four bytes, one side must be signed and the other not. If they are alike, one is moved by 128.
    let are_alike = k_group == 4 && a.element() == b.element();
    let moves_left = are_alike && lhs.is_constant();
    let right = if are_alike && !moves_left { with_other_sign(b) } else { b };
    // Windows of whole groups are read where they lie.
    let lie_in_groups = lhs.has_contiguous_features() && run.is_multiple_of(k_group);
    let rows = match lie_in_groups.then(|| lhs.with_image_as(left_type)).flatten() {
        Some(windows) => windows.stored.transpose(&lhs.free_first()),
        None => stored(rounded_up(if moves_left { with_other_sign(a) } else { a.convert(left_type) }, last, k_group)),
    };
    let left = cut(rows, last, run.div_ceil(k_group));
    let right = cut(rounded_up(right, column - 1, k_group), column - 1, run.div_ceil(k_group));
    let group_last: Dims = (0..column).chain([column + 1, column]).collect();
    let right = panels(right.transpose(&group_last), batch, column, tile.nr);
    let side = DotSide { batch: (0..batch).collect(), contracting: (batch + free..left.rank()).collect() };
    let matmul = Matmul { lhs: side, rhs: Format::Panels { columns, k_group }, element: S32, tile, split_k: 1 };
    let product = left.builder.apply(Op::Matmul(Arc::new(matmul)), &[left, right]);
    if !are_alike {
        return product;
    }
    let (other, first, kept): (_, _, Dims) = match moves_left {
        true => (b, batch, (0..batch).chain([batch + free]).collect()),
        false => (rows, batch + free, (0..batch + free).collect()),
    };
    let sums: Dims = (first..first + summed).collect();
    let moved_by = if a.element() == S8 { 128 } else { -128 };
    product - (other.convert(S32).reduce(BinaryOp::Add, &sums) * moved_by).broadcast(&product.shape(), &kept)
}

/// `x + 128` as u8, or `x - 128` as s8.
fn with_other_sign(x: Term<'_>) -> Term<'_> {
    (x.bitcast(U8) ^ 0x80).bitcast(if x.element() == S8 { U8 } else { S8 })
}
