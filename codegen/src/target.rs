//! The machine that code is made for: its triple, its CPU's features and its vector width.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, SettingKind};
pub use hlolift_passes::machine::Family;
use hlolift_passes::machine::{Core, InstructionSet, Machine};
use target_lexicon::{Architecture, BinaryFormat, OperatingSystem, Riscv64Architecture, Triple};

/// Why a target cannot be compiled for.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("`{triple}` is not a target triple ({cause}); write one such as aarch64-unknown-linux-gnu")]
    BadTriple { triple: String, cause: String },
    #[error(
        "the target `{0}` is not supported; choose x86_64 on Linux, macOS or Windows, aarch64 on Linux, Android, macOS, iOS or no system, or riscv64gc on Linux"
    )]
    UnsupportedTriple(String),
    #[error("the target `{triple}` is not supported, as {reason}")]
    OtherAbi { triple: String, reason: &'static str },
    #[error("the CPU `{cpu}` is not known for {triple}; choose {choices}")]
    UnknownCpu { cpu: String, triple: String, choices: &'static str },
    #[error("the CPU `native` means this machine, which is not {0}")]
    ForeignNative(String),
    #[error("the CPU `{0}` is below x86-64-v2, the oldest that is supported")]
    TooOld(String),
    #[error("the CPU `{cpu}` has no {bits}-bit vectors; choose 0 or a power of two from 128 up to its {widest} bits")]
    VectorBits { cpu: String, bits: u32, widest: u32 },
}

/// A triple, a CPU and a vector width. Cheap to clone.
#[derive(Clone)]
pub struct Target {
    isa: OwnedTargetIsa,
    /// The names of the Cranelift feature flags that are on.
    features: Arc<[&'static str]>,
    family: Family,
    cpu: String,
    core: &'static Core,
    vector_bits: u32,
}

const NO_VECTOR_REGISTERS: &str = "its ABI keeps code out of the floating-point registers";

const X86_V2: &[&str] = &["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_popcnt"];
const X86_V3: &[&str] = &["has_avx", "has_avx2", "has_fma", "has_bmi1", "has_bmi2", "has_lzcnt"];
const X86_V4: &[&str] = &["has_avx512f", "has_avx512dq", "has_avx512vl"];

impl Target {
    /// The triple defaults to this machine's, the CPU to the triple's baseline (`x86-64-v3` on x86-64, the M1 on a Mac), and the vector
    /// width to the CPU's widest. A width of 0 asks for scalar code.
    pub fn new(triple: Option<&str>, cpu: Option<&str>, vector_bits: Option<u32>) -> Result<Self, TargetError> {
        let triple = triple.map_or(Ok(Triple::host()), parse_triple)?;
        let unsupported = || TargetError::UnsupportedTriple(triple.to_string());
        let family = match (triple.architecture, triple.binary_format) {
            _ if triple.pointer_width() != Ok(target_lexicon::PointerWidth::U64) => return Err(unsupported()),
            _ if triple.endianness() != Ok(target_lexicon::Endianness::Little) => return Err(unsupported()),
            (Architecture::X86_64, BinaryFormat::Elf | BinaryFormat::Macho | BinaryFormat::Coff) => Family::X86,
            (Architecture::Aarch64(_), BinaryFormat::Elf | BinaryFormat::Macho) => Family::Arm,
            (Architecture::Riscv64(_), BinaryFormat::Elf) => Family::Riscv,
            _ => return Err(unsupported()),
        };
        let cpu = cpu.unwrap_or(match (family, triple.operating_system) {
            (Family::X86, _) => "x86-64-v3",
            (Family::Arm, system) if is_mac(system) => "apple-m1",
            _ => "generic",
        });
        let mut builder = isa::lookup(triple.clone()).map_err(|_| unsupported())?;
        enable_cpu(&mut builder, family, cpu)?;
        let isa = builder.finish(shared_flags(&triple)).map_err(|_| unsupported())?;

        let (features, core) = (features_of(&*isa), if cpu == "native" { Core::host() } else { Core::named(cpu) });
        let mut target = Target { features, isa, family, cpu: cpu.to_owned(), core, vector_bits: 0 };
        let has_all = |flags: &[&str]| flags.iter().all(|flag| target.has(flag));
        let widest = match family {
            Family::X86 if !has_all(X86_V2) => return Err(TargetError::TooOld(target.cpu)),
            Family::X86 if has_all(X86_V3) && has_all(X86_V4) => 512,
            Family::X86 if has_all(X86_V3) => 256,
            Family::X86 | Family::Arm => 128,
            Family::Riscv => 0,
        };
        target.vector_bits = match vector_bits {
            None => widest,
            Some(bits @ (0 | 128 | 256 | 512)) if bits <= widest => bits,
            Some(bits) => return Err(TargetError::VectorBits { cpu: target.cpu, bits, widest }),
        };
        Ok(target)
    }

    /// This machine, with all its features.
    pub fn native() -> Result<Self, TargetError> {
        Self::new(None, Some("native"), None)
    }

    pub fn triple(&self) -> &Triple {
        self.isa.triple()
    }

    pub fn family(&self) -> Family {
        self.family
    }

    pub fn cpu(&self) -> &str {
        &self.cpu
    }

    /// 0, 128, 256 or 512.
    pub fn vector_bits(&self) -> u32 {
        self.vector_bits
    }

    /// What passes and schedules know of it.
    pub fn machine(&self) -> Machine {
        let isa = InstructionSet {
            family: self.family,
            has_fma: self.has_fma(),
            has_avx_vnni: self.has("has_avx_vnni"),
            has_avx512_vnni: self.has("has_avx512vnni"),
            has_dotprod: self.has("has_dotprod"),
        };
        Machine { isa, vector_bits: self.vector_bits as usize, core: self.core }
    }

    /// The same target with vectors of at most this many bits.
    pub fn narrowed(&self, bits: u32) -> Self {
        Self { vector_bits: self.vector_bits.min(bits), ..self.clone() }
    }

    pub fn has_fma(&self) -> bool {
        self.family != Family::X86 || self.has("has_fma")
    }

    /// Whether the target has this machine's architecture and operating system.
    pub fn is_host(&self) -> bool {
        is_host(self.triple())
    }

    /// Whether this machine can run the target's code.
    pub fn runs_here(&self) -> bool {
        self.is_host() && Self::native().is_ok_and(|here| self.features().all(|feature| here.has(feature)))
    }

    pub(crate) fn features(&self) -> impl Iterator<Item = &'static str> {
        self.features.iter().copied()
    }

    pub(crate) fn has(&self, feature: &str) -> bool {
        self.features.contains(&feature)
    }

    pub(crate) fn isa(&self) -> &OwnedTargetIsa {
        &self.isa
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {}-bit vectors)", self.triple(), self.cpu, self.vector_bits)
    }
}

/// A triple as Rust, Clang or the Android NDK writes it, if code can follow its ABI.
fn parse_triple(text: &str) -> Result<Triple, TargetError> {
    let refuse = |reason| Err(TargetError::OtherAbi { triple: text.to_owned(), reason });
    if text.starts_with("arm64e") {
        return refuse("it signs its pointers to functions");
    }
    // Android's level is the linker's business.
    let plain = if text.contains("-android") { text.trim_end_matches(|c: char| c.is_ascii_digit()) } else { text };
    let parsed = Triple::from_str(&plain.replace("aarch64-none-elf", "aarch64-unknown-none"));
    let mut triple =
        parsed.map_err(|cause| TargetError::BadTriple { triple: text.to_owned(), cause: cause.to_string() })?;
    match (triple.architecture, triple.operating_system) {
        (Architecture::Riscv64(Riscv64Architecture::Riscv64imac), _) => return refuse("its CPUs have no floats"),
        (Architecture::X86_64, OperatingSystem::None_ | OperatingSystem::Uefi) => return refuse(NO_VECTOR_REGISTERS),
        _ if text.contains("softfloat") => return refuse(NO_VECTOR_REGISTERS),
        (_, OperatingSystem::None_) => triple.binary_format = BinaryFormat::Elf,
        _ => {}
    }
    Ok(triple)
}

fn is_mac(system: OperatingSystem) -> bool {
    matches!(system, OperatingSystem::Darwin(_) | OperatingSystem::MacOSX(_))
}

fn is_host(triple: &Triple) -> bool {
    let host = Triple::host();
    let is_android = |triple: &Triple| triple.environment == target_lexicon::Environment::Android;
    let (own, other) = (host.operating_system, triple.operating_system);
    triple.architecture == host.architecture
        && (own == other || is_mac(own) && is_mac(other))
        && is_android(triple) == is_android(&host)
}

fn features_of(isa: &dyn TargetIsa) -> Arc<[&'static str]> {
    let flags = isa.isa_flags().into_iter();
    flags.filter(|flag| flag.name.starts_with("has_") && flag.as_bool() == Some(true)).map(|flag| flag.name).collect()
}

fn enable_cpu(builder: &mut isa::Builder, family: Family, cpu: &str) -> Result<(), TargetError> {
    let triple = builder.triple().clone();
    let is_preset = builder.iter().any(|setting| setting.kind == SettingKind::Preset && setting.name == cpu);
    let levels: &[&[&str]] = match (family, cpu) {
        (_, "native") if !is_host(&triple) => return Err(TargetError::ForeignNative(triple.to_string())),
        (_, "native") => {
            return cranelift_native::infer_native_flags(builder).map_err(|_| TargetError::TooOld(cpu.to_owned()));
        }
        (Family::X86, "x86-64-v2") => &[X86_V2],
        (Family::X86, "x86-64-v3") => &[X86_V2, X86_V3],
        (Family::X86, "x86-64-v4") => &[X86_V2, X86_V3, X86_V4],
        // Cranelift has no name for it, and it has all that Zen 4 has.
        (Family::X86, "znver5") => &[&["znver4", "has_avx_vnni"]],
        (Family::X86, _) if is_preset => &[&[cpu]],
        (Family::Arm, "generic" | "cortex-a53" | "cortex-a72") => &[],
        (Family::Arm, "cortex-a76" | "neoverse-n1" | "neoverse-v1" | "apple-m1") => &[&["has_dotprod"]],
        (Family::Riscv, "generic") => &[&["has_c"]],
        _ => {
            let choices = match family {
                Family::X86 => "native, x86-64-v2, x86-64-v3, x86-64-v4, or a model such as skylake or znver3",
                Family::Arm => {
                    "native, generic, cortex-a53, cortex-a72, cortex-a76, neoverse-n1, neoverse-v1 or apple-m1"
                }
                Family::Riscv => "native or generic",
            };
            return Err(TargetError::UnknownCpu { cpu: cpu.to_owned(), triple: triple.to_string(), choices });
        }
    };
    for flag in levels.iter().copied().flatten() {
        builder.enable(flag).expect("Cranelift knows its own flags");
    }
    // Some presets leave out AVX or AVX2. Every CPU with FMA has the first, and with BMI2 as well has all of x86-64-v3.
    if let Ok(features) = builder.finish(shared_flags(&triple)).map(|isa| features_of(&*isa))
        && features.contains(&"has_fma")
    {
        for flag in if features.contains(&"has_bmi2") { X86_V3 } else { &["has_avx"] } {
            builder.enable(flag).expect("Cranelift knows its own flags");
        }
    }
    Ok(())
}

fn shared_flags(triple: &Triple) -> settings::Flags {
    let mut flags = settings::builder();
    let settings = [
        // The emitter numbers, folds and hoists values itself, and orders them to keep the pipelines full.
        ("opt_level", "none"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
        // COFF has no global offset table: its loader patches absolute addresses.
        ("is_pic", if triple.binary_format == BinaryFormat::Coff { "false" } else { "true" }),
        ("preserve_frame_pointers", "true"),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ];
    for (name, value) in settings {
        flags.set(name, value).expect("Cranelift knows its own flags");
    }
    settings::Flags::new(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINUX: Option<&str> = Some("x86_64-unknown-linux-gnu");

    #[test]
    fn a_cpu_decides_the_width_and_fma() {
        let cpus = [("x86-64-v2", 128, false), ("haswell", 256, true), ("znver3", 256, true), ("x86-64-v4", 512, true)];
        for (cpu, bits, fma) in cpus {
            let target = Target::new(LINUX, Some(cpu), None).unwrap();
            assert_eq!((target.vector_bits(), target.has_fma()), (bits, fma), "{cpu}");
        }
        assert_eq!(Target::new(Some("riscv64gc-unknown-linux-gnu"), None, None).unwrap().vector_bits(), 0);
    }

    #[test]
    fn phones_and_boards_are_targets() {
        let elf = ["aarch64-linux-android", "aarch64-linux-android24", "aarch64-unknown-none", "aarch64-none-elf"];
        let mach_o = ["aarch64-apple-ios", "aarch64-apple-ios-sim", "arm64-apple-ios15.0", "aarch64-apple-darwin"];
        for (triples, format) in [(elf, BinaryFormat::Elf), (mach_o, BinaryFormat::Macho)] {
            for triple in triples {
                let target = Target::new(Some(triple), None, None).unwrap();
                assert_eq!((target.triple().binary_format, target.vector_bits()), (format, 128), "{triple}");
                assert_eq!(target.machine().dot_bytes().is_some(), triple.ends_with("darwin"), "{triple}");
            }
        }
    }

    #[test]
    fn another_abi_is_refused() {
        for triple in [
            "riscv64imac-unknown-none-elf",
            "aarch64-unknown-none-softfloat",
            "x86_64-unknown-none",
            "arm64e-apple-ios",
        ] {
            assert!(matches!(Target::new(Some(triple), None, None), Err(TargetError::OtherAbi { .. })), "{triple}");
        }
        for triple in ["x86_64-unknown-linux-gnux32", "aarch64-unknown-linux-gnu_ilp32", "aarch64-pc-windows-msvc"] {
            assert!(
                matches!(Target::new(Some(triple), None, None), Err(TargetError::UnsupportedTriple(_))),
                "{triple}"
            );
        }
    }

    #[test]
    fn what_cannot_be_compiled_for_is_refused() {
        assert!(matches!(Target::new(LINUX, Some("has_avx"), None), Err(TargetError::UnknownCpu { .. })));
        assert!(matches!(Target::new(LINUX, Some("core2"), None), Err(TargetError::TooOld(_))));
        assert!(matches!(Target::new(LINUX, None, Some(512)), Err(TargetError::VectorBits { .. })));
        assert!(matches!(
            Target::new(Some("i686-unknown-linux-gnu"), None, None),
            Err(TargetError::UnsupportedTriple(_))
        ));
        assert!(matches!(Target::new(Some("toaster"), None, None), Err(TargetError::BadTriple { .. })));
    }
}
