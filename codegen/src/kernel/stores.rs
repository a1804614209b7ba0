//! The stores of a kernel's results.
//!
//! Strided stores that together fill a run of memory, such as a point's coordinates or a complex number's parts, wait for
//! each other, and are then shuffled into whole vectors.

use hlolift_frontend::Comparison;
use hlolift_passes::machine::LINE;

use super::elements::Elements;
use super::memory::{Spread, at_offsets, prefetch};
use crate::emit::{Address, Carried, Emitter, Likelihood, Pack, Word};
use crate::index::{Atom, AtomKind, Expr};
use crate::schedule::{AccessPlan, MOST_INTERLEAVED};

struct Waiting {
    address: Address,
    stride: i64,
    pack: Pack,
}

pub struct Stores {
    pub results: Vec<Address>,
    waiting: Vec<Waiting>,
    /// How many loops and branches are open around the kernel.
    depth: usize,
    /// For each result, the packs that were stored outside the kernel's own loops and branches, with their offsets.
    held: Vec<Vec<(usize, Pack)>>,
}

impl Stores {
    pub fn new(e: &Emitter, results: &[Address]) -> Self {
        Self { results: results.into(), waiting: Vec::new(), depth: e.depth(), held: vec![Vec::new(); results.len()] }
    }

    /// Nothing may read the elements until [`Self::flush`], which must come before the loop's body ends.
    pub fn store(&mut self, x: &mut Elements, result: usize, offset: Expr, pack: &Pack) {
        let (base, plan) = (self.results[result], x.plan.access(x.function.parameters().len() + result));
        match x.locate(base, pack.element, offset) {
            (address, Spread::Strided { lanes, stride: 1 }) => {
                let pack = x.e.splat(pack, lanes);
                let is_aligned = plan.non_temporal.then(|| starts_a_line(x, &pack, base, offset)).flatten();
                contiguous(x.e, &pack, address, plan, is_aligned);
            }
            (address, Spread::Strided { lanes, stride }) => {
                let pack = x.e.splat(pack, lanes);
                self.interleave(x.e, Waiting { address, stride, pack });
            }
            (address, Spread::Fixed(offsets)) => {
                let pack = x.e.splat(pack, offsets.len());
                x.e.store_each(&pack, &at_offsets(address, pack.element, &offsets));
            }
            (address, Spread::Scattered(offsets)) => {
                let lane_address = |lane| {
                    let offset = x.e.lane_word(&offsets, lane);
                    x.e.element_address(address.base, offset, pack.element.bytes() as i64).plus(address.offset)
                };
                let addresses: Vec<Address> = (0..offsets.lanes).map(lane_address).collect();
                let pack = x.e.splat(pack, offsets.lanes);
                x.e.store_each(&pack, &addresses);
            }
        }
        if self.depth == x.e.depth()
            && let Some(offsets) = x.algebra.in_each_lane(offset)
            && offsets.windows(2).all(|pair| pair[1] == pair[0] + 1)
        {
            self.held[result].push((offsets[0] as usize, x.e.splat(pack, offsets.len())));
        }
    }

    fn interleave(&mut self, e: &mut Emitter, store: Waiting) {
        let Waiting { address, stride, .. } = store;
        if !(2..=MOST_INTERLEAVED).contains(&stride) {
            return e.store_strided(&store.pack, address, stride);
        }
        let (lanes, bytes) = (store.pack.lanes, store.pack.element.bytes() as i64);
        self.waiting.push(store);
        let first = address.plus((1 - stride) * bytes);
        let is_part = |other: &Waiting| {
            (other.address.base, other.stride, other.pack.lanes) == (first.base, stride, lanes)
                && (first.offset..=address.offset).contains(&other.address.offset)
        };
        if self.waiting.iter().filter(|other| is_part(other)).count() as i64 != stride {
            return;
        }
        let mut parts: Vec<Waiting> = self.waiting.extract_if(.., |other| is_part(other)).collect();
        parts.sort_by_key(|part| part.address.offset);
        let parts: Vec<Pack> = parts.into_iter().map(|part| part.pack).collect();
        if stride == 4 {
            for (lane, point) in e.transpose(&parts).iter().enumerate() {
                e.store(point, first.plus(lane as i64 * stride * bytes));
            }
        } else {
            let places: Vec<_> = (0..lanes).flat_map(|lane| parts.iter().map(move |part| (part, lane))).collect();
            let run = e.collect(&places);
            e.store(&run, first);
        }
    }

    /// Makes the stores that have found no others to fill their gaps.
    pub fn flush(&mut self, e: &mut Emitter) {
        self.waiting.drain(..).for_each(|Waiting { address, stride, pack }| e.store_strided(&pack, address, stride));
    }

    /// Returns each result that is whole in a few registers, as well as in memory.
    pub fn finish(self, x: &mut Elements) -> Vec<Option<Vec<Pack>>> {
        assert!(self.waiting.is_empty(), "every store is made");
        if x.plan.accesses.iter().any(|plan| plan.non_temporal) {
            x.e.fence();
        }
        let whole = |(mut stored, &result): (Vec<(usize, Pack)>, _)| {
            stored.sort_by_key(|&(offset, _)| offset);
            let end = stored.iter().try_fold(0, |end, (offset, pack)| (*offset == end).then_some(end + pack.lanes));
            let registers: usize = stored.iter().map(|(_, pack)| pack.registers()).sum();
            (end == Some(x.function.ty(result).count()) && registers <= x.e.registers() / 2)
                .then(|| stored.into_iter().map(|(_, pack)| pack).collect())
        };
        self.held.into_iter().zip(x.function.results()).map(whole).collect()
    }
}

/// For a pack of whole lines, whether it starts on one, if the array's own alignment alone decides that.
fn starts_a_line(x: &mut Elements, pack: &Pack, base: Address, offset: Expr) -> Option<Word> {
    let (sum, size, line) = (x.algebra.sum(offset), pack.element.bytes() as i64, LINE as i64);
    let keeps_alignment =
        |&(atom, factor): &(Atom, i64)| *x.algebra.kind(atom) == AtomKind::Lane || factor * size % line == 0;
    (x.e.fills_lines(pack) && sum.terms.iter().all(keeps_alignment)).then_some(())?;
    let first = x.e.address_word(base.plus(sum.constant * size % line));
    let (mask, zero) = (x.e.word(line - 1), x.e.word(0));
    let past = x.e.and(first, mask);
    Some(x.e.compare_words(Comparison::Eq, past, zero))
}

/// The store is non-temporal where `is_aligned` is given and holds.
fn contiguous(e: &mut Emitter, pack: &Pack, address: Address, plan: AccessPlan, is_aligned: Option<Word>) {
    let branch = is_aligned.map(|is_aligned| {
        let mut branch = e.begin_if(is_aligned, Likelihood::Even);
        e.store_non_temporal(pack, address);
        e.begin_else(&mut branch, &Carried::default());
        branch
    });
    if let Some(ahead) = plan.prefetch {
        prefetch(e, ahead, address, pack.lanes, [pack.element.bytes() as i64; 2]);
    }
    e.store(pack, address);
    if let Some(branch) = branch {
        e.end_if(branch, &Carried::default());
    }
}
