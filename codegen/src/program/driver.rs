//! Emits a plan: its branches, its small arrays in registers, and the launches between.

use std::fmt::Write;

use hlolift_frontend::{ArrayType, Comparison, ElementType, FusionKind, Instruction, Literal, Op, Value};
use hlolift_passes::cost::is_small;
use hlolift_passes::plan::{Action, Kernel, Place, Plan, Step, Transfer, is_hoisted};

use super::{Assembly, loops};
use crate::code::FunctionId;
use crate::emit::{Access, Address, Carried, Emitter, Likelihood, Pack, Signature, Word};
use crate::kernel::{self, Source, regrouped, scalars};
use crate::schedule::{schedule, schedule_one_vector};

/// That of the compiled function: `int32_t (args, results, arena, context)`.
pub const SIGNATURE: Signature = Signature { words: 4, status: true };

/// The elements of a small array, in row-major order. In scalar code each is a pack of its own.
pub type Registers = Vec<Pack>;

/// An array that a function is given: in memory, in registers, or both.
#[derive(Clone, Default)]
pub struct Argument {
    pub address: Option<Address>,
    pub registers: Option<Registers>,
}

/// One run of a plan.
pub struct Frame<'p> {
    pub plan: &'p Plan,
    pub parameters: Vec<Argument>,
    /// `None` for a result that is not returned in memory.
    pub results: Vec<Option<Address>>,
    /// In a function of its own, the caller's lists of the parameters' and the results' addresses. An address is read at
    /// each use, as it would else take room on the stack.
    pub lists: Option<[Address; 2]>,
    pub arena: Address,
    /// By value.
    pub registers: Vec<Option<Registers>>,
}

pub struct Driver<'d, 'a> {
    pub assembly: &'d mut Assembly<'a>,
    pub e: Emitter,
    /// `None` inside a tile or a task, whose kernels run on the thread that has it.
    pub context: Option<Word>,
    /// Room on the stack for the pointers of any launch.
    pub table: Word,
    pub constants: Address,
    /// The bases of memory that nothing writes while a loop's own function runs.
    pub fixed: Vec<Word>,
}

impl<'p> Frame<'p> {
    pub fn new(plan: &'p Plan, parameters: Vec<Argument>, results: Vec<Option<Address>>, arena: Address) -> Self {
        let registers = vec![None; plan.body.value_count()];
        Self { plan, parameters, results, lists: None, arena, registers }
    }
}

impl From<Address> for Argument {
    fn from(address: Address) -> Self {
        Self { address: Some(address), registers: None }
    }
}

/// Emits a plan as a function with the compiled function's own signature.
pub fn function(assembly: &mut Assembly, plan: &Plan, name: &str) -> FunctionId {
    if assembly.options.keep_listings {
        let _ = writeln!(assembly.functions.listings.plans, "{}:\n{plan}", plan.body.name());
    }
    let mut driver = Driver::new(assembly, SIGNATURE, &[plan]);
    driver.context = Some(driver.e.parameter(3));
    let [arguments, results, arena] = [0, 1, 2].map(|i| Address::from(driver.e.parameter(i)));
    let parameters = vec![Argument::default(); plan.body.parameters().len()];
    let mut frame = Frame { lists: Some([arguments, results]), ..Frame::new(plan, parameters, Vec::new(), arena) };
    driver.run(&mut frame, &[]);
    let function = driver.e.finish();
    assembly.define(name, function)
}

/// The most words that a launch in this plan passes.
fn table_words(plan: &Plan) -> usize {
    let words = |(step, instruction): (&Step, &Instruction)| match (&step.action, &instruction.op) {
        (Action::While(looped), _) if looped.fused.is_some() => loops::table(looped).into_iter().fold(0, usize::max),
        (Action::While(_) | Action::Case { .. }, _) => {
            step.action.inner().into_iter().map(table_words).fold(0, usize::max)
        }
        (_, Op::Effect { .. }) => super::effects::table_words(instruction.operands.len() + instruction.results.len()),
        (_, Op::RuntimeCall(call)) => instruction.operands.len() + instruction.results.len() + call.arguments().len(),
        _ => instruction.operands.len() + instruction.results.len(),
    };
    // A copy has two pointers, and every launch its scratch.
    plan.steps.iter().zip(plan.body.instructions()).map(words).max().unwrap_or(0).max(2) + 1
}

impl<'d, 'a> Driver<'d, 'a> {
    pub fn new(assembly: &'d mut Assembly<'a>, signature: Signature, plans: &[&Plan]) -> Self {
        Self::with_table(assembly, signature, plans.iter().map(|plan| table_words(plan)).max().unwrap_or(0))
    }

    pub fn with_table(assembly: &'d mut Assembly<'a>, signature: Signature, words: usize) -> Self {
        let mut e = Emitter::new(assembly.target, 0, signature);
        let table = e.stack_slot(8 * words.max(1));
        let mut constants = e.constants_address();
        if assembly.options.external_weights {
            constants = e.load_word(ElementType::U64, constants.into(), Access::Ordered);
        }
        Self { assembly, constants: constants.into(), e, context: None, table, fixed: Vec::new() }
    }

    /// For a function that calls nothing, and so may have wide vectors. It must be told where the constants are.
    pub fn leaf(assembly: &'d mut Assembly<'a>, bits: usize, signature: Signature) -> Self {
        let mut e = Emitter::new(assembly.target, bits as u32, signature);
        let nowhere = e.word(0);
        Self { assembly, constants: nowhere.into(), e, context: None, table: nowhere, fixed: Vec::new() }
    }

    /// The addresses in the list that a parameter points to.
    pub fn pointers(&mut self, parameter: usize, count: usize) -> Vec<Address> {
        let list = Address::from(self.e.parameter(parameter));
        (0..count)
            .map(|i| self.e.load_word(ElementType::U64, list.plus(8 * i as i64), Access::ReadOnly).into())
            .collect()
    }

    fn literal<'p>(frame: &Frame<'p>, position: usize) -> &'p Literal {
        match &frame.plan.body.instructions()[position].op {
            Op::Constant(literal) => literal,
            _ => unreachable!("a constant's place is its instruction"),
        }
    }

    fn place(&mut self, frame: &Frame, place: Place) -> Address {
        let mut listed = |list: Address, i: usize| {
            Address::from(self.e.load_word(ElementType::U64, list.plus(8 * i as i64), Access::Ordered))
        };
        match place {
            Place::Parameter(i) if let Some([arguments, _]) = frame.lists => listed(arguments, i),
            Place::Result(j) if let Some([_, results]) = frame.lists => listed(results, j),
            Place::Parameter(i) => frame.parameters[i].address.expect("it is passed in memory"),
            Place::Result(j) => frame.results[j].expect("it is returned in memory"),
            Place::Arena(offset) => frame.arena.plus(offset as i64),
            Place::Constant(position) => self.constant_address(Self::literal(frame, position)),
        }
    }

    pub fn constant_address(&mut self, literal: &Literal) -> Address {
        self.constants.plus(self.assembly.constant(literal) as i64)
    }

    pub fn address(&mut self, frame: &Frame, value: Value) -> Address {
        self.place(frame, frame.plan.places[value.index()].expect("it is planned in memory"))
    }

    /// Where to read a value from, at the least cost.
    pub fn source(&mut self, frame: &Frame, value: Value) -> Source {
        let (ty, place) = (frame.plan.body.ty(value), frame.plan.places[value.index()]);
        let packs = match (&frame.registers[value.index()], place) {
            (Some(registers), _) => registers.clone(),
            (_, Some(Place::Constant(position))) if is_small(ty.count()) => {
                (0..ty.count()).map(|i| self.e.constant(ty.element, Self::literal(frame, position).bits(i))).collect()
            }
            _ => {
                let address = self.address(frame, value);
                let is_hoisted = self.fixed.contains(&address.base) && is_hoisted(ty);
                return Source::Memory(address, if is_hoisted { Access::ReadOnly } else { Access::Ordered });
            }
        };
        Source::Held(packs, place.filter(|_| self.e.has_vectors()).map(|place| self.place(frame, place)))
    }

    pub fn registers(&mut self, frame: &Frame, value: Value) -> Registers {
        match self.source(frame, value) {
            Source::Held(packs, _) | Source::Registers(packs) => packs,
            Source::Memory(address, _) => self.load(frame.plan.body.ty(value), address),
        }
    }

    /// A small array is loaded an element at a time, as it may just have been stored so.
    pub fn load(&mut self, ty: &ArrayType, address: Address) -> Registers {
        let lanes = if is_small(ty.count()) { 1 } else { ty.count() };
        let load =
            |i: usize| self.e.load(ty.element, lanes, address.plus((i * ty.element.bytes()) as i64), Access::Ordered);
        (0..ty.count()).step_by(lanes).map(load).collect()
    }

    pub fn store(&mut self, registers: &Registers, mut address: Address) {
        for pack in registers {
            self.e.store(pack, address);
            address = address.plus((pack.lanes * pack.element.bytes()) as i64);
        }
    }

    /// Gives a value its registers, and stores them if it has a place.
    pub fn define(&mut self, frame: &mut Frame, value: Value, registers: Registers) {
        if let Some(place) = frame.plan.places[value.index()] {
            let address = self.place(frame, place);
            self.store(&registers, address);
        }
        frame.registers[value.index()] = Some(registers);
    }

    fn transfer(&mut self, frame: &Frame, transfers: &[Transfer]) {
        for transfer in transfers {
            let (from, to) = (self.place(frame, transfer.from), self.place(frame, transfer.to));
            self.copy(from, to, &transfer.how);
        }
    }

    /// Emits all steps, and returns the results at these positions in registers.
    pub fn run(&mut self, frame: &mut Frame, in_registers: &[usize]) -> Vec<Registers> {
        let plan = frame.plan;
        for (i, &parameter) in plan.body.parameters().iter().enumerate() {
            match frame.parameters[i].clone() {
                Argument { address: None, registers: Some(registers) } => self.define(frame, parameter, registers),
                Argument { registers, .. } => frame.registers[parameter.index()] = registers,
            }
        }
        for (position, (step, instruction)) in plan.steps.iter().zip(plan.body.instructions()).enumerate() {
            self.transfer(frame, &step.transfers);
            self.enter_step(plan, position);
            let scratch = frame.arena.plus(step.scratch as i64);
            match &step.action {
                Action::Alias => {
                    for (result, operand) in instruction.results.iter().zip(&instruction.operands) {
                        frame.registers[result.index()] = frame.registers[operand.index()].clone();
                    }
                }
                Action::Unroll => self.unroll(frame, instruction),
                Action::Vector(kernel) => self.in_vectors(frame, instruction, kernel),
                Action::Inline(kernel) => self.inline(frame, instruction, kernel),
                Action::Launch(kernel) => self.launch_kernel(frame, instruction, kernel, scratch),
                Action::CallOut => self.call_out(frame, instruction, scratch),
                Action::Tiles(tiles) => self.launch_tiles(frame, instruction, tiles),
                Action::ForEach(task) => self.launch_tasks(frame, instruction, task),
                Action::While(looped) => self.repeat(frame, instruction, looped, scratch),
                Action::Case { branches, passes_registers } => {
                    self.branch(frame, instruction, branches, *passes_registers, scratch)
                }
                Action::Call(callee) => self.call(frame, instruction, callee, scratch),
            }
        }
        let results = in_registers.iter().map(|&j| self.registers(frame, plan.body.results()[j])).collect();
        self.transfer(frame, &plan.epilogue);
        results
    }

    fn sources(&mut self, frame: &Frame, instruction: &Instruction) -> Vec<Source> {
        instruction.operands.iter().map(|&operand| self.source(frame, operand)).collect()
    }

    fn define_results(&mut self, frame: &mut Frame, instruction: &Instruction, results: Vec<Registers>) {
        instruction.results.iter().zip(results).for_each(|(&result, registers)| self.define(frame, result, registers));
    }

    fn unroll(&mut self, frame: &mut Frame, instruction: &Instruction) {
        let Op::Fusion { kind, body } = &instruction.op else { unreachable!("only fusions are unrolled") };
        let sources = self.sources(frame, instruction);
        if *kind == FusionKind::Update {
            let target = self.address(frame, instruction.result());
            return kernel::unrolled_update(&mut self.e, body, sources, target);
        }
        let results = kernel::unrolled(&mut self.e, body, sources);
        self.define_results(frame, instruction, results);
    }

    fn in_vectors(&mut self, frame: &mut Frame, instruction: &Instruction, kernel: &Kernel) {
        let (sources, schedule) =
            (self.sources(frame, instruction), schedule_one_vector(kernel, self.assembly.target.machine()));
        self.assembly.list("inlined ", kernel, &schedule);
        if matches!(kernel.op, Op::Fusion { kind: FusionKind::Update, .. }) {
            let target = self.address(frame, instruction.result());
            kernel::inlined(&mut self.e, kernel, &schedule, sources, &[target]);
        } else {
            let results = kernel::in_vectors(&mut self.e, kernel, &schedule, sources);
            self.define_results(frame, instruction, results);
        }
    }

    fn inline(&mut self, frame: &mut Frame, instruction: &Instruction, kernel: &Kernel) {
        let sources = self.sources(frame, instruction);
        let results: Vec<Address> = instruction.results.iter().map(|&result| self.address(frame, result)).collect();
        for (result, packs) in instruction.results.iter().zip(self.inline_kernel(kernel, sources, &results)) {
            frame.registers[result.index()] = packs;
        }
    }

    /// Emits a kernel's loops here. Returns each result that is also in registers.
    pub fn inline_kernel(
        &mut self,
        kernel: &Kernel,
        sources: Vec<Source>,
        results: &[Address],
    ) -> Vec<Option<Registers>> {
        let schedule = schedule(kernel, self.assembly.target.machine());
        self.assembly.list("inlined ", kernel, &schedule);
        kernel::inlined(&mut self.e, kernel, &schedule, sources, results)
    }

    fn branch(
        &mut self,
        frame: &mut Frame,
        instruction: &Instruction,
        branches: &[Plan],
        passes_registers: bool,
        arena: Address,
    ) {
        let is_small = |value: Value| passes_registers && is_small(frame.plan.body.ty(value).count());
        let argument = |&operand: &Value| match is_small(operand) {
            true => Argument { address: None, registers: Some(self.registers(frame, operand)) },
            false => self.address(frame, operand).into(),
        };
        let arguments: Vec<Argument> = instruction.operands[1..].iter().map(argument).collect();
        let index = self.registers(frame, instruction.operands[0]);
        let index = self.e.to_word(&index[0]);
        let results: Vec<_> = instruction
            .results
            .iter()
            .map(|&result| (!is_small(result)).then(|| self.address(frame, result)))
            .collect();
        let small: Vec<usize> = (0..results.len()).filter(|&j| results[j].is_none()).collect();

        let run = |this: &mut Self, branch: &Plan| {
            let results = this.run(&mut Frame::new(branch, arguments.clone(), results.clone(), arena), &small);
            results.iter().map(|packs| scalars(&mut this.e, packs)).collect::<Vec<_>>()
        };
        let (last, others) = branches.split_last().expect("there is a branch");
        let mut open = Vec::new();
        for (i, branch) in others.iter().enumerate() {
            let this = self.e.word(i as i64);
            let is_this = self.e.compare_words(Comparison::Eq, index, this);
            let mut arm = self.e.begin_if(is_this, Likelihood::Even);
            let registers = run(self, branch);
            self.e.begin_else(&mut arm, &Carried::packs(registers.concat()));
            open.push(arm);
        }
        let like = run(self, last);
        let joined =
            open.into_iter().rev().fold(Carried::packs(like.concat()), |inner, arm| self.e.end_if(arm, &inner));
        for (&j, registers) in small.iter().zip(regrouped(joined.packs, &like)) {
            self.define(frame, instruction.results[j], registers);
        }
    }
}
