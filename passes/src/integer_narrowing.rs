//! `integer-narrowing` computes in 8 or 16 bits what a program computes in more, where ranges prove the results equal.
//!
//! `convert<u8>((convert<s32>(a) + convert<s32>(b)) >> 1)` on bytes adds and shifts in s16. Wide values that meet in
//! an instruction form a group, which is narrowed whole or not at all: it must come from narrow values and constants
//! alone, and end in comparisons and narrow values alone. So no conversion is added, except to the operands of a
//! dot or a convolution, such as bytes less their zero point, since narrow factors are multiplied several at a time.

use hlolift_frontend::ElementType::{self, S8, S16, S32, U8, U16};
use hlolift_frontend::{BinaryOp, Body, Function, Instruction, Op, Term, Terms, UnaryOp, Value};

use crate::rewrite::{Usage, map_functions, rebuild};

/// A group whose arrays all have fewer elements fills too few vectors to gain.
const LEAST_COUNT: usize = 64;

/// The least and the greatest value.
type Range = (i128, i128);

fn hull(values: impl IntoIterator<Item = i128>) -> Option<Range> {
    values.into_iter().map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn range_of_type(element: ElementType) -> Range {
    let values = 1i128 << if element == ElementType::Pred { 1 } else { element.bits() };
    if element.is_signed() { (-values / 2, values / 2 - 1) } else { (0, values - 1) }
}

fn fits((low, high): Range, element: ElementType) -> bool {
    let (least, greatest) = range_of_type(element);
    least <= low && high <= greatest
}

fn is_wide(element: ElementType) -> bool {
    element.is_integer() && element.bits() >= 32
}

fn is_narrow(element: ElementType) -> bool {
    matches!(element, ElementType::Pred | U8 | S8 | U16 | S16)
}

/// The range of `a op b` without wrapping, for operands of at most 16 bits.
fn binary_range(op: BinaryOp, a: Range, b: Range) -> Option<Range> {
    let corners = |f: fn(i128, i128) -> i128| hull([f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)]);
    let is_shift = b.0 == b.1 && (0..64).contains(&b.0);
    match op {
        BinaryOp::Add => corners(|a, b| a + b),
        BinaryOp::Subtract => corners(|a, b| a - b),
        BinaryOp::Multiply => corners(|a, b| a * b),
        BinaryOp::Minimum => corners(i128::min),
        BinaryOp::Maximum => corners(i128::max),
        BinaryOp::Divide if b.0 > 0 => corners(|a, b| a / b),
        BinaryOp::Remainder if b.0 > 0 => Some((a.0.clamp(1 - b.1, 0), a.1.clamp(0, b.1 - 1))),
        BinaryOp::ShiftLeft if is_shift => corners(|a, b| a << b),
        BinaryOp::ShiftRightArithmetic if is_shift => corners(|a, b| a >> b),
        BinaryOp::ShiftRightLogical if is_shift && a.0 >= 0 => corners(|a, b| a >> b),
        BinaryOp::And if a.0 >= 0 || b.0 >= 0 => Some((0, [a, b].iter().filter(|x| x.0 >= 0).map(|x| x.1).min()?)),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => {
            let (low, high) = hull([a.0, a.1, b.0, b.1])?;
            let bound = (high.max(!low) as u128 + 1).next_power_of_two() as i128;
            Some((if low < 0 { -bound } else { 0 }, bound - 1))
        }
        _ => None,
    }
}

/// The range of a wide result, from those of the wide operands.
fn range(function: &Function, instruction: &Instruction, x: &[Range]) -> Option<Range> {
    match (&instruction.op, x) {
        (Op::Constant(literal), _) if literal.ty().count() <= LEAST_COUNT => {
            hull((0..literal.ty().count()).filter_map(|i| literal.integer(i)))
        }
        (Op::Convert(_), []) => {
            let from = function.ty(instruction.operands[0]).element;
            is_narrow(from).then(|| range_of_type(from))
        }
        (Op::Unary(UnaryOp::Negate), &[(low, high)]) => Some((-high, -low)),
        (Op::Unary(UnaryOp::Not), &[(low, high)]) => Some((!high, !low)),
        (Op::Unary(UnaryOp::Abs), &[(low, high)]) => Some((0, high.max(-low))),
        (Op::Unary(UnaryOp::Sign), &[(low, high)]) => Some((low.signum(), high.signum())),
        (&Op::Binary(op), &[a, b]) => binary_range(op, a, b),
        (Op::Convert(_) | Op::Select | Op::Pad(_) | Op::Concatenate(_), _)
        | (Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_), _) => {
            hull(x.iter().flat_map(|&(low, high)| [low, high]))
        }
        _ => None,
    }
}

/// What is known of a function's wide values, by their indices.
struct Groups {
    /// Of those that have at most 16 bits.
    ranges: Vec<Option<Range>>,
    /// One constant in every element. It is made again for each group that reads it, and belongs to none.
    is_splat: Vec<bool>,
    /// Leads to the value that names the group.
    links: Vec<usize>,
}

impl Groups {
    fn name(&mut self, value: Value) -> usize {
        let mut index = value.index();
        while self.links[index] != index {
            self.links[index] = self.links[self.links[index]];
            index = self.links[index];
        }
        index
    }

    fn of(&mut self, function: &Function, instruction: &Instruction) -> Option<usize> {
        let member = wide_values(function, instruction).find(|value| !self.is_splat[value.index()])?;
        Some(self.name(member))
    }

    fn new(function: &Function) -> Self {
        let count = function.value_count();
        let mut groups = Self { ranges: vec![None; count], is_splat: vec![false; count], links: (0..count).collect() };
        for instruction in function.instructions() {
            if let [result] = instruction.results[..]
                && is_wide(function.ty(result).element)
            {
                let operands = instruction.operands.iter().filter(|&&value| is_wide(function.ty(value).element));
                let operands: Option<Vec<Range>> = operands.map(|value| groups.ranges[value.index()]).collect();
                let is_exact = |&range: &Range| fits(range, function.ty(result).element);
                let range = operands.and_then(|operands| range(function, instruction, &operands)).filter(is_exact);
                groups.ranges[result.index()] = range.filter(|&range| fits(range, S16) || fits(range, U16));
                groups.is_splat[result.index()] = match &instruction.op {
                    Op::Constant(literal) => literal.ty().count() == 1,
                    Op::Broadcast { .. } => groups.is_splat[instruction.operands[0].index()],
                    _ => false,
                };
            }
            let Some(name) = groups.of(function, instruction) else { continue };
            for value in wide_values(function, instruction) {
                if !groups.is_splat[value.index()] {
                    let other = groups.name(value);
                    groups.links[other] = name;
                }
            }
        }
        groups
    }

    /// The new type of each group that has one, by its name.
    fn types(&mut self, function: &Function) -> Vec<Option<ElementType>> {
        let mut hulls: Vec<Option<Range>> = vec![Some((0, 0)); function.value_count()];
        let mut counts = vec![0; function.value_count()];
        for instruction in function.instructions() {
            let Some(name) = self.of(function, instruction) else { continue };
            let may_narrow = match instruction.op {
                Op::Compare(_) => true,
                Op::Convert(to) if is_narrow(to) => true,
                _ => matches!(instruction.results[..], [result] if self.ranges[result.index()].is_some()),
            };
            for value in wide_values(function, instruction) {
                let both = hulls[name].zip(self.ranges[value.index()]).filter(|_| may_narrow);
                hulls[name] = both.and_then(|(a, b)| hull([a.0, a.1, b.0, b.1]));
                counts[name] = function.ty(value).count().max(counts[name]);
            }
        }
        for &result in function.results() {
            hulls[self.name(result)] = None;
        }
        let narrowest = |(hull, count): (Option<Range>, usize)| {
            let hull = hull.filter(|_| count >= LEAST_COUNT)?;
            [U8, S8, S16, U16].into_iter().find(|&element| fits(hull, element))
        };
        hulls.into_iter().zip(counts).map(narrowest).collect()
    }
}

fn wide_values<'f>(function: &'f Function, instruction: &'f Instruction) -> impl Iterator<Item = Value> + 'f {
    let values = instruction.operands.iter().chain(&instruction.results);
    values.copied().filter(|&value| is_wide(function.ty(value).element))
}

/// Passes the factors of each product in s32 through a narrow type, if both fit one.
fn with_narrow_factors(body: &Body) -> Body {
    let is_product = |op: &Op| matches!(op, Op::Dot { element: S32, .. } | Op::Convolution { element: S32, .. });
    if !body.instructions().iter().any(|instruction| is_product(&instruction.op)) {
        return body.clone();
    }
    let ranges = Groups::new(body).ranges;
    let narrowest = |value: Value| {
        let range = match body.producer(value).map(|instruction| &instruction.op) {
            _ if is_narrow(body.ty(value).element) => return Some(body.ty(value).element),
            Some(Op::Constant(literal)) => hull((0..literal.ty().count()).filter_map(|i| literal.integer(i))),
            _ => ranges[value.index()],
        };
        [S8, U8, S16].into_iter().find(|&element| range.is_some_and(|range| fits(range, element)))
    };
    rebuild(body, |builder, instruction, x| {
        is_product(&instruction.op).then_some(())?;
        let types = [narrowest(instruction.operands[0])?, narrowest(instruction.operands[1])?];
        let factors = [0, 1].map(|i| x[i].convert(types[i]).convert(x[i].element()));
        Some(builder.push(instruction.op.clone(), &factors))
    })
}

pub fn narrow_integers(root: &Body) -> Body {
    map_functions(root, |body, usage| {
        if usage != Usage::Control {
            return body.clone();
        }
        let body = &with_narrow_factors(body);
        let mut groups = Groups::new(body);
        let types = groups.types(body);
        if types.iter().all(Option::is_none) {
            return body.clone();
        }
        rebuild(body, |builder, instruction, operands| {
            let element = types[groups.of(body, instruction)?]?;
            let narrowed = |(old, &new): (&Value, &Term<'_>)| match groups.ranges[old.index()] {
                Some((value, _)) if groups.is_splat[old.index()] => {
                    builder.scalar(element, value as f64).splat(&new.shape())
                }
                _ => builder.term(new.value),
            };
            let x: Terms = instruction.operands.iter().zip(operands).map(narrowed).collect();
            let result = match &instruction.op {
                Op::Constant(literal) => builder.constant(literal.clone()).convert(element),
                &Op::Convert(to) => x[0].convert(if is_wide(to) { element } else { to }),
                // The top bit of an unsigned lane is no sign.
                Op::Binary(BinaryOp::ShiftRightArithmetic) if element.is_unsigned() => {
                    x[0].binary(BinaryOp::ShiftRightLogical, x[1])
                }
                Op::Unary(UnaryOp::Abs) if element.is_unsigned() => x[0],
                op => builder.apply(op.clone(), &x),
            };
            Some([result][..].into())
        })
    })
}
