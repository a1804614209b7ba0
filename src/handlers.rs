//! The closures that answer a program's custom calls, callbacks, feeds and transfers in this process.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hlolift_codegen::CallOut;
use hlolift_runtime::{Context, Handling, status};

use crate::arrays::Feed;
use crate::error::printable;
use crate::{Arrays, Error, ErrorKind, Request, RequestKind, Result};

/// Which requests a handler takes.
#[derive(PartialEq)]
enum Key {
    Target(String),
    Index(RequestKind, u64),
    Kind(RequestKind),
}

type Handler<'h> = Box<dyn FnMut(Request) -> i32 + 'h>;

/// Closures for the calls that a program makes to the world outside it.
///
/// A closure runs on the thread that called the function. It reads the request's arguments, fills its results and
/// returns 0. Any other status stops the program and becomes an error, as does a panic.
///
/// ```
/// use hlolift::{Array, Handlers, Options, Program};
///
/// let mut options = Options::native();
/// options.externs.push("twice".to_owned());
/// let program = Program::from_text(
///     r#"ENTRY main { x = f32[2] parameter(0)  ROOT y = f32[2] custom-call(x), custom_call_target="twice" }"#,
/// );
/// let function = program.compile(&options)?.load()?;
///
/// let mut handlers = Handlers::new();
/// handlers.on_custom_call("twice", |request| {
///     let (Some(x), Some(y)) = (request.arguments[0].as_slice::<f32>(), request.results[0].as_mut_slice()) else {
///         return 1;
///     };
///     y.iter_mut().zip(x).for_each(|(y, x)| *y = 2.0 * x);
///     0
/// });
/// let results = function.instance(1)?.run_with(&mut handlers, &[Array::new(&[2], &[1.0f32, 2.0])?])?;
/// assert_eq!(results[0].to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), hlolift::Error>(())
/// ```
#[derive(Default)]
pub struct Handlers<'h> {
    closures: Vec<(Key, Handler<'h>)>,
    feed: Option<Feed>,
}

impl<'h> Handlers<'h> {
    /// A set with none.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers the custom calls of a target that [`Options::externs`](crate::Options::externs) declares.
    pub fn on_custom_call(&mut self, target: &str, handler: impl FnMut(Request) -> i32 + 'h) -> &mut Self {
        self.set(Key::Target(target.to_owned()), Box::new(handler))
    }

    /// Answers the callback with this index, or the transfers of one direction on this channel.
    pub fn on_index(&mut self, kind: RequestKind, index: u64, handler: impl FnMut(Request) -> i32 + 'h) -> &mut Self {
        self.set(Key::Index(kind, index), Box::new(handler))
    }

    /// Answers all requests of a kind that have no handler of their own.
    pub fn on(&mut self, kind: RequestKind, handler: impl FnMut(Request) -> i32 + 'h) -> &mut Self {
        self.set(Key::Kind(kind), Box::new(handler))
    }

    /// Answers each infeed and each receive that has no handler with the next of these arrays, in the order of their
    /// keys `arr_N`. Arrays with one more dimension than is asked for answer one request with each of their rows.
    pub fn feed(&mut self, arrays: Arrays) -> &mut Self {
        self.feed.get_or_insert_default().append(arrays);
        self
    }

    /// Starts the feed again, for the next of several timed calls.
    pub(crate) fn rewind_feed(&mut self) {
        self.feed.iter_mut().for_each(Feed::rewind);
    }

    fn set(&mut self, key: Key, handler: Handler<'h>) -> &mut Self {
        self.closures.retain(|(other, _)| *other != key);
        self.closures.push((key, handler));
        self
    }

    fn answer(&mut self, request: Request) -> Result<i32> {
        let closeness = |key: &Key| match key {
            Key::Target(target) => (request.kind == RequestKind::Function && target == request.target).then_some(1),
            Key::Index(kind, index) => ((*kind, *index) == (request.kind, request.index)).then_some(1),
            Key::Kind(kind) => (*kind == request.kind).then_some(0),
        };
        let found = self.closures.iter_mut().filter_map(|(key, handler)| Some((closeness(key)?, handler)));
        let (kind, index, target) = (request.kind, request.index, request.target);
        match (found.max_by_key(|&(closeness, _)| closeness), &mut self.feed) {
            (Some((_, handler)), _) => catch_unwind(AssertUnwindSafe(|| handler(request))).map_err(|payload| {
                let (subject, words) = (described(kind, index, target), panic_message(&*payload));
                Error::new(ErrorKind::Panic, format!("the handler of {subject} panicked: {words}"))
            }),
            (None, Some(feed)) if matches!(kind, RequestKind::Infeed | RequestKind::Receive) => {
                feed.fill(request.results, &described(kind, index, target)).map(|()| 0)
            }
            (None, _) => Ok(status::NO_HANDLER),
        }
    }

    /// Has `call` run compiled code in a context that answers its requests, around `inner`, and explains its status.
    pub(crate) fn serve(&mut self, inner: *const Context, call: impl FnOnce(*const Context) -> i32) -> Result<()> {
        let mut failure = None;
        let mut handler = |request: Request| {
            let (kind, index, target) = (request.kind, request.index, request.target);
            let status = match self.answer(request) {
                // The inner context may hold a transport.
                Ok(status) if status == 0 || kind == RequestKind::Devices => return status,
                Ok(status) => status,
                Err(error) => {
                    failure = Some(error);
                    return 1;
                }
            };
            let subject = described(kind, index, target);
            let message = match status {
                status::NO_HANDLER => format!("{subject} has no handler"),
                _ => format!("{subject} failed with status {status}"),
            };
            failure = Some(Error::new(ErrorKind::Status(status), message));
            status
        };
        let status = call(Handling::new(inner, &mut handler).context());
        outcome(status).map_err(|error| failure.unwrap_or(error))
    }
}

/// Adds to the error of a call out where the exporter's source makes it.
pub(crate) fn located(error: Error, call: Option<&CallOut>) -> Error {
    match call.and_then(CallOut::place) {
        Some(place) => Error::new(error.kind(), format!("{error} (it is called {})", printable(&place))),
        None => error,
    }
}

pub(crate) const OTHER_PLATFORM: &str = "the platform index selects a branch that hlolift cannot run, such as one \
    for a GPU or a TPU; the first parameter must be the position of \"cpu\" among the platforms of the export";

/// What a compiled function's status means, where no handler has more to say.
pub(crate) fn outcome(status: i32) -> Result<()> {
    let message = match status {
        0 => return Ok(()),
        status::SIZE_OUT_OF_BOUNDS => "the size of a bounded dimension is negative or past its bound".to_owned(),
        status::OTHER_PLATFORM => OTHER_PLATFORM.to_owned(),
        status::OTHER_DEVICE_FAILED => "another device has failed".to_owned(),
        status::DEVICES_OUT_OF_STEP => {
            "the devices are out of step: their exchanges do not match, or all wait for each other".to_owned()
        }
        status::TRANSPORT_FAILED => "MPI cannot make an exchange".to_owned(),
        _ => format!("the function failed with status {status}"),
    };
    Err(Error::new(ErrorKind::Status(status), message))
}

fn described(kind: RequestKind, index: u64, target: &str) -> String {
    match kind {
        RequestKind::Function => format!("the custom call `{}`", printable(target)),
        RequestKind::Callback => format!("callback {index}"),
        RequestKind::Infeed => "the infeed".to_owned(),
        RequestKind::Outfeed => "the outfeed".to_owned(),
        RequestKind::Send => format!("the send on channel {index}"),
        RequestKind::Receive => format!("the receive on channel {index}"),
        _ => "an exchange between devices".to_owned(),
    }
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("it gave no message")
}
