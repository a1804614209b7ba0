//! Any chain of reshapes, transposes and broadcasts as one array and a stride for each digit of the index.
//!
//! `reshape<[64, 8]>(broadcast<[2, 32, 8]>(s[2, 8]))` is `s` with the layout `[[2 by 8, 32 by 0], [8 by 1]]`. So a pass can
//! ask along what an operand varies, however the program spells its shape.

use hlolift_frontend::{Dims, Op, Term, inverse, pick, row_major_strides};
use smallvec::SmallVec;

/// A part of a dimension, along which the elements lie evenly spaced. A stride of 0 repeats one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digit {
    pub size: usize,
    pub stride: usize,
}

/// The major one comes first. None has size 1, and no two neighbours could be one.
type Digits = SmallVec<[Digit; 2]>;

/// For each dimension of an index, where its elements lie in a dense array. It reaches every element of that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout(Vec<Digits>);

fn merged(digits: impl IntoIterator<Item = Digit>) -> Digits {
    let mut all = Digits::new();
    for digit in digits.into_iter().filter(|digit| digit.size > 1) {
        match all.last_mut() {
            Some(outer) if outer.stride == digit.size * digit.stride => {
                *outer = Digit { size: outer.size * digit.size, ..digit }
            }
            _ => all.push(digit),
        }
    }
    all
}

impl Layout {
    pub fn strided(shape: &[usize], strides: &[usize]) -> Self {
        Self(shape.iter().zip(strides).map(|(&size, &stride)| merged([Digit { size, stride }])).collect())
    }

    pub fn dense(shape: &[usize]) -> Self {
        Self::strided(shape, &row_major_strides(shape))
    }

    pub fn shape(&self) -> Dims {
        self.0.iter().map(|digits| digits.iter().map(|digit| digit.size).product()).collect()
    }

    pub fn digits(&self, d: usize) -> &[Digit] {
        &self.0[d]
    }

    pub fn varies(&self, d: usize) -> bool {
        self.0[d].iter().any(|digit| digit.stride > 0)
    }

    /// Whether it reads no element twice.
    pub fn is_full(&self) -> bool {
        self.0.iter().flatten().all(|digit| digit.stride > 0)
    }

    /// How many neighbours along a dimension are one element.
    pub fn run(&self, d: usize) -> usize {
        self.0[d].last().filter(|digit| digit.stride == 0).map_or(1, |digit| digit.size)
    }

    /// With one dimension for each list of its own. Any that is left out must not vary.
    pub fn grouped(&self, groups: &[&[usize]]) -> Self {
        Self(groups.iter().map(|dims| merged(dims.iter().flat_map(|&d| self.0[d].clone()))).collect())
    }

    /// With another's dimensions after its own.
    pub fn joined(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    /// With a dimension as several of these sizes, if its digits allow.
    pub fn split(&self, d: usize, sizes: &[usize]) -> Option<Self> {
        let (mut rest, mut parts) = (self.0[d].clone(), Vec::new());
        for &size in sizes.iter().rev() {
            let (mut wanted, mut part) = (size, Digits::new());
            while wanted > 1 {
                let digit = rest.pop()?;
                let taken = digit.size.min(wanted);
                (digit.size.is_multiple_of(taken) && wanted.is_multiple_of(taken)).then_some(())?;
                part.insert(0, Digit { size: taken, ..digit });
                rest.extend(merged([Digit { size: digit.size / taken, stride: digit.stride * taken }]));
                wanted /= taken;
            }
            parts.insert(0, part);
        }
        Some(Self([&self.0[..d], &parts, &self.0[d + 1..]].concat()))
    }

    /// The layout in another array, in which the dimensions of this one's array have these strides.
    pub fn through(&self, shape: &[usize], strides: &[usize]) -> Option<Self> {
        let own = row_major_strides(shape);
        let moved = |&(mut digit): &Digit| {
            let mut parts = Digits::new();
            while digit.size > 1 && digit.stride > 0 {
                let d = (0..shape.len()).find(|&d| (own[d]..own[d] * shape[d]).contains(&digit.stride))?;
                let (step, room) = (digit.stride / own[d], own[d] * shape[d] / digit.stride);
                let size = digit.size.min(room);
                let divides = step * room == shape[d] && step * own[d] == digit.stride;
                (divides && room.is_multiple_of(size) && digit.size.is_multiple_of(size)).then_some(())?;
                parts.insert(0, Digit { size, stride: step * strides[d] });
                digit = Digit { size: digit.size / size, stride: digit.stride * size };
            }
            parts.insert(0, digit);
            Some(parts)
        };
        let dimension = |digits: &Digits| Some(merged(digits.iter().map(moved).collect::<Option<Vec<_>>>()?.concat()));
        self.0.iter().map(dimension).collect::<Option<_>>().map(Self)
    }

    /// The sizes of all digits, and which of them the array has, in its own order.
    fn places(&self) -> (Dims, Dims) {
        let digits = self.0.concat();
        let mut order: Dims = (0..digits.len()).filter(|&i| digits[i].stride > 0).collect();
        order.sort_by_key(|&i| std::cmp::Reverse(digits[i].stride));
        (digits.iter().map(|digit| digit.size).collect(), order)
    }

    /// An array as it is read.
    pub fn read<'b>(&self, array: Term<'b>) -> Term<'b> {
        let (sizes, order) = self.places();
        if self.is_full() && order.is_sorted() {
            return array.reshape(&self.shape());
        }
        let digits = array.reshape(&pick(&sizes, &order));
        if self.is_full() { digits.transpose(&inverse(&order)) } else { digits.broadcast(&sizes, &order) }
            .reshape(&self.shape())
    }

    /// The array of this shape that reads as `x`, for a full layout.
    pub fn unread<'b>(&self, x: Term<'b>, shape: &[usize]) -> Term<'b> {
        let (sizes, order) = self.places();
        x.reshape(&sizes).transpose(&order).reshape(shape)
    }

    /// With size 1 for each dimension that does not vary.
    pub fn compact(&self) -> Self {
        Self((0..self.0.len()).map(|d| if self.varies(d) { self.0[d].clone() } else { Digits::new() }).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct View<'b> {
    pub array: Term<'b>,
    pub layout: Layout,
}

impl<'b> View<'b> {
    /// What lies under a term's data movement, for a layout in the term itself.
    pub fn under(mut array: Term<'b>, mut layout: Layout) -> Self {
        while let Some((op, x)) = array.producer() {
            let strides = match op {
                Op::Reshape(_) => Some(array.ty().strides()),
                Op::Transpose(permutation) => Some(pick(&x[0].ty().strides(), &permutation)),
                Op::Broadcast { shape, dimensions } => {
                    let (from, mut strides) = (x[0].ty(), Dims::from_elem(0, shape.len()));
                    let long = (0..from.rank()).filter(|&d| from.shape[d] > 1);
                    long.for_each(|d| strides[dimensions[d]] = from.strides()[d]);
                    Some(strides)
                }
                _ => None,
            };
            let moved = match strides {
                Some(strides) if strides == array.ty().strides() && x[0].count() == array.count() => {
                    Some(layout.clone())
                }
                strides => strides.and_then(|strides| layout.through(&array.shape(), &strides)),
            };
            let Some(moved) = moved else { break };
            (array, layout) = (x[0], moved);
        }
        Self { array, layout }
    }

    pub fn of(term: Term<'b>) -> Self {
        Self::under(term, Layout::dense(&term.shape()))
    }

    pub fn term(&self) -> Term<'b> {
        self.layout.read(self.array)
    }

    pub fn op(&self) -> Option<Op> {
        self.array.producer().map(|(op, _)| op)
    }

    /// The number that it is, if that is a constant.
    pub fn number(&self) -> Option<f64> {
        self.array.splat_literal()?.float(0)
    }
}
