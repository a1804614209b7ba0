//! No bytecode, and no file of `jax.export`, makes the reader, the importer or the printer panic.

#![no_main]

use hlolift_frontend::{Bytecode, ImportOptions, import_bytecode, print, verify};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(bytecode) = Bytecode::read(file.to_vec()) else { return };
    let options = ImportOptions { externs: &["scale".to_owned()], ..ImportOptions::default() };
    match import_bytecode(&bytecode, &options) {
        Ok(module) => {
            verify(&module.entry).unwrap();
            print(&module);
        }
        Err(error) => {
            let mut offsets = error.faults.iter().filter_map(|fault| fault.offset);
            assert!(offsets.all(|offset| bytecode.operation_at(offset).is_some()));
        }
    }
});
