//! Dense packs: types of 8 and 16 bits in lanes of their own width, four or two times as many to a register.
//!
//! A function has them only if it asks, at 128 or 256 bits. An operation that has no instructions for such lanes runs
//! on 32-bit lanes, as it does in any other function, so every operation gives the same results either way.

use cranelift_codegen::ir::{Opcode, Value, types};
use hlolift_frontend::ElementType;
use smallvec::SmallVec;

use super::lanes::Source;
use super::node::NodeKind;
use super::pack::{extends_sign, width};
use super::register::low_bits;
use super::{Emitter, Intrinsic, Pack};

/// The bytes in a block, within which AVX2 shuffles.
const BLOCK: usize = 16;

/// For each element of a result, its index in one register followed by another, unless it may become anything.
type Pattern = [Option<usize>];

/// The same choice in elements of `size` times the width, if it moves those whole.
fn coarser(pattern: &Pattern, size: usize) -> Option<Vec<Option<usize>>> {
    let whole = |group: &Pattern| {
        let index = group.iter().flatten().next().map(|index| index / size);
        let fits = |(place, pick): (usize, &Option<usize>)| pick.is_none() || *pick == index.map(|i| i * size + place);
        group.iter().enumerate().all(fits).then_some(index)
    };
    pattern.chunks(size).map(whole).collect()
}

fn matches(pattern: &Pattern, expected: impl Fn(usize) -> usize) -> bool {
    pattern.iter().enumerate().all(|(place, index)| index.is_none_or(|index| index == expected(place)))
}

impl Emitter {
    /// The widest vectors that dense packs have.
    const DENSE_BITS: u32 = 256;

    /// Makes the packs of a function with vectors dense, before it has any.
    pub fn hold_densely(&mut self) {
        let has_packs = self.function.dfg.values().any(|value| self.type_of(value).is_vector());
        assert!(self.bits > 0 && !has_packs, "a function with vectors, and no packs yet");
        (self.bits, self.is_dense) = (self.bits.min(Self::DENSE_BITS), true);
    }

    pub fn has_dense_packs(&self) -> bool {
        self.is_dense
    }

    /// Whether the type's lanes have fewer than 32 bits.
    pub(super) fn is_dense(&self, element: ElementType) -> bool {
        self.is_dense && width(element) < 32
    }

    /// Integers or masks in lanes of this width, extended as their type says or cut short.
    pub(super) fn resized(&mut self, pack: &Pack, bits: u32) -> Pack {
        let (mut pack, signed) = (pack.clone(), pack.element == ElementType::Pred || extends_sign(pack.element));
        while self.bits_per_lane(&pack) < bits {
            pack = self.reloaded(&pack, signed).unwrap_or_else(|| self.widen_lanes(&pack, pack.element, signed));
        }
        while self.bits_per_lane(&pack) > bits {
            let packs_down = self.is_wide() && self.bits_per_lane(&pack) <= 32 && !pack.is_uniform();
            pack = if packs_down { self.packed_down(&pack) } else { self.narrow_lanes(&pack, pack.element) };
        }
        pack
    }

    /// Lanes of twice the width straight from memory, for a dense pack that is whole registers of read-only loads.
    fn reloaded(&mut self, pack: &Pack, signed: bool) -> Option<Pack> {
        let ty = self.type_of(pack.parts[0]);
        (self.is_wide() && ty.lane_bits() < 32).then_some(())?;
        let (wider, bits) = (self.register_of(ty.lane_type().double_width()?), ty.lane_bits() as u8);
        let half = |half: usize| {
            let (NodeKind::Load(Opcode::Load, offset), &[base]) = self.definition(pack.parts[half / 2])? else {
                return None;
            };
            let offset = self.word(i64::from(offset) + (half % 2 * BLOCK) as i64);
            let block = self.intrinsic(Intrinsic::LoadLow(BLOCK as u8), ty, &[base, offset.0]);
            Some(self.intrinsic(Intrinsic::Extend { bits, signed }, wider, &[block]))
        };
        let parts = (0..pack.lanes.div_ceil(wider.lane_count() as usize)).map(half).collect::<Option<_>>()?;
        Some(Pack { parts, ..*pack })
    }

    /// The low halves of lanes, by AVX2's saturating packs: a mask is in their signed range, and the rest is cut first.
    fn packed_down(&mut self, pack: &Pack) -> Pack {
        let lane = self.type_of(pack.parts[0]).lane_type().half_width().expect("a narrower lane");
        let (ty, signed) = (self.register_of(lane), pack.element == ElementType::Pred);
        let join = |pair: &[Value]| {
            let halves = [pair[0], pair[pair.len() - 1]]
                .map(|part| if signed { part } else { self.op_with(Opcode::Band, part, low_bits(lane.bits())) });
            let blocks = self.intrinsic(Intrinsic::Saturate { signed }, ty, &halves);
            let ordered = self.shuffle_dwords(blocks, blocks, &[0, 1, 4, 5, 2, 3, 6, 7].map(Some));
            self.cast(ty, ordered)
        };
        Pack { parts: pack.parts.chunks(2).map(join).collect(), ..*pack }
    }

    /// The pack as a function without dense packs holds it.
    pub(super) fn widened(&mut self, pack: &Pack) -> Pack {
        if self.is_dense && self.bits_per_lane(pack) < 32 { self.with_lane_bits(pack, 32) } else { pack.clone() }
    }

    /// Runs an operation on dense packs as a function without them would.
    pub(super) fn in_wide_lanes<const N: usize>(
        &mut self,
        packs: [&Pack; N],
        operation: impl FnOnce(&mut Self, [&Pack; N]) -> Pack,
    ) -> Pack {
        let packs = packs.map(|pack| self.widened(pack));
        self.is_dense = false;
        let result = operation(self, packs.each_ref());
        self.is_dense = true;
        self.with_lane_bits(&result, width(result.element))
    }

    /// x86 shifts no bytes, so pairs of them are shifted, and lose the bits that cross. The amount is from 1 to 7.
    pub(super) fn shift_bytes(&mut self, opcode: Opcode, a: Value, amount: u32) -> Value {
        let pairs = self.cast(self.register_of(types::I16), a);
        let (logical, kept) = match opcode {
            Opcode::Ishl => (Opcode::Ishl, 0xff << amount),
            _ => (Opcode::Ushr, 0xff >> amount),
        };
        let shifted = self.shift_by(logical, pairs, amount);
        let shifted = self.cast(self.type_of(a), shifted);
        let shifted = self.op_with(Opcode::Band, shifted, kept);
        if opcode != Opcode::Sshr {
            return shifted;
        }
        let flipped = self.op_with(Opcode::Bxor, shifted, 0x80 >> amount);
        self.op_with(Opcode::Isub, flipped, 0x80 >> amount)
    }

    /// Nor does it multiply them, so the even and the odd bytes are each multiplied in pairs.
    pub(super) fn multiply_bytes(&mut self, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        let [a, b] = [a, b].map(|bytes| self.cast(self.register_of(types::I16), bytes));
        let even = self.op2(Opcode::Imul, a, b);
        let even = self.op_with(Opcode::Band, even, 0xff);
        let (lowered, in_place) = (self.shift_by(Opcode::Ushr, a, 8), self.op_with(Opcode::Band, b, 0xff00));
        let odd = self.op2(Opcode::Imul, lowered, in_place);
        let both = self.op2(Opcode::Bor, even, odd);
        self.cast(ty, both)
    }

    /// The upper half of a product of dense packs.
    pub(super) fn multiply_high_densely(&mut self, a: &Pack, b: &Pack) -> Pack {
        let (element, bits) = (a.element, width(a.element));
        if bits == 16 && self.is_wide() {
            return self.map2(if element.is_signed() { Opcode::Smulhi } else { Opcode::Umulhi }, a, b);
        }
        let double = ElementType::integer(element.is_signed(), 2 * element.bits());
        self.formula([a, b], |[a, b]| ((a.convert(double) * b.convert(double)) >> i64::from(bits)).convert(element))
    }

    /// [`Emitter::shuffle`] for lanes of 8 or 16 bits.
    pub(super) fn shuffle_densely(&mut self, a: Value, b: Value, pattern: &Pattern) -> Value {
        let ty = self.type_of(a);
        let size = ty.lane_bits() as usize / 8;
        let byte = |byte: usize| pattern[byte / size].map(|index| index * size + byte % size);
        let bytes: Vec<_> = (0..ty.bytes() as usize).map(byte).collect();
        let shuffled = match coarser(&bytes, 4) {
            Some(dwords) => self.shuffle_dwords(a, b, &dwords),
            None => {
                let [a, b] = [a, b].map(|register| self.cast(self.register_of(types::I8), register));
                if self.is_wide() {
                    self.shuffle_wide_bytes(a, b, &bytes)
                } else {
                    let picks = std::array::from_fn(|byte| bytes[byte].unwrap_or(byte) as u8);
                    self.pure(NodeKind::ShuffleBytes(picks), types::I8X16, &[a, b])
                }
            }
        };
        self.cast(ty, shuffled)
    }

    fn shuffle_dwords(&mut self, a: Value, b: Value, pattern: &Pattern) -> Value {
        let [a, b] = [a, b].map(|register| self.cast(self.register_of(types::I32), register));
        self.shuffle(a, b, pattern)
    }

    fn shuffle_wide_bytes(&mut self, a: Value, b: Value, pattern: &Pattern) -> Value {
        let (ty, count) = (self.type_of(a), pattern.len());
        if pattern.iter().enumerate().all(|(byte, index)| index.is_none_or(|index| index % count == byte)) {
            let from_a = self.lanes_constant(ty, |byte| if pattern[byte] == Some(byte) { u64::MAX } else { 0 });
            return self.pure(NodeKind::Plain(Opcode::Bitselect), ty, &[from_a, a, b]);
        }
        for (size, high) in [(1, false), (1, true), (2, false), (2, true)] {
            let first = |byte: usize| byte / BLOCK * BLOCK + usize::from(high) * BLOCK / 2;
            let source = |byte: usize| byte / size % 2 * count + first(byte) + byte % BLOCK / size / 2 * size;
            if matches(pattern, |byte| source(byte) + byte % size) {
                return self.intrinsic(Intrinsic::Interleave { bits: 8 * size as u8, high }, ty, &[a, b]);
            }
        }
        let source = |index: &Option<usize>| index.map(|index| ([a, b][index / count], index % count));
        self.pick_bytes(&pattern.iter().map(source).collect::<Vec<_>>())
    }

    /// [`Emitter::pick`] for lanes of 8 or 16 bits, from any number of wide registers at once.
    pub(super) fn pick_densely(&mut self, sources: &[Source]) -> Value {
        let ty = self.type_of(sources[0].0);
        let size = ty.lane_bits() as usize / 8;
        let source = |byte: usize| {
            let &(register, lane) = sources.get(byte / size)?;
            Some((register, lane.map_or(byte, |lane| lane * size + byte % size)))
        };
        let picked = self.pick_bytes(&(0..2 * BLOCK).map(source).collect::<Vec<_>>());
        self.cast(ty, picked)
    }

    /// Takes a register and its byte for each byte that matters. Each round brings to each half of the result one of
    /// the blocks that it needs, and picks from that.
    fn pick_bytes(&mut self, sources: &[Option<(Value, usize)>]) -> Value {
        let ty = self.register_of(types::I8);
        let needs = [&sources[..BLOCK], &sources[BLOCK..]].map(|half| {
            let mut blocks: Vec<_> = half.iter().flatten().map(|&(register, byte)| (register, byte / BLOCK)).collect();
            blocks.sort_unstable();
            blocks.dedup();
            blocks
        });
        let rounds = (0..needs[0].len().max(needs[1].len())).map(|round| {
            let block = |half: usize| needs[half].get(round).copied();
            let [a, b] = [0, 1].map(|half| block(half).or(block(1 - half)).expect("a half needs this round").0);
            let dword = |dword: usize| Some(dword / 4 * 8 + block(dword / 4)?.1 * 4 + dword % 4);
            let blocks = self.shuffle_dwords(a, b, &(0..8).map(dword).collect::<Vec<_>>());
            let picks = self.lanes_constant(ty, |place| match sources[place] {
                Some((register, byte)) if Some((register, byte / BLOCK)) == block(place / BLOCK) => {
                    (byte % BLOCK) as u64
                }
                _ => 0x80,
            });
            self.intrinsic(Intrinsic::PickBytes, ty, &[blocks, picks])
        });
        let rounds: SmallVec<[Value; 4]> = rounds.collect();
        rounds.into_iter().reduce(|x, y| self.op2(Opcode::Bor, x, y)).expect("a byte is picked")
    }
}
