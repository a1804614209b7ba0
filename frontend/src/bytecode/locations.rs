//! What a location says: the Python line that made an operation, and the name of a parameter.

use std::sync::Arc;

use super::Decoded;
use super::attributes::{Attribute, Location};
use super::container::{AttributeId, Container};
use crate::is_library_file;

/// Locations may form cycles, so a search gives up after this many.
const MAX_VISITS: usize = 128;

impl Container<'_> {
    /// The file and the line of the innermost frame that is the user's own, or else of the innermost.
    pub fn source_line(
        &self,
        location: AttributeId,
        mut name: impl FnMut(AttributeId) -> Decoded<Arc<str>>,
    ) -> Decoded<Option<(Arc<str>, u64)>> {
        let (mut pending, mut innermost) = (vec![location], None);
        for _ in 0..MAX_VISITS {
            let Some(next) = pending.pop() else { break };
            match self.attribute(next)? {
                &Attribute::Location(Location::Line { file, line }) => {
                    let file = name(file)?;
                    if !is_library_file(&file) {
                        return Ok(Some((file, line)));
                    }
                    innermost.get_or_insert((file, line));
                }
                &Attribute::Location(Location::Named { inner, .. }) => pending.push(inner),
                Attribute::Location(Location::Several(all)) => pending.extend(all.iter().take(MAX_VISITS).rev()),
                // A location cannot change a result, so one of a new kind only gives nothing.
                _ => {}
            }
        }
        Ok(innermost)
    }

    pub fn location_name(&self, location: AttributeId) -> Decoded<Option<AttributeId>> {
        Ok(match self.attribute(location)? {
            &Attribute::Location(Location::Named { name, .. }) => Some(name),
            _ => None,
        })
    }
}
