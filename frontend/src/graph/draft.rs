//! A function under construction. Most passes leave most functions as they are, so a revision is not copied until it
//! differs from its source.

use super::{Body, Function, Instruction, Location, Op, Value};

pub enum Draft {
    Own(Function),
    /// The parameters of this function, which are its first values, and so many of its instructions.
    Following(Body, usize),
}

impl Draft {
    pub fn function(&self) -> &Function {
        match self {
            Self::Own(function) => function,
            Self::Following(source, _) => source,
        }
    }

    /// Takes the source's next instruction, if it is this one.
    pub fn follow(
        &mut self,
        op: &Op,
        operands: impl Iterator<Item = Value>,
        location: &Location,
    ) -> Option<&Instruction> {
        let Self::Following(source, count) = self else { return None };
        let next = source.instructions().get(*count)?;
        // Equal bodies may still differ in their locations, and comparing them would hash their weights.
        let has_same_bodies = || op.bodies().iter().map(Body::address).eq(next.op.bodies().iter().map(Body::address));
        let is_same = operands.eq(next.operands.iter().copied())
            && *location == next.location
            && (std::ptr::eq(op, &next.op) || has_same_bodies() && *op == next.op);
        *count += usize::from(is_same);
        is_same.then_some(next)
    }

    pub fn own(&mut self) -> &mut Function {
        match self {
            Self::Own(function) => function,
            Self::Following(source, count) => {
                let (mut function, instructions) = (Function::default(), &source.instructions[..*count]);
                let values = source.parameters.len() + instructions.iter().map(|i| i.results.len()).sum::<usize>();
                (function.name, function.parameters) = (source.name.clone(), source.parameters.clone());
                function.instructions.reserve(source.instructions.len());
                function.instructions.extend_from_slice(instructions);
                function.values.reserve(source.values.len());
                function.values.extend_from_slice(&source.values[..values]);
                *self = Self::Own(function);
                self.own()
            }
        }
    }

    pub fn finish(mut self, results: Vec<Value>) -> Body {
        match self {
            Self::Following(source, count) if count == source.instructions.len() && results == source.results => source,
            _ => {
                let mut function = std::mem::take(self.own());
                function.results = results;
                Body::new(function)
            }
        }
    }
}
