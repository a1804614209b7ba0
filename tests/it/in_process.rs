//! The JIT.

use hlolift::{ElementType, ErrorKind, Executor, Handlers, Input, Options, Program};

use crate::{array, assert_probabilities, example, program};

const X: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

#[test]
fn threads_share_one_function() {
    let function =
        Program::read(example("classify.mlir")).unwrap().compile(&Options::native()).unwrap().load().unwrap();
    std::thread::scope(|scope| {
        for threads in [1, 3] {
            let mut instance = function.instance(threads).unwrap();
            scope.spawn(move || {
                let mut probabilities = [0.0f32; 4];
                instance.call(&[X[..].into()], &mut [(&mut probabilities[..]).into()]).unwrap();
                assert_probabilities(&probabilities);
            });
        }
    });
}

#[test]
fn a_call_with_wrong_buffers_is_refused() {
    let function =
        Program::read(example("classify.mlir")).unwrap().compile(&Options::native()).unwrap().load().unwrap();
    let (mut instance, mut room) = (function.instance(1).unwrap(), [0.0f32; 4]);
    let faults = [
        instance.call(&[X[..5].into()], &mut [(&mut room[..]).into()]),
        instance.call(&[[0i32; 6][..].into()], &mut [(&mut room[..]).into()]),
        instance.call(&[(&array("3x2xf32=0")).into()], &mut [(&mut room[..]).into()]),
        instance.call(&[X[..].into()], &mut [(&mut room[..3]).into()]),
        instance.call(&[X[..].into()], &mut []),
    ];
    assert_eq!(faults.map(|fault| fault.unwrap_err().kind()), [ErrorKind::Invalid; 5]);
}

#[test]
fn weights_leave_the_arguments_and_lose_their_aliases() {
    let text = "HloModule m, input_output_alias={ {0}: (0, {}, may-alias), {1}: (1, {}, may-alias) }
        ENTRY main { w = f32[2] parameter(0)  x = f32[2] parameter(1)
          p = f32[2] multiply(w, x)  ROOT t = (f32[2], f32[2]) tuple(p, w) }";
    let mut options = Options::native();
    options.weights.insert("w", array("2xf32=2,3"));
    options.weights.insert("optimiser_state", array("f32=0"));
    let compiled = program(text).compile(&options).unwrap();
    let kept: Vec<_> =
        compiled.signature().parameters.iter().map(|parameter| (parameter.number, parameter.alias)).collect();
    assert_eq!(kept, [(1, Some(1))]);
    assert!(compiled.warnings()[0].contains("optimiser_state"));
    let results = compiled.load().unwrap().instance(1).unwrap().run(&[array("2xf32=10,100")]).unwrap();
    assert_eq!(results, [array("2xf32=20,300"), array("2xf32=2,3")]);
}

#[test]
fn unseeded_random_numbers_follow_the_seed_and_differ_between_trips() {
    let text = "func.func @main() -> (tensor<4000xf32>, tensor<4000xf32>) {
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %one = stablehlo.constant dense<1.0> : tensor<f32>
          %empty = stablehlo.constant dense<0.0> : tensor<4000xf32>
          %start = stablehlo.constant dense<0> : tensor<i32>
          %r:3 = stablehlo.while(%i = %start, %old = %empty, %new = %empty) : tensor<i32>, tensor<4000xf32>, tensor<4000xf32>
          cond {
            %trips = stablehlo.constant dense<20> : tensor<i32>
            %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          } do {
            %step = stablehlo.constant dense<1> : tensor<i32>
            %shape = stablehlo.constant dense<4000> : tensor<1xi64>
            %next = stablehlo.add %i, %step : tensor<i32>
            %drawn = stablehlo.rng %zero, %one, %shape, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<4000xf32>
            stablehlo.return %next, %new, %drawn : tensor<i32>, tensor<4000xf32>, tensor<4000xf32>
          }
          return %r#1, %r#2 : tensor<4000xf32>, tensor<4000xf32>
        }";
    let function = program(text).compile(&Options::native()).unwrap().load().unwrap();
    let draw = |seed| {
        function.instance(1).unwrap().run(&function.signature().arrange(&Default::default(), seed).unwrap()).unwrap()
    };
    let first = draw(1);
    assert!(first == draw(1) && first != draw(2) && first[0] != first[1]);
    let moment = |power| first[1].to_vec::<f32>().unwrap().iter().map(|x| x.powi(power)).sum::<f32>() / 4000.0;
    assert!(moment(1).abs() < 0.06 && (moment(2) - 1.0).abs() < 0.08 && (moment(4) - 3.0).abs() < 0.6);
}

#[test]
fn the_jit_can_be_sent_and_shared() {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(hlolift::Function, hlolift::Instance, hlolift::ShapeCache, hlolift::Compiled)>();
}

#[test]
#[cfg(feature = "ndarray")]
fn ndarray_views_must_be_dense_and_have_the_whole_shape() {
    use ndarray::{Array1, Array2, ArrayView2, s};

    let function =
        Program::read(example("classify.mlir")).unwrap().compile(&Options::native()).unwrap().load().unwrap();
    let (mut instance, x) = (function.instance(1).unwrap(), ArrayView2::from_shape((2, 3), &X).unwrap());
    let (mut rows, mut flat) = (Array2::<f32>::zeros((3, 2)), Array1::<f32>::zeros(4));
    instance.call(&[(&x).try_into().unwrap()], &mut [(&mut rows.slice_mut(s![1.., ..])).try_into().unwrap()]).unwrap();
    assert_probabilities(&rows.as_slice().unwrap()[2..]);
    assert!(instance.call(&[(&x).try_into().unwrap()], &mut [(&mut flat).try_into().unwrap()]).is_err());
    assert!(hlolift::Input::try_from(&x.t()).is_err());
}

#[test]
fn an_executor_serves_several_functions_and_updates_donated_arguments_in_place() {
    let load = |text: &str| Program::from_text(text).compile(&Options::native()).unwrap().load().unwrap();
    let doubles = "ENTRY e { x = f32[3] parameter(0)  ROOT y = f32[3] add(x, x) }";
    let donating = load(&format!("HloModule m, input_output_alias={{ {{}}: (0, {{}}) }}\n{doubles}"));
    let plain = load(doubles);
    let (executor, mut state) = (Executor::new(2), [1.0f32, 2.0, 3.0]);
    let mut call = |function, argument| {
        executor.call(function, &mut Handlers::new(), &[argument], &mut [(&mut state[..]).into()]).map(|()| state)
    };
    assert_eq!(call(&donating, Input::in_place(ElementType::F32)).unwrap(), [2.0, 4.0, 6.0]);
    assert_eq!(call(&plain, X[3..].into()).unwrap(), [8.0, 10.0, 12.0]);
    assert!(call(&plain, Input::in_place(ElementType::F32)).unwrap_err().to_string().contains("not donated"));
}
