//! Whatever imports also compiles.

#![no_main]

mod words;

use hlolift::{ErrorKind, Options, Program};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut options = Options::default();
    options.externs.push("scale".to_owned());
    if text.contains("%arg0: tensor<?x") {
        options.shapes.push(("arr_0".to_owned(), vec![3, 4]));
    }
    if let Err(error) = Program::from_text(text).compile(&options) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
});
