//! What a transport offers, and the way from a request to it.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::Verb;
use crate::{Context, RawRequest, Request, status};

/// A failure is a status.
pub type Outcome = Result<(), i32>;

/// A list of devices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Group<'a>(pub &'a [[u8; 4]]);

impl Group<'_> {
    pub fn members(self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.0.iter().map(|&word| u32::from_le_bytes(word) as usize)
    }

    pub fn position(self, device: usize) -> Option<usize> {
        self.members().position(|member| member == device)
    }
}

/// One device's end of a transport. The device is a member of every group that it is given.
pub trait Transport {
    fn device(&self) -> usize;
    fn device_count(&self) -> usize;

    fn all_gather(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome;
    fn all_to_all(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome;
    fn broadcast(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome;
    fn permute(&mut self, target: Option<usize>, sent: &[u8], source: Option<usize>, received: &mut [u8]) -> Outcome;
    /// Keeps a copy until the target takes it.
    fn send(&mut self, target: usize, channel: u64, sent: &[u8]) -> Outcome;
    fn receive(&mut self, source: usize, channel: u64, received: &mut [u8]) -> Outcome;

    /// Waits until every device has ended its call well.
    fn finish(&mut self) -> Outcome;
    /// Makes sure that no other device waits for this one.
    fn fail(&mut self, status: i32);
}

fn lists(mut words: &[[u8; 4]]) -> impl Iterator<Item = Group<'_>> + Clone {
    core::iter::from_fn(move || {
        let length = u32::from_le_bytes(*words.split_off_first()?);
        words.split_off(..length as usize).map(Group)
    })
}

fn answer(transport: &mut impl Transport, request: Request) -> Outcome {
    use Verb::*;
    let [verb, count, words @ ..] = request.config.as_chunks().0 else { return Err(status::NO_HANDLER) };
    let verbs = [Identify, AllGather, AllToAll, Broadcast, Permute, Send, Receive, Finish];
    let verb = verbs.into_iter().find(|&known| known as u32 == u32::from_le_bytes(*verb)).ok_or(status::NO_HANDLER)?;
    if u32::from_le_bytes(*count) as usize != transport.device_count() {
        return Err(status::WRONG_DEVICE_COUNT);
    }
    let sent = request.arguments.first().map_or(&[][..], |buffer| buffer.bytes());
    let received = request.results.first_mut().map_or(&mut [][..], |buffer| buffer.bytes_mut());
    let own = transport.device();
    let partner = |own_end| {
        let pair = lists(words).find(|pair| pair.members().nth(own_end) == Some(own))?;
        pair.members().nth(1 - own_end)
    };
    match verb {
        Identify => received.copy_from_slice(&(own as u32).to_le_bytes()),
        AllGather | AllToAll | Broadcast => match lists(words).find(|group| group.position(own).is_some()) {
            Some(group) if verb == AllGather => transport.all_gather(group, sent, received)?,
            Some(group) if verb == AllToAll => transport.all_to_all(group, sent, received)?,
            Some(group) => transport.broadcast(group, sent, received)?,
            None => received.fill(0),
        },
        Permute => {
            if partner(1).is_none() {
                received.fill(0);
            }
            transport.permute(partner(0), sent, partner(1), received)?;
        }
        Send => partner(0).map_or(Ok(()), |target| transport.send(target, request.index, sent))?,
        Receive => match partner(1) {
            Some(source) => transport.receive(source, request.index, received)?,
            None => received.fill(0),
        },
        Finish => match sent.first_chunk().map_or(0, |&word| i32::from_le_bytes(word)) {
            0 => transport.finish()?,
            status => {
                transport.fail(status);
                return Err(status);
            }
        },
    }
    Ok(())
}

// Each transport is an object of its own in a C library, so it reaches its context as C does.
unsafe extern "C" {
    fn hlolift_context_new(threads: u32) -> *mut Context;
    fn hlolift_context_set_transport(
        context: *mut Context,
        handler: unsafe extern "C" fn(*mut c_void, *const RawRequest) -> i32,
        free: unsafe extern "C" fn(*mut c_void),
        transport: *mut c_void,
    );
}

struct Guarded<T> {
    is_busy: AtomicBool,
    transport: UnsafeCell<T>,
}

/// A context with so many threads, which owns the transport.
pub fn new_context<T: Transport + Send + 'static>(transport: T, threads: u32) -> *mut Context {
    unsafe extern "C" fn handle<T: Transport>(guarded: *mut c_void, request: *const RawRequest) -> i32 {
        // SAFETY: this is the box below, whose flag gives one caller at a time the transport. Compiled code made the
        // request, and waits for its answer.
        unsafe {
            let guarded = &*guarded.cast::<Guarded<T>>();
            if guarded.is_busy.swap(true, Acquire) {
                return status::DEVICES_OUT_OF_STEP;
            }
            let outcome = answer(&mut *guarded.transport.get(), (*request.cast_mut()).view());
            guarded.is_busy.store(false, Release);
            outcome.err().unwrap_or(0)
        }
    }
    unsafe extern "C" fn free<T>(guarded: *mut c_void) {
        // SAFETY: the context frees the box below once, when no call is using it.
        drop(unsafe { Box::from_raw(guarded.cast::<Guarded<T>>()) });
    }
    let guarded = Box::new(Guarded { is_busy: AtomicBool::new(false), transport: UnsafeCell::new(transport) });
    // SAFETY: the context is new, and both functions are those for this box.
    unsafe {
        let context = hlolift_context_new(threads);
        hlolift_context_set_transport(context, handle::<T>, free::<T>, Box::into_raw(guarded).cast());
        context
    }
}
