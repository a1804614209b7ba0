//! Ends a function, and drops its dead code.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{self, Block, FuncRef, Inst, InstructionData, Value, ValueDef};

use super::{Emitter, Intrinsic, Word};
use crate::target::Target;

/// A finished function, not yet machine code. It can be sent to another thread to be compiled.
pub struct Emitted {
    pub(crate) target: Target,
    pub(crate) bits: u32,
    pub(crate) function: ir::Function,
    pub(crate) intrinsics: SecondaryMap<FuncRef, Option<Intrinsic>>,
    pub(crate) externals: Vec<String>,
}

impl Emitter {
    /// Returns from the function, with the status 0 if its signature has one.
    pub fn finish(mut self) -> Emitted {
        let success = self.word(0);
        self.finish_with(success)
    }

    /// Returns from the function, with this status if its signature has one.
    pub fn finish_with(mut self, status: Word) -> Emitted {
        assert_eq!(self.depth(), 0, "every loop and branch has ended");
        self.return_status(status);
        let mut intrinsics = SecondaryMap::new();
        for ((intrinsic, ..), callee) in self.intrinsics {
            intrinsics[callee] = Some(intrinsic);
        }
        Emitted { target: self.target, bits: self.bits, function: self.function, intrinsics, externals: self.externals }
    }
}

impl Emitted {
    /// The function as Cranelift IR text.
    pub fn clif(&self) -> String {
        let mut function = self.function.clone();
        remove_dead_code(&mut function, &self.intrinsics);
        function.display().to_string()
    }

    pub(crate) fn remove_dead_code(&mut self) {
        remove_dead_code(&mut self.function, &self.intrinsics);
    }
}

/// Keeps what effects and branches need. A value that only goes round a loop is dead too.
fn remove_dead_code(function: &mut ir::Function, intrinsics: &SecondaryMap<FuncRef, Option<Intrinsic>>) {
    let ir::function::FunctionStencil { dfg, layout, .. } = &mut function.stencil;
    let has_effect = |data: &InstructionData| match *data {
        InstructionData::Call { func_ref, .. } => intrinsics[func_ref].is_none_or(Intrinsic::has_effect),
        _ => data.opcode().can_store() || data.opcode().is_terminator() || data.opcode().is_call(),
    };
    let blocks: Vec<Block> = layout.blocks().collect();
    let insts: Vec<Inst> = blocks.iter().flat_map(|&block| layout.block_insts(block)).collect();

    let mut incoming: SecondaryMap<Value, Vec<Value>> = SecondaryMap::new();
    let mut pending: Vec<Value> = dfg.block_params(blocks[0]).to_vec();
    for &inst in insts.iter().filter(|&&inst| has_effect(&dfg.insts[inst])) {
        pending.extend(dfg.inst_args(inst));
        for edge in dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            for (&parameter, argument) in
                dfg.block_params(edge.block(&dfg.value_lists)).iter().zip(edge.args(&dfg.value_lists))
            {
                incoming[parameter].extend(argument.as_value());
            }
        }
    }
    let mut live = EntitySet::new();
    while let Some(value) = pending.pop() {
        if live.insert(value) {
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => pending.extend(dfg.inst_args(inst)),
                _ => pending.extend(&incoming[value]),
            }
        }
    }

    for &inst in &insts {
        if !has_effect(&dfg.insts[inst]) && !live.contains(dfg.first_result(inst)) {
            layout.remove_inst(inst);
            continue;
        }
        let mut data = dfg.insts[inst];
        for edge in data.branch_destination_mut(&mut Default::default(), &mut Default::default()) {
            let parameters = dfg.block_params(edge.block(&dfg.value_lists)).to_vec();
            for (index, _) in parameters.iter().enumerate().rev().filter(|(_, value)| !live.contains(**value)) {
                edge.remove(index, &mut dfg.value_lists);
            }
        }
        dfg.insts[inst] = data;
    }
    for &block in &blocks {
        for parameter in dfg.block_params(block).to_vec().into_iter().rev().filter(|&value| !live.contains(value)) {
            dfg.remove_block_param(parameter);
        }
    }
}
