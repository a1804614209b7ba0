//! Compiled random graphs against the evaluator, at each vector width that this machine has, and each pass alone.
//!
//! `HLOLIFT_SEEDS=1000..2000` runs other seeds than the usual ones. `HLOLIFT_ARM_CPU=neoverse-n1` runs code for that CPU
//! under `qemu-aarch64`, linked by `aarch64-linux-gnu-gcc`, in place of this machine's.

mod attention;
mod batched;
mod chosen;
mod emulated;
mod generator;
mod integer_dots;
mod loops;
mod quantised;
mod ragged;
mod sorting;
mod streaming;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use hlolift_codegen::target::Target;
use hlolift_codegen::{CodegenOptions, Compilation, compile};
use hlolift_frontend::{ArrayType, Body, Builder, Donation, Literal, Module, Parameter, Term, print};
use hlolift_passes::evaluate::evaluate;
use hlolift_passes::pipeline::{self, Options};
use hlolift_runtime::ThreadPool;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("HLOLIFT_SEEDS") else { return usual };
    let (start, end) = range.split_once("..").expect("a range of seeds");
    start.parse().expect("a first seed")..end.parse().expect("an end")
}

/// What draws a program, and what draws each of its arguments.
type Source = (fn(&mut Rng) -> Body, fn(&mut Rng, ArrayType) -> Literal);

fn module_of(entry: Body, mut donation: impl FnMut() -> Donation) -> Module {
    let parameter = |(number, ty)| Parameter {
        size_of: None,
        is_hoisted: false,
        initial: None,
        number,
        name: None,
        ty,
        donation: donation(),
    };
    Module {
        result_sizes: vec![None; entry.results().len()],
        result_names: vec![None; entry.results().len()],
        name: "random".into(),
        results: entry.types(entry.results()),
        parameters: entry.types(entry.parameters()).into_iter().enumerate().map(parameter).collect(),
        entry,
        token_arguments: Vec::new(),
        token_results: Vec::new(),
        is_seeded: false,
        devices: None,
        ignored_devices: None,
    }
}

/// Checks each seed's program, some of whose parameters are donated, with its arguments and its right results.
fn for_each_case(usual: Range<u64>, (program, literal): Source, check: impl Fn(u64, &Module, &[Literal], &[Literal])) {
    let mut failed = Vec::new();
    for seed in seeds(usual) {
        let mut rng = Rng::with_seed(seed);
        let entry = program(&mut rng);
        let module = module_of(entry, || if rng.bool() { Donation::Donor } else { Donation::None });
        let arguments: Vec<Literal> = module.parameters.iter().map(|p| literal(&mut rng, p.ty.clone())).collect();
        let wanted = evaluate(&module.entry, &arguments).expect("the program is in the core");
        if catch_unwind(AssertUnwindSafe(|| check(seed, &module, &arguments, &wanted))).is_err() {
            if failed.is_empty() {
                println!("seed {seed}:\n{}", print(&module));
            }
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// The sign of a zero may differ, as it depends on the order of a sum.
fn assert_same(got: &[Literal], wanted: &[Literal], what: &str) {
    for (j, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        let differs =
            |&i: &usize| got.bits(i) != wanted.bits(i) && (got.float(i), wanted.float(i)) != (Some(0.0), Some(0.0));
        if let Some(i) = (0..wanted.ty().count()).find(differs) {
            panic!("{what}: result {j} of type {} has {:?} at {i}, not {:?}", got.ty(), got.float(i), wanted.float(i));
        }
    }
}

#[derive(Clone)]
#[repr(align(64))]
struct Line([u8; 64]);

/// Garbage, with a line more that must stay so.
fn buffer(bytes: usize) -> Vec<Line> {
    vec![Line([0xA5; 64]); bytes.div_ceil(64) + 1]
}

fn bytes_of(buffer: &[Line]) -> Vec<u8> {
    buffer.iter().flat_map(|line| line.0).collect()
}

fn compiled(module: &mut Module, target: &Target, unoptimised: bool) -> Compilation {
    let options = Options { machine: target.machine(), unoptimised, ..Options::default() };
    pipeline::run(module, &pipeline::pipeline(&options), &options);
    compile(std::slice::from_ref(module), target, CodegenOptions::default()).expect("it compiles")
}

fn listing(Compilation { program, .. }: &Compilation) -> String {
    program.functions.iter().map(|function| function.code.disassembly(&program.target)).collect()
}

/// Compiles and calls a module. Each donated argument shares its result's buffer.
fn run(module: &Module, target: &Target, unoptimised: bool, arguments: &[Literal], pool: &ThreadPool) -> Vec<Literal> {
    let mut module = module.clone();
    let compilation = compiled(&mut module, target, unoptimised);
    if !target.is_host() {
        return emulated::run(&module, &compilation.program, arguments);
    }
    let mut arena = buffer(compilation.program.arena_bytes);
    let mut results: Vec<Vec<Line>> = module.results.iter().map(|ty| buffer(ty.bytes())).collect();
    let outputs: Vec<*mut u8> = results.iter_mut().map(|result| result.as_mut_ptr().cast()).collect();
    let input = |(argument, alias): (&Literal, Option<usize>)| match alias {
        None => argument.bytes().as_ptr(),
        // SAFETY: an alias has its result's size.
        Some(j) => unsafe {
            outputs[j].copy_from(argument.bytes().as_ptr(), argument.bytes().len());
            outputs[j].cast_const()
        },
    };
    let inputs: Vec<*const u8> = arguments.iter().zip(hlolift_passes::plan::aliases(&module)).map(input).collect();
    let arena_bytes = compilation.program.arena_bytes;
    let loaded = compilation.program.load(&|_| None).expect("it needs nothing outside");
    // SAFETY: the buffers have the program's sizes and alignments, and the target is this machine.
    let status = unsafe {
        loaded.entry()(
            inputs.as_ptr().cast(),
            outputs.as_ptr().cast(),
            arena.as_mut_ptr().cast(),
            pool.context().cast(),
        )
    };
    assert_eq!(status, 0);
    let contents = |buffer: &[Line], bytes: usize| {
        let mut all = bytes_of(buffer);
        assert!(all.split_off(bytes).iter().all(|&byte| byte == 0xA5), "a write past a buffer");
        all
    };
    contents(&arena, arena_bytes);
    module
        .results
        .iter()
        .zip(&results)
        .map(|(ty, result)| Literal::new(ty.clone(), contents(result, ty.bytes())))
        .collect()
}

/// A CPU as a target, if this machine can run its code.
fn runnable(cpu: &str, bits: Option<u32>) -> Option<Target> {
    let target = Target::new(None, Some(cpu), bits).ok().filter(Target::runs_here);
    if target.is_none() {
        println!("this machine cannot run {cpu}");
    }
    target
}

/// This machine, at each vector width that it has.
fn targets() -> Vec<Target> {
    if let Ok(cpu) = std::env::var("HLOLIFT_ARM_CPU") {
        return vec![Target::new(Some("aarch64-unknown-linux-gnu"), Some(&cpu), None).expect("it is a CPU")];
    }
    let native = Target::native().expect("this machine is supported");
    let (widths, missing): (Vec<u32>, Vec<u32>) =
        [0, 128, 256, 512].iter().partition(|&&bits| bits <= native.vector_bits());
    println!("running at {widths:?} bits; this machine cannot run {missing:?}");
    widths.iter().map(|&bits| Target::new(None, Some("native"), Some(bits)).expect("it has this width")).collect()
}

/// Runs each seed's program, which draws its own arguments, at each width. Floats may differ by `tolerance` of the largest.
/// Returns the names and the matmuls' plans of all that was launched.
fn check_drawn(usual: Range<u64>, tolerance: f64, draw: for<'b> fn(&mut Drawing<'b>) -> Term<'b>) -> String {
    let (mut targets, pool, mut launched) = (targets(), ThreadPool::new(3), String::new());
    // These take other instructions for bytes than a CPU with VNNI does.
    targets.extend(["x86-64-v3", "x86-64-v4"].into_iter().filter_map(|cpu| runnable(cpu, None)));
    for seed in seeds(usual) {
        let builder = Builder::new("main");
        let mut drawing = Drawing { builder: &builder, rng: Rng::with_seed(seed), arguments: Vec::new() };
        let result = draw(&mut drawing);
        let module = module_of(builder.finish(&[result]), || Donation::None);
        let wanted = evaluate(&module.entry, &drawing.arguments).expect("the program is in the core").remove(0);
        let wanted: Vec<f64> = (0..wanted.ty().count()).map(|i| wanted.float(i).expect("it is real")).collect();
        let bound = tolerance * wanted.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
        for target in &targets {
            let got = run(&module, target, false, &drawing.arguments, &pool).remove(0);
            for (i, &wanted) in wanted.iter().enumerate() {
                let got = got.float(i).expect("it is real");
                let agrees = got == wanted || got.is_nan() && wanted.is_nan() || (got - wanted).abs() <= bound;
                assert!(agrees, "seed {seed} for {target:?}: {got} at {i}, not {wanted}");
            }
        }
        for launch in
            compiled(&mut module.clone(), &Target::new(Some("x86_64-unknown-linux-gnu"), None, None).unwrap(), false)
                .launches
        {
            launched += &format!("{} {:?}\n", launch.name, launch.matmuls);
        }
    }
    launched
}

/// A program under way, with the values of its parameters.
struct Drawing<'b> {
    builder: &'b Builder,
    rng: Rng,
    arguments: Vec<Literal>,
}

impl<'b> Drawing<'b> {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A parameter or a constant.
    fn array(&mut self, is_constant: bool, ty: ArrayType, mut value: impl FnMut(&mut Rng) -> f64) -> Term<'b> {
        let literal = Literal::from_f64(ty.clone(), (0..ty.count()).map(|_| value(&mut self.rng)));
        if is_constant {
            return self.builder.constant(literal);
        }
        self.arguments.push(literal);
        self.builder.parameter(ty)
    }
}

#[test]
fn compiled_code_agrees_with_the_evaluator() {
    compare_with_the_evaluator(0..200, (generator::program, generator::literal));
}

#[test]
fn compiled_loops_agree_with_the_evaluator() {
    compare_with_the_evaluator(0..150, (generator::looping, generator::literal));
}

#[test]
fn compiled_loops_over_a_batch_agree_with_the_evaluator() {
    compare_with_the_evaluator(0..60, (batched::program, generator::literal));
}

#[test]
fn long_runs_on_small_arrays_agree_with_the_evaluator() {
    let launched = check_drawn(0..12, 0.0, batched::long_run);
    assert!(launched.matches("pad_transpose").count() >= 2, "no run has its operands turned into rows:\n{launched}");
}

#[test]
fn compiled_narrow_integers_agree_with_the_evaluator() {
    compare_with_the_evaluator(0..150, (generator::narrow, generator::full_range_literal));
}

fn compare_with_the_evaluator(usual: Range<u64>, source: Source) {
    let (targets, pool) = (targets(), ThreadPool::new(3));
    for_each_case(usual, source, |seed, module, arguments, wanted| {
        for target in &targets {
            let got = run(module, target, seed % 5 == 0, arguments, &pool);
            assert_same(&got, wanted, &format!("seed {seed} at {} bits", target.vector_bits()));
        }
    });
}

#[test]
fn each_pass_alone_keeps_the_results() {
    for_each_case(1000..1100, (generator::program, generator::literal), |seed, module, arguments, wanted| {
        for pass in pipeline::passes() {
            let mut module = module.clone();
            pipeline::run(&mut module, &[pass.into()], &Options::default());
            let got = evaluate(&module.entry, arguments).expect("the pass stays in the core");
            assert_same(&got, wanted, &format!("seed {seed} after {}", pass.name));
        }
    });
}
