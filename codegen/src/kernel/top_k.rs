//! The selection kernel. The best of a row so far stay sorted in the results, and a vector of elements of which none
//! beats the last of them costs one comparison.

use std::ops::Range;

use hlolift_frontend::ElementType::{self, S32};
use hlolift_frontend::{ArrayType, BinaryOp, Comparison};

use super::sort::for_each;
use crate::emit::{Access, Address, Carried, Emitter, Likelihood, Pack, Word};

pub struct TopK<'t> {
    pub k: usize,
    pub largest: bool,
    pub ty: &'t ArrayType,
}

/// Where one row and its results are.
struct Row {
    elements: Word,
    values: Word,
    positions: Word,
}

impl TopK<'_> {
    fn load(&self, e: &mut Emitter, base: Word, position: Word, lanes: usize) -> Pack {
        let address = e.element_address(base, position, self.ty.element.bytes() as i64);
        e.load(self.ty.element, lanes, address, Access::Ordered)
    }

    /// Whether any of some elements comes before another in the total order.
    fn beats(&self, e: &mut Emitter, elements: &Pack, other: &Pack) -> Word {
        let [a, b] = [elements, other].map(|x| {
            if !x.element.is_float() {
                return x.clone();
            }
            let bits = e.bitcast(x, ElementType::integer(true, x.element.bits()));
            let [top, one] = [x.element.bits() as u64 - 1, 1].map(|amount| e.constant(bits.element, amount));
            let sign = e.binary(BinaryOp::ShiftRightArithmetic, &bits, &top);
            let flipped = e.binary(BinaryOp::ShiftRightLogical, &sign, &one);
            e.binary(BinaryOp::Xor, &bits, &flipped)
        });
        let beats = e.compare(if self.largest { Comparison::Gt } else { Comparison::Lt }, &a, &b);
        e.any(&beats)
    }

    /// Puts an element among the results, moving the worse ones down as far as `slot`.
    fn insert(&self, e: &mut Emitter, row: &Row, position: Word, slot: Word) {
        let put = |e: &mut Emitter, slot: Word, value: &Pack, position: Word| {
            let [to_value, to_position] = [(row.values, self.ty.element), (row.positions, S32)]
                .map(|(base, element)| e.element_address(base, slot, element.bytes() as i64));
            e.store(value, to_value);
            e.store_word(S32, position, to_position);
        };
        let element = self.load(e, row.elements, position, 1);
        let (mut open, state) = e.begin_while(&Carried::words([slot]));
        let slot = state.words[0];
        e.exit_unless(&mut open, slot, &state);
        let above = e.add_constant(slot, -1);
        let rival = self.load(e, row.values, above, 1);
        let wins = self.beats(e, &element, &rival);
        e.exit_unless(&mut open, wins, &state);
        let address = e.element_address(row.positions, above, 4);
        let rival_position = e.load_word(S32, address, Access::Ordered);
        put(e, slot, &rival, rival_position);
        let slot = e.end_while(open, &Carried::words([above])).words[0];
        put(e, slot, &element, position);
    }

    /// Runs `body` if any of so many elements beats the last result.
    fn if_better(&self, e: &mut Emitter, row: &Row, position: Word, lanes: usize, body: impl FnOnce(&mut Emitter)) {
        let last = e.word(self.k as i64 - 1);
        let (elements, worst) = (self.load(e, row.elements, position, lanes), self.load(e, row.values, last, 1));
        let beats = self.beats(e, &elements, &worst);
        let branch = e.begin_if(beats, Likelihood::Cold);
        body(e);
        e.end_if(branch, &Carried::default());
    }

    pub fn emit(&self, e: &mut Emitter, operand: Address, results: &[Address], rows: Range<Word>) {
        let (length, bytes) = (self.ty.shape[self.ty.rank() - 1], self.ty.element.bytes());
        let lanes = 2 * e.lanes_per_register(self.ty.element);
        let scanned = self.k + (length - self.k) / lanes * lanes;
        let [zero, last, k, scanned_end, end] = [0, self.k - 1, self.k, scanned, length].map(|n| e.word(n as i64));
        for_each(e, rows, |e, number| {
            let [elements, values, positions] =
                [(operand, length * bytes), (results[0], self.k * bytes), (results[1], self.k * 4)].map(
                    |(base, stride)| {
                        let address = e.element_address(base.base, number, stride as i64);
                        e.address_word(address.plus(base.offset))
                    },
                );
            let row = Row { elements, values, positions };
            let one_by_one = |e: &mut Emitter, range: Range<Word>| {
                for_each(e, range, |e, position| {
                    self.if_better(e, &row, position, 1, |e| self.insert(e, &row, position, last))
                });
            };
            for_each(e, zero..k, |e, position| self.insert(e, &row, position, position));
            if scanned > self.k {
                let (open, first, _) = e.begin_loop(k, scanned_end, lanes as i64, &Carried::default());
                self.if_better(e, &row, first, lanes, |e| {
                    let end = e.add_constant(first, lanes as i64);
                    one_by_one(e, first..end);
                });
                e.end_loop(open, &Carried::default());
            }
            if length > scanned {
                one_by_one(e, scanned_end..end);
            }
        });
    }
}
