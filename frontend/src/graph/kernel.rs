//! What the graph says of its kernels: the kind of each fusion, and the idioms that one instruction sequence computes.

use super::{ArrayType, Body, Builder, ElementType, Function, Instruction, Op, Term, Terms};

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
    /// Builds a matmul, an idiom or a set of tasks from operations that a text can have.
    pub fn definition<'b>(&self, x: &[Term<'b>]) -> Option<Terms<'b>> {
        let one = |result: Term<'b>| Some(Terms::from_slice(&[result]));
        match self {
            Self::Matmul(matmul) => one(matmul.as_dot(x)),
            Self::ForEach { count, body } => Some(in_turn(*count, body, x)),
            Self::Idiom(Idiom::Term) => one(x[0] * x[1]),
            Self::Idiom(Idiom::OnePlusExp) => one(x[0].exp() + 1.0),
            _ => None,
        }
    }
}

/// The tasks as the trips of a loop.
fn in_turn<'b>(count: usize, body: &Body, x: &[Term<'b>]) -> Terms<'b> {
    let builder = x[0].builder;
    let stack = |tile: &ArrayType| builder.zeros(&ArrayType::new(tile.element, &[&[count], &tile.shape[..]].concat()));
    let state: Terms = [builder.scalar(ElementType::S32, 0.0)]
        .into_iter()
        .chain(body.types(body.results()).iter().map(stack))
        .collect();
    let last = builder.repeat(
        x,
        &state,
        |_, state| state[0].lt(count as i64),
        |fixed, state| {
            let tiles = state[0].builder.push(Op::Call(body.clone()), &[&state[..1], fixed].concat());
            let stacks = tiles.iter().zip(&state[1..]).map(|(tile, stack)| {
                let starts: Terms = [state[0]].into_iter().chain((0..tile.rank()).map(|_| state[0].like(0))).collect();
                stack.dynamic_update_slice(tile.reshape(&[&[1], &tile.shape()[..]].concat()), &starts)
            });
            [state[0] + 1].into_iter().chain(stacks).collect()
        },
    );
    last[1..].into()
}

impl Function {
    /// [`Op::definition`] as a function, whose name gives the plan of a matmul.
    pub fn definition(&self, instruction: &Instruction) -> Option<Body> {
        let name = match &instruction.op {
            Op::Matmul(matmul) => format!("matmul_{}", matmul.tile),
            Op::Idiom(Idiom::OnePlusExp) => "one_plus_exp".to_owned(),
            Op::ForEach { .. } => "for_each".to_owned(),
            _ => return None,
        };
        let types = self.types(&instruction.operands);
        Some(Builder::function(&name, &types, |_, x| instruction.op.definition(x).into_iter().flatten().collect()))
    }
}
