//! The tasks of a sort. A row belongs to one task.

use hlolift_passes::machine::Machine;
use hlolift_passes::plan::Kernel;
use hlolift_passes::sorting::{Method, SortScratch};

use super::{ElementPlan, Loops, Schedule};

/// Fewer elements than this are sorted by one thread. Eight times as many are looked through by one.
const LEAST_SHARED: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct SortLoops {
    pub method: Method,
    /// The bytes of entries that go through all the network's small steps together, in L1. It is a power of two.
    pub chunk: usize,
}

pub fn schedule(kernel: &Kernel, method: Method, machine: Machine) -> Schedule {
    let ty = &kernel.operands[0];
    let is_selective = matches!(method, Method::TopK { k, .. } if 8 * k < ty.shape[ty.rank() - 1]);
    let is_parallel = kernel.is_parallel && ty.count() >= if is_selective { 8 * LEAST_SHARED } else { LEAST_SHARED };
    let tasks = if is_parallel { SortScratch::new(method, ty).tasks } else { 1 };
    let chunk = 1 << machine.core.l1_operand().ilog2();
    Schedule {
        tasks,
        is_dense: false,
        loops: Loops::Sort(SortLoops { method, chunk }),
        elements: ElementPlan::default(),
    }
}
