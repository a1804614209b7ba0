//! Threads and sleep on `kernel32`, which keeps Rust's standard library out of a C program.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ptr;

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE};
use windows_sys::Win32::System::Threading::*;

type Body = extern "C" fn(*mut c_void) -> *mut c_void;

pub struct Thread(HANDLE);

impl Thread {
    pub fn spawn(body: Body, argument: *mut c_void, stack_bytes: usize) -> Option<Self> {
        unsafe extern "system" fn start(job: *mut c_void) -> u32 {
            // SAFETY: `spawn` has given up this box.
            let (body, argument) = *unsafe { Box::from_raw(job.cast::<(Body, *mut c_void)>()) };
            body(argument);
            0
        }
        let (job, flags) = (Box::into_raw(Box::new((body, argument))), STACK_SIZE_PARAM_IS_A_RESERVATION);
        // SAFETY: the job is the new thread's own, and is taken back only if there is none.
        unsafe {
            let handle = CreateThread(ptr::null(), stack_bytes, Some(start), job.cast(), flags, ptr::null_mut());
            if handle.is_null() {
                drop(Box::from_raw(job));
                return None;
            }
            Some(Thread(handle))
        }
    }

    pub fn join(self) {
        // SAFETY: the handle is open, and is used up here.
        unsafe {
            WaitForSingleObject(self.0, INFINITE);
            CloseHandle(self.0);
        }
    }
}

/// Windows allocates thread-local data apart from the stack.
pub fn stack_to_request(usable_bytes: usize) -> usize {
    usable_bytes
}

pub fn yield_core() {
    // SAFETY: it has no precondition.
    unsafe { SwitchToThread() };
}

/// A condition variable with a lock of its own.
pub struct ConditionVariable {
    lock: UnsafeCell<SRWLOCK>,
    condition: UnsafeCell<CONDITION_VARIABLE>,
}

// SAFETY: both are made to be shared between threads.
unsafe impl Sync for ConditionVariable {}
// SAFETY: neither belongs to a thread while it is not borrowed.
unsafe impl Send for ConditionVariable {}

impl ConditionVariable {
    pub fn new() -> Self {
        ConditionVariable { lock: SRWLOCK_INIT.into(), condition: CONDITION_VARIABLE_INIT.into() }
    }

    /// Tests `idle` under the lock and, if it holds, sleeps until the next notification. It may wake spuriously.
    pub fn wait_if(&self, idle: impl FnOnce() -> bool) {
        // SAFETY: both are initialised and stay in place while borrowed, and this thread holds the lock when it sleeps.
        unsafe {
            AcquireSRWLockExclusive(self.lock.get());
            if idle() {
                SleepConditionVariableSRW(self.condition.get(), self.lock.get(), INFINITE, 0);
            }
            ReleaseSRWLockExclusive(self.lock.get());
        }
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        // Taking the lock waits out a thread that has tested `idle` but is not yet asleep, so no wake-up is lost.
        self.wait_if(|| false);
        // SAFETY: it is initialised.
        unsafe { WakeAllConditionVariable(self.condition.get()) };
    }
}

/// Those of the process's affinity mask.
pub fn core_count() -> usize {
    let (mut allowed, mut all) = (0, 0);
    // SAFETY: it only fills the two words.
    unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut allowed, &mut all) };
    allowed.count_ones().max(1) as usize
}

/// Windows spreads new threads by itself.
pub fn current_core() -> Option<usize> {
    None
}

pub fn leave_core(_: usize) {}
