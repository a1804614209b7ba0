//! Stockham's stages, which transform the columns of a stack and leave the outputs in order.
//!
//! Stage after stage turns `T[l, m] = Σₜ x[t M + m] ω_L^(t l)` into the same for `L r` and `M / r`. For each `l` and
//! `m` that is `r` twiddles and a transform of length `r`: a formula for a small `r`, and else a product with a matrix.

use hlolift_frontend::{ArrayType, DotSide, Literal, Term};

use super::butterfly::{self, Number};
use super::{Transform, factors, stored, tail, twiddles, with_order, with_tail};

impl Transform {
    /// Transforms a stack in memory. It is first multiplied by `scales`, of the shape `[groups, 2, n, columns]`.
    pub(super) fn stages<'b>(self, mut x: Term<'b>, mut scales: Option<Term<'b>>) -> Term<'b> {
        let radices = factors::radices(self.length).expect("the length has only small factors");
        let ([columns], lead) = (tail(x), x.rank() - 3);
        let mut done = 1;
        for (stage, &radix) in radices.iter().enumerate() {
            let (rest, is_last) = (self.length / (done * radix) * columns, stage + 1 == radices.len());
            let shape = [&x.shape()[..lead], &[2, done, radix, rest]].concat();
            let twiddles = match scales.take() {
                Some(scales) => {
                    let dimensions = [lead - 1, lead, lead + 2, lead + 3];
                    Some(with_tail(scales, 2, &[radix, rest]).broadcast(&shape, &dimensions))
                }
                None => (done > 1).then(|| {
                    let root = twiddles::roots(done * radix);
                    let values = (0..done * radix).map(|i| root(i / radix * (i % radix)));
                    twiddles::table(x, &[2, done, radix], [values]).broadcast(&shape, &[lead, lead + 1, lead + 2])
                }),
            };
            let (kept, parts) = if is_last { (self.outputs.div_ceil(done), self.output_parts) } else { (radix, 2) };
            let stage = Stage { x: with_tail(x, 2, &[done, radix, rest]), twiddles, kept, parts };
            let y = if factors::is_formula(radix) { stage.by_formula() } else { stage.by_matrix() };
            x = with_tail(stored(y), y.rank() - lead, &[parts, kept * done * rest / columns, columns]);
            done *= radix;
        }
        x.slice_along(lead + 1, 0..self.outputs, 1)
    }
}

/// From `[.., parts, l, radix, m]` to the elements of `[.., parts, kept, l, m]`.
struct Stage<'b> {
    x: Term<'b>,
    twiddles: Option<Term<'b>>,
    /// How many of each short transform's first outputs are wanted, and how many parts of each.
    kept: usize,
    parts: usize,
}

impl<'b> Stage<'b> {
    /// Some of the inputs of each short transform, times their twiddles.
    fn inputs(&self, range: std::ops::Range<usize>) -> Number<'b> {
        let ([_, done, _, _], rank) = (tail(self.x), self.x.rank());
        let number = |x: Term<'b>| {
            let (x, parts) = (x.slice_along(rank - 2, range.clone(), 1), 0..x.shape()[rank - 4]);
            Number::of(&parts.map(|part| x.slice_along(rank - 4, part..part + 1, 1)).collect::<Vec<_>>())
        };
        match self.twiddles {
            // The first input's twiddles are 1, but in the first stage, where they are scales.
            Some(twiddles) if done == 1 || range.end > 1 => number(self.x).times(number(twiddles)),
            _ => number(self.x),
        }
    }

    fn by_formula(&self) -> Term<'b> {
        let [radix, _] = tail(self.x);
        let outputs = butterfly::transform(radix, &|j| self.inputs(j..j + 1));
        let part = |part: usize| outputs[..self.kept].iter().map(move |y| y.parts()[part]);
        self.x.builder.concatenate(&(0..self.parts).flat_map(part).collect::<Vec<_>>(), self.x.rank() - 4)
    }

    fn by_matrix(&self) -> Term<'b> {
        let (builder, [radix, _], rank) = (self.x.builder, tail(self.x), self.x.rank());
        let Number { re, im } = self.inputs(0..radix);
        let inputs: Vec<_> = [re].into_iter().chain(im).collect();
        let (rows, columns) = (self.parts * self.kept, inputs.len() * radix);
        let roots: Vec<_> = (0..radix).map(|k| twiddles::root_of_unity(k, radix)).collect();
        let entry = |position: usize| {
            let (row, column) = (position / columns, position % columns);
            let (re, im) = roots[column % radix * (row % self.kept) % radix];
            [[re, -im], [im, re]][row / self.kept][column / radix]
        };
        let ty = ArrayType::new(re.element(), &[rows, columns]);
        let matrix = builder.constant(Literal::from_f64(ty, (0..rows * columns).map(entry)));
        let (own, other) = (DotSide::new(&[], &[rank - 2]), DotSide::new(&[], &[1]));
        with_order(builder.concatenate(&inputs, rank - 2).dot(own, matrix, other), &[2, 0, 1])
    }
}
