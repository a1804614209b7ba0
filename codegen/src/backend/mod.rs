//! Cranelift IR to machine code: through Cranelift up to 128 bits, and through the wide back end beyond.

mod constants;
mod cpu_check;
mod cranelift;
mod stand_ins;
mod wide;

pub(crate) use cpu_check::cpu_check;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, Block};

use crate::code::MachineCode;
use crate::emit::Emitted;

/// The widest vectors that Cranelift's own back end has.
pub const CRANELIFT_BITS: u32 = 128;

/// A fault of the compiler, never of its input.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("the wide back end cannot compile {0}")]
    Wide(String),
    #[error("Cranelift failed: {0}")]
    Cranelift(String),
}

pub fn compile(mut emitted: Emitted) -> Result<MachineCode, BackendError> {
    emitted.remove_dead_code();
    let Emitted { target, bits, mut function, intrinsics, externals } = emitted;
    match bits {
        ..=CRANELIFT_BITS => {
            stand_ins::insert(&mut function, &intrinsics);
            cranelift::compile(function, &target, &externals)
        }
        _ => wide::compile(&function, &intrinsics, bits).map_err(BackendError::Wide),
    }
}

/// For each block inside a loop, the block that enters the innermost one. Blocks lie in the order of the source.
fn innermost_preheaders(function: &ir::Function) -> SecondaryMap<Block, Option<Block>> {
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
