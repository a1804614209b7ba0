//! Calls out of the program: declared custom calls, JAX's callbacks, the feeds, and transfers to and from the host.
//!
//! Tokens are dropped. The text defines each one before its use, so the order of the text keeps theirs.

use super::custom_calls::{configured, target};
use super::devices::{collectives, shardings};
use super::site::{Built, Site};
use super::{bounded, symbolic};
use crate::syntax::attribute::{fields, find, integer, items, naturals, unescaped_bytes, unquoted};
use crate::syntax::cursor::Cursor;
use crate::syntax::types::Type;
use crate::syntax::{Parsed, invalid};
use crate::{ArrayType, Dims, Effect, Recipient, Term, Terms, inverse, pick};

/// Builds an effect on the operands, and checks the sizes that it gives for bounded results.
fn call<'b, 't>(site: &Site<'_, 'b, 't>, effect: Effect, operands: &[Term<'b>]) -> Built<'b, 't> {
    let plain = site.builder.location();
    site.builder.locate(&site.importer.location_with_trail(site.operation));
    let results = shardings::on_its_device(site, effect, operands)?;
    site.builder.locate(&plain);
    bounded::check_listed_sizes(site.result_leaves().zip(results.iter().copied()));
    Ok(results)
}

fn types(terms: &[Term]) -> Vec<ArrayType> {
    terms.iter().map(|term| term.ty()).collect()
}

/// The bytes of a string, or the text of a dictionary: the first of these attributes that is not empty.
fn config(site: &Site, names: &[&str]) -> Vec<u8> {
    let bytes = |value: &str| match value.starts_with('"') {
        true => unescaped_bytes(unquoted(value), site.importer.program.language),
        false => value.into(),
    };
    names
        .iter()
        .filter_map(|name| site.attribute(&[name]))
        .map(bytes)
        .find(|bytes| !bytes.is_empty())
        .unwrap_or_default()
}

pub(super) fn infeed<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let effect = Effect::new(Recipient::Infeed, Vec::new(), site.fixed_results()?);
    call(site, Effect { config: config(site, &["infeed_config"]), ..effect }, &site.operands)
}

pub(super) fn outfeed<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let effect = Effect::new(Recipient::Outfeed, types(&site.operands), Vec::new());
    call(site, Effect { config: config(site, &["outfeed_config"]), ..effect }, &bounded::cleared_operands(site)?)
}

/// The channel of a transfer to or from the host.
fn channel<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, u64> {
    let number = match site.attribute(&["channel_handle"]) {
        Some(handle) => find(&fields(handle)?, "handle").map_or_else(|| invalid(handle, "expected a `handle`"), Ok)?,
        None => site.required(&["channel_id"])?,
    };
    natural(number)
}

fn natural(value: &str) -> Parsed<'_, u64> {
    integer(value)?.try_into().or_else(|_| invalid(value, "this number must not be negative"))
}

/// HLO's `send` also gives its operand back, with a context for `send-done`.
pub(super) fn send<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if site.flag("is_host_transfer", false)? {
        let effect = Effect::new(Recipient::Send(channel(site)?), types(&site.operands), Vec::new());
        shardings::on_its_device(site, effect, &bounded::cleared_operands(site)?)?;
    } else {
        collectives::send(site)?;
    }
    let contexts = site.result_leaves().skip(site.operands.len()).filter_map(|leaf| leaf.fixed());
    let given_back = site.operands.iter().copied().filter(|_| site.is_hlo());
    Ok(given_back.chain(contexts.map(|ty| site.builder.zeros(&ty))).collect())
}

pub(super) fn send_done<'b, 't>(_: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    Ok(Terms::new())
}

/// HLO's `recv` only starts a transfer, whose data may answer a later `send`. It arrives in `recv-done`.
pub(super) fn receive<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if !site.is_hlo() {
        return receive_done(site);
    }
    Ok(site.fixed_results()?.iter().map(|ty| site.builder.zeros(ty)).collect())
}

pub(super) fn receive_done<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if !site.flag("is_host_transfer", false)? {
        return collectives::receive(site);
    }
    call(site, Effect::new(Recipient::Receive(channel(site)?), Vec::new(), site.fixed_results()?), &[])
}

pub(super) fn callback<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let index = configured(site, "index")?.or(site.attribute(&["index"]));
    let Some(index) = index else { return site.invalid("the callback's index is missing") };
    let (operands, results) = symbolic::resolve_results(&site.with_operands(bounded::cleared_operands(site)?)?)?;
    let effect = Effect::new(Recipient::Callback(natural(index)?), types(&operands), results);
    call(site, Effect { aliases: aliases(site)?, ..effect }, &operands)
}

/// A call of a C function, which gets each array with its dimensions in the order that its layout has in memory.
pub(super) fn external<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if site.attribute(&["called_computations", "to_apply"]).is_some_and(|list| list.contains(char::is_alphanumeric)) {
        return site.unsupported("a C function cannot be given a computation to call");
    }
    let (operands, results) = symbolic::resolve_results(&site.with_operands(bounded::cleared_operands(site)?)?)?;
    let operand_types = site.operation.operands.iter().map(|name| Ok(site.scope.named(name)?.declared.tree.clone()));
    let operand_types = Type::Tuple(operand_types.collect::<Parsed<_>>()?);
    let operand_orders = match site.attribute(&["operand_layout_constraints"]) {
        Some(list) => constrained_orders(site, list)?,
        None => listed_orders(site, "operand_layouts", &operand_types)?,
    };
    let result_orders = match site.is_hlo() {
        true => site.result_leaves().map(|leaf| leaf.major_to_minor.clone()).collect(),
        false => listed_orders(site, "result_layouts", &result_type(site))?,
    };
    let [operand_orders, result_orders] =
        [checked(site, operand_orders, &types(&operands))?, checked(site, result_orders, &results)?];
    let in_memory = |(ty, order): (&ArrayType, &Dims)| ArrayType::new(ty.element, &pick(&ty.shape, order));
    let operands: Terms = operands.iter().zip(&operand_orders).map(|(x, order)| x.transpose(order)).collect();
    let effect = Effect {
        recipient: Recipient::Function(target(site.operation).unwrap_or_default().to_owned()),
        config: config(site, &["backend_config", "mhlo.backend_config"]),
        operands: types(&operands),
        results: results.iter().zip(&result_orders).map(in_memory).collect(),
        aliases: aliases(site)?,
    };
    let results = call(site, effect, &operands)?;
    Ok(results.iter().zip(&result_orders).map(|(x, order)| x.transpose(&inverse(order))).collect())
}

/// The results as one type: a tuple, unless there is just one.
fn result_type(site: &Site) -> Type {
    match site.declared {
        [only] => only.tree.clone(),
        all => Type::Tuple(all.iter().map(|declared| declared.tree.clone()).collect()),
    }
}

/// For each array, its dimensions in memory, outermost first, if the text gives them.
type Orders = Vec<Option<Dims>>;

/// From HLO's list of shapes.
fn constrained_orders<'t>(site: &Site<'_, '_, 't>, list: &'t str) -> Parsed<'t, Orders> {
    let mut orders = Orders::new();
    for shape in items(list)? {
        orders.extend(site.importer.declared(shape)?.leaves.iter().map(|leaf| leaf.major_to_minor.clone()));
    }
    Ok(orders)
}

/// From MLIR's list with the innermost dimension first, which also has an entry for each token.
fn listed_orders<'t>(site: &Site<'_, '_, 't>, name: &str, ty: &Type) -> Parsed<'t, Orders> {
    let Some(list) = site.attribute(&[name]) else { return Ok(Orders::new()) };
    let elements = if let Type::Tuple(elements) = ty { elements } else { std::slice::from_ref(ty) };
    let mut orders = Orders::new();
    for (layout, element) in items(list)?.into_iter().zip(elements) {
        let order = site.dims_in(site.importer.program.resolved(layout))?.into_iter().rev().collect();
        orders.extend([Some(order)].into_iter().chain(std::iter::repeat(None)).take(element.leaves().len()));
    }
    Ok(orders)
}

/// An order for each array, row-major where none is given.
fn checked<'t>(site: &Site<'_, '_, 't>, orders: Orders, types: &[ArrayType]) -> Parsed<'t, Vec<Dims>> {
    site.require(orders.is_empty() || orders.len() >= types.len(), "each array needs a layout, or none does")?;
    let order = |(position, ty): (usize, &ArrayType)| {
        let order = orders.get(position).cloned().flatten().unwrap_or_else(|| (0..ty.rank()).collect());
        let is_permutation = order.len() == ty.rank() && (0..ty.rank()).all(|d| order.contains(&d));
        if is_permutation { Ok(order) } else { site.invalid(format!("a layout does not suit {ty}")) }
    };
    types.iter().enumerate().map(order).collect()
}

/// Pairs of a result and the operand that it starts as, both counted in arrays.
fn aliases<'t>(site: &Site<'_, '_, 't>) -> Parsed<'t, Vec<(usize, usize)>> {
    let Some(list) = site.attribute(&["output_to_operand_aliasing", "output_operand_aliases"]) else {
        return Ok(Vec::new());
    };
    let (mut operand_types, results) = (Vec::new(), result_type(site));
    for name in &site.operation.operands {
        operand_types.push(site.scope.named(name)?.declared.tree.clone());
    }
    let operands = Type::Tuple(operand_types);
    let alias = |at: &'t str| {
        let (result_path, operand, operand_path) = if site.is_hlo() {
            // `{0}: (1, {})`
            let (result, source) = at.split_once(':').unwrap_or((at, ""));
            let [operand, path] = items(source)?[..] else {
                return invalid(at, "expected `{path}: (operand, {path})`");
            };
            (naturals(result)?, Cursor::new(operand).unsigned("an operand's number")?, naturals(path)?)
        } else {
            let fields = fields(site.importer.program.resolved(at))?;
            let numbers = |name| find(&fields, name).map_or(Ok(Vec::new()), naturals);
            let [operand] = numbers("operand_index")?[..] else { return invalid(at, "this alias names no operand") };
            (numbers("output_tuple_indices")?, operand, numbers("operand_tuple_indices")?)
        };
        let pair = results.leaf_at(&result_path).zip(operands.leaf_at(&[&[operand], &operand_path[..]].concat()));
        pair.map_or_else(|| invalid(at, "this alias needs an array among the results, and one among the operands"), Ok)
    };
    items(list)?.into_iter().map(alias).collect()
}
