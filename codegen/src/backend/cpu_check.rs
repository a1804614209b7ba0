//! `int32_t NAME_cpu_supported(void)`: whether this CPU, and its operating system, can run the target's code.

use iced_x86::Code;

use super::BackendError;
use crate::backend::wide::assemble::Assembler;
use crate::backend::wide::assemble::Operand::{self, Immediate, Register};
use crate::backend::wide::machine::View;
use crate::code::{MachineCode, Unwind};
use crate::emit::{Emitter, Signature};
use crate::target::{Family, Target};

const EXTENDED: u32 = 0x8000_0001;
const EAX: Operand = Register(0, View::Dword);
const ECX: Operand = Register(1, View::Dword);
const EBX: Operand = Register(3, View::Dword);

/// For each feature that code may use, the CPUID leaf and subleaf, the register and the bits that show it (Intel's manual, volume 2).
const FEATURES: &[(&str, [u32; 2], Operand, u32)] = &[
    ("has_sse3", [1, 0], ECX, 1),
    ("has_ssse3", [1, 0], ECX, 1 << 9),
    ("has_fma", [1, 0], ECX, 1 << 12),
    ("has_sse41", [1, 0], ECX, 1 << 19),
    ("has_sse42", [1, 0], ECX, 1 << 20),
    ("has_popcnt", [1, 0], ECX, 1 << 23),
    // With OSXSAVE, without which XGETBV would fault.
    ("has_avx", [1, 0], ECX, 1 << 28 | 1 << 27),
    // F16C, which wide kernels take for granted.
    ("has_avx2", [1, 0], ECX, 1 << 29),
    ("has_bmi1", [7, 0], EBX, 1 << 3),
    ("has_avx2", [7, 0], EBX, 1 << 5),
    ("has_bmi2", [7, 0], EBX, 1 << 8),
    ("has_avx512f", [7, 0], EBX, 1 << 16),
    // With AVX512BW, likewise.
    ("has_avx512dq", [7, 0], EBX, 1 << 17 | 1 << 30),
    ("has_avx512vl", [7, 0], EBX, 1 << 31),
    ("has_avx512vbmi", [7, 0], ECX, 1 << 1),
    ("has_avx512vnni", [7, 0], ECX, 1 << 11),
    ("has_avx512bitalg", [7, 0], ECX, 1 << 12),
    ("has_avx_vnni", [7, 1], EAX, 1 << 4),
    ("has_lzcnt", [EXTENDED, 0], ECX, 1 << 5),
];

/// The one extension of aarch64 that code may use. Linux answers for the register from 4.11 on, as its "ARM64 CPU Feature
/// Registers" says, and without a system the code runs where it may read it.
const HAS_DOT_PRODUCT: [u32; 4] = [
    0xd538_0600, // mrs x0, id_aa64isar0_el1
    0xf254_0c1f, // tst x0, #(15 << 44)
    0x1a9f_07e0, // cset w0, ne
    0xd65f_03c0, // ret
];

pub(crate) fn cpu_check(target: &Target) -> Result<MachineCode, BackendError> {
    // Apple's systems let no program read the CPU's registers.
    if target.has("has_dotprod") && !target.triple().operating_system.is_like_darwin() {
        return Ok(leaf(HAS_DOT_PRODUCT.map(u32::to_le_bytes).concat()));
    }
    if target.family() != Family::X86 {
        let mut emitter = Emitter::new(target, 0, Signature { words: 0, status: true });
        let yes = emitter.word(1);
        return super::compile(emitter.finish_with(yes));
    }
    // The first pass finds where the end is.
    let bytes = assemble(target, 0).and_then(|(_, end)| assemble(target, end));
    Ok(leaf(bytes.map_err(BackendError::Wide)?.0))
}

fn leaf(bytes: Vec<u8>) -> MachineCode {
    let (instruction_bytes, relocations) = (bytes.len(), Vec::new());
    MachineCode { instruction_bytes, bytes, alignment: 16, relocations, unwind: Unwind::Leaf, frame_bytes: 0 }
}

/// Each test jumps to `end` with the zero flag clear if a bit is missing. Returns the code, and where its end really is.
fn assemble(target: &Target, end: usize) -> Result<(Vec<u8>, usize), String> {
    // CPUID overwrites `rbx`, which the caller owns; `r8` is free in both calling conventions.
    let (mut code, rbx, r8) = (Assembler::default(), Register(3, View::Qword), Register(8, View::Qword));
    code.push(Code::Mov_r64_rm64, &[r8, rbx])?;
    let require = |code: &mut Assembler, query, which: u32, register, bits: u32| {
        code.push(Code::Mov_r32_imm32, &[ECX, Immediate(which.into())])?;
        code.push(query, &[])?;
        code.push(Code::Not_rm32, &[register])?;
        code.push(Code::Test_rm32_imm32, &[register, Immediate(bits.into())])?;
        code.push(Code::Jne_rel32_64, &[Immediate(end as i64)])
    };
    for group in FEATURES.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
        let bits = group.iter().filter(|feature| target.has(feature.0)).fold(0, |bits, feature| bits | feature.3);
        if bits != 0 {
            let (_, [leaf, subleaf], register, _) = group[0];
            code.push(Code::Mov_r32_imm32, &[EAX, Immediate(leaf.into())])?;
            require(&mut code, Code::Cpuid, subleaf, register, bits)?;
        }
    }
    if target.has("has_avx") {
        // The system must save the vector registers, and for AVX-512 the masks and the upper parts too.
        require(&mut code, Code::Xgetbv, 0, EAX, if target.has("has_avx512f") { 0xe6 } else { 0x06 })?;
    }
    let (end, al) = (code.bytes.len(), Register(0, View::Byte));
    code.push(Code::Sete_rm8, &[al])?;
    code.push(Code::Movzx_r32_rm8, &[EAX, al])?;
    code.push(Code::Mov_r64_rm64, &[rbx, r8])?;
    code.push(Code::Retnq, &[])?;
    Ok((code.bytes, end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::FunctionId;
    use crate::link::{NamedCode, Program};

    #[test]
    fn it_agrees_with_the_standard_library() {
        let here = Target::native().unwrap();
        let cpus: &[&str] = if here.family() == Family::X86 {
            &["x86-64-v2", "x86-64-v3", "x86-64-v4", "icelake", "alderlake", "native"]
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
                external: None,
                arena_bytes: 0,
            };
            let (loaded, null) = (program.load(&|_| None).unwrap(), std::ptr::null_mut());
            // SAFETY: the function ignores its arguments.
            let answer = unsafe { loaded.entry()(std::ptr::null(), std::ptr::null(), null, null.cast()) };
            assert_eq!(answer, i32::from(target.runs_here()), "{cpu}");
        }
    }
}
