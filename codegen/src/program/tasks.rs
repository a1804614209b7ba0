//! A `ForEach` is a kernel whose every task runs a plan, with the stack for its arena.

use hlolift_frontend::{ElementType, Instruction, Op};
use hlolift_passes::plan::Plan;

use super::driver::{Argument, Driver, Frame};
use super::{Assembly, Launchable, report};
use crate::emit::{Address, Carried};
use crate::kernel;

impl Driver<'_, '_> {
    pub fn launch_tasks(&mut self, frame: &Frame, instruction: &Instruction, task: &Plan) {
        let Op::ForEach { count, .. } = instruction.op else { unreachable!("the step has tasks") };
        let build = |assembly: &mut Assembly| function(assembly, &report::name(&instruction.op), task, count);
        let compiled = self.assembly.composite(&instruction.op, build);
        let (pointers, operands) = (self.arrays(frame, instruction), frame.plan.body.types(&instruction.operands));
        self.launch(compiled, &pointers, &instruction.op, &operands, &instruction.location);
    }
}

fn function(assembly: &mut Assembly, name: &str, plan: &Plan, tasks: usize) -> Launchable {
    let mut driver = Driver::new(assembly, kernel::SIGNATURE, &[plan]);
    // The first parameter is the task's number.
    let (operand_count, tiles) = (plan.body.parameters().len() - 1, plan.body.types(plan.body.results()));
    let mut operands = driver.pointers(0, operand_count + tiles.len());
    let (stacks, e) = (operands.split_off(operand_count), &mut driver.e);
    let arena = Address::from(e.stack_slot(plan.arena_bytes.max(64)));
    let (open, task, _) = e.begin_loop(e.parameter(1), e.parameter(2), 1, &Carried::default());
    let results = stacks
        .iter()
        .zip(tiles)
        .map(|(stack, tile)| Some(e.element_address(stack.base, task, tile.bytes() as i64)))
        .collect();
    let number = Argument { address: None, registers: Some(vec![e.from_word(ElementType::S32, task)]) };
    let parameters = [number].into_iter().chain(operands.into_iter().map(Argument::from)).collect();
    driver.run(&mut Frame::new(plan, parameters, results, arena), &[]);
    driver.e.end_loop(open, &Carried::default());
    let function = driver.e.finish();
    Launchable { id: assembly.define(name, function), tasks, bits: report::widest_vectors(plan) }
}
