//! Measures each function against 192-bit arithmetic (for f64) or f64 (for f32), over a seeded sweep of its whole range and
//! its edges, on every route. `HLOLIFT_ULP_SAMPLES` sets a longer sweep, and `--nocapture` shows the table.

use astro_float_num::{BigFloat, Consts, RoundingMode};
use hlolift_frontend::ElementType::{self, F32, F64};
use hlolift_frontend::{BinaryOp, UnaryOp};

use crate::emit::tests::{MACHINES, Random, compile, from_bytes, run, to_bytes};
use crate::emit::{Access, Carried};
use crate::target::Target;

const BITS: usize = 192;
const NEAREST: RoundingMode = RoundingMode::ToEven;
const LANE_COUNTS: [usize; 2] = [1, 20];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Unary(UnaryOp),
    Binary(BinaryOp),
}

/// In f64, within an ULP or two: the reference for f32, and for f64 where the result is 0, infinite or NaN.
fn plain(function: Function, x: f64, y: f64) -> f64 {
    match function {
        Function::Binary(BinaryOp::Power) => libm::pow(x, y),
        Function::Binary(_) => libm::atan2(x, y),
        Function::Unary(op) => match op {
            UnaryOp::Exp => libm::exp(x),
            UnaryOp::Exp2 => libm::exp2(x),
            UnaryOp::Expm1 => libm::expm1(x),
            UnaryOp::Logistic => libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs())),
            UnaryOp::Tanh => libm::tanh(x),
            UnaryOp::Log => libm::log(x),
            UnaryOp::Log2 => libm::log2(x),
            UnaryOp::Log1p => libm::log1p(x),
            UnaryOp::Cbrt => libm::cbrt(x),
            UnaryOp::Sin => libm::sin(x),
            UnaryOp::Cos => libm::cos(x),
            UnaryOp::Tan => libm::tan(x),
            UnaryOp::Erf => libm::erf(x),
            _ => libm::erfc(x),
        },
    }
}

/// In two steps, as the library reads a subnormal f64 as another number.
fn big(x: f64) -> BigFloat {
    if x.is_subnormal() {
        big(x * 2f64.powi(100)).mul(&big(2f64.powi(-100)), BITS, NEAREST)
    } else {
        BigFloat::from_f64(x, BITS)
    }
}

/// The true value, for a result that is finite and not 0. None where f64's own is as good as exact.
fn precise(function: Function, x: f64, y: f64, constants: &mut Consts) -> Option<BigFloat> {
    let add = |a: &BigFloat, b: &BigFloat| a.add(b, BITS, NEAREST);
    let mul = |a: &BigFloat, b: &BigFloat| a.mul(b, BITS, NEAREST);
    let div = |a: &BigFloat, b: &BigFloat| a.div(b, BITS, NEAREST);
    let (a, one, pi) = (big(x), big(1.0), constants.pi(BITS, NEAREST));
    if !x.is_finite() || !y.is_finite() || x == 0.0 {
        return None;
    }
    let op = match function {
        Function::Unary(op) => op,
        Function::Binary(_) if y == 0.0 => return None,
        Function::Binary(BinaryOp::Power) => {
            let size = mul(&a.abs().ln(BITS, NEAREST, constants), &big(y)).exp(BITS, NEAREST, constants);
            return Some(mul(&size, &big(plain(function, x, y).signum())));
        }
        Function::Binary(_) => {
            let turned = if y < 0.0 { mul(&pi, &big(x.signum())) } else { big(0.0) };
            return Some(add(&div(&a, &big(y)).atan(BITS, NEAREST, constants), &turned));
        }
    };
    Some(match op {
        UnaryOp::Expm1 | UnaryOp::Log1p if x.abs() < 1e-30 => return None,
        UnaryOp::Expm1 | UnaryOp::Logistic | UnaryOp::Tanh | UnaryOp::Erf | UnaryOp::Erfc if x.abs() > 800.0 => {
            return None;
        }
        UnaryOp::Exp => a.exp(BITS, NEAREST, constants),
        UnaryOp::Exp2 => mul(&a, &constants.ln_2(BITS, NEAREST)).exp(BITS, NEAREST, constants),
        UnaryOp::Expm1 => add(&a.exp(BITS, NEAREST, constants), &one.neg()),
        UnaryOp::Logistic => div(&one, &add(&one, &a.neg().exp(BITS, NEAREST, constants))),
        UnaryOp::Tanh => a.tanh(BITS, NEAREST, constants),
        UnaryOp::Log => a.ln(BITS, NEAREST, constants),
        UnaryOp::Log2 => div(&a.ln(BITS, NEAREST, constants), &constants.ln_2(BITS, NEAREST)),
        UnaryOp::Log1p => add(&a, &one).ln(BITS, NEAREST, constants),
        UnaryOp::Cbrt => a.cbrt(BITS, NEAREST),
        UnaryOp::Sin => a.sin(BITS, NEAREST, constants),
        UnaryOp::Cos => a.cos(BITS, NEAREST, constants),
        UnaryOp::Tan => a.tan(BITS, NEAREST, constants),
        _ => {
            // Abramowitz and Stegun 7.1.6 (a series for erf) and 7.1.14 (a continued fraction for erfc).
            let (size, square) = (a.abs(), mul(&a, &a));
            let bell = div(&square.neg().exp(BITS, NEAREST, constants), &pi.sqrt(BITS, NEAREST));
            let (erf, erfc) = if x.abs() < 3.0 {
                let sum = (1..70)
                    .rev()
                    .fold(one.clone(), |sum, k| add(&one, &div(&mul(&sum, &square), &big(f64::from(k) + 0.5))));
                let erf = mul(&mul(&bell, &add(&size, &size)), &sum);
                (erf.clone(), add(&one, &erf.neg()))
            } else {
                let erfc = div(
                    &bell,
                    &(1..90).rev().fold(size.clone(), |rest, k| add(&size, &div(&big(f64::from(k) / 2.0), &rest))),
                );
                (add(&one, &erfc.neg()), erfc)
            };
            match (op, x < 0.0) {
                (UnaryOp::Erf, _) => mul(&erf, &big(x.signum())),
                (_, true) => add(&one, &erf),
                (_, false) => erfc,
            }
        }
    })
}

/// A reference: a float, its last place, and how many of those the true value is above it.
fn reference(function: Function, element: ElementType, x: f64, y: f64, constants: &mut Consts) -> (f64, f64, f64) {
    let near = plain(function, x, y);
    let (fraction, least) = if element == F32 { (23, -149) } else { (52, -1074) };
    let place = libm::scalbn(1.0, (libm::ilogb(near).saturating_sub(fraction)).clamp(least, 971));
    let exact =
        (element == F64 && near.is_finite() && near != 0.0).then(|| precise(function, x, y, constants)).flatten();
    let excess =
        exact.map(|exact| exact.sub(&big(near), BITS, NEAREST).div(&big(place), 64, NEAREST)).map_or(0.0, |excess| {
            let size = libm::scalbn(excess.mantissa_digits().unwrap()[0] as f64, excess.exponent().unwrap() - 64);
            if excess.is_negative() { -size } else { size }
        });
    (near, place, excess)
}

fn arguments(function: Function, element: ElementType, count: usize) -> Vec<(f64, f64)> {
    let mut random = Random(11);
    let (greatest, least) =
        if element == F32 { (f32::MAX.into(), f32::from_bits(1).into()) } else { (f64::MAX, f64::from_bits(1)) };
    let reach = libm::log(greatest) * 1.2;
    // The f32 and the f64 that lie closest to a multiple of pi / 2.
    let closest = if element == F32 { 16367173.0 * 2f64.powi(72) } else { 6381956970095103.0 * 2f64.powi(797) };
    let edges = [0.0, least, 0.5, 1.0, 2.0, 3.0, 2f64.powi(24), closest, greatest, f64::INFINITY, f64::NAN]
        .map(|x| [x, -x])
        .concat();
    let mut cases: Vec<_> = edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y))).collect();
    if matches!(function, Function::Unary(_)) {
        cases = edges.iter().map(|&x| (x, 1.0)).collect();
    }
    let draw = |random: &mut Random| match random.below(8) {
        0 if element == F32 => f32::from_bits(random.bits() as u32).into(),
        0 => f64::from_bits(random.bits()),
        1 => random.between(-1.0, 1.0) * libm::exp2(random.between(-30.0, 32.0)),
        2 => random.between(-reach, reach) * if function == Function::Unary(UnaryOp::Exp2) { 1.45 } else { 1.0 },
        3 => random.between(-1.0, 1.0) * reach.sqrt(),
        4 => libm::exp2(random.between(0.0, 31.0)).floor() * std::f64::consts::FRAC_PI_2,
        5 => 1.0 + random.between(-1.0, 1.0) * libm::exp2(random.between(-20.0, 0.0)),
        _ => random.between(-2.5, 2.5),
    };
    while cases.len() < count {
        let (x, y) = (draw(&mut random), draw(&mut random));
        // Most powers would overflow or vanish, so aim at the range.
        let aimed = function == Function::Binary(BinaryOp::Power) && random.below(4) > 0;
        cases.push(if aimed { (x.abs(), random.between(-reach, reach) / libm::log(x.abs())) } else { (x, y) });
    }
    let narrow = |x: f64| if element == F32 { f64::from(x as f32) } else { x };
    cases.into_iter().map(|(x, y)| (narrow(x), narrow(y))).collect()
}

/// The results at each lane count, one after the other.
fn evaluate(machine: &Target, function: Function, element: ElementType, cases: &[(f64, f64)]) -> Option<Vec<f64>> {
    let (size, count) = (element.bytes(), cases.len());
    let code = compile(machine, |e, output, inputs| {
        for (section, lanes) in LANE_COUNTS.into_iter().enumerate() {
            let (start, end, lanes) =
                (e.word(0), e.word(count as i64), if e.has_vectors() { lanes } else { lanes.min(2) });
            let (counted, index, _) = e.begin_loop(start, end, lanes as i64, &Carried::default());
            let [x, y, result] = [inputs[0], inputs[1], output].map(|base| e.element_address(base, index, size as i64));
            let [x, y] = [x, y].map(|address| e.load(element, lanes, address, Access::ReadOnly));
            let value = match function {
                Function::Unary(op) => e.unary(op, &x),
                Function::Binary(op) => e.binary(op, &x, &y),
            };
            e.store(&value, result.plus((section * count * size) as i64));
            e.end_loop(counted, &Carried::default());
        }
    });
    let encode = |x: f64| if element == F32 { (x as f32).to_bits().into() } else { x.to_bits() };
    let (xs, ys): (Vec<u64>, Vec<u64>) = cases.iter().map(|&(x, y)| (encode(x), encode(y))).unzip();
    let output =
        run(machine, code, &[&to_bytes(element, &xs), &to_bytes(element, &ys)], LANE_COUNTS.len() * count * size)?;
    let decode = |bits: u64| if element == F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    Some(from_bytes(element, &output).into_iter().map(decode).collect())
}

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

fn measure(element: ElementType, samples: usize) {
    use UnaryOp::*;
    let unary =
        [Exp, Exp2, Expm1, Logistic, Tanh, Log, Log2, Log1p, Cbrt, Sin, Cos, Tan, Erf, Erfc].map(Function::Unary);
    let (mut constants, mut faults) = (Consts::new().unwrap(), Vec::new());
    for function in unary.into_iter().chain([BinaryOp::Power, BinaryOp::Atan2].map(Function::Binary)) {
        let cases = arguments(function, element, samples.next_multiple_of(LANE_COUNTS[1]));
        let references: Vec<_> =
            cases.iter().map(|&(x, y)| reference(function, element, x, y, &mut constants)).collect();
        for has_fma in [true, false] {
            let machines = MACHINES.iter().filter(|machine| machine.has_fma() == has_fma);
            let runs: Vec<_> =
                machines.filter_map(|machine| Some((machine, evaluate(machine, function, element, &cases)?))).collect();
            let Some((_, first)) = runs.first() else { continue };
            for (machine, results) in &runs {
                let differing =
                    results.iter().enumerate().find(|&(index, &result)| !same(result, first[index % cases.len()]));
                assert_eq!(
                    differing.map(|(index, _)| cases[index % cases.len()]),
                    None,
                    "{function:?} differs on {machine:?}"
                );
            }
            let errors = references.iter().zip(first).map(|(&(near, place, excess), &got)| match got {
                _ if same(got, if element == F32 { (near as f32).into() } else { near })
                    && !(got.is_finite() && got != 0.0) =>
                {
                    0.0
                }
                _ if got.is_nan() || near.is_nan() || got.is_sign_negative() != near.is_sign_negative() => {
                    f64::INFINITY
                }
                _ if function == Function::Unary(Tanh) && got.abs() > 1.0 => f64::INFINITY,
                _ => ((got - near) / place - excess).abs(),
            });
            let (index, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            let line = format!(
                "{function:?} {element:?} fma={has_fma}: {worst:.2} ULP at {:?}, giving {:e}",
                cases[index], first[index]
            );
            println!("{line}");
            let bound = if matches!(function, Function::Binary(_) | Function::Unary(Tan)) { 3.0 } else { 2.0 };
            faults.extend((worst.is_nan() || worst > bound).then_some(line));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn samples(default: usize) -> usize {
    std::env::var("HLOLIFT_ULP_SAMPLES").map_or(default, |text| text.parse().unwrap())
}

#[test]
fn f32_functions_keep_their_bounds() {
    measure(F32, samples(100_000));
}

#[test]
fn f64_functions_keep_their_bounds() {
    measure(F64, samples(1500));
}

#[test]
fn exact_powers_and_roots_are_exact() {
    let powers =
        (2..20u64).flat_map(|base| (0..6).map(move |power| (base as f64, f64::from(power), base.pow(power) as f64)));
    let powers: Vec<_> = powers.chain((1..=12).map(|root| (f64::from(root * root), 0.5, f64::from(root)))).collect();
    let roots = (1..=120).map(|root| (f64::from(root * root * root), 0.0, f64::from(root))).collect();
    let logs = (-60..60).map(|power| (2f64.powi(power), 0.0, f64::from(power))).collect();
    let ones = vec![(0.0, 0.0, 1.0); 20];
    let unary = [(UnaryOp::Cbrt, roots), (UnaryOp::Log2, logs), (UnaryOp::Erfc, ones)]
        .map(|(op, cases)| (Function::Unary(op), cases));
    for (function, cases) in unary.into_iter().chain([(Function::Binary(BinaryOp::Power), powers)]) {
        let (arguments, expected): (Vec<_>, Vec<_>) = cases.into_iter().map(|(x, y, result)| ((x, y), result)).unzip();
        for (machine, element) in MACHINES.iter().flat_map(|machine| [(machine, F32), (machine, F64)]) {
            if let Some(results) = evaluate(machine, function, element, &arguments) {
                assert_eq!(results, expected.repeat(LANE_COUNTS.len()), "{function:?} of {element:?} on {machine:?}");
            }
        }
    }
}
