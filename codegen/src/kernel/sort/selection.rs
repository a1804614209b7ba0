//! Finds the best few of a long row by a threshold.
//!
//! Seen as a matrix, the row has at least `k` elements as good as the `k`th best of its columns' own best, and seldom
//! many more. Those candidates are listed in order, and sorted. If the list fills up first, its best `k` stay and raise
//! the threshold, so no order of the row costs much more than sorting it in short pieces.

use hlolift_frontend::{BinaryOp, Comparison};
use hlolift_passes::sorting::SELECTION_STEP as STEP;

use super::List;
use super::order::Order;
use super::top_k::TopK;
use crate::emit::{Carried, Emitter, Likelihood, Word};

pub struct Selection {
    pub row: TopK,
    /// That of the keys.
    pub order: Order,
    /// The length of both lists, and the number of columns.
    pub capacity: usize,
    pub keys: List,
    pub positions: List,
}

impl Selection {
    pub fn emit(&self, e: &mut Emitter) {
        let [zero, last, k, length] = [0, self.row.k - 1, self.row.k, self.row.length].map(|n| e.word(n as i64));
        self.list_the_columns(e);
        let (mut open, state) = e.begin_while(&Carried::words([zero]));
        let scanned = state.words[0];
        self.order.sort(e, &|e, first, lanes| self.keys.load(e, first, lanes));
        let has_candidates = e.compare_words(Comparison::Gt, scanned, zero);
        e.when(has_candidates, |e| self.row.write(e, &self.order, Some(self.positions)));
        let remains = e.compare_words(Comparison::Lt, scanned, length);
        e.exit_unless(&mut open, remains, &Carried::default());

        let worst = self.order.positions(e, last, 1);
        let worst = e.to_word(&worst);
        let worst = self.keys.word(e, worst);
        self.clear(e);
        e.when(has_candidates, |e| {
            e.for_each(zero..k, |e, rank| {
                let position = self.row.positions.word(e, rank);
                let key = self.row.keys(e, position, 1);
                self.keys.store(e, rank, &key);
                self.positions.set(e, rank, position);
            })
        });
        // A tie with a candidate loses to it.
        let above_least = e.word((-1 << (self.keys.element.bits() - 1)) + 1);
        let (lowered, listed) = (e.max(worst, above_least), e.select_word(has_candidates, k, zero));
        let lowered = e.add_constant(lowered, -1);
        let threshold = e.select_word(has_candidates, lowered, worst);
        let scanned = self.scan(e, scanned, listed, threshold);
        e.end_while(open, &Carried::words([scanned]));
    }

    /// Fills the list with the worst key.
    fn clear(&self, e: &mut Emitter) {
        let worst = e.constants(self.keys.element, &[u64::MAX >> (65 - self.keys.element.bits()); STEP]);
        let all = e.word(0)..e.word(self.capacity as i64);
        e.for_steps(all, STEP, |e, first| self.keys.store(e, first, &worst));
    }

    /// Lists the least key of each column.
    fn list_the_columns(&self, e: &mut Emitter) {
        let whole = self.row.length / self.capacity * self.capacity;
        let [zero, end] = [0, whole].map(|n| e.word(n as i64));
        self.clear(e);
        e.for_steps(zero..end, 2 * STEP, |e, first| {
            let column = e.rem(first, self.capacity as i64);
            let (keys, best) = (self.row.keys(e, first, 2 * STEP), self.keys.load(e, column, 2 * STEP));
            let best = e.binary(BinaryOp::Minimum, &best, &keys);
            self.keys.store(e, column, &best);
        });
    }

    /// Lists the elements from `next` on whose keys are at most the threshold, while there is room. Returns how far it came.
    fn scan(&self, e: &mut Emitter, next: Word, listed: Word, threshold: Word) -> Word {
        let [zero, step, last_step, length, most] =
            [0, STEP, self.row.length - STEP, self.row.length, self.capacity - STEP].map(|n| e.word(n as i64));
        let staged = List { start: e.stack_slot(STEP * self.keys.element.bytes()), ..self.keys };
        let thresholds = e.from_word(self.keys.element, threshold);
        let (mut open, state) = e.begin_while(&Carried::words([next, listed]));
        let (next, listed) = (state.words[0], state.words[1]);
        // The last step overlaps the one before.
        let first = e.min(next, last_step);
        let keys = self.row.keys(e, first, STEP);
        let [low, high] = [0, STEP / 2].map(|start| e.slice(&keys, start, STEP / 2));
        let passes = e.formula([&low, &high, &thresholds], |[low, high, threshold]| threshold.ge(low.min(high)));
        let any = e.any(&passes);
        let mut branch = e.begin_if(any, Likelihood::Cold);
        staged.store(e, zero, &keys);
        let seen = e.sub(next, first);
        let (lanes, lane, state) = e.begin_loop(seen, step, 1, &Carried::words([listed]));
        // One that fails is overwritten, or else loses to the `k` that pass.
        let (key, position) = (staged.word(e, lane), e.add(first, lane));
        self.keys.set(e, state.words[0], key);
        self.positions.set(e, state.words[0], position);
        let passes = e.compare_words(Comparison::Le, key, threshold);
        let longer = e.add(state.words[0], passes);
        let longer = e.end_loop(lanes, &Carried::words([longer]));
        e.begin_else(&mut branch, &longer);
        let listed = e.end_if(branch, &Carried::words([listed])).words[0];
        let next = e.add(next, step);
        for (comparison, word, limit) in [(Comparison::Le, listed, most), (Comparison::Lt, next, length)] {
            let proceeds = e.compare_words(comparison, word, limit);
            e.exit_unless(&mut open, proceeds, &Carried::words([next]));
        }
        e.end_while(open, &Carried::words([next, listed])).words[0]
    }
}
