//! The passes by name, their order, and the driver that verifies, times and dumps around them.

use std::time::{Duration, Instant};

use hlolift_frontend::{Body, Module};

use crate::fast_math::FastMath;
use crate::machine::Machine;
pub use crate::matmul::PackedWeights;
use crate::precision::Precision;
use crate::stage::Stage;
use crate::{
    cse, dce, expand, fold, fusion, idioms, inline, layout, loops, lower, matmul, order, reductions, reshape_mover,
    simplify, staging, tiling, tune,
};

/// What shapes the graph.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub machine: Machine,
    /// Several programs or sizes go into one object, so how weights are stored must not depend on their other operand.
    pub shares_weights: bool,
    pub packed_weights: PackedWeights,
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
    optional("loop-fission", "Does costly work on a loop's inputs and outputs for all trips at once", |f, o| {
        loops::split_loops(f, o.machine.core)
    });
const UPDATES: Pass =
    optional("update-mover", "Selects or adds a small update in its window alone", |f, _| loops::move_updates(f));
const FOLD: Pass =
    optional("constant-folding", "Computes what depends on constants alone", |f, _| fold::fold_constants(f));
const INTEGERS: Pass =
    optional("integer-narrowing", "Computes in 8 or 16 bits where the ranges of integers allow", |f, _| {
        crate::integer_narrowing::narrow_integers(f)
    });
const SCALARS: Pass =
    optional("scalariser", "Makes long runs of work on small arrays one kernel across a batch", |f, o| {
        crate::scalarise::scalarise(f, o.machine, o.fast_math)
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
        crate::contractions::rewrite_contractions(f, o.machine, o.fast_math.winograd && !o.shares_weights)
    });
const SCATTERS: Pass =
    optional("scatter-rewriter", "Makes one window a dynamic update, and shares many among threads", |f, o| {
        tune::rewrite_scatters(f, o.machine.core)
    });
const WINDOWS: Pass =
    optional("window-rewriter", "Shares the work of large sliding windows", |f, _| tune::rewrite_windows(f));
const SORTS: Pass =
    optional("sort-rewriter", "Sorts by keys, and only as far as is read", |f, _| tune::rewrite_sorts(f));
const LOWER: Pass =
    required("lower", "Turns convolutions and windows into dots and reductions", |f, _| lower::lower(f));
const MOVEMENT: Pass = optional("movement-rewriter", "Stores small arrays as vectors read them best", |f, o| {
    staging::rewrite_movement(f, o.machine)
});
const MATMULS: Pass = required("matmul-planner", "Gives each dot its register tile, packing and split-K", |f, o| {
    matmul::plan_matmuls(f, o.machine, &o.packed_weights, o.shares_weights)
});
const QUANTISED: Pass = optional("quantised-matmul", "Keeps quantised weights packed for their matmuls", |f, o| {
    matmul::plan_quantised(f, o.machine, &o.packed_weights)
});
const REDUCTIONS: Pass = optional("reduction-splitter", "Does large reductions in two steps", |f, o| {
    reductions::split_reductions(f, o.machine.core)
});
const MULTIPLY_ADD: Pass =
    optional("multiply-add", "Fuses a product of one use with its sum, if the CPU can", |f, o| {
        idioms::select_idioms(f, o.machine)
    });
const FUSION: Pass =
    required("fusion", "Gathers instructions into kernels", |f, o| fusion::fuse(f, o.machine.core, !o.unoptimised));
const TILE_FUSION: Pass = optional("tile-fusion", "Runs kernels that share rows together, a tile at a time", |f, o| {
    tiling::fuse_tiles(f, o.machine.core)
});
const SCHEDULE: Pass =
    optional("schedule", "Orders kernels for in-place updates and a low peak of memory", |f, _| order::order_steps(f));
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
const LINALG: Pass = required("linalg-expander", "Writes factorisations and solves as loops and dots", |f, o| {
    expand::expand_linear_algebra(f, o.machine, !o.unoptimised)
});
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

const EXPANDING: &[&Pass] = &[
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
];

const OPTIMISING: &[&Pass] = &[
    &SIMPLIFY,
    // Folding would decode quantised weights, and those of dead instructions too.
    &DCE,
    &QUANTISED,
    &DCE,
    &FOLD,
    // Dead instructions would count against unrolling a loop.
    &DCE,
    // Before a loop's trips are grouped for their work on whole arrays.
    &UPDATES,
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
    &SCALARS,
    &DCE,
    &LAYOUT,
    &MOVER,
    &FOLD,
    &CSE,
    &DCE,
    &STORE_AS,
    &CONTRACTIONS,
    &FOLD,
    &SORTS,
    &SCATTERS,
    &UPDATES,
    &WINDOWS,
    &LOWER,
];

const FUSING: &[&Pass] = &[
    // A matrix times a vector is a reduction by now.
    &REDUCTIONS,
    // The planner leaves dead views of weights, which folding would copy.
    &DCE,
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
];

/// The way from an imported graph to one that can be planned: runs of passes, each with the stage that it reaches.
const PIPELINE: &[(&[&Pass], Stage)] = &[
    (EXPANDING, Stage::Core),
    (OPTIMISING, Stage::Lowered),
    (&[&MOVEMENT, &MATMULS], Stage::Planned),
    (FUSING, Stage::Fused),
    (&[&TILE_FUSION, &SCHEDULE], Stage::Fused),
];

/// A pass, and the stage that the graph must be in after it.
#[derive(Clone, Copy)]
pub struct Step {
    pub pass: &'static Pass,
    pub stage: Stage,
}

impl From<&'static Pass> for Step {
    /// A pass on its own, whatever ran before.
    fn from(pass: &'static Pass) -> Self {
        Self { pass, stage: Stage::Imported }
    }
}

fn steps() -> Vec<Step> {
    let (mut steps, mut reached) = (Vec::new(), Stage::Imported);
    for &(passes, stage) in PIPELINE {
        steps.extend(passes.iter().map(|&pass| Step { pass, stage: reached }));
        steps.last_mut().expect("a run has passes").stage = stage;
        reached = stage;
    }
    steps
}

/// Every pass, once, in the order of its first run.
pub fn passes() -> Vec<&'static Pass> {
    let mut passes: Vec<&Pass> = Vec::new();
    for Step { pass, .. } in steps() {
        passes.extend(passes.iter().all(|earlier| earlier.name != pass.name).then_some(pass));
    }
    passes
}

/// What compiling runs under these options.
pub fn pipeline(options: &Options) -> Vec<Step> {
    let skips = |pass: &Pass| options.unoptimised || options.disabled.iter().any(|name| name == pass.name);
    steps().into_iter().filter(|Step { pass, .. }| !(pass.optional && skips(pass))).collect()
}

/// Runs steps in order, and returns how long their passes took. A build with assertions verifies after each.
pub fn run(module: &mut Module, steps: &[Step], options: &Options) -> Duration {
    let timed = |Step { pass, stage }: &Step| {
        let start = Instant::now();
        module.entry = (pass.run)(&module.entry, options);
        let time = start.elapsed();
        if cfg!(debug_assertions)
            && let Err(fault) = stage.verify(&module.entry)
        {
            panic!("{} left an invalid graph: {fault}", pass.name);
        }
        time
    };
    steps.iter().map(timed).sum()
}
