//! The cost model of the matmul's microkernel, and the register tile that follows from it.

use hlolift_frontend::{ElementType, RegisterTile};

use super::Machine;

/// Each row of a tile may need an address register of its own.
const MOST_ROWS: usize = 8;

impl Machine {
    /// The tile of `nr` columns with the most rows, up to `rows`, that fit the registers beside one row of the right
    /// operand and one broadcast element of the left.
    pub fn tile_of_width(self, element: ElementType, nr: usize, rows: usize) -> RegisterTile {
        let vectors = nr.div_ceil(self.lanes(element));
        RegisterTile { mr: (self.registers().saturating_sub(vectors + 1) / vectors).clamp(1, MOST_ROWS).min(rows), nr }
    }

    /// The cycles that one step of a product's sum takes over a `rows` by `columns` result.
    pub fn tile_cycles(self, element: ElementType, tile: RegisterTile, rows: usize, columns: usize) -> f64 {
        let step = |rows: usize, vectors: usize| {
            let issue = (rows * vectors).max(rows + vectors).max(self.core.sums_in_flight());
            // Even loads that have a port compete for the caches, and the wide ones come from further away. More than
            // six rows a multiple of a page apart overflow a set of L1.
            let contention = rows + rows.saturating_sub(6) + 3 * vectors;
            if rows * vectors == 0 { 0.0 } else { issue as f64 / self.core.fma_ports as f64 + contention as f64 / 16.0 }
        };
        let (all, wide) = (columns.div_ceil(self.lanes(element)), tile.nr.div_ceil(self.lanes(element)));
        let band = |rows| (all / wide) as f64 * step(rows, wide) + step(rows, all % wide);
        (rows / tile.mr) as f64 * band(tile.mr) + band(rows % tile.mr)
    }

    /// The tile for so few columns that vectors had better run along the sum, whose terms lie in runs of this length.
    /// Each of its elements takes a register.
    pub fn depth_tile(self, element: ElementType, columns: usize, run: usize) -> Option<RegisterTile> {
        let lanes = self.lanes(element);
        let mr = || ((self.registers() - columns - 1) / columns).min(MOST_ROWS);
        ((2..=lanes / 2).contains(&columns) && run.is_multiple_of(lanes))
            .then(|| RegisterTile { mr: mr(), nr: columns })
    }

    /// The tile for quantised weights. Its width is the same for any number of rows, so that all can share the packed
    /// codes. Integers take a register more for their products.
    pub fn quantised_tile(self, k_group: usize, rows: usize, columns: usize) -> RegisterTile {
        let widest = self.lanes(ElementType::F32) * if self.fma_by_lane() { 4 } else { 2 };
        let tile = self.tile_of_width(ElementType::F32, columns.min(widest), MOST_ROWS);
        let spare = usize::from(k_group > 1 && tile.mr < MOST_ROWS);
        RegisterTile { mr: rows.min(tile.mr - spare), ..tile }
    }

    /// Whether so many rows pay for decoding a panel of quantised weights into memory, and not in each tile.
    pub fn decodes_panels(self, tile: RegisterTile, rows: usize) -> bool {
        rows >= 4 * tile.mr
    }

    /// The tile that covers a `rows` by `columns` result in the fewest cycles.
    pub fn register_tile(self, element: ElementType, rows: usize, columns: usize) -> RegisterTile {
        // A single row multiplies straight from memory.
        let widths = (1..=if rows == 1 { 12 } else { 8 }).map(|vectors| vectors * self.lanes(element));
        let tiles = widths.map(|nr| self.tile_of_width(element, nr, rows));
        let cycles = |tile: &RegisterTile| self.tile_cycles(element, *tile, rows, columns);
        let best = tiles.min_by(|a, b| cycles(a).total_cmp(&cycles(b))).expect("there are candidates");
        RegisterTile { nr: best.nr.min(columns), ..best }
    }
}
