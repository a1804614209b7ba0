//! Errors that say whose fault they are, and where.

use std::fmt::{self, Write};
use std::path::Path;

/// The result of whatever can fail here.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with a message that is ready to show to a user.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Whose fault an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A program or an array is wrong, or is past a limit.
    Invalid,
    /// A program is valid, but needs what this compiler lacks.
    Unsupported,
    /// An option has a value that it cannot have.
    Usage,
    /// A file, memory or a tool could not be had.
    System,
    /// The compiled function returned this status.
    Status(i32),
    /// A bug in the compiler.
    Internal,
    /// A closure of the caller's panicked while it answered a request.
    Panic,
}

/// The message, so that `unwrap` and a `main` that returns an error stay readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// How many faults are shown with their lines. Of the rest, as many again are only named.
const SHOWN_FAULTS: usize = 25;
/// How many characters of a line are shown on each side of a fault.
const CONTEXT: usize = 80;

impl Error {
    /// An error of your own, for code that drives the compiler.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into() }
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// "cannot `verb` `path`: `cause`".
    pub(crate) fn file(verb: &str, path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format!("cannot {verb} {}: {cause}", path.display()))
    }

    /// Shows each fault under its line of the text.
    pub(crate) fn in_text(error: hlolift_frontend::Error, origin: &str, text: &str) -> Self {
        Self::in_program(error, origin, |message, offset| point_at(message, origin, text, offset))
    }

    /// Shows each fault with its byte of the file, and with the operation that starts there, if one does.
    pub(crate) fn in_bytecode(
        error: hlolift_frontend::Error,
        origin: &str,
        operation_at: impl Fn(usize) -> Option<String>,
    ) -> Self {
        Self::in_program(error, origin, |message, offset| {
            let _ = write!(message, "\n --> {origin}, at byte {offset}");
            if let Some(operation) = operation_at(offset) {
                let _ = write!(message, ": {}", printable(&operation));
            }
        })
    }

    fn in_program(error: hlolift_frontend::Error, origin: &str, append_place: impl Fn(&mut String, usize)) -> Self {
        let mut message = String::new();
        for (number, fault) in error.faults.iter().enumerate().take(2 * SHOWN_FAULTS) {
            message += if number == 0 { "" } else { "\nerror: " };
            message += &printable(&fault.message);
            match fault.offset {
                Some(offset) if number < SHOWN_FAULTS => append_place(&mut message, offset),
                _ => drop(write!(message, " (in {origin})")),
            }
        }
        if let Some(more @ 1..) = error.faults.len().checked_sub(2 * SHOWN_FAULTS) {
            let _ = write!(message, "\nand {more} more");
        }
        let is_unsupported = error.kind == hlolift_frontend::ErrorKind::Unsupported;
        Self::new(if is_unsupported { ErrorKind::Unsupported } else { ErrorKind::Invalid }, message)
    }
}

/// Users' text without the control characters that would steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Appends the place, the part of its line that is near, and a caret. A line may hold megabytes of weights.
fn point_at(message: &mut String, origin: &str, text: &str, offset: usize) {
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
    let before = before.rsplit('\n').next().unwrap_or(before).trim_start_matches('\u{feff}');
    let column = before.chars().count() + 1;
    let near = &before[before.char_indices().rev().nth(CONTEXT).map_or(0, |(start, _)| start)..];
    let left = printable(&if near.len() < before.len() { format!("...{near}") } else { near.to_owned() });
    let mut rest = after.chars().take_while(|&c| c != '\n');
    let right = printable(&rest.by_ref().take(CONTEXT).collect::<String>()) + rest.next().map_or("", |_| "...");
    let margin = " ".repeat(line.to_string().len());
    let _ = write!(message, "\n{margin}--> {origin}:{line}:{column}\n{margin} |\n{line} | {left}{}", right.trim_end());
    let _ = write!(message, "\n{margin} | {}^", " ".repeat(left.chars().count()));
}
