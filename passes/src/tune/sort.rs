//! Under a comparator that compares keys, the order of a sort is found by counting or
//! by `top_k`, and each operand is gathered in that order. A lone operand that its keys determine needs no order.

use std::ops::Range;

use hlolift_frontend::ElementType::{self, S32};
use hlolift_frontend::{ArrayType, BinaryOp, Body, Builder, Function, Instruction, Op, PadDim, Term, Terms, Value};
use rustc_hash::FxHashMap;

use super::exchanges;
use super::ranks::{self, taken};
use super::sort_keys::{Key, decoded, keys};
use crate::sorting::{along_rows, candidates, has_kernel, suits_the_network, top_k_comparator};

/// Fewer floats than this are not worth a second way to sort them.
const FEWEST_CHECKED: usize = 1024;

/// For the first result of each sort, the part of its dimension that anything reads.
pub fn reads(function: &Function) -> FxHashMap<Value, Range<usize>> {
    // The sort that a value comes from, and whether it is reversed along that dimension.
    let source = |value: Value| {
        let (value, reversed) = match function.producer(value) {
            Some(Instruction { op: Op::Reverse(dimensions), operands, .. }) => (operands[0], &dimensions[..]),
            _ => (value, &[][..]),
        };
        let sort = function.producer(value)?;
        let Op::Sort { dimension, .. } = sort.op else { return None };
        Some((sort.results[0], dimension, reversed.contains(&dimension)))
    };
    let mut reads: FxHashMap<Value, Range<usize>> = FxHashMap::default();
    let readers =
        function.instructions().iter().filter(|i| !matches!(i.op, Op::Reverse(_)) || source(i.result()).is_none());
    let operands = readers.flat_map(|i| i.operands.iter().map(move |&value| (value, Some(&i.op))));
    for (value, reader) in operands.chain(function.results().iter().map(|&value| (value, None))) {
        let Some((sort, dimension, is_reversed)) = source(value) else { continue };
        let length = function.ty(value).shape[dimension];
        let read = match reader {
            Some(Op::Slice(dims)) if is_reversed => length - dims[dimension].limit..length - dims[dimension].start,
            Some(Op::Slice(dims)) => dims[dimension].start..dims[dimension].limit,
            _ => 0..length,
        };
        reads.entry(sort).and_modify(|all| *all = all.start.min(read.start)..all.end.max(read.end)).or_insert(read);
    }
    reads
}

/// The results of a sort, with zeros in place of some that are not read.
pub fn partly<'b>(x: &[Term<'b>], dimension: usize, comparator: &Body, read: Range<usize>) -> Terms<'b> {
    let length = x[0].shape()[dimension];
    let last = length - read.start;
    if candidates(length, last) < candidates(length, read.end) {
        // The last few are the first few of the opposite order, in which ties are turned round too.
        let opposite = Builder::function("opposite", &comparator.types(comparator.parameters()), |builder, p| {
            builder.inline(comparator, &(0..p.len()).map(|i| p[i ^ 1]).collect::<Terms>()).to_vec()
        });
        let reversed = |x: &[Term<'b>]| x.iter().map(|x| x.reverse(&[dimension])).collect::<Terms>();
        return reversed(&partly(&reversed(x), dimension, &opposite, 0..last));
    }
    let pad = PadDim { high: (length - read.end) as i64, ..PadDim::default() };
    let sorted = Rows { dimension, kept: read.end }.sorted(x, comparator);
    sorted.iter().map(|x| x.pad_along(dimension, 0.0, pad)).collect()
}

/// Where to sort, and how many of the first are wanted.
#[derive(Clone, Copy)]
pub struct Rows {
    pub dimension: usize,
    pub kept: usize,
}

fn is_ranked(length: usize) -> bool {
    length <= ranks::LONGEST_RANKED
}

impl Rows {
    /// A `top_k` as a sort, unless its own kernel suits it.
    pub fn top(self, x: Term<'_>, largest: bool) -> Option<Terms<'_>> {
        if !is_ranked(x.shape()[self.dimension]) && has_kernel(&x.ty(), self.kept) {
            return None;
        }
        let positions = x.builder.iota(S32, &x.shape(), self.dimension);
        Some(self.sorted(&[x, positions], &top_k_comparator(x.element(), largest)))
    }

    fn sorted<'b>(self, x: &[Term<'b>], comparator: &Body) -> Terms<'b> {
        if let &[lone] = x
            && exchanges::suits(lone, self.dimension)
            && let Some(&[key]) = keys(comparator, x).as_deref()
        {
            return [exchanges::sorted(lone, key.rising(), self.dimension, self.kept)][..].into();
        }
        let length = x[0].shape()[self.dimension];
        along_rows(x, self.dimension, |rows| match keys(comparator, rows).as_deref() {
            Some(&[key])
                if let [row] = *rows
                    && let Some(sorted) = self.without_positions(row, key) =>
            {
                [sorted][..].into()
            }
            Some(keys) if suits_the_network(length, length) => {
                let positions = self.in_turn(keys);
                let in_order = |(x, &row): (&Term<'b>, &Term<'b>)| match x.producer() {
                    Some((Op::Iota { dimension, .. }, _)) if dimension == self.dimension => {
                        positions.convert(x.element())
                    }
                    _ => taken(row, positions),
                };
                x.iter().zip(rows).map(in_order).collect()
            }
            _ => {
                let sorted = x[0].builder.push(Op::Sort { dimension: 1, comparator: comparator.clone() }, rows);
                sorted.iter().map(|x| x.slice_along(1, 0..self.kept, 1)).collect()
            }
        })
    }

    /// The positions in the order of several keys. Each sort is stable, so the least significant key goes first.
    fn in_turn<'b>(self, keys: &[Key<'b>]) -> Term<'b> {
        let (key, lesser) = (keys[0].rising(), &keys[1..]);
        if lesser.is_empty() {
            return self.positions(key);
        }
        let earlier = Self { kept: key.shape()[1], ..self }.in_turn(lesser);
        taken(earlier, self.positions(taken(key, earlier)))
    }

    fn positions(self, rising: Term<'_>) -> Term<'_> {
        if is_ranked(rising.shape()[1]) {
            return ranks::positions(rising, self.kept);
        }
        rising.builder.push(Op::TopK { k: self.kept, largest: false }, &[rising])[1]
    }

    /// Sorts the elements' codes, if those are their keys. For floats they are, but for the likes of -0 and odd NaNs.
    fn without_positions<'b>(self, x: Term<'b>, key: Key<'b>) -> Option<Term<'b>> {
        let (element, length) = (x.element(), x.shape()[1]);
        if is_ranked(length) || candidates(length, self.kept) < length {
            return None;
        }
        let (codes, rising) = (Key { values: x, ..key }.encoded(), key.rising());
        if !element.is_float() {
            return (key.values.value == x.value).then(|| self.decoded_in_order(codes, element, key.falls));
        }
        if codes.ty() != rising.ty() || x.count() < FEWEST_CHECKED || !suits_the_network(length, self.kept) {
            return None;
        }
        let types = [x.ty(), rising.ty()];
        let branches = vec![
            Builder::function("by_positions", &types, |_, p| vec![taken(p[0], self.positions(p[1]))]),
            Builder::function("by_codes", &types, |_, p| vec![self.decoded_in_order(p[1], element, key.falls)]),
        ];
        let all_agree = codes.equals(rising).reduce(BinaryOp::And, &[0, 1]);
        Some(x.builder.apply(Op::Case(branches), &[all_agree.convert(S32), x, rising]))
    }

    fn decoded_in_order(self, codes: Term<'_>, element: ElementType, falls: bool) -> Term<'_> {
        let pair = vec![ArrayType::scalar(codes.element()); 2];
        let comparator = Builder::function("less", &pair, |_, p| vec![p[0].lt(p[1])]);
        let sorted = codes.builder.apply(Op::Sort { dimension: 1, comparator }, &[codes]);
        decoded(sorted.slice_along(1, 0..self.kept, 1), element, falls)
    }
}
