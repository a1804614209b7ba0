//! What the graph says of its kernels: the kind of each fusion, and the idioms that one instruction sequence computes.

use super::{Body, Builder, Function, Instruction, Op, Term};

/// What a fusion's loops run over, and so what it may hold. Only a `Reduce` has a reduction of more than a few terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FusionKind {
    /// As the program's text has it, with anything inside.
    Imported,
    /// One loop nest over results that have one element count.
    Map,
    /// A map with one reduction inside.
    Reduce,
    /// A concatenation of equal parts. The loops run over one part, and each trip stores an element of all.
    Stack,
    /// One matmul of views of parameters, and elementwise work on its result.
    Matmul,
    /// A dynamic update of a parameter, in place. The loops run over the update.
    Update,
    /// A scatter into parameters, in place.
    Scatter,
    /// Kernels that run in turn on one tile at a time.
    Tiled(Vec<TileAxis>),
}

impl FusionKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Imported => "imported",
            Self::Map => "map",
            Self::Reduce => "reduce",
            Self::Stack => "stack",
            Self::Matmul => "matmul",
            Self::Update => "update",
            Self::Scatter => "scatter",
            Self::Tiled(_) => "tiled",
        }
    }
}

/// An axis along which a fusion is cut into tiles that do not depend on each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TileAxis {
    /// Its length, of which each dimension along it is a multiple, and that of a tile.
    pub length: usize,
    pub size: usize,
    /// The dimension that runs along the axis, for each value of the body that has one.
    pub dimensions: Vec<Option<usize>>,
}

/// Elementwise arithmetic on f32 or f64 that may round otherwise than its definition does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Idiom {
    /// A product whose one use is a sum's reduction, which may take it in with a fused multiply-add.
    Term,
    /// `1 + exp(x)`, which needs no care for small exponentials.
    OnePlusExp,
}

impl Idiom {
    pub fn name(self) -> &'static str {
        match self {
            Self::Term => "multiply",
            Self::OnePlusExp => "exponential",
        }
    }
}

impl Op {
    /// Builds a matmul or an idiom from operations that a text can have.
    pub fn definition<'b>(&self, x: &[Term<'b>]) -> Option<Term<'b>> {
        match self {
            Self::Matmul(matmul) => Some(matmul.as_dot(x[0], x[1])),
            Self::Idiom(Idiom::Term) => Some(x[0] * x[1]),
            Self::Idiom(Idiom::OnePlusExp) => Some(x[0].exp() + 1.0),
            _ => None,
        }
    }
}

impl Function {
    /// [`Op::definition`] as a function, whose name gives the plan of a matmul.
    pub fn definition(&self, instruction: &Instruction) -> Option<Body> {
        let name = match &instruction.op {
            Op::Matmul(matmul) => format!("matmul_{}", matmul.tile),
            Op::Idiom(Idiom::OnePlusExp) => "one_plus_exp".to_owned(),
            _ => return None,
        };
        let types = self.types(&instruction.operands);
        Some(Builder::function(&name, &types, |_, x| instruction.op.definition(x).into_iter().collect()))
    }
}
