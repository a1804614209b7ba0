//! Which result each donated argument takes its next value from, and what it starts as.
//!
//! JAX gives a donated buffer to the first result of its type. That is as good as any for saving memory, but a step
//! would then put `observation` in the place of `state.x`. So names decide where they can: a donated tree goes with the
//! results that have its structure, and an array with the result that has its name. The rest go by their order.

use std::collections::HashMap;

use hlolift_frontend::{Donation, Module, Parameter};

use crate::arrays::Entry;
use crate::error::printable;
use crate::keys::{self, Label};
use crate::paths::{self, has_name};
use crate::weights::DROPPED;
use crate::{Arrays, Error, Result, Signature};

/// Donates the parameters of these keys, and those that have an initial value. Returns the values that were taken.
pub(crate) fn donate<'s>(module: &mut Module, keys: &[String], state: &'s Arrays) -> Result<Vec<&'s Entry>> {
    let mut arrays: Vec<_> = module.parameters.iter_mut().filter(|parameter| parameter.size_of.is_none()).collect();
    let labels: Vec<_> = arrays.iter().map(|parameter| Label::from(&**parameter)).collect();
    let keyed = keys.iter().map(|key| keys::position_of(key, &labels)).collect::<Result<Vec<_>>>()?;
    let values = state.matched(&labels)?.taken;
    for (position, (parameter, value)) in arrays.iter_mut().zip(&values).enumerate() {
        let taker = Label::from(&**parameter).to_string();
        parameter.initial = value.map(|entry| entry.as_type(&parameter.ty, &taker)).transpose()?;
        if parameter.donation == Donation::None && (value.is_some() || keyed.contains(&position)) {
            parameter.donation = Donation::Donor;
        }
    }
    Ok(values.into_iter().flatten().collect())
}

/// Refuses an initial value that no program has taken, as its array would silently start from zero.
pub(crate) fn check_all_taken(state: &Arrays, taken: &[&Entry]) -> Result<()> {
    let is_taken = |entry: &&Entry| taken.iter().any(|&other| std::ptr::eq(*entry, other));
    match state.matched(&[])?.unused.into_iter().find(|entry| !is_taken(entry)) {
        Some(entry) => Err(Error::invalid(format!("the state's array {entry} is for no parameter\nnote: {DROPPED}"))),
        None => Ok(()),
    }
}

/// A donated parameter's position, and the steps of its name.
type Leaf<'m> = (usize, Vec<&'m str>);

struct Pairing<'m> {
    module: &'m Module,
    paths: Vec<Vec<&'m str>>,
    /// The results that no parameter has yet, by their paths.
    free: HashMap<Vec<&'m str>, usize>,
}

impl Pairing<'_> {
    /// The results for the leaves of one argument, and whether no others could be meant.
    fn by_names(&self, leaves: &[Leaf]) -> Option<(Vec<usize>, bool)> {
        let (root, inside) = leaves[0].1.split_first()?;
        let under = |prefix: &[&str]| {
            let result = |(position, steps): &Leaf| {
                let result = *self.free.get(&[prefix, &steps[1..]].concat())?;
                (self.module.results[result] == self.module.parameters[*position].ty).then_some(result)
            };
            leaves.iter().map(result).collect::<Option<Vec<_>>>()
        };
        let prefixes = self.paths.iter().filter_map(|path| path.strip_suffix(inside));
        let prefixes = prefixes.filter(|prefix| !inside.is_empty() || prefix.last() == Some(root));
        let mut fits: Vec<_> = prefixes.filter_map(|prefix| Some((prefix, under(prefix)?))).collect();
        // A tree that has no more than these leaves is the likelier.
        fits.sort_by_cached_key(|(prefix, _)| self.paths.iter().filter(|path| path.starts_with(prefix)).count());
        if let Some(named) = fits.iter().position(|(prefix, _)| prefix.last() == Some(root)) {
            return Some((fits.swap_remove(named).1, true));
        }
        let is_only = fits.len() == 1;
        let (prefix, results) = fits.into_iter().next()?;
        Some((results, is_only && (!prefix.is_empty() || has_name(inside))))
    }
}

/// Gives each donated parameter its result. Returns a warning if one has had to be guessed.
pub(crate) fn pair(module: &mut Module) -> Option<String> {
    let is_donated = |(_, parameter): &(usize, &Parameter)| parameter.donation != Donation::None;
    let donated = module.parameters.iter().enumerate().filter(is_donated);
    let leaves: Vec<Leaf> = donated.map(|(i, p)| (i, paths::steps(p.name.as_deref().unwrap_or_default()))).collect();
    leaves.first()?;
    let paths: Vec<_> =
        module.result_names.iter().map(|name| name.as_deref().map_or(vec![], paths::result_steps)).collect();
    // Of an array and its sizes, which have one name, the array is the first.
    let free = paths.iter().cloned().enumerate().rev().map(|(result, path)| (path, result)).collect();
    let mut pairing = Pairing { module, paths, free };

    // An optimiser's state holds trees like that of the parameters, so the larger takes its own first.
    let mut arguments: Vec<_> = leaves.chunk_by(|a, b| a.1.len() > 1 && b.1.len() > 1 && a.1[0] == b.1[0]).collect();
    arguments.sort_by_key(|leaves| std::cmp::Reverse(leaves.len()));
    let (mut chosen, mut is_sure) = (vec![None; module.parameters.len()], vec![false; module.parameters.len()]);
    for leaves in arguments {
        let Some((results, is_only)) = pairing.by_names(leaves) else { continue };
        for (&(position, _), result) in leaves.iter().zip(results) {
            (chosen[position], is_sure[position]) = (Some(result), is_only);
            pairing.free.remove(&pairing.paths[result]);
        }
    }
    let has_names = module.result_names.iter().any(Option::is_some);
    for (position, parameter) in module.parameters.iter_mut().enumerate() {
        match (chosen[position], parameter.donation) {
            (Some(result), _) => parameter.donation = Donation::Result(result),
            (None, Donation::Result(result)) if chosen.contains(&Some(result)) => parameter.donation = Donation::Donor,
            // Whoever writes an alias without JAX means it.
            (None, Donation::Result(_)) => is_sure[position] = !has_names,
            (None, _) => {}
        }
    }
    let aliases = hlolift_passes::plan::aliases(module);
    let spare: Vec<_> = (0..module.results.len()).filter(|&result| !aliases.contains(&Some(result))).collect();
    module.parameters.iter().zip(&aliases).zip(is_sure).find_map(|((parameter, alias), is_sure)| {
        let result = alias.filter(|_| !is_sure && parameter.ty.count() > 0)?;
        let other = spare.iter().find(|&&other| module.results[other] == parameter.ty)?;
        let name = parameter.name.as_deref().and_then(|name| paths::steps(name).first().copied()).unwrap_or_default();
        Some(format!(
            "a step takes the next value of {} from result {result}, though result {other} has its type too; to say which \
            is meant, return it under the name `{}`, or give it that with `--result-name`",
            Label::from(parameter),
            printable(name)
        ))
    })
}

/// Refuses an initial value for an array that no step would update.
pub(crate) fn check_initial_values(signature: &Signature) -> Result<()> {
    let is_stuck = |parameter: &&crate::Parameter| parameter.initial.is_some() && !parameter.is_state;
    match signature.parameters.iter().find(is_stuck).filter(|_| signature.devices == 1) {
        Some(parameter) => Err(Error::invalid(format!(
            "{parameter} cannot be state, which needs a fixed shape and a result of its own of the type {}",
            parameter.ty
        ))),
        None => Ok(()),
    }
}
