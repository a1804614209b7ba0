//! Operations that hold a function of scalars, windows, and batch normalisation.

use super::elementwise::by_name;
use super::movement::{indexing_dims, number_table};
use super::operations::bare;
use super::scope::{Closure, Role};
use super::site::{Built, Site};
use crate::syntax::attribute::{find, float, integer, integers, spaced_fields};
use crate::syntax::{Parsed, invalid};
use crate::{ArrayType, BatchNormKind, Body, Builder, Extended, Op, PadDim, Sliding, Term, Terms, WindowDim};

/// The function that HLO names in an attribute, or that MLIR has as a region.
pub(super) fn scalar_function<'t>(site: &Site<'_, '_, 't>, attribute: &str, region: usize) -> Parsed<'t, Body> {
    let Some(region) = site.operation.regions.get(region) else {
        return site.importer.function(site.required(&[attribute])?, Role::Scalar);
    };
    let (captures, passed) = site.scope.captures(std::slice::from_ref(region))?;
    if !passed.is_empty() {
        return site.unsupported("its region uses a value from outside that is not a constant");
    }
    site.importer.close(region, &Closure { name: "region", captures: Some(&captures), ..Closure::default() })
}

/// Converts arrays to the types that a function takes, which StableHLO allows to be wider.
pub(super) fn promoted<'b>(terms: &[Term<'b>], function: &Body) -> Terms<'b> {
    let promote = |(position, &term): (usize, &Term<'b>)| match function.parameters().get(position) {
        Some(&parameter) if function.ty(parameter).element.kind() == term.element().kind() => {
            term.convert(function.ty(parameter).element)
        }
        Some(&parameter) if function.ty(parameter).element.is_integer() && term.element().is_integer() => {
            term.convert(function.ty(parameter).element)
        }
        _ => term,
    };
    terms.iter().enumerate().map(promote).collect()
}

pub(super) fn reduce<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let body = match site.attribute(&["applies"]) {
        Some(name) => {
            let builder = Builder::new(&bare(name));
            let scalar = ArrayType::scalar(site.result(0)?.element);
            let operands = [builder.parameter(scalar.clone()), builder.parameter(scalar)];
            builder.finish(&by_name(site, &bare(name), &operands)?)
        }
        None => scalar_function(site, "to_apply", 0)?,
    };
    let operands = promoted(&site.operands, &body);
    site.push(Op::Reduce { dimensions: site.dims(&["dimensions"])?, body }, &operands)
}

/// A window as lists with one entry for each dimension, but two in `padding`. An empty list holds the defaults.
#[derive(Default)]
pub(super) struct WindowLists {
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
    pub padding: Vec<i64>,
    pub base_dilations: Vec<i64>,
    pub window_dilations: Vec<i64>,
    pub reversals: Vec<i64>,
}

impl WindowLists {
    pub fn of<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, Self> {
        let fields = site.attribute(&["window"]).filter(|_| site.is_hlo()).map_or(Ok(Vec::new()), spaced_fields)?;
        let list = |hlo_name, mlir_names: &[&str]| match find(&fields, hlo_name) {
            Some(table) => Ok(number_table(table)?.concat()),
            None => site.attribute(mlir_names).map_or(Ok(Vec::new()), integers),
        };
        Ok(WindowLists {
            sizes: list("size", &["window_dimensions"])?,
            strides: list("stride", &["window_strides", "stride"])?,
            padding: list("pad", &["padding", "pad"])?,
            base_dilations: list("lhs_dilate", &["base_dilations", "lhs_dilation", "lhs_dilate"])?,
            window_dilations: list("rhs_dilate", &["window_dilations", "rhs_dilation", "rhs_dilate"])?,
            reversals: list("rhs_reversal", &["window_reversal", "reverse"])?,
        })
    }

    pub fn window<'t>(&self, site: &Site<'_, '_, 't>) -> Parsed<'t, Vec<WindowDim>> {
        let rank = self.sizes.len();
        let positive = [&self.strides, &self.base_dilations, &self.window_dilations];
        let agree = positive.iter().chain([&&self.reversals]).all(|list| list.is_empty() || list.len() == rank);
        site.require(agree && [0, 2 * rank].contains(&self.padding.len()), "the window's lists differ in length")?;
        let sound = positive.into_iter().flatten().all(|&n| n > 0) && self.sizes.iter().all(|&n| n >= 0);
        site.require(sound, "a window's sizes, strides and dilations must be positive")?;
        let at = |list: &[i64], d: usize| list.get(d).map_or(1, |&n| n as usize);
        let edge = |position: usize| self.padding.get(position).copied().unwrap_or(0);
        let dimension = |d| WindowDim {
            sliding: Sliding {
                size: at(&self.sizes, d),
                stride: at(&self.strides, d),
                dilation: at(&self.window_dilations, d),
            },
            pad: PadDim { low: edge(2 * d), high: edge(2 * d + 1), interior: at(&self.base_dilations, d) - 1 },
        };
        Ok((0..rank).map(dimension).collect())
    }
}

pub(super) fn windows<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let window = WindowLists::of(site)?.window(site)?;
    site.require(window.iter().all(|w| w.pad == PadDim::default()), "these windows cannot have padding")?;
    site.build(Op::Windows(window.iter().map(|w| w.sliding).collect()))
}

pub(super) fn reduce_window<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let body = scalar_function(site, "to_apply", 0)?;
    let operands = promoted(&site.operands, &body);
    site.push(Op::ReduceWindow { window: WindowLists::of(site)?.window(site)?, body }, &operands)
}

pub(super) fn select_and_scatter<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (mut select, scatter) = (scalar_function(site, "select", 0)?, scalar_function(site, "scatter", 1)?);
    let operands = site.operands::<3>()?.map(|term| promoted(&[term], &scatter)[0]);
    let (narrow, wide) = (ArrayType::scalar(site.operands[0].element()), ArrayType::scalar(operands[0].element()));
    if wide.element.is_complex() {
        return site.unsupported("complex numbers are not supported here");
    }
    if narrow != wide && select.types(select.parameters()) == [narrow.clone(), narrow.clone()] {
        select = Builder::function("select", &[wide.clone(), wide], |builder, x| {
            builder.inline(&select, &[x[0].convert(narrow.element), x[1].convert(narrow.element)]).to_vec()
        });
    }
    site.push(Op::SelectAndScatter { window: WindowLists::of(site)?.window(site)?, select, scatter }, &operands)
}

pub(super) fn scatter<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let body = scalar_function(site, "to_apply", 0)?;
    site.first_operand()?;
    let (inputs, rest) = site.operands.split_at(site.operands.len() / 2);
    let operands = [&promoted(inputs, &body), &rest[..1], &promoted(&rest[1..], &body)].concat();
    site.push(Op::Scatter { dims: indexing_dims(site)?, body }, &operands)
}

pub(super) fn sort<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let rank = site.first_operand()?.rank() as i64;
    let dimension = match site.attribute(&["dimension"]) {
        _ if site.is_hlo() => site.natural(&["dimensions"])? as i64,
        Some(value) => integer(value)?,
        None => -1,
    };
    site.require((-rank..rank).contains(&dimension), "the dimension to sort does not exist")?;
    site.build(Op::Sort {
        dimension: dimension.rem_euclid(rank) as usize,
        comparator: scalar_function(site, "to_apply", 0)?,
    })
}

pub(super) fn batch_norm<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let Some(&kind) = BatchNormKind::ALL.iter().find(|kind| bare(kind.name()) == bare(site.operation.name)) else {
        return invalid(site.operation.name, "expected a batch normalisation");
    };
    let epsilon = (float(site.required(&["epsilon"])?)? as f32).to_bits();
    site.build(Op::Extended(Extended::BatchNorm { kind, epsilon, feature: site.natural(&["feature_index"])? }))
}
