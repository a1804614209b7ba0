//! Words: 64-bit integers that wrap, for addresses, indices and conditions.
//!
//! Constants fold, and a constant term moves to the outside of a sum, where an address takes it as its displacement:
//! `(i + 1) * 4 + base` becomes `(base + (i << 2)) + 4`.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value, types};
use hlolift_frontend::Comparison;

use super::Emitter;
use super::node::NodeKind;

/// A 64-bit scalar integer. Equal words hold equal values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Word(pub(super) Value);

pub(super) fn integer_condition(comparison: Comparison, signed: bool) -> IntCC {
    let condition = match comparison {
        Comparison::Eq => IntCC::Equal,
        Comparison::Ne => IntCC::NotEqual,
        Comparison::Lt => IntCC::SignedLessThan,
        Comparison::Le => IntCC::SignedLessThanOrEqual,
        Comparison::Gt => IntCC::SignedGreaterThan,
        Comparison::Ge => IntCC::SignedGreaterThanOrEqual,
    };
    if signed { condition } else { condition.unsigned() }
}

/// For a divisor `d` that is no power of two, `(m, s)` with `n / d = high_half(n m) >> s` for all `n <= 2^(bits - 1)`.
///
/// With `2^s < d < 2^(s+1)` and `m = floor(2^(bits+s) / d) + 1`, the excess `m d - 2^(bits+s)` is below `2^(s+1)`, so
/// `n m / 2^(bits+s)` exceeds `n / d` by less than `1 / d` (Granlund and Montgomery, 1994).
pub(super) fn reciprocal(divisor: u64, bits: u32) -> (u64, u32) {
    let shift = divisor.ilog2();
    (((1u128 << (bits + shift)) / u128::from(divisor) + 1) as u64, shift)
}

impl Emitter {
    pub fn word(&mut self, value: i64) -> Word {
        Word(self.filled(types::I64, value as u64))
    }

    /// The word's value, if it is known when compiling.
    pub fn known(&self, word: Word) -> Option<i64> {
        self.lane_bits(word.0, 0).map(|bits| bits as i64)
    }

    /// How many loops and branches enclose the word's definition. Sum terms in rising order of this to hoist the most.
    pub fn word_depth(&self, word: Word) -> usize {
        self.level(word.0)
    }

    /// The word as a variable term, if it has one, plus a constant.
    pub(super) fn split_constant(&self, word: Word) -> (Option<Value>, i64) {
        if let Some(value) = self.known(word) {
            return (None, value);
        }
        if let Some((NodeKind::Plain(Opcode::Iadd), &[term, constant])) = self.definition(word.0)
            && let Some(constant) = self.known(Word(constant))
        {
            return (Some(term), constant);
        }
        (Some(word.0), 0)
    }

    fn join_constant(&mut self, term: Option<Value>, constant: i64) -> Word {
        match term {
            None => self.word(constant),
            Some(term) if constant == 0 => Word(term),
            Some(term) => Word(self.op_with(Opcode::Iadd, term, constant as u64)),
        }
    }

    /// Adds two variable terms, grouping those of outer scopes so that their sum hoists.
    fn add_terms(&mut self, a: Value, b: Value) -> Value {
        let (outer, inner) = if self.level(a) <= self.level(b) { (a, b) } else { (b, a) };
        if let Some((NodeKind::Plain(Opcode::Iadd), &[x, y])) = self.definition(inner) {
            let (x, y) = if self.level(x) <= self.level(y) { (x, y) } else { (y, x) };
            if self.level(x).max(self.level(outer)) < self.level(y) {
                let invariant = self.op2(Opcode::Iadd, outer, x);
                return self.op2(Opcode::Iadd, invariant, y);
            }
        }
        self.op2(Opcode::Iadd, a, b)
    }

    pub fn add(&mut self, a: Word, b: Word) -> Word {
        let ((a, a_constant), (b, b_constant)) = (self.split_constant(a), self.split_constant(b));
        let term = match (a, b) {
            (Some(a), Some(b)) => Some(self.add_terms(a, b)),
            _ => a.or(b),
        };
        self.join_constant(term, a_constant.wrapping_add(b_constant))
    }

    pub fn add_constant(&mut self, a: Word, constant: i64) -> Word {
        let (term, own) = self.split_constant(a);
        self.join_constant(term, own.wrapping_add(constant))
    }

    pub fn sub(&mut self, a: Word, b: Word) -> Word {
        let ((a, a_constant), (b, b_constant)) = (self.split_constant(a), self.split_constant(b));
        let term = match (a, b) {
            _ if a == b => None,
            (_, None) => a,
            (None, Some(b)) => Some(self.op1(Opcode::Ineg, b)),
            (Some(a), Some(b)) => Some(self.op2(Opcode::Isub, a, b)),
        };
        self.join_constant(term, a_constant.wrapping_sub(b_constant))
    }

    pub fn mul(&mut self, a: Word, b: Word) -> Word {
        match (self.known(a), self.known(b)) {
            (_, Some(factor)) => self.mul_constant(a, factor),
            (Some(factor), _) => self.mul_constant(b, factor),
            _ => Word(self.op2(Opcode::Imul, a.0, b.0)),
        }
    }

    pub fn mul_constant(&mut self, a: Word, factor: i64) -> Word {
        let (term, constant) = self.split_constant(a);
        let term = term.filter(|_| factor != 0).map(|term| self.scale_term(term, factor));
        self.join_constant(term, constant.wrapping_mul(factor))
    }

    fn scale_term(&mut self, term: Value, factor: i64) -> Value {
        match self.definition(term) {
            _ if factor == 1 => return term,
            Some((NodeKind::Plain(opcode @ (Opcode::Imul | Opcode::Ishl)), &[inner, by])) => {
                if let Some(by) = self.known(Word(by)) {
                    let by = if opcode == Opcode::Imul { by } else { 1i64.wrapping_shl(by as u32) };
                    return self.scale_term(inner, by.wrapping_mul(factor));
                }
            }
            // Scaling the terms apart lets the outer one hoist.
            Some((NodeKind::Plain(Opcode::Iadd), &[a, b])) if self.level(a) != self.level(b) => {
                let (a, b) = (self.scale_term(a, factor), self.scale_term(b, factor));
                return self.op2(Opcode::Iadd, a, b);
            }
            _ => {}
        }
        let factor = self.word(factor);
        self.multiply_integers(term, factor.0)
    }

    /// The upper 64 bits of the unsigned product.
    pub fn mul_high(&mut self, a: Word, b: Word) -> Word {
        self.fold(Opcode::Umulhi, a, b, |a, b| ((u128::from(a as u64) * u128::from(b as u64)) >> 64) as i64)
    }

    /// Divides a word that is not negative by a positive constant.
    pub fn div(&mut self, a: Word, divisor: i64) -> Word {
        assert!(divisor > 0, "a word's divisor is positive");
        if let Some(a) = self.known(a) {
            return self.word(a / divisor);
        }
        if divisor.count_ones() == 1 {
            return Word(self.shift_by(Opcode::Ushr, a.0, divisor.trailing_zeros()));
        }
        let (factor, shift) = reciprocal(divisor as u64, 64);
        let high = self.op_with(Opcode::Umulhi, a.0, factor);
        Word(self.shift_by(Opcode::Ushr, high, shift))
    }

    /// The remainder of a word that is not negative by a positive constant.
    pub fn rem(&mut self, a: Word, divisor: i64) -> Word {
        if divisor.count_ones() == 1 {
            let mask = self.word(divisor - 1);
            return self.and(a, mask);
        }
        let quotient = self.div(a, divisor);
        let multiple = self.mul_constant(quotient, divisor);
        self.sub(a, multiple)
    }

    fn fold(&mut self, opcode: Opcode, a: Word, b: Word, known: impl Fn(i64, i64) -> i64) -> Word {
        match (self.known(a), self.known(b)) {
            (Some(a), Some(b)) => self.word(known(a, b)),
            _ => Word(self.op2(opcode, a.0, b.0)),
        }
    }

    /// The signed minimum.
    pub fn min(&mut self, a: Word, b: Word) -> Word {
        let first = self.compare_words(Comparison::Lt, a, b);
        self.select_word(first, a, b)
    }

    /// The signed maximum.
    pub fn max(&mut self, a: Word, b: Word) -> Word {
        let first = self.compare_words(Comparison::Gt, a, b);
        self.select_word(first, a, b)
    }

    pub fn and(&mut self, a: Word, b: Word) -> Word {
        match (self.known(a), self.known(b)) {
            (Some(0), _) | (_, Some(-1)) => a,
            (_, Some(0)) | (Some(-1), _) => b,
            _ => self.fold(Opcode::Band, a, b, |a, b| a & b),
        }
    }

    pub fn or(&mut self, a: Word, b: Word) -> Word {
        match (self.known(a), self.known(b)) {
            (_, Some(0)) => a,
            (Some(0), _) => b,
            _ => self.fold(Opcode::Bor, a, b, |a, b| a | b),
        }
    }

    pub fn xor(&mut self, a: Word, b: Word) -> Word {
        self.fold(Opcode::Bxor, a, b, |a, b| a ^ b)
    }

    /// Words shift by their amount modulo 64.
    pub fn shift_left(&mut self, a: Word, amount: Word) -> Word {
        self.fold(Opcode::Ishl, a, amount, |a, amount| a.wrapping_shl(amount as u32))
    }

    pub fn shift_right_logical(&mut self, a: Word, amount: Word) -> Word {
        self.fold(Opcode::Ushr, a, amount, |a, amount| (a as u64).wrapping_shr(amount as u32) as i64)
    }

    pub fn shift_right_arithmetic(&mut self, a: Word, amount: Word) -> Word {
        self.fold(Opcode::Sshr, a, amount, |a, amount| a.wrapping_shr(amount as u32))
    }

    /// 1 if the signed comparison holds, and 0 if not.
    pub fn compare_words(&mut self, comparison: Comparison, a: Word, b: Word) -> Word {
        self.compare_words_as(comparison, true, a, b)
    }

    /// 1 if the unsigned comparison holds, and 0 if not.
    pub fn compare_unsigned_words(&mut self, comparison: Comparison, a: Word, b: Word) -> Word {
        self.compare_words_as(comparison, false, a, b)
    }

    fn compare_words_as(&mut self, comparison: Comparison, signed: bool, a: Word, b: Word) -> Word {
        let order = match (self.known(a), self.known(b)) {
            _ if a == b => std::cmp::Ordering::Equal,
            (Some(a), Some(b)) if signed => a.cmp(&b),
            (Some(a), Some(b)) => (a as u64).cmp(&(b as u64)),
            _ => {
                let flag = self.compare_integers(integer_condition(comparison, signed), a.0, b.0);
                return self.flag_to_word(flag);
            }
        };
        self.word(i64::from(match comparison {
            Comparison::Eq => order.is_eq(),
            Comparison::Ne => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::Le => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::Ge => order.is_ge(),
        }))
    }

    /// `a` if the condition is not 0, and `b` if it is.
    pub fn select_word(&mut self, condition: Word, a: Word, b: Word) -> Word {
        let flag = self.flag(condition);
        Word(self.blend(flag, a.0, b.0))
    }

    /// Whether the word is not 0, as a scalar mask.
    pub(super) fn flag(&mut self, condition: Word) -> Value {
        match self.definition(condition.0) {
            Some((NodeKind::Scalar(bits), _)) => self.filled(types::I8, u64::from(bits != 0)),
            Some((NodeKind::Plain(Opcode::Uextend), &[flag])) if self.type_of(flag) == types::I8 => flag,
            _ => self.compare_with(IntCC::NotEqual, condition.0, 0),
        }
    }

    pub(super) fn flag_to_word(&mut self, flag: Value) -> Word {
        match self.lane_bits(flag, 0) {
            Some(bits) => self.word(bits as i64),
            None => Word(self.op_to(Opcode::Uextend, types::I64, flag)),
        }
    }
}
