//! Data movement as index arithmetic: where each element of a result comes from.

use hlolift_frontend::{Function, IndexingDims, Instruction, Op, Value, other_dims};
use smallvec::SmallVec;

use super::{Algebra, AtomKind, Expr, Index};

/// `0 <= expr <= max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    pub expr: Expr,
    pub max: i64,
}

/// An element that is the answer where all conditions hold, and those of no earlier choice do.
#[derive(Clone, Debug)]
pub struct Choice {
    pub conditions: SmallVec<[Condition; 2]>,
    pub value: Value,
    pub index: Index,
}

/// Whether a choice's index stays in bounds where its conditions fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edges {
    Clamped,
    /// For analysis alone: the strides show.
    Open,
}

struct Mapper<'a> {
    algebra: &'a mut Algebra,
    edges: Edges,
    choices: SmallVec<[Choice; 1]>,
    /// Of the choice under way.
    conditions: SmallVec<[Condition; 2]>,
    is_possible: bool,
}

impl Mapper<'_> {
    /// Makes the next choice depend on `0 <= expr <= max`, and returns an expression that is safe to index with.
    fn within(&mut self, expr: Expr, max: i64) -> Expr {
        let (low, high) = self.algebra.bounds(expr);
        self.is_possible &= high >= 0 && low <= max;
        if low >= 0 && high <= max || !self.is_possible {
            return expr;
        }
        self.conditions.push(Condition { expr, max });
        if self.edges == Edges::Clamped { self.algebra.clamp(expr, max) } else { expr }
    }

    fn choose(&mut self, value: Value, index: Index) {
        let conditions = std::mem::take(&mut self.conditions);
        let is_settled = self.choices.last().is_some_and(|last| last.conditions.is_empty());
        if std::mem::replace(&mut self.is_possible, true) && !is_settled {
            self.choices.push(Choice { conditions, value, index });
        }
    }
}

/// The start index that a scalar or an element of `indices` gives, held between 0 and `max`.
pub fn start(algebra: &mut Algebra, function: &Function, indices: Value, index: Index, max: usize) -> Expr {
    match function.producer(indices).map(|instruction| &instruction.op) {
        Some(Op::Constant(literal)) if literal.ty().count() == 1 => {
            algebra.constant(literal.integer(0).expect("indices are integers").clamp(0, max as i128) as i64)
        }
        _ => algebra.atom(AtomKind::Element(indices, index), max as i64),
    }
}

/// Where component `i` of the index vector at `batch` lies in an array of indices of this rank.
pub fn component(algebra: &mut Algebra, dims: &IndexingDims, batch: &[Expr], rank: usize, i: usize) -> Index {
    let mut index: Index = batch.into();
    if dims.index_vector < rank {
        index.insert(dims.index_vector, algebra.constant(i as i64));
    }
    index
}

/// The operand's index for a gather or a scatter, from the start of each mapped dimension.
pub fn indexed(algebra: &mut Algebra, dims: &IndexingDims, starts: &[Expr], batch: &[Expr], window: &[Expr]) -> Index {
    let rank = window.len() + dims.collapsed.len() + dims.operand_batching.len();
    let mut index: Index = smallvec::smallvec![algebra.constant(0); rank];
    for (d, &offset) in dims.operand_window(rank).into_iter().zip(window) {
        index[d] = offset;
    }
    for (&d, &from) in dims.operand_batching.iter().zip(&dims.indices_batching) {
        index[d] = batch[from - usize::from(from > dims.index_vector)];
    }
    for (&d, &start) in dims.index_map.iter().zip(starts) {
        index[d] = algebra.add(index[d], start);
    }
    index
}

/// The index of a reduction's inputs, from those of its result and of the reduced dimensions.
pub fn unreduced(kept: &[Expr], dimensions: &[usize], reduced: &[Expr]) -> Index {
    let mut index: Index = kept.into();
    let mut pairs: SmallVec<[_; 4]> = dimensions.iter().zip(reduced).collect();
    pairs.sort_unstable_by_key(|pair| pair.0);
    pairs.into_iter().for_each(|(&d, &x)| index.insert(d, x));
    index
}

/// Where the element at `index` of a data movement's result comes from. The last choice has no conditions.
/// `None` for an instruction that computes.
pub fn choices(
    algebra: &mut Algebra,
    function: &Function,
    instruction: &Instruction,
    index: &[Expr],
    edges: Edges,
) -> Option<SmallVec<[Choice; 1]>> {
    let operands = &instruction.operands;
    let (from, to) = (&function.ty(*operands.first()?).shape, &function.ty(instruction.result()).shape);
    let mut m = Mapper { algebra, edges, choices: SmallVec::new(), conditions: SmallVec::new(), is_possible: true };
    let dims = 0..from.len();
    let source: Index = match &instruction.op {
        Op::Reshape(_) => m.algebra.reshaped(index, to, from),
        Op::Broadcast { dimensions, .. } => {
            dims.map(|d| if from[d] == 1 { m.algebra.constant(0) } else { index[dimensions[d]] }).collect()
        }
        Op::Transpose(permutation) => hlolift_frontend::inverse(permutation).iter().map(|&d| index[d]).collect(),
        Op::Slice(slices) => {
            dims.map(|d| m.algebra.linear(slices[d].start as i64, [(index[d], slices[d].stride as i64)])).collect()
        }
        Op::Reverse(reversed) => {
            dims.map(|d| {
                if reversed.contains(&d) { m.algebra.linear(from[d] as i64 - 1, [(index[d], -1)]) } else { index[d] }
            })
            .collect()
        }
        Op::Windows(sliding) => {
            let parts =
                |d: usize| [(index[d], sliding[d].stride as i64), (index[from.len() + d], sliding[d].dilation as i64)];
            dims.map(|d| m.algebra.linear(0, parts(d))).collect()
        }
        Op::DynamicSlice(_) => {
            let moved = |d: usize| {
                let start = start(m.algebra, function, operands[1 + d], Index::new(), from[d] - to[d]);
                m.algebra.add(start, index[d])
            };
            dims.map(moved).collect()
        }
        Op::Gather { dims, slice_sizes } => {
            let part = |dims: &[usize]| dims.iter().map(|&d| index[d]).collect::<Index>();
            let (batch, rank) = (part(&other_dims(to.len(), &dims.window)), function.ty(operands[1]).rank());
            let look_up = |(i, &d): (usize, &usize)| {
                let at = component(m.algebra, dims, &batch, rank, i);
                start(m.algebra, function, operands[1], at, from[d] - slice_sizes[d])
            };
            let starts: Index = dims.index_map.iter().enumerate().map(look_up).collect();
            indexed(m.algebra, dims, &starts, &batch, &part(&dims.window))
        }
        Op::Pad(pads) => {
            let unpadded = |d: usize| {
                let step = pads[d].interior as i64 + 1;
                let spread = m.algebra.shifted(index[d], -pads[d].low);
                let spread = m.within(spread, (from[d] as i64 - 1) * step);
                let (quotient, remainder) = m.algebra.divide(spread, step);
                m.within(remainder, 0);
                quotient
            };
            let inside = dims.map(unpadded).collect();
            m.choose(operands[0], inside);
            m.choose(operands[1], Index::new());
            return Some(m.choices);
        }
        Op::Concatenate(d) => {
            let (mut first, (low, high)) = (0, m.algebra.bounds(index[*d]));
            for &part in operands {
                let length = function.ty(part).shape[*d] as i64;
                if first <= high && first + length > low {
                    let mut inside: Index = index.into();
                    let along = m.algebra.shifted(index[*d], -first);
                    inside[*d] = m.within(along, length - 1);
                    m.choose(part, inside);
                }
                first += length;
            }
            if edges == Edges::Clamped {
                m.choices.last_mut().expect("an index lies in some part").conditions.clear();
            }
            return Some(m.choices);
        }
        Op::DynamicUpdateSlice => {
            let update = &function.ty(operands[1]).shape;
            let relative = |d: usize| {
                let start = start(m.algebra, function, operands[2 + d], Index::new(), from[d] - update[d]);
                let along = m.algebra.linear(0, [(index[d], 1), (start, -1)]);
                m.within(along, update[d] as i64 - 1)
            };
            let inside = dims.map(relative).collect();
            m.choose(operands[1], inside);
            index.into()
        }
        _ => return None,
    };
    m.choose(operands[0], source);
    Some(m.choices)
}
