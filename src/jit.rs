//! Calls compiled code in this process, safely: every array is checked against the signature first.

use std::borrow::Cow;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hlolift_codegen::CallOut;
use hlolift_codegen::link::Loaded;
use hlolift_frontend::{Body, Dims, Instruction, Op};
use hlolift_passes::cost::function_work;
use hlolift_runtime::{Context, ThreadPool};
use memmap2::MmapMut;

use crate::{Array, ArrayType, Element, ElementType, Error, ErrorKind, Handlers, Result, Signature, State};

/// The most memory that one array or arena may take.
const MAX_BYTES: usize = 1 << 38;
/// In the units of the passes' cost model.
const BRIEF_WORK: usize = 1 << 15;
const MAX_TIMED_CALLS: usize = 10_000_000;

/// A compiled program in executable memory, which is freed with its last clone. Threads may share it.
#[derive(Clone)]
pub struct Function {
    loaded: Arc<Loaded>,
    calls_out: Arc<[CallOut]>,
    /// Which of the loaded entries it is.
    size: usize,
    signature: Signature,
    has_effects: bool,
    is_brief: bool,
}

/// The memory of one call at a time.
pub(crate) struct Scratch {
    arena: MmapMut,
    /// The addresses of the results and then of the arguments, during a call.
    addresses: Vec<usize>,
}

/// What one call at a time needs: an arena, and threads.
pub struct Instance<'f> {
    function: Cow<'f, Function>,
    scratch: Scratch,
    pool: Option<ThreadPool>,
}

/// An argument: a slice of elements in row-major order, or an [`Array`].
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(crate) element: ElementType,
    pub(crate) shape: Option<&'a [usize]>,
    /// `None` if it is in its result's buffer.
    pub(crate) bytes: Option<&'a [u8]>,
}

/// Room for a result: a mutable slice of elements, which is filled in row-major order.
#[derive(Debug)]
pub struct Output<'a> {
    pub(crate) element: ElementType,
    pub(crate) shape: Option<Dims>,
    pub(crate) bytes: &'a mut [u8],
}

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    fn from(elements: &'a [T]) -> Self {
        Input { element: T::TYPE, shape: None, bytes: Some(bytemuck::cast_slice(elements)) }
    }
}

impl<'a> From<&'a Array> for Input<'a> {
    fn from(array: &'a Array) -> Self {
        Input { element: array.ty().element, shape: Some(&array.ty().shape), bytes: Some(array.bytes()) }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a> {
    fn from(elements: &'a mut [T]) -> Self {
        // SAFETY: the bytes are those of the slice, and only code that was compiled for results of `T::TYPE` writes
        // to them. Every bit pattern is a valid number, and a pred result is 0 or 1.
        let bytes = unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
        Output { element: T::TYPE, shape: None, bytes }
    }
}

impl<'a> Input<'a> {
    /// An argument of a type that Rust lacks, such as bf16. The bytes need the element's alignment. A type under 8 bits
    /// takes one byte an element, whose other bits must be clear.
    pub fn from_bytes(element: ElementType, bytes: &'a [u8]) -> Self {
        Input { element, shape: None, bytes: Some(bytes) }
    }

    /// A donated argument that the caller has put in the buffer of its [result](crate::Parameter::alias), where the
    /// call updates it.
    pub fn in_place(element: ElementType) -> Self {
        Input { element, shape: None, bytes: None }
    }
}

impl<'a> Output<'a> {
    /// Room for a result of a type that Rust lacks, such as bf16. The bytes need the element's alignment.
    pub fn from_bytes(element: ElementType, bytes: &'a mut [u8]) -> Self {
        Output { element, shape: None, bytes }
    }
}

/// Zeroed, page-aligned memory of at least this size.
pub(crate) fn allocate(bytes: usize, purpose: &dyn std::fmt::Display) -> Result<MmapMut> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::System, format!("{purpose} needs {bytes} bytes of memory: {cause}"))
    };
    if bytes > MAX_BYTES {
        return Err(refuse(&format_args!("the limit is {} GiB", MAX_BYTES >> 30)));
    }
    MmapMut::map_anon(bytes.max(1)).map_err(|cause| refuse(&cause))
}

pub(crate) fn is_aligned(element: ElementType, bytes: &[u8]) -> bool {
    is_aligned_at(element, bytes.len(), bytes.as_ptr().addr())
}

fn is_aligned_at(element: ElementType, bytes: usize, address: usize) -> bool {
    bytes == 0 || address.is_multiple_of(element.real().bytes())
}

fn check(
    what: &dyn std::fmt::Display,
    wanted: &ArrayType,
    element: ElementType,
    shape: Option<&[usize]>,
    bytes: &[u8],
) -> Result<()> {
    if element != wanted.element
        || bytes.len() != wanted.bytes()
        || shape.is_some_and(|shape| *shape != wanted.shape[..])
    {
        let given = shape.map_or_else(
            || format!("{} elements of {element}", bytes.len() / element.bytes()),
            |shape| ArrayType::new(element, shape).to_string(),
        );
        return Err(Error::invalid(format!("{what} is {wanted}, but is given {given}")));
    }
    if is_aligned(element, bytes) {
        Ok(())
    } else {
        Err(Error::invalid(format!("the memory for {what} is not aligned for {element}")))
    }
}

impl Function {
    pub(crate) fn new(
        loaded: Arc<Loaded>,
        calls_out: Arc<[CallOut]>,
        size: usize,
        signature: Signature,
        entry: &Body,
    ) -> Self {
        let is_straight =
            |instruction: &Instruction| matches!(instruction.op, Op::Fusion { .. } | Op::Constant(_) | Op::Reshape(_));
        let is_brief = entry.instructions().iter().all(is_straight) && function_work(entry) <= BRIEF_WORK;
        Function { loaded, calls_out, size, signature, has_effects: entry.has_effects(), is_brief }
    }

    /// Whether every call is over within some microseconds. It has no loop, calls nothing and does little.
    pub fn is_brief(&self) -> bool {
        self.is_brief
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Sets up for calls on this many threads, the caller's included. 0 means one for each core.
    pub fn instance(&self, threads: u32) -> Result<Instance<'_>> {
        self.require_one_device()?;
        self.instance_on((threads != 1).then(|| ThreadPool::new(threads as usize)))
    }

    /// As [`instance`](Self::instance), for one that owns the function and so can be kept anywhere.
    pub fn into_instance(self, threads: u32) -> Result<Instance<'static>> {
        let Instance { scratch, pool, .. } = self.instance(threads)?;
        Ok(Instance { function: Cow::Owned(self), scratch, pool })
    }

    pub(crate) fn require_one_device(&self) -> Result<()> {
        match self.signature.devices {
            1 => Ok(()),
            devices => Err(Error::usage(format!(
                "the program runs on {devices} devices; use `run_on_devices` or `device_instances`"
            ))),
        }
    }

    pub(crate) fn instance_on(&self, pool: Option<ThreadPool>) -> Result<Instance<'_>> {
        Ok(Instance { function: Cow::Borrowed(self), scratch: self.scratch(None)?, pool })
    }

    /// Scratch for a call: `spare` if that is large enough.
    pub(crate) fn scratch(&self, spare: Option<Scratch>) -> Result<Scratch> {
        if let Some(spare) = spare.filter(|spare| spare.arena.len() >= self.loaded.arena_bytes()) {
            return Ok(spare);
        }
        let addresses = Vec::with_capacity(self.signature.parameters.len() + self.signature.results.len());
        Ok(Scratch { arena: allocate(self.loaded.arena_bytes(), &"the arena")?, addresses })
    }

    /// Fills `addresses` with those of the results and then of the arguments. Any state supplies its own, and the
    /// caller's arrays are the others.
    fn locate(
        &self,
        addresses: &mut Vec<usize>,
        state: Option<&mut State>,
        arguments: &[Input],
        results: &mut [Output],
    ) -> Result<()> {
        let Signature { parameters, results: types, .. } = &self.signature;
        let (is_step, mut held) = (state.is_some(), 0);
        addresses.clear();
        addresses.resize(types.len() + parameters.len(), 0);
        let (of_results, of_arguments) = addresses.split_at_mut(types.len());
        if let Some(state) = state {
            let own = parameters.iter().zip(&mut *of_arguments).filter(|(parameter, _)| parameter.is_state);
            for ((parameter, slot), address) in own.zip(state.addresses(parameters.iter().filter(|p| p.is_state))?) {
                (*slot, of_results[parameter.alias.expect("state has a result")], held) = (address, address, held + 1);
            }
        }
        let (wanted, given) = ((parameters.len() - held, types.len() - held), (arguments.len(), results.len()));
        if wanted != given {
            let beside = if is_step { " beside its state" } else { "" };
            return Err(Error::invalid(format!(
                "the function has {} arguments and {} results{beside}, not {} and {}",
                wanted.0, wanted.1, given.0, given.1
            )));
        }
        let open = types.iter().zip(&mut *of_results).enumerate().filter(|(_, (_, slot))| **slot == 0);
        for ((position, (ty, slot)), result) in open.zip(results) {
            check(&format_args!("result {position}"), ty, result.element, result.shape.as_deref(), result.bytes)?;
            *slot = result.bytes.as_mut_ptr().expose_provenance();
        }
        let open = parameters.iter().zip(of_arguments).filter(|(_, slot)| **slot == 0);
        for ((parameter, slot), argument) in open.zip(arguments) {
            let (ty, element) = (&parameter.ty, argument.element);
            *slot = match (argument.bytes, parameter.alias) {
                (Some(bytes), _) => {
                    check(parameter, ty, element, argument.shape, bytes)?;
                    bytes.as_ptr().expose_provenance()
                }
                (None, None) => {
                    return Err(Error::invalid(format!("{parameter} is not donated, so it needs a buffer")));
                }
                (None, Some(result))
                    if element == ty.element && is_aligned_at(element, ty.bytes(), of_results[result]) =>
                {
                    of_results[result]
                }
                (None, Some(_)) => {
                    return Err(Error::invalid(format!(
                        "{parameter} is {ty}, which its result's buffer of {element} does not hold"
                    )));
                }
            };
        }
        Ok(())
    }

    /// The scratch is from [`Function::scratch`]. The context is null or lives through the call.
    pub(crate) fn enter(
        &self,
        Scratch { arena, addresses }: &mut Scratch,
        handlers: &mut Handlers,
        state: Option<&mut State>,
        arguments: &[Input],
        results: &mut [Output],
        context: *const Context,
    ) -> Result<()> {
        self.locate(addresses, state, arguments, results)?;
        let (results, arguments) = addresses.split_at(self.signature.results.len());
        // SAFETY: each buffer has the size and alignment of its array, and the borrows keep the results apart from
        // all else but an argument that the code allows there. The arena is large enough, page-aligned and this call's
        // own. The code lives as long as `self`, and touches nothing outside these buffers.
        let mut call = |context: *const Context| unsafe {
            self.loaded.entries()[self.size](
                arguments.as_ptr().cast(),
                results.as_ptr().cast(),
                arena.as_mut_ptr(),
                context.cast_mut().cast(),
            )
        };
        if !self.has_effects {
            return crate::handlers::outcome(call(context));
        }
        handlers.serve(context, call).map_err(|error| match error.kind() {
            ErrorKind::Status(status) if !crate::status::OWN.contains(&status) => {
                let number = arena.first_chunk().map(|&bytes| u32::from_le_bytes(bytes) as usize);
                crate::handlers::located(error, number.and_then(|number| self.calls_out.get(number)))
            }
            _ => error,
        })
    }
}

impl Instance<'_> {
    /// Calls the function. It allocates nothing unless it fails.
    pub fn call(&mut self, arguments: &[Input], results: &mut [Output]) -> Result<()> {
        self.call_with(&mut Handlers::new(), arguments, results)
    }

    /// As [`call`](Self::call), for a program that calls out.
    pub fn call_with(&mut self, handlers: &mut Handlers, arguments: &[Input], results: &mut [Output]) -> Result<()> {
        let context = self.context();
        self.function.enter(&mut self.scratch, handlers, None, arguments, results, context)
    }

    /// Calls the function on its state, which it updates in place. `inputs` and `outputs` are its other arguments and
    /// results. It allocates nothing unless it fails, and the state is then incomplete.
    pub fn step(&mut self, state: &mut State, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        self.step_with(&mut Handlers::new(), state, inputs, outputs)
    }

    /// As [`step`](Self::step), for a program that calls out.
    pub fn step_with(
        &mut self,
        handlers: &mut Handlers,
        state: &mut State,
        inputs: &[Input],
        outputs: &mut [Output],
    ) -> Result<()> {
        let context = self.context();
        self.function.enter(&mut self.scratch, handlers, Some(state), inputs, outputs, context)
    }

    /// The function that it calls.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub(crate) fn context(&self) -> *const Context {
        self.pool.as_ref().map_or(ptr::null(), |pool| pool.context())
    }

    /// Calls the function, and returns its results in new arrays.
    pub fn run(&mut self, arguments: &[Array]) -> Result<Vec<Array>> {
        self.run_with(&mut Handlers::new(), arguments)
    }

    /// As [`run`](Self::run), for a program that calls out.
    pub fn run_with(&mut self, handlers: &mut Handlers, arguments: &[Array]) -> Result<Vec<Array>> {
        self.repeat(handlers, arguments, self.context(), || false)
    }

    /// Calls the function for about this long, and returns how long each call took but the first, which warms up.
    /// The devices of a sharded program must make equally many calls, so there it makes just four.
    pub fn time(&mut self, arguments: &[Array], duration: Duration) -> Result<Vec<Duration>> {
        self.time_with(&mut Handlers::new(), arguments, duration)
    }

    /// As [`time`](Self::time), for a program that calls out.
    pub fn time_with(
        &mut self,
        handlers: &mut Handlers,
        arguments: &[Array],
        duration: Duration,
    ) -> Result<Vec<Duration>> {
        let (mut ends, duration) =
            (Vec::new(), if self.function.signature.devices > 1 { Duration::ZERO } else { duration });
        self.repeat(handlers, arguments, self.context(), || {
            ends.push(Instant::now());
            ends.len() < 4 || ends[ends.len() - 1] - ends[0] < duration && ends.len() < MAX_TIMED_CALLS
        })?;
        Ok(ends.windows(2).map(|pair| pair[1] - pair[0]).collect())
    }

    /// Calls the function until `again` says no, always with the same new arrays for its results.
    pub(crate) fn repeat(
        &mut self,
        handlers: &mut Handlers,
        arguments: &[Array],
        context: *const Context,
        mut again: impl FnMut() -> bool,
    ) -> Result<Vec<Array>> {
        let types = &self.function.signature.results;
        let arguments = arguments.iter().map(Array::aligned).collect::<Result<Vec<_>>>()?;
        let arguments: Vec<_> = arguments.iter().map(Input::from).collect();
        let mut buffers = types
            .iter()
            .map(|ty| allocate(ty.bytes(), &format_args!("the result {ty}")))
            .collect::<Result<Vec<_>>>()?;
        let mut results: Vec<_> = types
            .iter()
            .zip(&mut buffers)
            .map(|(ty, buffer)| Output::from_bytes(ty.element, &mut buffer[..ty.bytes()]))
            .collect();
        self.function.enter(&mut self.scratch, handlers, None, &arguments, &mut results, context)?;
        while again() {
            handlers.rewind_feed();
            self.function.enter(&mut self.scratch, handlers, None, &arguments, &mut results, context)?;
        }
        Ok(types.iter().zip(buffers).map(|(ty, buffer)| Array::in_memory(ty, buffer)).collect())
    }
}
