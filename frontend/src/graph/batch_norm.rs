//! The three batch normalisations, as reductions and elementwise operations.
//!
//! The variance is the mean of the squared deviations, so it survives a large mean. Narrow floats compute in f32.

use super::{BatchNormKind, BinaryOp, ElementType, Term, Terms, other_dims};

/// The elements that a normalisation's statistics are taken over, where they are not all of the array's.
pub struct Sample<'b> {
    /// Whether each element is one.
    pub mask: Term<'b>,
    /// How many there are for each feature.
    pub count: Term<'b>,
}

impl BatchNormKind {
    /// The results for valid operands. `epsilon` is an f32's bits.
    pub fn formula<'b>(
        self,
        epsilon: u32,
        feature: usize,
        operands: &[Term<'b>],
        sample: Option<Sample<'b>>,
    ) -> Terms<'b> {
        let (element, statistics) = (operands[0].element(), operands[1].element());
        let wide = if element == ElementType::F64 { element } else { ElementType::F32 };
        let operands: Terms = operands.iter().map(|x| x.convert(wide)).collect();
        let (x, scale, shape, epsilon) =
            (operands[0], operands[1], operands[0].shape(), f64::from(f32::from_bits(epsilon)));
        let others = other_dims(shape.len(), &[feature]);
        let count = match &sample {
            Some(sample) => scale.like(sample.count.convert(wide)),
            None => scale.like(others.iter().map(|&d| shape[d] as f64).product::<f64>()),
        };
        let spread = |statistic: Term<'b>| statistic.broadcast(&shape, &[feature]);
        let sum = |array: Term<'b>| {
            sample.as_ref().map_or(array, |sample| sample.mask.select(array, 0.0)).reduce(BinaryOp::Add, &others)
        };
        let normalised = |centred: Term<'b>, variance: Term<'b>| {
            centred * spread(scale / (variance + epsilon).sqrt()) + spread(operands[2])
        };
        let results = match self {
            Self::Inference => vec![normalised(x - spread(operands[3]), operands[4])],
            Self::Training => {
                let mean = sum(x) / count;
                let centred = x - spread(mean);
                let variance = sum(centred * centred) / count;
                vec![normalised(centred, variance), mean, variance]
            }
            Self::Gradient => {
                let (centred, variance, gradient) = (x - spread(operands[2]), operands[3] + epsilon, operands[4]);
                let (total, correlation) = (sum(gradient), sum(gradient * centred));
                let residual = gradient - spread(total / count) - centred * spread(correlation / (variance * count));
                vec![residual * spread(scale / variance.sqrt()), correlation / variance.sqrt(), total]
            }
        };
        results.iter().zip([element, statistics, statistics]).map(|(result, element)| result.convert(element)).collect()
    }
}
