//! Emits a nest: its loops, their pieces, and each task's share of them.

use std::ops::Range;

use hlolift_frontend::{BinaryOp, Comparison};

use super::elements::{Elements, Jam};
use crate::emit::{Access, Address, Carried, Emitter, Likelihood, Pack, Word};
use crate::index::{Atom, Expr};
use crate::schedule::{Loop, LoopKind, Nest, Piece, Split};

/// One point of a nest, or a vector of them.
#[derive(Clone, Copy)]
pub struct Point {
    /// Row-major.
    pub position: Expr,
    pub lanes: usize,
    /// Counts the unrolled copies within one trip of the innermost loop.
    pub copy: usize,
    /// Whether no further copy follows for the same step of the vector loop.
    pub ends_vector: bool,
}

/// What is done at a point, a trip or a range of trips, to the packs that the loops carry along.
pub type Visit<'v, 'a, At> = dyn FnMut(&mut Elements<'a>, At, &mut Vec<Pack>) + 'v;

/// The positions of one loop that a call of the kernel covers: those steps that start in `first..end`.
#[derive(Clone, Copy)]
struct Share {
    level: usize,
    first: Word,
    end: Word,
}

/// The tasks that this call runs: those that it is given, or all.
pub fn task_range(e: &mut Emitter, is_shared: bool, count: usize) -> Range<Word> {
    if is_shared { e.parameter(1)..e.parameter(2) } else { e.word(0)..e.word(count as i64) }
}

/// With a split, only the tasks that the kernel's parameters name.
pub fn walk<'a>(
    x: &mut Elements<'a>,
    nest: &Nest,
    split: Option<Split>,
    carried: &mut Vec<Pack>,
    visit: &mut Visit<'_, 'a, Point>,
) {
    let share = split.map(|Split { level, chunk }| {
        let [first, end] = [1, 2].map(|i| x.e.mul_constant(x.e.parameter(i), chunk as i64));
        Share { level, first, end }
    });
    let origin = Point { position: x.algebra.constant(0), lanes: 1, copy: 0, ends_vector: true };
    walk_from(x, &nest.loops, share, origin, carried, visit);
}

fn walk_from<'a>(
    x: &mut Elements<'a>,
    loops: &[Loop],
    share: Option<Share>,
    point: Point,
    carried: &mut Vec<Pack>,
    visit: &mut Visit<'_, 'a, Point>,
) {
    let Some((this, inner)) = loops.split_first() else { return visit(x, point, carried) };
    let inner_share = share.and_then(|share| Some(Share { level: share.level.checked_sub(1)?, ..share }));
    for &piece in &this.pieces {
        trips(x, piece, share.filter(|share| share.level == 0), carried, &mut |x, start, carried| {
            let moved = |x: &mut Elements, offset: Expr| {
                let stride = this.stride as i64;
                Point {
                    position: x.algebra.linear(0, [(point.position, 1), (start, stride), (offset, stride)]),
                    ..point
                }
            };
            match this.kind {
                LoopKind::Vector => {
                    let lane = x.algebra.lane(piece.step);
                    let point = Point { lanes: piece.step, ends_vector: true, ..moved(x, lane) };
                    walk_from(x, inner, inner_share, point, carried, visit);
                }
                // The copies are inside all further loops.
                LoopKind::Jam if piece.step > 1 => {
                    let copy = x.algebra.variable(piece.step);
                    let point = moved(x, copy);
                    walk_from(x, inner, inner_share, point, carried, &mut |x, point, carried| {
                        jammed(x, copy, true, |x, _| visit(x, point, carried));
                    });
                }
                LoopKind::Streams if piece.step > 1 => {
                    let passed = x.algebra.shifted(start, -(piece.start as i64));
                    let (trip, copy) = (x.algebra.divide(passed, piece.step as i64).0, x.algebra.variable(piece.step));
                    let offset =
                        x.algebra.linear(piece.start as i64, [(start, -1), (trip, 1), (copy, piece.trips as i64)]);
                    let point = moved(x, offset);
                    jammed(x, copy, false, |x, _| walk_from(x, inner, inner_share, point, carried, visit));
                }
                LoopKind::Unroll | LoopKind::Jam | LoopKind::Streams => {
                    for copy in 0..piece.step {
                        let offset = x.algebra.constant(copy as i64);
                        let ends_vector = point.lanes == 1 || copy + 1 == piece.step;
                        let point = Point { copy: point.copy * piece.step + copy, ends_vector, ..moved(x, offset) };
                        walk_from(x, inner, inner_share, point, carried, visit);
                    }
                }
            }
        });
    }
}

/// Runs `body` for each value of a variable, as copies that share work.
pub fn jammed<'a>(x: &mut Elements<'a>, variable: Expr, transposes: bool, body: impl FnMut(&mut Elements<'a>, usize)) {
    let counter = x.algebra.as_atom(variable).expect("there are several copies");
    let outer = x.jam.replace(Jam { counter, transposes, shared: Default::default() });
    for_each_copy(x, counter, body);
    x.jam = outer;
}

/// Runs `body` for each value of a variable, which is then a known word. It is left at 0.
pub fn for_each_copy<'a>(x: &mut Elements<'a>, counter: Atom, mut body: impl FnMut(&mut Elements<'a>, usize)) {
    for copy in 0..=x.algebra.max(counter) {
        let word = x.e.word(copy);
        x.words.insert(counter, word);
        x.scoped(|x| body(x, copy as usize));
    }
    let zero = x.e.word(0);
    x.words.insert(counter, zero);
}

/// Runs `body` with the first position of each trip of a loop, and the positions that it covers.
pub fn for_trips<'a>(
    x: &mut Elements<'a>,
    each: &Loop,
    carried: &mut Vec<Pack>,
    body: &mut Visit<'_, 'a, (Expr, usize)>,
) {
    for &piece in &each.pieces {
        trips(x, piece, None, carried, &mut |x, start, carried| body(x, (start, piece.step), carried));
    }
}

/// Runs `body` with the first position of each step of a piece.
fn trips<'a>(
    x: &mut Elements<'a>,
    piece: Piece,
    share: Option<Share>,
    carried: &mut Vec<Pack>,
    body: &mut Visit<'_, 'a, Expr>,
) {
    let Piece { start, step, trips, .. } = piece;
    let (mut first, mut end, mut guard) = (x.e.word(0), x.e.word(trips as i64), None);
    if let Some(share) = share {
        let [from, to] = [share.first, share.end].map(|bound| {
            let distance = x.e.add_constant(bound, step as i64 - 1 - start as i64);
            let distance = x.e.max(distance, first);
            x.e.div(distance, step as i64)
        });
        let to = x.e.min(to, end);
        let has_trips = x.e.compare_words(Comparison::Lt, from, to);
        guard = Some(x.e.begin_if(has_trips, Likelihood::Even));
        if trips > 1 {
            (first, end) = (from, to);
        }
    }
    sum_blocks(x, first..end, &piece.block_sizes(), carried, &mut |x, block, carried| {
        repeat(x, block, trips, carried, &mut |x, trip, carried| {
            let position = x.algebra.linear(start as i64, [(trip, step as i64)]);
            body(x, position, carried);
        });
    });
    if let Some(guard) = guard {
        x.e.end_if(guard, &Carried::default());
    }
}

/// Cuts a range that is not empty into blocks of this size, of which the last may be shorter.
pub fn for_blocks<'a>(
    x: &mut Elements<'a>,
    range: Range<Word>,
    size: usize,
    carried: &mut Vec<Pack>,
    body: &mut Visit<'_, 'a, Range<Word>>,
) {
    let (open, first, inside) =
        x.e.begin_loop(range.start, range.end, size as i64, &Carried::packs(std::mem::take(carried)));
    let (next, mut packs) = (x.e.add_constant(first, size as i64), inside.packs);
    let end = x.e.min(next, range.end);
    x.scoped(|x| body(x, first..end, &mut packs));
    *carried = x.e.end_loop(open, &Carried::packs(packs)).packs;
}

/// Has `body` add a range's terms to `sums`, in nested blocks of these sizes. The totals of the blocks so far wait on the
/// stack, which leaves the registers to the innermost loop.
pub fn sum_blocks<'a>(
    x: &mut Elements<'a>,
    range: Range<Word>,
    sizes: &[usize],
    sums: &mut Vec<Pack>,
    body: &mut Visit<'_, 'a, Range<Word>>,
) {
    let Some((&size, smaller)) = sizes.split_first() else { return body(x, range, sums) };
    let (element, lanes): (_, Vec<usize>) = (sums[0].element, sums.iter().map(|sum| sum.lanes).collect());
    let pitch = lanes.iter().fold(0, |most, &lanes| most.max(lanes * element.bytes())).next_power_of_two();
    let slot = Address::from(x.e.stack_slot(pitch * sums.len()));
    let place = |i: usize| slot.plus((i * pitch) as i64);
    let total = |e: &mut Emitter, i: usize| e.load(element, lanes[i], place(i), Access::Ordered);
    sums.iter().enumerate().for_each(|(i, sum)| x.e.store(sum, place(i)));
    for_blocks(x, range, size, &mut Vec::new(), &mut |x, block, _| {
        let zero = x.e.constant(element, BinaryOp::Add.identity(element).expect("a core type"));
        let mut partial = lanes.iter().map(|&lanes| x.e.splat(&zero, lanes)).collect();
        sum_blocks(x, block, smaller, &mut partial, body);
        for (i, partial) in partial.iter().enumerate() {
            let earlier = total(x.e, i);
            let sum = x.e.binary(BinaryOp::Add, &earlier, partial);
            x.e.store(&sum, place(i));
        }
    });
    *sums = (0..lanes.len()).map(|i| total(x.e, i)).collect();
}

/// A loop over a range that is not empty, and lies below `count`.
pub fn repeat<'a>(
    x: &mut Elements<'a>,
    range: Range<Word>,
    count: usize,
    carried: &mut Vec<Pack>,
    body: &mut Visit<'_, 'a, Expr>,
) {
    let (open, counter, inside) = x.e.begin_loop(range.start, range.end, 1, &Carried::packs(std::mem::take(carried)));
    let (counter, mut packs) = (x.bind(counter, count), inside.packs);
    x.scoped(|x| body(x, counter, &mut packs));
    *carried = x.e.end_loop(open, &Carried::packs(packs)).packs;
}

/// A loop over `0..count` that carries nothing.
pub fn count_to<'a>(x: &mut Elements<'a>, count: usize, body: &mut dyn FnMut(&mut Elements<'a>, Expr)) {
    let range = x.e.word(0)..x.e.word(count as i64);
    repeat(x, range, count, &mut Vec::new(), &mut |x, counter, _| body(x, counter));
}

/// Runs `body` if a word is not 0.
pub fn when<'a>(x: &mut Elements<'a>, condition: Word, body: impl FnOnce(&mut Elements<'a>)) {
    match x.e.known(condition) {
        Some(0) => {}
        Some(_) => body(x),
        None => {
            let branch = x.e.begin_if(condition, Likelihood::Even);
            x.scoped(body);
            x.e.end_if(branch, &Carried::default());
        }
    }
}
