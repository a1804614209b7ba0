//! Answers a program's callbacks with Python's functions.

use std::sync::OnceLock;

use hlolift::{ArrayType, Buffer, Handlers, Request, RequestKind};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{Typed, element_named};
use crate::{Error, raise};

/// By their index in the program. Each takes arrays, and returns a list of dense ones.
#[derive(Default, FromPyObject)]
pub struct Callbacks(Vec<Py<PyAny>>);

impl Callbacks {
    fn answer(&self, py: Python, request: Request) -> PyResult<()> {
        let Some(callback) = self.0.get(request.index as usize) else {
            return Err(Error::new_err(format!("the program has callback {}, but not its function", request.index)));
        };
        let typed = |buffer: &Buffer| Typed::new(py, ArrayType::new(element_named(buffer.element())?, buffer.shape()));
        let arguments = request.arguments.iter().map(|buffer| typed(buffer)?.copy_of(py, buffer.bytes()));
        let arguments = PyTuple::new(py, arguments.collect::<PyResult<Vec<_>>>()?)?;
        let results: Vec<Bound<PyAny>> = callback.bind(py).call1(arguments)?.extract()?;
        if results.len() != request.results.len() {
            let (wanted, given) = (request.results.len(), results.len());
            return Err(Error::new_err(format!("a callback must return {wanted} arrays, not {given}")));
        }
        let fill = |(buffer, result): (&mut Buffer, _)| {
            typed(buffer)?.read(result, |bytes| buffer.bytes_mut().copy_from_slice(bytes))
        };
        request.results.iter_mut().zip(&results).try_for_each(fill)
    }

    /// Has `call` run a program with the handlers that it asks for. A callback's exception is the call's.
    pub fn serve<T>(&self, call: impl for<'h> FnOnce(&'h Serving<'h>) -> hlolift::Result<T>) -> PyResult<T> {
        let failure = OnceLock::new();
        let outcome = call(&Serving { callbacks: self, failure: &failure });
        outcome.map_err(|error| failure.into_inner().unwrap_or_else(|| raise(error)))
    }
}

#[derive(Clone, Copy)]
pub struct Serving<'h> {
    callbacks: &'h Callbacks,
    failure: &'h OnceLock<PyErr>,
}

impl<'h> Serving<'h> {
    pub fn handlers(&self) -> Handlers<'h> {
        let (mut handlers, Self { callbacks, failure }) = (Handlers::new(), *self);
        if !callbacks.0.is_empty() {
            handlers.on(RequestKind::Callback, move |request| {
                let outcome = Python::attach(|py| callbacks.answer(py, request));
                outcome.map_err(|exception| drop(failure.set(exception))).is_err().into()
            });
        }
        handlers
    }
}

/// Callbacks for a compile in the plugin, which gets them if it has `option`.
#[pyclass(frozen, module = "hlolift._native")]
pub struct Offer(hlolift_pjrt::Callbacks);

#[pymethods]
impl Offer {
    #[new]
    fn new(callbacks: Callbacks) -> Self {
        Self(hlolift_pjrt::Callbacks::offer(move |request| {
            Python::attach(|py| {
                let traceback = |exception: &PyErr| exception.traceback(py).and_then(|lines| lines.format().ok());
                let text = |exception| format!("{}{exception}", traceback(&exception).unwrap_or_default());
                callbacks.answer(py, request).map_err(text)
            })
        }))
    }

    #[getter]
    fn option(&self) -> (&'static str, i64) {
        (hlolift_pjrt::Callbacks::OPTION, self.0.number())
    }
}
