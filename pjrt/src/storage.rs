//! The memory of a buffer.

use std::alloc::{Layout, alloc, dealloc};
use std::ffi::c_void;
use std::ptr::NonNull;

use crate::error::{Code, Error, Result};

/// A cache line. No vector then straddles two.
const ALIGNMENT: usize = 64;

pub type Release = extern "C" fn(*mut u8, *mut c_void);

pub struct Storage {
    start: NonNull<u8>,
    length: usize,
    owner: Owner,
}

enum Owner {
    Plugin(Layout),
    /// With what to call once it is no longer needed.
    Caller(Option<Release>, *mut c_void),
}

// SAFETY: it owns its bytes as a vector does, and the API lets any thread release a caller's.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    /// Memory for whoever is about to write all of it. None of it may be read before.
    pub fn uninitialised(length: usize) -> Result<Self> {
        let refuse = || Error::new(Code::ResourceExhausted, format!("there is no memory for {length} bytes"));
        let layout = Layout::from_size_align(length.max(1), ALIGNMENT).map_err(|_| refuse())?;
        // SAFETY: the size is not 0.
        let start = NonNull::new(unsafe { alloc(layout) }).ok_or_else(refuse)?;
        Ok(Self { start, length, owner: Owner::Plugin(layout) })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut copy = Self::uninitialised(bytes.len())?;
        copy.bytes_mut().copy_from_slice(bytes);
        Ok(copy)
    }

    /// # Safety
    /// So many bytes are there until they are released, and nothing writes to them while they are read.
    pub unsafe fn borrowed(start: NonNull<u8>, length: usize, release: Option<Release>, user: *mut c_void) -> Self {
        Self { start, length, owner: Owner::Caller(release, user) }
    }

    pub fn is_own(&self) -> bool {
        matches!(self.owner, Owner::Plugin(_))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they are there for as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.is_own(), "a caller's memory is only read");
        // SAFETY: they are there for as long as `self`, and nothing else has them.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match self.owner {
            // SAFETY: it was allocated with this layout.
            Owner::Plugin(layout) => unsafe { dealloc(self.start.as_ptr(), layout) },
            Owner::Caller(release, user) => release.into_iter().for_each(|release| release(self.start.as_ptr(), user)),
        }
    }
}
