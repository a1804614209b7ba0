//! Calls from a plan's code: of kernels, on this thread or through the context; of other plans; and of the runtime.

use std::mem::offset_of;
use std::sync::Arc;

use hlolift_frontend::{ArrayType, Comparison, ElementType, Instruction, Location, Op, RuntimeCall, Value};
use hlolift_passes::plan::{Copying, Kernel, Plan};
use hlolift_runtime::Context;

use super::driver::{self, Driver, Frame};
use super::{CallOut, Launch, Launchable};
use crate::code::FunctionId;
use crate::emit::{Access, Address, Carried, Likelihood, Signature, Word};
use crate::kernel::{self, Source};

impl Driver<'_, '_> {
    fn fill_table(&mut self, words: &[Word]) {
        for (i, &word) in words.iter().enumerate() {
            self.e.store_word(ElementType::U64, word, Address::from(self.table).plus(8 * i as i64));
        }
    }

    /// The addresses of an instruction's operands, and then of its results.
    pub fn arrays(&mut self, frame: &Frame, instruction: &Instruction) -> Vec<Word> {
        let word = |&value: &Value| {
            let address = self.address(frame, value);
            self.e.fresh_address_word(address)
        };
        instruction.operands.iter().chain(&instruction.results).map(word).collect()
    }

    /// Runs all of a kernel's tasks.
    pub fn launch(
        &mut self,
        kernel: Launchable,
        pointers: &[Word],
        op: &Op,
        operands: &[ArrayType],
        location: &Location,
    ) {
        self.fill_table(pointers);
        let (zero, tasks) = (self.e.word(0), self.e.word(kernel.tasks as i64));
        self.enter(|this| Launch {
            name: format!("{}.{}", kernel.id.0, this.assembly.functions.emitted[kernel.id.0 as usize].0),
            vector_bits: kernel.bits as u32,
            tasks: kernel.tasks,
            ..Launch::of(op, operands, location)
        });
        let Some(context) = self.context.filter(|_| kernel.tasks > 1) else {
            self.e.call(kernel.id, kernel::SIGNATURE, &[self.table, zero, tasks]);
            return;
        };
        let mut has_threads = self.e.begin_if(context, Likelihood::Even);
        self.call_parallel(context, kernel.id, self.table, tasks);
        self.e.begin_else(&mut has_threads, &Carried::default());
        self.e.call(kernel.id, kernel::SIGNATURE, &[self.table, zero, tasks]);
        self.e.end_if(has_threads, &Carried::default());
    }

    /// The context is not null.
    pub fn call_parallel(&mut self, context: Word, kernel: FunctionId, pointers: Word, tasks: Word) {
        let field = Address::from(context).plus(offset_of!(Context, parallel) as i64);
        let (parallel, code) =
            (self.e.load_word(ElementType::U64, field, Access::Ordered), self.e.function_address(kernel));
        self.e.call_indirect(parallel, Signature { words: 4, status: false }, &[context, code, pointers, tasks]);
    }

    pub fn launch_kernel(&mut self, frame: &Frame, instruction: &Instruction, kernel: &Kernel, scratch: Address) {
        let mut pointers = self.arrays(frame, instruction);
        if !matches!(kernel.op, Op::Fusion { .. }) {
            pointers.push(self.e.address_word(scratch));
        }
        let compiled = self.assembly.kernel(kernel);
        self.launch(compiled, &pointers, &instruction.op, &kernel.operands, &instruction.location);
    }

    pub fn call_out(&mut self, frame: &Frame, instruction: &Instruction, scratch: Address) {
        let pointers = self.arrays(frame, instruction);
        match &instruction.op {
            Op::RuntimeCall(call) => self.call_runtime(call, pointers, instruction.operands.len(), scratch),
            Op::Effect { effect, .. } => {
                self.effect(CallOut { effect: effect.clone(), source: instruction.location.source.clone() }, pointers)
            }
            op => unreachable!("{} does not call out", op.name()),
        }
    }

    pub fn copy(&mut self, from: Address, to: Address, how: &Copying) {
        match how {
            &Copying::Words(bytes) => {
                let element = ElementType::integer(false, 8 << bytes.trailing_zeros().min(3));
                for offset in (0..bytes as i64).step_by(element.bytes()) {
                    let word = self.e.load_word(element, from.plus(offset), Access::Ordered);
                    self.e.store_word(element, word, to.plus(offset));
                }
            }
            Copying::Inline(kernel) => {
                drop(self.inline_kernel(kernel, vec![Source::Memory(from, Access::Ordered)], &[to]))
            }
            Copying::Launch(kernel) => {
                let (compiled, pointers) =
                    (self.assembly.kernel(kernel), [from, to].map(|address| self.e.address_word(address)));
                let differ = self.e.compare_words(Comparison::Ne, pointers[0], pointers[1]);
                let branch = self.e.begin_if(differ, Likelihood::Even);
                self.launch(compiled, &pointers, &kernel.op, &kernel.operands, &Location::default());
                self.e.end_if(branch, &Carried::default());
            }
        }
    }

    pub fn call(&mut self, frame: &Frame, instruction: &Instruction, callee: &Arc<Plan>, arena: Address) {
        let key = Arc::as_ptr(callee);
        if !self.assembly.callees.contains_key(&key) {
            let id = driver::function(self.assembly, callee, "function");
            self.assembly.callees.insert(key, id);
        }
        let pointers = self.arrays(frame, instruction);
        self.fill_table(&pointers);
        let results = self.e.add_constant(self.table, 8 * instruction.operands.len() as i64);
        let arguments =
            [self.table, results, self.e.address_word(arena), self.context.expect("a tile calls only kernels")];
        let status = self
            .e
            .call(self.assembly.callees[&key], driver::SIGNATURE, &arguments)
            .expect("the signature has a status");
        if self.assembly.functions.calls_out.is_empty() {
            self.e.return_if(status, status);
        } else {
            self.stop_on_failed_call(status, |e| e.load_word(ElementType::U32, arena, Access::Ordered));
        }
    }

    fn call_runtime(&mut self, call: &RuntimeCall, mut words: Vec<Word>, operands: usize, scratch: Address) {
        let [results, arguments] = [operands, words.len()].map(|i| self.e.add_constant(self.table, 8 * i as i64));
        words.extend(call.arguments().map(|argument| self.e.word(argument as i64)));
        self.fill_table(&words);
        let scratch = self.e.address_word(scratch);
        // A routine reports in `info`, and its status is always 0.
        self.e.call_external(
            call.routine.name(),
            Signature { words: 4, status: true },
            &[self.table, results, scratch, arguments],
        );
    }
}
