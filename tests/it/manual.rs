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
