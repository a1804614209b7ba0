//! Threads and arenas that many functions share.

use std::ptr;
use std::sync::{Mutex, PoisonError};

use hlolift_runtime::ThreadPool;

use crate::jit::Scratch;
use crate::{Function, Handlers, Input, Output, Result};

/// Calls any function from any thread, where an [`Instance`](crate::Instance) serves one of each.
///
/// While one call is using the threads, another runs on its own thread alone. It keeps an arena for each call that has
/// been under way at once, as large as the largest that was needed.
pub struct Executor {
    pool: Option<ThreadPool>,
    spare: Mutex<Vec<Scratch>>,
}

impl Executor {
    /// With this many threads, a caller's included. 0 means one for each core.
    pub fn new(threads: u32) -> Self {
        Executor { pool: (threads != 1).then(|| ThreadPool::new(threads as usize)), spare: Mutex::default() }
    }

    /// As [`Instance::call_with`](crate::Instance::call_with). A handler may make a call of its own.
    pub fn call(
        &self,
        function: &Function,
        handlers: &mut Handlers,
        arguments: &[Input],
        results: &mut [Output],
    ) -> Result<()> {
        function.require_one_device()?;
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = spare().pop();
        let (mut scratch, context) = (function.scratch(taken)?, self.pool.as_ref().map(ThreadPool::context));
        let outcome =
            function.enter(&mut scratch, handlers, None, arguments, results, context.unwrap_or(ptr::null_mut()));
        spare().push(scratch);
        outcome
    }
}
