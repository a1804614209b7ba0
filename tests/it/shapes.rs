//! Symbolic dimensions.

use hlolift::Options;

use crate::{array, program, run_with};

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
