//! A call fits a thread with a stack of 512 KiB, however long the program.

use hlolift::{Array, Options};

use crate::{array, program};

fn run_on_a_small_stack(text: &str, arguments: &[Array]) -> Vec<Array> {
    let function = program(text).compile(&Options::native()).unwrap().load().unwrap();
    let call = || function.instance(1).unwrap().run(arguments).unwrap();
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(512 << 10).spawn_scoped(scope, call).unwrap().join().unwrap()
    })
}

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[test]
fn a_concatenation_of_very_many_parts() {
    const PARTS: usize = 40_000;
    let parts = joined(PARTS, ", ", |i| format!("x{}", i % 2));
    let steps = "x0 = s32[1] parameter(0)  x1 = s32[1] negate(x0)";
    let text = format!("{steps}  y = s32[{PARTS}] concatenate({parts}), dimensions={{0}}");
    assert_eq!(run_on_a_small_stack(&text, &[array("1xs32=7")])[0].to_vec::<i32>().unwrap(), [7, -7].repeat(PARTS / 2));
}

#[test]
fn a_loop_that_carries_very_many_small_arrays() {
    const ARRAYS: usize = 2_000;
    let types = joined(ARRAYS, ", ", |_| "f32[16]".to_owned());
    let state = format!("s = (s32[], {types}) parameter(0)  i = s32[] get-tuple-element(s), index=0");
    let steps = joined(ARRAYS, "\n", |k| {
        format!("a{k} = f32[16] get-tuple-element(s), index={}  b{k} = f32[16] add(a{k}, a{k})", k + 1)
    });
    let text = format!(
        "test {{ {state}  n = s32[] constant(3)  more = pred[] compare(i, n), direction=LT }}
         trip {{ {state}  one = s32[] constant(1)  j = s32[] add(i, one)  {steps}  t = (s32[], {types}) tuple(j, {}) }}
         ENTRY m {{ i = s32[] parameter(0)  x = f32[16] parameter(1)  s = (s32[], {types}) tuple(i, {})
           w = (s32[], {types}) while(s), condition=test, body=trip }}",
        joined(ARRAYS, ", ", |k| format!("b{}", (k + 1) % ARRAYS)),
        joined(ARRAYS, ", ", |_| "x".to_owned()),
    );
    let results = run_on_a_small_stack(&text, &["s32=0", "16xf32=1"].map(array));
    assert_eq!(results[1..], vec![array("16xf32=8"); ARRAYS]);
}

#[test]
fn a_branch_that_takes_very_many_small_arrays() {
    const ARRAYS: usize = 2_000;
    let types = joined(ARRAYS, ", ", |_| "f32[16]".to_owned());
    let branch = |name: &str, op: &str| {
        let steps = joined(ARRAYS, "\n", |k| {
            format!("a{k} = f32[16] get-tuple-element(s), index={k}  b{k} = f32[16] {op}(a{k}, a{k})")
        });
        let results = joined(ARRAYS, ", ", |k| if k % 2 == 0 { format!("b{k}") } else { format!("a{}", k - 1) });
        format!("{name} {{ s = ({types}) parameter(0)  {steps}  t = ({types}) tuple({results}) }}")
    };
    let text = format!(
        "HloModule m {} {} ENTRY m {{ i = s32[] parameter(0)  x = f32[16] parameter(1)  y = f32[16] negate(x)
           s = ({types}) tuple({})  c = ({types}) conditional(i, s, s), branch_computations={{twice, square}} }}",
        branch("twice", "add"),
        branch("square", "multiply"),
        joined(ARRAYS, ", ", |_| "y".to_owned()),
    );
    let results = run_on_a_small_stack(&text, &["s32=1", "16xf32=3"].map(array));
    assert!(results.chunks(2).all(|pair| pair == ["16xf32=9", "16xf32=-3"].map(array)));
}
