//! Devices as threads of one process.
//!
//! In an exchange a device offers its array to each reader, copies straight out of the arrays that it is offered, and
//! waits until its own offers are taken. Once a device fails, or all wait for each other, every wait ends with a status.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicUsize, fence};

use super::Verb;
use super::transport::{Group, Outcome, Transport, new_context};
use crate::system::{self, ConditionVariable};
use crate::waiting::{SPINS, YIELDS, pause};
use crate::{Context, status};

/// What a device shows its readers, on its stack.
struct Offer<'a> {
    verb: Verb,
    group: Group<'a>,
    bytes: &'a [u8],
}

/// Stands in a slot while its reader copies.
const CLAIMED: *mut () = ptr::dangling_mut();
const NO_GROUP: Group = Group(&[]);

struct Message {
    source: usize,
    channel: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Inbox {
    is_locked: AtomicBool,
    messages: UnsafeCell<VecDeque<Message>>,
}

impl Inbox {
    fn with<T>(&self, action: impl FnOnce(&mut VecDeque<Message>) -> T) -> T {
        while self.is_locked.swap(true, Acquire) {
            system::yield_core();
        }
        // SAFETY: this thread holds the lock.
        let result = action(unsafe { &mut *self.messages.get() });
        self.is_locked.store(false, Release);
        result
    }
}

struct Team {
    /// For each writer and reader, an [`Offer`], or null, or [`CLAIMED`].
    slots: Box<[AtomicPtr<()>]>,
    inboxes: Box<[Inbox]>,
    /// What every wait returns after the first failure.
    failure: AtomicI32,
    /// How many looks at the start of a wait are skipped. Spinning only holds up devices that share a core.
    first_look: u32,
    /// Waiting devices sleep on it until any device makes progress or fails.
    condvar: ConditionVariable,
    sleepers: AtomicUsize,
    /// Which devices have found nothing to do since the last progress of any. The mutex of `condvar` guards them.
    is_stuck: Box<[AtomicBool]>,
    /// Which devices have been freed.
    is_gone: Box<[AtomicBool]>,
}

// SAFETY: the inboxes have their locks, the condition variable is thread-safe, and all else is atomic.
unsafe impl Sync for Team {}
// SAFETY: as above.
unsafe impl Send for Team {}

impl Team {
    fn slot(&self, writer: usize, reader: usize) -> &AtomicPtr<()> {
        &self.slots[writer * self.inboxes.len() + reader]
    }

    fn under_lock(&self, action: impl FnOnce()) {
        self.condvar.wait_if(|| {
            action();
            false
        });
    }

    /// Follows every change that another device may wait for.
    fn announce(&self) {
        // With the sleeper's fence, either it sees the change or this thread sees it.
        fence(SeqCst);
        if self.sleepers.load(Relaxed) > 0 {
            self.under_lock(|| self.is_stuck.iter().for_each(|is_stuck| is_stuck.store(false, Relaxed)));
            self.condvar.notify_all();
        }
    }

    /// Returns the first failure.
    fn fail(&self, status: i32) -> i32 {
        let first = self.failure.compare_exchange(0, status, Relaxed, Relaxed).err().unwrap_or(status);
        self.announce();
        first
    }

    fn health(&self) -> Outcome {
        match self.failure.load(Relaxed) {
            0 => Ok(()),
            status => Err(status),
        }
    }

    fn wait_until(&self, device: usize, is_ready: impl Fn() -> bool) -> Outcome {
        let mut looks = self.first_look;
        while !is_ready() {
            self.health()?;
            if looks < SPINS + YIELDS {
                pause(looks);
                looks += 1;
                continue;
            }
            let mut is_deadlock = false;
            self.sleepers.fetch_add(1, Relaxed);
            fence(SeqCst);
            self.condvar.wait_if(|| {
                let is_stuck = !is_ready() && self.health().is_ok();
                self.is_stuck[device].store(is_stuck, Relaxed);
                let is_idle = |other: usize| self.is_stuck[other].load(Relaxed) || self.is_gone[other].load(Acquire);
                is_deadlock = (0..self.is_stuck.len()).all(is_idle) && !is_ready();
                is_stuck && !is_deadlock
            });
            // A wake for no reason may come before the announcement that would clear this.
            self.under_lock(|| self.is_stuck[device].store(false, Relaxed));
            self.sleepers.fetch_sub(1, Relaxed);
            if is_deadlock {
                let is_deserted = self.is_gone.iter().any(|is_gone| is_gone.load(Relaxed));
                return Err(self.fail(if is_deserted {
                    status::OTHER_DEVICE_FAILED
                } else {
                    status::DEVICES_OUT_OF_STEP
                }));
            }
        }
        Ok(())
    }
}

struct Member {
    team: Arc<Team>,
    device: usize,
}

impl Member {
    /// Offers an array to the readers, and hands each writer's to `take`, with its position among the writers.
    fn exchange(
        &self,
        offer: &Offer,
        readers: impl Iterator<Item = usize> + Clone,
        writers: impl Iterator<Item = usize>,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Outcome {
        let (team, address) = (&*self.team, ptr::from_ref(offer).cast_mut().cast());
        team.health()?;
        let slots = readers.filter(|&reader| reader != self.device).map(|reader| team.slot(self.device, reader));
        slots.clone().for_each(|slot| slot.store(address, Release));
        team.announce();
        let outcome = (writers.enumerate())
            .try_for_each(|(position, writer)| self.read(writer, offer, |bytes| take(position, bytes)))
            .and_then(|()| team.wait_until(self.device, || slots.clone().all(|slot| slot.load(Acquire).is_null())));
        // After a failure some offers still stand. None may outlive this call, nor go while it is being read.
        for slot in slots.filter(|_| outcome.is_err()) {
            while slot.compare_exchange(address, ptr::null_mut(), AcqRel, Acquire) == Err(CLAIMED) {
                system::yield_core();
            }
        }
        outcome
    }

    /// Takes a writer's offer, which must be for the same exchange as this device's own.
    fn read(&self, writer: usize, own: &Offer, take: impl FnOnce(&[u8])) -> Outcome {
        if writer == self.device {
            take(own.bytes);
            return Ok(());
        }
        let (team, slot) = (&*self.team, self.team.slot(writer, self.device));
        team.wait_until(self.device, || !slot.load(Relaxed).is_null())?;
        let claim = slot.fetch_update(Acquire, Relaxed, |offer| (!offer.is_null()).then_some(CLAIMED));
        let Ok(offer) = claim else { return Err(team.fail(status::OTHER_DEVICE_FAILED)) };
        // SAFETY: its writer stays in `exchange`, where the offer and its array live, while the slot is claimed.
        let offer = unsafe { &*offer.cast::<Offer>() };
        let outcome = if (offer.verb, offer.group, offer.bytes.len()) == (own.verb, own.group, own.bytes.len()) {
            take(offer.bytes);
            Ok(())
        } else {
            Err(team.fail(status::DEVICES_OUT_OF_STEP))
        };
        slot.store(ptr::null_mut(), Release);
        team.announce();
        outcome
    }
}

impl Transport for Member {
    fn device(&self) -> usize {
        self.device
    }

    fn device_count(&self) -> usize {
        self.team.inboxes.len()
    }

    fn all_gather(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome {
        let take = |position, bytes: &[u8]| received[position * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        self.exchange(&Offer { verb: Verb::AllGather, group, bytes: sent }, group.members(), group.members(), take)
    }

    fn all_to_all(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome {
        let (part, own) = (sent.len() / group.members().len(), group.position(self.device).unwrap_or(0));
        let take =
            |position, bytes: &[u8]| received[position * part..][..part].copy_from_slice(&bytes[own * part..][..part]);
        self.exchange(&Offer { verb: Verb::AllToAll, group, bytes: sent }, group.members(), group.members(), take)
    }

    fn broadcast(&mut self, group: Group, sent: &[u8], received: &mut [u8]) -> Outcome {
        let (offer, is_root) =
            (Offer { verb: Verb::Broadcast, group, bytes: sent }, group.position(self.device) == Some(0));
        let (readers, root) = (group.members().filter(|_| is_root), group.members().take(1));
        self.exchange(&offer, readers, root, |_, bytes| received.copy_from_slice(bytes))
    }

    fn permute(&mut self, target: Option<usize>, sent: &[u8], source: Option<usize>, received: &mut [u8]) -> Outcome {
        let offer = Offer { verb: Verb::Permute, group: NO_GROUP, bytes: sent };
        self.exchange(&offer, target.into_iter(), source.into_iter(), |_, bytes| received.copy_from_slice(bytes))
    }

    fn send(&mut self, target: usize, channel: u64, sent: &[u8]) -> Outcome {
        self.team.health()?;
        let message = Message { source: self.device, channel, bytes: sent.to_vec() };
        self.team.inboxes[target].with(|messages| messages.push_back(message));
        self.team.announce();
        Ok(())
    }

    fn receive(&mut self, source: usize, channel: u64, received: &mut [u8]) -> Outcome {
        let inbox = &self.team.inboxes[self.device];
        let is_awaited = |message: &Message| (message.source, message.channel) == (source, channel);
        self.team.wait_until(self.device, || inbox.with(|messages| messages.iter().any(is_awaited)))?;
        let message = inbox.with(|messages| messages.remove(messages.iter().position(is_awaited)?));
        match message.filter(|message| message.bytes.len() == received.len()) {
            Some(message) => received.copy_from_slice(&message.bytes),
            None => return Err(self.team.fail(status::DEVICES_OUT_OF_STEP)),
        }
        Ok(())
    }

    fn finish(&mut self) -> Outcome {
        let all = 0..self.device_count();
        self.exchange(&Offer { verb: Verb::Finish, group: NO_GROUP, bytes: &[] }, all.clone(), all, |_, _| ())
    }

    fn fail(&mut self, _: i32) {
        self.team.fail(status::OTHER_DEVICE_FAILED);
    }
}

/// This is no failure yet, as the others may still be ending the last call.
impl Drop for Member {
    fn drop(&mut self) {
        self.team.is_gone[self.device].store(true, Release);
        self.team.announce();
    }
}

fn contexts(devices: usize, threads: u32) -> impl Iterator<Item = *mut Context> {
    let (cores, flags) = (system::core_count(), || (0..devices).map(|_| AtomicBool::new(false)).collect());
    let team = Arc::new(Team {
        slots: (0..devices * devices).map(|_| AtomicPtr::default()).collect(),
        inboxes: (0..devices).map(|_| Inbox::default()).collect(),
        failure: AtomicI32::new(0),
        first_look: if devices > cores { SPINS } else { 0 },
        condvar: ConditionVariable::new(),
        sleepers: AtomicUsize::new(0),
        is_stuck: flags(),
        is_gone: flags(),
    });
    let threads = if threads == 0 { (cores / devices.max(1)).max(1) as u32 } else { threads };
    (0..devices).map(move |device| new_context(Member { team: team.clone(), device }, threads))
}

#[cfg(feature = "threads")]
impl crate::ThreadPool {
    /// A pool of so many threads for each device of a sharded program, in order; 0 shares out the cores. Call the
    /// function once with each, on threads of your own. After a call has failed, so does every later one.
    pub fn for_devices(devices: usize, threads: u32) -> Vec<Self> {
        // SAFETY: each context is new, and has no other owner.
        contexts(devices, threads).map(|context| unsafe { Self::from_context(context) }).collect()
    }
}

/// Makes the contexts of `ThreadPool::for_devices`. Each is freed by `hlolift_context_free`.
///
/// # Safety
/// `list` has room for a pointer for each device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hlolift_contexts_for_devices(devices: u32, threads: u32, list: *mut *mut Context) {
    for (device, context) in contexts(devices as usize, threads).enumerate() {
        // SAFETY: the caller vouches for the room.
        unsafe { list.add(device).write(context) };
    }
}
