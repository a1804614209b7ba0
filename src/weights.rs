//! Turns the parameters that have weights into constants, or refuses where they may be the wrong ones.
//!
//! A key by position is right only if the exporter counted as its user did, and JAX departs from that in two ways: it
//! drops the arguments that go unused, and it puts large closed-over arrays in front as parameters.

use hlolift_frontend::{Builder, Module};

use crate::arrays::{Entry, Matched};
use crate::keys::{self, Label};
use crate::signature::padded;
use crate::{Arrays, Error, Result};

pub(crate) const DROPPED: &str =
    "JAX drops an argument that goes unused, and the later ones move up; export with `jax.jit(f, keep_unused=True)`";
pub(crate) const HOISTED: &str = "a closed-over array that JAX has hoisted into a parameter";
pub(crate) const KEEP_EMBEDDED: &str = "to keep such arrays in the text, export after `jax.config.update(\"jax_embedded_constants_max_bytes\", 2**31 - 1)`";

/// The weight for each parameter of the text.
pub(crate) struct Weights<'a> {
    matched: Matched<'a>,
    /// What an error says of the parameters, if none has a weight.
    unbound: Option<String>,
}

/// The weights that no parameter takes.
pub(crate) struct Unused<'a> {
    entries: Vec<&'a Entry>,
    unbound: Option<String>,
}

impl Unused<'_> {
    /// Those that neither of two programs takes.
    pub fn in_both(mut self, other: Self) -> Self {
        self.entries.retain(|&entry| other.entries.iter().any(|&theirs| std::ptr::eq(entry, theirs)));
        Self { unbound: other.unbound.and(self.unbound), ..self }
    }

    /// It is an error if no weight binds at all.
    pub fn warning(&self) -> Result<Option<String>> {
        match (&self.entries[..], &self.unbound) {
            ([], _) => Ok(None),
            ([first, ..], Some(listed)) => Err(Error::invalid(format!(
                "no weight, such as {first}, has the key of a parameter; {listed}\n\
                note: JAX writes the names of parameters with `as_text(debug_info=True)`"
            ))),
            ([only], None) => Ok(Some(format!("{only} is for no parameter, and is left out"))),
            ([first, others @ ..], None) => {
                Ok(Some(format!("{first} and {} more arrays are for no parameter, and are left out", others.len())))
            }
        }
    }
}

impl<'a> Weights<'a> {
    pub fn matched(arrays: &'a Arrays, labels: &[Label]) -> Result<Self> {
        let matched = arrays.matched(labels)?;
        if let Some(surplus) = matched.unused.iter().find(|entry| entry.is_positional()) {
            return Err(Error::invalid(format!(
                "{surplus} is for no parameter, so the other weights may be for the wrong ones; {}\nnote: {DROPPED}",
                keys::listed(labels)
            )));
        }
        let binds_none = !matched.unused.is_empty() && matched.taken.iter().all(Option::is_none);
        Ok(Weights { unbound: binds_none.then(|| keys::listed(labels).to_string()), matched })
    }

    pub fn unused(&self) -> Unused<'a> {
        Unused { entries: self.matched.unused.clone(), unbound: self.unbound.clone() }
    }

    /// The weight for the parameter of this number.
    pub fn get(&self, number: usize) -> Option<&'a Entry> {
        self.matched.taken.get(number).copied().flatten()
    }

    /// Returns the warnings. `are_all_given` if every parameter has a weight or an argument, which shows that the
    /// user has counted any hoisted ones.
    pub fn bind(&self, module: &mut Module, are_all_given: bool) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let hoisted = || module.parameters.iter().filter(|parameter| parameter.is_hoisted && !are_all_given);
        for parameter in hoisted() {
            if let Some(entry) = self.get(parameter.number).filter(|entry| entry.is_positional()) {
                return Err(Error::invalid(format!(
                    "{entry} would be bound to {}, which is no argument of the function but {HOISTED}\n\
                    note: {KEEP_EMBEDDED}; or bind this one by its name",
                    Label::from(parameter)
                )));
            }
        }
        warnings.extend(hoisted().filter(|parameter| self.get(parameter.number).is_none()).map(|parameter| {
            format!(
                "the argument {} is {HOISTED}, and counts in the keys of the others; {KEEP_EMBEDDED}",
                Label::from(parameter)
            )
        }));
        if self.matched.taken.iter().any(Option::is_some) {
            self.substitute(module)?;
        }
        Ok(warnings)
    }

    fn substitute(&self, module: &mut Module) -> Result<()> {
        let builder = Builder::new(module.entry.name());
        let (mut arguments, mut remaining) = (Vec::new(), Vec::new());
        for group in module.parameters.chunk_by(|_, next| next.size_of.is_some()) {
            let Some(entry) = self.get(group[0].number) else {
                remaining.extend_from_slice(group);
                arguments.extend(group.iter().map(|parameter| builder.parameter(parameter.ty.clone())));
                continue;
            };
            let bounded: Vec<_> = group.iter().filter_map(|size| size.size_of).collect();
            let literals = padded(entry, &group[0].ty, &bounded, &Label::from(&group[0]).to_string());
            let may_have_moved = entry.is_positional() && *entry.shape() != group[0].ty.shape[..];
            let noted =
                |error| if may_have_moved { Error::invalid(format!("{error}\nnote: {DROPPED}")) } else { error };
            arguments.extend(literals.map_err(noted)?.into_iter().map(|literal| builder.constant(literal)));
        }
        module.entry = builder.finish(&builder.inline(&module.entry, &arguments));
        module.parameters = remaining;
        Ok(())
    }
}
