//! What `run` and `bench` answer when a program calls out: custom calls from libraries, printing, and feeds.

use std::path::Path;

use crate::{Array, Arrays, Error, ErrorKind, Handlers, Request, RequestKind, Result, status};
use libloading::Library;

use super::arguments::Call;
use super::{files, print};

type CustomCall = unsafe extern "C" fn(*const *const u8, *const *mut u8, *const u8, usize) -> i32;

/// The libraries and the feed that the command line names.
pub struct Host {
    functions: Vec<(String, CustomCall)>,
    /// They hold the functions' code.
    _libraries: Vec<Library>,
    feeds: Vec<Arrays>,
}

fn open(path: &Path) -> Result<Library> {
    files::spare(path)?;
    // The system would look for a bare name in its own folders alone.
    let path = if path.exists() { Path::new(".").join(path) } else { path.to_owned() };
    // SAFETY: running this library's code, its initialisers included, is what the user asks for.
    unsafe { Library::new(&path) }
        .map_err(|cause| Error::new(ErrorKind::System, format!("cannot load {}: {cause}", path.display())))
}

impl Host {
    /// `targets` are the custom calls that the program makes.
    pub fn new(call: &Call, targets: &[String]) -> Result<Self> {
        let libraries = call.load.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?;
        let find = |target: &String| {
            // SAFETY: by declaring the target, the user says that its function has this type.
            let found = libraries.iter().find_map(|library| unsafe { library.get(target.as_bytes()) }.ok());
            let message =
                || format!("no library defines the custom call `{target}`; name one with `--load LIBRARY.so`");
            found.map(|function| (target.clone(), *function)).ok_or_else(|| Error::new(ErrorKind::Invalid, message()))
        };
        let functions = targets.iter().map(find).collect::<Result<_>>()?;
        Ok(Host {
            functions,
            _libraries: libraries,
            feeds: call.feed.iter().map(files::arrays).collect::<Result<_>>()?,
        })
    }

    /// What the program sends is printed if `is_shown`, and else dropped.
    pub fn handlers(&self, is_shown: bool) -> Handlers<'_> {
        let mut handlers = Handlers::new();
        for (target, function) in &self.functions {
            handlers.on_custom_call(target, |request| {
                let arguments: Vec<_> = request.arguments.iter().map(|buffer| buffer.as_ptr()).collect();
                let results: Vec<_> = request.results.iter().map(|buffer| buffer.as_ptr().cast_mut()).collect();
                // SAFETY: these are the arrays that compiled code would pass, and the library is still loaded.
                unsafe { function(arguments.as_ptr(), results.as_ptr(), request.config.as_ptr(), request.config.len()) }
            });
        }
        for kind in [RequestKind::Callback, RequestKind::Outfeed, RequestKind::Send] {
            handlers.on(kind, move |request| match request.results.is_empty() {
                // Only its Python knows what such a callback returns.
                false => status::NO_HANDLER,
                true => i32::from(is_shown && show(&request).inspect_err(|error| eprintln!("error: {error}")).is_err()),
            });
        }
        for arrays in &self.feeds {
            handlers.feed(arrays.clone());
        }
        handlers
    }
}

fn show(request: &Request) -> Result<()> {
    let title = match request.kind {
        RequestKind::Callback => format!("callback {}", request.index),
        RequestKind::Send => format!("send {}", request.index),
        _ => "outfeed".to_owned(),
    };
    let arrays = request.arguments.iter().map(Array::try_from).collect::<Result<Vec<_>>>()?;
    let types: Vec<_> = arrays.iter().map(|array| format!(" {}", array.ty())).collect();
    let values: String = arrays.iter().map(|array| format!("{array}\n")).collect();
    print(&format!("{title}:{}\n{values}", types.join(",")))
}

/// Adds to the error of a missing handler what the command line can do about it.
pub fn with_remedy(error: Error) -> Error {
    let remedy = "`--feed FILE` answers infeeds and receives, and only C or Rust can answer a callback with results";
    match error.kind() {
        kind @ ErrorKind::Status(status::NO_HANDLER) => Error::new(kind, format!("{error}; {remedy}")),
        _ => error,
    }
}
