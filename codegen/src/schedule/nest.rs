//! A loop nest: its loops, what one step of each covers, and where each is cut into pieces.
//!
//! A loop is cut where a range check changes its answer, which leaves a stencil an interior without checks, and where its
//! last vector is short.

use hlolift_frontend::row_major_strides;

/// What one step of a loop covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    /// Copies of the body, one after the other. With a step of 1 it is a plain loop.
    Unroll,
    /// Unroll-and-jam: neighbouring copies inside the innermost loop. Their strided loads are read as a square of rows and
    /// transposed in registers, and their reductions share one loop.
    Jam,
    /// As `Jam`, for copies that lie as far apart as their piece allows, so that each is a stream of its own in memory.
    Streams,
    Vector,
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
pub struct Loop {
    pub extent: usize,
    /// In row-major positions.
    pub stride: usize,
    pub kind: LoopKind,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, Default)]
pub struct Nest {
    /// Outermost first.
    pub loops: Vec<Loop>,
}

impl Loop {
    /// Steps of `step` between the cuts, each run with a shorter last step if it needs one.
    pub fn new(extent: usize, stride: usize, kind: LoopKind, step: usize, cuts: &[usize]) -> Self {
        let mut pieces = Vec::new();
        let mut start = 0;
        for &end in cuts.iter().chain([&extent]) {
            let (trips, rest) = ((end - start) / step, (end - start) % step);
            pieces.extend((trips > 0).then_some(Piece { start, step, trips, block: None }));
            pieces.extend((rest > 0).then_some(Piece { start: end - rest, step: rest, trips: 1, block: None }));
            start = end;
        }
        Self { extent, stride, kind, pieces }
    }

    pub fn longest_step(&self) -> usize {
        self.pieces.iter().map(|piece| piece.step).max().unwrap_or(1)
    }
}

impl Nest {
    /// One loop, with vectors of this many lanes.
    pub fn vectors(count: usize, lanes: usize) -> Self {
        Self { loops: vec![Loop::new(count, 1, LoopKind::Vector, lanes, &[])] }
    }

    /// Plain loops in row-major order. The innermost are unrolled whole while that makes up to `unrolled` copies of the
    /// body. If not even one is, it has this step.
    pub fn sequential(shape: &[usize], unrolled: usize, step: usize) -> Self {
        let (mut loops, mut copies) = (Vec::new(), 1);
        for (&extent, stride) in shape.iter().zip(row_major_strides(shape)).rev().filter(|(extent, _)| **extent > 1) {
            let step = match extent.saturating_mul(copies) {
                all if all <= unrolled => extent,
                _ if copies == 1 => step,
                _ => 1,
            };
            copies = extent.saturating_mul(copies);
            loops.insert(0, Loop::new(extent, stride, LoopKind::Unroll, step, &[]));
        }
        Self { loops }
    }

    /// The distinct steps of its loops of these kinds, rising, or just 1 if it has none.
    pub fn steps(&self, kinds: &[LoopKind]) -> Vec<usize> {
        let pieces = self.loops.iter().filter(|each| kinds.contains(&each.kind)).flat_map(|each| &each.pieces);
        let mut steps: Vec<usize> = pieces.map(|piece| piece.step).collect();
        steps.sort_unstable();
        steps.dedup();
        if steps.is_empty() { vec![1] } else { steps }
    }
}
