//! `int32_t NAME_cpu_supported(void)`: whether this CPU, and its operating system, can run the target's code.

use iced_x86::{Code, Encoder, IcedError, Instruction, Register};

use super::{LinkError, MachineCode, Unwind};
use crate::emit::{Emitter, Signature};
use crate::target::{Family, Target};

const EXTENDED: u32 = 0x8000_0001;

/// For each feature that code may use, the CPUID leaf, the register and the bits that show it (Intel's manual, volume 2).
const FEATURES: &[(&str, u32, Register, u32)] = &[
    ("has_sse3", 1, Register::ECX, 1),
    ("has_ssse3", 1, Register::ECX, 1 << 9),
    ("has_fma", 1, Register::ECX, 1 << 12),
    ("has_sse41", 1, Register::ECX, 1 << 19),
    ("has_sse42", 1, Register::ECX, 1 << 20),
    ("has_popcnt", 1, Register::ECX, 1 << 23),
    // With OSXSAVE, without which XGETBV would fault.
    ("has_avx", 1, Register::ECX, 1 << 28 | 1 << 27),
    // F16C, which wide kernels take for granted.
    ("has_avx2", 1, Register::ECX, 1 << 29),
    ("has_bmi1", 7, Register::EBX, 1 << 3),
    ("has_avx2", 7, Register::EBX, 1 << 5),
    ("has_bmi2", 7, Register::EBX, 1 << 8),
    ("has_avx512f", 7, Register::EBX, 1 << 16),
    // With AVX512BW, likewise.
    ("has_avx512dq", 7, Register::EBX, 1 << 17 | 1 << 30),
    ("has_avx512vl", 7, Register::EBX, 1 << 31),
    ("has_avx512vbmi", 7, Register::ECX, 1 << 1),
    ("has_avx512bitalg", 7, Register::ECX, 1 << 12),
    ("has_lzcnt", EXTENDED, Register::ECX, 1 << 5),
];

pub(super) fn cpu_check(target: &Target) -> Result<MachineCode, LinkError> {
    if target.family() != Family::X86 {
        // Elsewhere, code uses only what every CPU of the triple has.
        let mut emitter = Emitter::new(target, 0, Signature { words: 0, status: true });
        let yes = emitter.word(1);
        return emitter.finish_with(yes).compile().map_err(|error| LinkError::Layout(error.to_string()));
    }
    // The first pass finds where the end is.
    let bytes = assemble(target, 0).and_then(|(_, end)| assemble(target, end));
    let (bytes, _) = bytes.map_err(|error| LinkError::Layout(error.to_string()))?;
    let unwind = Unwind::Rules(Vec::new());
    Ok(MachineCode { instruction_bytes: bytes.len(), bytes, alignment: 16, relocations: Vec::new(), unwind })
}

/// Each test jumps to `end` with the zero flag clear if a bit is missing. Returns the code, and where its end really is.
fn assemble(target: &Target, end: u64) -> Result<(Vec<u8>, u64), IcedError> {
    // CPUID overwrites `rbx`, which the caller owns; `r8` is free in both calling conventions.
    let mut code = vec![Instruction::with2(Code::Mov_r64_rm64, Register::R8, Register::RBX)?];
    let require = |register, bits: u32| -> Result<[Instruction; 3], IcedError> {
        let (invert, test) =
            (Instruction::with1(Code::Not_rm32, register)?, Instruction::with2(Code::Test_rm32_imm32, register, bits)?);
        Ok([invert, test, Instruction::with_branch(Code::Jne_rel32_64, end)?])
    };
    let no_subleaf = Instruction::with2(Code::Xor_r32_rm32, Register::ECX, Register::ECX)?;
    for group in FEATURES.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
        let bits = group.iter().filter(|feature| target.has(feature.0)).fold(0, |bits, feature| bits | feature.3);
        if bits != 0 {
            code.extend([
                Instruction::with2(Code::Mov_r32_imm32, Register::EAX, group[0].1)?,
                no_subleaf,
                Instruction::with(Code::Cpuid),
            ]);
            code.extend(require(group[0].2, bits)?);
        }
    }
    if target.has("has_avx") {
        // The system must save the vector registers, and for AVX-512 the masks and the upper parts too.
        code.extend([no_subleaf, Instruction::with(Code::Xgetbv)]);
        code.extend(require(Register::EAX, if target.has("has_avx512f") { 0xe6 } else { 0x06 })?);
    }
    let ending = [
        Instruction::with1(Code::Sete_rm8, Register::AL)?,
        Instruction::with2(Code::Movzx_r32_rm8, Register::EAX, Register::AL)?,
        Instruction::with2(Code::Mov_r64_rm64, Register::RBX, Register::R8)?,
        Instruction::with(Code::Retnq),
    ];
    let mut encoder = Encoder::new(64);
    let mut encode = |start: u64, instructions: &[Instruction]| {
        instructions.iter().try_fold(start, |at, instruction| Ok(at + encoder.encode(instruction, at)? as u64))
    };
    let end = encode(0, &code)?;
    encode(end, &ending)?;
    Ok((encoder.take_buffer(), end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{FunctionId, NamedCode, Program};

    #[test]
    fn it_agrees_with_the_standard_library() {
        let here = Target::native().unwrap();
        let cpus: &[&str] = if here.family() == Family::X86 {
            &["x86-64-v2", "x86-64-v3", "x86-64-v4", "icelake"]
        } else {
            &["generic"]
        };
        for cpu in cpus {
            let target = Target::new(None, Some(cpu), None).unwrap();
            let functions = vec![NamedCode { name: String::new(), code: cpu_check(&target).unwrap() }];
            let program = Program {
                target: here.clone(),
                functions,
                entries: vec![FunctionId(0)],
                constants: Vec::new(),
                arena_bytes: 0,
            };
            let (loaded, null) = (program.load(&|_| None).unwrap(), std::ptr::null_mut());
            // SAFETY: the function ignores its arguments.
            let answer = unsafe { loaded.entry()(std::ptr::null(), std::ptr::null(), null, null.cast()) };
            assert_eq!(answer, i32::from(target.runs_here()), "{cpu}");
        }
    }
}
