//! hlolift as a PJRT plugin: a shared library that JAX, or any other client of the PJRT C API, runs its programs on.
//!
//! Its platform is `cpu`, and its devices are threads of this process: as many as the client's option `cpu_device_count`
//! says. A call has finished when it returns.

#![warn(missing_docs)]

mod abi;
mod buffer;
mod callbacks;
mod client;
mod error;
mod executable;
mod execute;
mod layout;
mod protos;
mod shape;
mod storage;
mod table;

pub use callbacks::Callbacks;

/// The plugin's `PJRT_Api`.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const std::ffi::c_void {
    std::ptr::from_ref(&*table::API).cast()
}
