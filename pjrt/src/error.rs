//! Errors, and events. Every call is done when it returns, so an event is always ready and never an error.

use std::ffi::c_void;

use hlolift::ErrorKind;

use crate::abi::{Out, Query, Slice};

pub type Result<T> = std::result::Result<T, Box<Error>>;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
}

#[repr(C)]
pub struct Error {
    methods: &'static Methods,
    code: Code,
    message: String,
}

/// `PJRT_Error_FunctionTable`.
#[repr(C)]
struct Methods {
    size: usize,
    instance_size: usize,
    extensions: usize,
    destroy: extern "C" fn(Option<Box<Error>>),
    message: extern "C" fn(&Error, &mut Out<*const u8>, &mut Out<usize>),
    code: extern "C" fn(&Error) -> Code,
    for_each_payload: extern "C" fn(&Error, *const c_void, *mut c_void),
}

static METHODS: Methods = {
    extern "C" fn destroy(_: Option<Box<Error>>) {}
    extern "C" fn message(error: &Error, start: &mut Out<*const u8>, length: &mut Out<usize>) {
        drop((start.set(error.message.as_ptr()), length.set(error.message.len())));
    }
    extern "C" fn code(error: &Error) -> Code {
        error.code
    }
    extern "C" fn for_each_payload(_: &Error, _: *const c_void, _: *mut c_void) {}
    let (size, instance_size) = (size_of::<Methods>(), size_of::<&Methods>());
    Methods { size, instance_size, extensions: 0, destroy, message, code, for_each_payload }
};

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { methods: &METHODS, code, message: message.into() })
    }
}

pub fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::new(Code::InvalidArgument, message))
}

pub fn unimplemented<T>(what: &str) -> Result<T> {
    Err(Error::new(Code::Unimplemented, format!("hlolift does not support {what}")))
}

impl From<hlolift::Error> for Box<Error> {
    fn from(error: hlolift::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::Usage => Code::InvalidArgument,
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::System => Code::ResourceExhausted,
            _ => Code::Internal,
        };
        Error::new(code, error.to_string())
    }
}

pub fn message<'a>(query: &mut Query<'a, Error, Slice<'a, u8>>) -> Result<()> {
    query.answer.set(query.of.message.as_str().into())
}

pub fn code(query: &mut Query<Error, Code>) -> Result<()> {
    query.answer.set(query.of.code)
}

/// Its size is not 0, so that its address may be told from none.
pub struct Event(#[expect(dead_code)] u8);

pub static READY: Event = Event(0);

pub fn is_ready(query: &mut Query<Event, bool>) -> Result<()> {
    query.answer.set(true)
}

#[repr(C)]
pub struct OnReady<'a> {
    event: &'a Event,
    callback: extern "C" fn(Option<Box<Error>>, *mut c_void),
    user: *mut c_void,
}

pub fn on_ready(OnReady { callback, user, .. }: &mut OnReady) -> Result<()> {
    callback(None, *user);
    Ok(())
}
