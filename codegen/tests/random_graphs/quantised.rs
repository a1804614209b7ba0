//! Quantised weights in many spellings. The values are small integers and powers of two, so every order of a sum is exact.

use std::sync::Arc;

use hlolift_frontend::ElementType::{Bf16, F32, S8, S32, U8};
use hlolift_frontend::{ArrayType, BinaryOp, DotSide, ElementType, IndexingDims, Op, Term};

use crate::{Drawing, check_drawn};

fn rows_of<'b>(table: Term<'b>, indices: Term<'b>) -> Term<'b> {
    let (first, rank) = (indices.rank(), table.rank());
    let (window, collapsed, index_map) = ((first..first + rank - 1).collect(), [0][..].into(), [0][..].into());
    let dims = IndexingDims { window, collapsed, index_map, index_vector: first, ..IndexingDims::default() };
    let slice_sizes = [&[1], &table.shape()[1..]].concat().into();
    table.builder.apply(Op::Gather { dims: Arc::new(dims), slice_sizes }, &[table, indices])
}

impl<'b> Drawing<'b> {
    fn integers(
        &mut self,
        is_constant: bool,
        element: ElementType,
        shape: &[usize],
        [low, high]: [i32; 2],
    ) -> Term<'b> {
        self.array(is_constant, ArrayType::new(element, shape), |rng| rng.i32(low..=high).into())
    }

    fn scales(&mut self, is_constant: bool, shape: &[usize]) -> Term<'b> {
        let element = self.one_of(&[F32, F32, Bf16]);
        self.array(is_constant, ArrayType::new(element, shape), |rng| [0.5, 1.0, -2.0][rng.usize(..3)]).convert(F32)
    }

    /// Integers of a few bits, and the array that they are stored in.
    fn codes(&mut self, is_constant: bool, shape: [usize; 3]) -> [Term<'b>; 2] {
        let (bits, [columns, groups, terms]) = (self.one_of(&[2, 4, 4, 8]), shape);
        let half = 1 << (bits - 1);
        let mut stored = |element, shape: &[usize], range| self.integers(is_constant, element, shape, range);
        let (signed, unsigned) = (stored(S8, &shape, [-half, half - 1]), stored(U8, &shape, [0, 2 * half - 1]));
        let pairs = stored(U8, &[columns, groups, terms.div_ceil(2), 1], [0, 255]);
        let (builder, spare) = (self.builder, 8 - i64::from(bits));
        match self.rng.usize(..if terms % 2 == 0 { 7 } else { 5 }) {
            0 => [signed, signed],
            1 => [unsigned, unsigned],
            2 => [unsigned.convert(S32) - i64::from(half), unsigned],
            3 => [(unsigned.convert(S8) << spare).shift_right_arithmetic(spare), unsigned],
            4 => [signed.transpose(&[1, 2, 0]).reshape(&shape), signed],
            5 => [builder.concatenate(&[pairs & 15, pairs >> 4], 3).reshape(&shape), pairs],
            _ => {
                let spread = [columns, groups, terms / 2, 2];
                let shifts = builder.iota(S32, &spread, 3) * 4;
                [((pairs.convert(S32).broadcast(&spread, &[0, 1, 2, 3]) >> shifts) & 15).reshape(&shape), pairs]
            }
        }
    }

    /// The rows, the columns, the groups and the terms in each.
    fn sizes(&mut self) -> [usize; 4] {
        let (rows, terms) = (self.one_of(&[1, 1, 2, 7, 33]), self.one_of(&[6, 16, 32, 32, 37, 128]));
        let (columns, groups) =
            if self.rng.usize(..8) == 0 { (17, 2400 / terms) } else { (self.rng.usize(33..70), self.rng.usize(1..7)) };
        [rows, columns, groups, terms]
    }
}

fn dequantised<'b>(d: &mut Drawing<'b>) -> Term<'b> {
    let ([rows, columns, groups, terms], is_constant) = (d.sizes(), d.rng.usize(..4) > 0);
    let shape = [columns, groups, terms];
    let [codes, stored] = d.codes(is_constant, shape);
    let mut weights = match d.rng.usize(..4) {
        0 => rows_of(
            d.array(true, ArrayType::new(F32, &[16]), |rng| f64::from(rng.i8(-40..40)) / 4.0),
            codes.convert(S32) & 15,
        ),
        _ => codes.convert(F32),
    };
    let dimensions: &[usize] = d.one_of(&[&[0, 1][..], &[0, 1], &[0], &[1], &[]]);
    let parameter = hlolift_frontend::pick(&shape, dimensions);
    if d.rng.usize(..3) == 0 {
        weights = weights - d.integers(is_constant, S8, &parameter, [-3, 3]).convert(F32).broadcast(&shape, dimensions);
    }
    if d.rng.usize(..6) > 0 {
        weights = weights * d.scales(is_constant, &parameter).broadcast(&shape, dimensions);
    }
    if d.rng.usize(..5) == 0 {
        weights = weights.convert(Bf16).convert(F32);
    }
    let (x, along) = (d.integers(false, F32, &[rows, groups * terms], [-2, 2]), |d| DotSide::new(&[], &[d]));
    let product = match d.rng.usize(..3) {
        0 => x.dot(along(1), weights.reshape(&[columns, groups * terms]), along(1)),
        1 => x.dot(along(1), weights.transpose(&[1, 2, 0]).reshape(&[groups * terms, columns]), along(0)),
        _ => weights.dot(DotSide::new(&[], &[2, 1]), x.reshape(&[rows, groups, terms]), DotSide::new(&[], &[2, 1])),
    };
    // A tied embedding.
    let looked_up = rows_of(stored, d.integers(false, S32, &[3], [0, columns as i32 - 1])).convert(F32);
    d.builder.concatenate(&[product, looked_up].map(|x| x.reshape(&[x.count()])), 0)
}

fn summed_by_groups<'b>(d: &mut Drawing<'b>) -> Term<'b> {
    let ([rows, columns, groups, terms], is_constant) = (d.sizes(), d.rng.usize(..4) > 0);
    let groups = groups.min(6);
    let (codes, element) = (d.codes(is_constant, [columns, groups, terms])[0], d.one_of(&[S32, S32, F32]));
    let (ty, range) = d.one_of(&[(S8, [-128, 127]), (S8, [-128, -128]), (U8, [0, 255])]);
    let x = d.integers(false, ty, &[rows, groups, terms], range).convert(element);
    if d.rng.usize(..5) == 0 {
        return x.convert(S32).dot(DotSide::new(&[], &[1, 2]), codes.convert(S32), DotSide::new(&[], &[1, 2]));
    }
    let mut sums = x
        .dot(DotSide::new(&[1], &[2]), codes.convert(element), DotSide::new(&[1], &[2]))
        .transpose(&[1, 2, 0])
        .convert(F32);
    let shape = sums.shape();
    if d.rng.usize(..4) > 0 {
        sums = sums * d.scales(is_constant, &[columns, groups]).broadcast(&shape, &[1, 2]);
    }
    if d.rng.usize(..4) > 0 {
        sums = d.scales(false, &[rows, groups]).broadcast(&shape, &[0, 2]) * sums;
    }
    sums.reduce(BinaryOp::Add, &[2])
}

#[test]
fn weights_that_are_decoded_agree_with_the_evaluator() {
    let launched = check_drawn(0..90, 0.0, dequantised);
    for plan in ["to 2 bits", "to 4 bits\"", "to 8 bits", "4 bits with a code book", "bits, split-K"] {
        assert!(launched.contains(plan), "no matmul has {plan}");
    }
}

/// The total of the groups may pass 2^24, and so round.
#[test]
fn integers_that_are_summed_by_groups_agree_with_the_evaluator() {
    let launched = check_drawn(0..70, 3e-7, summed_by_groups);
    for plan in
        ["f32 tile, rhs quantised to 4 bits, K in groups of 4", "8 bits, K in groups of 2", "s32 tile, rhs quantised"]
    {
        assert!(launched.contains(plan), "no matmul has {plan}");
    }
}
