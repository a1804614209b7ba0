//! A mutator that changes whole words, in one place or in all, as a program mostly stays valid that way.

const NUMBERS: &str =
    "0 1 2 3 5 8 17 64 129 -1 -3 65536 2147483647 4294967296 9223372036854775807 -9223372036854775808";
const HLO_TYPES: &str = "pred s4 s8 s16 s32 s64 u2 u8 u32 u64 f4e2m1fn f8e5m2 f16 bf16 f32 f64 c64 c128";
const MLIR_TYPES: &str = "i1 i4 i8 i16 i32 i64 ui2 ui8 ui32 ui64 f8E5M2 f16 bf16 f32 f64 complex<f32> complex<f64>";

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    match str::from_utf8(&data[..size]).ok().and_then(|text| mutated(text, seed)) {
        Some(text) if text.len() <= most => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

/// Words and what lies between them. The sizes and the element type of `2x3xf32` are words of their own.
fn pieces(text: &str) -> Vec<&str> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut pieces = Vec::new();
    for run in text.as_bytes().chunk_by(|a, b| is_word(a) == is_word(b)) {
        let mut run = str::from_utf8(run).expect("runs end at ASCII");
        while let Some((size, rest)) = run.split_once('x').filter(|(size, _)| size.parse::<u64>().is_ok()) {
            pieces.extend([size, "x"]);
            run = rest;
        }
        pieces.push(run);
    }
    pieces
}

fn mutated(text: &str, seed: u32) -> Option<String> {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let mut below = |limit: usize| rng.choice(0..limit);
    // A quarter of the turns are libFuzzer's own.
    below(4).filter(|&turn| turn > 0)?;
    let pieces = pieces(text);
    let is_word = |&i: &usize| pieces[i] != "x" && pieces[i].starts_with(|c: char| c.is_ascii_alphanumeric());
    let words: Vec<usize> = (0..pieces.len()).filter(is_word).collect();
    let place = words[below(words.len())?];
    let (old, is_everywhere) = (pieces[place], below(2)? == 0);
    let types = if text.contains("tensor<") { MLIR_TYPES } else { HLO_TYPES };
    let kin: Vec<&str> = match old {
        _ if old.parse::<u64>().is_ok() => NUMBERS.split(' ').collect(),
        _ if types.split(' ').any(|name| name == old) => types.split(' ').collect(),
        _ => words.iter().map(|&i| pieces[i]).collect(),
    };
    let new = kin[below(kin.len())?];
    Some(
        pieces
            .iter()
            .enumerate()
            .map(|(i, &piece)| if i == place || is_everywhere && piece == old { new } else { piece })
            .collect(),
    )
}
