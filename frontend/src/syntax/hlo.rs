//! XLA's HLO text, as dumps have it and as people write it by hand.
//!
//! A computation becomes a function whose arguments are its `parameter` instructions, and which returns its root.
//! The shorthands are written out here, but for a missing shape, which the importer infers:
//!
//! ```text
//! y = add(x, abs(x))                      _ = abs(x)   y = add(x, _)
//! s = (.., f32[2], ..) negate-start(x)    _ = f32[2] negate(x)   s = (.., f32[2], ..) negate-start(x, _)
//! r = reduce(x, z), to_apply={ ... }      a function whose name is the text of its braces
//! f32[2] add(f32[2] x, f32[2] y)          a program of one computation, whose parameters are x and y
//! ```

use rustc_hash::FxHashSet;

use super::attribute::items;
use super::cursor::Cursor;
use super::{Argument, Attribute, Function, Language, MAX_NESTING, Operation, Parsed, Program, Region, invalid};

const HLO: Language = Language::Hlo;
const TABLES: [&str; 4] = ["FileNames", "FunctionNames", "FileLocations", "StackFrames"];

/// The attributes whose value is a computation, and those whose value is a list of them.
const CALLEES: [&str; 8] =
    ["to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation"];
const CALLEE_LISTS: [&str; 2] = ["branch_computations", "called_computations"];

/// Whether the text opens as a module, a computation or an instruction does.
pub(super) fn is_hlo(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    if cursor.sees("HloModule") || cursor.sees("ENTRY") || cursor.sees(TABLES[0]) || sees_instruction(cursor) {
        return true;
    }
    let has_name = name(&mut cursor, "").is_ok() && signature(&mut cursor).is_ok();
    has_name && cursor.eat("{") && sees_instruction(cursor)
}

pub(super) fn parse(text: &str) -> Parsed<'_, Program<'_>> {
    let mut parser = Parser { program: Program::new(HLO), depth: 0 };
    let cursor = &mut Cursor::new(text);
    if sees_instruction(*cursor) {
        let listing = Listing { defined: Some(FxHashSet::default()), ..Listing::default() };
        let entry = parser.instructions(cursor, "main", listing)?;
        return Ok(Program { entry, ..parser.program });
    }
    if cursor.eat_word("HloModule") {
        parser.program.name = name(cursor, "the module's name")?;
        parser.program.attributes = attributes(cursor)?;
    }
    let (mut entry, mut last) = (None, None);
    while cursor.peek().is_some() {
        if let Some(table) = TABLES.into_iter().find(|table| cursor.eat_word(table)) {
            while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
                parser.program.tables.insert((table, cursor.word()), value(cursor)?);
            }
            continue;
        }
        let (at, is_entry) = (cursor.rest(), cursor.eat_word("ENTRY"));
        if is_entry && entry.is_some() {
            return invalid(at, "a module has only one ENTRY computation");
        }
        last = Some(parser.computation(cursor)?);
        entry = entry.or(last.filter(|_| is_entry));
    }
    match entry.or(last) {
        Some(entry) => Ok(Program { entry, ..parser.program }),
        None => cursor.expected("a computation"),
    }
}

fn name<'t>(cursor: &mut Cursor<'t>, what: &str) -> Parsed<'t, &'t str> {
    cursor.eat("%");
    let name = cursor.name(what)?;
    // As in `HloModule name:`.
    if cursor.adjacent() == Some(b':') {
        cursor.eat(":");
    }
    Ok(name)
}

/// The name of a value that the text gives none: the empty slice at its place.
fn unnamed(place: &str) -> &str {
    &place[..0]
}

fn value<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    let start = cursor.mark();
    loop {
        if cursor.balanced_until(HLO, |byte| byte == b',' || byte.is_ascii_whitespace())?.is_empty() {
            return cursor.expected("a value");
        }
        // Replica groups over a mesh go on after a blank: `mesh['i'=4] {'i'}`.
        let mut ahead = *cursor;
        if cursor.at_line_end() || ahead.peek() != Some(b'{') {
            return Ok(cursor.since(start));
        }
    }
}

fn attributes<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Vec<Attribute<'t>>> {
    let mut attributes = Vec::new();
    while cursor.eat(",") {
        let name = cursor.name("an attribute's name")?;
        cursor.expect("=")?;
        // A custom call's `literal` is a shape and then a value, unless it is a tuple of those.
        if name == "literal" && cursor.peek() != Some(b'(') {
            shape(cursor)?;
        }
        attributes.push(Attribute { name, value: value(cursor)? });
    }
    Ok(attributes)
}

fn shape<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    let start = cursor.mark();
    if cursor.peek() == Some(b'(') {
        cursor.group(HLO)?;
        return Ok(cursor.since(start));
    }
    cursor.name("a shape, such as `f32[2,3]`")?;
    if cursor.peek() != Some(b'[') {
        return cursor.expected("a shape's dimensions, such as `[2,3]`");
    }
    cursor.group(HLO)?;
    // A brace opens a layout, unless it opens a computation's body after its signature.
    let mut ahead = *cursor;
    if ahead.eat("{") && ahead.peek().is_some_and(|byte| byte.is_ascii_digit() || matches!(byte, b'}' | b':')) {
        cursor.group(HLO)?;
    }
    Ok(cursor.since(start))
}

fn optional_shape<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Option<&'t str>> {
    let mut ahead = *cursor;
    let opening = if ahead.word().is_empty() { b'(' } else { b'[' };
    (ahead.peek() == Some(opening)).then(|| shape(cursor)).transpose()
}

/// Steps over a computation's `(x: f32[]) -> f32[]`, if it has that.
fn signature<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, ()> {
    if cursor.peek() == Some(b'(') {
        cursor.group(HLO)?;
        cursor.expect("->")?;
        shape(cursor)?;
    }
    Ok(())
}

fn sees_opcode(mut cursor: Cursor) -> bool {
    !cursor.word().is_empty() && cursor.peek() == Some(b'(')
}

/// Whether an instruction starts here, which may lack its name or its shape but not both.
fn sees_instruction(mut cursor: Cursor) -> bool {
    cursor.eat_word("ROOT");
    let mut ahead = cursor;
    let has_name = name(&mut ahead, "").is_ok() && ahead.eat("=");
    if has_name {
        cursor = ahead;
    }
    optional_shape(&mut cursor).is_ok_and(|shape| has_name || shape.is_some()) && sees_opcode(cursor)
}

/// The shape of the results in the bundle `(operands, results, contexts...)` that a start gives.
fn bundled_results(bundle: &str) -> Parsed<'_, &str> {
    let mut cursor = Cursor::new(bundle);
    if !(cursor.eat("(") && shape(&mut cursor).is_ok() && cursor.eat(",")) {
        return invalid(bundle, "a start gives a tuple of its operands, its results and any contexts");
    }
    shape(&mut cursor)
}

/// The instructions of a computation, while they are read.
#[derive(Default)]
struct Listing<'t> {
    operations: Vec<Operation<'t>>,
    parameters: Vec<(usize, Argument<'t>)>,
    /// The names so far, where instructions stand bare. There any other operand is a parameter.
    defined: Option<FxHashSet<&'t str>>,
}

impl<'t> Listing<'t> {
    fn push(&mut self, mut operation: Operation<'t>) -> Parsed<'t, ()> {
        let result = operation.results[0].0;
        if let Some(defined) = &mut self.defined {
            defined.insert(result);
        }
        let started = operation.name.strip_suffix("-start").filter(|&started| started != "async");
        match (started, operation.result_types.first()) {
            (None, Some(&ty)) if operation.name == "parameter" => {
                let number = Cursor::new(operation.attributes[0].value).unsigned("a parameter's number")?;
                let Operation { attributes, location, .. } = operation;
                self.parameters.push((number, Argument { name: result, ty, attributes, location }));
                return Ok(());
            }
            (None, None) if operation.name == "parameter" => {
                return invalid(operation.name, "a parameter needs a shape, as in `f32[2,3] parameter(0)`");
            }
            // This one start gives its results alone.
            (Some(started @ "all-reduce"), _) => operation.name = started,
            (Some(started), Some(&bundle)) => {
                let results = unnamed(bundle);
                self.operations.push(Operation {
                    name: started,
                    results: vec![(results, 1)],
                    result_types: vec![bundled_results(bundle)?],
                    operands: operation.operands.clone(),
                    attributes: std::mem::take(&mut operation.attributes),
                    regions: Vec::new(),
                    location: operation.location,
                });
                operation.operands.push(results);
            }
            _ => {}
        }
        self.operations.push(operation);
        Ok(())
    }
}

struct Parser<'t> {
    program: Program<'t>,
    /// How many instructions enclose the one that is being read.
    depth: usize,
}

impl<'t> Parser<'t> {
    /// Adds a function to the program, and returns its number.
    fn computation(&mut self, cursor: &mut Cursor<'t>) -> Parsed<'t, usize> {
        let name = name(cursor, "a computation's name")?;
        signature(cursor)?;
        cursor.expect("{")?;
        let number = self.instructions(cursor, name, Listing::default())?;
        attributes(cursor).map(|_| number)
    }

    /// As [`Self::computation`], from after its opening brace. Bare instructions end with the text.
    fn instructions(
        &mut self,
        cursor: &mut Cursor<'t>,
        function: &'t str,
        mut listing: Listing<'t>,
    ) -> Parsed<'t, usize> {
        let is_bare = listing.defined.is_some();
        let at = if is_bare { cursor.rest() } else { function };
        let (mut root, mut last) = (None, None);
        while if is_bare { cursor.peek().is_some() } else { !cursor.eat("}") } {
            let is_root = cursor.eat_word("ROOT");
            let result = if is_bare && optional_shape(&mut { *cursor })?.is_some() {
                unnamed(&cursor.rest()[1..])
            } else {
                let result = name(cursor, if is_bare { "an instruction" } else { "an instruction or `}`" })?;
                cursor.expect("=").map(|()| result)?
            };
            if is_root && root.replace(result).is_some() {
                return invalid(result, "a computation has only one ROOT");
            }
            last = Some(result);
            let shape = optional_shape(cursor)?;
            let mut operation = self.operation(cursor, result, shape, &mut listing)?;
            for attribute in attributes(cursor)? {
                self.computations_in(attribute)?;
                match attribute.name {
                    "metadata" => operation.location = attribute.value,
                    _ => operation.attributes.push(attribute),
                }
            }
            listing.push(operation)?;
        }
        let Some(root) = root.or(last) else { return invalid(at, "this computation has no instructions") };
        let mut body = Region { at, operations: listing.operations, returned: vec![root], arguments: Vec::new() };
        listing.parameters.sort_by_key(|&(number, _)| number);
        for (position, (number, argument)) in listing.parameters.into_iter().enumerate() {
            if number != position {
                let message = format!("this is parameter {number}, but the next in order is {position}");
                return invalid(argument.name, message);
            }
            body.arguments.push(argument);
        }
        let (result_types, result_attributes) = Default::default();
        self.program.functions.push(Function {
            name: function,
            is_public: true,
            body,
            result_types,
            result_attributes,
        });
        Ok(self.program.functions.len() - 1)
    }

    /// Adds the computations that an attribute writes out in place of their names.
    fn computations_in(&mut self, Attribute { name, value }: Attribute<'t>) -> Parsed<'t, ()> {
        let callees = match name {
            _ if CALLEES.contains(&name) => vec![value],
            _ if CALLEE_LISTS.contains(&name) => items(value)?,
            _ => return Ok(()),
        };
        for callee in callees {
            let cursor = &mut Cursor::new(callee);
            if cursor.eat("{") {
                self.nested(callee, |parser| parser.instructions(cursor, callee, Listing::default()))?;
            }
        }
        Ok(())
    }

    fn nested<T>(&mut self, at: &'t str, inside: impl FnOnce(&mut Self) -> Parsed<'t, T>) -> Parsed<'t, T> {
        if self.depth == MAX_NESTING {
            return invalid(at, format!("instructions nest more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        inside(self).inspect(|_| self.depth -= 1)
    }

    /// An opcode and its operands.
    fn operation(
        &mut self,
        cursor: &mut Cursor<'t>,
        result: &'t str,
        shape: Option<&'t str>,
        listing: &mut Listing<'t>,
    ) -> Parsed<'t, Operation<'t>> {
        let name = cursor.name(if shape.is_some() { "an opcode" } else { "a shape or an opcode" })?;
        let (results, result_types) = (vec![(result, 1)], shape.into_iter().collect());
        let mut operation = Operation { name, results, result_types, ..Operation::default() };
        if cursor.peek() != Some(b'(') {
            return cursor.expected(if shape.is_some() { "`(`" } else { "a shape's `[` or an opcode's `(`" });
        }
        if matches!(name, "constant" | "parameter") {
            operation.attributes.push(Attribute { name: "value", value: cursor.group(HLO)? });
        } else {
            cursor.expect("(")?;
            cursor.list_until(")", |cursor| self.operand(cursor, listing).map(|name| operation.operands.push(name)))?;
        }
        Ok(operation)
    }

    fn operand(&mut self, cursor: &mut Cursor<'t>, listing: &mut Listing<'t>) -> Parsed<'t, &'t str> {
        let shape = optional_shape(cursor)?;
        let mut name = unnamed(cursor.rest());
        if sees_opcode(*cursor) {
            let operation = self.nested(name, |parser| parser.operation(cursor, name, shape, listing))?;
            return listing.push(operation).map(|()| name);
        }
        let is_only_a_shape = listing.defined.is_some() && shape.is_some() && (cursor.sees(",") || cursor.sees(")"));
        if !is_only_a_shape {
            cursor.eat("%");
            let start = cursor.mark();
            cursor.name("an operand")?;
            // `tuple#1` is an element of a tuple.
            while cursor.eat("#") {
                cursor.unsigned("a tuple index")?;
            }
            name = cursor.since(start);
        }
        if let (Some(defined), Some(ty), false) = (&mut listing.defined, shape, name.contains('#'))
            && (is_only_a_shape || defined.insert(name))
        {
            listing.parameters.push((listing.parameters.len(), Argument { name, ty, ..Argument::default() }));
        }
        Ok(name)
    }
}
