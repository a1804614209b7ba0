//! Products of narrow integers, which wide kernels sum in groups.

use fastrand::Rng;
use hlolift_codegen::target::Target;
use hlolift_frontend::{Builder, ImportOptions, Literal, Module, import};
use hlolift_passes::evaluate::evaluate;
use hlolift_runtime::ThreadPool;

use crate::{assert_same, compiled, generator, listing, run, runnable, seeds, targets};

fn module(instructions: &str) -> Module {
    import(&format!("HloModule m ENTRY main {{ {instructions} }}"), &ImportOptions::default()).expect("it is valid")
}

/// A dot or a convolution of any two narrow types. The operands are named `a` and `b`.
fn product(rng: &mut Rng) -> ([String; 2], String) {
    let [left, right] = [(); 2].map(|()| ["s8", "s8", "u8", "u8", "s16"][rng.usize(..5)]);
    let (batch, rows, depth, columns) = (rng.usize(1..3), rng.usize(1..40), rng.usize(6..70), rng.usize(7..100));
    if rng.usize(..3) == 0 {
        let (taps, pad, channels) = (rng.usize(1..4), rng.usize(..2), depth / 3 + 4);
        let (labels, image) = [("b0f", [rows + 3, channels]), ("bf0", [channels, rows + 3])][rng.usize(..2)];
        let types =
            [format!("{left}[{batch},{},{}]", image[0], image[1]), format!("{right}[{taps},{channels},{columns}]")];
        let (length, window) = (rows + 4 + pad - taps, format!("size={taps} pad={pad}_0"));
        let result = format!("s32[{batch},{length},{columns}]");
        return (types, format!("{result} convolution(a, b), window={{{window}}}, dim_labels={labels}_0io->b0f"));
    }
    let [(a, i), (b, j)] = [(left, rows), (right, columns)].map(|(element, free)| match rng.bool() {
        true => (format!("{element}[{batch},{depth},{free}]"), 1),
        false => (format!("{element}[{batch},{free},{depth}]"), 2),
    });
    let dims = format!(
        "lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{{i}}}, rhs_contracting_dims={{{j}}}"
    );
    ([a, b], format!("s32[{batch},{rows},{columns}] dot(a, b), {dims}"))
}

#[test]
fn they_agree_with_the_evaluator() {
    let (mut targets, pool) = (targets(), ThreadPool::new(3));
    // These may take other instructions than this machine's own target does.
    let others = [("x86-64-v3", 256), ("x86-64-v4", 512), ("cascadelake", 256)];
    targets.extend(others.into_iter().filter_map(|(cpu, bits)| runnable(cpu, Some(bits))));
    for seed in seeds(0..80) {
        let mut rng = Rng::with_seed(seed);
        let ([a, b], root) = product(&mut rng);
        let mut module = module(&format!("a = {a} parameter(0)  b = {b} parameter(1)  ROOT c = {root}"));
        let arguments: Vec<Literal> =
            module.parameters.iter().map(|p| generator::full_range_literal(&mut rng, p.ty.clone())).collect();
        let wanted = evaluate(&module.entry, &arguments).expect("it is in the core");
        let constant = rng.usize(..3);
        module.entry = Builder::function("main", &module.entry.types(module.entry.parameters()), |builder, x| {
            let operand = |i: usize| if i == constant { builder.constant(arguments[i].clone()) } else { x[i] };
            builder.inline(&module.entry, &[operand(0), operand(1)]).to_vec()
        });
        for target in &targets {
            let got = run(&module, target, seed % 7 == 0, &arguments, &pool);
            assert_same(&got, &wanted, &format!("{a} by {b}, {root}, for {target:?}"));
        }
    }
}

#[test]
fn arm_multiplies_bytes_by_element() {
    let dot = "a = u8[30,50] parameter(0)  b = u8[50,70] parameter(1)
               ROOT c = s32[30,70] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let is_sdot = |word: &[u8; 4]| u32::from_le_bytes(*word) & 0xffc0_f400 == 0x4f80_e000;
    for (cpu, has_it) in [("neoverse-n1", true), ("cortex-a72", false)] {
        let target = Target::new(Some("aarch64-unknown-linux-gnu"), Some(cpu), None).unwrap();
        let functions = compiled(&mut module(dot), &target, false).program.functions;
        assert_eq!(functions.iter().any(|each| each.code.bytes().as_chunks().0.iter().any(is_sdot)), has_it, "{cpu}");
    }
}

#[test]
fn each_target_takes_its_own_instruction() {
    let dot = "a = s8[30,50] parameter(0)  b = s8[50,70] parameter(1)
               ROOT c = s32[30,70] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let convolution = "a = u8[1,16,40] parameter(0)  b = s8[3,16,32] parameter(1)
                       ROOT c = s32[1,38,32] convolution(a, b), window={size=3}, dim_labels=bf0_0io->b0f";
    for (cpu, wanted) in [
        ("x86-64-v3", "vpmaddwd ymm"),
        ("x86-64-v4", "vpmaddwd zmm"),
        ("alderlake", "vpdpbusd ymm"),
        ("icelake", "vpdpbusd zmm"),
    ] {
        let target = Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu), None).unwrap();
        for text in [dot, convolution] {
            assert!(listing(&compiled(&mut module(text), &target, false)).contains(wanted), "{cpu}: {text}");
        }
    }
}
