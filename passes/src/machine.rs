//! What the passes need to know of the target, and the register tile that follows from it.

use hlolift_frontend::ElementType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// 0 for a target without vectors.
    pub vector_bits: usize,
    pub vector_registers: usize,
    pub has_fma: bool,
    /// Whether one instruction adds the products of four unsigned and four signed bytes to each lane.
    pub sums_four_bytes: bool,
    /// Programs of several sizes go into one object, so how weights are stored must not depend on the other operand.
    pub shares_weights: bool,
}

impl Default for Machine {
    /// AVX2.
    fn default() -> Self {
        Self { vector_bits: 256, vector_registers: 16, has_fma: true, sums_four_bytes: false, shares_weights: false }
    }
}

/// Rows of this many bytes hardly share a page, so each is a stream of its own to a core's prefetcher.
pub const LONG_ROW: usize = 2048;

/// The block of a product's result that stays in registers while it is summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterTile {
    pub rows: usize,
    pub columns: usize,
}

impl Machine {
    /// How many elements a register holds. Types under 32 bits are held widened.
    pub fn lanes(self, element: ElementType) -> usize {
        (self.vector_bits / element.bits().max(32)).max(1)
    }

    /// The most rows that a tile of this many columns can have, beside one row of the right operand and one
    /// broadcast element of the left. Each row may need an address register of its own.
    pub fn tile_rows(self, element: ElementType, columns: usize) -> usize {
        let vectors = columns.div_ceil(self.lanes(element));
        (self.vector_registers.saturating_sub(vectors + 1) / vectors).clamp(1, 8)
    }

    /// The cycles that one step of a product's sum takes over a `rows` by `columns` result, on a core that starts
    /// two loads and two multiply-adds of latency 4 in each.
    pub fn tile_cycles(self, element: ElementType, tile: RegisterTile, rows: usize, columns: usize) -> f64 {
        let step = |r: usize, vectors: usize| match r * vectors {
            0 => 0.0,
            // Even loads that have a slot compete for the caches, and the wide ones come from further away.
            // More than six rows a multiple of a page apart overflow a set of the first cache.
            products => {
                products.max(r + vectors).max(8) as f64 / 2.0 + (r + r.saturating_sub(6) + 3 * vectors) as f64 / 16.0
            }
        };
        let (all, wide) = (columns.div_ceil(self.lanes(element)), tile.columns.div_ceil(self.lanes(element)));
        let band = |r| (all / wide) as f64 * step(r, wide) + step(r, all % wide);
        (rows / tile.rows) as f64 * band(tile.rows) + band(rows % tile.rows)
    }

    /// The tile for so few columns that vectors had better run along the sum, whose terms lie in runs of this length.
    /// Each of its elements takes a register.
    pub fn depth_tile(self, element: ElementType, columns: usize, run: usize) -> Option<RegisterTile> {
        let lanes = self.lanes(element);
        let rows = || ((self.vector_registers - columns - 1) / columns).min(8);
        ((2..=lanes / 2).contains(&columns) && run.is_multiple_of(lanes))
            .then(|| RegisterTile { rows: rows(), columns })
    }

    /// The tile that covers a `rows` by `columns` result in the fewest cycles.
    pub fn register_tile(self, element: ElementType, rows: usize, columns: usize) -> RegisterTile {
        // A single row multiplies straight from memory.
        let widths = (1..=if rows == 1 { 12 } else { 8 }).map(|vectors| vectors * self.lanes(element));
        let tiles = widths.map(|columns| RegisterTile { rows: self.tile_rows(element, columns).min(rows), columns });
        let cycles = |tile: &RegisterTile| self.tile_cycles(element, *tile, rows, columns);
        tiles.min_by(|a, b| cycles(a).total_cmp(&cycles(b))).expect("there are candidates")
    }
}
