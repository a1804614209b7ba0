//! Integer arithmetic on packs: it wraps, and nothing traps.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value, types};
use hlolift_frontend::ElementType::{self, F32, F64, S32};
use hlolift_frontend::{BinaryOp, UnaryOp};

use super::formula::Term;
use super::node::NodeKind;
use super::pack::{extends_sign, width};
use super::register::low_bits;
use super::word::reciprocal;
use super::{Emitter, Intrinsic, Pack};

impl Emitter {
    /// The unsigned type that fills the pack's lanes.
    fn lane_element(&self, pack: &Pack) -> ElementType {
        ElementType::integer(false, self.bits_per_lane(pack) as _)
    }

    /// Adds the products of each lane's narrow integers to a sum: two of s16, or four bytes. Those of `b` are signed,
    /// and those of `a` as the machine's `dot_bytes` says.
    pub fn add_products(&mut self, group: usize, [a, b]: [&Pack; 2], sum: &Pack) -> Pack {
        if group == 2 && self.known_bits(sum) == Some(0) {
            let products = self.map(S32, [a, b], |e, operands| {
                e.intrinsic(Intrinsic::PairProducts, e.type_of(operands[0]), &operands)
            });
            return self.splat(&products, sum.lanes.max(products.lanes));
        }
        if self.has_neon() {
            return self.map(S32, [a, b, sum], |e, [a, b, sum]| {
                let [a, b] = [a, b].map(|bytes| e.by_element(bytes).unwrap_or(bytes));
                e.intrinsic(Intrinsic::AddSignedByteProducts, types::I32X4, &[a, b, sum])
            });
        }
        let has_vex = self.target.has("has_avx_vnni");
        let intrinsic = if group == 4 { Intrinsic::AddByteProducts { has_vex } } else { Intrinsic::AddPairProducts };
        self.map(S32, [a, b, sum], |e, operands| e.intrinsic(intrinsic, e.type_of(operands[0]), &operands))
    }

    /// A word that is loaded and spread, as a float that is. Cranelift multiplies by such a lane without spreading it.
    fn by_element(&mut self, spread: Value) -> Option<Value> {
        let (NodeKind::Plain(Opcode::Splat), &[word]) = self.definition(spread)? else { return None };
        let (load @ NodeKind::Load(Opcode::Load, _), &[base]) = self.definition(word)? else { return None };
        let float = self.pure(load, types::F32, &[base]);
        Some(self.splat_scalar(float))
    }

    /// Adds the products of each lane's four u8 in `a` and four s8 in `b` to a sum in two halves of 16 bits. Neither half
    /// may overflow.
    pub fn add_products_in_halves(&mut self, [a, b]: [&Pack; 2], sum: Option<&Pack>) -> Pack {
        let apply = |e: &mut Self, intrinsic, packs: [&Pack; 2]| {
            e.map(S32, packs, |e, operands| e.intrinsic(intrinsic, e.type_of(operands[0]), &operands))
        };
        let products = apply(self, Intrinsic::BytePairProducts, [a, b]);
        sum.map_or(products.clone(), |sum| apply(self, Intrinsic::AddHalves, [&products, sum]))
    }

    /// Widens both bytes of each u16 to 16 bits, in a wide function.
    pub fn widen_pairs(&mut self, pairs: &Pack, signed: bool) -> Pack {
        self.map(S32, [pairs], |e, [pairs]| {
            let bytes = e.pack_low(16, pairs);
            let halves = e.intrinsic(Intrinsic::Extend { bits: 8, signed }, e.register_of(types::I16), &[bytes]);
            e.cast(e.type_of(pairs), halves)
        })
    }

    /// Restores the extension of a narrow type from its own bits.
    pub(super) fn wrap(&mut self, element: ElementType, value: Value) -> Value {
        self.extend_from(width(element), extends_sign(element), value)
    }

    fn extend_from(&mut self, bits: u32, signed: bool, value: Value) -> Value {
        if bits >= self.type_of(value).lane_bits() {
            return value;
        }
        if !signed {
            return self.op_with(Opcode::Band, value, low_bits(bits));
        }
        let raised = self.shift_by(Opcode::Ishl, value, 32 - bits);
        self.shift_by(Opcode::Sshr, raised, 32 - bits)
    }

    pub(super) fn wrapped(&mut self, element: ElementType, pack: &Pack) -> Pack {
        self.map(element, [pack], |e, [value]| e.wrap(element, value))
    }

    /// The element's own bits, zero-extended to the lane.
    fn unsigned_lanes(&mut self, a: &Pack) -> Pack {
        let (bits, signed) = (width(a.element), a.element.is_signed());
        self.map(self.lane_element(a), [a], |e, [a]| if signed { e.extend_from(bits, false, a) } else { a })
    }

    pub(super) fn integer_unary(&mut self, op: UnaryOp, a: &Pack) -> Pack {
        let (element, bits) = (a.element, width(a.element));
        let result = match op {
            UnaryOp::Abs if !element.is_signed() => return a.clone(),
            UnaryOp::Abs if bits == 64 && self.bits == 256 => self.formula([a], |[x]| x.unless(x.lt(0), -x)),
            UnaryOp::Abs => self.map1(Opcode::Iabs, a),
            UnaryOp::Negate => self.map1(Opcode::Ineg, a),
            UnaryOp::Not => self.map1(Opcode::Bnot, a),
            UnaryOp::Sign if element.is_signed() => return self.formula([a], |[x]| x.min(1).max(-1)),
            UnaryOp::Sign => return self.formula([a], |[x]| x.min(1)),
            UnaryOp::Popcount | UnaryOp::CountLeadingZeros if self.is_dense(element) => {
                return self.in_wide_lanes([a], |e, [a]| e.integer_unary(op, a));
            }
            UnaryOp::Popcount => {
                let own = self.unsigned_lanes(a);
                if self.bits == 0 { self.map1(Opcode::Popcnt, &own) } else { self.formula([&own], |[x]| popcount(x)) }
            }
            UnaryOp::CountLeadingZeros => {
                let own = self.unsigned_lanes(a);
                if self.bits == 0 {
                    let zeros = self.map1(Opcode::Clz, &own);
                    self.formula([&zeros], |[zeros]| zeros - i64::from(32u32.saturating_sub(bits)))
                } else {
                    // Copy the top set bit into every bit below it, and count the rest.
                    self.formula([&own], |[x]| {
                        i64::from(bits) - popcount((0..bits.ilog2()).fold(x, |x, k| x | x >> (1i64 << k)))
                    })
                }
            }
            _ => panic!("{op:?} of {element:?}"),
        };
        self.wrapped(element, &result)
    }

    pub(super) fn integer_binary(&mut self, op: BinaryOp, a: &Pack, b: &Pack) -> Pack {
        let element = a.element;
        let extreme = |e: &mut Self, signed, unsigned| {
            e.map(element, [a, b], |e, [a, b]| {
                e.integer_extreme(if element.is_signed() { signed } else { unsigned }, a, b)
            })
        };
        let result = match op {
            BinaryOp::Divide | BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical | BinaryOp::ShiftRightArithmetic
                if self.is_dense(element)
                    && self.known_bits(b).is_none_or(|bits| bits == 0 && op == BinaryOp::Divide) =>
            {
                return self.in_wide_lanes([a, b], |e, [a, b]| e.integer_binary(op, a, b));
            }
            BinaryOp::And => return self.map2(Opcode::Band, a, b),
            BinaryOp::Or => return self.map2(Opcode::Bor, a, b),
            BinaryOp::Xor => return self.map2(Opcode::Bxor, a, b),
            BinaryOp::Minimum => return extreme(self, Opcode::Smin, Opcode::Umin),
            BinaryOp::Maximum => return extreme(self, Opcode::Smax, Opcode::Umax),
            BinaryOp::Add => self.map2(Opcode::Iadd, a, b),
            BinaryOp::Subtract => self.map2(Opcode::Isub, a, b),
            BinaryOp::Multiply => self.map(element, [a, b], |e, [a, b]| e.multiply_integers(a, b)),
            BinaryOp::MultiplyHigh if self.is_dense(element) => self.multiply_high_densely(a, b),
            BinaryOp::MultiplyHigh => self.map(element, [a, b], |e, [a, b]| e.multiply_high(element, a, b)),
            BinaryOp::Divide => self.divide(a, b),
            BinaryOp::Remainder => match self.known_bits(b) {
                Some(divisor) if divisor.is_power_of_two() && !element.is_signed() => {
                    self.formula([a, b], |[a, b]| a & (b - 1))
                }
                // With all ones for x / 0 and MIN for MIN / -1, this gives x and 0 for their remainders.
                _ => self.formula([a, b], |[a, b]| a - a / b * b),
            },
            BinaryOp::ShiftLeft => self.shift(Opcode::Ishl, a, b),
            BinaryOp::ShiftRightLogical => {
                let own = self.unsigned_lanes(a);
                self.shift(Opcode::Ushr, &own, b)
            }
            BinaryOp::ShiftRightArithmetic => {
                let own = self.map(element, [a], |e, [a]| {
                    if element.is_signed() { a } else { e.extend_from(width(element), true, a) }
                });
                self.shift(Opcode::Sshr, &own, b)
            }
            BinaryOp::Power => self.integer_power(a, b),
            _ => panic!("{op:?} of {element:?}"),
        };
        let result = self.wrapped(element, &result);
        self.splat(&result, a.lanes.max(b.lanes))
    }

    /// Shifts whole lanes by unsigned amounts of any size.
    fn shift(&mut self, opcode: Opcode, a: &Pack, amounts: &Pack) -> Pack {
        let ty = self.type_of(a.parts[0]);
        let last = u64::from(ty.lane_bits() - 1);
        self.map(a.element, [a, amounts], |e, [a, amount]| match e.filled_bits(amount) {
            Some(amount) if amount <= last || opcode == Opcode::Sshr => e.shift_by(opcode, a, amount.min(last) as u32),
            Some(_) => e.filled(ty, 0),
            None if opcode == Opcode::Sshr && ty == types::I64X4 => {
                let sign = e.sign_fill(a);
                let flipped = e.op2(Opcode::Bxor, a, sign);
                let shifted = e.intrinsic(Intrinsic::ShiftRightLogical, ty, &[flipped, amount]);
                e.op2(Opcode::Bxor, shifted, sign)
            }
            None if e.is_wide() => {
                let intrinsic = match opcode {
                    Opcode::Ishl => Intrinsic::ShiftLeft,
                    Opcode::Ushr => Intrinsic::ShiftRightLogical,
                    _ => Intrinsic::ShiftRightArithmetic,
                };
                e.intrinsic(intrinsic, ty, &[a, amount])
            }
            None => {
                let shifted = if amounts.is_uniform() {
                    let amount = e.extract(amount, 0);
                    e.op2(opcode, a, amount)
                } else {
                    e.lane_by_lane(opcode, a, amount)
                };
                let emptied = if opcode == Opcode::Sshr { e.sign_fill(a) } else { e.filled(ty, 0) };
                let too_far = e.compare_with(IntCC::UnsignedGreaterThan, amount, last);
                e.blend(too_far, emptied, shifted)
            }
        })
    }

    fn multiply_high(&mut self, element: ElementType, a: Value, b: Value) -> Value {
        let (ty, bits) = (self.type_of(a), width(element));
        if bits < 32 {
            let product = self.multiply_integers(a, b);
            return self.shift_by(Opcode::Ushr, product, bits);
        }
        let mut high = if !ty.is_vector() {
            self.op2(Opcode::Umulhi, a, b)
        } else {
            let long = self.register_of(types::I64);
            let (a, b) = (self.cast(long, a), self.cast(long, b));
            let (a_high, b_high) = (self.shift_by(Opcode::Ushr, a, 32), self.shift_by(Opcode::Ushr, b, 32));
            let (lows, highs) = (self.multiply_halves(a, b), self.multiply_halves(a_high, b_high));
            let carry = self.shift_by(Opcode::Ushr, lows, 32);
            if bits == 32 {
                let odd = self.op_with(Opcode::Band, highs, !low_bits(32));
                let both = self.op2(Opcode::Bor, carry, odd);
                self.cast(ty, both)
            } else {
                // Long multiplication in base 2^32: no partial sum overflows.
                let (mut high, mut carry) = (highs, carry);
                for (x, y) in [(a_high, b), (a, b_high)] {
                    let cross = self.multiply_halves(x, y);
                    let sum = self.op2(Opcode::Iadd, cross, carry);
                    let upper = self.shift_by(Opcode::Ushr, sum, 32);
                    high = self.op2(Opcode::Iadd, high, upper);
                    carry = self.op_with(Opcode::Band, sum, low_bits(32));
                }
                high
            }
        };
        if element.is_signed() {
            // A negative factor is 2^bits less than it looks.
            for (x, y) in [(a, b), (b, a)] {
                let negative = self.sign_fill(x);
                let excess = self.op2(Opcode::Band, negative, y);
                high = self.op2(Opcode::Isub, high, excess);
            }
        }
        high
    }

    /// The quotient toward zero; all ones for a divisor of 0, and the least value for that divided by -1.
    fn divide(&mut self, a: &Pack, b: &Pack) -> Pack {
        let element = a.element;
        if self.known_bits(b).is_some_and(|divisor| divisor != 0) {
            let divisor = self.filled_bits(b.parts[0]).expect("just known");
            return self.divide_by_constant(a, divisor);
        }
        if self.is_wide() && element == S32 {
            // As below, but the conversion itself gives the least value for that divided by -1.
            let exact = self.formula([a, b], |[a, b]| a.convert(F64) / b.convert(F64));
            let quotient = self.demoted_to_integers(&exact);
            return self.formula([&quotient, b], |[quotient, b]| quotient.unless(b.eq(0), -1));
        }
        let safe = self.formula([b], |[b]| b.unless(if element.is_signed() { b.eq(0) | b.eq(-1) } else { b.eq(0) }, 1));
        let quotient = if self.bits == 0 || width(element) == 64 {
            let opcode = if element.is_signed() { Opcode::Sdiv } else { Opcode::Udiv };
            // A lane past the pack's end is guarded like any other.
            self.map(element, [a, &safe], |e, [a, b]| e.lane_by_lane(opcode, a, b))
        } else {
            // A quotient that is no integer lies at least 1 / b from one, which is more than these floats round by.
            let (float, integer) = if width(element) == 32 { (F64, element) } else { (F32, S32) };
            self.formula([a, &safe], |[a, b]| (a.convert(float) / b.convert(float)).convert(integer)).retyped(element)
        };
        self.formula([&quotient, a, b], |[quotient, a, b]| {
            if element.is_signed() { quotient.unless(b.eq(-1), -a) } else { quotient }.unless(b.eq(0), -1)
        })
    }

    /// Divides by the bits of a lane, which are not 0.
    fn divide_by_constant(&mut self, a: &Pack, divisor: u64) -> Pack {
        let unsigned = self.lane_element(a);
        let (bits, signed) = (width(unsigned), a.element.is_signed());
        let negative = signed && divisor >> (bits - 1) == 1;
        let size = if negative { divisor.wrapping_neg() & low_bits(bits) } else { divisor };
        let top_bit_free = signed || width(a.element) < bits;
        self.formula([&a.retyped(unsigned)], |[x]| {
            let sign = x.shift_right_signed(i64::from(bits) - 1);
            let n = if signed { (x ^ sign) - sign } else { x };
            let quotient = if size.is_power_of_two() {
                n >> i64::from(size.ilog2())
            } else if top_bit_free {
                let (factor, shift) = reciprocal(size, bits);
                n.mul_high(factor as i64) >> i64::from(shift)
            } else {
                // One more bit of the reciprocal: its leading 1 is added apart, halved so as not to overflow.
                let shift = size.ilog2();
                let factor = (((2u128 << shift) - u128::from(size)) << bits) / u128::from(size) + 1;
                let high = n.mul_high(factor as i64);
                (high + ((n - high) >> 1)) >> i64::from(shift)
            };
            let sign = if negative { !sign } else { sign };
            if signed { (quotient ^ sign) - sign } else { quotient }
        })
    }

    /// Squares and multiplies. A negative exponent gives 0, unless the base is 1 or -1.
    fn integer_power(&mut self, base: &Pack, exponent: &Pack) -> Pack {
        let known = self.known_bits(exponent).filter(|&exponent| exponent < 128);
        self.formula([base, exponent], |[base, exponent]| {
            if let Some(exponent) = known {
                let bits = (0..u64::BITS - exponent.leading_zeros()).rev();
                return bits
                    .fold(base.constant(1), |x, bit| if exponent >> bit & 1 == 1 { x * x * base } else { x * x });
            }
            let negative = exponent.lt(0);
            let [power, ..] = Term::iterate(
                [base.constant(1), base, exponent.unless(negative, exponent & 1)],
                |[_, _, rest]| rest.ne(0),
                |[power, square, rest]| [power.unless((rest & 1).ne(0), power * square), square * square, rest >> 1],
            );
            power.unless(negative & base.ne(1) & base.ne(-1), 0)
        })
    }
}

/// Sums neighbouring fields of 1, 2, 4, ... bits of a u32 or u64.
fn popcount(x: Term<'_>) -> Term<'_> {
    let pairs = x - (x >> 1 & 0x5555_5555_5555_5555);
    let nibbles = (pairs & 0x3333_3333_3333_3333) + (pairs >> 2 & 0x3333_3333_3333_3333);
    let bytes = (nibbles + (nibbles >> 4)) & 0x0f0f_0f0f_0f0f_0f0f;
    (3..width(x.element()).ilog2()).fold(bytes, |sums, k| sums + (sums >> (1i64 << k))) & 0x7f
}
