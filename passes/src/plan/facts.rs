//! Aliases and liveness: what is known of a function before any buffer is chosen.
//!
//! Values that are other names for each other are one "array", which is numbered as the first of them.

use hlolift_frontend::{Function, Instruction, Op, Origin, Value};

use super::inlining::unrolled_work;
use super::{Convention, Host, Passing, Returning};
use crate::cost::is_small;
use crate::fusion::{read_in_step, targets};

/// How much work one function may have unrolled into it. Further small kernels are called, and equal ones shared.
const UNROLLING_BUDGET: usize = 20_000;

/// The most elements that a loop or a branch passes in registers, of which nearly all are then spills on the stack.
const MOST_PASSED: usize = 2048;

/// A loop copies an array of up to this many bytes back, sooner than keep two buffers for it.
const LARGEST_COPIED: usize = 256;

pub struct Facts<'f> {
    pub function: &'f Function,
    arrays: Vec<usize>,
    /// By array: the last step that reads it. The epilogue is the step after the last.
    pub last_use: Vec<usize>,
    /// By step.
    pub is_unrolled: Vec<bool>,
    /// By step: whether it is a loop or a branch whose small arrays travel in registers.
    pub passes_registers: Vec<bool>,
}

/// The operand that a result is another name for.
fn aliased(instruction: &Instruction, result: usize) -> Option<Value> {
    match &instruction.op {
        Op::Reshape(_) | Op::Barrier => Some(instruction.operands[result]),
        Op::While { body, .. } if body.parameters()[result] == body.results()[result] => {
            Some(instruction.operands[result])
        }
        _ => None,
    }
}

/// The parameter that a value is, perhaps changed in place, on some path through a function.
fn carried_parameter(function: &Function, mut value: Value) -> Option<usize> {
    loop {
        let instruction = match function.origin(value) {
            Origin::Parameter(i) => return Some(i),
            Origin::Instruction(position) => &function.instructions()[position],
        };
        let result = value.index() - instruction.result().index();
        value = aliased(instruction, result)
            .or_else(|| Some(instruction.operands[carried_operand(instruction, result)?]))?;
    }
}

/// The operand whose buffer a result carries on.
pub fn carried_operand(instruction: &Instruction, result: usize) -> Option<usize> {
    match &instruction.op {
        Op::Fusion { kind, body } => targets(kind, body).get(result).copied(),
        Op::While { .. } => Some(result),
        Op::Effect { effect, .. } => effect.aliased_operand(result),
        Op::Case(branches) => branches.iter().find_map(|b| carried_parameter(b, b.results()[result])).map(|i| i + 1),
        _ => None,
    }
}

impl<'f> Facts<'f> {
    pub fn new(function: &'f Function, host: Host) -> Self {
        let mut arrays: Vec<usize> = (0..function.value_count()).collect();
        let mut last_use = vec![0; arrays.len()];
        let (mut is_unrolled, mut budget) = (Vec::new(), if host == Host::Tile { 0 } else { UNROLLING_BUDGET });
        for (position, instruction) in function.instructions().iter().enumerate() {
            for (i, result) in instruction.results.iter().enumerate() {
                arrays[result.index()] =
                    aliased(instruction, i).map_or(result.index(), |operand| arrays[operand.index()]);
            }
            instruction
                .operands
                .iter()
                .chain(&instruction.results)
                .for_each(|v| last_use[arrays[v.index()]] = position);
            let work = match &instruction.op {
                Op::Fusion { kind, body } => unrolled_work(kind, body).filter(|&work| work < budget),
                _ => None,
            };
            budget -= work.unwrap_or(0);
            is_unrolled.push(work.is_some());
        }
        function.results().iter().for_each(|v| last_use[arrays[v.index()]] = is_unrolled.len());
        let passes_registers = |instruction: &Instruction| {
            let counts = instruction.operands.iter().chain(&instruction.results).map(|&v| function.ty(v).count());
            matches!(instruction.op, Op::While { .. } | Op::Case(_))
                && counts.filter(|&count| is_small(count)).sum::<usize>() <= 2 * MOST_PASSED
        };
        let passes_registers = function.instructions().iter().map(passes_registers).collect();
        Self { function, arrays, last_use, is_unrolled, passes_registers }
    }

    pub fn array(&self, value: Value) -> usize {
        self.arrays[value.index()]
    }

    /// Whether a step hands this result on in registers, or a loop or a branch takes this operand so.
    pub fn in_registers(&self, position: usize, value: Value) -> bool {
        is_small(self.function.ty(value).count()) && (self.passes_registers[position] || self.is_unrolled[position])
    }

    /// For a loop's body: the large parameters that are still needed while a kernel writes their next value.
    pub fn outlived_parameters(&self) -> Vec<usize> {
        let function = self.function;
        let is_outlived = |&i: &usize| {
            let (old, new) = (self.array(function.parameters()[i]), Value::new(self.array(function.results()[i])));
            let Some(position) = function.position(new).filter(|_| function.ty(new).bytes() > LARGEST_COPIED) else {
                return false;
            };
            let Instruction { op: Op::Fusion { kind, body }, operands, .. } = &function.instructions()[position] else {
                return false;
            };
            let is_read_elsewhere = || {
                let mut reads = operands.iter().zip(read_in_step(kind, body));
                reads.any(|(&operand, in_step)| self.array(operand) == old && !in_step)
            };
            targets(kind, body).is_empty() && (self.last_use[old] > position || is_read_elsewhere())
        };
        (0..function.parameters().len()).filter(is_outlived).collect()
    }

    /// By array: whether it must be in memory.
    pub fn in_memory(&self, convention: &Convention) -> Vec<bool> {
        let function = self.function;
        let mut needed = vec![false; function.value_count()];
        for (&parameter, passing) in function.parameters().iter().zip(&convention.parameters) {
            needed[parameter.index()] = *passing != Passing::Registers;
        }
        for (position, instruction) in function.instructions().iter().enumerate() {
            for (slot, &operand) in instruction.operands.iter().enumerate() {
                needed[self.array(operand)] |= match &instruction.op {
                    Op::Reshape(_) | Op::Barrier => false,
                    Op::While { .. } if aliased(instruction, slot).is_some() => true,
                    _ => !self.is_unrolled[position] && !self.passes_registers[position],
                };
            }
            for &result in instruction.results.iter().filter(|&&result| self.array(result) == result.index()) {
                needed[result.index()] |= !self.in_registers(position, result);
            }
        }
        for (&result, returning) in function.results().iter().zip(&convention.results) {
            needed[self.array(result)] |= *returning == Returning::Memory;
        }
        needed
    }

    /// By array: the result's buffer that it is bound for, itself or after updates in place.
    pub fn destinations(&self, convention: &Convention) -> Vec<Option<usize>> {
        let mut destination = vec![None; self.function.value_count()];
        for (j, &result) in self.function.results().iter().enumerate() {
            if convention.results[j] == Returning::Memory {
                destination[self.array(result)].get_or_insert(j);
            }
        }
        for (position, instruction) in self.function.instructions().iter().enumerate().rev() {
            for (i, &result) in instruction.results.iter().enumerate() {
                let operand = carried_operand(instruction, i).map(|slot| self.array(instruction.operands[slot]));
                if let Some(operand) =
                    operand.filter(|&a| self.last_use[a] == position && !self.in_registers(position, result))
                {
                    destination[operand] = destination[operand].or(destination[result.index()]);
                }
            }
        }
        destination
    }
}
