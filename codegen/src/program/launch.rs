//! Calls from a plan's code: of kernels, on this thread or through the context; of other plans; and of the runtime.

use std::mem::offset_of;
use std::sync::Arc;

use hlolift_frontend::{ArrayType, Builder, Comparison, ElementType, Instruction, Location, Op, RuntimeCall, Value};
use hlolift_passes::plan::Plan;
use hlolift_runtime::Context;

use super::driver::{self, Driver, Frame};
use super::{Launch, Launchable};
use crate::emit::{Access, Address, Carried, Likelihood, Signature, Word};
use crate::kernel::{self, Elements, Kernel, Mode, Source};
use crate::link::FunctionId;

/// Up to this many bytes are copied without a call.
const INLINE_COPY: usize = 128;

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
        let is_instrumented = self.assembly.options.instrument;
        if self.context.is_some() {
            if is_instrumented {
                let number = self.e.word(self.assembly.launches.len() as i64);
                self.e.store_word(ElementType::U64, number, Address::from(self.table).plus(-8));
            }
            let name = format!("{}.{}", kernel.id.0, self.assembly.functions[kernel.id.0 as usize].0);
            let launch =
                Launch { name, vector_bits: kernel.bits, tasks: kernel.tasks, ..Launch::of(op, operands, location) };
            self.assembly.launches.push(launch);
        }
        let Some(context) = self.context.filter(|_| kernel.tasks > 1 || is_instrumented) else {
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

    pub fn launch_kernel(&mut self, frame: &Frame, instruction: &Instruction, overwritten: &[usize], scratch: Address) {
        let (mut pointers, function) = (self.arrays(frame, instruction), &frame.plan.body);
        let operands = function.types(&instruction.operands);
        match &instruction.op {
            Op::RuntimeCall(call) => return self.call_runtime(call, pointers, instruction.operands.len(), scratch),
            Op::Effect { effect, .. } => return self.effect(effect, pointers),
            Op::Fusion { .. } => {}
            _ => pointers.push(self.e.address_word(scratch)),
        }
        let strides = |value: &Value| {
            frame.strides.get(value.index()).cloned().flatten().unwrap_or_else(|| function.ty(*value).strides())
        };
        let kernel = self.assembly.kernel(Kernel {
            op: instruction.op.clone(),
            operands: operands.clone(),
            strides: instruction.operands.iter().chain(&instruction.results).map(strides).collect(),
            overwritten: overwritten.into(),
            is_parallel: self.context.is_some(),
        });
        self.launch(kernel, &pointers, &instruction.op, &operands, &instruction.location);
    }

    /// The two buffers are either one or apart.
    pub fn copy(&mut self, from: Address, to: Address, bytes: usize) {
        let element = |limit: usize| ElementType::integer(false, 8 << bytes.trailing_zeros().min(limit.ilog2()));
        let is_leaf = self.e.bits() > 0;
        if bytes <= INLINE_COPY && !is_leaf {
            for offset in (0..bytes as i64).step_by(element(8).bytes()) {
                let word = self.e.load_word(element(8), from.plus(offset), Access::Ordered);
                self.e.store_word(element(8), word, to.plus(offset));
            }
            return;
        }
        let ty = ArrayType::new(element(4), &[bytes / element(4).bytes()]);
        let (operands, strides) = (vec![ty.clone()], vec![ty.strides(); 2]);
        let body = Builder::function("copy", &operands, |_, x| x.to_vec());
        if is_leaf {
            Elements::new(&mut self.e, &body, vec![Source::Memory(from, Access::Ordered)], Mode::Loops).inlined(&[to]);
            return;
        }
        let op = Op::Fusion { body, tiles: Vec::new() };
        let copy =
            Kernel { op: op.clone(), operands, strides, overwritten: Vec::new(), is_parallel: self.context.is_some() };
        let (kernel, pointers) = (self.assembly.kernel(copy), [from, to].map(|address| self.e.address_word(address)));
        let differ = self.e.compare_words(Comparison::Ne, pointers[0], pointers[1]);
        let branch = self.e.begin_if(differ, Likelihood::Even);
        self.launch(kernel, &pointers, &op, &[ty], &Location::default());
        self.e.end_if(branch, &Carried::default());
    }

    pub fn stop_on_failure(&mut self, status: Option<Word>) {
        let status = status.expect("the signature has a status");
        self.e.return_if(status, status);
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
        let status = self.e.call(self.assembly.callees[&key], driver::SIGNATURE, &arguments);
        self.stop_on_failure(status);
    }

    fn call_runtime(&mut self, call: &RuntimeCall, mut words: Vec<Word>, operands: usize, scratch: Address) {
        let [results, arguments] = [operands, words.len()].map(|i| self.e.add_constant(self.table, 8 * i as i64));
        words.extend(call.arguments().map(|argument| self.e.word(argument as i64)));
        self.fill_table(&words);
        let scratch = self.e.address_word(scratch);
        let status = self.e.call_external(
            call.routine.name(),
            Signature { words: 4, status: true },
            &[self.table, results, scratch, arguments],
        );
        self.stop_on_failure(status);
    }
}
