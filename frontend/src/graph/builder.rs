//! The only way to make a function. It checks the shape rule of every instruction that it is given.

use std::cell::{Ref, RefCell};

use smallvec::SmallVec;

use super::draft::Draft;
use super::{
    ArrayType, Body, ElementType, Function, Instruction, Literal, Location, Op, Origin, ShapeError, Term, Value,
};

pub type Terms<'b> = SmallVec<[Term<'b>; 3]>;

/// An array that compiling an instruction needs, and that has more elements than any may.
#[derive(Debug)]
pub struct TooLarge {
    pub ty: ArrayType,
    pub location: Location,
}

/// A function under construction. Its methods take `&self`, so that formulas on [`Term`]s nest.
pub struct Builder {
    draft: RefCell<Draft>,
    location: RefCell<Location>,
}

impl Builder {
    pub fn new(name: &str) -> Self {
        let mut function = Function::default();
        function.name = name.to_owned();
        Self { draft: Draft::Own(function).into(), location: RefCell::default() }
    }

    /// Builds a whole function from its parameters' types and its results as a formula.
    pub fn function(
        name: &str,
        parameters: &[ArrayType],
        results: impl for<'b> FnOnce(&'b Builder, &[Term<'b>]) -> Vec<Term<'b>>,
    ) -> Body {
        let builder = Self::new(name);
        let parameters: Vec<_> = parameters.iter().map(|ty| builder.parameter(ty.clone())).collect();
        builder.finish(&results(&builder, &parameters))
    }

    /// As [`Self::function`], for one with the name and the parameters of `source`. Nothing is copied while it turns out
    /// the same, and if all of it does, `source` itself is returned.
    pub fn revise(source: &Body, results: impl for<'b> FnOnce(&'b Builder, &[Term<'b>]) -> Vec<Term<'b>>) -> Body {
        if source.parameters().iter().enumerate().any(|(i, parameter)| parameter.index() != i) {
            return Self::function(source.name(), &source.types(source.parameters()), results);
        }
        let builder = Self { draft: Draft::Following(source.clone(), 0).into(), location: RefCell::default() };
        let parameters: Vec<_> = source.parameters().iter().map(|&parameter| builder.term(parameter)).collect();
        builder.finish(&results(&builder, &parameters))
    }

    /// Sets the location of the instructions that follow.
    pub fn locate(&self, location: &Location) {
        if *self.location.borrow() != *location {
            self.location.replace(location.clone());
        }
    }

    pub fn location(&self) -> Location {
        self.location.borrow().clone()
    }

    /// What is built so far, and in a revision perhaps more. Drop it before building on.
    pub fn view(&self) -> Ref<'_, Function> {
        Ref::map(self.draft.borrow(), Draft::function)
    }

    pub fn term(&self, value: Value) -> Term<'_> {
        Term { builder: self, value }
    }

    /// Adds the next parameter. Instructions may come before it.
    pub fn parameter(&self, ty: ArrayType) -> Term<'_> {
        let mut draft = self.draft.borrow_mut();
        let function = draft.own();
        let value = Value::new(function.values.len());
        function.values.push((ty, Origin::Parameter(function.parameters.len())));
        function.parameters.push(value);
        self.term(value)
    }

    /// Adds an instruction whose operands come from a user.
    pub fn try_push(&self, op: Op, operands: &[Term<'_>]) -> Result<Terms<'_>, ShapeError> {
        let types = self.with_types(operands, |types| op.result_types(types))?;
        Ok(self.append(op, operands, types))
    }

    fn with_types<T>(&self, operands: &[Term<'_>], read: impl FnOnce(&[&ArrayType]) -> T) -> T {
        debug_assert!(operands.iter().all(|term| std::ptr::eq(term.builder, self)), "a term of another function");
        let function = self.view();
        read(&operands.iter().map(|term| function.ty(term.value)).collect::<SmallVec<[_; 4]>>())
    }

    fn append(&self, op: Op, operands: &[Term<'_>], types: impl IntoIterator<Item = ArrayType>) -> Terms<'_> {
        let mut draft = self.draft.borrow_mut();
        let function = draft.own();
        let (first, origin) = (function.values.len(), Origin::Instruction(function.instructions.len()));
        function.values.extend(types.into_iter().map(|ty| (ty, origin)));
        let results = (first..function.values.len()).map(Value::new);
        let operands = operands.iter().map(|term| term.value).collect();
        function.instructions.push(Instruction {
            op,
            operands,
            results: results.clone().collect(),
            location: self.location(),
        });
        results.map(|value| self.term(value)).collect()
    }

    /// Adds an instruction.
    ///
    /// # Panics
    /// If it breaks its shape rule, which is the compiler's own bug. If a result is past the limit, which a program
    /// near it can cause in any pass, it unwinds quietly with [`TooLarge`].
    #[track_caller]
    pub fn push(&self, op: Op, operands: &[Term<'_>]) -> Terms<'_> {
        if let Some(results) = self.follow(&op, operands) {
            return results;
        }
        let types = match self.with_types(operands, |types| op.unlimited_result_types(types)) {
            Ok(types) => types,
            Err(error) => panic!("built an invalid {}: {error}", op.name()),
        };
        if let Some(ty) = types.iter().find(|ty| !ty.is_within_limits()) {
            std::panic::resume_unwind(Box::new(TooLarge { ty: ty.clone(), location: self.location() }));
        }
        self.append(op, operands, types)
    }

    fn follow(&self, op: &Op, operands: &[Term<'_>]) -> Option<Terms<'_>> {
        let mut draft = self.draft.borrow_mut();
        let next = draft.follow(op, operands.iter().map(|term| term.value), &self.location.borrow())?;
        Some(next.results.iter().map(|&value| self.term(value)).collect())
    }

    /// As [`Self::push`], for an instruction of `source`. Operands of its old types need no second check.
    pub fn copy(&self, source: &Function, instruction: &Instruction, operands: &[Term<'_>]) -> Terms<'_> {
        self.follow(&instruction.op, operands).unwrap_or_else(|| {
            let old = instruction.operands.iter().map(|&value| source.ty(value));
            if !self.with_types(operands, |types| types.iter().copied().eq(old)) {
                return self.push(instruction.op.clone(), operands);
            }
            let types = instruction.results.iter().map(|&value| source.ty(value).clone());
            self.append(instruction.op.clone(), operands, types)
        })
    }

    /// As [`Self::push`], for an instruction with one result.
    #[track_caller]
    pub fn apply(&self, op: Op, operands: &[Term<'_>]) -> Term<'_> {
        self.push(op, operands)[0]
    }

    /// Copies a function's instructions here, with their locations if they have any, and returns its results.
    pub fn inline<'b>(&'b self, callee: &Function, arguments: &[Term<'b>]) -> Terms<'b> {
        let outer = self.location();
        let results = self.rebuild(callee, arguments, |instruction, operands| {
            if instruction.location == Location::default() {
                self.locate(&outer);
            }
            self.copy(callee, instruction, operands)
        });
        self.locate(&outer);
        results
    }

    /// Walks a function, has `build` make each instruction's results from its new operands, and returns the
    /// function's new results. The location is the instruction's while `build` runs.
    pub fn rebuild<'b>(
        &'b self,
        source: &Function,
        arguments: &[Term<'b>],
        build: impl FnMut(&Instruction, &[Term<'b>]) -> Terms<'b>,
    ) -> Terms<'b> {
        self.rebuild_in_order(source, 0..source.instructions().len(), arguments, build)
    }

    /// [`Self::rebuild`] for the instructions at these positions, where each comes after those that it reads.
    pub fn rebuild_in_order<'b>(
        &'b self,
        source: &Function,
        order: impl IntoIterator<Item = usize>,
        arguments: &[Term<'b>],
        mut build: impl FnMut(&Instruction, &[Term<'b>]) -> Terms<'b>,
    ) -> Terms<'b> {
        assert_eq!(arguments.len(), source.parameters().len(), "arguments for {}", source.name());
        if let Draft::Own(function) = &mut *self.draft.borrow_mut() {
            function.instructions.reserve(source.instructions().len());
            function.values.reserve(source.value_count());
        }
        let mut new = vec![Value::new(0); source.value_count()];
        for (old, argument) in source.parameters().iter().zip(arguments) {
            new[old.index()] = argument.value;
        }
        for instruction in order.into_iter().map(|position| &source.instructions()[position]) {
            self.locate(&instruction.location);
            let operands: Terms = instruction.operands.iter().map(|old| self.term(new[old.index()])).collect();
            for (old, result) in instruction.results.iter().zip(build(instruction, &operands)) {
                new[old.index()] = result.value;
            }
        }
        source.results().iter().map(|old| self.term(new[old.index()])).collect()
    }

    pub fn constant(&self, literal: Literal) -> Term<'_> {
        self.apply(Op::Constant(literal), &[])
    }

    /// A scalar constant of a type that [`Literal::from_f64`] takes.
    pub fn scalar(&self, element: ElementType, value: f64) -> Term<'_> {
        self.constant(Literal::from_f64(ArrayType::scalar(element), [value]))
    }

    /// A scalar constant with these bits.
    pub fn scalar_bits(&self, element: ElementType, bits: u64) -> Term<'_> {
        self.constant(Literal::from_bits(ArrayType::scalar(element), [bits]))
    }

    /// An array of any type with no bit set.
    pub fn zeros(&self, ty: &ArrayType) -> Term<'_> {
        self.constant(Literal::new(ArrayType::scalar(ty.element), vec![0; ty.element.bytes()])).splat(&ty.shape)
    }

    pub fn iota(&self, element: ElementType, shape: &[usize], dimension: usize) -> Term<'_> {
        self.apply(Op::Iota { ty: ArrayType::new(element, shape), dimension }, &[])
    }

    pub fn concatenate<'b>(&'b self, parts: &[Term<'b>], dimension: usize) -> Term<'b> {
        if let [only] = parts { *only } else { self.apply(Op::Concatenate(dimension), parts) }
    }

    /// A loop, and its last state. Both formulas are given what stays `fixed`, and the state.
    pub fn repeat<'b>(
        &'b self,
        fixed: &[Term<'b>],
        state: &[Term<'b>],
        holds: impl for<'c> FnOnce(&[Term<'c>], &[Term<'c>]) -> Term<'c>,
        trip: impl for<'c> FnOnce(&[Term<'c>], &[Term<'c>]) -> Vec<Term<'c>>,
    ) -> Terms<'b> {
        let (operands, count) = ([fixed, state].concat(), fixed.len());
        let types: Vec<ArrayType> = operands.iter().map(|term| term.ty()).collect();
        let condition = Self::function("condition", &types, |_, x| vec![holds(&x[..count], &x[count..])]);
        let body = Self::function("trip", &types, |builder, x| {
            builder.locate(&self.location());
            [&x[..count], &trip(&x[..count], &x[count..])].concat()
        });
        self.push(Op::While { condition, body }, &operands)[count..].into()
    }

    /// Takes the function out. The builder is empty afterwards.
    pub fn finish(&self, results: &[Term<'_>]) -> Body {
        self.draft.replace(Draft::Own(Function::default())).finish(results.iter().map(|term| term.value).collect())
    }
}
