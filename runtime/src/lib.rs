//! What code compiled by hlolift may call. It knows nothing of the compiler.
//!
//! A compiled function takes a pointer to a [`Context`], through which it reaches threads; with a null pointer it runs on
//! the calling thread and needs nothing of this crate. [`ThreadPool`] makes a context. C programs get one from
//! [`hlolift_context_new`]. A program that talks to the host sends a [`Request`] through its context, which
//! [`Handling`] answers with a closure.

#![no_std]

#[cfg(feature = "threads")]
extern crate alloc;
#[cfg(any(test, all(feature = "threads", not(unix))))]
extern crate std;

#[cfg(feature = "threads")]
mod handlers;
#[cfg(feature = "linalg")]
mod linalg;
#[cfg(feature = "threads")]
mod pool;
mod request;
#[cfg(feature = "threads")]
#[cfg_attr(unix, path = "system/pthreads.rs")]
#[cfg_attr(not(unix), path = "system/portable.rs")]
mod system;

#[cfg(feature = "threads")]
pub use pool::{ThreadPool, hlolift_context_free, hlolift_context_new, hlolift_context_set_handler};
pub use request::*;

/// What a compiled function returns of its own accord, beside 0. Any other status is a handler's or a custom call's.
pub mod status {
    /// The context has no handler for a request.
    pub const NO_HANDLER: i32 = -1001;
    /// The size of a bounded dimension is negative, or past its bound.
    pub const SIZE_OUT_OF_BOUNDS: i32 = -1002;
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
