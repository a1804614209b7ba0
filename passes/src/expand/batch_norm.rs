//! `batchnorm-expander` writes the three batch normalisations as reductions and elementwise operations.
//!
//! `batch-norm-inference(x, scale, offset, mean, variance)` becomes a scaled `x - mean`, plus the offset.

use hlolift_frontend::{Body, Extended, Op};

use crate::rewrite::rewrite;

pub fn expand_batch_norms(root: &Body) -> Body {
    rewrite(root, |_, instruction, operands| match instruction.op {
        Op::Extended(Extended::BatchNorm { kind, epsilon, feature }) => {
            Some(kind.formula(epsilon, feature, operands, None))
        }
        _ => None,
    })
}
