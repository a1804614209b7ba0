//! What a schedule can make use of in a nest's accesses and range checks.

use hlolift_passes::machine::LINE;

use super::analysis::Access;
use super::vectorize::Trial;
use crate::index::{Atom, AtomKind};

/// How many instructions the copies of a body for the pieces of further loops may add up to.
pub const MOST_CODE: usize = 3000;

/// Memory is read at its full speed in runs of this many bytes.
const RUN_BYTES: usize = 8 * LINE;

/// A core reads memory half as fast again in this many streams, far apart, as in one.
pub const STREAMS: usize = 4;

/// How many neighbouring reductions are jammed to share their loads.
pub const JAMMED_REDUCTIONS: usize = 6;

/// The most strided stores that are shuffled together into whole vectors.
pub const MOST_INTERLEAVED: i64 = 4;

/// Lanes at known places are shuffled out of whole vectors if those hold at most this many elements for each.
pub const WIDEST_SPREAD: usize = 4;

/// A stack of more parts than this is short of registers.
pub const MANY_PARTS: usize = 8;

impl Trial<'_> {
    /// An axis along which a load is contiguous, and long enough to transpose squares of.
    pub(super) fn transposable(&self, access: &Access, lanes: usize) -> Option<usize> {
        let algebra = &*self.analysis.algebra;
        let suits = |&counter: &Atom| {
            algebra.stride(access.offset, counter) == Some(1) && algebra.max(counter) + 1 >= lanes as i64
        };
        let is_plain = !access.is_store
            && access.count == 1.0
            && (access.bytes * 8).max(self.analysis.dense_lane_bits.map_or(32, |_| 8)) == self.analysis.lane_bits()
            && lanes > 1;
        self.counters.iter().position(suits).filter(|_| is_plain && self.analysis.accumulators == 0)
    }

    /// A short axis along which an access is contiguous, if its copies fill the gaps that it leaves along `vector`.
    pub(super) fn interleaved(&self, access: &Access, vector: Atom) -> Option<usize> {
        let algebra = &*self.analysis.algebra;
        let stride = algebra.stride(access.offset, vector).filter(|stride| (2..=MOST_INTERLEAVED).contains(stride))?;
        let fills =
            |&counter: &Atom| algebra.stride(access.offset, counter) == Some(1) && algebra.max(counter) + 1 == stride;
        let is_short = self.analysis.size * stride as usize <= MOST_CODE / 4;
        self.counters
            .iter()
            .position(fills)
            .filter(|_| is_short && (access.is_store || self.analysis.accumulators == 0))
    }

    /// Whether `count` points store too much for the caches.
    pub(super) fn is_large(&self, count: f64) -> bool {
        let stores = self.analysis.accesses.iter().filter(|access| access.is_store);
        self.core.is_in_memory((count * stores.map(|access| access.bytes as f64).sum::<f64>()) as usize)
    }

    /// Whether a large nest loads lines along this counter that evict each other.
    pub(super) fn has_conflict_misses(&self, counter: Atom, count: f64) -> bool {
        let step = |access: &Access| Some(self.analysis.algebra.stride(access.offset, counter)? * access.bytes as i64);
        let mut steps = self.analysis.accesses.iter().filter(|access| !access.is_store).filter_map(step);
        self.is_large(count) && steps.any(|step| self.core.conflicts(step.unsigned_abs() as usize))
    }

    /// Where a load's runs along the vector axis are short, and go on along an outer axis: that axis, and how many
    /// runs to take together.
    pub(super) fn short_runs(&self, vector: usize) -> Option<(usize, usize)> {
        let algebra = &*self.analysis.algebra;
        let run = algebra.max(self.counters[vector]) + 1;
        self.analysis.accesses.iter().filter(|access| !access.is_store && access.count == 1.0).find_map(|access| {
            let stride = |axis: usize| algebra.stride(access.offset, self.counters[axis]);
            let (next, runs) = (vector.checked_sub(1)?, RUN_BYTES / (run as usize * access.bytes));
            let is_scattered = stride(vector) == Some(1) && stride(next)? * access.bytes as i64 >= RUN_BYTES as i64;
            let axis = (0..next).find(|&axis| stride(axis) == Some(run))?;
            (is_scattered && runs > 1 && self.analysis.size <= 8).then_some((axis, runs.min(8)))
        })
    }

    /// An axis along which a reduction reads the same vectors again, as a depthwise convolution does its weights.
    pub(super) fn rereading(&self, vector: usize) -> Option<usize> {
        let algebra = &*self.analysis.algebra;
        let reduced = || self.analysis.accesses.iter().filter(|access| access.is_reduced());
        let rereads = |&axis: &usize| {
            let is_fixed = |access: &Access| algebra.stride(access.offset, self.counters[axis]) == Some(0);
            axis != vector && algebra.max(self.counters[axis]) >= JAMMED_REDUCTIONS as i64 && reduced().any(is_fixed)
        };
        let is_plain = |access: &Access| algebra.stride(access.offset, self.counters[vector]) == Some(1);
        let is_light = self.analysis.accumulators == 1
            && reduced().count() <= 2
            && self.analysis.work.reduced <= 4.0 * reduced().next()?.count;
        (0..self.counters.len()).rfind(rereads).filter(|_| is_light && reduced().all(is_plain))
    }

    /// An axis to cut into streams, if each of `count` points reduces a long row of a large array.
    pub(super) fn streamed(&self, count: f64) -> Option<usize> {
        let is_large = |access: &Access| {
            let bytes = access.count * access.bytes as f64;
            bytes >= RUN_BYTES as f64 && self.core.is_in_memory((bytes * count) as usize)
        };
        let is_long = |&counter: &Atom| self.analysis.algebra.max(counter) + 1 >= 4 * STREAMS as i64;
        self.counters
            .iter()
            .rposition(is_long)
            .filter(|_| self.analysis.size <= 12 && self.analysis.accesses.iter().any(is_large))
    }

    /// Where a range check on this counter starts or stops holding for all values of the minor counters.
    pub(super) fn cuts(&self, counter: Atom) -> Vec<usize> {
        let algebra = &*self.analysis.algebra;
        let extent = algebra.max(counter) + 1;
        let mut cuts = Vec::new();
        for condition in &self.analysis.conditions {
            let terms = &algebra.sum(condition.expr).terms;
            let Some(stride) = algebra.stride(condition.expr, counter).filter(|&stride| stride != 0) else { continue };
            // A window's counter, or one that stays within a step of this one, as a panel's columns do.
            let is_minor = |&(atom, factor): &(Atom, i64)| {
                matches!(algebra.kind(atom), AtomKind::Variable(_))
                    && (!self.counters.contains(&atom) || (factor * algebra.max(atom)).abs() < stride.abs())
            };
            if !terms.iter().all(|term| term.0 == counter || is_minor(term)) {
                continue;
            }
            // The least and greatest value where the counter is 0, mirrored if the expression falls.
            let ((low, high), swing) = (algebra.bounds(condition.expr), stride * (extent - 1));
            let (low, high) = (low - swing.min(0), high - swing.max(0));
            let (low, high) = if stride > 0 { (low, high) } else { (condition.max - high, condition.max - low) };
            cuts.push((stride.abs() - 1 - low).div_euclid(stride.abs()));
            cuts.push((condition.max - high).div_euclid(stride.abs()) + 1);
        }
        cuts.retain(|cut| (1..extent).contains(cut));
        cuts.sort_unstable();
        cuts.dedup();
        cuts.into_iter().map(|cut| cut as usize).collect()
    }
}
