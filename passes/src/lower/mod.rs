//! `lower` narrows the core to what kernels are written for.
//!
//! Afterwards no instruction reads an empty array, bitcasts keep their width, windowed operations and convolutions
//! are reductions and dots of `Windows`, every dot suits the register tile, and a sort runs along the rows of a matrix.

mod bitcast;
mod concatenation;
mod convolution;
mod dot;
mod empty;
mod exchanges;
mod factor;
mod integer_dot;
mod multiply_add;
mod ranks;
mod reduce;
mod scatter;
mod short_rows;
mod sort;
mod sort_keys;
mod tables;
mod update;
mod windows;

pub(crate) use empty::without_empty_arrays;
use hlolift_frontend::{Body, Dims, Op, PadDim, Term};
pub use multiply_add::fuse_multiply_adds;
pub(crate) use scatter::as_update as scatter_as_update;

use crate::dce::dce;
use crate::machine::Machine;
use crate::rewrite::{Role, map_functions, one, rebuild, rewrite};

/// An operand of more bytes does not stay in the second cache.
const LARGE_OPERAND: usize = 1 << 20;
/// This many rows of such an operand stream in side by side as fast as a single run would.
const FEW_STREAMS: usize = 16;

/// With `optimise` off, it builds nothing that is good only once fused.
pub fn lower(root: &Body, machine: Machine, optimise: bool) -> Body {
    let root = map_functions(&dce(&rewrite(root, empty::without_empty_arrays)), |body, _| {
        let reads = sort::reads(body);
        rebuild(body, |_, instruction, x| match &instruction.op {
            Op::Bitcast(element) if element.bits() != x[0].element().bits() => one(bitcast::regroup(x[0], *element)),
            Op::ReduceWindow { window, body } => Some(windows::reduce_window(x, window, body)),
            Op::SelectAndScatter { window, select, scatter } => {
                one(windows::select_and_scatter(x, window, select, scatter))
            }
            Op::Convolution { dims, element } => one(convolution::as_dot([x[0], x[1]], dims, *element, machine)),
            Op::Scatter { dims, body } => {
                scatter_as_update(x, dims, body).or_else(|| scatter::into_copies(x, dims, body))
            }
            Op::Sort { dimension, comparator } => {
                let read = reads.get(&instruction.results[0]).map_or(0..1, Clone::clone);
                Some(sort::partly(x, *dimension, comparator, read, optimise))
            }
            &Op::TopK { k, largest } => sort::Rows { dimension: x[0].rank() - 1, kept: k, optimise }.top(x[0], largest),
            _ => None,
        })
    });
    // Cropping may have left a window nothing but padding.
    let root = dce(&rewrite(&root, empty::without_empty_arrays));
    map_functions(&root, |body, role| {
        let (wanted, fixed) = (dot::wanted_minor_dimensions(body), crate::loops::unchanged(body));
        rebuild(body, |_, instruction, x| match &instruction.op {
            Op::Dot { dims, element } => {
                let product = dot::Product::new(x[0].convert(*element), x[1].convert(*element), dims);
                one(match role {
                    Role::Scalar => product.as_reduction(),
                    Role::Control | Role::Fused => {
                        product.in_loop(&fixed).lowered(machine, wanted[instruction.result().index()])
                    }
                })
            }
            Op::Broadcast { shape, dimensions } if role == Role::Control => {
                one(short_rows::broadcast_by_columns(x[0], shape, dimensions)?)
            }
            gather @ Op::Gather { slice_sizes, .. } if role == Role::Control && machine.vector_bits > 128 => {
                one(tables::widened(gather, slice_sizes, x[0], x[1])?)
            }
            &Op::Concatenate(dimension) if role == Role::Control => one(concatenation::in_groups(x, dimension)?),
            Op::DynamicUpdateSlice if role == Role::Control && optimise => one(update::as_concatenation(x)?),
            Op::Reduce { dimensions, body } if role == Role::Control => reduce::split(x, dimensions, body),
            _ => None,
        })
    })
}

/// The largest divisor of `n` that is at most `limit`.
fn divisor_up_to(n: usize, limit: usize) -> usize {
    (1..=limit.min(n)).rev().find(|d| n.is_multiple_of(*d)).unwrap_or(1)
}

/// Appends zeros along a dimension, up to a multiple of `step`.
fn rounded_up(x: Term<'_>, dimension: usize, step: usize) -> Term<'_> {
    let (size, zero) = (x.shape()[dimension], x.builder.scalar_bits(x.element(), 0));
    x.pad_along(dimension, zero, PadDim { low: 0, high: (size.next_multiple_of(step) - size) as i64, interior: 0 })
}

/// Cuts a dimension into equal parts. Their number becomes a new dimension just before it.
fn cut(x: Term<'_>, dimension: usize, parts: usize) -> Term<'_> {
    let mut shape = x.shape();
    shape[dimension] /= parts;
    shape.insert(dimension, parts);
    x.reshape(&shape)
}

/// Where these dimensions lie once a new one has taken the place `new`.
fn past(dims: &[usize], new: usize) -> Dims {
    dims.iter().map(|&d| d + usize::from(d >= new)).collect()
}
