// As JAX would export it, it gives the buffer of `x` to `seen`, the first result of that type.
func.func public @main(
    %count: tensor<i32> {tf.aliasing_output = 1 : i32} loc("state['count']"),
    %heat: tensor<512x512xf32> {tf.aliasing_output = 2 : i32} loc("state['field'].heat"),
    %none: tensor<0xf32> {tf.aliasing_output = 3 : i32} loc("state['field'].none"),
    %x: tensor<2xf32> {tf.aliasing_output = 0 : i32} loc("state['x']"),
    %gain: tensor<f32> loc("control.gains[0]"),
    %spare: tensor<0x3xf32> loc("control.spare"),
    %u: tensor<2xf32> loc("control.default"))
    -> (tensor<2xf32> {jax.result_info = "result.sensors['seen']"},
        tensor<i32> {jax.result_info = "result.next['count']"},
        tensor<512x512xf32> {jax.result_info = "result.next['field'].heat"},
        tensor<0xf32> {jax.result_info = "result.next['field'].none"},
        tensor<2xf32> {jax.result_info = "result.next['x']"}) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %counted = stablehlo.add %count, %one : tensor<i32>
  %spread = stablehlo.broadcast_in_dim %gain, dims = [] : (tensor<f32>) -> tensor<512x512xf32>
  %sine = stablehlo.sine %heat : tensor<512x512xf32>
  %heated = stablehlo.add %sine, %spread : tensor<512x512xf32>
  %gains = stablehlo.broadcast_in_dim %gain, dims = [] : (tensor<f32>) -> tensor<2xf32>
  %push = stablehlo.multiply %gains, %u : tensor<2xf32>
  %moved = stablehlo.add %x, %push : tensor<2xf32>
  %seen = stablehlo.negate %x : tensor<2xf32>
  return %seen, %counted, %heated, %none, %moved
    : tensor<2xf32>, tensor<i32>, tensor<512x512xf32>, tensor<0xf32>, tensor<2xf32>
}
