//! Symbolic and bounded dimensions.

use hlolift::{Array, Arrays, ErrorKind, Options, status};

use crate::{array, program, run, run_with};

/// Adds each element's position, after asserting that their number is even.
const EVEN: &str = r#"
    func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
      %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xi32>) -> tensor<i32>
      %two = stablehlo.constant dense<2> : tensor<i32>
      %odd = stablehlo.remainder %n, %two : tensor<i32>
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %ok = stablehlo.compare EQ, %odd, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.custom_call @shape_assertion(%ok, %n) {error_message = "{0} is odd"} : (tensor<i1>, tensor<i32>) -> ()
      %r = call @numbered(%n, %x) : (tensor<i32>, tensor<?xi32>) -> tensor<?xi32>
      return %r : tensor<?xi32>
    }
    func.func private @numbered(%n: tensor<i32>, %x: tensor<?xi32>) -> tensor<?xi32> {
      %first = stablehlo.constant dense<0> : tensor<i32>
      %r = "stablehlo.case"(%first) ({
        %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
        %i = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
        %sum = stablehlo.add %x, %i : tensor<?xi32>
        stablehlo.return %sum : tensor<?xi32>
      }) : (tensor<i32>) -> tensor<?xi32>
      return %r : tensor<?xi32>
    }"#;

#[test]
fn sizes_reach_through_calls_and_regions() {
    let mut options = Options::native();
    options.shapes_like.push(array("4xs32=0"));
    assert_eq!(run_with(&options, EVEN, &[array("4xs32=10")]), [array("4xs32=10,11,12,13")]);
    options.shapes.push(("x".to_owned(), vec![2]));
    assert_eq!(run_with(&options, EVEN, &[array("2xs32=10")]), [array("2xs32=10,11")]);
}

#[test]
fn a_failed_assertion_speaks_in_the_exporters_words() {
    let mut options = Options::native();
    options.shapes.push(("arr_0".to_owned(), vec![3]));
    assert!(program(EVEN).import(&options).err().unwrap().to_string().starts_with("3 is odd\n"));
}

/// Instructions on `x`, an f32 array of `{N}` rows and 3 columns. `{N+2}` and `{2N}` are other lengths that follow.
const ON_ROWS: [&str; 14] = [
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
];

#[test]
fn a_bounded_array_gives_what_a_static_one_does_whatever_its_padding_holds() {
    const BOUND: usize = 6;
    let text = |instructions: &str, prefix: &str, n: usize| {
        let whole = format!(
            "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
             less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = pred[] compare(a, b), direction=LT }}
             ENTRY m {{ x = f32[{{N}},3] parameter(0)  zero = f32[] constant(0)  one = f32[] constant(1)
               far = s32[] constant(99)  {instructions} }}"
        );
        let lengths = [("{N}", n), ("{N+2}", n + 2), ("{2N}", 2 * n), ("{3N}", 3 * n)];
        lengths.iter().fold(whole, |text, (name, length)| text.replace(name, &format!("{prefix}{length}")))
    };
    for instructions in ON_ROWS {
        let function = program(&text(instructions, "<=", BOUND)).compile(&Options::native()).unwrap().load().unwrap();
        let call = |arguments: &[Array]| {
            function.signature().trim(&function.instance(1).unwrap().run(arguments).unwrap()).unwrap()
        };
        for rows in [1, 4, BOUND] {
            let values: Vec<f32> = (0..3 * rows).map(|i| ((i * i + 5) % 7) as f32).collect();
            let mut short = Arrays::default();
            short.push(Array::new(&[rows, 3], &values).unwrap());
            let wanted = run(&text(instructions, "", rows), &[Array::new(&[rows, 3], &values).unwrap()]);
            assert_eq!(call(&function.signature().arrange(&short, 0).unwrap()), wanted, "{instructions}");
            for garbage in [f32::NAN, -1e30, 2.0] {
                let padded =
                    Array::new(&[BOUND, 3], &[values.clone(), vec![garbage; 3 * (BOUND - rows)]].concat()).unwrap();
                assert_eq!(call(&[padded, array(&format!("s32={rows}"))]), wanted, "{instructions}");
            }
        }
    }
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
fn a_custom_call_takes_its_results_shapes_from_operands() {
    let text = "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
          %low = stablehlo.constant dense<0> : tensor<i32>
          %k = stablehlo.constant dense<2> : tensor<i32>
          %shape = stablehlo.reshape %k : (tensor<i32>) -> tensor<1xi32>
          %r = stablehlo.custom_call @stablehlo.dynamic_approx_top_k(%x, %low, %k, %shape) {called_computations = [@greater],
            indices_of_shape_operands = dense<3> : tensor<1xi64>, mhlo.backend_config = {reduction_dim = 0 : i64}}
            : (tensor<?xi32>, tensor<i32>, tensor<i32>, tensor<1xi32>) -> tensor<?xi32>
          return %r : tensor<?xi32> }
        func.func private @greater(%a: tensor<i32>, %b: tensor<i32>) -> tensor<i1> {
          %c = stablehlo.compare GT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
          return %c : tensor<i1> }";
    let mut options = Options::native();
    options.shapes.push(("x".to_owned(), vec![4]));
    assert_eq!(run_with(&options, text, &[array("4xs32=3,9,1,5")]), [array("2xs32=9,5")]);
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
