//! XLA's HLO text, in its long and short forms and as dumps have it.
//!
//! A computation becomes a function whose arguments are its `parameter` instructions, and which returns its root.

use super::cursor::Cursor;
use super::{Argument, Attribute, Function, Language, Operation, Parsed, Program, Region, invalid};

const HLO: Language = Language::Hlo;
const TABLES: [&str; 4] = ["FileNames", "FunctionNames", "FileLocations", "StackFrames"];

pub(super) fn parse(text: &str) -> Parsed<'_, Program<'_>> {
    let mut program = Program::new(HLO);
    let cursor = &mut Cursor::new(text);
    if cursor.eat_word("HloModule") {
        program.name = name(cursor, "the module's name")?;
        program.attributes = attributes(cursor)?;
    }
    let mut entry = None;
    while cursor.peek().is_some() {
        if let Some(table) = TABLES.into_iter().find(|table| cursor.eat_word(table)) {
            while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
                program.tables.insert((table, cursor.word()), value(cursor)?);
            }
            continue;
        }
        let at = cursor.rest();
        if cursor.eat_word("ENTRY") && entry.replace(program.functions.len()).is_some() {
            return invalid(at, "a module has only one ENTRY computation");
        }
        program.functions.push(computation(cursor)?);
    }
    match entry.or(program.functions.len().checked_sub(1)) {
        Some(entry) => Ok(Program { entry, ..program }),
        None => cursor.expected("a computation"),
    }
}

fn name<'t>(cursor: &mut Cursor<'t>, what: &str) -> Parsed<'t, &'t str> {
    cursor.eat("%");
    cursor.name(what)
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

fn computation<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Function<'t>> {
    let function_name = name(cursor, "a computation's name")?;
    if cursor.peek() == Some(b'(') {
        cursor.group(HLO)?;
        cursor.expect("->")?;
        shape(cursor)?;
    }
    cursor.expect("{")?;
    let mut body = Region { at: function_name, ..Region::default() };
    let mut parameters = Vec::new();
    let (mut root, mut last) = (None, None);
    while !cursor.eat("}") {
        let is_root = cursor.eat_word("ROOT");
        let operation = instruction(cursor)?;
        let result = operation.results[0].0;
        if is_root && root.replace(result).is_some() {
            return invalid(result, "a computation has only one ROOT");
        }
        last = Some(result);
        if operation.name == "parameter" {
            let number = Cursor::new(operation.attributes[0].value).unsigned("a parameter's number")?;
            let Operation { result_types, attributes, location, .. } = operation;
            parameters.push((number, Argument { name: result, ty: result_types[0], attributes, location }));
        } else {
            body.operations.push(operation);
        }
    }
    attributes(cursor)?;
    parameters.sort_by_key(|&(number, _)| number);
    for (position, (number, argument)) in parameters.into_iter().enumerate() {
        if number != position {
            return invalid(argument.name, format!("this is parameter {number}, but the next in order is {position}"));
        }
        body.arguments.push(argument);
    }
    match root.or(last) {
        Some(root) => body.returned.push(root),
        None => return invalid(function_name, "this computation has no instructions"),
    }
    Ok(Function { name: function_name, is_public: true, body, result_types: Vec::new(), result_attributes: Vec::new() })
}

fn instruction<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Operation<'t>> {
    let mut operation = Operation::default();
    operation.results.push((name(cursor, "an instruction or `}`")?, 1));
    cursor.expect("=")?;
    operation.result_types.push(shape(cursor)?);
    operation.name = cursor.name("an opcode")?;
    if cursor.peek() != Some(b'(') {
        return cursor.expected("`(`");
    }
    if matches!(operation.name, "constant" | "parameter") {
        operation.attributes.push(Attribute { name: "value", value: cursor.group(HLO)? });
    } else {
        cursor.expect("(")?;
        cursor.list_until(")", |cursor| {
            let mut ahead = *cursor;
            ahead.word();
            if matches!(ahead.peek(), Some(b'(' | b'[')) {
                shape(cursor)?;
            }
            cursor.eat("%");
            let start = cursor.mark();
            cursor.name("an operand")?;
            // `tuple#1` is an element of a tuple.
            while cursor.eat("#") {
                cursor.unsigned("a tuple index")?;
            }
            operation.operands.push(cursor.since(start));
            Ok(())
        })?;
    }
    for attribute in attributes(cursor)? {
        match attribute.name {
            "metadata" => operation.location = attribute.value,
            _ => operation.attributes.push(attribute),
        }
    }
    Ok(operation)
}
