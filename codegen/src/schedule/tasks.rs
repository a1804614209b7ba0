//! How a kernel's work is cut into tasks.

use super::Nest;

/// The fewest cycles worth waking other threads for, the fewest in one task, and the most tasks.
pub const PARALLEL_CYCLES: f64 = 10_000.0;
const TASK_CYCLES: f64 = 2_500.0;
const MOST_TASKS: usize = 256;
/// An outer loop of this many steps balances threads well enough.
const ENOUGH_STEPS: usize = 24;

/// The parallel loop of a nest: task `t` takes those of its steps that start in `t * chunk..(t + 1) * chunk`.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub level: usize,
    pub chunk: usize,
}

/// How many tasks are worth making of this much work.
pub fn task_count(cycles: f64) -> usize {
    if cycles < PARALLEL_CYCLES { 1 } else { ((cycles / TASK_CYCLES) as usize).min(MOST_TASKS) }
}

impl Split {
    /// It prefers an outer loop, so that rows stay with one thread from kernel to kernel.
    pub fn of(nest: &Nest, cycles: f64) -> Option<Self> {
        let wanted = Some(task_count(cycles)).filter(|&tasks| tasks > 1)?;
        let steps = |&level: &usize| nest.loops[level].extent.div_ceil(nest.loops[level].longest_step());
        let outermost = (0..nest.loops.len()).find(|level| steps(level) >= wanted.min(ENOUGH_STEPS));
        let level = outermost.or_else(|| (0..nest.loops.len()).rev().max_by_key(steps))?;
        Some(Self { level, chunk: steps(&level).div_ceil(wanted) * nest.loops[level].longest_step() })
    }

    pub fn tasks(split: Option<Self>, nest: &Nest) -> usize {
        split.map_or(1, |Self { level, chunk }| nest.loops[level].extent.div_ceil(chunk))
    }
}
