//! Loads, stores and shuffles move the right elements, and touch no others.

use hlolift_frontend::ElementType::{self, *};

use super::{Random, compile, from_bytes, routes, run, to_bytes};
use crate::emit::{Access, Address, Emitter, Pack};

const ELEMENTS: [ElementType; 6] = [Pred, S8, U16, S32, F32, F64];

/// Checks an output against the input's elements at these indices. Where there is none, the output stays untouched.
fn exam(
    what: &str,
    element: ElementType,
    count: usize,
    indices: &[Option<usize>],
    build: impl Fn(&mut Emitter, Address, Address),
) {
    let mut random = Random(count as u64);
    let values: Vec<u64> =
        (0..count).map(|_| if element == Pred { random.bits() & 1 } else { random.bits() }).collect();
    let expected: Vec<u64> =
        indices.iter().map(|index| index.map_or(0xaaaa_aaaa_aaaa_aaaa, |index| values[index])).collect();
    let expected = to_bytes(element, &expected);
    for (machine, is_dense) in routes(&[element]) {
        let code = compile(machine, |e, output, [input, ..]| {
            if is_dense {
                e.hold_densely();
            }
            build(e, input.into(), output.into());
        });
        if let Some(output) = run(machine, code, &[&to_bytes(element, &values)], expected.len()) {
            assert_eq!(
                from_bytes(element, &output),
                from_bytes(element, &expected),
                "{what} of {element:?} on {machine:?} (dense: {is_dense})"
            );
        }
    }
}

fn exam_load(
    what: &str,
    element: ElementType,
    count: usize,
    indices: &[usize],
    load: impl Fn(&mut Emitter, Address) -> Pack,
) {
    exam(what, element, count, &indices.iter().copied().map(Some).collect::<Vec<_>>(), |e, input, output| {
        let pack = load(e, input);
        e.store(&pack, output);
    });
}

#[test]
fn every_lane_count_ends_at_a_guard_page() {
    for (element, lanes) in ELEMENTS.into_iter().flat_map(|element| (1..=33).map(move |lanes| (element, lanes))) {
        exam_load("a load", element, lanes, &(0..lanes).collect::<Vec<_>>(), |e, input| {
            e.load(element, lanes, input, Access::Ordered)
        });
    }
}

#[test]
fn strides() {
    for element in ELEMENTS {
        for (lanes, stride) in
            [2, 5, 16, 19, 37].into_iter().flat_map(|lanes| [-3, -1, 0, 2, 4, 11i64].map(|stride| (lanes, stride)))
        {
            let span = (lanes - 1) * stride.unsigned_abs() as usize + 1;
            let first = if stride < 0 { span - 1 } else { 0 };
            let indices: Vec<usize> = (0..lanes as i64).map(|lane| (first as i64 + lane * stride) as usize).collect();
            let start = (first * element.bytes()) as i64;
            let load = |e: &mut Emitter, input: Address| {
                e.load_strided(element, lanes, input.plus(start), stride, Access::ReadOnly)
            };
            exam_load(&format!("{lanes} loads by {stride}"), element, span, &indices, load);

            let sources: Vec<_> = (0..span).map(|place| indices.iter().rposition(|&index| index == place)).collect();
            exam(&format!("{lanes} stores by {stride}"), element, lanes, &sources, |e, input, output| {
                let pack = e.load(element, lanes, input, Access::ReadOnly);
                e.store_strided(&pack, output.plus(start), stride);
            });
        }
    }
}

#[test]
fn gathers() {
    let mut random = Random(1);
    for (element, lanes) in ELEMENTS.into_iter().flat_map(|element| [1, 3, 8, 21].map(|lanes| (element, lanes))) {
        for offset_type in [S32, S64] {
            let indices: Vec<usize> = (0..lanes).map(|_| random.below(50)).collect();
            exam_load("a gather", element, 50, &indices, |e, input| {
                // Through memory, so that the offsets are not known when compiling. Some are negative.
                let offsets = e.constants(
                    offset_type,
                    &indices.iter().map(|&index| (index as i64 - 9) as u64).collect::<Vec<_>>(),
                );
                let slot = e.stack_slot(8 * lanes).into();
                e.store(&offsets, slot);
                let offsets = e.load(offset_type, lanes, slot, Access::Ordered);
                e.gather(element, input.plus(9 * element.bytes() as i64), &offsets, Access::ReadOnly)
            });
        }
    }
}

#[test]
fn permutations() {
    let mut random = Random(2);
    for element in [U8, S16, F32, S64] {
        let mut patterns: Vec<Vec<usize>> = Vec::new();
        for count in [1, 2, 4, 8, 16, 32] {
            patterns.extend((0..=32 - count).step_by(count.min(3)).map(|start| (start..start + count).collect()));
            // Runs of each length from anywhere in two or more registers, which is what single instructions do.
            for (run, reach) in [1, 2, 4, 8].into_iter().flat_map(|run| [8, 16, 32, 64].map(|reach| (run, reach))) {
                let starts: Vec<usize> = (0..count).map(|_| random.below(reach / run) * run).collect();
                patterns.push((0..count).map(|lane| starts[lane / run] + lane % run).collect());
                patterns.push((0..count).map(|lane| (lane ^ run) + random.below(2) * reach / 2).collect());
            }
        }
        exam(
            "permutations",
            element,
            64,
            &patterns.concat().into_iter().map(Some).collect::<Vec<_>>(),
            |e, input, mut output| {
                for pattern in &patterns {
                    let pack = e.load(element, 64, input, Access::Ordered);
                    let permuted = e.permute(&pack, pattern);
                    e.store(&permuted, output);
                    output = output.plus((pattern.len() * element.bytes()) as i64);
                }
            },
        );
    }
}

#[test]
fn lanes_go_through_words_and_join_again() {
    for element in ELEMENTS {
        exam_load("lanes", element, 19, &(0..19).rev().chain(2..13).collect::<Vec<_>>(), |e, input| {
            let pack = e.load(element, 19, input, Access::ReadOnly);
            let lanes = (0..19).rev().map(|lane| {
                let word = e.lane_word(&pack, lane);
                e.from_word(element, word)
            });
            let lanes: Vec<Pack> = lanes.collect();
            let pieces = [e.from_lanes(&lanes), e.slice(&pack, 2, 11)];
            e.concat(&pieces)
        });
    }
}

#[test]
fn transposes() {
    for element in [U8, S16, F32, F64] {
        for (rows, columns) in [(2, 9), (3, 3), (4, 4), (8, 8), (16, 16), (19, 5), (5, 1), (11, 18), (32, 33)] {
            let indices: Vec<_> =
                (0..rows * columns).map(|place| Some(place % rows * columns + place / rows)).collect();
            exam(&format!("{rows} by {columns}"), element, rows * columns, &indices, |e, input, output| {
                let row = |row: usize| {
                    e.load(element, columns, input.plus((row * columns * element.bytes()) as i64), Access::ReadOnly)
                };
                let matrix: Vec<Pack> = (0..rows).map(row).collect();
                for (index, column) in e.transpose(&matrix).iter().enumerate() {
                    e.store(column, output.plus((index * rows * element.bytes()) as i64));
                }
            });
        }
    }
}
