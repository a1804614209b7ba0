//! IEEE 754 arithmetic on packs of f32 and f64.

use cranelift_codegen::ir::{Opcode, Value};
use hlolift_frontend::{BinaryOp, ElementType, UnaryOp};

use super::node::NodeKind;
use super::pack::width;
use super::{Emitter, Intrinsic, Pack};
use crate::emit::math;

impl Emitter {
    pub(super) fn float_unary(&mut self, op: UnaryOp, a: &Pack) -> Pack {
        let sign = 1u64 << (width(a.element) - 1);
        match op {
            // On x86 these are bitwise operations, whose constants are then hoisted.
            UnaryOp::Abs if self.is_x86() => self.map(a.element, [a], |e, [a]| e.op_with(Opcode::Band, a, sign - 1)),
            UnaryOp::Abs => self.map1(Opcode::Fabs, a),
            UnaryOp::Negate => self.map(a.element, [a], |e, [a]| match (e.filled_bits(a), e.definition(a)) {
                (Some(bits), _) => e.filled(e.type_of(a), bits ^ sign),
                (_, Some((NodeKind::Plain(Opcode::Fneg), &[negated]))) => negated,
                _ => e.op1(Opcode::Fneg, a),
            }),
            UnaryOp::Ceil => self.map1(Opcode::Ceil, a),
            UnaryOp::Floor => self.map1(Opcode::Floor, a),
            UnaryOp::RoundEven => self.map1(Opcode::Nearest, a),
            UnaryOp::Sqrt => self.map1(Opcode::Sqrt, a),
            UnaryOp::Rsqrt => self.formula([a], |[x]| 1.0 / x.unary(UnaryOp::Sqrt)),
            UnaryOp::RoundAway => {
                // With the float just below one half, the sum reaches the next integer only from a half on.
                let nudge = if a.element == ElementType::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
                self.formula([a], |[x]| (x + (x.sign_bit() | nudge)).trunc())
            }
            UnaryOp::Sign => self.formula([a], |[x]| x.unless(x.abs().gt(0.0), x.sign_bit() | 1.0)),
            UnaryOp::IsFinite => self.formula([a], |[x]| x.abs().lt(f64::INFINITY)),
            _ => self.formula([a], |[x]| math::unary(op, x)),
        }
    }

    pub(super) fn truncate_float(&mut self, a: &Pack) -> Pack {
        self.map1(Opcode::Trunc, a)
    }

    pub(super) fn float_binary(&mut self, op: BinaryOp, a: &Pack, b: &Pack) -> Pack {
        match op {
            BinaryOp::Add => self.map2(Opcode::Fadd, a, b),
            BinaryOp::Subtract => self.map2(Opcode::Fsub, a, b),
            BinaryOp::Multiply => self.map2(Opcode::Fmul, a, b),
            BinaryOp::Divide => match self.known_float(b) {
                // A power of two has an exact reciprocal.
                Some(divisor) if divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs()) => {
                    let lanes = a.lanes.max(b.lanes);
                    let product = self.formula([a], |[x]| x * divisor.recip());
                    self.splat(&product, lanes)
                }
                _ => self.map2(Opcode::Fdiv, a, b),
            },
            BinaryOp::And => self.map2(Opcode::Band, a, b),
            BinaryOp::Or => self.map2(Opcode::Bor, a, b),
            BinaryOp::Xor => self.map2(Opcode::Bxor, a, b),
            BinaryOp::Maximum => self.float_extreme(true, a, b),
            BinaryOp::Minimum => self.float_extreme(false, a, b),
            _ => self.formula([a, b], |[x, y]| math::binary(op, x, y)),
        }
    }

    /// `a * 2^n` for a whole `n`, in 512-bit code only.
    pub(crate) fn scale_by_power_of_two(&mut self, a: &Pack, n: &Pack) -> Pack {
        self.map(a.element, [a, n], |e, operands| e.intrinsic(Intrinsic::Scale, e.type_of(operands[0]), &operands))
    }

    /// The float that every lane is known to hold.
    pub(crate) fn known_float(&self, pack: &Pack) -> Option<f64> {
        let bits = self.known_bits(pack)?;
        Some(if pack.element == ElementType::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) })
    }

    /// `a > b ? a : b` for f32 or f64: the cheapest maximum, which gives `b` for a NaN or two zeros.
    pub fn greater_or_second(&mut self, a: &Pack, b: &Pack) -> Pack {
        self.map(a.element, [a, b], |e, [a, b]| e.extreme_or_second(true, a, b))
    }

    /// `a < b ? a : b` for f32 or f64: the cheapest minimum, which gives `b` for a NaN or two zeros.
    pub fn lesser_or_second(&mut self, a: &Pack, b: &Pack) -> Pack {
        self.map(a.element, [a, b], |e, [a, b]| e.extreme_or_second(false, a, b))
    }

    /// The maximum or minimum in which a NaN wins and -0 is below +0.
    fn float_extreme(&mut self, greater: bool, a: &Pack, b: &Pack) -> Pack {
        let native = if greater { Opcode::Fmax } else { Opcode::Fmin };
        if !self.is_x86() {
            return self.map2(native, a, b);
        }
        let pick =
            |e: &mut Self, a: &Pack, b: &Pack| e.map(a.element, [a, b], |e, [a, b]| e.extreme_or_second(greater, a, b));
        for (bound, other) in [(a, b), (b, a)] {
            match self.known_float(bound).filter(|bound| !bound.is_nan()) {
                // A tie gives `other`, which is right unless the bound is the zero that should win it.
                Some(value) if value != 0.0 || value.is_sign_negative() == greater => return pick(self, bound, other),
                Some(_) if greater => {
                    let picked = pick(self, bound, other);
                    return self.map2(Opcode::Fadd, &picked, bound);
                }
                _ => {}
            }
        }
        if self.bits == 0 {
            return self.map2(native, a, b);
        }
        // The two orders differ only for a NaN or for unlike zeros; the union of their bits is then a NaN or -0.
        let (first, second) = (pick(self, a, b), pick(self, b, a));
        self.formula([&first, &second], |[x, y]| if greater { (x | y) - (x ^ y) } else { x | y })
    }

    /// `a * b + c`, rounded once if the CPU has that instruction, and twice if not. Integers wrap.
    pub fn multiply_add(&mut self, a: &Pack, b: &Pack, c: &Pack) -> Pack {
        if self.has_fma && matches!(a.element, ElementType::F32 | ElementType::F64) {
            return self.map(a.element, [a, b, c], |e, operands: [Value; 3]| {
                e.pure(NodeKind::Plain(Opcode::Fma), e.type_of(operands[0]), &operands)
            });
        }
        self.formula([a, b, c], |[a, b, c]| a * b + c)
    }

    /// `a * b + c` for f32 or f64, rounded once on every CPU.
    pub fn fma(&mut self, a: &Pack, b: &Pack, c: &Pack) -> Pack {
        assert!(matches!(a.element, ElementType::F32 | ElementType::F64), "fma of {:?}", a.element);
        if self.has_fma { self.multiply_add(a, b, c) } else { self.soft_fma(a, b, c) }
    }
}
