//! Why a program was refused.

/// One or more faults of one kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", faults.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("\n"))]
pub struct Error {
    pub kind: ErrorKind,
    pub faults: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text breaks the rules of its language, or a stated limit.
    Invalid,
    /// The text is valid, but asks for what this compiler lacks.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// A byte offset in the text, or in the file of bytecode.
    pub offset: Option<usize>,
    pub message: String,
}
