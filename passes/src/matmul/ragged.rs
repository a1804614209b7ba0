//! A ragged dot, in which each row meets the weights of its own group alone.
//!
//! It arrives as a dot over the groups too, of rows that are selected for their group and are else zero. Each task takes a
//! tile of rows, and loops over the groups that have one there.

use std::sync::Arc;

use hlolift_frontend::ElementType::{Pred, S32};
use hlolift_frontend::{
    ArrayType, BinaryOp, DotDims, DotSide, ElementType, Format, Matmul, Op, PadDim, Term, Terms, other_dims, pick,
};

use super::constants::weights_under;
use super::packing::{PackedWeights, Packing, stored};
use super::product::Product;
use crate::formula::Formula;
use crate::grid::{Grid, Passed};
use crate::machine::Machine;
use crate::view::{Layout, View};

/// A smaller matrix for each group does not pay for the loop.
const FEWEST_WEIGHTS: usize = 1024;
/// The columns are shared out until there are this many tasks.
const ENOUGH_TASKS: usize = 16;

struct Ragged<'b> {
    /// `[rows, depth]`, `[rows, groups]` and `[groups, depth, columns]`.
    rows: Term<'b>,
    belongs: Term<'b>,
    weights: Term<'b>,
}

fn find<'b>(x: &[Term<'b>], dims: &DotDims, side: usize) -> Option<Ragged<'b>> {
    let ([own, other], shape) =
        (if side == 0 { [&dims.lhs, &dims.rhs] } else { [&dims.rhs, &dims.lhs] }, x[side].shape());
    (own.contracting.len() > 1 && pick(&shape, &own.batch).iter().all(|&size| size == 1)).then_some(())?;
    let opens = |view: &View| view.layout.is_full() && matches!(view.op(), Some(Op::Convert(_) | Op::Select));
    let formula = Formula::new(x[side], Layout::dense(&shape), &opens);
    let select = formula.unconverted(formula.root());
    let (Op::Select, &[mask, rows, zero]) = formula.parts(select)? else { return None };
    let is_zero = formula.view(zero).number() == Some(0.0) && formula.parts(rows).is_none();
    let (mask, view, free) = (formula.view(mask), formula.view(rows), own.free(shape.len()));
    let mut varying = (0..own.contracting.len()).filter(|&i| mask.layout.varies(own.contracting[i]));
    let group =
        varying.next().filter(|&i| is_zero && varying.next().is_none() && !view.layout.varies(own.contracting[i]))?;
    let (rest, theirs) = (other_dims(own.contracting.len(), &[group]), x[1 - side]);
    let layout = Layout::dense(&theirs.shape());
    let layout =
        layout.grouped(&[&[other.contracting[group]], &pick(&other.contracting, &rest), &other.free(theirs.rank())]);
    (layout.shape()[1] * layout.shape()[2] >= FEWEST_WEIGHTS).then_some(())?;
    let rows = view.layout.grouped(&[&free, &pick(&own.contracting, &rest)]).read(view.array);
    Some(Ragged {
        rows: formula.build(rows.builder, formula.root(), &[(select, rows)]),
        belongs: mask.layout.grouped(&[&free, &[own.contracting[group]]]).read(mask.array),
        weights: layout.read(theirs),
    })
}

/// The dot's result in any shape, if it is ragged.
pub fn by_groups<'b>(
    x: &[Term<'b>],
    dims: &DotDims,
    element: ElementType,
    machine: Machine,
    packed: &PackedWeights,
) -> Option<Term<'b>> {
    let (side, Ragged { rows, belongs, weights }) =
        (0..2).filter(|_| element != Pred).find_map(|side| Some((side, find(x, dims, side)?)))?;
    let (builder, row_count, &[groups, depth, columns]) = (rows.builder, rows.shape()[0], &weights.shape()[..]) else {
        unreachable!("it is grouped")
    };
    let widest = machine.register_tile(element, usize::from(u8::MAX), columns);
    let tile = machine.tile_of_width(element, widest.nr, row_count);
    // Each boundary between groups costs a tile of rows more, and each tile reads its group's weights.
    let height = (row_count / groups / 4).next_multiple_of(tile.mr).clamp(2 * tile.mr, 8 * tile.mr).min(row_count);
    let (panels, most) = (columns.div_ceil(tile.nr), machine.core.l1 / (height * tile.nr * element.bytes()));
    let blocks = panels.div_ceil(most.max(1)).max(ENOUGH_TASKS.div_ceil(row_count.div_ceil(height))).min(panels);
    let width = panels.div_ceil(blocks);

    let narrow = match View::of(weights).array.producer() {
        Some((Op::Convert(to), x)) if to.bytes() > x[0].element().bytes() => View::of(weights).layout.read(x[0]),
        _ => weights,
    };
    let is_packed = weights_under(View::of(narrow).array).literal().is_some();
    let (sizes, extents) = match is_packed {
        true => ([row_count, panels * tile.nr], [height, width * tile.nr]),
        false => ([row_count, columns], [height, columns.min(width * tile.nr)]),
    };
    let grid = Grid { sizes: sizes[..].into(), extents: extents[..].into() };
    let weights =
        if is_packed { packed.pack(narrow, Packing { batch: 1, nr: tile.nr, encoding: None }) } else { narrow };

    // For each tile of rows and each group, the next group that has a row there.
    let belongs = stored(belongs);
    let is_present =
        Grid { sizes: belongs.shape(), extents: [height, 1][..].into() }.tiles(belongs).reduce(BinaryOp::Or, &[1, 3]);
    let own = is_present.select(builder.iota(S32, &is_present.shape(), 1), groups as i64);
    let own = own.pad_along(1, groups as i64, PadDim { high: 1, ..PadDim::default() });
    let next = builder.apply(Op::Cumulative { op: BinaryOp::Minimum, dimension: 1, reverse: true }, &[own]);

    let mut operands = Terms::from_slice(&[stored(rows.convert(element)), belongs, next]);
    let weights = Passed::new(weights, &mut operands);
    let result = grid.for_each(&operands, |numbers, x| {
        fn from<'c>(next: Term<'c>, tile: Term<'c>, group: Term<'c>) -> Term<'c> {
            next.dynamic_slice(&[tile, group], &[1, 1]).reshape(&[])
        }
        let (builder, fixed) = (x[0].builder, [x, numbers].concat());
        let state = [from(x[2], numbers[0], numbers[0].like(0)), builder.zeros(&ArrayType::new(element, &extents))];
        let last = builder.repeat(
            &fixed,
            &state,
            |_, state| state[0].lt(groups as i64),
            |fixed, state| {
                let (&[rows, belongs, next, .., band, block], &[group, sums]) = (fixed, state) else {
                    unreachable!("as passed")
                };
                let (weights, zero, first) = (weights.view(fixed), group.like(0), band * height as i64);
                let rows = rows.dynamic_slice(&[first, zero], &[height, depth]);
                let product = if is_packed {
                    let shape = [1, width, depth, tile.nr];
                    let panels =
                        weights.dynamic_slice(&[group, block * width as i64, zero, zero], &shape).reshape(&shape[1..]);
                    let rhs = Format::Panels { columns: extents[1], k_group: 1 };
                    let matmul = Matmul { lhs: DotSide::new(&[], &[1]), rhs, element, tile, split_k: 1 };
                    rows.builder.apply(Op::Matmul(Arc::new(matmul)), &[rows, panels])
                } else {
                    let matrix =
                        weights.dynamic_slice(&[group, zero, block * extents[1] as i64], &[1, depth, extents[1]]);
                    let dims = DotDims { lhs: DotSide::new(&[], &[1]), rhs: DotSide::new(&[], &[0]) };
                    Product::new([rows, matrix.reshape(&[depth, extents[1]]).convert(element)], &dims, machine, packed)
                        .in_place()
                };
                let belongs = belongs.dynamic_slice(&[first, group], &[height, 1]).broadcast(&extents, &[0, 1]);
                vec![from(next, band, group + 1), belongs.select(sums + product, sums)]
            },
        );
        last[1]
    });
    let result = result.slice_along(1, 0..columns, 1);
    Some(if side == 0 { result } else { result.transpose(&[1, 0]) })
}
