//! Chooses a nest's vector axis by what each would cost, and then its order and its unrolling.

use hlolift_frontend::row_major_strides;
use hlolift_passes::gcd;

use super::nest::Trial;
use super::patterns::{ABREAST, MANY_PARTS, MOST_CODE};
use super::survey::Access;
use super::{Atom, Axis, Nest, Points, Role, STREAMS, Width};

const SHORT_BODY: usize = 40;
/// Lanes at known places are shuffled out of whole vectors if those hold at most this many elements for each.
pub const WIDEST_SPREAD: usize = 4;

impl Trial<'_> {
    /// The cycles for one point if vectors run along this counter.
    fn cycles(&self, counter: Atom, lanes: usize) -> f64 {
        let (survey, algebra) = (&self.survey, &*self.survey.algebra);
        let extent = algebra.max(counter) as usize + 1;
        let registers =
            (extent.div_ceil(lanes) as f64 + if extent.is_multiple_of(lanes) { 0.0 } else { 0.5 }) / extent as f64;
        let is_reduced = !self.counters.contains(&counter);
        let one_by_one = extent.min(lanes).max(2) as f64;
        let access = |access: &Access| {
            let cost = match algebra.stride(access.offset, counter) {
                Some(0) => 0.5,
                Some(1) => 1.0,
                Some(-1 | 2) => 2.0,
                Some(_) if access.is_store && self.interleaved(access, counter).is_some() => 3.0,
                Some(_) if extent >= lanes && self.transposable(access, lanes).is_some() => 4.0,
                Some(_) if access.is_store => 1.5 * one_by_one,
                Some(3 | 4) => one_by_one.min(4.0),
                Some(_) => one_by_one,
                None => 2.0 * one_by_one,
            };
            access.count * if is_reduced && access.count <= 1.0 { 1.0 } else { cost * registers }
        };
        let outside =
            if is_reduced { survey.work.0 + 12.0 * survey.accumulators as f64 } else { survey.work.0 * registers };
        (survey.accesses.iter().map(access).sum::<f64>() + outside + survey.work.1 * registers) / 2.0
    }

    /// The cycles for one point if vectors run through the short axes after `outer`, which make a row, and on along it.
    /// Then a value for each row, or for each column, is a load and a shuffle, as is an element of a small matrix.
    fn cycles_across_rows(&self, extents: &[usize], outer: usize, lanes: usize) -> Option<f64> {
        let (survey, algebra) = (&self.survey, &*self.survey.algebra);
        let (short, length) = (&extents[outer + 1..], extents[outer + 1..].iter().product::<usize>());
        if *short.last()? >= lanes
            || length >= 16
            || extents[outer] * length < 2 * lanes
            || survey.accumulators > 0
            || !survey.conditions.is_empty()
        {
            return None;
        }
        let cost = |access: &Access| {
            let stride = |&counter: &Atom| algebra.stride(access.offset, counter);
            let strides: Vec<i64> = self.counters[outer..].iter().map(stride).collect::<Option<_>>()?;
            let is_dense = strides.iter().map(|&stride| stride as usize).eq(row_major_strides(&extents[outer..]));
            let row = length.max(strides[0].unsigned_abs() as usize);
            let reach = strides[1..].iter().zip(short).map(|(stride, n)| stride.unsigned_abs() as usize * (n - 1));
            let is_near = !access.is_store && reach.sum::<usize>() < row && row <= WIDEST_SPREAD * length;
            let cost = match strides[0] {
                0 => 0.5,
                _ if is_dense => 1.0,
                _ if is_near => 1.0 + 2.0 * row as f64 / length as f64,
                _ => return None,
            };
            Some(access.count * cost)
        };
        let accesses: f64 = survey.accesses.iter().map(cost).sum::<Option<f64>>()?;
        Some((accesses + survey.work.0 + survey.work.1) / lanes as f64 / 2.0)
    }

    pub(super) fn schedule(&self, extents: &[usize], width: Width, points: Points) -> Nest {
        let (survey, is_free) = (&self.survey, points == Points::Independent);
        let (lanes, count) = ((width.bits / survey.lane_bits()).max(1), extents.iter().product::<usize>() as f64);
        let inner = survey.reduction_axes.iter().filter(|_| is_free);
        let costs = self.counters.iter().rev().chain(inner).map(|&counter| (counter, self.cycles(counter, lanes)));
        let Some((best, cycles)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { return Nest::default() };
        let across = (0..extents.len()).find_map(|rows| Some((rows, self.cycles_across_rows(extents, rows, lanes)?)));
        if let Some((rows, cycles)) = across.filter(|across| across.1 < cycles && is_free) {
            let strides = row_major_strides(extents);
            let (length, whole) = (strides[rows], extents[rows] * strides[rows]);
            let step = length * lanes / gcd(length as i64, lanes as i64) as usize;
            let outer = (0..rows).map(|axis| Axis::new(extents[axis], strides[axis], Role::Copies, 1, &[]));
            return Nest {
                axes: outer.chain([Axis::new(whole, 1, Role::Lanes, step, &[])]).collect(),
                cycles: cycles * count,
                prefetches: self.is_large(count),
            };
        }
        let vector = self.counters.iter().position(|&counter| counter == best);
        let is_strided = |access: &&Access| survey.algebra.stride(access.offset, best).is_some_and(|s| s.abs() > 2);
        let is_simple = vector.is_some() && is_free && survey.size <= 100;
        let transposed = vector.filter(|&axis| extents[axis] >= lanes && is_simple).and_then(|_| {
            survey.accesses.iter().filter(is_strided).find_map(|access| self.transposable(access, lanes))
        });
        let interleaved =
            survey.accesses.iter().find_map(|access| self.interleaved(access, best)).filter(|_| vector.is_some());
        let transposed = transposed.filter(|_| interleaved.is_none());
        // A square's side of 256 bits is half a line, whose other half may be gone when its turn comes.
        let takes_lines = width.bits == 256 && lanes <= 8 && survey.size <= 24 && self.crowds_caches(best, count);
        let side = if takes_lines { 2 } else { 1 };
        let block = transposed
            .map(|axis| (axis, side * lanes))
            .or_else(|| self.short_runs(vector.filter(|_| is_simple && interleaved.is_none())?));

        let reread = vector
            .filter(|_| block.is_none() && interleaved.is_none() && width.bits > 0)
            .and_then(|axis| self.rereading(axis));
        let block = block.or(reread.map(|axis| (axis, ABREAST)));
        let streamed = self.streamed(count).filter(|_| vector.is_none());

        // Independent registers hide latency, until they no longer fit or only make the code longer.
        let kept = points.accumulators().max(survey.accumulators);
        let stores = survey.accesses.iter().filter(|access| access.is_store).count();
        let registers = match survey.size {
            _ if transposed.is_some() => side,
            _ if interleaved.is_some() || reread.is_some() || survey.has_unrolled_rows => 1,
            0..=8 if kept == 1 && is_free && survey.has_float_extreme => width.registers / 4,
            0..=8 if kept == 1 && is_free => width.registers.min(16) / 2,
            // Results wait for each other in registers, and a spill would queue behind the stores that miss the cache.
            0..=24 if kept <= 1 && 4 * stores <= width.registers / 2 => 4,
            // A long chain of dependent steps fills the core's scheduler before the next trip can start.
            61..=400 if survey.accesses.len() <= 8 && survey.lane_bits() == 32 && kept == 0 => 4,
            0..=120 if survey.accesses.len() <= 24 => width.registers / 8,
            _ => width.registers / 16,
        };
        // A body with many results has its own independent work, and no registers to spare.
        let is_crowded = stores > MANY_PARTS;
        let registers = if is_crowded { 1 } else { registers.clamp(1, if width.bits == 0 { 4 } else { 8 }) };

        let strides = row_major_strides(extents);
        let mut order: Vec<usize> = (0..extents.len()).collect();
        order.sort_by_key(|&axis| {
            (Some(axis) == interleaved.or(streamed), Some(axis) == vector, Some(axis) == transposed)
        });
        // How many copies of the body there are, and its size while it has no loop.
        let (mut copies, mut straight) = (1, survey.size);
        let mut axes = Vec::new();
        for &axis in order.iter().rev() {
            let mut cuts = self.cuts(self.counters[axis]);
            if Some(axis) == interleaved || copies > 1 && copies * (cuts.len() + 1) * survey.size > MOST_CODE {
                cuts.clear();
            }
            let (role, step) = match Some(axis) {
                this if this == vector
                    && transposed.or(interleaved).or(reread).is_none()
                    && !is_crowded
                    && extents[axis]
                        <= lanes * (registers + if extents.len() == 1 && survey.size <= 120 { 2 } else { 1 }) =>
                {
                    (Role::Lanes, extents[axis])
                }
                this if this == vector => (Role::Lanes, lanes * registers),
                this if this == streamed => (Role::Streams, STREAMS),
                this if this == interleaved => (Role::Copies, extents[axis]),
                _ if let Some((_, step)) = block.filter(|block| block.0 == axis) => (Role::Block, step),
                // A loop of a few trips around a few instructions would cost as much as they do.
                _ if straight * extents[axis] <= SHORT_BODY && extents[axis] <= 4 && cuts.is_empty() && is_simple => {
                    (Role::Copies, extents[axis])
                }
                _ => (Role::Copies, 1),
            };
            copies *= cuts.len() + 1;
            straight = match role {
                _ if step < extents[axis] || !cuts.is_empty() => SHORT_BODY,
                Role::Lanes => straight * step.div_ceil(lanes),
                _ => straight * step,
            };
            axes.insert(0, Axis::new(extents[axis], strides[axis], role, step, &cuts));
        }
        Nest { axes, cycles: cycles * count, prefetches: self.is_large(count) }
    }
}
