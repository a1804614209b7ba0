//! What a location says: the Python line that made an operation, and the name of a parameter.
//!
//! A location cannot change a result, so one that makes no sense gives nothing, and no error.

use super::attribute::{find, spaced_fields, unescaped, unquoted};
use super::cursor::Cursor;
use super::{Language, Program};

/// Aliases may form cycles, so a search gives up after this many.
const MAX_ALIASES: usize = 32;

impl<'t> Program<'t> {
    /// The file, still escaped, and the line of the innermost frame.
    pub fn source_line(&self, location: &'t str) -> Option<(&'t str, u32)> {
        if location.is_empty() {
            return None;
        }
        match self.language {
            Language::Hlo => self.hlo_source_line(location),
            Language::Mlir => self.mlir_source_line(location, &mut { MAX_ALIASES }),
        }
    }

    fn hlo_source_line(&self, metadata: &'t str) -> Option<(&'t str, u32)> {
        let metadata = spaced_fields(metadata).ok()?;
        if let Some(file) = find(&metadata, "source_file") {
            return Some((unquoted(file), find(&metadata, "source_line")?.parse().ok()?));
        }
        let row = |table, number: Option<&'t str>| self.tables.get(&(table, number?)).copied();
        let frame = spaced_fields(row("StackFrames", find(&metadata, "stack_frame_id"))?).ok()?;
        let place = spaced_fields(row("FileLocations", find(&frame, "file_location_id"))?).ok()?;
        Some((unquoted(row("FileNames", find(&place, "file_name_id"))?), find(&place, "line")?.parse().ok()?))
    }

    fn mlir_source_line(&self, location: &'t str, aliases_left: &mut usize) -> Option<(&'t str, u32)> {
        let mut rest = location;
        loop {
            let mut cursor = Cursor::new(&rest[rest.find(['"', '#'])?..]);
            let start = cursor.mark();
            if cursor.eat("#") {
                cursor.word();
                *aliases_left = aliases_left.checked_sub(1)?;
                let inner = self.aliases.get(cursor.since(start));
                if let Some(found) = inner.and_then(|inner| self.mlir_source_line(inner, aliases_left)) {
                    return Some(found);
                }
            } else {
                let file = cursor.string().ok()?;
                if cursor.eat(":") {
                    return Some((file, cursor.unsigned("a line").ok()?.try_into().ok()?));
                }
            }
            rest = cursor.rest();
        }
    }

    /// The name in `loc("x")` or `metadata={op_name="x"}`.
    pub fn location_name(&self, location: &'t str) -> Option<String> {
        let name = match self.language {
            Language::Hlo => unquoted(find(&spaced_fields(location).ok()?, "op_name")?),
            Language::Mlir => {
                let mut cursor = Cursor::new(self.aliases.get(location).copied().unwrap_or(location));
                cursor.eat("loc(");
                Some(cursor.string().ok()?).filter(|_| !cursor.sees(":"))?
            }
        };
        Some(unescaped(name, self.language)).filter(|name| !name.is_empty())
    }
}
