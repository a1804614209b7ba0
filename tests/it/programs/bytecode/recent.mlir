// What later versions have added, and Shardy's attributes on MLIR's own types.
module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=4], device_ids=[3, 1, 2, 0]>
  func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x":(2)2, ?}p1]>})
      -> (tensor<f32>, tensor<4xf32>, tensor<4xui32>, tensor<4xui32>) {
    %rounded = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0], algorithm = <lhs_precision_type = bf16,
        rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
        num_primitive_operations = 1, allow_imprecise_accumulation = false> : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    %small = sdy.constant dense<[0.0, 1.0, 2.0, 3.0]> : tensor<4xf8E4M3FN>
    %kept = sdy.sharding_constraint %small <@mesh, [{}], replicated={"x"}> : tensor<4xf8E4M3FN>
    %exponents = stablehlo.convert %kept : (tensor<4xf8E4M3FN>) -> tensor<4xf32>
    %powers = stablehlo.exp2 %exponents : tensor<4xf32>
    %fused = stablehlo.fma %powers, %x, %exponents : tensor<4xf32>
    %ids:2 = sdy.manual_computation() in_shardings=[] out_shardings=[<@mesh, [{"x"}]>, <@mesh, [{"x"}]>] manual_axes={"x"} () {
      %id = stablehlo.partition_id : tensor<ui32>
      %own = stablehlo.reshape %id : (tensor<ui32>) -> tensor<1xui32>
      %sum = "stablehlo.all_reduce"(%own) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids,
          replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (2)2>]>}> ({
      ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
        %c = stablehlo.add %a, %b : tensor<ui32>
        stablehlo.return %c : tensor<ui32>
      }) : (tensor<1xui32>) -> tensor<1xui32>
      sdy.return %own, %sum : tensor<1xui32>, tensor<1xui32>
    } : () -> (tensor<4xui32>, tensor<4xui32>)
    return %rounded, %fused, %ids#0, %ids#1 : tensor<f32>, tensor<4xf32>, tensor<4xui32>, tensor<4xui32>
  }
}
