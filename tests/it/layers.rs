//! No stage of the compiler imports a later one. The stages are the groups of modules in each `lib.rs`.

use std::fs;
use std::path::{Path, PathBuf};

/// A module's source files, but for its tests.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The first name of each path that starts with `crate::`, outside the tests.
fn imports(source: &str) -> Vec<&str> {
    let code = source.split("mod tests {").next().unwrap();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn imports_point_to_earlier_stages() {
    for folder in ["passes/src", "codegen/src"].map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)) {
        let root = fs::read_to_string(folder.join("lib.rs")).unwrap();
        let modules = |group: &str| -> Vec<String> {
            group.lines().filter_map(|line| Some(line.split_once("mod ")?.1.strip_suffix(';')?.to_owned())).collect()
        };
        let stages: Vec<_> = root.replace('\r', "").split("\n\n").map(modules).filter(|m| !m.is_empty()).collect();
        assert!(stages.len() > 5, "{folder:?} lists its stages");
        for (number, stage) in stages.iter().enumerate() {
            let later = stages[number + 1..].concat();
            for file in stage.iter().flat_map(|module| files(&folder.join(module))) {
                let source = fs::read_to_string(&file).unwrap();
                let found = imports(&source).into_iter().find(|&name| later.iter().any(|module| module == name));
                assert_eq!(found, None, "{file:?} imports a later stage");
            }
        }
    }
}
