//! One description of the target: what its instruction set can do, and the core that the code is tuned for.
//!
//! Passes and schedules ask for a capability or a budget. None of them knows a cache's size, a CPU's name, or what a
//! vector width implies.

mod cores;
mod microkernel;

pub use cores::{Core, NonTemporal};
use hlolift_frontend::ElementType;

/// The bytes in a cache line and in a page, on every core of the table.
pub const LINE: usize = 64;
pub const PAGE: usize = 4096;

/// The most stack that the arrays inside one task may take.
pub const TASK_SCRATCH: usize = 224 << 10;

/// The most stack that a decoded panel of quantised weights may take.
pub const PANEL_SCRATCH: usize = 128 << 10;

/// The instruction sets that code is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    X86,
    Arm,
    Riscv,
}

/// The extensions that matter above the emitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet {
    pub family: Family,
    pub has_fma: bool,
    /// VNNI in the encoding of AVX, and in that of AVX-512.
    pub has_avx_vnni: bool,
    pub has_avx512_vnni: bool,
    /// Arm's `sdot`.
    pub has_dotprod: bool,
}

/// The bytes that a dot-product instruction multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DotBytes {
    UnsignedBySigned,
    Signed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    pub isa: InstructionSet,
    /// 0 for code without vectors.
    pub vector_bits: usize,
    pub core: &'static Core,
}

impl Default for Machine {
    /// `x86-64-v3`.
    fn default() -> Self {
        let isa = InstructionSet {
            family: Family::X86,
            has_fma: true,
            has_avx_vnni: false,
            has_avx512_vnni: false,
            has_dotprod: false,
        };
        Self { isa, vector_bits: 256, core: Core::named("x86-64-v3") }
    }
}

/// Capabilities.
impl Machine {
    /// The same machine for code whose vectors have at most this many bits.
    pub fn narrowed(self, bits: usize) -> Self {
        Self { vector_bits: self.vector_bits.min(bits), ..self }
    }

    pub fn has_vectors(self) -> bool {
        self.vector_bits > 0
    }

    /// How many elements a register holds. Types under 32 bits are held widened.
    pub fn lanes(self, element: ElementType) -> usize {
        (self.vector_bits / element.bits().max(32)).max(1)
    }

    /// How many vector or, without vectors, floating-point registers there are.
    pub fn registers(self) -> usize {
        if self.isa.family == Family::X86 && self.vector_bits < 512 { 16 } else { 32 }
    }

    /// Whether kernels go through the wide back end.
    fn is_wide(self) -> bool {
        self.vector_bits > 128
    }

    fn has_neon(self) -> bool {
        self.has_vectors() && self.isa.family == Family::Arm
    }

    /// Whether a multiply-add takes one factor from a lane, so that a matmul spreads nothing.
    pub fn fma_by_lane(self) -> bool {
        self.has_neon()
    }

    /// Whether arithmetic can read an operand from memory.
    pub fn has_memory_operands(self) -> bool {
        self.isa.family == Family::X86
    }

    pub fn has_gather(self) -> bool {
        self.is_wide()
    }

    pub fn has_prefetch(self) -> bool {
        self.is_wide() || self.has_neon()
    }

    pub fn has_non_temporal_stores(self) -> bool {
        self.is_wide()
    }

    /// Whether one instruction adds the products of two pairs of s16 to each lane.
    pub fn dot_pairs(self) -> bool {
        self.is_wide()
    }

    /// The instruction that adds the products of four pairs of bytes to each lane, if there is one.
    pub fn dot_bytes(self) -> Option<DotBytes> {
        let has_vnni = self.is_wide() && self.isa.has_avx512_vnni || self.vector_bits == 256 && self.isa.has_avx_vnni;
        let has_sdot = self.has_neon() && self.isa.has_dotprod;
        has_vnni.then_some(DotBytes::UnsignedBySigned).or(has_sdot.then_some(DotBytes::Signed))
    }

    /// The machine for lanes of 8 or 16 bits, if it has any. The wide back end has them at 256 bits only.
    pub fn with_narrow_lanes(self) -> Option<Self> {
        self.has_vectors().then(|| self.narrowed(256))
    }

    /// The machine for code that is mostly scalar. There 512-bit instructions have fewer ports and a slower divider.
    pub fn for_short_vectors(self) -> Self {
        self.narrowed(256)
    }
}

/// Budgets, in bytes unless they say otherwise.
impl Core {
    /// An operand that stays in L1 beside the others, however it is laid out.
    pub fn l1_operand(&self) -> usize {
        self.l1 / 2
    }

    /// The largest array of a tile of elementwise kernels, of which two or three are live in L1.
    pub fn l1_tile(&self) -> usize {
        self.l1 / 8 * 3
    }

    /// The largest array of a tile with matmuls, which stays in L2 beside their right operands, and twice on the stack.
    pub fn l2_tile(&self) -> usize {
        (self.l2 / 16 * 3).min(TASK_SCRATCH / 7 * 3)
    }

    /// A matmul's block of rows (`mc` by `k`), which stays in L2 while the panels pass.
    pub fn l2_block(&self) -> usize {
        self.l2 / 64 * 25
    }

    /// Whether an array that is read again and again stays in L2 beside such a block.
    pub fn stays_in_l2(&self, bytes: usize) -> bool {
        bytes <= self.l2 / 2
    }

    /// Whether next to nothing of an array is still in L2 when it is read again.
    pub fn overflows_l2(&self, bytes: usize) -> bool {
        bytes >= 2 * self.l2
    }

    /// Whether an array is likely to come from memory, as other cores and other arrays share the last-level cache.
    pub fn is_in_memory(&self, bytes: usize) -> bool {
        bytes >= self.llc / 16
    }

    /// Whether a loop that touches so many bytes and fills so many arrays is faster with non-temporal stores.
    pub fn prefers_non_temporal(&self, bytes: usize, arrays: usize) -> bool {
        let suits = match self.non_temporal {
            NonTemporal::Never => false,
            NonTemporal::OneArray => arrays == 1,
            NonTemporal::Always => true,
        };
        suits && bytes >= self.llc / 4 * 3
    }

    /// Whether lines this far apart fall into so few sets of a cache that they evict each other.
    pub fn conflicts(&self, stride: usize) -> bool {
        stride > 0 && stride.is_multiple_of(PAGE / 4)
    }

    /// Whether rows this far apart hardly share a page, so that each is a stream of its own to the prefetcher.
    pub fn is_own_stream(&self, stride: usize) -> bool {
        stride >= PAGE / 2
    }

    /// Whether elements this far apart are likely to conflict, and to take a TLB entry for every few.
    pub fn is_far_apart(&self, stride: usize) -> bool {
        stride >= PAGE / 4
    }

    /// How many rows stream in side by side as fast as one would. The prefetcher loses track at twice as many.
    pub fn streams(&self) -> usize {
        self.prefetched_pages / 2
    }

    /// How many independent sums keep the multiply-add pipes full.
    pub fn sums_in_flight(&self) -> usize {
        self.fma_ports * self.fma_latency
    }
}
