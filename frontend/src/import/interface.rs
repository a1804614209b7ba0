//! The entry function and what its caller sees: the parameters' shapes, names and donations, and the results' names.

use rustc_hash::FxHashMap;

use super::scope::{Frame, Scope};
use super::{Importer, ShapeSource, bounded, random};
use crate::syntax::attribute::{self, fields, find, items, naturals};
use crate::syntax::cursor::Cursor;
use crate::syntax::types::{Tensor, Type};
use crate::syntax::{Argument, Function, Language, Parsed, invalid};
use crate::{ArrayType, Builder, Dims, Donation, ElementType, Module, Parameter, Terms};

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
        let declared = arguments.iter().map(|argument| self.declared(argument.ty)).collect::<Parsed<Vec<_>>>()?;
        let mut names = self.argument_names(function);
        let mut by_number = Vec::new();
        for (name, declared) in names.iter_mut().zip(&declared) {
            name.take_if(|_| !matches!(declared.tree, Type::Array(_)));
            by_number.extend(declared.leaves.iter().filter(|leaf| leaf.size_of.is_none()).map(|_| name.as_deref()));
        }
        let shapes = shapes(&by_number);
        let (mut parameters, mut first_leaves) = (Vec::new(), Vec::new());
        for ((argument, name), declared) in arguments.iter().zip(&names).zip(&declared) {
            let is_hoisted = find(&argument.attributes, "jax.const").map_or(Ok(false), attribute::boolean)?;
            first_leaves.push(parameters.len());
            for leaf in &declared.leaves {
                let number = next_number(&parameters) - usize::from(leaf.size_of.is_some());
                let ty = if leaf.size_of.is_some() {
                    ArrayType::scalar(leaf.element)
                } else {
                    parameter_type(argument, leaf, number, shapes.get(number).cloned().flatten())?
                };
                let ty = self.over_devices(ty, leaf, argument.ty)?;
                parameters.push(Parameter {
                    number,
                    name: name.clone(),
                    ty,
                    donation: Donation::None,
                    size_of: leaf.size_of,
                    is_hoisted,
                    initial: None,
                });
            }
        }

        let builder = Builder::new("main");
        let frame = Frame::new(&builder);
        let terms: Terms = parameters.iter().map(|parameter| builder.parameter(parameter.ty.clone())).collect();
        let terms = self.arguments_on_devices(function, &terms)?;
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
                is_hoisted: false,
                initial: None,
            });
        }
        let mut scope = Scope::new(self, &frame);
        let run = || scope.run(&function.body, &terms, &function.result_types);
        let returned = self.entering(self.program.entry, function.name, run)?;
        let (mut leaves, mut token_results, mut result_names) = (Vec::new(), Vec::new(), Vec::new());
        for (position, name) in function.body.returned.iter().enumerate() {
            let declared = &scope.named(name)?.declared;
            leaves.extend_from_slice(&declared.leaves);
            let own = self.result_name(function, position).filter(|_| matches!(declared.tree, Type::Array(_)));
            result_names.resize(leaves.len(), own);
            token_results.extend(matches!(declared.tree, Type::Token).then_some(position));
        }
        if let Some(Ok(printed)) = find(&self.program.attributes, "frontend_attributes").map(fields) {
            let printed: FxHashMap<_, _> = printed.iter().map(|field| (field.name, field.value)).collect();
            for (position, name) in result_names.iter_mut().enumerate() {
                *name = printed.get(&*Module::name_key(position)).map(|text| self.string(text)).or(name.take());
            }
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
            result_names,
            token_arguments: (0..declared.len()).filter(|&i| matches!(declared[i].tree, Type::Token)).collect(),
            token_results,
            devices: self.grid.devices(),
            ignored_devices: self.grid.ignored,
            is_seeded: self.draws_random_numbers || arguments.last().is_some_and(random::is_printed_seed),
        })
    }

    fn string(&self, quoted: &'t str) -> String {
        attribute::unescaped(attribute::unquoted(quoted), self.program.language)
    }

    /// The path that JAX gives a result, or the key that a SavedModel does.
    fn result_name(&self, function: &Function<'t>, position: usize) -> Option<String> {
        let attributes = function.result_attributes.get(position)?;
        let saved = || items(find(attributes, "tf_saved_model.index_path")?).ok()?.pop();
        Some(self.string(find(attributes, "jax.result_info").or_else(saved)?)).filter(|name| !name.is_empty())
    }

    /// Each argument's name from its location, or else as the text refers to it, where that is unique.
    fn argument_names(&self, function: &Function<'t>) -> Vec<Option<String>> {
        let arguments = &function.body.arguments;
        let name = |argument: &Argument<'t>| self.program.location_name(argument.location);
        let mut located: Vec<_> = arguments.iter().map(name).collect();
        // Both functions end with the same arrays. Before those stand the platform and the sizes, which have no names.
        let wrapped = self.wrapped_export(function).map_or(&[][..], |wrapped| &wrapped.body.arguments);
        for (own, inner) in located.iter_mut().rev().zip(wrapped.iter().rev()) {
            *own = own.take().or_else(|| name(inner));
        }
        let names = unique(located).into_iter().zip(arguments);
        unique(names.map(|(name, argument)| name.or_else(|| Some(argument.name.to_owned()))).collect())
    }

    /// For symbolic shapes or several platforms, `jax.export` calls the user's function from an entry of its own.
    fn wrapped_export(&self, entry: &Function<'t>) -> Option<&Function<'t>> {
        let calls = entry.body.operations.iter().filter(|operation| matches!(operation.name, "call" | "func.call"));
        let mut callees = calls.filter_map(|call| {
            let callee = find(&call.attributes, "callee").or_else(|| find(&call.attributes, ""))?;
            Some(&self.program.functions[self.function_number(callee).ok()?])
        });
        callees.find(|callee| callee.name.starts_with("_wrapped_jax_export_main"))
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
    shape: Option<Dims>,
) -> Parsed<'t, ArrayType> {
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
