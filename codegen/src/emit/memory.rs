//! Loads and stores. None touches a byte outside the elements that it names, except that a strided load may read what
//! lies between them. None needs more than the alignment of its element.

use cranelift_codegen::ir::{InstBuilder, Opcode, StackSlotData, StackSlotKind, Type, Value, types};
use hlolift_frontend::ElementType::{self, Pred, S32, S64, U8};
use hlolift_frontend::{BinaryOp, Comparison};
use hlolift_passes::machine::LINE;

use super::lanes::Source;
use super::node::{NodeKind, memory_flags};
use super::pack::{extends_sign, width};
use super::{Emitter, Intrinsic, Pack, Word};

/// A base and an offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Word,
    pub offset: i64,
}

impl Address {
    #[must_use]
    pub fn plus(self, bytes: i64) -> Self {
        Address { base: self.base, offset: self.offset.wrapping_add(bytes) }
    }
}

impl From<Word> for Address {
    fn from(base: Word) -> Self {
        Address { base, offset: 0 }
    }
}

/// What a load may assume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Nothing writes the bytes while the function runs, so equal loads are merged, and hoisted like arithmetic.
    ReadOnly,
    /// The load stays in order with stores and calls.
    Ordered,
}

/// The sizes and offsets of the fewest power-of-two pieces, of at most 8 bytes, that make up so many bytes.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    [8, 4, 2, 1].into_iter().filter(move |size| bytes & size != 0).map(move |size| (size, bytes & !(2 * size - 1)))
}

/// Where a prefetch brings its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cache {
    L1,
    L2,
}

impl Emitter {
    /// `base + index * element_bytes`.
    pub fn element_address(&mut self, base: Word, index: Word, element_bytes: i64) -> Address {
        let offset = self.mul_constant(index, element_bytes);
        self.add(base, offset).into()
    }

    /// The address as one word.
    pub fn address_word(&mut self, address: Address) -> Word {
        self.add_constant(address.base, address.offset)
    }

    /// As [`Self::address_word`], but made exactly here. A shared one would be spilled from its first use to its last.
    pub fn fresh_address_word(&mut self, address: Address) -> Word {
        if address.offset == 0 {
            return address.base;
        }
        let offset = self.word(address.offset);
        Word(self.ordered(NodeKind::Plain(Opcode::Iadd), types::I64, &[address.base.0, offset.0]))
    }

    /// Memory of the function's own, aligned to 64 bytes. Each call of this makes more.
    pub fn stack_slot(&mut self, bytes: usize) -> Word {
        // Cranelift aligns a frame to 16 bytes only; the wide back end aligns it to 64.
        let (padding, alignment) = if self.is_wide() { (0, 6) } else { (48, 4) };
        let size = u32::try_from(bytes + padding).expect("a stack slot is small");
        let slot =
            self.function.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size, alignment));
        let start = self.cursor().ins().stack_addr(types::I64, slot, 0);
        let start = self.defined_here(start);
        if self.is_wide() {
            return start;
        }
        let (padded, mask) = (self.add_constant(start, padding as i64), self.word(-64));
        self.and(padded, mask)
    }

    /// The lane as which a piece of this many bytes is moved. On Arm a float goes straight to or from a vector register.
    fn piece_type(&self, size: usize) -> Type {
        match size {
            4 if self.has_neon() => types::F32,
            8 if self.has_neon() => types::F64,
            _ => Type::int_with_byte_size(size as u16).expect("a power of two"),
        }
    }

    /// Asks for the cache line. It never faults, and does nothing in a function that has no such instruction.
    pub fn prefetch(&mut self, address: Address, cache: Cache) {
        if self.is_wide() || self.has_neon() {
            let operands = self.intrinsic_address(address);
            self.intrinsic_effect(Intrinsic::Prefetch(cache), &operands);
        }
    }

    /// A base, and a displacement that leaves room for a register's bytes after it.
    fn displaced(&mut self, address: Address) -> (Value, i32) {
        let (term, constant) = self.split_constant(address.base);
        match (term, constant.wrapping_add(address.offset)) {
            (Some(base), offset) if offset.unsigned_abs() < 1 << 30 => (base, offset as i32),
            _ => (self.address_word(address).0, 0),
        }
    }

    fn intrinsic_address(&mut self, address: Address) -> [Value; 2] {
        let (base, offset) = self.displaced(address);
        [base, self.word(offset.into()).0]
    }

    fn read(&mut self, kind: NodeKind, ty: Type, args: &[Value], access: Access) -> Value {
        if access == Access::ReadOnly { self.pure(kind, ty, args) } else { self.ordered(kind, ty, args) }
    }

    /// Loads so many bytes as the type, extending them if they are fewer than it has.
    fn load_as(&mut self, ty: Type, bytes: usize, signed: bool, address: Address, access: Access) -> Value {
        let opcode = match (bytes, signed) {
            _ if bytes == ty.bytes() as usize => Opcode::Load,
            (1, false) => Opcode::Uload8,
            (1, true) => Opcode::Sload8,
            (2, false) => Opcode::Uload16,
            (2, true) => Opcode::Sload16,
            (_, false) => Opcode::Uload32,
            (_, true) => Opcode::Sload32,
        };
        let (base, offset) = self.displaced(address);
        self.read(NodeKind::Load(opcode, offset), ty, &[base], access)
    }

    /// Stores the low bytes of a scalar integer, or the whole of any value.
    fn store_bytes(&mut self, value: Value, bytes: usize, address: Address) {
        let (base, offset) = self.displaced(address);
        let whole = bytes == self.type_of(value).bytes() as usize;
        let mut at = self.cursor();
        match bytes {
            _ if whole => at.ins().store(memory_flags(), value, base, offset),
            1 => at.ins().istore8(memory_flags(), value, base, offset),
            2 => at.ins().istore16(memory_flags(), value, base, offset),
            _ => at.ins().istore32(memory_flags(), value, base, offset),
        };
    }

    /// An integer or pred, extended as its type says; or the bits of a float.
    pub fn load_word(&mut self, element: ElementType, address: Address, access: Access) -> Word {
        Word(self.load_as(types::I64, element.bytes(), extends_sign(element), address, access))
    }

    /// Stores as many of the word's low bytes as the element has.
    pub fn store_word(&mut self, element: ElementType, word: Word, address: Address) {
        self.store_bytes(word.0, element.bytes(), address);
    }

    /// Loads bytes and tests them, as a pred is 0 or 1 in memory.
    fn load_pred(&mut self, load: impl FnOnce(&mut Self) -> Pack) -> Pack {
        let (bytes, zero) = (load(self), self.constant(U8, 0));
        self.compare(Comparison::Gt, &bytes, &zero)
    }

    /// Loads consecutive elements. One lane is a uniform pack.
    pub fn load(&mut self, element: ElementType, lanes: usize, address: Address, access: Access) -> Pack {
        if element == Pred {
            return self.load_pred(|e| e.load(U8, lanes, address, access));
        }
        if lanes == 1 {
            return self.load_each(element, &[address], access);
        }
        let per_part = self.lanes_per_register(element);
        let parts = (0..lanes).step_by(per_part).map(|first| {
            self.load_part(element, per_part.min(lanes - first), address.plus((first * element.bytes()) as i64), access)
        });
        Pack { element, lanes, parts: parts.collect() }
    }

    /// Loads consecutive elements into the first lanes of one register.
    fn load_part(&mut self, element: ElementType, lanes: usize, address: Address, access: Access) -> Value {
        let (ty, bytes, signed) = (self.register_type(element), lanes * element.bytes(), extends_sign(element));
        if self.bits == 0 || bytes == ty.bytes() as usize {
            return self.load_as(ty, bytes, signed, address, access);
        }
        let bits = width(element) as u8;
        let extends = u32::from(bits) < ty.lane_bits();
        if self.is_wide() {
            let operands = self.intrinsic_address(address);
            let low = self.read(NodeKind::Intrinsic(Intrinsic::LoadLow(bytes as u8)), ty, &operands, access);
            return if extends { self.intrinsic(Intrinsic::Extend { bits, signed }, ty, &[low]) } else { low };
        }
        let mut register = None;
        for (size, offset) in pieces(bytes) {
            // Cranelift cannot start a vector from fewer than 32 bits.
            let lane = if offset == 0 && size < 4 { types::I32 } else { self.piece_type(size) };
            let (vector, piece) =
                (self.register_of(lane), self.load_as(lane, size, false, address.plus(offset as i64), access));
            register = Some(match register {
                None => self.op_to(Opcode::ScalarToVector, vector, piece),
                Some(earlier) => {
                    let earlier = self.cast(vector, earlier);
                    self.pure(NodeKind::InsertLane((offset / size) as u8), vector, &[earlier, piece])
                }
            });
        }
        let mut register = register.expect("a lane");
        for narrow in
            [types::I8X16, types::I16X8].into_iter().filter(|narrow| extends && narrow.lane_bits() >= bits.into())
        {
            register = self.cast(narrow, register);
            register = self.op1(if signed { Opcode::SwidenLow } else { Opcode::UwidenLow }, register);
        }
        self.cast(ty, register)
    }

    /// Loads each lane from an address of its own.
    pub fn load_each(&mut self, element: ElementType, addresses: &[Address], access: Access) -> Pack {
        if element == Pred {
            return self.load_pred(|e| e.load_each(U8, addresses, access));
        }
        if self.is_dense(element) {
            return self.in_wide_lanes([], |e, []| e.load_each(element, addresses, access));
        }
        let ty = self.register_type(element);
        if self.is_wide() && width(element) >= 32 {
            let splats = addresses.iter().map(|&address| {
                let operands = self.intrinsic_address(address);
                (self.read(NodeKind::Intrinsic(Intrinsic::LoadSplat), ty, &operands, access), None)
            });
            let splats: Vec<Source> = splats.collect();
            return self.pack_from(element, &splats);
        }
        let parts = addresses.chunks(ty.lane_count() as usize).map(|addresses| {
            let load = |&address| self.load_as(ty.lane_type(), element.bytes(), extends_sign(element), address, access);
            let scalars: Vec<Value> = addresses.iter().map(load).collect();
            self.assemble(&scalars)
        });
        Pack { element, lanes: addresses.len(), parts: parts.collect() }
    }

    /// Loads elements that lie `stride` elements apart, from the first lane's address. The stride may be 0 or negative.
    pub fn load_strided(
        &mut self,
        element: ElementType,
        lanes: usize,
        address: Address,
        stride: i64,
        access: Access,
    ) -> Pack {
        let at = |index: i64| address.plus(index * element.bytes() as i64);
        if element == Pred {
            return self.load_pred(|e| e.load_strided(U8, lanes, address, stride, access));
        }
        if stride == 0 || stride == 1 || lanes == 1 {
            let loaded = self.load(element, if stride == 0 { 1 } else { lanes }, address, access);
            return self.splat(&loaded, lanes);
        }
        let per_part = self.lanes_per_register(element);
        if self.bits == 256 && width(element) == 32 && (3..=4).contains(&stride) && lanes.is_multiple_of(8) {
            let parts =
                (0..lanes as i64).step_by(8).map(|lane| self.load_eight(element, at(lane * stride), stride, access));
            return Pack { element, lanes, parts: parts.collect() };
        }
        if stride.unsigned_abs() as usize > per_part.min(lanes + 1) / 2 {
            let addresses: Vec<Address> = (0..lanes as i64).map(|lane| at(lane * stride)).collect();
            return self.load_each(element, &addresses, access);
        }
        // Load the span in whole registers, the last of which overlaps the one before, and shuffle.
        let (span, lowest) = ((lanes - 1) * stride.unsigned_abs() as usize + 1, (stride * (lanes as i64 - 1)).min(0));
        let count = per_part.min(span);
        let first_of = |register: usize| (register * count).min(span - count);
        let registers: Vec<Value> = (0..span.div_ceil(count))
            .map(|index| self.load_part(element, count, at(lowest + first_of(index) as i64), access))
            .collect();
        let sources = (0..lanes as i64).map(|lane| {
            let position = (lane * stride - lowest) as usize;
            (registers[position / count], Some(position - first_of(position / count)))
        });
        self.pack_from(element, &sources.collect::<Vec<_>>())
    }

    /// Eight elements of 32 bits at a stride of 3 or 4. Registers that start seven elements apart hold them in eight
    /// different lanes, so those are blended and then shuffled once.
    fn load_eight(&mut self, element: ElementType, address: Address, stride: i64, access: Access) -> Value {
        let registers: Vec<Value> =
            (0..stride).map(|i| self.load_part(element, 8, address.plus(7 * 4 * i), access)).collect();
        let mut places: [Source; 8] = std::array::from_fn(|lane| {
            let position = lane * stride as usize;
            let register = (position / 7).min(registers.len() - 1);
            (registers[register], Some(position - 7 * register))
        });
        let order = places.map(|place| place.1);
        places.sort_by_key(|place| place.1);
        let blended = self.pick(&places);
        self.pick(&order.map(|lane| (blended, lane)))
    }

    /// Loads the elements that lie so many elements past the address. The offsets are an s32 or s64 pack.
    pub fn gather(&mut self, element: ElementType, address: Address, offsets: &Pack, access: Access) -> Pack {
        assert!(matches!(offsets.element, S32 | S64), "offsets of {:?}", offsets.element);
        if self.is_wide() && width(element) >= width(offsets.element) && offsets.lanes > 2 {
            let offsets = self.convert(offsets, if width(element) == 64 { S64 } else { S32 });
            let (ty, [base, offset]) = (self.register_type(element), self.intrinsic_address(address));
            let per_part = ty.lane_count() as usize;
            let parts = offsets.parts.iter().enumerate().map(|(index, &indices)| {
                let lanes = per_part.min(offsets.lanes - index * per_part) as u8;
                self.read(NodeKind::Intrinsic(Intrinsic::Gather(lanes)), ty, &[base, offset, indices], access)
            });
            return Pack { element, lanes: offsets.lanes, parts: parts.collect() };
        }
        let addresses = (0..offsets.lanes).map(|lane| {
            let index = self.lane_word(offsets, lane);
            self.element_address(address.base, index, element.bytes() as i64).plus(address.offset)
        });
        let addresses: Vec<Address> = addresses.collect();
        self.load_each(element, &addresses, access)
    }

    /// The pack as memory has it: a pred becomes 0 or 1.
    fn storable(&mut self, pack: &Pack) -> Pack {
        if pack.element != Pred {
            return pack.clone();
        }
        if self.bits == 0 {
            return pack.retyped(U8);
        }
        let one = self.constant(U8, 1);
        let mask = self.with_lane_bits(pack, self.bits_per_lane(&one)).retyped(U8);
        self.binary(BinaryOp::And, &mask, &one)
    }

    /// Stores the pack's lanes side by side; a uniform pack is one element.
    pub fn store(&mut self, pack: &Pack, address: Address) {
        let pack = self.storable(pack);
        let (per_part, size) = (self.lanes_per_part(&pack), pack.element.bytes());
        for (index, &part) in pack.parts.iter().enumerate() {
            let first = index * per_part;
            self.store_part(part, size, per_part.min(pack.lanes - first), address.plus((first * size) as i64));
        }
    }

    /// Whether the pack's registers are whole cache lines, as they lie in memory.
    pub fn fills_lines(&self, pack: &Pack) -> bool {
        let bytes = pack.lanes * pack.element.bytes();
        let is_whole = bytes == pack.parts.len() * self.bits as usize / 8 && bytes.is_multiple_of(LINE);
        self.is_wide() && pack.element != Pred && is_whole
    }

    /// Stores such a pack at the start of a line, without caching it. [`Emitter::fence`] must follow before the return.
    pub fn store_non_temporal(&mut self, pack: &Pack, address: Address) {
        for (index, &part) in (0..).zip(&pack.parts) {
            let [base, offset] = self.intrinsic_address(address.plus(index * i64::from(self.bits / 8)));
            self.intrinsic_effect(Intrinsic::StoreNonTemporal, &[base, offset, part]);
        }
    }

    /// Makes non-temporal stores visible to a thread that sees any later store.
    pub fn fence(&mut self) {
        self.intrinsic_effect(Intrinsic::Fence, &[]);
    }

    /// Stores the first lanes of one register as elements of `size` bytes.
    fn store_part(&mut self, register: Value, size: usize, lanes: usize, address: Address) {
        let (ty, bytes) = (self.type_of(register), lanes * size);
        if self.bits == 0 || bytes == ty.bytes() as usize {
            return self.store_bytes(register, bytes, address);
        }
        let is_extended = size < ty.lane_type().bytes() as usize;
        let packed = if is_extended && lanes > 1 { self.pack_low(size as u8 * 8, register) } else { register };
        if self.is_wide() {
            let [base, offset] = self.intrinsic_address(address);
            return self.intrinsic_effect(Intrinsic::StoreLow(bytes as u8), &[base, offset, packed]);
        }
        for (size, offset) in pieces(bytes) {
            let lane = self.piece_type(size);
            let vector = self.cast(self.register_of(lane), packed);
            let piece = self.extract(vector, offset / size);
            self.store_bytes(piece, size, address.plus(offset as i64));
        }
    }

    /// Stores the lanes `stride` elements apart, from the first lane's address, and in the order of the lanes.
    pub fn store_strided(&mut self, pack: &Pack, address: Address, stride: i64) {
        let at = |lane: usize| address.plus(lane as i64 * stride * pack.element.bytes() as i64);
        match stride {
            1 => self.store(pack, address),
            -1 => {
                let reversed = self.permute(pack, &(0..pack.lanes).rev().collect::<Vec<_>>());
                self.store(&reversed, at(pack.lanes - 1));
            }
            _ => self.store_each(pack, &(0..pack.lanes).map(at).collect::<Vec<_>>()),
        }
    }

    /// Stores each lane at an address of its own, in the order of the lanes.
    pub fn store_each(&mut self, pack: &Pack, addresses: &[Address]) {
        let pack = self.storable(pack);
        let pack = self.widened(&pack);
        let pack = self.splat(&pack, addresses.len());
        let (per_part, size) = (self.lanes_per_part(&pack), pack.element.bytes());
        for (lane, &address) in addresses.iter().enumerate() {
            let register = pack.parts[lane / per_part];
            if self.is_wide() {
                let front = self.move_to_front(register, lane % per_part);
                self.store_part(front, size, 1, address);
            } else {
                let scalar = self.extract(register, lane % per_part);
                self.store_bytes(scalar, size, address);
            }
        }
    }
}
