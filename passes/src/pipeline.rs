//! The passes by name, their order, and the driver that verifies, times and dumps around them.

use std::time::{Duration, Instant};

use hlolift_frontend::{Body, Module, verify};

use crate::fast_math::FastMath;
use crate::machine::Machine;
use crate::precision::Precision;
use crate::{cse, dce, expand, fold, fusion, inline, layout, loops, lower, plan, reshape_mover, simplify};

/// What shapes the graph.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub machine: Machine,
    /// Run only the passes that code generation needs.
    pub unoptimised: bool,
    /// Names of optional passes to skip.
    pub disabled: Vec<String>,
    pub precision: Precision,
    pub fast_math: FastMath,
}

pub struct Pass {
    pub name: &'static str,
    pub summary: &'static str,
    /// Whether a program compiles without it.
    pub optional: bool,
    run: fn(&Body, &Options) -> Body,
}

const fn required(name: &'static str, summary: &'static str, run: fn(&Body, &Options) -> Body) -> Pass {
    Pass { name, summary, optional: false, run }
}

const fn optional(name: &'static str, summary: &'static str, run: fn(&Body, &Options) -> Body) -> Pass {
    Pass { name, summary, optional: true, run }
}

const DEFUSER: Pass = required("defuser", "Opens fusions", |f, _| inline::defuse(f));
const INLINE: Pass = required("inline", "Inlines all but large functions with many callers", |f, _| inline::inline(f));
const CSE: Pass = optional("cse", "Merges equal instructions", |f, _| cse::cse(f));
const DCE: Pass = required("dce", "Removes dead instructions, parameters, results and loop state", |f, _| dce::dce(f));
const LOOPS: Pass =
    optional("while-simplifier", "Unrolls tiny loops, and moves invariant work out of the rest", |f, _| {
        loops::simplify_loops(f)
    });
const FISSION: Pass =
    optional("loop-fission", "Does costly work on a loop's inputs and outputs for all trips at once", |f, _| {
        loops::split_loops(f)
    });
const FOLD: Pass =
    optional("constant-folding", "Computes what depends on constants alone", |f, _| fold::fold_constants(f));
const INTEGERS: Pass =
    optional("integer-narrowing", "Computes in 8 or 16 bits where the ranges of integers allow", |f, _| {
        crate::integer_narrowing::narrow_integers(f)
    });
const LAYOUT: Pass =
    optional("layout-assignment", "Puts features last around convolutions, and a batch last in loops", |f, _| {
        layout::assign_layouts(f)
    });
const MOVER: Pass = optional("reshape-mover", "Sinks transposes and reshapes until they cancel", |f, _| {
    reshape_mover::move_reshapes(f)
});
const CONTRACTIONS: Pass =
    optional("contraction-rewriter", "Saves arithmetic in convolutions and attention", |f, o| {
        crate::contractions::rewrite_contractions(f, o.machine, o.fast_math)
    });
const LOWER: Pass =
    required("lower", "Turns convolutions and windows into dots and reductions, and packs dots", |f, o| {
        lower::lower(f, o.machine, !o.unoptimised)
    });
const MULTIPLY_ADD: Pass =
    optional("multiply-add", "Fuses a product of one use with its sum, if the CPU can", |f, o| {
        if o.machine.has_fma { lower::fuse_multiply_adds(f) } else { f.clone() }
    });
const FUSION: Pass = required("fusion", "Gathers instructions into kernels", |f, o| fusion::fuse(f, !o.unoptimised));
const TILE_FUSION: Pass =
    optional("tile-fusion", "Runs kernels that share rows together, a tile at a time", |f, _| fusion::fuse_tiles(f));
const SCHEDULE: Pass =
    optional("schedule", "Orders kernels for in-place updates and a low peak of memory", |f, _| plan::schedule(f));
const BATCH_NORM: Pass =
    required("batchnorm-expander", "Writes batch normalisations as reductions", |f, _| expand::expand_batch_norms(f));
const VARIADIC: Pass = required("reduce-expander", "Splits a reduction of several independent arrays", |f, _| {
    expand::expand_variadic_reductions(f)
});
const RNG: Pass =
    required("rng-expander", "Writes ThreeFry and Philox as integer arithmetic", |f, _| expand::expand_random_bits(f));
const FFT: Pass = required("fft-expander", "Writes Fourier transforms as stages of small transforms", |f, o| {
    expand::expand_ffts(f, o.machine)
});
const SPECIAL: Pass = required("special-expander", "Writes special functions in elementary ones", |f, _| {
    expand::expand_special_functions(f)
});
const LINALG: Pass = required(
    "linalg-expander",
    "Unrolls small factorisations and solves, and calls the runtime for the rest",
    |f, _| expand::expand_linear_algebra(f),
);
const COMPLEX: Pass =
    required("complex-expander", "Holds complex arrays as pairs of real ones", |f, _| expand::expand_complex(f));
const NARROW: Pass = required("narrow-expander", "Computes on narrow types in wider ones, and rounds", |f, o| {
    expand::expand_narrow_types(f, o.precision.excess)
});
const CONVERT_TYPES: Pass = required("convert-types", "Applies --convert", |f, o| o.precision.convert_types(f));
const ROUNDINGS: Pass =
    required("reduce-precision", "Applies --reduce-precision", |f, o| o.precision.insert_roundings(f));
const STORE_AS: Pass = required("store-as", "Applies --store-as", |f, o| o.precision.narrow_storage(f));
const SIMPLIFY: Pass =
    optional("algebraic-simplifier", "Replaces instructions by cheaper ones that mean the same", |f, o| {
        simplify::simplify(f, o.fast_math)
    });

/// The way from an imported graph to one that can be planned.
const PIPELINE: &[&Pass] = &[
    &DEFUSER,
    &INLINE,
    &DCE,
    &CONVERT_TYPES,
    &ROUNDINGS,
    // Each expander may build what a later one removes.
    &BATCH_NORM,
    &VARIADIC,
    &RNG,
    &FFT,
    &SPECIAL,
    &LINALG,
    &COMPLEX,
    &NARROW,
    &DCE,
    &SIMPLIFY,
    &FOLD,
    // Dead instructions would count against unrolling a loop.
    &DCE,
    &LOOPS,
    &FOLD,
    // The simplifier's rules for weights count their uses.
    &DCE,
    &SIMPLIFY,
    &FOLD,
    &DCE,
    &INTEGERS,
    &FISSION,
    &DCE,
    &LAYOUT,
    &MOVER,
    &FOLD,
    &CSE,
    &DCE,
    &STORE_AS,
    &CONTRACTIONS,
    &FOLD,
    &LOWER,
    // Packing is plain data movement: these fold it into weights, or take it out of loops.
    &FOLD,
    &LOOPS,
    &FOLD,
    &CSE,
    &DCE,
    // Use counts must be exact here, and fusion copies instructions.
    &MULTIPLY_ADD,
    &DCE,
    &FUSION,
    &TILE_FUSION,
    &SCHEDULE,
];

/// Every pass, once, in the order of its first run.
pub fn passes() -> Vec<&'static Pass> {
    let is_first = |&(i, pass): &(usize, &&Pass)| PIPELINE[..i].iter().all(|earlier| earlier.name != pass.name);
    PIPELINE.iter().enumerate().filter(is_first).map(|(_, pass)| *pass).collect()
}

/// The passes that compiling runs under these options.
pub fn pipeline(options: &Options) -> Vec<&'static Pass> {
    let skips = |pass: &Pass| options.unoptimised || options.disabled.iter().any(|name| name == pass.name);
    PIPELINE.iter().copied().filter(|pass| !(pass.optional && skips(pass))).collect()
}

/// Runs passes in order. `observe` sees the module after each, with the time that it took.
pub fn run(
    module: &mut Module,
    passes: &[&Pass],
    options: &Options,
    observe: &mut dyn FnMut(&Pass, &Module, Duration),
) {
    for pass in passes {
        let start = Instant::now();
        module.entry = (pass.run)(&module.entry, options);
        let time = start.elapsed();
        if cfg!(debug_assertions)
            && let Err(fault) = verify(&module.entry)
        {
            panic!("{} left an invalid graph: {fault}", pass.name);
        }
        observe(pass, module, time);
    }
}
