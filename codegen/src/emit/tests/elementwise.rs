//! Every elementwise operation, on every type and at several lane counts.

use half::{bf16, f16};
use hlolift_frontend::ElementType::{self, *};
use hlolift_frontend::{BinaryOp, Comparison, UnaryOp};

use super::{ALL, INTEGERS, Random, compile, from_bytes, routes, run, to_bytes};
use crate::emit::{Access, Carried, Emitter, Pack};

const LANE_COUNTS: [usize; 4] = [1, 3, 7, 26];
const DENSE_LANE_COUNTS: [usize; 3] = [1, 7, 56];
/// A multiple of each lane count.
const COUNT: usize = 3 * 7 * 26 * 4;

fn mask(element: ElementType) -> u64 {
    if element == Pred { 1 } else { u64::MAX >> (64 - 8 * element.bytes()) }
}

fn integer(element: ElementType, bits: u64) -> i128 {
    let negative = element.is_signed() && bits > mask(element) / 2;
    i128::from(bits) - if negative { i128::from(mask(element)) + 1 } else { 0 }
}

fn float(element: ElementType, bits: u64) -> f64 {
    match element {
        F16 => f16::from_bits(bits as u16).to_f64(),
        Bf16 => bf16::from_bits(bits as u16).to_f64(),
        F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// The nearest float, ties to even. For a 16-bit type it is found by bisection, to be free of double rounding.
fn rounded(element: ElementType, value: f64) -> u64 {
    let infinity: u64 = match element {
        F32 => return (value as f32).to_bits().into(),
        F64 => return value.to_bits(),
        _ if value.is_nan() => return 0x7fff,
        F16 => 0x7c00,
        _ => 0x7f80,
    };
    let size = |bits: u64| float(element, bits).min(2.0 * float(element, infinity - 1) - float(element, infinity - 2));
    let below = (0..15).rev().fold(0, |bits, bit| {
        if bits | 1 << bit < infinity && size(bits | 1 << bit) <= value.abs() { bits | 1 << bit } else { bits }
    });
    let middle = (size(below) + size(below + 1)) / 2.0;
    (below + u64::from(value.abs() > middle || value.abs() == middle && below % 2 == 1))
        | u64::from(value.is_sign_negative()) << 15
}

/// Edges, small numbers, and numbers near the ties of narrower types.
fn sample(element: ElementType, random: &mut Random) -> u64 {
    let near_tie = |random: &mut Random| {
        let place = random.below(63);
        (((random.bits() >> random.below(64) | 1) << place).wrapping_add(random.below(3) as u64)).wrapping_sub(1)
    };
    let sign = if random.below(2) == 0 { 1.0 } else { -1.0 };
    let bits = match (element.is_float(), random.below(6)) {
        (_, 0) => random.bits(),
        (false, 1) => [0, 1, u64::MAX, mask(element) / 2, mask(element) / 2 + 1][random.below(5)],
        (false, 2) => (random.below(140) as i64 - 70) as u64,
        (false, 3) => random.bits() >> random.below(64),
        (false, 4) => near_tie(random).wrapping_neg(),
        (false, _) => near_tie(random),
        (true, 1) => rounded(element, sign * [0.0, 0.0, 1.0, 0.5, f64::INFINITY, f64::NAN][random.below(6)]),
        (true, 2) => rounded(element, sign * random.below(600) as f64 / 2.0),
        (true, 3) => rounded(element, sign * 2f64.powi(random.below(70) as i32 - 3)) + random.below(3) as u64 - 1,
        (true, 4) => rounded(element, sign * near_tie(random) as f64 * 2f64.powi(-(random.below(90) as i32))),
        (true, _) => (random.bits() & mask(element)) >> random.below(8 * element.bytes()),
    };
    bits & mask(element)
}

fn exam<const N: usize>(
    what: &str,
    from: [ElementType; N],
    to: ElementType,
    build: impl Fn(&mut Emitter, &[Pack; N]) -> Pack,
    expected: impl Fn([u64; N]) -> u64,
) {
    let mut random = Random(7);
    let cases: Vec<[u64; N]> = (0..COUNT).map(|_| from.map(|element| sample(element, &mut random))).collect();
    exam_on(&cases, what, from, to, build, expected);
}

fn exam_on<const N: usize>(
    cases: &[[u64; N]],
    what: &str,
    from: [ElementType; N],
    to: ElementType,
    build: impl Fn(&mut Emitter, &[Pack; N]) -> Pack,
    expected: impl Fn([u64; N]) -> u64,
) {
    let inputs: Vec<Vec<u8>> =
        (0..N).map(|k| to_bytes(from[k], &cases.iter().map(|case| case[k]).collect::<Vec<_>>())).collect();
    let expected: Vec<u64> = cases.iter().map(|&case| expected(case) & mask(to)).collect();
    for (machine, is_dense) in routes(&[&from[..], &[to]].concat()) {
        // Scalar code has nothing new in more lanes.
        let lane_counts = &LANE_COUNTS[..if machine.vector_bits() == 0 { 2 } else { 4 }];
        let lane_counts = if is_dense { &DENSE_LANE_COUNTS } else { lane_counts };
        let code = compile(machine, |e, output, inputs| {
            if is_dense {
                e.hold_densely();
            }
            for (section, &lanes) in lane_counts.iter().enumerate() {
                let (start, end) = (e.word(0), e.word(cases.len() as i64));
                let (counted, index, _) = e.begin_loop(start, end, lanes as i64, &Carried::default());
                let operands = std::array::from_fn(|k| {
                    let address = e.element_address(inputs[k], index, from[k].bytes() as i64);
                    e.load(from[k], lanes, address, Access::ReadOnly)
                });
                let result = build(e, &operands);
                assert_eq!((result.element, result.lanes), (to, lanes), "{what}");
                let address = e.element_address(output, index, to.bytes() as i64);
                e.store(&result, address.plus((section * cases.len() * to.bytes()) as i64));
                e.end_loop(counted, &Carried::default());
            }
        });
        let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        let Some(output) = run(machine, code, &inputs, lane_counts.len() * cases.len() * to.bytes()) else { continue };
        for (index, got) in from_bytes(to, &output).into_iter().enumerate() {
            let (case, wanted, lanes) =
                (cases[index % cases.len()], expected[index % cases.len()], lane_counts[index / cases.len()]);
            let both_nan = to.is_float() && float(to, got).is_nan() && float(to, wanted).is_nan();
            assert!(
                got == wanted || both_nan,
                "{what} of {from:?} {case:x?} to {to:?} in {lanes} lanes on {machine:?} (dense: {is_dense}): {got:x}, not {wanted:x}"
            );
        }
    }
}

fn integer_binary(op: BinaryOp, element: ElementType, a_bits: u64, b_bits: u64) -> u64 {
    let (a, b, width) = (integer(element, a_bits), integer(element, b_bits), 8 * element.bytes() as u64);
    (match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::MultiplyHigh => a.wrapping_mul(b) >> width,
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::Maximum => a.max(b),
        BinaryOp::Minimum => a.min(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << b_bits.min(width),
        BinaryOp::ShiftRightLogical => i128::from(a_bits) >> b_bits.min(width),
        BinaryOp::ShiftRightArithmetic => a << (128 - width) >> (128 - width) >> b_bits.min(width),
        _ if b < 0 && a.abs() != 1 => 0,
        _ => (0..64).rev().fold(1i128, |x, bit| x.wrapping_mul(x).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })),
    }) as u64
}

#[test]
fn integer_operations() {
    use BinaryOp::*;
    let shifts = [ShiftLeft, ShiftRightLogical, ShiftRightArithmetic];
    for element in INTEGERS {
        for op in [Add, Subtract, Multiply, MultiplyHigh, Divide, Remainder, Maximum, Minimum, And, Or, Xor, Power]
            .into_iter()
            .chain(shifts)
        {
            let expected = |[a, b]: [u64; 2]| integer_binary(op, element, a, b);
            exam(&format!("{op:?}"), [element; 2], element, |e, [a, b]| e.binary(op, a, b), expected);
        }
        for op in
            [UnaryOp::Abs, UnaryOp::Negate, UnaryOp::Sign, UnaryOp::Not, UnaryOp::Popcount, UnaryOp::CountLeadingZeros]
        {
            let expected = |[a]: [u64; 1]| match op {
                UnaryOp::Abs => integer(element, a).unsigned_abs() as u64,
                UnaryOp::Negate => a.wrapping_neg(),
                UnaryOp::Sign => integer(element, a).signum() as u64,
                UnaryOp::Not => !a,
                UnaryOp::Popcount => a.count_ones().into(),
                _ => (a.leading_zeros() - mask(element).leading_zeros()).into(),
            };
            exam(&format!("{op:?}"), [element], element, |e, [a]| e.unary(op, a), expected);
        }
    }
}

#[test]
fn integer_operations_with_a_constant() {
    use BinaryOp::*;
    for element in INTEGERS {
        let top = mask(element) / 2 + 1;
        let constants = [0, 1, 7, 8, 100, top - 1, top, top + 3, mask(element) - 6, mask(element)];
        for op in [Divide, Remainder, Multiply, Power, ShiftLeft, ShiftRightLogical, ShiftRightArithmetic] {
            // One sum of the results for all the constants keeps the test quick.
            let build = |e: &mut Emitter, [a]: &[Pack; 1]| {
                let results = constants.map(|bits| {
                    let constant = e.constant(element, bits);
                    e.binary(op, a, &constant)
                });
                results
                    .into_iter()
                    .reduce(|sum, term| e.formula([&sum, &term], |[sum, term]| sum + sum + sum + term))
                    .unwrap()
            };
            let expected = |[a]: [u64; 1]| {
                constants
                    .iter()
                    .fold(0u64, |sum, &b| sum.wrapping_mul(3).wrapping_add(integer_binary(op, element, a, b)))
            };
            exam(&format!("{op:?} by constants"), [element], element, build, expected);
        }
    }
}

#[test]
fn every_narrow_integer_divides_by_constants() {
    for element in [S8, U8, S16, U16] {
        let count = mask(element) as usize + 1;
        let cases: Vec<[u64; 1]> = (0..count.next_multiple_of(COUNT) as u64).map(|a| [a & mask(element)]).collect();
        for divisor in [3, 7, 10, 127, 129, 255, 641, 32767, 32769, 65533].into_iter().filter(|&d| d <= mask(element)) {
            let build = |e: &mut Emitter, [a]: &[Pack; 1]| e.formula([a], |[a]| a / divisor as i64);
            let expected = |[a]: [u64; 1]| integer_binary(BinaryOp::Divide, element, a, divisor);
            exam_on(&cases, &format!("division by {divisor}"), [element], element, build, expected);
        }
    }
}

#[test]
fn rotations_and_near_misses() {
    for element in [U8, U16, U32, U64] {
        let width = 8 * element.bytes() as i64;
        for (left, right) in [(8, width - 8), (13, width - 13), (24, width - 24), (16, width - 15), (3, width - 3)]
            .into_iter()
            .filter(|&(left, _)| left < width)
        {
            let build = |e: &mut Emitter, [a]: &[Pack; 1]| e.formula([a], |[a]| a << left | a >> right);
            exam(&format!("shifts by {left} and {right}"), [element], element, build, |[a]| a << left | a >> right);
        }
    }
}

fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        BinaryOp::Remainder => a % b,
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Maximum => std::cmp::max_by(a, b, f64::total_cmp),
        _ => std::cmp::min_by(a, b, f64::total_cmp),
    }
}

#[test]
fn float_operations() {
    use {BinaryOp::*, UnaryOp::*};
    for element in [F32, F64] {
        for op in [Add, Subtract, Multiply, Divide, Remainder, Maximum, Minimum] {
            let expected = |[a, b]: [u64; 2]| rounded(element, float_binary(op, float(element, a), float(element, b)));
            exam(&format!("{op:?}"), [element; 2], element, |e, [a, b]| e.binary(op, a, b), expected);
        }
        for (op, constant) in
            [Divide, Maximum, Minimum].into_iter().flat_map(|op| [0.0, -0.0, 4.0, f64::NAN].map(|c| (op, c)))
        {
            let build = |e: &mut Emitter, [a]: &[Pack; 1]| {
                let constant = e.number(element, constant);
                e.binary(op, a, &constant)
            };
            let expected = |[a]: [u64; 1]| rounded(element, float_binary(op, float(element, a), constant));
            exam(&format!("{op:?} with {constant:?}"), [element], element, build, expected);
        }
        let sign = |x: f64| if x == 0.0 { x } else { x.signum() };
        let unary = [
            (Abs, f64::abs as fn(f64) -> f64),
            (Negate, |x| -x),
            (Sign, sign),
            (Ceil, f64::ceil),
            (Floor, f64::floor),
            (RoundAway, f64::round),
            (RoundEven, f64::round_ties_even),
            (Sqrt, f64::sqrt),
        ];
        for (op, reference) in unary {
            exam(
                &format!("{op:?}"),
                [element],
                element,
                |e, [a]| e.unary(op, a),
                |[a]| rounded(element, reference(float(element, a))),
            );
        }
        exam("IsFinite", [element], Pred, |e, [a]| e.unary(IsFinite, a), |[a]| float(element, a).is_finite().into());
    }
}

#[test]
fn a_chain_of_bf16_arithmetic_rounds_each_step_and_keeps_nans() {
    use BinaryOp::*;
    for (first, second) in [(Multiply, Add), (Subtract, Divide)] {
        let step = |op, a, b| rounded(Bf16, float_binary(op, float(Bf16, a), float(Bf16, b)));
        let build = |e: &mut Emitter, [a, b, c]: &[Pack; 3]| {
            let partial = e.binary(first, a, b);
            e.binary(second, &partial, c)
        };
        exam("a chain", [Bf16; 3], Bf16, build, |[a, b, c]| step(second, step(first, a, b), c));
    }
    // The lower half of this NaN would carry into its sign.
    let build = |e: &mut Emitter, [a, b]: &[Pack; 2]| e.formula([a, b], |[a, b]| (a.convert(F32) + b).convert(Bf16));
    exam_on(&[[0x3f80, 0x7fff_ffff]; COUNT], "a sum with an f32", [Bf16, F32], Bf16, build, |_| 0x7fff);
}

#[test]
fn fma_rounds_once() {
    for element in [F32, F64] {
        let mut random = Random(3);
        let cases = (0..COUNT * 8).map(|index| {
            let [a, b, c] = [(); 3].map(|()| sample(element, &mut random));
            // Half of the addends cancel most of the product.
            let cancelling = rounded(element, -float(element, a) * float(element, b)) ^ random.below(4) as u64;
            [a, b, if index % 2 == 0 { c } else { cancelling }]
        });
        let expected = |operands: [u64; 3]| {
            let [a, b, c] = operands.map(|bits| float(element, bits));
            rounded(
                element,
                if element == F32 { (a as f32).mul_add(b as f32, c as f32).into() } else { a.mul_add(b, c) },
            )
        };
        exam_on(&cases.collect::<Vec<_>>(), "fma", [element; 3], element, |e, [a, b, c]| e.fma(a, b, c), expected);
    }
}

#[test]
fn comparisons_and_selection() {
    use Comparison::*;
    for element in ALL {
        let order = |a: u64, b: u64| match element.is_float() {
            true => float(element, a).partial_cmp(&float(element, b)),
            false => Some(integer(element, a).cmp(&integer(element, b))),
        };
        for (comparison, holds_for) in
            [(Eq, [0].as_slice()), (Ne, &[-1, 1, 2]), (Lt, &[-1]), (Le, &[-1, 0]), (Gt, &[1]), (Ge, &[0, 1])]
        {
            let expected = |[a, b]: [u64; 2]| holds_for.contains(&order(a, b).map_or(2, |order| order as i32)).into();
            exam(&format!("{comparison:?}"), [element; 2], Pred, |e, [a, b]| e.compare(comparison, a, b), expected);
        }
        let build = |e: &mut Emitter, [flag, a, b]: &[Pack; 3]| e.select(flag, a, b);
        exam("select", [Pred, element, element], element, build, |[flag, a, b]| if flag == 1 { a } else { b });

        // Masks of both widths meet, and select a zero.
        let build = |e: &mut Emitter, [long, short, a]: &[Pack; 3]| {
            e.formula([long, short, a], |[long, short, a]| {
                a.unless(!(long.lt(0) ^ long.gt(9)) & short.gt(0) | long.eq(1), 0.0)
            })
        };
        let expected = |[long, short, a]: [u64; 3]| if long <= 9 && short as i32 > 0 || long == 1 { 0 } else { a };
        exam("masks", [S64, S32, element], element, build, expected);
    }
}

#[test]
fn conversions() {
    for (from, to) in ALL.into_iter().flat_map(|from| ALL.map(|to| (from, to))) {
        let expected = |[a]: [u64; 1]| match (from.is_float(), to.is_float()) {
            (true, _) if to == Pred => (float(from, a) != 0.0).into(),
            (false, _) if to == Pred => (a != 0).into(),
            (true, true) => rounded(to, float(from, a)),
            (true, false) => {
                let greatest = i128::from(if to.is_signed() { mask(to) / 2 } else { mask(to) });
                (float(from, a) as i128).clamp(if to.is_signed() { !greatest } else { 0 }, greatest) as u64
            }
            (false, true) if to == F64 => (integer(from, a) as f64).to_bits(),
            (false, true) => {
                // One sticky bit for all that f64 would lose.
                let (value, size) = (integer(from, a), integer(from, a).abs());
                let size = if size >> 53 == 0 { size } else { size & !0x7ff | i128::from(size & 0x7ff != 0) << 11 };
                rounded(to, (value.signum() * size) as f64)
            }
            (false, false) => integer(from, a) as u64,
        };
        exam("convert", [from], to, |e, [a]| e.convert(a, to), expected);
        if from.bytes() == to.bytes() && from != Pred && to.is_integer() {
            let build = |e: &mut Emitter, [a]: &[Pack; 1]| e.formula([a], |[a]| a.bitcast(to).convert(S64));
            exam("bitcast", [from], S64, build, |[a]| integer(to, a) as u64);
        }
    }
}
