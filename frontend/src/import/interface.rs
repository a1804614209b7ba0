//! The entry function and what its caller sees: the parameters' shapes, names and donations.

use rustc_hash::FxHashMap;

use super::scope::{Frame, Scope};
use super::{Importer, ShapeSource, bounded, random};
use crate::syntax::attribute::{self, fields, find, items, naturals};
use crate::syntax::cursor::Cursor;
use crate::syntax::types::{Tensor, Type};
use crate::syntax::{Argument, Function, Language, Parsed, invalid};
use crate::{ArrayType, Builder, Donation, ElementType, Module, Parameter, Terms};

/// Keeps only the names that stand once.
fn unique(names: Vec<Option<String>>) -> Vec<Option<String>> {
    let mut counts = FxHashMap::<String, usize>::default();
    names.iter().flatten().for_each(|name| *counts.entry(name.clone()).or_default() += 1);
    names.into_iter().map(|name| name.filter(|name| counts[name] == 1 && !name.is_empty())).collect()
}

fn next_number(parameters: &[Parameter]) -> usize {
    parameters.last().map_or(0, |last| last.number + 1)
}

/// An alias as the text gives it: an argument with a path into it, and a path into the results if it names one.
struct Alias<'t> {
    at: &'t str,
    argument: usize,
    argument_path: Vec<usize>,
    result_path: Option<Vec<usize>>,
}

impl<'t> Importer<'t> {
    pub(super) fn module(&self, shapes: ShapeSource) -> Parsed<'t, Module> {
        let function = &self.program.functions[self.program.entry];
        let arguments = &function.body.arguments;
        let located = unique(arguments.iter().map(|argument| self.program.location_name(argument.location)).collect());
        let names =
            located.into_iter().zip(arguments).map(|(name, argument)| name.or_else(|| Some(argument.name.to_owned())));
        let (mut parameters, mut first_leaves) = (Vec::new(), Vec::new());
        for (argument, name) in arguments.iter().zip(unique(names.collect())) {
            let declared = self.declared(argument.ty)?;
            let name = name.filter(|_| matches!(declared.tree, Type::Array(_)));
            first_leaves.push(parameters.len());
            for leaf in &declared.leaves {
                let number = next_number(&parameters) - usize::from(leaf.size_of.is_some());
                let ty = if leaf.size_of.is_some() {
                    ArrayType::scalar(leaf.element)
                } else {
                    parameter_type(argument, leaf, number, name.as_deref(), shapes)?
                };
                let ty = self.over_devices(ty, leaf, argument.ty)?;
                parameters.push(Parameter {
                    number,
                    name: name.clone(),
                    ty,
                    donation: Donation::None,
                    size_of: leaf.size_of,
                });
            }
        }

        let builder = Builder::new("main");
        let frame = Frame::new(&builder);
        let terms: Terms = parameters.iter().map(|parameter| builder.parameter(parameter.ty.clone())).collect();
        let terms = self.arguments_on_devices(function, &terms)?;
        let declared = arguments.iter().map(|argument| self.declared(argument.ty)).collect::<Parsed<Vec<_>>>()?;
        bounded::check_listed_sizes(declared.iter().flat_map(|ty| &ty.leaves).zip(terms.iter().copied()));
        if self.draws_random_numbers {
            let ty = ArrayType::scalar(ElementType::U64);
            frame.generator.set(Some(random::first_generator(builder.parameter(ty.clone()))));
            parameters.push(Parameter {
                number: next_number(&parameters),
                name: None,
                ty,
                donation: Donation::None,
                size_of: None,
            });
        }
        let mut scope = Scope::new(self, &frame);
        let run = || scope.run(&function.body, &terms, &function.result_types);
        let returned = self.entering(self.program.entry, function.name, run)?;
        let mut leaves = Vec::new();
        for name in &function.body.returned {
            leaves.extend_from_slice(&scope.named(name)?.declared.leaves);
        }
        let returned = self.results_over_devices(function, returned, &leaves)?;
        let results: Vec<_> = returned.iter().map(|term| term.ty()).collect();

        let mut taken = vec![false; results.len()];
        for alias in self.aliases(function)? {
            let leaf = |argument: &Argument<'t>| self.declared(argument.ty).ok()?.tree.leaf_at(&alias.argument_path);
            let Some(leaf) = arguments.get(alias.argument).and_then(leaf) else {
                return invalid(alias.at, "this alias names no parameter");
            };
            let parameter = &mut parameters[first_leaves[alias.argument] + leaf];
            parameter.donation = match &alias.result_path {
                None if parameter.donation != Donation::None => continue,
                None => Donation::Donor,
                Some(path) => match result_position(&scope, function, path) {
                    Some(result) if parameter.donation == Donation::Result(result) => continue,
                    Some(result) if results[result].bytes() == parameter.ty.bytes() && !taken[result] => {
                        taken[result] = true;
                        Donation::Result(result)
                    }
                    _ => return invalid(alias.at, "this alias needs a result of its own, of the parameter's size"),
                },
            };
        }
        let name = attribute::unescaped(self.program.name, self.program.language);
        Ok(Module {
            name,
            entry: builder.finish(&returned),
            parameters,
            results,
            result_sizes: leaves.iter().map(|leaf| leaf.size_of).collect(),
            devices: self.grid.devices(),
            ignored_devices: self.grid.ignored,
            is_seeded: self.draws_random_numbers || arguments.last().is_some_and(random::is_printed_seed),
        })
    }

    fn aliases(&self, function: &Function<'t>) -> Parsed<'t, Vec<Alias<'t>>> {
        let mut aliases = Vec::new();
        let listed = |name| find(&self.program.attributes, name).map_or(Ok(Vec::new()), items);
        // `{0}: (1, {}, may-alias)`, or a donor's `(1, {})`.
        for at in [listed("input_output_alias")?, listed("buffer_donor")?].concat() {
            let (result_path, source) = match at.split_once(':') {
                Some((result, source)) => (Some(naturals(result)?), source),
                None => (None, at),
            };
            let [argument, path, ..] = items(source)?[..] else { return invalid(at, "expected `(parameter, {path})`") };
            let argument = Cursor::new(argument).unsigned("a parameter's number")?;
            aliases.push(Alias { at, argument, argument_path: naturals(path)?, result_path });
        }
        for at in listed("mhlo.input_output_alias")? {
            let outer = fields(at)?;
            let inner = find(&outer, "alias").map_or(Ok(Vec::new()), fields)?;
            let path = |fields, name| find(fields, name).map_or(Ok(Vec::new()), naturals);
            let [argument] = path(&inner, "parameter_number")?[..] else {
                return invalid(at, "this alias names no parameter");
            };
            let result_path = Some(path(&outer, "output_index")?);
            aliases.push(Alias { at, argument, argument_path: path(&inner, "parameter_index")?, result_path });
        }
        if self.program.language == Language::Mlir {
            for (argument, Argument { attributes, .. }) in function.body.arguments.iter().enumerate() {
                if let Some(at) = find(attributes, "tf.aliasing_output") {
                    aliases.push(Alias { at, argument, argument_path: Vec::new(), result_path: Some(naturals(at)?) });
                } else if let Some(at) = find(attributes, "jax.buffer_donor")
                    && attribute::boolean(at)?
                {
                    aliases.push(Alias { at, argument, argument_path: Vec::new(), result_path: None });
                }
            }
        }
        Ok(aliases)
    }
}

fn parameter_type<'t>(
    argument: &Argument<'t>,
    leaf: &Tensor,
    number: usize,
    name: Option<&str>,
    shapes: ShapeSource,
) -> Parsed<'t, ArrayType> {
    let shape = shapes(number, name);
    if let Some(ty) = leaf.fixed() {
        return Ok(ty);
    }
    let Some(shape) = shape else {
        return invalid(
            argument.ty,
            format!("the shape of {leaf} is open; fix it with `--shape arr_{number}=SIZExSIZE...`"),
        );
    };
    let ty = ArrayType { element: leaf.element, shape };
    if !leaf.admits(&ty) || !ty.is_within_limits() {
        return invalid(argument.ty, format!("parameter {number} is {leaf}, which {ty} does not suit"));
    }
    Ok(ty)
}

/// The flattened position of the result that a path leads to. Several returned values count as one tuple.
fn result_position<'t>(scope: &Scope<'_, '_, 't>, function: &Function<'t>, path: &[usize]) -> Option<usize> {
    let named = |name| scope.named(name).ok();
    if let [only] = function.body.returned[..]
        && let Some(leaf) = named(only)?.declared.tree.leaf_at(path)
    {
        return Some(leaf);
    }
    let (&index, rest) = path.split_first()?;
    let leaf = named(function.body.returned.get(index)?)?.declared.tree.leaf_at(rest)?;
    function.body.returned[..index].iter().try_fold(leaf, |sum, name| Some(sum + named(name)?.leaves.len()))
}
