//! The stable order of some keys: from the sorting network, or for the first few by looking for each in turn.
//!
//! An entry has 32 bits of a key above a position, so no two are equal. Its bits are those of a normal f64, whose
//! minimum and maximum are single instructions where those of an s64 are not.

use hlolift_frontend::ElementType::{F64, S32, S64};
use hlolift_passes::sorting::POSITION_BITS;

use super::List;
use super::network::{Network, Source};
use crate::emit::{Access, Emitter, Pack, Word};

/// With this added, a signed key above a position lies from `2^61` up to `2^62`. It leaves the key's own bits but for
/// the sign.
const BIAS: i64 = 3 << 60;
const SHIFT: i64 = POSITION_BITS as i64;

pub struct Order {
    network: Network,
    /// Keys of 64 bits are sorted by their low halves and then by their high ones. Between the two this list has each
    /// high half above its position.
    halfway: Option<List>,
    /// How many entries are looked for in turn, and where they go.
    few: Option<(usize, List)>,
}

impl Order {
    /// For so many keys, of which only the first `wanted` are asked for.
    pub fn new(
        e: &mut Emitter,
        length: usize,
        wanted: usize,
        entries: Word,
        halfway: Option<Word>,
        chunk: usize,
    ) -> Self {
        // Selecting between scalar floats would branch.
        let entries = List { element: if e.has_vectors() { F64 } else { S64 }, start: entries };
        // Both sides are rough cycles, times the lanes.
        let is_few = wanted * (length + 16 * e.lanes_per_register(F64)) <= 16 * length.next_power_of_two();
        let list = |start| List { element: S64, start };
        let few = (is_few && halfway.is_none()).then(|| (wanted, list(e.stack_slot(8 * wanted))));
        Self { network: Network::new(e, length, entries, chunk), halfway: halfway.map(list), few }
    }

    /// Sorts signed keys, the least first.
    pub fn sort(&self, e: &mut Emitter, keys: Source) {
        let Some(halfway) = self.halfway else { return self.sort_narrow(e, keys) };
        self.sort_narrow(e, &|e, first, lanes| {
            let keys = keys(e, first, lanes);
            e.formula([&keys], |[keys]| (keys & 0xffff_ffff) - (1 << 31))
        });
        let ranks = e.word(0)..e.word(self.network.length as i64);
        e.for_each(ranks, |e, rank| {
            let position = self.last_positions(e, rank, 1);
            let word = e.to_word(&position);
            let key = keys(e, word, 1);
            let pair = e.formula([&key, &position], |[key, position]| key & -1 << 32 | position.convert(S64));
            halfway.store(e, rank, &pair);
        });
        self.sort_narrow(e, &|e, first, lanes| {
            let pairs = halfway.load(e, first, lanes);
            e.formula([&pairs], |[pairs]| (pairs >> 32).convert(S32))
        });
    }

    /// Sorts keys that are within the range of an s32.
    fn sort_narrow(&self, e: &mut Emitter, keys: Source) {
        let entries = |e: &mut Emitter, first: Word, lanes: usize| {
            let (keys, base, steps) = (keys(e, first, lanes), e.from_word(S64, first), e.iota(S64, lanes));
            e.formula([&keys, &base, &steps], |[keys, base, steps]| {
                (keys.convert(S64) << SHIFT) + (base + (steps + BIAS))
            })
        };
        match self.few {
            Some((count, list)) => self.network.list_least(e, &entries, count, list),
            None => self.network.sort(e, &entries),
        }
    }

    fn entries(&self, e: &mut Emitter, rank: Word, lanes: usize) -> Pack {
        match self.few {
            Some((_, list)) => list.load(e, rank, lanes),
            None => self.network.sorted(e, rank, lanes),
        }
    }

    /// The positions of the keys from a rank on, as [`Network::sorted`] takes it.
    pub fn positions(&self, e: &mut Emitter, rank: Word, lanes: usize) -> Pack {
        let positions = self.last_positions(e, rank, lanes);
        let Some(halfway) = self.halfway else { return positions };
        let pairs = e.gather(S64, halfway.start.into(), &positions, Access::Ordered);
        e.convert(&pairs, S32)
    }

    /// The keys themselves, if they have 32 bits.
    pub fn keys(&self, e: &mut Emitter, rank: Word, lanes: usize) -> Option<Pack> {
        let entries = self.halfway.is_none().then(|| self.entries(e, rank, lanes))?;
        Some(e.formula([&entries], |[entries]| (entries >> SHIFT).convert(S32) ^ i64::from(i32::MIN)))
    }

    fn last_positions(&self, e: &mut Emitter, rank: Word, lanes: usize) -> Pack {
        let entries = self.entries(e, rank, lanes);
        e.formula([&entries], |[entries]| entries.convert(S32) & ((1 << SHIFT) - 1))
    }
}
