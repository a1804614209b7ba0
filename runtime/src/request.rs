//! What compiled code asks of the world outside it, and the way from there to a handler.
//!
//! A request travels through [`Context::parallel`], as a region of no tasks whose `pointers` is the request's address
//! plus [`REQUEST_TAG`]. A context that knows nothing of requests runs those no tasks, which leaves the request's status
//! at [`status::NO_HANDLER`](crate::status::NO_HANDLER). So any context is safe to pass to any compiled function.

use core::cell::RefCell;
use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::slice;

use crate::{Context, Kernel, status};

/// Makes an address odd, which that of a kernel's pointers never is.
#[doc(hidden)]
pub const REQUEST_TAG: usize = 1;

/// Whom a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Kind {
    /// A Python callback, such as `jax.debug.print`, with the index that its export gave it.
    Callback = 1,
    /// Asks for the next arrays of the input queue.
    Infeed = 2,
    /// Hands arrays to the output queue.
    Outfeed = 3,
    /// Hands arrays to the host, on the channel that the index names.
    Send = 4,
    /// Asks the host for arrays, on the channel that the index names.
    Receive = 5,
    /// A custom call. Only the JIT makes a request of it: an object calls the C function.
    Function = 6,
    /// An exchange with other devices.
    Devices = 7,
}

/// C's `hlolift_buffer`.
#[doc(hidden)]
#[repr(C)]
pub struct RawBuffer {
    pub data: *mut u8,
    pub bytes: usize,
    pub element: *const c_char,
    pub rank: usize,
    pub shape: *const usize,
}

/// It starts as C's `hlolift_request` does. No pointer in it is null, but for `context`.
#[doc(hidden)]
#[repr(C)]
pub struct RawRequest {
    pub kind: Kind,
    pub index: u64,
    pub arguments: *const RawBuffer,
    pub argument_count: usize,
    pub results: *mut RawBuffer,
    pub result_count: usize,
    pub config: *const u8,
    pub config_bytes: usize,
    pub target: *const c_char,
    pub context: *const Context,
    pub status: i32,
}

/// One array of a request: dense, row-major, and aligned for its elements.
#[repr(transparent)]
pub struct Buffer<'a>(RawBuffer, PhantomData<&'a mut [u8]>);

/// A number of which every bit pattern is valid.
pub trait Number: Copy + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        const NAME: &str;
    }
}

macro_rules! numbers {
    ($($number:ty = $name:literal),*) => {$(
        impl Number for $number {}
        impl sealed::Sealed for $number { const NAME: &str = $name; }
    )*};
}
numbers!(f32 = "f32", f64 = "f64", i8 = "s8", i16 = "s16", i32 = "s32", i64 = "s64");
numbers!(u8 = "u8", u16 = "u16", u32 = "u32", u64 = "u64");

impl<'a> Buffer<'a> {
    /// The name of its elements' type in HLO, such as `f32`, `s64` or `pred`.
    pub fn element(&self) -> &'a str {
        // SAFETY: compiled code points this at one of its constants.
        unsafe { CStr::from_ptr(self.0.element) }.to_str().unwrap_or_default()
    }

    /// Its size along each dimension.
    pub fn shape(&self) -> &'a [usize] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts(self.0.shape, self.0.rank) }
    }

    /// Where it starts, for foreign code. For an aliased argument, that is where its result does.
    pub fn as_ptr(&self) -> *const u8 {
        self.0.data
    }

    /// Its elements, unless they have another type.
    pub fn as_slice<T: Number>(&self) -> Option<&[T]> {
        // SAFETY: any bytes are numbers.
        (self.element() == T::NAME).then(|| unsafe { self.bytes().align_to() }.1)
    }

    /// Its elements, unless they have another type.
    pub fn as_mut_slice<T: Number>(&mut self) -> Option<&mut [T]> {
        // SAFETY: any bytes are numbers, and the other way round.
        (self.element() == T::NAME).then(|| unsafe { self.bytes_mut().align_to_mut() }.1)
    }

    /// Its memory, whatever the type.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the array is the request's for as long as that lasts.
        unsafe { slice::from_raw_parts(self.0.data, self.0.bytes) }
    }

    /// Its memory, whatever the type.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: only a result can be borrowed mutably, and no other buffer of the request shares its memory.
        unsafe { slice::from_raw_parts_mut(self.0.data, self.0.bytes) }
    }
}

/// What a program asks of a handler.
#[non_exhaustive]
pub struct Request<'a> {
    /// Whom it is for.
    pub kind: Kind,
    /// A callback's index, or a channel's number. Otherwise 0.
    pub index: u64,
    /// A custom call's target. Otherwise empty.
    pub target: &'a str,
    /// The configuration that the program's text gives.
    pub config: &'a [u8],
    /// What the program hands over. An argument that a result aliases is empty here: it arrives in that result.
    pub arguments: &'a [Buffer<'a>],
    /// What the handler fills.
    pub results: &'a mut [Buffer<'a>],
}

impl RawRequest {
    /// The request that a call of [`Context::parallel`] carries, if it is no region.
    pub fn carried_by(pointers: *const *mut u8) -> Option<*mut Self> {
        (pointers.addr() & REQUEST_TAG != 0).then(|| pointers.wrapping_byte_sub(REQUEST_TAG).cast_mut().cast())
    }

    /// # Safety
    /// Compiled code made it, and waits for its answer.
    pub(crate) unsafe fn view(&mut self) -> Request<'_> {
        // SAFETY: so every pointer leads to as much as its count says.
        unsafe {
            Request {
                kind: self.kind,
                index: self.index,
                target: CStr::from_ptr(self.target).to_str().unwrap_or_default(),
                config: slice::from_raw_parts(self.config, self.config_bytes),
                arguments: slice::from_raw_parts(self.arguments.cast(), self.argument_count),
                results: slice::from_raw_parts_mut(self.results.cast(), self.result_count),
            }
        }
    }
}

/// Stands for the C function of any custom call, and sends the call to the context as a request.
///
/// # Safety
/// Only compiled code may call it, which puts the request's address in the word before `args`.
#[doc(hidden)]
pub unsafe extern "C" fn custom_call_as_request(
    args: *const *mut u8,
    _: *const *mut u8,
    _: *const u8,
    _: usize,
) -> i32 {
    unsafe extern "C" fn nothing(_: *const *mut u8, _: usize, _: usize) {}
    // SAFETY: the request is whole, and its context is null or that of the running call.
    unsafe {
        let request = args.sub(1).read().cast::<RawRequest>();
        let context = (*request).context;
        if !context.is_null() {
            ((*context).parallel)(context, nothing, request.byte_add(REQUEST_TAG).cast(), 0);
        }
        (*request).status
    }
}

/// A context that answers requests with a closure. Regions, and requests that the closure answers with
/// [`status::NO_HANDLER`], go on to the context inside it. It allocates nothing, and serves one call at a time.
#[repr(C)]
pub struct Handling<'h> {
    context: Context,
    inner: *const Context,
    handler: RefCell<&'h mut dyn FnMut(Request) -> i32>,
}

impl<'h> Handling<'h> {
    /// `inner` may be null. A panic that leaves the handler aborts the process.
    pub fn new(inner: *const Context, handler: &'h mut dyn FnMut(Request) -> i32) -> Self {
        Handling { context: Context { parallel: Self::parallel }, inner, handler: RefCell::new(handler) }
    }

    /// The last argument of a compiled function, valid while this is borrowed and the inner context is valid.
    pub fn context(&self) -> *mut Context {
        core::ptr::from_ref(self).cast_mut().cast()
    }

    unsafe extern "C" fn parallel(context: *const Context, kernel: Kernel, pointers: *const *mut u8, tasks: usize) {
        // SAFETY: only a `Handling` holds this function, in its first field. The caller vouches for the rest.
        unsafe {
            let this = &*context.cast::<Self>();
            if let Some(request) = RawRequest::carried_by(pointers) {
                (*request).status = this.handler.borrow_mut()((*request).view());
                if (*request).status != status::NO_HANDLER {
                    return;
                }
            }
            if this.inner.is_null() {
                kernel(pointers, 0, tasks)
            } else {
                ((*this.inner).parallel)(this.inner, kernel, pointers, tasks)
            }
        }
    }
}
