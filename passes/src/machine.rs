//! What the passes need to know of the target, and the register tile that follows from it.

use hlolift_frontend::ElementType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// 0 for a target without vectors.
    pub vector_bits: usize,
    pub vector_registers: usize,
}

impl Default for Machine {
    /// AVX2.
    fn default() -> Self {
        Self { vector_bits: 256, vector_registers: 16 }
    }
}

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

    /// The tile that covers a `rows` by `columns` result in the fewest cycles, on a core that starts two loads and
    /// two multiply-adds of latency 4 in each.
    pub fn register_tile(self, element: ElementType, rows: usize, columns: usize) -> RegisterTile {
        let lanes = self.lanes(element);
        let step = |r: usize, vectors: usize| match r * vectors {
            0 => 0,
            // Even loads that have a slot compete for the caches, and the wide ones come from further away.
            products => 16 * products.max(r + vectors).max(8) + r + 2 * vectors,
        };
        let candidates = (1..=8).map(|v| (v, self.tile_rows(element, v * lanes).min(rows)));
        let cycles = |&(v, r): &(usize, usize)| {
            let vectors = columns.div_ceil(lanes);
            let band = |r| vectors / v * step(r, v) + step(r, vectors % v);
            (rows / r).saturating_mul(band(r)).saturating_add(band(rows % r))
        };
        let (vectors, rows) = candidates.min_by_key(cycles).expect("there are candidates");
        RegisterTile { rows, columns: vectors * lanes }
    }
}
