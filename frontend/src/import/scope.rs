//! Imports the operations of one region in order, and closes a region into a function of its own.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::devices::collectives;
use super::site::Site;
use super::{Declared, Importer, bounded, inference, operations, random};
use crate::syntax::types::Tensor;
use crate::syntax::{Attribute, Language, Operation, Parsed, Region, excerpt, invalid, unsupported};
use crate::{ArrayType, Body, Builder, Literal, Term, Terms, Value};

/// What a name in the text stands for: the arrays of a possibly nested tuple.
#[derive(Clone)]
pub(super) struct Named<'b> {
    pub declared: Rc<Declared>,
    pub leaves: Rc<[Term<'b>]>,
}

impl Named<'_> {
    pub fn element(&self, index: usize) -> Option<Self> {
        let (declared, offsets) = (self.declared.elements.get(index)?.clone(), &self.declared.element_offsets);
        Some(Named { declared, leaves: self.leaves[offsets[index]..offsets[index + 1]].into() })
    }
}

/// What all scopes share that build one function.
pub(super) struct Frame<'b> {
    pub builder: &'b Builder,
    /// The state of the unseeded random numbers, where they may be drawn.
    pub generator: Cell<Option<Term<'b>>>,
    /// What is known of values that were asked for as constants.
    pub known: RefCell<FxHashMap<Value, Option<Literal>>>,
    /// The sizes of arrays whose declared types leave out some that are known only while running.
    pub inferred_sizes: RefCell<FxHashMap<Value, Vec<Option<Term<'b>>>>>,
}

impl<'b> Frame<'b> {
    pub fn new(builder: &'b Builder) -> Self {
        Frame { builder, generator: Cell::new(None), known: RefCell::default(), inferred_sizes: RefCell::default() }
    }
}

pub(super) struct Scope<'s, 'b, 't> {
    pub importer: &'s Importer<'t>,
    pub frame: &'s Frame<'b>,
    pub names: FxHashMap<Key<'t>, Named<'b>>,
    /// In a program for several devices: the attributes where each name is defined, and that operation if it is one.
    origins: FxHashMap<Key<'t>, (&'t [Attribute<'t>], Option<&'t Operation<'t>>)>,
}

/// How a function is used, which decides what it passes on beside its own arguments and results.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// A reducer or a comparator: nothing.
    #[default]
    Scalar,
    /// A loop's condition takes the captured values and the generator.
    Condition,
    /// A callee or a branch also returns the generator.
    Callee,
    /// A loop's body returns both.
    LoopBody,
}

/// One array that a region takes from outside.
#[derive(Clone)]
pub(super) enum Captured {
    /// A constant, or the scalar that fills an array of this type.
    Constant(Literal, ArrayType),
    /// The position among the extra parameters.
    Parameter(usize),
}

/// What the regions of one operation take from outside.
#[derive(Default)]
pub(super) struct Captures<'t> {
    pub names: Vec<(&'t str, Rc<Declared>, Vec<Captured>)>,
    pub parameters: Vec<ArrayType>,
}

#[derive(Default)]
pub(super) struct Closure<'c, 't> {
    pub name: &'c str,
    pub role: Role,
    /// The arguments' types, where the declared ones may be symbolic.
    pub argument_types: Option<&'c [ArrayType]>,
    pub captures: Option<&'c Captures<'t>>,
    pub result_types: &'c [&'t str],
}

/// A name and a result number. A value without a name goes by its place in the text.
type Key<'t> = (&'t str, usize);

fn key(name: &str) -> Key<'_> {
    if name.is_empty() {
        return (name, name.as_ptr().addr());
    }
    name.split_once('#').map_or((name, 0), |(name, number)| (name, number.parse().unwrap_or(usize::MAX)))
}

/// Adds to `free` the names that a region uses and does not define.
fn free_names<'t>(region: &Region<'t>, free: &mut Vec<&'t str>) {
    let mut defined: FxHashSet<&str> = region.arguments.iter().map(|argument| argument.name).collect();
    let mut used = Vec::new();
    for operation in &region.operations {
        used.extend(&operation.operands);
        operation.regions.iter().for_each(|inner| free_names(inner, &mut used));
        free.extend(used.drain(..).filter(|&name| !defined.contains(key(name).0)));
        defined.extend(operation.results.iter().map(|&(name, _)| name));
    }
    free.extend(region.returned.iter().filter(|&&name| !defined.contains(key(name).0)));
}

impl<'t> Importer<'t> {
    /// Makes a function of a region. Its parameters are its arguments, then the captured values, then the generator.
    pub(super) fn close(&self, region: &'t Region<'t>, closure: &Closure<'_, 't>) -> Parsed<'t, Body> {
        let builder = Builder::new(closure.name);
        let frame = Frame::new(&builder);
        let types = match closure.argument_types {
            Some(types) => types.to_vec(),
            None => self.fixed_argument_types(region)?,
        };
        let arguments: Terms = types.into_iter().map(|ty| builder.parameter(ty)).collect();
        let mut scope = Scope::new(self, &frame);
        let mut extra = Vec::new();
        if let Some(captures) = closure.captures {
            extra.extend(captures.parameters.iter().map(|ty| builder.parameter(ty.clone())));
            let term = |captured: &Captured| match captured {
                Captured::Constant(literal, ty) if literal.ty() == ty => builder.constant(literal.clone()),
                Captured::Constant(scalar, ty) => builder.constant(scalar.clone()).splat(&ty.shape),
                Captured::Parameter(position) => extra[*position],
            };
            for (name, declared, leaves) in &captures.names {
                scope
                    .names
                    .insert(key(name), Named { declared: declared.clone(), leaves: leaves.iter().map(term).collect() });
            }
        }
        if self.draws_random_numbers && closure.role != Role::Scalar {
            frame.generator.set(Some(builder.parameter(random::generator_type())));
        }
        let mut results = scope.run(region, &arguments, closure.result_types)?;
        if closure.role == Role::LoopBody {
            results.extend(extra);
        }
        if closure.role != Role::Condition {
            results.extend(frame.generator.get());
        }
        Ok(builder.finish(&results))
    }

    fn fixed_argument_types(&self, region: &Region<'t>) -> Parsed<'t, Vec<ArrayType>> {
        let mut types = Vec::new();
        for argument in &region.arguments {
            for leaf in &self.declared(argument.ty)?.leaves {
                let Some(ty) = leaf.fixed() else { return unsupported(argument.ty, "this shape must be static") };
                types.push(ty);
            }
        }
        Ok(types)
    }
}

/// Checks that arrays have the declared types. `subject` starts a sentence that goes on with a type.
fn check<'a, 't>(
    terms: &[Term],
    declared: impl Iterator<Item = &'a Tensor> + Clone,
    at: &'t str,
    subject: &str,
) -> Parsed<'t, ()> {
    let count = declared.clone().count();
    if terms.len() != count {
        return invalid(at, format!("{subject} {} arrays, but the text declares {count}", terms.len()));
    }
    match terms.iter().zip(declared).find(|(term, leaf)| !leaf.admits(term.builder.view().ty(term.value))) {
        Some((term, leaf)) => invalid(at, format!("{subject} {}, but the text declares {leaf}", term.ty())),
        None => Ok(()),
    }
}

impl<'s, 'b, 't> Scope<'s, 'b, 't> {
    pub fn new(importer: &'s Importer<'t>, frame: &'s Frame<'b>) -> Self {
        Scope { importer, frame, names: FxHashMap::default(), origins: FxHashMap::default() }
    }

    /// The attributes of the operation or the argument that defines a name, in a program for several devices.
    pub fn attributes_of(&self, name: &'t str) -> &'t [Attribute<'t>] {
        self.origins.get(&key(name)).map_or(&[], |origin| origin.0)
    }

    /// The operation that defines a name, in a program for several devices.
    pub fn definition(&self, name: &'t str) -> Option<&'t Operation<'t>> {
        self.origins.get(&key(name))?.1
    }

    pub fn named(&self, name: &'t str) -> Parsed<'t, Named<'b>> {
        let found = || match name.split_once('#') {
            Some((tuple, path)) if self.importer.program.language == Language::Hlo => path
                .split('#')
                .try_fold(self.names.get(&key(tuple))?.clone(), |tuple, index| tuple.element(index.parse().ok()?)),
            _ => self.names.get(&key(name)).cloned(),
        };
        found().map_or_else(|| invalid(name, format!("`{}` is not defined before this use", excerpt(name))), Ok)
    }

    fn declared(&self, types: impl Iterator<Item = &'t str>) -> Parsed<'t, SmallVec<[Rc<Declared>; 1]>> {
        types.map(|ty| self.importer.declared(ty)).collect()
    }

    /// Gives names to arrays, after checking them against the declared types.
    fn bind(
        &mut self,
        names: impl Iterator<Item = Key<'t>>,
        declared: &[Rc<Declared>],
        mut terms: &[Term<'b>],
        at: &'t str,
        subject: &str,
    ) -> Parsed<'t, ()> {
        check(terms, declared.iter().flat_map(|declared| &declared.leaves), at, subject)?;
        for (name, declared) in names.zip(declared) {
            let leaves = terms.split_off(..declared.leaves.len()).unwrap_or_default().into();
            if self.names.insert(name, Named { declared: declared.clone(), leaves }).is_some() {
                return invalid(name.0, format!("`{}` is defined twice", excerpt(name.0)));
            }
        }
        Ok(())
    }

    /// Builds a region's operations on these arguments, and returns its results.
    pub fn run(
        &mut self,
        region: &'t Region<'t>,
        arguments: &[Term<'b>],
        result_types: &[&'t str],
    ) -> Parsed<'t, Terms<'b>> {
        let depth = &self.importer.depth;
        depth.set(depth.get() + 1);
        let results = self.importer.reach(0, region.at).and_then(|()| self.body(region, arguments, result_types));
        depth.set(depth.get() - 1);
        results
    }

    fn body(
        &mut self,
        region: &'t Region<'t>,
        arguments: &[Term<'b>],
        result_types: &[&'t str],
    ) -> Parsed<'t, Terms<'b>> {
        let importer = self.importer;
        let declared = self.declared(region.arguments.iter().map(|argument| argument.ty))?;
        let names = region.arguments.iter().map(|argument| key(argument.name));
        self.bind(names, &declared, arguments, region.at, "this region is given")?;
        if importer.grid.count() > 1 {
            self.origins
                .extend(region.arguments.iter().map(|argument| (key(argument.name), (&argument.attributes[..], None))));
            let named =
                region.operations.iter().filter_map(|operation| Some((operation.results.first()?.0, operation)));
            self.origins
                .extend(named.map(|(name, operation)| (key(name), (&operation.attributes[..], Some(operation)))));
        }
        for operation in &region.operations {
            self.operation(operation).map_err(|fault| collectives::explained(fault, operation, importer))?;
        }
        if let (Language::Hlo, [root]) = (importer.program.language, &region.returned[..]) {
            importer.root_types.borrow_mut().insert(region.at, self.named(root)?.declared);
        }
        let mut results = Terms::new();
        for name in &region.returned {
            results.extend_from_slice(&self.named(name)?.leaves);
        }
        if let Some(first) = result_types.first() {
            let declared = self.declared(result_types.iter().copied())?;
            let is_bounded = |name| self.named(name).is_ok_and(|named| named.declared.has_bounds());
            if declared.iter().any(|declared| declared.has_bounds()) || region.returned.iter().copied().any(is_bounded)
            {
                results = bounded::conformed(self, &region.returned, &declared)?;
            }
            check(&results, declared.iter().flat_map(|declared| &declared.leaves), first, "the function returns")?;
        }
        Ok(results)
    }

    /// Whether any of these values has a size that is known only while running.
    pub fn has_sizes(&self, names: &[&'t str]) -> bool {
        let inferred = self.frame.inferred_sizes.borrow();
        let has_sizes = |named: Named| {
            named.declared.has_bounds()
                || !inferred.is_empty() && named.leaves.iter().any(|leaf| inferred.contains_key(&leaf.value))
        };
        self.importer.has_bounds.get() && names.iter().any(|name| self.named(name).is_ok_and(has_sizes))
    }

    fn operation(&mut self, operation: &'t Operation<'t>) -> Parsed<'t, ()> {
        let importer = self.importer;
        let handler = operations::handler_of(operation, importer.program.language, importer.externs)?;
        let mut declared = self.declared(operation.result_types.iter().copied())?;
        let count = operation.results.iter().fold(0, |sum: usize, &(_, count)| sum.saturating_add(count));
        let lacks_shape = importer.program.language == Language::Hlo && declared.is_empty();
        if lacks_shape {
            declared.extend(inference::from_operands(self, operation)?);
        } else if count != declared.len() && count != 0 {
            return invalid(operation.name, format!("{count} results are named, but {} have types", declared.len()));
        }
        self.frame.builder.locate(&importer.location(operation));
        let site = Site::new(self, operation, &declared)?;
        let (inferred, results) = if lacks_shape && declared.is_empty() {
            inference::build(&site, handler).map(|(inferred, results)| (Some(inferred), results))?
        } else if declared.iter().any(|ty| ty.has_bounds()) || self.has_sizes(&operation.operands) {
            (None, bounded::operation(&site, handler)?)
        } else {
            (None, handler(&site)?)
        };
        drop(site);
        declared.extend(inferred);
        let numbered = |&(name, count)| (0..count).map(move |number| (name, key(name).1 + number));
        let names = operation.results.iter().flat_map(numbered);
        self.bind(names, &declared, &results, operation.name, "the operation gives")
    }

    /// A scope for a region that is built in place, with the names that it takes from this one.
    pub fn inner(&self, region: &Region<'t>) -> Parsed<'t, Self> {
        let (mut free, mut inner) = (Vec::new(), Scope::new(self.importer, self.frame));
        free_names(region, &mut free);
        for name in free {
            inner.names.insert(key(name), self.named(name)?);
        }
        Ok(inner)
    }

    /// What regions take from this scope, and the values to pass for what is not constant.
    pub fn captures(&self, regions: &[Region<'t>]) -> Parsed<'t, (Captures<'t>, Terms<'b>)> {
        let mut free = Vec::new();
        regions.iter().for_each(|region| free_names(region, &mut free));
        let (mut captures, mut passed) = (Captures::default(), Terms::new());
        let (mut seen, mut positions) = (FxHashSet::default(), FxHashMap::default());
        for name in free.into_iter().filter(|name| seen.insert(key(name))) {
            let named = self.named(name)?;
            let mut capture = |&term: &Term<'b>| {
                let size = || self.known(term).filter(|_| term.element().is_integer());
                let constant = term.literal().or_else(|| term.splat_literal());
                match constant.or_else(|| self.importer.is_symbolic.then(size)?) {
                    Some(literal) => Captured::Constant(literal, term.ty()),
                    None => Captured::Parameter(*positions.entry(term.value).or_insert_with(|| {
                        captures.parameters.push(term.ty());
                        passed.push(term);
                        passed.len() - 1
                    })),
                }
            };
            let leaves = named.leaves.iter().map(&mut capture).collect();
            captures.names.push((name, named.declared.clone(), leaves));
        }
        Ok((captures, passed))
    }
}
