//! The choices for one dot, in order: a matmul or a reduction, which way round, split-K, the tile, and what to pack.

use std::sync::Arc;

use hlolift_frontend::{
    BinaryOp, Dims, DotDims, DotSide, ElementType, Format, Matmul, Op, RegisterTile, Term, inverse, pick,
};

use super::factor::Factor;
use super::integers;
use super::packing::{PackedWeights, Packing, stored};
use crate::cost::{fits_registers, is_small};
use crate::machine::{LINE, Machine};
use crate::shapes::divisor_up_to;

/// The depth of each part under split-K, at which a panel stays in L1 or L2.
const KC: usize = 1024;
/// A packed copy of a loop's operand takes room in the arena.
const LARGEST_INVARIANT: usize = 256 << 10;
/// Rows of up to this many bytes are as good as a panel's.
const SHORT_ROW: usize = 4 * LINE;
/// From this many rows and terms on, a product of few columns pays for copying them, and for adding up each vector.
const MANY_ROWS: usize = 16;
const SHORTEST_ALONG_DEPTH: usize = 64;
/// The number of rows for which weights are packed that must serve any.
const SHARED_ROWS: usize = 48;

/// The sizes of one product of the batch.
#[derive(Clone, Copy)]
struct Extents {
    rows: usize,
    columns: usize,
    depth: usize,
}

#[derive(Clone)]
pub struct Product<'b> {
    lhs: Factor<'b>,
    rhs: Factor<'b>,
    element: ElementType,
    machine: Machine,
    weights: PackedWeights,
    /// Whether programs of other sizes share the right operand, which is then packed as for `SHARED_ROWS` rows.
    is_shared: bool,
}

impl<'b> Product<'b> {
    /// The operands have the result's type.
    pub fn new([lhs, rhs]: [Term<'b>; 2], dims: &DotDims, machine: Machine, weights: &PackedWeights) -> Self {
        let (element, weights) = (lhs.element(), weights.clone());
        let (lhs, rhs) = (Factor::new(lhs, &dims.lhs), Factor::new(rhs, &dims.rhs));
        Self { lhs, rhs, element, machine, weights, is_shared: false }
    }

    /// `fixed` says which of the function's parameters it returns unchanged, as a loop's body does.
    pub fn in_loop(mut self, fixed: &[bool]) -> Self {
        for factor in [&mut self.lhs, &mut self.rhs] {
            let source = factor.source();
            let is_fixed = source.producer().is_none() && fixed.get(source.value.index()) == Some(&true);
            factor.is_invariant = is_fixed && !factor.has_windows() && source.ty().bytes() <= LARGEST_INVARIANT;
        }
        self
    }

    fn shape(&self) -> Dims {
        [self.lhs.sizes(&self.lhs.batch), self.lhs.sizes(&self.lhs.free), self.rhs.sizes(&self.rhs.free)]
            .concat()
            .into()
    }

    fn extents(&self) -> Extents {
        let rows = if self.is_shared { SHARED_ROWS } else { self.lhs.count(&self.lhs.free) };
        Extents { rows, columns: self.rhs.count(&self.rhs.free), depth: self.lhs.count(&self.lhs.contracting) }
    }

    fn best_tile(&self) -> RegisterTile {
        let Extents { rows, columns, .. } = self.extents();
        self.machine.register_tile(self.element, rows, columns)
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

    fn exchanged(&self) -> Self {
        Self { lhs: self.rhs.clone(), rhs: self.lhs.clone(), ..self.clone() }
    }

    /// Builds it with its operands exchanged, and turns the result back.
    fn by_exchanging(&self, build: impl FnOnce(&Self) -> Term<'b>) -> Term<'b> {
        let (batch, rhs_end) = (self.lhs.batch.len(), self.lhs.batch.len() + self.rhs.free.len());
        let order: Dims = (0..batch).chain(rhs_end..self.shape().len()).chain(batch..rhs_end).collect();
        build(&self.exchanged()).transpose(&order)
    }

    /// With large weights on one side, a form that does not depend on the size of the other.
    pub fn for_any_size(&self) -> Option<Term<'b>> {
        let large = self.machine.core.l1_operand() / 4;
        let is_weights = |factor: &Factor| factor.is_constant() && factor.stored.ty().bytes() > large;
        let build = |product: &Self| {
            let Extents { columns, depth, .. } = product.extents();
            let product = Self { is_shared: true, ..product.clone() };
            if columns.min(depth) == 1 { product.as_reduction() } else { product.along_columns() }
        };
        match (is_weights(&self.lhs), is_weights(&self.rhs)) {
            _ if self.element == ElementType::Pred => None,
            (_, true) => Some(build(self)),
            (true, false) => Some(self.by_exchanging(build)),
            (false, false) => None,
        }
    }

    /// `minor` is the result's dimension that its users want contiguous, if not the last.
    pub fn planned(&self, minor: Option<usize>) -> Term<'b> {
        let Extents { rows, columns, depth } = self.extents();
        let (shape, batch) = (self.shape(), self.lhs.batch.len());
        let count: usize = shape.iter().product();
        let is_tiny = depth == 1 || rows.max(columns) < 4 || fits_registers(count, count.saturating_mul(depth));
        if is_tiny || self.element == ElementType::Pred {
            return Self { lhs: self.lhs.for_vectors(), rhs: self.rhs.for_vectors(), ..self.clone() }.as_reduction();
        }
        if rows.min(columns) == 1 {
            // A GEMV uses each element of the matrix once. So only a constant is packed, and not even that if its long
            // rows stream well as they are.
            let matrix = if rows == 1 { &self.rhs } else { &self.lhs };
            if !matrix.is_constant() || depth >= KC / 4 && matrix.ends_in(&matrix.contracting) {
                return self.as_reduction();
            }
        }
        if let Some(tile) = self.depth_tile() {
            return self.along_depth(tile);
        }
        if let Some(tile) = self.exchanged().depth_tile() {
            return self.by_exchanging(|exchanged| exchanged.along_depth(tile));
        }
        let minor = minor.or_else(|| shape.iter().rposition(|&size| size > 1)).unwrap_or(0);
        let lhs_end = batch + self.lhs.free.len();
        if self.exchanged().cycles((batch..lhs_end).contains(&minor)) < self.cycles(minor >= lhs_end) {
            return self.by_exchanging(Self::along_columns);
        }
        self.along_columns()
    }

    /// The matmul with neither operand copied, which takes no scratch.
    pub fn in_place(&self) -> Term<'b> {
        self.matmul(
            [self.lhs.ordered().convert(self.element), self.rhs.as_columns()],
            Format::Strided,
            self.tile(None),
            1,
        )
    }

    fn matmul(&self, [lhs, rhs]: [Term<'b>; 2], format: Format, tile: RegisterTile, split_k: usize) -> Term<'b> {
        let (batch, summed) = (self.lhs.batch.len(), self.lhs.contracting.len());
        let side = DotSide { batch: (0..batch).collect(), contracting: (batch..batch + summed).collect() };
        let matmul = Matmul { lhs: side, rhs: format, element: self.element, tile, split_k };
        lhs.builder.apply(Op::Matmul(Arc::new(matmul)), &[lhs, rhs]).reshape(&self.shape())
    }

    /// The tile for vectors along K, if the columns would fill at most half of one, and the terms of each sum lie side by
    /// side. Constant rows are better packed as the columns.
    fn depth_tile(&self) -> Option<RegisterTile> {
        let (Extents { rows, columns, depth }, lhs) = (self.extents(), &self.lhs);
        let run = lhs.sizes(&lhs.contracting).last().copied().unwrap_or(1);
        let is_contiguous = match lhs.has_windows() {
            true => lhs.source().shape().last() == Some(&run),
            false => lhs.step_bytes() == lhs.stored.element().bytes() && !lhs.is_shuffled(),
        };
        let pays = !lhs.is_constant() && rows >= MANY_ROWS && (SHORTEST_ALONG_DEPTH..=8 * KC).contains(&depth);
        self.machine.depth_tile(self.element, columns, run).filter(|_| is_contiguous && pays)
    }

    fn along_depth(&self, tile: RegisterTile) -> Term<'b> {
        let rhs = &self.rhs;
        let shape = [&rhs.sizes(&rhs.batch)[..], &[tile.nr], &rhs.sizes(&rhs.contracting)].concat();
        let columns = stored(rhs.stored.transpose(&rhs.free_first()).convert(self.element).reshape(&shape));
        self.matmul([self.lhs.ordered().convert(self.element), columns], Format::Columns, tile, 1)
    }

    /// An estimate for one product of the batch, this way round.
    fn cycles(&self, stores_in_order: bool) -> f64 {
        let Extents { rows, columns, depth } = self.extents();
        let packed = (depth * columns) as f64;
        let packing = match self.panel_width() {
            _ if self.rhs.has_windows() => 4.0 * packed,
            Some(_) if !self.rhs.is_constant() => packed * if self.rhs.ends_in(&self.rhs.free) { 0.3 } else { 0.6 },
            _ => 0.0,
        };
        let stores = if stores_in_order { 0.0 } else { 1.5 * (rows * columns) as f64 };
        let sums = self.machine.tile_cycles(self.element, self.best_tile(), rows, columns) * depth as f64;
        let Some([left_type, _]) = self.grouped_types() else { return sums + packing + stores };
        let lies_in_rows = self.lhs.is_constant() || self.lhs.has_windows() || self.lhs.ends_in(&self.lhs.contracting);
        let turning = if lies_in_rows { 0.0 } else { 0.4 * (rows * depth) as f64 };
        sums * left_type.bytes() as f64 / 4.0 + packing + stores + turning
    }

    /// The columns to pack side by side, if packing the right operand pays.
    fn panel_width(&self) -> Option<usize> {
        let (Extents { rows, columns, depth }, tile, core) = (self.extents(), self.best_tile(), self.machine.core);
        let is_strided =
            self.rhs.step_bytes() > SHORT_ROW.max(tile.nr * self.element.bytes()) || self.rhs.is_shuffled();
        let is_reused = rows > 4 * tile.mr && is_strided && depth * columns * self.element.bytes() > core.l1_operand();
        match self.rhs.is_constant() || is_reused {
            false if self.rhs.is_contiguous(self.machine.lanes(self.element)) => None,
            false if depth <= core.streams() => Some(columns),
            _ => Some(tile.nr),
        }
    }

    /// The tile for the rows that there really are, and for panels of this width if there are several.
    fn tile(&self, panel_width: Option<usize>) -> RegisterTile {
        let (rows, columns) = (self.lhs.count(&self.lhs.free), self.extents().columns);
        match panel_width {
            Some(nr) => self.machine.tile_of_width(self.element, nr, rows),
            None => self.machine.register_tile(self.element, rows, columns),
        }
    }

    /// The types of the operands, if narrow integers are to be summed in groups.
    fn grouped_types(&self) -> Option<[ElementType; 2]> {
        let (Extents { rows, columns, depth }, run) = (self.extents(), *self.lhs.sizes(&self.lhs.contracting).last()?);
        let pays = !is_small(rows * depth) && (self.rhs.is_constant() || rows >= integers::FEWEST_ROWS);
        integers::operand_types(self.machine, [&self.lhs, &self.rhs], run, columns)
            .filter(|_| pays && self.element == ElementType::S32)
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

    /// The most parts that split-K should make.
    fn most_parts(&self) -> usize {
        let (Extents { rows, columns, depth }, core) = (self.extents(), self.machine.core);
        // A large matrix that is read in place streams from memory only while few of its rows are under way.
        let is_large = core.is_far_apart(self.rhs.step_bytes()) && core.overflows_l2(self.rhs.stored.ty().bytes());
        if is_large && self.panel_width().is_none() {
            return depth / (2 * rows * rows).clamp(core.streams(), KC / 4);
        }
        // The partial results take `parts * rows * columns` of the arena, so they may be about as large as the operands.
        let room = 2 * depth * (rows + columns) / (rows * columns);
        // With few rows or columns the operands are small too, so the sum must be longer. A convolution has many rows
        // whatever its output features.
        let side = if self.lhs.has_windows() { rows.max(columns) } else { rows.min(columns) };
        if depth > KC * if side >= 96 { 3 } else { 8 } { room.min(depth / KC) } else { 1 }
    }

    /// The matmul with vectors along its columns, and the sum of its parts under split-K.
    fn along_columns(&self) -> Term<'b> {
        if let Some(types) = self.grouped_types() {
            let tile = self.tile(Some(self.best_tile().nr));
            return integers::grouped(&self.lhs, &self.rhs, types, tile).reshape(&self.shape());
        }
        let (sizes, depth) = (self.lhs.sizes(&self.lhs.contracting), self.extents().depth);
        let outer = sizes.iter().position(|&size| size > 1).unwrap_or(0);
        let exact_parts = self
            .exact_in_floats()
            .and_then(|longest| (depth.div_ceil(longest)..=8).find(|&parts| sizes[outer].is_multiple_of(parts)));
        let parts = exact_parts.unwrap_or_else(|| divisor_up_to(sizes[outer], self.most_parts()));
        let element = if exact_parts.is_some() { ElementType::F32 } else { self.element };
        let mut split = Self { element, ..self.clone() };
        if parts == 1 {
            return split.packed(1).convert(self.element);
        }
        split.lhs.split(outer, parts);
        split.rhs.split(outer, parts);
        split.packed(parts).convert(self.element).reduce(BinaryOp::Add, &[self.lhs.batch.len()])
    }

    /// Each panel reads all of the left operand, an element at a time. If there are several, it is first widened, or
    /// copied into rows from columns that lie far apart, or from under a reshape that hides a transpose.
    fn left_operand(&self) -> Term<'b> {
        let (lhs, Extents { rows, columns, depth }, core) = (&self.lhs, self.extents(), self.machine.core);
        let is_narrow = lhs.stored.element() != self.element;
        if let Some(widened) = is_narrow.then(|| lhs.with_image_as(self.element)).flatten() {
            return widened.ordered();
        }
        let is_reread = columns >= 4 * self.best_tile().nr && !lhs.has_windows();
        // A long sum's lines leave L1 before the next tile reads on in them.
        let is_far = if depth > KC / 2 { lhs.step_bytes() >= SHORT_ROW } else { core.is_far_apart(lhs.step_bytes()) };
        let is_scattered = (is_far || lhs.is_shuffled()) && rows * depth * self.element.bytes() > core.l1_operand();
        if !is_reread || !is_scattered && !is_narrow {
            return lhs.ordered().convert(self.element);
        }
        let by_rows = lhs.free_first();
        stored(lhs.stored.transpose(&by_rows).convert(self.element)).transpose(&pick(&inverse(&by_rows), &lhs.order()))
    }

    fn packed(&self, split_k: usize) -> Term<'b> {
        let (rhs, columns, batch) = (self.rhs.as_columns(), self.extents().columns, self.rhs.batch.len());
        let (rhs, format, tile) = match self.panel_width() {
            None => (rhs, Format::Strided, self.tile(None)),
            Some(nr) if nr == columns => (stored(rhs), Format::Strided, self.tile(None)),
            Some(nr) => {
                let panels = self.weights.pack(rhs, Packing { batch, nr, encoding: None });
                (panels, Format::Panels { columns, k_group: 1 }, self.tile(Some(nr)))
            }
        };
        self.matmul([self.left_operand(), rhs], format, tile, split_k)
    }
}
