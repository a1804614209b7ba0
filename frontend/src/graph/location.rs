//! Places in a program's text, and in the Python that exported it.

use std::sync::Arc;

/// Where an instruction came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// Its byte offset in the program's text.
    pub offset: Option<usize>,
    /// The exporter's own source line, as `file:line`. A call out has a [`trail`] of them.
    pub source: Option<Arc<str>>,
    /// What a pass has to say of the instruction, for `explain`.
    pub remark: Option<&'static str>,
}

/// Whether a path lies in an installed Python package.
pub fn is_library_file(path: &str) -> bool {
    in_packages(path).is_some()
}

/// The path from the folder of installed packages on.
fn in_packages(path: &str) -> Option<&str> {
    let rest = path.rsplit_once("site-packages").or_else(|| path.rsplit_once("dist-packages"))?.1;
    Some(rest.trim_start_matches(['/', '\\']))
}

/// From frames that start with the innermost: the first in each library, and then the user's own, a line for each.
pub fn trail<'f>(frames: impl IntoIterator<Item = &'f str>) -> Option<Arc<str>> {
    let (mut kept, package) = (Vec::new(), |frame| in_packages(frame)?.split(['/', '\\']).next());
    for frame in frames {
        if !kept.iter().any(|&other| package(other) == package(frame)) {
            kept.push(frame);
        }
        if !is_library_file(frame) {
            break;
        }
    }
    (!kept.is_empty()).then(|| kept.join("\n").into())
}

/// A trail for people, as in `sim.py:12 > diffrax/_integrate.py:1542 > equinox/_errors.py:111`.
pub fn trail_text(trail: &str) -> String {
    trail.lines().rev().map(|frame| in_packages(frame).unwrap_or(frame)).collect::<Vec<_>>().join(" > ")
}
