//! Emits the elements of a fusion's values, on demand: `value(v, index)` walks back to the parameters.
//!
//! An index that holds the lane atom gives a vector. Each element is emitted once within a loop's body.

use std::cell::OnceCell;

use hlolift_frontend::{BinaryOp, Dims, ElementType, Function, Instruction, Op, Origin, UnaryOp, Value};
use rustc_hash::FxHashMap;

use super::held::Stores;
use super::interleave::Waiting;
use super::recovery::is_recovery;
use crate::emit::{Access, Address, Emitter, Pack, Word};
use crate::index::{Algebra, Atom, Edges, Expr, Index, choices};
use crate::math::one_plus_exp_of_negative;

/// Where a parameter's elements are.
#[derive(Clone, Debug)]
pub enum Source {
    Memory(Address, Access),
    /// A pack for each element, in row-major order.
    Registers(Vec<Pack>),
    /// Packs whose lanes are the elements, in row-major order, and perhaps memory that has them too.
    Held(Vec<Pack>, Option<Address>),
}

/// What the indices stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Points of a loop nest.
    Loops,
    /// Constants: reductions are unrolled too.
    Unrolled,
    /// Constants, in a reducer or a comparator, whose every value has this many lanes of its own.
    Lanewise(usize),
}

/// The columns of each square, by its parameter and offset.
type Squares = FxHashMap<(usize, Expr), Vec<Pack>>;

/// The results of a reduction for each copy, by its first result and its index.
type Totals = FxHashMap<(Value, Index), Vec<Vec<Pack>>>;

pub struct Elements<'a> {
    pub e: &'a mut Emitter,
    pub algebra: Algebra,
    pub function: &'a Function,
    pub mode: Mode,
    pub sources: Vec<Source>,
    /// Of each parameter, and then of each result.
    pub strides: Vec<Dims>,
    /// The value of each variable.
    pub words: FxHashMap<Atom, Word>,
    /// The part of the fusion's dot that its epilogue is working on.
    pub product: Option<Pack>,
    /// While copies of a body share transposed loads: their counter, and the squares loaded so far.
    pub squares: Option<(Atom, Squares)>,
    /// While copies of a body share the loops of their reductions: their counter, and what those have given so far.
    pub abreast: Option<(Atom, Totals)>,
    /// While set, the next load also asks for the cache lines that lie this many bytes further on.
    pub ahead: Vec<Word>,
    /// See [`Nest::prefetches`](crate::index::Nest::prefetches).
    pub(super) prefetches: bool,
    /// Whether whole lines of the results are stored past the caches.
    pub(super) streams: bool,
    /// Whether a reduction is going down a strip of columns, through rows that the core does not prefetch by itself.
    pub(super) runs_down_strips: bool,
    /// If the packs are dense, the width of the lanes that nests are planned for.
    pub(super) dense_lane_bits: Option<usize>,
    pub(super) stores: Option<Stores>,
    pub(super) waiting: Option<Waiting>,
    uses: OnceCell<Vec<usize>>,
    known: FxHashMap<(Value, Index), Pack>,
    /// The keys of `known`, oldest first.
    history: Vec<(Value, Index)>,
}

impl<'a> Elements<'a> {
    /// The arrays are dense until `strides` says otherwise.
    pub fn new(e: &'a mut Emitter, function: &'a Function, sources: Vec<Source>, mode: Mode) -> Self {
        Self {
            e,
            algebra: Algebra::default(),
            function,
            mode,
            sources,
            strides: function
                .parameters()
                .iter()
                .chain(function.results())
                .map(|&value| function.ty(value).strides())
                .collect(),
            words: FxHashMap::default(),
            product: None,
            squares: None,
            abreast: None,
            ahead: Vec::new(),
            prefetches: false,
            streams: false,
            runs_down_strips: false,
            dense_lane_bits: None,
            stores: None,
            waiting: None,
            uses: OnceCell::new(),
            known: FxHashMap::default(),
            history: Vec::new(),
        }
    }

    /// Forgets afterwards what `body` emits, which is inside a loop or a branch.
    pub fn scoped<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let mark = self.history.len();
        let result = body(self);
        self.history.drain(mark..).for_each(|key| drop(self.known.remove(&key)));
        result
    }

    /// A word that is known to be below `count`, as an expression.
    pub fn bind(&mut self, word: Word, count: usize) -> Expr {
        if let Some(constant) = self.e.known(word) {
            return self.algebra.constant(constant);
        }
        let variable = self.algebra.variable(count);
        self.words.extend(self.algebra.as_atom(variable).map(|atom| (atom, word)));
        variable
    }

    pub fn remember(&mut self, value: Value, index: &[Expr], pack: Pack) {
        self.history.push((value, Index::from_slice(index)));
        self.known.insert((value, Index::from_slice(index)), pack);
    }

    pub fn value_at(&mut self, value: Value, position: Expr) -> Pack {
        let index = self.algebra.index_at(position, &self.function.ty(value).shape);
        self.value(value, &index)
    }

    /// All of a small value's elements.
    pub fn whole(&mut self, value: Value) -> Vec<Pack> {
        let count = self.function.ty(value).count();
        let element = |position| {
            let position = self.algebra.constant(position as i64);
            self.value_at(value, position)
        };
        (0..count).map(element).collect()
    }

    pub fn value(&mut self, value: Value, index: &[Expr]) -> Pack {
        let key = (value, Index::from_slice(index));
        if let Some(pack) = self.known.get(&key) {
            return pack.clone();
        }
        let function = self.function;
        let pack = match function.origin(value) {
            Origin::Parameter(i) => {
                let offset = self.algebra.offset(index, &self.strides[i]);
                self.read(i, offset)
            }
            Origin::Instruction(position) => self.compute(&function.instructions()[position], value, index),
        };
        self.remember(value, index, pack.clone());
        pack
    }

    /// The `x` of a sum `1 + exp(x)`, if nothing else needs the exponential.
    fn exponent_beside_one(&mut self, sum: &Instruction, index: &[Expr]) -> Option<Pack> {
        let function = self.function;
        let argument = |side: usize| {
            let exp = function.producer(sum.operands[side]).filter(|i| i.op == Op::Unary(UnaryOp::Exp))?;
            let uses = self.uses.get_or_init(|| function.use_counts());
            (uses[exp.result().index()] == 1).then_some((exp.operands[0], sum.operands[1 - side]))
        };
        let (x, other) = (0..2).find_map(argument)?;
        let other = self.value(other, index);
        (other.is_uniform() && self.e.known_float(&other) == Some(1.0)).then(|| self.value(x, index))
    }

    fn compute(&mut self, instruction: &Instruction, value: Value, index: &[Expr]) -> Pack {
        let ty = self.function.ty(value);
        if let Some(choices) = choices(&mut self.algebra, self.function, instruction, index, Edges::Clamped) {
            let mut chosen: Option<Pack> = None;
            for choice in choices.iter().rev() {
                let element = self.value(choice.value, &choice.index);
                chosen = Some(match chosen {
                    None => element,
                    Some(otherwise) => {
                        let holds = self.all(&choice.conditions);
                        self.e.select(&holds, &element, &otherwise)
                    }
                });
            }
            return chosen.expect("there is a last choice");
        }
        match &instruction.op {
            Op::Constant(literal) => {
                let packs: Vec<Pack> = (0..ty.count()).map(|i| self.e.constant(ty.element, literal.bits(i))).collect();
                let position = self.algebra.position(index, &ty.shape);
                self.pick(&packs, position)
            }
            Op::Iota { dimension, .. } => {
                let positions = self.pack(index[*dimension]);
                let needs_f32 = matches!(ty.element, ElementType::F16 | ElementType::Bf16);
                let positions = if needs_f32 { self.e.convert(&positions, ElementType::F32) } else { positions };
                self.e.convert(&positions, ty.element)
            }
            Op::Dot { .. } => self.product.clone().expect("a dot is in a contraction kernel"),
            Op::Reduce { dimensions, body } => {
                let packs = self.reduce(instruction, dimensions, body, index);
                instruction
                    .results
                    .iter()
                    .zip(&packs)
                    .for_each(|(&result, pack)| self.remember(result, index, pack.clone()));
                packs[value.index() - instruction.result().index()].clone()
            }
            Op::Barrier => self.value(instruction.operands[value.index() - instruction.result().index()], index),
            Op::While { .. } | Op::Case(_) | Op::Call(_) => self.control(instruction, value, index),
            Op::Select if is_recovery(self.function, instruction) => self.recover(instruction, index),
            Op::Binary(BinaryOp::Add) if let Some(x) = self.exponent_beside_one(instruction, index) => {
                self.e.formula([&x], |[x]| one_plus_exp_of_negative(-x))
            }
            op => {
                let x: Vec<Pack> = instruction.operands.iter().map(|&operand| self.value(operand, index)).collect();
                match op {
                    Op::Unary(op) => self.e.unary(*op, &x[0]),
                    Op::Binary(op) => self.e.binary(*op, &x[0], &x[1]),
                    Op::Compare(comparison) => self.e.compare(*comparison, &x[0], &x[1]),
                    Op::Select => self.e.select(&x[0], &x[1], &x[2]),
                    Op::Fma => self.e.fma(&x[0], &x[1], &x[2]),
                    Op::Convert(element) => self.e.convert(&x[0], *element),
                    Op::Bitcast(element) => self.e.bitcast(&x[0], *element),
                    _ => panic!("a kernel cannot hold {}", op.name()),
                }
            }
        }
    }
}
