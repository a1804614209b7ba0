//! The scatter kernel: one window after another, in place. A window that lies partly outside its target is dropped whole.

use hlolift_frontend::{Body, Comparison, ElementType, FusionKind, IndexingDims, Instruction, Op, Value};
use hlolift_passes::fusion::principal;
use hlolift_passes::machine::LINE;

use super::bodies::apply;
use super::elements::Elements;
use super::loops::{Point, count_to, repeat, task_range, walk, when};
use super::stores::Stores;
use crate::emit::{Access, Address, Cache, Emitter, Pack, Word};
use crate::index::{Algebra, Expr, Index, component, unreduced};
use crate::schedule::{Nest, Run, ScatterLoops};

struct Scatter<'s> {
    loops: &'s ScatterLoops,
    dims: &'s IndexingDims,
    body: &'s Body,
    indices: Value,
    updates: &'s [Value],
}

/// The index among the updates' other dimensions, for a window's place in its run.
type BatchAt<'b> = &'b dyn Fn(&mut Algebra, Expr) -> Index;

/// The row-major position of an index among these sizes, or all ones if it lies outside.
fn join(e: &mut Emitter, components: &[Pack], sizes: &[usize]) -> Pack {
    let (mut position, mut outside) = (e.constant(components[0].element, 0), e.constant(ElementType::Pred, 0));
    for (component, &size) in components.iter().zip(sizes) {
        position = e.formula([&position, component], |[position, x]| position * size as i64 + x);
        outside = e.formula([&outside, component], |[outside, x]| outside | x.lt(0) | x.gt(size as i64 - 1));
    }
    e.formula([&position, &outside], |[position, outside]| position.unless(outside, -1))
}

pub fn emit(x: &mut Elements, loops: &ScatterLoops, is_shared: bool, stores: &mut Stores) {
    let Some(Instruction { op: Op::Scatter { dims, body }, operands, results, .. }) =
        principal(&FusionKind::Scatter, x.function)
    else {
        unreachable!("the kernel has its kind's form")
    };
    let scatter =
        Scatter { loops, dims, body, indices: operands[results.len()], updates: &operands[results.len() + 1..] };
    let ScatterLoops { ref shape, groups_in_a_task, row, .. } = *loops;
    let [groups, turns] = [&shape.groups, &shape.turns].map(|sizes| sizes.iter().product::<usize>());
    let tasks = task_range(x.e, is_shared, 1);
    let [first, end] = [tasks.start, tasks.end].map(|task| x.e.mul_constant(task, groups_in_a_task as i64));
    let all = x.e.word(groups as i64);
    let end = x.e.min(end, all);
    repeat(x, first..end, groups, &mut Vec::new(), &mut |x, group, _| {
        count_to(x, turns / row, &mut |x, outer| {
            for run in &loops.runs {
                count_to(x, run.piece.trips, &mut |x, trip| {
                    let batch_at = |algebra: &mut Algebra, offset| {
                        let parts = [(outer, row as i64), (trip, run.piece.step as i64), (offset, 1)];
                        let turn = algebra.linear(run.piece.start as i64, parts);
                        let index =
                            [algebra.index_at(group, &shape.groups), algebra.index_at(turn, &shape.turns)].concat();
                        shape.order.iter().map(|&d| index[d]).collect()
                    };
                    scatter.run(x, run, &batch_at, stores);
                });
            }
        });
    });
}

impl Scatter<'_> {
    fn run(&self, x: &mut Elements, run: &Run, batch_at: BatchAt, stores: &mut Stores) {
        let (shape, ty) = (&self.loops.shape, x.function.ty(self.indices));
        let component_at = |x: &mut Elements, offset, i| {
            let batch = batch_at(&mut x.algebra, offset);
            let index = component(&mut x.algebra, self.dims, &batch, ty.rank(), i);
            x.value(self.indices, &index)
        };
        let slots: Vec<Address> = match &shape.joined {
            Some(sizes) => vec![self.stage(x, ty.element, run, &|x, offset| {
                let components: Vec<Pack> = (0..sizes.len()).map(|i| component_at(x, offset, i)).collect();
                join(x.e, &components, sizes)
            })],
            None => (0..self.dims.index_map.len())
                .map(|i| self.stage(x, ty.element, run, &|x, offset| component_at(x, offset, i)))
                .collect(),
        };
        let single_at = |algebra: &mut Algebra, offset| {
            let zeros = vec![algebra.constant(0); shape.window.len()];
            unreduced(&batch_at(algebra, offset), &self.dims.window, &zeros)
        };
        let stage_single = |&update: &Value| {
            let slot = self.stage(x, x.function.ty(update).element, run, &|x, offset| {
                let index = single_at(&mut x.algebra, offset);
                x.value(update, &index)
            });
            (update, slot)
        };
        let is_single = shape.window.iter().all(|&size| size == 1);
        let singles: Vec<_> = self.updates.iter().filter(|_| is_single).map(stage_single).collect();

        // An unsigned index that is negative as a word is outside either way.
        let starts_at = |x: &mut Elements, offset| -> Vec<Word> {
            let start = |&slot| {
                let address = x.address(slot, ty.element, offset);
                x.e.load_word(ty.element, address, Access::Ordered)
            };
            slots.iter().map(start).collect()
        };
        walk(x, &run.windows, None, &mut Vec::new(), &mut |x, Point { position, .. }, _| {
            let batch = batch_at(&mut x.algebra, position);
            if run.prefetched_lines > 0 {
                let later = x.algebra.shifted(position, self.loops.windows_ahead as i64);
                let starts = starts_at(x, later);
                self.prefetch_window(x, &batch, &starts, run.prefetched_lines, &stores.results);
            }
            for &(update, slot) in &singles {
                let pack = x.load(slot, x.function.ty(update).element, position, Access::Ordered);
                let index = single_at(&mut x.algebra, position);
                x.remember(update, &index, pack);
            }
            let starts = starts_at(x, position);
            self.window(x, &batch, &starts, stores);
        });
    }

    /// Puts an element for each window of a run on the stack, and then zeros for the prefetch to read.
    fn stage(
        &self,
        x: &mut Elements,
        element: ElementType,
        run: &Run,
        at: &dyn Fn(&mut Elements, Expr) -> Pack,
    ) -> Address {
        let (length, ahead) = (run.piece.step, self.loops.windows_ahead);
        let slot = Address::from(x.e.stack_slot((length + ahead) * element.bytes()));
        let nest = Nest::vectors(length, self.loops.staged_vectors * x.e.lanes_per_register(element));
        walk(x, &nest, None, &mut Vec::new(), &mut |x, point, _| {
            let pack = at(x, point.position);
            let (address, _) = x.locate(slot, element, point.position);
            let pack = x.e.splat(&pack, point.lanes);
            x.e.store(&pack, address);
        });
        if run.prefetched_lines > 0 {
            let zeros = x.e.constant(element, 0);
            let zeros = x.e.splat(&zeros, ahead);
            x.e.store(&zeros, slot.plus((length * element.bytes()) as i64));
        }
        slot
    }

    fn prefetch_window(&self, x: &mut Elements, batch: &[Expr], starts: &[Word], lines: usize, targets: &[Address]) {
        let shape = &self.loops.shape;
        // An index out of its range only names a useless line.
        let starts: Index =
            starts.iter().zip(shape.ranges(self.dims)).map(|(&start, range)| x.bind(start, range)).collect();
        for (&target, &update) in targets.iter().zip(self.updates) {
            let (element, count) = (x.function.ty(update).element, shape.window.iter().product());
            for position in (0..count).step_by(LINE / element.bytes()).take(lines) {
                let position = x.algebra.constant(position as i64);
                let [_, to] = shape.locate(&mut x.algebra, self.dims, [batch, &starts], position);
                let offset = x.algebra.position(&to, &shape.whole);
                let address = x.address(target, element, offset);
                x.e.prefetch(address, Cache::L1);
            }
        }
    }

    /// Combines one window into the targets, if all of it lies inside.
    fn window(&self, x: &mut Elements, batch: &[Expr], starts: &[Word], stores: &mut Stores) {
        let ranges = self.loops.shape.ranges(self.dims);
        let is_below = |(&start, &range): (&Word, &usize)| {
            let range = x.e.word(range as i64);
            x.e.compare_unsigned_words(Comparison::Lt, start, range)
        };
        let checks: Vec<Word> = starts.iter().zip(&ranges).map(is_below).collect();
        let inside = checks.into_iter().reduce(|a, b| x.e.and(a, b)).unwrap_or_else(|| x.e.word(1));
        when(x, inside, |x| {
            let starts: Index = starts.iter().zip(&ranges).map(|(&start, &range)| x.bind(start, range)).collect();
            walk(x, &self.loops.window, None, &mut Vec::new(), &mut |x, point, _| {
                let [from, to] = self.loops.shape.locate(&mut x.algebra, self.dims, [batch, &starts], point.position);
                let offset = x.algebra.position(&to, &self.loops.shape.whole);
                let updates: Vec<Pack> = self.updates.iter().map(|&update| x.value(update, &from)).collect();
                let load =
                    |(&target, update): (&Address, &Pack)| x.load(target, update.element, offset, Access::Ordered);
                let current: Vec<Pack> = stores.results.iter().zip(&updates).map(load).collect();
                for (result, pack) in apply(x.e, self.body, &[current, updates].concat()).iter().enumerate() {
                    stores.store(x, result, offset, pack);
                }
                if point.ends_vector {
                    stores.flush(x.e);
                }
            });
        });
    }
}
