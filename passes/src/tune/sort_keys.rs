//! Finds the keys in a comparator: what it computes of each side, and then compares.

use hlolift_frontend::ElementType::{self, Pred, S32};
use hlolift_frontend::{BinaryOp, Body, Builder, Comparison, Function, Op, Term, Terms, Value};

use crate::pointwise::applies_to_arrays;

/// One sort for each key costs less than merging, up to about this many.
const MOST_KEYS: usize = 8;

/// A comparison of the same formula of both sides.
struct Compared {
    formula: Body,
    /// Of the left side with the right.
    comparison: Comparison,
}

/// The keys of some arrays' elements.
#[derive(Clone, Copy)]
pub struct Key<'b> {
    pub values: Term<'b>,
    /// Whether the largest comes first.
    pub falls: bool,
}

/// The keys of a lexicographic order, the most significant first.
pub fn keys<'b>(comparator: &Function, rows: &[Term<'b>]) -> Option<Vec<Key<'b>>> {
    let key = |key: &Compared| Key { values: key.formula.map(rows)[0], falls: key.comparison == Comparison::Gt };
    Some(ordering(comparator, comparator.results()[0], MOST_KEYS)?.iter().map(key).collect())
}

/// Reads `a < b`, or `a < b || a == b && ...`.
fn ordering(comparator: &Function, value: Value, most: usize) -> Option<Vec<Compared>> {
    let strict =
        |value| compared(comparator, value).filter(|c| matches!(c.comparison, Comparison::Lt | Comparison::Gt));
    let both_ways = |value, op| match comparator.producer(value) {
        Some(i) if i.op == Op::Binary(op) && most > 1 => {
            vec![[i.operands[0], i.operands[1]], [i.operands[1], i.operands[0]]]
        }
        _ => Vec::new(),
    };
    if let Some(only) = strict(value) {
        return Some(vec![only]);
    }
    both_ways(value, BinaryOp::Or).into_iter().find_map(|[precedes, otherwise]| {
        let first = strict(precedes)?;
        let is_tie = |tie| {
            compared(comparator, tie).is_some_and(|c| c.comparison == Comparison::Eq && c.formula == first.formula)
        };
        let [_, rest] = both_ways(otherwise, BinaryOp::And).into_iter().find(|&[tie, _]| is_tie(tie))?;
        Some([first].into_iter().chain(ordering(comparator, rest, most - 1)?).collect())
    })
}

fn compared(comparator: &Function, value: Value) -> Option<Compared> {
    let instruction = comparator.producer(value)?;
    let Op::Compare(comparison) = instruction.op else { return None };
    let is_swapped = side(comparator, instruction.operands[0], false).is_none();
    let formula = side(comparator, instruction.operands[0], is_swapped)?;
    let is_key = formula == side(comparator, instruction.operands[1], !is_swapped)?
        && formula.ty(formula.results()[0]).element.is_core();
    is_key.then(|| Compared { formula, comparison: if is_swapped { comparison.swapped() } else { comparison } })
}

/// One side of a comparison as a function of its own, of the left or the right parameters alone.
fn side(comparator: &Function, value: Value, right: bool) -> Option<Body> {
    // Depth first, so that the same formula gives the same function however the two sides were interleaved.
    fn copy<'b>(
        from: &Function,
        value: Value,
        to: &'b Builder,
        new: &mut [Option<Term<'b>>],
        depth: usize,
    ) -> Option<Term<'b>> {
        if new[value.index()].is_none() {
            let instruction = from.producer(value).filter(|i| depth < 64 && applies_to_arrays(from, i))?;
            let operands: Terms =
                instruction.operands.iter().map(|&v| copy(from, v, to, new, depth + 1)).collect::<Option<_>>()?;
            new[value.index()] = Some(to.apply(instruction.op.clone(), &operands));
        }
        new[value.index()]
    }
    let (builder, mut new) = (Builder::new("key"), vec![None; comparator.value_count()]);
    for &parameter in comparator.parameters().iter().skip(right.into()).step_by(2) {
        new[parameter.index()] = Some(builder.parameter(comparator.ty(parameter).clone()));
    }
    Some(builder.finish(&[copy(comparator, value, &builder, &mut new, 0)?]))
}

impl<'b> Key<'b> {
    /// An s32 or s64 that rises in the comparator's order.
    pub fn rising(self) -> Term<'b> {
        let x = self.values;
        // The zeros are equal. A NaN is in no order, so it may go anywhere.
        Self { values: if x.element().is_float() { x.equals(0.0).select(x.like(0.0), x) } else { x }, ..self }.encoded()
    }

    /// An s32 or s64 that rises in the total order, or against it.
    pub fn encoded(self) -> Term<'b> {
        let (x, bits) = (self.values.total_order_key(), self.values.element().bits());
        let signed = match x.element() {
            element if element == Pred || bits < 32 => x.convert(S32),
            element if element.is_signed() => x,
            _ => (x ^ (1i64 << (bits - 1))).bitcast(ElementType::integer(true, bits)),
        };
        if self.falls { !signed } else { signed }
    }
}

/// Undoes [`Key::encoded`].
pub fn decoded(code: Term<'_>, element: ElementType, falls: bool) -> Term<'_> {
    let (signed, bits) = (if falls { !code } else { code }, element.bits());
    match element {
        _ if element.is_float() => {
            signed.convert(ElementType::integer(true, bits)).bitcast(element).total_order_key().bitcast(element)
        }
        _ if element == Pred || bits < 32 || element.is_signed() => signed.convert(element),
        _ => signed.bitcast(element) ^ (1i64 << (bits - 1)),
    }
}
