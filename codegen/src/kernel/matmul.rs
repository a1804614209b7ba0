//! The matmul kernel: the loops over register tiles, and the epilogue, which is applied to each before it is stored.

use hlolift_frontend::{Comparison, FusionKind, Instruction, Op, RegisterTile, Value};
use hlolift_passes::fusion::principal;

use super::elements::Elements;
use super::loops::{count_to, repeat, task_range, when};
use super::map::store_together;
use super::microkernel::{Product, Tile};
use super::stores::Stores;
use crate::emit::{Access, Address, Pack, Word};
use crate::index::{Expr, Index};
use crate::schedule::{MatmulLoops, Stored};

struct Tiles<'t> {
    product: Product<'t>,
    loops: &'t MatmulLoops,
    result: Value,
    /// Room on the stack for one tile's sums.
    spill: Address,
}

/// One panel of one product of the batch.
#[derive(Clone, Copy)]
struct Panel {
    batch: Expr,
    number: Expr,
    columns: usize,
}

pub fn emit(x: &mut Elements, loops: &MatmulLoops, is_shared: bool, stores: &mut Stores) {
    let Some(Instruction { op: Op::Matmul(matmul), operands, results, .. }) =
        principal(&FusionKind::Matmul, x.function)
    else {
        unreachable!("the kernel has its kind's form")
    };
    let MatmulLoops { ref shape, tile, blocks, panels, keeps_panel, .. } = *loops;
    let spill = x.e.stack_slot(tile.mr * tile.nr * matmul.element.bytes()).into();
    let panel_bytes = shape.depth.iter().product::<usize>() * tile.nr * matmul.element.bytes();
    let decoded = loops.decoding.as_ref().map(|_| x.e.stack_slot(panel_bytes).into());
    let product = Product { matmul, shape, operands, decoded };
    let tiles = Tiles { product, loops, result: results[0], spill };

    let batch = shape.batch.iter().product();
    let (order, at_block, at_panel) =
        if keeps_panel { ([batch, panels, blocks], 2, 1) } else { ([batch, blocks, panels], 1, 2) };
    let (tasks, whole_panels) = (batch * blocks * panels, shape.columns / tile.nr);
    let range = task_range(x.e, is_shared, tasks);
    repeat(x, range, tasks, &mut Vec::new(), &mut |x, task, _| {
        let index = x.algebra.index_at(task, &order);
        let (block, panel, bound) = (x.word(index[at_block]), x.word(index[at_panel]), x.e.word(whole_panels as i64));
        let is_whole =
            if whole_panels == panels { x.e.word(1) } else { x.e.compare_words(Comparison::Lt, panel, bound) };
        when(x, is_whole, |x| {
            let panel = Panel { batch: index[0], number: x.bind(panel, whole_panels), columns: tile.nr };
            tiles.block(x, block, panel, stores);
        });
        if whole_panels < panels {
            let is_last = x.e.compare_words(Comparison::Eq, panel, bound);
            let panel = Panel { batch: index[0], number: x.bind(bound, 1), columns: shape.columns % tile.nr };
            when(x, is_last, |x| tiles.block(x, block, panel, stores));
        }
    });
}

impl Tiles<'_> {
    /// The tiles of one block of rows.
    fn block(&self, x: &mut Elements, block: Word, panel: Panel, stores: &mut Stores) {
        let (rows, mr) = (self.loops.shape.rows.iter().product::<usize>(), self.loops.tile.mr);
        if let Some(loops) = &self.loops.decoding {
            let batch = x.algebra.index_at(panel.batch, &self.loops.shape.batch);
            self.product.decode_panel(x, loops, &batch, panel.number);
        }
        let first = x.e.mul_constant(block, self.loops.block as i64);
        let (end, all) = (x.e.add_constant(first, self.loops.block as i64), x.e.word((rows / mr) as i64));
        let end = x.e.min(end, all);
        repeat(x, first..end, rows / mr, &mut Vec::new(), &mut |x, number, _| self.tile(x, number, mr, panel, stores));
        if rows % mr > 0 {
            let (is_last, number) =
                (x.e.compare_words(Comparison::Eq, end, all), x.algebra.constant((rows / mr) as i64));
            when(x, is_last, |x| self.tile(x, number, rows % mr, panel, stores));
        }
    }

    fn tile(&self, x: &mut Elements, number: Expr, rows: usize, panel: Panel, stores: &mut Stores) {
        let MatmulLoops { shape, tile: whole, microkernels, .. } = self.loops;
        let size = RegisterTile { mr: rows, nr: panel.columns };
        let microkernel = microkernels.iter().find(|each| each.tile == size).expect("each size has a microkernel");
        let (turn, lane) = (x.word(number), x.algebra.lane(size.nr));
        let column = x.algebra.linear(0, [(panel.number, whole.nr as i64), (lane, 1)]);
        let row = |x: &mut Elements, offset: Expr| {
            let row = x.algebra.linear(0, [(number, whole.mr as i64), (offset, 1)]);
            x.algebra.index_at(row, &shape.rows)
        };
        let batch = x.algebra.index_at(panel.batch, &shape.batch);
        let offsets: Index = (0..rows).map(|i| x.algebra.constant(i as i64)).collect();
        let tile = Tile { batch, rows: offsets.into_iter().map(|i| row(x, i)).collect(), panel: panel.number, turn };
        let sums = self.product.sums(x, microkernel, &tile);

        let mut finish = |x: &mut Elements, row: &[Expr], sum: Pack| {
            self.epilogue(x, [&tile.batch[..], row, &[column]].concat().into(), sum, stores);
        };
        if microkernel.unrolls_epilogue {
            return tile.rows.iter().zip(sums).for_each(|(row, sum)| finish(x, row, sum));
        }
        let element = self.product.matmul.element;
        for (i, sum) in sums.iter().enumerate() {
            let sum = x.e.splat(sum, size.nr);
            x.e.store(&sum, self.spill.plus((i * size.nr * element.bytes()) as i64));
        }
        count_to(x, rows, &mut |x, i| {
            let (offset, row) = (x.algebra.linear(0, [(i, size.nr as i64), (lane, 1)]), row(x, i));
            let sum = x.load(self.spill, element, offset, Access::Ordered);
            finish(x, &row, sum);
        });
    }

    /// Follows the sums at an index through the epilogue's reshapes and transposes, and stores the result there.
    fn epilogue(&self, x: &mut Elements, mut index: Index, sums: Pack, stores: &mut Stores) {
        let (function, mut value) = (x.function, self.result);
        for instruction in function.instructions() {
            if instruction.operands.contains(&value) {
                let (from, to) = (&function.ty(value).shape, &function.ty(instruction.result()).shape);
                index = match &instruction.op {
                    Op::Transpose(permutation) => permutation.iter().map(|&d| index[d]).collect(),
                    _ => x.algebra.reshaped(&index, from, to),
                };
                value = instruction.result();
            }
        }
        let position = x.algebra.position(&index, &function.ty(value).shape);
        x.scoped(|x| {
            x.remember(self.result, &[], sums);
            store_together(x, &Stored::all(&FusionKind::Matmul, function), position, stores);
        });
        stores.flush(x.e);
    }
}
