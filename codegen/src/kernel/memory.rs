//! Reads a parameter at an offset: from memory, in the way that the lanes lie there, or from registers.

use hlolift_frontend::{Comparison, ElementType};
use hlolift_passes::machine::LINE;

use super::elements::Elements;
use crate::emit::{Access, Address, Cache, Carried, Emitter, Likelihood, Pack, Word};
use crate::index::{AtomKind, Expr, Index, Sum};
use crate::schedule::{How, Prefetch, WIDEST_SPREAD};

/// Where a parameter's elements are.
#[derive(Clone, Debug)]
pub enum Source {
    Memory(Address, Access),
    /// A pack for each element, in row-major order.
    Registers(Vec<Pack>),
    /// What an earlier kernel of the same function left: packs whose lanes are the elements, in row-major order, and
    /// perhaps memory that has them too. A uniform pack is one element.
    Held(Vec<Pack>, Option<Address>),
}

/// How the lanes' elements lie, from the address that they share.
pub enum Spread {
    Strided {
        lanes: usize,
        stride: i64,
    },
    /// At offsets that are known now.
    Fixed(Vec<i64>),
    Scattered(Pack),
}

pub fn at_offsets(address: Address, element: ElementType, offsets: &[i64]) -> Vec<Address> {
    offsets.iter().map(|offset| address.plus(offset * element.bytes() as i64)).collect()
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

/// Asks for the lines of a later vector, for one whose lanes lie this many bytes apart and are so many bytes long.
pub fn prefetch(e: &mut Emitter, plan: Prefetch, address: Address, lanes: usize, [step, length]: [i64; 2]) {
    let (ahead, cache) = match plan {
        Prefetch::Bytes(bytes) => (bytes as i64, Cache::L1),
        Prefetch::Vectors { count, is_far } => {
            ((count * lanes) as i64 * step, if is_far { Cache::L2 } else { Cache::L1 })
        }
    };
    if step != length {
        // The ends of a square's rows, as their starts share a line with the square beside.
        (0..lanes as i64).for_each(|lane| e.prefetch(address.plus(ahead + lane * step + length - 1), cache));
    } else if 2 * lanes * length as usize >= LINE {
        (0..lanes as i64 * length).step_by(LINE).for_each(|offset| e.prefetch(address.plus(ahead + offset), cache));
    }
}

impl Elements<'_> {
    pub fn read(&mut self, parameter: usize, offset: Expr) -> Pack {
        let element = self.function.ty(self.function.parameters()[parameter]).element;
        match self.sources[parameter].clone() {
            Source::Registers(packs) => self.pick(&packs, offset),
            Source::Held(packs, address) => self.read_held(&packs, address, element, offset),
            Source::Memory(base, access) => {
                let plan = self.plan.access(parameter);
                if let (How::Contiguous, Some(ahead)) = (plan.how, plan.prefetch)
                    && let (address, Spread::Strided { lanes: lanes @ 2.., stride: 1 }) =
                        self.locate(base, element, offset)
                {
                    prefetch(self.e, ahead, address, lanes, [element.bytes() as i64; 2]);
                }
                self.read_square(parameter, base, offset, access)
                    .unwrap_or_else(|| self.load(base, element, offset, access))
            }
        }
    }

    /// One lane of a vector is spread faster from memory. Several are taken from the registers, as a load that spans
    /// two recent stores would wait for both to reach the cache.
    fn read_held(&mut self, packs: &[Pack], address: Option<Address>, element: ElementType, offset: Expr) -> Pack {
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

    /// A strided load that is contiguous from one jammed copy to the next, as a column of a square.
    fn read_square(&mut self, parameter: usize, base: Address, offset: Expr, access: Access) -> Option<Pack> {
        let (jam, value) = (self.jam.as_ref().filter(|jam| jam.transposes)?, self.function.parameters()[parameter]);
        let (counter, copy, key) =
            (jam.counter, self.e.known(self.words[&jam.counter])? as usize, (value, Index::from_slice(&[offset])));
        if let Some(columns) = jam.shared.get(&key) {
            return Some(columns[copy][0].clone());
        }
        (copy == 0 && self.algebra.stride(offset, counter) == Some(1)).then_some(())?;
        let (element, plan) = (self.function.ty(value).element, self.plan.access(parameter));
        let (address, Spread::Strided { lanes: lanes @ 2.., stride: stride @ (..-2 | 3..) }) =
            self.locate(base, element, offset)
        else {
            return None;
        };
        let (length, step) = (self.algebra.max(counter) as usize + 1, stride * element.bytes() as i64);
        if let (How::Transposed, Some(ahead)) = (plan.how, plan.prefetch) {
            prefetch(self.e, ahead, address, lanes, [step, (length * element.bytes()) as i64]);
        }
        let rows: Vec<Pack> =
            (0..lanes as i64).map(|lane| self.e.load(element, length, address.plus(lane * step), access)).collect();
        let columns = self.e.transpose(&rows).into_iter().map(|column| vec![column]).collect();
        Some(self.jam.as_mut()?.shared.entry(key).or_insert(columns)[0][0].clone())
    }

    pub fn locate(&mut self, base: Address, element: ElementType, offset: Expr) -> (Address, Spread) {
        let (shared, terms) = self.parts(offset);
        let spread = match terms[..] {
            [] => Spread::Strided { lanes: 1, stride: 1 },
            [(atom, stride)] if *self.algebra.kind(atom) == AtomKind::Lane => {
                Spread::Strided { lanes: self.algebra.max(atom) as usize + 1, stride }
            }
            _ => {
                let varying = self.algebra.intern(Sum { constant: 0, terms });
                let fixed = self.algebra.in_each_lane(varying);
                fixed.map_or_else(|| Spread::Scattered(self.pack(varying)), Spread::Fixed)
            }
        };
        (self.address(base, element, shared), spread)
    }

    pub fn load(&mut self, base: Address, element: ElementType, offset: Expr, access: Access) -> Pack {
        if let Some(pack) = self.load_clamped(base, element, offset, access) {
            return pack;
        }
        match self.locate(base, element, offset) {
            (address, Spread::Strided { lanes, stride }) => {
                self.e.load_strided(element, lanes, address, stride, access)
            }
            (address, Spread::Fixed(offsets)) => {
                let (low, high) = offsets
                    .iter()
                    .fold((i64::MAX, i64::MIN), |(low, high), &offset| (low.min(offset), high.max(offset)));
                if high - low >= (WIDEST_SPREAD * offsets.len()) as i64 {
                    return self.e.load_each(element, &at_offsets(address, element, &offsets), access);
                }
                let span =
                    self.e.load(element, (high - low + 1) as usize, address.plus(low * element.bytes() as i64), access);
                self.e.permute(&span, &offsets.iter().map(|offset| (offset - low) as usize).collect::<Vec<_>>())
            }
            (address, Spread::Scattered(offsets)) => match self.short_table(element, offset) {
                Some(entries) if offsets.element == ElementType::S32 => {
                    let table = self.e.load(element, entries, address, access);
                    self.e.look_up(&table, &offsets)
                }
                _ => self.e.gather(element, address, &offsets, access),
            },
        }
    }

    /// The length of the row that an offset looks into, if two registers hold it, and can be picked from.
    fn short_table(&mut self, element: ElementType, offset: Expr) -> Option<usize> {
        let [(index, 1)] = self.parts(offset).1[..] else { return None };
        let entries = self.algebra.max(index) as usize + 1;
        let fits = element.bits() == 32 && self.e.picks_lanes() && entries <= 2 * self.e.lanes_per_register(element);
        (fits && matches!(self.algebra.kind(index), AtomKind::Element(..))).then_some(entries)
    }

    /// Lanes that run side by side until they meet an edge, at a place known only when running, as in a roll by a
    /// variable amount. Only a pack that straddles the edge gathers.
    fn load_clamped(&mut self, base: Address, element: ElementType, offset: Expr, access: Access) -> Option<Pack> {
        let (shared, terms) = self.parts(offset);
        let ([(atom, 1)], &AtomKind::Clamped(x)) = (&terms[..], self.algebra.kind(terms.first()?.0)) else {
            return None;
        };
        let ((first, along), max) = (self.parts(x), self.algebra.max(*atom));
        let lanes = self.counting_lanes(&along)?;
        if lanes > max || self.algebra.sum(first).terms.is_empty() {
            return None;
        }
        let (address, first) = (self.address(base, element, shared), self.word(first));
        let at = |e: &mut Emitter, index| {
            e.element_address(address.base, index, element.bytes() as i64).plus(address.offset)
        };
        let is_below = |e: &mut Emitter, word, bound| {
            let bound = e.word(bound);
            e.compare_unsigned_words(Comparison::Lt, word, bound)
        };
        let is_inside = is_below(self.e, first, max + 2 - lanes);
        let mut inside = self.e.begin_if(is_inside, Likelihood::Even);
        let start = at(self.e, first);
        let side_by_side = self.e.load(element, lanes as usize, start, access);
        self.e.begin_else(&mut inside, &Carried::packs([side_by_side]));

        let last = self.e.add_constant(first, lanes - 1);
        let straddles = is_below(self.e, last, max + lanes);
        let mut edge = self.e.begin_if(straddles, Likelihood::Cold);
        let gathered = if self.e.has_dense_packs() {
            self.load_across_edge(address, element, first, [lanes, max], access)
        } else {
            let offsets = self.scoped(|this| this.atom_pack(*atom));
            self.e.gather(element, address, &offsets, access)
        };
        self.e.begin_else(&mut edge, &Carried::packs([gathered]));
        let nearest = self.clamped_word(first, max);
        let nearest = at(self.e, nearest);
        let repeated = self.e.load(element, 1, nearest, access);
        let repeated = self.e.splat(&repeated, lanes as usize);
        let outside = self.e.end_if(edge, &Carried::packs([repeated]));
        self.e.end_if(inside, &outside).packs.pop()
    }

    /// Dense packs have too many lanes to gather. The stack gets the nearest whole pack of the row `0..=max` between
    /// packs of its two ends, and the lanes from `first` on, of which some lie in the row, are read from there.
    fn load_across_edge(
        &mut self,
        row: Address,
        element: ElementType,
        first: Word,
        [lanes, max]: [i64; 2],
        access: Access,
    ) -> Pack {
        let (size, nearest) = (element.bytes() as i64, self.clamped_word(first, max + 1 - lanes));
        let inside = self.e.element_address(row.base, nearest, size).plus(row.offset);
        let slot = self.e.stack_slot(3 * (lanes * size) as usize);
        for (place, (address, stride)) in (0..).zip([(row, 0), (inside, 1), (row.plus(max * size), 0)]) {
            let pack = self.e.load_strided(element, lanes as usize, address, stride, access);
            self.e.store(&pack, Address::from(slot).plus(place * lanes * size));
        }
        let shift = self.e.sub(first, nearest);
        let start = self.e.element_address(slot, shift, size).plus(lanes * size);
        self.e.load(element, lanes as usize, start, Access::Ordered)
    }
}
