//! The `top_k` kernel, which also does every sort by a key. It sorts a whole row, or just the candidates for its best.

mod network;
mod selection;

use hlolift_frontend::ArrayType;
use hlolift_frontend::ElementType::{self, S32};
use hlolift_passes::plan::{SortScratch, candidates};
use network::Network;
use selection::Selection;

use crate::emit::{Access, Address, Emitter, Pack, Word};

pub struct TopK<'t> {
    pub k: usize,
    pub largest: bool,
    pub ty: &'t ArrayType,
    pub operand: Address,
    pub results: &'t [Address],
}

/// Consecutive elements in memory.
#[derive(Clone, Copy)]
struct List {
    element: ElementType,
    start: Word,
}

impl List {
    fn at(self, e: &mut Emitter, position: Word) -> Address {
        e.element_address(self.start, position, self.element.bytes() as i64)
    }

    fn load(self, e: &mut Emitter, first: Word, lanes: usize) -> Pack {
        let address = self.at(e, first);
        e.load(self.element, lanes, address, Access::Ordered)
    }

    fn store(self, e: &mut Emitter, first: Word, pack: &Pack) {
        let address = self.at(e, first);
        e.store(pack, address);
    }

    fn word(self, e: &mut Emitter, position: Word) -> Word {
        let address = self.at(e, position);
        e.load_word(self.element, address, Access::Ordered)
    }

    fn set(self, e: &mut Emitter, position: Word, word: Word) {
        let address = self.at(e, position);
        e.store_word(self.element, word, address);
    }
}

/// One row and its results.
struct Row {
    length: usize,
    k: usize,
    largest: bool,
    elements: List,
    values: List,
    positions: List,
}

impl Row {
    /// Signed integers of 32 or 64 bits, of which the best element has the least.
    fn keys(&self, e: &mut Emitter, first: Word, lanes: usize) -> Pack {
        let (elements, element) = (self.elements.load(e, first, lanes), self.elements.element);
        let (least, turn) = (-1i64 << (element.bits() - 1), -i64::from(self.largest));
        e.formula([&elements], |[x]| {
            let bits = x.bitcast(ElementType::integer(true, element.bits()));
            let flips = match (element.is_float(), self.largest) {
                (true, true) => bits.constant(least).unless(bits.gt(-1), -1),
                (true, false) => bits.constant(0).unless(bits.lt(0), !least),
                (false, _) => bits.constant(if element.is_signed() { turn } else { turn ^ least }),
            };
            (bits ^ flips).convert(self.key_type())
        })
    }

    fn key_type(&self) -> ElementType {
        ElementType::integer(true, self.elements.element.bits().max(32))
    }

    /// Writes the results, given the position in the row that has each rank.
    fn write(&self, e: &mut Emitter, position_of: impl FnOnce(&mut Emitter, Word) -> Word) {
        let ranks = e.word(0)..e.word(self.k as i64);
        e.for_each(ranks, |e, rank| {
            let position = position_of(e, rank);
            let bits = self.elements.word(e, position);
            self.values.set(e, rank, bits);
            self.positions.set(e, rank, position);
        });
    }
}

impl TopK<'_> {
    pub fn emit_row(&self, e: &mut Emitter, number: Word, scratch: Word, sizes: &SortScratch) {
        let (length, k, element) = (self.ty.shape[self.ty.rank() - 1], self.k, self.ty.element);
        let [elements, values, positions] =
            [(self.operand, element, length), (self.results[0], element, k), (self.results[1], S32, k)].map(
                |(base, element, count)| {
                    let address = e.element_address(base.base, number, (count * element.bytes()) as i64);
                    List { element, start: e.address_word(address.plus(base.offset)) }
                },
            );
        let row = Row { length, k, largest: self.largest, elements, values, positions };
        let (listed, is_wide) = (candidates(length, k), element.bits() == 64);
        let [halfway, keys, positions] = [0, usize::from(is_wide), usize::from(is_wide) + 1]
            .map(|list| e.add_constant(scratch, (sizes.entries + list * sizes.list) as i64));
        let network = Network::new(e, listed, scratch, is_wide.then_some(halfway));
        if listed == length {
            network.sort(e, &|e, first, lanes| row.keys(e, first, lanes));
            return row.write(e, |e, rank| network.position(e, rank));
        }
        let (keys, positions) =
            (List { element: row.key_type(), start: keys }, List { element: S32, start: positions });
        Selection { row, network, capacity: listed, keys, positions }.emit(e);
    }
}
