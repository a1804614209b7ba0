//! Cranelift's own back end, for functions of at most 128 bits, and what the IR needs before it.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, ExternalName, Inst, InstBuilder, InstructionData, Opcode};
use cranelift_codegen::isa::unwind::{UnwindInfo, UnwindInst};
use cranelift_codegen::{Context, FinalizedRelocTarget};

use super::{BackendError, constants, stand_ins};
use crate::code::{MachineCode, Prologue, Relocation, Save, Symbol, Unwind};
use crate::emit::symbol_named;
use crate::target::{Family, Target};

pub fn compile(mut function: ir::Function, target: &Target, externals: &[String]) -> Result<MachineCode, BackendError> {
    constants::place(&mut function, target.family());
    if target.family() == Family::X86 && !target.has("has_avx") {
        keep_loads_out_of_comparisons(&mut function);
    }
    let (isa, marked) = (&**target.isa(), stand_ins::count(&function));
    let mut context = Context::for_function(function);
    if let Err(error) = context.compile(isa, &mut ControlPlane::default()) {
        return Err(BackendError::Cranelift(format!("{:?}", error.inner)));
    }
    let code = context.compiled_code().expect("just compiled");
    let relocations = code.buffer.relocs().iter().map(|relocation| {
        let symbol = match &relocation.target {
            FinalizedRelocTarget::ExternalName(ExternalName::User(name)) => {
                symbol_named(&context.func.params.user_named_funcs()[*name], externals)
            }
            FinalizedRelocTarget::Func(offset) => Symbol::Own(*offset),
            FinalizedRelocTarget::ExternalName(name) => {
                return Err(BackendError::Cranelift(format!("it emitted the library call {name:?}")));
            }
        };
        Ok(Relocation { offset: relocation.offset, kind: relocation.kind, symbol, addend: relocation.addend })
    });
    let unwind = match target.family() {
        Family::X86 => Unwind::X86(prologue(&code.buffer.unwind_info)),
        _ => match code.create_unwind_info(isa) {
            Ok(Some(UnwindInfo::SystemV(info))) => Unwind::Dwarf(info),
            _ => return Err(BackendError::Cranelift("it gave no rules for unwinding".to_owned())),
        },
    };
    let mut bytes = code.code_buffer().to_vec();
    stand_ins::replace(&mut bytes, code.buffer.get_srclocs_sorted(), marked)?;
    Ok(MachineCode {
        instruction_bytes: bytes.len(),
        bytes,
        alignment: code.buffer.alignment.max(16),
        relocations: relocations.collect::<Result<_, _>>()?,
        unwind,
        frame_bytes: code.buffer.frame_layout().map_or(0, |layout| layout.frame_to_fp_offset as usize),
    })
}

/// Cranelift's own tables for Windows lose the frame register's offset, so those of all formats are made from this.
fn prologue(steps: &[(u32, UnwindInst)]) -> Prologue {
    let (mut prologue, mut lowest) = (Prologue::default(), 0);
    for &(offset, ref step) in steps {
        match *step {
            UnwindInst::PushFrameRegs { .. } => prologue.pushed = offset,
            UnwindInst::DefineNewFrame { offset_downward_to_clobbers, .. } => {
                (prologue.framed, lowest) = (offset, offset_downward_to_clobbers)
            }
            UnwindInst::SaveReg { clobber_offset, reg } => {
                prologue.saves.push(Save { offset, register: reg.into(), depth: lowest - clobber_offset })
            }
            _ => {}
        }
    }
    prologue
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
