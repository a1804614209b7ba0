//! `quantised-matmul` keeps quantised weights packed, and has the matmul's kernel decode them.
//!
//! `dot(x, reshape(convert(q) * broadcast(s)))` becomes `matmul(x, pack(q), pack(s))`, and so does the sum over groups of
//! `convert(dot(x, q)) * s * t` for integers `x`. It runs before constant folding, which would decode every weight.

use std::sync::Arc;

use hlolift_frontend::ElementType::{self, F32, S8, S16, S32, U8};
use hlolift_frontend::{
    BinaryOp, Body, Code, Dims, DotDims, DotSide, Fields, Format, Matmul, Op, Quantised, Term, Terms, other_dims, pick,
};

use super::codes::{Codes, Range};
use super::constants::{is_constant, value_of};
use super::one_row;
use super::packing::{Encoding, PackedWeights, Packing, stored};
use crate::dce::dce;
use crate::formula::{Formula, NodeId};
use crate::loops::{sink_constants, unchanged};
use crate::machine::{DotBytes, Machine, PANEL_SCRATCH};
use crate::retype::has_element;
use crate::rewrite::{Usage, for_each_function, map_functions, one, rebuild};
use crate::shapes::{cut, divisor_up_to, gcd, rounded_up};
use crate::view::{Layout, View};

/// Fewer weights, or fewer columns, are as well decoded into memory.
const FEWEST_WEIGHTS: usize = 1024;
const FEWEST_COLUMNS: usize = 8;
/// A longer group is cut into several where it can be, so that split-K has groups to share out.
const LONGEST_GROUP: usize = 1024;

#[derive(Clone, Copy)]
struct Planner<'p> {
    machine: Machine,
    weights: &'p PackedWeights,
    /// Which of the function's parameters it returns unchanged, as a loop's body does.
    fixed: &'p [bool],
}

/// A dot as `[batch, rows, depth]` times `[batch, depth, columns]`.
struct Product<'b> {
    lhs: View<'b>,
    codes: Codes<'b>,
    /// The type of the dot, and of what replaces it.
    summed_as: ElementType,
    element: ElementType,
    /// The terms in a group, if the program sums each apart.
    terms: Option<usize>,
    /// What those sums are multiplied by: `[batch, rows, groups]` and `[batch, groups, columns]`.
    row_scale: Option<Term<'b>>,
    column_scale: Option<Term<'b>>,
}

pub fn plan_quantised(root: &Body, machine: Machine, weights: &PackedWeights) -> Body {
    type Rule = for<'b> fn(Planner, &Op, &[Term<'b>]) -> Option<Term<'b>>;
    if !has_element(root, |element| element.is_integer()) {
        return root.clone();
    }
    let apply = |root: &Body, rule: Rule| {
        map_functions(root, |body, usage| {
            let planner = Planner { machine, weights, fixed: &unchanged(body) };
            let has_dot = body.instructions().iter().any(|instruction| matches!(instruction.op, Op::Dot { .. }));
            match usage == Usage::Control && has_dot {
                true => rebuild(body, |_, instruction, x| one(rule(planner, &instruction.op, x)?)),
                false => body.clone(),
            }
        })
    };
    // Weights that a loop is passed must be known for constants inside it.
    let has_bytes = has_element(root, |element| matches!(element, S8 | U8));
    let root = if has_bytes { map_functions(root, |body, _| sink_constants(body)) } else { root.clone() };
    let grouped = apply(&root, |planner, op, x| planner.sum_of_groups(op, x));
    let grouped = if grouped.address() == root.address() { grouped } else { dce(&grouped) };
    let planned = apply(&grouped, |planner, op, x| planner.dot(op, x));
    if has_bytes {
        for_each_function(&dce(&planned), |body, _| weights.pack_tables(body));
    }
    weights.share_with_look_ups(&planned)
}

impl Planner<'_> {
    /// The dot with this side as its weights. `groups` are those of its batch dimensions, by position, that are summed.
    fn product<'b>(
        self,
        x: &[Term<'b>],
        dims: &DotDims,
        element: ElementType,
        side: usize,
        groups: &[usize],
    ) -> Option<Product<'b>> {
        let (sides, other) = ([&dims.lhs, &dims.rhs], 1 - side);
        let mut order: Dims = (0..dims.lhs.contracting.len()).collect();
        order.sort_by_key(|&i| sides[side].contracting[i]);
        let layout = |i: usize| {
            let DotSide { batch, contracting } = sides[i];
            let (kept, free) = (pick(batch, &other_dims(batch.len(), groups)), sides[i].free(x[i].rank()));
            let depth = [pick(batch, groups), pick(contracting, &order)].concat();
            let parts: [&[usize]; 3] = if i == side { [&kept, &depth, &free] } else { [&kept, &free, &depth] };
            Layout::dense(&x[i].shape()).grouped(&parts)
        };
        x.iter().all(|x| x.count() > 0).then_some(())?;
        let (lhs, layout) = (View { array: x[other], layout: layout(other) }, layout(side));
        let (rows, depth, columns) = (lhs.layout.shape()[1], layout.shape()[1], layout.shape()[2]);
        (matches!(element, F32 | S32) && columns >= FEWEST_COLUMNS && depth * columns >= FEWEST_WEIGHTS)
            .then_some(())?;
        let codes = Codes::find(x[side], &layout)?;
        let pays = codes.is_constant || rows <= columns && !is_constant(x[other]);
        let terms = (!groups.is_empty()).then(|| pick(&x[side].shape(), &sides[side].contracting).iter().product());
        pays.then_some(Product { lhs, codes, summed_as: element, element, terms, row_scale: None, column_scale: None })
    }

    fn dot<'b>(self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let Op::Dot { dims, element } = op else { return None };
        [1, 0].into_iter().find_map(|side| {
            // The planner's own integer matmul is as good for whole bytes.
            let product = self.product(x, dims, *element, side, &[]).filter(|p| *element == F32 || p.codes.bits < 8)?;
            let result = self.matmul(product)?;
            let shape = op.result_types(&[&x[0].ty(), &x[1].ty()]).expect("the graph is valid").remove(0).shape;
            Some(if side == 1 { result } else { result.transpose(&[0, 2, 1]) }.reshape(&shape))
        })
    }

    /// `sum(dot * scales...)` along some of the dot's batch dimensions.
    fn sum_of_groups<'b>(self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let Op::Reduce { dimensions, body } = op else { return None };
        let starts_at_zero = x[0].element() == F32 && View::of(x[x.len() - 1]).number() == Some(0.0);
        (starts_at_zero && body.as_reorderable() == Some(BinaryOp::Add) && x[0].count() > 0).then_some(())?;
        let opens = |view: &View| view.layout.is_full() && view.op() == Some(Op::Binary(BinaryOp::Multiply));
        let formula = Formula::new(x[0], Layout::dense(&x[0].shape()), &opens);
        let (mut factors, mut pending) = (Vec::new(), vec![formula.root()]);
        while let Some(node) = pending.pop().filter(|_| factors.len() <= formula.nodes.len()) {
            pending.extend(&formula.nodes[node].operands);
            factors.extend(formula.parts(node).is_none().then(|| formula.view(node)));
        }
        let (whole, scales): (Vec<&View>, Vec<&View>) = factors.into_iter().partition(|view| {
            let sums = match view.array.producer() {
                Some((Op::Convert(_), x)) => View::of(x[0]),
                _ => (*view).clone(),
            };
            view.layout.is_full() && matches!(sums.op(), Some(Op::Dot { .. }))
        });
        let (&[sums], true) = (&whole[..], pending.is_empty()) else { return None };
        let sums = match sums.array.producer()? {
            (Op::Convert(_), x) => View::under(x[0], sums.layout.clone()),
            _ => sums.clone(),
        };
        let (Op::Dot { dims, element }, operands) = sums.array.producer()? else { return None };

        // The dimension of the summed array that each of the dot's is. Those of size 1 have none.
        let (shape, own) = (sums.array.shape(), Layout::dense(&sums.array.shape()));
        let place =
            |d: usize| (0..x[0].rank()).find(|&r| sums.layout.digits(r) == own.digits(d)).filter(|_| shape[d] > 1);
        (0..shape.len()).all(|d| shape[d] == 1 || place(d).is_some()).then_some(())?;
        let is_summed = |d: &usize| place(*d).is_some_and(|r| dimensions.contains(&r));
        let (batch, groups) = (dims.lhs.batch.len(), (0..shape.len()).filter(is_summed).collect::<Dims>());
        (!groups.is_empty() && groups.iter().all(|&d| d < batch)).then_some(())?;
        let places = |dims: &[usize]| dims.iter().filter_map(|&d| place(d)).collect::<Dims>();
        let lhs_end = batch + dims.lhs.free(operands[0].rank()).len();
        let free = [batch..lhs_end, lhs_end..shape.len()].map(|dims| places(&dims.collect::<Dims>()));
        let (kept, summed) = (places(&other_dims(batch, &groups)), places(&groups));

        [1, 0].into_iter().find_map(|side| {
            let (rows, columns) = (&free[1 - side], &free[side]);
            let varies = |scale: &View, dims: &[usize]| dims.iter().any(|&d| scale.layout.varies(d));
            let (by_columns, by_rows): (Vec<&View>, Vec<&View>) =
                scales.iter().partition(|scale| varies(scale, columns));
            by_columns.iter().all(|scale| !varies(scale, rows)).then_some(())?;
            let product = self.product(&operands, &dims, element, side, &groups)?;
            let all = |scales: &[&View<'b>], parts: [&[usize]; 3]| {
                scales.iter().map(|scale| scale.layout.grouped(&parts).read(scale.array)).reduce(|a, b| a * b)
            };
            let (row_scale, column_scale) =
                (all(&by_rows, [&kept, rows, &summed]), all(&by_columns, [&kept, &summed, columns]));
            let result = self.matmul(Product { element: F32, row_scale, column_scale, ..product })?;
            let order: Dims = [&kept[..], rows, columns].concat().into();
            let mut sorted: Dims = (0..order.len()).collect();
            sorted.sort_by_key(|&i| order[i]);
            let result = result.reshape(&pick(&x[0].shape(), &order)).transpose(&sorted);
            Some(result.reshape(&pick(&x[0].shape(), &other_dims(x[0].rank(), dimensions))))
        })
    }

    /// How many terms one instruction takes, for a dot in s32. With 1 it is computed in f32, where that is exact.
    fn k_group(self, product: &Product, terms: usize) -> Option<usize> {
        let Product { lhs, codes, .. } = product;
        let range = Range::of(lhs.array)?;
        let is_code = codes.formula.unconverted(codes.formula.root()) <= codes.value
            && codes.parameters(codes.formula.root()).is_empty()
            && !matches!(codes.code, Code::Book(_));
        // Where there are pairs, there is a way to multiply bytes that are small.
        let takes_bytes = self.machine.dot_bytes().is_some() || self.machine.dot_pairs() && codes.bits <= 4;
        match self.machine.dot_pairs() {
            _ if !is_code => None,
            _ if range.fits(true, 8) && takes_bytes => Some(4),
            true => Some(2),
            false => (product.element == F32 && terms << (8 + codes.bits) <= 1 << f32::MANTISSA_DIGITS).then_some(1),
        }
    }

    /// The product as `[batch, rows, columns]`.
    fn matmul<'b>(self, product: Product<'b>) -> Option<Term<'b>> {
        let Product { lhs, codes, element, .. } = &product;
        let (formula, &[batch, rows, depth]) = (&codes.formula, &lhs.layout.shape()[..]) else {
            unreachable!("it is grouped")
        };
        let (columns, root) = (codes.bytes.shape()[2], formula.root());
        let runs = codes.parameters(root).into_iter().map(|i| formula.view(i).layout.run(1));
        let run = runs.fold(depth, |all, run| gcd(all as i64, run as i64) as usize);
        let shared = product.terms.unwrap_or(run);
        (run.is_multiple_of(shared) && shared > 1).then_some(())?;
        // Packing an argument takes a pass over it, which one row does not pay for, unless a loop has it done once.
        let is_fixed = |&leaf: &NodeId| {
            let array = formula.view(leaf).array;
            array.producer().is_none() && self.fixed.get(array.value.index()) == Some(&true)
        };
        if rows == 1 && !codes.is_constant && !formula.arrays(root).iter().any(is_fixed) {
            return (product.terms.is_none() && *element == F32).then(|| one_row::as_reduction(lhs, codes, shared));
        }
        let k_group = if product.summed_as == S32 { self.k_group(&product, shared)? } else { 1 };
        let fields = Fields { bits: codes.bits, k_group };
        let shorter = divisor_up_to(shared, LONGEST_GROUP);
        let terms = if k_group == 1 && shorter.is_multiple_of(fields.per_word().max(8)) { shorter } else { shared };
        let (groups, tile) = (depth / terms, self.machine.quantised_tile(k_group, rows, columns));

        // All are `[batch, group, ...]` until the groups are shared out.
        let packing = Packing { batch: 1, nr: tile.nr, encoding: None };
        let repeated = |x: Term<'b>, d: usize| {
            let (mut spread, mut shape) = (x.shape(), x.shape());
            spread.insert(d + 1, shared / terms);
            shape[d] = groups;
            if shared == terms { x } else { x.broadcast(&spread, &other_dims(spread.len(), &[d + 1])).reshape(&shape) }
        };
        let by_columns = |x: Term<'b>| repeated(self.weights.pack(x, packing), 2);
        let parameter = |i: NodeId| {
            let View { array, layout } = formula.view(i);
            let array =
                is_constant(*array).then(|| value_of(*array)).flatten().map_or(*array, |x| array.builder.constant(x));
            by_columns(
                layout
                    .split(1, &[depth / shared, shared])
                    .expect("it has such runs")
                    .grouped(&[&[0], &[1], &[3]])
                    .read(array),
            )
        };
        let unscaled = codes.unscaled().filter(|_| product.column_scale.is_none());
        let weight = unscaled.map_or(root, |(weight, _)| weight);
        let column_scale = product.column_scale.map(by_columns).or(unscaled.map(|(_, scale)| parameter(scale)));
        let row_scale = product.row_scale.map(|x| repeated(stored(x), 2));

        let left = lhs.term().reshape(&[batch, rows, groups, terms]);
        let has_signed_bytes = (k_group, codes.bits, self.machine.dot_bytes()) == (4, 8, Some(DotBytes::Signed));
        let lowest = if k_group > 1 && codes.code == Code::Signed { -1i64 << (codes.bits - 1) } else { 0 };
        let least = lowest + if has_signed_bytes { 128 } else { 0 };
        let encoding = Encoding { fields, offset: codes.offset.wrapping_sub(least as u8), least: codes.least };
        let words = codes.bytes.reshape(&[batch, groups, terms, columns]);
        let mut operands =
            Terms::from_elem(self.weights.pack(words, Packing { encoding: Some(encoding), ..packing }), 2);
        if k_group == 1 {
            operands[0] = stored(left.convert(F32));
            operands.extend(codes.parameters(weight).into_iter().map(parameter));
        } else {
            let narrow = stored(rounded_up(left.convert(if k_group == 4 { S8 } else { S16 }), 3, k_group));
            operands[0] = cut(narrow, 3, terms.div_ceil(k_group));
            operands.push(narrow.convert(S32).reduce(BinaryOp::Add, &[3]) * least);
        }
        operands.extend(row_scale.into_iter().chain(column_scale));

        // With many rows the kernel decodes each panel once, into scratch that bounds its depth.
        let fits =
            |parts: &usize| groups.is_multiple_of(*parts) && depth / parts * tile.nr * F32.bytes() <= PANEL_SCRATCH;
        let is_staged = k_group == 1 && row_scale.is_none() && self.machine.decodes_panels(tile, rows);
        let parts = (1..=groups.min(64)).find(fits).filter(|_| is_staged).unwrap_or(1);
        let shared_out =
            |x: Term<'b>| cut(x, 2, parts).transpose(&[0, 2, 1].into_iter().chain(3..=x.rank()).collect::<Dims>());
        let operands: Terms = operands.into_iter().map(shared_out).collect();
        let decoding = (k_group == 1).then(|| codes.decoding(weight));
        let (has_row_scale, has_column_scale) = (row_scale.is_some(), column_scale.is_some());
        let rhs = Format::Quantised(Quantised {
            columns,
            fields,
            decoding,
            has_signed_bytes,
            has_row_scale,
            has_column_scale,
        });
        let side = DotSide { batch: (0..2).collect(), contracting: (3..operands[0].rank()).collect() };
        let matmul = Matmul { lhs: side, rhs, element: *element, tile, split_k: parts };
        let result = left.builder.apply(Op::Matmul(Arc::new(matmul)), &operands);
        Some(if parts == 1 { result.reshape(&[batch, rows, columns]) } else { result.reduce(BinaryOp::Add, &[1]) })
    }
}
