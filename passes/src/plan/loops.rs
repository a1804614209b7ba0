//! Loop fusion: a loop of small kernels becomes a single function with vectors, no calls, and its state in registers.

use hlolift_frontend::{ElementType, FusionKind, Instruction, Op};

use super::inlining::suits_vectors;
use super::{Action, Carry, Copying, Loop, Plan};
use crate::cost::{function_work, is_small};
use crate::machine::Machine;

/// A kernel with more work than this might be shared among threads, and a call costs it little.
pub const MOST_WORK: usize = 1 << 16;
/// The most instructions and kernels in one function. Past that, the register allocator is slow, and kernels are
/// better compiled side by side, and once if they are equal.
const MOST_INSTRUCTIONS: usize = 1500;
const MOST_KERNELS: usize = 40;

/// What a loop holds, with the loops and branches inside it.
#[derive(Default)]
struct Contents {
    instructions: usize,
    kernels: usize,
    gains_from_vectors: bool,
    /// The most bytes that one kernel with loops writes.
    longest: usize,
    has_matmul: bool,
}

impl Contents {
    /// `None` if the plan has a step that must be called.
    fn add(&mut self, plan: &Plan) -> Option<()> {
        for (step, instruction) in plan.steps.iter().zip(plan.body.instructions()) {
            match (&step.action, &instruction.op) {
                (Action::Alias, _) => {}
                (Action::While(inner), _) => self.add_loop(inner)?,
                (Action::Case { branches, passes_registers: true }, _) => {
                    branches.iter().try_for_each(|branch| self.add(branch))?
                }
                (Action::Unroll | Action::Vector(_), Op::Fusion { kind, body }) => {
                    self.instructions += body.instructions().len();
                    self.gains_from_vectors |= suits_vectors(kind, body);
                }
                (Action::Launch(_) | Action::Inline(_), Op::Fusion { kind, body })
                    if function_work(body) <= MOST_WORK =>
                {
                    self.instructions += body.instructions().len();
                    self.kernels += 1;
                    self.gains_from_vectors = true;
                    self.longest = body.results().iter().map(|&v| body.ty(v).bytes()).fold(self.longest, usize::max);
                    self.has_matmul |= *kind == FusionKind::Matmul;
                }
                _ => return None,
            }
        }
        let is_long = |how: &Copying| match how {
            Copying::Launch(kernel) | Copying::Inline(kernel) => kernel.operands[0].bytes() > MOST_WORK,
            Copying::Words(_) => false,
        };
        let mut transfers = plan.steps.iter().flat_map(|step| &step.transfers).chain(&plan.epilogue);
        transfers.all(|transfer| !is_long(&transfer.how)).then_some(())
    }

    fn add_loop(&mut self, inner: &Loop) -> Option<()> {
        let is_crowded_out = |i: usize| matches!(inner.state[i], Carry::Memory { .. }) && is_small(inner.count(i));
        (!(0..inner.state.len()).any(is_crowded_out)).then_some(())?;
        self.add(&inner.condition).and_then(|()| self.add(&inner.body))
    }
}

impl Loop {
    fn count(&self, i: usize) -> usize {
        self.body.body.ty(self.body.body.parameters()[i]).count()
    }

    /// The width of the vectors of a function for the whole loop, if it should have one.
    pub(super) fn fused_width(&self, machine: Machine) -> Option<usize> {
        let mut contents = Contents::default();
        contents.add_loop(self)?;
        let fits = contents.instructions <= MOST_INSTRUCTIONS && contents.kernels <= MOST_KERNELS;
        // A matmul's register tile is planned for the machine's own width.
        let short = machine.for_short_vectors();
        let is_short = 8 * contents.longest <= short.vector_bits && !contents.has_matmul;
        (fits && contents.gains_from_vectors && machine.has_vectors()).then_some(if is_short {
            short.vector_bits
        } else {
            machine.vector_bits
        })
    }

    /// Puts the state of a loop inside a function with vectors in those, and its counters in general registers.
    pub(super) fn carry_in_vectors(&mut self, machine: Machine) {
        let mut room = machine.registers() / 2;
        for (i, &parameter) in self.body.body.parameters().iter().enumerate() {
            let (ty, is_vector, is_counter) = (self.body.body.ty(parameter), self.yields_vector(i), self.is_counter(i));
            let registers = ty.count().div_ceil(machine.lanes(ty.element));
            match &mut self.state[i] {
                carry @ Carry::Scalars if is_counter => *carry = Carry::Counter,
                carry @ Carry::Scalars if is_vector => *carry = Carry::Vector,
                Carry::Memory { is_cached, .. } if is_vector && registers <= room => {
                    *is_cached = true;
                    room -= registers;
                }
                _ => {}
            }
        }
    }

    /// Whether a part of the state is an integer that the condition reads.
    fn is_counter(&self, i: usize) -> bool {
        let (condition, parameter) = (&self.condition.body, self.condition.body.parameters()[i]);
        let is_read = |instruction: &Instruction| instruction.operands.contains(&parameter);
        matches!(condition.ty(parameter).element, ElementType::S32 | ElementType::S64)
            && self.count(i) == 1
            && condition.instructions().iter().any(is_read)
    }

    /// Whether the body computes this part of the state in vectors.
    fn yields_vector(&self, i: usize) -> bool {
        let (function, mut value) = (&self.body.body, self.body.body.results()[i]);
        while let Some(position) = function.position(value) {
            let instruction = &function.instructions()[position];
            match (&self.body.steps[position].action, &instruction.op) {
                (Action::Alias, Op::Reshape(_)) => value = instruction.operands[0],
                (Action::Vector(_), _) => return is_small(self.count(i)),
                (action, _) => return matches!(action, Action::Inline(_)),
            }
        }
        self.count(i) >= 4
    }
}
