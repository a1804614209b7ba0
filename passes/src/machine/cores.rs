//! The table of cores: every cache size and every quirk of a CPU.
//!
//! The sizes are those of the makers' optimisation manuals. Where models differ in their last-level cache, it is a usual
//! one. A quirk is set where it was measured, and for the models that are built alike.

/// When non-temporal stores pay, for results that overflow the last-level cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonTemporal {
    Never,
    /// With several arrays they take three times as long if each starts a line further into its page, as an
    /// allocator's often do.
    OneArray,
    /// They take as little as half the time.
    Always,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Core {
    /// What `--cpu` calls it.
    pub names: &'static [&'static str],
    /// The bytes of data that each cache holds.
    pub l1: usize,
    pub l2: usize,
    pub llc: usize,
    /// The multiply-adds that start in each cycle, and the cycles that one takes. As many loads start.
    pub fma_ports: usize,
    pub fma_latency: usize,
    /// In how many pages the hardware prefetcher follows a stream.
    pub prefetched_pages: usize,
    pub non_temporal: NonTemporal,
    /// Whether a 512-bit instruction lowers the clock for a while, which slows the scalar code behind it.
    pub downclocks: bool,
}

const fn core(names: &'static [&'static str], [l1_kib, l2_kib, llc_mib]: [usize; 3]) -> Core {
    Core {
        names,
        l1: l1_kib << 10,
        l2: l2_kib << 10,
        llc: llc_mib << 20,
        fma_ports: 2,
        fma_latency: 4,
        prefetched_pages: 32,
        non_temporal: NonTemporal::Never,
        downclocks: false,
    }
}

/// The first serves any name that no other has.
static CORES: &[Core] = &[
    core(&["generic", "x86-64-v2", "x86-64-v3"], [32, 512, 32]),
    core(&["haswell", "core-avx2", "broadwell", "skylake"], [32, 256, 16]),
    Core {
        downclocks: true,
        ..core(&["skylake-avx512", "skx", "cascadelake", "cooperlake", "x86-64-v4"], [32, 1024, 32])
    },
    Core { downclocks: true, ..core(&["icelake-client", "icelake"], [48, 512, 8]) },
    Core { downclocks: true, ..core(&["icelake-server", "tigerlake"], [48, 1280, 32]) },
    core(&["alderlake", "raptorlake", "meteorlake"], [48, 1280, 24]),
    core(&["sapphirerapids", "graniterapids"], [48, 2048, 32]),
    Core { non_temporal: NonTemporal::OneArray, ..core(&["znver1", "znver2"], [32, 512, 16]) },
    Core { non_temporal: NonTemporal::OneArray, ..core(&["znver3"], [32, 512, 32]) },
    Core { non_temporal: NonTemporal::Always, ..core(&["znver4"], [32, 1024, 32]) },
    Core { non_temporal: NonTemporal::Always, ..core(&["znver5"], [48, 1024, 32]) },
    // These two take two cycles over a multiply-add of 128 bits on each of two pipes, and their L2 is the last level.
    Core { fma_ports: 1, fma_latency: 8, ..core(&["cortex-a53"], [32, 512, 1]) },
    Core { fma_ports: 1, fma_latency: 7, ..core(&["cortex-a72"], [32, 1024, 1]) },
    core(&["cortex-a76"], [64, 512, 2]),
    core(&["neoverse-n1"], [64, 1024, 32]),
    Core { fma_ports: 4, ..core(&["neoverse-v1"], [64, 1024, 32]) },
    // Four cores share an L2 of 12 MiB.
    Core { fma_ports: 4, ..core(&["apple-m1"], [128, 3072, 12]) },
];

impl Core {
    pub fn named(name: &str) -> &'static Self {
        CORES.iter().find(|core| core.names.contains(&name)).unwrap_or(&CORES[0])
    }

    /// This machine's.
    #[cfg(target_arch = "x86_64")]
    pub fn host() -> &'static Self {
        use std::arch::x86_64::__cpuid;
        let (maker, signature) = (__cpuid(0).ebx.to_le_bytes(), __cpuid(1).eax);
        let family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF);
        let model = (signature >> 4 & 0xF) | (signature >> 12 & 0xF0);
        let has_avx512 = is_x86_feature_detected!("avx512f");
        Self::named(match (&maker, family, model) {
            (b"Auth", 0x17, _) => "znver2",
            (b"Auth", 0x19, _) if !has_avx512 => "znver3",
            (b"Auth", 0x19, _) => "znver4",
            (b"Auth", 0x1A.., _) => "znver5",
            (b"Genu", 6, 0x3C..=0x47 | 0x4E | 0x4F | 0x56 | 0x5E | 0x8E | 0x9E | 0xA5 | 0xA6) => "skylake",
            (b"Genu", 6, 0x7D | 0x7E | 0xA7) => "icelake-client",
            (b"Genu", 6, 0x6A | 0x6C | 0x8C | 0x8D) => "icelake-server",
            (b"Genu", 6, 0x97 | 0x9A | 0xAA | 0xAC | 0xB7 | 0xBA | 0xBF) => "alderlake",
            (b"Genu", 6, 0x8F | 0xAD | 0xAE | 0xCF) => "sapphirerapids",
            _ if has_avx512 => "x86-64-v4",
            _ => "generic",
        })
    }

    /// This machine's.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn host() -> &'static Self {
        let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
        let id = text.ok().and_then(|text| u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()).unwrap_or(0);
        // The maker and the part, as in Linux's `asm/cputype.h`.
        Self::named(match (id >> 24 & 0xFF, id >> 4 & 0xFFF) {
            _ if cfg!(target_vendor = "apple") => "apple-m1",
            (0x61, _) => "apple-m1",
            (0x41, 0xD03) => "cortex-a53",
            (0x41, 0xD08) => "cortex-a72",
            (0x41, 0xD0B) => "cortex-a76",
            (0x41, 0xD0C) => "neoverse-n1",
            (0x41, 0xD40 | 0xD4F) => "neoverse-v1",
            _ => "generic",
        })
    }
}
