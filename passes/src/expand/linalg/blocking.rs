//! How the work is cut up: a batch into tasks, a large matrix into panels, and a panel into leaves.
//!
//! A large matrix has a bounded number of panels, and they call shared functions. So the code grows with the logarithm of
//! its size.

use std::cell::RefCell;
use std::ops::Range;

use hlolift_frontend::{ArrayType, Body, Builder, ElementType, Op, Term};
use rustc_hash::FxHashMap;

use super::matrix::Matrix;
use crate::grid::Grid;
use crate::machine::{Machine, TASK_SCRATCH};

/// Up to this size a matrix is cut straight into leaves.
pub const LARGEST_UNBLOCKED: usize = 64;
const NARROWEST_PANEL: usize = 32;
const MOST_PANELS: usize = 16;
/// A panel is padded to one of this many lengths, so that others can share its function.
const PANEL_LENGTHS: usize = 4;
/// Up to this size, a batch runs with one matrix in each lane.
pub const LARGEST_IN_LANES: usize = 16;
/// The copies of its operands that a task may hold on its stack.
const COPIES: usize = 7;
/// Fewer multiplications than this are not worth sharing among threads.
pub const PARALLEL_WORK: usize = 1 << 17;

pub type Functions = RefCell<FxHashMap<(&'static str, Vec<ArrayType>), Body>>;

#[derive(Clone, Copy)]
pub struct Blocking<'f> {
    pub machine: Machine,
    pub functions: &'f Functions,
    /// A task or a kernel does neither.
    pub may_call: bool,
    pub may_start_tasks: bool,
}

fn ranges(length: usize, step: usize) -> Vec<Range<usize>> {
    (0..length).step_by(step).map(|start| start..length.min(start + step)).collect()
}

/// Ranges of about equal size, none longer than `longest`.
pub fn leaves(length: usize, longest: usize) -> Vec<Range<usize>> {
    ranges(length, length.div_ceil(length.div_ceil(longest)))
}

pub fn panels(length: usize) -> Vec<Range<usize>> {
    ranges(length, length.div_ceil(MOST_PANELS).next_multiple_of(NARROWEST_PANEL / 2).max(NARROWEST_PANEL))
}

/// Panels of a large matrix, or leaves of a small one.
pub fn steps(length: usize, longest_leaf: usize) -> Vec<Range<usize>> {
    if length > LARGEST_UNBLOCKED { panels(length) } else { leaves(length, longest_leaf) }
}

/// The length that a panel is padded to, in a matrix whose first panel has the length `whole`.
pub fn shared_length(length: usize, whole: usize) -> usize {
    let step = whole.div_ceil(PANEL_LENGTHS);
    whole - (whole - length) / step * step
}

impl Blocking<'_> {
    /// A call of the one function of this name for operands of these types.
    pub fn shared<'b, const A: usize, const R: usize>(
        self,
        name: &'static str,
        operands: [Matrix<'b>; A],
        formula: impl for<'c> FnOnce([Matrix<'c>; A]) -> [Matrix<'c>; R],
    ) -> [Matrix<'b>; R] {
        if !self.may_call {
            return formula(operands);
        }
        let (like, builder, terms) = (operands[0], operands[0].term.builder, operands.map(|x| x.term));
        let key = (name, terms.map(Term::ty).to_vec());
        let known = self.functions.borrow().get(&key).cloned();
        let function = known.unwrap_or_else(|| {
            Builder::function(name, &key.1, |inner, x| {
                inner.locate(&builder.location());
                formula(std::array::from_fn(|i| like.holding(x[i]))).map(|result| result.term).to_vec()
            })
        });
        self.functions.borrow_mut().insert(key, function.clone());
        let results = builder.push(Op::Call(function), &terms);
        std::array::from_fn(|i| like.holding(results[i]))
    }

    pub fn in_task(self) -> Self {
        Self { may_call: false, may_start_tasks: false, ..self }
    }

    /// Applies a formula to each matrix of a batch, whose dimensions come first.
    pub fn for_each_matrix<'b, const A: usize, const R: usize>(
        self,
        operands: [Term<'b>; A],
        formula: impl for<'c> FnOnce(Self, [Matrix<'c>; A]) -> [Matrix<'c>; R],
    ) -> [Term<'b>; R] {
        let (first, element) = (Matrix::batch_first(operands[0]), operands[0].element());
        let (height, width) = (first.height(), first.width());
        let (count, entries) = (first.term.count() / (height * width), operands.map(Term::count).iter().sum::<usize>());
        let room = room_in_task(entries / count * element.bytes());
        let vector = self.machine.lanes(element.real());
        // Two vectors of matrices hide some of each other's latency.
        let lanes = match height.max(width) <= LARGEST_IN_LANES && room >= vector && 2 * count >= vector {
            true => count.min(if room >= 2 * vector { 2 * vector } else { vector }),
            false => 1,
        };
        let work = entries.saturating_mul(height.min(width));
        let is_parallel = self.may_start_tasks && room > 0 && work >= PARALLEL_WORK && count > lanes;
        let inner = if is_parallel || lanes > 1 { self.in_task() } else { self };
        batched(operands, lanes, is_parallel, |x| formula(inner, x))
    }
}

/// How many items with operands of this size a task can take.
pub fn room_in_task(bytes: usize) -> usize {
    TASK_SCRATCH / COPIES / bytes
}

/// Applies a formula to one matrix of a batch after the other.
pub fn in_turn<'b, const A: usize, const R: usize>(
    operands: [Term<'b>; A],
    formula: impl for<'c> FnOnce([Matrix<'c>; A]) -> [Matrix<'c>; R],
) -> [Term<'b>; R] {
    batched(operands, 1, false, formula)
}

fn batched<'b, const A: usize, const R: usize>(
    operands: [Term<'b>; A],
    lanes: usize,
    is_parallel: bool,
    formula: impl for<'c> FnOnce([Matrix<'c>; A]) -> [Matrix<'c>; R],
) -> [Term<'b>; R] {
    let batch = &operands[0].shape()[..operands[0].rank() - 2];
    let count: usize = batch.iter().product();
    let operands = operands.map(|x| x.reshape(&[&[count], &x.shape()[batch.len()..]].concat()));
    let results = match count == lanes {
        true => of_items(operands, formula),
        false => by_tasks(operands, lanes, is_parallel, |x| of_items(x, formula)),
    };
    results.map(|x| x.reshape(&[batch, &x.shape()[1..]].concat()))
}

/// A formula on one item, or on several with one in each lane.
fn of_items<'b, const A: usize, const R: usize>(
    items: [Term<'b>; A],
    formula: impl FnOnce([Matrix<'b>; A]) -> [Matrix<'b>; R],
) -> [Term<'b>; R] {
    if items[0].shape()[0] == 1 {
        let results = formula(items.map(|x| Matrix::batch_last(x.reshape(&x.shape()[1..]))));
        return results.map(|x| x.term.reshape(&[1, x.height(), x.width()]));
    }
    formula(items.map(|x| Matrix::batch_last(x.transpose(&[1, 2, 0])).stored()))
        .map(|x| x.stored().term.transpose(&[2, 0, 1]))
}

/// A formula on so many items at a time, as tasks or as the trips of a loop.
pub fn by_tasks<'b, const A: usize, const R: usize>(
    operands: [Term<'b>; A],
    items: usize,
    is_parallel: bool,
    formula: impl for<'c> FnOnce([Term<'c>; A]) -> [Term<'c>; R],
) -> [Term<'b>; R] {
    let (builder, count) = (operands[0].builder, operands[0].shape()[0]);
    let grid =
        |item: &[usize]| Grid { sizes: [&[count], item].concat().into(), extents: [&[items], item].concat().into() };
    let types: Vec<_> = [ArrayType::scalar(ElementType::S32)].into_iter().chain(operands.map(Term::ty)).collect();
    let mut tiles = Vec::new();
    let body = Builder::function("task", &types, |inner, x| {
        inner.locate(&builder.location());
        let results = formula(std::array::from_fn(|i| grid(&x[1 + i].shape()[1..]).tile(x[1 + i], &[x[0]; 3])));
        tiles = results.map(Term::ty).to_vec();
        results.into_iter().filter(|result| result.count() > 0).collect()
    });
    let tasks = Op::ForEach { count: count.div_ceil(items), body };
    let mut stacks = match is_parallel {
        true => builder.push(tasks, &operands),
        false => tasks.definition(&operands).expect("tasks can run in turn"),
    }
    .into_iter();
    std::array::from_fn(|i| {
        let grid = grid(&tiles[i].shape[1..]);
        match tiles[i].count() {
            0 => builder.zeros(&ArrayType::new(tiles[i].element, &grid.sizes)),
            _ => grid.joined(stacks.next().expect("the tasks give it")),
        }
    })
}
