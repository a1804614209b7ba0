//! A program's arrays as trees, which C and Rust both declare as structs.

use std::collections::{HashMap, HashSet};

use super::words;
use crate::compiled::Export;
use crate::{ArrayType, Signature, paths};

/// C99 promises 63 levels of structs. The steps of a path past this many make one word.
const DEEPEST: usize = 32;

pub(super) enum Node {
    /// Its position among the arguments, or among the results.
    Array(usize),
    Struct(Tree),
}

/// The members of a struct. Each has a distinct lower-case word, which may still be a keyword or start with a digit.
#[derive(Default)]
pub(super) struct Tree(pub Vec<(String, Node)>);

struct Leaf {
    position: usize,
    /// What tells it from another of the same word.
    number: usize,
    steps: Vec<String>,
}

impl Leaf {
    fn new(position: usize, number: usize, steps: &[&str], size_of: Option<usize>) -> Self {
        let (outer, inner) = steps.split_at(steps.len().min(DEEPEST) - 1);
        let last = inner.join("_") + &size_of.map_or(String::new(), |dimension| format!("_size{dimension}"));
        Leaf { position, number, steps: outer.iter().map(|&step| step.to_owned()).chain([last]).collect() }
    }
}

impl Tree {
    fn of(leaves: Vec<&Leaf>, depth: usize) -> Self {
        let (mut members, mut structs) = (Vec::<Vec<&Leaf>>::new(), HashMap::new());
        for leaf in leaves {
            let is_inside = leaf.steps.len() > depth + 1;
            let member =
                if is_inside { *structs.entry(&leaf.steps[depth]).or_insert(members.len()) } else { members.len() };
            members.resize_with(members.len().max(member + 1), Vec::new);
            members[member].push(leaf);
        }
        let mut taken = HashSet::new();
        let member = |leaves: Vec<&Leaf>| {
            let (first, own) = (leaves[0], words(&leaves[0].steps[depth]).to_ascii_lowercase());
            let mut word = if own.is_empty() { "arg".to_owned() } else { own };
            while word == "arg" || !taken.insert(word.clone()) {
                word += &format!("_{}", first.number);
            }
            let is_array = first.steps.len() == depth + 1;
            (word, if is_array { Node::Array(first.position) } else { Node::Struct(Tree::of(leaves, depth + 1)) })
        };
        Tree(members.into_iter().map(member).collect())
    }

    /// The same words for some of the arrays, and no struct that is left empty.
    fn only(&self, keeps: &dyn Fn(usize) -> bool) -> Self {
        let member = |(word, node): &(String, Node)| match node {
            &Node::Array(position) => keeps(position).then(|| (word.clone(), Node::Array(position))),
            Node::Struct(inner) => {
                Some(inner.only(keeps)).filter(|kept| !kept.0.is_empty()).map(|kept| (word.clone(), Node::Struct(kept)))
            }
        };
        Tree(self.0.iter().filter_map(member).collect())
    }

    /// Each array's position, and the way to it, as in `layers._0.w`. `spell` makes a word a member's name.
    pub fn arrays(&self, spell: fn(&str) -> String) -> Vec<(usize, String)> {
        let inside = |(word, node): &(String, Node)| match node {
            &Node::Array(position) => vec![(position, spell(word))],
            Node::Struct(inner) => inner
                .arrays(spell)
                .into_iter()
                .map(|(position, way)| (position, format!("{}.{way}", spell(word))))
                .collect(),
        };
        self.0.iter().flat_map(inside).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Arguments,
    Results,
}

impl Side {
    pub fn ty(self, signature: &Signature, position: usize) -> &ArrayType {
        if self == Side::Arguments { &signature.parameters[position].ty } else { &signature.results[position] }
    }

    /// The exporter's name, or else the key by position.
    pub fn name(self, signature: &Signature, position: usize) -> String {
        if self == Side::Results {
            return signature.result_names[position].clone().unwrap_or_else(|| format!("arr_{position}"));
        }
        let parameter = &signature.parameters[position];
        let unnamed = || if parameter.is_seed { "seed".to_owned() } else { format!("arr_{}", parameter.number) };
        parameter.name.clone().unwrap_or_else(unnamed)
    }
}

/// The structs of one program. None has an array that is empty in all sizes.
pub(crate) struct Interface<'s> {
    /// One for each size.
    pub(super) signatures: &'s [Signature],
    pub(super) arguments: Tree,
    pub(super) results: Tree,
    /// Among the arguments. One tree that is all of the state is not wrapped in another.
    pub(super) state: Tree,
    /// The arguments and the results beside the state.
    pub(super) inputs: Tree,
    pub(super) outputs: Tree,
}

/// A state's array whose initial value is not zero.
#[derive(PartialEq)]
pub(super) struct Initial<'s> {
    pub way: String,
    /// Where its bytes are among the initial values. The rest of the array is zero.
    pub offset: usize,
    pub bytes: &'s [u8],
}

impl<'s> Interface<'s> {
    pub fn of(signatures: &'s [Signature]) -> Self {
        let first = &signatures[0];
        let argument = |(position, parameter): (usize, &crate::Parameter)| {
            let name = if parameter.is_seed { Some("seed") } else { parameter.name.as_deref() };
            let steps = name.map(paths::steps).filter(|steps| !steps.is_empty()).unwrap_or(vec!["arg"]);
            Leaf::new(position, parameter.number, &steps, parameter.size_of)
        };
        let result = |(position, name): (usize, &Option<String>)| match name {
            Some(name) => Leaf::new(position, position, &paths::result_steps(name), first.result_sizes[position]),
            None => Leaf::new(position, position, &[&format!("result_{position}")], None),
        };
        let tree = |side: Side, leaves: Vec<Leaf>| {
            let has_elements = |position| signatures.iter().any(|size| side.ty(size, position).count() > 0);
            Tree::of(leaves.iter().collect(), 0).only(&has_elements)
        };
        let arguments = tree(Side::Arguments, first.parameters.iter().enumerate().map(argument).collect());
        let results = tree(Side::Results, first.result_names.iter().enumerate().map(result).collect());

        // One type serves all sizes.
        let is_state = |position: usize| {
            let own = &first.parameters[position];
            let is_alike =
                |other: &crate::Parameter| other.is_state && (&other.ty, other.alias) == (&own.ty, own.alias);
            signatures.iter().all(|size| is_alike(&size.parameters[position]))
        };
        let updated: HashSet<_> =
            (0..first.parameters.len()).filter(|&i| is_state(i)).filter_map(|i| first.parameters[i].alias).collect();
        let mut state = arguments.only(&is_state);
        if let [(_, Node::Struct(whole))] = &mut state.0[..] {
            state = std::mem::take(whole);
        }
        let (inputs, outputs) = (arguments.only(&|i| !is_state(i)), results.only(&|j| !updated.contains(&j)));
        Interface { signatures, arguments, results, state, inputs, outputs }
    }

    pub(super) fn has_state(&self) -> bool {
        !self.state.0.is_empty()
    }

    pub(super) fn initial(&self, spell: fn(&str) -> String) -> Vec<Initial<'s>> {
        let (parameters, mut end) = (&self.signatures[0].parameters, 0);
        let value = |(position, way): (usize, String)| {
            let all = parameters[position].initial.as_ref()?.bytes();
            let (bytes, offset) = (&all[..=all.iter().rposition(|&byte| byte != 0)?], end);
            end += bytes.len();
            Some(Initial { way, offset, bytes })
        };
        self.state.arrays(spell).into_iter().filter_map(value).collect()
    }

    /// What the object holds of the state's initial value.
    pub fn initial_values(&self) -> Vec<u8> {
        self.initial(str::to_owned).iter().flat_map(|value| value.bytes).copied().collect()
    }

    /// Each program with its interface, and the first program whose state has the same arrays and the same initial value.
    pub(super) fn of_all<'e>(
        exports: &'e [Export<'s>],
    ) -> impl Iterator<Item = (&'e Export<'s>, Self, &'e Export<'s>)> {
        exports.iter().enumerate().map(|(position, export)| {
            let own = Interface::of(export.signatures);
            let owner =
                exports[..position].iter().find(|other| own.shares_state_with(&Interface::of(other.signatures)));
            (export, own, owner.unwrap_or(export))
        })
    }

    fn shares_state_with(&self, other: &Self) -> bool {
        let layout = |interface: &Self| {
            let typed =
                |(position, way): (usize, String)| (way, interface.signatures[0].parameters[position].ty.clone());
            interface.state.arrays(str::to_owned).into_iter().map(typed).collect::<Vec<_>>()
        };
        self.has_state() && layout(self) == layout(other) && self.initial(str::to_owned) == other.initial(str::to_owned)
    }

    /// An expression for the address of each argument, and then of each result, in a call or in a step. `address` gets
    /// a struct's variable and the way to an array in it, and `nowhere` serves for an empty array.
    pub(super) fn addresses(
        &self,
        is_step: bool,
        spell: fn(&str) -> String,
        nowhere: &str,
        address: impl Fn(&str, &str, Side) -> String,
    ) -> [Vec<String>; 2] {
        let first = &self.signatures[0];
        let mut lists = [first.parameters.len(), first.results.len()].map(|count| vec![nowhere.to_owned(); count]);
        for (variable, side, tree) in self.pointer_structs(is_step) {
            for (position, way) in tree.arrays(spell) {
                lists[side as usize][position] = address(variable, &way, side);
            }
        }
        for (position, way) in self.state.arrays(spell).into_iter().filter(|_| is_step) {
            lists[0][position] = address("state", &way, Side::Arguments);
            lists[1][first.parameters[position].alias.expect("state has a result")] =
                address("state", &way, Side::Results);
        }
        lists
    }

    /// The two structs of pointers that a call takes, or a step, each with its name.
    pub(super) fn pointer_structs(&self, is_step: bool) -> [(&'static str, Side, &Tree); 2] {
        match is_step {
            false => [("arguments", Side::Arguments, &self.arguments), ("results", Side::Results, &self.results)],
            true => [("inputs", Side::Arguments, &self.inputs), ("outputs", Side::Results, &self.outputs)],
        }
    }

    /// `false` for the call, and then `true` for the step if there is one.
    pub(super) fn ways_to_call(&self) -> impl Iterator<Item = bool> + use<> {
        [false].into_iter().chain(self.has_state().then_some(true))
    }
}
