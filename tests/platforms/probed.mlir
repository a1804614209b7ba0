// A product that threads share, and a custom call from which to walk the stack.
func.func @main(%x: tensor<256x256xf32>, %y: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %product = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32>
  %probed = stablehlo.custom_call @probe(%product) : (tensor<256x256xf32>) -> tensor<256x256xf32>
  return %probed : tensor<256x256xf32>
}
