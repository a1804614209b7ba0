//! Temporary files that do not outlive the process.
//!
//! On Linux a file has no name while it is written, so that even a killed process leaves nothing. Whatever needs a name
//! is listed for as long as it has one, and the command removes all that is listed when a signal ends it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::Builder;

fn listed_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a path on the list.
pub(crate) struct Listing(PathBuf);

impl Drop for Listing {
    fn drop(&mut self) {
        listed_paths().retain(|path| *path != self.0);
    }
}

/// Makes a temporary file or folder and lists it, in one step. Bound in this order, it is gone before its listing.
pub(crate) fn listed<T: AsRef<Path>>(make: impl FnOnce() -> io::Result<T>) -> io::Result<(Listing, T)> {
    let mut paths = listed_paths();
    // The error would name the temporary path, which means nothing to a user.
    let made = make().map_err(|error| io::Error::from(error.kind()))?;
    paths.push(made.as_ref().to_owned());
    Ok((Listing(made.as_ref().to_owned()), made))
}

/// Removes every temporary file and folder, and lets no other be made while `end` ends the process.
#[cfg(feature = "cli")]
pub fn without_temporary_files(end: impl FnOnce()) {
    let paths = listed_paths();
    for path in paths.iter() {
        let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
    }
    end();
}

/// Fills a new file of this Unix mode, less the umask, and then renames it to an absolute path.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn replace(path: &Path, mode: u32, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let (folder, mut builder) = (path.parent().unwrap_or(path), Builder::new());
    #[cfg(target_os = "linux")]
    if let Some((file, handle)) = unnamed(folder, mode) {
        use rustix::fs::{AtFlags, CWD, linkat};

        fill(&file)?;
        // A link cannot replace a file, so it takes a name of its own first.
        let link = |name: &Path| Ok(linkat(CWD, &handle, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let (_listing, named) = listed(|| builder.make_in(folder, link))?;
        return named.persist(path).map_err(|failure| failure.error);
    }
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let (_listing, named) = listed(|| builder.tempfile_in(folder))?;
    fill(named.as_file())?;
    named.persist(path).map(drop).map_err(|failure| failure.error)
}

/// A file without a name, and the path through which it can be given one. Some file systems have none, such as NFS.
#[cfg(target_os = "linux")]
fn unnamed(folder: &Path, mode: u32) -> Option<(File, PathBuf)> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{OFlags, open};

    let file = File::from(open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, mode.into()).ok()?);
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    handle.exists().then_some((file, handle))
}
