//! A dot of narrow integers, laid out for the instructions that multiply several neighbouring terms and add them up in
//! one lane: the sum gets a last dimension of that many, the `k_group`, which is contiguous in both operands.

use std::sync::Arc;

use hlolift_frontend::ElementType::{self, S8, S16, S32, U8};
use hlolift_frontend::{BinaryOp, Dims, DotSide, Format, Matmul, Op, RegisterTile, Term};

use super::factor::Factor;
use super::packing::{panels, stored};
use crate::machine::{DotBytes, Machine};
use crate::shapes::{cut, rounded_up};

/// Fewer rows do not pay for packing an operand that is not constant.
pub const FEWEST_ROWS: usize = 16;
const SHORTEST_RUN: usize = 8;

/// The types that the operands take, if those of these types are better summed in groups. `run` is the size of the last
/// contracting dimension.
pub fn operand_types(machine: Machine, factors: [&Factor; 2], run: usize, columns: usize) -> Option<[ElementType; 2]> {
    let types = factors.map(|factor| factor.stored.element());
    let are_narrow = types.iter().all(|element| matches!(element, S8 | U8 | S16));
    (are_narrow && run >= SHORTEST_RUN && 2 * columns >= machine.lanes(S32)).then_some(())?;
    match (machine.dot_bytes().filter(|_| !types.contains(&S16)), types) {
        (None, [_, right]) => machine.dot_pairs().then_some([S16, right]),
        (Some(DotBytes::Signed), _) => Some([S8, S8]),
        // One side must change its sign if they are alike, which costs a constant nothing.
        (Some(DotBytes::UnsignedBySigned), [_, right]) if factors[0].is_constant() => Some([other_sign(right), right]),
        (Some(DotBytes::UnsignedBySigned), [left, _]) => Some([left, other_sign(left)]),
    }
}

/// The product as `[batch..., rows..., columns]`.
pub fn grouped<'b>(lhs: &Factor<'b>, rhs: &Factor<'b>, types: [ElementType; 2], tile: RegisterTile) -> Term<'b> {
    let (batch, free, summed) = (lhs.batch.len(), lhs.free.len(), lhs.contracting.len());
    let ([left_type, right_type], column) = (types, batch + summed);
    let (a, b) = (lhs.stored.transpose(&lhs.free_first()), rhs.as_columns());
    let (last, k_group) = (a.rank() - 1, 4 / left_type.bytes());
    let (run, columns) = (a.shape()[last], b.shape()[column]);

    let ((moved, left_offset), (right, right_offset)) = (moved_into(a, left_type), moved_into(b, right_type));
    // Windows of whole groups are read where they lie.
    let lie_in_groups = left_offset == 0 && lhs.has_contiguous_features() && run.is_multiple_of(k_group);
    let rows = match lie_in_groups.then(|| lhs.with_image_as(left_type)).flatten() {
        Some(windows) => windows.stored.transpose(&lhs.free_first()),
        None => stored(rounded_up(moved, last, k_group)),
    };
    let left = cut(rows, last, run.div_ceil(k_group));
    let right = cut(rounded_up(right, column - 1, k_group), column - 1, run.div_ceil(k_group));
    let group_last: Dims = (0..column).chain([column + 1, column]).collect();
    let right = panels(right.transpose(&group_last), batch, column, tile.nr);
    let side = DotSide { batch: (0..batch).collect(), contracting: (batch + free..left.rank()).collect() };
    let matmul = Matmul { lhs: side, rhs: Format::Panels { columns, k_group }, element: S32, tile, split_k: 1 };
    let product = left.builder.apply(Op::Matmul(Arc::new(matmul)), &[left, right]);

    // With a = a' + p and b = b' + q, the sum of a b is that of a' b', plus p times that of b, plus q times that of a'.
    let corrections: [(i64, Term, usize, Dims); 2] = [
        (left_offset, b, batch, (0..batch).chain([batch + free]).collect()),
        (right_offset, rows, batch + free, (0..batch + free).collect()),
    ];
    corrections.into_iter().filter(|(offset, ..)| *offset != 0).fold(
        product,
        |product, (offset, other, first, kept)| {
            let sums: Dims = (first..first + summed).collect();
            product + (other.convert(S32).reduce(BinaryOp::Add, &sums) * offset).broadcast(&product.shape(), &kept)
        },
    )
}

fn other_sign(byte: ElementType) -> ElementType {
    if byte == S8 { U8 } else { S8 }
}

/// The integers in another type, and what was taken from each to fit them there.
fn moved_into(x: Term<'_>, element: ElementType) -> (Term<'_>, i64) {
    match (x.element(), element) {
        (U8, S8) => ((x ^ 0x80).bitcast(S8), 128),
        (S8, U8) => (x.bitcast(U8) ^ 0x80, -128),
        _ => (x.convert(element), 0),
    }
}
