//! Divide and conquer on two diagonals (Cuppen, 1981; Gu and Eisenstat, 1995).
//!
//! The diagonals are padded to equal leaves, so each level is one batch. The runtime solves the leaves and each merge's
//! secular equation, and matmuls combine the vectors, which are held as rows.

use hlolift_frontend::ElementType::S32;
use hlolift_frontend::{BinaryOp, DotSide, PadDim, Routine, Term};

use super::condensed::Diagonals;
use super::matrix::Matrix;
use super::routines::call_as_held;

const LARGEST_LEAF: usize = 16;

/// Both diagonals, cut into leaves.
struct Tree<'b> {
    on: Term<'b>,
    beside: Term<'b>,
    leaf: usize,
}

impl<'b> Tree<'b> {
    /// For at least so many places. Those that it adds have values above all others, and no neighbours.
    fn new(diagonals: Diagonals<'b>, places: usize) -> Self {
        let count = places.div_ceil(LARGEST_LEAF).next_power_of_two();
        let (leaf, n) = (places.div_ceil(count), diagonals.on.height());
        let [on, beside] = [diagonals.on, diagonals.beside].map(|x| x.term.reshape(&[n]));
        let bound = on.abs().max(beside.abs()).reduce(BinaryOp::Maximum, &[0]) * 4.0;
        let pad = [PadDim { high: (count * leaf - n) as i64, ..PadDim::default() }];
        Self { on: on.pad(bound.gt(0.0).select(bound, 1.0), &pad), beside: beside.pad(0.0, &pad), leaf }
    }

    fn places(&self) -> usize {
        self.on.count()
    }

    /// Each leaf's rows, with `on` on the diagonal and the other diagonal to its right.
    fn leaves(&self, on: Term<'b>) -> Matrix<'b> {
        let [on, beside] =
            [on, self.beside].map(|x| Matrix::batch_first(x.reshape(&[self.places() / self.leaf, self.leaf, 1])));
        let offset = on.transposed().column_numbers() - on.row_numbers();
        offset.equals(0.0).select(on, offset.equals(1.0).select(beside, 0.0))
    }

    /// The size of the halves in each level.
    fn halves(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.leaf), |half| Some(2 * half)).take_while(|&half| half < self.places())
    }
}

/// A diagonal's entry in the last place of each first half, as `[merges, 1]`.
fn at_cuts(diagonal: Term<'_>, half: usize) -> Term<'_> {
    diagonal.reshape(&[diagonal.count() / (2 * half), 2 * half]).slice_along(1, half - 1..half, 1)
}

/// The entries next to the cut of the vectors of both halves, each as `[merges, half]`.
fn beside_cuts(vectors: Term<'_>) -> [Term<'_>; 2] {
    let (merges, half) = (vectors.shape()[0] / 2, vectors.shape()[1]);
    let pairs = vectors.reshape(&[merges, 2, half, half]);
    [(0, half - 1), (1, 0)].map(|(side, end)| {
        pairs.slice_along(1, side..side + 1, 1).slice_along(3, end..end + 1, 1).reshape(&[merges, half])
    })
}

/// The vectors of the merged problems, from their coordinates in those of the halves.
fn combined<'b>(coordinates: Term<'b>, vectors: Term<'b>) -> Term<'b> {
    let (merges, half) = (vectors.shape()[0] / 2, vectors.shape()[1]);
    let (coordinates, pairs) =
        (coordinates.reshape(&[merges, 2 * half, 2, half]), vectors.reshape(&[merges, 2, half, half]));
    let product = coordinates.dot(DotSide::new(&[0, 2], &[3]), pairs, DotSide::new(&[0, 1], &[2]));
    product.transpose(&[0, 2, 1, 3]).reshape(&[merges, 2 * half, 2 * half])
}

fn whole(vectors: Term<'_>) -> Matrix<'_> {
    Matrix::batch_last(vectors.reshape(&vectors.shape()[1..]))
}

fn as_row(values: Term<'_>) -> Matrix<'_> {
    Matrix::batch_last(values.reshape(&[1, values.count()]))
}

fn worst(infos: Term<'_>) -> Matrix<'_> {
    as_row(infos).across(BinaryOp::Maximum)
}

/// Of a symmetric tridiagonal matrix: the eigenvectors, the eigenvalues in rising order, and `info`.
pub fn eigen(diagonals: Diagonals<'_>) -> [Matrix<'_>; 3] {
    let n = diagonals.on.height();
    let tree = Tree::new(diagonals, n);
    let (builder, places) = (tree.on.builder, tree.places());
    // A cut takes a matrix of rank one away, which reaches the diagonal on both its sides.
    let is_cut = (builder.iota(S32, &[places], 0) % tree.leaf as i64).equals(tree.leaf as i64 - 1);
    let torn = is_cut.select(tree.beside.abs(), 0.0);
    let leaves = tree.leaves(tree.on - torn - torn.pad(0.0, &[PadDim { low: 1, high: -1, interior: 0 }])).term;
    let solved = call_as_held(Routine::Syev, [tree.leaf, 1, 0, 0], &leaves.shape()[..1], &[leaves]);
    let (vectors, values) = tree.halves().fold((solved[0], solved[1]), |(vectors, values), half| {
        let operands = [values, builder.concatenate(&beside_cuts(vectors), 1), at_cuts(tree.beside, half)];
        let merged = call_as_held(Routine::MergeEigen, [half, 0, 0, 0], &[places / (2 * half)], &operands);
        (combined(merged[1], vectors), merged[0])
    });
    [whole(vectors).block(0..n, 0..n), as_row(values).columns(0..n), worst(solved[2])]
}

/// Of an upper bidiagonal matrix: the singular values in falling order, the left and the right vectors, and `info`.
///
/// Each part has one column more than rows. Its last place stands for its null vector, and for the row that joins it to
/// the next part.
pub fn singular(diagonals: Diagonals<'_>) -> [Matrix<'_>; 4] {
    let n = diagonals.on.height();
    let tree = Tree::new(diagonals, n + 1);
    let (builder, places, leaf) = (tree.on.builder, tree.places(), tree.leaf);
    let leaves = tree.leaves(tree.on).rows(0..leaf - 1).term;
    // The runtime sees the transposes.
    let solved = call_as_held(Routine::Gesvd, [leaf, leaf - 1, leaf, 0], &leaves.shape()[..1], &[leaves]);
    let (values, left) =
        (solved[0].pad_along(1, 0.0, PadDim { high: 1, ..PadDim::default() }), Matrix::batch_first(solved[2]));
    let first = (values, left.identity(leaf, leaf).with(left, 0, 0).term, solved[1]);
    let (values, left, right) = tree.halves().fold(first, |(values, left, right), half| {
        let [before, after] = beside_cuts(right);
        let [on, beside] = [tree.on, tree.beside].map(|x| at_cuts(x, half).broadcast(&before.shape(), &[0, 1]));
        let row = builder.concatenate(&[before * on, after * beside], 1);
        let merged = call_as_held(Routine::MergeSingular, [half, 0, 0, 0], &[places / (2 * half)], &[values, row]);
        (merged[0], combined(merged[1], left), combined(merged[2], right))
    });
    let own = places - 1 - n..places - 1;
    let [left, right] = [left, right].map(|vectors| whole(vectors).block(own.clone(), 0..n));
    [as_row(values).columns(own), left, right, worst(solved[3])]
}
