//! Constants and data movement.

use std::sync::Arc;

use super::site::{Built, Site, one};
use crate::syntax::attribute::{float, integer, integers, items};
use crate::syntax::types::Type;
use crate::syntax::{Parsed, invalid, literal};
use crate::{ArrayType, Dims, IndexingDims, Literal, Op, PadDim, SliceDim, Term, Terms, inverse, pick};

/// An array of this type from its literal, or from the scalar that fills it.
fn filled<'b>(site: &Site<'_, 'b, '_>, literal: Literal, ty: &ArrayType) -> Term<'b> {
    match literal.splat() {
        Some(scalar) if literal.ty() != ty || ty.count() > 1 => site.builder.constant(scalar).splat(&ty.shape),
        _ => site.builder.constant(literal),
    }
}

pub(super) fn constant<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let text = site.required(&["value", ""])?;
    if !site.is_hlo() {
        let ty = site.fixed_result(0)?;
        return one(filled(site, literal::mlir(text, &ty, site.importer.program)?, &ty));
    }
    let types = site.fixed_results()?;
    let literals = literal::hlo(text, &types, matches!(site.declared[0].tree, Type::Tuple(_)))?;
    Ok(literals.into_iter().zip(&types).map(|(literal, ty)| filled(site, literal, ty)).collect())
}

pub(super) fn constant_like<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([like], value, element) = (site.operands()?, site.required(&["value"])?, site.result(0)?.element);
    let real = match element.real().float_format() {
        Some(format) if value.starts_with("0x") => {
            let digits = value[2..].split([' ', ':']).next().unwrap_or("");
            u64::from_str_radix(digits, 16).map_or_else(|_| float(value).map(|x| format.encode(x)), Ok)?
        }
        Some(format) => format.encode(float(value)?),
        None => integer(value)? as u64,
    };
    one(site.builder.scalar_bits(element.real(), real).convert(element).splat(&like.shape()))
}

pub(super) fn iota<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    site.build(Op::Iota { ty: site.fixed_result(0)?, dimension: site.natural(&["iota_dimension", "dim"])? })
}

pub(super) fn broadcast_in_dim<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let dimensions = site.dims(&["broadcast_dimensions", "dims", "dimensions"])?;
    one(site.broadcast(site.operands::<1>()?[0], &site.fixed_result(0)?.shape, &dimensions)?)
}

/// In StableHLO, it adds dimensions in front.
pub(super) fn broadcast<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if site.is_hlo() {
        return broadcast_in_dim(site);
    }
    let ([x], added) = (site.operands()?, site.dims(&["broadcast_sizes", "sizes"])?);
    let dimensions: Dims = (added.len()..added.len() + x.rank()).collect();
    one(site.broadcast(x, &[&added[..], &x.shape()].concat(), &dimensions)?)
}

/// The same bytes under another shape and layout.
pub(super) fn bitcast<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([x], ty, order) = (site.operands()?, site.fixed_result(0)?, site.result(0)?.memory_order());
    let operand = site.operation.operands.iter().map(|name| site.scope.named(name)).collect::<Parsed<Vec<_>>>()?;
    let leaf = operand.iter().flat_map(|named| &named.declared.leaves).next();
    let mut memory = leaf.map_or(x, |leaf| x.transpose(&leaf.memory_order()));
    if x.element() != ty.element {
        let parts = ty.element.bits() / x.element().bits();
        if parts > 1 {
            memory = site.reshape(memory, &[ty.count(), parts])?;
        }
        memory = site.apply(Op::Bitcast(ty.element), &[memory])?;
    }
    one(site.reshape(memory, &pick(&ty.shape, &order))?.transpose(&inverse(&order)))
}

pub(super) fn slice<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let Some(ranges) = site.attribute(&["slice", ""]) else {
        let [starts, limits, strides] = ["start_indices", "limit_indices", "strides"].map(|name| site.dims(&[name]));
        return strided_slice(site, site.operands::<1>()?[0], &starts?, &limits?, &strides?);
    };
    let range = |text: &'t str| {
        let numbers = text.trim_matches(['[', ']']).split(':').map(|number| number.trim().parse().ok());
        match numbers.collect::<Option<Dims>>().as_deref() {
            Some(&[start, limit]) => Ok(SliceDim { start, limit, stride: 1 }),
            Some(&[start, limit, stride]) => Ok(SliceDim { start, limit, stride }),
            _ => invalid(text, "expected `start:limit` or `start:limit:stride`"),
        }
    };
    site.build(Op::Slice(items(ranges)?.into_iter().map(range).collect::<Parsed<_>>()?))
}

pub(super) fn strided_slice<'b, 't>(
    site: &Site<'_, 'b, 't>,
    x: Term<'b>,
    starts: &[usize],
    limits: &[usize],
    strides: &[usize],
) -> Built<'b, 't> {
    site.require(
        starts.len() == limits.len() && starts.len() == strides.len(),
        "the starts, limits and strides differ in number",
    )?;
    let slices = (0..starts.len()).map(|d| SliceDim { start: starts[d], limit: limits[d], stride: strides[d] });
    site.push(Op::Slice(slices.collect()), &[x])
}

/// HLO's `1_2x3_4`: for each dimension, numbers between underscores.
pub(super) fn number_table(text: &str) -> Parsed<'_, Vec<Vec<i64>>> {
    text.split('x').map(|row| row.split('_').map(integer).collect()).collect()
}

pub(super) fn pad<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let mut columns = [Vec::new(), Vec::new(), Vec::new()];
    if let Some(text) = site.attribute(&["padding"]) {
        for row in number_table(text)? {
            site.require(matches!(row.len(), 2 | 3), "a padding is `low_high` or `low_high_interior`")?;
            columns.iter_mut().zip(row.into_iter().chain([0])).for_each(|(column, number)| column.push(number));
        }
    } else {
        let names = [["edge_padding_low", "low"], ["edge_padding_high", "high"], ["interior_padding", "interior"]];
        for (column, names) in columns.iter_mut().zip(names) {
            *column = site.attribute(&names).map_or(Ok(Vec::new()), integers)?;
        }
    }
    padded(site, &site.operands, &columns)
}

pub(super) fn padded<'b, 't>(
    site: &Site<'_, 'b, 't>,
    operands: &[Term<'b>],
    [low, high, interior]: &[Vec<i64>; 3],
) -> Built<'b, 't> {
    site.require(low.len() == high.len() && low.len() == interior.len(), "the paddings differ in number")?;
    site.require(interior.iter().all(|&n| n >= 0), "interior padding must not be negative")?;
    let pads = (0..low.len()).map(|d| PadDim { low: low[d], high: high[d], interior: interior[d] as usize });
    site.push(Op::Pad(pads.collect()), operands)
}

/// The operands, with any vector of start indices, as older XLA has it, taken apart.
pub(super) fn with_scalar_starts<'b>(operands: &[Term<'b>], arrays: usize) -> Terms<'b> {
    match operands.split_at_checked(arrays) {
        Some((arrays, &[starts])) if starts.shape()[..] == [arrays[0].rank()] => {
            let scalars = (0..starts.count()).map(|d| starts.slice_along(0, d..d + 1, 1).reshape(&[]));
            arrays.iter().copied().chain(scalars).collect()
        }
        _ => operands.into(),
    }
}

pub(super) fn dynamic_slice<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let sizes = site.dims(&["slice_sizes", "sizes", "dynamic_slice_sizes"])?;
    site.push(Op::DynamicSlice(sizes), &with_scalar_starts(&site.operands, 1))
}

pub(super) fn dynamic_update_slice<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    site.push(Op::DynamicUpdateSlice, &with_scalar_starts(&site.operands, 2))
}

pub(super) fn indexing_dims<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, Arc<IndexingDims>> {
    Ok(Arc::new(IndexingDims {
        window: site.dims(&["offset_dims", "update_window_dims"])?,
        collapsed: site.dims(&["collapsed_slice_dims", "inserted_window_dims"])?,
        index_map: site.dims(&["start_index_map", "scatter_dims_to_operand_dims"])?,
        operand_batching: site.dims(&["operand_batching_dims", "input_batching_dims"])?,
        indices_batching: site.dims(&["start_indices_batching_dims", "scatter_indices_batching_dims"])?,
        index_vector: site.natural_or(&["index_vector_dim"], 0)?,
        is_sorted: site.flag("indices_are_sorted", false)?,
    }))
}

pub(super) fn gather<'b, 't>(site: &Site<'_, 'b, 't>, operands: &[Term<'b>], slice_sizes: Dims) -> Built<'b, 't> {
    site.push(Op::Gather { dims: indexing_dims(site)?, slice_sizes }, operands)
}

/// `result[b..., p..., i..., q...] = x[b..., p..., index[b..., i...], q...]`.
pub(super) fn torch_index_select<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [x, index] = site.operands()?;
    let axis =
        |name, rank: usize| integer(site.required(&[name])?).map(|n| if n < 0 { n + rank as i64 } else { n } as usize);
    let (dimension, batch) = (axis("dim", x.rank())?, axis("batch_dims", index.rank())?);
    site.require(
        batch <= dimension && dimension < x.rank() && batch <= index.rank(),
        "`dim` or `batch_dims` is out of range",
    )?;
    let after_index = dimension + index.rank() - batch;
    let dims = IndexingDims {
        window: (batch..dimension).chain(after_index..after_index + x.rank() - dimension - 1).collect(),
        collapsed: [dimension][..].into(),
        index_map: [dimension][..].into(),
        operand_batching: (0..batch).collect(),
        indices_batching: (0..batch).collect(),
        index_vector: index.rank(),
        is_sorted: false,
    };
    let size = |(d, size): (usize, usize)| if d < batch || d == dimension { size.min(1) } else { size };
    site.build(Op::Gather { dims: Arc::new(dims), slice_sizes: x.shape().into_iter().enumerate().map(size).collect() })
}
