//! The one importer: a syntax tree of either language to a graph, for given parameter shapes.
//!
//! It flattens tuples, drops tokens and layouts, closes regions over what they capture, and checks each result
//! against the type that the text declares. What is only another spelling of core operations (`clamp`, `einsum`,
//! `scan`, `map`, ...) is built from them here. In a program with symbolic dimensions, calls are inlined and the
//! integer arithmetic on sizes is evaluated, so every shape in the graph is static.

mod algorithm;
mod bounded;
mod contractions;
mod control;
mod custom_calls;
mod declared;
mod devices;
mod elementwise;
mod host;
mod inference;
mod interface;
mod movement;
mod operations;
mod platforms;
mod random;
mod reductions;
mod scope;
mod site;
mod sparse;
mod symbolic;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use declared::Declared;
pub use operations::operation_names;
use scope::{Closure, Role};

use crate::syntax::types;
use crate::syntax::{self, Fault, MAX_NESTING, Operation, Parsed, Program, Region, excerpt, invalid};
use crate::{Body, Bytecode, Diagnostic, Dims, Error, ErrorKind, Literal, Location, Module, Op};

/// Gives the parameters' shapes from their names, both by number.
pub type ShapeSource<'a> = &'a dyn Fn(&[Option<&str>]) -> Vec<Option<Dims>>;

#[derive(Clone, Copy)]
pub struct ImportOptions<'a> {
    /// Asked once. Its answer counts where a dimension is symbolic.
    pub shapes: ShapeSource<'a>,
    /// Evaluates one operation on constants, for the arithmetic on sizes.
    pub evaluate: fn(&Op, &[Literal]) -> Option<Vec<Literal>>,
    /// The custom calls that are calls of C functions.
    pub externs: &'a [String],
    /// Whether a program that only has annotations for several devices is split over them.
    pub splits_annotated: bool,
}

impl Default for ImportOptions<'_> {
    /// Enough for a program with static shapes.
    fn default() -> Self {
        Self { shapes: &|_| Vec::new(), evaluate: |_, _| None, externs: &[], splits_annotated: false }
    }
}

/// Reads HLO or StableHLO text. Nesting at the limit needs some megabytes of stack.
pub fn import(text: &str, options: &ImportOptions) -> Result<Module, Error> {
    import_from(Input::Text(text), options)
}

/// As [`import`], for bytecode.
pub fn import_bytecode(bytecode: &Bytecode, options: &ImportOptions) -> Result<Module, Error> {
    import_from(Input::Bytecode(bytecode), options)
}

#[derive(Clone, Copy)]
enum Input<'t> {
    Text(&'t str),
    Bytecode(&'t Bytecode),
}

impl<'t> Input<'t> {
    fn text(self) -> &'t str {
        match self {
            Input::Text(text) => text,
            Input::Bytecode(bytecode) => bytecode.text(),
        }
    }

    fn parse(self) -> Parsed<'t, Program<'t>> {
        let program = syntax::parse(self.text())?;
        Ok(match self {
            Input::Text(_) => program,
            Input::Bytecode(bytecode) => Program { stored: bytecode.constants(), ..program },
        })
    }

    /// Where a part of the text stands in the user's file.
    fn offset_of(self, part: &str) -> Option<usize> {
        let offset = offset_in(self.text(), part)?;
        match self {
            Input::Text(_) => Some(offset),
            Input::Bytecode(bytecode) => bytecode.offset_in_file(offset),
        }
    }
}

fn import_from(input: Input, options: &ImportOptions) -> Result<Module, Error> {
    let error = |faults: Vec<Fault>| Error {
        kind: if faults[0].unsupported { ErrorKind::Unsupported } else { ErrorKind::Invalid },
        faults: faults.into_iter().map(|f| Diagnostic { offset: input.offset_of(f.at), message: f.message }).collect(),
    };
    let program = input.parse().map_err(|fault| error(vec![fault]))?;
    let survey = Survey::of(&program, options.externs);
    // What is unsupported counts only if importing fails, as it may all be in branches for other platforms. Where there
    // are such branches, a list of it would mislead.
    let refusal = |fault| match &survey.unsupported[..] {
        all @ [_, ..] if !platforms::takes_platform_index(&program) => error(all.to_vec()),
        _ => error(vec![fault]),
    };
    let grid = devices::Grid::of(input.text(), &program, options.splits_annotated).map_err(refusal)?;
    let importer = Importer {
        grid,
        input,
        program: &program,
        evaluate: options.evaluate,
        externs: options.externs,
        is_symbolic: survey.is_symbolic,
        draws_random_numbers: survey.draws_random_numbers,
        function_numbers: program.functions.iter().enumerate().map(|(number, f)| (f.name, number)).collect(),
        types: RefCell::default(),
        sources: RefCell::default(),
        functions: RefCell::default(),
        root_types: RefCell::default(),
        active: RefCell::default(),
        has_bounds: Cell::new(false),
        depth: Cell::new(0),
        deepest: Cell::new(0),
        inlined_operations: Cell::new(0),
    };
    importer.module(options.shapes).map_err(refusal)
}

fn offset_in(text: &str, part: &str) -> Option<usize> {
    (part.as_ptr() as usize).checked_sub(text.as_ptr() as usize).filter(|&offset| offset <= text.len())
}

/// What must be known of the whole program before any of it is imported.
#[derive(Default)]
struct Survey<'t> {
    unsupported: Vec<Fault<'t>>,
    is_symbolic: bool,
    draws_random_numbers: bool,
}

impl<'t> Survey<'t> {
    fn of(program: &Program<'t>, externs: &[String]) -> Self {
        let mut survey = Survey::default();
        let mut seen = FxHashSet::default();
        for function in &program.functions {
            survey.is_symbolic |= function.body.arguments.iter().any(|argument| argument.ty.contains('?'));
            for_each_operation(&function.body, &mut |operation| {
                let target = custom_calls::target(operation);
                if !seen.insert((operation.name, target)) {
                    return;
                }
                survey.draws_random_numbers |= random::draws(operation.name);
                survey.unsupported.extend(operations::handler_of(operation, program.language, externs).err());
            });
        }
        survey
    }
}

fn for_each_operation<'r, 't>(region: &'r Region<'t>, visit: &mut impl FnMut(&'r Operation<'t>)) {
    for operation in &region.operations {
        visit(operation);
        operation.regions.iter().for_each(|inner| for_each_operation(inner, visit));
    }
}

/// A function's number, its role, and any result types that its user imposes.
type Use<'t> = (usize, Role, &'t [&'t str]);

struct Importer<'t> {
    input: Input<'t>,
    program: &'t Program<'t>,
    evaluate: fn(&Op, &[Literal]) -> Option<Vec<Literal>>,
    externs: &'t [String],
    grid: devices::Grid<'t>,
    is_symbolic: bool,
    /// If so, calls, loops and branches all pass on the generator's state.
    draws_random_numbers: bool,
    function_numbers: FxHashMap<&'t str, usize>,
    types: RefCell<FxHashMap<&'t str, Rc<Declared>>>,
    sources: RefCell<FxHashMap<&'t str, Option<Arc<str>>>>,
    /// Each function that is done, and how deeply regions and calls nest inside it.
    functions: RefCell<FxHashMap<Use<'t>, (Parsed<'t, Body>, usize)>>,
    /// The type that each HLO computation gives, by its name, once it is imported.
    root_types: RefCell<FxHashMap<&'t str, Rc<Declared>>>,
    /// The functions that are being imported.
    active: RefCell<Vec<usize>>,
    /// Whether any type so far has a bounded dimension.
    has_bounds: Cell<bool>,
    depth: Cell<usize>,
    deepest: Cell<usize>,
    inlined_operations: Cell<usize>,
}

impl<'t> Importer<'t> {
    fn declared(&self, text: &'t str) -> Parsed<'t, Rc<Declared>> {
        if let Some(known) = self.types.borrow().get(text) {
            return Ok(known.clone());
        }
        let tree = types::parse(self.program.resolved(text), self.program.language)?;
        let declared = Declared::of(tree);
        self.has_bounds.set(self.has_bounds.get() || declared.has_bounds());
        self.types.borrow_mut().insert(text, declared.clone());
        Ok(declared)
    }

    fn location(&self, operation: &Operation<'t>) -> Location {
        let source_line = || {
            let (file, line) = self.program.source_line(operation.location)?;
            Some(format!("{}:{line}", syntax::attribute::unescaped(file, self.program.language)).into())
        };
        let source = self.sources.borrow_mut().entry(operation.location).or_insert_with(source_line).clone();
        Location { offset: self.input.offset_of(operation.name), source, ..Location::default() }
    }

    /// The location of a call out, or of a call that leads to one.
    fn location_with_trail(&self, operation: &Operation<'t>) -> Location {
        let text = |(file, line)| format!("{}:{line}", syntax::attribute::unescaped(file, self.program.language));
        let frames: Vec<_> = self.program.frames(operation.location).into_iter().map(text).collect();
        Location { source: crate::trail(frames.iter().map(String::as_str)), ..self.location(operation) }
    }

    fn function_number(&self, name: &'t str) -> Parsed<'t, usize> {
        match self.function_numbers.get(syntax::attribute::unquoted(name)) {
            Some(&number) => Ok(number),
            None => invalid(name, format!("no function `{}` is defined", excerpt(name))),
        }
    }

    /// Notes that something of this height stands at the current depth.
    fn reach(&self, height: usize, at: &'t str) -> Parsed<'t, ()> {
        self.deepest.set(self.deepest.get().max(self.depth.get() + height));
        if self.deepest.get() > MAX_NESTING {
            return invalid(at, format!("calls and regions nest more than {MAX_NESTING} deep"));
        }
        Ok(())
    }

    /// Runs `inside` while a function counts as active, so that recursion is caught.
    fn entering<T>(&self, number: usize, at: &'t str, inside: impl FnOnce() -> Parsed<'t, T>) -> Parsed<'t, T> {
        if self.active.borrow().contains(&number) {
            return invalid(at, format!("the call of `{}` is recursive, which is not allowed", excerpt(at)));
        }
        self.active.borrow_mut().push(number);
        let result = inside();
        self.active.borrow_mut().pop();
        result
    }

    /// The body of a named function, imported once for each role.
    fn function(&self, name: &'t str, role: Role) -> Parsed<'t, Body> {
        self.function_giving(name, role, &[])
    }

    /// As [`Self::function`], with these result types in place of its own, if there are any.
    fn function_giving(&self, name: &'t str, role: Role, result_types: &'t [&'t str]) -> Parsed<'t, Body> {
        let number = self.function_number(name)?;
        if let Some((body, height)) = self.functions.borrow().get(&(number, role, result_types)) {
            return self.reach(*height, name).and_then(|()| body.clone());
        }
        let function = &self.program.functions[number];
        let outer_deepest = self.deepest.replace(self.depth.get());
        let declared = if result_types.is_empty() { &function.result_types } else { result_types };
        // A computation that is written in place has its text for a name.
        let own_name = if function.name.starts_with('{') { "computation" } else { function.name };
        let closure = Closure { name: own_name, role, result_types: declared, ..Closure::default() };
        let body = self.entering(number, name, || self.close(&function.body, &closure));
        self.functions
            .borrow_mut()
            .insert((number, role, result_types), (body.clone(), self.deepest.get() - self.depth.get()));
        self.deepest.set(self.deepest.get().max(outer_deepest));
        body
    }
}
