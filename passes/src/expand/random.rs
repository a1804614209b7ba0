//! `rng-expander` writes `rng-bit-generator` as integer arithmetic, with the same bits as XLA.
//!
//! `rng-bit-generator(state)` becomes rounds of additions, rotations and xors on `counter + iota`.
//!
//! The generators are ThreeFry-2x32-20 and Philox-4x32-10, from Salmon et al., "Parallel random numbers: as easy as
//! 1, 2, 3". The state's first word is the key and the rest is the counter. Which counter makes which element follows
//! XLA's `prng.cc`.

use hlolift_frontend::ElementType::{U32, U64};
use hlolift_frontend::{BinaryOp, Body, ElementType, Extended, Op, RngAlgorithm, Term, Terms};

use crate::rewrite::rewrite;

pub fn expand_random_bits(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| {
        let Op::Extended(Extended::RngBitGenerator { algorithm, ty }) = &instruction.op else { return None };
        let state: Terms =
            (0..operands[0].count()).map(|i| operands[0].slice_along(0, i..i + 1, 1).reshape(&[])).collect();
        let generate = if *algorithm == RngAlgorithm::ThreeFry { three_fry_array } else { philox_array };
        let (next, words) = generate(&state, &ty.shape, ty.element.bits() == 64);
        let next: Terms = next.iter().take(state.len()).map(|word| word.reshape(&[1])).collect();
        let bits = words.convert(ElementType::integer(false, ty.element.bits())).bitcast(ty.element);
        Some([builder.concatenate(&next, 0), bits][..].into())
    })
}

fn halves(word: Term<'_>) -> [Term<'_>; 2] {
    [word.convert(U32), (word >> 32).convert(U32)]
}

fn joined<'b>(low: Term<'b>, high: Term<'b>) -> Term<'b> {
    low.convert(U64) | high.convert(U64) << 32
}

/// Takes from each of the flat arrays in turn, `run` elements at a time.
fn interleaved<'b>(arrays: &[Term<'b>], run: usize) -> Term<'b> {
    let runs: Terms = arrays.iter().map(|array| array.reshape(&[array.count() / run.max(1), 1, run])).collect();
    arrays[0].builder.concatenate(&runs, 1)
}

fn three_fry<'b>(key: Term<'b>, counter: Term<'b>) -> [Term<'b>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([k0, k1], [x, y]) = (halves(key), halves(counter));
    let keys = [k0, k1, k0 ^ k1 ^ 0x1BD1_1BDA];
    let (mut x, mut y) = (x + k0, y + k1);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = x + y;
            y = (y << rotation | y >> (32 - rotation)) ^ x;
        }
        (x, y) = (x + keys[group % 3], y + (keys[(group + 1) % 3] + group as i64));
    }
    [x, y]
}

/// The next state, and an array of u32 or, if `is_wide`, of u64.
fn three_fry_array<'b>(state: &[Term<'b>], shape: &[usize], is_wide: bool) -> (Vec<Term<'b>>, Term<'b>) {
    let blocks = |count: usize| {
        (
            vec![state[0], state[1] + count as i64],
            three_fry(state[0], state[0].builder.iota(U64, &[count], 0) + state[1]),
        )
    };
    if is_wide || shape.is_empty() {
        let (next, [low, high]) = blocks(shape.iter().product());
        return (next, if is_wide { joined(low, high) } else { low }.reshape(shape));
    }
    // A block's two words are neighbours along the first even dimension, or else along the first of the longest.
    let longest = || shape.iter().position(|size| Some(size) == shape.iter().max());
    let split = shape.iter().position(|size| size % 2 == 0).or_else(longest).unwrap_or(0);
    let mut even = shape.to_vec();
    even[split] = shape[split].next_multiple_of(2);
    let (next, words) = blocks(even.iter().product::<usize>() / 2);
    (
        next,
        interleaved(&words, shape[split + 1..].iter().product()).reshape(&even).slice_along(split, 0..shape[split], 1),
    )
}

fn philox<'b>(key: Term<'b>, mut x: [Term<'b>; 4]) -> [Term<'b>; 4] {
    let [mut k0, mut k1] = halves(key);
    for _ in 0..10 {
        let product = |word: Term<'b>, factor: i64| (word.binary(BinaryOp::MultiplyHigh, factor), word * factor);
        let ((high0, low0), (high1, low1)) = (product(x[0], 0xD251_1F53), product(x[2], 0xCD9E_8D57));
        x = [high1 ^ x[1] ^ k0, low1, high0 ^ x[3] ^ k1, low0];
        (k0, k1) = (k0 + 0x9E37_79B9, k1 + 0xBB67_AE85);
    }
    x
}

/// In a state of two words, the key is also the counter's high word.
fn philox_array<'b>(state: &[Term<'b>], shape: &[usize], is_wide: bool) -> (Vec<Term<'b>>, Term<'b>) {
    let count: usize = shape.iter().product();
    let per_block = if is_wide { 2 } else { 4 };
    let blocks = count.div_ceil(per_block);
    let advanced = |steps: Term<'b>| {
        let low = steps + state[1];
        [low, low.lt(state[1]).convert(U64) + *state.get(2).unwrap_or(&state[0])]
    };
    let [[c0, c1], [c2, c3]] = advanced(state[0].builder.iota(U64, &[blocks], 0)).map(halves);
    let x = philox(state[0], [c0, c1, c2, c3]);
    let words = if is_wide { interleaved(&[joined(x[0], x[1]), joined(x[2], x[3])], 1) } else { interleaved(&x, 1) };
    let [low, high] = advanced(state[1].like(blocks as i64));
    (vec![state[0], low, high], words.reshape(&[blocks * per_block]).slice_along(0, 0..count, 1).reshape(shape))
}
