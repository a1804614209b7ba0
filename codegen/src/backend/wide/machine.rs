//! Machine instructions on virtual registers.

use cranelift_codegen::ir::condcodes::IntCC;
use iced_x86::Code;
use regalloc2::{PReg, RegClass, VReg};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub const GENERAL: RegClass = RegClass::Int;
pub const VECTOR: RegClass = RegClass::Float;
/// AVX-512's `k` registers.
pub const MASK: RegClass = RegClass::Vector;

pub const RAX: PReg = PReg::new(0, GENERAL);
pub const RDX: PReg = PReg::new(2, GENERAL);

/// The part of a register that an operand names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Byte,
    Word,
    Dword,
    Qword,
    Xmm,
    Ymm,
    Zmm,
    Mask,
}

impl View {
    pub fn bytes(self) -> u8 {
        match self {
            View::Byte => 1,
            View::Word => 2,
            View::Dword => 4,
            View::Qword | View::Mask => 8,
            View::Xmm => 16,
            View::Ymm => 32,
            View::Zmm => 64,
        }
    }

    pub fn class(self) -> RegClass {
        match self {
            View::Byte | View::Word | View::Dword | View::Qword => GENERAL,
            View::Xmm | View::Ymm | View::Zmm => VECTOR,
            View::Mask => MASK,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    None,
    Register(VReg),
    /// The start of the stack slots.
    Slots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Base,
    /// A register, and the factor on it.
    pub index: Option<(VReg, u8)>,
    pub displacement: i32,
    /// Whether one element is read into every lane.
    pub broadcast: bool,
}

impl Memory {
    pub fn plus(self, bytes: usize) -> Self {
        Memory { displacement: self.displacement + bytes as i32, ..self }
    }
}

/// One operand, in the order of Intel's syntax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Def(VReg, View),
    /// A result whose register is none of the inputs'.
    EarlyDef(VReg, View),
    /// A result that overwrites an input.
    Update {
        result: VReg,
        input: VReg,
        view: View,
    },
    Use(VReg, View),
    /// An input that may be in memory instead, of which that many bytes are then read.
    Any(VReg, View, u8),
    Memory(Memory),
    /// An entry of the kernel's pool.
    Pooled {
        entry: usize,
        broadcast: bool,
    },
    Immediate(i64),
    /// Operands that the encoding implies.
    FixedUse(VReg, PReg),
    FixedDef(VReg, PReg),
}

impl Arg {
    pub fn byte(value: usize) -> Self {
        Arg::Immediate(value as i64)
    }

    pub fn any(register: VReg, view: View) -> Self {
        Arg::Any(register, view, view.bytes())
    }

    pub fn result(&self) -> Option<VReg> {
        match *self {
            Arg::Def(result, _) | Arg::EarlyDef(result, _) | Arg::Update { result, .. } | Arg::FixedDef(result, _) => {
                Some(result)
            }
            _ => None,
        }
    }

    fn inputs_mut(&mut self) -> [Option<&mut VReg>; 2] {
        match self {
            Arg::Update { input, .. } | Arg::Use(input, _) | Arg::Any(input, ..) | Arg::FixedUse(input, _) => {
                [Some(input), None]
            }
            Arg::Memory(Memory { base, index, .. }) => [
                if let Base::Register(base) = base { Some(base) } else { None },
                index.as_mut().map(|index| &mut index.0),
            ],
            _ => [None, None],
        }
    }
}

/// What the passes know of an instruction beyond its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It only computes its results.
    Pure,
    /// Pure, with a result and two inputs that may trade places.
    Commutative,
    /// Copies that many bytes of memory to its result, in every lane if it is a splat.
    Load {
        bytes: u8,
        splat: bool,
    },
    /// `result = a * b + c`, in that order, whose forms 132, 213 and 231 these are.
    Fma([Code; 3]),
    /// Its last operand is the pool entry that the mask before it starts as.
    Gather,
    /// Clears its result, which it names as all three operands.
    Zero,
    /// Sets the flags for the next instruction.
    Flags,
    Store,
    /// Defines the parameters.
    Entry,
    /// The terminators. A branch goes to its first successor if the condition holds.
    Jump,
    Branch(IntCC),
    Return,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub code: Code,
    pub purpose: Purpose,
    pub args: SmallVec<[Arg; 4]>,
    /// The lanes that it writes, and whether it zeroes the others.
    pub mask: Option<(VReg, bool)>,
    /// The size of the element that its memory operand can broadcast, or 0.
    pub broadcast: u8,
}

impl Instruction {
    pub fn new(code: Code, purpose: Purpose, args: &[Arg]) -> Self {
        Instruction { code, purpose, args: SmallVec::from_slice(args), mask: None, broadcast: 0 }
    }

    pub fn results(&self) -> impl Iterator<Item = VReg> {
        self.args.iter().filter_map(Arg::result)
    }

    pub fn inputs(&self) -> impl Iterator<Item = VReg> {
        // Every pass asks this of every instruction, and a plain list takes half as long as nested iterators.
        let (mut inputs, mut count) = ([VReg::invalid(); 8], 0);
        let mut add =
            |input: Option<VReg>| input.into_iter().for_each(|input| (inputs[count], count) = (input, count + 1));
        for &(mut arg) in &self.args {
            let [first, second] = arg.inputs_mut();
            add(first.copied());
            add(second.copied());
        }
        add(self.mask.map(|mask| mask.0));
        inputs.into_iter().take(count)
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut VReg> {
        self.args.iter_mut().flat_map(Arg::inputs_mut).flatten().chain(self.mask.as_mut().map(|mask| &mut mask.0))
    }
}

#[derive(Default)]
pub struct Block {
    pub parameters: Vec<VReg>,
    /// The last is a terminator.
    pub instructions: Vec<Instruction>,
    pub successors: Vec<usize>,
    /// What a jump passes. A branch passes nothing, and its successors have no other predecessor.
    pub arguments: Vec<VReg>,
    pub cold: bool,
}

/// What a register that no instruction defines stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    Integer(i64),
    Vector(Vec<u8>),
    Mask(u64),
    /// An offset from the start of the stack slots.
    Slot(i32),
}

/// A function. Its blocks lie in the order of the source, so that a loop is a range of them.
#[derive(Default)]
pub struct Kernel {
    pub avx512: bool,
    pub windows: bool,
    pub blocks: Vec<Block>,
    pub register_count: usize,
    pub constants: FxHashMap<VReg, Constant>,
    /// The data after the code.
    pub pool: Vec<Vec<u8>>,
    pub slot_bytes: u32,
}

impl Kernel {
    pub fn new_register(&mut self, class: RegClass) -> VReg {
        self.register_count += 1;
        VReg::new(self.register_count - 1, class)
    }

    pub fn full(&self) -> View {
        if self.avx512 { View::Zmm } else { View::Ymm }
    }

    pub fn vector_registers(&self) -> usize {
        if self.avx512 { 32 } else { 16 }
    }

    pub fn pooled(&mut self, bytes: &[u8], broadcast: bool) -> Arg {
        let entry = self.pool.iter().position(|entry| entry == bytes).unwrap_or_else(|| {
            self.pool.push(bytes.to_vec());
            self.pool.len() - 1
        });
        Arg::Pooled { entry, broadcast }
    }

    /// The first and last block of each loop, inner loops before those around them. The block before the first enters it.
    pub fn loops(&self) -> Vec<(usize, usize)> {
        let edges =
            self.blocks.iter().enumerate().flat_map(|(from, block)| block.successors.iter().map(move |&to| (to, from)));
        edges.filter(|(to, from)| to <= from).collect()
    }

    /// The loops that hold no other, except in cold code.
    pub fn innermost_loops(&self) -> Vec<(usize, usize)> {
        let mut loops = self.loops();
        loops.retain(|&(first, _)| !self.blocks[first].cold);
        let holds_previous = |index: usize| index > 0 && loops[index - 1].0 > loops[index].0;
        (0..loops.len()).filter(|&index| !holds_previous(index)).map(|index| loops[index]).collect()
    }
}
