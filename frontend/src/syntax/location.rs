//! What a location says: the Python line that made an operation, and the name of a parameter.
//!
//! A location cannot change a result, so one that makes no sense gives nothing, and no error.

use super::attribute::{find, spaced_fields, unescaped, unquoted};
use super::cursor::Cursor;
use super::{Language, Program};
use crate::is_library_file;

/// Aliases may form cycles, so a search gives up after this many.
const MAX_ALIASES: usize = 96;

/// A file and a line.
type Frame<'t> = (&'t str, u32);

impl<'t> Program<'t> {
    /// The file, still escaped, and the line of the innermost frame that is the user's own, or else of the innermost. HLO
    /// gives the innermost.
    pub fn source_line(&self, location: &'t str) -> Option<(&'t str, u32)> {
        if location.is_empty() {
            return None;
        }
        let mut innermost = None;
        let mut is_own = |frame: Frame<'t>| {
            innermost.get_or_insert(frame);
            !is_library_file(frame.0)
        };
        match self.language {
            Language::Hlo => self.hlo_frame(location),
            Language::Mlir => self.mlir_frame(location, &mut { MAX_ALIASES }, &mut is_own),
        }
        .or(innermost)
    }

    /// All frames that it has, from the innermost.
    pub fn frames(&self, location: &'t str) -> Vec<Frame<'t>> {
        if self.language == Language::Hlo {
            return Vec::from_iter(self.source_line(location));
        }
        let mut frames = Vec::new();
        self.mlir_frame(location, &mut { MAX_ALIASES }, &mut |frame| {
            frames.push(frame);
            false
        });
        frames
    }

    fn hlo_frame(&self, metadata: &'t str) -> Option<Frame<'t>> {
        let metadata = spaced_fields(metadata).ok()?;
        if let Some(file) = find(&metadata, "source_file") {
            return Some((unquoted(file), find(&metadata, "source_line")?.parse().ok()?));
        }
        let row = |table, number: Option<&'t str>| self.tables.get(&(table, number?)).copied();
        let frame = spaced_fields(row("StackFrames", find(&metadata, "stack_frame_id"))?).ok()?;
        let place = spaced_fields(row("FileLocations", find(&frame, "file_location_id"))?).ok()?;
        Some((unquoted(row("FileNames", find(&place, "file_name_id"))?), find(&place, "line")?.parse().ok()?))
    }

    fn mlir_frame(
        &self,
        location: &'t str,
        aliases_left: &mut usize,
        suits: &mut dyn FnMut(Frame<'t>) -> bool,
    ) -> Option<Frame<'t>> {
        let mut rest = location;
        loop {
            let mut cursor = Cursor::new(&rest[rest.find(['"', '#'])?..]);
            let start = cursor.mark();
            if cursor.eat("#") {
                cursor.word();
                *aliases_left = aliases_left.checked_sub(1)?;
                let inner = self.aliases.get(cursor.since(start));
                if let Some(found) = inner.and_then(|inner| self.mlir_frame(inner, aliases_left, suits)) {
                    return Some(found);
                }
            } else {
                let file = cursor.string().ok()?;
                if cursor.eat(":") {
                    let frame = (file, cursor.unsigned("a line").ok()?.try_into().ok()?);
                    if suits(frame) {
                        return Some(frame);
                    }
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
