//! What the targets of both languages check.

use hlolift_frontend::{ImportOptions, import, print, verify};

/// A text is refused, or gives a valid graph that can be printed.
pub fn check(text: &str) {
    let options = ImportOptions { externs: &["scale".to_owned()], ..ImportOptions::default() };
    if let Ok(module) = import(text, &options) {
        verify(&module.entry).unwrap();
        print(&module);
    }
}
