//! The commands that call a program: `run` and `bench`.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::{Array, ArrayType, Arrays, Compiled, ElementType, Error, ErrorKind, Function, Options, Result, Signature};
use hlolift_frontend::element_text;

use super::arguments::{Bench, Call, Run};
use super::host::{self, Host};
#[cfg(feature = "mpi")]
use super::ranks;
use super::{files, generate, import, print};

#[cfg(not(feature = "mpi"))]
mod ranks {
    use super::*;

    pub fn run<T>(_: &Call) -> Result<T> {
        let message = "this aot-compile has no MPI; install it with `cargo install --features mpi`, or leave out --mpi to use threads";
        Err(Error::new(ErrorKind::Usage, message))
    }

    pub fn bench(call: &Call, _: Duration) -> Result<Option<Vec<Duration>>> {
        run(call)
    }
}

/// The function and its whole arguments. Wrong arrays, and what `check` refuses, are refused before any time goes into
/// compiling.
pub fn prepare(
    call: &Call,
    may_generate: bool,
    splits: bool,
    check: impl FnOnce(&Signature) -> Result<()>,
) -> Result<(Compiled, Vec<Array>)> {
    let mut inputs = call.inputs.as_ref().map_or(Ok(Arrays::default()), files::arrays)?;
    for value in &call.input {
        match value.strip_prefix('@') {
            Some(path) => inputs.append(files::arrays(path)?),
            None => inputs
                .push(value.parse().map_err(|error: Error| Error::new(ErrorKind::Usage, format!("--input: {error}")))?),
        }
    }
    let mut defaults = Options::native();
    (defaults.shapes_like, defaults.split_annotated) = (inputs.clone(), Some(splits));
    let graph = import(&call.source, defaults)?;
    let of_one = graph.signature();
    check(&of_one)?;
    let signature = of_one.whole();
    if may_generate && inputs.is_empty() {
        for parameter in
            signature.parameters.iter().filter(|parameter| !parameter.is_seed && parameter.size_of.is_none())
        {
            inputs.push(generated(&parameter.ty)?);
        }
    }
    let arguments = signature.arrange(&inputs, call.seed).map_err(|error| {
        let is_stacked =
            of_one.parameters.iter().zip(&signature.parameters).any(|(one, all)| one.ty.rank() < all.ty.rank());
        let note = "\nnote: the text is one device's program, so each array is stacked along a new first axis";
        Error::new(error.kind(), format!("{error}{}", if is_stacked { note } else { "" }))
    })?;
    Ok((generate(&call.source, graph)?, arguments))
}

fn run_here(call: &Call) -> Result<Vec<Array>> {
    let (compiled, inputs) = prepare(call, false, true, |_| Ok(()))?;
    let (function, host) = (compiled.load()?, Host::new(call, &compiled.custom_calls())?);
    let results = function.run_on_devices(call.threads, |_| host.handlers(true), &inputs);
    function.signature().whole().trim(&results.map_err(host::with_remedy)?)
}

pub fn run(arguments: &Run) -> Result<()> {
    let results = if arguments.call.mpi { ranks::run(&arguments.call)? } else { Some(run_here(&arguments.call)?) };
    let Some(results) = results else { return Ok(()) };
    let types: Vec<_> = results.iter().map(|result| result.ty().clone()).collect();
    let expected = arguments.expect.as_ref().map(|path| files::arrays(path)?.as_results(&types)).transpose()?;
    if let Some(path) = &arguments.output {
        Arrays::write(path, &results)?;
    } else if expected.is_none() {
        results
            .iter()
            .enumerate()
            .try_for_each(|(number, result)| print(&format!("arr_{number}: {}\n{result}\n", result.ty())))?;
    }
    let pairs = results.iter().zip(expected.iter().flatten()).enumerate();
    let faults: Vec<_> = pairs
        .filter_map(|(number, (got, wanted))| Some(format!("result {number}: {}", mismatch(got, wanted, arguments)?)))
        .collect();
    if faults.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Invalid, faults.join("\nerror: "))) }
}

/// Whether two elements agree: floats within the tolerance or both NaN, and all else exactly.
fn agree(element: ElementType, got: &[u8], wanted: &[u8], Run { atol, rtol, .. }: &Run) -> bool {
    let Some(format) = element.real().float_format() else { return got == wanted };
    let parts = |bytes: &[u8]| -> Vec<f64> {
        bytes
            .chunks(element.real().bytes())
            .map(|part| format.decode(part.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))))
            .collect()
    };
    let (got, wanted) = (parts(got), parts(wanted));
    let bound =
        atol + rtol * wanted.iter().filter(|part| part.is_finite()).fold(0.0, |size: f64, part| size.hypot(*part));
    got.iter().zip(&wanted).all(|(a, b)| a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= bound)
}

fn mismatch(got: &Array, wanted: &Array, tolerance: &Run) -> Option<String> {
    let (ty, width) = (got.ty(), got.ty().element.bytes());
    let pairs = got.bytes().chunks(width).zip(wanted.bytes().chunks(width)).enumerate();
    let mut differing = pairs.filter(|(_, (a, b))| a != b && !agree(ty.element, a, b, tolerance));
    let (position, (a, b)) = differing.next()?;
    let index: Vec<_> = ty.strides().iter().zip(&ty.shape).map(|(stride, size)| position / stride % size).collect();
    let [a, b] = [a, b].map(|bytes| element_text(ty.element, bytes));
    Some(format!("{} of {} elements differ; at {index:?} it is {a}, not {b}", differing.count() + 1, ty.count()))
}

/// Floats spread over `[-1, 1)`, and zeros of every other type, which are valid as indices.
fn generated(ty: &ArrayType) -> Result<Array> {
    let part = ty.element.real();
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(ty.bytes())
        .map_err(|_| Error::new(ErrorKind::System, format!("there is no memory for {ty}")))?;
    for position in 0..(ty.bytes() / part.bytes()) as u64 {
        let fraction = (position + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) as i64 as f64 / i64::MAX as f64;
        bytes.extend_from_slice(
            &part.float_format().map_or(0, |format| format.encode(fraction)).to_le_bytes()[..part.bytes()],
        );
    }
    Array::from_bytes(ty.element, &ty.shape, bytes)
}

fn show_times(mut times: Vec<Duration>) -> Result<()> {
    times.sort_unstable();
    print(&format!("median {:.3?}, fastest {:.3?}, over {} calls\n", times[times.len() / 2], times[0], times.len()))
}

/// How long each call took on device 0.
fn time_devices(
    function: &Function,
    call: &Call,
    host: &Host,
    inputs: &[Array],
    duration: Duration,
) -> Result<Vec<Duration>> {
    let last_round = OnceLock::new();
    let mut times = function.on_devices(call.threads, |device, instance| {
        let (arguments, mut times) = (function.signature().arguments_of(device, inputs)?, Vec::new());
        let start = Instant::now();
        for round in 0.. {
            // No device can end a round before device 0 has begun it, so all see this in time.
            if device == 0 && round > 0 && start.elapsed() >= duration {
                last_round.get_or_init(|| round);
            }
            times.append(&mut instance.time_with(&mut host.handlers(false), &arguments, duration)?);
            if last_round.get() == Some(&round) {
                break;
            }
        }
        Ok(times)
    })?;
    Ok(times.swap_remove(0))
}

pub fn bench(arguments: &Bench) -> Result<()> {
    let (call, duration) = (&arguments.call, arguments.seconds);
    if call.mpi {
        return ranks::bench(call, duration)?.map_or(Ok(()), show_times);
    }
    let (compiled, inputs) = prepare(call, true, !arguments.profile, |_| Ok(()))?;
    let (function, host) = (compiled.load()?, Host::new(call, &compiled.custom_calls())?);
    let times = match function.signature().devices {
        1 => function.instance(call.threads)?.time_with(&mut host.handlers(false), &inputs, duration),
        _ => time_devices(&function, call, &host, &inputs, duration),
    };
    show_times(times.map_err(host::with_remedy)?)?;
    if arguments.profile {
        print(&compiled.profile_with(&mut host.handlers(false), &inputs, call.threads, duration)?)
    } else {
        Ok(())
    }
}
