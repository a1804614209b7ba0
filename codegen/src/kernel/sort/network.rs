//! Batcher's bitonic sorting network, on vectors and with no branch that depends on a key.
//!
//! Each lane sorts a column of its own, with no shuffle, and only the last merges cross lanes. The order then runs down
//! one column after another.
//!
//! A merge of two runs compares the first with the second reversed, and then halves of ever smaller blocks. So every
//! comparator puts the lesser entry first, and blocks that hold only padding are skipped. A pass over memory takes three
//! such steps on eight vectors, and the passes go depth first, so that most stay in L1.

use std::ops::Range;

use hlolift_frontend::{BinaryOp, Comparison, ElementType};

use super::{List, in_packs};
use crate::emit::{Access, Address, Carried, Emitter, Likelihood, Pack, Word};

/// The height of a column is a multiple of this.
pub const RUN: usize = 8;

/// Batcher's odd-even merge sort of eight (Knuth, The Art of Computer Programming, 5.3.4), as pairs of digits.
const SORT_EIGHT: [usize; 19] =
    [0o01, 0o23, 0o45, 0o67, 0o02, 0o13, 0o46, 0o57, 0o12, 0o56, 0o04, 0o15, 0o26, 0o37, 0o24, 0o35, 0o12, 0o34, 0o56];

/// The first step of a pass.
#[derive(Clone, Copy, PartialEq)]
enum Halves {
    /// The second half of each block is reversed.
    Mirrored,
    Aligned,
}

/// Gives signed integers from a position on, in so many lanes.
pub type Source<'s> = &'s dyn Fn(&mut Emitter, Word, usize) -> Pack;

pub struct Network {
    /// The bytes of entries that go through all their small steps together.
    chunk: usize,
    pub length: usize,
    lanes: usize,
    /// The bytes of all entries, a power of two, and of those that are not always padding.
    bytes: usize,
    used: usize,
    /// Signed integers, which may be compared as floats if they have the bits of positive, finite ones.
    entries: List,
}

/// The lesser and the greater of two packs of entries.
fn ordered(e: &mut Emitter, a: &Pack, b: &Pack) -> [Pack; 2] {
    if a.element.is_float() {
        return [e.lesser_or_second(a, b), e.greater_or_second(a, b)];
    }
    [BinaryOp::Minimum, BinaryOp::Maximum].map(|op| e.binary(op, a, b))
}

/// The pack in which each lane has changed places with the one whose number differs in these bits.
fn flipped(e: &mut Emitter, x: &Pack, bits: usize) -> Pack {
    e.permute(x, &(0..x.lanes).map(|lane| lane ^ bits).collect::<Vec<_>>())
}

impl Network {
    pub fn new(e: &Emitter, length: usize, entries: List, chunk: usize) -> Self {
        let lanes = e.lanes_per_register(entries.element);
        let used = entries.element.bytes() * length.next_multiple_of(RUN * lanes);
        Self { chunk, length, lanes, bytes: used.next_power_of_two(), used, entries }
    }

    /// The sorted entries from a rank on. Several lanes must start at a multiple of [`RUN`], and be at most as many.
    pub fn sorted(&self, e: &mut Emitter, rank: Word, lanes: usize) -> Pack {
        let height = (self.bytes / self.vector()) as i64;
        let (column, row) = (e.div(rank, height), e.rem(rank, height));
        let first = e.mul_constant(row, self.lanes as i64);
        let index = e.add(first, column);
        let address = self.entries.at(e, index);
        e.load_strided(self.integer(), lanes, address, self.lanes as i64, Access::Ordered)
    }

    fn integer(&self) -> ElementType {
        ElementType::integer(true, self.entries.element.bits())
    }

    /// The bytes of a vector.
    fn vector(&self) -> usize {
        self.entries.element.bytes() * self.lanes
    }

    fn at(&self, e: &mut Emitter, offset: Word) -> Address {
        e.element_address(self.entries.start, offset, 1)
    }

    fn load(&self, e: &mut Emitter, address: Address) -> Pack {
        e.load(self.entries.element, self.lanes, address, Access::Ordered)
    }

    pub fn sort(&self, e: &mut Emitter, source: Source) {
        self.fill(e, source, self.bytes);
        let chunk = self.bytes.min(self.chunk);
        let [zero, used, bytes, least] = [0, self.used, self.bytes, 16 * self.vector()].map(|n| e.word(n as i64));
        e.for_steps(zero..used, 8 * self.vector(), |e, first| {
            let first = self.at(e, first);
            let addresses = std::array::from_fn(|i| first.plus((i * self.vector()) as i64));
            self.exchange(e, addresses, SORT_EIGHT.into_iter().map(|pair| (pair / 8, pair % 8)));
        });
        e.for_steps(zero..bytes, chunk, |e, start| {
            // All runs that end with this chunk are merged. Past the last one they go on across lanes.
            let end = e.add_constant(start, chunk as i64);
            let (negated, all) = (e.sub(zero, end), e.mul_constant(bytes, self.lanes as i64));
            let (aligned, is_last) = (e.and(end, negated), e.compare_words(Comparison::Eq, end, bytes));
            let longest = e.select_word(is_last, all, aligned);
            let (mut open, state) = e.begin_while(&Carried::words([least]));
            let run = state.words[0];
            let fits = e.compare_words(Comparison::Le, run, longest);
            e.exit_unless(&mut open, fits, &Carried::default());
            self.merge(e, run, end);
            let doubled = e.add(run, run);
            e.end_while(open, &Carried::words([doubled]));
        });
    }

    /// Lists the least few entries in order, with a pass for each. They must be positive, and no two equal.
    pub fn list_least(&self, e: &mut Emitter, source: Source, count: usize, list: List) {
        let (element, width) = (self.entries.element, 4 * self.lanes);
        let padded = self.length.next_multiple_of(width);
        self.fill(e, source, padded * element.bytes());
        let [zero, count, end] = [0, count, padded].map(|n| e.word(n as i64));
        let [none, greatest] = [0, self.greatest()].map(|bits| e.constants(element, &vec![bits; self.lanes]));
        let (ranks, rank, state) = e.begin_loop(zero, count, 1, &Carried::packs([none]));
        let (pass, first, so_far) = e.begin_loop(zero, end, width as i64, &Carried::packs([greatest.clone()]));
        let entries = self.entries.load(e, first, width);
        let [a, b, c, d] = std::array::from_fn(|i| {
            let vector = e.slice(&entries, i * self.lanes, self.lanes);
            let is_left = e.compare(Comparison::Gt, &vector, &state.packs[0]);
            e.select(&is_left, &vector, &greatest)
        });
        let lesser = |e: &mut Emitter, a: &Pack, b: &Pack| ordered(e, a, b)[0].clone();
        let (a, c) = (lesser(e, &a, &b), lesser(e, &c, &d));
        let a = lesser(e, &a, &c);
        let a = lesser(e, &a, &so_far.packs[0]);
        let mut least = e.end_loop(pass, &Carried::packs([a])).packs.remove(0);
        for level in 0..self.lanes.ilog2() {
            let other = flipped(e, &least, 1 << level);
            least = lesser(e, &least, &other);
        }
        let found = e.lane(&least, 0);
        list.store(e, rank, &found);
        e.end_loop(ranks, &Carried::packs([least]));
    }

    /// The bits of the greatest entry that there can be.
    fn greatest(&self) -> u64 {
        let element = self.entries.element;
        if element.is_float() { f64::MAX.to_bits() } else { u64::MAX >> (65 - element.bits()) }
    }

    /// Stores the entries, and pads them to so many bytes.
    fn fill(&self, e: &mut Emitter, source: Source, bytes: usize) {
        let count = bytes / self.entries.element.bytes();
        if self.length < count {
            let padding = e.constants(self.integer(), &vec![self.greatest(); self.lanes]);
            let [start, end] = [self.length / self.lanes * self.lanes, count].map(|n| e.word(n as i64));
            e.for_steps(start..end, self.lanes, |e, first| self.entries.store(e, first, &padding));
        }
        in_packs(e, self.length, self.lanes, |e, first, lanes| {
            let entries = source(e, first, lanes);
            self.entries.store(e, first, &entries);
        });
    }

    /// Makes runs of so many bytes from their sorted halves: the one that stops at `end`, or all those of its chunk.
    fn merge(&self, e: &mut Emitter, run: Word, end: Word) {
        let [chunk, used, bytes, three] =
            [self.bytes.min(self.chunk), self.used, self.bytes, 3].map(|n| e.word(n as i64));
        let (crosses, column) = (e.compare_words(Comparison::Gt, run, bytes), e.min(run, bytes));
        let (extent, short_end) = (e.max(column, chunk), e.min(end, used));
        let (start, end) = (e.sub(end, extent), e.select_word(crosses, end, short_end));
        let has_entries = e.compare_words(Comparison::Lt, start, end);
        e.when(has_entries, |e| {
            let mut branch = e.begin_if(crosses, Likelihood::Even);
            for span in (1..=self.lanes.ilog2()).map(|level| 1 << level) {
                let whole = e.mul_constant(bytes, span as i64);
                let is_due = e.compare_words(Comparison::Eq, run, whole);
                e.when(is_due, |e| self.cross(e, span));
            }
            e.begin_else(&mut branch, &Carried::default());
            if self.bytes > 8 * self.vector() {
                self.pass(e, start..end, run, Halves::Mirrored);
            }
            e.end_if(branch, &Carried::default());
            let eighth = e.shift_right_logical(run, three);
            let largest = e.select_word(crosses, bytes, eighth);
            e.for_steps(start..end, self.bytes.min(self.chunk), |e, start| self.finish_chunk(e, start..end, largest));
        });
    }

    /// Runs the passes on blocks of at most `largest` bytes that start in the first chunk of a range.
    fn finish_chunk(&self, e: &mut Emitter, range: Range<Word>, largest: Word) {
        let [zero, three, vector, least, chunk] =
            [0, 3, self.vector(), 8 * self.vector(), self.bytes.min(self.chunk)].map(|n| e.word(n as i64));
        let (mut open, state) = e.begin_while(&Carried::words([largest]));
        // The last pass may repeat a step or two, which then change nothing.
        let block = e.max(state.words[0], least);
        let (mask, extent) = (e.add_constant(block, -1), e.max(block, chunk));
        let (within, end) = (e.and(range.start, mask), e.add(range.start, extent));
        let (starts_here, end) = (e.compare_words(Comparison::Eq, within, zero), e.min(end, range.end));
        e.when(starts_here, |e| self.pass(e, range.start..end, block, Halves::Aligned));
        let next = e.shift_right_logical(block, three);
        let remains = e.compare_words(Comparison::Gt, next, vector);
        e.exit_unless(&mut open, remains, &Carried::default());
        e.end_while(open, &Carried::words([next]));
    }

    /// Takes three steps in each block that starts in a range of bytes.
    fn pass(&self, e: &mut Emitter, range: Range<Word>, block: Word, halves: Halves) {
        let (zero, stride) = (e.word(0), e.div(block, 8));
        let (blocks, mirror) = (e.sub(zero, stride), e.add_constant(stride, -(self.vector() as i64)));
        // Each trip takes eight vectors, so it counts in eighths of the range.
        let (start, end) = (e.div(range.start, 8), e.div(range.end, 8));
        let past = e.add(end, mirror);
        let end = e.and(past, blocks);
        e.for_steps(start..end, self.vector(), |e, count| {
            let earlier = e.and(count, blocks);
            let skipped = e.mul_constant(earlier, 7);
            let lower = e.add(count, skipped);
            let upper = if halves == Halves::Mirrored { e.xor(lower, mirror) } else { lower };
            let addresses = std::array::from_fn(|i| {
                let eighth = e.element_address(self.entries.start, stride, i as i64);
                let eighth = e.address_word(eighth);
                e.element_address(eighth, if i < 4 { lower } else { upper }, 1)
            });
            let partners = [if halves == Halves::Mirrored { 7 } else { 4 }, 2, 1];
            let pairs = partners.into_iter().flat_map(|flips| (0..8).map(move |i| (i, i ^ flips)));
            self.exchange(e, addresses, pairs.filter(|(i, j)| i < j));
        });
    }

    /// Takes eight vectors through some comparators.
    fn exchange(&self, e: &mut Emitter, addresses: [Address; 8], pairs: impl Iterator<Item = (usize, usize)>) {
        let mut vectors = addresses.map(|address| self.load(e, address));
        for (i, j) in pairs {
            [vectors[i], vectors[j]] = ordered(e, &vectors[i], &vectors[j]);
        }
        vectors.iter().zip(addresses).for_each(|(vector, address)| e.store(vector, address));
    }

    /// The steps between lanes of a merge whose runs span so many columns.
    fn cross(&self, e: &mut Emitter, span: usize) {
        // The first of two packs in the lanes without a bit, and the second in those with it.
        let blended = |e: &mut Emitter, pair: [&Pack; 2], bit: usize| {
            e.collect(&(0..self.lanes).map(|lane| (pair[usize::from(lane & bit != 0)], lane)).collect::<Vec<_>>())
        };
        let [zero, middle, last] = [0, self.bytes / 2, self.bytes - self.vector()].map(|n| e.word(n as i64));
        e.for_steps(zero..middle, self.vector(), |e, offset| {
            let opposite = e.xor(offset, last);
            let addresses = [offset, opposite].map(|offset| self.at(e, offset));
            let [upper, lower] = addresses.map(|address| self.load(e, address));
            let reversed = flipped(e, &lower, span - 1);
            let [less, more] = ordered(e, &upper, &reversed);
            let [upper, reversed] = [[&less, &more], [&more, &less]].map(|pair| blended(e, pair, span / 2));
            for (mut vector, address) in [upper, flipped(e, &reversed, span - 1)].into_iter().zip(addresses) {
                for bit in (0..span.ilog2() - 1).rev().map(|level| 1 << level) {
                    let other = flipped(e, &vector, bit);
                    let [less, more] = ordered(e, &vector, &other);
                    vector = blended(e, [&less, &more], bit);
                }
                e.store(&vector, address);
            }
        });
    }
}
