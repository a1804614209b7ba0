//! Makes a nest for a number of points: splits it into loops, chooses the vector loop by what each would cost, and then the
//! order, the jammed loop and the unrolling.
//!
//! A nest starts as one loop over row-major positions, and is split only where an index would need a division. So
//! dimensions that every access treats alike are one long loop.

use hlolift_frontend::{Dims, ElementType, Function, row_major_strides};
use hlolift_passes::machine::{Core, LINE, Machine};
use hlolift_passes::shapes::gcd;

use super::analysis::{Access, Analysis};
use super::patterns::{JAMMED_REDUCTIONS, MANY_PARTS, MOST_CODE, STREAMS, WIDEST_SPREAD};
use super::{How, Loop, LoopKind, Nest};
use crate::index::{Algebra, Atom, AtomKind, Expr};

/// Sizes of a body, in instructions. A loop's own overhead matters around a light one. A simple one may be copied many
/// times over for a transpose. A heavy one is not unrolled at all.
const LIGHT_BODY: usize = 24;
const SIMPLE_BODY: usize = 100;
const HEAVY_BODY: usize = 400;
/// A few trips are unrolled whole if they come to no more than this.
const SHORT_BODY: usize = 40;

/// What a nest's points are to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Points {
    Independent,
    /// The elements of a scatter's window, which are read and written in one go.
    Window,
    /// The terms of a reduction, which keeps this many values.
    Reduced(usize),
}

/// What the nests of one kernel are planned for.
#[derive(Clone, Copy)]
pub struct Setting<'k> {
    pub function: &'k Function,
    /// Of each parameter, and then of each result.
    pub strides: &'k [Dims],
    pub machine: Machine,
    /// 8 or 16, where values of so few bits are not widened to 32.
    pub dense_lane_bits: Option<usize>,
}

/// A nest, with what its choice has found.
#[derive(Default)]
pub struct Vectorized {
    pub nest: Nest,
    /// An estimate for all points.
    pub cycles: f64,
    /// Each access, and how its lanes lie.
    pub accesses: Vec<(Access, How)>,
    /// Whether it stores too much for the caches.
    pub is_large: bool,
}

/// The analysis of a nest's body, with the counter of each loop.
pub(super) struct Trial<'a> {
    pub analysis: Analysis<'a>,
    pub counters: Vec<Atom>,
    pub core: &'static Core,
}

/// The loops with a special purpose, by their number.
#[derive(Clone, Copy, Default)]
struct Choice {
    /// `None` if the vectors run inside a reduction.
    vector: Option<usize>,
    /// Unrolled inside the vector loop, to fill the gaps of a short stride.
    interleaved: Option<usize>,
    jam: Option<Jam>,
    streams: Option<usize>,
}

#[derive(Clone, Copy)]
struct Jam {
    level: usize,
    copies: usize,
    /// How many vectors each copy takes, where the jam itself fills the registers.
    vectors: Option<usize>,
    /// Whether it is for a transpose, which then has this loop innermost.
    transposes: bool,
}

impl Setting<'_> {
    /// How many lanes of a type one register holds.
    pub fn lanes(self, element: ElementType) -> usize {
        match self.dense_lane_bits {
            Some(_) => self.machine.vector_bits / (8 * element.bytes()),
            None => self.machine.lanes(element),
        }
    }

    /// Plans a nest of `count` points. `body` notes what the point at a position does.
    pub fn vectorize(self, count: usize, points: Points, body: &dyn Fn(&mut Analysis, Expr)) -> Vectorized {
        let (mut algebra, mut extents) = (Algebra::default(), if count > 1 { vec![count] } else { Vec::new() });
        loop {
            let variables: Vec<Expr> = extents.iter().map(|&extent| algebra.variable(extent)).collect();
            let counters = variables.iter().filter_map(|&x| algebra.as_atom(x)).collect();
            let position = algebra.position(&variables, &extents);
            let mut analysis = Analysis::new(&mut algebra, self.function, self.strides);
            analysis.dense_lane_bits = self.dense_lane_bits;
            body(&mut analysis, position);
            let trial = Trial { analysis, counters, core: self.machine.core };
            match trial.split() {
                Some((level, inner)) => drop(extents.splice(level..=level, [extents[level] / inner, inner])),
                None => return trial.vectorized(&extents, self.machine, points),
            }
        }
    }
}

impl Trial<'_> {
    /// A loop to split, and the extent of its inner part, that would remove a division.
    fn split(&self) -> Option<(usize, usize)> {
        let offsets = self.analysis.accesses.iter().map(|access| access.offset);
        offsets
            .chain(self.analysis.conditions.iter().map(|condition| condition.expr))
            .find_map(|expr| self.split_for(expr))
    }

    fn split_for(&self, expr: Expr) -> Option<(usize, usize)> {
        let algebra = &*self.analysis.algebra;
        algebra.sum(expr).terms.iter().find_map(|&(atom, _)| {
            let inner = algebra.arguments(atom).iter().find_map(|&x| self.split_for(x));
            let (&AtomKind::Quotient(x, divisor) | &AtomKind::Remainder(x, divisor)) = algebra.kind(atom) else {
                return inner;
            };
            inner.or_else(|| {
                algebra.sum(x).terms.iter().find_map(|&(counter, coefficient)| {
                    let level = self.counters.iter().position(|&c| c == counter)?;
                    let (period, extent) = (divisor / gcd(coefficient, divisor), algebra.max(counter) + 1);
                    let inner = gcd(period, extent);
                    (1 < inner && inner < extent).then_some((level, inner as usize))
                })
            })
        })
    }

    /// The cycles for one point if vectors run along this counter.
    fn cycles(&self, counter: Atom, lanes: usize) -> f64 {
        let (analysis, algebra) = (&self.analysis, &*self.analysis.algebra);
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
        let outside = if is_reduced {
            analysis.work.outside + 12.0 * analysis.accumulators as f64
        } else {
            analysis.work.outside * registers
        };
        (analysis.accesses.iter().map(access).sum::<f64>() + outside + analysis.work.reduced * registers) / 2.0
    }

    /// The cycles for one point if vectors run through the short loops after `outer`, which make a row, and on along it.
    /// Then a value for each row, or for each column, is a load and a shuffle, as is an element of a small matrix.
    fn cycles_across_rows(&self, extents: &[usize], outer: usize, lanes: usize) -> Option<f64> {
        let (analysis, algebra) = (&self.analysis, &*self.analysis.algebra);
        let (short, length) = (&extents[outer + 1..], extents[outer + 1..].iter().product::<usize>());
        if *short.last()? >= lanes
            || length >= 16
            || extents[outer] * length < 2 * lanes
            || analysis.accumulators > 0
            || !analysis.conditions.is_empty()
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
        let accesses: f64 = analysis.accesses.iter().map(cost).sum::<Option<f64>>()?;
        Some((accesses + analysis.work.outside + analysis.work.reduced) / lanes as f64 / 2.0)
    }

    fn vectorized(&self, extents: &[usize], machine: Machine, points: Points) -> Vectorized {
        let (analysis, is_free) = (&self.analysis, points == Points::Independent);
        let (lanes, count) =
            ((machine.vector_bits / analysis.lane_bits()).max(1), extents.iter().product::<usize>() as f64);
        let inner = analysis.reduction_axes.iter().filter(|_| is_free);
        let costs = self.counters.iter().rev().chain(inner).map(|&counter| (counter, self.cycles(counter, lanes)));
        let Some((best, cycles)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { return Vectorized::default() };
        let across = (0..extents.len()).find_map(|rows| Some((rows, self.cycles_across_rows(extents, rows, lanes)?)));
        let vectorized = |nest, cycles: f64, how: &dyn Fn(&Access) -> How| Vectorized {
            nest,
            cycles: cycles * count,
            accesses: analysis.accesses.iter().map(|access| (*access, how(access))).collect(),
            is_large: self.is_large(count),
        };
        if let Some((rows, cycles)) = across.filter(|&(_, across)| across < cycles && is_free) {
            let how = |access: &Access| {
                let strides =
                    self.counters[rows..].iter().map(|&counter| analysis.algebra.stride(access.offset, counter));
                let dense = row_major_strides(&extents[rows..]).into_iter().map(|stride| Some(stride as i64));
                if strides.eq(dense) { How::Contiguous } else { How::Shuffled }
            };
            return vectorized(across_rows(extents, rows, lanes), cycles, &how);
        }
        let choice = self.choose(extents, best, lanes, machine, is_free);
        let vectors = self.vectors_in_a_step(choice, machine, points);
        let nest = self.nest(extents, choice, lanes, vectors, is_free);
        vectorized(nest, cycles, &|access| self.how(access, best, choice))
    }

    fn choose(&self, extents: &[usize], best: Atom, lanes: usize, machine: Machine, is_free: bool) -> Choice {
        let (analysis, count) = (&self.analysis, extents.iter().product::<usize>() as f64);
        let Some(vector) = self.counters.iter().position(|&counter| counter == best) else {
            return Choice { streams: self.streamed(count), ..Choice::default() };
        };
        let interleaved = analysis.accesses.iter().find_map(|access| self.interleaved(access, best));
        let is_simple = is_free && analysis.size <= SIMPLE_BODY;
        let for_transpose = || {
            let is_strided =
                |access: &&Access| analysis.algebra.stride(access.offset, best).is_some_and(|s| s.abs() > 2);
            let mut strided = analysis.accesses.iter().filter(is_strided);
            let level =
                strided.find_map(|access| self.transposable(access, lanes)).filter(|_| extents[vector] >= lanes)?;
            // Where a square's side is half a line, the other half may be evicted before its turn comes.
            let is_half_line = 2 * machine.vector_bits == 8 * LINE && analysis.lane_bits() >= 32;
            let takes_lines = is_half_line && analysis.size <= LIGHT_BODY && self.has_conflict_misses(best, count);
            let side = if takes_lines { 2 } else { 1 };
            Some(Jam { level, copies: side * lanes, vectors: Some(side), transposes: true })
        };
        let for_runs =
            || self.short_runs(vector).map(|(level, copies)| Jam { level, copies, vectors: None, transposes: false });
        let for_reuse = || {
            let level = self.rereading(vector).filter(|_| machine.has_vectors())?;
            Some(Jam { level, copies: JAMMED_REDUCTIONS, vectors: Some(1), transposes: false })
        };
        let jam = || is_simple.then(|| for_transpose().or_else(for_runs)).flatten().or_else(for_reuse);
        Choice { vector: Some(vector), interleaved, jam: interleaved.is_none().then(jam).flatten(), streams: None }
    }

    /// The unroll factor of the vector loop. Independent vectors hide latency, until they no longer fit the registers or
    /// only make the code longer.
    fn vectors_in_a_step(&self, choice: Choice, machine: Machine, points: Points) -> usize {
        let (analysis, registers) = (&self.analysis, machine.registers());
        let kept = analysis.accumulators.max(if let Points::Reduced(values) = points { values } else { 0 });
        let is_lone_total = kept == 1 && points == Points::Independent;
        let jammed = choice.jam.and_then(|jam| jam.vectors);
        let has_independent_parts = self.stores() > MANY_PARTS
            || jammed.is_none() && (choice.interleaved.is_some() || analysis.has_unrolled_rows);
        let vectors = match analysis.size {
            _ if has_independent_parts => 1,
            _ if let Some(vectors) = jammed => vectors,
            // Each step of a float's maximum takes three registers.
            0..=8 if is_lone_total && analysis.has_float_extreme => registers / 4,
            0..=8 if is_lone_total => self.core.sums_in_flight(),
            // Results wait for each other in registers, and a spill would queue behind the stores that miss the cache.
            0..=LIGHT_BODY if kept <= 1 && 4 * self.stores() <= registers / 2 => 4,
            // Every operand takes a register, and a fourth copy of a long body would spill.
            SIMPLE_BODY..=HEAVY_BODY
                if machine.has_vectors()
                    && !machine.has_memory_operands()
                    && kept == 0
                    && analysis.accesses.len() <= 8 =>
            {
                3
            }
            // A long chain of dependent steps fills the core's scheduler before the next trip can start.
            61..=HEAVY_BODY if analysis.accesses.len() <= 8 && analysis.lane_bits() == 32 && kept == 0 => 4,
            0..=120 if analysis.accesses.len() <= 24 => registers / 8,
            _ => registers / 16,
        };
        vectors.clamp(1, if machine.has_vectors() { 8 } else { 4 })
    }

    fn stores(&self) -> usize {
        self.analysis.accesses.iter().filter(|access| access.is_store).count()
    }

    fn nest(&self, extents: &[usize], choice: Choice, lanes: usize, vectors: usize, is_free: bool) -> Nest {
        let (Choice { vector, interleaved, jam, streams }, size) = (choice, self.analysis.size);
        let transposed = jam.filter(|jam| jam.transposes).map(|jam| jam.level);
        let mut order: Vec<usize> = (0..extents.len()).collect();
        order.sort_by_key(|&level| [interleaved.or(streams), vector, transposed].map(|inner| inner == Some(level)));

        // A vector loop of little more than one step is one step, where the body has registers to spare.
        let has_room =
            interleaved.is_none() && jam.is_none_or(|jam| jam.vectors.is_none()) && self.stores() <= MANY_PARTS;
        let most_lanes = lanes * (vectors + if extents.len() == 1 && size <= 120 { 2 } else { 1 });
        let is_simple = vector.is_some() && is_free && size <= SIMPLE_BODY;
        // How many copies of the body there are, and its size while it has no loop.
        let (mut copies, mut straight) = (1, size);
        let (mut loops, strides) = (Vec::new(), row_major_strides(extents));
        for &level in order.iter().rev() {
            let (extent, mut cuts) = (extents[level], self.cuts(self.counters[level]));
            if Some(level) == interleaved || copies > 1 && copies * (cuts.len() + 1) * size > MOST_CODE {
                cuts.clear();
            }
            let (kind, step) = match Some(level) {
                this if this == vector && has_room && extent <= most_lanes => (LoopKind::Vector, extent),
                this if this == vector => (LoopKind::Vector, lanes * vectors),
                this if this == streams => (LoopKind::Streams, STREAMS),
                this if this == interleaved => (LoopKind::Unroll, extent),
                _ if let Some(jam) = jam.filter(|jam| jam.level == level) => (LoopKind::Jam, jam.copies),
                // A loop of a few trips around a few instructions would cost as much as they do.
                _ if straight * extent <= SHORT_BODY && extent <= 4 && cuts.is_empty() && is_simple => {
                    (LoopKind::Unroll, extent)
                }
                _ => (LoopKind::Unroll, 1),
            };
            copies *= cuts.len() + 1;
            straight = match kind {
                _ if step < extent || !cuts.is_empty() => SHORT_BODY,
                LoopKind::Vector => straight * step.div_ceil(lanes),
                _ => straight * step,
            };
            loops.insert(0, Loop::new(extent, strides[level], kind, step, &cuts));
        }
        Nest { loops }
    }

    fn how(&self, access: &Access, vector: Atom, choice: Choice) -> How {
        let stride = |counter| self.analysis.algebra.stride(access.offset, counter);
        let is_contiguous_along = |level: usize| stride(self.counters[level]) == Some(1);
        match stride(vector) {
            None => How::Gather,
            Some(0) => How::Broadcast,
            Some(1) => How::Contiguous,
            Some(_) if choice.interleaved.is_some_and(is_contiguous_along) => How::Interleaved,
            Some(..-2 | 3..) if !access.is_store && choice.jam.is_some_and(|jam| is_contiguous_along(jam.level)) => {
                How::Transposed
            }
            Some(stride) => How::Strided(stride),
        }
    }
}

/// The nest whose vectors run through the short loops after `rows`, and on along it.
fn across_rows(extents: &[usize], rows: usize, lanes: usize) -> Nest {
    let strides = row_major_strides(extents);
    let (length, whole) = (strides[rows], extents[rows] * strides[rows]);
    let step = length * lanes / gcd(length as i64, lanes as i64) as usize;
    let outer = (0..rows).map(|level| Loop::new(extents[level], strides[level], LoopKind::Unroll, 1, &[]));
    Nest { loops: outer.chain([Loop::new(whole, 1, LoopKind::Vector, step, &[])]).collect() }
}
