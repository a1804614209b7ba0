//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{ElementType, Options, Program, Result, Rounding};
use clap::{Args, Parser, Subcommand};

use super::files::{self, Output};

const EXAMPLES: &str = "\
Examples:
  aot-compile model.mlir --weights weights.npz --header model.h -o model.a
  aot-compile run model.mlir --input 2x3xf32=1,2,3,4,5,6
  aot-compile opt model.mlir --passes inline,algebraic-simplifier,dce
  aot-compile explain model.mlir";

/// Compiles HLO or StableHLO to a native function.
#[derive(Parser)]
#[command(name = "aot-compile", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub compile: Compile,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Compiles a program for this machine and calls it
    Run(Run),
    /// Times a program on this machine, on the arguments given or on generated ones
    Bench(Bench),
    /// Prints the program as HLO text, after some passes
    Opt(Opt),
    /// Draws the program, with its fusions and loops as clusters
    Graph(Draw),
    /// Lists the signature, the memory and the kernels
    Explain(Explain),
    /// Writes the runtime for this machine as a static library, to link with .o files
    Runtime {
        /// The library
        #[arg(short, long, value_name = "libhlolift.a")]
        output: PathBuf,
    },
    /// Prints a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Compile {
    /// The object (.o), or a static (.a) or shared (.so) library with the runtime
    #[arg(short, long, value_name = "OUT", required = true)]
    pub output: Option<PathBuf>,
    /// Also write a header for C and C++
    #[arg(long, value_name = "FILE.h")]
    pub header: Option<PathBuf>,
    /// Also write the files that the output depends on, for Make or Ninja
    #[arg(long, value_name = "FILE.d")]
    pub depfile: Option<PathBuf>,
    /// Write the weights to this file, and not into the object
    #[arg(long, value_name = "FILE")]
    pub external_weights: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
    /// More programs for the same object. Each is a function named after its file, and they share weights and an arena
    #[arg(value_name = "MORE")]
    pub others: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Call {
    /// An .npz, .npy or .safetensors file of arguments, keyed arr_N or by name
    #[arg(long, value_name = "FILE")]
    pub inputs: Option<PathBuf>,
    /// The next argument: 2x3xf32=1,2,3,4,5,6 or @FILE.npy
    #[arg(long, value_name = "VALUE")]
    pub input: Vec<String>,
    /// How many threads, for each device if there are several; 0 shares out all cores
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1024))]
    pub threads: u32,
    /// Run as one device of an MPI job, under mpirun
    #[arg(long)]
    pub mpi: bool,
    /// A shared library that defines custom calls that --extern declares
    #[arg(long, value_name = "LIBRARY.so")]
    pub load: Vec<PathBuf>,
    /// The arrays that infeeds and receives get, one after the other
    #[arg(long, value_name = "FILE")]
    pub feed: Vec<PathBuf>,
    /// The seed of a program's unseeded random numbers
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Run {
    /// Write the results to an .npz, .npy or .safetensors file, and do not print them
    #[arg(short, long, value_name = "RESULTS.npz")]
    pub output: Option<PathBuf>,
    /// Compare the results with the arrays of this file, and fail if they differ
    #[arg(long, value_name = "FILE")]
    pub expect: Option<PathBuf>,
    /// A float passes --expect if it is within atol + rtol * |expected|
    #[arg(long, default_value_t = 1e-4, requires = "expect")]
    pub rtol: f64,
    /// See --rtol
    #[arg(long, default_value_t = 1e-6, requires = "expect")]
    pub atol: f64,
    #[command(flatten)]
    pub call: Call,
}

#[derive(Args)]
pub struct Bench {
    /// How long to keep calling
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
    /// Also show each kernel's share of the time, and its speed
    #[arg(long, conflicts_with = "mpi")]
    pub profile: bool,
    #[command(flatten)]
    pub call: Call,
}

#[derive(Args)]
#[command(mut_arg("program", |program| program.required(false).required_unless_present("list")))]
pub struct Opt {
    /// Just these passes, in order, or `none`, or `all` that compiling runs
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', default_value = "all")]
    pub passes: Vec<String>,
    /// Describe the passes
    #[arg(long)]
    pub list: bool,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "OUT.hlo")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Draw {
    /// Run these passes first, or `all` that compiling runs
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', default_value = "none")]
    pub passes: Vec<String>,
    /// An SVG image, or Graphviz's language, which is also what goes to standard output
    #[arg(short, long, value_name = "FILE.{dot,svg}")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Explain {
    /// Write JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub source: Source,
}

/// The program, and every option that shapes its code.
#[derive(Args)]
pub struct Source {
    /// HLO or StableHLO text, StableHLO bytecode, or a serialised jax.export; - is standard input
    #[arg(required = true)]
    program: Option<PathBuf>,
    /// The function's name [default: the program file's, or `model` for standard input]; for several programs, the library's [default: the output's]
    #[arg(long)]
    pub name: Option<String>,
    /// Bind the parameters that this .npz, .safetensors or index.json file names, as constants
    #[arg(long, value_name = "FILE")]
    weights: Vec<PathBuf>,
    /// Fix the symbolic dimensions of a parameter; several shapes put several sizes into one object
    #[arg(long, value_name = "PARAMETER=8x128,...", value_parser = shapes)]
    shape: Vec<(String, Vec<Vec<usize>>)>,
    /// Make the custom calls of this target calls of a C function
    #[arg(long = "extern", value_name = "TARGET", value_delimiter = ',')]
    externs: Vec<String>,
    /// Let a result of its size take over this parameter's buffer
    #[arg(long, value_name = "PARAMETER", value_parser = |text: &str| Ok::<_, String>(key(text)))]
    donate: Vec<String>,
    /// Make the parameters that this file names state, which starts with its arrays and is updated in place
    #[arg(long, value_name = "FILE")]
    state: Vec<PathBuf>,
    /// The name of the next result, for the header; give one for each
    #[arg(long, value_name = "NAME")]
    result_name: Vec<String>,
    /// Whether a program that only has sharding annotations is split over its devices [default: split to run and explain, else ignore]
    #[arg(long, value_parser = ["split", "ignore"])]
    annotations: Option<String>,

    /// The target triple [default: this machine's]
    #[arg(long, value_name = "TRIPLE", help_heading = "Target")]
    target: Option<String>,
    /// native, x86-64-v2, x86-64-v3, x86-64-v4 or a model [default: native to run, else x86-64-v3]
    #[arg(long, help_heading = "Target")]
    cpu: Option<String>,
    /// A vector width below the CPU's widest
    #[arg(long, value_name = "BITS", help_heading = "Target")]
    vector_bits: Option<u32>,

    /// Allow rewrites that change results for speed: all of them, or those listed
    #[arg(long, value_name = "winograd,finite", require_equals = true, help_heading = "Precision")]
    fast_math: Option<Option<crate::FastMath>>,
    /// Drop the roundings between operations on half-precision floats
    #[arg(long, help_heading = "Precision")]
    excess_precision: bool,
    /// Keep weights, and values that only contractions read, as bf16 or f16
    #[arg(long, value_name = "TYPE", value_parser = element, help_heading = "Precision")]
    store_as: Option<ElementType>,
    /// Compute one element type as another
    #[arg(long, value_name = "f64=f32", value_parser = conversion, help_heading = "Precision")]
    convert: Vec<(ElementType, ElementType)>,
    /// Round after these operations, or after all
    #[arg(long, value_name = "e5m10[:OPCODE,...]", help_heading = "Precision")]
    reduce_precision: Vec<Rounding>,

    /// 0 runs only the passes that code generation needs
    #[arg(short = 'O', value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=3), help_heading = "Passes")]
    optimisation: Option<u8>,
    /// Skip an optional pass
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Passes")]
    disable_pass: Vec<String>,
    /// Save the graph after each pass, the plan, the schedules, the Cranelift IR and the assembly
    #[arg(long, value_name = "DIR", help_heading = "Passes")]
    dump: Option<PathBuf>,
    /// Show where the compile time went
    #[arg(long, help_heading = "Passes")]
    pub timings: bool,
}

/// A parameter's key, for which its bare number may stand.
fn key(text: &str) -> String {
    text.parse::<usize>().map_or(text.to_owned(), |number| format!("arr_{number}"))
}

fn shapes(text: &str) -> std::result::Result<(String, Vec<Vec<usize>>), String> {
    let parsed = || {
        let (parameter, shapes) = text.rsplit_once('=')?;
        let shape = |sizes: &str| sizes.trim().split_terminator('x').map(|size| size.parse().ok()).collect();
        Some((key(parameter), shapes.split(',').map(shape).collect::<Option<_>>()?))
    };
    parsed().ok_or("expected a parameter and its sizes, such as x=8x128 or x=1x128,8x128".to_owned())
}

fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds")
}

fn element(text: &str) -> std::result::Result<ElementType, String> {
    hlolift_frontend::element_type_named(text).ok_or(format!("`{text}` is no element type"))
}

fn conversion(text: &str) -> std::result::Result<(ElementType, ElementType), String> {
    let (from, to) = text.split_once('=').ok_or("expected two element types, such as f64=f32")?;
    Ok((element(from)?, element(to)?))
}

impl CommandLine {
    /// Every file that the command may write.
    pub fn outputs(&self) -> Vec<Output> {
        let Compile { output, header, depfile, external_weights, source, .. } = &self.compile;
        let (output, source) = match &self.command {
            None => (output.as_ref(), Some(source)),
            Some(Command::Run(Run { output, call, .. })) => (output.as_ref(), Some(&call.source)),
            Some(Command::Bench(Bench { call, .. })) => (None, Some(&call.source)),
            Some(Command::Opt(Opt { output, source, .. }) | Command::Graph(Draw { output, source, .. })) => {
                (output.as_ref(), Some(source))
            }
            Some(Command::Explain(Explain { source, .. })) => (None, Some(source)),
            Some(Command::Runtime { output }) => (Some(output), None),
            Some(Command::Completions { .. }) => (None, None),
        };
        let named = [
            ("-o", output),
            ("--header", header.as_ref()),
            ("--depfile", depfile.as_ref()),
            ("--external-weights", external_weights.as_ref()),
        ];
        let named = named.into_iter().filter_map(|(option, path)| Some(Output { option, path: path?.clone() }));
        named.chain(source.and_then(|source| source.dump.as_deref()).into_iter().flat_map(files::dumped)).collect()
    }
}

impl Source {
    /// `None` for standard input.
    pub fn program_file(&self) -> Option<&Path> {
        self.program.as_deref().filter(|path| path.as_os_str() != "-")
    }

    pub fn program(&self) -> Result<Program> {
        self.program_file().map_or_else(files::program_from_stdin, files::program)
    }

    /// The options, over defaults that depend on the command.
    pub fn options(&self, mut options: Options) -> Result<Options> {
        for path in &self.weights {
            options.weights.append(files::arrays(path)?);
        }
        for path in &self.state {
            options.state.append(files::arrays(path)?);
        }
        options.result_names = self.result_name.clone();
        // Standard input has no file to be named after, and `stdin` is the C library's.
        options.name = self.name.clone().or(self.program_file().is_none().then(|| "model".to_owned()));
        for (key, shapes) in &self.shape {
            options.shapes.extend(shapes.iter().map(|shape| (key.clone(), shape.clone())));
        }
        options.externs = self.externs.clone();
        options.split_annotated = self.annotations.as_ref().map(|choice| choice == "split").or(options.split_annotated);
        options.donated = self.donate.clone();
        options.target = self.target.clone();
        options.cpu = self.cpu.clone().or(options.cpu);
        options.vector_bits = self.vector_bits;
        options.fast_math = self.fast_math.map_or(options.fast_math, |list| list.unwrap_or(crate::FastMath::ALL));
        options.excess_precision = self.excess_precision;
        options.store_as = self.store_as;
        options.conversions = self.convert.clone();
        options.roundings = self.reduce_precision.clone();
        options.unoptimised = self.optimisation == Some(0);
        options.disabled_passes = self.disable_pass.clone();
        options.dump = self.dump.clone();
        Ok(options)
    }
}
