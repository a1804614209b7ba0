//! No MLIR text makes the importer or the printer panic.

#![no_main]

mod reading;
mod words;

libfuzzer_sys::fuzz_target!(|text: &str| reading::check(&format!("#start = loc(unknown)\n{text}")));
