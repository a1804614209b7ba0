//! The start and done forms of operations. The start does all the work, and the done hands on its results.

use super::super::site::{Built, Site};
use super::super::{control, operations};
use crate::Terms;
use crate::syntax::types::Type;

/// `X-start` or `async-start`. Most give a bundle of the operands, the results, and contexts that nothing reads.
pub(in crate::import) fn start<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let name = operations::bare(site.operation.name);
    let results = match (name.trim_end_matches("_start"), &site.operation.regions[..]) {
        ("async", [region]) if region.arguments.is_empty() => return site.scope.inner(region)?.run(region, &[], &[]),
        ("async", [_]) => return control::in_place(site),
        ("async", _) => control::call(site, site.required(&["calls", "called_computation"])?)?,
        (wrapped, _) => {
            let handler = operations::handler(wrapped, crate::syntax::Language::Hlo);
            handler.expect("the table has the operation of each start")(site)?
        }
    };
    if name == "all_reduce_start" {
        return Ok(results);
    }
    let contexts = site.fixed_results()?.into_iter().skip(site.operands.len() + results.len());
    Ok(site.operands.iter().copied().chain(results).chain(contexts.map(|ty| site.builder.zeros(&ty))).collect())
}

pub(in crate::import) fn done<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [name] = site.operation.operands[..] else { return site.invalid("there must be one operand") };
    let started = site.scope.named(name)?;
    let is_bundle =
        matches!(started.declared.tree, Type::Tuple(_)) && started.leaves.len() > site.result_leaves().count();
    let results = if is_bundle { started.element(1) } else { Some(started) };
    results.map_or_else(|| site.invalid("the operand is no bundle"), |results| Ok(Terms::from(&results.leaves[..])))
}
