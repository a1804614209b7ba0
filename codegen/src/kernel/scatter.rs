//! The scatter kernel: one window after another, in place, with vectors along each window.

use hlolift_frontend::{Body, Comparison, Dims, IndexingDims, Instruction, other_dims, pick};

use super::bodies::apply;
use super::elements::Elements;
use crate::emit::{Access, Address, Likelihood, Pack, Word};
use crate::index::{Algebra, Expr, Index, Points, component, indexed, unreduced};

const SHORTEST_PREFETCHED: usize = 8;
const PREFETCH_BYTES: i64 = 2048;

struct Scatter<'s> {
    instruction: &'s Instruction,
    dims: &'s IndexingDims,
    body: &'s Body,
    targets: &'s [Address],
    /// The shapes of the targets, and of a window of the updates.
    whole: &'s [usize],
    window: Dims,
    batch: Index,
}

impl Scatter<'_> {
    /// The updates' index and the targets' offset for a position in the window.
    fn locate(&self, algebra: &mut Algebra, starts: &[Expr], position: Expr) -> (Index, Index) {
        let within = algebra.index_at(position, &self.window);
        (unreduced(&self.batch, &self.dims.window, &within), indexed(algebra, self.dims, starts, &self.batch, &within))
    }

    fn updates(&self) -> &[hlolift_frontend::Value] {
        &self.instruction.operands[self.targets.len() + 1..]
    }
}

impl Elements<'_> {
    pub(super) fn scatter(&mut self, instruction: &Instruction, dims: &IndexingDims, body: &Body, targets: &[Address]) {
        let (function, indices) = (self.function, instruction.operands[targets.len()]);
        let (whole, updates) =
            (&function.ty(instruction.result()).shape, &function.ty(instruction.operands[targets.len() + 1]).shape);
        let batch = pick(updates, &other_dims(updates.len(), &dims.window));
        let (window, along) = (pick(updates, &dims.window), dims.operand_window(whole.len()));
        // For each component of an index: the window's dimension that it moves, and the size there.
        let moved = |d: &usize| along.iter().position(|a| a == d);
        let sizes: Dims = dims.index_map.iter().map(|d| moved(d).map_or(1, |w| window[w])).collect();
        let ranges: Dims = dims.index_map.iter().zip(&sizes).map(|(&d, size)| whole[d] + 1 - size).collect();

        self.count_to(batch.iter().product(), &mut |this, position| {
            let batch = this.algebra.index_at(position, &batch);
            let look_up = |i| {
                let at = component(&mut this.algebra, dims, &batch, function.ty(indices).rank(), i);
                let start = this.value(indices, &at);
                this.index_word(&start)
            };
            let starts: Vec<Word> = (0..sizes.len()).map(look_up).collect();
            let scatter = Scatter { instruction, dims, body, targets, whole, window: window.clone(), batch };
            let fits = this.if_inside(&starts, &ranges, |this, starts| {
                let nest = this.plan(window.iter().product(), Points::Window, &|survey, position| {
                    let (from, to) = scatter.locate(survey.algebra, starts, position);
                    scatter.updates().iter().for_each(|&update| survey.read(update, from.clone()));
                    survey.write(&to, &function.ty(instruction.result()).strides(), 4);
                });
                this.walk(&nest, None, &mut Vec::new(), &mut |this, point, _| {
                    this.combine_into(&scatter, starts, point.position)
                });
            });
            if sizes.iter().all(|&size| size == 1) {
                return;
            }
            // The specification drops just those elements of a window that lie outside.
            let zero = this.e.word(0);
            let straddles = this.e.compare_words(Comparison::Eq, fits, zero);
            this.when(straddles, Likelihood::Cold, |this| {
                this.count_to(window.iter().product(), &mut |this, position| {
                    let within = this.algebra.index_at(position, &window);
                    let zero = this.algebra.constant(0);
                    let offsets: Index = dims.index_map.iter().map(|d| moved(d).map_or(zero, |w| within[w])).collect();
                    let place = |(&start, &offset): (&Word, &Expr)| {
                        let offset = this.word(offset);
                        this.e.add(start, offset)
                    };
                    let places: Vec<Word> = starts.iter().zip(&offsets).map(place).collect();
                    this.if_inside(&places, &pick(whole, &dims.index_map), |this, places| {
                        let starts: Index = places
                            .iter()
                            .zip(&offsets)
                            .map(|(&p, &o)| this.algebra.linear(0, [(p, 1), (o, -1)]))
                            .collect();
                        this.combine_into(&scatter, &starts, position);
                    });
                });
            });
        });
    }

    /// Runs `body` if each word is below its count and not negative. Returns that condition.
    fn if_inside(&mut self, words: &[Word], counts: &[usize], body: impl FnOnce(&mut Self, &[Expr])) -> Word {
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
        inside
    }

    fn combine_into(&mut self, scatter: &Scatter, starts: &[Expr], position: Expr) {
        let (from, to) = scatter.locate(&mut self.algebra, starts, position);
        let offset = self.algebra.position(&to, scatter.whole);
        // Each window waits for its index, which leaves few loads under way at once.
        if scatter.window.iter().product::<usize>() >= SHORTEST_PREFETCHED {
            self.ahead = vec![self.e.word(PREFETCH_BYTES)];
        }
        let updates: Vec<Pack> = scatter.updates().iter().map(|&update| self.value(update, &from)).collect();
        self.ahead.clear();
        let load = |(&target, update): (&Address, &Pack)| self.load(target, update.element, offset, Access::Ordered);
        let current: Vec<Pack> = scatter.targets.iter().zip(&updates).map(load).collect();
        for (pack, &target) in apply(self.e, scatter.body, &[current, updates].concat()).iter().zip(scatter.targets) {
            self.store(pack, target, offset);
        }
    }
}
