//! What all functions of the C API have in common. The layouts are those of XLA's `pjrt_c_api.h`, version 0.115.
//!
//! Each function takes one struct: its size, a list of extensions, and then its own fields. A type here names only as
//! many of those as are needed. Pointers that the API promises to be valid are references, so most functions are safe.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Code, Error, Result};

pub type Entry = unsafe extern "C" fn(*mut c_void) -> Option<Box<Error>>;

/// A struct of the API.
#[repr(C)]
pub struct Struct<T> {
    size: usize,
    extensions: *const c_void,
    pub fields: T,
}

impl<T> Struct<T> {
    pub fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: std::ptr::null(), fields }
    }

    pub fn extended(extensions: *const c_void, fields: T) -> Self {
        Self { extensions, ..Self::new(fields) }
    }
}

/// A field that the plugin fills.
#[repr(transparent)]
pub struct Out<T>(MaybeUninit<T>);

impl<T> Out<T> {
    pub fn set(&mut self, value: T) -> Result<()> {
        self.0.write(value);
        Ok(())
    }
}

/// The fields of most functions: a handle, and what is asked of it.
#[repr(C)]
pub struct Query<'a, H, T> {
    pub of: &'a H,
    pub answer: Out<T>,
}

/// A pointer, which may be null, and a length.
#[repr(C)]
pub struct Slice<'a, T> {
    start: *const T,
    length: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> Slice<'a, T> {
    pub fn get(&self) -> &'a [T] {
        // SAFETY: a slice comes from Rust's, or from a caller that vouches for it.
        unsafe { slice(self.start, self.length) }
    }
}

impl<'a, T> From<&'a [T]> for Slice<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), length: items.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a str> for Slice<'a, u8> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

/// # Safety
/// Unless the length is 0, the pointer leads to so many items, which last and do not change.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// Byte strings, which the API gives as their number, their starts and their lengths.
pub struct Strings {
    _owned: Vec<Vec<u8>>,
    starts: Vec<*const u8>,
    lengths: Vec<usize>,
}

#[repr(C)]
pub struct StringList(usize, *const *const u8, *const usize);

// SAFETY: the pointers lead into the strings that it owns, which never change.
unsafe impl Send for Strings {}
// SAFETY: as above.
unsafe impl Sync for Strings {}

impl Strings {
    pub fn new(owned: Vec<Vec<u8>>) -> Self {
        let (starts, lengths) = owned.iter().map(|string| (string.as_ptr(), string.len())).unzip();
        Self { _owned: owned, starts, lengths }
    }

    pub fn list(&self) -> StringList {
        StringList(self.starts.len(), self.starts.as_ptr(), self.lengths.as_ptr())
    }
}

/// Bytes that the caller frees, by giving their owner to the function.
#[repr(C)]
#[expect(clippy::box_collection, reason = "the caller holds one thin pointer")]
pub struct Serialized(*const u8, usize, Box<Vec<u8>>, extern "C" fn(Box<Vec<u8>>));

impl From<Vec<u8>> for Serialized {
    fn from(bytes: Vec<u8>) -> Self {
        #[expect(clippy::box_collection, reason = "the caller holds one thin pointer")]
        extern "C" fn free(_: Box<Vec<u8>>) {}
        Self(bytes.as_ptr(), bytes.len(), Box::new(bytes), free)
    }
}

pub fn destroy<T>(handle: &mut Option<Box<T>>) -> Result<()> {
    drop(handle.take());
    Ok(())
}

pub fn do_nothing(_: &mut ()) -> Result<()> {
    Ok(())
}

/// Calls a function on its struct. A panic becomes an error.
///
/// # Safety
/// The struct must be the one that the C API has for this function, and be filled in as it demands.
pub unsafe fn enter<T>(arguments: *mut c_void, function: fn(&mut T) -> Result<()>) -> Option<Box<Error>> {
    let arguments = arguments.cast::<Struct<T>>();
    // SAFETY: every struct starts with its size, which leaves out the padding at its end.
    if unsafe { (*arguments).size }.next_multiple_of(align_of::<Struct<T>>()) < size_of::<Struct<T>>() {
        return Some(Error::new(Code::InvalidArgument, "the caller's PJRT C API is too old for hlolift"));
    }
    // SAFETY: the fields are there, and the caller vouches for them.
    let fields = unsafe { &mut (*arguments).fields };
    let bug = |_| Err(Error::new(Code::Internal, "this is a bug in hlolift's plugin; please report it"));
    catch_unwind(AssertUnwindSafe(|| function(fields))).unwrap_or_else(bug).err()
}

/// A function as the C API calls it.
macro_rules! entry {
    ($function:expr) => {{
        unsafe extern "C" fn entry(arguments: *mut std::ffi::c_void) -> Option<Box<$crate::error::Error>> {
            // SAFETY: the table has each function in the place of the one whose struct it takes.
            unsafe { $crate::abi::enter(arguments, $function) }
        }
        entry as $crate::abi::Entry
    }};
}
pub(crate) use entry;
