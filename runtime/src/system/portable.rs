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

/// Where threads sleep.
pub struct Bell {
    lock: Mutex<()>,
    condition: Condvar,
}

impl Bell {
    pub fn new() -> Self {
        Bell { lock: Mutex::new(()), condition: Condvar::new() }
    }

    /// Sleeps if `idle` holds, until a ring that comes after that test, or for no reason.
    pub fn wait_if(&self, idle: impl FnOnce() -> bool) {
        if let Ok(guard) = self.lock.lock()
            && idle()
        {
            drop(self.condition.wait(guard));
        }
    }

    pub fn ring(&self) {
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
