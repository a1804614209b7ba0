//! Arithmetic, comparisons and conversions on vector registers.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use iced_x86::Code;
use regalloc2::VReg;

use super::Selector;
use crate::backend::wide::machine::{Arg, Constant, Purpose, View};
use crate::backend::wide::table::{self, ByLane, Row};
use crate::emit::Intrinsic;

/// The column of a [`ByLane`] for the type.
pub fn lane(ty: Type) -> usize {
    usize::from(ty.lane_bits() == 64)
}

impl Selector<'_> {
    pub(super) fn vector(&mut self, data: InstructionData, ty: Type, args: &[Value]) -> Option<VReg> {
        if let InstructionData::UnaryConst { constant_handle, .. } = data {
            return Some(
                self.constant(Constant::Vector(self.function.dfg.constants.get(constant_handle).as_slice().to_vec())),
            );
        }
        let (a, b, full) = (self.register(*args.first()?), self.register(*args.last()?), self.kernel.full());
        let commutative = |this: &mut Self, rows| {
            let result = this.binary(rows, ty, a, b);
            this.last().purpose = Purpose::Commutative;
            result
        };
        // Bit 3 keeps the "inexact" flag down.
        let round =
            |this: &mut Self, mode: usize| this.lanewise(table::ROUND, ty, &[Arg::any(a, full), Arg::byte(8 | mode)]);
        let shift = |this: &mut Self, rows: ByLane| {
            let amount = this.integer(args[1])? as usize % ty.lane_bits() as usize;
            Some(this.lanewise(rows, ty, &[Arg::Use(a, full), Arg::byte(amount)]))
        };
        Some(match data.opcode() {
            Opcode::Bitcast => a,
            opcode @ (Opcode::Band | Opcode::Bor | Opcode::Bxor) => self.logic(opcode, ty, args[0], args[1]),
            opcode if ty.lane_bits() < 32 && opcode != Opcode::Bnot => self.dense(data, ty, args)?,
            Opcode::Fadd => commutative(self, table::FLOAT_ADD),
            Opcode::Fmul => commutative(self, table::FLOAT_MULTIPLY),
            Opcode::Iadd => commutative(self, table::ADD),
            Opcode::Imul => commutative(self, table::MULTIPLY),
            Opcode::Smin => commutative(self, table::SIGNED_MIN),
            Opcode::Smax => commutative(self, table::SIGNED_MAX),
            Opcode::Umin => commutative(self, table::UNSIGNED_MIN),
            Opcode::Umax => commutative(self, table::UNSIGNED_MAX),
            Opcode::Fsub => self.binary(table::FLOAT_SUBTRACT, ty, a, b),
            Opcode::Fdiv => self.binary(table::FLOAT_DIVIDE, ty, a, b),
            Opcode::Isub => self.binary(table::SUBTRACT, ty, a, b),
            Opcode::Sqrt => self.lanewise(table::SQUARE_ROOT, ty, &[Arg::any(a, full)]),
            Opcode::Iabs => self.lanewise(table::ABS, ty, &[Arg::any(a, full)]),
            Opcode::FcvtFromSint => self.lanewise(table::FROM_SIGNED, ty, &[Arg::any(a, full)]),
            Opcode::FcvtFromUint => self.lanewise(table::FROM_UNSIGNED, ty, &[Arg::any(a, full)]),
            Opcode::Nearest => round(self, 0),
            Opcode::Floor => round(self, 1),
            Opcode::Ceil => round(self, 2),
            Opcode::Trunc => round(self, 3),
            Opcode::Ishl => shift(self, table::SHIFT_LEFT_BY)?,
            Opcode::Ushr => shift(self, table::SHIFT_RIGHT_LOGICAL_BY)?,
            Opcode::Sshr => shift(self, table::SHIFT_RIGHT_ARITHMETIC_BY)?,
            Opcode::Ineg => {
                let zero = self.dwords(|_| 0);
                self.binary(table::SUBTRACT, ty, zero, a)
            }
            Opcode::Fneg => {
                let sign = self.dwords(|dword| u32::from(dword % 2 >= lane(ty)) << 31);
                self.binary(table::FLOAT_XOR, ty, a, sign)
            }
            Opcode::Bnot => {
                let ones = self.dwords(|_| u32::MAX);
                match self.masks.get(&(a, ty.lane_count())) {
                    Some(&mask) => self.mask_logic(Code::VEX_Knotw_kr_kr, ty, &[mask]),
                    None => self.binary(table::XOR, ty, a, ones),
                }
            }
            Opcode::Fma => self.fma(ty, args),
            Opcode::Icmp => self.compare_integers(data.cond_code()?, ty, a, b)?,
            Opcode::Fcmp => {
                // The quiet predicates, ordered but for "not equal".
                let predicate = match data.fp_cond_code()? {
                    FloatCC::Equal => 0x00,
                    FloatCC::NotEqual => 0x04,
                    FloatCC::LessThan => 0x11,
                    FloatCC::LessThanOrEqual => 0x12,
                    FloatCC::GreaterThanOrEqual => 0x1d,
                    FloatCC::GreaterThan => 0x1e,
                    _ => return None,
                };
                self.compare(table::FLOAT_COMPARE, ty, a, b, predicate)
            }
            Opcode::Bitselect => self.blend(ty, a, self.register(args[1]), b),
            Opcode::Splat => {
                let view = [View::Dword, View::Qword][lane(ty)];
                let low = self.define(self.code(table::FROM_GENERAL[lane(ty)]), View::Xmm, &[Arg::any(a, view)]);
                self.define(self.code(table::BROADCAST[lane(ty)]), full, &[Arg::Use(low, View::Xmm)])
            }
            _ => return None,
        })
    }

    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, ty: Type, args: &[Value]) -> Option<VReg> {
        let (a, b) = (self.register(args[0]), self.register(*args.last()?));
        let (full, half) = (self.kernel.full(), self.half());
        let convert =
            |this: &mut Self, row: Row, to: View, from: View| this.define(this.code(row), to, &[Arg::any(a, from)]);
        let whole =
            |this: &mut Self, row: Row| this.define(this.code(row), full, &[Arg::Use(a, full), Arg::any(b, full)]);
        Some(match intrinsic {
            Intrinsic::LoadSplat | Intrinsic::LoadLow(_) | Intrinsic::Gather(_) => {
                self.intrinsic_load(intrinsic, ty, args)?
            }
            Intrinsic::StoreLow(_) | Intrinsic::Prefetch(_) | Intrinsic::StoreNonTemporal | Intrinsic::Fence => {
                return None;
            }
            Intrinsic::Shuffle(pattern) => self.shuffle(a, b, &pattern[..self.dword_count()]),
            Intrinsic::PickBytes => self.on_bytes(Code::VEX_Vpshufb_ymm_ymm_ymmm256, a, b),
            Intrinsic::Interleave { bits, high } => self.interleave(bits, high, a, b),
            Intrinsic::Saturate { signed } => self.saturate(ty, signed, a, b),
            Intrinsic::ShiftLeft => self.binary(table::SHIFT_LEFT, ty, a, b),
            Intrinsic::ShiftRightLogical => self.binary(table::SHIFT_RIGHT_LOGICAL, ty, a, b),
            Intrinsic::ShiftRightArithmetic => self.binary(table::SHIFT_RIGHT_ARITHMETIC, ty, a, b),
            Intrinsic::AddSignedByteProducts => return None,
            Intrinsic::Scale => self.binary(table::SCALE, ty, a, b),
            Intrinsic::Lesser => self.binary(table::LESSER, ty, a, b),
            Intrinsic::Greater => self.binary(table::GREATER, ty, a, b),
            Intrinsic::MultiplyHalves => self.binary([table::MULTIPLY_HALVES; 2], ty, a, b),
            Intrinsic::AddByteProducts { has_vex } => {
                let code = self.code(table::ADD_BYTE_PRODUCTS[usize::from(has_vex)]);
                self.update(code, full, b, &[Arg::Use(a, full), Arg::any(self.register(args[1]), full)])
            }
            Intrinsic::PairProducts => whole(self, table::MULTIPLY_PAIRS),
            Intrinsic::BytePairProducts => whole(self, table::MULTIPLY_BYTE_PAIRS),
            Intrinsic::PickLanes => whole(self, table::PERMUTE),
            Intrinsic::AddHalves => {
                self.update(self.code(table::ADD_HALVES), full, b, &[Arg::Use(b, full), Arg::Use(a, full)])
            }
            Intrinsic::AddPairProducts => {
                let factors = [Arg::Use(a, full), Arg::any(self.register(args[1]), full)];
                // A sum that stays in its register leaves the allocator no way to run out of them.
                let products = self.define(self.code(table::MULTIPLY_PAIRS), full, &factors);
                self.update(self.code(table::ADD[0]), full, b, &[Arg::Use(b, full), Arg::Use(products, full)])
            }
            Intrinsic::TruncateToInteger => convert(self, table::TRUNCATE_TO_INTEGER, full, full),
            Intrinsic::Promote => convert(self, table::PROMOTE, full, half),
            Intrinsic::Demote => convert(self, table::DEMOTE, half, full),
            Intrinsic::PromoteIntegers => convert(self, table::PROMOTE_INTEGERS, full, half),
            Intrinsic::DemoteToIntegers => convert(self, table::DEMOTE_TO_INTEGERS, half, full),
            Intrinsic::FromHalf => convert(self, table::FROM_HALF, full, half),
            Intrinsic::ToHalf => self.define(self.code(table::TO_HALF), half, &[Arg::Use(a, full), Arg::byte(0)]),
            Intrinsic::Extend { signed, .. } if ty.lane_bits() == 16 => {
                convert(self, table::EXTEND_BYTES[usize::from(signed)], full, half)
            }
            Intrinsic::Extend { bits, signed } => {
                let row = if signed { table::SIGN_EXTEND } else { table::ZERO_EXTEND }[bits.ilog2() as usize - 3];
                let (view, bytes) = if bits == 8 { (View::Xmm, full.bytes() / 4) } else { (half, half.bytes()) };
                self.define(self.code(row), full, &[Arg::Any(a, view, bytes)])
            }
            Intrinsic::Truncate { bits } => self.truncate(a, usize::from(bits / 8)),
        })
    }

    pub(super) fn half(&self) -> View {
        if self.kernel.avx512 { View::Ymm } else { View::Xmm }
    }

    /// An instruction on whole registers whose memory operand, with AVX-512, may be one lane broadcast.
    fn lanewise(&mut self, rows: ByLane, ty: Type, inputs: &[Arg]) -> VReg {
        let result = self.define(self.code(rows[lane(ty)]), self.kernel.full(), inputs);
        self.allow_broadcast(ty);
        result
    }

    fn allow_broadcast(&mut self, ty: Type) {
        self.last().broadcast = if self.kernel.avx512 { ty.lane_bits() as u8 / 8 } else { 0 };
    }

    fn binary(&mut self, rows: ByLane, ty: Type, a: VReg, b: VReg) -> VReg {
        let full = self.kernel.full();
        self.lanewise(rows, ty, &[Arg::Use(a, full), Arg::any(b, full)])
    }

    fn logic(&mut self, opcode: Opcode, ty: Type, first: Value, second: Value) -> VReg {
        let (a, b, float) = (self.register(first), self.register(second), ty.lane_type().is_float());
        let (on_masks, on_integers, on_floats) = match opcode {
            Opcode::Band => (Code::VEX_Kandw_kr_kr_kr, table::AND, table::FLOAT_AND),
            Opcode::Bor => (Code::VEX_Korw_kr_kr_kr, table::OR, table::FLOAT_OR),
            _ => (Code::VEX_Kxorw_kr_kr_kr, table::XOR, table::FLOAT_XOR),
        };
        if let [Some(&a), Some(&b)] = [a, b].map(|register| self.masks.get(&(register, ty.lane_count()))) {
            return self.mask_logic(on_masks, ty, &[a, b]);
        }
        if opcode != Opcode::Band
            && let Some(rotated) = self.rotation(ty, first, second).or_else(|| self.rotation(ty, second, first))
        {
            return rotated;
        }
        for (inverted, other) in [(first, b), (second, a)] {
            if let Some(plain) = self.operands_of(Opcode::Bnot, inverted).filter(|_| opcode == Opcode::Band) {
                let rows = if float { table::FLOAT_AND_NOT } else { table::AND_NOT };
                return self.binary(rows, ty, self.register(plain[0]), other);
            }
        }
        let result = self.binary(if float { on_floats } else { on_integers }, ty, a, b);
        self.last().purpose = Purpose::Commutative;
        result
    }

    /// `x << k` joined with `x >> (width - k)`, as hashes and random generators write a rotation, in one instruction.
    fn rotation(&mut self, ty: Type, left: Value, right: Value) -> Option<VReg> {
        let (left, right) = (self.operands_of(Opcode::Ishl, left)?, self.operands_of(Opcode::Ushr, right)?);
        let (amount, width) = (self.integer(left[1])? as usize, ty.lane_bits() as usize);
        if left[0] != right[0] || amount + self.integer(right[1])? as usize != width {
            return None;
        }
        let (x, full) = (self.register(left[0]), self.kernel.full());
        if self.kernel.avx512 {
            return Some(self.lanewise(table::ROTATE_LEFT_BY, ty, &[Arg::any(x, full), Arg::byte(amount)]));
        }
        let size = width / 8;
        amount
            .is_multiple_of(8)
            .then(|| self.shuffle_bytes(x, |byte| byte / size * size + (byte + size - amount / 8) % size))
    }

    /// For AVX2, picks each byte of each 128-bit block from that block.
    fn shuffle_bytes(&mut self, a: VReg, source: impl Fn(usize) -> usize) -> VReg {
        let picks = self.constant(Constant::Vector((0..32).map(|byte| (source(byte) % 16) as u8).collect()));
        self.on_bytes(Code::VEX_Vpshufb_ymm_ymm_ymmm256, a, picks)
    }

    fn fma(&mut self, ty: Type, args: &[Value]) -> VReg {
        let [(a, negate_a), (b, negate_b), (c, negate_c)] =
            [0, 1, 2].map(|index| match self.operands_of(Opcode::Fneg, args[index]) {
                Some(plain) => (self.register(plain[0]), true),
                None => (self.register(args[index]), false),
            });
        let forms = table::FMA[usize::from(negate_a != negate_b)][usize::from(negate_c)];
        let result = self.lanewise(forms[0], ty, &[a, b, c].map(|register| Arg::any(register, self.kernel.full())));
        self.last().purpose = Purpose::Fma(forms.map(|rows| self.code(rows[lane(ty)])));
        result
    }

    fn compare_integers(&mut self, condition: IntCC, ty: Type, a: VReg, b: VReg) -> Option<VReg> {
        use IntCC::*;
        if !self.kernel.avx512 {
            return match condition {
                Equal => Some(self.binary(table::EQUAL, ty, a, b)),
                SignedGreaterThan => Some(self.binary(table::SIGNED_GREATER, ty, a, b)),
                _ => None,
            };
        }
        let predicate = match condition {
            Equal => 0,
            SignedLessThan | UnsignedLessThan => 1,
            SignedLessThanOrEqual | UnsignedLessThanOrEqual => 2,
            NotEqual => 4,
            SignedGreaterThanOrEqual | UnsignedGreaterThanOrEqual => 5,
            SignedGreaterThan | UnsignedGreaterThan => 6,
        };
        let rows = if condition == condition.unsigned() { table::UNSIGNED_COMPARE } else { table::SIGNED_COMPARE };
        Some(self.compare(rows, ty, a, b, predicate))
    }

    fn compare(&mut self, rows: ByLane, ty: Type, a: VReg, b: VReg, predicate: usize) -> VReg {
        let full = self.kernel.full();
        let inputs = [Arg::Use(a, full), Arg::any(b, full), Arg::byte(predicate)];
        if !self.kernel.avx512 {
            return self.lanewise(rows, ty, &inputs);
        }
        let mask = self.define(self.code(rows[lane(ty)]), View::Mask, &inputs);
        self.allow_broadcast(ty);
        self.mask_lanes(mask, ty)
    }

    fn mask_logic(&mut self, code: Code, ty: Type, masks: &[VReg]) -> VReg {
        let inputs: Vec<Arg> = masks.iter().map(|&mask| Arg::Use(mask, View::Mask)).collect();
        let mask = self.define(code, View::Mask, &inputs);
        self.mask_lanes(mask, ty)
    }

    /// The vector that a mask register stands for. Most are never used, as their users take the mask register.
    fn mask_lanes(&mut self, mask: VReg, ty: Type) -> VReg {
        let lanes = self.define(self.code(table::MASK_TO_LANES[lane(ty)]), View::Zmm, &[Arg::Use(mask, View::Mask)]);
        self.masks.insert((lanes, ty.lane_count()), mask);
        lanes
    }

    pub(super) fn mask_register(&mut self, lanes: VReg, ty: Type) -> VReg {
        match self.masks.get(&(lanes, ty.lane_count())) {
            Some(&mask) => mask,
            None => self.define(self.code(table::SIGN_BITS[lane(ty)]), View::Mask, &[Arg::Use(lanes, View::Zmm)]),
        }
    }

    /// Each lane of the condition is all zeros or all ones.
    fn blend(&mut self, ty: Type, condition: VReg, chosen: VReg, other: VReg) -> VReg {
        let full = self.kernel.full();
        if !self.kernel.avx512 {
            return self.lanewise(
                table::BLEND,
                ty,
                &[Arg::Use(other, full), Arg::any(chosen, full), Arg::Use(condition, full)],
            );
        }
        let (mask, zeroing) = (self.mask_register(condition, ty), other == self.dwords(|_| 0));
        let result = self.binary(table::BLEND, ty, if zeroing { chosen } else { other }, chosen);
        self.last().mask = Some((mask, zeroing));
        result
    }

    /// Packs the low `size` bytes of each 32-bit lane at the low end.
    fn truncate(&mut self, a: VReg, size: usize) -> VReg {
        match (self.kernel.avx512, size) {
            (true, 1) => self.define(Code::EVEX_Vpmovdb_xmmm128_k1z_zmm, View::Xmm, &[Arg::Use(a, View::Zmm)]),
            (true, _) => self.define(Code::EVEX_Vpmovdw_ymmm256_k1z_zmm, View::Ymm, &[Arg::Use(a, View::Zmm)]),
            (false, _) => {
                let blocks = self.shuffle_bytes(a, |byte| byte / size * 4 + byte % size);
                let upper =
                    self.define(self.code(table::UPPER_HALF), View::Xmm, &[Arg::Use(blocks, View::Ymm), Arg::byte(1)]);
                let join = if size == 1 {
                    Code::VEX_Vpunpckldq_xmm_xmm_xmmm128
                } else {
                    Code::VEX_Vpunpcklqdq_xmm_xmm_xmmm128
                };
                self.define(join, View::Xmm, &[Arg::Use(blocks, View::Xmm), Arg::any(upper, View::Xmm)])
            }
        }
    }
}
