//! Packs, and the elementwise operations on them.
//!
//! Integers of up to 32 bits are held in 32-bit lanes, extended as their type says; f16 and bf16 are held as their
//! 16 bits, and compute in f32. In a function with [dense](super::dense) packs, each type has lanes of its own width.
//! A pred is a mask, whose lanes are as wide as the values that were compared. Lanes past the pack's count hold anything.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use hlolift_frontend::{BinaryOp, Comparison, ElementType, UnaryOp};
use smallvec::{SmallVec, smallvec};

use super::register::low_bits;
use super::word::integer_condition;
use super::{Emitter, Word};

pub(super) type Parts = SmallVec<[Value; 4]>;

/// A static number of values of one type, in registers.
///
/// A pack of one lane is *uniform*: its register holds the value in every lane, and it combines with a pack of any size.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Pack {
    pub element: ElementType,
    pub lanes: usize,
    pub(super) parts: Parts,
}

/// Faster than the clone of a `SmallVec`.
impl Clone for Pack {
    fn clone(&self) -> Self {
        Pack { parts: Parts::from_slice(&self.parts), ..*self }
    }
}

impl Pack {
    pub fn is_uniform(&self) -> bool {
        self.lanes == 1
    }

    /// How many registers hold it.
    pub fn registers(&self) -> usize {
        self.parts.len()
    }

    pub(super) fn part(&self, index: usize) -> Value {
        self.parts[if self.is_uniform() { 0 } else { index }]
    }

    pub(super) fn retyped(&self, element: ElementType) -> Pack {
        Pack { element, ..self.clone() }
    }
}

pub(super) fn is_half(element: ElementType) -> bool {
    matches!(element, ElementType::F16 | ElementType::Bf16)
}

/// Whether the type fills its lane's upper bits with its sign.
pub(super) fn extends_sign(element: ElementType) -> bool {
    element.is_signed() && !element.is_float()
}

pub(super) fn width(element: ElementType) -> u32 {
    element.bytes() as u32 * 8
}

impl Emitter {
    /// How many lanes of the type one register holds.
    pub fn lanes_per_register(&self, element: ElementType) -> usize {
        self.register_type(element).lane_count() as usize
    }

    pub(super) fn register_type(&self, element: ElementType) -> Type {
        self.register_of(match element {
            ElementType::Pred if self.bits == 0 => types::I8,
            _ if self.is_dense(element) => Type::int_with_byte_size(element.bytes() as u16).expect("1 or 2"),
            ElementType::F32 => types::F32,
            ElementType::F64 => types::F64,
            ElementType::S64 | ElementType::U64 => types::I64,
            _ => types::I32,
        })
    }

    pub(super) fn lanes_per_part(&self, pack: &Pack) -> usize {
        self.type_of(pack.parts[0]).lane_count() as usize
    }

    pub(super) fn bits_per_lane(&self, pack: &Pack) -> u32 {
        self.type_of(pack.parts[0]).lane_bits()
    }

    /// A uniform pack from an element's bits as memory has them.
    pub fn constant(&mut self, element: ElementType, bits: u64) -> Pack {
        self.constants(element, &[bits])
    }

    /// A pack from each lane's bits as memory has them.
    pub fn constants(&mut self, element: ElementType, lanes: &[u64]) -> Pack {
        let (ty, spare, scalar) = (self.register_type(element), 64 - width(element), self.bits == 0);
        let held = |bits: u64| match element {
            ElementType::Pred if scalar => u64::from(bits != 0),
            ElementType::Pred => u64::from(bits != 0).wrapping_neg(),
            _ if extends_sign(element) => ((bits << spare) as i64 >> spare) as u64,
            _ => bits << spare >> spare,
        };
        let parts = lanes.chunks(ty.lane_count() as usize);
        let parts = parts.map(|part| self.lanes_constant(ty, |lane| held(part[lane.min(part.len() - 1)])));
        Pack { element, lanes: lanes.len(), parts: parts.collect() }
    }

    /// A uniform pack of any type, from a number that the type can hold or, for a float, round.
    pub fn number(&mut self, element: ElementType, value: f64) -> Pack {
        self.constant(element, bits_of(element, value))
    }

    /// `0, 1, ..., lanes - 1`.
    pub fn iota(&mut self, element: ElementType, lanes: usize) -> Pack {
        let lanes: Vec<u64> = (0..lanes).map(|lane| bits_of(element, lane as f64)).collect();
        self.constants(element, &lanes)
    }

    /// The bits that every lane is known to hold, as memory would have them.
    pub fn known_bits(&self, pack: &Pack) -> Option<u64> {
        let bits = self.filled_bits(pack.parts[0]).filter(|_| pack.parts.iter().all(|&part| part == pack.parts[0]))?;
        Some(bits & low_bits(if pack.element == ElementType::Pred { 1 } else { width(pack.element) }))
    }

    /// Applies an operation to each register of packs whose lanes are equally wide.
    pub(super) fn map<const N: usize>(
        &mut self,
        element: ElementType,
        packs: [&Pack; N],
        mut operation: impl FnMut(&mut Self, [Value; N]) -> Value,
    ) -> Pack {
        let longest = packs.iter().max_by_key(|pack| pack.lanes).expect("an operand");
        assert!(packs.iter().all(|pack| pack.is_uniform() || pack.lanes == longest.lanes), "lane counts differ");
        let parts = (0..longest.parts.len()).map(|index| operation(self, packs.map(|pack| pack.part(index))));
        Pack { element, lanes: longest.lanes, parts: parts.collect() }
    }

    pub(super) fn map1(&mut self, opcode: Opcode, a: &Pack) -> Pack {
        self.map(a.element, [a], |e, [a]| e.op1(opcode, a))
    }

    pub(super) fn map2(&mut self, opcode: Opcode, a: &Pack, b: &Pack) -> Pack {
        self.map(a.element, [a, b], |e, [a, b]| e.op2(opcode, a, b))
    }

    pub fn unary(&mut self, op: UnaryOp, a: &Pack) -> Pack {
        match a.element {
            ElementType::Pred if op == UnaryOp::Not => self.map(a.element, [a], |e, [a]| e.invert_mask(a)),
            ElementType::Pred => {
                let number = self.convert(a, ElementType::U8);
                let result = self.unary(op, &number);
                self.convert(&result, a.element)
            }
            ElementType::F16 | ElementType::Bf16 => {
                let single = self.convert(a, ElementType::F32);
                let result = self.unary(op, &single);
                if op == UnaryOp::IsFinite { result } else { self.convert(&result, a.element) }
            }
            ElementType::F32 | ElementType::F64 => self.float_unary(op, a),
            _ => self.integer_unary(op, a),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: &Pack, b: &Pack) -> Pack {
        assert_eq!(a.element, b.element, "the operands of {op:?}");
        let mut through = |element| {
            let (x, y) = (self.convert(a, element), self.convert(b, element));
            let result = self.binary(op, &x, &y);
            self.convert(&result, a.element)
        };
        match a.element {
            ElementType::Pred => {
                let opcode = match op {
                    BinaryOp::Or | BinaryOp::Add | BinaryOp::Maximum => Opcode::Bor,
                    BinaryOp::And | BinaryOp::Multiply | BinaryOp::Minimum => Opcode::Band,
                    BinaryOp::Xor | BinaryOp::Subtract => Opcode::Bxor,
                    _ => return through(ElementType::U8),
                };
                if opcode == Opcode::Bxor && a == b {
                    let none = self.constant(a.element, 0);
                    return self.splat(&none, a.lanes);
                }
                let [a, b] = self.alike([a, b]);
                self.map2(opcode, &a, &b)
            }
            ElementType::F16 | ElementType::Bf16 => through(ElementType::F32),
            ElementType::F32 | ElementType::F64 => self.float_binary(op, a, b),
            _ => self.integer_binary(op, a, b),
        }
    }

    /// Floats compare as IEEE 754 says: with a NaN, only `Ne` holds.
    pub fn compare(&mut self, comparison: Comparison, a: &Pack, b: &Pack) -> Pack {
        assert_eq!(a.element, b.element, "the operands of a comparison");
        if a.element == ElementType::Pred {
            return self.formula([a, b], |[a, b]| match comparison {
                Comparison::Eq => !(a ^ b),
                Comparison::Ne => a ^ b,
                Comparison::Lt => !a & b,
                Comparison::Le => !a | b,
                Comparison::Gt => a & !b,
                Comparison::Ge => a | !b,
            });
        }
        if is_half(a.element) {
            let (a, b) = (self.convert(a, ElementType::F32), self.convert(b, ElementType::F32));
            return self.compare(comparison, &a, &b);
        }
        if a.element.is_float() {
            let condition = match comparison {
                Comparison::Eq => FloatCC::Equal,
                Comparison::Ne => FloatCC::NotEqual,
                Comparison::Lt => FloatCC::LessThan,
                Comparison::Le => FloatCC::LessThanOrEqual,
                Comparison::Gt => FloatCC::GreaterThan,
                Comparison::Ge => FloatCC::GreaterThanOrEqual,
            };
            return self.map(ElementType::Pred, [a, b], |e, [a, b]| e.compare_floats(condition, a, b));
        }
        let condition =
            integer_condition(comparison, a.element.is_signed() || width(a.element) < self.bits_per_lane(a));
        self.map(ElementType::Pred, [a, b], |e, [a, b]| e.compare_integers(condition, a, b))
    }

    pub fn select(&mut self, condition: &Pack, a: &Pack, b: &Pack) -> Pack {
        assert_eq!((condition.element, a.element), (ElementType::Pred, b.element), "the operands of a select");
        let [condition, a, b] = if a.element == ElementType::Pred {
            self.alike([condition, a, b])
        } else {
            [self.with_lane_bits(condition, self.bits_per_lane(a)), a.clone(), b.clone()]
        };
        self.map(a.element, [&condition, &a, &b], |e, [condition, a, b]| e.blend(condition, a, b))
    }

    /// Masks with lanes of one width: the narrowest of those that vary.
    fn alike<const N: usize>(&mut self, masks: [&Pack; N]) -> [Pack; N] {
        let bits = self.common_lane_bits(masks.into_iter());
        masks.map(|mask| self.with_lane_bits(mask, bits))
    }

    pub(super) fn common_lane_bits<'a>(&self, packs: impl Iterator<Item = &'a Pack>) -> u32 {
        let narrowest = packs.map(|pack| (pack.is_uniform(), self.bits_per_lane(pack))).min();
        narrowest.expect("a pack").1
    }

    /// The pack in lanes of this width, which only masks and dense packs may lack.
    pub(super) fn with_lane_bits(&mut self, pack: &Pack, bits: u32) -> Pack {
        if self.bits == 0 || self.bits_per_lane(pack) == bits {
            return pack.clone();
        }
        if pack.is_uniform() && pack.element == ElementType::Pred {
            let ty = self.register_of(Type::int(bits as u16).expect("a lane's width"));
            return self.map(pack.element, [pack], |e, [mask]| e.cast(ty, mask));
        }
        self.resized(pack, bits)
    }

    /// The integer or pred in a uniform pack, extended as its type says; or the bits of its float.
    pub fn to_word(&mut self, pack: &Pack) -> Word {
        assert!(pack.is_uniform(), "a word has one lane");
        self.lane_word(pack, 0)
    }

    /// The integer or pred in one lane, extended as its type says; or the bits of its float.
    pub fn lane_word(&mut self, pack: &Pack, lane: usize) -> Word {
        let pack = &self.widened(pack);
        let per_part = self.lanes_per_part(pack);
        let part = pack.part(lane / per_part);
        let retraced = match pack.element {
            ElementType::S32 | ElementType::S64 => self.retraced(part),
            ElementType::Pred => self.retraced_mask(part),
            _ => None,
        };
        if let Some(word) = retraced {
            return word;
        }
        let part = self.cast(self.type_of(part).as_int(), part);
        let scalar = self.extract(part, if pack.is_uniform() { 0 } else { lane % per_part });
        let (ty, signed) = (self.type_of(scalar), extends_sign(pack.element));
        let word = match self.lane_bits(scalar, 0) {
            _ if ty == types::I64 => Word(scalar),
            Some(bits) => self.word(if signed { i64::from(bits as i32) } else { bits as i64 }),
            None => Word(self.op_to(if signed { Opcode::Sextend } else { Opcode::Uextend }, types::I64, scalar)),
        };
        if pack.element == ElementType::Pred && self.bits > 0 {
            let one = self.word(1);
            return self.and(word, one);
        }
        word
    }

    /// A uniform pack from the word's low bits (a float's bits, not its value). A pred is whether the word is not 0.
    pub fn from_word(&mut self, element: ElementType, word: Word) -> Pack {
        if let Some(known) = self.known(word) {
            return self.constant(element, known as u64);
        }
        if self.is_dense(element) {
            return self.in_wide_lanes([], |e, []| e.from_word(element, word));
        }
        let ty = self.register_type(element);
        let mut scalar = word.0;
        if element == ElementType::Pred {
            let flag = self.flag(word);
            if self.bits == 0 {
                return Pack { element, lanes: 1, parts: smallvec![flag] };
            }
            let bit = self.flag_to_word(flag);
            scalar = self.op1(Opcode::Ineg, bit.0);
        }
        if ty.lane_bits() == 32 {
            scalar = self.op_to(Opcode::Ireduce, types::I32, scalar);
        }
        let filled = self.splat_scalar(scalar);
        let filled = self.cast(ty, filled);
        let part = if element == ElementType::Pred { filled } else { self.wrap(element, filled) };
        Pack { element, lanes: 1, parts: smallvec![part] }
    }

    /// 1 if any lane of the pred pack is set, and 0 if none is.
    pub fn any(&mut self, mask: &Pack) -> Word {
        assert_eq!(mask.element, ElementType::Pred, "the operand of `any`");
        let mask = &self.widened(mask);
        let (ty, mut parts) = (self.type_of(mask.parts[0]), mask.parts.clone());
        let filled = mask.lanes % ty.lane_count() as usize;
        if filled > 0 && !mask.is_uniform() {
            let valid = self.lanes_constant(ty, |lane| if lane < filled { u64::MAX } else { 0 });
            let last = parts.last_mut().expect("a register");
            *last = self.op2(Opcode::Band, *last, valid);
        }
        let all = parts.into_iter().reduce(|a, b| self.op2(Opcode::Bor, a, b)).expect("a register");
        let flag = if ty.is_vector() { self.op1(Opcode::VanyTrue, all) } else { all };
        self.flag_to_word(flag)
    }
}

fn bits_of(element: ElementType, value: f64) -> u64 {
    match element {
        ElementType::F64 => value.to_bits(),
        ElementType::F32 => (value as f32).to_bits().into(),
        ElementType::F16 => half::f16::from_f64(value).to_bits().into(),
        ElementType::Bf16 => half::bf16::from_f64(value).to_bits().into(),
        _ => value as i128 as u64,
    }
}
