//! The start and done forms of operations. The start does all the work, and the done hands on its results.

use super::super::control;
use super::super::site::{Built, Handler, Site};
use crate::Terms;
use crate::syntax::types::Type;

/// For HLO's `X-start`, `X-update` and `X-done`. The parser has put `X` before its start, whose last operand it is.
pub(in crate::import) fn handler(name: &str) -> Option<Handler> {
    Some(match name.rsplit_once('-')?.1 {
        "start" => |site| bundle(site, site.operands.clone()),
        "update" => |site| Ok(site.operands.clone()),
        "done" => done,
        _ => return None,
    })
}

/// The operands and the results, followed by the contexts, which nothing reads.
fn bundle<'b, 't>(site: &Site<'_, 'b, 't>, mut arrays: Terms<'b>) -> Built<'b, 't> {
    let contexts = site.fixed_results()?.into_iter().skip(arrays.len());
    arrays.extend(contexts.map(|ty| site.builder.zeros(&ty)));
    Ok(arrays)
}

/// `async-start`, which runs a region or a function.
pub(in crate::import) fn start<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let results = match &site.operation.regions[..] {
        [region] if region.arguments.is_empty() => return site.scope.inner(region)?.run(region, &[], &[]),
        [_] => return control::in_place(site),
        _ => control::call(site, site.required(&["calls", "called_computation"])?)?,
    };
    bundle(site, site.operands.iter().copied().chain(results).collect())
}

pub(in crate::import) fn done<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [name] = site.operation.operands[..] else { return site.invalid("there must be one operand") };
    let started = site.scope.named(name)?;
    let is_bundle =
        matches!(started.declared.tree, Type::Tuple(_)) && started.leaves.len() > site.result_leaves().count();
    let results = if is_bundle { started.element(1) } else { Some(started) };
    results.map_or_else(|| site.invalid("the operand is no bundle"), |results| Ok(Terms::from(&results.leaves[..])))
}
