//! `hlolift._native`. `hlolift/_native.pyi` has its interface. The library is also the PJRT plugin.

mod arrays;
mod callbacks;
mod compile;
mod function;

use std::ffi::OsString;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(hlolift, Error, PyException, "A fault in a program, in its options or in its arguments.");

fn raise(error: hlolift::Error) -> PyErr {
    Error::new_err(error.to_string())
}

#[pyfunction]
fn command(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| hlolift::cli::main(words))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<callbacks::Offer>()?;
    module.add_class::<compile::Compiled>()?;
    module.add_class::<compile::Source>()?;
    module.add_class::<function::Function>()?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
