//! Functions: lists of instructions in which every value is defined before it is used. They never change once built.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{ArrayType, BinaryOp, Location, Op};

/// A parameter or an instruction's result, in one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

pub type Values = SmallVec<[Value; 3]>;

impl Value {
    pub fn new(index: usize) -> Self {
        Self(index.try_into().expect("fewer than 2^32 values"))
    }

    /// Its position in a side table of [`Function::value_count`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    pub location: Location,
}

impl Instruction {
    /// Its first result.
    pub fn result(&self) -> Value {
        self.results[0]
    }
}

/// What defines a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Parameter(usize),
    /// The position of the instruction in its function.
    Instruction(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub(super) name: String,
    pub(super) parameters: Vec<Value>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) results: Vec<Value>,
    pub(super) values: Vec<(ArrayType, Origin)>,
    fingerprint: OnceLock<u128>,
    has_effects: OnceLock<bool>,
}

impl Function {
    /// A hint for printing. It need not be unique, nor an identifier.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    pub fn results(&self) -> &[Value] {
        &self.results
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: Value) -> &ArrayType {
        &self.values[value.index()].0
    }

    pub fn types(&self, values: &[Value]) -> Vec<ArrayType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn origin(&self, value: Value) -> Origin {
        self.values[value.index()].1
    }

    /// The position of the instruction that defines a value, unless it is a parameter.
    pub fn position(&self, value: Value) -> Option<usize> {
        match self.origin(value) {
            Origin::Parameter(_) => None,
            Origin::Instruction(position) => Some(position),
        }
    }

    pub fn producer(&self, value: Value) -> Option<&Instruction> {
        self.position(value).map(|position| &self.instructions[position])
    }

    /// For each value, how often it is an operand or a result.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.value_count()];
        for value in self.instructions.iter().flat_map(|i| &i.operands).chain(&self.results) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// The operation, if the function is just one reorderable operation on its two parameters.
    pub fn as_reorderable(&self) -> Option<BinaryOp> {
        let (&[a, b], &[result]) = (self.parameters(), self.results()) else { return None };
        let Instruction { op: Op::Binary(op), operands, .. } = self.producer(result)? else { return None };
        (op.is_reorderable() && (operands[..] == [a, b] || operands[..] == [b, a])).then_some(*op)
    }

    /// Whether running it may call out of the program. Ask only of a finished function.
    pub fn has_effects(&self) -> bool {
        *self.has_effects.get_or_init(|| self.instructions.iter().any(|instruction| instruction.op.has_effects()))
    }

    /// A hash of all but names and locations, wide enough to stand for the function. It is computed once.
    pub fn fingerprint(&self) -> u128 {
        *self.fingerprint.get_or_init(|| {
            let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
            (self.types(&self.parameters), &self.parameters, &self.results).hash(&mut hasher);
            for instruction in &self.instructions {
                (&instruction.op, &instruction.operands).hash(&mut hasher);
            }
            hasher.digest128()
        })
    }
}

/// A shared function. Bodies are equal when their fingerprints are, so comparing never walks a tree of calls.
#[derive(Clone)]
pub struct Body(Arc<Function>);

impl Body {
    pub(super) fn new(function: Function) -> Self {
        Self(Arc::new(function))
    }

    /// The same for all clones of one body, and for no other while it lives. Cheaper than the fingerprint.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

impl Deref for Body {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.0
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address() || self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Body {}

impl Hash for Body {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", self.name)
    }
}
