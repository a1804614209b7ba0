//! Fourier transforms against their definition, at a shape for each way in which they are laid out.

use std::f64::consts::TAU;

use hlolift::Array;

use crate::{assert_close, assert_gives, doubles, run};

/// Each float type with its complex one and its precision.
const TYPES: [(&str, &str, f64); 2] = [("f32", "c64", f32::EPSILON as f64), ("f64", "c128", f64::EPSILON)];

fn list(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// One output of a forward transform, summed pairwise.
fn bin(signal: &[[f64; 2]], lengths: &[usize], frequency: &[usize]) -> [f64; 2] {
    fn sum(terms: &[f64]) -> f64 {
        if let [term] = terms { *term } else { sum(&terms[..terms.len() / 2]) + sum(&terms[terms.len() / 2..]) }
    }
    let term = |(mut position, [re, im]): (usize, &[f64; 2])| {
        let mut turn = 0;
        for (&length, k) in lengths.iter().zip(frequency).rev() {
            turn += position % length * k % length * (signal.len() / length);
            position /= length;
        }
        let (sin, cos) = (-TAU * (turn % signal.len()) as f64 / signal.len() as f64).sin_cos();
        (re * cos - im * sin, re * sin + im * cos)
    };
    let (re, im): (Vec<_>, Vec<_>) = signal.iter().enumerate().map(term).unzip();
    [sum(&re), sum(&im)]
}

/// Checks all four kinds: some outputs of the forward ones, and that the inverse ones lead back. The first of several
/// entries has a NaN, which must stay there.
fn check(batch: usize, lengths: &[usize], (float, complex, epsilon): (&str, &str, f64)) {
    let mut random = fastrand::Rng::with_seed(batch as u64);
    let (shape, count) = ([&[batch], lengths].concat(), lengths.iter().product::<usize>());
    let mut halved = lengths.to_vec();
    halved[lengths.len() - 1] = lengths[lengths.len() - 1] / 2 + 1;
    let (whole, half, n) = (list(&shape), format!("{batch},{}", list(&halved)), list(lengths));
    let text = format!(
        "a = f64[{whole}] parameter(0)  b = f64[{whole}] parameter(1)
         x = {float}[{whole}] convert(a)  y = {float}[{whole}] convert(b)  z = {complex}[{whole}] complex(x, y)
         r = {complex}[{half}] fft(x), fft_type=RFFT, fft_length={{{n}}}
         c = {complex}[{whole}] fft(z), fft_type=FFT, fft_length={{{n}}}
         ir = {float}[{whole}] fft(r), fft_type=IRFFT, fft_length={{{n}}}
         ic = {complex}[{whole}] fft(c), fft_type=IFFT, fft_length={{{n}}}
         wr = c128[{half}] convert(r)  wc = c128[{whole}] convert(c)
         wir = f64[{whole}] convert(ir)  wic = c128[{whole}] convert(ic)
         ROOT t = (c128[{half}], c128[{whole}], f64[{whole}], c128[{whole}]) tuple(wr, wc, wir, wic)"
    );
    let mut signal: Vec<[f64; 2]> =
        (0..batch * count).map(|_| [(); 2].map(|()| f64::from(random.f32() - 0.5))).collect();
    let first = usize::from(batch > 1);
    signal[..first].fill([f64::NAN; 2]);
    let parts = [0, 1].map(|part| signal.iter().map(|z| z[part]).collect::<Vec<_>>());
    let results = run(&text, &parts.each_ref().map(|part| Array::new(&shape, part).unwrap()));
    let results: Vec<Vec<f64>> = results.iter().map(doubles).collect();

    let tolerance = epsilon * f64::from(4 + count.ilog2());
    assert_close(&results[2][first * count..], &parts[0][first * count..], 0.0, tolerance);
    assert_close(&results[3][2 * first * count..], signal[first * count..].as_flattened(), 0.0, tolerance);
    for (result, sizes, imaginary) in [(&results[0], &halved[..], 0.0), (&results[1], lengths, 1.0)] {
        for sample in 0..16 {
            let entry = random.usize(first..batch);
            let frequency: Vec<_> =
                sizes.iter().map(|&size| [0, size - 1, random.usize(..size)][sample.min(2)]).collect();
            let input: Vec<_> = signal[entry * count..][..count].iter().map(|z| [z[0], z[1] * imaginary]).collect();
            let position = sizes.iter().zip(&frequency).fold(entry, |position, (size, k)| position * size + k);
            let wanted = bin(&input, lengths, &frequency);
            assert_close(&result[2 * position..][..2], &wanted, 0.0, tolerance * (count as f64).sqrt());
        }
    }
}

fn check_all(cases: &[(usize, &[usize])]) {
    for &(batch, lengths) in cases {
        for types in TYPES {
            println!("{batch} of {lengths:?} in {}", types.0);
            check(batch, lengths, types);
        }
    }
}

#[test]
fn short_transforms_match_the_definition() {
    check_all(&[(1, &[1]), (2, &[2]), (3, &[7]), (1, &[18]), (5, &[60]), (37, &[34]), (37, &[45]), (9, &[13 * 11])]);
}

#[test]
fn long_transforms_match_the_definition() {
    check_all(&[(17, &[512]), (1, &[1000]), (1, &[3 * 441]), (3, &[8192]), (2, &[32768])]);
}

#[test]
fn transforms_with_large_prime_factors_match_the_definition() {
    check_all(&[(16, &[67]), (2, &[251]), (1, &[2 * 263]), (2, &[37 * 19])]);
}

#[test]
fn transforms_of_several_dimensions_match_the_definition() {
    check_all(&[(2, &[128, 70]), (1, &[2048, 3]), (2, &[5, 6, 4]), (1, &[256, 256]), (1, &[1024, 38])]);
}

#[test]
fn the_transform_of_a_padded_constant_has_its_values() {
    let text = "w = f32[2] constant({3, 1})  zero = f32[] constant(0)  x = f32[4] pad(w, zero), padding=0_2
        z = c64[4] convert(x)  r = c64[3] fft(x), fft_type=RFFT, fft_length={4}
        c = c64[4] fft(z), fft_type=FFT, fft_length={4}  ROOT t = (c64[3], c64[4]) tuple(r, c)";
    let results = run(text, &[]);
    let floats = |array: &Array| array.bytes().as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect::<Vec<_>>();
    assert_eq!(floats(&results[0]), [4.0, 0.0, 3.0, -1.0, 2.0, 0.0]);
    assert_eq!(floats(&results[1]), [4.0, 0.0, 3.0, -1.0, 2.0, 0.0, 3.0, 1.0]);
}

#[test]
fn an_inverse_real_transform_ignores_imaginary_parts_that_must_be_zero() {
    let inverse = |n: usize| {
        let half = n / 2 + 1;
        format!("x = c64[{half}] parameter(0)  ROOT y = f32[{n}] fft(x), fft_type=IRFFT, fft_length={{{n}}}")
    };
    assert_gives(&inverse(1), &["1xc64=(3,nan)"], &["1xf32=3"]);
    assert_gives(&inverse(2), &["2xc64=(3,nan),(1,inf)"], &["2xf32=2,1"]);
    let spectrum = format!("17xc64=(96,nan),{}(32,inf)", "(0,0),".repeat(15));
    assert_gives(&inverse(32), &[&spectrum], &[&format!("32xf32={}", ["4,2"; 16].join(","))]);
}
