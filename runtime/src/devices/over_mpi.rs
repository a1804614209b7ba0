//! Devices as the ranks of an MPI communicator.
//!
//! Each exchange is MPI's own collective, on a communicator for its group that is made at its first use. MPI cannot
//! call off a collective, so a device that fails ends the whole job.

use alloc::vec::Vec;
use core::ffi::c_int;
use core::mem::{ManuallyDrop, MaybeUninit};
use std::thread::{self, ThreadId};

use mpi::Threading;
use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request};
use mpi::raw::{AsRaw, FromRaw};
use mpi::topology::{Communicator, Group as _, SimpleCommunicator};
use mpi::traits::Equivalence;

use super::transport::{Group, Outcome, Transport, new_context};
use crate::{Context, status};

/// The tag of a permutation. Channels have those after it.
const PERMUTE_TAG: c_int = 0;

struct Rank {
    /// A duplicate of the caller's, so that no message meets one of theirs.
    all: ManuallyDrop<SimpleCommunicator>,
    device: usize,
    device_count: usize,
    groups: ManuallyDrop<Vec<(Vec<[u8; 4]>, SimpleCommunicator)>>,
    /// The sends that may be under way, with their copies of the data.
    sending: ManuallyDrop<Vec<(MPI_Request, Vec<u8>)>>,
    /// The one thread that may call MPI, unless any may.
    home: Option<ThreadId>,
    /// Whether a failure ends the job only when this is dropped, so that its owner can first say what went wrong.
    aborts_on_drop: bool,
    has_failed: bool,
}

// SAFETY: a handle is good on any thread that MPI allows to call it, and `usable` keeps the others out.
unsafe impl Send for Rank {}

fn checked(code: c_int) -> Outcome {
    if code == ffi::MPI_SUCCESS as c_int { Ok(()) } else { Err(status::TRANSPORT_FAILED) }
}

/// So many bytes as a count of elements, which MPI limits to an `int`.
fn counted(bytes: usize) -> Result<(c_int, MPI_Datatype), i32> {
    match (c_int::try_from(bytes), c_int::try_from(bytes / 8)) {
        (Ok(count), _) => Ok((count, u8::equivalent_datatype().as_raw())),
        (_, Ok(count)) if bytes.is_multiple_of(8) => Ok((count, u64::equivalent_datatype().as_raw())),
        _ => Err(status::TRANSPORT_FAILED),
    }
}

fn tag(channel: u64) -> Result<c_int, i32> {
    c_int::try_from(channel + 1).map_err(|_| status::TRANSPORT_FAILED)
}

fn is_finalised() -> bool {
    let mut flag = 0;
    // SAFETY: it may be called at any time, on any thread.
    unsafe { ffi::MPI_Finalized(&mut flag) };
    flag != 0
}

impl Rank {
    fn usable(&self) -> Result<MPI_Comm, i32> {
        let is_usable = !is_finalised() && self.home.is_none_or(|home| home == thread::current().id());
        if is_usable && !self.has_failed { Ok(self.all.as_raw()) } else { Err(status::TRANSPORT_FAILED) }
    }

    /// Only a group's members take part in making its communicator, so other devices may be in another branch.
    fn communicator(&mut self, group: Group) -> Result<MPI_Comm, i32> {
        self.usable()?;
        if let Some((_, known)) = self.groups.iter().find(|(members, _)| members == group.0) {
            return Ok(known.as_raw());
        }
        let ranks: Vec<_> = group.members().map(|member| member as c_int).collect();
        let new = self.all.split_by_subgroup(&self.all.group().include(&ranks)).ok_or(status::TRANSPORT_FAILED)?;
        let handle = new.as_raw();
        self.groups.push((group.0.to_vec(), new));
        Ok(handle)
    }

    fn abort(&self) -> ! {
        self.all.abort(1)
    }
}

impl Transport for Rank {
    fn device(&self) -> usize {
        self.device
    }

    fn device_count(&self) -> usize {
        self.device_count
    }

    fn all_gather(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome {
        let (group, (count, ty)) = (self.communicator(group)?, counted(sent.len())?);
        let (sent, received) = (sent.as_ptr().cast(), received.as_mut_ptr().cast());
        // SAFETY: the result of a gather has room for each member's array.
        checked(unsafe { ffi::MPI_Allgather(sent, count, ty, received, count, ty, group) })
    }

    fn all_to_all(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome {
        let ((count, ty), group) = (counted(sent.len() / group.members().len())?, self.communicator(group)?);
        let (sent, received) = (sent.as_ptr().cast(), received.as_mut_ptr().cast());
        // SAFETY: both arrays have a part for each member.
        checked(unsafe { ffi::MPI_Alltoall(sent, count, ty, received, count, ty, group) })
    }

    fn broadcast(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome {
        if group.position(self.device) == Some(0) {
            received.copy_from_slice(sent);
        }
        let (group, (count, ty)) = (self.communicator(group)?, counted(received.len())?);
        // SAFETY: the count is the array's.
        checked(unsafe { ffi::MPI_Bcast(received.as_mut_ptr().cast(), count, ty, 0, group) })
    }

    fn permute(&mut self, target: Option<usize>, sent: &[u8], source: Option<usize>, received: &mut [u8]) -> Outcome {
        let (all, (count, ty), tag) = (self.usable()?, counted(sent.len())?, PERMUTE_TAG);
        let (sent, received) = (sent.as_ptr().cast(), received.as_mut_ptr().cast());
        // SAFETY: both arrays have this count, and MPI's constants never change.
        checked(unsafe {
            let [to, from] = [target, source].map(|device| device.map_or(ffi::RSMPI_PROC_NULL, |rank| rank as c_int));
            ffi::MPI_Sendrecv(sent, count, ty, to, tag, received, count, ty, from, tag, all, ffi::RSMPI_STATUS_IGNORE)
        })
    }

    fn send(&mut self, target: usize, channel: u64, sent: &[u8]) -> Outcome {
        let (all, (count, ty), tag) = (self.usable()?, counted(sent.len())?, tag(channel)?);
        let (copy, mut request) = (sent.to_vec(), MaybeUninit::uninit());
        // SAFETY: each copy is kept until its request is seen to be complete, and a send that starts sets its request.
        unsafe {
            self.sending.retain_mut(|(request, _)| {
                let mut is_complete = 0;
                ffi::MPI_Test(request, &mut is_complete, ffi::RSMPI_STATUS_IGNORE);
                is_complete == 0
            });
            checked(ffi::MPI_Isend(copy.as_ptr().cast(), count, ty, target as c_int, tag, all, request.as_mut_ptr()))?;
            self.sending.push((request.assume_init(), copy));
        }
        Ok(())
    }

    fn receive(&mut self, source: usize, channel: u64, received: &mut [u8]) -> Outcome {
        let (all, (count, ty), tag) = (self.usable()?, counted(received.len())?, tag(channel)?);
        let (received, mut report, mut arrived) = (received.as_mut_ptr().cast(), MaybeUninit::uninit(), 0);
        // SAFETY: the count is the array's, and a receive that succeeds fills its report.
        unsafe {
            checked(ffi::MPI_Recv(received, count, ty, source as c_int, tag, all, report.as_mut_ptr()))?;
            checked(ffi::MPI_Get_count(report.as_ptr(), ty, &mut arrived))?;
        }
        if arrived == count { Ok(()) } else { Err(status::DEVICES_OUT_OF_STEP) }
    }

    fn finish(&mut self) -> Outcome {
        let all = self.usable()?;
        // SAFETY: the requests are this rank's, and their copies go only after all are complete.
        unsafe {
            for (request, _) in self.sending.iter_mut() {
                checked(ffi::MPI_Wait(request, ffi::RSMPI_STATUS_IGNORE))?;
            }
            self.sending.clear();
            checked(ffi::MPI_Barrier(all))
        }
    }

    fn fail(&mut self, status: i32) {
        self.has_failed = true;
        if !self.aborts_on_drop && !is_finalised() {
            std::eprintln!("hlolift: device {} failed with status {status}, which ends the job", self.device);
            self.abort();
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        if self.has_failed && !is_finalised() {
            self.abort();
        }
        // Where MPI may not be called, its handles are left to it.
        if self.usable().is_ok() && self.sending.is_empty() {
            // SAFETY: nothing uses these again.
            unsafe {
                ManuallyDrop::drop(&mut self.sending);
                ManuallyDrop::drop(&mut self.groups);
                ManuallyDrop::drop(&mut self.all);
            }
        }
    }
}

fn context(communicator: &impl Communicator, threads: u32, aborts_on_drop: bool) -> *mut Context {
    let all = communicator.duplicate();
    let neighbours = all.split_shared(0).size() as usize;
    let share = thread::available_parallelism().map_or(1, |cores| (cores.get() / neighbours).max(1));
    let rank = Rank {
        device: all.rank() as usize,
        device_count: all.size() as usize,
        all: ManuallyDrop::new(all),
        groups: ManuallyDrop::default(),
        sending: ManuallyDrop::default(),
        home: (mpi::environment::threading_support() != Threading::Multiple).then(|| thread::current().id()),
        aborts_on_drop,
        has_failed: false,
    };
    new_context(rank, if threads == 0 { share as u32 } else { threads })
}

#[cfg(feature = "threads")]
impl crate::ThreadPool {
    /// A pool of so many threads for the device whose number is this process's rank; 0 shares out the machine's cores.
    /// All ranks make theirs together. Once a call has failed, dropping the pool ends the whole job.
    pub fn for_mpi(communicator: &impl Communicator, threads: u32) -> Self {
        // SAFETY: the context is new, and has no other owner.
        unsafe { Self::from_context(context(communicator, threads, true)) }
    }
}

/// Makes a context as `ThreadPool::for_mpi` does, but one on which a failed call ends the job at once. It is freed by
/// `hlolift_context_free`.
///
/// # Safety
/// MPI is initialised, and this is an intracommunicator, all of whose ranks make this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hlolift_context_for_mpi(communicator: MPI_Comm, threads: u32) -> *mut Context {
    let mut own = MaybeUninit::uninit();
    // SAFETY: the caller vouches for the communicator, and a duplicate is ours to free.
    unsafe {
        if checked(ffi::MPI_Comm_dup(communicator, own.as_mut_ptr())).is_err() {
            return core::ptr::null_mut();
        }
        context(&SimpleCommunicator::from_raw(own.assume_init()), threads, false)
    }
}
