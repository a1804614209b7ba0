//! MLIR text of the StableHLO, MHLO, CHLO and Shardy dialects, in the pretty and the generic form.
//!
//! Nearly every pretty form is operands, `name = value` pairs and bare words in some order, then a type. One loose
//! rule reads them all, so an unknown operation parses too, and can be reported with the others.

use super::attribute::{fields, find, items, unquoted};
use super::cursor::Cursor;
use super::{Argument, Attribute, Function, Language, MAX_NESTING, Operation, Parsed, Program, Region, invalid};

const MLIR: Language = Language::Mlir;
/// Stands for the dictionary after each result of a function, in order.
const RESULT_ATTRIBUTES: &str = "result attributes";

pub(super) fn parse(text: &str) -> Parsed<'_, Program<'_>> {
    let mut program = Program::new(MLIR);
    let mut parser = Parser { cursor: Cursor::new(text), depth: 0 };
    while let Some(next) = parser.cursor.peek() {
        let cursor = &mut parser.cursor;
        if matches!(next, b'#' | b'!') {
            let start = cursor.mark();
            let _ = cursor.eat("#") || cursor.eat("!");
            cursor.name("an alias's name")?;
            let name = cursor.since(start);
            cursor.expect("=")?;
            program.aliases.insert(name, cursor.balanced_until(MLIR, |byte| matches!(byte, b'\n' | b'\r'))?);
        } else if cursor.sees("{-#") {
            resources(cursor.group(MLIR)?, &mut program)?;
        } else {
            collect(parser.operation()?, &mut program)?;
        }
    }
    let Some(first) = program.functions.first() else {
        return parser.cursor.expected("a function");
    };
    program.entry = match program.functions.iter().position(|function| function.name == "main") {
        Some(main) => main,
        None if program.functions.len() == 1 => 0,
        None => {
            let mut public = program.functions.iter().enumerate().filter(|(_, function)| function.is_public);
            match (public.next(), public.next()) {
                (Some((only, _)), None) => only,
                _ => return invalid(first.name, "no function is called `main`, and no single one is public"),
            }
        }
    };
    Ok(program)
}

/// Reads `dialect_resources: { builtin: { name: "0x..." } }`.
fn resources<'t>(text: &'t str, program: &mut Program<'t>) -> Parsed<'t, ()> {
    let Some(start) = text.find("builtin") else { return Ok(()) };
    let mut cursor = Cursor::new(&text[start + "builtin".len()..]);
    cursor.expect(":")?;
    cursor.expect("{")?;
    cursor.list_until("}", |cursor| {
        let name = cursor.word_or_string("a resource's name")?;
        cursor.expect(":")?;
        program.resources.insert(name, cursor.string()?);
        Ok(())
    })
}

/// Files a top-level operation, and what a module holds.
fn collect<'t>(mut operation: Operation<'t>, program: &mut Program<'t>) -> Parsed<'t, ()> {
    let name = find(&operation.attributes, "sym_name").map(unquoted);
    match operation.name {
        "module" | "builtin.module" => {
            program.name = name.unwrap_or(program.name);
            program.attributes.append(&mut operation.attributes);
            let inner = operation.regions.into_iter().flat_map(|region| region.operations);
            inner.into_iter().try_for_each(|inner| collect(inner, program))?;
        }
        "func.func" => {
            let Some(name) = name else { return invalid(operation.name, "this function has no name") };
            let Some(mut body) = operation.regions.pop() else { return Ok(()) };
            let mut result_types = operation.result_types;
            if let Some(signature) = find(&operation.attributes, "function_type") {
                result_types = Parser { cursor: Cursor::new(signature), depth: 0 }.signature()?.1;
            }
            if let Some(list) = find(&operation.attributes, "arg_attrs") {
                for (argument, dictionary) in body.arguments.iter_mut().zip(items(list)?) {
                    argument.attributes = fields(dictionary)?;
                }
            }
            let is_public = find(&operation.attributes, "sym_visibility").map(unquoted) != Some("private");
            let dictionaries = match find(&operation.attributes, "res_attrs") {
                Some(list) => items(list)?,
                None => operation.attributes.iter().filter(|a| a.name == RESULT_ATTRIBUTES).map(|a| a.value).collect(),
            };
            let result_attributes =
                dictionaries.into_iter().map(|text| dictionary(&mut Cursor::new(text))).collect::<Parsed<_>>()?;
            program.functions.push(Function { name, is_public, body, result_types, result_attributes });
        }
        _ => program.declarations.push(operation),
    }
    Ok(())
}

struct Parser<'t> {
    cursor: Cursor<'t>,
    depth: usize,
}

fn value_name<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    if !cursor.eat("%") {
        return cursor.expected("a value, such as `%0`");
    }
    let start = cursor.mark();
    cursor.name("a value's name")?;
    if cursor.adjacent() == Some(b'#') {
        cursor.expect("#")?;
        cursor.unsigned("a result's number")?;
    }
    Ok(cursor.since(start))
}

fn one_type<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    let start = cursor.mark();
    cursor.eat("!");
    cursor.name("a type")?;
    if cursor.adjacent() == Some(b'<') {
        cursor.group(MLIR)?;
    }
    Ok(cursor.since(start))
}

fn location<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    if cursor.sees("loc(") && cursor.eat("loc") { cursor.group(MLIR) } else { Ok("") }
}

/// The entries of the `{...}` that starts here, if one does.
fn dictionary<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Vec<Attribute<'t>>> {
    let mut attributes = Vec::new();
    if cursor.eat("{") {
        cursor.list_until("}", |cursor| {
            let name = cursor.word_or_string("an attribute's name")?;
            let value = if cursor.eat("=") { cursor.balanced_until(MLIR, |byte| byte == b',')? } else { &name[..0] };
            attributes.push(Attribute { name, value });
            Ok(())
        })?;
    }
    Ok(attributes)
}

/// `(%a: type {attributes} loc(...), ...)`.
fn arguments<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Vec<Argument<'t>>> {
    let mut arguments = Vec::new();
    cursor.expect("(")?;
    cursor.list_until(")", |cursor| {
        // A declaration without a body gives types alone.
        let mut name = "";
        if cursor.peek() == Some(b'%') {
            name = value_name(cursor)?;
            cursor.expect(":")?;
        }
        let ty = one_type(cursor)?;
        arguments.push(Argument { name, ty, attributes: dictionary(cursor)?, location: location(cursor)? });
        Ok(())
    })?;
    Ok(arguments)
}

/// One value of a pretty form: `3`, `LT`, `@f`, `dense<1>`, `[0] x [1]` or `[b, f]x[i, o]->[b, f]`.
fn pretty_value<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, &'t str> {
    let start = cursor.mark();
    match cursor.peek() {
        Some(b'[') => loop {
            cursor.group(MLIR)?;
            let mut ahead = *cursor;
            if !((ahead.eat("x") || ahead.eat("->")) && ahead.peek() == Some(b'[')) {
                break;
            }
            *cursor = ahead;
        },
        Some(b'{' | b'<') => drop(cursor.group(MLIR)?),
        _ => {
            let _ = cursor.eat("#") || cursor.eat("@");
            cursor.word_or_string("an operand, an attribute or `:`")?;
            if cursor.adjacent() == Some(b'+') {
                cursor.expect("+")?;
                cursor.word();
            }
            if cursor.adjacent() == Some(b'<') {
                cursor.group(MLIR)?;
            }
        }
    }
    Ok(cursor.since(start))
}

impl<'t> Parser<'t> {
    fn types(&mut self) -> Parsed<'t, Vec<&'t str>> {
        self.annotated_types(|_| ())
    }

    /// `annotate` gets the dictionary after each type in brackets, which may be empty.
    fn annotated_types(&mut self, mut annotate: impl FnMut(&'t str)) -> Parsed<'t, Vec<&'t str>> {
        let mut types = Vec::new();
        if self.cursor.eat("(") {
            self.cursor.list_until(")", |cursor| {
                types.push(one_type(cursor)?);
                let start = cursor.mark();
                dictionary(cursor).map(|_| annotate(cursor.since(start)))
            })?;
        } else {
            types.push(one_type(&mut self.cursor)?);
            while self.cursor.eat(",") {
                types.push(one_type(&mut self.cursor)?);
            }
        }
        Ok(types)
    }

    /// The operand types and the result types. Without an arrow, all are taken as results.
    fn signature(&mut self) -> Parsed<'t, (Vec<&'t str>, Vec<&'t str>)> {
        let first = self.types()?;
        if self.cursor.eat("->") { Ok((first, self.types()?)) } else { Ok((Vec::new(), first)) }
    }

    /// Reads `: signature`. Of a plain list, as `select` has, the last types are the results'.
    fn result_types(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        self.cursor.expect(":")?;
        let (operands, mut results) = self.signature()?;
        if operands.is_empty() {
            let count = operation.results.iter().fold(0, |sum: usize, &(_, count)| sum.saturating_add(count));
            results.drain(..results.len().saturating_sub(count));
        }
        operation.result_types = results;
        Ok(())
    }

    fn region(&mut self, known_arguments: Vec<Argument<'t>>) -> Parsed<'t, Region<'t>> {
        let mut region = Region { at: self.cursor.rest(), arguments: known_arguments, ..Region::default() };
        self.cursor.expect("{")?;
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return invalid(region.at, format!("regions nest more than {MAX_NESTING} deep"));
        }
        if self.cursor.eat("^") {
            self.cursor.name("a block's name")?;
            if self.cursor.peek() == Some(b'(') {
                region.arguments = arguments(&mut self.cursor)?;
            }
            self.cursor.expect(":")?;
        }
        while !self.cursor.eat("}") {
            let operation = self.operation()?;
            if operation.name == "return" || operation.name.ends_with(".return") {
                region.returned = operation.operands;
                self.cursor.expect("}")?;
                break;
            }
            region.operations.push(operation);
        }
        self.depth -= 1;
        Ok(region)
    }

    fn operation(&mut self) -> Parsed<'t, Operation<'t>> {
        let mut operation = Operation::default();
        let cursor = &mut self.cursor;
        while cursor.peek() == Some(b'%') {
            let name = value_name(cursor)?;
            let count = if cursor.eat(":") { cursor.unsigned("the number of results")? } else { 1 };
            operation.results.push((name, count));
            if !cursor.eat(",") {
                cursor.expect("=")?;
                break;
            }
        }
        if cursor.peek() == Some(b'"') {
            operation.name = cursor.string()?;
            self.generic(&mut operation)?;
        } else {
            operation.name = cursor.name("an operation")?;
            match operation.name {
                "module" | "builtin.module" => self.module(&mut operation)?,
                "func.func" => self.function(&mut operation)?,
                "sdy.mesh" => self.mesh(&mut operation)?,
                "stablehlo.while" | "mhlo.while" => self.while_loop(&mut operation)?,
                "stablehlo.reduce" | "mhlo.reduce" => self.reduce(&mut operation)?,
                _ => self.pretty(&mut operation)?,
            }
        }
        operation.location = location(&mut self.cursor)?;
        Ok(operation)
    }

    fn operand_list(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        self.cursor.expect("(")?;
        self.cursor.list_until(")", |cursor| value_name(cursor).map(|name| operation.operands.push(name)))
    }

    fn generic(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        self.operand_list(operation)?;
        if self.cursor.eat("<") {
            operation.attributes = dictionary(&mut self.cursor)?;
            self.cursor.expect(">")?;
        }
        if self.cursor.eat("(") {
            operation.regions.push(self.region(Vec::new())?);
            while self.cursor.eat(",") {
                operation.regions.push(self.region(Vec::new())?);
            }
            self.cursor.expect(")")?;
        }
        operation.attributes.append(&mut dictionary(&mut self.cursor)?);
        self.cursor.expect(":")?;
        operation.result_types = self.signature()?.1;
        Ok(())
    }

    fn symbol(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        if self.cursor.eat("@") {
            operation.attributes.push(Attribute { name: "sym_name", value: self.cursor.word_or_string("a name")? });
        }
        Ok(())
    }

    fn keyword_attributes(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        if self.cursor.eat_word("attributes") {
            operation.attributes.append(&mut dictionary(&mut self.cursor)?);
        }
        Ok(())
    }

    fn module(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        self.symbol(operation)?;
        self.keyword_attributes(operation)?;
        operation.regions.push(self.region(Vec::new())?);
        Ok(())
    }

    fn function(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        operation.attributes.push(Attribute { name: "sym_visibility", value: self.cursor.word() });
        self.symbol(operation)?;
        let arguments = arguments(&mut self.cursor)?;
        if self.cursor.eat("->") {
            let annotate = |value| operation.attributes.push(Attribute { name: RESULT_ATTRIBUTES, value });
            operation.result_types = self.annotated_types(annotate)?;
        }
        self.keyword_attributes(operation)?;
        if self.cursor.peek() == Some(b'{') {
            operation.regions.push(self.region(arguments)?);
        }
        Ok(())
    }

    fn mesh(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        self.symbol(operation)?;
        self.cursor.expect("=")?;
        operation.attributes.push(Attribute { name: "mesh", value: pretty_value(&mut self.cursor)? });
        dictionary(&mut self.cursor).map(drop)
    }

    /// `(%state = %initial, ...) : types cond {...} do {...}`.
    fn while_loop(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        let mut state = Vec::new();
        self.cursor.expect("(")?;
        self.cursor.list_until(")", |cursor| {
            state.push(Argument { name: value_name(cursor)?, ..Argument::default() });
            cursor.expect("=")?;
            value_name(cursor).map(|name| operation.operands.push(name))
        })?;
        if self.cursor.eat(":") {
            operation.result_types = self.types()?;
        }
        if operation.result_types.len() != state.len() {
            return invalid(operation.name, "a loop needs one type for each value that it carries");
        }
        state.iter_mut().zip(&operation.result_types).for_each(|(argument, ty)| argument.ty = ty);
        self.keyword_attributes(operation)?;
        for keyword in ["cond", "do"] {
            self.cursor.expect(keyword)?;
            operation.regions.push(self.region(state.clone())?);
        }
        Ok(())
    }

    /// `(%x init: %i), ... [applies op] across dimensions = [...] : signature [reducer(%a, %b) ... {...}]`.
    fn reduce(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        let cursor = &mut self.cursor;
        let mut initial_values = Vec::new();
        while cursor.eat("(") {
            operation.operands.push(value_name(cursor)?);
            cursor.expect("init")?;
            cursor.expect(":")?;
            initial_values.push(value_name(cursor)?);
            cursor.expect(")")?;
            cursor.eat(",");
        }
        operation.operands.extend(initial_values);
        let is_compact = cursor.eat_word("applies");
        if is_compact {
            operation.attributes.push(Attribute { name: "applies", value: cursor.name("an operation")? });
        }
        ["across", "dimensions", "="].into_iter().try_for_each(|token| cursor.expect(token))?;
        operation.attributes.push(Attribute { name: "dimensions", value: pretty_value(cursor)? });
        operation.attributes.append(&mut dictionary(cursor)?);
        self.result_types(operation)?;
        if !is_compact {
            self.cursor.expect("reducer")?;
            let (mut left, mut right) = (Vec::new(), Vec::new());
            while self.cursor.peek() == Some(b'(') {
                let at = self.cursor.rest();
                let Ok([a, b]) = <[_; 2]>::try_from(arguments(&mut self.cursor)?) else {
                    return invalid(at, "a reducer's arguments come in pairs");
                };
                left.push(a);
                right.push(b);
            }
            left.append(&mut right);
            operation.regions.push(self.region(left)?);
        }
        Ok(())
    }

    fn pretty(&mut self, operation: &mut Operation<'t>) -> Parsed<'t, ()> {
        let mut region_arguments = None;
        loop {
            let cursor = &mut self.cursor;
            // Only an operation without results, such as a bare `return`, can lack a type.
            if operation.results.is_empty() && (cursor.sees("}") || cursor.sees("loc(")) {
                return Ok(());
            }
            let mut ahead = *cursor;
            match cursor.peek() {
                Some(b':') => return self.result_types(operation),
                Some(b',' | b')') => drop(cursor.eat(",") || cursor.eat(")")),
                Some(b'%') => operation.operands.push(value_name(cursor)?),
                Some(b'(') => {
                    ahead.eat("(");
                    if value_name(&mut ahead).is_ok() && ahead.sees(":") {
                        region_arguments = Some(arguments(cursor)?);
                    } else {
                        cursor.eat("(");
                        if operation.name.ends_with("optimization_barrier") && cursor.eat(")") {
                            return Ok(());
                        }
                    }
                }
                Some(b'{') => {
                    ahead.eat("{");
                    if region_arguments.is_some() || matches!(ahead.peek(), Some(b'^' | b'%')) {
                        operation.regions.push(self.region(region_arguments.take().unwrap_or_default())?);
                    } else {
                        operation.attributes.append(&mut dictionary(cursor)?);
                    }
                }
                _ => {
                    let word = ahead.word();
                    if !word.is_empty() && ahead.eat("=") {
                        *cursor = ahead;
                        operation.attributes.push(Attribute { name: word, value: pretty_value(cursor)? });
                    } else if word == "inits" {
                        *cursor = ahead;
                        let inputs = operation.operands.len();
                        self.operand_list(operation)?;
                        let carried = &operation.operands[inputs..];
                        operation.attributes.extend(carried.iter().map(|&value| Attribute { name: "init", value }));
                    } else {
                        operation.attributes.push(Attribute { name: "", value: pretty_value(cursor)? });
                    }
                }
            }
        }
    }
}
