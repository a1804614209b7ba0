//! Output that appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{Error, Result};

/// Writes a file through a temporary one beside it, so that a failure leaves any earlier file as it was.
pub fn write_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path.as_ref(), |file| file.write_all(contents.as_ref()))
}

pub(crate) fn write_with(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer).and_then(|()| writer.flush())
    };
    let attempt = || {
        // A device or a pipe must be written to, not replaced. A link must stay, so its target is replaced.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return fill(&File::options().write(true).open(path)?);
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let temporary = builder
            .tempfile_in(path.parent().unwrap_or(Path::new("")))
            .map_err(|error| io::Error::from(error.kind()))?;
        fill(temporary.as_file())?;
        temporary.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|cause| Error::file("write", path, cause))
}
