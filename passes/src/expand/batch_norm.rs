//! `batchnorm-expander` writes the three batch normalisations as reductions and elementwise operations.
//!
//! The variance is the mean of the squared deviations, so it survives a large mean. Narrow floats compute in f32.

use hlolift_frontend::{BatchNormKind, BinaryOp, Body, Extended, Op, Term, Terms, other_dims};

use super::formulas::at_least_f32;
use crate::rewrite::rewrite;

pub fn expand_batch_norms(root: &Body) -> Body {
    rewrite(root, |_, instruction, operands| {
        let Op::Extended(Extended::BatchNorm { kind, epsilon, feature }) = instruction.op else { return None };
        let (element, statistics) = (operands[0].element(), operands[1].element());
        let widened: Terms = operands.iter().map(|x| x.convert(at_least_f32(element))).collect();
        let results = formula(kind, f32::from_bits(epsilon).into(), feature, &widened);
        Some(
            results
                .iter()
                .zip([element, statistics, statistics])
                .map(|(result, element)| result.convert(element))
                .collect(),
        )
    })
}

fn formula<'b>(kind: BatchNormKind, epsilon: f64, feature: usize, operands: &[Term<'b>]) -> Vec<Term<'b>> {
    let (x, scale, shape) = (operands[0], operands[1], operands[0].shape());
    let others = other_dims(shape.len(), &[feature]);
    let count = others.iter().map(|&d| shape[d] as f64).product::<f64>();
    let spread = |statistic: Term<'b>| statistic.broadcast(&shape, &[feature]);
    let sum = |array: Term<'b>| array.reduce(BinaryOp::Add, &others);
    let normalised = |centred: Term<'b>, variance: Term<'b>| {
        centred * spread(scale / (variance + epsilon).sqrt()) + spread(operands[2])
    };
    match kind {
        BatchNormKind::Inference => vec![normalised(x - spread(operands[3]), operands[4])],
        BatchNormKind::Training => {
            let mean = sum(x) / count;
            let centred = x - spread(mean);
            let variance = sum(centred * centred) / count;
            vec![normalised(centred, variance), mean, variance]
        }
        BatchNormKind::Gradient => {
            let (centred, variance, gradient) = (x - spread(operands[2]), operands[3] + epsilon, operands[4]);
            let (total, correlation) = (sum(gradient), sum(gradient * centred));
            let residual = gradient - spread(total / count) - centred * spread(correlation / (variance * count));
            vec![residual * spread(scale / variance.sqrt()), correlation / variance.sqrt(), total]
        }
    }
}
