//! Optional passes that pick a faster algorithm for an operation before it is lowered.

mod exchanges;
mod ranks;
mod scatter;
mod segments;
mod sort;
mod sort_keys;
mod windows;

use hlolift_frontend::{Body, Op, Term};

use crate::machine::Core;
use crate::rewrite::{Usage, map_functions, one, rebuild, rewrite};
use crate::scatter_update::as_update;

/// `lower` deals with empty arrays.
fn are_filled(operands: &[Term<'_>]) -> bool {
    operands.iter().all(|operand| operand.count() > 0)
}

/// `scatter-rewriter`: one window becomes a dynamic update, and very many become `reduce(scatter(copies))` or,
/// if they are sorted, tasks for the target's rows.
pub fn rewrite_scatters(root: &Body, core: &Core) -> Body {
    map_functions(root, |function, usage| {
        rebuild(function, |_, instruction, x| match &instruction.op {
            Op::Scatter { dims, body } if are_filled(x) => as_update(x, dims, body)
                .or_else(|| scatter::into_copies(x, dims, body))
                .or_else(|| one((usage == Usage::Control).then(|| segments::by_rows(x, dims, body, core))??)),
            _ => None,
        })
    })
}

/// `window-rewriter`: a sliding sum of 25 becomes sums of 5 neighbours, and then of 5 of those that lie 5 apart.
pub fn rewrite_windows(root: &Body) -> Body {
    rewrite(root, |_, instruction, x| match &instruction.op {
        Op::ReduceWindow { window, body } if are_filled(x) => one(windows::in_steps(x, window, body)?),
        _ => None,
    })
}

/// `sort-rewriter`: `sort(x, y)` by a key of `x` becomes `gather(x, p), gather(y, p)`, for the order `p` of the keys.
pub fn rewrite_sorts(root: &Body) -> Body {
    map_functions(root, |body, _| {
        let reads = sort::reads(body);
        rebuild(body, |_, instruction, x| match &instruction.op {
            Op::Sort { dimension, comparator } if are_filled(x) => {
                let read = reads.get(&instruction.results[0]).filter(|read| !read.is_empty());
                Some(sort::partly(x, *dimension, comparator, read.map_or(0..1, Clone::clone)))
            }
            &Op::TopK { k: kept @ 1.., largest } if are_filled(x) => {
                sort::Rows { dimension: x[0].rank() - 1, kept }.top(x[0], largest)
            }
            _ => None,
        })
    })
}
