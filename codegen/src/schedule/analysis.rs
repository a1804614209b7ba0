//! Access analysis: what a kernel would load, test and compute at one symbolic point of its loops.

use hlolift_frontend::{BinaryOp, Dims, ElementType, Function, Op, Origin, Value, pick};
use hlolift_passes::cost::{TINY_REDUCTION, element_cost};
use rustc_hash::FxHashSet;

use super::reduce::{Order, is_of_short_rows, reduction_order};
use crate::index::{Algebra, Atom, AtomKind, Condition, Edges, Expr, Index, choices, unreduced};

#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The operand, or past those the result. An iota counts as an access of none.
    pub array: Option<usize>,
    pub offset: Expr,
    /// How often it happens for each point of the nest.
    pub count: f64,
    pub is_store: bool,
    pub bytes: usize,
}

impl Access {
    /// Whether it lies inside the loops of a reduction.
    pub fn is_reduced(&self) -> bool {
        self.count > TINY_REDUCTION as f64
    }
}

/// The cost of the arithmetic for one point.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub outside: f64,
    /// Inside the loops of a reduction.
    pub reduced: f64,
}

pub struct Analysis<'a> {
    pub algebra: &'a mut Algebra,
    function: &'a Function,
    /// Of each parameter, and then of each result.
    strides: &'a [Dims],
    seen: FxHashSet<(Value, Index)>,
    pub accesses: Vec<Access>,
    pub conditions: Vec<Condition>,
    pub work: Work,
    /// The instructions that one point emits, roughly.
    pub size: usize,
    /// How many more of its values have 64 bits than have fewer.
    wide_majority: isize,
    pub(super) dense_lane_bits: Option<usize>,
    /// The counters of the reductions that vectors could run along.
    pub reduction_axes: Vec<Atom>,
    /// The registers that a reduction keeps for each register of lanes, if there is a reduction with a loop.
    pub accumulators: usize,
    /// Whether it has a reduction of which [`is_of_short_rows`] holds.
    pub has_unrolled_rows: bool,
    /// Whether it reduces floats to their maximum or minimum, each step of which takes three registers.
    pub(super) has_float_extreme: bool,
}

impl<'a> Analysis<'a> {
    pub fn new(algebra: &'a mut Algebra, function: &'a Function, strides: &'a [Dims]) -> Self {
        Self {
            algebra,
            function,
            strides,
            seen: FxHashSet::default(),
            accesses: Vec::new(),
            conditions: Vec::new(),
            work: Work::default(),
            size: 0,
            wide_majority: 0,
            dense_lane_bits: None,
            reduction_axes: Vec::new(),
            accumulators: 0,
            has_unrolled_rows: false,
            has_float_extreme: false,
        }
    }

    /// The width of the lanes that most of its values have.
    pub fn lane_bits(&self) -> usize {
        self.dense_lane_bits.unwrap_or(if self.wide_majority > 0 { 64 } else { 32 })
    }

    /// Notes the evaluation of a value at a row-major position.
    pub fn read_at(&mut self, value: Value, position: Expr) -> Index {
        let index = self.algebra.index_at(position, &self.function.ty(value).shape);
        self.read(value, index.clone());
        index
    }

    pub fn read(&mut self, value: Value, index: Index) {
        self.visit(value, index, 1.0);
    }

    pub fn write(&mut self, result: usize, index: &[Expr]) {
        let (array, ty) =
            (self.function.parameters().len() + result, self.function.ty(self.function.results()[result]));
        let offset = self.algebra.offset(index, &self.strides[array]);
        self.accesses.push(Access {
            array: Some(array),
            offset,
            count: 1.0,
            is_store: true,
            bytes: ty.element.bytes(),
        });
    }

    fn visit(&mut self, value: Value, index: Index, count: f64) {
        let function = self.function;
        let value = function.producer(value).map_or(value, |instruction| instruction.result());
        if !self.seen.insert((value, index.clone())) {
            return;
        }
        let ty = function.ty(value);
        if ty.count() > 1 && ty.element != ElementType::Pred {
            self.wide_majority += if ty.element.bits() == 64 { 1 } else { -1 };
        }
        let instruction = match function.origin(value) {
            Origin::Instruction(position) => &function.instructions()[position],
            Origin::Parameter(i) => {
                let offset = self.algebra.offset(&index, &self.strides[i]);
                self.accesses.push(Access {
                    array: Some(i),
                    offset,
                    count,
                    is_store: false,
                    bytes: ty.element.bytes(),
                });
                self.size += 1;
                return self.visit_elements(offset, count);
            }
        };
        if let Some(choices) = choices(self.algebra, function, instruction, &index, Edges::Open) {
            let share = if choices.len() > 2 { count / choices.len() as f64 } else { count };
            for choice in choices {
                self.conditions.extend(choice.conditions);
                self.visit(choice.value, choice.index, share);
            }
            return;
        }
        let cost = element_cost(&instruction.op);
        self.size += cost;
        let mut index = index;
        let mut count = count;
        let mut operands = &instruction.operands[..];
        match &instruction.op {
            Op::Iota { dimension, .. } => {
                self.accesses.push(Access {
                    array: None,
                    offset: index[*dimension],
                    count: 0.0,
                    is_store: false,
                    bytes: 4,
                });
            }
            Op::Reduce { dimensions, body } => {
                let sizes = pick(&function.ty(operands[0]).shape, dimensions);
                let counters: Index = sizes.iter().map(|&size| self.algebra.variable(size)).collect();
                let (combined, order) = (sizes.iter().product::<usize>(), reduction_order(body));
                self.has_unrolled_rows |= is_of_short_rows(function, instruction);
                self.has_float_extreme |=
                    ty.element.is_float() && matches!(order, Order::Operation(BinaryOp::Maximum | BinaryOp::Minimum));
                if combined > TINY_REDUCTION {
                    self.accumulators = self.accumulators.max(instruction.results.len());
                    if order != Order::Fixed {
                        self.reduction_axes.extend(counters.iter().filter_map(|&x| self.algebra.as_atom(x)));
                    }
                }
                (index, operands) = (unreduced(&index, dimensions, &counters), &operands[..operands.len() / 2]);
                count *= combined as f64;
            }
            // The microkernel has the product in registers.
            Op::Matmul(_) => return,
            _ => {}
        }
        *if count > TINY_REDUCTION as f64 { &mut self.work.reduced } else { &mut self.work.outside } +=
            cost as f64 * count;
        operands.iter().for_each(|&operand| self.visit(operand, index.clone(), count));
    }

    /// Visits the indices that an offset looks up.
    fn visit_elements(&mut self, offset: Expr, count: f64) {
        for (atom, _) in self.algebra.sum(offset).terms.clone() {
            match self.algebra.kind(atom).clone() {
                AtomKind::Element(value, index) => self.visit(value, index, count),
                AtomKind::Quotient(x, _) | AtomKind::Remainder(x, _) | AtomKind::Clamped(x) => {
                    self.visit_elements(x, count)
                }
                AtomKind::Lane | AtomKind::Variable(_) => {}
            }
        }
    }
}
