//! Threads and sleep on bare POSIX threads, which keeps Rust's standard library out of a C program.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;

pub struct Thread(libc::pthread_t);

impl Thread {
    pub fn spawn(
        body: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
        stack_bytes: usize,
    ) -> Option<Self> {
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the attributes are initialised before use, and the handle is read only if the thread was made.
        unsafe {
            if libc::pthread_attr_init(attributes.as_mut_ptr()) != 0 {
                return None;
            }
            // The C library takes thread-local storage out of the stack, so leave room for the host program's.
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), 2 * stack_bytes);
            let status = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), body, argument);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            (status == 0).then(|| Thread(thread.assume_init()))
        }
    }

    pub fn join(self) {
        // SAFETY: the handle is of a joinable thread, and is used up here.
        unsafe { libc::pthread_join(self.0, core::ptr::null_mut()) };
    }
}

/// Where threads sleep. It must not move once it has been used.
pub struct Bell {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    condition: UnsafeCell<libc::pthread_cond_t>,
}

impl Bell {
    pub fn new() -> Self {
        Bell { lock: libc::PTHREAD_MUTEX_INITIALIZER.into(), condition: libc::PTHREAD_COND_INITIALIZER.into() }
    }

    /// Sleeps if `idle` holds, until a ring that comes after that test, or for no reason.
    pub fn wait_if(&self, idle: impl FnOnce() -> bool) {
        // SAFETY: both are initialised, and the wait holds the lock.
        unsafe {
            libc::pthread_mutex_lock(self.lock.get());
            if idle() {
                libc::pthread_cond_wait(self.condition.get(), self.lock.get());
            }
            libc::pthread_mutex_unlock(self.lock.get());
        }
    }

    pub fn ring(&self) {
        // SAFETY: both are initialised. Passing through the lock lets a thread that has made its test fall asleep.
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

/// How many cores this process may run on.
pub fn core_count() -> usize {
    #[cfg(target_os = "linux")]
    // SAFETY: a set of zeros is a valid set, and its size is passed with it.
    unsafe {
        let mut cores: libc::cpu_set_t = core::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0 {
            return libc::CPU_COUNT(&cores) as usize;
        }
    }
    // SAFETY: it has no precondition.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// The core that this thread is on, where the system tells.
pub fn current_core() -> Option<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes nothing, and only asks.
    return unsafe { libc::sched_getcpu() }.try_into().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// Moves this thread off a core, if it is there and may run elsewhere. It stays free to come back.
pub fn leave_core(core: usize) {
    if current_core() != Some(core) {
        return;
    }
    #[cfg(target_os = "linux")]
    // SAFETY: a set of all zeros is valid, each call gets the set's true size, and the core is checked to lie within it.
    unsafe {
        let (mut allowed, bytes) = (core::mem::zeroed::<libc::cpu_set_t>(), size_of::<libc::cpu_set_t>());
        if core < 8 * bytes && libc::sched_getaffinity(0, bytes, &mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            if libc::sched_setaffinity(0, bytes, &others) == 0 {
                libc::sched_setaffinity(0, bytes, &allowed);
            }
        }
    }
}
