//! The sort kernel, for a comparator that has no key. It sorts each row's positions by bottom-up merging, which is
//! stable, and then moves the elements once.
//!
//! Whatever the comparator answers, the result is a permutation and no access strays.

use hlolift_frontend::ElementType::S64;
use hlolift_frontend::{ArrayType, Body, Comparison};
use hlolift_passes::sorting::SortScratch;

use crate::emit::{Access, Address, Carried, Emitter, Pack, Word};
use crate::kernel::bodies::apply;

pub struct Merge<'s> {
    pub comparator: &'s Body,
    pub types: &'s [ArrayType],
    pub operands: &'s [Address],
    pub results: &'s [Address],
}

fn position(e: &mut Emitter, list: Word, i: Word) -> Word {
    let address = e.element_address(list, i, 8);
    e.load_word(S64, address, Access::Ordered)
}

fn set_position(e: &mut Emitter, list: Word, i: Word, position: Word) {
    let address = e.element_address(list, i, 8);
    e.store_word(S64, position, address);
}

impl Merge<'_> {
    fn element(&self, e: &mut Emitter, operand: usize, position: Word) -> Pack {
        let (element, base) = (self.types[operand].element, self.operands[operand]);
        let address = e.element_address(base.base, position, element.bytes() as i64);
        e.load(element, 1, address.plus(base.offset), Access::ReadOnly)
    }

    pub fn emit(&self, e: &mut Emitter, row: Word, scratch: Word, sizes: &SortScratch) {
        let (zero, length) = (e.word(0), e.word(self.types[0].shape[1] as i64));
        let (first, lists) = (e.mul(row, length), [scratch, e.add_constant(scratch, sizes.entries as i64)]);
        let sorted = self.by_merging(e, first, length, lists);
        e.for_each(zero..length, |e, i| {
            let (source, place) = (position(e, sorted, i), e.add(first, i));
            for (operand, result) in self.results.iter().enumerate() {
                let element = self.element(e, operand, source);
                let address = e.element_address(result.base, place, element.element.bytes() as i64);
                e.store(&element, address.plus(result.offset));
            }
        });
    }

    /// Returns a list of positions in the whole operand.
    fn by_merging(&self, e: &mut Emitter, first: Word, length: Word, lists: [Word; 2]) -> Word {
        let (zero, one) = (e.word(0), e.word(1));
        e.for_each(zero..length, |e, i| {
            let position = e.add(first, i);
            set_position(e, lists[0], i, position);
        });
        let (mut passes, state) = e.begin_while(&Carried::words([one, lists[0], lists[1]]));
        let &[run, from, to] = &state.words[..] else { unreachable!("three are carried") };
        let is_unsorted = e.compare_words(Comparison::Lt, run, length);
        e.exit_unless(&mut passes, is_unsorted, &Carried::words([from]));
        self.merge_runs(e, run, length, from, to);
        let doubled = e.add(run, run);
        e.end_while(passes, &Carried::words([doubled, to, from])).words[0]
    }

    /// Merges each pair of sorted runs of one list into the other list.
    fn merge_runs(&self, e: &mut Emitter, run: Word, length: Word, from: Word, to: Word) {
        let (zero, one, last) = (e.word(0), e.word(1), e.add_constant(length, -1));
        let (mut pairs, state) = e.begin_while(&Carried::words([zero]));
        let start = state.words[0];
        let remains = e.compare_words(Comparison::Lt, start, length);
        e.exit_unless(&mut pairs, remains, &Carried::default());
        let mut after = |start| {
            let end = e.add(start, run);
            e.min(end, length)
        };
        let middle = after(start);
        let end = after(middle);

        let (open, place, state) = e.begin_loop(start, end, 1, &Carried::words([start, middle]));
        let (i, j) = (state.words[0], state.words[1]);
        let [left, right] = [i, j].map(|cursor| {
            let cursor = e.min(cursor, last);
            position(e, from, cursor)
        });
        let pairs_of = (0..self.operands.len()).flat_map(|operand| [(operand, right), (operand, left)]);
        let arguments: Vec<Pack> = pairs_of.map(|(operand, position)| self.element(e, operand, position)).collect();
        let precedes = apply(e, self.comparator, &arguments).remove(0);
        let (precedes, has_right) = (e.to_word(&precedes), e.compare_words(Comparison::Lt, j, end));
        let (prefers_right, lacks_left) = (e.and(precedes, has_right), e.compare_words(Comparison::Ge, i, middle));
        let takes_right = e.or(prefers_right, lacks_left);
        let (taken, takes_left) = (e.select_word(takes_right, right, left), e.xor(takes_right, one));
        set_position(e, to, place, taken);
        let next = [e.add(i, takes_left), e.add(j, takes_right)];
        e.end_loop(open, &Carried::words(next));
        e.end_while(pairs, &Carried::words([end]));
    }
}
