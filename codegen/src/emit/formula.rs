//! Packs with operators, so that a formula reads as one: `e.formula([&x], |[x]| x * x + 1.0)`.
//!
//! A bare number takes the type of the term beside it. Nothing is reordered or fused unless the formula says so.

use std::cell::RefCell;
use std::ops;

use hlolift_frontend::{BinaryOp, Comparison, ElementType, UnaryOp};

use super::{Carried, Emitter, Likelihood, Pack};

/// The emitter and the packs that terms stand for, behind one lifetime.
trait Workspace {
    fn lend(&self, borrower: &mut dyn FnMut(&mut Emitter, &mut Vec<Pack>));
}

impl Workspace for RefCell<(&mut Emitter, Vec<Pack>)> {
    fn lend(&self, borrower: &mut dyn FnMut(&mut Emitter, &mut Vec<Pack>)) {
        let (emitter, packs) = &mut *self.borrow_mut();
        borrower(emitter, packs);
    }
}

/// A pack inside a formula.
#[derive(Clone, Copy)]
pub(crate) struct Term<'f> {
    workspace: &'f dyn Workspace,
    index: usize,
}

/// A term, or a number that becomes one.
pub(crate) trait Operand<'f>: Copy {
    fn beside(self, other: Term<'f>) -> Term<'f>;
}

impl<'f> Operand<'f> for Term<'f> {
    fn beside(self, _: Term<'f>) -> Term<'f> {
        self
    }
}

impl<'f> Operand<'f> for f64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        other.apply([other], |e, [other]| e.number(other.element, self))
    }
}

impl<'f> Operand<'f> for i64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        assert!(!other.element().is_float(), "an integer stands beside an integer");
        other.apply([other], |e, [other]| e.constant(other.element, self as u64))
    }
}

impl Emitter {
    pub(crate) fn formula<const N: usize>(
        &mut self,
        operands: [&Pack; N],
        formula: impl for<'f> FnOnce([Term<'f>; N]) -> Term<'f>,
    ) -> Pack {
        let workspace = RefCell::new((self, operands.into_iter().cloned().collect::<Vec<_>>()));
        formula(std::array::from_fn(|index| Term { workspace: &workspace, index })).pack()
    }
}

macro_rules! methods {
    ($call:ident $kind:ident: $($name:ident $op:ident),*) => {$(
        pub fn $name(self, other: impl Operand<'f>) -> Self {
            self.apply([self, other.beside(self)], |e, [a, b]| e.$call($kind::$op, a, b))
        }
    )*};
}

impl<'f> Term<'f> {
    /// Lends the emitter.
    pub fn with<R>(self, borrower: impl FnOnce(&mut Emitter) -> R) -> R {
        self.with_packs(|emitter, _| borrower(emitter))
    }

    fn with_packs<R>(self, borrower: impl FnOnce(&mut Emitter, &mut Vec<Pack>) -> R) -> R {
        let (mut borrower, mut result) = (Some(borrower), None);
        self.workspace.lend(&mut |emitter, packs| result = borrower.take().map(|borrower| borrower(emitter, packs)));
        result.expect("the workspace lends once")
    }

    pub fn pack(self) -> Pack {
        self.with_packs(|_, packs| packs[self.index].clone())
    }

    /// Another pack as a term of the same formula.
    pub fn adopt(self, pack: Pack) -> Self {
        self.with_packs(|_, packs| {
            packs.push(pack);
            Term { workspace: self.workspace, index: packs.len() - 1 }
        })
    }

    pub fn apply<const N: usize>(
        self,
        terms: [Self; N],
        operation: impl FnOnce(&mut Emitter, [&Pack; N]) -> Pack,
    ) -> Self {
        self.adopt(self.with_packs(|emitter, packs| operation(emitter, terms.map(|term| &packs[term.index]))))
    }

    pub fn element(self) -> ElementType {
        self.with_packs(|_, packs| packs[self.index].element)
    }

    /// A constant of this term's type.
    pub fn constant(self, value: impl Operand<'f>) -> Self {
        value.beside(self)
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.apply([self], |e, [a]| e.unary(op, a))
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn trunc(self) -> Self {
        self.apply([self], |e, [a]| e.truncate_float(a))
    }

    pub fn convert(self, element: ElementType) -> Self {
        self.apply([self], |e, [a]| e.convert(a, element))
    }

    pub fn bitcast(self, element: ElementType) -> Self {
        self.apply([self], |e, [a]| e.bitcast(a, element))
    }

    /// A float's bits as a signed integer.
    pub fn bits(self) -> Self {
        self.bitcast(if self.element() == ElementType::F64 { ElementType::S64 } else { ElementType::S32 })
    }

    /// The float with this integer's bits.
    pub fn as_float(self) -> Self {
        self.bitcast(if self.element().bytes() == 8 { ElementType::F64 } else { ElementType::F32 })
    }

    methods!(compare Comparison: eq Eq, ne Ne, lt Lt, gt Gt, ge Ge);
    methods!(binary BinaryOp: min Minimum, max Maximum, shift_right_signed ShiftRightArithmetic, mul_high MultiplyHigh);

    /// The lesser of a float and a bound, in one instruction. A NaN stays.
    pub fn at_most(self, bound: impl Operand<'f>) -> Self {
        self.apply([bound.beside(self), self], |e, [a, b]| e.lesser_or_second(a, b))
    }

    /// The greater of a float and a bound, in one instruction. A NaN stays.
    pub fn at_least(self, bound: impl Operand<'f>) -> Self {
        self.apply([bound.beside(self), self], |e, [a, b]| e.greater_or_second(a, b))
    }

    /// `self * factor + addend`, rounded once if the CPU can.
    pub fn mul_add(self, factor: impl Operand<'f>, addend: impl Operand<'f>) -> Self {
        self.apply([self, factor.beside(self), addend.beside(self)], |e, [a, b, c]| e.multiply_add(a, b, c))
    }

    /// `other` where the condition holds, and this term elsewhere.
    pub fn unless(self, condition: Self, other: impl Operand<'f>) -> Self {
        self.apply([condition, other.beside(self), self], |e, [condition, a, b]| e.select(condition, a, b))
    }

    /// Only a float's sign bit.
    pub fn sign_bit(self) -> Self {
        self & -0.0
    }

    /// The `usual` terms, unless this condition holds in some lane: then what `rare` gives, which is laid out of the way.
    pub fn rarely<const N: usize>(self, usual: [Self; N], rare: impl FnOnce() -> [Self; N]) -> [Self; N] {
        let condition = self.pack();
        let mut branch = self.with(|e| {
            let any = e.any(&condition);
            e.begin_if(any, Likelihood::Cold)
        });
        let (rare, usual) = (Carried::packs(rare().map(Term::pack)), Carried::packs(usual.map(Term::pack)));
        let results = self.with(|e| {
            e.begin_else(&mut branch, &rare);
            e.end_if(branch, &usual)
        });
        std::array::from_fn(|index| self.adopt(results.packs[index].clone()))
    }

    /// As [`Term::rarely`], for a `rare` that suits every lane. If the condition is the same on each trip of the current
    /// loop, there is no branch, so that all of it can be hoisted.
    pub fn rarely_or_once<const N: usize>(self, usual: [Self; N], rare: impl FnOnce() -> [Self; N]) -> [Self; N] {
        let condition = self.pack();
        let hoists = self.with(|e| {
            e.scopes[e.depth()].preheader.is_some() && condition.parts.iter().all(|&part| e.level(part) < e.depth())
        });
        if hoists { rare() } else { self.rarely(usual, rare) }
    }

    /// What `compute` gives, unless it already ran under this name for this term. Value numbering cannot see through branches.
    pub fn remembered<const N: usize>(self, name: &'static str, compute: impl FnOnce() -> [Self; N]) -> [Self; N] {
        let key = (name, self.pack());
        if let Some(packs) = self.with(|e| e.scopes.iter().find_map(|scope| scope.remembered.get(&key).cloned())) {
            return std::array::from_fn(|index| self.adopt(packs[index].clone()));
        }
        let terms = compute();
        let packs = terms.map(Term::pack).into();
        self.with(|e| e.scopes.last_mut().expect("the function's body").remembered.insert(key, packs));
        terms
    }

    /// Applies `step` to the state while `proceeds` holds in some lane.
    pub fn iterate<const N: usize>(
        state: [Self; N],
        proceeds: impl FnOnce([Self; N]) -> Self,
        step: impl FnOnce([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        let (any_term, initial) = (state[0], state.map(Term::pack));
        let terms = |carried: &Carried| std::array::from_fn(|index| any_term.adopt(carried.packs[index].clone()));
        let lanes = initial.iter().map(|pack| pack.lanes).max().expect("a state");
        let (mut open, current) = any_term.with(|e| {
            let initial = initial.map(|pack| e.splat(&pack, lanes));
            e.begin_while(&Carried::packs(initial))
        });
        let condition = proceeds(terms(&current)).pack();
        any_term.with(|e| {
            let any = e.any(&condition);
            e.exit_unless(&mut open, any, &current);
        });
        let next = Carried::packs(step(terms(&current)).map(Term::pack));
        terms(&any_term.with(|e| e.end_while(open, &next)))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'f, O: Operand<'f>> ops::$operator<O> for Term<'f> {
            type Output = Self;
            fn $method(self, other: O) -> Self {
                self.apply([self, other.beside(self)], |e, [a, b]| e.binary(BinaryOp::$op, a, b))
            }
        }

        impl<'f> ops::$operator<Term<'f>> for f64 {
            type Output = Term<'f>;
            fn $method(self, other: Term<'f>) -> Term<'f> {
                ops::$operator::$method(self.beside(other), other)
            }
        }

        impl<'f> ops::$operator<Term<'f>> for i64 {
            type Output = Term<'f>;
            fn $method(self, other: Term<'f>) -> Term<'f> {
                ops::$operator::$method(self.beside(other), other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical);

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
