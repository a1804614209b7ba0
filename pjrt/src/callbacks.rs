//! A program's callbacks. The C API cannot pass them, so a host that links this crate leaves them here for a compile.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlolift::Request;

/// Answers each of a program's callbacks, or says why it failed.
pub(crate) type Answer = Arc<dyn Fn(Request) -> Result<(), String> + Send + Sync>;

fn offered() -> MutexGuard<'static, BTreeMap<i64, Answer>> {
    static OFFERED: Mutex<BTreeMap<i64, Answer>> = Mutex::new(BTreeMap::new());
    OFFERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, a compile whose option [`Callbacks::OPTION`] is its [`number`](Self::number) gets these callbacks.
pub struct Callbacks(i64);

impl Callbacks {
    /// A key of `env_option_overrides`.
    pub const OPTION: &str = "hlolift_callbacks";

    /// `answer` serves every callback of one program, on any thread. Its error fails the execution.
    pub fn offer(answer: impl Fn(Request) -> Result<(), String> + Send + Sync + 'static) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        offered().insert(number, Arc::new(answer));
        Self(number)
    }

    /// The option's value.
    pub fn number(&self) -> i64 {
        self.0
    }

    pub(crate) fn numbered(number: i64) -> Option<Answer> {
        offered().get(&number).cloned()
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        let answer = offered().remove(&self.0);
        drop(answer);
    }
}
