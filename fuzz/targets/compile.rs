//! Whatever imports also compiles: `cargo +nightly fuzz run --features compile compile`.

#![no_main]

use hlolift::{ErrorKind, Options, Program};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = Program::from_text(text).compile(&Options::default()) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
});
