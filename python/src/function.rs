//! The call of a compiled function. Dense arrays go straight through, with no Python code and no copy.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hlolift::{Array, Arrays, Executor, Input, Output, Signature};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::arrays::{NumPy, Typed, from_numpy, to_numpy};
use crate::callbacks::Callbacks;
use crate::compile::Compiled;
use crate::{Error, raise};

type Few<T> = SmallVec<[T; 8]>;

/// All functions with one number of threads share those threads.
fn executor(threads: u32) -> Arc<Executor> {
    static EXECUTORS: Mutex<BTreeMap<u32, Arc<Executor>>> = Mutex::new(BTreeMap::new());
    let mut executors = EXECUTORS.lock().unwrap_or_else(PoisonError::into_inner);
    executors.entry(threads).or_insert_with(|| Executor::new(threads).into()).clone()
}

/// How Python's values become the function's arrays, and back. See `_model.Convention`.
#[derive(FromPyObject)]
struct Convention {
    /// Whether the arguments may be the arrays themselves, in order.
    is_flat: bool,
    flatten: Py<PyAny>,
    convert: Py<PyAny>,
    /// `None` for one array.
    unflatten: Option<Py<PyAny>>,
    callbacks: Callbacks,
}

#[pyclass(frozen, subclass, module = "hlolift._native")]
pub struct Function {
    compiled: Arc<hlolift::Compiled>,
    /// Code for another machine can be saved, but not called.
    loaded: hlolift::Result<hlolift::Function>,
    executor: Arc<Executor>,
    threads: u32,
    convention: Convention,
    /// The parameters and the results, unless they must be cut into shards, padded or given a seed.
    direct: Option<[Vec<Typed>; 2]>,
    calls: AtomicU64,
}

fn is_direct(signature: &Signature) -> bool {
    signature.devices == 1
        && signature.parameters.iter().all(|parameter| !parameter.is_seed && parameter.size_of.is_none())
        && signature.result_sizes.iter().all(Option::is_none)
}

#[pymethods]
impl Function {
    #[new]
    fn new(py: Python, compiled: &Compiled, convention: Convention, threads: u32) -> PyResult<Self> {
        let (compiled, signature) = (compiled.0.clone(), compiled.0.signature());
        let parameters = signature.parameters.iter().map(|parameter| Typed::new(py, parameter.ty.clone()));
        let results = signature.results.iter().map(|ty| Typed::new(py, ty.clone()));
        let types = [parameters.collect::<PyResult<_>>()?, results.collect::<PyResult<_>>()?];
        let (loaded, direct) = (py.detach(|| compiled.load()), is_direct(signature).then_some(types));
        Ok(Self { compiled, loaded, executor: executor(threads), threads, convention, direct, calls: 0.into() })
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, function) = (args.py(), self.loaded.as_ref().map_err(|error| raise(error.clone()))?);
        let mut results = match &self.direct {
            Some(types) => self.call_directly(function, types, args, kwargs)?,
            None => self.call_on_copies(py, function, &self.copies(args, kwargs)?)?,
        };
        match &self.convention.unflatten {
            Some(unflatten) => unflatten.bind(py).call1((PyTuple::new(py, results)?,)),
            None => results.pop().map(Bound::into_any).ok_or_else(|| Error::new_err("the function has no result")),
        }
    }

    fn _profile(&self, args: &Bound<PyTuple>, kwargs: &Bound<PyDict>, seconds: f64) -> PyResult<String> {
        let duration = Duration::try_from_secs_f64(seconds).map_err(|cause| Error::new_err(cause.to_string()))?;
        let (arguments, callbacks) = (self.copies(args, Some(kwargs))?, &self.convention.callbacks);
        args.py().detach(|| {
            callbacks.serve(|serving| {
                self.compiled.profile_with(&mut serving.handlers(), &arguments, self.threads, duration)
            })
        })
    }
}

impl Function {
    fn flattened<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(args.py()));
        Ok(self.convention.flatten.bind(args.py()).call1((args, kwargs))?.cast_into()?)
    }

    fn call_directly<'py>(
        &self,
        function: &hlolift::Function,
        [parameters, results]: &[Vec<Typed>; 2],
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Few<NumPy<'py>>> {
        let py = args.py();
        let is_flat =
            self.convention.is_flat && args.len() == parameters.len() && kwargs.is_none_or(|all| all.is_empty());
        let leaves = if is_flat { args.clone() } else { self.flattened(args, kwargs)? };
        let mut arguments = Few::new();
        for (position, typed) in parameters.iter().enumerate() {
            let leaf = leaves.get_item(position)?;
            arguments.push(match typed.view(&leaf) {
                Some(array) => array,
                None => {
                    let converted = self.convention.convert.bind(py).call1((leaf, position))?;
                    typed
                        .view(&converted)
                        .ok_or_else(|| Error::new_err(format!("argument {position} is no {}", typed.ty)))?
                }
            });
        }
        let arrays = results.iter().map(|typed| typed.allocate(py)).collect::<PyResult<Few<_>>>()?;
        let (mut inputs, mut outputs) = (Few::new(), Few::new());
        for (typed, array) in parameters.iter().zip(&arguments) {
            // SAFETY: it is a view of this type.
            inputs.push(Input::from_bytes(typed.ty.element, unsafe { typed.bytes(array) }));
        }
        for (typed, array) in results.iter().zip(&arrays) {
            // SAFETY: it is new.
            outputs.push(Output::from_bytes(typed.ty.element, unsafe { typed.bytes_mut(array) }));
        }
        let mut call = || {
            let callbacks = &self.convention.callbacks;
            callbacks.serve(|serving| self.executor.call(function, &mut serving.handlers(), &inputs, &mut outputs))
        };
        // Another thread may keep the GIL for milliseconds once it has it.
        if function.is_brief() { call() } else { py.detach(call) }?;
        drop(outputs);
        Ok(arrays)
    }

    /// All the function's arguments, with the sizes of bounded arrays and a new seed.
    fn copies(&self, args: &Bound<PyTuple>, kwargs: Option<&Bound<PyDict>>) -> PyResult<Vec<Array>> {
        let mut arrays = Arrays::default();
        for (position, leaf) in self.flattened(args, kwargs)?.iter().enumerate() {
            arrays.push(from_numpy(&self.convention.convert.bind(args.py()).call1((leaf, position))?)?);
        }
        self.compiled.signature().whole().arrange(&arrays, self.calls.fetch_add(1, Ordering::Relaxed)).map_err(raise)
    }

    fn call_on_copies<'py>(
        &self,
        py: Python<'py>,
        function: &hlolift::Function,
        arguments: &[Array],
    ) -> PyResult<Few<NumPy<'py>>> {
        let results = py.detach(|| {
            self.convention.callbacks.serve(|serving| {
                let padded = function.run_on_devices(self.threads, |_| serving.handlers(), arguments)?;
                function.signature().whole().trim(&padded)
            })
        })?;
        results.iter().map(|array| to_numpy(py, array)).collect()
    }
}
