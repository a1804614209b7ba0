//! The schedule of a loop nest: its axes, their order, the vector axis, and where each axis is cut into pieces.
//!
//! A nest starts as one loop over row-major positions, and is split only where an index would need a division. So
//! dimensions that every access treats alike are one long loop. An axis is cut where a range check changes its answer,
//! which leaves a stencil an interior without checks, and where its last vector is short.

use hlolift_frontend::{Dims, Function, row_major_strides};

use super::expr::gcd;
use super::survey::Access;
use super::{Algebra, Atom, Expr, Kind, Survey};

/// How many instructions the copies of a body for the pieces of further axes may add up to.
const MOST_CODE: usize = 3000;

/// Memory is read at its full speed in runs of this many bytes.
const RUN_BYTES: usize = 512;

/// A core reads memory half as fast again in this many streams, far apart, as in one. An array of fewer bytes than
/// the second number is likely to be in a cache.
pub const STREAMS: usize = 4;
const STREAMED_BYTES: f64 = (2 << 20) as f64;

/// How many neighbouring reductions share their loads.
const ABREAST: usize = 6;

/// The most strided stores that are shuffled together into whole vectors.
pub const MOST_INTERLEAVED: i64 = 4;

/// What one step along an axis covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Copies of the body, one after the other. Usually one.
    Copies,
    /// Copies inside the innermost loop, where they read neighbouring memory. Strided loads are read as a square of
    /// rows, and transposed in registers. Their reductions share one loop.
    Block,
    /// Copies that lie as far apart as their piece allows, and whose reductions share one loop.
    Streams,
    Lanes,
}

/// `trips` steps of `step` positions each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub start: usize,
    pub step: usize,
    pub trips: usize,
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub extent: usize,
    /// In row-major positions.
    pub stride: usize,
    pub role: Role,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, Default)]
pub struct Nest {
    /// Outermost first.
    pub axes: Vec<Axis>,
    /// An estimate for the whole nest.
    pub cycles: f64,
}

/// The vectors that a nest is planned for.
#[derive(Clone, Copy, Debug)]
pub struct Width {
    pub bits: usize,
    pub registers: usize,
}

impl Axis {
    /// Steps of `step` between the cuts, each run with a shorter last step if it needs one.
    pub fn new(extent: usize, stride: usize, role: Role, step: usize, cuts: &[usize]) -> Self {
        let mut pieces = Vec::new();
        let mut start = 0;
        for &end in cuts.iter().chain([&extent]) {
            let (trips, rest) = ((end - start) / step, (end - start) % step);
            pieces.extend((trips > 0).then_some(Piece { start, step, trips }));
            pieces.extend((rest > 0).then_some(Piece { start: end - rest, step: rest, trips: 1 }));
            start = end;
        }
        Self { extent, stride, role, pieces }
    }
}

/// A survey of a nest's body, with the counter of each axis.
struct Trial<'a> {
    survey: Survey<'a>,
    counters: Vec<Atom>,
}

impl Nest {
    /// Plans a nest of `count` points. `body` notes what the point at a position does. With `accumulators`, the points
    /// are the elements of a reduction, which keeps that many values.
    pub fn plan(
        algebra: &mut Algebra,
        (function, strides): (&Function, &[Dims]),
        width: Width,
        (count, accumulators): (usize, usize),
        body: &dyn Fn(&mut Survey, Expr),
    ) -> Self {
        let mut extents: Vec<usize> = if count > 1 { vec![count] } else { Vec::new() };
        loop {
            let variables: Vec<Expr> = extents.iter().map(|&extent| algebra.variable(extent)).collect();
            let counters = variables.iter().filter_map(|&x| algebra.as_atom(x)).collect();
            let position = algebra.position(&variables, &extents);
            let mut trial = Trial { survey: Survey::new(algebra, function, strides), counters };
            body(&mut trial.survey, position);
            match trial.split() {
                Some((axis, inner)) => drop(extents.splice(axis..=axis, [extents[axis] / inner, inner])),
                None => return trial.schedule(&extents, width, accumulators),
            }
        }
    }
}

impl Trial<'_> {
    /// An axis to split, and the extent of its inner part, that would remove a division.
    fn split(&self) -> Option<(usize, usize)> {
        let offsets = self.survey.accesses.iter().map(|access| access.offset);
        offsets
            .chain(self.survey.conditions.iter().map(|condition| condition.expr))
            .find_map(|expr| self.split_for(expr))
    }

    fn split_for(&self, expr: Expr) -> Option<(usize, usize)> {
        let algebra = &*self.survey.algebra;
        algebra.sum(expr).terms.iter().find_map(|&(atom, _)| {
            let inner = algebra.arguments(atom).iter().find_map(|&x| self.split_for(x));
            let (&Kind::Quotient(x, divisor) | &Kind::Remainder(x, divisor)) = algebra.kind(atom) else { return inner };
            inner.or_else(|| {
                algebra.sum(x).terms.iter().find_map(|&(counter, coefficient)| {
                    let axis = self.counters.iter().position(|&c| c == counter)?;
                    let (period, extent) = (divisor / gcd(coefficient, divisor), algebra.max(counter) + 1);
                    let inner = gcd(period, extent);
                    (1 < inner && inner < extent).then_some((axis, inner as usize))
                })
            })
        })
    }

    /// An axis along which a load is contiguous, and long enough to transpose squares of.
    fn transposable(&self, access: &Access, lanes: usize) -> Option<usize> {
        let algebra = &*self.survey.algebra;
        let suits = |&counter: &Atom| {
            algebra.stride(access.offset, counter) == Some(1) && algebra.max(counter) + 1 >= lanes as i64
        };
        let is_plain = !access.is_store
            && access.count == 1.0
            && (access.bytes * 8).max(32) == self.survey.lane_bits()
            && lanes > 1;
        self.counters.iter().position(suits).filter(|_| is_plain && self.survey.accumulators == 0)
    }

    /// A short axis along which a store is contiguous, if its copies fill the gaps that it leaves along `vector`.
    fn interleaved(&self, access: &Access, vector: Atom) -> Option<usize> {
        let algebra = &*self.survey.algebra;
        let stride = algebra.stride(access.offset, vector).filter(|stride| (2..=MOST_INTERLEAVED).contains(stride))?;
        let fills =
            |&counter: &Atom| algebra.stride(access.offset, counter) == Some(1) && algebra.max(counter) + 1 == stride;
        self.counters
            .iter()
            .position(fills)
            .filter(|_| access.is_store && self.survey.size * stride as usize <= MOST_CODE / 4)
    }

    /// Where a load's runs along the vector axis are short, and go on along an outer axis: that axis, and how many
    /// runs to take together.
    fn short_runs(&self, vector: usize) -> Option<(usize, usize)> {
        let algebra = &*self.survey.algebra;
        let run = algebra.max(self.counters[vector]) + 1;
        self.survey.accesses.iter().filter(|access| !access.is_store && access.count == 1.0).find_map(|access| {
            let stride = |axis: usize| algebra.stride(access.offset, self.counters[axis]);
            let (next, runs) = (vector.checked_sub(1)?, RUN_BYTES / (run as usize * access.bytes));
            let is_scattered = stride(vector) == Some(1) && stride(next)? * access.bytes as i64 >= RUN_BYTES as i64;
            let axis = (0..next).find(|&axis| stride(axis) == Some(run))?;
            (is_scattered && runs > 1 && self.survey.size <= 8).then_some((axis, runs.min(8)))
        })
    }

    /// An axis along which a reduction reads the same vectors again, as a depthwise convolution does its weights.
    fn rereading(&self, vector: usize) -> Option<usize> {
        let algebra = &*self.survey.algebra;
        let reduced = || self.survey.accesses.iter().filter(|access| access.count > 4.0);
        let rereads = |&axis: &usize| {
            let is_fixed = |access: &Access| algebra.stride(access.offset, self.counters[axis]) == Some(0);
            axis != vector && algebra.max(self.counters[axis]) >= ABREAST as i64 && reduced().any(is_fixed)
        };
        let is_plain = |access: &Access| algebra.stride(access.offset, self.counters[vector]) == Some(1);
        let is_light = self.survey.accumulators == 1
            && reduced().count() <= 2
            && self.survey.work.1 <= 4.0 * reduced().next()?.count;
        (0..self.counters.len()).rfind(rereads).filter(|_| is_light && reduced().all(is_plain))
    }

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
                Some(_) if self.interleaved(access, counter).is_some() => 3.0,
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

    /// The cycles for one point if vectors run through a short last axis and on along the one before it. Then a value
    /// for each row, or for each column, is a load and a shuffle.
    fn cycles_across_rows(&self, lanes: usize) -> Option<f64> {
        let (survey, algebra) = (&self.survey, &*self.survey.algebra);
        let &[.., outer, inner] = &self.counters[..] else { return None };
        let length = algebra.max(inner) + 1;
        if length >= lanes as i64
            || (algebra.max(outer) + 1) * length < 2 * lanes as i64
            || survey.accumulators > 0
            || !survey.conditions.is_empty()
        {
            return None;
        }
        let cost = |access: &Access| {
            Some(
                access.count
                    * match (algebra.stride(access.offset, outer)?, algebra.stride(access.offset, inner)?) {
                        (0, _) => 0.5,
                        (row, 1) if row == length => 1.0,
                        (row, column) if !access.is_store && row.abs() <= length && column.abs() <= 1 => 3.0,
                        _ => return None,
                    },
            )
        };
        let accesses: f64 = survey.accesses.iter().map(cost).sum::<Option<f64>>()?;
        Some((accesses + survey.work.0 + survey.work.1) / lanes as f64 / 2.0)
    }

    /// Where a range check on this counter starts or stops holding for all values of the minor counters.
    fn cuts(&self, counter: Atom) -> Vec<usize> {
        let algebra = &*self.survey.algebra;
        let extent = algebra.max(counter) + 1;
        let mut cuts = Vec::new();
        for condition in &self.survey.conditions {
            let terms = &algebra.sum(condition.expr).terms;
            let Some(stride) = algebra.stride(condition.expr, counter).filter(|&stride| stride != 0) else { continue };
            // A window's counter, or one that stays within a step of this one, as a panel's columns do.
            let is_minor = |&(atom, factor): &(Atom, i64)| {
                matches!(algebra.kind(atom), Kind::Variable(_))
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

    fn schedule(&self, extents: &[usize], width: Width, accumulators: usize) -> Nest {
        let survey = &self.survey;
        let (lanes, points) = ((width.bits / survey.lane_bits()).max(1), extents.iter().product::<usize>() as f64);
        let inner = survey.reduction_axes.iter().filter(|_| accumulators == 0);
        let costs = self.counters.iter().rev().chain(inner).map(|&counter| (counter, self.cycles(counter, lanes)));
        let Some((best, cycles)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { return Nest::default() };
        if let Some(cycles) = self.cycles_across_rows(lanes).filter(|&across| across < cycles && accumulators == 0) {
            let (strides, rows) = (row_major_strides(extents), extents.len() - 2);
            let (length, whole) = (extents[rows + 1], extents[rows] * extents[rows + 1]);
            let step = length * lanes / gcd(length as i64, lanes as i64) as usize;
            let outer = (0..rows).map(|axis| Axis::new(extents[axis], strides[axis], Role::Copies, 1, &[]));
            return Nest {
                axes: outer.chain([Axis::new(whole, 1, Role::Lanes, step, &[])]).collect(),
                cycles: cycles * points,
            };
        }
        let vector = self.counters.iter().position(|&counter| counter == best);
        let is_strided = |access: &&Access| survey.algebra.stride(access.offset, best).is_some_and(|s| s.abs() > 2);
        let is_simple = vector.is_some() && accumulators == 0 && survey.size <= 100;
        let transposed = vector.filter(|&axis| extents[axis] >= lanes && is_simple).and_then(|_| {
            survey.accesses.iter().filter(is_strided).find_map(|access| self.transposable(access, lanes))
        });
        let interleaved =
            survey.accesses.iter().find_map(|access| self.interleaved(access, best)).filter(|_| vector.is_some());
        let transposed = transposed.filter(|_| interleaved.is_none());
        let block = transposed
            .map(|axis| (axis, lanes))
            .or_else(|| self.short_runs(vector.filter(|_| is_simple && interleaved.is_none())?));

        let reread = vector
            .filter(|_| block.is_none() && interleaved.is_none() && width.bits > 0)
            .and_then(|axis| self.rereading(axis));
        let block = block.or(reread.map(|axis| (axis, ABREAST)));
        let is_streamed = |access: &Access| {
            let bytes = access.count * access.bytes as f64;
            bytes >= RUN_BYTES as f64 && bytes * points >= STREAMED_BYTES
        };
        let streamed = (0..extents.len())
            .rfind(|&axis| extents[axis] >= 4 * STREAMS)
            .filter(|_| vector.is_none() && survey.size <= 12 && survey.accesses.iter().any(is_streamed));

        // Independent registers hide latency, until they no longer fit or only make the code longer.
        let kept = accumulators.max(survey.accumulators);
        let registers = match survey.size {
            _ if transposed.is_some() || interleaved.is_some() => 1,
            _ if reread.is_some() || survey.has_unrolled_rows => 1,
            0..=8 if kept == 1 && accumulators == 0 => width.registers.min(16) / 2,
            0..=24 if kept <= 1 => 4,
            // A long chain of dependent steps fills the core's scheduler before the next trip can start.
            61..=400 if survey.accesses.len() <= 8 && survey.lane_bits() == 32 && kept == 0 => 4,
            0..=120 if survey.accesses.len() <= 24 => width.registers / 8,
            _ => width.registers / 16,
        };
        let registers = registers.clamp(1, if width.bits == 0 { 4 } else { 8 });

        let strides = row_major_strides(extents);
        let mut order: Vec<usize> = (0..extents.len()).collect();
        order.sort_by_key(|&axis| {
            (Some(axis) == interleaved.or(streamed), Some(axis) == vector, Some(axis) == transposed)
        });
        let mut copies = 1;
        let mut axes = Vec::new();
        for &axis in order.iter().rev() {
            let mut cuts = self.cuts(self.counters[axis]);
            if Some(axis) == interleaved || copies > 1 && copies * (cuts.len() + 1) * survey.size > MOST_CODE {
                cuts.clear();
            }
            let (role, step) = match Some(axis) {
                this if this == vector
                    && transposed.or(interleaved).or(reread).is_none()
                    && extents[axis]
                        <= lanes * (registers + if extents.len() == 1 && survey.size <= 120 { 2 } else { 1 }) =>
                {
                    (Role::Lanes, extents[axis])
                }
                this if this == vector => (Role::Lanes, lanes * registers),
                this if this == streamed => (Role::Streams, STREAMS),
                this if this == interleaved => (Role::Copies, extents[axis]),
                _ if let Some((_, step)) = block.filter(|block| block.0 == axis) => (Role::Block, step),
                _ => (Role::Copies, 1),
            };
            copies *= cuts.len() + 1;
            axes.insert(0, Axis::new(extents[axis], strides[axis], role, step, &cuts));
        }
        Nest { axes, cycles: cycles * points }
    }
}
