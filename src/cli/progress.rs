//! Shows on a terminal that a long compile is alive. A short one, or one whose errors go to a file, shows nothing.

use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

pub fn while_showing<R>(step: &'static str, work: impl FnOnce() -> R) -> R {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    std::thread::scope(|scope| {
        // Dropping the sender, also in a panic, ends the display.
        let (_working, ended) = channel::<()>();
        scope.spawn(move || {
            let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("a valid template");
            let (spinner, mut wait) = (ProgressBar::new_spinner().with_style(style).with_message(step), PATIENCE);
            while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                spinner.tick();
                wait = TICK;
            }
            spinner.finish_and_clear();
        });
        work()
    })
}
