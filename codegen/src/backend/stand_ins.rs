//! Instructions of aarch64 that Cranelift lacks.
//!
//! Each is compiled as a stand-in: an instruction that Cranelift has, with the same registers in the same fields. A source
//! location marks it, and once the registers are allocated its opcode is replaced.
//!
//! ```text
//! fmla v0.4s, v1.4s, v2.s[0]    =>    sdot v0.4s, v1.16b, v2.4b[0]
//! ```
//!
//! The encodings are those of the Arm Architecture Reference Manual, section C7.2, and C6.2 for `prfm`.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{self, Endianness, FuncRef, InstBuilder, InstructionData, MemFlagsData, SourceLoc};
use cranelift_codegen::ir::{Type, Value, types};
use cranelift_codegen::{Final, MachSrcLoc};
use rustc_hash::FxHashMap;

use super::BackendError;
use crate::emit::{Cache, Intrinsic};

/// A word whose bits under the mask are `from` gets `to` there.
struct Replacement {
    mask: u32,
    from: u32,
    to: u32,
}

const fn replacement(mask: u32, from: u32, to: u32) -> Replacement {
    Replacement { mask, from, to }
}

/// Each intrinsic with the forms that its stand-in may take. Its position here is its mark.
const STAND_INS: &[(Intrinsic, &[Replacement])] = &[
    // `fmla` becomes `sdot`, by vector or by element.
    (
        Intrinsic::AddSignedByteProducts,
        &[replacement(0xffe0_fc00, 0x4e20_cc00, 0x4e80_9400), replacement(0xffc0_f400, 0x4f80_1000, 0x4f80_e000)],
    ),
    // `fcvtl` and `fcvtn` between f32 and f64 become those between f16 and f32.
    (Intrinsic::FromHalf, &[replacement(0xffff_fc00, 0x0e61_7800, 0x0e21_7800)]),
    (Intrinsic::ToHalf, &[replacement(0xffff_fc00, 0x0e61_6800, 0x0e21_6800)]),
    // `ldar`, whose result is unused, becomes `prfm pldl1keep` or `prfm pldl2keep`.
    (Intrinsic::Prefetch(Cache::L1), &[replacement(0xffff_fc1f, 0xc8df_fc00, 0xf980_0000)]),
    (Intrinsic::Prefetch(Cache::L2), &[replacement(0xffff_fc1f, 0xc8df_fc00, 0xf980_0002)]),
];

/// The mark of a constant from [`literal`].
const LITERAL: u32 = STAND_INS.len() as u32;

/// The field of the register that an instruction writes.
const DESTINATION: u32 = 0x1f;

fn cast(at: &mut FuncCursor, ty: Type, value: Value) -> Value {
    if at.func.dfg.value_type(value) == ty {
        return value;
    }
    at.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
}

/// Puts a marked stand-in in the place of each intrinsic.
pub fn insert(function: &mut ir::Function, intrinsics: &SecondaryMap<FuncRef, Option<Intrinsic>>) {
    // Marks are kept as their distance from this one, and a distance of -1 would mean none.
    function.params.ensure_base_srcloc(SourceLoc::new(0));
    let mut at = FuncCursor::new(function);
    while at.next_block().is_some() {
        while let Some(call) = at.next_inst() {
            let InstructionData::Call { func_ref, .. } = at.func.dfg.insts[call] else { continue };
            let Some(intrinsic) = intrinsics[func_ref] else { continue };
            let stand_in = match (intrinsic, &at.func.dfg.inst_args(call).to_vec()[..]) {
                (Intrinsic::AddSignedByteProducts, operands) => {
                    let [a, b, sum] = [0, 1, 2].map(|i| cast(&mut at, types::F32X4, operands[i]));
                    at.ins().fma(a, b, sum)
                }
                (Intrinsic::FromHalf, &[halves]) => {
                    let halves = cast(&mut at, types::F32X4, halves);
                    at.ins().fvpromote_low(halves)
                }
                (Intrinsic::ToHalf, &[singles]) => {
                    let singles = cast(&mut at, types::F64X2, singles);
                    at.ins().fvdemote(singles)
                }
                (Intrinsic::Prefetch(_), &[base, offset]) => {
                    let address = at.ins().iadd(base, offset);
                    at.ins().atomic_load(types::I64, MemFlagsData::trusted(), address)
                }
                _ => unreachable!("{intrinsic:?} is for wide functions"),
            };
            let mark = STAND_INS.iter().position(|(known, _)| *known == intrinsic).expect("it has a stand-in");
            at.func.set_srcloc(at.func.dfg.value_def(stand_in).unwrap_inst(), SourceLoc::new(mark as u32));
            if let Some(&result) = at.func.dfg.inst_results(call).first() {
                let ty = at.func.dfg.value_type(result);
                let value = cast(&mut at, ty, stand_in);
                at.func.dfg.clear_results(call);
                at.func.dfg.change_to_alias(result, value);
            }
            at.remove_inst_and_step_back();
        }
    }
    function.dfg.resolve_all_aliases();
}

/// Has a vector constant loaded from the function's pool. If its halves are equal, Cranelift would build it in a general
/// register, in up to five instructions. So it gets another upper half, which no other constant has, until it is placed.
pub fn literal(function: &mut ir::Function, inst: ir::Inst, stand_ins: &mut FxHashMap<ir::Constant, ir::Constant>) {
    let InstructionData::UnaryConst { constant_handle, .. } = function.dfg.insts[inst] else { return };
    let pool = &mut function.dfg.constants;
    let [low, high] = [0, 1].map(|half| pool.get(constant_handle).as_slice().as_chunks::<8>().0[half]);
    if low != high || low == [0; 8] {
        return;
    }
    let stand_in = *stand_ins.entry(constant_handle).or_insert_with(|| {
        let count = pool.len();
        let others = (1_u64..).map(u64::to_le_bytes).filter(|&other| other != low);
        others
            .map(|other| pool.insert([low, other].concat().into()))
            .find(|new| new.index() >= count)
            .expect("one is new")
    });
    function.dfg.insts[inst] = InstructionData::UnaryConst { opcode: ir::Opcode::Vconst, constant_handle: stand_in };
    function.set_srcloc(inst, SourceLoc::new(LITERAL));
}

/// If there is an `ldr q, label` here, gives the constant at the label its upper half back.
fn restore_literal(code: &mut [u8], at: usize, word: u32) -> bool {
    let is_load = word >> 24 == 0x9c;
    if is_load {
        let label = at.strict_add_signed(((word << 8) as i32 >> 13) as isize * 4);
        code.copy_within(label..label + 8, label + 8);
    }
    is_load
}

/// How many stand-ins a function has.
pub fn count(function: &ir::Function) -> usize {
    let insts = function.layout.blocks().flat_map(|block| function.layout.block_insts(block));
    insts.filter(|&inst| !function.srcloc(inst).is_default()).count()
}

/// Replaces the stand-ins in the marked ranges, which must be so many. A range may hold several, and also moves and
/// spills, which look like none.
pub fn replace(code: &mut [u8], marks: &[MachSrcLoc<Final>], count: usize) -> Result<(), BackendError> {
    let mut found = 0;
    for mark in marks.iter().filter(|mark| !mark.loc.is_default()) {
        for at in (mark.start as usize..mark.end as usize).step_by(4) {
            let word = u32::from_le_bytes(code[at..].as_chunks().0[0]);
            let Some((_, forms)) = STAND_INS.get(mark.loc.bits() as usize) else {
                found += usize::from(restore_literal(code, at, word));
                continue;
            };
            if let Some(form) = forms.iter().find(|form| word & form.mask & !DESTINATION == form.from) {
                code[at..at + 4].copy_from_slice(&(word & !form.mask | form.to).to_le_bytes());
                found += 1;
            }
        }
    }
    match found == count {
        true => Ok(()),
        false => Err(BackendError::Cranelift(format!("it selected {found} instructions for {count} stand-ins"))),
    }
}
