//! Joins encoded blocks into a function: cold blocks last, short jumps where they reach, innermost loops aligned, and then
//! the constant pool.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use iced_x86::Code;

use super::assemble::{Assembler, Operand};
use super::machine::Kernel;

const LOOP_ALIGNMENT: usize = 32;

/// The no-operation instructions of 1 to 8 bytes that Intel's manual recommends.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

#[derive(Clone, Copy)]
pub enum Exit {
    Return,
    Jump(usize),
    /// To the first block if the condition holds, and to the second if not.
    Branch(IntCC, usize, usize),
}

/// One block's bytes, without the jumps that end it.
pub struct Fragment {
    pub text: Assembler,
    /// For each use of the pool: its entry, where the displacement is, and where the instruction ends.
    references: Vec<(usize, usize, usize)>,
    cold: bool,
    pub exit: Exit,
}

impl Fragment {
    pub fn new(cold: bool) -> Self {
        Fragment { text: Assembler::default(), references: Vec::new(), cold, exit: Exit::Return }
    }

    fn length(&self) -> usize {
        self.text.bytes.len()
    }

    /// Makes the last instruction's displacement lead to an entry of the pool, if it has one.
    pub fn refer_to(&mut self, entry: Option<usize>) {
        self.references.extend(entry.map(|entry| (entry, self.text.last_displacement, self.text.bytes.len())));
    }
}

struct Jump {
    condition: Option<IntCC>,
    target: usize,
    is_long: bool,
}

impl Jump {
    fn bytes(&self) -> usize {
        match (self.is_long, self.condition) {
            (false, _) => 2,
            (true, None) => 5,
            (true, Some(_)) => 6,
        }
    }

    fn code(&self) -> Code {
        let forms = match self.condition {
            None => [Code::Jmp_rel8_64, Code::Jmp_rel32_64],
            Some(IntCC::Equal) => [Code::Je_rel8_64, Code::Je_rel32_64],
            Some(IntCC::NotEqual) => [Code::Jne_rel8_64, Code::Jne_rel32_64],
            Some(IntCC::SignedLessThan) => [Code::Jl_rel8_64, Code::Jl_rel32_64],
            Some(IntCC::SignedLessThanOrEqual) => [Code::Jle_rel8_64, Code::Jle_rel32_64],
            Some(IntCC::SignedGreaterThan) => [Code::Jg_rel8_64, Code::Jg_rel32_64],
            Some(IntCC::SignedGreaterThanOrEqual) => [Code::Jge_rel8_64, Code::Jge_rel32_64],
            Some(IntCC::UnsignedLessThan) => [Code::Jb_rel8_64, Code::Jb_rel32_64],
            Some(IntCC::UnsignedLessThanOrEqual) => [Code::Jbe_rel8_64, Code::Jbe_rel32_64],
            Some(IntCC::UnsignedGreaterThan) => [Code::Ja_rel8_64, Code::Ja_rel32_64],
            Some(IntCC::UnsignedGreaterThanOrEqual) => [Code::Jae_rel8_64, Code::Jae_rel32_64],
        };
        forms[usize::from(self.is_long)]
    }
}

/// Returns the bytes, and how many of them are instructions.
pub fn join(fragments: Vec<Fragment>, kernel: &Kernel) -> Result<(Vec<u8>, usize), String> {
    // An empty block that only jumps on is skipped. Every loop has a branch, so this ends.
    let resolve = |mut block: usize| loop {
        match fragments[block].exit {
            Exit::Jump(next) if fragments[block].length() == 0 => block = next,
            _ => break block,
        }
    };
    let mut order: Vec<usize> = (0..fragments.len()).filter(|&block| resolve(block) == block).collect();
    order.sort_by_key(|&block| fragments[block].cold);
    let aligned: Vec<usize> = kernel.innermost_loops().into_iter().map(|(first, _)| resolve(first)).collect();

    let exits = order.iter().enumerate().map(|(place, &block)| {
        let next = order.get(place + 1).copied();
        let jumps = match fragments[block].exit {
            Exit::Return => vec![],
            Exit::Jump(target) => vec![(None, resolve(target))],
            Exit::Branch(condition, then, otherwise) if Some(resolve(then)) == next => {
                vec![(Some(condition.complement()), resolve(otherwise))]
            }
            Exit::Branch(condition, then, otherwise) => {
                vec![(Some(condition), resolve(then)), (None, resolve(otherwise))]
            }
        };
        let needed = jumps.into_iter().filter(|&(condition, target)| condition.is_some() || Some(target) != next);
        needed.map(|(condition, target)| Jump { condition, target, is_long: false }).collect()
    });
    let mut exits: Vec<Vec<Jump>> = exits.collect();

    // Jumps only grow, so this settles.
    let mut starts = vec![0; fragments.len()];
    loop {
        let mut end: usize = 0;
        for (&block, jumps) in order.iter().zip(&exits) {
            starts[block] = if aligned.contains(&block) { end.next_multiple_of(LOOP_ALIGNMENT) } else { end };
            end = starts[block] + fragments[block].length() + jumps.iter().map(Jump::bytes).sum::<usize>();
        }
        let mut grew = false;
        for (&block, jumps) in order.iter().zip(&mut exits) {
            let mut end = starts[block] + fragments[block].length();
            for jump in jumps {
                end += jump.bytes();
                if !jump.is_long && i8::try_from(starts[jump.target] as i64 - end as i64).is_err() {
                    (jump.is_long, grew) = (true, true);
                }
            }
        }
        if !grew {
            break;
        }
    }

    let mut text = Assembler::default();
    for (&block, jumps) in order.iter().zip(&exits) {
        while text.bytes.len() < starts[block] {
            text.bytes.extend(NOPS[(starts[block] - text.bytes.len()).min(NOPS.len()) - 1]);
        }
        text.bytes.extend(&fragments[block].text.bytes);
        jumps.iter().try_for_each(|jump| text.push(jump.code(), &[Operand::Immediate(starts[jump.target] as i64)]))?;
    }
    let mut bytes = text.bytes;
    let instruction_bytes = bytes.len();

    // The pool starts on a cache line, with its largest entries first, so that each is aligned to its size.
    let mut entries: Vec<usize> = (0..kernel.pool.len()).collect();
    entries.sort_by_key(|&entry| std::cmp::Reverse(kernel.pool[entry].len()));
    let mut places = vec![0; entries.len()];
    if !entries.is_empty() {
        bytes.resize(bytes.len().next_multiple_of(64), 0xcc);
    }
    for entry in entries {
        places[entry] = bytes.len();
        bytes.extend(&kernel.pool[entry]);
    }
    for &block in &order {
        for &(entry, field, end) in &fragments[block].references {
            let displacement = (places[entry] - (starts[block] + end)) as u32;
            bytes[starts[block] + field..][..4].copy_from_slice(&displacement.to_le_bytes());
        }
    }
    Ok((bytes, instruction_bytes))
}
