//! The types that HLO text leaves out, as in `y = add(x, x)`.
//!
//! No shape rule is repeated here. An operation that computes is built first, and its type is read off its results.
//! One that only passes arrays on has the type of its operands, or of the root that it calls.

use std::rc::Rc;

use super::operations::bare;
use super::scope::Scope;
use super::site::{Handler, Site};
use super::{Declared, bounded, elementwise};
use crate::syntax::attribute::items;
use crate::syntax::types::{Tensor, Type};
use crate::syntax::{Operation, Parsed};
use crate::{Dims, Terms, inverse, pick};

/// The operations whose results follow from their operands and attributes, beside the plain elementwise ones.
const COMPUTING: [&str; 38] = [
    "batch_norm_grad",
    "batch_norm_inference",
    "batch_norm_training",
    "cholesky",
    "clamp",
    "compare",
    "concatenate",
    "convolution",
    "dot",
    "dot_general",
    "dynamic_slice",
    "dynamic_update_slice",
    "fft",
    "fma",
    "gather",
    "get_dimension_size",
    "imag",
    "map",
    "pad",
    "partition_id",
    "ragged_dot",
    "real",
    "reduce",
    "reduce_precision",
    "reduce_window",
    "replica_id",
    "reverse",
    "scan",
    "scatter",
    "select",
    "select_and_scatter",
    "set_dimension_size",
    "slice",
    "sort",
    "topk",
    "transpose",
    "triangular_solve",
    "windows",
];

/// The type of an operation that passes its operands on, which is known before it is built.
pub(super) fn from_operands<'t>(
    scope: &Scope<'_, '_, 't>,
    operation: &'t Operation<'t>,
) -> Parsed<'t, Option<Rc<Declared>>> {
    let operand = |&name: &&'t str| scope.named(name).map(|named| named.declared);
    let first = operation.operands.first().map(operand).transpose()?;
    Ok(match &*bare(operation.name) {
        "tuple" => {
            let elements = operation.operands.iter().map(operand).collect::<Parsed<Vec<_>>>()?;
            Some(Declared::tuple(elements, operation.name)?)
        }
        "after_all" => Some(Declared::of(Type::Token)),
        "add_dependency" | "copy" | "domain" | "opt_barrier" | "while" => first,
        "broadcast" if Site::new(scope, operation, &[])?.dims(&["dimensions"])?.is_empty() => first,
        "get_tuple_element" => {
            let site = Site::new(scope, operation, &[])?;
            let index = site.natural(&["index"])?;
            match first.and_then(|tuple| tuple.elements.get(index).cloned()) {
                None => return site.invalid(format!("the operand is no tuple with an element {index}")),
                element => element,
            }
        }
        _ => None,
    })
}

/// Builds an operation that has no declared type, and finds that type.
pub(super) fn build<'b, 't>(site: &Site<'_, 'b, 't>, handler: Handler) -> Parsed<'t, (Rc<Declared>, Terms<'b>)> {
    let name = bare(site.operation.name);
    if matches!(&*name, "call" | "conditional" | "fusion") {
        let results = handler(site)?;
        let callee = match site.attribute(&["branch_computations"]) {
            Some(list) => items(list)?.first().copied().unwrap_or(list),
            None => site.required(&["to_apply", "calls", "true_computation"])?,
        };
        let function = &site.importer.program.functions[site.importer.function_number(callee)?];
        return match site.importer.root_types.borrow().get(function.body.at) {
            Some(declared) => Ok((declared.clone(), results)),
            None => needs_shape(site),
        };
    }
    if !elementwise::is_plain(&name) && !COMPUTING.contains(&&*name) {
        return needs_shape(site);
    }
    let (mut tensors, results) = bounded::with_types(site, handler)?;
    let tree = match &mut tensors[..] {
        [only] => Type::Array(Tensor { major_to_minor: layout(site, &name)?, ..only.clone() }),
        _ => Type::Tuple(tensors.into_iter().map(Type::Array).collect()),
    };
    Ok((Declared::of(tree), results))
}

fn needs_shape<'t, T>(site: &Site<'_, '_, 't>) -> Parsed<'t, T> {
    site.invalid("its shape cannot be inferred; write it before the opcode, as in `f32[2,3]`")
}

/// An elementwise operation and a transpose leave each element where it is in memory. Only `bitcast` can tell.
fn layout<'t>(site: &Site<'_, '_, 't>, name: &str) -> Parsed<'t, Option<Dims>> {
    let Some(first) = site.operation.operands.first() else { return Ok(None) };
    let first = site.scope.named(first)?.declared;
    Ok(match (name, &first.tree) {
        ("transpose", Type::Array(x)) => Some(pick(&inverse(&site.dims(&["dimensions"])?), &x.memory_order())),
        (_, Type::Array(x)) if name == "compare" || elementwise::is_plain(name) => x.major_to_minor.clone(),
        _ => None,
    })
}
