//! The options that trade precision for speed or size. None changes the function's interface.
//!
//! | Pass | Before | After |
//! |---|---|---|
//! | `convert-types` | `exp(x)` in f64 | `convert<f64>(exp(convert<f32>(x)))` |
//! | `reduce-precision` | `a + b` | `reduce-precision(a + b)` |
//! | `store-as` | `dot(x, w)` | `dot(x, convert<f32>(w'))`, for a constant `w'` of bf16 |

use hlolift_frontend::{Body, Builder, ElementType, Extended, Op, Terms};

use crate::cost::is_movement;
use crate::evaluate::evaluate_op;
use crate::retype::{ComputeAs, translate};
use crate::rewrite::{Usage, map_functions, one, rebuild};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Precision {
    /// Drop the roundings between operations on floats narrower than f32.
    pub excess: bool,
    /// The type for weights, and for values that only contractions read.
    pub store_as: Option<ElementType>,
    /// Compute each first type as the second.
    pub conversions: Vec<(ElementType, ElementType)>,
    pub roundings: Vec<Rounding>,
}

/// A rounding to a narrower format, after each operation with one of these opcodes, or after all that compute.
#[derive(Clone, Debug, PartialEq)]
pub struct Rounding {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub opcodes: Vec<String>,
}

impl Precision {
    /// `convert-types`: the entry converts its parameters and results, and all between is in the other types.
    pub fn convert_types(&self, root: &Body) -> Body {
        if self.conversions.is_empty() {
            return root.clone();
        }
        let given = |element| self.conversions.iter().find(|(from, _)| *from == element).map(|&(_, to)| to);
        let computed = |element: ElementType| match (given(element), given(element.real())) {
            (Some(to), _) => to,
            (None, Some(ElementType::F32)) => ElementType::C64,
            (None, Some(ElementType::F64)) => ElementType::C128,
            _ => element,
        };
        let inner = translate(root, &ComputeAs(computed));
        Builder::function(root.name(), &root.types(root.parameters()), |builder, parameters| {
            let arguments: Terms = parameters.iter().map(|x| x.convert(computed(x.element()))).collect();
            builder
                .inline(&inner, &arguments)
                .iter()
                .zip(root.results())
                .map(|(x, &old)| x.convert(root.ty(old).element))
                .collect()
        })
    }

    /// `reduce-precision`. A reduction rounds its result, and not each of its steps.
    pub fn insert_roundings(&self, root: &Body) -> Body {
        if self.roundings.is_empty() {
            return root.clone();
        }
        map_functions(root, |body, usage| {
            rebuild(body, |builder, instruction, operands| {
                let op = &instruction.op;
                let only_passes_on = is_movement(op)
                    || matches!(op, Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Barrier | Op::Select);
                let applies = |rounding: &&Rounding| {
                    if rounding.opcodes.is_empty() {
                        !only_passes_on
                    } else {
                        rounding.opcodes.iter().any(|opcode| opcode == op.name())
                    }
                };
                let &Rounding { exponent_bits, mantissa_bits, .. } =
                    self.roundings.iter().rfind(applies).filter(|_| usage != Usage::Scalar)?;
                let rounding = Op::Extended(Extended::ReducePrecision { exponent_bits, mantissa_bits });
                let results = builder.push(op.clone(), operands).into_iter();
                Some(
                    results
                        .map(|x| if x.element().is_float() { builder.apply(rounding.clone(), &[x]) } else { x })
                        .collect(),
                )
            })
        })
    }

    /// `store-as`: narrows each f32 constant that a contraction or a gather reads, and each computed f32 array that
    /// only contractions read. Those widen it again as they load it.
    pub fn narrow_storage(&self, root: &Body) -> Body {
        let Some(narrow) = self.store_as else { return root.clone() };
        map_functions(root, |body, _| {
            let is_contraction = |op: &Op| matches!(op, Op::Dot { .. } | Op::Convolution { .. });
            let mut other_uses = body.use_counts();
            let contractions = body.instructions().iter().filter(|instruction| is_contraction(&instruction.op));
            contractions.flat_map(|instruction| &instruction.operands).for_each(|value| other_uses[value.index()] -= 1);
            rebuild(body, |builder, instruction, operands| {
                let is_gather = matches!(instruction.op, Op::Gather { .. });
                let is_stored = |position: usize| match operands[position].producer() {
                    _ if operands[position].element() != ElementType::F32 => false,
                    Some((Op::Constant(_), _)) => is_contraction(&instruction.op) || is_gather,
                    Some((op, _)) => {
                        is_contraction(&instruction.op)
                            && !is_movement(&op)
                            && other_uses[instruction.operands[position].index()] == 0
                    }
                    None => false,
                };
                let stored = |position: usize| match operands[position].literal() {
                    _ if !is_stored(position) => Some(operands[position]),
                    Some(weights) => Some(builder.constant(evaluate_op(&Op::Convert(narrow), &[weights]).ok()?.pop()?)),
                    None => Some(operands[position].convert(narrow)),
                };
                (0..operands.len()).find(|&position| is_stored(position))?;
                let result =
                    builder.apply(instruction.op.clone(), &(0..operands.len()).map(stored).collect::<Option<Terms>>()?);
                one(result.convert(body.ty(instruction.result()).element))
            })
        })
    }
}
