//! The handlers that a C program sets on its context.

use alloc::vec::Vec;
use core::ffi::c_void;

use crate::{Kind, RawRequest};

/// C's `hlolift_handler`.
pub type Handler = unsafe extern "C" fn(user: *mut c_void, request: *const RawRequest) -> i32;
pub type Free = unsafe extern "C" fn(user: *mut c_void);

/// The index of a handler for all requests of its kind that have none of their own.
const ANY_INDEX: u64 = u64::MAX;

struct Entry {
    kind: u32,
    index: u64,
    handler: Handler,
    user: *mut c_void,
}

#[derive(Default)]
pub(crate) struct Handlers {
    entries: Vec<Entry>,
    transport: Option<(Free, *mut c_void)>,
}

impl Drop for Handlers {
    fn drop(&mut self) {
        // SAFETY: whoever set the transport gave this function for it, and no handler is called again.
        self.transport.into_iter().for_each(|(free, transport)| unsafe { free(transport) });
    }
}

impl Handlers {
    pub fn set(&mut self, kind: u32, index: u64, handler: Option<Handler>, user: *mut c_void) {
        self.entries.retain(|entry| (entry.kind, entry.index) != (kind, index));
        self.entries.extend(handler.map(|handler| Entry { kind, index, handler, user }));
    }

    pub fn set_transport(&mut self, handler: Handler, free: Free, transport: *mut c_void) {
        self.set(Kind::Devices as u32, ANY_INDEX, Some(handler), transport);
        self.transport = Some((free, transport));
    }

    /// Has the request's handler set its status, if it has one.
    ///
    /// # Safety
    /// Compiled code made the request, and waits for its answer.
    pub unsafe fn answer(&self, request: *mut RawRequest) {
        // SAFETY: the request is whole, and whoever set a handler vouches for it.
        unsafe {
            let find =
                |index| self.entries.iter().find(|entry| (entry.kind, entry.index) == ((*request).kind as u32, index));
            if let Some(entry) = find((*request).index).or_else(|| find(ANY_INDEX)) {
                (*request).status = (entry.handler)(entry.user, request);
            }
        }
    }
}
