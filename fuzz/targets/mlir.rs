//! No MLIR text makes the importer panic: `cargo +nightly fuzz run mlir`.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(module) = hlolift_frontend::import(&format!("#start = loc(unknown)\n{text}"), &Default::default()) {
        hlolift_frontend::verify(&module.entry).unwrap();
    }
});
