//! Programs for several devices.
//!
//! They are imported on whole arrays. Shardings and the edges of manual regions become [`Reshard`](crate::Reshard),
//! which partitioning removes, and collectives become exchanges. On one device both vanish.

pub(super) mod asynchronous;
pub(super) mod collectives;
pub(super) mod shardings;

use super::{custom_calls, for_each_operation, operations};
use crate::syntax::attribute::{fields, find, integer, unescaped, unquoted};
use crate::syntax::cursor::Cursor;
use crate::syntax::sharding::{self, Lists, Meshes};
use crate::syntax::{Attribute, Language, Operation, Parsed, Program, invalid};
use crate::{Devices, MAX_DEVICES};
use collectives::Mode;

/// The devices of a program. A device's number is `replica * partitions + partition`.
pub(super) struct Grid<'t> {
    replicas: usize,
    partitions: usize,
    /// Whether the text states each count. If not, it is the least that the meshes, shardings and groups need.
    states_replicas: bool,
    states_partitions: bool,
    /// Whether the text is one partition's program, so that its shardings say nothing.
    is_partitioned: bool,
    meshes: Meshes,
    /// The sends and receives between devices, in the order of the text.
    transfers: Vec<&'t Operation<'t>>,
    /// How many devices the annotations are for, if the program is not split over them.
    pub ignored: Option<usize>,
}

/// The text of an attribute, with HLO's quotes and escapes around it resolved, handed to a reader.
fn read<'t, T>(
    value: &'t str,
    language: Language,
    reader: impl for<'v> FnOnce(&'v str) -> Parsed<'v, T>,
) -> Parsed<'t, T> {
    if !value.starts_with('"') {
        return reader(value);
    }
    reader(&unescaped(unquoted(value), language)).or_else(|fault| invalid(value, fault.message))
}

/// An entry of the attributes that XLA carries for a framework.
fn frontend_attribute<'t>(attributes: &[Attribute<'t>], name: &str) -> Option<&'t str> {
    let all = find(attributes, "frontend_attributes").or(find(attributes, "mhlo.frontend_attributes"))?;
    find(&fields(all).ok()?, name)
}

/// The sharding that a parameter, a result or an operation is annotated with.
fn annotation<'t>(attributes: &[Attribute<'t>]) -> Option<&'t str> {
    let named =
        || ["out_sharding", "sdy.sharding", "mhlo.sharding", "sharding"].iter().find_map(|name| find(attributes, name));
    // TensorFlow may leave it empty, or give it as a protobuf.
    let is_text = |value: &&str| unquoted(value).starts_with(['{', '#', '<']);
    frontend_attribute(attributes, "xla.sdy.sharding").or_else(named).filter(is_text)
}

/// Whether an operation makes sense only if the devices run apart.
fn needs_devices(operation: &Operation) -> bool {
    let name = operations::bare(operation.name);
    custom_calls::target(operation).is_some_and(|target| shardings::EDGES.contains(&target))
        || matches!(&*name, "manual_computation" | "partition_id" | "replica_id")
        || Mode::of(operation, Language::Hlo).is_some()
}

impl<'t> Grid<'t> {
    /// One device, unless the program needs more or `splits_annotated` asks for them.
    pub fn of(text: &'t str, program: &'t Program<'t>, splits_annotated: bool) -> Parsed<'t, Self> {
        let (mut all, mut verdicts) = (Vec::new(), rustc_hash::FxHashMap::default());
        for function in &program.functions {
            for_each_operation(&function.body, &mut |operation| all.push(operation));
        }
        let apart = all.iter().copied().filter(|operation| {
            let key = (operation.name, custom_calls::target(operation));
            *verdicts.entry(key).or_insert_with(|| needs_devices(operation)) && !is_host_transfer(operation)
        });
        let apart: Vec<_> = apart.collect();
        let grid = Self::stated_by(text, program, &all, &apart);
        if splits_annotated || !apart.is_empty() {
            return grid;
        }
        Ok(Grid { ignored: grid.ok().map(|grid| grid.count()).filter(|&count| count > 1), ..Self::single() })
    }

    fn single() -> Self {
        Grid {
            replicas: 1,
            partitions: 1,
            states_replicas: false,
            states_partitions: false,
            is_partitioned: false,
            meshes: Meshes::default(),
            transfers: Vec::new(),
            ignored: None,
        }
    }

    /// The devices that the text speaks of. `apart` are those of all its operations that need them.
    fn stated_by(
        text: &'t str,
        program: &Program<'t>,
        all: &[&Operation<'t>],
        apart: &[&'t Operation<'t>],
    ) -> Parsed<'t, Self> {
        let mut grid = Self::single();
        let stated = |names: [&str; 2]| match names.iter().find_map(|name| find(&program.attributes, name)) {
            Some(count) if !(1..=MAX_DEVICES as i64).contains(&integer(count)?) => too_many(count),
            count => count.map(|count| integer(count).map(|count| count as usize)).transpose(),
        };
        let replicas = stated(["mhlo.num_replicas", "replica_count"])?;
        let partitions = stated(["mhlo.num_partitions", "num_partitions"])?;
        (grid.states_replicas, grid.states_partitions) = (replicas.is_some(), partitions.is_some());
        grid.meshes = declared_meshes(program)?;
        grid.transfers = apart.iter().copied().filter(|operation| collectives::is_transfer(operation)).collect();

        // Text that is not yet compiled leaves the counts to its meshes, shardings and groups.
        let entry = &program.functions[program.entry];
        let annotations = (all.iter().map(|operation| &operation.attributes))
            .chain(entry.body.arguments.iter().map(|argument| &argument.attributes))
            .chain(&entry.result_attributes)
            .filter_map(|attributes| annotation(attributes));
        let mut annotations: Vec<_> = annotations.map(|value| program.resolved(value)).collect();
        annotations.dedup();
        let mut meshed = grid.meshes.values().map(|mesh| mesh.devices.len()).max();
        for &value in annotations.iter().filter(|_| partitions.is_none()) {
            // One that is wrong is reported where it matters.
            let tilings =
                read(value, program.language, |text| sharding::tilings(text, &grid.meshes)).unwrap_or_default();
            meshed = meshed.max(tilings.iter().map(|tiling| tiling.mesh.devices.len()).max());
        }
        let [mut replicated, mut partitioned, mut flattened] = [1, meshed.unwrap_or(0).max(1), 1];
        for &operation in apart {
            let Some(mode) = Mode::of(operation, program.language) else { continue };
            let lists = grid.lists_of(operation, text, program)?.unwrap_or_default();
            let count = match mode {
                _ if collectives::is_transfer(operation) && replicas > Some(1) => continue,
                Mode::CrossReplica | Mode::CrossReplicaAndPartition => &mut replicated,
                Mode::CrossPartition => &mut partitioned,
                Mode::Flattened => &mut flattened,
            };
            *count = lists.iter().flatten().fold(*count, |count, &device| count.max(device as usize + 1));
        }
        grid.replicas = replicas.unwrap_or(replicated);
        grid.partitions = partitions.unwrap_or(partitioned.max(flattened.div_ceil(grid.replicas)));
        if grid.count() > MAX_DEVICES {
            return too_many(program.name);
        }
        // Some versions of XLA leave the whole arrays' shardings on the parameters of a partitioned dump.
        let is_compiled = entry.name.contains("_spmd") || find(&program.attributes, "is_scheduled") == Some("true");
        let has_regions = all.iter().any(|operation| operation.name.starts_with("sdy."));
        let is_sharded = has_regions || !annotations.is_empty() || !grid.meshes.is_empty();
        grid.is_partitioned = grid.partitions > 1 && (is_compiled || !is_sharded);
        Ok(grid)
    }

    pub fn count(&self) -> usize {
        self.replicas * self.partitions
    }

    fn reads_shardings(&self) -> bool {
        self.partitions > 1 && !self.is_partitioned
    }

    /// How many arrays are stacked for each parameter and result, if they are.
    fn stack(&self) -> Option<usize> {
        Some(if self.is_partitioned { self.count() } else { self.replicas }).filter(|&count| count > 1)
    }

    pub fn devices(&self) -> Option<Devices> {
        let devices = Devices { count: self.count(), is_stacked: self.stack().is_some(), ..Devices::default() };
        (self.count() > 1).then_some(devices)
    }

    /// An operation's replica groups, or its pairs of a source and a target, as the text numbers them.
    fn lists_of(&self, operation: &Operation<'t>, text: &'t str, program: &Program<'t>) -> Parsed<'t, Option<Lists>> {
        let attributes = &operation.attributes;
        let named = ["replica_groups", "source_target_pairs"].iter().find_map(|name| find(attributes, name));
        let Some(mut value) = named.or_else(|| frontend_attribute(attributes, "_xla_send_recv_source_target_pairs"))
        else {
            return Ok(None);
        };
        // HLO's `mesh['x'=2], device_ids=(1,0) {'x'}` has the look of two attributes.
        if let (true, Some(start)) = (value.starts_with("mesh"), super::offset_in(text, value)) {
            value = &text[start..];
        }
        read(program.resolved(value), program.language, |text| sharding::lists(text, &self.meshes)).map(Some)
    }
}

fn too_many<T>(at: &str) -> Parsed<'_, T> {
    invalid(at, format!("a program must have from 1 to {MAX_DEVICES} devices"))
}

fn is_host_transfer(operation: &Operation) -> bool {
    find(&operation.attributes, "is_host_transfer").is_some_and(|flag| flag != "false")
}

fn declared_meshes<'t>(program: &Program<'t>) -> Parsed<'t, Meshes> {
    fn mesh(text: &str) -> Parsed<'_, sharding::Mesh> {
        sharding::mesh(&mut Cursor::new(text), &Meshes::default())
    }
    let mut meshes = Meshes::default();
    for Operation { attributes, .. } in &program.declarations {
        if let (Some(name), Some(text)) = (find(attributes, "sym_name"), find(attributes, "mesh")) {
            meshes.insert(unquoted(name).to_owned(), mesh(program.resolved(text))?);
        }
    }
    if let Some(list) = frontend_attribute(&program.attributes, "xla.sdy.meshes") {
        read(list, program.language, |list| {
            for Attribute { name, value } in fields(list)? {
                meshes.insert(name.to_owned(), mesh(value)?);
            }
            Ok(())
        })?;
    }
    Ok(meshes)
}
