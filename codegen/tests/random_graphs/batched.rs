//! Seeded random loops over many small things, as `vmap` makes them. They compute on s32, so every order is exact.

use fastrand::Rng;
use hlolift_frontend::ElementType::{S32, U32};
use hlolift_frontend::*;

const LENGTHS: [usize; 3] = [32, 37, 100];

/// One loop whose state is a counter, two arrays with the batch first, and a stack with a row for each trip.
pub fn program(rng: &mut Rng) -> Body {
    let (batch, trips) = (LENGTHS[rng.usize(..3)], rng.usize(9..14));
    let [a, b] = [(); 2].map(|()| [vec![batch], (0..rng.usize(1..3)).map(|_| rng.usize(1..6)).collect()].concat());
    let types = [&[][..], &a, &b, &[&[trips], &a[..]].concat()].map(|shape| ArrayType::new(S32, shape));
    let body = Builder::function("trip", &types, |builder, state| {
        let starts = [vec![state[0]], vec![state[0].like(0.0); a.len()]].concat();
        let row = [&[1], &a[..]].concat();
        let (mut pool, stacks) = (vec![state[1], state[2]], rng.bool());
        if stacks {
            pool.push(state[3].dynamic_slice(&starts, &row).reshape(&a));
        }
        // Without some of the kinds, several trips run as one.
        let kinds = if stacks { 16 } else { 5 };
        for _ in 0..rng.usize(2..10) {
            let [x, y] = [(); 2].map(|()| pool[rng.usize(pool.len() / 2..pool.len())]);
            let next = step(builder, rng.usize(..kinds), rng, x, y, state[0]);
            pool.extend(Some(next).filter(|next| next.rank() <= 4 && next.count() <= 64 * batch));
        }
        let [a, b] = [1, 2].map(|i| state[i] * 3 + fitted(pool[pool.len() - i], &state[i].shape()));
        let stack = if stacks { state[3].dynamic_update_slice(a.reshape(&row), &starts) } else { state[3] };
        vec![state[0] + 1, a, b, stack]
    });
    let condition = Builder::function("more", &types, |_, state| vec![state[0].lt(trips as i64)]);
    Builder::function("main", &types[1..], |builder, arrays| {
        builder.push(Op::While { condition, body }, &[&[builder.scalar(S32, 0.0)], arrays].concat()).to_vec()
    })
}

/// Hundreds of steps on each member, as in a Jacobian. A few of them mix the members, which ends a run.
pub fn long_run<'b>(drawing: &mut crate::Drawing<'b>) -> Term<'b> {
    let (builder, batch) = (drawing.builder, [7, 17, 37][drawing.rng.usize(..3)]);
    let [x, shared] = [&[batch, 2, 3][..], &[3]].map(|shape| {
        let ty = ArrayType::new(S32, shape);
        drawing.arguments.push(crate::generator::literal(&mut drawing.rng, ty.clone()));
        builder.parameter(ty)
    });
    let (rng, mut state, mut shared) = (&mut drawing.rng, x, shared);
    for _ in 0..60 {
        shared = shared * 3 + shared.reverse(&[0]);
        let kinds: &[usize] = if rng.usize(..30) == 0 { &[6, 9, 11, 13] } else { &[2, 3, 4, 5, 7, 8, 12, 14, 15] };
        let next = step(builder, kinds[rng.usize(..kinds.len())], rng, state, x, builder.scalar(S32, 1.0));
        state = state.reverse(&[2]) * 5 + fitted(next, &x.shape()) - shared.broadcast(&x.shape(), &[2]);
    }
    state
}

/// Each member's elements, cut or repeated to another shape.
fn fitted<'b>(x: Term<'b>, shape: &[usize]) -> Term<'b> {
    let (own, wanted) = (x.count() / shape[0], shape[1..].iter().product::<usize>());
    let row = x.reshape(&[shape[0], own]);
    let columns: Vec<_> = (0..wanted).map(|i| row.slice_along(1, i % own..i % own + 1, 1)).collect();
    if own == wanted { row } else { x.builder.concatenate(&columns, 1) }.reshape(shape)
}

fn step<'b>(builder: &'b Builder, kind: usize, rng: &mut Rng, x: Term<'b>, y: Term<'b>, counter: Term<'b>) -> Term<'b> {
    let x = if x.rank() == 1 { x.reshape(&[x.count(), 1]) } else { x };
    let (shape, d) = (x.shape(), rng.usize(1..x.rank()));
    let (mut part, first) = (shape.clone(), rng.usize(..shape[d]));
    part[d] = shape[d] - first;
    let starts: Vec<_> = (0..x.rank()).map(|i| if i == d { counter & 1 } else { counter.like(0.0) }).collect();
    match kind {
        0 => x * fitted(y, &shape) + builder.iota(S32, &shape, rng.usize(..x.rank())),
        1 => (x.bitcast(U32) >> 3).bitcast(S32) ^ counter.splat(&shape),
        2 => x.slice_along(d, first..shape[d], rng.usize(1..3)),
        3 => builder.concatenate(&[x, fitted(y, &part)], d),
        4 => x.broadcast(&[&shape[..d], &[3], &shape[d..]].concat(), &other_dims(x.rank() + 1, &[d])),
        5 => x.pad_along(d, 5.0, PadDim { low: rng.i64(0..2), high: 1, interior: rng.usize(..2) }),
        6 => x.reverse(&[d, 0][..rng.usize(1..3)]),
        7 => x.reduce([BinaryOp::Add, BinaryOp::Maximum][rng.usize(..2)], &[d]),
        8 => x.transpose(&[&other_dims(x.rank(), &[d])[..], &[d]].concat()),
        9 => x.dynamic_slice(&starts, &part),
        10 => x.dynamic_update_slice(fitted(y, &part), &starts),
        11 => builder.concatenate(&[1..shape[0], 0..1].map(|rows| x.slice_along(0, rows, 1)), 0),
        12 => x.dot(DotSide::new(&[0], &[d]), fitted(y, &[shape[0], 2, shape[d]]), DotSide::new(&[0], &[2])),
        13 => x - x.reduce(BinaryOp::Add, &[0]).broadcast(&shape, &(1..x.rank()).collect::<Dims>()),
        _ => {
            let matrix = builder.constant(crate::generator::literal(rng, ArrayType::new(S32, &[shape[d], 3])));
            let (own, other) = (DotSide::new(&[], &[d]), DotSide::new(&[], &[0]));
            let first_last: Dims = (1..x.rank()).chain([0]).collect();
            if kind == 14 { x.dot(own, matrix, other) } else { matrix.dot(other, x, own).transpose(&first_last) }
        }
    }
}
