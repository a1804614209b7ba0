//! A program with its weights, and its machine code.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hlolift::{Arrays, Graph, Options, Program, write_file};
use pyo3::prelude::*;

use crate::arrays::from_numpy;
use crate::{Error, raise};

/// How soon Ctrl-C is noticed.
const PATIENCE: Duration = Duration::from_millis(50);

/// Works on threads of its own, which the child of a `fork` can do too. A signal's exception abandons them.
pub fn interruptibly<T: Send + 'static>(py: Python, work: impl FnOnce() -> T + Send + 'static) -> PyResult<T> {
    let (sender, receiver) = channel();
    let pool = rayon::ThreadPoolBuilder::new().panic_handler(drop).build();
    pool.map_err(|cause| Error::new_err(format!("cannot start a thread: {cause}")))?
        .spawn(move || drop(sender.send(work())));
    let receiver = Mutex::new(receiver);
    loop {
        match py.detach(|| receiver.lock().expect("only this thread waits").recv_timeout(PATIENCE)) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new_err("this is a bug in hlolift; please report it"));
            }
        }
    }
}

/// The weights are copies, so each compile sees the same.
#[pyclass(frozen, module = "hlolift._native")]
pub struct Source {
    program: Arc<Program>,
    options: Options,
}

#[pymethods]
impl Source {
    #[new]
    fn new(
        program: &[u8],
        origin: PathBuf,
        weights: Vec<(String, Bound<PyAny>)>,
        weight_files: Vec<PathBuf>,
        state: Vec<(String, Bound<PyAny>)>,
        counts_hoisted: bool,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        options.counts_hoisted = counts_hoisted;
        for (key, array) in weights {
            options.weights.insert(key, from_numpy(&array)?);
        }
        for (key, array) in state {
            options.state.insert(key, from_numpy(&array)?);
        }
        for path in weight_files {
            options.weights.append(Arrays::read(path).map_err(raise)?);
        }
        Ok(Self { program: Program::from_reader(program, origin).map_err(raise)?.into(), options })
    }

    /// The program as HLO text, after all passes.
    fn optimised(&self, py: Python, flags: Vec<String>) -> PyResult<String> {
        let (program, options) = (self.program.clone(), hlolift::cli::with_flags(self.options.clone(), &flags));
        let text = interruptibly(py, move || {
            let mut graph = program.import(&options?)?;
            graph.optimise().map(|()| graph.to_hlo())
        })?;
        text.map_err(raise)
    }

    /// Compiles sources, each with its flags. With a name they are a library, and without one there is just one.
    #[staticmethod]
    #[pyo3(signature = (sources, name, external_weights))]
    fn compile(
        py: Python,
        sources: Vec<(PyRef<Self>, Vec<String>)>,
        name: Option<String>,
        external_weights: bool,
    ) -> PyResult<Compiled> {
        let prepare = |(source, flags): &(PyRef<Self>, Vec<String>)| {
            let mut options = hlolift::cli::with_flags(source.options.clone(), flags).map_err(raise)?;
            options.external_weights = external_weights;
            Ok((source.program.clone(), options))
        };
        let sources = sources.iter().map(prepare).collect::<PyResult<Vec<_>>>()?;
        let compiled = interruptibly(py, move || {
            let mut graphs =
                sources.iter().map(|(program, options)| program.import(options)).collect::<Result<Vec<_>, _>>()?;
            match name {
                Some(name) => Graph::join(&name, graphs)?.compile(),
                None => graphs.remove(0).compile(),
            }
        })?;
        Ok(Compiled(compiled.map_err(raise)?.into()))
    }
}

#[pyclass(frozen, module = "hlolift._native")]
pub struct Compiled(pub Arc<hlolift::Compiled>);

/// A name, an element type, a shape, and which dimensions may be shorter.
type Parameter = (Option<String>, &'static str, Vec<usize>, Vec<usize>);

#[pymethods]
impl Compiled {
    /// Those that a caller gives, as whole arrays.
    #[getter]
    fn parameters(&self) -> Vec<Parameter> {
        let signature = self.0.signature().whole();
        let groups = signature.parameters.chunk_by(|_, next| next.size_of.is_some()).filter(|group| !group[0].is_seed);
        let describe = |group: &[hlolift::Parameter]| {
            let bounded = group.iter().filter_map(|size| size.size_of).collect();
            (group[0].name.clone(), group[0].ty.element.name(), group[0].ty.shape.to_vec(), bounded)
        };
        groups.map(describe).collect()
    }

    #[getter]
    fn result_count(&self) -> usize {
        self.0.signature().result_sizes.iter().filter(|size| size.is_none()).count()
    }

    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn explain(&self) -> String {
        self.0.explain()
    }

    #[pyo3(signature = (path, header, weights))]
    fn write(&self, py: Python, path: PathBuf, header: Option<PathBuf>, weights: Option<PathBuf>) -> PyResult<()> {
        let write = || {
            self.0.write(path)?;
            weights.iter().try_for_each(|weights| self.0.write_weights(weights))?;
            header.iter().try_for_each(|header| write_file(header, self.0.header()))
        };
        py.detach(write).map_err(raise)
    }
}
