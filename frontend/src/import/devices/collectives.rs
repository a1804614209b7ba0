//! The collectives, transfers between devices, and a device's own numbers.

use super::super::Importer;
use super::super::control::mapped;
use super::super::operations::bare;
use super::super::reductions::{promoted, scalar_function};
use super::super::site::{Built, Site, one};
use super::{Grid, is_host_transfer};
use crate::syntax::attribute::{fields, find, integer, keyword};
use crate::syntax::sharding::Lists;
use crate::syntax::{Fault, Language, Operation, Parsed};
use crate::{ArrayType, Body, Combiner, ElementType, Exchange, Groups, Literal, MAX_ELEMENTS, Pair, Term, Terms};

/// What the numbers in an operation's groups or pairs stand for.
#[derive(Clone, Copy)]
pub(super) enum Mode {
    CrossReplica,
    CrossPartition,
    CrossReplicaAndPartition,
    Flattened,
}

pub(super) fn is_transfer(operation: &Operation) -> bool {
    matches!(bare(operation.name).trim_end_matches("_done"), "send" | "recv")
}

fn channel(operation: &Operation) -> Option<i64> {
    let handle = || find(&fields(find(&operation.attributes, "channel_handle")?).ok()?, "handle");
    integer(find(&operation.attributes, "channel_id").or_else(handle)?).ok()
}

impl Mode {
    /// `None` for what is no collective or transfer.
    pub fn of(operation: &Operation, language: Language) -> Option<Self> {
        let has_channel = channel(operation).is_some_and(|channel| channel > 0 || language == Language::Hlo);
        let is_global = find(&operation.attributes, "use_global_device_ids").is_some_and(|flag| flag != "false");
        let implied = match &*bare(operation.name) {
            _ if operation.name.starts_with("sdy.") => return None,
            "all_reduce" | "all_gather" | "reduce_scatter" | "cross_replica_sum" if is_global => Self::Flattened,
            "all_reduce" | "all_gather" | "reduce_scatter" | "cross_replica_sum" => Self::CrossReplicaAndPartition,
            "all_to_all" | "collective_permute" | "collective_broadcast" => Self::CrossPartition,
            _ if is_transfer(operation) => Self::CrossPartition,
            _ => return None,
        };
        Some(match find(&operation.attributes, "mode").map(keyword) {
            Some("cross_replica") => Self::CrossReplica,
            Some("cross_partition") => Self::CrossPartition,
            Some("cross_replica_and_partition") => Self::CrossReplicaAndPartition,
            Some("flattened_id") => Self::Flattened,
            _ if has_channel || is_global => implied,
            _ => Self::CrossReplica,
        })
    }

    /// How many numbers there are, and what they number.
    fn range(self, grid: &Grid) -> (usize, &'static str) {
        match self {
            Self::CrossReplica | Self::CrossReplicaAndPartition => (grid.replicas, "replicas"),
            Self::CrossPartition => (grid.partitions, "partitions"),
            Self::Flattened => (grid.count(), "devices"),
        }
    }

    /// The lists of devices that lists of such numbers stand for.
    pub fn devices(self, grid: &Grid, lists: &Lists) -> Lists {
        let (replicas, partitions) = (grid.replicas as u32, grid.partitions as u32);
        let in_partition = |list: &[u32], p: u32| -> Vec<u32> { list.iter().map(|r| r * partitions + p).collect() };
        let expand = |list: &Vec<u32>| -> Lists {
            match self {
                Self::CrossReplica => (0..partitions).map(|p| in_partition(list, p)).collect(),
                Self::CrossPartition => {
                    (0..replicas).map(|r| list.iter().map(|p| r * partitions + p).collect()).collect()
                }
                Self::CrossReplicaAndPartition => vec![(0..partitions).flat_map(|p| in_partition(list, p)).collect()],
                Self::Flattened => vec![list.clone()],
            }
        };
        lists.iter().flat_map(expand).collect()
    }
}

/// Adds to the fault of a collective among all replicas or partitions that the text does not say how many those are.
pub(in crate::import) fn explained<'t>(
    mut fault: Fault<'t>,
    operation: &Operation<'t>,
    importer: &Importer<'t>,
) -> Fault<'t> {
    let (grid, language) = (&importer.grid, importer.program.language);
    let Some(mode) = Mode::of(operation, language).filter(|_| !is_host_transfer(operation)) else { return fault };
    let lists = grid.lists_of(operation, importer.input.text(), importer.program);
    let is_among_all = lists.is_ok_and(|lists| lists.into_iter().flatten().all(|list| list.is_empty()));
    let needs_replicas = is_among_all && !matches!(mode, Mode::CrossPartition) && !grid.states_replicas;
    let needs_partitions = !grid.states_partitions
        && match mode {
            Mode::CrossReplica => false,
            Mode::CrossPartition | Mode::Flattened => is_among_all,
            Mode::CrossReplicaAndPartition => true,
        };
    let (what, count, hlo_name, mlir_name) = match (needs_replicas, needs_partitions) {
        _ if fault.unsupported || !std::ptr::eq(fault.at, operation.name) => return fault,
        (true, _) => ("replica", grid.replicas, "replica_count", "mhlo.num_replicas"),
        (_, true) => ("partition", grid.partitions, "num_partitions", "mhlo.num_partitions"),
        _ => return fault,
    };
    let remedy = match language {
        Language::Hlo => format!("`HloModule NAME, {hlo_name}=N`"),
        Language::Mlir => format!("`module attributes {{{mlir_name} = N : i32}}`"),
    };
    fault.message += &format!("; the {what} count is missing, and is taken to be {count}: state it with {remedy}");
    fault
}

fn mode(site: &Site) -> Mode {
    match Mode::of(site.operation, site.importer.program.language).unwrap_or(Mode::Flattened) {
        // StableHLO gives every transfer a channel, also between replicas.
        Mode::CrossPartition if is_transfer(site.operation) && site.importer.grid.partitions == 1 => Mode::CrossReplica,
        mode => mode,
    }
}

fn lists_of<'t>(site: &Site<'_, '_, 't>, operation: &Operation<'t>) -> Parsed<'t, Option<Lists>> {
    site.importer.grid.lists_of(operation, site.importer.input.text(), site.importer.program)
}

fn as_devices<'t>(site: &Site<'_, '_, 't>, lists: &Lists) -> Parsed<'t, Lists> {
    let (grid, mode) = (&site.importer.grid, mode(site));
    let (count, what) = mode.range(grid);
    match lists.iter().flatten().find(|&&number| number as usize >= count) {
        Some(number) => site.invalid(format!("it names number {number}, but the program has {count} {what}")),
        None => Ok(mode.devices(grid, lists)),
    }
}

/// No groups at all stand for one of all.
fn groups<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, Groups> {
    let grid = &site.importer.grid;
    let mut lists = lists_of(site, site.operation)?.unwrap_or_default();
    lists.retain(|list| !list.is_empty());
    if lists.is_empty() {
        lists.push((0..mode(site).range(grid).0 as u32).collect());
    }
    let Some(groups) = Groups::new(as_devices(site, &lists)?, grid.count()) else {
        return site.invalid("a device stands twice in the groups");
    };
    let fits = |x: &Term| x.shape().iter().fold(groups.size(), |all, &size| all * size.max(1)) <= MAX_ELEMENTS / 2;
    site.require(site.operands.iter().all(fits), "the arrays of a group are too large together")?;
    Ok(groups)
}

fn covering_groups<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, Groups> {
    let groups = groups(site)?;
    site.require(groups.has_all_devices(), "every device must be in a group").map(|()| groups)
}

fn even_groups<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, Groups> {
    let groups = covering_groups(site)?;
    site.require(groups.is_even(), "the groups must have one size").map(|()| groups)
}

/// A dimension that all operands have, and that so many parts divide.
fn dimension<'t>(site: &Site<'_, '_, 't>, name: &str, parts: usize) -> Parsed<'t, usize> {
    let d = site.natural(&[name, "dimensions"])?;
    match site.operands.iter().find(|x| x.shape().get(d).is_none_or(|size| size % parts != 0)) {
        Some(x) if d >= x.rank() => site.invalid(format!("{} has no dimension {d}", x.ty())),
        Some(x) => site.invalid(format!("dimension {d} of {} has no {parts} equal parts", x.ty())),
        None => Ok(d),
    }
}

/// Each operand in the type of its reducer, with that reducer.
fn reducers<'b, 't>(site: &Site<'_, 'b, 't>) -> Parsed<'t, Vec<(Term<'b>, Body)>> {
    let reducer = |&x: &Term<'b>| {
        let body = match bare(site.operation.name) == "cross_replica_sum" {
            true => crate::BinaryOp::Add.body(x.element()),
            false => scalar_function(site, "to_apply", 0)?,
        };
        let x = promoted(&[x], &body)[0];
        let scalars = vec![ArrayType::scalar(x.element()); 2];
        let suits = body.types(body.parameters()) == scalars && body.types(body.results()) == scalars[..1];
        site.require(suits, "the function must combine two of the operand's scalars into one").map(|()| (x, body))
    };
    site.operands.iter().map(reducer).collect()
}

/// Each member in turn broadcasts its array, in the groups that are long enough to have that member.
fn reduced_unevenly<'b>(x: Term<'b>, groups: &Groups, combine: Combiner<'_, 'b>) -> Term<'b> {
    let mut lengths = vec![0; groups.device_count()];
    for list in groups.lists() {
        list.iter().for_each(|&device| lengths[device as usize] = list.len() as u64);
    }
    let lengths = x.builder.constant(Literal::from_bits(ArrayType::new(ElementType::U32, &[lengths.len()]), lengths));
    let length = lengths.dynamic_slice(&[x.builder.device()], &[1]).reshape(&[]);
    (1..groups.size()).fold(x.broadcast_in(groups), |sum, turn| {
        let long = groups.lists().iter().filter(|list| list.len() > turn);
        let turned =
            Groups::new(long.map(|list| [&list[turn..], &list[..turn]].concat()).collect(), groups.device_count());
        let next = x.broadcast_in(&turned.expect("these are some of the groups"));
        length.gt(turn as i64).select(combine(sum, next), sum)
    })
}

pub(in crate::import) fn all_reduce<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let groups = covering_groups(site)?;
    let reduce = |(x, body): (Term<'b>, Body)| {
        let combine = |a, b| mapped(&body, &[a, b]);
        if groups.is_even() { x.all_reduce(&groups, &combine) } else { reduced_unevenly(x, &groups, &combine) }
    };
    Ok(reducers(site)?
        .into_iter()
        .map(reduce)
        .zip(site.result_leaves())
        .map(|(x, result)| x.convert(result.element))
        .collect())
}

pub(in crate::import) fn reduce_scatter<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let groups = even_groups(site)?;
    let d = dimension(site, "scatter_dimension", groups.size())?;
    let reduce = |(x, body): (Term<'b>, Body)| x.reduce_scatter(&groups, d, &|a, b| mapped(&body, &[a, b]));
    // XLA may widen the arrays and leave the function as it is.
    let widened = |(x, operand): (Term<'b>, &Term)| if site.is_hlo() { x.convert(operand.element()) } else { x };
    Ok(reducers(site)?.into_iter().map(reduce).zip(&site.operands).map(widened).collect())
}

pub(in crate::import) fn all_gather<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (groups, d) = (even_groups(site)?, dimension(site, "all_gather_dim", 1)?);
    Ok(site.operands.iter().map(|x| x.all_gather(&groups, d)).collect())
}

pub(in crate::import) fn all_to_all<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let groups = even_groups(site)?;
    let parts = groups.size();
    site.require(site.natural_or(&["split_count"], parts)? == parts, "`split_count` must be the size of a group")?;
    if site.attribute(&["split_dimension", "dimensions"]).is_some_and(|list| list != "{}") {
        let (split, concatenate) =
            (dimension(site, "split_dimension", parts)?, dimension(site, "concat_dimension", 1)?);
        return Ok(site.operands.iter().map(|x| x.all_to_all(&groups, split, concatenate)).collect());
    }
    // Without a dimension, the operands are the parts.
    let ty = site.first_operand()?.ty();
    let suits = site.operands.len() == parts && site.operands.iter().all(|x| x.ty() == ty);
    site.require(suits, "there must be an operand for each member of a group, all of one type")?;
    let rows: Terms = site.operands.iter().map(|x| x.reshape(&[1, ty.count()])).collect();
    let received = site.builder.concatenate(&rows, 0).all_to_all(&groups, 0, 0);
    Ok((0..parts).map(|row| received.slice_along(0, row..row + 1, 1).reshape(&ty.shape)).collect())
}

pub(in crate::import) fn broadcast<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let groups = groups(site)?;
    if !site.flag("has_dynamic_root", false)? {
        return Ok(site.operands.iter().map(|x| x.broadcast_in(&groups)).collect());
    }
    let Some((roots, arrays)) = site.operands.split_last() else { return site.invalid("an operand is missing") };
    let suits = roots.ty() == ArrayType::new(ElementType::S32, &[arrays.len()]) && groups.is_even();
    site.require(suits, "the groups must have one size, and the last operand an s32 root for each other operand")?;
    let from_root = |(j, x): (usize, &Term<'b>)| {
        let (root, rows) =
            (roots.slice_along(0, j..j + 1, 1).reshape(&[]), x.reshape(&[x.count()]).gathered_rows(&groups));
        rows.dynamic_slice(&[root, root.like(0)], &[1, x.count()]).reshape(&x.shape())
    };
    Ok(arrays.iter().enumerate().map(from_root).collect())
}

fn pairs<'t>(site: &Site<'_, '_, 't>, lists: Option<Lists>) -> Parsed<'t, Vec<Pair>> {
    let Some(lists) = lists else { return site.invalid("the attribute `source_target_pairs` is missing") };
    let pairs = as_devices(site, &lists)?.into_iter().map(|list| Pair::try_from(list).ok());
    let is_distinct = |pairs: &Vec<Pair>| {
        let ends = |end: usize| pairs.iter().map(|pair| pair[end]).collect::<rustc_hash::FxHashSet<_>>().len();
        ends(0) == pairs.len() && ends(1) == pairs.len()
    };
    let pairs = pairs.collect::<Option<Vec<_>>>().filter(is_distinct);
    pairs.map_or_else(|| site.invalid("it needs pairs of a source and a target, with each of either only once"), Ok)
}

pub(in crate::import) fn permute<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if site.attribute(&["slice_sizes"]).is_some() {
        return site.unsupported("a permutation of slices in place is not supported");
    }
    let pairs = pairs(site, lists_of(site, site.operation)?)?;
    // On one device the only pair is that device's own.
    let is_kept = site.importer.grid.count() == 1 && !pairs.is_empty();
    Ok(site.operands.iter().map(|&x| if is_kept { x } else { x.permute(&pairs) }).collect())
}

/// A transfer's channel, numbered from 0 as MPI's tags are few, and its pairs. A `-done` may leave those to its start.
fn route<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, (u64, Vec<Pair>)> {
    let (grid, own) = (&site.importer.grid, channel(site.operation));
    site.require(grid.count() > 1, "a transfer between devices needs more than one device")?;
    let first = grid.transfers.iter().position(|other| channel(other) == own).unwrap_or(0);
    let start = site.operation.operands.first().and_then(|name| site.scope.definition(name));
    let others = grid.transfers.iter().copied().filter(|other| channel(other) == own);
    let candidates = [site.operation].into_iter().chain(start.filter(|start| is_transfer(start))).chain(others);
    let lists = candidates.map(|operation| lists_of(site, operation)).find_map(Result::transpose).transpose()?;
    Ok((first as u64, pairs(site, lists)?))
}

pub(in crate::import) fn send<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, ()> {
    let (channel, pairs) = route(site)?;
    for &x in &site.operands {
        site.builder.exchange(Exchange::Send { channel, pairs: pairs.clone() }, Some(x), None);
    }
    Ok(())
}

pub(in crate::import) fn receive<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (channel, pairs) = route(site)?;
    let receive = |ty| site.builder.exchange(Exchange::Receive { channel, pairs: pairs.clone() }, None, Some(ty))[0];
    Ok(site.fixed_results()?.into_iter().map(receive).collect())
}

pub(in crate::import) fn own_number<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let Grid { replicas, partitions, .. } = site.importer.grid;
    one(match bare(site.operation.name) == "replica_id" {
        true if replicas > 1 => site.builder.device() / partitions as i64,
        false if partitions > 1 => site.builder.device() % partitions as i64,
        _ => site.builder.scalar_bits(ElementType::U32, 0),
    })
}
