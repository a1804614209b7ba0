//! Attention with an online softmax (Milakov and Gimelshein, 2018), which skips the tiles of keys that a mask hides.
//!
//! A task takes some rows, and keeps for each the largest score `m` so far, the sum `l` of its weights, and the sum `o` of
//! the weighted values. For a tile of scores `s`:
//!
//! ```text
//! m' = max(m, max(s))    a = exp(m - m')    w = c exp(s - m')    l' = a l + sum(w)    o' = a o + w v
//! ```
//!
//! The result is `o / l`. As in [`super::attention`], `c` keeps the weights' sum at most 1, so nothing more overflows.
//! Where the program rounds its probabilities, a second loop computes them as it does, once `m` and `l` are known.
//!
//! A mask may fill with a finite score. While some row has seen nothing far above that, the loop goes on through the
//! hidden tiles too, so a wholly masked row gives what the graph gives.

use hlolift_frontend::ElementType::{F32, S32};
use hlolift_frontend::{ArrayType, BinaryOp, Dims, DotSide, ElementType, Op, Term, Terms};

use super::masks::Mask;
use super::softmax::{Attention, Indexed};
use crate::formula::NodeId;
use crate::grid::{Grid, Passed};
use crate::machine::Machine;
use crate::shapes::divisor_up_to;

/// The rows and the keys of a tile. Its scores, queries and results then stay in L1.
const TILE_SIDE: usize = 64;
/// The most tiles of keys, which are added up one after another.
const MOST_TILES: usize = 1024;
/// With fewer keys, whole rows of scores are faster: under a mask, and without one.
const FEWEST_MASKED: usize = 256;
const FEWEST_UNMASKED: usize = 8192;
/// With more features, a task's arrays might not fit its stack.
const MOST_FEATURES: usize = 512;
/// The most heads that share their keys in one tile.
const MOST_SHARING: usize = 8;

/// The formulas of a task: the weights, the queries, the keys and the values.
const WEIGHTS: usize = 0;
const QUERIES: usize = 1;
const KEYS: usize = 2;
const VALUES: usize = 3;

struct Task<'t, 'b> {
    attention: &'t Attention<'b>,
    element: ElementType,
    /// Over the axes and the keys.
    grid: Grid,
    rows: usize,
    /// The dimension of a tile of scores that runs along the rows. Vectors do, where there are enough, as then no
    /// operand needs packing and no reduction crosses lanes.
    row: usize,
    /// The leaves that the task reads, each with its formula.
    arrays: Vec<(usize, NodeId, Passed)>,
    /// The score that every row must have seen for the hidden ones to count for nothing.
    enough: Option<f64>,
}

/// What the loops of a task read.
#[derive(Clone, Copy)]
struct Fixed<'f, 'c> {
    numbers: &'f [Term<'c>],
    arrays: &'f [Term<'c>],
    queries: Term<'c>,
    /// The first visible tile of keys, and how many reach to the last.
    first: Term<'c>,
    visible: Term<'c>,
}

/// The result as `[axes..., features]`, if going by tiles pays.
pub fn by_tiles<'b>(attention: &Attention<'b>, machine: Machine) -> Option<Term<'b>> {
    let Attention { axes, keys, weights, factors, .. } = attention;
    let (element, rank) = (weights.formula.view(attention.softmax).array.element(), axes.len());
    let mask = Mask::find(&weights.formula, attention.scores, attention.dot);
    let features = factors.each_ref().map(|factor| factor.layouts[0].shape()[rank + 1]);
    let widest = features.into_iter().fold(TILE_SIDE, usize::max);
    (*keys >= if mask.is_some() { FEWEST_MASKED } else { FEWEST_UNMASKED } && widest <= MOST_FEATURES).then_some(())?;

    // The rows of a tile share their keys and values. They are a part of one axis, and all of some short ones.
    let varies =
        |indexed: &Indexed, node, d| indexed.formula.arrays(node).iter().any(|&i| indexed.layouts[i].varies(d));
    let is_row = |&d: &usize| !factors[1..].iter().any(|factor| varies(factor, factor.formula.root(), d));
    let is_masked = |d: usize| mask.iter().flat_map(Mask::nodes).any(|node| varies(weights, node, d));
    let (mut extents, side) = (Dims::from_elem(1, rank), TILE_SIDE.min(machine.core.l1 / widest / element.bytes()));
    let lanes = machine.lanes(element);
    if let Some(long) = (0..rank).filter(is_row).max_by_key(|&d| (is_masked(d), axes[d])) {
        for d in (0..rank).filter(is_row).filter(|&d| d != long) {
            let sharing = extents.iter().product::<usize>() * axes[d];
            extents[d] = if sharing <= MOST_SHARING.min(side) { axes[d] } else { 1 };
        }
        let most = side / extents.iter().product::<usize>();
        extents[long] = axes[long].min(if most > lanes { most / lanes * lanes } else { most });
    }
    let rows: usize = extents.iter().product();
    let length = side.max((keys / MOST_TILES).min(machine.core.l1 / element.bytes() / rows.max(widest / 2)));
    let dividing = divisor_up_to(*keys, length + length / 2);
    extents.push(if 2 * dividing >= length {
        if keys.is_multiple_of(length) { length } else { dividing }
    } else {
        length
    });

    let formulas = [weights, &factors[0], &factors[1], &factors[2]];
    let tops = formulas
        .iter()
        .enumerate()
        .map(|(f, x)| (f, x, if f == WEIGHTS { attention.scores } else { x.formula.root() }));
    let leaves = tops.flat_map(|(f, x, top)| x.formula.arrays(top).into_iter().map(move |node| (f, node)));
    let mut operands = Terms::new();
    let pass = |(f, node): (usize, NodeId)| (f, node, Passed::new(formulas[f].formula.view(node).array, &mut operands));
    let arrays: Vec<_> = leaves.filter(|&leaf| leaf != (WEIGHTS, attention.dot)).map(pass).collect();
    (QUERIES..=VALUES).all(|f| arrays.iter().any(|leaf| leaf.0 == f)).then_some(())?;
    let underflow = if element == F32 { 110.0 } else { 750.0 };
    let task = Task {
        attention,
        element,
        grid: Grid { sizes: [&axes[..], &[*keys]].concat().into(), extents },
        rows,
        row: usize::from(rows >= 2 * lanes),
        enough: mask.as_ref().map(|mask| mask.ceiling * 0.99 + underflow).filter(|score| score.is_finite()),
        arrays,
    };
    let (builder, tiles) = (operands[0].builder, task.grid.counts()[rank] as i64);
    operands.extend(match mask {
        None => [0, tiles].map(|bound| builder.scalar(S32, bound as f64).splat(&Dims::from_elem(1, rank))),
        Some(mask) => {
            let mut visible = mask.visible_tiles(&weights.formula, &weights.layouts, &task.grid);
            let shape = [&visible.shape()[..rank], &[tiles as usize]].concat();
            visible = visible.broadcast(&shape, &(0..=rank).collect::<Dims>());
            let numbers = builder.iota(S32, &shape, rank);
            let first = visible.select(numbers, tiles).reduce(BinaryOp::Minimum, &[rank]);
            [first, visible.select(numbers + 1, 0).reduce(BinaryOp::Maximum, &[rank]) - first]
        }
    });
    let with_features = |dims: &[usize]| [&dims[..rank], &features[2..]].concat().into();
    let results = Grid { sizes: with_features(&task.grid.sizes), extents: with_features(&task.grid.extents) };
    Some(results.for_each(&operands, |numbers, x| task.run(&numbers[..rank], x, features[2])))
}

impl Task<'_, '_> {
    fn indexed(&self, formula: usize) -> &Indexed<'_> {
        if formula == WEIGHTS { &self.attention.weights } else { &self.attention.factors[formula - 1] }
    }

    fn rank(&self) -> usize {
        self.attention.axes.len()
    }

    /// The keys in a tile.
    fn length(&self) -> usize {
        self.grid.extents[self.rank()]
    }

    fn tiles(&self) -> i64 {
        self.grid.counts()[self.rank()] as i64
    }

    /// The shape with the rows, and this many of something else.
    fn beside_rows(&self, size: usize) -> [usize; 2] {
        if self.row == 0 { [self.rows, size] } else { [size, self.rows] }
    }

    fn for_each_row<'c>(&self, x: Term<'c>, like: Term<'c>) -> Term<'c> {
        x.broadcast(&like.shape(), &[self.row])
    }

    /// Each array of a formula in one tile of keys: `[rows, keys]` or its transpose for the weights, `[rows, features]` for
    /// the queries, and else `[keys, features]`.
    fn leaves<'c>(
        &self,
        formula: usize,
        numbers: &[Term<'c>],
        arrays: &[Term<'c>],
        tile: Term<'c>,
    ) -> Vec<(NodeId, Term<'c>)> {
        let rank = self.rank();
        let leaf = |&(_, node, ref passed): &(usize, NodeId, Passed)| {
            let layout = &self.indexed(formula).layouts[node];
            let features = &layout.shape()[rank + 1..];
            let grid = Grid { sizes: layout.shape(), extents: [&self.grid.extents[..], features].concat().into() };
            let part = grid.tile(layout.compact().read(passed.view(arrays)), &[numbers, &[tile, tile]].concat());
            let mut shape = grid.extents.clone();
            match formula {
                WEIGHTS => {}
                QUERIES => shape[rank] = 1,
                _ => shape[..rank].fill(1),
            }
            let part = part.broadcast(&shape, &(0..shape.len()).collect::<Dims>());
            let last = shape[shape.len() - 1];
            let matrix = part.reshape(&[part.count() / last, last]);
            (node, if formula == WEIGHTS && self.row == 1 { matrix.transpose(&[1, 0]) } else { matrix })
        };
        self.arrays.iter().filter(|leaf| leaf.0 == formula).map(leaf).collect()
    }

    fn factor<'c>(&self, formula: usize, numbers: &[Term<'c>], arrays: &[Term<'c>], tile: Term<'c>) -> Term<'c> {
        let own = &self.indexed(formula).formula;
        own.build(tile.builder, own.root(), &self.leaves(formula, numbers, arrays, tile)).convert(self.element)
    }

    /// `x` with `fill` for the keys, along `d`, that the tile before has had.
    fn once<'c>(&self, x: Term<'c>, d: usize, tile: Term<'c>, fill: f64) -> Term<'c> {
        let (keys, length) = (self.attention.keys, self.length());
        if keys.is_multiple_of(length) {
            return x;
        }
        let overlap = (tile + 1) * length as i64 - keys as i64;
        x.builder.iota(S32, &[length], 0).ge(overlap).broadcast(&x.shape(), &[d]).select(x, fill)
    }

    /// The scores and the values of one trip.
    fn trip<'c>(&self, fixed: Fixed<'_, 'c>, trip: Term<'c>) -> [Term<'c>; 2] {
        let (Fixed { numbers, arrays, queries, .. }, tile) = (fixed, (fixed.first + trip) % self.tiles());
        let (keys, along) = (self.factor(KEYS, numbers, arrays, tile), |d| DotSide::new(&[], &[d]));
        let dot =
            if self.row == 0 { queries.dot(along(1), keys, along(1)) } else { keys.dot(along(1), queries, along(0)) };
        let mut leaves = self.leaves(WEIGHTS, numbers, arrays, tile);
        leaves.push((self.attention.dot, dot));
        let scores = self.attention.weights.formula.build(dot.builder, self.attention.scores, &leaves);
        let values = self.factor(VALUES, numbers, arrays, tile);
        [self.once(scores, 1 - self.row, tile, f64::NEG_INFINITY), self.once(values, 0, tile, 0.0)]
    }

    fn weighted<'c>(&self, weights: Term<'c>, values: Term<'c>) -> Term<'c> {
        let along = |d| DotSide::new(&[], &[d]);
        if self.row == 0 { weights.dot(along(1), values, along(0)) } else { values.dot(along(0), weights, along(0)) }
    }

    fn fixed<'f, 'c>(&self, all: &'f [Term<'c>]) -> Fixed<'f, 'c> {
        let (numbers, arrays) = all[3..].split_at(self.rank());
        Fixed { queries: all[0], first: all[1], visible: all[2], numbers, arrays }
    }

    /// One task's result, as `[rows, features]`.
    fn run<'c>(&self, numbers: &[Term<'c>], x: &[Term<'c>], features: usize) -> Term<'c> {
        let (builder, (arrays, bounds), key) = (x[0].builder, x.split_at(x.len() - 2), 1 - self.row);
        let own = Grid { sizes: self.grid.counts(), extents: Dims::from_elem(1, self.rank()) };
        let [first, visible] = [0, 1].map(|i| own.tile(bounds[i], numbers).reshape(&[]));
        let queries = self.factor(QUERIES, numbers, arrays, first);
        let queries = builder.apply(Op::Barrier, &[if self.row == 0 { queries } else { queries.transpose(&[1, 0]) }]);
        let fixed = [&[queries, first, visible], numbers, arrays].concat();

        let Attention { weights: Indexed { formula, .. }, softmax, keys, .. } = self.attention;
        let is_rounded = *softmax != formula.root();
        let scale = if is_rounded { 1.0 } else { 1.0 / keys.next_power_of_two() as f64 };
        let (zero, sums) = (builder.scalar(S32, 0.0), builder.zeros(&ArrayType::new(self.element, &[self.rows])));
        let totals = builder.zeros(&ArrayType::new(self.element, &self.beside_rows(features)));
        let state = [zero, sums.like(f64::NEG_INFINITY), sums, totals];
        let state = builder.repeat(
            &fixed,
            &state[..if is_rounded { 3 } else { 4 }],
            |fixed, state| {
                let is_visible = state[0].lt(self.fixed(fixed).visible);
                let is_short = |enough| state[1].lt(enough).reduce(BinaryOp::Or, &[0]) & state[0].lt(self.tiles());
                self.enough.map_or(is_visible, |enough: f64| is_visible | is_short(enough))
            },
            |fixed, state| {
                let [scores, values] = self.trip(self.fixed(fixed), state[0]);
                let largest = state[1].max(scores.reduce(BinaryOp::Maximum, &[key]));
                // A row that has seen only -inf has no weight yet.
                let shift = largest.differs(f64::NEG_INFINITY).select(largest, 0.0);
                let (decay, weights) =
                    ((state[1] - shift).exp(), (scores - self.for_each_row(shift, scores)).exp() * scale);
                let sums = state[2] * decay + weights.reduce(BinaryOp::Add, &[key]);
                let totals =
                    state.get(3).map(|&old| old * self.for_each_row(decay, old) + self.weighted(weights, values));
                [state[0] + 1, largest, sums].into_iter().chain(totals).collect()
            },
        );
        let result = if is_rounded {
            let totals = builder.repeat(
                &[&state[..], &fixed].concat(),
                &[zero, totals],
                |fixed, state| state[0].lt(fixed[0]),
                |fixed, state| {
                    let [scores, values] = self.trip(self.fixed(&fixed[3..]), state[0]);
                    let [largest, sums] = [1, 2].map(|i| self.for_each_row(fixed[i], scores));
                    let exact = (scores - largest).exp() / sums;
                    let rounded = formula.build(exact.builder, formula.root(), &[(*softmax, exact)]);
                    vec![state[0] + 1, state[1] + self.weighted(rounded.convert(self.element), values)]
                },
            )[1];
            // A row without a weight is 0 / 0, also if no tile has run.
            totals + self.for_each_row(state[2].like(0.0) / state[2], totals)
        } else {
            state[3] / self.for_each_row(state[2], state[3])
        };
        if self.row == 0 { result } else { result.transpose(&[1, 0]) }
    }
}
