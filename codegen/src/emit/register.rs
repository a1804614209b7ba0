//! Operations on one register, scalar or vector, spelled in what each back end can select.
//!
//! A *mask* is what a comparison gives: an i8 of 0 or 1 for scalars, and lanes of all zeros or all ones for vectors.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{ConstantData, Opcode, Type, Value, types};

use super::node::NodeKind;
use super::{Emitter, Intrinsic};

pub(super) fn low_bits(count: u32) -> u64 {
    u64::MAX >> (64 - count)
}

impl Emitter {
    /// The register that holds lanes of this type.
    pub(super) fn register_of(&self, lane: Type) -> Type {
        if self.bits == 0 { lane } else { lane.by(self.bits / lane.bits()).expect("a vector type") }
    }

    pub(super) fn op1(&mut self, opcode: Opcode, a: Value) -> Value {
        self.pure(NodeKind::Plain(opcode), self.type_of(a), &[a])
    }

    pub(super) fn op2(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        use Opcode::*;
        let commutes = matches!(opcode, Iadd | Imul | Band | Bor | Bxor | Fadd | Fmul | Smin | Smax | Umin | Umax);
        let swap = commutes && (self.is_constant(a), a) > (self.is_constant(b), b);
        let (a, b) = if swap { (b, a) } else { (a, b) };
        self.folded(opcode, a, b).unwrap_or_else(|| self.pure(NodeKind::Plain(opcode), self.type_of(a), &[a, b]))
    }

    /// The result of logic or a sum, if constants settle it. Unrolling a loop that counts leaves many such.
    fn folded(&mut self, opcode: Opcode, a: Value, b: Value) -> Option<Value> {
        let operation: fn(u64, u64) -> u64 = match opcode {
            _ if !self.is_constant(b) => return None,
            Opcode::Band => |a, b| a & b,
            Opcode::Bor => |a, b| a | b,
            Opcode::Bxor => |a, b| a ^ b,
            Opcode::Iadd => u64::wrapping_add,
            _ => return None,
        };
        if self.is_constant(a) {
            return Some(self.of_constants(self.type_of(a), a, b, operation));
        }
        let (bits, ones) = (self.filled_bits(b)?, low_bits(self.type_of(a).lane_bits()));
        match opcode {
            Opcode::Band => (bits == 0).then_some(b).or((bits == ones).then_some(a)),
            Opcode::Bor if bits == ones => Some(b),
            _ => (bits == 0).then_some(a),
        }
    }

    fn of_constants(&mut self, ty: Type, a: Value, b: Value, operation: impl Fn(u64, u64) -> u64) -> Value {
        let lane = |lane| Some(operation(self.lane_bits(a, lane)?, self.lane_bits(b, lane)?));
        let lanes: Vec<u64> = (0..ty.lane_count() as usize).filter_map(lane).collect();
        self.lanes_constant(ty, |lane| lanes[lane])
    }

    /// An operation whose second operand is the same constant in every lane.
    pub(super) fn op_with(&mut self, opcode: Opcode, a: Value, bits: u64) -> Value {
        let b = self.filled(self.type_of(a), bits);
        self.op2(opcode, a, b)
    }

    /// An operation that is told its result's type.
    pub(super) fn op_to(&mut self, opcode: Opcode, ty: Type, a: Value) -> Value {
        self.pure(NodeKind::Plain(opcode), ty, &[a])
    }

    /// A constant with these bits in every lane.
    pub(super) fn filled(&mut self, ty: Type, bits: u64) -> Value {
        if ty.is_vector() {
            self.lanes_constant(ty, |_| bits)
        } else {
            self.pure(NodeKind::Scalar(bits & low_bits(ty.bits())), ty, &[])
        }
    }

    pub(super) fn lanes_constant(&mut self, ty: Type, lane_bits: impl Fn(usize) -> u64) -> Value {
        if !ty.is_vector() {
            return self.filled(ty, lane_bits(0));
        }
        let mut bytes = vec![0; ty.bytes() as usize];
        for (lane, place) in bytes.chunks_mut(ty.lane_bits() as usize / 8).enumerate() {
            place.copy_from_slice(&lane_bits(lane).to_le_bytes()[..place.len()]);
        }
        let constant = self.function.dfg.constants.insert(ConstantData::from(bytes));
        self.pure(NodeKind::Vector(constant), ty, &[])
    }

    pub(super) fn is_constant(&self, value: Value) -> bool {
        matches!(self.definition(value), Some((NodeKind::Scalar(_) | NodeKind::Vector(_), _)))
    }

    /// The bits of one lane of a constant.
    pub(super) fn lane_bits(&self, value: Value, lane: usize) -> Option<u64> {
        match self.definition(value)?.0 {
            NodeKind::Scalar(bits) => Some(bits),
            NodeKind::Vector(constant) => {
                let size = self.type_of(value).lane_bits() as usize / 8;
                let bytes = &self.function.dfg.constants.get(constant).as_slice()[lane * size..][..size];
                Some(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
            }
            _ => None,
        }
    }

    /// The bits of a constant that is the same in every lane.
    pub(super) fn filled_bits(&self, value: Value) -> Option<u64> {
        let bits = self.lane_bits(value, 0)?;
        let (NodeKind::Vector(constant), _) = self.definition(value)? else { return Some(bits) };
        let bytes = self.function.dfg.constants.get(constant).as_slice();
        bytes.starts_with(&bytes[self.type_of(value).lane_bits() as usize / 8..]).then_some(bits)
    }

    /// The same bits as another type of the same size.
    pub(super) fn cast(&mut self, ty: Type, value: Value) -> Value {
        match self.definition(value) {
            _ if self.type_of(value) == ty => value,
            Some((kind @ (NodeKind::Scalar(_) | NodeKind::Vector(_)), _)) => self.pure(kind, ty, &[]),
            Some((NodeKind::Bitcast, &[source])) => self.cast(ty, source),
            _ => self.pure(NodeKind::Bitcast, ty, &[value]),
        }
    }

    /// Shifts every lane by an amount below its width.
    pub(super) fn shift_by(&mut self, opcode: Opcode, a: Value, amount: u32) -> Value {
        let ty = self.type_of(a);
        if amount == 0 {
            return a;
        }
        if ty.is_vector() && ty.lane_bits() == 8 && self.is_x86() {
            return self.shift_bytes(opcode, a, amount);
        }
        if opcode == Opcode::Sshr && ty == types::I64X4 {
            let sign = self.sign_fill(a);
            let flipped = self.op2(Opcode::Bxor, a, sign);
            let shifted = self.shift_by(Opcode::Ushr, flipped, amount);
            return self.op2(Opcode::Bxor, shifted, sign);
        }
        let amount = self.filled(types::I64, amount.into());
        self.op2(opcode, a, amount)
    }

    /// All ones in each negative lane.
    pub(super) fn sign_fill(&mut self, a: Value) -> Value {
        let ty = self.type_of(a);
        if ty == types::I64X4 {
            return self.compare_with(IntCC::SignedLessThan, a, 0);
        }
        self.shift_by(Opcode::Sshr, a, ty.lane_bits() - 1)
    }

    pub(super) fn compare_integers(&mut self, condition: IntCC, a: Value, b: Value) -> Value {
        use IntCC::*;
        let ty = self.type_of(a);
        if ty.is_vector() && self.is_constant(a) && self.is_constant(b) {
            let spare = 64 - ty.lane_bits();
            let holds = |a: u64, b: u64| {
                let is_signed = condition.unsigned() != condition;
                let order = if is_signed { ((a << spare) as i64).cmp(&((b << spare) as i64)) } else { a.cmp(&b) };
                match condition.unsigned() {
                    Equal => order.is_eq(),
                    NotEqual => order.is_ne(),
                    UnsignedLessThan => order.is_lt(),
                    UnsignedLessThanOrEqual => order.is_le(),
                    UnsignedGreaterThan => order.is_gt(),
                    _ => order.is_ge(),
                }
            };
            return self.of_constants(ty, a, b, |a, b| u64::from(holds(a, b)).wrapping_neg());
        }
        if ty.bits() != 256 {
            return self.pure(NodeKind::IntCompare(condition), ty, &[a, b]);
        }
        // AVX2 has only "equal" and "signed greater".
        match condition {
            Equal | SignedGreaterThan => self.pure(NodeKind::IntCompare(condition), ty, &[a, b]),
            SignedLessThan | UnsignedLessThan => self.compare_integers(condition.swap_args(), b, a),
            UnsignedGreaterThan => {
                let sign = 1 << (ty.lane_bits() - 1);
                let [a, b] = [a, b].map(|value| match self.filled_bits(value) {
                    Some(bits) => self.filled(ty, bits ^ sign),
                    None => self.op_with(Opcode::Bxor, value, sign),
                });
                self.compare_integers(SignedGreaterThan, a, b)
            }
            _ => {
                let opposite = self.compare_integers(condition.complement(), a, b);
                self.invert_mask(opposite)
            }
        }
    }

    pub(super) fn compare_with(&mut self, condition: IntCC, a: Value, bits: u64) -> Value {
        let b = self.filled(self.type_of(a), bits);
        self.compare_integers(condition, a, b)
    }

    pub(super) fn compare_floats(&mut self, condition: FloatCC, a: Value, b: Value) -> Value {
        self.pure(NodeKind::FloatCompare(condition), self.type_of(a), &[a, b])
    }

    pub(super) fn invert_mask(&mut self, mask: Value) -> Value {
        match self.definition(mask) {
            Some((NodeKind::Plain(Opcode::Bnot), &[inverse])) => inverse,
            Some((NodeKind::Vector(_), _)) => self.op_with(Opcode::Bxor, mask, u64::MAX),
            Some((NodeKind::IntCompare(condition), &[a, b])) if self.type_of(mask).bits() != 256 => {
                self.compare_integers(condition.complement(), a, b)
            }
            _ if self.type_of(mask).is_vector() => self.op1(Opcode::Bnot, mask),
            _ => self.op_with(Opcode::Bxor, mask, 1),
        }
    }

    /// `a` where the mask is set, and `b` elsewhere.
    pub(super) fn blend(&mut self, mask: Value, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        match (self.filled_bits(mask), self.definition(mask)) {
            _ if a == b => a,
            (Some(0), _) => b,
            (Some(_), _) => a,
            _ if !ty.is_vector() => self.pure(NodeKind::Plain(Opcode::Select), ty, &[mask, a, b]),
            _ if self.is_constant(mask) && self.is_wide() => {
                let count = ty.lane_count() as usize;
                let pick = |lane| Some(if self.lane_bits(mask, lane) == Some(0) { count + lane } else { lane });
                self.shuffle(a, b, &(0..count).map(pick).collect::<Vec<_>>())
            }
            (_, Some((NodeKind::Plain(Opcode::Bnot), &[inverse]))) => self.blend(inverse, b, a),
            _ if self.bits < 512 && self.filled_bits(b) == Some(0) => {
                let mask = self.cast(ty, mask);
                self.op2(Opcode::Band, mask, a)
            }
            _ if self.bits < 512 && self.filled_bits(a) == Some(low_bits(ty.lane_bits())) => {
                let mask = self.cast(ty, mask);
                self.op2(Opcode::Bor, mask, b)
            }
            _ if self.bits < 512 && self.filled_bits(a) == Some(0) => {
                let mask = self.cast(ty, mask);
                let inverse = self.op1(Opcode::Bnot, mask);
                self.op2(Opcode::Band, inverse, b)
            }
            _ => {
                let mask = self.cast(ty, mask);
                self.pure(NodeKind::Plain(Opcode::Bitselect), ty, &[mask, a, b])
            }
        }
    }

    /// `Smin`, `Smax`, `Umin` or `Umax`.
    pub(super) fn integer_extreme(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        if ty.is_vector() && (ty.lane_bits() <= 32 || self.bits == 512) {
            return self.op2(opcode, a, b);
        }
        let condition = match opcode {
            Opcode::Smin => IntCC::SignedLessThan,
            Opcode::Smax => IntCC::SignedGreaterThan,
            Opcode::Umin => IntCC::UnsignedLessThan,
            _ => IntCC::UnsignedGreaterThan,
        };
        let first = self.compare_integers(condition, a, b);
        self.blend(first, a, b)
    }

    /// `a > b ? a : b` or `a < b ? a : b` for floats: one instruction on x86.
    pub(super) fn extreme_or_second(&mut self, greater: bool, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        if self.is_wide() {
            return self.intrinsic(if greater { Intrinsic::Greater } else { Intrinsic::Lesser }, ty, &[a, b]);
        }
        // Arm's own gives a NaN for a NaN, which is then `b`, and only differs for two zeros.
        let value = self
            .filled_bits(a)
            .map(|bits| if ty.lane_bits() == 32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) });
        if self.has_neon() && value.is_some_and(|value| value.abs() > 0.0) {
            return self.op2(if greater { Opcode::Fmax } else { Opcode::Fmin }, a, b);
        }
        let (low, high) = if greater { (b, a) } else { (a, b) };
        let first = self.compare_floats(FloatCC::LessThan, low, high);
        if !ty.is_vector() {
            return self.blend(first, a, b);
        }
        let first = self.cast(ty, first);
        self.pure(NodeKind::Plain(Opcode::Bitselect), ty, &[first, a, b])
    }

    /// The full product of the low halves of 64-bit lanes.
    pub(super) fn multiply_halves(&mut self, a: Value, b: Value) -> Value {
        if self.is_wide() {
            return self.intrinsic(Intrinsic::MultiplyHalves, self.type_of(a), &[a, b]);
        }
        let [a, b] = [a, b].map(|value| {
            let halves = self.cast(types::I32X4, value);
            let even = self.shuffle(halves, halves, &[Some(0), Some(2), Some(0), Some(2)]);
            self.op1(Opcode::UwidenLow, even)
        });
        self.op2(Opcode::Imul, a, b)
    }

    pub(super) fn multiply_integers(&mut self, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        for (factor, other) in [(a, b), (b, a)] {
            if let Some(bits) = self.filled_bits(factor).filter(|bits| bits.is_power_of_two()) {
                return self.shift_by(Opcode::Ishl, other, bits.trailing_zeros());
            }
        }
        if ty.lane_bits() == 8 && self.is_x86() {
            return self.multiply_bytes(a, b);
        }
        if ty != types::I64X4 {
            return self.op2(Opcode::Imul, a, b);
        }
        // (2^32 A + a)(2^32 B + b) = 2^32 (A b + a B) + a b, modulo 2^64.
        let mut product = self.multiply_halves(a, b);
        for (x, y) in [(a, b), (b, a)] {
            if self.filled_bits(x).is_none_or(|bits| bits >> 32 != 0) {
                let high = self.shift_by(Opcode::Ushr, x, 32);
                let cross = self.multiply_halves(high, y);
                let cross = self.shift_by(Opcode::Ishl, cross, 32);
                product = self.op2(Opcode::Iadd, product, cross);
            }
        }
        product
    }

    /// Applies a scalar operation to each pair of lanes.
    pub(super) fn lane_by_lane(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        let lanes = (0..ty.lane_count() as usize).map(|lane| {
            let (a, b) = (self.extract(a, lane), self.extract(b, lane));
            self.op2(opcode, a, b)
        });
        let lanes: Vec<Value> = lanes.collect();
        self.assemble(&lanes)
    }
}
