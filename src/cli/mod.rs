//! `aot-compile`: the command line over the library. The program and the Python package both start it here.

mod arguments;
mod depfile;
mod files;
mod host;
#[cfg(unix)]
mod interrupt;
mod progress;
#[cfg(feature = "mpi")]
mod ranks;
mod run;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Compiled, Error, ErrorKind, Graph, Options, Program, Result, write_file};
use arguments::{Command, CommandLine, Compile, Draw, Explain, Opt, Source};
use clap::{Args, CommandFactory, FromArgMatches, Parser};

const FAULTY_INPUT: u8 = 1;
const WRONG_COMMAND_LINE: u8 = 2;
const OUR_BUG: u8 = 70;

/// Runs the command, whose name is the first word, and returns its exit status. A process can do so once.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let command_line = CommandLine::parse_from(words);
    let Ok(outcome) = std::panic::catch_unwind(|| execute(command_line)) else { return OUR_BUG };
    let Err(error) = outcome else { return 0 };
    eprintln!("error: {error}");
    exit_status(&error)
}

/// Applies the command's options that shape code to `options`.
pub fn with_flags(options: Options, flags: &[String]) -> Result<Options> {
    let command = Source::augment_args(clap::Command::new("hlolift").disable_help_flag(true));
    let words = ["hlolift", "program"].into_iter().chain(flags.iter().map(String::as_str));
    let source = command.try_get_matches_from(words).and_then(|matches| Source::from_arg_matches(&matches));
    let refuse = |fault: clap::Error| {
        let text = fault.to_string();
        Error::usage(text.trim_start_matches("error: ").split("\n\nUsage").next().unwrap_or_default())
    };
    source.map_err(refuse)?.options(options)
}

fn execute(command_line: CommandLine) -> Result<()> {
    let outputs = command_line.outputs();
    #[cfg(unix)]
    if !outputs.is_empty() {
        interrupt::watch()?;
    }
    files::declare(outputs)?;
    match command_line.command {
        None => compile(&command_line.compile),
        Some(Command::Run(arguments)) => run::run(&arguments),
        Some(Command::Bench(arguments)) => run::bench(&arguments),
        Some(Command::Opt(arguments)) => opt(&arguments),
        Some(Command::Graph(arguments)) => draw(&arguments),
        Some(Command::Explain(arguments)) => explain(&arguments),
        Some(Command::Runtime { output }) => write_file(output, crate::runtime_library()?),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "aot-compile", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

fn exit_status(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::Usage => WRONG_COMMAND_LINE,
        ErrorKind::Internal => OUR_BUG,
        _ => FAULTY_INPUT,
    }
}

/// Writes to standard output. A reader that has had enough, as `head` does, is no fault.
fn print(text: &str) -> Result<()> {
    let mut output = std::io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::System, format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

fn import(source: &Source, defaults: Options) -> Result<Graph> {
    import_with(&[source.program()?], &source.options(defaults)?)
}

fn import_with(programs: &[Program], options: &Options) -> Result<Graph> {
    let graph = progress::while_showing("reading", || match programs {
        [only] => only.import(options),
        several => Program::import_all(several, options),
    })?;
    graph.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(graph)
}

fn generate(source: &Source, graph: Graph) -> Result<Compiled> {
    let compiled = progress::while_showing("compiling", || graph.compile())?;
    show_timings(source, compiled.timings());
    Ok(compiled)
}

fn show_timings(source: &Source, timings: &[(&str, Duration)]) {
    let total = ("total", timings.iter().map(|&(_, time)| time).sum());
    for (step, time) in timings.iter().chain([&total]).filter(|_| source.timings) {
        eprintln!("{:10.2} ms  {step}", time.as_secs_f64() * 1e3);
    }
}

fn compile(arguments: &Compile) -> Result<()> {
    // This thread compiles kernels too, so one core needs no other.
    let pool = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
    pool.map_err(|cause| Error::new(ErrorKind::System, format!("cannot start a thread: {cause}")))?;
    let source = &arguments.source;
    let others = arguments.others.iter().map(|path| files::program(path));
    let programs = [source.program()].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
    let mut options = source.options(Options::default())?;
    options.external_weights = arguments.external_weights.is_some();
    if let (Some(output), None, [_, _, ..]) = (&arguments.output, &source.name, &programs[..]) {
        options.name = Some(crate::bindings::library_name(output));
    }
    let others = arguments.others.iter().map(PathBuf::as_path);
    let inputs =
        || source.program_file().into_iter().chain(others).chain(options.weights.files()).chain(options.state.files());
    let depfile = match (&arguments.depfile, &arguments.output) {
        (Some(path), Some(output)) => Some((path, depfile::rule(output, inputs())?)),
        _ => None,
    };
    let graph = import_with(&programs, &options)?;
    // The text may be as large as the weights, and compiling needs the room.
    drop((programs, options));
    let compiled = generate(source, graph)?;
    arguments.output.iter().try_for_each(|path| compiled.write(path))?;
    arguments.external_weights.iter().try_for_each(|path| compiled.write_weights(path))?;
    depfile.iter().try_for_each(|(path, rule)| write_file(path, rule))?;
    arguments.header.iter().try_for_each(|path| write_file(path, compiled.header()))
}

fn explain(arguments: &Explain) -> Result<()> {
    let defaults = Options { split_annotated: Some(true), ..Options::default() };
    let compiled = generate(&arguments.source, import(&arguments.source, defaults)?)?;
    print(&if arguments.json { compiled.explain_json() } else { compiled.explain() })
}

/// The graph after the passes named, or after all.
fn after_passes(source: &Source, passes: &[String]) -> Result<Graph> {
    let mut graph = import(source, Options::default())?;
    match passes {
        [all] if all == "all" => graph.optimise()?,
        names => graph.run_passes(&names.iter().filter(|name| *name != "none").collect::<Vec<_>>())?,
    }
    show_timings(source, graph.timings());
    Ok(graph)
}

fn draw(arguments: &Draw) -> Result<()> {
    let graph = || after_passes(&arguments.source, &arguments.passes);
    let Some(path) = &arguments.output else { return print(&graph()?.to_dot()) };
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "svg" => write_file(path, graph()?.to_svg()),
        Some(extension) if extension == "dot" || extension == "gv" => write_file(path, graph()?.to_dot()),
        _ => Err(Error::new(ErrorKind::Usage, format!("{} must end in .dot or .svg", path.display()))),
    }
}

fn opt(arguments: &Opt) -> Result<()> {
    let text = if arguments.list {
        let line = |pass: crate::PassInfo| {
            format!("{:24}{}{}\n", pass.name, pass.summary, if pass.is_optional { " (optional)" } else { "" })
        };
        crate::passes().into_iter().map(line).collect()
    } else {
        after_passes(&arguments.source, &arguments.passes)?.to_hlo()
    };
    arguments.output.as_ref().map_or_else(|| print(&text), |path| write_file(path, &text))
}
