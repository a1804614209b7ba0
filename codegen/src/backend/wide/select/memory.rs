//! Addressing modes, loads and stores.

use cranelift_codegen::ir::{Opcode, Type, Value};
use iced_x86::Code;
use regalloc2::VReg;

use super::Selector;
use super::vector::lane;
use crate::backend::wide::machine::{Arg, Base, Constant, MASK, Memory, Purpose, VECTOR, View};
use crate::backend::wide::table;
use crate::emit::{ANY_LANE, Cache, Intrinsic};

/// The sizes and offsets of the power-of-two pieces of so many bytes, largest first.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..6)
        .rev()
        .map(|log| 1 << log)
        .filter(move |size| bytes & size != 0)
        .map(move |size| (size, bytes & !(2 * size - 1)))
}

fn view_of(bytes: usize) -> View {
    if bytes == 32 { View::Ymm } else { View::Xmm }
}

impl Selector<'_> {
    /// The value alone as a base.
    fn based(&self, value: Value) -> Memory {
        let register = self.register(value);
        let (base, displacement) = match self.kernel.constants.get(&register) {
            Some(&Constant::Slot(offset)) => (Base::Slots, offset),
            _ => (Base::Register(register), 0),
        };
        Memory { base, index: None, displacement, broadcast: false }
    }

    /// The value as an index times 2, 4 or 8.
    fn scaled(&self, value: Value) -> Option<(VReg, u8)> {
        let args = self.operands_of(Opcode::Ishl, value)?;
        let shift = self.integer(args[1]).filter(|shift| (1..=3).contains(shift))?;
        Some((self.register(args[0]), 1 << shift))
    }

    /// `a + b` as an addressing mode.
    pub(super) fn sum(&self, a: Value, b: Value) -> Memory {
        if let Some(constant) = self.integer(b).filter(|constant| constant.unsigned_abs() < 1 << 29) {
            let memory = match self.scaled(a) {
                Some(index) => Memory { base: Base::None, index: Some(index), displacement: 0, broadcast: false },
                None => self.based(a),
            };
            return Memory { displacement: memory.displacement + constant as i32, ..memory };
        }
        let swap = self.scaled(b).is_none() && (self.scaled(a).is_some() || self.based(b).base == Base::Slots);
        let (base, index) = if swap { (b, a) } else { (a, b) };
        Memory { index: self.scaled(index).or(Some((self.register(index), 1))), ..self.based(base) }
    }

    fn address(&self, pointer: Value, offset: i32) -> Memory {
        let memory = self
            .operands_of(Opcode::Iadd, pointer)
            .map_or_else(|| self.based(pointer), |args| self.sum(args[0], args[1]));
        Memory { displacement: memory.displacement + offset, ..memory }
    }

    pub(super) fn load(&mut self, opcode: Opcode, ty: Type, pointer: Value, offset: i32) -> Option<VReg> {
        let (code, view) = match opcode {
            Opcode::Load if ty.is_vector() => (self.code(table::LOAD[0]), self.kernel.full()),
            Opcode::Load if ty.bits() == 64 => (Code::Mov_r64_rm64, View::Qword),
            Opcode::Load | Opcode::Uload32 => (Code::Mov_r32_rm32, View::Dword),
            Opcode::Uload8 => (Code::Movzx_r32_rm8, View::Dword),
            Opcode::Uload16 => (Code::Movzx_r32_rm16, View::Dword),
            Opcode::Sload8 => (Code::Movsx_r64_rm8, View::Qword),
            Opcode::Sload16 => (Code::Movsx_r64_rm16, View::Qword),
            Opcode::Sload32 => (Code::Movsxd_r64_rm32, View::Qword),
            _ => return None,
        };
        let result = self.define(code, view, &[Arg::Memory(self.address(pointer, offset))]);
        if opcode == Opcode::Load {
            self.last().purpose = Purpose::Load { bytes: view.bytes(), splat: false };
        }
        Some(result)
    }

    pub(super) fn store(&mut self, opcode: Opcode, args: &[Value], offset: i32) -> Option<()> {
        let ty = self.type_of(args[0]);
        let (code, view) = match opcode {
            Opcode::Store if ty.is_vector() => (self.code(table::STORE), self.kernel.full()),
            Opcode::Store if ty.bits() == 64 => (Code::Mov_rm64_r64, View::Qword),
            Opcode::Store | Opcode::Istore32 => (Code::Mov_rm32_r32, View::Dword),
            Opcode::Istore16 => (Code::Mov_rm16_r16, View::Word),
            Opcode::Istore8 => (Code::Mov_rm8_r8, View::Byte),
            _ => return None,
        };
        self.push(
            code,
            Purpose::Store,
            &[Arg::Memory(self.address(args[1], offset)), Arg::Use(self.register(args[0]), view)],
        );
        Some(())
    }

    pub(super) fn intrinsic_load(&mut self, intrinsic: Intrinsic, ty: Type, args: &[Value]) -> Option<VReg> {
        let (offset, size) = (self.integer(args[1])? as i32, ty.lane_bits() as u8 / 8);
        match intrinsic {
            Intrinsic::LoadSplat => {
                let memory = Arg::Memory(self.address(args[0], offset));
                let result = self.define(self.code(table::LOAD_SPLAT[lane(ty)]), self.kernel.full(), &[memory]);
                self.last().purpose = Purpose::Load { bytes: size, splat: true };
                Some(result)
            }
            Intrinsic::LoadLow(bytes) => Some(self.load_low(self.address(args[0], offset), bytes.into())),
            Intrinsic::Gather(lanes) => {
                let (base, index) = (self.based(args[0]), Some((self.register(args[2]), size)));
                let memory = Arg::Memory(Memory { index, displacement: base.displacement + offset, ..base });
                let (mask, view, start) = if self.kernel.avx512 {
                    (self.kernel.new_register(MASK), View::Mask, ((1u64 << lanes) - 1).to_le_bytes().to_vec())
                } else {
                    (
                        self.kernel.new_register(VECTOR),
                        View::Ymm,
                        (0..32).map(|byte| if byte < lanes * size { 0xff } else { 0 }).collect(),
                    )
                };
                let (result, start) = (self.kernel.new_register(VECTOR), self.kernel.pooled(&start, false));
                let args = [Arg::EarlyDef(result, self.kernel.full()), memory, Arg::EarlyDef(mask, view), start];
                self.push(self.code(table::GATHER[lane(ty)]), Purpose::Gather, &args);
                Some(result)
            }
            _ => None,
        }
    }

    /// For AVX-512, the mask of a masked move of so many bytes, and whether it moves them one by one and not in fours.
    fn prefix_mask(&mut self, bytes: usize) -> (VReg, bool) {
        let bytewise = !bytes.is_multiple_of(4);
        (self.constant(Constant::Mask((1 << if bytewise { bytes } else { bytes / 4 }) - 1)), bytewise)
    }

    /// Two pieces are loaded as they are stored, as a masked load cannot take its bytes from a recent store.
    fn load_low(&mut self, memory: Memory, bytes: usize) -> VReg {
        let first = 1 << bytes.ilog2();
        if self.kernel.avx512 && bytes.count_ones() == 2 && bytes.is_multiple_of(4) {
            let low = self.load_low(memory, first);
            if first == 8 {
                let inputs = [Arg::Use(low, View::Xmm), Arg::Memory(memory.plus(8)), Arg::byte(2)];
                return self.define(Code::EVEX_Vpinsrd_xmm_xmm_rm32_imm8, View::Xmm, &inputs);
            }
            let (code, view) = match first {
                16 => (Code::EVEX_Vinsertf32x4_ymm_k1z_ymm_xmmm128_imm8, View::Ymm),
                _ => (Code::EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8, View::Zmm),
            };
            let high = self.load_low(memory.plus(first), bytes - first);
            return self.define(code, view, &[Arg::Use(low, view), Arg::any(high, View::Xmm), Arg::byte(first / 16)]);
        }
        if self.kernel.avx512 && !bytes.is_power_of_two() {
            let (mask, bytewise) = self.prefix_mask(bytes);
            let code = if bytewise { Code::EVEX_Vmovdqu8_zmm_k1z_zmmm512 } else { self.code(table::LOAD[0]) };
            let result = self.define(code, View::Zmm, &[Arg::Memory(memory)]);
            self.last().mask = Some((mask, true));
            return result;
        }
        if bytes > 16 && !bytes.is_multiple_of(4) {
            let (low, high) = (self.load_low(memory, 16), self.load_low(memory.plus(16), bytes - 16));
            let inputs = [Arg::Use(low, View::Ymm), Arg::any(high, View::Xmm), Arg::byte(1)];
            return self.define(self.code(table::JOIN_LOWER_HALVES), View::Ymm, &inputs);
        }
        if bytes > 16 && !bytes.is_power_of_two() {
            let mask = self.dwords(|dword| if dword < bytes / 4 { u32::MAX } else { 0 });
            return self.define(
                Code::VEX_Vmaskmovps_ymm_ymm_m256,
                View::Ymm,
                &[Arg::Use(mask, View::Ymm), Arg::Memory(memory)],
            );
        }
        let mut result =
            self.define(self.code(table::LOAD_LOW[bytes.ilog2() as usize]), view_of(first), &[Arg::Memory(memory)]);
        self.last().purpose = Purpose::Load { bytes: first as u8, splat: false };
        for (size, offset) in pieces(bytes).skip(1) {
            let codes = [
                Code::VEX_Vpinsrb_xmm_xmm_r32m8_imm8,
                Code::VEX_Vpinsrw_xmm_xmm_r32m16_imm8,
                Code::VEX_Vpinsrd_xmm_xmm_rm32_imm8,
            ];
            let inputs = [Arg::Use(result, View::Xmm), Arg::Memory(memory.plus(offset)), Arg::byte(offset / size)];
            result = self.define(codes[size.ilog2() as usize], View::Xmm, &inputs);
        }
        result
    }

    pub(super) fn intrinsic_effect(&mut self, intrinsic: Intrinsic, args: &[Value]) -> Option<()> {
        if intrinsic == Intrinsic::Fence {
            self.push(Code::Sfence, Purpose::Store, &[]);
            return Some(());
        }
        let memory = self.address(args[0], self.integer(args[1])? as i32);
        match intrinsic {
            Intrinsic::Prefetch(cache) => {
                let code = if cache == Cache::L1 { Code::Prefetcht0_m8 } else { Code::Prefetcht1_m8 };
                self.push(code, Purpose::Store, &[Arg::Memory(memory)]);
            }
            Intrinsic::StoreNonTemporal => {
                let operands = [Arg::Memory(memory), Arg::Use(self.register(args[2]), self.kernel.full())];
                self.push(self.code(table::STREAM), Purpose::Store, &operands);
            }
            Intrinsic::StoreLow(bytes) => self.store_low(memory, self.register(args[2]), bytes.into()),
            _ => return None,
        }
        Some(())
    }

    /// The bytes go in pieces: AVX2's masked store is microcoded on AMD's cores, and a load soon after AVX-512's has to
    /// wait for the cache.
    fn store_low(&mut self, memory: Memory, mut register: VReg, bytes: usize) {
        if self.kernel.avx512 && !bytes.is_power_of_two() {
            if !bytes.is_multiple_of(4) {
                let (mask, operands) =
                    (self.prefix_mask(bytes).0, [Arg::Memory(memory), Arg::Use(register, View::Zmm)]);
                self.push(Code::EVEX_Vmovdqu8_zmmm512_k1z_zmm, Purpose::Store, &operands).mask = Some((mask, false));
                return;
            }
            for (size, offset) in pieces(bytes) {
                let pattern: [u8; 16] =
                    std::array::from_fn(|lane| if lane < size / 4 { (offset / 4 + lane) as u8 } else { ANY_LANE });
                let piece = self.shuffle(register, register, &pattern);
                self.store_low(memory.plus(offset), piece, size);
            }
            return;
        }
        for (size, offset) in pieces(bytes) {
            if offset == 16 {
                register = self.define(
                    self.code(table::UPPER_HALF),
                    View::Xmm,
                    &[Arg::Use(register, View::Ymm), Arg::byte(1)],
                );
            }
            let position = offset % 16 / size;
            let extracts = size < 4 || position > 0;
            let code = if size == 4 && extracts {
                Code::VEX_Vpextrd_rm32_xmm_imm8
            } else {
                self.code(table::STORE_LOW[size.ilog2() as usize])
            };
            let store =
                self.push(code, Purpose::Store, &[Arg::Memory(memory.plus(offset)), Arg::Use(register, view_of(size))]);
            store.args.extend(extracts.then(|| Arg::byte(position)));
        }
    }
}
