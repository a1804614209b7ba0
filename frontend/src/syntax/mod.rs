//! Text to a syntax tree that is the same for both languages.
//!
//! The parsers find the structure only: functions, regions, operations and the names that link them. Types,
//! attribute values and constants stay slices of the text, which the importer reads when it needs them. So an
//! attribute that nobody asks for can have any form, and every slice knows its place for an error.

pub(crate) mod attribute;
pub(crate) mod cursor;
mod hlo;
pub(crate) mod literal;
pub(crate) mod location;
mod mlir;
pub(crate) mod sharding;
pub(crate) mod types;

use rustc_hash::FxHashMap;

use cursor::Cursor;

/// How deeply brackets, regions and calls may nest.
pub const MAX_NESTING: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Hlo,
    Mlir,
}

/// A fault in the text, at the start of a slice of it.
#[derive(Clone, Debug)]
pub(crate) struct Fault<'t> {
    pub at: &'t str,
    pub message: String,
    /// The text is valid, but asks for what this compiler lacks.
    pub unsupported: bool,
}

pub(crate) type Parsed<'t, T> = Result<T, Fault<'t>>;

pub(crate) fn invalid<'t, T>(at: &'t str, message: impl Into<String>) -> Parsed<'t, T> {
    Err(Fault { at, message: message.into(), unsupported: false })
}

pub(crate) fn unsupported<'t, T>(at: &'t str, message: impl Into<String>) -> Parsed<'t, T> {
    Err(Fault { at, message: message.into(), unsupported: true })
}

/// The start of `text`, short enough to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    let line = text.lines().next().unwrap_or("");
    match line.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.to_owned(),
    }
}

pub(crate) struct Program<'t> {
    pub language: Language,
    pub name: &'t str,
    pub attributes: Vec<Attribute<'t>>,
    pub functions: Vec<Function<'t>>,
    /// An index into `functions`.
    pub entry: usize,
    /// What stands outside the functions, such as device meshes.
    pub declarations: Vec<Operation<'t>>,
    /// MLIR's `#name = value` lines, by name with its `#`.
    pub aliases: FxHashMap<&'t str, &'t str>,
    /// MLIR's resource blobs, as quoted hexadecimal.
    pub resources: FxHashMap<&'t str, &'t str>,
    /// The constants of bytecode, which its listing only numbers.
    pub stored: &'t [literal::Stored],
    /// The rows of HLO's stack-frame tables, by table and row number.
    pub tables: FxHashMap<(&'t str, &'t str), &'t str>,
}

pub(crate) struct Function<'t> {
    pub name: &'t str,
    pub is_public: bool,
    pub body: Region<'t>,
    /// The declared result types. Empty in HLO, where the root decides.
    pub result_types: Vec<&'t str>,
    /// MLIR's attributes of each result, if the text gives any.
    pub result_attributes: Vec<Vec<Attribute<'t>>>,
}

#[derive(Default)]
pub(crate) struct Region<'t> {
    pub at: &'t str,
    pub arguments: Vec<Argument<'t>>,
    pub operations: Vec<Operation<'t>>,
    pub returned: Vec<&'t str>,
}

#[derive(Clone, Default)]
pub(crate) struct Argument<'t> {
    pub name: &'t str,
    pub ty: &'t str,
    pub attributes: Vec<Attribute<'t>>,
    pub location: &'t str,
}

#[derive(Default)]
pub(crate) struct Operation<'t> {
    /// As written, with any dialect: `stablehlo.add` or `add`.
    pub name: &'t str,
    /// Each name, and how many results it stands for. An empty name is told from others by its place in the text.
    pub results: Vec<(&'t str, usize)>,
    /// Empty in HLO if the text leaves the shape out.
    pub result_types: Vec<&'t str>,
    /// Names without `%`, and with any `#N`.
    pub operands: Vec<&'t str>,
    pub attributes: Vec<Attribute<'t>>,
    pub regions: Vec<Region<'t>>,
    /// The inside of MLIR's `loc(...)`, or HLO's `metadata`.
    pub location: &'t str,
}

/// A value without a name, as in `compare LT, ...`, has the empty name. A name without a value has the empty value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attribute<'t> {
    pub name: &'t str,
    pub value: &'t str,
}

impl<'t> Program<'t> {
    /// What an alias such as `#config` stands for. Any other text stands for itself.
    pub fn resolved(&self, text: &'t str) -> &'t str {
        if text.starts_with(['#', '!']) { self.aliases.get(text).copied().unwrap_or(text) } else { text }
    }

    fn new(language: Language) -> Self {
        Program {
            language,
            name: "",
            attributes: Vec::new(),
            functions: Vec::new(),
            entry: 0,
            declarations: Vec::new(),
            aliases: FxHashMap::default(),
            resources: FxHashMap::default(),
            stored: &[],
            tables: FxHashMap::default(),
        }
    }
}

/// Parses either language, told from how the text opens.
pub(crate) fn parse(text: &str) -> Parsed<'_, Program<'_>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let start = Cursor::new(text).rest();
    let begins = |words: &[&str]| words.iter().any(|word| start.starts_with(word));
    if start.is_empty() {
        invalid(start, "the program is empty")
    } else if begins(&["module ", "module{", "builtin.", "func.func", "\"builtin.", "\"func.", "sdy.", "#"])
        && !begins(&["#!", "# "])
    {
        mlir::parse(text)
    } else if hlo::is_hlo(text) || start.lines().any(|line| line.trim_start().starts_with("ENTRY ")) {
        hlo::parse(text)
    } else {
        invalid(
            start,
            "this is neither HLO text, which starts with `HloModule`, a computation or an instruction, nor StableHLO text, which starts with `module` or `func.func`",
        )
    }
}
