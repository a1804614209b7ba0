//! Finds the cheapest instructions for a choice of 32-bit lanes from two registers.
//!
//! A pattern gives each lane of the result an index into the lanes of `a` followed by those of `b`, or [`ANY_LANE`].

use iced_x86::Code;
use regalloc2::VReg;

use super::Selector;
use crate::backend::wide::machine::{Arg, Constant, View};
use crate::backend::wide::table::{self, Row};
use crate::emit::ANY_LANE;

/// The lanes that matter, each with its index.
fn picks(pattern: &[u8]) -> impl Iterator<Item = (usize, usize)> + Clone {
    pattern.iter().enumerate().filter(|(_, index)| **index != ANY_LANE).map(|(lane, &index)| (lane, index.into()))
}

fn matches(pattern: &[u8], expected: impl Fn(usize) -> usize) -> bool {
    picks(pattern).all(|(lane, index)| index == expected(lane))
}

/// Packs fields of `bits` bits into an immediate, if each lane asks for a field and a value, and they agree.
fn immediate(pattern: &[u8], bits: usize, field: impl Fn(usize, usize) -> Option<(usize, usize)>) -> Option<Arg> {
    let mut fields = [None; 4];
    for (lane, index) in picks(pattern) {
        let (field, value) = field(lane, index)?;
        if *fields[field].get_or_insert(value) != value {
            return None;
        }
    }
    Some(Arg::byte(fields.iter().enumerate().map(|(field, value)| value.unwrap_or(0) << (field * bits)).sum()))
}

impl Selector<'_> {
    pub(super) fn shuffle(&mut self, a: VReg, b: VReg, pattern: &[u8]) -> VReg {
        let count = pattern.len();
        let renamed = |rename: &dyn Fn(usize) -> Option<usize>| -> Vec<u8> {
            let rename =
                |index: u8| Some(index).filter(|&index| index != ANY_LANE).and_then(|index| rename(index.into()));
            pattern.iter().map(|&index| rename(index).map_or(ANY_LANE, |index| index as u8)).collect()
        };
        if picks(pattern).all(|(_, index)| index < count) {
            return self.shuffle_one(a, pattern);
        }
        let swapped = renamed(&|index| Some(index ^ count));
        if let Some(result) = self.single_shuffle(a, b, pattern).or_else(|| self.single_shuffle(b, a, &swapped)) {
            return result;
        }
        if self.kernel.avx512 {
            let indices = self.indices(pattern);
            let inputs = [Arg::Use(indices, View::Zmm), Arg::any(b, View::Zmm)];
            return self.update(Code::EVEX_Vpermt2ps_zmm_k1z_zmm_zmmm512b32, View::Zmm, a, &inputs);
        }
        // If each block of each source gives at most two lanes, as for every other lane, those can be brought together.
        let (mut together, mut rest) = ([ANY_LANE; 8], [ANY_LANE; 8]);
        let fits = picks(pattern).all(|(lane, index)| {
            let first = index % 8 / 4 * 4 + index / 8 * 2;
            let place = (first..first + 2).find(|&place| [ANY_LANE, index as u8].contains(&together[place]));
            place.map(|place| (together[place], rest[lane]) = (index as u8, place as u8)).is_some()
        });
        if fits && let Some(both) = self.single_shuffle(a, b, &together) {
            return self.shuffle_one(both, &rest);
        }
        let from_a = self.shuffle_one(a, &renamed(&|index| (index < count).then_some(index)));
        let from_b = self.shuffle_one(b, &renamed(&|index| index.checked_sub(count)));
        self.blend_lanes(from_a, from_b, pattern)
    }

    fn shuffle_one(&mut self, a: VReg, pattern: &[u8]) -> VReg {
        let (count, full) = (pattern.len(), self.kernel.full());
        if matches(pattern, |lane| lane) {
            return a;
        }
        let in_blocks = |lane: usize, index: usize| (lane / 4 == index / 4).then_some((lane % 4, index % 4));
        if let Some(order) = immediate(pattern, 2, in_blocks) {
            return self.two_sources(table::SHUFFLE_IN_BLOCKS, a, a, Some(order));
        }
        for width in [1, 2] {
            if matches(pattern, |lane| lane % width) {
                return self.define(self.code(table::BROADCAST[width - 1]), full, &[Arg::Use(a, View::Xmm)]);
            }
        }
        if matches(pattern, |lane| lane + count / 2) {
            return self.define(self.code(table::UPPER_HALF), self.half(), &[Arg::Use(a, full), Arg::byte(1)]);
        }
        if self.kernel.avx512 {
            let blocks = |lane: usize, index: usize| (lane % 4 == index % 4).then_some((lane / 4, index / 4));
            if let Some(order) = immediate(pattern, 2, blocks) {
                return self.two_sources(table::SHUFFLE_BLOCKS, a, a, Some(order));
            }
        } else if matches(pattern, |lane| lane ^ 4) {
            return self.two_sources(table::SHUFFLE_BLOCKS, a, a, Some(Arg::byte(1)));
        } else if let Some(order) =
            immediate(pattern, 2, |lane, index| (lane % 2 == index % 2).then_some((lane / 2, index / 2)))
        {
            return self.define(Code::VEX_Vpermpd_ymm_ymmm256_imm8, full, &[Arg::any(a, full), order]);
        }
        // One lane into all. On AMD's cores this takes half as long as the general way.
        if let Some((_, one)) = picks(pattern).next().filter(|&(_, one)| count == 8 && matches(pattern, |_| one)) {
            let spread = self.two_sources(table::SHUFFLE_IN_BLOCKS, a, a, Some(Arg::byte(one % 4 * 0x55)));
            return self.two_sources(table::SHUFFLE_BLOCKS, spread, spread, Some(Arg::byte(one / 4 * 0x11)));
        }
        let indices = self.indices(pattern);
        self.two_sources(table::PERMUTE, indices, a, None)
    }

    /// One instruction without a register of indices, if there is one for the sources in this order.
    fn single_shuffle(&mut self, a: VReg, b: VReg, pattern: &[u8]) -> Option<VReg> {
        let count = pattern.len();
        if picks(pattern).all(|(lane, index)| index % count == lane) {
            return Some(self.blend_lanes(a, b, pattern));
        }
        for (row, first) in [(table::INTERLEAVE_LOW, 0), (table::INTERLEAVE_HIGH, 2)] {
            if matches(pattern, |lane| lane % 2 * count + lane / 4 * 4 + first + lane % 4 / 2) {
                return Some(self.two_sources(row, a, b, None));
            }
        }
        // The first two lanes of each block from that block of `a`, and the others from that of `b`.
        let in_blocks = |lane: usize, index: usize| {
            (index / 4 == (lane % 4 / 2 * count + lane) / 4).then_some((lane % 4, index % 4))
        };
        if let Some(order) = immediate(pattern, 2, in_blocks) {
            return Some(self.two_sources(table::SHUFFLE_IN_BLOCKS, a, b, Some(order)));
        }
        if matches(pattern, |lane| lane + lane / (count / 2) * (count / 2)) {
            let inputs = [Arg::Use(a, self.kernel.full()), Arg::any(b, self.half()), Arg::byte(1)];
            return Some(self.define(self.code(table::JOIN_LOWER_HALVES), self.kernel.full(), &inputs));
        }
        // AVX2 takes any of the four blocks for either half; AVX-512 takes two blocks of `a` and then two of `b`.
        let order = if self.kernel.avx512 {
            immediate(pattern, 2, |lane, index| {
                (lane % 4 == index % 4 && lane / 8 == index / 16).then_some((lane / 4, index / 4 % 4))
            })
        } else {
            immediate(pattern, 4, |lane, index| (lane % 4 == index % 4).then_some((lane / 4, index / 4)))
        };
        Some(self.two_sources(table::SHUFFLE_BLOCKS, a, b, Some(order?)))
    }

    /// Takes each lane in place, from the source that the pattern names.
    fn blend_lanes(&mut self, a: VReg, b: VReg, pattern: &[u8]) -> VReg {
        let from_b: usize = picks(pattern).map(|(lane, index)| (index / pattern.len()) << lane).sum();
        if !self.kernel.avx512 {
            let inputs = [Arg::Use(a, View::Ymm), Arg::any(b, View::Ymm), Arg::byte(from_b)];
            return self.define(Code::VEX_Vblendps_ymm_ymm_ymmm256_imm8, View::Ymm, &inputs);
        }
        let (mask, result) =
            (self.constant(Constant::Mask(from_b as u64)), self.two_sources(table::BLEND[0], a, b, None));
        let blend = self.last();
        (blend.mask, blend.broadcast) = (Some((mask, false)), 4);
        result
    }

    fn two_sources(&mut self, row: Row, a: VReg, b: VReg, order: Option<Arg>) -> VReg {
        let full = self.kernel.full();
        let result = self.define(self.code(row), full, &[Arg::Use(a, full), Arg::any(b, full)]);
        self.last().args.extend(order);
        result
    }

    fn indices(&mut self, pattern: &[u8]) -> VReg {
        self.dwords(|lane| if pattern[lane] == ANY_LANE { 0 } else { pattern[lane].into() })
    }
}
