//! What an operand computes, if it is quantised: one array of small integers, and a function of each and of parameters
//! that a group of them shares.
//!
//! All that depends on the code alone is evaluated for each code that there can be. So sign extensions, masks, offsets,
//! narrow floats and look-ups in a code book need no patterns of their own.

use hlolift_frontend::ElementType::{self, F32, S8, S32, U8};
use hlolift_frontend::{ArrayType, BinaryOp, Builder, Code, Decoding, Literal, Op, Term};

use super::constants::{is_constant, value_of, weights_under};
use crate::evaluate::evaluate;
use crate::formula::{Formula, NodeId, looked_up};
use crate::view::{Layout, View};

/// The most entries of a code book, which then fits two registers.
const LARGEST_BOOK: i64 = 16;
/// A decoding of up to this many operations is faster than a code book.
const SHORT_DECODING: usize = 3;
/// How far down a range is worked out.
const MOST_DEPTH: usize = 8;

/// The least and the greatest value.
#[derive(Clone, Copy)]
pub struct Range {
    pub low: i64,
    pub high: i64,
}

impl Range {
    fn of_all(values: impl IntoIterator<Item = i64>) -> Option<Self> {
        values.into_iter().map(|value| Self { low: value, high: value }).reduce(Self::hull)
    }

    /// That of a constant of s8 or u8.
    pub fn of_bytes(literal: &Literal) -> Self {
        let flip = if literal.ty().element == S8 { 0x80 } else { 0 };
        let extremes = |(low, high): (u8, u8), byte: &u8| (low.min(byte ^ flip), high.max(byte ^ flip));
        let (low, high) = literal.scan(|bytes| bytes.iter().fold((u8::MAX, 0), extremes));
        Self { low: i64::from(low) - i64::from(flip), high: i64::from(high) - i64::from(flip) }
    }

    fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn count(self) -> i64 {
        self.high - self.low + 1
    }

    pub fn fits(self, signed: bool, bits: usize) -> bool {
        let low = if signed { -1 << (bits - 1) } else { 0 };
        low <= self.low && self.high < low + (1 << bits)
    }

    /// The fewest bits of a code that is the number itself, and whether that has a sign.
    fn width(self) -> Option<(usize, bool)> {
        [2, 4, 8]
            .into_iter()
            .flat_map(|bits| [(bits, true), (bits, false)])
            .find(|&(bits, signed)| self.fits(signed, bits))
    }

    fn byte_type(self) -> Option<ElementType> {
        self.width().map(|(_, signed)| if signed { S8 } else { U8 })
    }

    /// That of a term whose values are small integers, in any type.
    pub fn of(term: Term<'_>) -> Option<Self> {
        Self::within(term, MOST_DEPTH)
    }

    fn within(term: Term<'_>, depth: usize) -> Option<Self> {
        let (array, element) = (View::of(term).array, term.element());
        let of_type = matches!(element, S8 | U8).then(|| {
            let low = if element == S8 { -128 } else { 0 };
            Self { low, high: low + 255 }
        });
        let computed = || {
            if let Some(literal) = array.splat_literal() {
                return Self::of_all([integer(literal.float(0)?)?]);
            }
            let ((op, x), depth) = (array.producer()?, depth.checked_sub(1)?);
            let of = |i: usize| Self::within(x[i], depth);
            match op {
                Op::Convert(_) => of(0),
                Op::Concatenate(_) if x.len() <= 16 => (1..x.len()).try_fold(of(0)?, |all, i| Some(all.hull(of(i)?))),
                Op::Binary(BinaryOp::Add) => {
                    of(0).zip(of(1)).map(|(a, b)| Self { low: a.low + b.low, high: a.high + b.high })
                }
                Op::Binary(BinaryOp::Subtract) => {
                    of(0).zip(of(1)).map(|(a, b)| Self { low: a.low - b.high, high: a.high - b.low })
                }
                Op::Binary(BinaryOp::And) => {
                    let masks = [of(0), of(1)].into_iter().flatten().filter(|range| range.low >= 0);
                    masks.map(|range| range.high).min().map(|high| Self { low: 0, high })
                }
                Op::Binary(op @ (BinaryOp::ShiftRightLogical | BinaryOp::ShiftRightArithmetic)) => {
                    let (a, by) = (of(0)?, of(1).filter(|by| by.count() == 1 && (0..8).contains(&by.low))?.low);
                    // An arithmetic shift takes the top bit for a sign, whatever the type.
                    let is_plain = if op == BinaryOp::ShiftRightLogical { a.low >= 0 } else { element != U8 };
                    is_plain.then_some(Self { low: a.low >> by, high: a.high >> by })
                }
                _ => None,
            }
        };
        // Every type that counts here holds these exactly, but for the sign.
        let is_exact = |range: &Self| match element {
            S8 | U8 => range.fits(element == S8, 8),
            _ => range.fits(true, 9) && (range.low >= 0 || !element.is_unsigned()) && element != ElementType::Pred,
        };
        computed().filter(is_exact).or(of_type)
    }
}

/// The same number, which is not -0.
fn integer(value: f64) -> Option<i64> {
    let whole = value as i16;
    (f64::from(whole).to_bits() == value.to_bits()).then_some(whole.into())
}

/// A quantised operand, as `[batch, depth, columns]`.
pub struct Codes<'b> {
    pub formula: Formula<'b>,
    /// Bytes, of which each code is the low bits after `offset` is added. The least of them is `least`.
    pub bytes: Term<'b>,
    pub offset: u8,
    pub least: u8,
    pub bits: usize,
    pub code: Code,
    pub is_constant: bool,
    /// What the codes stand for, if there is a faster way to that than the formula's.
    values: Option<Term<'b>>,
    /// The node that the codes are read from, and the one whose value a code stands for.
    leaf: NodeId,
    pub value: NodeId,
}

impl<'b> Codes<'b> {
    pub fn find(operand: Term<'b>, layout: &Layout) -> Option<Self> {
        // Going down to the stored bytes lets a look-up share them. Stopping at a nibble gives narrow codes more often.
        let deep = Self::cut(operand, layout, 0);
        if deep.as_ref().is_some_and(|codes| codes.bits < 8) {
            return deep;
        }
        let shallow = Self::cut(operand, layout, LARGEST_BOOK);
        shallow.into_iter().chain(deep).min_by_key(|codes| codes.bits)
    }

    /// A value with no more than `few` possibilities is the code, and else the deepest that is a small integer.
    fn cut(operand: Term<'b>, layout: &Layout, few: i64) -> Option<Self> {
        let opens = |view: &View<'b>| {
            let (op, x) = view.array.producer().expect("it is computed");
            if !view.layout.is_full() {
                return matches!(op, Op::Convert(to) if to.bytes() > x[0].element().bytes());
            }
            let leads_on =
                |&x: &Term<'b>| Range::of(x).is_some() && View::under(x, view.layout.clone()).layout.is_full();
            Range::of(view.array).is_none_or(|range| range.count() > few && x.iter().any(leads_on))
        };
        let formula = Formula::new(operand, layout.clone(), &opens);
        let mut whole = formula.arrays(formula.root()).into_iter().filter(|&i| formula.view(i).layout.is_full());
        let leaf = whole.next().filter(|_| whole.next().is_none())?;
        let View { array, layout } = formula.view(leaf).clone();
        let mut domain = Range::of(array)?;
        let is_byte = matches!(array.element(), S8 | U8);
        let mut source = if is_byte { array } else { array.convert(domain.byte_type()?) };
        let whole = weights_under(source);
        let is_constant = is_constant(whole);
        if is_constant {
            let literal = value_of(whole)?;
            domain = Range::of_bytes(&literal);
            source = if whole == source { array.builder.constant(literal) } else { source };
        }
        let (bits, signed) = domain.width()?;
        let plain = Self {
            bytes: layout.read(source),
            offset: 0,
            least: domain.low as u8,
            bits: if is_constant { bits } else { 8 },
            code: if signed { Code::Signed } else { Code::Unsigned },
            is_constant,
            values: None,
            leaf,
            value: leaf,
            formula,
        };
        let codes = plain.advanced(domain);
        let has_look_up =
            |i: NodeId| codes.formula.parts(i).is_some() && looked_up(codes.formula.view(i).array).is_some();
        let before = codes.formula.under(codes.value);
        let is_decodable = !(0..codes.formula.nodes.len()).any(|i| !before.contains(&i) && has_look_up(i));
        (is_decodable && codes.formula.view(codes.value).array.element().is_core()).then_some(codes)
    }

    /// The last node that depends on the code alone, if the rest of the formula reads no other such.
    fn last_of_code_alone(&self) -> Option<NodeId> {
        let formula = &self.formula;
        let is_alone: Vec<bool> = (0..formula.nodes.len()).map(|i| formula.arrays(i) == [self.leaf]).collect();
        let others = (0..formula.nodes.len()).filter(|&i| !is_alone[i]).flat_map(|i| &formula.nodes[i].operands);
        let mut read = others.copied().chain([formula.root()]).filter(|&i| is_alone[i]);
        read.next().filter(|&first| read.all(|other| other == first))
    }

    /// With codes that stand for that node, if it is a small integer too or has a short code book.
    fn advanced(self, domain: Range) -> Self {
        let Some(value) = self.last_of_code_alone().filter(|&value| value != self.leaf) else { return self };
        let (formula, leaf) = (&self.formula, self.formula.view(self.leaf));
        let each = Builder::function("", &[], |builder, _| {
            let all = builder.iota(S32, &[domain.count() as usize], 0) + domain.low;
            let all = if leaf.array.element().is_core() { all } else { all.convert(F32) }.convert(leaf.array.element());
            vec![formula.build(builder, value, &[(self.leaf, all)])]
        });
        let Some(table) = evaluate(&each, &[]).ok().and_then(|mut results| results.pop()) else { return self };
        let integers: Option<Vec<i64>> = (0..table.ty().count()).map(|i| integer(table.float(i)?)).collect();
        let range = integers.iter().find_map(|all| Range::of_all(all.iter().copied()));
        if let (Some(integers), Some(range), Some((own_bits, signed))) = (integers, range, range.and_then(Range::width))
            && own_bits <= self.bits
            && table.ty().element.is_core()
        {
            let (code, offset) = (if signed { Code::Signed } else { Code::Unsigned }, integers[0] - domain.low);
            let bits = if self.is_constant { own_bits } else { 8 };
            let is_low_bits = |bits: usize| {
                (domain.low..).zip(&integers).all(|(byte, value)| (byte + offset - value) % (1 << bits) == 0)
            };
            if is_low_bits(bits) && domain.count() <= 1 << bits {
                return Self { offset: offset as u8, bits, code, value, ..self };
            }
            // Shifts of whole lanes are shorter than a program's own way to a narrow integer.
            let (spare, wide) = (32 - own_bits as i64, self.bytes.convert(S32) + offset);
            let values = match (is_low_bits(own_bits), signed) {
                (true, true) => (wide << spare).shift_right_arithmetic(spare),
                (true, false) => wide & ((1 << own_bits) - 1),
                (false, _) => formula.view(value).term(),
            };
            let bytes = if self.is_constant { formula.view(value).term() } else { values }.convert(if signed {
                S8
            } else {
                U8
            });
            if !self.is_constant || is_constant(bytes) {
                return Self { bytes, values: Some(values), least: range.low as u8, bits, code, value, ..self };
            }
        }
        let steps: Vec<NodeId> = formula.under(value).into_iter().filter(|&i| formula.parts(i).is_some()).collect();
        let is_slow = steps.len() > SHORT_DECODING || steps.iter().any(|&i| looked_up(formula.view(i).array).is_some());
        if domain.count() > LARGEST_BOOK || !is_slow || table.ty().element != F32 {
            return self;
        }
        let bits = if self.is_constant { self.bits.min(4) } else { 8 };
        let book = Code::Book(table.reinterpreted(ArrayType::new(F32, &[table.ty().count()])));
        Self { offset: self.least.wrapping_neg(), bits, code: book, value, ..self }
    }

    /// What the codes stand for, as `[batch, depth, columns]`.
    pub fn values(&self) -> Term<'b> {
        let view = self.formula.view(self.value);
        self.values.map_or_else(|| view.term(), |values| values.convert(view.array.element()))
    }

    /// The arrays under a node that are not the codes.
    pub fn parameters(&self, node: NodeId) -> Vec<NodeId> {
        self.formula.arrays(node).into_iter().filter(|&i| i != self.leaf).collect()
    }

    /// The weight before its scale, and that, if the formula ends in a product with one array.
    pub fn unscaled(&self) -> Option<(NodeId, NodeId)> {
        let root = Some(self.formula.root()).filter(|&root| root != self.value)?;
        let (Op::Binary(BinaryOp::Multiply), &[a, b]) = self.formula.parts(root)? else { return None };
        let scale = |factor: NodeId| {
            let inner = self.formula.unconverted(factor);
            let is_float = self.formula.view(inner).array.element().is_float();
            (is_float && self.parameters(factor) == [inner]).then_some(inner)
        };
        [(a, b), (b, a)].into_iter().find_map(|(weight, factor)| Some((weight, scale(factor)?)))
    }

    /// How a code and its [`Self::parameters`] become a node, in f32.
    pub fn decoding(&self, node: NodeId) -> Decoding {
        let (formula, parameters) = (&self.formula, self.parameters(node));
        let element = |&i: &NodeId| formula.view(i).array.element();
        let first = if matches!(self.code, Code::Book(_)) { F32 } else { S32 };
        let types: Vec<ArrayType> =
            [first].into_iter().chain(parameters.iter().map(element)).map(ArrayType::scalar).collect();
        let weight = Builder::function("decode", &types, |builder, x| {
            let value = (self.value, x[0].convert(element(&self.value)));
            let given: Vec<_> =
                [value].into_iter().chain(parameters.iter().copied().zip(x[1..].iter().copied())).collect();
            vec![formula.build(builder, node, &given).convert(F32)]
        });
        Decoding { code: self.code.clone(), weight }
    }
}
