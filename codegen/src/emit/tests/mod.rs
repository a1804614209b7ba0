//! The exam that every back end sits: seeded inputs, against plain Rust.
//!
//! Code for a machine that this one cannot stand in for is compiled but not run, and the test says so.

mod control;
mod elementwise;
mod movement;

use std::sync::LazyLock;

use hlolift_frontend::ElementType::{self, *};

use super::{Emitter, Signature, Word};
use crate::code::{FunctionId, MachineCode};
use crate::link::{NamedCode, Program};
use crate::target::Target;

pub const INTEGERS: [ElementType; 8] = [S8, S16, S32, S64, U8, U16, U32, U64];
pub const ALL: [ElementType; 13] = [Pred, S8, S16, S32, S64, U8, U16, U32, U64, F16, Bf16, F32, F64];
pub const ENTRY: Signature = Signature { words: 4, status: true };

/// Every route through the emitter.
pub static MACHINES: LazyLock<Vec<Target>> = LazyLock::new(|| {
    let (x86, arm, riscv) = ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "riscv64gc-unknown-linux-gnu");
    let machines = [
        (x86, "x86-64-v2", 0),
        (x86, "x86-64-v2", 128),
        (x86, "x86-64-v3", 0),
        (x86, "x86-64-v3", 128),
        (x86, "x86-64-v3", 256),
        (x86, "x86-64-v4", 512),
        (arm, "generic", 0),
        (arm, "generic", 128),
        (riscv, "generic", 0),
    ];
    let machines = machines.map(|(triple, cpu, bits)| Target::new(Some(triple), Some(cpu), Some(bits)).unwrap());
    for machine in machines.iter().filter(|machine| !machine.runs_here()) {
        // Past the test harness, which would hide it.
        let notice = format!("note: code for {machine:?} is compiled but not run, as this machine cannot run it\n");
        std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
    }
    machines.into()
});

/// Each machine, and whether the function has dense packs. Those are tried if there is an element for them.
pub fn routes(elements: &[ElementType]) -> impl Iterator<Item = (&'static Target, bool)> {
    let is_narrow = elements.iter().any(|element| element.bytes() < 4);
    let dense = MACHINES.iter().filter(move |machine| is_narrow && machine.vector_bits() > 0);
    MACHINES.iter().map(|machine| (machine, false)).chain(dense.map(|machine| (machine, true)))
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }
}

pub fn to_bytes(element: ElementType, values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(element.bytes())).collect()
}

pub fn from_bytes(element: ElementType, bytes: &[u8]) -> Vec<u64> {
    bytes
        .chunks(element.bytes())
        .map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        .collect()
}

/// Bytes that end at a page which cannot be touched.
struct Guarded {
    pages: region::Allocation,
    start: usize,
    length: usize,
}

impl Guarded {
    fn new(contents: &[u8]) -> Self {
        let (page, length) = (region::page::size(), contents.len());
        let usable = length.next_multiple_of(page);
        let mut pages = region::alloc(usable + page, region::Protection::READ_WRITE).unwrap();
        // SAFETY: both ranges lie in the pages that were just mapped.
        unsafe {
            pages.as_mut_ptr::<u8>().add(usable - length).copy_from(contents.as_ptr(), length);
            region::protect(pages.as_ptr::<u8>().add(usable), page, region::Protection::NONE).unwrap();
        }
        Guarded { pages, start: usable - length, length }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.pages.as_mut_ptr::<u8>().wrapping_add(self.start)
    }
}

/// Compiles a function of an output and three inputs.
pub fn compile(machine: &Target, build: impl FnOnce(&mut Emitter, Word, [Word; 3])) -> MachineCode {
    let mut emitter = Emitter::new(machine, machine.vector_bits(), ENTRY);
    let (output, inputs) = (emitter.parameter(0), [1, 2, 3].map(|index| emitter.parameter(index)));
    build(&mut emitter, output, inputs);
    crate::backend::compile(emitter.finish()).unwrap_or_else(|error| panic!("{machine:?}: {error}"))
}

/// The output's bytes, which start as 0xAA, after one call; none if this machine cannot run the code.
pub fn run(machine: &Target, code: MachineCode, inputs: &[&[u8]], output_bytes: usize) -> Option<Vec<u8>> {
    if !machine.runs_here() {
        return None;
    }
    let functions = vec![NamedCode { name: "exam".to_owned(), code }];
    let program = Program {
        target: machine.clone(),
        functions,
        entries: vec![FunctionId(0)],
        constants: Vec::new(),
        external: None,
        arena_bytes: 0,
    };
    let loaded = program.load(&|_| None).unwrap();
    let mut output = Guarded::new(&vec![0xaa; output_bytes]);
    let mut inputs = [0, 1, 2].map(|index| Guarded::new(inputs.get(index).copied().unwrap_or_default()));
    let [a, b, c] = inputs.each_mut().map(Guarded::pointer);
    // SAFETY: the function takes these four buffers, and each test keeps it within them.
    unsafe {
        assert_eq!(loaded.entry()(output.pointer().cast(), a.cast(), b, c.cast()), 0);
        Some(std::slice::from_raw_parts(output.pointer(), output.length).to_vec())
    }
}
