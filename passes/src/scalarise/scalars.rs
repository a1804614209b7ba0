//! Arrays as lists of scalars. A scalar is a row of lanes, or a single number if it is the same in all.

use hlolift_frontend::{
    ArrayType, BinaryOp, Builder, Dims, ElementType, Instruction, Literal, Op, Term, Terms, UnaryOp, Value, other_dims,
    pick, row_major_strides,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::runs::Lanes;
use crate::evaluate::evaluate_op;
use crate::fast_math::FastMath;

#[derive(Clone)]
pub struct Array<'b> {
    shape: Dims,
    /// In row-major order.
    pub elements: Vec<Term<'b>>,
}

impl<'b> Array<'b> {
    fn new(shape: &[usize], mut element: impl FnMut(&[usize]) -> Term<'b>) -> Self {
        let strides = row_major_strides(shape);
        let at = |position: usize| {
            element(&shape.iter().zip(&strides).map(|(size, stride)| position / stride % size).collect::<Dims>())
        };
        Self { shape: shape.into(), elements: (0..shape.iter().product()).map(at).collect() }
    }

    fn at(&self, coordinate: impl Fn(usize) -> usize) -> Term<'b> {
        let step = |position, (d, &size): (usize, &usize)| position * size + if size == 1 { 0 } else { coordinate(d) };
        self.elements[self.shape.iter().enumerate().fold(0, step)]
    }

    /// The elements along some dimensions, in order, where the others have these coordinates.
    fn along(&self, dimensions: &[usize], others: &[usize], coordinates: &[usize]) -> Vec<Term<'b>> {
        let place = |inner: &[usize], d: usize| {
            dimensions
                .iter()
                .zip(inner)
                .chain(others.iter().zip(coordinates))
                .find(|(own, _)| **own == d)
                .map_or(0, |(_, &i)| i)
        };
        Self::new(&pick(&self.shape, dimensions), |inner| self.at(|d| place(inner, d))).elements
    }
}

pub struct Scalars<'b> {
    builder: &'b Builder,
    width: usize,
    fast_math: FastMath,
    known: FxHashMap<(Op, SmallVec<[Value; 3]>), Term<'b>>,
}

impl<'b> Scalars<'b> {
    pub fn new(builder: &'b Builder, width: usize, fast_math: FastMath) -> Self {
        Self { builder, width, fast_math, known: FxHashMap::default() }
    }

    pub fn parameter(&mut self, lanes: &Lanes, value: Value) -> Array<'b> {
        let (shape, has_lanes) = (lanes.item_shape(value), lanes.dimension(value).is_some());
        let rows: Dims = [shape.iter().product()].into_iter().chain(has_lanes.then_some(self.width)).collect();
        let all = self.builder.parameter(ArrayType::new(lanes.function.ty(value).element, &rows));
        let inner = lanes.dimension(value).map_or(1, |d| shape[d..].iter().product());
        let scalar = |i: usize| {
            let bits =
                |literal: &Literal, lane: usize| literal.bits((i / inner * lanes.count + lane) * inner + i % inner);
            let row = all.slice_along(0, i..i + 1, 1);
            match lanes.constant(value) {
                _ if !has_lanes => row.reshape(&[]),
                Some(literal) if (1..lanes.count).all(|lane| bits(literal, lane) == bits(literal, 0)) => {
                    self.constant(all.element(), bits(literal, 0))
                }
                _ => row,
            }
        };
        Array { elements: (0..rows[0]).map(scalar).collect(), shape }
    }

    fn constant(&mut self, element: ElementType, bits: u64) -> Term<'b> {
        self.shared(Op::Constant(Literal::from_bits(ArrayType::scalar(element), [bits])), &[])
    }

    fn shared(&mut self, op: Op, operands: &[Term<'b>]) -> Term<'b> {
        let key = (op, operands.iter().map(|operand| operand.value).collect());
        *self.known.entry(key).or_insert_with_key(|(op, _)| self.builder.apply(op.clone(), operands))
    }

    pub fn row(&mut self, scalar: Term<'b>) -> Term<'b> {
        let spread = Op::Broadcast { shape: Dims::from_slice(&[1, self.width]), dimensions: Dims::new() };
        if scalar.rank() == 0 { self.shared(spread, &[scalar]) } else { scalar }
    }

    /// What an operation with a constant comes to without computing.
    fn shortcut(&mut self, op: &Op, x: &[Term<'b>], side: usize) -> Option<Term<'b>> {
        let (Op::Binary(op), Some(number)) = (op, x[side].literal()?.float(0)) else { return None };
        let (other, is_zero) = (x[1 - side], number == 0.0 && self.fast_math.finite);
        match op {
            _ if !other.element().is_float() => None,
            BinaryOp::Multiply if number == 1.0 => Some(other),
            BinaryOp::Multiply if number == -1.0 => Some(self.compute(&Op::Unary(UnaryOp::Negate), &[other])),
            BinaryOp::Multiply if is_zero => Some(x[side]),
            BinaryOp::Add if is_zero => Some(other),
            BinaryOp::Subtract if is_zero && side == 1 => Some(other),
            BinaryOp::Subtract if is_zero => Some(self.compute(&Op::Unary(UnaryOp::Negate), &[other])),
            _ => None,
        }
    }

    fn compute(&mut self, op: &Op, x: &[Term<'b>]) -> Term<'b> {
        let constants: Option<Vec<Literal>> = x.iter().map(|operand| operand.literal()).collect();
        if let Some(Ok(mut folded)) = constants.map(|constants| evaluate_op(op, &constants)) {
            return self.shared(Op::Constant(folded.remove(0)), &[]);
        }
        if let Some(result) = (0..x.len()).find_map(|side| self.shortcut(op, x, side)) {
            return result;
        }
        let has_lanes = x.iter().any(|operand| operand.rank() > 0);
        let mut operands: Terms =
            x.iter().map(|&operand| if has_lanes { self.row(operand) } else { operand }).collect();
        if matches!(op, Op::Binary(BinaryOp::Add | BinaryOp::Multiply)) {
            operands.sort_by_key(|operand| operand.value);
        }
        self.shared(op.clone(), &operands)
    }

    /// The scalars of an instruction's result. `arrays` has the run's inputs and its values so far.
    pub fn apply(&mut self, lanes: &Lanes, instruction: &Instruction, arrays: &mut FxHashMap<Value, Array<'b>>) {
        for operand in &instruction.operands {
            if let Some(producer) = lanes.free_producer(*operand).filter(|_| !arrays.contains_key(operand)) {
                self.apply(lanes, producer, arrays);
            }
        }
        let x: Vec<&Array> = instruction.operands.iter().map(|value| &arrays[value]).collect();
        let array = self.array(&instruction.op, &x, &lanes.item_shape(instruction.result()));
        arrays.insert(instruction.result(), array);
    }

    fn array(&mut self, op: &Op, x: &[&Array<'b>], shape: &[usize]) -> Array<'b> {
        let mut position = 0..;
        Array::new(shape, |index| {
            let position = position.next().expect("it has no end");
            match op {
                Op::Constant(literal) => self.constant(literal.ty().element, literal.bits(position)),
                Op::Reshape(_) => x[0].elements[position],
                Op::Broadcast { dimensions, .. } => x[0].at(|d| index[dimensions[d]]),
                Op::Transpose(permutation) => x[0].along(&[], permutation, index)[0],
                Op::Slice(slices) => x[0].at(|d| slices[d].start + index[d] * slices[d].stride),
                Op::Reverse(reversed) => {
                    x[0].at(|d| if reversed.contains(&d) { shape[d] - 1 - index[d] } else { index[d] })
                }
                Op::Pad(pads) => {
                    let inner = |d: usize| {
                        let (offset, step) =
                            (usize::try_from(index[d] as i64 - pads[d].low).ok()?, pads[d].interior + 1);
                        (offset % step == 0 && offset / step < x[0].shape[d]).then_some(offset / step)
                    };
                    (0..shape.len())
                        .map(inner)
                        .collect::<Option<Dims>>()
                        .map_or(x[1].elements[0], |inner| x[0].at(|d| inner[d]))
                }
                &Op::Concatenate(along) => {
                    let mut offset = index[along];
                    let part =
                        x.iter().find(|part| offset.checked_sub(part.shape[along]).map(|rest| offset = rest).is_none());
                    part.expect("the parts cover it").at(|d| if d == along { offset } else { index[d] })
                }
                Op::Reduce { dimensions, body } => {
                    let op = Op::Binary(body.as_reorderable().expect("the run has checked it"));
                    let terms = x[0].along(dimensions, &other_dims(x[0].shape.len(), dimensions), index);
                    terms.into_iter().fold(x[1].elements[0], |total, term| self.compute(&op, &[total, term]))
                }
                Op::Dot { dims, element } => {
                    let (batch, rows) = (dims.lhs.batch.len(), dims.lhs.free(x[0].shape.len()).len());
                    let sides = [(x[0], &dims.lhs, batch), (x[1], &dims.rhs, batch + rows)];
                    let [lhs, rhs] = sides.map(|(array, side, first)| {
                        let others = [&side.batch[..], &side.free(array.shape.len())].concat();
                        array.along(&side.contracting, &others, &[&index[..batch], &index[first..]].concat())
                    });
                    let zero = self.constant(*element, 0);
                    lhs.into_iter().zip(rhs).fold(zero, |sum, (a, b)| {
                        let product = self.compute(&Op::Binary(BinaryOp::Multiply), &[a, b]);
                        self.compute(&Op::Binary(BinaryOp::Add), &[sum, product])
                    })
                }
                _ => self.compute(op, &x.iter().map(|operand| operand.elements[position]).collect::<Terms>()),
            }
        })
    }
}
