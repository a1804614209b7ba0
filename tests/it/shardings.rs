//! Manual regions and annotations: what each device holds, and that splitting changes no result.

use std::sync::Mutex;

use hlolift::{Array, Handlers, Options, RequestKind};

use crate::devices::{assert_all_give, load, run_split, split};
use crate::{array, example, program, run};

#[test]
fn an_argument_takes_the_sharding_of_the_region_that_reads_it() {
    let text = std::fs::read_to_string(example("sharded.mlir")).unwrap();
    let x = "8x2xf32=0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15";
    assert_all_give(&text, &[x], &["8x2xf32=-7,-7,-5,-5,-3,-3,-1,-1,1,1,3,3,5,5,7,7", "2xf32=7,8"]);
    let signature = program(&text).import(&Options::native()).unwrap().signature();
    assert_eq!((signature.devices, signature.parameters[0].ty.to_string()), (4, "f32[2,2]".to_owned()));
    assert_eq!(signature.parameter_shards[0].start(3), [6, 0]);
    assert_eq!(signature.result_shards[1].owners(), [0]);
}

#[test]
fn regions_nest_and_may_leave_sums_open() {
    let text = r#"module attributes {mhlo.num_partitions = 4 : i32} {
      sdy.mesh @mesh = <["x"=2, "y"=2], device_ids=[3, 1, 2, 0]>
      func.func @main(%a: tensor<2x2xui32>) -> (tensor<2x2xui32>, tensor<1x2xui32>) {
        %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x"}, {"y"}]>] out_shardings=[<@mesh, [{"x"}, {}]>] manual_axes={"x"} (%b: tensor<1x2xui32>) {
          %1 = sdy.manual_computation(%b) in_shardings=[<@mesh, [{}, {"y"}]>] out_shardings=[<@mesh, [{}, {"y"}]>] manual_axes={"y"} (%c: tensor<1x1xui32>) {
            %id = stablehlo.partition_id : tensor<ui32>
            %ids = stablehlo.reshape %id : (tensor<ui32>) -> tensor<1x1xui32>
            %d = stablehlo.add %c, %ids : tensor<1x1xui32>
            sdy.return %d : tensor<1x1xui32>
          } : (tensor<1x2xui32>) -> tensor<1x2xui32>
          %2 = stablehlo.reverse %1, dims = [1] : tensor<1x2xui32>
          sdy.return %2 : tensor<1x2xui32>
        } : (tensor<2x2xui32>) -> tensor<2x2xui32>
        %3 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{}, {}], unreduced={"x"}>] manual_axes={"x"} (%e: tensor<1x2xui32>) {
          sdy.return %e : tensor<1x2xui32>
        } : (tensor<2x2xui32>) -> tensor<1x2xui32>
        return %0, %3 : tensor<2x2xui32>, tensor<1x2xui32>
      } }"#;
    assert_all_give(text, &["2x2xu32=10,20,30,40"], &["2x2xu32=21,13,40,32", "1x2xu32=40,60"]);
}

#[test]
fn every_hlo_form_of_a_region_means_the_same() {
    let listed = |name: &str, dimensions: &str| {
        format!(
            r##"frontend_attributes={{xla.sdy.{name}="#sdy.sharding_per_value<[<@m, [{dimensions}]>]>",xla.sdy.manual_axes="#sdy<manual_axes{{\"i\"}}>"}}"##
        )
    };
    let (rows, columns) = ("sharding={mesh['i'=2], [{'i'}, {}]}", "sharding={mesh['i'=2], [{}, {'i'}]}");
    let (shardy, gspmd) = (
        ["xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"],
        ["SPMDFullToShardShape", "SPMDShardToFullShape"],
    );
    for ([enter, leave], outside, entering, leaving) in [
        (gspmd, "sharding={devices=[2,1]<=[2]}", "sharding={manual}", "sharding={devices=[1,2]0,1}"),
        (shardy, rows, "sharding={mesh['i'=2], manual}", columns),
        (shardy, "metadata={}", &listed("in_shardings", r#"{\"i\"}, {}"#), &listed("out_shardings", r#"{}, {\"i\"}"#)),
    ] {
        let text = format!(
            r#"HloModule m, frontend_attributes={{xla.sdy.meshes={{m = #sdy.mesh<["i"=2]>}}}}
            ENTRY m {{ x = s32[4,1] parameter(0), {outside}
              shard = s32[2,1] custom-call(x), custom_call_target="{enter}", {entering}
              ROOT y = s32[2,2] custom-call(shard), custom_call_target="{leave}", {leaving}
            }}"#
        );
        assert_all_give(&text, &["4x1xs32=1,2,3,4"], &["2x2xs32=1,3,2,4"]);
    }
}

const ANNOTATED: &str = "HloModule m, num_partitions=2 ENTRY m {
    x = s32[4] parameter(0), sharding={devices=[2]<=[2]}
    y = s32[4] negate(x)
    z = s32[4] reverse(y), dimensions={0}
    ROOT t = (s32[4], s32[4]) tuple(y, z) }";

#[test]
fn annotations_split_a_program_only_on_request() {
    let (x, results) = ("4xs32=1,2,3,4", ["4xs32=-1,-2,-3,-4", "4xs32=-4,-3,-2,-1"]);
    assert_eq!(run(ANNOTATED, &[array(x)]), results.map(array));
    assert!(program(ANNOTATED).import(&Options::native()).unwrap().warnings()[0].contains("annotated for 2 devices"));
    assert_all_give(ANNOTATED, &[x], &results);
    let explained = program(ANNOTATED).compile(&split()).unwrap().explain();
    assert!(explained.contains("whole result 0: s32[4], dimension 0 in 2 parts"), "{explained}");
    assert!(explained.contains("all-gather of s32[1,2] for line 4, which gathers an operand"), "{explained}");
}

#[test]
fn shardys_own_collectives_and_opaque_annotations_change_no_value() {
    let text = r#"module { sdy.mesh @mesh = <["x"=2]>
      func.func @main(%a: tensor<2xi32> {mhlo.sharding = ""}) -> tensor<2xi32> {
        %b = sdy.all_slice [{"x"}] %a out_sharding=<@mesh, [{"x"}]> : tensor<2xi32>
        %c = stablehlo.negate %b : tensor<2xi32>
        %d = sdy.all_gather [{"x"}] %c out_sharding=<@mesh, [{}]> : tensor<2xi32>
        return %d : tensor<2xi32>
      } }"#;
    assert_all_give(text, &["2xs32=1,2"], &["2xs32=-1,-2"]);
}

#[test]
fn weights_are_whole_arrays() {
    let mut options = split();
    options.weights.insert("arr_0", array("4xs32=1,2,3,4"));
    let results = load(&options, ANNOTATED).run_on_devices(1, |_| Handlers::new(), &[]).unwrap();
    assert_eq!(results, [array("4xs32=-1,-2,-3,-4"), array("4xs32=-4,-3,-2,-1")]);
}

#[test]
fn a_callback_that_is_placed_on_one_device_runs_once() {
    let text = r#"HloModule m, num_partitions=2 ENTRY m {
        x = s32[2] parameter(0), sharding={devices=[2]<=[2]}
        y = s32[2] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", backend_config={index = 0 : ui64}, sharding={maximal device=1}
        ROOT z = s32[2] add(x, y) }"#;
    let seen = Mutex::new(Vec::new());
    let handlers = |device| {
        let (mut handlers, seen) = (Handlers::new(), &seen);
        handlers.on(RequestKind::Callback, move |request| {
            seen.lock().unwrap().push((device, request.arguments[0].as_slice::<i32>().unwrap().to_vec()));
            request.results[0].as_mut_slice().unwrap().copy_from_slice(&[10, 20]);
            0
        });
        handlers
    };
    let results = load(&split(), text).run_on_devices(1, handlers, &[array("2xs32=1,2")]).unwrap();
    assert_eq!((results, seen.into_inner().unwrap()), (vec![array("2xs32=11,22")], vec![(1, vec![1, 2])]));
}

/// Every kind of instruction that runs on shards, in integers, so that no order of summing matters. Each `SHARDING`
/// is for an array of three dimensions.
const EVERY_RULE: &str = include_str!("programs/every_rule.hlo");

#[test]
fn any_shardings_give_the_results_of_one_device() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut below = |limit: usize| rng.usize(..limit);
    let mut random_array = |_| Array::new(&[4, 4, 4], &[0; 64].map(|_| below(9) as i32 - 3)).unwrap();
    let arguments = [0, 1].map(&mut random_array);
    let wanted = run(&EVERY_RULE.replace("SHARDING", "{replicated}"), &arguments);
    for _ in 0..24 {
        let mut random_sharding = || {
            let (mut dimensions, mut axes) = ([const { Vec::new() }; 4], ["'x'", "'y'"]);
            axes.rotate_left(below(2));
            axes.into_iter().for_each(|axis| dimensions[below(4)].push(axis));
            let [a, b, c, _] = dimensions.map(|axes| axes.join(", "));
            let order = ["0,1,2,3", "0,1,2,3", "0,1,3,2", "2,0,3,1"][below(4)];
            format!("{{mesh['x'=2,'y'=2], device_ids=({order}), [{{{a}}}, {{{b}}}, {{{c}}}]}}")
        };
        let text = EVERY_RULE.split("SHARDING").map(str::to_owned).reduce(|a, b| a + &random_sharding() + &b).unwrap();
        for (position, (got, wanted)) in run_split(&text, &arguments).unwrap().iter().zip(&wanted).enumerate() {
            assert_eq!(got, wanted, "result {position} of\n{text}");
        }
    }
}
