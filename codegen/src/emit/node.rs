//! Value numbering and placement: every instruction enters the function here.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    self, AbiParam, Block, Constant, ConstantData, Endianness, ExtFuncData, ExternalName, FuncRef, Inst, InstBuilder,
    MemFlagsData, Opcode, Type, Value, types,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Cache, Emitter, Pack};

/// In a shuffle's pattern, a lane whose value does not matter.
pub(crate) const ANY_LANE: u8 = u8::MAX;

/// What wide kernels need and Cranelift IR lacks, and a few things that NEON has. In the IR, each is a call to a function
/// of that name.
///
/// Those that touch memory start with a base and a constant offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Intrinsic {
    /// One element into every lane.
    LoadSplat,
    /// That many bytes into the low end of a register.
    LoadLow(u8),
    /// That many bytes from the low end of the third operand.
    StoreLow(u8),
    /// From the base, the offset and a register of element indices, only that many lanes.
    Gather(u8),
    Prefetch(Cache),
    /// The third operand to an address that is aligned to its size, uncached and in no order with other stores.
    StoreNonTemporal,
    /// Orders such stores before all later ones. It has no operands.
    Fence,
    /// Widens integers of that many bits, which lie packed at the low end, to the result's lanes.
    Extend {
        bits: u8,
        signed: bool,
    },
    /// Packs the low bits of each 32-bit lane at the low end.
    Truncate {
        bits: u8,
    },
    /// The low half's f32 to f64.
    Promote,
    /// f64 to f32 in the low half.
    Demote,
    /// The low half's s32 to f64.
    PromoteIntegers,
    /// f64 to s32 in the low half, toward zero; the least s32 if out of range.
    DemoteToIntegers,
    /// The low half's f16 to f32.
    FromHalf,
    /// f32 to f16 in the low half.
    ToHalf,
    /// f32 to s32 toward zero; the least s32 if out of range.
    TruncateToInteger,
    /// Picks each 32-bit lane from the concatenation of two registers.
    Shuffle([u8; 16]),
    /// Picks each byte from its 128-bit block by the second operand's; 0 if that is negative. With AVX2 only.
    PickBytes,
    /// Alternates integers of that many bits from the low, or the high, halves of two registers' blocks. With AVX2 only.
    Interleave {
        bits: u8,
        high: bool,
    },
    /// Clamps signed lanes to the result's, of half the width. Each block has the first register's, and then the
    /// second's. With AVX2 only.
    Saturate {
        signed: bool,
    },
    /// Each lane by its own amount, which may exceed the width.
    ShiftLeft,
    ShiftRightLogical,
    ShiftRightArithmetic,
    /// `a < b ? a : b`.
    Lesser,
    /// `a > b ? a : b`.
    Greater,
    /// The full product of the low halves of 64-bit lanes.
    MultiplyHalves,
    /// The two products of each lane's signed halves, added.
    PairProducts,
    /// For each half of a lane, the two products of its unsigned bytes in the first operand and signed bytes in the second,
    /// added with saturation.
    BytePairProducts,
    /// Adds the halves of each lane to those of the second operand.
    AddHalves,
    /// Picks each 32-bit lane of the second operand by the low bits of the first's.
    PickLanes,
    /// The third operand, plus the two products of each lane's signed halves in the first and the second.
    AddPairProducts,
    /// The third operand, plus the four products of each lane's unsigned bytes in the first and signed bytes in the
    /// second. With VNNI only, which some cores have in AVX-512's encoding alone.
    AddByteProducts {
        has_vex: bool,
    },
    /// The same for signed bytes in both, on aarch64 only.
    AddSignedByteProducts,
    /// `a * 2^floor(b)`, with AVX-512 only.
    Scale,
}

impl Intrinsic {
    pub(crate) fn has_effect(self) -> bool {
        matches!(self, Intrinsic::StoreLow(_) | Intrinsic::Prefetch(_) | Intrinsic::StoreNonTemporal | Intrinsic::Fence)
    }
}

/// An instruction without its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum NodeKind {
    /// An opcode that takes one to three values and nothing else.
    Plain(Opcode),
    Scalar(u64),
    Vector(Constant),
    Bitcast,
    IntCompare(IntCC),
    FloatCompare(FloatCC),
    ExtractLane(u8),
    InsertLane(u8),
    ShuffleBytes([u8; 16]),
    Load(Opcode, i32),
    Intrinsic(Intrinsic),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub kind: NodeKind,
    /// Cranelift's controlling type; an intrinsic's result type.
    pub ty: Type,
    pub args: SmallVec<[Value; 3]>,
}

/// The function's body, a loop's body or one arm of an `if`.
#[derive(Default)]
pub(super) struct Scope {
    /// The block that enters the loop. A branch has none.
    pub preheader: Option<Block>,
    pub cold: bool,
    /// What is forgotten when the scope ends.
    pub numbered: Vec<Node>,
    /// The results of formulas that branch, by name and argument.
    pub remembered: FxHashMap<(&'static str, Pack), Vec<Pack>>,
}

pub(super) fn memory_flags() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

impl Emitter {
    pub(super) fn type_of(&self, value: Value) -> Type {
        self.function.dfg.value_type(value)
    }

    /// How many loops and branches are open.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub(super) fn level(&self, value: Value) -> usize {
        self.levels[value].min(self.depth())
    }

    /// A cursor at the end of the current block.
    pub(super) fn cursor(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(&mut self.function).at_bottom(self.block)
    }

    /// The operation and operands of a pure value.
    pub(super) fn definition(&self, value: Value) -> Option<(NodeKind, &[Value])> {
        self.definitions[value].as_ref().map(|node| (node.kind, &node.args[..]))
    }

    /// Emits an operation without effects, unless its value is already at hand.
    pub(super) fn pure(&mut self, kind: NodeKind, ty: Type, args: &[Value]) -> Value {
        let node = Node { kind, ty, args: SmallVec::from_slice(args) };
        if let Some(&value) = self.numbered.get(&node) {
            return value;
        }
        let (level, value) = if args.is_empty() {
            // Constants wait at the function's start; each back end moves them to where they are cheapest.
            let entry = self.entry_block();
            let first = self.function.layout.first_inst(entry);
            (0, self.insert(&node, entry, first))
        } else {
            // An address's arithmetic is cheap and cannot fail, so it leaves a loop even from under a branch.
            let is_cheap =
                ty == types::I64 && matches!(kind, NodeKind::Plain(Opcode::Iadd | Opcode::Imul | Opcode::Ishl));
            let holds = |scope: &Scope| scope.preheader.is_none() && (scope.cold || !is_cheap);
            let floor = self.scopes.iter().rposition(holds).unwrap_or(0);
            let mut level = args.iter().map(|&arg| self.level(arg)).fold(floor, usize::max);
            level += self.scopes[level + 1..].iter().take_while(|scope| scope.preheader.is_none()).count();
            match self.scopes.get(level + 1).and_then(|scope| scope.preheader) {
                Some(preheader) => (level, self.insert(&node, preheader, self.function.layout.last_inst(preheader))),
                None => (level, self.insert(&node, self.block, None)),
            }
        };
        self.levels[value] = level;
        self.definitions[value] = Some(node.clone());
        if level > 0 {
            self.scopes[level].numbered.push(node.clone());
        }
        self.numbered.insert(node, value);
        value
    }

    /// Emits an operation exactly here.
    pub(super) fn ordered(&mut self, kind: NodeKind, ty: Type, args: &[Value]) -> Value {
        let value = self.insert(&Node { kind, ty, args: SmallVec::from_slice(args) }, self.block, None);
        self.levels[value] = self.depth();
        value
    }

    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, ty: Type, args: &[Value]) -> Value {
        self.pure(NodeKind::Intrinsic(intrinsic), ty, args)
    }

    /// Emits an intrinsic that has an effect and no result.
    pub(super) fn intrinsic_effect(&mut self, intrinsic: Intrinsic, args: &[Value]) {
        let callee = self.declare_intrinsic(intrinsic, None, args);
        self.cursor().ins().call(callee, args);
    }

    fn declare_intrinsic(&mut self, intrinsic: Intrinsic, result: Option<Type>, args: &[Value]) -> FuncRef {
        let key = (intrinsic, result, args.iter().map(|&arg| self.type_of(arg)).collect::<Vec<_>>());
        *self.intrinsics.entry(key).or_insert_with_key(|(_, _, parameters)| {
            let mut signature = ir::Signature::new(self.function.signature.call_conv);
            signature.params.extend(parameters.iter().map(|&ty| AbiParam::new(ty)));
            signature.returns.extend(result.map(AbiParam::new));
            let signature = self.function.import_signature(signature);
            let name = ExternalName::testcase(format!("{intrinsic:?}"));
            self.function.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
        })
    }

    fn insert(&mut self, node: &Node, block: Block, before: Option<Inst>) -> Value {
        let Node { kind, ty, ref args } = *node;
        let callee = match kind {
            NodeKind::Intrinsic(intrinsic) => Some(self.declare_intrinsic(intrinsic, Some(ty), args)),
            _ => None,
        };
        let mut at = FuncCursor::new(&mut self.function).at_bottom(block);
        if let Some(inst) = before {
            at.goto_inst(inst);
        }
        let inst = match (kind, &args[..]) {
            (NodeKind::Plain(opcode), &[a]) => at.ins().Unary(opcode, ty, a).0,
            (NodeKind::Plain(opcode), &[a, b]) => at.ins().Binary(opcode, ty, a, b).0,
            (NodeKind::Plain(opcode), _) => at.ins().Ternary(opcode, ty, args[0], args[1], args[2]).0,
            (NodeKind::Scalar(bits), _) if ty == types::F32 => {
                return at.ins().f32const(Ieee32::with_bits(bits as u32));
            }
            (NodeKind::Scalar(bits), _) if ty == types::F64 => return at.ins().f64const(Ieee64::with_bits(bits)),
            (NodeKind::Scalar(bits), _) => return at.ins().iconst(ty, bits as i64),
            (NodeKind::Vector(constant), _) => return at.ins().vconst(ty, constant),
            (NodeKind::Bitcast, _) => {
                return at.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), args[0]);
            }
            (NodeKind::IntCompare(condition), _) => return at.ins().icmp(condition, args[0], args[1]),
            (NodeKind::FloatCompare(condition), _) => return at.ins().fcmp(condition, args[0], args[1]),
            (NodeKind::ExtractLane(lane), _) => return at.ins().extractlane(args[0], lane),
            (NodeKind::InsertLane(lane), _) => return at.ins().insertlane(args[0], args[1], lane),
            (NodeKind::ShuffleBytes(pattern), _) => {
                let pattern = at.func.dfg.immediates.push(ConstantData::from(&pattern[..]));
                return at.ins().shuffle(args[0], args[1], pattern);
            }
            (NodeKind::Load(opcode, offset), _) => {
                let flags = at.func.dfg.mem_flags.insert_unchecked(memory_flags());
                // The opcodes that load 32 bits into 64 are controlled by the address, which is also an i64.
                at.ins().Load(opcode, ty, flags, offset.into(), args[0]).0
            }
            (NodeKind::Intrinsic(_), _) => at.ins().call(callee.expect("declared above"), args),
        };
        self.function.dfg.first_result(inst)
    }

    pub(super) fn open_scope(&mut self, preheader: Option<Block>, cold: bool) {
        let cold = cold || self.scopes[self.depth()].cold;
        self.scopes.push(Scope { preheader, cold, ..Scope::default() });
    }

    pub(super) fn close_scope(&mut self) {
        for node in self.scopes.pop().expect("a scope is open").numbered {
            self.numbered.remove(&node);
        }
    }

    /// Continues at the start of a new block.
    pub(super) fn enter(&mut self, block: Block) {
        self.function.layout.append_block(block);
        if self.scopes[self.depth()].cold {
            self.function.layout.set_cold(block);
        }
        for &parameter in self.function.dfg.block_params(block) {
            self.levels[parameter] = self.scopes.len() - 1;
        }
        self.block = block;
    }
}
