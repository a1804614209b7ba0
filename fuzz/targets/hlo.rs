//! No HLO text makes the importer or the printer panic: `cargo +nightly fuzz run hlo`.

#![no_main]

mod words;

use hlolift_frontend::{ImportOptions, import, print, verify};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let options = ImportOptions { externs: &["scale".to_owned()], ..ImportOptions::default() };
    if let Ok(module) = import(&format!("HloModule {text}"), &options) {
        verify(&module.entry).unwrap();
        print(&module);
    }
});
