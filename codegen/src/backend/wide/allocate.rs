//! Register allocation, by `regalloc2`.

use regalloc2::{
    Block, Function, Inst, InstRange, MachineEnv, Operand, Output, PReg, PRegSet, RegClass, RegallocOptions, VReg,
};

use super::frame::is_callee_saved;
use super::machine::{Arg, Base, GENERAL, Instruction, Kernel, MASK, Purpose, VECTOR};

/// The kernel as the allocator sees it.
pub struct Flattened<'a> {
    kernel: &'a Kernel,
    pub instructions: Vec<&'a Instruction>,
    operands: Vec<Operand>,
    /// Where each instruction's operands start, and then their count.
    operand_starts: Vec<usize>,
    ranges: Vec<InstRange>,
    successors: Vec<Vec<Block>>,
    predecessors: Vec<Vec<Block>>,
}

pub struct Allocated<'a> {
    pub function: Flattened<'a>,
    pub output: Output,
}

/// Lists the operands in the order of the arguments, and then the mask. The encoder reads their places in the same order.
fn list_operands(instruction: &Instruction, operands: &mut Vec<Operand>) {
    let first = operands.len();
    for &arg in &instruction.args {
        match arg {
            Arg::Def(register, _) => operands.push(Operand::reg_def(register)),
            Arg::EarlyDef(register, _) => operands.push(Operand::reg_def_at_start(register)),
            Arg::Update { result, input, .. } => {
                let reused = operands.len() - first;
                operands.extend([Operand::reg_use(input), Operand::reg_reuse_def(result, reused)]);
            }
            Arg::Use(register, _) => operands.push(Operand::reg_use(register)),
            Arg::Any(register, ..) => operands.push(Operand::any_use(register)),
            Arg::Memory(memory) => {
                if let Base::Register(base) = memory.base {
                    operands.push(Operand::reg_use(base));
                }
                operands.extend(memory.index.map(|(index, _)| Operand::reg_use(index)));
            }
            Arg::FixedUse(register, place) => operands.push(Operand::reg_fixed_use(register, place)),
            Arg::FixedDef(register, place) => operands.push(Operand::reg_fixed_def(register, place)),
            Arg::Pooled { .. } | Arg::Immediate(..) => {}
        }
    }
    operands.extend(instruction.mask.map(|(mask, _)| Operand::reg_use(mask)));
}

pub fn allocate(kernel: &Kernel) -> Result<Allocated<'_>, String> {
    let mut function = Flattened {
        kernel,
        instructions: Vec::new(),
        operands: Vec::new(),
        operand_starts: vec![0],
        ranges: Vec::new(),
        successors: Vec::new(),
        predecessors: vec![Vec::new(); kernel.blocks.len()],
    };
    for (index, block) in kernel.blocks.iter().enumerate() {
        let first = function.instructions.len();
        for instruction in &block.instructions {
            function.instructions.push(instruction);
            list_operands(instruction, &mut function.operands);
            function.operand_starts.push(function.operands.len());
        }
        function.ranges.push(InstRange::new(Inst::new(first), Inst::new(function.instructions.len())));
        function.successors.push(block.successors.iter().map(|&next| Block::new(next)).collect());
        block.successors.iter().for_each(|&next| function.predecessors[next].push(Block::new(index)));
    }

    // All but the stack and frame pointers, and `k0`, which cannot mask. None is kept as scratch.
    let general = (0..16).filter(|number| !(4..6).contains(number)).map(|number| PReg::new(number, GENERAL));
    let vector = (0..kernel.vector_registers()).map(|number| PReg::new(number, VECTOR));
    let mut sets = [[PRegSet::empty(); 3]; 2];
    for register in general.chain(vector).chain((1..8).map(|number| PReg::new(number, MASK))) {
        sets[usize::from(is_callee_saved(register, kernel.windows))][register.class() as usize].add(register);
    }
    let machine = MachineEnv {
        preferred_regs_by_class: sets[0],
        non_preferred_regs_by_class: sets[1],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    };
    let options = RegallocOptions { validate_ssa: cfg!(debug_assertions), ..RegallocOptions::default() };
    let output = regalloc2::run(&function, &machine, &options).map_err(|error| format!("its registers: {error}"))?;
    Ok(Allocated { function, output })
}

impl Function for Flattened<'_> {
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    fn num_blocks(&self) -> usize {
        self.ranges.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        self.ranges[block.index()]
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.successors[block.index()]
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.predecessors[block.index()]
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.kernel.blocks[block.index()].parameters
    }

    fn is_ret(&self, inst: Inst) -> bool {
        self.instructions[inst.index()].purpose == Purpose::Return
    }

    fn is_branch(&self, inst: Inst) -> bool {
        matches!(self.instructions[inst.index()].purpose, Purpose::Jump | Purpose::Branch(_))
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.kernel.blocks[block.index()].arguments
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.operand_starts[inst.index()]..self.operand_starts[inst.index() + 1]]
    }

    fn inst_clobbers(&self, _: Inst) -> PRegSet {
        PRegSet::empty()
    }

    fn num_vregs(&self) -> usize {
        self.kernel.register_count
    }

    /// In units of 8 bytes.
    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == VECTOR { usize::from(self.kernel.full().bytes()) / 8 } else { 1 }
    }

    fn is_block_cold(&self, block: Block) -> bool {
        self.kernel.blocks[block.index()].cold
    }
}
