//! Attention under many masks, at sizes that its tiles do not divide.

use hlolift_frontend::ElementType::{Bf16, F32, F64, Pred, S32};
use hlolift_frontend::{ArrayType, BinaryOp, DotSide, Term};

use crate::{Drawing, check_drawn};

/// Which of `[batch, heads, queries, keys]` are visible. Some rows see nothing.
fn mask<'b>(d: &mut Drawing<'b>, shape: &[usize]) -> Term<'b> {
    let (keys, ty) = (shape[3] as i32, ArrayType::new(S32, &shape[..1]));
    let mut each = |low, high| d.array(false, ty.clone(), |rng| rng.i32(low..high).into()).broadcast(shape, &[0]);
    let (start, length, shift) = (each(-9, keys), each(0, keys + 1), each(i32::MAX - 300, i32::MAX));
    let (query, key) = (d.builder.iota(S32, shape, 2) + start, d.builder.iota(S32, shape, 3));
    match d.rng.usize(..8) {
        0 => key.le(query),
        1 => key.le(query) & (query - key).lt(70),
        2 => key.lt(length),
        3 => !(key.gt(query) | key.ge(length)),
        4 => key.lt(3) | (key / 100).equals(query / 100),
        // The sum wraps.
        5 => (shift + (key - query)).lt(0),
        6 => query.lt(length),
        _ => d
            .array(false, ArrayType::new(Pred, &shape[2..]), |rng| f64::from(rng.usize(..900) == 0))
            .broadcast(shape, &[2, 3]),
    }
}

fn attention<'b>(d: &mut Drawing<'b>) -> Term<'b> {
    let (batch, heads, sharing) = (d.rng.usize(1..3), d.rng.usize(1..3), d.one_of(&[1, 1, 3]));
    let (queries, keys, features) = (d.one_of(&[1, 1, 5, 37, 70]), d.one_of(&[256, 263, 300]), d.one_of(&[3, 8]));
    let element = d.one_of(&[F32, F32, F32, F64]);
    let mut normal = |shape: &[usize]| d.array(false, ArrayType::new(element, shape), |rng| rng.f64() * 4.0 - 2.0);
    let q = normal(&[batch, queries, heads * sharing, features]);
    let [k, v] = [features, 9].map(|features| {
        let shared =
            normal(&[batch, keys, heads, features]).broadcast(&[batch, keys, heads, sharing, features], &[0, 1, 2, 4]);
        shared.reshape(&[batch, keys, heads * sharing, features])
    });
    let by_features = DotSide::new(&[0, 2], &[3]);
    let mut scores = q.dot(by_features.clone(), k, by_features) * 0.7;
    if d.rng.usize(..4) == 0 {
        scores = scores.tanh() * 5.0;
    }
    let (shape, fill) = (scores.shape(), d.one_of(&[f64::NEG_INFINITY, f32::MIN.into(), -1e31, -1e4]));
    let visible = mask(d, &shape);
    scores = match d.rng.usize(..4) {
        0 if fill < -1e30 => scores + visible.select(scores.like(0.0), fill),
        1 if fill < -1e30 => scores + (!visible).convert(element) * fill.max(f32::MIN.into()),
        2 => (!visible).select(scores.like(fill), scores) * 0.5,
        _ => visible.select(scores, fill),
    };
    let by_rows = |x: Term<'b>, op| x.reduce(op, &[3]).broadcast(&shape, &[0, 1, 2]);
    let exponentials = (scores - by_rows(scores, BinaryOp::Maximum)).exp();
    let mut weights = exponentials / by_rows(exponentials, BinaryOp::Add);
    let mut v = v;
    // A weight that rounds the other way is off by 0.4%, which must stay within the tolerance of the largest result.
    let is_rounded = element == F32 && d.rng.usize(..4) == 0;
    if is_rounded {
        (weights, v) = (weights.convert(Bf16).convert(F32), v.convert(Bf16).convert(F32));
    }
    let (own, other) = (DotSide::new(&[0, 1], &[3]), DotSide::new(&[0, 2], &[1]));
    let result = if d.rng.bool() { weights.dot(own, v, other) } else { v.dot(other, weights, own) };
    let flat = result.reshape(&[result.count()]);
    d.builder.concatenate(&[flat, d.builder.scalar(element, if is_rounded { 1000.0 } else { 1.0 }).splat(&[1])], 0)
}

#[test]
fn masked_attention_agrees_with_the_evaluator() {
    let launched = check_drawn(0..60, 1e-5, attention);
    let both_products = launched.lines().filter(|line| line.matches(" tile").count() >= 2).count();
    assert!(both_products >= 25, "only {both_products} go by tiles:\n{launched}");
}
