// Each of four devices holds two rows of x. It gives them less the mean row, and all give that mean.
module @centre attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["rows"=4]>
  func.func public @main(%x: tensor<8x2xf32>) -> (tensor<8x2xf32>, tensor<2xf32>) {
    %0:2 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"rows"}, {}]>]
        out_shardings=[<@mesh, [{"rows"}, {}]>, <@mesh, [{}]>] manual_axes={"rows"} (%rows: tensor<2x2xf32>) {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %own = stablehlo.reduce(%rows init: %zero) applies stablehlo.add across dimensions = [0]
          : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
      %sum = "stablehlo.all_reduce"(%own) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
          replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, use_global_device_ids}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
      }) : (tensor<2xf32>) -> tensor<2xf32>
      %count = stablehlo.constant dense<8.0> : tensor<2xf32>
      %mean = stablehlo.divide %sum, %count : tensor<2xf32>
      %means = stablehlo.broadcast_in_dim %mean, dims = [1] : (tensor<2xf32>) -> tensor<2x2xf32>
      %centred = stablehlo.subtract %rows, %means : tensor<2x2xf32>
      sdy.return %centred, %mean : tensor<2x2xf32>, tensor<2xf32>
    } : (tensor<8x2xf32>) -> (tensor<8x2xf32>, tensor<2xf32>)
    return %0#0, %0#1 : tensor<8x2xf32>, tensor<2xf32>
  }
}
