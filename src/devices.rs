//! Sharded programs: where each device's part of an array lies, and calls on all devices.

use std::thread;

use hlolift_frontend::{Op, Placement, SliceDim};
use hlolift_passes::evaluate::evaluate_op;
use hlolift_runtime::{FloatMode, ThreadPool, stack_to_request, status};

use crate::jit::allocate;
use crate::{Array, ArrayType, Error, ErrorKind, Function, Handlers, Instance, Result, Signature};

/// The most devices that run as threads. Each pair of them has a slot in memory.
const MAX_THREAD_DEVICES: usize = 1024;
/// A device's thread runs the caller's closures too, so it has what Rust gives any thread.
const DEVICE_STACK_BYTES: usize = 2 << 20;

/// How a parameter or a result of a sharded program lies over its devices. Each holds one block of the whole array,
/// and several may hold the same.
#[derive(Clone, Debug)]
pub struct Shards {
    pub(crate) placement: Placement,
    /// A block as the function takes it. That of a stack lacks the first dimension.
    pub(crate) shard: ArrayType,
    pub(crate) devices: usize,
}

impl Shards {
    /// The type of the whole array.
    pub fn whole(&self) -> &ArrayType {
        &self.placement.whole
    }

    /// The index in the whole array at which a device's block starts.
    ///
    /// # Panics
    /// If there is no such device.
    pub fn start(&self, device: usize) -> Vec<usize> {
        assert!(device < self.devices, "device {device} of {}", self.devices);
        self.placement.sharding.start(self.whole(), device).to_vec()
    }

    /// The first device to hold each block, in order. Their blocks make up the whole array.
    pub fn owners(&self) -> Vec<usize> {
        let mut seen = std::collections::HashSet::new();
        (0..self.devices).filter(|&device| seen.insert(self.start(device))).collect()
    }

    /// A device's block of the whole array.
    pub fn cut(&self, whole: &Array, device: usize) -> Result<Array> {
        if whole.ty() != self.whole() {
            return Err(Error::invalid(format!("the whole array is {}, not {}", self.whole(), whole.ty())));
        }
        if self.placement.sharding.is_whole() {
            return whole.aligned();
        }
        let sizes = self.placement.sharding.shard(self.whole()).shape;
        let slice = |(start, size)| SliceDim { start, limit: start + size, stride: 1 };
        let op = Op::Slice(self.start(device).into_iter().zip(sizes).map(slice).collect());
        let block = evaluate_op(&op, std::slice::from_ref(&whole.0))
            .map_err(|_| Error::invalid(format!("{} is too large to cut", whole.ty())))?;
        Array(block[0].reinterpreted(self.shard.clone())).aligned()
    }

    /// The whole array, from the block that `block_of` gives for each of the [`owners`](Self::owners).
    pub fn join(&self, mut block_of: impl FnMut(usize) -> Result<Array>) -> Result<Array> {
        let (whole, sizes) = (self.whole(), self.placement.sharding.shard(self.whole()).shape);
        let mut checked_block = |device| match block_of(device)? {
            block if *block.ty() == self.shard => Ok(block),
            block => Err(Error::invalid(format!("a device's block is {}, not {}", self.shard, block.ty()))),
        };
        // A block is a run of bytes for each index of the dimensions before its last cut.
        let Some(&(last, _)) = self.placement.sharding.cuts().last() else { return checked_block(0) };
        let (strides, width) = (whole.strides(), whole.element.bytes());
        let mut memory = allocate(whole.bytes(), &format_args!("the result {whole}"))?;
        for device in self.owners() {
            let (block, start) = (checked_block(device)?, self.start(device));
            for (mut number, run) in block.bytes().chunks((sizes[last] * strides[last] * width).max(1)).enumerate() {
                let mut offset = start[last] * strides[last];
                for d in (0..last).rev() {
                    offset += (start[d] + number % sizes[d]) * strides[d];
                    number /= sizes[d];
                }
                memory[offset * width..][..run.len()].copy_from_slice(run);
            }
        }
        Ok(Array::in_memory(whole, memory))
    }
}

impl Signature {
    /// The signature of all devices together, on whole arrays. For one device it is this one.
    pub fn whole(&self) -> Signature {
        let mut whole =
            Signature { devices: 1, parameter_shards: Vec::new(), result_shards: Vec::new(), ..self.clone() };
        for (parameter, shards) in whole.parameters.iter_mut().zip(&self.parameter_shards) {
            (parameter.ty, parameter.alias) = (shards.whole().clone(), None);
        }
        whole.results.iter_mut().zip(&self.result_shards).for_each(|(ty, shards)| *ty = shards.whole().clone());
        whole
    }

    /// One device's arguments, from the whole ones.
    pub fn arguments_of(&self, device: usize, whole: &[Array]) -> Result<Vec<Array>> {
        if whole.len() != self.parameters.len() || device >= self.devices {
            let (arguments, devices) = (self.parameters.len(), self.devices);
            return Err(Error::invalid(format!(
                "the function has {arguments} arguments on {devices} devices, but {} are given for device {device}",
                whole.len()
            )));
        }
        let cut = |(position, array): (usize, &Array)| {
            self.parameter_shards.get(position).map_or_else(|| Ok(array.clone()), |shards| shards.cut(array, device))
        };
        whole.iter().enumerate().map(cut).collect()
    }
}

impl Function {
    /// An instance for each device of a sharded program, each with so many threads; 0 shares out the cores. A call
    /// takes and gives that device's shards, and all devices must make theirs together, each on a thread of its own.
    /// After a call has failed, so does every later one.
    pub fn device_instances(&self, threads: u32) -> Result<Vec<Instance<'_>>> {
        let devices = self.signature().devices;
        if devices > MAX_THREAD_DEVICES {
            let message = format!("the program has {devices} devices, and at most {MAX_THREAD_DEVICES} run as threads");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        ThreadPool::for_devices(devices, threads).into_iter().map(|pool| self.instance_on(Some(pool))).collect()
    }

    /// The instance for the device whose number is this process's rank, which all ranks make together. Once a call has
    /// failed, dropping it ends the whole job, as other ranks may be waiting. Needs the `mpi` feature.
    #[cfg(feature = "mpi")]
    pub fn mpi_instance(&self, communicator: &impl mpi::topology::Communicator, threads: u32) -> Result<Instance<'_>> {
        self.signature().check_ranks(communicator.size() as usize)?;
        self.instance_on(Some(ThreadPool::for_mpi(communicator, threads)))
    }

    /// Starts a thread for each of the [`device_instances`](Self::device_instances), and has `work` make its calls,
    /// in this thread's floating-point mode.
    /// The error is that of the device that failed of its own accord.
    pub fn on_devices<T: Send>(
        &self,
        threads: u32,
        work: impl Fn(usize, &mut Instance) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (instances, work) = (self.device_instances(threads)?, &work);
        let (float_mode, stack_bytes) = (FloatMode::current(), stack_to_request(DEVICE_STACK_BYTES));
        let outcomes: Vec<Result<T>> = thread::scope(|scope| {
            // An instance goes with its thread, which tells the others that they wait in vain.
            let mut started = Vec::new();
            for (device, mut instance) in instances.into_iter().enumerate() {
                started.push(thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, move || {
                    // SAFETY: the thread does only the work of the one whose mode this is.
                    unsafe { float_mode.adopt() };
                    work(device, &mut instance)
                }));
            }
            let join = |thread: std::io::Result<thread::ScopedJoinHandle<_>>| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(cause) => Err(Error::new(ErrorKind::System, format!("cannot start its thread: {cause}"))),
            };
            started.into_iter().map(join).collect()
        });
        let failures =
            outcomes.iter().enumerate().filter_map(|(device, outcome)| Some((device, outcome.as_ref().err()?)));
        match failures.min_by_key(|(_, error)| error.kind() == ErrorKind::Status(status::OTHER_DEVICE_FAILED)) {
            Some((device, error)) => Err(Error::new(error.kind(), format!("device {device}: {error}"))),
            None => outcomes.into_iter().collect(),
        }
    }

    /// Calls a sharded program once, on whole arrays, with a thread and the handlers for each device.
    pub fn run_on_devices<'h>(
        &self,
        threads: u32,
        handlers: impl Fn(usize) -> Handlers<'h> + Sync,
        arguments: &[Array],
    ) -> Result<Vec<Array>> {
        let signature = self.signature();
        if signature.devices == 1 {
            return self.instance(threads)?.run_with(&mut handlers(0), arguments);
        }
        let run = |device, instance: &mut Instance| {
            instance.run_with(&mut handlers(device), &signature.arguments_of(device, arguments)?)
        };
        let results = self.on_devices(threads, run)?;
        let join = |(position, shards): (usize, &Shards)| shards.join(|device| Ok(results[device][position].clone()));
        signature.result_shards.iter().enumerate().map(join).collect()
    }
}

#[cfg(feature = "mpi")]
impl Signature {
    /// Refuses an MPI job that has not one rank for each device. Needs the `mpi` feature.
    pub fn check_ranks(&self, ranks: usize) -> Result<()> {
        let message = || {
            format!("the program needs one rank for each device, which makes {}, but there are {ranks}", self.devices)
        };
        if ranks == self.devices {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Status(status::WRONG_DEVICE_COUNT), message()))
        }
    }
}
