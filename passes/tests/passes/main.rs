//! Each pass on small graphs: what it leaves, and a near miss that must stay.

mod calls;
mod contractions;
mod fission;
mod folding;
mod fusion;
mod integer_narrowing;
mod layout;
mod matmul;
mod memory;
mod multiply_add;
mod plan;
mod reductions;
mod simplifier;
mod stages;
mod updates;

use expect_test::Expect;
use hlolift_frontend::{ImportOptions, Literal, Module, import, print};
use hlolift_passes::evaluate::evaluate;
use hlolift_passes::fast_math::FastMath;
use hlolift_passes::pipeline::{self, Options, Step};

/// Reducers that any test may name.
const REDUCERS: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }";

/// `text` is the computations of an HLO module, or just the instructions of its entry.
fn module(text: &str) -> Module {
    let computations = if text.contains("ENTRY") { text.to_owned() } else { format!("ENTRY main {{\n{text}\n}}") };
    import(&format!("HloModule m\n{REDUCERS}\n{computations}"), &ImportOptions::default()).expect("the text is valid")
}

/// The module after some passes, whose names are joined by commas.
fn after(passes: &str, text: &str) -> Module {
    after_with(&Options::default(), passes, text)
}

fn after_with(options: &Options, passes: &str, text: &str) -> Module {
    let find = |name| pipeline::passes().into_iter().find(|pass| pass.name == name).expect("the pass exists");
    let mut module = module(text);
    let steps: Vec<Step> = passes.split(',').map(|name| find(name).into()).collect();
    pipeline::run(&mut module, &steps, options);
    module
}

fn fast_math() -> Options {
    Options { fast_math: FastMath::ALL, ..Options::default() }
}

/// Asserts that two modules give the same results on some arguments, to a tolerance relative to the largest.
fn assert_agree(before: &Module, after: &Module, tolerance: f64) {
    let argument = |(i, p): (usize, &hlolift_frontend::Parameter)| {
        Literal::from_f64(p.ty.clone(), (0..p.ty.count()).map(|n| ((n * n + 3 * n + 5 * i) % 23) as f64 / 4.0 - 2.0))
    };
    let arguments: Vec<Literal> = before.parameters.iter().enumerate().map(argument).collect();
    let [wanted, got] = [before, after].map(|module| evaluate(&module.entry, &arguments).expect("it is in the core"));
    for (wanted, got) in wanted.iter().zip(&got) {
        let values = |literal: &Literal| {
            (0..literal.ty().count()).map(|i| literal.float(i).expect("a real")).collect::<Vec<_>>()
        };
        let (wanted, got) = (values(wanted), values(got));
        let bound = tolerance * wanted.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        assert!(wanted.iter().zip(&got).all(|(a, b)| a == b || (a - b).abs() <= bound), "{got:?} is not {wanted:?}");
    }
}

/// Asserts what the passes and then `dce` leave, and that it means the same.
fn check(passes: &str, text: &str, expected: Expect) {
    let rewritten = after(&format!("{passes},dce"), text);
    assert_agree(&module(text), &rewritten, 1e-6);
    let printed = print(&rewritten);
    let lines = printed.lines().skip(1).filter(|line| !line.is_empty());
    expected.assert_eq(&lines.map(|line| format!("{line}\n")).collect::<String>());
}

/// Asserts that the passes change nothing.
fn check_unchanged(passes: &str, text: &str) {
    assert_eq!(print(&after(&format!("{passes},dce"), text)), print(&after("dce", text)));
}

/// The opcodes of a module's entry.
fn opcodes(module: &Module) -> Vec<&'static str> {
    module.entry.instructions().iter().map(|instruction| instruction.op.name()).collect()
}

#[test]
fn a_pass_with_nothing_to_do_copies_nothing() {
    let mut module = module(
        "x = f32[5,7] parameter(0)  zero = f32[] constant(0)  e = f32[5,7] exponential(x)
         ROOT r = f32[5] reduce(e, zero), dimensions={1}, to_apply=add",
    );
    let before = module.entry.clone();
    for pass in pipeline::passes().into_iter().take_while(|pass| pass.name != "fusion") {
        pipeline::run(&mut module, &[pass.into()], &Options::default());
        assert_eq!(module.entry.address(), before.address(), "{}", pass.name);
    }
}
