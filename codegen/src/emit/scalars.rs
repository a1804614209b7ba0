//! Finds the word that a uniform vector of integers holds without reading the vector, where it was computed from words
//! or from memory that does not change.
//!
//! So a loop's counter, and the indices and conditions that follow from it, never wait in line with the vector work.

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{Opcode, Value, types};
use hlolift_frontend::ElementType;

use super::node::NodeKind;
use super::{Access, Address, Emitter, Intrinsic, Word};

/// How many operations deep the search goes.
const DEPTH: usize = 6;

impl Emitter {
    /// The register's lanes, extended by their sign.
    pub(super) fn retraced(&mut self, register: Value) -> Option<Word> {
        self.signed_lane(register, DEPTH)
    }

    /// Whether the mask is set, as 0 or 1.
    pub(super) fn retraced_mask(&mut self, mask: Value) -> Option<Word> {
        self.outcome(mask, DEPTH)
    }

    fn signed_lane(&mut self, register: Value, depth: usize) -> Option<Word> {
        let word = self.low_lane(register, depth)?;
        Some(match self.known(word) {
            _ if self.type_of(register).lane_bits() == 64 => word,
            Some(known) => self.word((known as i32).into()),
            None if matches!(self.definition(word.0), Some((NodeKind::Load(Opcode::Sload32, _), _))) => word,
            None => {
                let low = self.op_to(Opcode::Ireduce, types::I32, word.0);
                Word(self.op_to(Opcode::Sextend, types::I64, low))
            }
        })
    }

    /// A word whose low bits are those of each lane.
    fn low_lane(&mut self, register: Value, depth: usize) -> Option<Word> {
        let ty = self.type_of(register);
        if !ty.is_vector() || !matches!(ty.lane_type(), types::I32 | types::I64) {
            return None;
        }
        if let Some(bits) = self.filled_bits(register) {
            return Some(self.word(if ty.lane_bits() == 32 { (bits as i32).into() } else { bits as i64 }));
        }
        let depth = depth.checked_sub(1)?;
        Some(match self.definition(register)? {
            (NodeKind::Plain(Opcode::Splat), &[scalar]) => match self.definition(scalar) {
                Some((NodeKind::Plain(Opcode::Ireduce), &[word])) => Word(word),
                _ => (ty.lane_bits() == 64).then_some(Word(scalar))?,
            },
            (NodeKind::Intrinsic(Intrinsic::LoadSplat), &[base, offset]) => {
                let element = ElementType::integer(true, ty.lane_bits() as usize);
                let address = Address { base: Word(base), offset: self.known(Word(offset))? };
                return Some(self.load_word(element, address, Access::ReadOnly));
            }
            (NodeKind::Plain(opcode @ (Opcode::Iadd | Opcode::Isub | Opcode::Imul)), &[a, b]) => {
                let (a, b) = (self.low_lane(a, depth)?, self.low_lane(b, depth)?);
                match opcode {
                    Opcode::Iadd => self.add(a, b),
                    Opcode::Isub => self.sub(a, b),
                    _ => self.mul(a, b),
                }
            }
            (NodeKind::Plain(Opcode::Bitselect), &[mask, a, b]) => {
                let (holds, a, b) = (self.outcome(mask, depth)?, self.low_lane(a, depth)?, self.low_lane(b, depth)?);
                self.select_word(holds, a, b)
            }
            _ => return None,
        })
    }

    fn outcome(&mut self, mask: Value, depth: usize) -> Option<Word> {
        let (condition, a, b) = match self.definition(mask)? {
            (NodeKind::IntCompare(condition), &[a, b]) => (condition, a, b),
            (NodeKind::Plain(Opcode::Bnot), &[inverse]) => match self.definition(inverse)? {
                (NodeKind::IntCompare(condition), &[a, b]) => (condition.complement(), a, b),
                _ => return None,
            },
            _ => return None,
        };
        // Extending by the sign keeps the unsigned order too.
        let (a, b) = (self.signed_lane(a, depth)?, self.signed_lane(b, depth)?);
        let flag = self.compare_integers(condition, a.0, b.0);
        Some(self.flag_to_word(flag))
    }
}
