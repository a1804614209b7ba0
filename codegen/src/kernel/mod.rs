//! Kernels: leaf functions `fn(pointers, first_task, end_task)` that compute one step of a plan.
//!
//! `pointers` has the operands, then the results, then the step's scratch. Tasks are fixed here, from shapes alone,
//! and each element of a result belongs to one of them, so the bits never depend on the threads.

mod addressing;
mod bodies;
mod contraction;
mod cumulative;
mod dense;
mod elements;
mod groups;
mod held;
mod interleave;
mod loops;
mod map;
mod recovery;
mod reduce;
mod scatter;
mod sort;
mod tile;

use std::ops::Range;

pub use bodies::regrouped;
pub use elements::{Elements, Mode, Source};
pub use held::scalars;
use hlolift_frontend::{ArrayType, Dims, ElementType, Function, Instruction, Op};
use hlolift_passes::machine::Machine;

use crate::emit::{Access, Address, Emitted, Emitter, Signature, Word};
use crate::target::Target;

pub const SIGNATURE: Signature = Signature { words: 3, status: false };

/// All that a kernel's code depends on. Equal kernels are compiled once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub op: Op,
    pub operands: Vec<ArrayType>,
    /// Of the operands, and then of the results.
    pub strides: Vec<Dims>,
    /// The operands that may share memory with a result.
    pub overwritten: Vec<usize>,
    /// Whether it may have several tasks.
    pub is_parallel: bool,
}

/// What the passes need to know of a target, whose kernels have vectors of this many bits.
pub fn machine(target: &Target, bits: u32) -> Machine {
    Machine {
        vector_bits: bits as usize,
        vector_registers: target.vector_registers(),
        has_fma: target.has_fma(),
        sums_four_bytes: target.sums_four_bytes(bits),
        ..Machine::default()
    }
}

/// The tasks that this call runs: those that it is given, or all.
fn task_range(e: &mut Emitter, is_parallel: bool, count: usize) -> Range<Word> {
    if is_parallel { e.parameter(1)..e.parameter(2) } else { e.word(0)..e.word(count as i64) }
}

/// What makes a fusion more than a loop kernel.
fn dot_or_scatter(function: &Function) -> Option<&Instruction> {
    function.instructions().iter().find(|i| matches!(i.op, Op::Dot { .. } | Op::Scatter { .. }))
}

impl Elements<'_> {
    /// Returns the number of tasks.
    fn fusion(&mut self, results: &[Address], is_parallel: bool) -> usize {
        match dot_or_scatter(self.function).map(|instruction| (instruction, &instruction.op)) {
            Some((dot, Op::Dot { dims, .. })) => self.contraction(dot, dims, results, is_parallel),
            Some((scatter, Op::Scatter { dims, body })) => self.scatter(scatter, dims, body, results, is_parallel),
            _ => self.map(results, is_parallel),
        }
    }
}

impl Kernel {
    /// The function, with vectors of at most this many bits, and its number of tasks.
    pub fn emit(&self, target: &Target, bits: u32) -> (Emitted, usize) {
        let mut e = Emitter::new(target, if self.merges() { 0 } else { bits }, SIGNATURE);
        let table = Address::from(e.parameter(0));
        let mut pointer = |i: usize| e.load_word(ElementType::U64, table.plus(8 * i as i64), Access::ReadOnly);
        let pointers: Vec<Address> = (0..self.strides.len()).map(|i| pointer(i).into()).collect();
        let scratch = pointer(pointers.len());
        let (operands, results) = pointers.split_at(self.operands.len());
        let tasks = match &self.op {
            Op::Fusion { body, .. } => {
                let access = |i| if self.overwritten.contains(&i) { Access::Ordered } else { Access::ReadOnly };
                let sources =
                    operands.iter().enumerate().map(|(i, &address)| Source::Memory(address, access(i))).collect();
                let mut elements = Elements::new(&mut e, body, sources, Mode::Loops);
                elements.strides.clone_from(&self.strides);
                if dot_or_scatter(body).is_none() {
                    elements.consider_dense_packs();
                }
                elements.fusion(results, self.is_parallel)
            }
            &Op::Cumulative { op, dimension, reverse } => {
                let (cumulative, nothing) =
                    (cumulative::Cumulative { op, dimension, reverse, ty: &self.operands[0] }, Function::default());
                Elements::new(&mut e, &nothing, Vec::new(), Mode::Loops).cumulative(
                    &cumulative,
                    operands[0],
                    results[0],
                    self.is_parallel,
                )
            }
            Op::Sort { .. } | Op::TopK { .. } => self.sort(&mut e, operands, results, scratch),
            op => panic!("{} has no kernel", op.name()),
        };
        (e.finish(), tasks)
    }
}
