//! `lower` narrows the core to what kernels are written for. It is required, and chooses nothing for speed.
//!
//! Afterwards no instruction reads an empty array, bitcasts keep their width, a sort runs along the rows of a matrix,
//! and windowed operations are reductions and dots of a view: `convolution(x, k)` becomes `dot(windows(pad(x)), k)`.

mod bitcast;
mod concatenation;
mod convolution;
mod windows;

use hlolift_frontend::{Body, ElementType, Op, Term, Terms};

use crate::dce::dce;
use crate::empty::without_empty_arrays;
use crate::rewrite::{Usage, map_functions, one, rebuild, rewrite};
use crate::sorting::{along_rows, has_kernel, top_k_comparator};

pub fn lower(root: &Body) -> Body {
    let root = map_functions(&dce(&rewrite(root, without_empty_arrays)), |body, usage| {
        rebuild(body, |_, instruction, x| match &instruction.op {
            Op::Bitcast(element) if element.bits() != x[0].element().bits() => one(bitcast::regroup(x[0], *element)),
            Op::ReduceWindow { window, body } => Some(windows::reduce_window(x, window, body)),
            Op::SelectAndScatter { window, select, scatter } => {
                one(windows::select_and_scatter(x, window, select, scatter))
            }
            Op::Convolution { dims, element } => one(convolution::as_dot([x[0], x[1]], dims, *element)),
            &Op::Concatenate(dimension) if usage == Usage::Control => one(concatenation::in_groups(x, dimension)?),
            Op::Sort { dimension, comparator } => Some(sorted(x, *dimension, comparator)),
            &Op::TopK { k, largest } if !has_kernel(&x[0].ty(), k) => Some(top_k_by_sorting(x[0], k, largest)),
            _ => None,
        })
    });
    // Cropping may have left a window nothing but padding.
    dce(&rewrite(&root, without_empty_arrays))
}

fn sorted<'b>(x: &[Term<'b>], dimension: usize, comparator: &Body) -> Terms<'b> {
    along_rows(x, dimension, |rows| x[0].builder.push(Op::Sort { dimension: 1, comparator: comparator.clone() }, rows))
}

fn top_k_by_sorting(x: Term<'_>, k: usize, largest: bool) -> Terms<'_> {
    let last = x.rank() - 1;
    let positions = x.builder.iota(ElementType::S32, &x.shape(), last);
    let all = sorted(&[x, positions], last, &top_k_comparator(x.element(), largest));
    all.iter().map(|x| x.slice_along(last, 0..k, 1)).collect()
}
