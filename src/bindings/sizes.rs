//! What tells apart the sizes of a program that is compiled for several.

use super::parameter_words;
use crate::Signature;

/// A dimension of a parameter whose length differs between the sizes.
pub(super) struct Axis {
    /// Such as `x_dim0`.
    pub word: String,
    /// One for each size.
    pub lengths: Vec<usize>,
}

/// All such dimensions, but for those that always equal an earlier one.
pub(super) fn axes(signatures: &[Signature]) -> Vec<Axis> {
    let mut axes: Vec<Axis> = Vec::new();
    for (position, word) in parameter_words(&signatures[0]).into_iter().enumerate() {
        for d in 0..signatures[0].parameters[position].ty.rank() {
            let lengths: Vec<_> = signatures.iter().map(|size| size.parameters[position].ty.shape[d]).collect();
            if lengths.iter().any(|&length| length != lengths[0]) && axes.iter().all(|axis| axis.lengths != lengths) {
                let prefix = if word.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
                axes.push(Axis { word: format!("{prefix}{word}_dim{d}"), lengths });
            }
        }
    }
    axes
}

/// The sizes' numbers, from the one with the fewest bytes of arguments.
pub(super) fn smallest_first(signatures: &[Signature]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..signatures.len()).collect();
    order.sort_by_key(|&size| signatures[size].parameters.iter().map(|parameter| parameter.ty.bytes()).sum::<usize>());
    order
}
