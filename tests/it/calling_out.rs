//! Custom calls, callbacks and feeds, answered by closures.

use std::cell::RefCell;

use hlolift::{Array, Arrays, ErrorKind, Function, Handlers, Options, Program, Request, RequestKind, status};

use crate::{array, program, test_program};

fn declaring(target: &str) -> Options {
    let mut options = Options::native();
    options.externs.push(target.to_owned());
    options
}

/// The program with and without optimisation, and after it is printed as HLO and read back.
fn every_way(program: &Program, options: &Options) -> [Function; 3] {
    let (printed, mut unoptimised) = (Program::from_text(program.import(options).unwrap().to_hlo()), options.clone());
    unoptimised.unoptimised = true;
    [(program, options), (program, &unoptimised), (&printed, options)]
        .map(|(program, options)| program.compile(options).unwrap().load().unwrap())
}

fn arguments_of(request: &Request) -> Vec<Array> {
    request.arguments.iter().map(|buffer| buffer.try_into().unwrap()).collect()
}

/// Asserts what a program of `s32[] x = 1` and `s32[40] big = 2` passes to `note`, whose results are all 5.
#[track_caller]
fn assert_notes(text: &str, wanted: &[&str]) {
    let text = text.replace("NOTE", r#"custom_call_target="note""#);
    for function in every_way(&program(&text), &declaring("note")) {
        let (mut notes, mut handlers) = (Vec::new(), Handlers::new());
        handlers.on_custom_call("note", |request| {
            notes.extend(arguments_of(&request));
            request.results.iter_mut().for_each(|result| result.as_mut_slice().unwrap().fill(5i32));
            0
        });
        function.instance(1).unwrap().run_with(&mut handlers, &[array("s32=1"), array("40xs32=2")]).unwrap();
        drop(handlers);
        assert_eq!(notes, wanted.iter().map(|text| array(text)).collect::<Vec<_>>());
    }
}

const PARAMETERS: &str = "x = s32[] parameter(0)  big = s32[40] parameter(1)  zero = s32[] constant(0)";

#[test]
fn equal_unused_and_empty_calls_all_run_in_the_order_of_the_text() {
    assert_notes(
        &format!(
            "{PARAMETERS}  a = s32[] custom-call(zero), NOTE  b = s32[] custom-call(zero), NOTE  c = () custom-call(x), NOTE
             d = s32[0] custom-call(big), NOTE  y = s32[] add(x, x)  e = s32[] custom-call(y), NOTE
             f = s32[] custom-call(a), NOTE  ROOT r = (s32[], s32[]) tuple(f, e)"
        ),
        &["s32=0", "s32=0", "s32=1", "40xs32=2", "s32=2", "s32=5"],
    );
}

#[test]
fn a_loop_that_nothing_reads_makes_its_invariant_calls_on_every_trip() {
    let text = |trips: usize, in_condition: &str| {
        format!(
            "more {{ s = (s32[], s32[40]) parameter(0)  i = s32[] get-tuple-element(s), index=0  {in_condition}
               n = s32[] constant({trips})  ROOT c = pred[] compare(i, n), direction=LT }}
             step {{ s = (s32[], s32[40]) parameter(0)  i = s32[] get-tuple-element(s), index=0
               v = s32[40] get-tuple-element(s), index=1  w = s32[40] multiply(v, v)  e = s32[40] custom-call(w), NOTE
               one = s32[] constant(1)  j = s32[] add(i, one)  ROOT t = (s32[], s32[40]) tuple(j, v) }}
             ENTRY m {{ {PARAMETERS}  s = (s32[], s32[40]) tuple(zero, big)
               w = (s32[], s32[40]) while(s), condition=more, body=step  ROOT r = s32[] negate(x) }}"
        )
    };
    for trips in [0, 1, 3] {
        assert_notes(&text(trips, ""), &vec!["40xs32=4"; trips]);
    }
    assert_notes(&text(0, "e = () custom-call(i), NOTE"), &["s32=0"]);
    assert_notes(&text(1, "e = () custom-call(i), NOTE"), &["s32=0", "40xs32=4", "s32=1"]);
}

#[test]
fn only_the_branch_that_is_taken_calls_and_a_large_callee_calls_each_time() {
    let chain: String = (0..1100).map(|i| format!("v{} = s32[] xor(v{i}, v0)\n", i + 1)).collect();
    assert_notes(
        &format!(
            "large {{ v0 = s32[] parameter(0)  {chain}  ROOT e = () custom-call(v1100), NOTE }}
             other {{ v = s32[] parameter(0)  n = s32[] negate(v)  ROOT e = () custom-call(n), NOTE }}
             ENTRY m {{ {PARAMETERS}  a = () call(x), to_apply=large
               b = () conditional(x, x, x), branch_computations={{large, other}}
               c = () call(zero), to_apply=large  d = () call(x), to_apply=large  ROOT r = s32[] negate(x) }}"
        ),
        &["s32=1", "s32=-1", "s32=0", "s32=1"],
    );
}

#[test]
fn layouts_aliases_and_configurations_are_honoured() {
    let mlir = r#"func.func @main(%x: tensor<2x3xi32>) -> (tensor<2x3xi32>, tensor<2x3xi32>) {
          %t = stablehlo.create_token : !stablehlo.token
          %y:2 = stablehlo.custom_call @count(%t, %x) {backend_config = "a\00\FF",
            operand_layouts = [dense<> : tensor<0xindex>, dense<[0, 1]> : tensor<2xindex>],
            result_layouts = [dense<> : tensor<0xindex>, dense<[0, 1]> : tensor<2xindex>],
            output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 1, operand_tuple_indices = []>]}
            : (!stablehlo.token, tensor<2x3xi32>) -> (!stablehlo.token, tensor<2x3xi32>)
          return %y#1, %x : tensor<2x3xi32>, tensor<2x3xi32> }"#;
    let hlo = r#"x = s32[2,3] parameter(0)
        y = s32[2,3]{0,1} custom-call(x), custom_call_target="count", operand_layout_constraints={s32[2,3]{0,1}},
          output_to_operand_aliasing={{}: (0, {})}, backend_config="a\000\377"
        ROOT r = (s32[2,3], s32[2,3]) tuple(y, x)"#;
    let (x, mut handlers) = (array("2x3xs32=10,20,30,40,50,60"), Handlers::new());
    handlers.on_custom_call("count", |request| {
        assert_eq!((request.config, request.arguments[0].as_ptr()), (&b"a\0\xFF"[..], request.results[0].as_ptr()));
        request.results[0].as_mut_slice::<i32>().unwrap().iter_mut().zip(0..).for_each(|(y, place)| *y += place);
        0
    });
    for function in [mlir, hlo].into_iter().flat_map(|text| every_way(&program(text), &declaring("count"))) {
        let results = function.instance(1).unwrap().run_with(&mut handlers, std::slice::from_ref(&x)).unwrap();
        assert_eq!(results, [array("2x3xs32=10,22,34,41,53,65"), x.clone()]);
    }
}

#[test]
fn a_callback_sees_the_types_of_the_text_and_may_set_any_bits() {
    let text = r#"z = c64[1] parameter(0)  h = f8e5m2[2] parameter(1)
        ROOT r = (c64[1], pred[8], u4[2]) custom-call(z, h), custom_call_target="xla_ffi_python_cpu_callback",
          backend_config={index = 3 : ui64}"#;
    let (arguments, mut handlers) =
        ([Array::new(&[1], &[[1.0f32, 2.0]]).unwrap(), array("2xf8e5m2=1,2")], Handlers::new());
    handlers.on(RequestKind::Callback, |_| 1).on_index(RequestKind::Callback, 3, |request| {
        assert_eq!(arguments_of(&request), arguments);
        request.results[0].bytes_mut().copy_from_slice(request.arguments[0].bytes());
        request.results[1..].iter_mut().for_each(|result| result.bytes_mut().fill(0xF2));
        0
    });
    for function in every_way(&program(text), &Options::native()) {
        let results = function.instance(1).unwrap().run_with(&mut handlers, &arguments).unwrap();
        assert_eq!(results, [arguments[0].clone(), array("8xpred=true"), array("2xu4=2")]);
    }
}

#[test]
fn a_receive_waits_for_the_send_that_it_answers() {
    let text = "x = s32[] parameter(0)  t = token[] after-all()
        r = (s32[], u32[], token[]) recv(t), channel_id=2, is_host_transfer=true
        s = (s32[], u32[], token[]) send(x, t), channel_id=1, is_host_transfer=true
        sent = token[] send-done(s), channel_id=1, is_host_transfer=true
        got = (s32[], token[]) recv-done(r), channel_id=2, is_host_transfer=true
        ROOT y = s32[] get-tuple-element(got), index=0";
    for function in every_way(&program(text), &Options::native()) {
        let (sent, mut handlers) = (std::cell::Cell::new(0), Handlers::new());
        handlers.on_index(RequestKind::Send, 1, |request| sent.replace(request.arguments[0].as_slice().unwrap()[0]));
        handlers.on_index(RequestKind::Receive, 2, |request| {
            request.results[0].as_mut_slice().unwrap()[0] = sent.get() + 1;
            0
        });
        let results = function.instance(1).unwrap().run_with(&mut handlers, &[array("s32=41")]);
        drop(handlers);
        assert_eq!(results.unwrap(), [array("s32=42")]);
    }
}

#[test]
fn a_status_a_panic_a_missing_handler_and_an_empty_feed_each_stop_the_program() {
    let function = Program::read(test_program("exchange.mlir")).unwrap().compile(&declaring("scale")).unwrap();
    let (function, reports) = (function.load().unwrap(), RefCell::new(Vec::new()));
    let mut instance = function.instance(2).unwrap();
    let mut attempt = |feed: &[&str], scale: fn(Request) -> i32| {
        let (mut handlers, mut arrays) = (Handlers::new(), Arrays::default());
        feed.iter().for_each(|text| arrays.push(array(text)));
        handlers.feed(arrays).on_custom_call("scale", scale).on(RequestKind::Send, |_| 0);
        handlers.on(RequestKind::Outfeed, |request| {
            reports.borrow_mut().extend(arguments_of(&request));
            0
        });
        let outcome = instance.run_with(&mut handlers, &[array("2xf32=0")]);
        (outcome.map_err(|error| (error.kind(), error.to_string())), reports.take().len())
    };
    let copy = |request: Request| {
        request.results[0].bytes_mut().copy_from_slice(request.arguments[0].bytes());
        0
    };
    let failure = |kind, message: &str, reports| (Err((kind, message.to_owned())), reports);
    assert_eq!(
        attempt(&["2xf32=1"], |_| -3),
        failure(ErrorKind::Status(-3), "the custom call `scale` failed with status -3", 0)
    );
    let panicked = "the handler of the custom call `scale` panicked: no";
    assert_eq!(attempt(&["2xf32=1"], |_| panic!("no")), failure(ErrorKind::Panic, panicked, 0));
    let run_out = "the feed has run out, and the infeed asks for f32[2]";
    assert_eq!(attempt(&["2x2xf32=1"], copy), failure(ErrorKind::Invalid, run_out, 2));
    assert_eq!(attempt(&["2x2xf32=1,2,30,40", "2xf32=500"], copy), (Ok(vec![array("2xf32=531,542")]), 3));
    let unanswered = instance.run(&[array("2xf32=0")]).unwrap_err();
    assert_eq!(unanswered.kind(), ErrorKind::Status(status::NO_HANDLER));
    assert_eq!(unanswered.to_string(), "the send on channel 5 has no handler");
}

#[test]
fn what_cannot_be_a_call_is_refused() {
    let refusal = |text: &str, options: &Options| program(text).compile(options).err().unwrap().to_string();
    let call = r#"x = f32[2] parameter(0)  ROOT y = f32[3] custom-call(x), custom_call_target="f""#;
    assert!(refusal(call, &Options::native()).contains("`--extern f`"));
    assert!(refusal(call, &declaring("f(); int g")).contains("cannot name the C function"));
    assert!(
        refusal(&format!("{call}, output_to_operand_aliasing={{{{}}: (0, {{}})}}"), &declaring("f")).contains("alias")
    );
    let in_reducer = r#"add { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] custom-call(a, b), custom_call_target="f" }
        ENTRY m { x = f32[2] parameter(0)  z = f32[] constant(0)  r = f32[] reduce(x, z), dimensions={0}, to_apply=add }"#;
    assert!(refusal(in_reducer, &declaring("f")).contains("cannot call out"));
}

#[test]
fn a_bounded_array_leaves_without_its_padding_and_its_size_is_checked_on_return() {
    let text = r#"x = s32[<=3] parameter(0)  ROOT y = s32[<=3] custom-call(x), custom_call_target="f""#;
    let function = program(text).compile(&declaring("f")).unwrap().load().unwrap();
    let returning = |size: i32| {
        let mut handlers = Handlers::new();
        handlers.on_custom_call("f", move |request| {
            assert_eq!(arguments_of(&request), [array("3xs32=9,9,0"), array("s32=2")]);
            request.results[1].as_mut_slice().unwrap()[0] = size;
            0
        });
        let results = function.instance(1).unwrap().run_with(&mut handlers, &[array("3xs32=9"), array("s32=2")]);
        results.map(|results| results[1].clone()).map_err(|error| error.kind())
    };
    assert_eq!([3, 4].map(returning), [Ok(array("s32=3")), Err(ErrorKind::Status(status::SIZE_OUT_OF_BOUNDS))]);
}
