//! The keys by which arrays and options pick parameters.
//!
//! `arr_N` is parameter N of the text. Any other key is a name, or the tail of one taken as a path:
//! `v['params']['Dense_0']['kernel']` also goes by `params/Dense_0/kernel` and by `Dense_0.kernel`.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use crate::error::printable;
use crate::{Error, Result};

/// What a parameter is known by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label<'a> {
    pub number: usize,
    pub name: Option<&'a str>,
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "arr_{}", self.number)?;
        self.name.iter().try_for_each(|name| write!(f, " (`{}`)", printable(name)))
    }
}

/// The N of `arr_N`.
pub(crate) fn number_in(key: &str) -> Option<usize> {
    key.strip_prefix("arr_")?.parse().ok()
}

/// The steps of a path, from the last. A checkpoint joins them with `/` or `.`, which a dictionary's key may hold too,
/// so those split a step even in quotes.
fn steps_back(path: &str) -> Vec<&str> {
    path.rsplit(['/', '.', '[', ']', '\'', '"']).filter(|step| !step.is_empty()).collect()
}

/// A parameter whose path ends with a key.
#[derive(Clone, Copy)]
struct Fit {
    position: usize,
    /// How many of the path's first steps the key leaves out.
    depth: usize,
}

/// The named parameters' positions and steps, sorted so that those with one tail stand together.
struct Paths<'a>(Vec<(Vec<&'a str>, usize)>);

impl<'a> Paths<'a> {
    fn of(labels: &[Label<'a>]) -> Self {
        let named = labels.iter().enumerate().filter_map(|(position, label)| Some((steps_back(label.name?), position)));
        let mut paths: Vec<_> = named.collect();
        paths.sort_unstable();
        Paths(paths)
    }

    fn fits(&self, key: &str, labels: &[Label]) -> Vec<Fit> {
        let tail = steps_back(key);
        if tail.is_empty() {
            return Vec::new();
        }
        // Bare numbers may count a tree's leaves, and HLO ends its names with one. They only index a whole argument.
        let is_numeric = tail.iter().all(|step| step.bytes().all(|byte| byte.is_ascii_digit()));
        let is_index = |fit: &Fit| fit.depth == 1 && labels[fit.position].name.is_some_and(|name| name.ends_with(']'));
        self.0[self.0.partition_point(|(steps, _)| *steps < tail)..]
            .iter()
            .take_while(|(steps, _)| steps.starts_with(&tail))
            .map(|(steps, position)| Fit { position: *position, depth: steps.len() - tail.len() })
            .filter(|fit| !is_numeric || is_index(fit))
            .collect()
    }
}

/// A key that is the tail of several parameters' paths.
pub(crate) struct Ambiguity<'a> {
    /// Its position among the keys.
    pub key: usize,
    examples: [Label<'a>; 2],
}

impl Ambiguity<'_> {
    pub fn error(&self, subject: impl fmt::Display) -> Error {
        let [a, b] = self.examples;
        Error::invalid(format!("{subject} fits both {a} and {b}; give the key more of its path"))
    }
}

/// For each key of one set, the position of its parameter among the labels, if it has one.
///
/// A tail of several paths is for the one that it is all of. Failing that, if the set's unique tails all start at one
/// depth, as a checkpoint's do, so does this one: `conv.weight` beside `layer.conv.weight` is the outer layer's.
pub(crate) fn resolve<'a>(
    keys: &[&str],
    labels: &[Label<'a>],
) -> std::result::Result<Vec<Option<usize>>, Ambiguity<'a>> {
    let numbered = LazyCell::new(|| labels.iter().map(|label| label.number).zip(0..).collect::<HashMap<_, _>>());
    let named = LazyCell::new(|| labels.iter().map(|label| label.name).zip(0..).collect::<HashMap<_, _>>());
    let paths = LazyCell::new(|| Paths::of(labels));
    let (mut found, mut depths, mut unsettled) = (Vec::new(), BTreeSet::new(), Vec::new());
    for &key in keys {
        found.push(match number_in(key) {
            Some(number) => numbered.get(&number).copied(),
            None if let Some(&position) = named.get(&Some(key)) => Some(position),
            None => match paths.fits(key, labels)[..] {
                [] => None,
                [only] => {
                    depths.insert(only.depth);
                    Some(only.position)
                }
                _ => {
                    unsettled.push(found.len());
                    None
                }
            },
        });
    }
    let common_depth = depths.first().copied().filter(|_| depths.len() == 1);
    for key in unsettled {
        let fits = paths.fits(keys[key], labels);
        let only_at = |depth| match fits.iter().filter(|fit| fit.depth == depth).collect::<Vec<_>>()[..] {
            [only] => Some(only.position),
            _ => None,
        };
        let position = only_at(0).or_else(|| only_at(common_depth?));
        found[key] = Some(position.ok_or(Ambiguity { key, examples: [0, 1].map(|i| labels[fits[i].position]) })?);
    }
    Ok(found)
}

/// The position of the parameter that an option's key must name.
pub(crate) fn position_of(key: &str, labels: &[Label]) -> Result<usize> {
    let shown = printable(key);
    let found = resolve(&[key], labels).map_err(|ambiguity| ambiguity.error(format_args!("`{shown}`")))?;
    found[0].ok_or_else(|| Error::invalid(format!("no parameter has the key `{shown}`; {}", listed(labels))))
}

/// The first few parameters' keys, for a message.
pub(crate) fn listed(labels: &[Label]) -> String {
    const SHOWN: usize = 4;
    let shown = labels.iter().take(SHOWN).map(Label::to_string).collect::<Vec<_>>().join(", ");
    match labels.len() {
        0 => "the program has none".to_owned(),
        1..=SHOWN => format!("the program has {shown}"),
        count => format!("the program has {shown} and {} more", count - SHOWN),
    }
}
