//! The sort kernel sorts each row's positions, and then moves the elements once. Long rows with an unsigned key go by
//! radix, least significant byte first, and all others by bottom-up merging. Both are stable.
//!
//! Whatever the comparator answers, the result is a permutation and no access strays.

use hlolift_frontend::ElementType::{S64, U32};
use hlolift_frontend::{ArrayType, Body, Comparison, Op};

use super::bodies::apply;
use crate::emit::{Access, Address, Carried, Emitter, Pack, Word};

/// Shorter rows do not repay the counts of 256 digits.
const SHORTEST_RADIX: usize = 48;

pub struct Sort<'s> {
    pub comparator: &'s Body,
    pub types: &'s [ArrayType],
    pub operands: &'s [Address],
    pub results: &'s [Address],
    /// Two lists of positions.
    pub scratch: Word,
}

pub fn for_each(e: &mut Emitter, range: std::ops::Range<Word>, body: impl FnOnce(&mut Emitter, Word)) {
    let (open, counter, _) = e.begin_loop(range.start, range.end, 1, &Carried::default());
    body(e, counter);
    e.end_loop(open, &Carried::default());
}

fn position(e: &mut Emitter, list: Word, i: Word) -> Word {
    let address = e.element_address(list, i, 8);
    e.load_word(S64, address, Access::Ordered)
}

fn set_position(e: &mut Emitter, list: Word, i: Word, position: Word) {
    let address = e.element_address(list, i, 8);
    e.store_word(S64, position, address);
}

impl Sort<'_> {
    fn element(&self, e: &mut Emitter, operand: usize, position: Word) -> Pack {
        let (element, base) = (self.types[operand].element, self.operands[operand]);
        let address = e.element_address(base.base, position, element.bytes() as i64);
        e.load(element, 1, address.plus(base.offset), Access::ReadOnly)
    }

    /// Whether the comparator is just `<` on a first operand of unsigned keys.
    fn has_key(&self) -> bool {
        let last = self.comparator.producer(self.comparator.results()[0]);
        let is_less = last.is_some_and(|i| {
            i.op == Op::Compare(Comparison::Lt) && i.operands[..] == self.comparator.parameters()[..2]
        });
        is_less && self.types[0].element.is_unsigned()
    }

    pub fn emit(&self, e: &mut Emitter, rows: std::ops::Range<Word>) {
        let count = self.types[0].shape[1];
        let (zero, length, low_half) = (e.word(0), e.word(count as i64), e.word(u32::MAX.into()));
        let lists = [self.scratch, e.add_constant(self.scratch, 8 * count as i64)];
        let by_radix = self.has_key() && (SHORTEST_RADIX..1 << 32).contains(&count);
        let counts = e.stack_slot(4 * 256 * 4);
        for_each(e, rows, |e, row| {
            let first = e.mul(row, length);
            let sorted = if by_radix {
                self.by_radix(e, first, length, lists, counts)
            } else {
                self.by_merging(e, first, length, lists)
            };
            for_each(e, zero..length, |e, i| {
                let (mut source, place) = (position(e, sorted, i), e.add(first, i));
                if by_radix {
                    source = e.and(source, low_half);
                    source = e.add(first, source);
                }
                for (operand, result) in self.results.iter().enumerate() {
                    let element = self.element(e, operand, source);
                    let address = e.element_address(result.base, place, element.element.bytes() as i64);
                    e.store(&element, address.plus(result.offset));
                }
            });
        });
    }

    /// Returns a list whose entries have a position within the row in their low half. The high half holds 32 bits of
    /// the key at a time.
    fn by_radix(&self, e: &mut Emitter, first: Word, length: Word, mut lists: [Word; 2], counts: Word) -> Word {
        let (element, keys) = (self.types[0].element, self.operands[0]);
        let [zero, half, byte, radix, low_half] = [0, 32, 255, 256, u32::MAX.into()].map(|n| e.word(n));
        let digits = element.bytes().min(4) as i64;
        let counter =
            |e: &mut Emitter, digit: i64, value: Word| e.element_address(counts, value, 4).plus(digit * 256 * 4);
        // Adds 1 to the counter of an entry's digit, and returns what it was.
        let count = |e: &mut Emitter, entry: Word, digit: i64| {
            let shift = e.word(32 + 8 * digit);
            let value = e.shift_right_logical(entry, shift);
            let value = e.and(value, byte);
            let address = counter(e, digit, value);
            let before = e.load_word(U32, address, Access::Ordered);
            let after = e.add_constant(before, 1);
            e.store_word(U32, after, address);
            before
        };
        for round in 0..element.bytes().div_ceil(4) as i64 {
            for_each(e, zero..radix, |e, value| {
                for digit in 0..digits {
                    let address = counter(e, digit, value);
                    e.store_word(U32, zero, address);
                }
            });
            for_each(e, zero..length, |e, i| {
                let earlier = if round == 0 { i } else { position(e, lists[0], i) };
                let within = e.and(earlier, low_half);
                let (place, shift) = (e.add(first, within), e.word(32 * round));
                let address = e.element_address(keys.base, place, element.bytes() as i64);
                let key = e.load_word(element, address.plus(keys.offset), Access::ReadOnly);
                let key = e.shift_right_logical(key, shift);
                let key = e.shift_left(key, half);
                let entry = e.or(key, within);
                set_position(e, lists[0], i, entry);
                for digit in 0..digits {
                    count(e, entry, digit);
                }
            });
            // Each count becomes the place of the first entry with that digit.
            let (open, value, mut totals) = e.begin_loop(zero, radix, 1, &Carried::words(vec![zero; digits as usize]));
            for (digit, total) in (0..).zip(&mut totals.words) {
                let address = counter(e, digit, value);
                let count = e.load_word(U32, address, Access::Ordered);
                e.store_word(U32, *total, address);
                *total = e.add(*total, count);
            }
            e.end_loop(open, &totals);
            for digit in 0..digits {
                for_each(e, zero..length, |e, i| {
                    let entry = position(e, lists[0], i);
                    let place = count(e, entry, digit);
                    set_position(e, lists[1], place, entry);
                });
                lists.reverse();
            }
        }
        lists[0]
    }

    /// Returns a list of positions in the whole operand.
    fn by_merging(&self, e: &mut Emitter, first: Word, length: Word, lists: [Word; 2]) -> Word {
        let (zero, one) = (e.word(0), e.word(1));
        for_each(e, zero..length, |e, i| {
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
