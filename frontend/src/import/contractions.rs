//! Dots in all their spellings, convolutions and Fourier transforms.

use std::sync::Arc;

use super::algorithm::product;
use super::reductions::WindowLists;
use super::site::{Built, Site, one};
use crate::syntax::attribute::{fields, find, unquoted};
use crate::syntax::{Parsed, invalid};
use crate::{
    BinaryOp, ConvolutionDims, ConvolutionLayout, Dims, DotDims, DotSide, ElementType, Extended, FftKind, Op, Term,
    other_dims, pick,
};

fn contract<'b, 't>(site: &Site<'_, 'b, 't>, operands: [Term<'b>; 2], dims: DotDims) -> Parsed<'t, Term<'b>> {
    let dims = Arc::new(dims);
    product(site, operands, |element| Op::Dot { dims: dims.clone(), element })
}

fn dot_dims<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, DotDims> {
    let both = |pretty, mlir: &str, hlo: &str| match site.attribute(&[pretty]) {
        Some(text) => match text.split_once('x') {
            Some((lhs, rhs)) => Ok((site.dims_in(lhs.trim())?, site.dims_in(rhs.trim())?)),
            None => invalid(text, "expected `[...] x [...]`"),
        },
        None => {
            let side = |side| site.dims(&[&format!("{side}_{mlir}_dimensions"), &format!("{side}_{hlo}_dims")]);
            Ok((side("lhs")?, side("rhs")?))
        }
    };
    let (batch, contracting) =
        (both("batching_dims", "batching", "batch")?, both("contracting_dims", "contracting", "contracting")?);
    Ok(DotDims {
        lhs: DotSide { batch: batch.0, contracting: contracting.0 },
        rhs: DotSide { batch: batch.1, contracting: contracting.1 },
    })
}

pub(super) fn dot<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if site.attribute(&["sparsity", "sparsity_config"]).is_some() {
        return site.unsupported("structured sparsity is not supported");
    }
    let operands = site.operands()?;
    let dims = match site.operation.name.ends_with(".dot") {
        true => {
            DotDims { lhs: DotSide::new(&[], &[operands[0].rank().saturating_sub(1)]), rhs: DotSide::new(&[], &[0]) }
        }
        false => dot_dims(site)?,
    };
    one(contract(site, operands, dims)?)
}

/// Sums an operand over the labels that nothing else has.
fn summed_out<'b, 't>(
    site: &Site<'_, 'b, 't>,
    x: Term<'b>,
    labels: &[u8],
    needed: &[u8],
) -> Parsed<'t, (Term<'b>, Vec<u8>)> {
    let distinct =
        labels.iter().enumerate().all(|(d, label)| label.is_ascii_alphabetic() && !labels[..d].contains(label));
    if !distinct || labels.len() != x.rank() {
        return site.unsupported("each operand must have one distinct letter for each dimension");
    }
    let dimensions: Dims = (0..x.rank()).filter(|&d| !needed.contains(&labels[d])).collect();
    let kept = labels.iter().copied().filter(|label| needed.contains(label)).collect();
    if dimensions.is_empty() {
        return Ok((x, kept));
    }
    let zero = site.builder.zeros(&crate::ArrayType::scalar(x.element()));
    Ok((site.apply(Op::Reduce { dimensions, body: BinaryOp::Add.body(x.element()) }, &[x, zero])?, kept))
}

pub(super) fn einsum<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let config = unquoted(site.required(&["einsum_config", "config"])?).replace(' ', "");
    let Some((inputs, output)) = config.split_once("->") else { return site.invalid("the configuration lacks `->`") };
    let output = output.as_bytes();
    let (result, labels) = match inputs.split_once(',') {
        None => summed_out(site, site.operands::<1>()?[0], inputs.as_bytes(), output)?,
        Some((left, right)) => {
            let [lhs, rhs] = site.operands()?;
            let (lhs, left) = summed_out(site, lhs, left.as_bytes(), &[right.as_bytes(), output].concat())?;
            let (rhs, right) = summed_out(site, rhs, right.as_bytes(), &[&left, output].concat())?;
            let (batch, contracting): (Vec<u8>, Vec<u8>) =
                left.iter().filter(|l| right.contains(l)).partition(|l| output.contains(l));
            let positions = |wanted: &[u8], labels: &[u8]| {
                wanted.iter().filter_map(|w| labels.iter().position(|l| l == w)).collect()
            };
            let side =
                |labels| DotSide { batch: positions(&batch, labels), contracting: positions(&contracting, labels) };
            let product = contract(site, [lhs, rhs], DotDims { lhs: side(&left), rhs: side(&right) })?;
            let free = left.iter().chain(&right).filter(|label| !batch.contains(label) && !contracting.contains(label));
            (product, batch.iter().chain(free).copied().collect())
        }
    };
    let permutation = output.iter().map(|wanted| labels.iter().position(|label| label == wanted).unwrap_or(usize::MAX));
    site.push(Op::Transpose(permutation.collect()), &[result])
}

/// A dot of each group of the left operand's rows, with all other rows masked to zero.
pub(super) fn ragged_dot<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([lhs, rhs, sizes], dims) = (site.operands()?, dot_dims(site)?);
    let ragged = site.natural(&["lhs_ragged_dimensions", "lhs_ragged_dims"])?;
    let rhs_group = site.dims(&["rhs_group_dimensions", "rhs_group_dims"])?;
    let named = [&dims.lhs.batch[..], &dims.lhs.contracting, &[ragged]].concat();
    let sound = named.iter().all(|&d| d < lhs.rank()) && sizes.rank() > 0 && sizes.element().is_integer();
    site.require(sound, "the dimension numbers or the group sizes do not suit the operands")?;
    if dims.lhs.batch.contains(&ragged) {
        return one(contract(site, [lhs, rhs], dims)?);
    }
    let is_contracting = dims.lhs.contracting.contains(&ragged);
    site.require(
        rhs_group.len() == usize::from(!is_contracting),
        "the right operand has the wrong number of group dimensions",
    )?;

    let sizes = sizes.convert(ElementType::S64);
    let (last, groups) = (sizes.rank() - 1, sizes.shape()[sizes.rank() - 1]);
    let table =
        |d| site.apply(Op::Iota { ty: crate::ArrayType::new(ElementType::S64, &[groups, groups]), dimension: d }, &[]);
    let up_to = table(0)?.le(table(1)?).convert(ElementType::S64);
    let ends = sizes.dot(DotSide::new(&[], &[last]), up_to, DotSide::new(&[], &[0]));

    // The group is a new first dimension. The sizes may vary along the dimensions that precede the ragged one.
    let shape = [&[groups], &lhs.shape()[..]].concat();
    let kin = if is_contracting { dims.lhs.contracting.clone() } else { dims.lhs.free(lhs.rank()) };
    let preceding = dims.lhs.batch.iter().chain(kin.iter().take_while(|&&d| d != ragged));
    let places: Dims = preceding.take(if last == 0 { 0 } else { usize::MAX }).map(|d| d + 1).chain([0]).collect();
    let (ends, sizes) = (site.broadcast(ends, &shape, &places)?, site.broadcast(sizes, &shape, &places)?);
    let row = site.builder.iota(ElementType::S64, &shape, ragged + 1);
    let spread = site.broadcast(lhs, &shape, &other_dims(shape.len(), &[0]))?;
    let masked = (row.ge(ends - sizes) & row.lt(ends)).select(spread, site.builder.zeros(&spread.ty()));

    let shifted = |dims: &[usize]| dims.iter().map(|d| d + 1).collect();
    let mut grouped = DotDims {
        lhs: DotSide { batch: shifted(&dims.lhs.batch), contracting: shifted(&dims.lhs.contracting) },
        rhs: dims.rhs,
    };
    if let [group] = rhs_group[..] {
        grouped.lhs.contracting.push(0);
        grouped.rhs.contracting.push(group);
        return one(contract(site, [masked, rhs], grouped)?);
    }
    let product = contract(site, [masked, rhs], grouped)?;
    let group = dims.lhs.batch.len();
    one(product.transpose(&[&[group], &other_dims(product.rank(), &[group])[..]].concat()))
}

/// One array's layout from its labels: `b01f`, or `[b, 0, 1, f]`.
fn labelled(text: &str, [batch, feature]: [char; 2]) -> Parsed<'_, ConvolutionLayout> {
    let labels: Vec<char> = text.chars().filter(char::is_ascii_alphanumeric).collect();
    let position = |label: char| labels.iter().position(|&other| other == label);
    let spatial = ('0'..='9').map_while(position).collect();
    match (position(batch), position(feature)) {
        (Some(batch), Some(feature)) => Ok(ConvolutionLayout { batch, feature, spatial }),
        _ => invalid(text, format!("these dimension labels lack `{batch}` or `{feature}`")),
    }
}

fn layouts<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, [ConvolutionLayout; 3]> {
    let text = site.required(&["dimension_numbers", "dim_numbers", "dim_labels"])?;
    let inner = text.split_once('<').map_or(text, |(_, inner)| inner);
    if inner.starts_with("raw") {
        let fields = fields(text)?;
        let list =
            |name: String| find(&fields, name.as_str()).or(find(&fields, "raw").filter(|raw| raw.starts_with(&name)));
        let dims = |name| {
            list(name).map_or(Ok(Dims::new()), |value| site.dims_in(value.rsplit('=').next().unwrap_or(value).trim()))
        };
        let layout = |array: &str, batch: &str, feature: &str| {
            let single =
                |role| dims(format!("{array}_{role}_dimension")).map(|dims| dims.first().copied().unwrap_or(0));
            Ok(ConvolutionLayout {
                batch: single(batch)?,
                feature: single(feature)?,
                spatial: dims(format!("{array}_spatial_dimensions"))?,
            })
        };
        return Ok([
            layout("input", "batch", "feature")?,
            layout("kernel", "output_feature", "input_feature")?,
            layout("output", "batch", "feature")?,
        ]);
    }
    let Some(((input, kernel), output)) =
        inner.split_once("->").and_then(|(both, output)| Some((both.split_once(['x', '_'])?, output)))
    else {
        return invalid(text, "expected the labels of the input, the kernel and the output");
    };
    Ok([labelled(input, ['b', 'f'])?, labelled(kernel, ['o', 'i'])?, labelled(output, ['b', 'f'])?])
}

pub(super) fn convolution<'b, 't>(
    site: &Site<'_, 'b, 't>,
    [x, filter]: [Term<'b>; 2],
    padding: Option<Vec<i64>>,
) -> Built<'b, 't> {
    let [input, kernel, output] = layouts(site)?;
    site.require(kernel.spatial.iter().all(|&d| d < filter.rank()), "the kernel has fewer dimensions than labels")?;
    let mut lists = WindowLists::of(site)?;
    lists.padding = padding.unwrap_or(lists.padding);
    if !site.is_hlo() {
        lists.sizes = pick(&filter.shape(), &kernel.spatial).iter().map(|&size| size as i64).collect();
    }
    let window = lists.window(site)?;
    let reversed: Dims =
        kernel.spatial.iter().zip(&lists.reversals).filter(|(_, flag)| **flag != 0).map(|(&d, _)| d).collect();
    let filter = if reversed.is_empty() { filter } else { site.apply(Op::Reverse(reversed), &[filter])? };
    let (feature_groups, batch_groups) =
        (site.natural_or(&["feature_group_count"], 1)?, site.natural_or(&["batch_group_count"], 1)?);
    let precisions = site.attribute(&["precision_config", "operand_precision"]);
    let is_precise = precisions.is_some_and(|list| list.to_ascii_uppercase().contains("HIGH"));
    let dims = Arc::new(ConvolutionDims { input, kernel, output, window, feature_groups, batch_groups, is_precise });
    one(product(site, [x, filter], |element| Op::Convolution { dims: dims.clone(), element })?)
}

pub(super) fn fft<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let kind = site.choice(&["fft_type", "type"], FftKind::ALL, FftKind::name)?;
    site.build(Op::Extended(Extended::Fft { kind, lengths: site.dims(&["fft_length", "length"])? }))
}
