//! Ends a function, drops its dead code, and sends it to the back end for its width.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    self, Block, ExternalName, FuncRef, Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef,
};
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_codegen::{Context, FinalizedRelocTarget};
use rustc_hash::FxHashMap;

use super::calls::symbol_named;
use super::{Emitter, Intrinsic, Word};
use crate::link::{MachineCode, Relocation, Symbol, Unwind};
use crate::target::{Family, Target};

/// A fault of the compiler, never of its input.
#[derive(Debug, thiserror::Error)]
pub enum CodegenError {
    #[error("the wide back end cannot compile {0}")]
    Wide(String),
    #[error("Cranelift failed: {0}")]
    Cranelift(String),
}

/// A finished function, not yet machine code. It can be sent to another thread to be compiled.
pub struct Emitted {
    target: Target,
    bits: u32,
    function: ir::Function,
    intrinsics: SecondaryMap<FuncRef, Option<Intrinsic>>,
    externals: Vec<String>,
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
    pub fn bits(&self) -> u32 {
        self.bits
    }

    /// The function as Cranelift IR text.
    pub fn clif(&self) -> String {
        let mut function = self.function.clone();
        remove_dead_code(&mut function, &self.intrinsics);
        function.display().to_string()
    }

    pub fn compile(mut self) -> Result<MachineCode, CodegenError> {
        remove_dead_code(&mut self.function, &self.intrinsics);
        if self.bits > 128 {
            return crate::wide::compile(&self.function, &self.intrinsics, self.bits).map_err(CodegenError::Wide);
        }
        place_constants(&mut self.function);
        if self.target.family() == Family::X86 && !self.target.has("has_avx") {
            keep_loads_out_of_comparisons(&mut self.function);
        }
        let isa = &**self.target.isa();
        let mut context = Context::for_function(self.function);
        if let Err(error) = context.compile(isa, &mut ControlPlane::default()) {
            return Err(CodegenError::Cranelift(format!("{:?}", error.inner)));
        }
        let code = context.compiled_code().expect("just compiled");
        let relocations = code.buffer.relocs().iter().map(|relocation| {
            let symbol = match &relocation.target {
                FinalizedRelocTarget::ExternalName(ExternalName::User(name)) => {
                    symbol_named(&context.func.params.user_named_funcs()[*name], &self.externals)
                }
                FinalizedRelocTarget::Func(offset) => Symbol::Own(*offset),
                FinalizedRelocTarget::ExternalName(name) => {
                    return Err(CodegenError::Cranelift(format!("it emitted the library call {name:?}")));
                }
            };
            Ok(Relocation { offset: relocation.offset, kind: relocation.kind, symbol, addend: relocation.addend })
        });
        let unwind = match code.create_unwind_info(isa) {
            Ok(Some(UnwindInfo::SystemV(info))) => Unwind::Cranelift(info),
            _ => Unwind::None,
        };
        Ok(MachineCode {
            bytes: code.code_buffer().to_vec(),
            instruction_bytes: code.code_buffer().len(),
            alignment: code.buffer.alignment.max(16),
            relocations: relocations.collect::<Result<_, _>>()?,
            unwind,
            frame_bytes: code.buffer.frame_layout().map_or(0, |layout| layout.frame_to_fp_offset as usize),
        })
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

/// Cranelift folds a load into `cmpps` or `cmppd` whatever its alignment, and without AVX those fault unless it is 16
/// bytes. It folds none through a bitcast, which costs nothing.
fn keep_loads_out_of_comparisons(function: &mut ir::Function) {
    let insts: Vec<Inst> = function.layout.blocks().flat_map(|block| function.layout.block_insts(block)).collect();
    for inst in insts {
        let InstructionData::FloatCompare { args, .. } = function.dfg.insts[inst] else { continue };
        for operand in args {
            let (ty, producer) = (function.dfg.value_type(operand), function.dfg.value_def(operand).inst());
            let is_load = |&inst: &Inst| function.dfg.insts[inst].opcode() == Opcode::Load;
            if let Some(load) = producer.filter(is_load).filter(|_| ty.is_vector()) {
                let copy = function.dfg.clone_inst(load);
                function.layout.insert_inst(copy, load);
                let loaded = function.dfg.first_result(copy);
                function.replace(load).bitcast(ty, ir::MemFlagsData::new(), loaded);
            }
        }
    }
}

/// For each block inside a loop, the block that enters the innermost one. Blocks lie in the order of the source.
pub(crate) fn innermost_preheaders(function: &ir::Function) -> SecondaryMap<Block, Option<Block>> {
    let blocks: Vec<Block> = function.layout.blocks().collect();
    let mut positions = SecondaryMap::<Block, usize>::new();
    blocks.iter().enumerate().for_each(|(position, &block)| positions[block] = position);
    let mut preheaders = SecondaryMap::new();
    // An inner loop's latch comes before that of the loop around it.
    for (latch, &block) in blocks.iter().enumerate() {
        for header in function.block_successors(block).map(|next| positions[next]).filter(|&next| next <= latch) {
            for &inside in &blocks[header..=latch] {
                preheaders[inside] = Option::or(preheaders[inside], Some(blocks[header - 1]));
            }
        }
    }
    preheaders
}

/// Copies each constant to near its uses, as Cranelift would keep it in a register or spill it from the function's start.
/// An integer is cheap to make at each use; any other goes in front of the innermost loop.
fn place_constants(function: &mut ir::Function) {
    let preheaders = innermost_preheaders(function);
    let blocks: Vec<Block> = function.layout.blocks().collect();
    let ir::function::FunctionStencil { dfg, layout, .. } = &mut function.stencil;
    let is_constant = |opcode| matches!(opcode, Opcode::Iconst | Opcode::F32const | Opcode::F64const | Opcode::Vconst);
    let originals: Vec<Inst> =
        layout.block_insts(blocks[0]).filter(|&inst| is_constant(dfg.insts[inst].opcode())).collect();
    originals.into_iter().for_each(|inst| layout.remove_inst(inst));

    let mut hoisted: FxHashMap<(Value, Block), Value> = FxHashMap::default();
    for block in blocks {
        let preheader = preheaders[block].filter(|_| !layout.is_cold(block));
        for user in layout.block_insts(block).collect::<Vec<_>>() {
            let mut values: Vec<Value> = dfg.inst_values(user).collect();
            for value in &mut values {
                let Some(original) = dfg.value_def(*value).inst() else { continue };
                let opcode = dfg.insts[original].opcode();
                let mut copy_before = |before: Inst, layout: &mut ir::Layout| {
                    let copy = dfg.clone_inst(original);
                    layout.insert_inst(copy, before);
                    dfg.first_result(copy)
                };
                *value = match preheader {
                    _ if !is_constant(opcode) => continue,
                    Some(preheader) if opcode != Opcode::Iconst => *hoisted
                        .entry((*value, preheader))
                        .or_insert_with(|| copy_before(layout.last_inst(preheader).expect("a jump"), layout)),
                    _ => copy_before(user, layout),
                };
            }
            dfg.overwrite_inst_values(user, values.into_iter());
        }
    }
}
