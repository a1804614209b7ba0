//! Everything that shapes the compiled code.

use std::path::PathBuf;
use std::str::FromStr;

use hlolift_codegen::target::Target;
use hlolift_passes::fast_math::FastMath;
use hlolift_passes::pipeline;
use hlolift_passes::precision::{self, Precision};

use crate::{Arrays, ElementType, Error, Result};

/// How to compile. Start from [`Options::default`] for an object, or from [`Options::native`] for the JIT.
///
/// A parameter's key is `arr_N` for parameter N of the text, or its name or a tail of that, as in [`Arrays`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The compiled function's C name, which by default is made from the program file's. For several programs, what
    /// the names of the things that they share start with, which by default is `model`.
    pub name: Option<String>,
    /// A target triple. The default is this machine's.
    pub target: Option<String>,
    /// `native`, `x86-64-v2`, `x86-64-v3` (the default on x86-64), `x86-64-v4`, or a CPU that Cranelift knows.
    pub cpu: Option<String>,
    /// A vector width below the CPU's widest.
    pub vector_bits: Option<u32>,
    /// Run only the passes that code generation needs.
    pub unoptimised: bool,
    /// Optional passes to skip.
    pub disabled_passes: Vec<String>,
    /// Values for parameters, which become constants and leave the argument list.
    pub weights: Arrays,
    /// Whether the keys `arr_N` of the weights count the constants that JAX has hoisted into parameters. If not, such a key
    /// is refused for one of those.
    pub counts_hoisted: bool,
    /// Leave the weights out of the object, for [`Compiled::write_weights`](crate::Compiled::write_weights).
    pub external_weights: bool,
    /// Shapes for parameters with symbolic dimensions, by key. A key that stands several times compiles the program for
    /// several sizes: the first takes each key's first shape, and so on. A key that stands once serves all sizes.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Arguments whose shapes decide the symbolic dimensions that `shapes` leaves open.
    pub shapes_like: Arrays,
    /// Custom calls that are functions of the caller's: C functions in an object, and closures in the JIT.
    pub externs: Vec<String>,
    /// Keys of parameters whose buffers a result of their size may take over.
    pub donated: Vec<String>,
    /// Initial values for parameters, which are donated and become [state](crate::Parameter::is_state).
    pub state: Arrays,
    /// A name or a path for each result, in place of the exporter's.
    pub result_names: Vec<String>,
    /// Whether a program that only has sharding annotations is split over its devices. By default it is one function
    /// on whole arrays, with a warning. A program with manual regions or collectives is always split.
    pub split_annotated: Option<bool>,
    /// The rewrites that may change results for speed. The default is none.
    pub fast_math: FastMath,
    /// Drop the roundings between operations on floats narrower than f32.
    pub excess_precision: bool,
    /// Keep weights, and values that only contractions read, as f16 or bf16.
    pub store_as: Option<ElementType>,
    /// Compute each first element type as the second.
    pub conversions: Vec<(ElementType, ElementType)>,
    /// Roundings to narrower formats, to try what they would do.
    pub roundings: Vec<Rounding>,
    /// A folder for the graph after each pass, the plan, the schedules, the Cranelift IR and the assembly.
    pub dump: Option<PathBuf>,
}

/// Parameters' keys, and their shapes.
pub(crate) type Size<'o> = Vec<(&'o str, &'o [usize])>;

/// A rounding after chosen operations. It parses from `e5m10`, for all that compute, or from `e5m10:add,dot`.
#[derive(Clone, Debug)]
pub struct Rounding(precision::Rounding);

impl FromStr for Rounding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (format, opcodes) = text.split_once(':').unwrap_or((text, ""));
        let bits = format
            .strip_prefix('e')
            .and_then(|rest| rest.split_once('m'))
            .and_then(|(e, m)| e.parse().ok().zip(m.parse().ok()));
        let Some((exponent_bits @ 1..=11, mantissa_bits @ 0..=52)) = bits else {
            return Err(Error::usage(
                "expected a format such as e5m10, with 1 to 11 exponent bits and up to 52 mantissa bits",
            ));
        };
        let opcodes: Vec<_> = opcodes.split_terminator(',').map(|opcode| opcode.replace('_', "-")).collect();
        let known = hlolift_frontend::operation_names();
        match opcodes.iter().find(|opcode| !known.contains(&&*opcode.replace('-', "_"))) {
            Some(unknown) => Err(Error::usage(format!("`{unknown}` is no HLO opcode"))),
            None => Ok(Rounding(precision::Rounding { exponent_bits, mantissa_bits, opcodes })),
        }
    }
}

impl Options {
    /// The defaults, for this machine's own CPU.
    pub fn native() -> Self {
        Options { cpu: Some("native".to_owned()), ..Self::default() }
    }

    /// The distinct sets of shapes to compile for, each with one shape for each key.
    pub(crate) fn sizes(&self) -> Result<Vec<Size<'_>>> {
        let mut lists: Vec<(&str, Vec<&[usize]>)> = Vec::new();
        for (key, shape) in &self.shapes {
            match lists.iter_mut().find(|(other, _)| other == key) {
                Some((_, list)) => list.push(shape),
                None => lists.push((key, vec![shape])),
            }
        }
        let (longest, count) =
            lists.iter().map(|(key, list)| (*key, list.len())).max_by_key(|x| x.1).unwrap_or(("", 1));
        if let Some((key, list)) = lists.iter().find(|(_, list)| ![1, count].contains(&list.len())) {
            return Err(Error::usage(format!(
                "`{longest}` has {count} shapes, but `{key}` has {}; give it as many, or one for all sizes",
                list.len()
            )));
        }
        let mut sizes = Vec::new();
        for position in 0..count {
            let size: Size = lists.iter().map(|(key, list)| (*key, list[position % list.len()])).collect();
            if !sizes.contains(&size) {
                sizes.push(size);
            }
        }
        Ok(sizes)
    }

    pub(crate) fn resolve(&self) -> Result<(Target, pipeline::Options)> {
        let target = Target::new(self.target.as_deref(), self.cpu.as_deref(), self.vector_bits)
            .map_err(|error| Error::usage(error.to_string()))?;
        for name in &self.disabled_passes {
            if !crate::graph::pass_named(name)?.optional {
                return Err(Error::usage(format!(
                    "the pass `{name}` cannot be disabled, as no program compiles without it"
                )));
            }
        }
        self.externs.iter().try_for_each(|target| crate::bindings::check_extern(target))?;
        if self.store_as.is_some_and(|element| !matches!(element, ElementType::F16 | ElementType::Bf16)) {
            return Err(Error::usage("values can be stored as f16 or as bf16"));
        }
        if let Some((from, to)) = self.conversions.iter().find(|(from, to)| from.kind() != to.kind()) {
            return Err(Error::usage(format!("{from} cannot be computed as {to}, which is another kind of number")));
        }
        let precision = Precision {
            excess: self.excess_precision,
            store_as: self.store_as,
            conversions: self.conversions.clone(),
            roundings: self.roundings.iter().map(|rounding| rounding.0.clone()).collect(),
        };
        let machine = target.machine();
        Ok((
            target,
            pipeline::Options {
                machine,
                unoptimised: self.unoptimised,
                disabled: self.disabled_passes.clone(),
                precision,
                fast_math: self.fast_math,
                ..pipeline::Options::default()
            },
        ))
    }
}
