//! What code compiled by hlolift may call. It knows nothing of the compiler.
//!
//! A compiled function takes a pointer to a [`Context`], through which it reaches threads; with a null pointer it runs on
//! the calling thread and needs nothing of this crate. [`ThreadPool`] makes a context. C programs get one from
//! [`hlolift_context_new`]. A program that talks to the host sends a [`Request`] through its context, which
//! [`Handling`] answers with a closure.

#![no_std]

#[cfg(any(feature = "threads", feature = "devices", feature = "mpi"))]
extern crate alloc;
#[cfg(any(test, feature = "mpi"))]
extern crate std;

mod devices;
#[cfg(feature = "threads")]
mod float_mode;
#[cfg(feature = "threads")]
mod handlers;
#[cfg(feature = "linalg")]
mod linalg;
#[cfg(feature = "threads")]
mod pool;
mod request;
#[cfg(all(feature = "standalone", panic = "abort", not(any(test, feature = "mpi"))))]
mod standalone;
#[cfg(any(feature = "threads", feature = "devices"))]
#[cfg_attr(unix, path = "system/pthreads.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
#[cfg_attr(not(feature = "threads"), allow(dead_code))]
mod system;
#[cfg(any(feature = "threads", feature = "devices"))]
mod waiting;

#[doc(hidden)]
pub use devices::Verb;
#[cfg(feature = "threads")]
#[doc(hidden)]
pub use float_mode::FloatMode;
#[cfg(feature = "threads")]
pub use pool::{ThreadPool, hlolift_context_free, hlolift_context_new, hlolift_context_set_handler};
pub use request::*;
#[cfg(feature = "threads")]
#[doc(hidden)]
pub use system::stack_to_request;

/// What a compiled function returns of its own accord, beside 0. Any other status is a handler's or a custom call's.
pub mod status {
    /// The context has no handler for a request.
    pub const NO_HANDLER: i32 = -1001;
    /// The size of a bounded dimension is negative, or past its bound.
    pub const SIZE_OUT_OF_BOUNDS: i32 = -1002;
    /// The platform index selects a branch that holds what hlolift cannot run, such as a call for a GPU.
    pub const OTHER_PLATFORM: i32 = -1003;
    /// The model's weights are in a file, which it has not been given.
    pub const NO_WEIGHTS: i32 = -1004;
    /// These bytes are not the whole file of this model's weights, or are not aligned.
    pub const WRONG_WEIGHTS: i32 = -1005;
    /// A pointer in a header's struct is null. Nothing has run.
    pub const MISSING_ARRAY: i32 = -1006;
    /// The context is for another number of devices than the program. Nothing has run.
    pub const WRONG_DEVICE_COUNT: i32 = -1010;
    /// Another device has failed, or is gone.
    pub const OTHER_DEVICE_FAILED: i32 = -1011;
    /// The devices have reached exchanges that do not match, or all wait for each other.
    pub const DEVICES_OUT_OF_STEP: i32 = -1012;
    /// MPI has reported an error, cannot be called on this thread, or cannot count an array's bytes.
    pub const TRANSPORT_FAILED: i32 = -1013;

    /// The statuses that never come from a handler or a custom call, nor from the lack of one.
    pub const OWN: core::ops::RangeInclusive<i32> = -1099..=-1002;
}

/// The address of a function of this crate that compiled code calls by name.
#[cfg(feature = "linalg")]
pub fn symbol(name: &str) -> Option<*const u8> {
    linalg::symbol(name)
}

/// A compiled kernel. It runs the tasks `first_task..end_task`, which are independent of all others.
pub type Kernel = unsafe extern "C" fn(pointers: *const *mut u8, first_task: usize, end_task: usize);

/// The start of a context: all that compiled code reads of it.
#[repr(C)]
pub struct Context {
    /// Runs each of the kernel's tasks once, and returns when all have ended.
    pub parallel:
        unsafe extern "C" fn(context: *const Context, kernel: Kernel, pointers: *const *mut u8, task_count: usize),
}
