//! Has a signal that ends the command take its temporary files along.

use crate::temporary::without_temporary_files;
use crate::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// Whether whoever started the command has it ignore a signal, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only fills in the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn watch() -> Result<()> {
    let failed = |cause| Error::new(ErrorKind::System, format!("cannot watch for signals: {cause}"));
    let watched = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(watched).map_err(failed)?;
    let watcher = move || {
        // Once SIGXFSZ is caught, a write past the limit on a file's size fails as any other does.
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            without_temporary_files(|| drop(emulate_default_handler(signal)));
        }
    };
    std::thread::Builder::new().spawn(watcher).map(drop).map_err(failed)
}
