//! Dots of narrow integers whose terms lie in groups, each of which one instruction multiplies and adds up in a lane.

use hlolift_frontend::ElementType::{self, S8, S16, S32, U8, U16};
use hlolift_frontend::{DotDims, DotSide, Instruction, Op, Origin, Value};

use super::elements::{Elements, Source};
use crate::emit::{Access, Address, Pack};
use crate::index::{Edges, Expr, Index, choices};

/// The terms that make one step of a sum.
#[derive(Clone, Copy)]
pub struct Group {
    pub size: usize,
    /// The instruction for bytes takes the unsigned ones first.
    pub is_exchanged: bool,
}

/// An element in memory.
struct Stored {
    base: Address,
    access: Access,
    element: ElementType,
    offset: Expr,
}

impl Elements<'_> {
    /// A dot's last contracting dimension, if that is such a group.
    pub(super) fn group(&mut self, dot: &Instruction, dims: &DotDims) -> Option<Group> {
        let lhs = self.function.ty(dot.operands[0]);
        let group = lhs.shape[*dims.lhs.contracting.last()?];
        (lhs.element == S32 && self.e.bits() > 128 && matches!(group, 2 | 4)).then_some(())?;
        let mut element = |operand: Value, side: &DotSide| {
            let index: Index =
                self.function.ty(operand).shape.iter().map(|&size| self.algebra.variable(size)).collect();
            let term = index[*side.contracting.last()?];
            let stored = self.stored(operand, index)?;
            let (start, place) = self.algebra.divide(stored.offset, group as i64);
            (place == term).then_some(())?;
            (self.algebra.stride(start, self.algebra.as_atom(term)?) == Some(0)).then_some(stored.element)
        };
        match (group, element(dot.operands[0], &dims.lhs)?, element(dot.operands[1], &dims.rhs)?) {
            (2, S16, S16 | S8 | U8) => Some(Group { size: 2, is_exchanged: false }),
            (4, left @ U8, S8) | (4, left @ S8, U8) if self.e.target().sums_four_bytes(self.e.bits()) => {
                Some(Group { size: 4, is_exchanged: left == S8 })
            }
            _ => None,
        }
    }

    /// Where an element lies, if the value is a view of a parameter that is widened to s32 once.
    fn stored(&mut self, mut value: Value, mut index: Index) -> Option<Stored> {
        loop {
            let instruction = match self.function.origin(value) {
                Origin::Instruction(position) => &self.function.instructions()[position],
                Origin::Parameter(i) => {
                    let (base, access) = match self.sources[i] {
                        Source::Memory(base, access) => (base, access),
                        Source::Held(_, base) => (base?, Access::Ordered),
                        Source::Registers(_) => return None,
                    };
                    let offset = self.algebra.offset(&index, &self.strides[i]);
                    return Some(Stored { base, access, element: self.function.ty(value).element, offset });
                }
            };
            match instruction.op {
                Op::Convert(S32) => {}
                Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Windows(_) => {
                    index = choices(&mut self.algebra, self.function, instruction, &index, Edges::Clamped)?.pop()?.index
                }
                _ => return None,
            }
            value = instruction.operands[0];
        }
    }

    /// The groups of an operand that start at an index, each in a lane of 32 bits.
    pub(super) fn groups(&mut self, operand: Value, index: Index, group: usize) -> Pack {
        let Stored { base, access, element, offset } = self.stored(operand, index).expect("it has groups");
        let offset = self.algebra.divide(offset, group as i64).0;
        if group * element.bytes() == 4 {
            return self.load(base, S32, offset, access);
        }
        let pairs = self.load(base, U16, offset, access);
        self.e.widen_pairs(&pairs, element == S8)
    }
}
