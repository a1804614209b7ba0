//! Blocked summation: a long sum of floats goes in blocks of blocks, so that its error does not grow with its length.
//!
//! A running total of `n` like terms is off by up to `n / 3` units in its last place. So a loop that would feed one
//! more than a limit of terms is cut into blocks, each summed from zero. The totals of the blocks are summed likewise,
//! [`FAN_IN`] at a time. The last block at each level may be short, so any length will do.

use super::{LoopKind, Nest, Piece};

/// How many blocks make a block of the next level.
const FAN_IN: usize = 64;

impl Piece {
    /// The trips in a block at each level, the largest first.
    pub fn block_sizes(self) -> Vec<usize> {
        let larger = |&size: &usize| Some(size * FAN_IN).filter(|&size| size < self.trips);
        let mut sizes: Vec<usize> = std::iter::successors(self.block, larger).collect();
        sizes.reverse();
        sizes
    }
}

impl Nest {
    /// The nest for sums of floats, in which no running total takes many more than `limit` terms.
    pub fn summed_in_blocks(mut self, limit: usize) -> Self {
        // The terms that the loops so far, from the innermost on, add to the total that they are given.
        let mut terms = 1;
        for level in self.loops.iter_mut().rev() {
            let cut = |piece: &mut Piece| {
                let each = if level.kind == LoopKind::Vector { terms } else { terms * piece.step };
                let block = (limit / each).max(1);
                piece.block = (piece.trips > block).then_some(block);
                piece.block_sizes().first().map_or(piece.trips * each, |&size| piece.trips.div_ceil(size))
            };
            terms = level.pieces.iter_mut().map(cut).sum();
        }
        self
    }
}
