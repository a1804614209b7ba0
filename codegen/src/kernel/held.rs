//! Arrays that pass from one kernel to the next in registers, where both are part of one function.
//!
//! Such an array is a list of packs that follow each other in row-major order. A uniform pack is one element.

use hlolift_frontend::{ElementType, Value};

use super::elements::Elements;
use crate::emit::{Access, Address, Emitter, Pack};
use crate::index::Expr;

/// What a kernel has stored outside its loops and branches.
pub struct Stores {
    depth: usize,
    /// For each result, the packs with their offsets.
    packs: Vec<Vec<(usize, Pack)>>,
}

/// The pack that has an element, and its lane there.
fn find(packs: &[Pack], mut position: usize) -> (&Pack, usize) {
    for pack in packs {
        if position < pack.lanes {
            return (pack, position);
        }
        position -= pack.lanes;
    }
    unreachable!("an index is within its array")
}

/// Each element as a pack of its own.
pub fn scalars(e: &mut Emitter, packs: &[Pack]) -> Vec<Pack> {
    let places = packs.iter().flat_map(|pack| (0..pack.lanes).map(move |lane| (pack, lane)));
    places.map(|(pack, lane)| e.lane(pack, lane)).collect()
}

impl Elements<'_> {
    /// One lane of a vector is spread faster from memory. Several are taken from the registers, as a load that spans
    /// two recent stores would wait for both to reach the cache.
    pub(super) fn read_held(
        &mut self,
        packs: &[Pack],
        address: Option<Address>,
        element: ElementType,
        offset: Expr,
    ) -> Pack {
        let places: Option<Vec<_>> = self
            .algebra
            .in_each_lane(offset)
            .map(|offsets| offsets.into_iter().map(|offset| find(packs, offset as usize)).collect());
        match (places.as_deref(), address) {
            (Some([(pack, _)]), Some(address)) if !pack.is_uniform() => {
                self.load(address, element, offset, Access::Ordered)
            }
            (Some(places), _) => self.e.collect(places),
            (None, Some(address)) => self.load(address, element, offset, Access::Ordered),
            (None, None) => {
                let scalars = scalars(self.e, packs);
                self.pick(&scalars, offset)
            }
        }
    }

    /// All of a small value's elements in one pack.
    pub fn vector(&mut self, value: Value) -> Pack {
        let count = self.function.ty(value).count();
        let position = self.algebra.lane(count);
        let pack = self.value_at(value, position);
        self.e.splat(&pack, count)
    }

    /// Emits a fusion on one thread. Returns each result that it leaves whole in registers, as well as in memory.
    pub fn inlined(&mut self, results: &[Address]) -> Vec<Option<Vec<Pack>>> {
        self.stores = Some(Stores { depth: self.e.depth(), packs: vec![Vec::new(); results.len()] });
        self.fusion(results, false);
        let stores = self.stores.take().expect("just set").packs;
        let whole = |(mut stored, &result): (Vec<(usize, Pack)>, &Value)| {
            stored.sort_by_key(|store| store.0);
            let end = stored.iter().try_fold(0, |end, (offset, pack)| (*offset == end).then_some(end + pack.lanes));
            let registers: usize = stored.iter().map(|store| store.1.registers()).sum();
            (end == Some(self.function.ty(result).count()) && registers <= self.e.registers() / 2)
                .then(|| stored.into_iter().map(|store| store.1).collect())
        };
        stores.into_iter().zip(self.function.results()).map(whole).collect()
    }

    pub(super) fn note_store(&mut self, result: usize, offset: Expr, pack: &Pack) {
        if let Some(stores) = self.stores.as_mut().filter(|stores| stores.depth == self.e.depth())
            && let Some(offsets) = self.algebra.in_each_lane(offset)
            && offsets.windows(2).all(|pair| pair[1] == pair[0] + 1)
        {
            stores.packs[result].push((offsets[0] as usize, self.e.splat(pack, offsets.len())));
        }
    }
}
