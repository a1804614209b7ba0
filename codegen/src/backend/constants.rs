//! Copies each constant to near its uses, as Cranelift would keep it in a register or spill it from the function's start.
//!
//! An integer is cheap to make at each use, and any other goes in front of the innermost loop. But on Arm no operand can
//! be in memory, so there a loop with many vector constants loads them as it goes, on pipes that it leaves idle.

use cranelift_codegen::ir::{self, Block, Inst, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{innermost_preheaders, stand_ins};
use crate::target::Family;

/// The vector constants that may stay in registers through a loop on Arm.
const MOST_KEPT: usize = 6;
/// For how many instructions a loaded constant stays: long enough for the unrolled copies of one operation.
const STAY: usize = 8;

fn opcode(function: &ir::Function, value: Value) -> Option<Opcode> {
    Some(function.dfg.insts[function.dfg.value_def(value).inst()?].opcode())
}

fn is_constant(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Iconst | Opcode::F32const | Opcode::F64const | Opcode::Vconst)
}

pub fn place(function: &mut ir::Function, family: Family) {
    let preheaders = innermost_preheaders(function);
    let blocks: Vec<Block> = function.layout.blocks().collect();
    let originals =
        function.layout.block_insts(blocks[0]).filter(|&inst| is_constant(function.dfg.insts[inst].opcode()));
    originals.collect::<Vec<Inst>>().into_iter().for_each(|inst| function.layout.remove_inst(inst));

    let mut vectors: FxHashMap<Option<Block>, FxHashSet<Value>> = FxHashMap::default();
    for &block in blocks.iter().filter(|_| family == Family::Arm) {
        let used = function.layout.block_insts(block).flat_map(|inst| function.dfg.inst_values(inst));
        let constants = used.filter(|&value| opcode(function, value) == Some(Opcode::Vconst));
        vectors.entry(preheaders[block]).or_default().extend(constants);
    }

    let (mut hoisted, mut literals) = (FxHashMap::<(Value, Block), Value>::default(), FxHashMap::default());
    for block in blocks {
        let preheader = preheaders[block].filter(|_| !function.layout.is_cold(block));
        let is_crowded = vectors.get(&preheaders[block]).is_some_and(|constants| constants.len() > MOST_KEPT);
        // Each with the position of its last use.
        let mut loaded: FxHashMap<Value, (Value, usize)> = FxHashMap::default();
        for (position, user) in function.layout.block_insts(block).collect::<Vec<_>>().into_iter().enumerate() {
            let mut values: Vec<Value> = function.dfg.inst_values(user).collect();
            for (operand, value) in values.iter_mut().enumerate() {
                let Some(kind) = opcode(function, *value).filter(|&kind| is_constant(kind)) else { continue };
                let original = function.dfg.value_def(*value).unwrap_inst();
                let overwrites = function.dfg.insts[user].opcode() == Opcode::Fma && operand == 2;
                let end_of_preheader = preheader.and_then(|preheader| function.layout.last_inst(preheader));
                let mut copy_before = |before: Inst| {
                    let copy = function.dfg.clone_inst(original);
                    function.layout.insert_inst(copy, before);
                    if family == Family::Arm {
                        stand_ins::literal(function, copy, &mut literals);
                    }
                    function.dfg.first_result(copy)
                };
                *value = match preheader.zip(end_of_preheader) {
                    // Loading it again is cheaper than copying it.
                    _ if is_crowded && kind == Opcode::Vconst && overwrites => copy_before(user),
                    _ if is_crowded && kind == Opcode::Vconst => {
                        let recent = loaded.get(value).filter(|(_, last)| position - last <= STAY);
                        let copy = recent.map_or_else(|| copy_before(user), |&(copy, _)| copy);
                        loaded.insert(*value, (copy, position));
                        copy
                    }
                    Some((preheader, end)) if kind != Opcode::Iconst => {
                        *hoisted.entry((*value, preheader)).or_insert_with(|| copy_before(end))
                    }
                    _ => copy_before(user),
                };
            }
            function.dfg.overwrite_inst_values(user, values.into_iter());
        }
    }
}
