//! The `top_k` kernel, which also finds the order for a sort by a key. It sorts a whole row, or just the candidates for
//! its best.

use hlolift_frontend::ElementType::{self, S32};
use hlolift_passes::sorting::{SortScratch, candidates};

use super::network::RUN;
use super::order::Order;
use super::selection::Selection;
use super::{List, in_packs};
use crate::emit::{Access, Emitter, Pack, Word};

/// One row and its results.
pub struct TopK {
    pub length: usize,
    pub k: usize,
    pub largest: bool,
    pub chunk: usize,
    pub elements: List,
    pub values: List,
    pub positions: List,
}

impl TopK {
    pub fn emit(self, e: &mut Emitter, scratch: Word, sizes: &SortScratch) {
        let (listed, is_wide) = (candidates(self.length, self.k), self.elements.element.bits() == 64);
        let [halfway, keys, positions] = [0, usize::from(is_wide), usize::from(is_wide) + 1]
            .map(|list| e.add_constant(scratch, (sizes.entries + list * sizes.list) as i64));
        let order = Order::new(e, listed, self.k, scratch, is_wide.then_some(halfway), self.chunk);
        if listed == self.length {
            order.sort(e, &|e, first, lanes| self.keys(e, first, lanes));
            return self.write(e, &order, None);
        }
        let (keys, positions) =
            (List { element: self.key_type(), start: keys }, List { element: S32, start: positions });
        Selection { row: self, order, capacity: listed, keys, positions }.emit(e);
    }

    fn key_type(&self) -> ElementType {
        ElementType::integer(true, self.elements.element.bits().max(32))
    }

    /// Signed integers of 32 or 64 bits, of which the best element has the least.
    pub fn keys(&self, e: &mut Emitter, first: Word, lanes: usize) -> Pack {
        let elements = self.elements.load(e, first, lanes);
        let bits = e.bitcast(&elements, ElementType::integer(true, elements.element.bits()));
        let keys = self.flipped(e, &bits, &bits);
        e.convert(&keys, self.key_type())
    }

    /// Turns the bits of elements into keys, or back. A float's flips depend on its sign, which `signs` has.
    fn flipped(&self, e: &mut Emitter, bits: &Pack, signs: &Pack) -> Pack {
        let element = self.elements.element;
        let (least, turn) = (-1i64 << (element.bits() - 1), -i64::from(self.largest));
        e.formula([bits, signs], |[bits, signs]| {
            bits ^ match (element.is_float(), self.largest) {
                (true, true) => bits.constant(least).unless(signs.gt(-1), -1),
                (true, false) => bits.constant(0).unless(signs.lt(0), !least),
                (false, _) => bits.constant(if element.is_signed() { turn } else { turn ^ least }),
            }
        })
    }

    /// Writes the results from the order of the whole row, or of the candidates at these positions.
    pub fn write(&self, e: &mut Emitter, order: &Order, candidates: Option<List>) {
        let element = self.elements.element;
        in_packs(e, self.k, RUN, |e, rank, lanes| {
            let mut positions = order.positions(e, rank, lanes);
            if let Some(candidates) = candidates {
                positions = e.gather(S32, candidates.start.into(), &positions, Access::Ordered);
            }
            let values = match order.keys(e, rank, lanes) {
                Some(keys) => {
                    let keys = e.convert(&keys, ElementType::integer(true, element.bits()));
                    let signs = e.formula([&keys], |[keys]| if self.largest { !keys } else { keys });
                    self.flipped(e, &keys, &signs)
                }
                None => e.gather(element, self.elements.start.into(), &positions, Access::Ordered),
            };
            self.values.store(e, rank, &values);
            self.positions.store(e, rank, &positions);
        });
    }
}
