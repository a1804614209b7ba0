//! Finds attention: `dot(softmax(f(dot(q, k))), v)` for any elementwise `f`, in any shapes.
//!
//! Heads, batches and queries are first one dimension, which is then cut into axes so that each array has a stride for each.

use hlolift_frontend::{BinaryOp, Dims, DotDims, ElementType, Op, Term, UnaryOp, other_dims, pick};

use crate::formula::{Formula, NodeId};
use crate::view::{Layout, View};

/// Each node's layout over the axes, the keys and, for a factor, the features.
pub struct Indexed<'b> {
    pub formula: Formula<'b>,
    pub layouts: Vec<Layout>,
}

pub struct Attention<'b> {
    pub axes: Dims,
    pub keys: usize,
    /// The probabilities, with the nodes of the softmax's result, of its operand, and of the product of queries and keys.
    pub weights: Indexed<'b>,
    pub softmax: NodeId,
    pub scores: NodeId,
    pub dot: NodeId,
    /// The queries, the keys and the values.
    pub factors: [Indexed<'b>; 3],
}

/// Whether `reduced` is this reduction of `rows` along the keys, from a constant that is at most `initial`.
fn is_reduction(reduced: &View, rows: &View, op: BinaryOp, initial: f64) -> bool {
    let operand = || {
        let (Op::Reduce { dimensions, body }, x) = reduced.array.producer()? else { return None };
        let start =
            View::of(x[1]).number().filter(|_| body.as_reorderable() == Some(op) && !reduced.layout.varies(1))?;
        (if op == BinaryOp::Add { start == initial } else { start <= initial }).then_some(())?;
        let strides = pick(&x[0].ty().strides(), &other_dims(x[0].rank(), &dimensions));
        let kept = reduced.layout.grouped(&[&[0]]).through(&reduced.array.shape(), &strides)?;
        Some(View::under(x[0], kept.joined(&Layout::dense(&x[0].shape()).grouped(&[&dimensions]))))
    };
    operand().as_ref() == Some(rows)
}

/// Converting and scaling keys or values is left to each tile, so that a cache is read only where it is visible.
fn factor(term: Term<'_>, layout: Layout) -> Formula<'_> {
    Formula::new(term, layout, &|view| match view.array.producer() {
        Some((Op::Convert(to), x)) => to.bytes() > x[0].element().bytes(),
        Some((Op::Binary(BinaryOp::Multiply), x)) => x.iter().any(|&x| !View::of(x).layout.is_full()),
        _ => false,
    })
}

impl<'b> Attention<'b> {
    /// `side` is the operand of the last dot that may be the softmax.
    pub fn find(x: &[Term<'b>], dims: &DotDims, element: ElementType, side: usize) -> Option<Self> {
        let ([own, other], shape) =
            (if side == 0 { [&dims.lhs, &dims.rhs] } else { [&dims.rhs, &dims.lhs] }, x[side].shape());
        let free = own.free(shape.len());
        let layout = Layout::dense(&shape).grouped(&[&[&own.batch[..], &free].concat(), &own.contracting]);
        let (outer, keys) = (layout.shape()[0], layout.shape()[1]);
        // What the rows alone or the keys alone decide is computed once, outside.
        let is_whole = |view: &View| view.layout.is_full() || view.layout.varies(0) && view.layout.varies(1);
        let formula =
            Formula::new(x[side], layout, &|view| is_whole(view) && !matches!(view.op(), Some(Op::Gather { .. })));

        let softmax = formula.unconverted(formula.root());
        let (Op::Binary(BinaryOp::Divide), &[exponentials, sums]) = formula.parts(softmax)? else { return None };
        let (Op::Unary(UnaryOp::Exp), &[shifted]) = formula.parts(exponentials)? else { return None };
        let (Op::Binary(BinaryOp::Subtract), &[scores, largest]) = formula.parts(shifted)? else { return None };
        let lowest = if element == ElementType::F32 { f32::MIN.into() } else { f64::MIN };
        let is_softmax = is_reduction(formula.view(sums), formula.view(exponentials), BinaryOp::Add, 0.0)
            && is_reduction(formula.view(largest), formula.view(scores), BinaryOp::Maximum, lowest);
        (is_softmax && formula.view(softmax).array.element() == element && element.is_core()).then_some(())?;

        let is_dot =
            |&i: &NodeId| formula.view(i).layout.is_full() && matches!(formula.view(i).op(), Some(Op::Dot { .. }));
        let dot = formula.arrays(scores).into_iter().find(is_dot)?;
        let product = formula.view(dot);
        let (Op::Dot { dims: inner, element: summed_as }, operands) = product.array.producer()? else { return None };
        let operand = |i: usize| {
            let sides = [&inner.lhs, &inner.rhs];
            let along = |dims: &[usize]| pick(&operands[i].ty().strides(), dims);
            let free = [0, 1].map(|j| sides[j].free(operands[j].rank()));
            let free = [0, 1].map(|j| if j == i { along(&free[j]) } else { Dims::from_elem(0, free[j].len()) });
            let layout = product
                .layout
                .through(&product.array.shape(), &[&along(&sides[i].batch)[..], &free[0], &free[1]].concat())?;
            Some((operands[i], layout.joined(&Layout::dense(&operands[i].shape()).grouped(&[&sides[i].contracting]))))
        };
        (summed_as == element && operands[0].count() > 0).then_some(())?;
        let (a, b) = (operand(0)?, operand(1)?);
        let (queries, keyed) = if a.1.varies(1) { (b, a) } else { (a, b) };
        (!queries.1.varies(1)).then_some(())?;
        let (values, rows) = (x[1 - side], pick(&shape, &free).iter().product());
        let own_dims = Layout::dense(&values.shape()).joined(&Layout::strided(&[rows], &[0]));
        let with_rows = [&other.batch[..], &[values.rank()]].concat();
        let valued = (values, own_dims.grouped(&[&with_rows, &other.contracting, &other.free(values.rank())]));
        let [queries, keyed, valued] = [queries, keyed, valued].map(|(term, layout)| factor(term, layout));

        // Where any layout starts a digit, an axis starts.
        let formulas = [formula, queries, keyed, valued];
        let starts = |layout: &Layout| {
            let sizes = layout.digits(0).iter().rev().map(|digit| digit.size);
            sizes.scan(1, |inner, size| Some(std::mem::replace(inner, *inner * size))).collect::<Dims>()
        };
        let mut cuts: Dims =
            formulas.iter().flat_map(|f| &f.nodes).flat_map(|node| starts(&node.view.layout)).collect();
        cuts.push(outer);
        cuts.sort_unstable();
        cuts.dedup();
        let axes: Dims = cuts
            .windows(2)
            .rev()
            .map(|pair| pair[1].is_multiple_of(pair[0]).then(|| pair[1] / pair[0]))
            .collect::<Option<_>>()?;
        let [weights, queries, keyed, valued] = formulas.map(|formula| {
            let layouts = formula.nodes.iter().map(|node| node.view.layout.split(0, &axes)).collect::<Option<_>>()?;
            Some(Indexed { formula, layouts })
        });
        Some(Self { keys, weights: weights?, softmax, scores, dot, factors: [queries?, keyed?, valued?], axes })
    }
}
