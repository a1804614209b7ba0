//! Collectives on one device, where they only copy.

use super::site::{Built, Site, one};
use crate::ElementType;
use crate::syntax::Parsed;
use crate::syntax::attribute::{find, integer, integers};

/// Whether a mesh such as `["x"=2, "y"=1]` has an axis of more than one device.
fn has_long_axis(mesh: &str) -> bool {
    let size = |rest: &str| {
        rest.trim_start().chars().take_while(char::is_ascii_digit).collect::<String>().parse().unwrap_or(1)
    };
    mesh.split('=').skip(1).map(size).any(|size: u64| size > 1)
}

/// Refuses code for each device, in a program for several.
pub(super) fn require_one<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, ()> {
    let program = site.importer.program;
    let counts = ["mhlo.num_partitions", "mhlo.num_replicas", "num_partitions", "replica_count"];
    let is_counted =
        counts.iter().filter_map(|name| find(&program.attributes, name)).any(|count| !matches!(integer(count), Ok(1)));
    let meshes = program.declarations.iter().filter_map(|declaration| find(&declaration.attributes, "mesh"));
    let in_module = find(&program.attributes, "frontend_attributes").and_then(|text| text.split_once("xla.sdy.meshes"));
    let is_meshed = meshes.chain(in_module.and_then(|(_, rest)| rest.split('}').next())).any(has_long_axis);
    let is_grouped = match site.attribute(&["replica_groups", "source_target_pairs"]) {
        Some(groups) if groups.contains("mesh") => has_long_axis(groups),
        Some(groups) if groups.contains("<=") => !groups.ends_with("<=[1]"),
        Some(groups) => integers(groups)?.iter().any(|&device| device > 0),
        None => false,
    };
    if is_counted || is_meshed || is_grouped {
        return site.unsupported("programs that run separately on several devices are not supported");
    }
    Ok(())
}

pub(super) fn collective<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    require_one(site)?;
    site.require(site.operands.len() == site.result_leaves().count(), "there must be a result for each operand")?;
    Ok(site.operands.iter().zip(site.result_leaves()).map(|(x, result)| x.convert(result.element)).collect())
}

/// A device that nobody sends to gets zeros.
pub(super) fn permute<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    require_one(site)?;
    let is_sent = !integers(site.required(&["source_target_pairs"])?)?.is_empty();
    Ok(site.operands.iter().map(|&x| if is_sent { x } else { site.builder.zeros(&x.ty()) }).collect())
}

pub(super) fn own_number<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    require_one(site)?;
    one(site.builder.scalar_bits(ElementType::U32, 0))
}
