// Multiplies any number of rows by a matrix.
func.func @main(%x: tensor<?x3xf32> loc("x")) -> tensor<?x2xf32> {
  %w = stablehlo.constant dense<[[1.0, 0.0], [1.0, 10.0], [1.0, 100.0]]> : tensor<3x2xf32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<?x3xf32>, tensor<3x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
