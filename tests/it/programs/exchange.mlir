// Three times: asks the host for two numbers, adds them to `x`, has `scale` multiply the sum, and reports it.
func.func @main(%x: tensor<2xf32> loc("x")) -> tensor<2xf32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %first = stablehlo.after_all : !stablehlo.token
  %last:3 = stablehlo.while(%i = %start, %sum = %x, %token = %first) : tensor<i32>, tensor<2xf32>, !stablehlo.token
  cond {
    %trips = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %asked = "stablehlo.send"(%i, %token) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>, is_host_transfer = true}
      : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %fed:2 = "stablehlo.infeed"(%asked) {infeed_config = ""} : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
    %added = stablehlo.add %sum, %fed#0 : tensor<2xf32>
    %scaled = stablehlo.custom_call @scale(%added) {backend_config = "2"} : (tensor<2xf32>) -> tensor<2xf32>
    %told = "stablehlo.outfeed"(%scaled, %fed#1) {outfeed_config = ""} : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %scaled, %told : tensor<i32>, tensor<2xf32>, !stablehlo.token
  }
  return %last#1 : tensor<2xf32>
}
