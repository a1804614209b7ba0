//! Bounded dimensions.

use hlolift::{Array, Arrays, ElementType, ErrorKind, Function, Options, status};

use crate::{array, assert_close, program, run};

/// Instructions on `x`, an f32 array of `{N}` rows and 3 columns. `{N+2}` and `{2N}` are other lengths that follow.
const ON_ROWS: &[&str] = &[
    "r = f32[3] reduce(x, zero), dimensions={0}, to_apply=add",
    "r = f32[3,3] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    "r = f32[{N},{N}] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    "r = f32[{N},3] reverse(x), dimensions={0,1}",
    "r = f32[{N},3] sort(x), dimensions={0}, to_apply=less",
    "r = f32[{2N},3] concatenate(x, x), dimensions={0}",
    "r = f32[{N+2},3] pad(x, one), padding=1_1x0_0",
    "r = f32[{N},3] reduce-window(x, zero), window={size=3x1 pad=1_1x0_0}, to_apply=add",
    "t = f32[3,{N}] transpose(x), dimensions={1,0}  r = f32[{3N}] reshape(t)",
    "y = f32[1,{N},3] reshape(x)  k = f32[3,3,2] broadcast(one), dimensions={}
     r = f32[1,{N},2] convolution(y, k), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f",
    "r = f32[1,3] dynamic-slice(x, far, far), dynamic_slice_sizes={1,3}",
    "o = f32[9,3] broadcast(one), dimensions={}  r = f32[9,3] dynamic-update-slice(o, x, far, far)",
    "r = f32[3] gather(x, far), offset_dims={0}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=0, slice_sizes={1,3}",
    "i = s32[{N},3] convert(x)  o = f32[9] broadcast(one), dimensions={}
     r = f32[9] scatter(o, i, x), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=2, to_apply=add",
    "t = f32[3,{N}] transpose(x), dimensions={1,0}  r = (f32[3,1], s32[3,1]) topk(t), k=1, largest=true",
    "n = f32[{N},3] negate(x)  t = f32[3,{N}] transpose(n), dimensions={1,0}  r = (f32[3,1], s32[3,1]) topk(t), k=1, largest=false",
    "r = f32[{N},3] select-and-scatter(x, x, zero), window={size=3x1 pad=1_1x0_0}, select=not_less, scatter=add",
    "g = f32[3] broadcast(one), dimensions={}
     r = (f32[{N},3], f32[3], f32[3]) batch-norm-training(x, g, g), epsilon=1, feature_index=1",
    "g = f32[3] broadcast(one), dimensions={}
     r = (f32[{N},3], f32[3], f32[3]) batch-norm-grad(x, g, g, g, x), epsilon=1, feature_index=1",
    "c = c64[{N},2] fft(x), fft_type=RFFT, fft_length={3}  r = f32[{N},2] real(c)",
    "a = f32[{N},3] abs(x)  y = f32[{N},3,1,1] reshape(a)  r = f32[{N},3,1,1] cholesky(y), lower=true",
    "y = f32[{N},3,1] reshape(x)  r = f32[1,3,1] convolution(y, y), window={size=3 pad=1_1}, dim_labels=f0b_i0o->b0f",
];

/// Instructions that make `OUT` of `IN`, both like `x`. They spread whatever the padding holds.
const STEPS: &[&str] = &[
    "OUT = f32[{N},3] multiply(IN, IN)",
    "OUT = f32[{N},3] reverse(IN), dimensions={0}",
    "OUT = f32[{N},3] sort(IN), dimensions={0}, to_apply=less",
    "OUT = f32[{N},3] reduce-window(IN, zero), window={size=2x1 pad=0_1x0_0}, to_apply=add",
    "OUT.s = f32[3] reduce(IN, zero), dimensions={0}, to_apply=add  OUT.b = f32[6,3] broadcast(OUT.s), dimensions={1}
     OUT.c = f32[{S},3] slice(OUT.b), slice={[0:{S}], [0:3]}  OUT = f32[{N},3] subtract(IN, OUT.c)",
];

const BOUND: usize = 6;

/// A program for `n` rows, or with the prefix `<=` for at most so many. `first` makes `x` of the parameter `p`.
fn text(first: &str, instructions: &str, prefix: &str, n: usize) -> String {
    let whole = format!(
        "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
         less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = pred[] compare(a, b), direction=LT }}
         not_less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = pred[] compare(a, b), direction=GE }}
         ENTRY m {{ p = f32[{{N}},3] parameter(0)  zero = f32[] constant(0)  one = f32[] constant(1)
           far = s32[] constant(99)  {first}  {instructions} }}"
    );
    let lengths = [("{N}", n), ("{N+2}", n + 2), ("{2N}", 2 * n), ("{3N}", 3 * n)];
    let whole = whole.replace("{S}", &n.to_string());
    lengths.iter().fold(whole, |text, (name, length)| text.replace(name, &format!("{prefix}{length}")))
}

fn load(text: &str) -> Function {
    program(text).compile(&Options::native()).unwrap_or_else(|error| panic!("{error}")).load().unwrap()
}

fn trimmed(function: &Function, arguments: &[Array]) -> Vec<Array> {
    function.signature().trim(&function.instance(1).unwrap().run(arguments).unwrap()).unwrap()
}

/// The results for arrays that are not padded.
fn call(function: &Function, arguments: &[Array]) -> Vec<Array> {
    let mut arrays = Arrays::default();
    arguments.iter().for_each(|array| arrays.push(array.clone()));
    trimmed(function, &function.signature().arrange(&arrays, 0).unwrap())
}

/// The first rows of one array of small whole numbers.
fn rows(count: usize) -> Vec<f32> {
    (0..3 * count).map(|i| ((i * i + 5) % 7) as f32).collect()
}

#[track_caller]
fn assert_agree(got: &[Array], wanted: &[Array]) {
    assert!(got.iter().map(Array::ty).eq(wanted.iter().map(Array::ty)), "{got:?} is not {wanted:?}");
    for (got, wanted) in got.iter().zip(wanted) {
        if got.ty().element == ElementType::F32 {
            let [got, wanted] =
                [got, wanted].map(|x| x.to_vec::<f32>().unwrap().into_iter().map(f64::from).collect::<Vec<_>>());
            assert_close(&got, &wanted, 1e-5, 1e-5);
        } else {
            assert_eq!(got, wanted);
        }
    }
}

#[test]
fn a_bounded_array_gives_what_a_static_one_does() {
    for instructions in ON_ROWS {
        let first = "x = f32[{N},3] copy(p)";
        let function = load(&text(first, instructions, "<=", BOUND));
        for count in [1, 4, BOUND] {
            let x = [Array::new(&[count, 3], &rows(count)).unwrap()];
            assert_agree(&call(&function, &x), &run(&text(first, instructions, "", count), &x));
        }
    }
}

#[test]
fn garbage_in_the_padding_never_changes_a_result() {
    let mut rng = fastrand::Rng::with_seed(8);
    let mut below = |limit: usize| rng.usize(..limit);
    for instructions in ON_ROWS.iter().cycle().take(3 * ON_ROWS.len()) {
        let length = below(4);
        let step = |i: usize| {
            let input = if i == 0 { "p".to_owned() } else { format!("v{i}") };
            let step = if i == length { "OUT = f32[{N},3] copy(IN)" } else { STEPS[below(STEPS.len())] };
            step.replace("IN", &input).replace("OUT", &if i == length { "x".to_owned() } else { format!("v{}", i + 1) })
                + "\n"
        };
        let text = text(&(0..=length).map(step).collect::<String>(), instructions, "<=", BOUND);
        let function = load(&text);
        for count in 0..BOUND {
            let wanted = call(&function, &[Array::new(&[count, 3], &rows(count)).unwrap()]);
            for _ in 0..8 {
                let garbage = |_| {
                    let any = f32::from_bits(below(1 << 32) as u32);
                    [any, any, f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 2.0][below(7)]
                };
                let padded: Vec<_> = rows(count).into_iter().chain((3 * count..3 * BOUND).map(garbage)).collect();
                let arguments = [Array::new(&[BOUND, 3], &padded).unwrap(), array(&format!("s32={count}"))];
                assert_eq!(trimmed(&function, &arguments), wanted, "{count} rows of {padded:?} in\n{text}");
            }
        }
    }
}

#[test]
fn a_size_is_inferred_where_the_text_calls_an_array_static() {
    let positions = "c = f32[{N},1] slice(p), slice={[0:{S}], [0:1]}  k = f32[{N}] reshape(c)  i = f32[{S}] iota(), iota_dimension=0
        s = (f32[{N}], f32[{S}]) sort(k, i), dimensions={0}, to_apply=less_first  j = f32[{S}] get-tuple-element(s), index=1
        o = f32[{S}] broadcast(one), dimensions={}  a = f32[{S}] add(j, o)  b = f32[{S},1] reshape(a)";
    let less_first =
        "less_first { a = f32[] parameter(0)  b = f32[] parameter(1)  i = f32[] parameter(2)  j = f32[] parameter(3)
        c = pred[] compare(a, b), direction=LT }";
    let sum = "r = f32[] reduce(b, zero), dimensions={0,1}, to_apply=add";
    let function = load(&format!("{less_first}\n{}", text(positions, sum, "<=", BOUND)));
    assert_eq!(call(&function, &[array("4x3xf32=1")]), [array("f32=10")]);
}

#[test]
fn same_padding_follows_the_size() {
    // Windows of 3 that step by 2 have one element of padding in front of an odd size, and none in front of an even one.
    let call_of = |target: &str, window: &str| format!(r#"window={{{window}}}, custom_call_target="Dynamic{target}""#);
    let pooling = |target| call_of(target, "size=1x3x1 stride=1x2x1 pad=0_0x0_1x0_0");
    let convolution =
        |target, window, labels| format!("{}, dim_labels={labels}, padding_type=PADDING_SAME", call_of(target, window));
    let instructions = format!(
        "k = f32[3,1,1] constant({{ {{{{1}}}}, {{{{10}}}}, {{{{100}}}} }})
         pooled = f32[1,<=3,1] custom-call(x, zero), {}, called_computations={{add}}
         spread = f32[1,<=6,1] custom-call(x, pooled, zero), {}, called_computations={{not_less, add}}
         y = f32[1,<=3,1] custom-call(x, k), {}
         dk = f32[3,1,1] custom-call(x, pooled), {}
         n = s32[] get-dimension-size(x), dimensions={{1}}  sizes = s32[3] broadcast(n), dimensions={{}}
         dx = f32[1,<=6,1] custom-call(sizes, pooled, k), {}
         r = (f32[1,<=3,1], f32[1,<=6,1], f32[1,<=3,1], f32[3,1,1], f32[1,<=6,1]) tuple(pooled, spread, y, dk, dx)",
        pooling("ReduceWindowSamePadding"),
        pooling("SelectAndScatterSamePadding"),
        convolution("ConvolutionForward", "size=3 stride=2 pad=0_1", "b0f_0io->b0f"),
        convolution("ConvolutionKernelGrad", "size=3 pad=0_1 rhs_dilate=2", "f0b_i0o->0bf"),
        convolution("ConvolutionInputGrad", "size=3 pad=2_1 lhs_dilate=2", "b0f_0oi->b0f"),
    );
    let first = "c = f32[<=6,1] slice(p), slice={[0:6], [0:1]}  x = f32[1,<=6,1] reshape(c)";
    let function = load(&text(first, &instructions, "<=", BOUND));
    let odd = ["1x2x1xf32=3,5", "1x3x1xf32=0,3,5", "1x2x1xf32=210,32", "3x1x1xf32=10,18,6", "1x3x1xf32=30,503,50"];
    assert_agree(&call(&function, &[array("3x3xf32=1,0,0,2,0,0,3,0,0")]), &odd.map(array));
    let even = ["1x1x1xf32=3", "1x2x1xf32=0,3", "1x1x1xf32=21", "3x1x1xf32=3,6,0", "1x2x1xf32=300,30"];
    assert_agree(&call(&function, &[array("2x3xf32=1,0,0,2,0,0")]), &even.map(array));
}

#[test]
fn one_branch_may_be_static_where_another_is_bounded() {
    let text =
        "cut { x = s32[3] parameter(0)  n = s32[] constant(1)  y = s32[<=3] set-dimension-size(x, n), dimensions={0} }
        whole { x = s32[3] parameter(0) }
        ENTRY m { p = pred[] parameter(0)  x = s32[3] parameter(1)
          y = s32[<=3] conditional(p, x, x), true_computation=cut, false_computation=whole }";
    assert_eq!(run(text, &["pred=true", "3xs32=7"].map(array))[1], array("s32=1"));
    assert_eq!(run(text, &["pred=false", "3xs32=7"].map(array))[1], array("s32=3"));
}

#[test]
fn a_size_outside_its_bound_is_a_status() {
    let set = "x = s32[3] parameter(0)  n = s32[] parameter(1)  y = s32[<=3] set-dimension-size(x, n), dimensions={0}";
    let given = "x = s32[<=3] parameter(0)  y = s32[<=3] reverse(x), dimensions={0}";
    let printed = program(given).import(&Options::native()).unwrap().to_hlo();
    for text in [set, given, &printed] {
        let function = program(text).compile(&Options::native()).unwrap().load().unwrap();
        let call = |size| function.instance(1).unwrap().run(&[array("3xs32=1"), array(&format!("s32={size}"))]);
        let failure = Some(ErrorKind::Status(status::SIZE_OUT_OF_BOUNDS));
        let outcomes = [-1, 0, 3, 4, i32::MAX].map(|size| call(size).err().map(|error| error.kind()));
        assert_eq!(outcomes, [failure, None, None, failure, failure], "{text}");
    }
}

#[test]
fn a_size_of_one_is_broadcast() {
    let function =
        load("x = s32[<=3,<=2] parameter(0)  y = s32[<=3,<=2] parameter(1)  z = s32[<=3,<=2] subtract(x, y)");
    for (x, y, difference) in [
        ("1x2xs32=10,20", "3x1xs32=1,2,3", "3x2xs32=9,19,8,18,7,17"),
        ("2x2xs32=10,20,30,40", "1x1xs32=1", "2x2xs32=9,19,29,39"),
        ("1x2xs32=10,20", "1x2xs32=1,2", "1x2xs32=9,18"),
    ] {
        assert_eq!(call(&function, &[x, y].map(array)), [array(difference)]);
    }
    let function = load(
        "func.func @main(%x: tensor<?xi32, #stablehlo.bounds<3>>, %n: tensor<1xi32>) -> tensor<?xi32, #stablehlo.bounds<3>> {
           %y = stablehlo.dynamic_broadcast_in_dim %x, %n, dims = [0]
             : (tensor<?xi32, #stablehlo.bounds<3>>, tensor<1xi32>) -> tensor<?xi32, #stablehlo.bounds<3>>
           return %y : tensor<?xi32, #stablehlo.bounds<3>> }",
    );
    assert_eq!(call(&function, &["1xs32=7", "1xs32=2"].map(array)), [array("2xs32=7,7")]);
}

#[test]
fn a_reshape_splits_and_merges() {
    for (from, to, given, wanted) in [
        ("<=6,2,<=3", "2,<=3,<=6] reshape(x)", "4x2x1", "2x2x2"),
        ("<=6,<=4", "<=2,3,2,<=2] reshape(x)", "3x2", "1x3x2x1"),
        ("<=3,4", "<=4,<=3] reshape(x), inferred_dimension=1", "2x4", "4x2"),
        ("<=2,<=3,<=4", "<=6,<=4] reshape(x)", "2x2x2", "4x2"),
    ] {
        let function = load(&format!("x = f32[{from}] parameter(0)  y = f32[{to}"));
        let counting = |shape: &str| {
            let shape: Vec<usize> = shape.split('x').map(|size| size.parse().unwrap()).collect();
            Array::new(&shape, &(0..shape.iter().product()).map(|i: usize| i as f32).collect::<Vec<_>>()).unwrap()
        };
        assert_eq!(call(&function, &[counting(given)]), [counting(wanted)], "{from} to {to}");
    }
}
