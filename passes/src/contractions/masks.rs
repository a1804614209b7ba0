//! Which tiles of attention's scores a mask leaves visible.
//!
//! A comparison of positions is decided from the least and the greatest of each side in the tile, so a causal mask or a
//! sliding window costs as much as its rows and columns. Any other mask is looked at element by element.

use hlolift_frontend::ElementType::{Pred, S64};
use hlolift_frontend::{BinaryOp, Comparison, Dims, Op, Term, UnaryOp};

use crate::formula::{Formula, NodeId};
use crate::grid::Grid;
use crate::view::Layout;

/// A score that is replaced by a constant up to this counts as masked.
const HIGHEST_FILL: f64 = -1e3;
/// And so does one to which up to this is added.
const HIGHEST_BIAS: f64 = -1e30;
/// What rounding may leave of a negative bound.
const ROUNDED: f64 = 0.99;

#[derive(Clone, Copy)]
enum Visible {
    When(NodeId, bool),
    /// When the bias is above [`HIGHEST_BIAS`].
    Unbiased(NodeId),
}

pub struct Mask {
    /// A score is hidden unless all hold.
    conditions: Vec<Visible>,
    /// No hidden score is greater.
    pub ceiling: f64,
}

impl Mask {
    /// That of the scores at `node`, which are computed from the product at `dot`.
    pub fn find(formula: &Formula, node: NodeId, dot: NodeId) -> Option<Self> {
        let (op, operands) = formula.parts(node)?;
        let has_dot = |i: NodeId| formula.under(i).contains(&dot);
        let (inner, number) = (|i| Self::find(formula, i, dot), |i: NodeId| formula.view(i).number());
        let scaled = |i, factor: f64| {
            let mask = inner(i).filter(|_| factor > 0.0 && factor.is_finite())?;
            Some(Self { ceiling: mask.ceiling * factor * ROUNDED, ..mask })
        };
        // The condition and the constant, if a node selects a low one.
        let filled = |i: NodeId, highest: f64| {
            let (Op::Select, &[condition, a, b]) = formula.parts(i).filter(|(_, x)| !has_dot(x[0]))? else {
                return None;
            };
            let arm = |(fill, kept, holds)| {
                Some((Visible::When(condition, holds), number(fill).filter(|&x| x <= highest)?, kept))
            };
            [(b, a, true), (a, b, false)].into_iter().find_map(arm)
        };
        let (own, ceiling, others) = match (op, operands) {
            (Op::Convert(to), &[x]) if to.is_float() => return scaled(x, 1.0),
            (Op::Binary(BinaryOp::Multiply), &[a, b]) => {
                return [(a, b), (b, a)].into_iter().find_map(|(x, factor)| scaled(x, number(factor)?));
            }
            (Op::Binary(BinaryOp::Divide), &[x, divisor]) => return scaled(x, 1.0 / number(divisor)?),
            (Op::Select, _) => filled(node, HIGHEST_FILL).map(|(own, fill, kept)| (own, fill, inner(kept)))?,
            (Op::Binary(BinaryOp::Add), &[a, b]) if has_dot(a) != has_dot(b) => {
                let (scores, bias) = if has_dot(a) { (a, b) } else { (b, a) };
                let others = scaled(scores, 0.5).filter(|mask| mask.ceiling <= HIGHEST_BIAS / 4.0);
                match filled(bias, HIGHEST_BIAS) {
                    Some((own, fill, _)) => (own, fill / 2.0, others),
                    None if number(bias).is_some() => return others,
                    None => (Visible::Unbiased(bias), HIGHEST_BIAS / 2.0, others),
                }
            }
            _ => return None,
        };
        let mut mask = others.unwrap_or(Self { conditions: Vec::new(), ceiling });
        mask.conditions.push(own);
        mask.ceiling = mask.ceiling.max(ceiling);
        Some(mask)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.conditions.iter().map(|&(Visible::When(node, _) | Visible::Unbiased(node))| node)
    }

    /// For each tile of the grid, whether any of it may be visible. It has size 1 where the mask does not vary.
    /// `layouts` has each node's over the grid's axes.
    pub fn visible_tiles<'b>(&self, formula: &Formula<'b>, layouts: &[Layout], grid: &Grid) -> Term<'b> {
        let leaves: Vec<NodeId> = self.nodes().flat_map(|node| formula.arrays(node)).collect();
        let count = |(d, count)| if leaves.iter().any(|&i| layouts[i].varies(d)) { count } else { 1 };
        let tiles = Tiles { formula, layouts, grid, shape: grid.counts().into_iter().enumerate().map(count).collect() };
        let visible = |condition: &Visible| match *condition {
            Visible::When(node, holds) => tiles.may_be(node, holds),
            Visible::Unbiased(bias) => tiles.reduced(bias, BinaryOp::Or, |bias| !bias.le(HIGHEST_BIAS)),
        };
        self.conditions.iter().map(visible).reduce(|a, b| a & b).expect("there is a condition")
    }
}

struct Tiles<'t, 'b> {
    formula: &'t Formula<'b>,
    layouts: &'t [Layout],
    grid: &'t Grid,
    /// Of each answer.
    shape: Dims,
}

impl<'b> Tiles<'_, 'b> {
    /// Combines a function of a node over each tile.
    fn reduced(&self, node: NodeId, op: BinaryOp, of: impl Fn(Term<'b>) -> Term<'b>) -> Term<'b> {
        let (array, rank) = (self.formula.view(node).array, self.shape.len());
        let mut x = of(self.layouts[node].compact().read(array));
        // A node that is computed from broadcasts repeats itself too.
        for d in (0..rank).filter(|&d| self.shape[d] < self.grid.counts()[d]) {
            x = x.slice_along(d, 0..1, 1);
        }
        let within: Dims = (0..rank).map(|d| 2 * d + 1).collect();
        self.grid.tiles(x).reduce(op, &within).broadcast(&self.shape, &(0..rank).collect::<Dims>())
    }

    /// The least and the greatest value of an integer node, in s64.
    fn bounds(&self, node: NodeId) -> [Term<'b>; 2] {
        let element = self.formula.view(node).array.element();
        let [low, high] = match self.formula.parts(node).filter(|_| element.bits() <= 32) {
            Some((Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)), &[a, b])) => {
                let (a, b) = (self.bounds(a), self.bounds(b));
                if op == BinaryOp::Add { [a[0] + b[0], a[1] + b[1]] } else { [a[0] - b[1], a[1] - b[0]] }
            }
            _ => return [BinaryOp::Minimum, BinaryOp::Maximum].map(|op| self.reduced(node, op, |x| x).convert(S64)),
        };
        // A sum that wraps may be anything.
        let least = if element.is_signed() { -1i64 << (element.bits() - 1) } else { 0 };
        let greatest = least + (1 << element.bits()) - 1;
        let fits = low.ge(least) & high.le(greatest);
        [fits.select(low, least), fits.select(high, greatest)]
    }

    /// Whether a condition may have this outcome somewhere in each tile.
    fn may_be(&self, node: NodeId, outcome: bool) -> Term<'b> {
        let fits_s64 = |i: NodeId| {
            let element = self.formula.view(i).array.element();
            element.is_signed() || element.is_unsigned() && element.bits() < 64
        };
        match self.formula.parts(node) {
            Some((Op::Unary(UnaryOp::Not), &[x])) => self.may_be(x, !outcome),
            Some((Op::Binary(op @ (BinaryOp::And | BinaryOp::Or)), &[a, b])) => {
                let [a, b] = [a, b].map(|x| self.may_be(x, outcome));
                if (op == BinaryOp::And) == outcome { a & b } else { a | b }
            }
            Some((Op::Convert(Pred), &[x])) if self.formula.view(x).array.element() == Pred => self.may_be(x, outcome),
            Some((Op::Compare(comparison), &[a, b])) if fits_s64(a) => {
                let ([a_low, a_high], [b_low, b_high]) = (self.bounds(a), self.bounds(b));
                match (comparison, outcome) {
                    (Comparison::Lt, true) | (Comparison::Ge, false) => a_low.lt(b_high),
                    (Comparison::Le, true) | (Comparison::Gt, false) => a_low.le(b_high),
                    (Comparison::Gt, true) | (Comparison::Le, false) => a_high.gt(b_low),
                    (Comparison::Ge, true) | (Comparison::Lt, false) => a_high.ge(b_low),
                    (Comparison::Eq, true) | (Comparison::Ne, false) => a_low.le(b_high) & a_high.ge(b_low),
                    (Comparison::Ne, true) | (Comparison::Eq, false) => a_low.lt(b_high) | a_high.gt(b_low),
                }
            }
            _ => self.reduced(node, BinaryOp::Or, |x| if outcome { x } else { !x }),
        }
    }
}
