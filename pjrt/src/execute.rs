//! Runs an executable on the calling thread, or on a thread for each device.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use hlolift::{ElementType, Handlers, Input, Output, RequestKind};

use crate::abi::{Slice, Struct, slice};
use crate::buffer::Buffer;
use crate::callbacks::Answer;
use crate::client::{Device, EXECUTOR};
use crate::error::{Code, Error, Event, READY, Result, invalid};
use crate::executable::{Executable, Handle};
use crate::storage::Storage;

#[repr(C)]
struct ExecuteOptions<'a> {
    transfers: [usize; 4],
    launch: i32,
    not_donated: Slice<'a, i64>,
}

#[repr(C)]
pub struct Execute<'a> {
    executable: &'a Handle,
    options: &'a Struct<ExecuteOptions<'a>>,
    arguments: *const *const &'a Buffer,
    devices: usize,
    argument_count: usize,
    outputs: *const *mut Box<Buffer>,
    /// May be null.
    events: *mut &'static Event,
    /// For a program of one device, where to run it in place of its own.
    device: Option<&'static Device>,
}

/// The memory of one device's call.
struct Call {
    /// `None` for one that has become its result.
    arguments: Vec<Option<Arc<Storage>>>,
    results: Vec<Storage>,
}

impl Call {
    fn new(executable: &Executable, buffers: &[&Buffer], not_donated: &[i64]) -> Result<Self> {
        let (signature, wanted) = (executable.function.signature(), executable.parameters.shapes.len());
        if buffers.len() != wanted {
            return invalid(format!("the program takes {wanted} buffers, but is given {}", buffers.len()));
        }
        let arrays = || buffers.iter().enumerate().filter(|(i, _)| !signature.token_arguments.contains(i));
        let mut arguments = Vec::with_capacity(wanted + 1);
        for (parameter, (_, buffer)) in signature.parameters.iter().zip(arrays()) {
            if buffer.shape.ty != parameter.ty {
                return invalid(format!("{parameter} is {}, but is given {}", parameter.ty, buffer.shape.ty));
            }
            arguments.push(Some(buffer.storage()?));
        }
        // Memory that anything else still reads, such as another argument of this call, is not overwritten.
        let mut results: Vec<Option<Storage>> = signature.results.iter().map(|_| None).collect();
        for ((parameter, (position, buffer)), argument) in signature.parameters.iter().zip(arrays()).zip(&mut arguments)
        {
            let Some(result) = parameter.alias.filter(|_| !not_donated.contains(&(position as i64))) else { continue };
            buffer.donate();
            let sole = argument.take_if(|storage| Arc::get_mut(storage).is_some_and(|storage| storage.is_own()));
            results[result] = sole.and_then(Arc::into_inner);
        }
        if signature.parameters.last().is_some_and(|parameter| parameter.is_seed) {
            static SEED: AtomicU64 = AtomicU64::new(0);
            arguments.push(Some(Storage::copy_of(&SEED.fetch_add(1, Ordering::Relaxed).to_le_bytes())?.into()));
        }
        let results = results.into_iter().zip(&signature.results);
        let results = results.map(|(taken, ty)| taken.map_or_else(|| Storage::uninitialised(ty.bytes()), Ok));
        Ok(Self { arguments, results: results.collect::<Result<_>>()? })
    }

    fn buffers(&mut self, executable: &Executable) -> (Vec<Input<'_>>, Vec<Output<'_>>) {
        let signature = executable.function.signature();
        fn input((element, storage): (ElementType, &Option<Arc<Storage>>)) -> Input<'_> {
            storage.as_ref().map_or(Input::in_place(element), |storage| Input::from_bytes(element, storage.bytes()))
        }
        let elements = signature.parameters.iter().map(|parameter| parameter.ty.element);
        let results = signature.results.iter().zip(&mut self.results);
        let results = results.map(|(ty, storage)| Output::from_bytes(ty.element, storage.bytes_mut()));
        (elements.zip(&self.arguments).map(input).collect(), results.collect())
    }
}

/// `failure` gets the first callback's error.
fn handlers<'h>(callbacks: Option<&'h Answer>, failure: &'h OnceLock<String>) -> Handlers<'h> {
    let mut handlers = Handlers::new();
    if let Some(answer) = callbacks {
        let fail = |message| drop(failure.set(message));
        handlers.on(RequestKind::Callback, move |request| answer(request).map_err(fail).is_err().into());
    }
    handlers
}

fn run(executable: &Executable, calls: &mut [Call]) -> Result<()> {
    let (function, callbacks, failure) = (&executable.function, executable.callbacks.as_ref(), OnceLock::new());
    let mut buffers = calls.iter_mut().map(|call| call.buffers(executable));
    let outcome = if function.signature().devices == 1 {
        buffers.try_for_each(|(arguments, mut results)| {
            EXECUTOR.call(function, &mut handlers(callbacks, &failure), &arguments, &mut results)
        })
    } else {
        let buffers: Vec<_> = buffers.map(Mutex::new).collect();
        let outcome = function.on_devices(0, |device, instance| {
            let (arguments, results) = &mut *buffers[device].lock().expect("only this device takes them");
            instance.call_with(&mut handlers(callbacks, &failure), arguments, results)
        });
        outcome.map(drop)
    };
    outcome.map_err(|error| match failure.get() {
        Some(message) => Error::new(Code::Internal, format!("{error}: {message}")),
        None => error.into(),
    })
}

pub fn execute(execution: &mut Execute) -> Result<()> {
    let executable = &**execution.executable;
    let devices = execution.device.as_ref().map_or(&executable.devices[..], std::slice::from_ref);
    if execution.devices != devices.len() || devices.len() < executable.function.signature().devices {
        let (wanted, given) = (executable.devices.len(), execution.devices);
        return invalid(format!("the program runs on {wanted} devices, but has arguments for {given}"));
    }
    let call = |device: usize| {
        // SAFETY: the caller has a list of so many buffers for each device.
        let buffers = unsafe { slice(*execution.arguments.add(device), execution.argument_count) };
        Call::new(executable, buffers, execution.options.fields.not_donated.get())
    };
    let mut calls = (0..devices.len()).map(call).collect::<Result<Vec<_>>>()?;
    run(executable, &mut calls)?;
    for (number, (Call { mut results, .. }, device)) in calls.into_iter().zip(devices).enumerate() {
        for &position in &executable.function.signature().token_results {
            results.insert(position, Storage::uninitialised(0)?);
        }
        for (position, (shape, storage)) in executable.outputs.shapes.iter().zip(results).enumerate() {
            // SAFETY: the caller has room for all outputs of each device.
            unsafe {
                (*execution.outputs.add(number)).add(position).write(Buffer::new(shape.clone(), device, storage))
            };
        }
        if !execution.events.is_null() {
            // SAFETY: the caller has room for an event for each device.
            unsafe { execution.events.add(number).write(&READY) };
        }
    }
    Ok(())
}
