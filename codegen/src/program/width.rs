//! The width of a program's kernels.
//!
//! After a 512-bit instruction some Intel cores keep a lower clock for a while. The fill of a scan's result then costs
//! the scalar loop behind it a quarter of its speed. So a program of narrow loops with little else stays at 256 bits.

use hlolift_frontend::{Function, Instruction, Op};
use hlolift_passes::cost::function_work;
use hlolift_passes::plan::{Action, Plan, Step};

use super::loops::{Loop, MOST_WORK};

const NARROW: u32 = 256;
/// With no more work than this for each element that it stores, a kernel mostly waits for memory.
const LIGHT_WORK: usize = 16;

pub fn kernel_bits(plans: &[Plan], widest: u32) -> u32 {
    let has_loop = |plan: &Plan| plan.steps.iter().any(|step| matches!(step.action, Action::While { .. }));
    let is_narrow = widest > NARROW && plans.iter().all(|plan| has_loop(plan) && gains_little(plan, widest, false));
    if is_narrow { NARROW } else { widest }
}

/// Whether the widest vectors would do next to nothing for a plan.
fn gains_little(plan: &Plan, widest: u32, is_repeated: bool) -> bool {
    let is_narrow = |(step, instruction): (&Step, &Instruction)| match (&step.action, &instruction.op) {
        (Action::Alias | Action::Inline, _) => true,
        _ if let Some(plans) = Loop::of(step) => match plans.vector_bits(widest) {
            Some(bits) => bits <= NARROW,
            None => gains_little(plans.condition, widest, true) && gains_little(plans.body, widest, true),
        },
        (Action::Case(branches), _) => branches.iter().all(|branch| gains_little(branch, widest, is_repeated)),
        (Action::Launch { .. }, Op::Fusion { body, .. }) => !is_repeated && is_light(body),
        _ => false,
    };
    plan.steps.iter().zip(plan.body.instructions()).all(is_narrow)
}

fn is_light(kernel: &Function) -> bool {
    let stored = kernel.results().iter().map(|&value| kernel.ty(value).count()).fold(0, usize::saturating_add);
    function_work(kernel) <= MOST_WORK.max(stored.saturating_mul(LIGHT_WORK))
}
