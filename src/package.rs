//! Static and shared libraries: a compiled object, with what it needs of the runtime.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream};
use hlolift_codegen::target::Target;

use crate::{Error, ErrorKind, Result};

/// What a file's name says that it holds.
pub(crate) enum OutputKind {
    Object,
    StaticLibrary,
    SharedLibrary,
}

impl OutputKind {
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        // A version may follow the extension, as in `libmodel.so.1.2`.
        let unversioned = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
        let has_whole_extension = !name[unversioned.len()..].starts_with(|c: char| c.is_ascii_digit());
        match unversioned.rsplit_once('.').filter(|_| has_whole_extension).map(|(_, extension)| extension) {
            Some("a") => Ok(Self::StaticLibrary),
            Some("so" | "dylib") => Ok(Self::SharedLibrary),
            Some("dll" | "lib") => Err(Error::usage(format!(
                "cannot write {}: a library is .a, .so or .dylib; for Windows, write an .obj file with \
                `--target x86_64-pc-windows-msvc`, and link that",
                path.display()
            ))),
            _ => Ok(Self::Object),
        }
    }
}

/// Tells the archive's writer its position, which a pipe cannot.
struct Counted<W>(W, u64);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1 += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W> Seek for Counted<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if to == SeekFrom::Current(0) { Ok(self.1) } else { Err(io::ErrorKind::NotSeekable.into()) }
    }
}

/// A static library of objects with these file names, in the format that the target's linker reads.
pub(crate) fn archive(objects: &[(&str, &[u8])], target: &Target) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write_archive(objects, target, &mut bytes)
        .map_err(|cause| Error::new(ErrorKind::Internal, format!("cannot make an archive: {cause}")))?;
    Ok(bytes)
}

fn write_archive(objects: &[(&str, &[u8])], target: &Target, out: impl Write) -> io::Result<()> {
    let kind = match target.triple().binary_format.to_string().as_str() {
        "macho" => ArchiveKind::Darwin,
        "coff" => ArchiveKind::Coff,
        _ => ArchiveKind::Gnu,
    };
    let members: Vec<_> = objects
        .iter()
        .map(|&(name, bytes)| NewArchiveMember::new(bytes, &DEFAULT_OBJECT_READER, name.to_owned()))
        .collect();
    write_archive_to_stream(&mut Counted(out, 0), &members, kind, false, None)
}

#[cfg(feature = "cli")]
pub use with_runtime::runtime_library;

#[cfg(feature = "cli")]
mod with_runtime {
    use std::ffi::OsString;
    use std::fs::File;
    use std::io::Read;
    use std::process::Command;

    use super::*;
    use crate::files::write_with;
    use crate::{Compiled, temporary};

    const MODEL: &str = "model.o";
    const THREADS: (&str, &[u8]) = ("hlolift_threads.o", include_bytes!(concat!(env!("OUT_DIR"), "/threads.o")));
    const DEVICES: (&str, &[u8]) = ("hlolift_devices.o", include_bytes!(concat!(env!("OUT_DIR"), "/devices.o")));
    const LINALG: (&str, &[u8]) = ("hlolift_linalg.o", include_bytes!(concat!(env!("OUT_DIR"), "/linalg.o")));
    /// A linker takes it from an archive only for a program that asks for an MPI context.
    #[cfg(feature = "mpi")]
    const MPI: Option<(&str, &[u8])> = Some(("hlolift_mpi.o", include_bytes!(concat!(env!("OUT_DIR"), "/mpi.o"))));
    #[cfg(not(feature = "mpi"))]
    const MPI: Option<(&str, &[u8])> = None;

    /// The whole runtime as a static library for this machine, to link with object files. Needs the `cli` feature.
    pub fn runtime_library() -> Result<Vec<u8>> {
        let host =
            Target::new(None, None, None).map_err(|error| Error::new(ErrorKind::Unsupported, error.to_string()))?;
        archive(&[THREADS, DEVICES, LINALG].into_iter().chain(MPI).collect::<Vec<_>>(), &host)
    }

    fn failed(what: &str, cause: &dyn std::fmt::Display) -> Error {
        Error::new(ErrorKind::System, format!("{what}: {cause}"))
    }

    /// A library's install name is what programs load it by, and would else be its path in the temporary folder. The
    /// process that loads it defines any custom calls.
    pub(super) fn apple_options(path: &Path, has_custom_calls: bool) -> Vec<OsString> {
        let name = Path::new("@rpath").join(path.file_name().unwrap_or_default());
        let undefined = ["-undefined", "dynamic_lookup"].map(OsString::from).into_iter().filter(|_| has_custom_calls);
        let words = ["-install_name".into(), name.into()].into_iter().chain(undefined);
        words.flat_map(|word| ["-Xlinker".into(), word]).collect()
    }

    fn no_space(cause: io::Error) -> Error {
        failed("cannot use the temporary folder", &cause)
    }

    impl Compiled {
        fn mpi_part(&self) -> Option<(&'static str, &'static [u8])> {
            MPI.filter(|_| self.signature().devices > 1)
        }

        /// The parts of the runtime that go with the object.
        fn runtime_parts(&self) -> Result<Vec<(&'static str, &'static [u8])>> {
            let target = &self.program.target;
            if !target.is_host() {
                let triple = target.triple();
                return Err(Error::usage(format!(
                    "a library holds this machine's runtime; for {triple}, write a .o file, and see `cargo runtime` in the manual"
                )));
            }
            Ok([THREADS]
                .into_iter()
                .chain(self.needs_linalg().then_some(LINALG))
                .chain((self.signature().devices > 1).then_some(DEVICES))
                .chain(self.mpi_part())
                .collect())
        }

        /// The bytes of a static library that holds the runtime too. Needs the `cli` feature.
        pub fn static_library(&self) -> Result<Vec<u8>> {
            let (parts, object) = (self.runtime_parts()?, self.object()?);
            archive(&[&[(MODEL, &object[..])], &parts[..]].concat(), &self.program.target)
        }

        pub(crate) fn write_static_library(&self, path: &Path) -> Result<()> {
            let (parts, object) = (self.runtime_parts()?, self.object()?);
            let members = [&[(MODEL, &object[..])], &parts[..]].concat();
            write_with(path, |file| write_archive(&members, &self.program.target, file))
        }

        /// The bytes of a shared library that holds the runtime too, linked by `$CC` or `cc`, or with MPI by `$MPICC` or `mpicc`.
        /// Needs the `cli` feature.
        pub fn shared_library(&self) -> Result<Vec<u8>> {
            let mut bytes = Vec::new();
            self.link(format!("lib{}.dylib", self.name()).as_ref(), |library| {
                library.read_to_end(&mut bytes).map_err(no_space)
            })?;
            Ok(bytes)
        }

        /// Links a shared library for this path in a temporary folder, and has `keep` read it.
        pub(crate) fn link<T>(&self, path: &Path, keep: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
            let (parts, object) = (self.runtime_parts()?, self.object_with(None)?);
            let (_listing, folder) = temporary::listed(tempfile::tempdir).map_err(no_space)?;
            let (variable, default) = if self.mpi_part().is_some() { ("MPICC", "mpicc") } else { ("CC", "cc") };
            let compiler = std::env::var(variable).unwrap_or_default();
            let mut words = compiler.split_whitespace();
            let linker = words.next().unwrap_or(default);
            let mut command = Command::new(linker);
            let library = folder.path().join("model.so");
            command.args(words).args(["-shared", "-pthread", "-o"]).arg(&library);
            if cfg!(target_vendor = "apple") {
                command.args(apple_options(path, !self.custom_calls().is_empty()));
            }
            let model = folder.path().join(MODEL);
            File::create(&model).and_then(|mut file| object.write(&mut file)).map_err(no_space)?;
            command.arg(model);
            for (name, bytes) in parts {
                std::fs::write(folder.path().join(name), bytes).map_err(no_space)?;
                command.arg(folder.path().join(name));
            }
            let output = command.output().map_err(|cause| {
                failed(
                    &format!(
                        "cannot run `{linker}` to link a shared library (set {variable}, or write a .a or .o file)"
                    ),
                    &cause,
                )
            })?;
            if !output.status.success() {
                return Err(failed(&format!("`{linker}` failed"), &String::from_utf8_lossy(&output.stderr).trim()));
            }
            keep(&mut File::open(library).map_err(no_space)?)
        }
    }
}

#[cfg(all(test, feature = "cli", unix))]
mod tests {
    #[test]
    fn a_dylib_is_named_after_its_file() {
        let options = super::with_runtime::apple_options("out/lib,a.dylib".as_ref(), false);
        assert_eq!(options, ["-Xlinker", "-install_name", "-Xlinker", "@rpath/lib,a.dylib"]);
    }
}
