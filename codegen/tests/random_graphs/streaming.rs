//! Results that are too large for the caches, for which some targets use non-temporal stores.

use hlolift_codegen::Compilation;
use hlolift_codegen::target::Target;
use hlolift_frontend::{ImportOptions, import};
use hlolift_runtime::ThreadPool;

use crate::{compiled, listing, runnable};

const X86: Option<&str> = Some("x86_64-unknown-linux-gnu");

/// Doubles a matrix, and pads the result's rows on the left.
fn doubling(target: &Target, (rows, columns, padding): (usize, usize, usize), header: &str) -> Compilation {
    let (given, padded) = (format!("s32[{rows},{columns}]"), format!("s32[{rows},{}]", columns + padding));
    let text = format!(
        "HloModule m{header}
         ENTRY main {{ x = {given} parameter(0)  twice = {given} add(x, x)  seven = s32[] constant(7)
           ROOT y = {padded} pad(twice, seven), padding=0_0x{padding}_0 }}"
    );
    compiled(&mut import(&text, &ImportOptions::default()).expect("the text is valid"), target, false)
}

#[test]
fn only_large_new_results_get_non_temporal_stores() {
    let in_place = ", input_output_alias={ {}: (0, {}, must-alias) }";
    for (cpu, rows, header, streams) in [
        ("znver3", 3200, "", true),
        ("znver4", 3200, "", true),
        ("znver4", 2000, "", false),
        ("znver4", 3200, in_place, false),
        ("x86-64-v4", 3200, "", false),
    ] {
        let target = Target::new(X86, Some(cpu), None).unwrap();
        let listing = listing(&doubling(&target, (rows, 1024, 0), header));
        assert_eq!([listing.contains("vmovntps"), listing.contains("sfence")], [streams; 2], "{cpu} {rows}{header}");
    }
}

#[test]
fn several_results_do_so_only_after_zen_3() {
    let text = "HloModule m
        ENTRY main { x = f32[3000000] parameter(0)  y = f32[3000000] parameter(1)  p = f32[3000000] multiply(x, y)
          a = f32[3000000] add(p, x)  ROOT both = (f32[3000000], f32[3000000]) tuple(a, p) }";
    for (cpu, streams) in [("znver3", false), ("znver4", true)] {
        let mut module = import(text, &ImportOptions::default()).expect("the text is valid");
        let compilation = compiled(&mut module, &Target::new(X86, Some(cpu), None).unwrap(), false);
        assert_eq!(compilation.launches.len(), 1);
        assert_eq!(listing(&compilation).contains("vmovntps"), streams, "{cpu}");
    }
}

#[test]
fn they_are_right_at_any_alignment() {
    let pool = ThreadPool::new(3);
    for cpu in ["native", "znver3", "znver4"] {
        let Some(target) = runnable(cpu, None) else { continue };
        for shape @ (rows, columns, padding) in [(1, 3_200_007, 0), (3200, 1021, 3), (3200, 1001, 0)] {
            let loaded = doubling(&target, shape, "").program.load(&|_| None).expect("it needs nothing outside");
            let argument: Vec<i32> = (0..(rows * columns) as i32).collect();
            let row = |row: &[i32]| [vec![7; padding], row.iter().map(|x| 2 * x).collect()].concat();
            let wanted = argument.chunks(columns).map(row).collect::<Vec<_>>().concat();
            for past_a_line in [0, 4, 13] {
                let mut memory = vec![-1; wanted.len() + 32];
                let start = memory.as_ptr().align_offset(64) + past_a_line;
                let (inputs, outputs) = ([argument.as_ptr()], [memory[start..].as_mut_ptr()]);
                // SAFETY: the arrays have the program's sizes, it needs no arena, and this machine runs its target.
                let status = unsafe {
                    let arena = std::ptr::null_mut();
                    loaded.entry()(inputs.as_ptr().cast(), outputs.as_ptr().cast(), arena, pool.context().cast())
                };
                assert_eq!(status, 0);
                assert!(memory.drain(start..start + wanted.len()).eq(wanted.iter().copied()), "{cpu} {shape:?}");
                assert_eq!(memory, [-1; 32]);
            }
        }
    }
}
