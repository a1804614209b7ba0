//! Values that know their builder, so that a formula reads as a formula: `(x * 0.5).exp() + y`.
//!
//! In elementwise methods a number becomes a constant of the other operand's type, and a scalar is broadcast.
//! Movement that changes nothing builds nothing. All methods panic on a shape fault.

use std::sync::Arc;
use std::{fmt, ops};

use super::{
    ArrayType, BinaryOp, Body, Builder, Comparison, Dims, DotDims, DotSide, ElementType, Literal, Op, PadDim, SliceDim,
    Terms, UnaryOp, Value,
};

#[derive(Clone, Copy)]
pub struct Term<'b> {
    pub builder: &'b Builder,
    pub value: Value,
}

/// What can stand beside a term in an elementwise operation.
pub trait Operand<'b>: Copy {
    fn beside(self, other: Term<'b>) -> Term<'b>;
}

impl<'b> Operand<'b> for Term<'b> {
    fn beside(self, _: Term<'b>) -> Term<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Term<'b>) -> Term<'b> {
        other.builder.scalar(other.element(), self)
    }
}

/// An integer wraps to an integer type, and rounds to a float type.
impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Term<'b>) -> Term<'b> {
        match other.element() {
            element if element.is_float() => (self as f64).beside(other),
            element => other.builder.scalar_bits(element, self as u64),
        }
    }
}

macro_rules! shorthands {
    ($general:ident $kind:ident: $($method:ident $variant:ident),*) => {
        $(#[track_caller] pub fn $method(self, other: impl Operand<'b>) -> Self { self.$general($kind::$variant, other) })*
    };
    (unary: $($method:ident $variant:ident),*) => {
        $(#[track_caller] pub fn $method(self) -> Self { self.unary(UnaryOp::$variant) })*
    };
}

impl<'b> Term<'b> {
    pub fn ty(self) -> ArrayType {
        self.builder.view().ty(self.value).clone()
    }

    pub fn element(self) -> ElementType {
        self.builder.view().ty(self.value).element
    }

    pub fn shape(self) -> Dims {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.builder.view().ty(self.value).rank()
    }

    pub fn count(self) -> usize {
        self.builder.view().ty(self.value).count()
    }

    /// The operation and the operands that define it, unless it is a parameter.
    pub fn producer(self) -> Option<(Op, Terms<'b>)> {
        let function = self.builder.view();
        let instruction = function.producer(self.value)?;
        Some((instruction.op.clone(), instruction.operands.iter().map(|&v| self.builder.term(v)).collect()))
    }

    /// Its value, if it is a constant instruction.
    pub fn literal(self) -> Option<Literal> {
        match &self.builder.view().producer(self.value)?.op {
            Op::Constant(literal) => Some(literal.clone()),
            _ => None,
        }
    }

    /// The scalar that fills it, if it is a constant of one element or the broadcast of one.
    pub fn splat_literal(self) -> Option<Literal> {
        let source = match self.producer()? {
            (Op::Broadcast { .. }, operands) => operands[0],
            _ => self,
        };
        source.literal().filter(|literal| literal.ty().count() == 1)?.splat()
    }

    /// An array of its type, filled with a number.
    pub fn like(self, value: impl Operand<'b>) -> Self {
        value.beside(self).splat(&self.shape())
    }

    #[track_caller]
    fn elementwise(op: Op, operands: &[Self]) -> Self {
        let shape = operands.iter().find(|term| term.rank() > 0).unwrap_or(&operands[0]).shape();
        let operands: Terms = operands.iter().map(|&t| if t.rank() == 0 { t.splat(&shape) } else { t }).collect();
        operands[0].builder.apply(op, &operands)
    }

    #[track_caller]
    pub fn unary(self, op: UnaryOp) -> Self {
        self.builder.apply(Op::Unary(op), &[self])
    }

    #[track_caller]
    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Self {
        Self::elementwise(Op::Binary(op), &[self, other.beside(self)])
    }

    #[track_caller]
    pub fn compare(self, comparison: Comparison, other: impl Operand<'b>) -> Self {
        Self::elementwise(Op::Compare(comparison), &[self, other.beside(self)])
    }

    shorthands!(unary: abs Abs, sign Sign, floor Floor, ceil Ceil, round_even RoundEven, is_finite IsFinite, sqrt Sqrt,
        rsqrt Rsqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos, tan Tan, tanh Tanh);
    shorthands!(binary BinaryOp: max Maximum, min Minimum, pow Power, atan2 Atan2, shift_right_arithmetic ShiftRightArithmetic);
    shorthands!(compare Comparison: equals Eq, differs Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn is_nan(self) -> Self {
        self.differs(self)
    }

    /// `self ? on_true : on_false`.
    #[track_caller]
    pub fn select(self, on_true: Self, on_false: impl Operand<'b>) -> Self {
        Self::elementwise(Op::Select, &[self, on_true, on_false.beside(on_true)])
    }

    /// `self * factor + addend`, rounded once.
    #[track_caller]
    pub fn fma(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        Self::elementwise(Op::Fma, &[self, factor.beside(self), addend.beside(self)])
    }

    #[track_caller]
    fn unless(self, changes_nothing: bool, op: Op) -> Self {
        if changes_nothing { self } else { self.builder.apply(op, &[self]) }
    }

    pub fn convert(self, element: ElementType) -> Self {
        self.unless(self.element() == element, Op::Convert(element))
    }

    #[track_caller]
    pub fn bitcast(self, element: ElementType) -> Self {
        self.unless(self.element() == element, Op::Bitcast(element))
    }

    /// Integers that compare as these floats do in IEEE 754's total order. Other types stay as they are.
    pub fn total_order_key(self) -> Self {
        if !self.element().is_float() {
            return self;
        }
        let width = self.element().bits();
        let bits = self.bitcast(ElementType::integer(true, width));
        bits ^ (bits.shift_right_arithmetic(width as i64 - 1) >> 1)
    }

    #[track_caller]
    pub fn broadcast(self, shape: &[usize], dimensions: &[usize]) -> Self {
        let same = self.shape()[..] == *shape && dimensions.is_sorted();
        self.unless(same, Op::Broadcast { shape: shape.into(), dimensions: dimensions.into() })
    }

    /// Broadcasts a scalar.
    #[track_caller]
    pub fn splat(self, shape: &[usize]) -> Self {
        self.broadcast(shape, &[])
    }

    #[track_caller]
    pub fn reshape(self, shape: &[usize]) -> Self {
        self.unless(self.shape()[..] == *shape, Op::Reshape(shape.into()))
    }

    #[track_caller]
    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.unless(permutation.is_sorted(), Op::Transpose(permutation.into()))
    }

    #[track_caller]
    pub fn reverse(self, dimensions: &[usize]) -> Self {
        self.unless(dimensions.is_empty(), Op::Reverse(dimensions.into()))
    }

    #[track_caller]
    pub fn slice(self, slices: &[SliceDim]) -> Self {
        let whole = slices.iter().zip(self.shape()).all(|(s, limit)| *s == SliceDim { start: 0, limit, stride: 1 });
        self.unless(whole, Op::Slice(slices.into()))
    }

    /// Every `stride`th element of a range of one dimension.
    #[track_caller]
    pub fn slice_along(self, dimension: usize, range: ops::Range<usize>, stride: usize) -> Self {
        let mut slices: Vec<_> = self.shape().iter().map(|&limit| SliceDim { start: 0, limit, stride: 1 }).collect();
        slices[dimension] = SliceDim { start: range.start, limit: range.end, stride };
        self.slice(&slices)
    }

    #[track_caller]
    pub fn pad(self, value: impl Operand<'b>, pads: &[PadDim]) -> Self {
        if pads.iter().all(|pad| *pad == PadDim::default()) {
            return self;
        }
        self.builder.apply(Op::Pad(pads.into()), &[self, value.beside(self)])
    }

    #[track_caller]
    pub fn pad_along(self, dimension: usize, value: impl Operand<'b>, pad: PadDim) -> Self {
        let mut pads = vec![PadDim::default(); self.rank()];
        pads[dimension] = pad;
        self.pad(value, &pads)
    }

    #[track_caller]
    pub fn dynamic_slice(self, starts: &[Self], sizes: &[usize]) -> Self {
        self.builder.apply(Op::DynamicSlice(sizes.into()), &[&[self], starts].concat())
    }

    #[track_caller]
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Self {
        self.builder.apply(Op::DynamicUpdateSlice, &[&[self, update], starts].concat())
    }

    /// Reduces with a reorderable operation, from its identity. The type must be a core one.
    #[track_caller]
    pub fn reduce(self, op: BinaryOp, dimensions: &[usize]) -> Self {
        let element = self.element();
        // A sum starts from +0, as in exported programs, so that an empty one is +0.
        let identity = if op == BinaryOp::Add { Some(0) } else { op.identity(element) };
        let initial = self.builder.scalar_bits(element, identity.expect("a reorderable operation on a core type"));
        self.builder.apply(Op::Reduce { dimensions: dimensions.into(), body: op.body(element) }, &[self, initial])
    }

    #[track_caller]
    pub fn dot(self, lhs: DotSide, other: Self, rhs: DotSide) -> Self {
        self.builder.apply(Op::Dot { dims: Arc::new(DotDims { lhs, rhs }), element: self.element() }, &[self, other])
    }
}

impl Body {
    /// Applies an elementwise function of scalars to whole arrays.
    pub fn map<'b>(&self, arguments: &[Term<'b>]) -> Terms<'b> {
        let (builder, shape) = (arguments[0].builder, arguments[0].shape());
        let location = builder.location();
        let results = builder.rebuild(self, arguments, |instruction, operands| {
            builder.locate(&location);
            let result = builder.apply(instruction.op.clone(), operands);
            smallvec::smallvec![if operands.is_empty() { result.splat(&shape) } else { result }]
        });
        builder.locate(&location);
        results
    }
}

impl BinaryOp {
    /// The function that applies it to two scalars.
    pub fn body(self, element: ElementType) -> Body {
        let scalar = ArrayType::scalar(element);
        Builder::function(self.name(), &[scalar.clone(), scalar], |_, x| vec![x[0].binary(self, x[1])])
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $variant:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$name<T> for Term<'b> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$variant, other)
            }
        }
        operators!(@left f64 $name $method $variant);
        operators!(@left i64 $name $method $variant);
    )*};
    (@left $number:ident $name:ident $method:ident $variant:ident) => {
        impl<'b> ops::$name<Term<'b>> for $number {
            type Output = Term<'b>;

            #[track_caller]
            fn $method(self, other: Term<'b>) -> Term<'b> {
                self.beside(other).binary(BinaryOp::$variant, other)
            }
        }
    };
}

// `>>` is the logical shift for every type.
operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder, BitAnd bitand And,
    BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

/// Terms are equal when they are the same value of one function.
impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl fmt::Debug for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.value, self.ty())
    }
}
