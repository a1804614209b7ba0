//! Keeps the command's outputs off its inputs and off each other, under any spelling and through any link.
//!
//! The outputs are declared first. Each input is then checked as it is read, which is before anything is written.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::files::destination;
use crate::{Arrays, Error, ErrorKind, Program, Result};
use same_file::{Handle, is_same_file};

/// A file that the command will write.
pub struct Output {
    /// The option that asks for it.
    pub option: &'static str,
    pub path: PathBuf,
}

static OUTPUTS: OnceLock<Vec<Output>> = OnceLock::new();

impl Output {
    /// Whether writing it would replace the file at a path. A device or a pipe is never replaced.
    fn replaces(&self, other: &Path) -> bool {
        let is_same_place = || destination(&self.path).ok().zip(destination(other).ok()).is_some_and(|(a, b)| a == b);
        match (self.path.metadata(), other.metadata()) {
            (Ok(own), Ok(others)) if own.is_file() && others.is_file() => {
                is_same_file(&self.path, other).unwrap_or_else(|_| is_same_place())
            }
            (Err(_), Err(_)) => is_same_place(),
            _ => false,
        }
    }

    fn refusal(&self, victim: impl std::fmt::Display) -> Error {
        let Output { option, path } = self;
        Error::new(ErrorKind::Usage, format!("`{option}` writes {}, which would overwrite {victim}", path.display()))
    }
}

/// The files that `--dump` may write: the code, and each graph that an earlier dump has left in the folder.
pub fn dumped(folder: &Path) -> impl Iterator<Item = Output> {
    let is_graph = |name: &String| {
        name.ends_with(".hlo") && name.split_once('-').is_some_and(|(step, _)| step.parse::<usize>().is_ok())
    };
    let names = folder.read_dir().into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let names = names.filter(is_graph).chain(["plan.txt", "schedules.txt", "code.clif", "code.s"].map(String::from));
    names.map(|name| Output { option: "--dump", path: folder.join(name) })
}

/// Call it once, before any input is read.
pub fn declare(outputs: Vec<Output>) -> Result<()> {
    for (position, output) in outputs.iter().enumerate() {
        let clashes = |earlier: &&Output| earlier.option != output.option && output.replaces(&earlier.path);
        if let Some(earlier) = outputs[..position].iter().find(clashes) {
            return Err(output.refusal(format_args!("{}, the output of `{}`", earlier.path.display(), earlier.option)));
        }
    }
    OUTPUTS.get_or_init(|| outputs);
    Ok(())
}

fn outputs() -> impl Iterator<Item = &'static Output> {
    OUTPUTS.get().into_iter().flatten()
}

/// Refuses an input that is also an output.
pub fn spare(input: &Path) -> Result<()> {
    let output = outputs().find(|output| input.exists() && output.replaces(input));
    output.map_or(Ok(()), |output| Err(output.refusal(format_args!("the input {}", input.display()))))
}

pub fn program(path: &Path) -> Result<Program> {
    spare(path)?;
    Program::read(path)
}

pub fn program_from_stdin() -> Result<Program> {
    let is_stdin = |output: &&Output| {
        output.path.is_file() && Handle::from_path(&output.path).is_ok_and(|file| Some(file) == Handle::stdin().ok())
    };
    match outputs().find(is_stdin) {
        Some(output) => Err(output.refusal("the program on standard input")),
        None => Program::from_reader(std::io::stdin().lock(), "stdin"),
    }
}

pub fn arrays(path: impl AsRef<Path>) -> Result<Arrays> {
    // SAFETY: this process writes to none of its inputs. That no other does while it runs is a condition of the
    // command's, in its manual, as it is of a linker's.
    let arrays = unsafe { Arrays::map(path)? };
    arrays.files().try_for_each(spare)?;
    Ok(arrays)
}
