//! Factors a length: into the radices of stages, and into the sides of a matrix.

use rustc_hash::FxHashMap;

use crate::machine::{Core, LINE};

/// Past this, a product with a matrix costs more than Bluestein's convolution.
const LARGEST_RADIX: usize = 48;

/// Whether a stage of this radix is a formula. Any other is a product with a matrix.
pub fn is_formula(radix: usize) -> bool {
    radix <= 16
}

/// Mostly that of a pass over memory. A formula's grows slowly, once its values outnumber the registers.
fn stage_cost(radix: usize) -> usize {
    if is_formula(radix) { 8 + radix * radix / 48 } else { 16 + radix }
}

fn cost(radices: &[usize]) -> usize {
    radices.iter().map(|&radix| stage_cost(radix)).sum()
}

/// The cheapest radices of each divisor that has no prime factor too large, the largest first.
fn radices_of_divisors(length: usize) -> FxHashMap<usize, Vec<usize>> {
    let mut divisors: Vec<_> =
        (1..=length.isqrt()).filter(|d| length.is_multiple_of(*d)).flat_map(|d| [d, length / d]).collect();
    divisors.sort_unstable();
    let mut best = FxHashMap::from_iter([(1, Vec::new())]);
    for n in divisors {
        let extended = |radix: usize| Some([&best.get(&(n / radix))?[..], &[radix]].concat());
        let candidates = (2..=LARGEST_RADIX.min(n)).filter(|&radix| n.is_multiple_of(radix)).filter_map(extended);
        if let Some(mut radices) = candidates.min_by_key(|radices| cost(radices)) {
            radices.sort_unstable_by(|a, b| b.cmp(a));
            best.insert(n, radices);
        }
    }
    best
}

/// The cheapest radices, unless the length has too large a prime factor. The first stage needs no twiddles, so it
/// takes the largest.
pub fn radices(length: usize) -> Option<Vec<usize>> {
    if length == 1 { Some(vec![1]) } else { radices_of_divisors(length).remove(&length) }
}

/// How much longer this many columns take than if they filled their vectors.
pub fn waste(columns: usize, lanes: usize) -> f64 {
    (columns.next_multiple_of(lanes) + if columns.is_multiple_of(lanes) { 0 } else { lanes / 2 }) as f64
        / columns as f64
}

/// A length as a matrix.
pub struct Split {
    /// The length that is transformed first.
    pub first: usize,
    /// Its cost, over that of the best stages on full vectors.
    pub waste: f64,
}

/// The cheapest matrix, and the squarest of those, unless one stage does all.
pub fn split(length: usize, lanes: usize, core: &Core) -> Option<Split> {
    let best = radices_of_divisors(length);
    let least = cost(best.get(&length).filter(|radices| radices.len() > 1)?) as f64;
    let half = |side: usize| {
        // A group of columns takes about a line for each element of a side.
        let misses = ((side * LINE) as f64 / core.l1 as f64).max(1.0).sqrt();
        cost(&best[&side]) as f64 * waste(length / side, lanes) * misses
    };
    let sides = best.keys().copied().filter(|&side| 1 < side && side < length);
    let splits = sides.map(|first| Split { first, waste: (half(first) + half(length / first)) / least });
    let shape = |split: &Split| (split.first.max(length / split.first), split.first);
    splits.min_by(|a, b| a.waste.total_cmp(&b.waste).then(shape(a).cmp(&shape(b))))
}
