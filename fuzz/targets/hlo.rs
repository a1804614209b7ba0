//! No HLO text makes the importer panic: `cargo +nightly fuzz run hlo`.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(module) = hlolift_frontend::import(&format!("HloModule {text}"), &Default::default()) {
        hlolift_frontend::verify(&module.entry).unwrap();
    }
});
