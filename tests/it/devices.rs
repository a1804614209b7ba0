//! Collectives, and devices as threads.

use std::sync::atomic::{AtomicUsize, Ordering};

use hlolift::{Array, ErrorKind, Function, Handlers, Options, Result, status};

use crate::{array, program};

pub const EXCHANGES: &str = include_str!("programs/exchanges.hlo");
pub const EXCHANGES_ARGUMENT: &str = "4x2xf32=1,2,10,20,100,200,1000,2000";
pub const FAILING_DEVICE: &str = include_str!("programs/failing_device.hlo");

const ADD: &str = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }";

pub fn split() -> Options {
    let mut options = Options::native();
    options.split_annotated = Some(true);
    options
}

pub fn load(options: &Options, text: &str) -> Function {
    program(text).compile(options).unwrap().load().unwrap()
}

pub fn run_split(text: &str, arguments: &[Array]) -> Result<Vec<Array>> {
    load(&split(), text).run_on_devices(1, |_| Handlers::new(), arguments)
}

/// Asserts the bits of the whole results, also after the program is printed as HLO and read back.
#[track_caller]
pub fn assert_all_give(text: &str, arguments: &[&str], results: &[&str]) {
    let [arguments, results] =
        [arguments, results].map(|texts| texts.iter().map(|text| array(text)).collect::<Vec<_>>());
    assert_eq!(run_split(text, &arguments).unwrap(), results);
    let printed = program(text).import(&split()).unwrap().to_hlo();
    assert_eq!(run_split(&printed, &arguments).unwrap(), results, "after printing as\n{printed}");
}

#[test]
fn each_exchange_keeps_the_order_of_its_groups() {
    let results = [
        "4x2xf32=-901,-1802,10,20,-901,-1802,-901,-1802",
        "4x1xf32=18,9,-900,-1800",
        "4x4xf32=1,2,100,200,10,20,1000,2000,1,2,100,200,10,20,1000,2000",
        "4x2xf32=2000,2,10,100,20,200,1000,1",
        "4x2xf32=100,200,100,200,100,200,0,0",
        "4x2xf32=0,0,1,2,10,20,1000,2000",
        "4x2xf32=10,20,100,200,1,2,0,0",
    ];
    assert_all_give(EXCHANGES, &[EXCHANGES_ARGUMENT], &results);
}

#[test]
fn a_large_sum_has_the_bits_of_adding_in_order() {
    const LENGTH: usize = 20_003;
    let text = format!(
        "HloModule m, replica_count=3
         add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
         ENTRY m {{ x = f32[{LENGTH}] parameter(0)  ROOT y = f32[{LENGTH}] all-reduce(x), replica_groups={{}}, to_apply=add }}"
    );
    let x: Vec<f32> = (0..3 * LENGTH).map(|i| (i as f32).sin() * (i % 977) as f32).collect();
    let sums: Vec<f32> = (0..LENGTH).map(|i| (x[i] + x[LENGTH + i]) + x[2 * LENGTH + i]).collect();
    let results = run_split(&text, &[Array::new(&[3, LENGTH], &x).unwrap()]).unwrap();
    assert_eq!(results, [Array::new(&[3, LENGTH], &sums.repeat(3)).unwrap()]);
}

#[test]
fn groups_number_replicas_partitions_or_devices() {
    let text = "HloModule m, replica_count=2, num_partitions=2 ENTRY m {
        x = s32[1] parameter(0)
        replicas = s32[2] all-gather(x), replica_groups={{1,0}}, dimensions={0}
        both = s32[4] all-gather(x), channel_id=1, replica_groups={{0,1}}, dimensions={0}
        devices = s32[2] all-gather(x), channel_id=2, replica_groups={{0,3},{2,1}}, use_global_device_ids=true, dimensions={0}
        partitions = s32[1] collective-permute(x), channel_id=3, source_target_pairs={{0,1}}
        r = u32[] replica-id()  p = u32[] partition-id()
        ROOT t = (s32[2], s32[4], s32[2], s32[1], u32[], u32[]) tuple(replicas, both, devices, partitions, r, p) }";
    let results = [
        "4x2xs32=3,1,4,2,3,1,4,2",
        "4x4xs32=1,3,2,4,1,3,2,4,1,3,2,4,1,3,2,4",
        "4x2xs32=1,4,3,2,3,2,1,4",
        "4x1xs32=0,1,0,3",
        "4xu32=0,0,1,1",
        "4xu32=0,1,0,1",
    ];
    assert_all_give(text, &["4x1xs32=1,2,3,4"], &results);
}

#[test]
fn start_and_done_mean_the_plain_collective() {
    let text = format!(
        "HloModule m, replica_count=2 {ADD}
         swap {{ x = s32[2] parameter(0)  ROOT y = s32[2] all-to-all(x), replica_groups={{}}, dimensions={{0}} }}
         ENTRY m {{ x = s32[2] parameter(0)
           a0 = s32[2] all-reduce-start(x), replica_groups={{}}, to_apply=add
           b0 = (s32[2], s32[4]) all-gather-start(x), replica_groups={{}}, dimensions={{0}}
           c0 = (s32[2], s32[2], u32[], u32[]) collective-permute-start(x), source_target_pairs={{{{0,1}},{{1,0}}}}
           d0 = ((s32[2]), s32[1]) reduce-scatter-start(x), replica_groups={{}}, dimensions={{0}}, to_apply=add
           e0 = ((s32[2]), s32[2], s32[]) async-start(x), calls=swap
           e1 = ((s32[2]), s32[2], s32[]) async-update(e0)
           a = s32[2] all-reduce-done(a0)  b = s32[4] all-gather-done(b0)  c = s32[2] collective-permute-done(c0)
           d = s32[1] reduce-scatter-done(d0)  e = s32[2] async-done(e1)
           ROOT t = (s32[2], s32[4], s32[2], s32[1], s32[2]) tuple(a, b, c, d, e) }}"
    );
    let results = [
        "2x2xs32=11,22,11,22",
        "2x4xs32=1,2,10,20,1,2,10,20",
        "2x2xs32=10,20,1,2",
        "2x1xs32=11,22",
        "2x2xs32=1,10,2,20",
    ];
    assert_all_give(&text, &["2x2xs32=1,2,10,20"], &results);
}

#[test]
fn stablehlo_has_futures_dynamic_roots_wider_reducers_and_transfers() {
    let text = r#"module attributes {mhlo.num_replicas = 2 : i32} {
      func.func @main(%x: tensor<1xi8>) -> (tensor<2xi8>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) {
        %future = "stablehlo.async_start"(%x) ({
          %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<1xi8>) -> tensor<2xi8>
          "stablehlo.return"(%0) : (tensor<2xi8>) -> ()
        }) : (tensor<1xi8>) -> !stablehlo.future<tensor<2xi8>>
        %gathered = "stablehlo.async_done"(%future) : (!stablehlo.future<tensor<2xi8>>) -> tensor<2xi8>
        %root = stablehlo.constant dense<1> : tensor<1xi32>
        %shared = "stablehlo.collective_broadcast"(%x, %root) {has_dynamic_root, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<1xi8>, tensor<1xi32>) -> tensor<1xi8>
        %sum = "stablehlo.all_reduce"(%x) ({
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %c = stablehlo.add %a, %b : tensor<i32>
            stablehlo.return %c : tensor<i32>
        }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<1xi8>) -> tensor<1xi32>
        %t = stablehlo.after_all : !stablehlo.token
        %sent = "stablehlo.send"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, is_host_transfer = false, source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>} : (tensor<1xi8>, !stablehlo.token) -> !stablehlo.token
        %got:2 = "stablehlo.recv"(%sent) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, is_host_transfer = false, source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>} : (!stablehlo.token) -> (tensor<1xi8>, !stablehlo.token)
        return %gathered, %shared, %sum, %got#0 : tensor<2xi8>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>
      } }"#;
    let results = ["2x2xs8=100,90,100,90", "2x1xs8=90,90", "2x1xs32=190,190", "2x1xs8=90,100"];
    assert_all_give(text, &["2x1xs8=100,90"], &results);
}

#[test]
fn a_dump_may_widen_a_reduction_and_keep_stale_shardings() {
    let text = "HloModule m, num_partitions=2
        add { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = bf16[] add(a, b) }
        ENTRY main.3_spmd { x = f32[2] parameter(0), sharding={devices=[2]<=[2]}
          ROOT y = f32[2] all-reduce(x), channel_id=1, replica_groups={{0,1}}, use_global_device_ids=true, to_apply=add }";
    assert_all_give(text, &["2x2xf32=1,2,3,4"], &["2x2xf32=4,6,4,6"]);
}

fn failing_device() -> Function {
    let mut options = Options::native();
    options.externs.push("step".to_owned());
    load(&options, FAILING_DEVICE)
}

#[test]
fn a_failing_device_stops_the_others() {
    let (function, steps) = (failing_device(), AtomicUsize::new(0));
    let handlers = |failing: Option<usize>, device| {
        let (mut handlers, steps) = (Handlers::new(), &steps);
        handlers.on_custom_call("step", move |request| {
            steps.fetch_add(1, Ordering::Relaxed);
            if Some(device) == failing && request.arguments[1].as_slice() == Some(&[1u32]) { 7 } else { 0 }
        });
        handlers
    };
    assert_eq!(function.run_on_devices(1, |device| handlers(None, device), &[]).unwrap(), [array("4xu32=6,6,6,6")]);
    assert_eq!(steps.swap(0, Ordering::Relaxed), 12);

    let error = function.run_on_devices(1, |device| handlers(Some(2), device), &[]).unwrap_err();
    assert_eq!(error.to_string(), "device 2: the custom call `step` failed with status 7");
    assert!(steps.into_inner() <= 8, "a device went on to the third trip");
}

#[test]
fn every_device_learns_of_a_failure_or_of_one_that_is_gone() {
    let function = failing_device();
    for calls in [true, false] {
        let kinds = function.on_devices(1, |device, instance| {
            let mut handlers = Handlers::new();
            handlers.on_custom_call("step", |_| if device == 1 { 7 } else { 0 });
            Ok((calls || device != 1).then(|| instance.run_with(&mut handlers, &[]).unwrap_err().kind()))
        });
        let other = Some(ErrorKind::Status(status::OTHER_DEVICE_FAILED));
        assert_eq!(kinds.unwrap(), [other, calls.then_some(ErrorKind::Status(7)), other, other]);
    }
}

#[test]
fn devices_out_of_step_end_with_an_error() {
    let lone_sum = format!(
        "HloModule m, replica_count=2 {ADD}
         sum {{ x = s32[] parameter(0)  ROOT y = s32[] all-reduce(x), replica_groups={{}}, to_apply=add }}
         keep {{ ROOT x = s32[] parameter(0) }}
         ENTRY m {{ r = u32[] replica-id()  x = s32[] convert(r)  ROOT y = s32[] conditional(x, x, x), branch_computations={{sum, keep}} }}"
    );
    let unanswered = "HloModule m, num_partitions=2 ENTRY m { t = token[] after-all()
        r = (s32[], u32[], token[]) recv(t), channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs={{0,1}}}
        d = (s32[], token[]) recv-done(r), channel_id=1
        ROOT x = s32[] get-tuple-element(d), index=0 }";
    for text in [&lone_sum, unanswered] {
        assert_eq!(run_split(text, &[]).unwrap_err().kind(), ErrorKind::Status(status::DEVICES_OUT_OF_STEP));
    }
}

#[test]
fn instances_stay_in_step_over_many_calls() {
    let function = load(&split(), EXCHANGES);
    let arguments = [array(EXCHANGES_ARGUMENT)];
    let calls = function.on_devices(1, |device, instance| {
        let own = function.signature().arguments_of(device, &arguments)?;
        (0..200).map(|_| instance.run(&own)).collect::<Result<Vec<_>>>()
    });
    for results in calls.unwrap() {
        assert!(results.iter().all(|later| *later == results[0]));
    }
}

#[test]
fn wrong_groups_are_refused() {
    for (operation, message) in [
        ("s32[3] all-reduce(x), replica_groups={{0,2}}, to_apply=add", "number 2, but the program has 2 replicas"),
        ("s32[3] all-reduce(x), replica_groups={{0,0},{1}}, to_apply=add", "stands twice"),
        ("s32[3] all-reduce(x), replica_groups={{0}}, to_apply=add", "every device must be in a group"),
        ("s32[3] all-to-all(x), replica_groups={}, dimensions={0}", "has no 2 equal parts"),
        ("s32[6] all-gather(x), replica_groups={}, dimensions={1}", "has no dimension 1"),
        ("s32[3] collective-permute(x), source_target_pairs={{0,1},{1,1}}", "only once"),
        ("s32[6] all-gather(x), replica_groups=mesh['i'=2] {'j'}, dimensions={0}", "no axis `j`"),
        ("s32[6] all-gather(x), replica_groups=[1,2]<=[3], dimensions={0}", "room for 2 devices, but names 3"),
    ] {
        let text =
            format!("HloModule m, replica_count=2 {ADD} ENTRY m {{ x = s32[3] parameter(0)  y = {operation}\n}}");
        let error = program(&text).import(&split()).err().expect(operation).to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_missing_count_is_named() {
    for (header, attributes, wanted) in [
        ("", "", Some("replica_count=N")),
        ("", ", replica_groups={{0}}, channel_id=1", Some("num_partitions=N")),
        ("HloModule m, replica_count=3", "", None),
    ] {
        let text = format!(
            "{header} ENTRY m {{ x = s32[1] parameter(0)  y = s32[2] all-gather(x), dimensions={{0}}{attributes} }}"
        );
        let error = program(&text).import(&split()).err().unwrap().to_string();
        assert_eq!(error.contains("count is missing"), wanted.is_some(), "{error}");
        assert!(error.contains(wanted.unwrap_or("s32[3]")), "{error}");
    }
}

#[test]
fn an_exchange_of_preds_reads_back_after_all_passes() {
    let text =
        "HloModule m, replica_count=2 ENTRY m { x = pred[1] parameter(0)  y = pred[2] all-gather(x), dimensions={0} }";
    let mut graph = program(text).import(&split()).unwrap();
    graph.optimise().unwrap();
    assert_eq!(run_split(&graph.to_hlo(), &[array("2x1xpred=1,0")]).unwrap(), [array("2x2xpred=1,0,1,0")]);
}
