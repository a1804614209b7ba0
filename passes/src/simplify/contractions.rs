//! What dots, convolutions and windows can absorb: transposes, padding, dilation and scales.

use std::sync::Arc;

use hlolift_frontend::{
    BinaryOp, Dims, DotDims, DotSide, ElementType, Literal, Op, PadDim, Sliding, Term, Terms, WindowDim, pick,
};

use super::{Simplifier, under_broadcast};
use crate::evaluate::evaluate_op;

/// A scale of up to 2 to this power, or down to its inverse, may fold into weights.
const MOST_FOLDED_EXPONENT: f64 = 16.0;

/// Moves padding into a window, where it means the same there.
fn absorb(window: &mut WindowDim, pad: PadDim) -> Option<()> {
    (window.pad.interior == 0 && pad.low >= 0 && pad.high >= 0).then(|| {
        window.pad = PadDim { low: window.pad.low + pad.low, high: window.pad.high + pad.high, interior: pad.interior };
    })
}

/// A constant with one value for each position along a dimension, or one for all, and that dimension.
fn per_channel(term: Term<'_>) -> Option<(Literal, Dims)> {
    let (source, dimensions) = under_broadcast(term).filter(|(_, dimensions)| dimensions.len() <= 1)?;
    Some((source.literal()?, dimensions))
}

/// `values op scale`, with the scale spread along a dimension, if that rounds nothing: neither the values, nor the
/// products and sums that they go into. So each factor is a power of two, and a moderate one, which keeps those in range.
fn scaled(op: BinaryOp, values: &Literal, scale: &Literal, dimensions: Dims) -> Option<Literal> {
    let apply = |op, operands: &[Literal]| evaluate_op(&op, operands).ok()?.pop();
    let is_exact = |factor: f64| factor.to_bits() << 12 == 0 && factor.abs().log2().abs() <= MOST_FOLDED_EXPONENT;
    (0..scale.ty().count()).all(|i| scale.float(i).is_some_and(is_exact)).then_some(())?;
    let spread = apply(Op::Broadcast { shape: values.ty().shape.clone(), dimensions }, std::slice::from_ref(scale))?;
    let product = apply(Op::Binary(op), &[values.clone(), spread.clone()])?;
    let inverse = if op == BinaryOp::Multiply { BinaryOp::Divide } else { BinaryOp::Multiply };
    (apply(Op::Binary(inverse), &[product.clone(), spread])? == *values).then_some(product)
}

impl<'b> Simplifier<'b> {
    /// A dot reads an operand in any order, so long as its free dimensions keep theirs.
    pub(super) fn absorb_transposes(&self, x: &[Term<'b>], dims: &DotDims, element: ElementType) -> Option<Term<'b>> {
        let absorbed = |term: Term<'b>, side: &DotSide| match term.producer()? {
            (Op::Transpose(permutation), inner) if pick(&permutation, &side.free(term.rank())).is_sorted() => Some((
                inner[0],
                DotSide { batch: pick(&permutation, &side.batch), contracting: pick(&permutation, &side.contracting) },
            )),
            _ => None,
        };
        let (left, right) = (absorbed(x[0], &dims.lhs), absorbed(x[1], &dims.rhs));
        left.as_ref().or(right.as_ref())?;
        let ((a, lhs), (b, rhs)) =
            (left.unwrap_or((x[0], dims.lhs.clone())), right.unwrap_or((x[1], dims.rhs.clone())));
        Some(self.builder.apply(Op::Dot { dims: Arc::new(DotDims { lhs, rhs }), element }, &[a, b]))
    }

    /// A convolution pads with zeros, and a window with its initial value.
    pub(super) fn absorb_padding(&self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let ((Op::Pad(pads), padded), mut op) = (x[0].producer()?, op.clone()) else { return None };
        let filling = padded[1].splat_literal().filter(|_| x.len() == 2 && padded[0].count() > 0)?;
        match &mut op {
            Op::Convolution { dims, .. }
                if filling.float(0) == Some(0.0)
                    && [dims.input.batch, dims.input.feature].map(|d| pads[d]) == [PadDim::default(); 2] =>
            {
                let dims = Arc::make_mut(dims);
                dims.window.iter_mut().zip(&dims.input.spatial).try_for_each(|(window, &d)| absorb(window, pads[d]))?;
            }
            Op::ReduceWindow { window, .. } if Some(filling) == x[1].splat_literal() => {
                window.iter_mut().zip(pads).try_for_each(|(window, pad)| absorb(window, pad))?
            }
            _ => return None,
        }
        Some(self.apply(op, &[padded[0], x[1]]))
    }

    /// TensorFlow writes a dilated convolution as a plain one between space-to-batch and batch-to-space. This is at
    /// the transpose of the latter, from `[block..., batch, position..., feature]` to `[batch, (position, block)..., feature]`.
    pub(super) fn dilated_convolution(&self, x: Term<'b>, permutation: &[usize]) -> Option<Term<'b>> {
        let under_reshape =
            |term: Term<'b>| term.producer().filter(|(op, _)| matches!(op, Op::Reshape(_))).map(|(_, inner)| inner[0]);
        let output = under_reshape(x)?;
        let (Op::Convolution { mut dims, element }, operands) = output.producer()? else { return None };
        let (Op::Transpose(to_batch), space) = under_reshape(operands[0])?.producer()? else { return None };
        let (count, split) = (dims.window.len(), space[0].shape());
        let wanted: Dims = (1..=count)
            .map(|s| 2 * s)
            .chain([0])
            .chain((1..=count).map(|s| 2 * s - 1))
            .chain([2 * count + 1])
            .collect();
        let is_plain = |w: &WindowDim| {
            w.pad == PadDim::default() && w.sliding == Sliding { size: w.sliding.size, ..Sliding::UNIT }
        };
        let is_channels_last = dims.input.channels_last().is_sorted() && dims.output.channels_last().is_sorted();
        if to_batch != wanted
            || hlolift_frontend::inverse(&wanted)[..] != *permutation
            || !is_channels_last
            || dims.batch_groups != 1
            || !dims.window.iter().all(is_plain)
        {
            return None;
        }
        // Both reshapes must do nothing but merge and split the batch.
        let blocked = pick(&split, &wanted);
        if blocked[count + 1..] != operands[0].shape()[1..]
            || x.shape()[..] != [&blocked[..=count], &output.shape()[1..]].concat()
        {
            return None;
        }
        Arc::make_mut(&mut dims)
            .window
            .iter_mut()
            .zip(&blocked)
            .for_each(|(window, &block)| window.sliding.dilation = block);
        let whole: Dims =
            [split[0]].into_iter().chain(split[1..].chunks(2).map(|pair| pair.iter().product())).collect();
        let convolved = self.apply(Op::Convolution { dims, element }, &[self.reshape(space[0], &whole), operands[1]]);
        Some(self.reshape(convolved, &pick(&x.shape(), permutation)))
    }

    /// `(contraction(x, w) + b) * s` becomes `contraction(x, w * s) + b * s`, for constants that vary only by channel,
    /// where that is exact. Any other scale stays, and joins the contraction's epilogue.
    pub(super) fn scale_into_weights(&self, op: &Op, x: &[Term<'b>]) -> Option<Term<'b>> {
        let fold = |op, value: Term<'b>, scale| {
            per_channel(scale)
                .filter(|_| value.element().is_float())
                .and_then(|scale| self.with_scale(op, value, &scale, 3))
        };
        match *op {
            Op::Binary(op @ BinaryOp::Multiply) => fold(op, x[0], x[1]).or_else(|| fold(op, x[1], x[0])),
            Op::Binary(op @ BinaryOp::Divide) => fold(op, x[0], x[1]),
            _ => None,
        }
    }

    /// `value op scale` without that operation, looking through up to `shifts` additions of constants.
    fn with_scale(&self, op: BinaryOp, value: Term<'b>, per: &(Literal, Dims), shifts: usize) -> Option<Term<'b>> {
        let ((producer, mut x), (scale, channel)): ((Op, Terms), _) =
            (value.producer().filter(|_| self.has_one_use(value))?, per);
        let (side, dimensions) = match &producer {
            Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => {
                let (side, (shift, along)) = (0..2)
                    .find_map(|side| Some((side, per_channel(x[side])?)))
                    .filter(|(_, (_, along))| channel.is_empty() || along == channel)?;
                let shift = scaled(op, &shift, scale, (0..channel.len()).collect());
                let shift = self.builder.constant(shift?).broadcast(&value.shape(), &along);
                x[1 - side] = self.with_scale(op, x[1 - side], per, shifts.checked_sub(1)?)?;
                x[side] = shift;
                return Some(self.builder.apply(producer, &x));
            }
            Op::Convolution { dims, .. } if channel.iter().all(|&d| d == dims.output.feature) => {
                (1, channel.iter().map(|_| dims.kernel.batch).collect())
            }
            Op::Dot { dims, .. } => {
                let side = usize::from(x[1].literal().is_some());
                let free = [dims.lhs.free(x[0].rank()), dims.rhs.free(x[1].rank())];
                let first = dims.lhs.batch.len() + side * free[0].len();
                (side, channel.iter().map(|d| free[side].get(d.checked_sub(first)?).copied()).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        let weights =
            x[side].literal().filter(|weights| weights.ty().element == value.element() && self.has_one_use(x[side]))?;
        x[side] = self.builder.constant(scaled(op, &weights, scale, dimensions)?);
        Some(self.builder.apply(producer, &x))
    }
}
