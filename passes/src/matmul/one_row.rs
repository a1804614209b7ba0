//! One row times quantised weights that are arguments, which are read as they lie.
//!
//! It is a reduction in which the groups are a dimension, and each code of a stored element has a term of its own. So every
//! array is read in plain vectors: `sum over g, t of (low(w[g, t]) x[0, g, t] + high(w[g, t]) x[1, g, t]) s[g]`.

use hlolift_frontend::ElementType::F32;
use hlolift_frontend::{BinaryOp, Op, Term, inverse, pick};

use super::codes::Codes;
use super::packing::stored;
use crate::formula::{Formula, NodeId};
use crate::view::{Layout, View};

/// The most codes in one stored element.
const MOST_UNPACKED: usize = 8;

/// How many neighbouring terms come from one element, if this leaf repeats it or joins what is made of it.
fn unpacked_together(View { array, layout }: &View) -> Option<usize> {
    let innermost = layout.digits(1).last()?;
    let size = match array.producer() {
        Some((Op::Concatenate(d), _)) if array.ty().strides()[d] == innermost.stride => array.shape()[d],
        _ => layout.run(1),
    };
    (2..=MOST_UNPACKED).contains(&size).then_some(size)
}

/// The product as `[batch, 1, columns]`, for groups of this many terms.
pub fn as_reduction<'b>(lhs: &View<'b>, codes: &Codes<'b>, terms: usize) -> Term<'b> {
    let (formula, values) = (&codes.formula, codes.values());
    let (builder, &[batch, depth, columns]) = (values.builder, &values.shape()[..]) else {
        unreachable!("it is grouped")
    };
    let unpacking = Formula::new(values, Layout::dense(&values.shape()), &|view| view.layout.is_full());
    let leaves = unpacking.arrays(unpacking.root());
    let source =
        leaves.iter().map(|&leaf| unpacking.view(leaf)).max_by_key(|view| view.array.count()).expect("there are codes");
    let parts = unpacked_together(source).filter(|&parts| terms.is_multiple_of(parts)).unwrap_or(1);

    // The products are `[batch, group, term, column]`, in the order in which the codes lie.
    let are_columns_apart = source.layout.digits(2).iter().all(|digit| digit.stride > MOST_UNPACKED);
    let order = if are_columns_apart { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
    let sizes = [batch, depth / terms, terms / parts, columns];
    let (shape, places) = (pick(&sizes, &order), inverse(&order));
    let spread = |node: NodeId| {
        let View { array, layout } = formula.view(node);
        let by_groups = layout.split(1, &[sizes[1], terms]).expect("it has such runs").grouped(&[&[0], &[1], &[3]]);
        let own = by_groups.compact().read(*array).broadcast(&shape, &pick(&places, &[0, 1, 3]));
        (node, View::of(own).term())
    };
    let (weight, scale) =
        codes.unscaled().map_or((formula.root(), None), |(weight, scale)| (weight, Some(spread(scale).1)));
    let parameters: Vec<_> = codes.parameters(weight).into_iter().map(spread).collect();
    let row = stored(lhs.term().convert(F32).reshape(&[batch, sizes[1], sizes[2], parts]).transpose(&[3, 0, 1, 2]));
    let product = |part: usize| {
        let sliced = |&leaf: &NodeId| {
            let all = unpacking.view(leaf).term().reshape(&[batch, sizes[1], sizes[2], parts, columns]);
            let parts_last = all.transpose(&[0, 1, 2, 4, 3]).transpose(&[&order[..], &[4]].concat());
            (leaf, View::of(parts_last).term().slice_along(4, part..part + 1, 1).reshape(&shape))
        };
        let value = unpacking.build(builder, unpacking.root(), &leaves.iter().map(sliced).collect::<Vec<_>>());
        let own = row.slice_along(0, part..part + 1, 1).reshape(&sizes[..3]).broadcast(&shape, &places[..3]);
        formula.build(builder, weight, &[&[(codes.value, value)], &parameters[..]].concat()).convert(F32) * own
    };
    let sum = (0..parts).map(product).reduce(|a, b| a + b).expect("there is a part");
    scale
        .map_or(sum, |scale| sum * scale.convert(F32))
        .reduce(BinaryOp::Add, &places[1..3])
        .reshape(&[batch, 1, columns])
}
