//! Instructions on general registers. Arithmetic is on 64 bits; a narrower value's upper bits hold anything, except that
//! a comparison's result is 0 or 1 throughout.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value, types};
use iced_x86::Code;
use regalloc2::VReg;

use super::Selector;
use super::vector::lane;
use crate::backend::wide::machine::View::{Byte, Dword, Mask, Qword, Xmm};
use crate::backend::wide::machine::{Arg, Constant, GENERAL, Purpose, RAX, RDX};
use crate::backend::wide::table;

/// The conditional move and the set for each condition.
fn consumers(condition: IntCC) -> (Code, Code) {
    match condition {
        IntCC::Equal => (Code::Cmove_r64_rm64, Code::Sete_rm8),
        IntCC::SignedLessThan => (Code::Cmovl_r64_rm64, Code::Setl_rm8),
        IntCC::SignedLessThanOrEqual => (Code::Cmovle_r64_rm64, Code::Setle_rm8),
        IntCC::SignedGreaterThan => (Code::Cmovg_r64_rm64, Code::Setg_rm8),
        IntCC::SignedGreaterThanOrEqual => (Code::Cmovge_r64_rm64, Code::Setge_rm8),
        IntCC::UnsignedLessThan => (Code::Cmovb_r64_rm64, Code::Setb_rm8),
        IntCC::UnsignedLessThanOrEqual => (Code::Cmovbe_r64_rm64, Code::Setbe_rm8),
        IntCC::UnsignedGreaterThan => (Code::Cmova_r64_rm64, Code::Seta_rm8),
        IntCC::UnsignedGreaterThanOrEqual => (Code::Cmovae_r64_rm64, Code::Setae_rm8),
        IntCC::NotEqual => (Code::Cmovne_r64_rm64, Code::Setne_rm8),
    }
}

impl Selector<'_> {
    pub(super) fn scalar(&mut self, data: InstructionData, ty: Type, args: &[Value]) -> Option<VReg> {
        let opcode = data.opcode();
        match data {
            InstructionData::UnaryImm { imm, .. } => return Some(self.constant(Constant::Integer(imm.bits()))),
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                return Some(self.constant(Constant::Slot(self.slots[stack_slot] + i32::from(offset))));
            }
            _ => {}
        }
        let (a, from) = (self.register(*args.first()?), self.type_of(args[0]));
        Some(match opcode {
            Opcode::Ireduce => a,
            Opcode::Uextend if from == types::I8 => a,
            Opcode::Uextend if from == types::I32 => self.define(Code::Mov_r32_rm32, Dword, &[Arg::any(a, Dword)]),
            Opcode::Sextend if from == types::I32 => self.define(Code::Movsxd_r64_rm32, Qword, &[Arg::any(a, Dword)]),
            Opcode::Extractlane if matches!(data, InstructionData::BinaryImm8 { imm: 0, .. }) => {
                let view = if ty == types::I64 { Qword } else { Dword };
                self.define(self.code(table::TO_GENERAL[lane(ty)]), view, &[Arg::Use(a, Xmm)])
            }
            Opcode::Icmp | Opcode::VanyTrue => {
                let condition = self.set_flags(data, args)?;
                let byte = self.define(consumers(condition).1, Byte, &[]);
                self.define(Code::Movzx_r32_rm8, Dword, &[Arg::any(byte, Byte)])
            }
            Opcode::Select => {
                let (chosen, other) = (self.register(args[1]), self.register(args[2]));
                let condition = self.condition(args[0]);
                self.update(consumers(condition).0, Qword, other, &[Arg::any(chosen, Qword)])
            }
            _ if ty != types::I64 => return None,
            Opcode::Ineg => self.update(Code::Neg_rm64, Qword, a, &[]),
            Opcode::Iadd => {
                let sum = self.sum(args[0], args[1]);
                self.define(Code::Lea_r64_m, Qword, &[Arg::Memory(sum)])
            }
            _ => self.scalar_binary(opcode, a, *args.get(1)?)?,
        })
    }

    fn scalar_binary(&mut self, opcode: Opcode, a: VReg, second: Value) -> Option<VReg> {
        let (b, small) = (self.register(second), self.immediate(second));
        let arithmetic = |this: &mut Self, with_register, with_immediate| match small {
            Some(immediate) => this.update(with_immediate, Qword, a, &[immediate]),
            None => this.update(with_register, Qword, a, &[Arg::any(b, Qword)]),
        };
        let shift = |this: &mut Self, by_register, by_immediate| match this.integer(second) {
            Some(amount) => this.update(by_immediate, Qword, a, &[Arg::byte(amount as usize % 64)]),
            None => this.define(by_register, Qword, &[Arg::any(a, Qword), Arg::Use(b, Qword)]),
        };
        Some(match opcode {
            Opcode::Isub => arithmetic(self, Code::Sub_r64_rm64, Code::Sub_rm64_imm32),
            Opcode::Band => arithmetic(self, Code::And_r64_rm64, Code::And_rm64_imm32),
            Opcode::Bor => arithmetic(self, Code::Or_r64_rm64, Code::Or_rm64_imm32),
            Opcode::Bxor => arithmetic(self, Code::Xor_r64_rm64, Code::Xor_rm64_imm32),
            Opcode::Imul => match small {
                Some(immediate) => self.define(Code::Imul_r64_rm64_imm32, Qword, &[Arg::any(a, Qword), immediate]),
                None => self.update(Code::Imul_r64_rm64, Qword, a, &[Arg::any(b, Qword)]),
            },
            Opcode::Ishl => shift(self, Code::VEX_Shlx_r64_rm64_r64, Code::Shl_rm64_imm8),
            Opcode::Ushr => shift(self, Code::VEX_Shrx_r64_rm64_r64, Code::Shr_rm64_imm8),
            Opcode::Sshr => shift(self, Code::VEX_Sarx_r64_rm64_r64, Code::Sar_rm64_imm8),
            Opcode::Umulhi => self.on_register_pair(Code::Mul_rm64, a, None, b).1,
            Opcode::Udiv => {
                let zero = self.constant(Constant::Integer(0));
                self.on_register_pair(Code::Div_rm64, a, Some(zero), b).0
            }
            Opcode::Sdiv => {
                let sign = self.update(Code::Sar_rm64_imm8, Qword, a, &[Arg::byte(63)]);
                self.on_register_pair(Code::Idiv_rm64, a, Some(sign), b).0
            }
            _ => return None,
        })
    }

    /// An instruction that works on `rdx:rax`. Returns what it leaves in `rax` and in `rdx`.
    fn on_register_pair(&mut self, code: Code, low: VReg, high: Option<VReg>, operand: VReg) -> (VReg, VReg) {
        let results = (self.kernel.new_register(GENERAL), self.kernel.new_register(GENERAL));
        let args = [
            Arg::any(operand, Qword),
            Arg::FixedUse(low, RAX),
            Arg::FixedDef(results.0, RAX),
            Arg::FixedDef(results.1, RDX),
        ];
        self.push(code, Purpose::Pure, &args).args.extend(high.map(|high| Arg::FixedUse(high, RDX)));
        results
    }

    fn immediate(&self, value: Value) -> Option<Arg> {
        let small = i32::try_from(self.integer(value)?).ok()?;
        Some(Arg::Immediate(small.into()))
    }

    /// Sets the flags, for the very next instruction, to a condition that holds if the value is not 0.
    pub(super) fn condition(&mut self, value: Value) -> IntCC {
        if let Some(condition) = self.nearby(value).and_then(|(data, args)| self.set_flags(data, &args)) {
            return condition;
        }
        let zero = Arg::Immediate(0);
        self.push(Code::Cmp_rm64_imm8, Purpose::Flags, &[Arg::any(self.register(value), Qword), zero]);
        IntCC::NotEqual
    }

    fn set_flags(&mut self, data: InstructionData, args: &[Value]) -> Option<IntCC> {
        if data.opcode() == Opcode::VanyTrue {
            let (mask, ty) = (self.register(args[0]), self.type_of(args[0]));
            let bits = if self.kernel.avx512 {
                let mask = self.mask_register(mask, ty);
                let code = [Code::VEX_Kmovw_r32_kr, Code::VEX_Kmovb_r32_kr][lane(ty)];
                self.define(code, Dword, &[Arg::Use(mask, Mask)])
            } else {
                self.define(self.code(table::SIGN_BITS[lane(ty)]), Dword, &[Arg::Use(mask, self.kernel.full())])
            };
            self.push(Code::Test_rm32_r32, Purpose::Flags, &[Arg::Use(bits, Dword); 2]);
            return Some(IntCC::NotEqual);
        }
        let condition = data.cond_code().filter(|_| self.type_of(args[0]) == types::I64)?;
        let (a, b) = (self.register(args[0]), self.register(args[1]));
        match self.immediate(args[1]) {
            Some(immediate) => self.push(Code::Cmp_rm64_imm32, Purpose::Flags, &[Arg::any(a, Qword), immediate]),
            None => self.push(Code::Cmp_r64_rm64, Purpose::Flags, &[Arg::Use(a, Qword), Arg::any(b, Qword)]),
        };
        Some(condition)
    }
}
