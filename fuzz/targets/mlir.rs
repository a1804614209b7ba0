//! No MLIR text makes the importer or the printer panic: `cargo +nightly fuzz run mlir`.

#![no_main]

mod words;

use hlolift_frontend::{ImportOptions, import, print, verify};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let options = ImportOptions { externs: &["scale".to_owned()], ..ImportOptions::default() };
    if let Ok(module) = import(&format!("#start = loc(unknown)\n{text}"), &options) {
        verify(&module.entry).unwrap();
        print(&module);
    }
});
