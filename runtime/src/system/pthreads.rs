//! Threads and sleep on bare POSIX threads, which keeps Rust's standard library out of a C program.

#[cfg(target_os = "linux")]
mod cgroup;
mod cores;

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;

pub use cores::*;

/// The process that made something. The child of a `fork` inherits the memory of its parent's threads, but not the
/// threads: they never end there, nor let go of a lock.
#[derive(Clone, Copy, PartialEq)]
struct Process(libc::pid_t);

impl Process {
    fn current() -> Self {
        // SAFETY: it has no precondition.
        Process(unsafe { libc::getpid() })
    }
}

pub struct Thread {
    handle: libc::pthread_t,
    owner: Process,
}

impl Thread {
    /// A thread with so much stack for its own use, that takes none of the process's signals.
    pub fn spawn(
        body: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
        stack_bytes: usize,
    ) -> Option<Self> {
        let (mut attributes, mut handle) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the attributes are initialised before use, and the handle is read only if the thread was made.
        unsafe {
            if libc::pthread_attr_init(attributes.as_mut_ptr()) != 0 {
                return None;
            }
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_to_request(stack_bytes));
            let create = || libc::pthread_create(handle.as_mut_ptr(), attributes.as_ptr(), body, argument);
            let status = with_signals_blocked(create);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            (status == 0).then(|| Thread { handle: handle.assume_init(), owner: Process::current() })
        }
    }

    /// Waits for its end, unless it was left behind by a `fork`.
    pub fn join(self) {
        if self.owner == Process::current() {
            // SAFETY: the handle is of a joinable thread of this process, and is used up here.
            unsafe { libc::pthread_join(self.handle, core::ptr::null_mut()) };
        }
    }
}

/// A thread that `action` starts inherits the mask, so it is never open to a signal. Those of a thread's own faults
/// stay open, as blocking one would end the process without its crash handler.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let outcome = action();
    // SAFETY: the first call has filled the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), core::ptr::null_mut()) };
    outcome
}

/// The size to ask for, so that a thread has so much stack to use. glibc takes the thread-local data of the whole
/// program out of it, and some of its own.
pub fn stack_to_request(usable_bytes: usize) -> usize {
    const LIBC_BYTES: usize = 512 << 10;
    const LARGEST_PAGE: usize = 64 << 10;
    (usable_bytes + thread_local_bytes() + LIBC_BYTES).next_multiple_of(LARGEST_PAGE)
}

/// At least the size of the thread-local data of the program and its libraries.
#[cfg(target_os = "linux")]
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(module: *mut libc::dl_phdr_info, _: usize, total: *mut c_void) -> i32 {
        // SAFETY: the loader describes a module with so many segments, and `total` is the variable below.
        unsafe {
            let segments = (0..usize::from((*module).dlpi_phnum)).map(|index| &*(*module).dlpi_phdr.add(index));
            for segment in segments.filter(|segment| segment.p_type == libc::PT_TLS) {
                // The block, the whole of all blocks, the stack's top and its size are each rounded to the alignment.
                *total.cast::<usize>() += segment.p_memsz as usize + 4 * segment.p_align as usize;
            }
        }
        0
    }
    let mut total = 0usize;
    // SAFETY: the callback gets the kind of pointer that it expects, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut total).cast()) };
    total
}

/// Other systems allocate it apart from the stack.
#[cfg(not(target_os = "linux"))]
fn thread_local_bytes() -> usize {
    0
}

/// A condition variable with a mutex of its own. It must not move once it has been used.
///
/// In the child of a `fork`, where the mutex may be locked for good, it neither waits nor notifies.
pub struct ConditionVariable {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    condition: UnsafeCell<libc::pthread_cond_t>,
    owner: Process,
}

impl ConditionVariable {
    pub fn new() -> Self {
        ConditionVariable {
            lock: libc::PTHREAD_MUTEX_INITIALIZER.into(),
            condition: libc::PTHREAD_COND_INITIALIZER.into(),
            owner: Process::current(),
        }
    }

    /// Tests `idle` under the mutex and, if it holds, sleeps until the next notification. It may wake spuriously.
    pub fn wait_if(&self, idle: impl FnOnce() -> bool) {
        if self.owner != Process::current() {
            return yield_core();
        }
        // SAFETY: both are initialised, and the wait holds the lock.
        unsafe {
            libc::pthread_mutex_lock(self.lock.get());
            if idle() {
                libc::pthread_cond_wait(self.condition.get(), self.lock.get());
            }
            libc::pthread_mutex_unlock(self.lock.get());
        }
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        if self.owner != Process::current() {
            return;
        }
        // Taking the mutex waits out a thread that has tested `idle` but is not yet asleep, so no wake-up is lost.
        // SAFETY: both are initialised.
        unsafe {
            libc::pthread_mutex_lock(self.lock.get());
            libc::pthread_mutex_unlock(self.lock.get());
            libc::pthread_cond_broadcast(self.condition.get());
        }
    }
}

pub fn yield_core() {
    // SAFETY: it has no precondition.
    unsafe { libc::sched_yield() };
}
