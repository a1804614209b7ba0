//! Arithmetic on lanes of 8 and 16 bits, which only 256-bit code has.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use iced_x86::Code::{self, *};
use regalloc2::VReg;

use super::Selector;
use crate::backend::wide::machine::View::Ymm;
use crate::backend::wide::machine::{Arg, Purpose};

/// The instruction for bytes, and that for 16-bit lanes.
fn codes(data: InstructionData) -> Option<[Code; 2]> {
    Some(match (data.opcode(), data.cond_code()) {
        (Opcode::Iadd, _) => [VEX_Vpaddb_ymm_ymm_ymmm256, VEX_Vpaddw_ymm_ymm_ymmm256],
        (Opcode::Isub | Opcode::Ineg, _) => [VEX_Vpsubb_ymm_ymm_ymmm256, VEX_Vpsubw_ymm_ymm_ymmm256],
        (Opcode::Imul, _) => [INVALID, VEX_Vpmullw_ymm_ymm_ymmm256],
        (Opcode::Smulhi, _) => [INVALID, VEX_Vpmulhw_ymm_ymm_ymmm256],
        (Opcode::Umulhi, _) => [INVALID, VEX_Vpmulhuw_ymm_ymm_ymmm256],
        (Opcode::Smin, _) => [VEX_Vpminsb_ymm_ymm_ymmm256, VEX_Vpminsw_ymm_ymm_ymmm256],
        (Opcode::Smax, _) => [VEX_Vpmaxsb_ymm_ymm_ymmm256, VEX_Vpmaxsw_ymm_ymm_ymmm256],
        (Opcode::Umin, _) => [VEX_Vpminub_ymm_ymm_ymmm256, VEX_Vpminuw_ymm_ymm_ymmm256],
        (Opcode::Umax, _) => [VEX_Vpmaxub_ymm_ymm_ymmm256, VEX_Vpmaxuw_ymm_ymm_ymmm256],
        (Opcode::Iabs, _) => [VEX_Vpabsb_ymm_ymmm256, VEX_Vpabsw_ymm_ymmm256],
        (Opcode::Ishl, _) => [INVALID, VEX_Vpsllw_ymm_ymm_imm8],
        (Opcode::Ushr, _) => [INVALID, VEX_Vpsrlw_ymm_ymm_imm8],
        (Opcode::Sshr, _) => [INVALID, VEX_Vpsraw_ymm_ymm_imm8],
        (Opcode::Icmp, Some(IntCC::Equal)) => [VEX_Vpcmpeqb_ymm_ymm_ymmm256, VEX_Vpcmpeqw_ymm_ymm_ymmm256],
        (Opcode::Icmp, Some(IntCC::SignedGreaterThan)) => [VEX_Vpcmpgtb_ymm_ymm_ymmm256, VEX_Vpcmpgtw_ymm_ymm_ymmm256],
        (Opcode::Bitselect, _) => [VEX_Vpblendvb_ymm_ymm_ymmm256_ymm; 2],
        _ => return None,
    })
}

impl Selector<'_> {
    pub(super) fn dense(&mut self, data: InstructionData, ty: Type, args: &[Value]) -> Option<VReg> {
        let code = codes(data).filter(|_| !self.kernel.avx512)?[usize::from(ty.lane_bits() == 16)];
        let (a, b) = (self.register(args[0]), self.register(*args.last()?));
        Some(match data.opcode() {
            Opcode::Iabs => self.define(code, Ymm, &[Arg::any(a, Ymm)]),
            Opcode::Ineg => {
                let zero = self.dwords(|_| 0);
                self.on_bytes(code, zero, a)
            }
            Opcode::Ishl | Opcode::Ushr | Opcode::Sshr => {
                let amount = self.integer(args[1])? as usize % 16;
                self.define(code, Ymm, &[Arg::Use(a, Ymm), Arg::byte(amount)])
            }
            Opcode::Bitselect => {
                self.define(code, Ymm, &[Arg::Use(b, Ymm), Arg::any(self.register(args[1]), Ymm), Arg::Use(a, Ymm)])
            }
            Opcode::Isub | Opcode::Icmp => self.on_bytes(code, a, b),
            _ => {
                let result = self.on_bytes(code, a, b);
                self.last().purpose = Purpose::Commutative;
                result
            }
        })
    }

    pub(super) fn interleave(&mut self, bits: u8, high: bool, a: VReg, b: VReg) -> VReg {
        let codes = match bits {
            8 => [VEX_Vpunpcklbw_ymm_ymm_ymmm256, VEX_Vpunpckhbw_ymm_ymm_ymmm256],
            _ => [VEX_Vpunpcklwd_ymm_ymm_ymmm256, VEX_Vpunpckhwd_ymm_ymm_ymmm256],
        };
        self.on_bytes(codes[usize::from(high)], a, b)
    }

    pub(super) fn saturate(&mut self, ty: Type, signed: bool, a: VReg, b: VReg) -> VReg {
        let codes = match ty.lane_bits() {
            8 => [VEX_Vpackuswb_ymm_ymm_ymmm256, VEX_Vpacksswb_ymm_ymm_ymmm256],
            _ => [VEX_Vpackusdw_ymm_ymm_ymmm256, VEX_Vpackssdw_ymm_ymm_ymmm256],
        };
        self.on_bytes(codes[usize::from(signed)], a, b)
    }

    /// An AVX2 instruction on two whole registers.
    pub(super) fn on_bytes(&mut self, code: Code, a: VReg, b: VReg) -> VReg {
        self.define(code, Ymm, &[Arg::Use(a, Ymm), Arg::any(b, Ymm)])
    }
}
