//! Matrices in the graph, for algorithms that read as on paper.
//!
//! Rows, columns and single entries are matrices too, and arithmetic repeats them to the shape of the other side. Any other
//! dimensions are a batch. So one text of an algorithm serves a single matrix, and many with one in each lane.

use std::ops::{self, Range};

use hlolift_frontend::ElementType::S32;
use hlolift_frontend::{
    ArrayType, BinaryOp, Comparison, Dims, DotSide, ElementType, Extended, IndexingDims, Op, PadDim, SliceDim, Term,
    Terms,
};

#[derive(Clone, Copy)]
pub struct Matrix<'b> {
    pub term: Term<'b>,
    /// The dimension that numbers the rows. The next one numbers the columns.
    down: usize,
}

/// What can stand beside a matrix: another, a scalar of the graph, or a number.
pub trait Entries<'b>: Copy {
    fn beside(self, other: Matrix<'b>) -> Matrix<'b>;
}

impl<'b> Entries<'b> for Matrix<'b> {
    fn beside(self, _: Matrix<'b>) -> Matrix<'b> {
        self
    }
}

impl<'b> Entries<'b> for Term<'b> {
    fn beside(self, other: Matrix<'b>) -> Matrix<'b> {
        other.holding(self.splat(&other.shape(1, 1)))
    }
}

impl<'b> Entries<'b> for f64 {
    fn beside(self, other: Matrix<'b>) -> Matrix<'b> {
        other.term.builder.scalar(other.element().real(), self).convert(other.element()).beside(other)
    }
}

/// The number of a row or a column, known when compiling or while running.
pub trait Place<'b>: Copy {
    fn in_graph(self, of: Matrix<'b>) -> Term<'b>;
}

impl<'b> Place<'b> for Term<'b> {
    fn in_graph(self, _: Matrix<'b>) -> Term<'b> {
        self
    }
}

impl<'b> Place<'b> for usize {
    fn in_graph(self, of: Matrix<'b>) -> Term<'b> {
        of.term.builder.scalar(S32, self as f64)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $variant:ident),*) => {$(
        impl<'b, T: Entries<'b>> ops::$name<T> for Matrix<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.zip(other, |a, b| a.binary(BinaryOp::$variant, b))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand And, BitOr bitor Or);

macro_rules! comparisons {
    ($($method:ident $variant:ident),*) => {$(
        pub fn $method(self, other: impl Entries<'b>) -> Self {
            self.zip(other, |a, b| a.compare(Comparison::$variant, b))
        }
    )*};
}

/// Shapes and pieces.
impl<'b> Matrix<'b> {
    pub fn batch_first(term: Term<'b>) -> Self {
        Self { term, down: term.rank() - 2 }
    }

    pub fn batch_last(term: Term<'b>) -> Self {
        Self { term, down: 0 }
    }

    /// Another array, with its dimensions in the same order.
    pub fn holding<'c>(self, term: Term<'c>) -> Matrix<'c> {
        Matrix { term, down: self.down }
    }

    pub fn is_single(self) -> bool {
        self.term.rank() == 2
    }

    pub fn element(self) -> ElementType {
        self.term.element()
    }

    pub fn height(self) -> usize {
        self.term.shape()[self.down]
    }

    pub fn width(self) -> usize {
        self.term.shape()[self.down + 1]
    }

    fn shape(self, height: usize, width: usize) -> Dims {
        let mut shape = self.term.shape();
        (shape[self.down], shape[self.down + 1]) = (height, width);
        shape
    }

    pub fn zeros(self, height: usize, width: usize) -> Self {
        0.0.beside(self).spread(height, width)
    }

    pub fn identity(self, height: usize, width: usize) -> Self {
        let zeros = self.zeros(height, width);
        zeros.row_numbers().equals(zeros.column_numbers()).select(1.0.beside(self), zeros)
    }

    pub fn row_numbers(self) -> Self {
        self.holding(self.term.builder.iota(S32, &self.shape(self.height(), 1), self.down))
    }

    pub fn column_numbers(self) -> Self {
        self.holding(self.term.builder.iota(S32, &self.shape(1, self.width()), self.down + 1))
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let slice = |range: Range<usize>| SliceDim { start: range.start, limit: range.end, stride: 1 };
        let mut slices: Vec<_> = self.term.shape().iter().map(|&size| slice(0..size)).collect();
        (slices[self.down], slices[self.down + 1]) = (slice(rows), slice(columns));
        self.holding(self.term.slice(&slices))
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        self.block(range, 0..self.width())
    }

    pub fn columns(self, range: Range<usize>) -> Self {
        self.block(0..self.height(), range)
    }

    pub fn entry(self, row: usize, column: usize) -> Self {
        self.block(row..row + 1, column..column + 1)
    }

    /// As a row.
    pub fn diagonal(self) -> Self {
        let (count, step) = (self.height().min(self.width()), self.width() + 1);
        let flat = self.term.reshape(&self.shape(1, self.height() * self.width()));
        self.holding(flat.slice_along(self.down + 1, 0..(count - 1) * step + 1, step))
    }

    fn starts(self, row: impl Place<'b>, column: impl Place<'b>) -> Terms<'b> {
        let mut starts: Terms = (0..self.term.rank()).map(|_| 0.in_graph(self)).collect();
        (starts[self.down], starts[self.down + 1]) = (row.in_graph(self), column.in_graph(self));
        starts
    }

    pub fn row(self, number: Term<'b>) -> Self {
        self.holding(self.term.dynamic_slice(&self.starts(number, 0), &self.shape(1, self.width())))
    }

    pub fn column(self, number: Term<'b>) -> Self {
        self.holding(self.term.dynamic_slice(&self.starts(0, number), &self.shape(self.height(), 1)))
    }

    /// A column whose number may differ for each matrix of the batch.
    pub fn column_at(self, number: Self) -> Self {
        match self.is_single() {
            true => self.column(number.term.reshape(&[])),
            false => self.column_numbers().equals(number).select(self, 0.0).across(BinaryOp::Add),
        }
    }

    /// The rows of a single matrix whose numbers stand in a row.
    pub fn rows_at(self, numbers: Self) -> Self {
        let [window, collapsed] = [1, 0].map(|d| Dims::from_slice(&[d]));
        let dims = IndexingDims {
            window,
            index_map: collapsed.clone(),
            collapsed,
            index_vector: 1,
            ..IndexingDims::default()
        };
        let gather = Op::Gather { dims: dims.into(), slice_sizes: self.shape(1, self.width()) };
        self.holding(self.term.builder.apply(gather, &[self.term, numbers.term.reshape(&[numbers.width()])]))
    }

    /// With a block replaced, from this row and column on.
    pub fn with(self, block: Self, row: impl Place<'b>, column: impl Place<'b>) -> Self {
        if block.term.count() == 0 {
            return self;
        }
        self.holding(self.term.dynamic_update_slice(block.term, &self.starts(row, column)))
    }

    fn joined(parts: &[Self], dimension: usize) -> Self {
        let filled: Terms = parts.iter().map(|part| part.term).filter(|term| term.count() > 0).collect();
        filled.first().map_or(parts[0], |first| parts[0].holding(first.builder.concatenate(&filled, dimension)))
    }

    pub fn stacked(parts: &[Self]) -> Self {
        Self::joined(parts, parts[0].down)
    }

    pub fn side_by_side(parts: &[Self]) -> Self {
        Self::joined(parts, parts[0].down + 1)
    }

    /// With zeros below and to the right.
    pub fn padded(self, height: usize, width: usize) -> Self {
        let pad = |(to, from): (&usize, usize)| PadDim { high: (to - from) as i64, ..PadDim::default() };
        let pads: Vec<_> = self.shape(height, width).iter().zip(self.term.shape()).map(pad).collect();
        self.holding(self.term.pad(self.term.builder.zeros(&ArrayType::scalar(self.element())), &pads))
    }

    /// With zeros above.
    pub fn lowered_to(self, height: usize) -> Self {
        self.map(|x| x.pad_along(self.down, 0.0, PadDim { low: (height - self.height()) as i64, ..PadDim::default() }))
    }

    pub fn transposed(self) -> Self {
        let mut order: Dims = (0..self.term.rank()).collect();
        order.swap(self.down, self.down + 1);
        self.holding(self.term.transpose(&order))
    }

    /// In memory, as it is held.
    pub fn stored(self) -> Self {
        self.holding(self.term.builder.apply(Op::Barrier, &[self.term]))
    }

    pub fn spread(self, height: usize, width: usize) -> Self {
        self.holding(self.term.broadcast(&self.shape(height, width), &(0..self.term.rank()).collect::<Dims>()))
    }
}

/// Arithmetic.
impl<'b> Matrix<'b> {
    pub fn map(self, formula: impl FnOnce(Term<'b>) -> Term<'b>) -> Self {
        self.holding(formula(self.term))
    }

    fn of_one_shape<const N: usize>(all: [Self; N]) -> [Term<'b>; N] {
        let [height, width] = [Self::height, Self::width].map(|size| all.into_iter().map(size).find(|&size| size != 1));
        all.map(|one| one.spread(height.unwrap_or(1), width.unwrap_or(1)).term)
    }

    pub fn zip(self, other: impl Entries<'b>, formula: impl FnOnce(Term<'b>, Term<'b>) -> Term<'b>) -> Self {
        let [a, b] = Self::of_one_shape([self, other.beside(self)]);
        self.holding(formula(a, b))
    }

    comparisons!(equals Eq, differs Ne, lt Lt, gt Gt, ge Ge);

    pub fn select(self, on_true: Self, on_false: impl Entries<'b>) -> Self {
        let [condition, a, b] = Self::of_one_shape([self, on_true, on_false.beside(on_true)]);
        self.holding(condition.select(a, b))
    }

    /// One row, from each column's entries.
    pub fn down(self, op: BinaryOp) -> Self {
        self.reduced(op, self.down, &self.shape(1, self.width()))
    }

    /// One column, from each row's entries.
    pub fn across(self, op: BinaryOp) -> Self {
        self.reduced(op, self.down + 1, &self.shape(self.height(), 1))
    }

    fn reduced(self, op: BinaryOp, dimension: usize, shape: &[usize]) -> Self {
        self.by_parts(|part| part.map(|x| x.reduce(op, &[dimension]).reshape(shape)))
    }

    /// The matrix product.
    pub fn times(self, other: Self) -> Self {
        if self.is_single() {
            return self.holding(self.term.dot(DotSide::new(&[], &[1]), other.term, DotSide::new(&[], &[0])));
        }
        // The terms run along a new dimension in front, which leaves the batch in the lanes.
        let shape = [&[self.width()], &self.shape(self.height(), other.width())[..]].concat();
        let [a, b] = [(self, self.down + 1), (other, self.down)].map(|(factor, summed)| {
            let places: Dims = (0..self.term.rank()).map(|d| if d == summed { 0 } else { d + 1 }).collect();
            factor.term.broadcast(&shape, &places)
        });
        self.holding(a * b).by_parts(|part| part.map(|x| x.reduce(BinaryOp::Add, &[0])))
    }

    /// The real part, and the imaginary one if there is any.
    pub fn parts(self) -> Vec<Self> {
        if !self.element().is_complex() {
            return vec![self];
        }
        let part = |part| self.map(|x| x.builder.apply(Op::Extended(part), &[x]));
        vec![part(Extended::Real), part(Extended::Imag)]
    }

    pub fn real(self) -> Self {
        self.parts()[0]
    }

    fn from_parts(parts: &[Self]) -> Self {
        let [real, imaginary] = *parts else { return parts[0] };
        real.zip(imaginary, |a, b| a.builder.apply(Op::Extended(Extended::Complex), &[a, b]))
    }

    pub fn by_parts(self, formula: impl Fn(Self) -> Self) -> Self {
        Self::from_parts(&self.parts().into_iter().map(formula).collect::<Vec<_>>())
    }

    /// A formula of each part, and the two joined by `op`.
    pub fn over_parts(self, op: BinaryOp, formula: impl Fn(Term<'b>) -> Term<'b>) -> Self {
        let terms = self.parts().into_iter().map(|part| formula(part.term));
        self.holding(terms.reduce(|a, b| a.binary(op, b)).expect("there is a real part"))
    }

    pub fn conjugate(self) -> Self {
        let mut parts = self.parts();
        parts.iter_mut().skip(1).for_each(|imaginary| imaginary.term = -imaginary.term);
        Self::from_parts(&parts)
    }

    pub fn adjoint(self) -> Self {
        self.transposed().conjugate()
    }

    /// In the type of another matrix.
    pub fn as_in(self, other: Self) -> Self {
        self.map(|x| x.convert(other.element()))
    }

    /// LAPACK's `info` from a row of failures: 0, or the place of the first from 1.
    pub fn first_failure(self) -> Self {
        let none = (self.width() + 1) as f64;
        let first = self.select(self.column_numbers() + 1.0, none).across(BinaryOp::Minimum);
        first.lt(none).select(first, 0.0)
    }
}

/// A loop of so many trips. Each is given its number, the fixed matrices and the state.
pub fn repeat<'b, const F: usize, const S: usize>(
    count: usize,
    fixed: [Matrix<'b>; F],
    state: [Matrix<'b>; S],
    trip: impl for<'c> FnOnce(Term<'c>, [Matrix<'c>; F], [Matrix<'c>; S]) -> [Matrix<'c>; S],
) -> [Matrix<'b>; S] {
    let (like, builder) = (state[0], state[0].term.builder);
    let first: Terms = [builder.zeros(&ArrayType::scalar(S32))].into_iter().chain(state.map(|x| x.term)).collect();
    let last = builder.repeat(
        &fixed.map(|x| x.term),
        &first,
        |_, state| state[0].lt(count as i64),
        |fixed, state| {
            let fixed = std::array::from_fn(|i| like.holding(fixed[i]));
            let next = trip(state[0], fixed, std::array::from_fn(|i| like.holding(state[1 + i])));
            [state[0] + 1].into_iter().chain(next.map(|x| x.term)).collect()
        },
    );
    std::array::from_fn(|i| like.holding(last[1 + i]))
}
