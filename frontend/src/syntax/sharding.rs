//! Meshes, shardings and replica groups, in the spellings of Shardy, of HLO and of StableHLO.
//!
//! Each is an order of the devices, and axes through that order. A tile assignment is a mesh without names.

use rustc_hash::FxHashMap;

use super::attribute::{integers, items};
use super::cursor::Cursor;
use super::{Language, Parsed, excerpt, invalid};
use crate::{MAX_DEVICES, row_major_strides};

/// Lists of devices.
pub(crate) type Lists = Vec<Vec<u32>>;
/// The meshes that a program declares, by name.
pub(crate) type Meshes = FxHashMap<String, Mesh>;

#[derive(Clone, Default)]
pub(crate) struct Mesh {
    axes: Vec<Axis>,
    /// In row-major order. A mesh without axes has none, or the one device that it stands for.
    pub devices: Vec<u32>,
}

/// An axis of a mesh, or a part of one.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Axis {
    pub name: String,
    pub size: usize,
    stride: usize,
}

/// A sharding as the text gives it.
#[derive(Clone, Default)]
pub(crate) struct Tiling {
    pub mesh: Mesh,
    /// The axes that cut each dimension, the major one first.
    pub dimensions: Vec<Vec<Axis>>,
    /// The axes over which the array is still to be summed.
    pub unreduced: Vec<Axis>,
    /// Whether it leaves some choice to the compiler.
    pub is_open: bool,
}

impl Mesh {
    fn new<'t>(axes: Vec<(String, usize)>, devices: Option<Vec<u32>>, at: &'t str) -> Parsed<'t, Self> {
        let sizes: Vec<_> = axes.iter().map(|axis| axis.1).collect();
        let count = product(&sizes, at)?;
        let devices = devices.unwrap_or_else(|| (0..count as u32).filter(|_| !axes.is_empty()).collect());
        if devices.len() != count && !(axes.is_empty() && devices.is_empty()) {
            return invalid(at, format!("this has room for {count} devices, but names {}", devices.len()));
        }
        let axes = axes.into_iter().zip(row_major_strides(&sizes));
        Ok(Mesh { axes: axes.map(|((name, size), stride)| Axis { name, size, stride }).collect(), devices })
    }

    /// The device that it stands for, if it is just one device of several.
    pub fn only_device(&self) -> Option<u32> {
        self.devices.first().copied().filter(|_| self.axes.is_empty())
    }

    /// The lists of devices that differ only along these axes. Axes that overlap give no partition of the devices.
    pub fn lines(&self, axes: &[Axis]) -> Lists {
        let mut offsets = vec![0];
        for axis in axes {
            offsets = offsets.iter().flat_map(|start| (0..axis.size).map(move |i| start + i * axis.stride)).collect();
            offsets.truncate(self.devices.len() + 1);
        }
        let starts = (0..self.devices.len()).filter(|i| axes.iter().all(|axis| i / axis.stride % axis.size == 0));
        let device = |position: usize| self.devices.get(position).copied().unwrap_or(u32::MAX);
        starts.map(|start| offsets.iter().map(|offset| device(start + offset)).collect()).collect()
    }

    /// The axis of this name, or the part of it that `(before)size` picks if that comes next.
    fn axis<'t>(&self, name: &'t str, cursor: &mut Cursor<'t>) -> Parsed<'t, Axis> {
        let Some(axis) = self.axes.iter().find(|axis| axis.name == name) else {
            return invalid(name, format!("the mesh has no axis `{}`", excerpt(name)));
        };
        if !cursor.eat("(") {
            return Ok(axis.clone());
        }
        let before = cursor.unsigned("the size before a sub-axis")?;
        cursor.expect(")")?;
        let size = cursor.unsigned("a sub-axis's size")?;
        match before.checked_mul(size).filter(|&span| span > 0 && axis.size % span == 0) {
            Some(span) => Ok(Axis { name: axis.name.clone(), size, stride: axis.stride * (axis.size / span) }),
            None => invalid(name, format!("an axis of size {} has no part ({before}){size}", axis.size)),
        }
    }

    /// `{"x", "y":(1)2, ?}`, and whether it has the `?`.
    fn axis_list<'t>(&self, cursor: &mut Cursor<'t>) -> Parsed<'t, (Vec<Axis>, bool)> {
        let (mut axes, mut is_open) = (Vec::new(), false);
        cursor.expect("{")?;
        cursor.list_until("}", |cursor| {
            if cursor.eat("?") {
                is_open = true;
            } else {
                let name = name(cursor)?;
                cursor.eat(":");
                axes.push(self.axis(name, cursor)?);
            }
            Ok(())
        })?;
        Ok((axes, is_open))
    }
}

/// The number of devices in a grid of these sizes.
fn product<'t>(sizes: &[usize], at: &'t str) -> Parsed<'t, usize> {
    match sizes.iter().fold(1, |product: usize, &size| product.saturating_mul(size)) {
        count @ 1..=MAX_DEVICES => Ok(count),
        _ => invalid(at, format!("a program must have from 1 to {MAX_DEVICES} devices")),
    }
}

fn name<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    if matches!(cursor.peek(), Some(b'"' | b'\'')) { cursor.string() } else { cursor.name("a name") }
}

fn device<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, u32> {
    let at = cursor.rest();
    product(&[cursor.unsigned("a device's number")?.saturating_add(1)], at).map(|count| count as u32 - 1)
}

fn sizes<'t>(cursor: &mut Cursor<'t>, open: &str, close: &str) -> Parsed<'t, Vec<usize>> {
    let mut sizes = Vec::new();
    cursor.expect(open)?;
    cursor.list_until(close, |cursor| cursor.unsigned("a number").map(|size| sizes.push(size)))?;
    Ok(sizes)
}

/// `0,2,1,3`, or the same as `[2,2]T(1,0)`: the numbers in order, reshaped and transposed.
fn device_order<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Vec<u32>> {
    let at = cursor.rest();
    if !cursor.sees("[") {
        let mut devices = vec![device(cursor)?];
        while cursor.eat(",") {
            devices.push(device(cursor)?);
        }
        return Ok(devices);
    }
    let mesh = unnamed_mesh(sizes(cursor, "[", "]")?, None, at)?;
    let rank = mesh.axes.len();
    let order = if cursor.eat("T") { sizes(cursor, "(", ")")? } else { (0..rank).collect() };
    if order.len() != rank || !(0..rank).all(|d| order.contains(&d)) {
        return invalid(at, "a transposition must name each dimension once");
    }
    Ok(mesh.lines(&order.iter().map(|&d| mesh.axes[d].clone()).collect::<Vec<_>>()).concat())
}

fn unnamed_mesh(sizes: Vec<usize>, devices: Option<Vec<u32>>, at: &str) -> Parsed<'_, Mesh> {
    Mesh::new(sizes.into_iter().map(|size| (String::new(), size)).collect(), devices, at)
}

/// `[2,2]0,2,1,3` or `[2,2]<=[4]`.
fn tile_assignment<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Mesh> {
    let (at, sizes) = (cursor.rest(), sizes(cursor, "[", "]")?);
    cursor.eat("<=");
    unnamed_mesh(sizes, Some(device_order(cursor)?), at)
}

/// `@name`, or `#sdy.mesh<["x"=2], device_ids=[1, 0]>`, or HLO's `mesh['x'=2], device_ids=(1,0)`.
pub(crate) fn mesh<'t>(cursor: &mut Cursor<'t>, meshes: &Meshes) -> Parsed<'t, Mesh> {
    let at = cursor.rest();
    if cursor.eat("@") {
        let name = name(cursor)?;
        return meshes.get(name).cloned().map_or_else(|| invalid(name, "no mesh has this name"), Ok);
    }
    cursor.eat("#");
    cursor.word();
    let (is_angled, mut axes, mut devices) = (cursor.eat("<"), Vec::new(), None);
    cursor.expect("[")?;
    cursor.list_until("]", |cursor| {
        let is_device = cursor.eat_word("device_id");
        let name = if is_device { "" } else { name(cursor)? };
        cursor.expect("=")?;
        match is_device {
            true => devices = Some(vec![device(cursor)?]),
            false => axes.push((name.to_owned(), cursor.unsigned("an axis's size")?)),
        }
        Ok(())
    })?;
    let mut ahead = *cursor;
    if ahead.eat(",") && ahead.eat_word("device_ids") && ahead.eat("=") {
        devices = Some(device_order(&mut Cursor::new(ahead.group(Language::Hlo)?))?);
        *cursor = ahead;
    }
    if is_angled {
        cursor.expect(">")?;
    }
    Mesh::new(axes, devices, at)
}

/// `mesh, [{"x"}, {}], unreduced={"y"}`, up to its closing bracket.
fn named_tiling<'t>(cursor: &mut Cursor<'t>, meshes: &Meshes) -> Parsed<'t, Tiling> {
    let mut tiling = Tiling { mesh: mesh(cursor, meshes)?, ..Tiling::default() };
    while cursor.eat(",") {
        if cursor.eat("[") {
            cursor.list_until("]", |cursor| {
                let (axes, is_open) = tiling.mesh.axis_list(cursor)?;
                tiling.dimensions.push(axes);
                tiling.is_open |= is_open;
                // A priority, such as `p1`.
                cursor.word();
                Ok(())
            })?;
            continue;
        }
        match (cursor.name("a part of a sharding")?, cursor.eat("=")) {
            ("unreduced", true) => tiling.unreduced = tiling.mesh.axis_list(cursor)?.0,
            ("unreduced", false) => tiling.unreduced = tiling.mesh.axes.clone(),
            (_, true) => drop(cursor.group(Language::Hlo)?),
            (_, false) => {}
        }
    }
    Ok(tiling)
}

/// `devices=[2,1,2]<=[4] last_tile_dim_replicate`, after its first word.
fn assigned_tiling<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Tiling> {
    cursor.expect("=")?;
    let (at, mesh) = (cursor.rest(), tile_assignment(cursor)?);
    let mut kinds = Vec::new();
    if cursor.eat_word("last_tile_dim_replicate") {
        kinds.push("replicated");
    } else if cursor.eat_word("last_tile_dims") {
        cursor.expect("=")?;
        kinds = items(cursor.rest())?;
    }
    let Some(rank) = mesh.axes.len().checked_sub(kinds.len()) else {
        return invalid(at, "this tile assignment has too few dimensions");
    };
    let unreduced = mesh.axes[rank..].iter().zip(kinds).filter(|(_, kind)| *kind == "unreduced");
    Ok(Tiling {
        dimensions: mesh.axes[..rank].iter().map(|axis| vec![axis.clone()]).collect(),
        unreduced: unreduced.map(|(axis, _)| axis.clone()).collect(),
        mesh,
        is_open: false,
    })
}

/// HLO's `{...}`, for one array.
fn hlo_tiling<'t>(text: &'t str, meshes: &Meshes) -> Parsed<'t, Tiling> {
    let cursor = &mut Cursor::new(text);
    cursor.expect("{")?;
    let mut ahead = *cursor;
    match ahead.word() {
        "devices" => assigned_tiling(&mut ahead),
        "mesh" | "maximal_mesh" | "single_device" => named_tiling(cursor, meshes),
        "maximal" => {
            ["device", "="].into_iter().try_for_each(|token| ahead.expect(token))?;
            Ok(Tiling { mesh: Mesh { axes: Vec::new(), devices: vec![device(&mut ahead)?] }, ..Tiling::default() })
        }
        "unreduced" => Ok(Tiling { unreduced: vec![Axis::default()], ..Tiling::default() }),
        word @ ("replicated" | "manual" | "unknown" | "") => {
            Ok(Tiling { is_open: matches!(word, "unknown" | ""), ..Tiling::default() })
        }
        _ => cursor.expected("a sharding"),
    }
}

/// The shardings of one array or of several, in any spelling.
pub(crate) fn tilings<'t>(text: &'t str, meshes: &Meshes) -> Parsed<'t, Vec<Tiling>> {
    let (cursor, mut all) = (&mut Cursor::new(text), Vec::new());
    let mut ahead = *cursor;
    if ahead.eat("{") {
        if !ahead.sees("{") {
            return Ok(vec![hlo_tiling(text, meshes)?]);
        }
        ahead.list_until("}", |cursor| {
            all.push(hlo_tiling(cursor.rest(), meshes)?);
            cursor.group(Language::Hlo).map(drop)
        })?;
        return Ok(all);
    }
    let mut shardy = |cursor: &mut Cursor<'t>| {
        cursor.eat("#sdy.sharding");
        cursor.expect("<")?;
        all.push(named_tiling(cursor, meshes)?);
        cursor.expect(">")
    };
    cursor.eat("#sdy.sharding_per_value<");
    if cursor.eat("[") { cursor.list_until("]", shardy) } else { shardy(cursor) }?;
    Ok(all)
}

/// The names in `{"x", "y"}` or `#sdy<manual_axes{"x", "y"}>`.
pub(crate) fn axis_names(text: &str) -> Parsed<'_, Vec<String>> {
    let (cursor, mut names) = (&mut Cursor::new(text), Vec::new());
    cursor.eat("#sdy<manual_axes");
    cursor.expect("{")?;
    cursor.list_until("}", |cursor| name(cursor).map(|name| names.push(name.to_owned())))?;
    Ok(names)
}

/// `#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>` or `#sdy<axis_ref"x":(1)2>`.
fn axis_reference<'t>(text: &'t str, mesh: &Mesh) -> Parsed<'t, Axis> {
    let cursor = &mut Cursor::new(&text[text.find('"').unwrap_or(0)..]);
    let name = cursor.string()?;
    cursor.take_while(|byte| byte != b'(');
    mesh.axis(name, cursor)
}

/// Replica groups, or pairs of a source and a target: as lists, as a tile assignment, or as axes of a mesh.
pub(crate) fn lists<'t>(text: &'t str, meshes: &Meshes) -> Parsed<'t, Lists> {
    let cursor = &mut Cursor::new(text);
    if cursor.eat("#") && cursor.word().ends_with("mesh_axes") {
        let [mesh_field, axes] = items(text)?[..] else { return invalid(text, "expected a mesh and its axes") };
        let value = |field: &'t str| field.split_once('=').map_or(field, |(_, value)| value);
        let mesh = mesh(&mut Cursor::new(value(mesh_field)), meshes)?;
        let axes = items(value(axes))?.into_iter().map(|axis| axis_reference(axis, &mesh));
        return Ok(mesh.lines(&axes.collect::<Parsed<Vec<_>>>()?));
    }
    if cursor.sees("mesh") {
        let mesh = mesh(cursor, meshes)?;
        return Ok(mesh.lines(&mesh.axis_list(cursor)?.0));
    }
    if text.contains("<=") {
        let mesh = tile_assignment(cursor)?;
        return Ok(mesh.lines(mesh.axes.last().map(std::slice::from_ref).unwrap_or_default()));
    }
    // MLIR pads short groups with -1.
    let devices = |numbers: &[i64]| {
        let device = |&number: &i64| product(&[usize::try_from(number).unwrap_or(MAX_DEVICES) + 1], text);
        numbers.iter().filter(|&&number| number != -1).map(|number| Ok(device(number)? as u32 - 1)).collect()
    };
    if !cursor.sees("dense") {
        return items(text)?.into_iter().map(|list| devices(&integers(list)?)).collect();
    }
    let width = text.rsplit('x').nth(1).and_then(|size| size.parse().ok());
    match (width, integers(text)?) {
        (_, numbers) if numbers.is_empty() => Ok(Lists::new()),
        (Some(width @ 1..), numbers) => numbers.chunks(width).map(devices).collect(),
        _ => invalid(text, "expected a table of devices"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meshes() -> Meshes {
        let declare =
            |(name, text): (&str, &str)| (name.to_owned(), mesh(&mut Cursor::new(text), &Meshes::default()).unwrap());
        [("grid", r#"<["x"=2, "y"=2]>"#), ("ring", r#"#sdy.mesh<["i"=4], device_ids=[0, 2, 1, 3]>"#)]
            .into_iter()
            .map(declare)
            .collect()
    }

    #[test]
    fn every_spelling_of_groups_reads_the_same() {
        for text in [
            "{{0,2},{1,3}}",
            "dense<[[0, 2, -1], [1, 3, -1]]> : tensor<2x3xi64>",
            "[2,2]<=[2,2]T(1,0)",
            "mesh['x'=2,'y'=2] {'x'}",
            "mesh['i'=4] {'i':(1)2}",
            "mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)) {'y'}",
            r#"#stablehlo.replica_group_mesh_axes<mesh = @grid, axes = [#stablehlo.axis_ref<name = "x">]>"#,
            r#"#stablehlo.replica_group_mesh_axes<mesh = @ring, axes = [#stablehlo.axis_ref<name = "i", sub_axis_info = (2)2>]>"#,
        ] {
            assert_eq!(lists(text, &meshes()).unwrap(), [[0, 2], [1, 3]], "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_sharding_reads_the_same() {
        for text in [
            "{devices=[1,4]0,2,1,3}",
            "{{devices=[1,4,1]<=[2,2]T(1,0) last_tile_dims={manual}}}",
            "{mesh['x'=2,'y'=2], [{}, {'y', 'x'}], metadata={op_name=\"a\"}}",
            r#"#sdy.sharding<@grid, [{?}, {"y", "x"}p1]>"#,
            r#"[<@ring, [{}, {"i"}]>]"#,
            r#"#sdy.sharding_per_value<[<mesh<["i"=4]>, [{}, {"i":(2)2, "i":(1)2}]>]>"#,
        ] {
            let tiling = tilings(text, &meshes()).unwrap().remove(0);
            let mut lines: Vec<_> = tiling.dimensions.iter().map(|axes| tiling.mesh.lines(axes)).collect();
            lines[0].sort();
            assert_eq!(lines, [vec![vec![0], vec![1], vec![2], vec![3]], vec![vec![0, 2, 1, 3]]], "{text}");
        }
    }
}
