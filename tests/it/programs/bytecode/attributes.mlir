// Every result depends on how some kind of attribute is read. All of it exists in StableHLO 0.9.0.
module @attributes {
  func.func public @main(%x: tensor<2x4xf32> loc("params['größe']"), %n: tensor<i32> loc("n"))
      -> (tensor<1x2x3xf32>, tensor<4x4xf32>, tensor<2x4xf32>, tensor<2x2xf32>, tensor<2x3xf32>, tensor<2x4xf32>,
          tensor<10xi1>, tensor<3xi32>, tensor<2xcomplex<f32>>, tensor<2x4xf32>) {
    %rows = stablehlo.reshape %x : (tensor<2x4xf32>) -> tensor<2x4x1xf32>
    %kernel = stablehlo.constant dense<[[[1.0]], [[10.0]]]> : tensor<2x1x1xf32>
    %convolved = stablehlo.convolution(%rows, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[f, b, 0],
        window = {stride = [2], pad = [[2, 1]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (tensor<2x4x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x3xf32>
    %product = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0]
        : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<4x4xf32> loc("dot"(callsite("layers.py":12:3 at "model.py":40:1)))
    %sorted = "stablehlo.sort"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %after = stablehlo.compare GT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %after : tensor<i1>
    }) : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %columns = stablehlo.constant dense<[3, 1]> : tensor<2xi32>
    %gathered = "stablehlo.gather"(%x, %columns) {slice_sizes = array<i64: 2, 1>, dimension_numbers = #stablehlo.gather<
        offset_dims = [0], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>}
        : (tensor<2x4xf32>, tensor<2xi32>) -> tensor<2x2xf32>
    %half = stablehlo.constant dense<0.5> : tensor<f32>
    %padded = stablehlo.pad %x, %half, low = [0, -2], high = [0, 1], interior = [0, 0]
        : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x3xf32>
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %looped:2 = stablehlo.while(%i = %zero, %sum = %x) : tensor<i32>, tensor<2x4xf32> cond {
      %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %i, %one : tensor<i32>
      %larger = func.call @"add them"(%sum, %sorted) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
      stablehlo.return %next, %larger : tensor<i32>, tensor<2x4xf32>
    }
    %flags = stablehlo.constant dense<[true, false, false, true, true, false, false, false, false, true]> : tensor<10xi1>
    %all = stablehlo.constant dense<true> : tensor<10xi1>
    %flipped = stablehlo.xor %flags, %all : tensor<10xi1>
    %nibbles = stablehlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
    %widened = stablehlo.convert %nibbles : (tensor<3xi4>) -> tensor<3xi32>
    %complex = stablehlo.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : tensor<2xcomplex<f32>>
    %spectrum = stablehlo.fft %complex, type = IFFT, length = [2] : (tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>>
    %ones = stablehlo.constant dense<1.0> : tensor<2xf32>
    %normalised = "stablehlo.batch_norm_inference"(%x, %ones, %ones, %ones, %ones) {epsilon = 3.0 : f32, feature_index = 0 : i64}
        : (tensor<2x4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x4xf32>
    return %convolved, %product, %sorted, %gathered, %padded, %looped#1, %flipped, %widened, %spectrum, %normalised
        : tensor<1x2x3xf32>, tensor<4x4xf32>, tensor<2x4xf32>, tensor<2x2xf32>, tensor<2x3xf32>, tensor<2x4xf32>,
          tensor<10xi1>, tensor<3xi32>, tensor<2xcomplex<f32>>, tensor<2x4xf32>
  }
  func.func private @"add them"(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>) -> tensor<2x4xf32> {
    %sum = stablehlo.add %a, %b : tensor<2x4xf32>
    return %sum : tensor<2x4xf32>
  }
}
