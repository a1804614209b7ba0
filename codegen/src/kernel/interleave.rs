//! Strided stores that together fill a run of memory, such as a point's coordinates or a complex number's parts, wait
//! for each other, and are then shuffled into whole vectors.

use super::elements::Elements;
use crate::emit::{Address, Pack};
use crate::index::MOST_INTERLEAVED;

/// The stores that one step of a nest's vector axis has put off, each with its stride.
pub struct Waiting {
    depth: usize,
    stores: Vec<(Address, i64, Pack)>,
}

impl Elements<'_> {
    /// Nothing in `body` may read what it stores through [`Self::store_interleaved`].
    pub(super) fn interleaving(&mut self, body: impl FnOnce(&mut Self)) {
        let outer = self.waiting.replace(Waiting { depth: self.e.depth(), stores: Vec::new() });
        body(self);
        for (address, stride, pack) in std::mem::replace(&mut self.waiting, outer).expect("just set").stores {
            self.e.store_strided(&pack, address, stride);
        }
    }

    pub(super) fn store_interleaved(&mut self, pack: Pack, address: Address, stride: i64) {
        let suits =
            |waiting: &&mut Waiting| waiting.depth == self.e.depth() && (2..=MOST_INTERLEAVED).contains(&stride);
        let Some(Waiting { stores, .. }) = self.waiting.as_mut().filter(suits) else {
            return self.e.store_strided(&pack, address, stride);
        };
        let (lanes, bytes) = (pack.lanes, pack.element.bytes() as i64);
        stores.push((address, stride, pack));
        let first = address.plus((1 - stride) * bytes);
        let is_part = |(at, step, other): &(Address, i64, Pack)| {
            (at.base, *step, other.lanes) == (first.base, stride, lanes)
                && (first.offset..=address.offset).contains(&at.offset)
        };
        if stores.iter().filter(|store| is_part(store)).count() as i64 != stride {
            return;
        }
        let mut parts: Vec<_> = stores.extract_if(.., |store| is_part(store)).collect();
        parts.sort_by_key(|part| part.0.offset);
        let parts: Vec<Pack> = parts.into_iter().map(|part| part.2).collect();
        if stride == 4 {
            for (lane, point) in self.e.transpose(&parts).iter().enumerate() {
                self.e.store(point, first.plus(lane as i64 * stride * bytes));
            }
        } else {
            let places: Vec<_> = (0..lanes).flat_map(|lane| parts.iter().map(move |part| (part, lane))).collect();
            let run = self.e.collect(&places);
            self.e.store(&run, first);
        }
    }
}
