//! Chooses how each dot runs: as a reduction, or through the register tile, which way round, and packed or not.
//!
//! The tile's vectors run along the right operand's free dimensions, unless those are very short. Packing is plain data
//! movement in the graph: the operand is cut into panels as wide as the tile, stored behind a barrier, and viewed in
//! its old shape again. So constant folding packs weights, the loop simplifier hoists packing, and fusion merges it
//! with its producer.

use hlolift_frontend::{BinaryOp, Dims, DotDims, DotSide, ElementType, Function, Op, Term, inverse, pick};

use super::factor::Factor;
use super::{FEW_STREAMS, LARGE_OPERAND, integer_dot, reduce};
use crate::machine::Machine;
use crate::plan::{fits_registers, is_small};

/// A sum of several times this length is split into such parts, for the caches' sake and the threads'.
const PART_LENGTH: usize = 1024;
/// A right operand of up to this many bytes stays in the first cache however it is laid out.
const SMALL_OPERAND: usize = 16 << 10;

/// A packed copy of a loop's operand takes room in the arena.
const LARGEST_INVARIANT: usize = 256 << 10;

/// Elements this many bytes apart crowd into few sets of a cache, and each takes a page's entry.
const FAR_APART: usize = 1024;
/// Rows of up to this many bytes are as good as a panel's.
const SHORT_ROW: usize = 256;
/// From this many rows and terms on, a product of few columns pays for copying them, and for adding up each vector.
const MANY_ROWS: usize = 16;
const SHORTEST_ALONG_DEPTH: usize = 64;
/// The number of rows for which weights are stored that must serve any.
const SHARED_ROWS: usize = 48;

/// For each value that a transpose reads, perhaps after elementwise work: the dimension which that makes minor.
pub fn wanted_minor_dimensions(function: &Function) -> Vec<Option<usize>> {
    let mut wanted = vec![None; function.value_count()];
    for instruction in function.instructions().iter().rev() {
        if let Op::Transpose(permutation) = &instruction.op {
            let shape = &function.ty(instruction.result()).shape;
            let minor = wanted[instruction.result().index()].or_else(|| shape.iter().rposition(|&size| size > 1));
            wanted[instruction.operands[0].index()] = minor.map(|d| permutation[d]);
        } else if instruction.op.is_elementwise() {
            let minor = wanted[instruction.result().index()];
            instruction.operands.iter().for_each(|value| wanted[value.index()] = wanted[value.index()].or(minor));
        }
    }
    wanted
}

#[derive(Clone)]
pub struct Product<'b> {
    lhs: Factor<'b>,
    rhs: Factor<'b>,
    element: ElementType,
    /// Whether programs of other sizes share the right operand, which is then stored as for `SHARED_ROWS` rows.
    is_shared: bool,
}

impl<'b> Product<'b> {
    pub fn new(lhs: Term<'b>, rhs: Term<'b>, dims: &DotDims) -> Self {
        Self {
            lhs: Factor::new(lhs, &dims.lhs),
            rhs: Factor::new(rhs, &dims.rhs),
            element: lhs.element(),
            is_shared: false,
        }
    }

    /// `fixed` says which of the function's parameters it returns unchanged, as a loop's body does.
    pub fn in_loop(mut self, fixed: &[bool]) -> Self {
        for factor in [&mut self.lhs, &mut self.rhs] {
            let (source, has_windows) = factor.source();
            let is_fixed = source.producer().is_none() && fixed.get(source.value.index()) == Some(&true);
            factor.is_invariant = is_fixed && !has_windows && source.ty().bytes() <= LARGEST_INVARIANT;
        }
        self
    }

    fn shape(&self) -> Dims {
        [self.lhs.sizes(&self.lhs.batch), self.lhs.sizes(&self.lhs.free), self.rhs.sizes(&self.rhs.free)]
            .concat()
            .into()
    }

    /// The rows, columns and depth of one product of the batch.
    fn extents(&self) -> (usize, usize, usize) {
        let rows = if self.is_shared { SHARED_ROWS } else { self.lhs.count(&self.lhs.free) };
        (rows, self.rhs.count(&self.rhs.free), self.lhs.count(&self.lhs.contracting))
    }

    pub fn as_reduction(&self) -> Term<'b> {
        let (batch, rows, rank) = (self.lhs.batch.len(), self.lhs.free.len(), self.shape().len());
        let shape = [self.shape(), self.lhs.sizes(&self.lhs.contracting)].concat();
        let summed: Dims = (rank..shape.len()).collect();
        let spread = |factor: &Factor<'b>, free: std::ops::Range<usize>| {
            let dimensions: Dims = (0..batch).chain(summed.iter().copied()).chain(free).collect();
            factor.stored.convert(self.element).broadcast(&shape, &pick(&dimensions, &inverse(&factor.order())))
        };
        (spread(&self.lhs, batch..batch + rows) * spread(&self.rhs, batch + rows..rank)).reduce(BinaryOp::Add, &summed)
    }

    /// Builds it with its operands exchanged, and turns the result back.
    fn by_exchanging(&self, build: impl FnOnce(Self) -> Term<'b>) -> Term<'b> {
        let (batch, rhs_end) = (self.lhs.batch.len(), self.lhs.batch.len() + self.rhs.free.len());
        let order: Dims = (0..batch).chain(rhs_end..self.shape().len()).chain(batch..rhs_end).collect();
        build(Self { lhs: self.rhs.clone(), rhs: self.lhs.clone(), ..self.clone() }).transpose(&order)
    }

    /// With large weights on one side, a form that does not depend on the size of the other.
    fn for_any_size(&self, machine: Machine) -> Option<Term<'b>> {
        let is_weights = |factor: &Factor| factor.is_constant() && factor.stored.ty().bytes() > SMALL_OPERAND / 4;
        let build = |product: Self| {
            let (product, (_, columns, depth)) = (Self { is_shared: true, ..product.clone() }, product.extents());
            if columns.min(depth) == 1 { product.as_reduction() } else { product.split_and_tiled(machine) }
        };
        match (is_weights(&self.lhs), is_weights(&self.rhs)) {
            _ if !machine.shares_weights || self.element == ElementType::Pred => None,
            (_, true) => Some(build(self.clone())),
            (true, false) => Some(self.by_exchanging(build)),
            (false, false) => None,
        }
    }

    /// `minor` is the result's dimension that its users want contiguous, if not the last.
    pub fn lowered(&self, machine: Machine, minor: Option<usize>) -> Term<'b> {
        if let Some(product) = self.for_any_size(machine) {
            return product;
        }
        let (rows, columns, depth) = self.extents();
        let (shape, batch) = (self.shape(), self.lhs.batch.len());
        let count: usize = shape.iter().product();
        let is_tiny = depth == 1 || rows.max(columns) < 4 || fits_registers(count, count.saturating_mul(depth));
        if is_tiny || self.element == ElementType::Pred {
            return Self { lhs: self.lhs.for_vectors(), rhs: self.rhs.for_vectors(), ..self.clone() }.as_reduction();
        }
        if rows.min(columns) == 1 {
            // Each element of the matrix is used once. Packing pays only when it is free, and adds no copy of a
            // table that streams well as it is.
            let matrix = if rows == 1 { &self.rhs } else { &self.lhs };
            let streams = depth >= 256 && matrix.ends_in(&matrix.contracting);
            if !matrix.is_constant() || streams {
                let sum = self.as_reduction();
                let Some((Op::Reduce { dimensions, body }, x)) = sum.producer() else { return sum };
                return reduce::in_bands(&x, &dimensions, &body).map_or(sum, |banded| banded[0]);
            }
        }
        let swapped = Self { lhs: self.rhs.clone(), rhs: self.lhs.clone(), ..self.clone() };
        if self.suits_sums_along_depth(machine) {
            return self.along_depth();
        }
        if swapped.suits_sums_along_depth(machine) {
            return self.by_exchanging(|swapped| swapped.along_depth());
        }
        let minor = minor.or_else(|| shape.iter().rposition(|&size| size > 1)).unwrap_or(0);
        let lhs_end = batch + self.lhs.free.len();
        if swapped.cycles(machine, (batch..lhs_end).contains(&minor)) < self.cycles(machine, minor >= lhs_end) {
            return self.by_exchanging(|swapped| swapped.split_and_tiled(machine));
        }
        self.split_and_tiled(machine)
    }

    /// Whether the columns would fill at most half of a vector, while the terms of each sum lie side by side. Constant
    /// rows are better packed as the columns.
    fn suits_sums_along_depth(&self, machine: Machine) -> bool {
        let ((rows, columns, depth), lhs) = (self.extents(), &self.lhs);
        let run = lhs.sizes(&lhs.contracting).last().copied().unwrap_or(1);
        let is_contiguous = match lhs.source() {
            (source, true) => source.shape().last() == Some(&run),
            (_, false) => lhs.step_bytes() == lhs.stored.element().bytes() && !lhs.is_shuffled(),
        };
        machine.depth_tile(self.element, columns, run).is_some()
            && is_contiguous
            && !lhs.is_constant()
            && rows >= MANY_ROWS
            && (SHORTEST_ALONG_DEPTH..=8 * PART_LENGTH).contains(&depth)
    }

    /// The kernel runs its vectors along the sum if the right operand is stored column after column.
    fn along_depth(&self) -> Term<'b> {
        let (rhs, batch, inner) = (&self.rhs, self.rhs.batch.len(), self.rhs.contracting.len());
        let by_columns = rhs.stored.transpose(&rhs.free_first());
        let stored = rhs.stored.builder.apply(Op::Barrier, &[by_columns.convert(self.element)]);
        let side =
            |first: usize| DotSide { batch: (0..batch).collect(), contracting: (first..first + inner).collect() };
        self.lhs.ordered().convert(self.element).dot(side(batch), stored, side(stored.rank() - inner))
    }

    /// An estimate for one product of the batch, this way round.
    fn cycles(&self, machine: Machine, stores_in_order: bool) -> f64 {
        let (rows, columns, depth) = self.extents();
        let packed = (depth * columns) as f64;
        let packing = match self.rhs.source() {
            (_, true) => 4.0 * packed,
            _ if self.rhs.is_constant() || self.panel_width(machine).is_none() => 0.0,
            _ => packed * if self.rhs.ends_in(&self.rhs.free) { 0.3 } else { 0.6 },
        };
        let stores = if stores_in_order { 0.0 } else { 1.5 * (rows * columns) as f64 };
        let tile = machine.register_tile(self.element, rows, columns);
        let sums = machine.tile_cycles(self.element, tile, rows, columns) * depth as f64;
        let Some(left_type) = self.grouped_type(machine) else { return sums + packing + stores };
        let lies_in_rows = self.lhs.is_constant() || self.lhs.source().1 || self.lhs.ends_in(&self.lhs.contracting);
        let turning = if lies_in_rows { 0.0 } else { 0.4 * (rows * depth) as f64 };
        sums * left_type.bytes() as f64 / 4.0 + packing + stores + turning
    }

    /// The width of the panels to copy the right operand into, if that pays.
    fn panel_width(&self, machine: Machine) -> Option<usize> {
        let (rows, columns, depth) = self.extents();
        let tile = machine.register_tile(self.element, rows, columns);
        let step = self.rhs.step_bytes();
        let is_strided = step > SHORT_ROW.max(tile.columns * self.element.bytes()) || self.rhs.is_shuffled();
        let is_reused = rows > 4 * tile.rows && is_strided && depth * columns * self.element.bytes() > SMALL_OPERAND;
        match self.rhs.is_constant() || is_reused {
            false if self.rhs.is_contiguous(machine.lanes(self.element)) => None,
            false if depth <= FEW_STREAMS => Some(columns),
            _ => Some(tile.columns.min(columns)),
        }
    }

    /// The type of the left operand, if narrow integers are to be summed in groups.
    fn grouped_type(&self, machine: Machine) -> Option<ElementType> {
        let ((rows, columns, depth), run) = (self.extents(), *self.lhs.sizes(&self.lhs.contracting).last()?);
        let pays = !is_small(rows * depth) && (self.rhs.is_constant() || rows >= integer_dot::FEWEST_ROWS);
        let types = [&self.lhs, &self.rhs].map(|factor| factor.stored.element());
        integer_dot::left_type(machine, types, run, columns).filter(|_| pays && self.element == ElementType::S32)
    }

    /// The longest sum of products of these bytes that f32 always holds exactly. Its multiply-add is the faster.
    fn exact_in_floats(&self) -> Option<usize> {
        let bits = |factor: &Factor| match factor.stored.element() {
            ElementType::S8 => Some(7),
            ElementType::U8 => Some(8),
            _ => None,
        };
        (self.element == ElementType::S32).then_some(1 << (f32::MANTISSA_DIGITS - bits(&self.lhs)? - bits(&self.rhs)?))
    }

    fn split_and_tiled(&self, machine: Machine) -> Term<'b> {
        let (rows, columns, depth) = self.extents();
        let sizes = self.lhs.sizes(&self.lhs.contracting);
        if let Some(left_type) = self.grouped_type(machine) {
            let width = machine.register_tile(self.element, rows, columns).columns.min(columns);
            return integer_dot::grouped(&self.lhs, &self.rhs, left_type, width).reshape(&self.shape());
        }
        let outer = sizes.iter().position(|&size| size > 1).unwrap_or(0);
        let exact = self
            .exact_in_floats()
            .and_then(|longest| (depth.div_ceil(longest)..=8).find(|&parts| sizes[outer].is_multiple_of(parts)));
        let parts = exact.unwrap_or_else(|| {
            // A large matrix that few rows read in place streams from memory only if few of its rows are under way.
            let is_large = self.rhs.step_bytes() >= FAR_APART && self.rhs.stored.ty().bytes() > LARGE_OPERAND;
            if is_large && self.panel_width(machine).is_none() {
                return super::divisor_up_to(sizes[outer], depth / (2 * rows * rows).clamp(FEW_STREAMS, 256));
            }
            // The partial results may take about as much room as the operands.
            let room = 2 * depth * (rows + columns) / (rows * columns);
            // A narrow result's parts would be a large addition to the arena, but for a convolution's small kernel.
            let side = if self.lhs.source().1 { rows.max(columns) } else { rows.min(columns) };
            let is_long = depth > PART_LENGTH * if side >= 96 { 3 } else { 8 };
            super::divisor_up_to(sizes[outer], if is_long { room.min(depth / PART_LENGTH) } else { 1 })
        });
        let mut pieces =
            Self { element: if exact.is_some() { ElementType::F32 } else { self.element }, ..self.clone() };
        if parts == 1 {
            return pieces.tiled(machine).convert(self.element);
        }
        pieces.lhs.split(outer, parts);
        pieces.rhs.split(outer, parts);
        pieces.tiled(machine).convert(self.element).reduce(BinaryOp::Add, &[self.lhs.batch.len()])
    }

    /// Each panel of columns reads all of the left operand, an element at a time. If there are several, it is first
    /// widened, or copied into rows from columns that lie far apart, or from under a reshape that hides a transpose.
    fn left_operand(&self, machine: Machine) -> Term<'b> {
        let (lhs, (rows, columns, depth)) = (&self.lhs, self.extents());
        let is_reread = columns >= 4 * machine.register_tile(self.element, rows, columns).columns && !lhs.source().1;
        // A long sum's lines leave the first cache before the next tile reads on in them.
        let far_apart = if depth > PART_LENGTH / 2 { SHORT_ROW } else { FAR_APART };
        let is_scattered =
            (lhs.step_bytes() >= far_apart || lhs.is_shuffled()) && rows * depth * self.element.bytes() > SMALL_OPERAND;
        if !is_reread || !is_scattered && lhs.stored.element() == self.element {
            return lhs.ordered().convert(self.element);
        }
        let by_rows = lhs.free_first();
        let stored = lhs.stored.builder.apply(Op::Barrier, &[lhs.stored.transpose(&by_rows).convert(self.element)]);
        stored.transpose(&pick(&inverse(&by_rows), &lhs.order()))
    }

    fn tiled(&self, machine: Machine) -> Term<'b> {
        let (batch, inner) = (self.rhs.batch.len(), self.rhs.batch.len() + self.rhs.contracting.len());
        let mut rhs = self.rhs.as_columns();
        if let Some(width) = self.panel_width(machine) {
            rhs = packed(rhs, batch, inner, width);
        }
        let side = |contracting: std::ops::Range<usize>| DotSide {
            batch: (0..batch).collect(),
            contracting: contracting.collect(),
        };
        let lhs = self.left_operand(machine);
        lhs.dot(side(batch..inner), rhs.convert(self.element), side(batch..inner)).reshape(&self.shape())
    }
}

/// `x` again, but stored as `[batch..., panel, contracting..., column in the panel, any further dimensions...]`.
pub fn packed(x: Term<'_>, batch: usize, column: usize, width: usize) -> Term<'_> {
    let mut shape = x.shape();
    let (columns, panels) = (shape[column], shape[column].div_ceil(width));
    let padded = super::rounded_up(x, column, width);
    shape[column] = panels;
    shape.insert(column + 1, width);
    let order: Dims = (0..batch).chain([column]).chain(batch..column).chain(column + 1..shape.len()).collect();
    let stored = x.builder.apply(Op::Barrier, &[padded.reshape(&shape).transpose(&order)]);
    stored.transpose(&inverse(&order)).reshape(&padded.shape()).slice_along(column, 0..columns, 1)
}
