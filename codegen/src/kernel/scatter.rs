//! The scatter kernel: one window after another, in place, with vectors along each window. A window that lies partly
//! outside its target is dropped whole.
//!
//! The indices of a run of windows are computed in vectors first, and wait on the stack. So do updates of one element.
//! Components that pick from neighbouring dimensions are checked there too, and joined into one.
//! Windows at different places along a batching dimension never meet, so those are what tasks share out.

use hlolift_frontend::{
    Body, Comparison, Dims, ElementType, IndexingDims, Instruction, Value, inverse, other_dims, pick, row_major_strides,
};

use super::bodies::apply;
use super::elements::Elements;
use super::loops::{Point, sequential, task_count};
use crate::emit::{Access, Address, Cache, Emitter, Likelihood, Pack, Word};
use crate::index::{Algebra, Axis, Expr, Index, Nest, Points, Role, component, indexed, unreduced};

/// The most windows in a run.
const RUN: usize = 256;
/// A larger target is prefetched, this many windows ahead and for this many lines. The processor finds the rest itself.
const SMALL_TARGET: usize = 128 << 10;
const WINDOWS_AHEAD: usize = 16;
const LINES_AHEAD: usize = 4;

struct Scatter<'s> {
    instruction: &'s Instruction,
    dims: &'s IndexingDims,
    body: &'s Body,
    targets: &'s [Address],
    /// The shapes of the targets, and of a window of the updates.
    whole: &'s [usize],
    window: Dims,
    /// The sizes of the dimensions that an index picks from, if its components are joined.
    joined: Option<Dims>,
}

impl Scatter<'_> {
    /// The updates' index and the targets' index for a position in the window.
    fn locate(&self, algebra: &mut Algebra, batch: &[Expr], starts: &[Expr], position: Expr) -> (Index, Index) {
        let within = algebra.index_at(position, &self.window);
        let starts = self.joined.as_ref().map_or(starts.into(), |sizes| algebra.index_at(starts[0], sizes));
        (unreduced(batch, &self.dims.window, &within), indexed(algebra, self.dims, &starts, batch, &within))
    }

    fn updates(&self) -> &[Value] {
        &self.instruction.operands[self.targets.len() + 1..]
    }

    /// For each component of an index, how many of its values leave the whole window inside.
    fn ranges(&self) -> Dims {
        if let Some(sizes) = &self.joined {
            return smallvec::smallvec![sizes.iter().product()];
        }
        let along = self.dims.operand_window(self.whole.len());
        let size = |d: usize| along.iter().position(|&a| a == d).map_or(1, |w| self.window[w]);
        self.dims.index_map.iter().map(|&d| self.whole[d] + 1 - size(d)).collect()
    }
}

/// The row-major position of an index among these sizes, or all ones if it lies outside.
fn join(e: &mut Emitter, components: &[Pack], sizes: &[usize]) -> Pack {
    let (mut position, mut outside) = (e.constant(components[0].element, 0), e.constant(ElementType::Pred, 0));
    for (component, &size) in components.iter().zip(sizes) {
        position = e.formula([&position, component], |[position, x]| position * size as i64 + x);
        outside = e.formula([&outside, component], |[outside, x]| outside | x.lt(0) | x.gt(size as i64 - 1));
    }
    e.formula([&position, &outside], |[position, outside]| position.unless(outside, -1))
}

impl Elements<'_> {
    /// Returns the number of tasks.
    pub(super) fn scatter(
        &mut self,
        instruction: &Instruction,
        dims: &IndexingDims,
        body: &Body,
        targets: &[Address],
        is_parallel: bool,
    ) -> usize {
        let (whole, updates) =
            (self.function.ty(instruction.result()), self.function.ty(instruction.operands[targets.len() + 1]));
        let window = pick(&updates.shape, &dims.window);
        let (picked, element) = (&dims.index_map, self.function.ty(instruction.operands[targets.len()]).element);
        let joins = picked.len() > 1
            && picked.iter().zip(picked[0]..).all(|(&d, next)| d == next && dims.collapsed.contains(&d))
            && element.bits() >= 32
            && i32::try_from(whole.count()).is_ok();
        let joined = joins.then(|| pick(&whole.shape, picked));
        let scatter = Scatter { instruction, dims, body, targets, whole: &whole.shape, window, joined };
        let batch = pick(&updates.shape, &other_dims(updates.rank(), &dims.window));
        let apart: Dims = dims.indices_batching.iter().map(|&d| d - usize::from(d > dims.index_vector)).collect();
        let in_turn = other_dims(batch.len(), &apart);
        let order = inverse(&[&apart[..], &in_turn].concat());
        let (apart, in_turn) = (pick(&batch, &apart), pick(&batch, &in_turn));
        let (groups, turns) = (apart.iter().product::<usize>(), in_turn.iter().product::<usize>());
        // A run that stays within the last dimension needs no division to find its place.
        let row = in_turn.iter().copied().rfind(|&size| size > 1).filter(|&size| size >= RUN / 4).unwrap_or(turns);
        let window_bytes = updates.bytes() / (groups * turns);

        let cycles = (groups * turns * (4 + window_bytes / 16)) as f64;
        let each = if is_parallel { groups.div_ceil(task_count(cycles)) } else { groups };
        let tasks = super::task_range(self.e, each < groups, 1);
        let [first, end] = [tasks.start, tasks.end].map(|task| self.e.mul_constant(task, each as i64));
        let all = self.e.word(groups as i64);
        let end = self.e.min(end, all);
        self.repeat(first..end, groups, &mut Vec::new(), &mut |this, group, _| {
            this.count_to(turns / row, &mut |this, outer| {
                for run in Axis::new(row, 1, Role::Copies, RUN, &[]).pieces {
                    this.count_to(run.trips, &mut |this, trip| {
                        let batch_at = |algebra: &mut Algebra, offset| {
                            let parts = [(outer, row as i64), (trip, run.step as i64), (offset, 1)];
                            let turn = algebra.linear(run.start as i64, parts);
                            let index = [algebra.index_at(group, &apart), algebra.index_at(turn, &in_turn)].concat();
                            order.iter().map(|&d| index[d]).collect()
                        };
                        this.scatter_run(&scatter, run.step, whole.bytes() / groups > SMALL_TARGET, &batch_at);
                    });
                }
            });
        });
        groups.div_ceil(each)
    }

    fn scatter_run(
        &mut self,
        scatter: &Scatter,
        length: usize,
        prefetches: bool,
        batch_at: &dyn Fn(&mut Algebra, Expr) -> Index,
    ) {
        let indices = scatter.instruction.operands[scatter.targets.len()];
        let (ty, is_single) = (self.function.ty(indices), scatter.window.iter().all(|&size| size == 1));
        let component_at = |this: &mut Self, offset, i| {
            let batch = batch_at(&mut this.algebra, offset);
            let index = component(&mut this.algebra, scatter.dims, &batch, ty.rank(), i);
            this.value(indices, &index)
        };
        let slots: Vec<Address> = match &scatter.joined {
            Some(sizes) => vec![self.stage(ty.element, length, &|this, offset| {
                let components: Vec<Pack> = (0..sizes.len()).map(|i| component_at(this, offset, i)).collect();
                join(this.e, &components, sizes)
            })],
            None => (0..scatter.dims.index_map.len())
                .map(|i| self.stage(ty.element, length, &|this, offset| component_at(this, offset, i)))
                .collect(),
        };
        let single_at = |algebra: &mut Algebra, offset| {
            let zeros = vec![algebra.constant(0); scatter.window.len()];
            unreduced(&batch_at(algebra, offset), &scatter.dims.window, &zeros)
        };
        let stage_single = |&update: &Value| {
            let slot = self.stage(self.function.ty(update).element, length, &|this, offset| {
                let index = single_at(&mut this.algebra, offset);
                this.value(update, &index)
            });
            (update, slot)
        };
        let singles: Vec<_> = scatter.updates().iter().filter(|_| is_single).map(stage_single).collect();

        // An unsigned index that is negative as a word is outside either way.
        let starts_at = |this: &mut Self, offset| -> Vec<Word> {
            let start = |&slot| {
                let address = this.address(slot, ty.element, offset);
                this.e.load_word(ty.element, address, Access::Ordered)
            };
            slots.iter().map(start).collect()
        };
        let nest = sequential(&[length], 0, if is_single { 4 } else { 1 });
        self.walk(&nest, None, &mut Vec::new(), &mut |this, Point { position, .. }, _| {
            let batch = batch_at(&mut this.algebra, position);
            if prefetches && length > WINDOWS_AHEAD {
                let later = this.algebra.shifted(position, WINDOWS_AHEAD as i64);
                let starts = starts_at(this, later);
                this.prefetch_window(scatter, &batch, &starts);
            }
            for &(update, slot) in &singles {
                let pack = this.load(slot, this.function.ty(update).element, position, Access::Ordered);
                let index = single_at(&mut this.algebra, position);
                this.remember(update, &index, pack);
            }
            let starts = starts_at(this, position);
            this.scatter_window(scatter, &batch, &starts);
        });
    }

    /// Puts an element for each window of a run on the stack, and then zeros for the look ahead.
    fn stage(&mut self, element: ElementType, length: usize, at: &dyn Fn(&mut Self, Expr) -> Pack) -> Address {
        let slot = Address::from(self.e.stack_slot((length + WINDOWS_AHEAD) * element.bytes()));
        let axis = Axis::new(length, 1, Role::Lanes, 2 * self.e.lanes_per_register(element), &[]);
        self.walk(&Nest { axes: vec![axis], ..Nest::default() }, None, &mut Vec::new(), &mut |this, point, _| {
            let pack = at(this, point.position);
            this.store(&pack, slot, point.position);
        });
        if length > WINDOWS_AHEAD {
            let zeros = self.e.constants(element, &[0; WINDOWS_AHEAD]);
            let zeros = self.e.splat(&zeros, WINDOWS_AHEAD);
            self.e.store(&zeros, slot.plus((length * element.bytes()) as i64));
        }
        slot
    }

    /// A load waits until the addresses of the stores before it are known, so few would be under way at once.
    fn prefetch_window(&mut self, scatter: &Scatter, batch: &[Expr], starts: &[Word]) {
        // An index out of its range only names a useless line.
        let starts: Index =
            starts.iter().zip(scatter.ranges()).map(|(&start, range)| self.bind(start, range)).collect();
        for (&target, &update) in scatter.targets.iter().zip(scatter.updates()) {
            let (element, count) = (self.function.ty(update).element, scatter.window.iter().product());
            for position in (0..count).step_by(Cache::LINE / element.bytes()).take(LINES_AHEAD) {
                let position = self.algebra.constant(position as i64);
                let (_, to) = scatter.locate(&mut self.algebra, batch, &starts, position);
                let offset = self.algebra.position(&to, scatter.whole);
                let address = self.address(target, element, offset);
                self.e.prefetch(address, Cache::First);
            }
        }
    }

    fn scatter_window(&mut self, scatter: &Scatter, batch: &[Expr], starts: &[Word]) {
        let count = scatter.window.iter().product();
        self.if_inside(starts, &scatter.ranges(), |this, starts| {
            let nest = this.plan(count, Points::Window, &|survey, position| {
                let (from, to) = scatter.locate(survey.algebra, batch, starts, position);
                scatter.updates().iter().for_each(|&update| survey.read(update, from.clone()));
                survey.write(&to, &row_major_strides(scatter.whole), 4);
            });
            this.walk(&nest, None, &mut Vec::new(), &mut |this, point, _| {
                this.combine_into(scatter, batch, starts, point.position)
            });
        });
    }

    /// Runs `body` if each word is below its count and not negative.
    fn if_inside(&mut self, words: &[Word], counts: &[usize], body: impl FnOnce(&mut Self, &[Expr])) {
        let is_below = |(&word, &count): (&Word, &usize)| {
            let count = self.e.word(count as i64);
            self.e.compare_unsigned_words(Comparison::Lt, word, count)
        };
        let checks: Vec<Word> = words.iter().zip(counts).map(is_below).collect();
        let inside = checks.into_iter().reduce(|a, b| self.e.and(a, b)).unwrap_or_else(|| self.e.word(1));
        self.when(inside, Likelihood::Even, |this| {
            let bound: Index = words.iter().zip(counts).map(|(&word, &count)| this.bind(word, count)).collect();
            body(this, &bound);
        });
    }

    fn combine_into(&mut self, scatter: &Scatter, batch: &[Expr], starts: &[Expr], position: Expr) {
        let (from, to) = scatter.locate(&mut self.algebra, batch, starts, position);
        let offset = self.algebra.position(&to, scatter.whole);
        let updates: Vec<Pack> = scatter.updates().iter().map(|&update| self.value(update, &from)).collect();
        let load = |(&target, update): (&Address, &Pack)| self.load(target, update.element, offset, Access::Ordered);
        let current: Vec<Pack> = scatter.targets.iter().zip(&updates).map(load).collect();
        for (pack, &target) in apply(self.e, scatter.body, &[current, updates].concat()).iter().zip(scatter.targets) {
            self.store(pack, target, offset);
        }
    }
}
