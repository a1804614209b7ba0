func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %factor = stablehlo.custom_call @lapack_spotrf(%a) : (tensor<2x2xf32>) -> tensor<2x2xf32> loc("solver.py":7:1)
  return %factor : tensor<2x2xf32>
}
