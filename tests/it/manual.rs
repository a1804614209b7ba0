//! The manual's tables against the code.

use std::collections::BTreeSet;

use hlolift::ElementType;

/// The names in backticks in one column of the table under a heading.
fn column<'a>(page: &'a str, heading: &str, column: usize) -> BTreeSet<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect("the heading exists");
    let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').nth(column));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

#[test]
fn every_operation_and_type_is_listed() {
    let page = include_str!("../../docs/operations.md");
    assert_eq!(column(page, "Operations", 1), hlolift_frontend::operation_names().into_iter().collect());
    assert_eq!(column(page, "Types", 1), ElementType::ALL.iter().map(|element| element.name()).collect());
}

#[test]
fn every_pass_is_listed() {
    let page = include_str!("../../docs/passes.md");
    assert_eq!(column(page, "The passes", 0), hlolift::passes().iter().map(|pass| pass.name).collect());
    for pass in hlolift::passes() {
        assert_eq!(page.contains(&format!("| `{}` | yes |", pass.name)), pass.is_optional, "{}", pass.name);
    }
}

/// A listing's fence names the file of the dump that it is from, and a line `...` stands for what it leaves out.
#[cfg(feature = "cli")]
#[test]
fn the_walk_through_lists_what_the_compiler_dumps() {
    let page = include_str!("../../docs/walk-through.md").replace('\r', "");
    let listings: Vec<_> = page.split("```").skip(1).step_by(2).filter_map(|text| text.split_once('\n')).collect();
    let listing = |fence: &str| listings.iter().find(|(name, _)| *name == fence).expect("the page has it").1;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("softmax.hlo"), listing("text softmax.hlo")).unwrap();
    let arguments = listing("sh").split_whitespace().skip(1);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_aot-compile"));
    crate::output_of(command.args(arguments).current_dir(&folder));

    let files: Vec<_> = std::fs::read_dir(folder.path().join("dump")).unwrap().map(|f| f.unwrap().path()).collect();
    for (fence, text) in listings.iter().filter(|(fence, _)| !["sh", "text softmax.hlo"].contains(fence)) {
        let name = fence.strip_prefix("text ").expect("a listing names its file");
        let is_named = |file: &str| file.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-') == name;
        let file = files.iter().find(|file| is_named(file.file_name().unwrap().to_str().unwrap())).expect(name);
        let dumped = std::fs::read_to_string(file).unwrap();
        text.split("...\n").for_each(|part| assert!(dumped.contains(part), "{name} lacks\n{part}\nin\n{dumped}"));
    }
}
