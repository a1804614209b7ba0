//! A loop nest: its axes, their order, the vector axis, and where each axis is cut into pieces.
//!
//! A nest starts as one loop over row-major positions, and is split only where an index would need a division. So
//! dimensions that every access treats alike are one long loop. An axis is cut where a range check changes its answer,
//! which leaves a stencil an interior without checks, and where its last vector is short.

use hlolift_frontend::{Dims, Function};
use hlolift_passes::gcd;

use super::{Algebra, Atom, Expr, Kind, Survey};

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
    /// If the nest carries sums and this loop would make them long: the trips in each block, which is summed apart.
    pub block: Option<usize>,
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
    /// Whether its stores, and the squares that it transposes, should ask for their lines early.
    pub prefetches: bool,
}

/// What a nest's points are to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Points {
    Independent,
    /// The elements of a scatter's window, which are read and written in one go.
    Window,
    /// The elements of a reduction, which keeps this many values.
    Reduced(usize),
}

impl Points {
    pub(super) fn accumulators(self) -> usize {
        if let Self::Reduced(values) = self { values } else { 0 }
    }
}

/// The vectors that a nest is planned for.
#[derive(Clone, Copy, Debug)]
pub struct Width {
    pub bits: usize,
    pub registers: usize,
    /// 8 or 16, where values of so few bits are not widened to 32.
    pub dense_lane_bits: Option<usize>,
}

impl Axis {
    /// Steps of `step` between the cuts, each run with a shorter last step if it needs one.
    pub fn new(extent: usize, stride: usize, role: Role, step: usize, cuts: &[usize]) -> Self {
        let mut pieces = Vec::new();
        let mut start = 0;
        for &end in cuts.iter().chain([&extent]) {
            let (trips, rest) = ((end - start) / step, (end - start) % step);
            pieces.extend((trips > 0).then_some(Piece { start, step, trips, block: None }));
            pieces.extend((rest > 0).then_some(Piece { start: end - rest, step: rest, trips: 1, block: None }));
            start = end;
        }
        Self { extent, stride, role, pieces }
    }
}

/// A survey of a nest's body, with the counter of each axis.
pub(super) struct Trial<'a> {
    pub survey: Survey<'a>,
    pub counters: Vec<Atom>,
}

impl Nest {
    /// Plans a nest of `count` points. `body` notes what the point at a position does.
    pub fn plan(
        algebra: &mut Algebra,
        (function, strides): (&Function, &[Dims]),
        width: Width,
        (count, points): (usize, Points),
        body: &dyn Fn(&mut Survey, Expr),
    ) -> Self {
        let mut extents: Vec<usize> = if count > 1 { vec![count] } else { Vec::new() };
        loop {
            let variables: Vec<Expr> = extents.iter().map(|&extent| algebra.variable(extent)).collect();
            let counters = variables.iter().filter_map(|&x| algebra.as_atom(x)).collect();
            let position = algebra.position(&variables, &extents);
            let mut trial = Trial { survey: Survey::new(algebra, function, strides), counters };
            trial.survey.dense_lane_bits = width.dense_lane_bits;
            body(&mut trial.survey, position);
            match trial.split() {
                Some((axis, inner)) => drop(extents.splice(axis..=axis, [extents[axis] / inner, inner])),
                None => return trial.schedule(&extents, width, points),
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
}
