//! `run --mpi` and `bench --mpi`: this process is one device, and rank 0 speaks for all.

use std::time::{Duration, Instant};

use crate::{Array, Error, ErrorKind, Handlers, Instance, Result, Shards, Signature};
use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};

use super::arguments::Call;
use super::host::{self, Host};
use super::{exit_status, run};

/// MPI counts a message's bytes in an `int`.
const PIECE_BYTES: usize = 1 << 30;

/// Sets up this rank's device, and has `work` call it on its own shards. Only rank 0 gets what `work` returns.
fn on_ranks<T>(
    call: &Call,
    is_run: bool,
    work: impl FnOnce(&SimpleCommunicator, &Signature, &mut Instance, &mut Handlers, &[Array]) -> Result<T>,
) -> Result<Option<T>> {
    let started = mpi::initialize_with_threading(Threading::Funneled);
    let (universe, _) = started.ok_or_else(|| Error::new(ErrorKind::System, "cannot start MPI"))?;
    // Finalising waits for all ranks, so a panic must not get there.
    let universe = std::mem::ManuallyDrop::new(universe);
    let world = universe.world();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);

    let prepare = || {
        let (compiled, whole) = run::prepare(call, !is_run, true, |signature| signature.check_ranks(ranks))?;
        let arguments = compiled.signature().arguments_of(rank, &whole)?;
        Ok((compiled.load()?, Host::new(call, &compiled.custom_calls())?, arguments))
    };
    let prepared: Result<_> = prepare();
    let mut statuses = vec![0u8; ranks];
    world.all_gather_into(&prepared.as_ref().err().map_or(0, exit_status), &mut statuses[..]);
    if let Some(first) = statuses.iter().position(|&status| status != 0) {
        // The fault is told once, and before any rank ends, which would make `mpirun` stop the others.
        if let (true, Err(error)) = (rank == first, prepared) {
            eprintln!("error: {}{error}", if rank == 0 { String::new() } else { format!("rank {rank}: ") });
        }
        drop(std::mem::ManuallyDrop::into_inner(universe));
        std::process::exit(statuses[first].into());
    }

    let (function, host, arguments) = prepared?;
    let abort = |error: Error| -> ! {
        eprintln!("error: device {rank}: {}", host::with_remedy(error.clone()));
        world.abort(exit_status(&error).into())
    };
    let mut instance = function.mpi_instance(&world, call.threads).unwrap_or_else(|error| abort(error));
    let outcome = work(&world, function.signature(), &mut instance, &mut host.handlers(is_run), &arguments);
    let outcome = outcome.unwrap_or_else(|error| abort(error));
    drop(instance);
    // Every rank has done its part by the time that this returns, and only then is anything written.
    drop(std::mem::ManuallyDrop::into_inner(universe));
    Ok((rank == 0).then_some(outcome))
}

/// The whole array on rank 0. Any other rank gets its own block back.
fn collected(world: &SimpleCommunicator, shards: &Shards, own: &Array) -> Result<Array> {
    let rank = world.rank() as usize;
    if rank != 0 {
        if shards.owners().contains(&rank) {
            own.bytes().chunks(PIECE_BYTES).for_each(|piece| world.process_at_rank(0).send(piece));
        }
        return Ok(own.clone());
    }
    shards.join(|device| {
        if device == 0 {
            return Ok(own.clone());
        }
        let mut bytes = vec![0; own.bytes().len()];
        for piece in bytes.chunks_mut(PIECE_BYTES) {
            world.process_at_rank(device as i32).receive_into(piece);
        }
        Array::from_bytes(own.ty().element, &own.ty().shape, bytes)
    })
}

/// The whole results, on rank 0.
pub fn run(call: &Call) -> Result<Option<Vec<Array>>> {
    on_ranks(call, true, |world, signature, instance, handlers, arguments| {
        let mut results = instance.run_with(handlers, arguments)?;
        for (result, shards) in results.iter_mut().zip(&signature.result_shards) {
            *result = collected(world, shards, result)?;
        }
        if world.rank() == 0 { signature.whole().trim(&results) } else { Ok(results) }
    })
}

/// How long each call took, on rank 0.
pub fn bench(call: &Call, duration: Duration) -> Result<Option<Vec<Duration>>> {
    on_ranks(call, false, |world, _, instance, handlers, arguments| {
        let (start, mut times, mut goes_on) = (Instant::now(), Vec::new(), true);
        while goes_on {
            times.append(&mut instance.time_with(handlers, arguments, duration)?);
            goes_on = start.elapsed() < duration;
            world.process_at_rank(0).broadcast_into(&mut goes_on);
        }
        Ok(times)
    })
}
