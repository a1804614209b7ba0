//! Annotations, the edges of manual regions, and the shardings of a program's parameters and results.

use std::sync::Arc;

use super::super::site::{Built, Site};
use super::super::{Importer, custom_calls};
use super::collectives::Mode;
use super::{annotation, frontend_attribute, read};
use crate::syntax::attribute::find;
use crate::syntax::sharding::{self, Axis, Tiling};
use crate::syntax::types::Tensor;
use crate::syntax::{Attribute, Function, Language, Parsed, invalid, unsupported};
use crate::{ArrayType, Builder, Effect, ElementType, Extended, Groups, Op, Reshard, Sharding, Term, Terms};

/// The custom calls that enter and leave a manual region.
pub(in crate::import) const EDGES: [&str; 4] =
    ["SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"];
const UNREDUCED: &str = "in this form a manual region cannot take or give an unreduced array; export StableHLO";

fn reshard<'b, 't>(x: Term<'b>, from: Sharding, to: Sharding, at: &'t str) -> Parsed<'t, Term<'b>> {
    // Every device has these whole already, and sizes must stay constants.
    if from.is_whole() && to.is_whole() && (x.rank() == 0 || x.literal().is_some()) {
        return Ok(x);
    }
    let op = Op::Extended(Extended::Reshard(Arc::new(Reshard { from, to })));
    x.builder.try_push(op, &[x]).map(|results| results[0]).or_else(|error| invalid(at, error.0))
}

impl<'t> Importer<'t> {
    fn tilings(&self, value: &'t str) -> Parsed<'t, Vec<Tiling>> {
        read(self.program.resolved(value), self.program.language, |text| sharding::tilings(text, &self.grid.meshes))
    }

    /// The devices along some axes of a tiling's mesh, in every replica.
    fn groups_along(&self, tiling: &Tiling, axes: &[Axis], at: &'t str) -> Parsed<'t, Groups> {
        let (grid, devices) = (&self.grid, &tiling.mesh.devices);
        if devices.len() != grid.partitions {
            return invalid(
                at,
                format!("this is for {} devices, but the program has {}", devices.len(), grid.partitions),
            );
        }
        let lines = Groups::new(tiling.mesh.lines(axes), grid.partitions).filter(Groups::has_all_devices);
        let groups = lines
            .and_then(|lines| Groups::new(Mode::CrossPartition.devices(grid, &lines.lists().to_vec()), grid.count()));
        groups.map_or_else(|| invalid(at, "a sharding must name each device once, and each axis at most once"), Ok)
    }

    /// A tiling as the sharding of an array of this rank, along the axes that `counts` accepts.
    fn sharding(
        &self,
        tiling: &Tiling,
        rank: usize,
        counts: impl Fn(&Axis) -> bool,
        at: &'t str,
    ) -> Parsed<'t, Sharding> {
        let kept = |axes: &Vec<Axis>| axes.iter().filter(|axis| axis.size > 1 && counts(axis)).cloned().collect();
        let dimensions: Vec<Vec<Axis>> = tiling.dimensions.iter().map(kept).collect();
        if dimensions.iter().all(Vec::is_empty) {
            return Ok(Sharding::default());
        }
        if dimensions.len() != rank {
            return invalid(at, format!("this sharding has {} dimensions, but its array has {rank}", dimensions.len()));
        }
        self.groups_along(tiling, &dimensions.concat(), at)?;
        let cuts = dimensions.iter().enumerate().filter(|(_, axes)| !axes.is_empty());
        cuts.map(|(d, axes)| Ok((d, self.groups_along(tiling, axes, at)?))).collect()
    }

    /// What an annotation asks for each of some arrays. It may leave one open, and cannot cut one unevenly.
    fn annotated(&self, value: Option<&'t str>, types: &[ArrayType]) -> Parsed<'t, Vec<Option<Sharding>>> {
        let Some(at) = value.filter(|_| self.grid.reads_shardings()) else { return Ok(vec![None; types.len()]) };
        let tilings = self.tilings(at)?;
        // A list that also counts tokens cannot be matched to the arrays.
        if tilings.len() != types.len() {
            return Ok(vec![None; types.len()]);
        }
        let sharding = |(tiling, ty): (&Tiling, &ArrayType)| {
            let sharding = self.sharding(tiling, ty.rank(), |_| true, at)?.dividing(&ty.shape);
            Ok((!(sharding.is_whole() && tiling.is_open)).then_some(sharding))
        };
        tilings.iter().zip(types).map(sharding).collect()
    }

    /// The two shardings of a stack of arrays: over the stack too, and of one device's row of it.
    fn stacked(&self, rows: usize, sharding: Option<Sharding>) -> (Sharding, Sharding) {
        let grid = &self.grid;
        let mode = if grid.is_partitioned { Mode::Flattened } else { Mode::CrossReplica };
        let across = Groups::new(mode.devices(grid, &vec![(0..rows as u32).collect()]), grid.count());
        let row: Sharding =
            sharding.unwrap_or_default().cuts().iter().map(|(d, groups)| (d + 1, groups.clone())).collect();
        (row.cuts().iter().cloned().chain(across.map(|groups| (0, groups))).collect(), row)
    }

    /// The type in which the caller of all devices gives a parameter.
    pub(in crate::import) fn over_devices(&self, ty: ArrayType, leaf: &Tensor, at: &'t str) -> Parsed<'t, ArrayType> {
        let Some(rows) = self.grid.stack() else { return Ok(ty) };
        let stacked = ArrayType::new(ty.element, &[&[rows], &ty.shape[..]].concat());
        match leaf.size_of {
            Some(_) => unsupported(at, "bounded arrays cannot be stacked for several devices"),
            None if stacked.is_within_limits() => Ok(stacked),
            None => invalid(at, format!("{stacked} is too large")),
        }
    }

    /// The entry's arguments as its text takes them, from the parameters of [`Self::over_devices`].
    pub(in crate::import) fn arguments_on_devices<'b>(
        &self,
        entry: &Function<'t>,
        mut parameters: &[Term<'b>],
    ) -> Built<'b, 't> {
        let (mut arguments, stack) = (Terms::new(), self.grid.stack());
        for argument in &entry.body.arguments {
            let leaves = parameters.split_off(..self.declared(argument.ty)?.leaves.len()).unwrap_or_default();
            let declared = |x: &Term| ArrayType::new(x.element(), &x.shape()[usize::from(stack.is_some())..]);
            let types: Vec<_> = leaves.iter().map(declared).collect();
            let shardings = self.annotated(annotation(&argument.attributes), &types)?;
            for ((&x, ty), sharding) in leaves.iter().zip(types).zip(shardings) {
                arguments.push(match (stack, sharding) {
                    (Some(rows), sharding) => {
                        let (all, row) = self.stacked(rows, sharding);
                        reshard(x, all, row, argument.ty)?.reshape(&ty.shape)
                    }
                    (None, Some(sharding)) => reshard(x, sharding.clone(), sharding, argument.ty)?,
                    (None, None) => x,
                });
            }
        }
        Ok(arguments)
    }

    /// The entry's results as the caller of all devices gets them.
    pub(in crate::import) fn results_over_devices<'b>(
        &self,
        entry: &Function<'t>,
        results: Terms<'b>,
        leaves: &[Tensor],
    ) -> Built<'b, 't> {
        if self.grid.count() == 1 {
            return Ok(results);
        }
        let types: Vec<_> = results.iter().map(|x| x.ty()).collect();
        let mut shardings = vec![None; types.len()];
        if self.program.language == Language::Hlo {
            let is_root = |name| entry.body.returned == [name];
            let root = entry.body.operations.iter().find(|operation| is_root(operation.results[0].0));
            shardings = self.annotated(root.and_then(|root| find(&root.attributes, "sharding")), &types)?;
        } else {
            let mut first = 0;
            for (&ty, attributes) in entry.result_types.iter().zip(&entry.result_attributes) {
                let range = first..first + self.declared(ty)?.leaves.len();
                first = range.end;
                shardings[range.clone()].clone_from_slice(&self.annotated(annotation(attributes), &types[range])?);
            }
        }
        let place = |((x, sharding), leaf): ((Term<'b>, Option<Sharding>), &Tensor)| match (self.grid.stack(), sharding)
        {
            (Some(rows), sharding) => {
                self.over_devices(x.ty(), leaf, entry.name)?;
                let (all, row) = self.stacked(rows, sharding);
                reshard(x.reshape(&[&[1], &x.shape()[..]].concat()), row, all, entry.name)
            }
            (None, Some(sharding)) => reshard(x, sharding.clone(), sharding, entry.name),
            (None, None) => Ok(x),
        };
        results.into_iter().zip(shardings).zip(leaves).map(place).collect()
    }
}

/// `sdy.sharding_constraint`, the custom call `Sharding` and their like. One that cuts nothing is passed over, as
/// whatever needs an array whole gathers it.
pub(in crate::import) fn constraint<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let is_shardy = site.operation.name.starts_with("sdy.");
    let value = annotation(&site.operation.attributes).or(site.attribute(&[""]).filter(|_| is_shardy));
    let types: Vec<_> = site.operands.iter().map(|x| x.ty()).collect();
    let constrain = |(&x, sharding): (&Term<'b>, Option<Sharding>)| match sharding {
        Some(sharding) if !sharding.is_whole() => reshard(x, sharding.clone(), sharding, site.operation.name),
        _ => Ok(x),
    };
    site.operands.iter().zip(site.importer.annotated(value, &types)?).map(constrain).collect()
}

/// GSPMD's way into a manual region or out of it: the operand's sharding gives way to the result's, with no exchange.
pub(in crate::import) fn gspmd_edge<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([x], importer) = (site.operands()?, site.importer);
    if !importer.grid.reads_shardings() {
        return Ok(site.operands.clone());
    }
    let sharding = |attributes: &[Attribute<'t>]| {
        let Some(at) = annotation(attributes) else { return Ok(Sharding::default()) };
        match &importer.tilings(at)?[..] {
            [tiling] if tiling.unreduced.is_empty() => importer.sharding(tiling, x.rank(), |_| true, at),
            [_] => unsupported(at, UNREDUCED),
            _ => invalid(at, "expected the sharding of one array"),
        }
    };
    let from = sharding(site.scope.attributes_of(site.operation.operands[0]))?;
    let to = sharding(&site.operation.attributes)?;
    // A cut that stays is only an annotation, and may be uneven.
    let is_idle = |cut: &(usize, Groups)| {
        from.cuts().contains(cut) && to.cuts().contains(cut) && x.shape()[cut.0] % cut.1.size() != 0
    };
    let [from, to] = [&from, &to].map(|sharding| sharding.cuts().iter().filter(|cut| !is_idle(cut)).cloned().collect());
    Ok([reshard(x, from, to, site.operation.name)?][..].into())
}

/// How an array lies outside a region of Shardy's, and which of those axes are manual.
struct Edge<'t> {
    tiling: Tiling,
    manual: Vec<String>,
    at: &'t str,
}

fn shardy_attribute<'t>(site: &Site<'_, '_, 't>, name: &str) -> Option<&'t str> {
    frontend_attribute(&site.operation.attributes, &format!("xla.sdy.{name}")).or(site.attribute(&[name]))
}

/// From `in_shardings` or `out_shardings`, and `manual_axes`.
fn listed_edges<'t>(site: &Site<'_, '_, 't>, arrays: &[Term], name: &str) -> Parsed<'t, Vec<Edge<'t>>> {
    let attribute = |name| shardy_attribute(site, name).map_or_else(|| site.required(&[name]), Ok);
    let (at, manual) =
        (attribute(name)?, read(attribute("manual_axes")?, site.importer.program.language, sharding::axis_names)?);
    let mut tilings = site.importer.tilings(at)?;
    if tilings.len() != arrays.len() {
        // Tokens have shardings too, of no dimensions. So do scalars, which need none.
        let mut of_arrays = std::mem::take(&mut tilings).into_iter().filter(|tiling| !tiling.dimensions.is_empty());
        tilings.extend(
            arrays.iter().map_while(|x| if x.rank() == 0 { Some(Tiling::default()) } else { of_arrays.next() }),
        );
        site.require(tilings.len() == arrays.len() && of_arrays.next().is_none(), "each array needs a sharding")?;
    }
    Ok(tilings.into_iter().map(|tiling| Edge { tiling, manual: manual.clone(), at }).collect())
}

/// In XLA's dumps the whole arrays have ordinary annotations, whose manual axes are those that make the shards smaller.
fn annotated_edges<'t>(site: &Site<'_, '_, 't>, is_entry: bool) -> Parsed<'t, Vec<Edge<'t>>> {
    let annotated = |attributes| match annotation(attributes) {
        Some(at) => Ok((site.importer.tilings(at)?, at)),
        None => site.invalid("a whole array has no sharding"),
    };
    let of_results = (!is_entry).then(|| annotated(&site.operation.attributes)).transpose()?;
    let (mut edges, mut results) = (Vec::new(), site.fixed_results()?.into_iter());
    for (position, name) in site.operation.operands.iter().enumerate() {
        // A token has no array.
        let Some(x) = site.scope.named(name)?.leaves.first().copied() else { continue };
        let (tiling, at) = match &of_results {
            Some((tilings, at)) => (tilings.get(position).or(tilings.first()).cloned(), *at),
            None => annotated(site.scope.attributes_of(name)).map(|(tilings, at)| (tilings.first().cloned(), at))?,
        };
        let (Some(tiling), Some(result)) = (tiling, results.next()) else {
            return site.invalid("each array needs a sharding");
        };
        if !tiling.unreduced.is_empty() {
            return unsupported(at, UNREDUCED);
        }
        let (whole, shard) = if is_entry { (x.shape(), result.shape) } else { (result.shape, x.shape()) };
        let mut manual = Vec::new();
        for ((axes, whole), mut size) in tiling.dimensions.iter().zip(whole).zip(shard) {
            for axis in axes {
                manual.extend((size < whole).then(|| axis.name.clone()));
                size = size.saturating_mul(axis.size);
            }
        }
        edges.push(Edge { tiling, manual, at });
    }
    Ok(edges)
}

/// Takes arrays into a region of Shardy's or out of it. Inside they are still cut along the axes that are not manual.
fn shardy_edge<'b, 't>(site: &Site<'_, 'b, 't>, arrays: &[Term<'b>], is_entry: bool) -> Built<'b, 't> {
    let (importer, name) = (site.importer, if is_entry { "in_shardings" } else { "out_shardings" });
    if !importer.grid.reads_shardings() || arrays.is_empty() {
        return Ok(arrays.into());
    }
    let is_listed = !site.operation.regions.is_empty() || shardy_attribute(site, name).is_some();
    let edges = if is_listed { listed_edges(site, arrays, name)? } else { annotated_edges(site, is_entry)? };
    let cross = |(&x, &Edge { ref tiling, ref manual, at }): (&Term<'b>, &Edge<'t>)| {
        let is_manual = |axis: &Axis| manual.contains(&axis.name);
        let is_ordered = tiling.dimensions.iter().all(|axes| axes.is_sorted_by_key(|axis| !is_manual(axis)));
        site.require(is_ordered, "in a dimension's sharding the manual axes must come first")?;
        let cut_along = |counts: &dyn Fn(&Axis) -> bool| importer.sharding(tiling, x.rank(), counts, at);
        let (mut outside, mut inside) = (cut_along(&|_| true)?, cut_along(&|axis| !is_manual(axis))?);
        let from = if is_entry { &outside } else { &inside };
        if from.dividing(&x.shape()) != *from {
            (outside, inside) = (cut_along(&is_manual)?, Sharding::default());
        }
        let unreduced: Vec<_> = tiling.unreduced.iter().filter(|axis| is_manual(axis)).cloned().collect();
        let summed = (!unreduced.is_empty()).then(|| importer.groups_along(tiling, &unreduced, at)).transpose()?;
        // Outside, an unreduced array is held as its sum. Inside, one device's term is that sum, and the others' are 0.
        match (is_entry, summed) {
            (true, None) => reshard(x, outside, inside, at),
            (true, Some(groups)) => {
                let x = reshard(x, outside, inside, at)?;
                Ok(site.builder.device().position_in(&groups).equals(0).select(x, site.builder.zeros(&x.ty())))
            }
            (false, None) => reshard(x, inside, outside, at),
            (false, Some(groups)) => reshard(x.all_reduce(&groups, &|a, b| a + b), inside, outside, at),
        }
    };
    arrays.iter().zip(&edges).map(cross).collect()
}

pub(in crate::import) fn manual_computation<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [region] = &site.operation.regions[..] else { return site.invalid("there must be one region") };
    let results = site.scope.inner(region)?.run(region, &shardy_edge(site, &site.operands, true)?, &[])?;
    site.builder.locate(&site.importer.location(site.operation));
    shardy_edge(site, &results, false)
}

/// The custom calls that stand for the edges of a `manual_computation` in HLO.
pub(in crate::import) fn shardy_call<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    shardy_edge(site, &site.operands, custom_calls::target(site.operation) == Some(EDGES[2]))
}

/// Builds a call out of the program. If it is placed on one device, only that one makes it, and hands on the results.
pub(in crate::import) fn on_its_device<'b, 't>(
    site: &Site<'_, 'b, 't>,
    effect: Effect,
    operands: &[Term<'b>],
) -> Built<'b, 't> {
    let (importer, grid, at) = (site.importer, &site.importer.grid, site.operation.name);
    let tilings =
        annotation(&site.operation.attributes).filter(|_| grid.reads_shardings()).map(|value| importer.tilings(value));
    let Some(chosen) = tilings.transpose()?.and_then(|tilings| tilings.first()?.mesh.only_device()) else {
        return site.push(effect.into(), operands);
    };
    let order = [chosen].into_iter().chain((0..grid.partitions as u32).filter(|&other| other != chosen)).collect();
    let groups = Groups::new(Mode::CrossPartition.devices(grid, &vec![order]), grid.count());
    let Some(groups) = groups else { return site.invalid(format!("there is no device {chosen}")) };
    let types: Vec<_> = operands.iter().map(|x| x.ty()).collect();
    let (idle, busy) = (Builder::new("idle"), Builder::new("call_out"));
    let [_, arguments] =
        [&idle, &busy].map(|builder| types.iter().map(|ty| builder.parameter(ty.clone())).collect::<Terms>());
    busy.locate(&site.builder.location());
    let results = busy.try_push(effect.into(), &arguments).or_else(|error| site.invalid(error))?;
    let zeros: Terms = results.iter().map(|result| idle.zeros(&result.ty())).collect();
    // All devices must take part in gathering the operands, so that comes before the branch.
    let whole = operands.iter().map(|&x| reshard(x, Sharding::default(), Sharding::default(), at));
    let branch = site.builder.device().position_in(&groups).convert(ElementType::S32);
    let operands = [Ok(branch)].into_iter().chain(whole).collect::<Parsed<Terms>>()?;
    let results = site.push(Op::Case(vec![busy.finish(&results), idle.finish(&zeros)]), &operands)?;
    Ok(results.iter().map(|result| result.broadcast_in(&groups)).collect())
}
