//! Compiles a program with symbolic dimensions for the shapes that it is called with, and keeps the latest.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlolift_runtime::ThreadPool;

use crate::{Array, Arrays, Error, Function, Handlers, Options, Program, Result, Signature};

/// A program that takes its shapes from its arguments. Threads may share it.
///
/// The first call with a set of shapes compiles for them. When the cache is full, the function that has gone unused
/// the longest leaves it, and its code is freed once nothing else holds it.
///
/// ```
/// use hlolift::{Array, Options, Program, ShapeCache};
///
/// let program = Program::from_text(
///     "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
///        %y = stablehlo.add %x, %x : tensor<?xi32>
///        return %y : tensor<?xi32>
///      }",
/// );
/// let cache = ShapeCache::new(program, Options::native(), 8);
/// for x in [&[1, 2][..], &[3, 4, 5]] {
///     let y = cache.run(&[Array::new(&[x.len()], x)?])?[0].to_vec::<i32>()?;
///     assert!(x.iter().map(|x| 2 * x).eq(y));
/// }
/// # Ok::<(), hlolift::Error>(())
/// ```
pub struct ShapeCache {
    program: Program,
    options: Options,
    capacity: usize,
    pool: Option<ThreadPool>,
    /// The most recently used comes last.
    functions: Mutex<Vec<Arc<Function>>>,
}

/// Whether arrays of these shapes are a function's arguments, once the bounded ones are padded.
fn takes(signature: &Signature, shapes: &[&[usize]]) -> bool {
    let groups = || signature.parameters.chunk_by(|_, next| next.size_of.is_some()).filter(|group| !group[0].is_seed);
    groups().count() == shapes.len()
        && groups().zip(shapes).all(|(group, shape)| {
            let (wanted, is_bounded) = (&group[0].ty.shape, |d| group.iter().any(|size| size.size_of == Some(d)));
            wanted.len() == shape.len()
                && (0..shape.len()).all(|d| shape[d] == wanted[d] || is_bounded(d) && shape[d] < wanted[d])
        })
}

impl ShapeCache {
    /// A cache of at most `capacity` compiled functions, whose calls run on the calling thread.
    pub fn new(program: Program, options: Options, capacity: usize) -> Self {
        ShapeCache { program, options, capacity, pool: None, functions: Mutex::default() }
    }

    /// Has [`run`](Self::run) use this many threads, the caller's included. 0 means one for each core.
    pub fn threads(self, threads: u32) -> Self {
        ShapeCache { pool: (threads != 1).then(|| ThreadPool::new(threads as usize)), ..self }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Function>>> {
        self.functions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The function for arguments of these shapes: one for each parameter that no weight binds, in order.
    pub fn function(&self, shapes: &[&[usize]]) -> Result<Arc<Function>> {
        let used = |functions: &mut Vec<Arc<Function>>| {
            let position = functions.iter().position(|function| takes(&function.signature().whole(), shapes))?;
            functions[position..].rotate_left(1);
            functions.last().cloned()
        };
        if let Some(function) = used(&mut self.lock()) {
            return Ok(function);
        }
        // Calls of other shapes go on meanwhile.
        let graph = self.program.import_for(&self.options, shapes)?;
        let signature = graph.signature().whole();
        if !takes(&signature, shapes) {
            let wanted = signature.parameters.iter().filter(|p| !p.is_seed && p.size_of.is_none());
            let wanted = wanted.map(|parameter| parameter.ty.to_string()).collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(format!("the program takes ({wanted}), not arrays of the shapes {shapes:?}")));
        }
        let function = Arc::new(graph.compile()?.load()?);
        let mut functions = self.lock();
        Ok(used(&mut functions).unwrap_or_else(|| {
            functions.push(function.clone());
            let excess = functions.len().saturating_sub(self.capacity);
            functions.drain(..excess);
            function
        }))
    }

    /// Calls the program, with bounded arrays padded on the way in and cut on the way out. Each call maps an arena:
    /// where that matters, keep an [`Instance`](crate::Instance) of the [`function`](Self::function).
    pub fn run(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        self.run_with(&mut Handlers::new(), arguments, 0)
    }

    /// As [`run`](Self::run), with handlers, and a seed for unseeded random numbers. A sharded program runs on one
    /// thread for each device, without these handlers: [`Function::run_on_devices`] takes a set for each.
    pub fn run_with(&self, handlers: &mut Handlers, arguments: &[Array], seed: u64) -> Result<Vec<Array>> {
        let function = self.function(&arguments.iter().map(|array| &array.ty().shape[..]).collect::<Vec<_>>())?;
        let mut arrays = Arrays::default();
        arguments.iter().for_each(|array| arrays.push(array.clone()));
        let arguments = function.signature().whole().arrange(&arrays, seed)?;
        if function.signature().devices > 1 {
            let results = function.run_on_devices(1, |_| Handlers::new(), &arguments)?;
            return function.signature().whole().trim(&results);
        }
        let context = self.pool.as_ref().map_or(std::ptr::null_mut(), ThreadPool::context);
        function.signature().trim(&function.instance(1)?.repeat(handlers, &arguments, context, || false)?)
    }
}
