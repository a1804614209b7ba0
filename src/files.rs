//! Output that appears whole or not at all, and leaves nothing else behind.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result, temporary};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Writes a file through a temporary one beside it, so that a failure leaves any earlier file as it was. The new file
/// has the earlier one's permissions.
pub fn write_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path.as_ref(), |file| file.write_all(contents.as_ref()))
}

pub(crate) fn write_with(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer).and_then(|()| writer.flush())
    };
    let attempt = || match path.metadata() {
        // A device or a pipe must be written to, not replaced.
        Ok(earlier) if !earlier.is_file() => fill(&File::options().write(true).open(path)?),
        Ok(earlier) => temporary::replace(&destination(path)?, 0o600, |file| {
            fill(file)?;
            inherit(file, &earlier)
        }),
        Err(_) => temporary::replace(&destination(path)?, 0o666, fill),
    };
    attempt().map_err(|cause| Error::file("write", path, cause))
}

/// The one spelling of the file that writing to a path makes or replaces. A link stays, and stands for its target,
/// which need not exist yet.
pub fn destination(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let names_folder = path.as_os_str().to_string_lossy().ends_with(std::path::is_separator);
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_folder) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.canonicalize()?.join(name)),
        }
    }
    Err(io::Error::other("its links form a loop"))
}

/// Gives a file the owner, the group and the mode of the one that it replaces, and opens it to no one else.
#[cfg(unix)]
fn inherit(file: &File, earlier: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let own = file.metadata()?;
    let has_group = own.gid() == earlier.gid() || fchown(file, None, Some(earlier.gid())).is_ok();
    let mode = earlier.mode() & if has_group { 0o777 } else { 0o707 };
    // A file system without modes gives all files the same, and may refuse to set one.
    if mode != own.mode() & 0o777 {
        file.set_permissions(PermissionsExt::from_mode(mode))?;
    }
    // Only root may give a file away.
    let _ = fchown(file, Some(earlier.uid()), None);
    Ok(())
}

/// Elsewhere a file takes its rights from its folder.
#[cfg(not(unix))]
fn inherit(_: &File, _: &Metadata) -> io::Result<()> {
    Ok(())
}
