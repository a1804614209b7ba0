//! What a location says: the Python line that made an operation, and the name of a parameter.

use super::Decoded;
use super::attributes::{Attribute, Location};
use super::container::{AttributeId, Container};

/// Locations may form cycles, so a search gives up after this many.
const MAX_VISITS: usize = 64;

impl Container<'_> {
    /// The file and the line of the innermost frame.
    pub fn source_line(&self, location: AttributeId) -> Decoded<Option<(AttributeId, u64)>> {
        let mut pending = vec![location];
        for _ in 0..MAX_VISITS {
            let Some(next) = pending.pop() else { break };
            match self.attribute(next)? {
                &Attribute::Location(Location::Line { file, line }) => return Ok(Some((file, line))),
                &Attribute::Location(Location::Named { inner, .. }) => pending.push(inner),
                Attribute::Location(Location::Several(all)) => pending.extend(all.iter().take(MAX_VISITS).rev()),
                // A location cannot change a result, so one of a new kind only gives nothing.
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn location_name(&self, location: AttributeId) -> Decoded<Option<AttributeId>> {
        Ok(match self.attribute(location)? {
            &Attribute::Location(Location::Named { name, .. }) => Some(name),
            _ => None,
        })
    }
}
