//! Gives offsets to buffers with known lifetimes, so that two that are alive together never overlap.

use std::cmp::Reverse;

use crate::machine::LINE;

/// How many buffers are fitted against each other at once. The cost is quadratic in this, and linear in the program.
const BATCH: usize = 2048;

/// A buffer that is alive from one step to another, both included.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// The offset of each buffer, and the size of the whole. Requests come in the order of their first steps.
///
/// Within a batch the largest goes first, each into the lowest gap among the buffers that it meets.
pub fn allocate(requests: &[Request]) -> (Vec<usize>, usize) {
    let size = |i: usize| requests[i].bytes.next_multiple_of(LINE);
    let (mut offsets, mut total) = (vec![0usize; requests.len()], 0);
    // Sorted by offset.
    let mut placed: Vec<usize> = Vec::new();
    for start in (0..requests.len()).step_by(BATCH) {
        placed.retain(|&i| requests[i].last >= requests[start].first);
        let mut batch: Vec<usize> = (start..requests.len().min(start + BATCH)).filter(|&i| size(i) > 0).collect();
        batch.sort_by_key(|&i| Reverse(size(i)));
        for i in batch {
            let meets = |&&other: &&usize| {
                requests[other].first <= requests[i].last && requests[i].first <= requests[other].last
            };
            let mut offset = 0usize;
            for &other in placed.iter().filter(meets) {
                if offset.saturating_add(size(i)) <= offsets[other] {
                    break;
                }
                offset = offset.max(offsets[other].saturating_add(size(other)));
            }
            offsets[i] = offset;
            total = total.max(offset.saturating_add(size(i)));
            placed.insert(placed.partition_point(|&other| offsets[other] < offset), i);
        }
    }
    (offsets, total)
}
