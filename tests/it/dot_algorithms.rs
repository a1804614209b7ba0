//! A dot's `algorithm` is honoured or refused.

use hlolift::{Array, ErrorKind, Options};

use crate::{program, run};

/// The square of a number in both languages, whose operands have this format and which takes so many products.
fn squares(format: &str, products: usize) -> [String; 2] {
    let suffix = if products == 1 { String::new() } else { format!("_x{products}") };
    let hlo = format!(
        "x = f32[1] parameter(0)
         y = f32[] dot(x, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}, algorithm=dot_{format}_{format}_f32{suffix}"
    );
    let mlir = format!(
        "func.func @main(%x: tensor<1xf32>) -> tensor<f32> {{
           %y = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0], algorithm = <lhs_precision_type = {format},
             rhs_precision_type = {format}, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
             num_primitive_operations = {products}, allow_imprecise_accumulation = false>
             : (tensor<1xf32>, tensor<1xf32>) -> tensor<f32>
           return %y : tensor<f32> }}"
    );
    [hlo, mlir]
}

#[test]
fn operands_are_rounded_and_split_as_asked() {
    let bit = |place: i32| 0.5f32.powi(place);
    for (format, products, x, square) in [
        ("bf16", 1, 1.0 + bit(9), 1.0),
        ("f16", 1, 1.0 + bit(9) + bit(12), 1.0 + bit(8) + bit(18)),
        ("tf32", 1, (1.0 + bit(9) + bit(12)) * bit(-20), (1.0 + bit(8) + bit(18)) * bit(-40)),
        ("bf16", 3, 1.0 + bit(9), 1.0 + bit(8)),
        ("bf16", 3, f32::INFINITY, f32::INFINITY),
        ("bf16", 6, 1.0 + bit(9), 1.0 + bit(8) + bit(18)),
        ("f32", 1, 1.0 + bit(9), 1.0 + bit(8) + bit(18)),
    ] {
        for text in squares(format, products) {
            assert_eq!(run(&text, &[Array::new(&[1], &[x]).unwrap()])[0].to_vec::<f32>().unwrap(), [square], "{text}");
        }
    }
}

#[test]
fn other_algorithms_are_refused() {
    for text in [squares("f8E4M3FN", 3), squares("bf16", 2)].concat() {
        let error = program(&text).import(&Options::native()).err().expect(&text);
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("the algorithm"), "{error}");
    }
}
