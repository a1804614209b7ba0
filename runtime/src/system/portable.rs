//! Threads and sleep from Rust's standard library, for systems without POSIX threads.

use core::ffi::c_void;
use std::sync::{Condvar, Mutex};

pub use std::thread::yield_now as yield_core;

pub struct Thread(std::thread::JoinHandle<()>);

impl Thread {
    pub fn spawn(
        body: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
        stack_bytes: usize,
    ) -> Option<Self> {
        let address = argument.expose_provenance();
        let run = move || _ = body(core::ptr::with_exposed_provenance_mut(address));
        std::thread::Builder::new().stack_size(stack_to_request(stack_bytes)).spawn(run).ok().map(Thread)
    }

    pub fn join(self) {
        self.0.join().expect("a worker does not panic");
    }
}

/// These systems allocate thread-local data apart from the stack.
pub fn stack_to_request(usable_bytes: usize) -> usize {
    usable_bytes
}

/// A condition variable with a mutex of its own.
pub struct ConditionVariable {
    lock: Mutex<()>,
    condition: Condvar,
}

impl ConditionVariable {
    pub fn new() -> Self {
        ConditionVariable { lock: Mutex::new(()), condition: Condvar::new() }
    }

    /// Tests `idle` under the mutex and, if it holds, sleeps until the next notification. It may wake spuriously.
    pub fn wait_if(&self, idle: impl FnOnce() -> bool) {
        if let Ok(guard) = self.lock.lock()
            && idle()
        {
            drop(self.condition.wait(guard));
        }
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        // Taking the mutex waits out a thread that has tested `idle` but is not yet asleep, so no wake-up is lost.
        drop(self.lock.lock());
        self.condition.notify_all();
    }
}

pub fn core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The standard library cannot tell.
pub fn current_core() -> Option<usize> {
    None
}

pub fn leave_core(_: usize) {}
