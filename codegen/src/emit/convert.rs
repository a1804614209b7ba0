//! Conversions between every pair of element types, each rounded once.
//!
//! Integers wrap; floats round to nearest even; a float becomes an integer toward zero, saturating, with 0 for NaN.

use cranelift_codegen::ir::{Opcode, Type, Value, types};
use hlolift_frontend::ElementType::{self, Bf16, F16, F32, F64, Pred, S32, S64, U32, U64};
use hlolift_frontend::UnaryOp;

use super::formula::Term;
use super::node::NodeKind;
use super::pack::{extends_sign, is_half, width};
use super::{Emitter, Intrinsic, Pack};

const TWO_32: f64 = (1u64 << 32) as f64;
const TWO_52: f64 = (1u64 << 52) as f64;
const TWO_63: f64 = (1u64 << 63) as f64;
/// The bits of an f32 that a bf16 keeps.
const UPPER_HALF: u64 = 0xffff_0000;
/// An f64 near this holds, in its low bits, its distance from it as a two's complement integer.
const INTEGER_WINDOW: f64 = 1.5 * TWO_52;

/// The least and greatest values of an integer type.
fn range(element: ElementType) -> (i128, i128) {
    let bits = width(element);
    if element.is_signed() { (-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) }
}

impl Emitter {
    /// The same bits as another type of the same width.
    pub fn bitcast(&mut self, a: &Pack, to: ElementType) -> Pack {
        assert_eq!(a.element.bytes(), to.bytes(), "a bitcast keeps the width");
        if a.element == Pred || to == Pred {
            return self.convert(a, to);
        }
        let (ty, rewrap) = (self.register_type(to), extends_sign(a.element) != extends_sign(to));
        self.map(to, [a], |e, [a]| if rewrap && width(to) < 32 { e.wrap(to, a) } else { e.cast(ty, a) })
    }

    pub fn convert(&mut self, a: &Pack, to: ElementType) -> Pack {
        match (a.element, to) {
            (from, _) if from == to => a.clone(),
            (Pred, _) => self.pred_to_number(a, to),
            (from, _) if to != Pred && (self.is_dense(from) || self.is_dense(to)) => {
                if from.is_float() || to.is_float() {
                    self.in_wide_lanes([a], |e, [a]| e.convert(a, to))
                } else {
                    self.resized(a, width(to)).retyped(to)
                }
            }
            (F16, F32) if self.is_wide() || self.has_neon() => self.map(F32, [a], |e, [a]| {
                let packed = e.pack_low(16, a);
                e.intrinsic(Intrinsic::FromHalf, e.register_type(F32), &[packed])
            }),
            (F32, F16) if self.is_wide() => self.map(F16, [a], |e, [a]| {
                let ty = e.register_type(F16);
                let packed = e.intrinsic(Intrinsic::ToHalf, ty, &[a]);
                e.intrinsic(Intrinsic::Extend { bits: 16, signed: false }, ty, &[packed])
            }),
            (F32, F16) if self.has_neon() => self.map(F16, [a], |e, [a]| {
                let packed = e.intrinsic(Intrinsic::ToHalf, types::I16X8, &[a]);
                e.op1(Opcode::UwidenLow, packed)
            }),
            (F16, F32) => self.formula([&a.retyped(S32)], |[bits]| half_to_single(bits)),
            (F32, F16) => self.formula([a], |[x]| single_to_half(x)).retyped(F16),
            (Bf16, F32) => self.map(F32, [a], |e, [a]| {
                let bits = match e.shifted_by_16(Opcode::Ushr, a) {
                    Some(whole) => e.op_with(Opcode::Band, whole, UPPER_HALF),
                    None => e.shift_by(Opcode::Ishl, a, 16),
                };
                e.cast(e.register_type(F32), bits)
            }),
            (F32, Bf16) => {
                let nans_survive = a.parts.iter().all(|&part| self.has_bf16_nans(part));
                let rounded = self.formula([a], |[x]| {
                    let bits = x.bits();
                    let nearest = bits + 0x7fff + (bits >> 16 & 1);
                    (if nans_survive { nearest } else { nearest.unless(x.ne(x), bits | 0x40_0000) }) >> 16
                });
                rounded.retyped(Bf16)
            }
            (F16 | Bf16, _) => self.formula([a], |[x]| x.convert(F32).convert(to)),
            (_, Pred) => self.formula([a], |[x]| x.ne(0.0)),
            (from, F16 | Bf16) => self.formula([a], |[x]| match from {
                F64 => demote_to_odd(x).convert(to),
                S64 | U64 => keep_53_bits(x).convert(F64).convert(to),
                S32 | U32 => x.convert(F64).convert(to),
                _ => x.convert(F32).convert(to),
            }),
            (F32, F64) => self.widen_with(a, F64, |e, ty, low| match e.bits {
                0 => e.op_to(Opcode::Fpromote, ty, low),
                128 => e.op_to(Opcode::FvpromoteLow, types::INVALID, low),
                _ => e.intrinsic(Intrinsic::Promote, ty, &[low]),
            }),
            (F64, F32) => {
                let ty = self.register_type(F32);
                let halves = self.map(F32, [a], |e, [a]| match e.bits {
                    0 => e.op_to(Opcode::Fdemote, ty, a),
                    128 => e.op_to(Opcode::Fvdemote, types::INVALID, a),
                    _ => e.intrinsic(Intrinsic::Demote, ty, &[a]),
                });
                self.join_pairs(&halves, 1)
            }
            (F32 | F64, _) => self.float_to_integer(a, to),
            (_, F32 | F64) => self.integer_to_float(a, to),
            _ => self.integer_to_integer(a, to),
        }
    }

    /// What a value is a shift by 16 bits of.
    fn shifted_by_16(&self, shift: Opcode, value: Value) -> Option<Value> {
        let (kind, &[source, amount]) = self.definition(value)? else { return None };
        (kind == NodeKind::Plain(shift) && self.filled_bits(amount) == Some(16)).then_some(source)
    }

    /// Whether the lower half of each 32-bit lane is known to be 0.
    fn is_widened_bf16(&self, value: Value) -> bool {
        let has_no_lower_half = |value| self.filled_bits(value).is_some_and(|bits| bits & !UPPER_HALF == 0);
        self.type_of(value).lane_bits() == 32
            && match self.definition(value) {
                Some((NodeKind::Bitcast, &[bits])) => self.is_widened_bf16(bits),
                Some((NodeKind::Plain(Opcode::Band), &[_, mask])) => has_no_lower_half(mask),
                _ => has_no_lower_half(value) || self.shifted_by_16(Opcode::Ishl, value).is_some(),
            }
    }

    /// Whether an f32 is arithmetic on bf16 values. Its NaN is then one of those made quiet, or the CPU's own, and has
    /// no lower half to round.
    fn has_bf16_nans(&self, value: Value) -> bool {
        use Opcode::{Fadd, Fdiv, Fmul, Fsub};
        matches!(self.definition(value), Some((NodeKind::Plain(Fadd | Fsub | Fmul | Fdiv), operands))
            if operands.iter().all(|&operand| self.is_widened_bf16(operand)))
    }

    fn pred_to_number(&mut self, a: &Pack, to: ElementType) -> Pack {
        if self.bits == 0 && !to.is_float() {
            let ty = self.register_type(to);
            return self.map(to, [a], |e, [flag]| e.op_to(Opcode::Uextend, ty, flag));
        }
        if self.bits == 0 && !is_half(to) {
            // Selecting between floats would branch.
            return self.formula([a], |[flag]| flag.convert(S32).convert(to));
        }
        let (one, zero) = (self.number(to, 1.0), self.number(to, 0.0));
        self.select(a, &one, &zero)
    }

    fn integer_to_integer(&mut self, a: &Pack, to: ElementType) -> Pack {
        let ((from_least, from_greatest), (least, greatest)) = (range(a.element), range(to));
        match (width(a.element) == 64, width(to) == 64) {
            (false, true) => self.widen_lanes(a, to, a.element.is_signed()),
            (true, false) => {
                let low = self.narrow_lanes(a, to);
                self.wrapped(to, &low)
            }
            _ if least <= from_least && from_greatest <= greatest => a.retyped(to),
            _ => self.wrapped(to, a),
        }
    }

    fn integer_to_float(&mut self, a: &Pack, to: ElementType) -> Pack {
        let (from, ty) = (a.element, self.register_type(to));
        let opcode = if matches!(from, U32 | U64) { Opcode::FcvtFromUint } else { Opcode::FcvtFromSint };
        let is_native = match (from, to) {
            _ if self.bits == 0 => true,
            (U32, F32) => self.bits == 512 || !self.is_x86(),
            (S64 | U64, F64) => self.bits == 512 || !self.is_x86(),
            _ => to == F32 && width(from) < 64,
        };
        if self.is_wide() && to == F64 && width(from) < 64 && from != U32 {
            return self.widen_with(a, F64, |e, _, low| e.intrinsic(Intrinsic::PromoteIntegers, ty, &[low]));
        }
        if is_native {
            return self.map(to, [a], |e, [a]| e.op_to(opcode, ty, a));
        }
        self.formula([a], |[x]| match (from, to) {
            (U32, F32) => (x >> 16).bitcast(S32).convert(F32).mul_add(65536.0, (x & 0xffff).bitcast(S32).convert(F32)),
            (_, F32) => keep_53_bits(x).convert(F64).convert(F32),
            (S64 | U64, _) => {
                // Each half becomes the low bits of an f64, a signed upper half with a bias of 2^31.
                let (bias, offset) = if from == S64 { (1 << 31, TWO_63) } else { (0, 0.0) };
                let high = (x >> 32 ^ ((TWO_52 * TWO_32).to_bits() as i64 | bias)).as_float();
                let low = (x & 0xffff_ffff | TWO_52.to_bits() as i64).as_float();
                (high - (TWO_52 * TWO_32 + offset + TWO_52)) + low
            }
            _ => (x.convert(S64) + INTEGER_WINDOW.to_bits() as i64).as_float() - INTEGER_WINDOW,
        })
    }

    /// f64 to s32 in a wide function. Whatever is out of range gives the least s32.
    pub(super) fn demoted_to_integers(&mut self, a: &Pack) -> Pack {
        let ty = self.register_type(S32);
        let halves = self.map(S32, [a], |e, [a]| e.intrinsic(Intrinsic::DemoteToIntegers, ty, &[a]));
        self.join_pairs(&halves, 1)
    }

    fn float_to_integer(&mut self, a: &Pack, to: ElementType) -> Pack {
        let (from, (least, greatest)) = (a.element, range(to));
        if width(to) < 32 {
            return self.formula([a], |[x]| x.convert(S32).max(least as i64).min(greatest as i64)).retyped(to);
        }
        let ty = self.register_type(to);
        if self.bits == 0 || (self.bits == 128 && width(from) == width(to) && (to == S32 || !self.is_x86())) {
            let opcode = if to.is_signed() { Opcode::FcvtToSintSat } else { Opcode::FcvtToUintSat };
            return self.map(to, [a], |e, [a]| e.op_to(opcode, ty, a));
        }
        if self.is_wide() && (from, to) == (F64, S32) {
            let bounded = self.formula([a], |[x]| x.unless(x.ne(x), 0.0).at_most(greatest as f64));
            return self.demoted_to_integers(&bounded);
        }
        self.formula([a], |[x]| match (from, to) {
            (F32, S32) => {
                let raw = x
                    .apply([x], |e, [x]| e.map(S32, [x], |e, [x]| e.intrinsic(Intrinsic::TruncateToInteger, ty, &[x])));
                raw.unless(x.ge(TWO_32 / 2.0), greatest as i64).unless(x.ne(x), 0)
            }
            (F32, U32) => {
                let (large, half) = (x.ge(TWO_32 / 2.0), TWO_32 / 2.0);
                let low = x.unless(large, x - half).convert(S32).max(0);
                low.unless(large, low | 1i64 << 31).bitcast(U32)
            }
            (F32, _) => x.convert(F64).convert(to),
            (_, S32 | U32) => {
                let whole = x.unless(x.ne(x), 0.0).at_least(least as f64).at_most(greatest as f64).trunc();
                (whole + INTEGER_WINDOW).bits().convert(to)
            }
            _ => {
                let whole = x.unless(x.ne(x), 0.0).at_least(least as f64).trunc();
                let high = (whole / TWO_32).unary(UnaryOp::Floor);
                let low = high.mul_add(-TWO_32, whole);
                let sum = ((high + INTEGER_WINDOW).bits() << 32) + ((low + INTEGER_WINDOW).bits() & 0xffff_ffff);
                sum.unless(x.ge((greatest + 1) as f64), greatest as i64).bitcast(to)
            }
        })
    }

    /// Makes each register of lanes twice as wide from a register that has the lanes for it in its low half.
    fn widen_with(&mut self, a: &Pack, to: ElementType, widen: impl Fn(&mut Self, Type, Value) -> Value) -> Pack {
        let ty = self.register_of(self.type_of(a.parts[0]).lane_type().double_width().expect("a wider lane"));
        let (count, per_source) = (ty.lane_count() as usize, self.lanes_per_part(a));
        let parts = (0..a.lanes).step_by(count).map(|first| {
            let source = a.parts[first / per_source];
            let half: Vec<_> = (0..count).map(|lane| (source, Some(first % per_source + lane))).collect();
            let low = self.pick(&half);
            widen(self, ty, low)
        });
        Pack { element: to, lanes: a.lanes, parts: parts.collect() }
    }

    /// Extends integer lanes to twice their width.
    pub(super) fn widen_lanes(&mut self, a: &Pack, to: ElementType, signed: bool) -> Pack {
        let bits = self.bits_per_lane(a) as u8;
        self.widen_with(a, to, |e, ty, low| match e.bits {
            0 => e.op_to(if signed { Opcode::Sextend } else { Opcode::Uextend }, ty, low),
            128 => e.op1(if signed { Opcode::SwidenLow } else { Opcode::UwidenLow }, low),
            _ => e.intrinsic(Intrinsic::Extend { bits, signed }, ty, &[low]),
        })
    }

    /// Keeps the low halves of integer lanes.
    pub(super) fn narrow_lanes(&mut self, a: &Pack, to: ElementType) -> Pack {
        let ty = self.register_of(self.type_of(a.parts[0]).lane_type().half_width().expect("a narrower lane"));
        let spread =
            self.map(to, [a], |e, [a]| if e.bits == 0 { e.op_to(Opcode::Ireduce, ty, a) } else { e.cast(ty, a) });
        self.join_pairs(&spread, 2)
    }

    /// Fills registers from ones that are half full, with a value in every `stride`-th lane.
    fn join_pairs(&mut self, sparse: &Pack, stride: usize) -> Pack {
        if self.bits == 0 {
            return sparse.clone();
        }
        let half = self.lanes_per_part(sparse) / 2;
        if sparse.is_uniform() {
            return self.lane(&Pack { lanes: 2, ..sparse.clone() }, 0);
        }
        let sources: Vec<_> =
            (0..sparse.lanes).map(|lane| (sparse.parts[lane / half], Some(lane % half * stride))).collect();
        self.pack_from(sparse.element, &sources)
    }

    /// The low `bits` of each 32-bit lane, packed at the register's low end.
    pub(super) fn pack_low(&mut self, bits: u8, value: Value) -> Value {
        if let Some((NodeKind::Intrinsic(Intrinsic::Extend { bits: from, .. }), &[packed])) = self.definition(value)
            && from == bits
        {
            return packed;
        }
        if self.is_wide() {
            return self.intrinsic(Intrinsic::Truncate { bits }, self.type_of(value), &[value]);
        }
        if let Some((NodeKind::Plain(Opcode::UwidenLow | Opcode::SwidenLow), &[packed])) = self.definition(value)
            && self.type_of(packed).lane_bits() == bits.into()
        {
            return packed;
        }
        let (bytes, size) = (self.cast(types::I8X16, value), usize::from(bits / 8));
        if self.has_neon() {
            // Taking the even halves, and then the even bytes, is one `uzp1` each, where any other pattern needs a table.
            let evens = |e: &mut Self, size: usize, bytes: Value| {
                let pattern = std::array::from_fn(|byte| (byte / size * 2 * size + byte % size) as u8);
                e.pure(NodeKind::ShuffleBytes(pattern), types::I8X16, &[bytes, bytes])
            };
            let halves = evens(self, 2, bytes);
            return if size == 2 { halves } else { evens(self, 1, halves) };
        }
        let pattern = std::array::from_fn(|byte| ((byte / size * 4 + byte % size) % 16) as u8);
        self.pure(NodeKind::ShuffleBytes(pattern), types::I8X16, &[bytes, bytes])
    }
}

/// Rounds a 64-bit integer to odd at bit 11 if it is too long for an f64, so that a later rounding is the only one.
fn keep_53_bits(x: Term<'_>) -> Term<'_> {
    let long = if x.element() == S64 { (x + (1 << 53)) >> 54 } else { x >> 53 }.ne(0);
    x.unless(long, (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff)
}

/// Rounds an f64 to the neighbouring f32 whose last bit is set, unless it is exact.
fn demote_to_odd(x: Term<'_>) -> Term<'_> {
    let nearest = x.convert(F32);
    let (size, rounded) = (x.abs(), nearest.convert(F64).abs());
    let toward_zero = nearest.bits() - rounded.gt(size).convert(S32);
    (toward_zero | rounded.ne(size).convert(S32)).as_float()
}

fn half_to_single(bits: Term<'_>) -> Term<'_> {
    let size = (bits & 0x7fff) << 13;
    // The exponent's bias grows by 112. A subnormal is its integer times 2^-24.
    let normal = (size + (112 << 23)).unless(size.ge(0x1f << 23), size | 0xff << 23).as_float();
    let subnormal = (bits & 0x3ff).convert(F32) * 2f64.powi(-24);
    normal.unless(size.lt(1 << 23), subnormal) | ((bits & 0x8000) << 16).as_float()
}

fn single_to_half(x: Term<'_>) -> Term<'_> {
    let size = x.abs().bits();
    let normal = ((size + (0xfff - (112 << 23)) + (size >> 13 & 1)) >> 13).min(0x7c00);
    // Beside one half, an f32's last bit is worth 2^-24, as that of a subnormal f16 is.
    let subnormal = (x.abs() + 0.5).bits() - i64::from(0.5f32.to_bits());
    let finite = normal.unless(size.lt(113 << 23), subnormal);
    finite.unless(x.ne(x), size >> 13 & 0x3ff | 0x7e00) | x.bits() >> 16 & 0x8000
}
