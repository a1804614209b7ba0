//! Emits the elements of a fusion's values, on demand: `value(v, index)` walks back to the parameters.
//!
//! An index that holds the lane atom gives a vector. Each element is emitted once within a loop's body.

use hlolift_frontend::{BinaryOp, Comparison, Dims, ElementType, Function, Idiom, Instruction, Op, Origin, Value};
use rustc_hash::FxHashMap;

use super::memory::Source;
use super::{bodies, reduce};
use crate::emit::math::one_plus_exp_of_negative;
use crate::emit::{Carried, Emitter, Likelihood, Pack, Word};
use crate::index::{Algebra, Atom, Choice, Edges, Expr, Index, choices};
use crate::schedule::ElementPlan;

/// The copies of a body that unroll-and-jam has put side by side. The first does some work for all of them.
pub struct Jam {
    /// It is a known word while each copy is emitted.
    pub counter: Atom,
    /// Whether they are neighbours, whose strided loads make a square.
    pub transposes: bool,
    /// The packs of each copy, for a reduction at an index or a parameter at an offset.
    pub shared: FxHashMap<(Value, Index), Vec<Vec<Pack>>>,
}

pub struct Elements<'a> {
    pub e: &'a mut Emitter,
    pub algebra: Algebra,
    pub function: &'a Function,
    pub plan: &'a ElementPlan,
    pub sources: Vec<Source>,
    /// Of each parameter, and then of each result.
    pub strides: Vec<Dims>,
    /// In a reducer or a comparator, every value has this many lanes of its own, whatever its index.
    pub lanewise: Option<usize>,
    /// The value of each variable.
    pub words: FxHashMap<Atom, Word>,
    pub jam: Option<Jam>,
    known: FxHashMap<(Value, Index), Pack>,
    /// The keys of `known`, oldest first.
    history: Vec<(Value, Index)>,
}

impl<'a> Elements<'a> {
    pub fn new(
        e: &'a mut Emitter,
        function: &'a Function,
        sources: Vec<Source>,
        strides: Vec<Dims>,
        plan: &'a ElementPlan,
    ) -> Self {
        let (algebra, words, known, history) = Default::default();
        Self { e, algebra, function, plan, sources, strides, lanewise: None, words, jam: None, known, history }
    }

    /// For parameters in row-major order.
    pub fn dense(e: &'a mut Emitter, function: &'a Function, sources: Vec<Source>, plan: &'a ElementPlan) -> Self {
        let strides = function.parameters().iter().map(|&value| function.ty(value).strides()).collect();
        Self::new(e, function, sources, strides, plan)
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

    /// All of a small value's elements in one pack.
    pub fn vector(&mut self, value: Value) -> Pack {
        let count = self.function.ty(value).count();
        let position = self.algebra.lane(count);
        let pack = self.value_at(value, position);
        self.e.splat(&pack, count)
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

    fn cold_select(&mut self, select: &Instruction, index: &[Expr]) -> Pack {
        let [failed, usual] = [0, 2].map(|operand| self.value(select.operands[operand], index));
        let (lanes, any) = (failed.lanes.max(usual.lanes), self.e.any(&failed));
        let usual = self.e.splat(&usual, lanes);
        let mut branch = self.e.begin_if(any, Likelihood::Cold);
        let recovered = self.scoped(|this| this.value(select.operands[1], index));
        let mixed = self.e.select(&failed, &recovered, &usual);
        self.e.begin_else(&mut branch, &Carried::packs([mixed]));
        self.e.end_if(branch, &Carried::packs([usual])).packs.remove(0)
    }

    /// Whether there is a choice to make, and the same for all lanes.
    fn are_uniform(&self, choices: &[Choice]) -> bool {
        let mut conditions = choices.iter().flat_map(|choice| &choice.conditions);
        choices.len() > 1 && conditions.all(|condition| self.algebra.lanes(condition.expr).is_none())
    }

    fn first_that_holds(&mut self, choices: &[Choice], lanes: usize) -> Pack {
        let (first, others) = choices.split_first().expect("there is a last choice");
        let own = |this: &mut Self| {
            let element = this.value(first.value, &first.index);
            this.e.splat(&element, lanes)
        };
        let mut holds = self.e.word(1);
        for condition in first.conditions.iter().filter(|_| !others.is_empty()) {
            let (x, max) = (self.word(condition.expr), self.e.word(condition.max));
            let is_within = self.e.compare_unsigned_words(Comparison::Le, x, max);
            holds = if self.e.known(holds) == Some(1) { is_within } else { self.e.and(holds, is_within) };
        }
        match self.e.known(holds) {
            Some(0) => self.first_that_holds(others, lanes),
            Some(_) => own(self),
            None => {
                let mut branch = self.e.begin_if(holds, Likelihood::Even);
                let element = self.scoped(own);
                self.e.begin_else(&mut branch, &Carried::packs([element]));
                let other = self.scoped(|this| this.first_that_holds(others, lanes));
                self.e.end_if(branch, &Carried::packs([other])).packs.remove(0)
            }
        }
    }

    fn compute(&mut self, instruction: &Instruction, value: Value, index: &[Expr]) -> Pack {
        let ty = self.function.ty(value);
        if let Some(choices) = choices(&mut self.algebra, self.function, instruction, index, Edges::Clamped) {
            // Jammed copies share what the first computes, which a branch would hide from them.
            if self.plan.branched.contains(&value) && self.jam.is_none() && self.are_uniform(&choices) {
                let lanes = index.iter().find_map(|&i| self.algebra.lanes(i)).unwrap_or(1);
                return self.first_that_holds(&choices, lanes);
            }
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
            // The microkernel has left the sums of the point at hand under no index.
            Op::Matmul(_) => self.known[&(value, Index::new())].clone(),
            Op::Reduce { dimensions, body } => {
                let packs = reduce::emit(self, instruction, dimensions, body, index);
                instruction
                    .results
                    .iter()
                    .zip(&packs)
                    .for_each(|(&result, pack)| self.remember(result, index, pack.clone()));
                packs[value.index() - instruction.result().index()].clone()
            }
            Op::Barrier => self.value(instruction.operands[value.index() - instruction.result().index()], index),
            Op::While { .. } | Op::Case(_) | Op::Call(_) => bodies::control(self, instruction, value, index),
            Op::Select if self.plan.cold_selects.contains(&value) => self.cold_select(instruction, index),
            op => {
                let x: Vec<Pack> = instruction.operands.iter().map(|&operand| self.value(operand, index)).collect();
                match op {
                    Op::Unary(op) => self.e.unary(*op, &x[0]),
                    Op::Binary(op) => self.e.binary(*op, &x[0], &x[1]),
                    Op::Compare(comparison) => self.e.compare(*comparison, &x[0], &x[1]),
                    Op::Select => self.e.select(&x[0], &x[1], &x[2]),
                    Op::Idiom(Idiom::Term) => self.e.binary(BinaryOp::Multiply, &x[0], &x[1]),
                    Op::Idiom(Idiom::OnePlusExp) => self.e.formula([&x[0]], |[x]| one_plus_exp_of_negative(-x)),
                    Op::Fma => self.e.fma(&x[0], &x[1], &x[2]),
                    Op::Convert(element) => self.e.convert(&x[0], *element),
                    Op::Bitcast(element) => self.e.bitcast(&x[0], *element),
                    _ => panic!("a kernel cannot hold {}", op.name()),
                }
            }
        }
    }
}
