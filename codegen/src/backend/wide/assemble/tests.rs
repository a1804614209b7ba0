use fastrand::Rng;
use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind, Register};

use super::*;

fn named(number: u8, view: View) -> Register {
    let first = match view {
        // The four high-byte registers lie between `bl` and `spl`.
        View::Byte if number >= 4 => Register::AH,
        View::Byte => Register::AL,
        View::Word => Register::AX,
        View::Dword => Register::EAX,
        View::Qword => Register::RAX,
        View::Xmm => Register::XMM0,
        View::Ymm => Register::YMM0,
        View::Zmm => Register::ZMM0,
        View::Mask => Register::K0,
    };
    first + u32::from(number)
}

fn random_operand(rng: &mut Rng, slot: Slot, encoding: Encoding) -> Option<Operand> {
    let number = |rng: &mut Rng, view| match (view, encoding) {
        (View::Mask, _) => rng.u8(..8),
        (View::Xmm | View::Ymm | View::Zmm, Encoding::Evex { .. }) => rng.u8(..32),
        _ => rng.u8(..16),
    };
    let address = |rng: &mut Rng, view, may_broadcast: bool| {
        let index = (number(rng, view), view, 1 << rng.u8(..4));
        Operand::Memory(Address {
            base: (rng.u8(..8) > 0).then(|| rng.u8(..16)),
            index: (view != View::Qword || index.0 != RSP && rng.bool()).then_some(index),
            displacement: [0, rng.i32(-130..130) << rng.u8(..7), rng.i32(..)][rng.usize(..3)],
            broadcast: may_broadcast && rng.bool(),
        })
    };
    Some(match slot {
        Slot::Unused => return None,
        Slot::Memory => address(rng, View::Qword, false),
        Slot::Elements(view) => address(rng, view, false),
        Slot::RmOrMemory(_) if rng.bool() => {
            address(rng, View::Qword, matches!(encoding, Encoding::Evex { units, .. } if units[1] > 0))
        }
        Slot::Reg(view)
        | Slot::Rm(view)
        | Slot::RmOrMemory(view)
        | Slot::Vvvv(view)
        | Slot::Opcode(view)
        | Slot::LastByte(view) => Operand::Register(number(rng, view), view),
        Slot::Immediate(bytes) => Operand::Immediate(rng.i64(0..) >> (64 - 8 * bytes)),
        Slot::Target(_) => Operand::Immediate(rng.i64(0..100)),
    })
}

fn has_operand(decoded: &Instruction, place: u32, operand: Operand) -> bool {
    match (operand, decoded.op_kind(place)) {
        (Operand::Register(number, view), OpKind::Register) => decoded.op_register(place) == named(number, view),
        (Operand::Immediate(target), OpKind::NearBranch64) => decoded.near_branch64() == target as u64,
        (Operand::Immediate(value), _) => decoded.try_immediate(place).ok() == Some(value as u64),
        (Operand::Memory(Address { base, index, displacement, broadcast }), OpKind::Memory) => {
            let (no_base, origin) = match (base, index) {
                (None, None) => (Register::RIP, decoded.len() as i64),
                _ => (Register::None, 0),
            };
            decoded.memory_base() == base.map_or(no_base, |base| named(base, View::Qword))
                && (decoded.memory_index(), decoded.memory_index_scale())
                    == index.map_or((Register::None, 1), |(number, view, scale)| (named(number, view), scale.into()))
                && decoded.memory_displacement64() as i64 == origin + i64::from(displacement)
                && decoded.is_broadcast() == broadcast
        }
        _ => false,
    }
}

#[test]
fn a_decoder_reads_back_every_vector_instruction_and_every_kind_of_scalar_one() {
    use Code::*;
    let scalar = [
        [Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_r64_rm64, Mov_r32_imm32, Mov_rm64_imm32, Mov_r64_imm64],
        [Movzx_r32_rm8, Movsx_r64_rm16, Sete_rm8, Cmovl_r64_rm64, Imul_r64_rm64_imm32, Shl_rm64_imm8, Idiv_rm64],
        [Lea_r64_m, Prefetcht1_m8, Push_r64, Pop_r64, Popcnt_r64_rm64, Cmp_rm64_imm8, Test_rm32_imm32],
        [Jmp_rel8_64, Jmp_rel32_64, Jl_rel8_64, Jl_rel32_64, Retnq, Cpuid, Xgetbv],
    ];
    let is_vector = |code: &Code| {
        let name = format!("{code:?}");
        ["VEX_V", "VEX_K", "EVEX_V"].iter().any(|start| name.starts_with(start)) && FORMS[*code as usize].is_some()
    };
    let codes: Vec<Code> =
        Code::values().filter(is_vector).chain(scalar.into_iter().flatten()).chain([Sfence]).collect();
    assert!(codes.len() > 2000);
    let mut rng = Rng::with_seed(1);
    for code in codes {
        let form = FORMS[code as usize].unwrap();
        for _ in 0..40 {
            let operands: Vec<_> =
                form.slots.iter().flat_map(|&s| random_operand(&mut rng, s, form.encoding)).collect();
            let mask = matches!(form.encoding, Encoding::Evex { .. }).then(|| (rng.u8(1..8), rng.bool()));
            let mut assembler = Assembler::default();
            assembler.push_masked(code, &operands, mask).unwrap();
            // Some instructions refuse a mask, or a register that stands twice.
            let decoded = Decoder::new(64, &assembler.bytes, DecoderOptions::NO_INVALID_CHECK).decode();
            let (mask, zeroing) = mask.map_or((Register::None, false), |(k, zeroing)| (named(k, View::Mask), zeroing));
            assert_eq!((decoded.code(), decoded.len()), (code, assembler.bytes.len()), "{operands:?}");
            assert_eq!((decoded.op_mask(), decoded.zeroing_masking()), (mask, zeroing), "{code:?}");
            assert!((0..).zip(&operands).all(|(i, &x)| has_operand(&decoded, i, x)), "{code:?} {operands:?}");
        }
    }
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let (ymm, add) = (|number| Operand::Register(number, View::Ymm), Code::VEX_Vaddps_ymm_ymm_ymmm256);
    let spread = Operand::Memory(Address { broadcast: true, ..Address::default() });
    let mut assembler = Assembler::default();
    for third in [ymm(16), Operand::Register(2, View::Xmm), Operand::Immediate(2), spread] {
        assert!(assembler.push(add, &[ymm(0), ymm(1), third]).is_err(), "{third:?}");
    }
    assert!(assembler.push(add, &[ymm(0), ymm(1)]).is_err());
    assert!(assembler.push(add, &[ymm(0), Operand::at(RSP, 0), ymm(1)]).is_err());
    assert!(assembler.push_masked(add, &[ymm(0); 3], Some((1, false))).is_err());
    assert!(assembler.push(Code::Jmp_rel8_64, &[Operand::Immediate(200)]).is_err());
}
