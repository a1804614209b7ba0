//! The fields that the plugin needs of XLA's messages, by their numbers in `compile_options.proto` and `xla_data.proto`.

use std::collections::HashMap;

use hlolift::{ArrayType, Shards};
use prost::Message;

#[derive(Message)]
pub struct CompileOptions {
    #[prost(bool, tag = 2)]
    pub parameter_is_tupled_arguments: bool,
    #[prost(message, optional, tag = 3)]
    pub executable_build_options: Option<BuildOptions>,
    #[prost(map = "string, message", tag = 7)]
    pub env_option_overrides: HashMap<String, OptionOverride>,
}

#[derive(Message)]
pub struct BuildOptions {
    #[prost(message, optional, tag = 9)]
    pub device_assignment: Option<DeviceAssignment>,
}

#[derive(PartialEq, Message)]
pub struct OptionOverride {
    #[prost(int64, tag = 3)]
    pub int_field: i64,
}

#[derive(Message)]
pub struct DeviceAssignment {
    #[prost(int32, tag = 1)]
    pub replica_count: i32,
    #[prost(int32, tag = 2)]
    pub computation_count: i32,
    /// One for each partition.
    #[prost(message, repeated, tag = 3)]
    pub computation_devices: Vec<ComputationDevice>,
}

#[derive(Message)]
pub struct ComputationDevice {
    #[prost(int64, repeated, tag = 1)]
    pub replica_device_ids: Vec<i64>,
}

/// By default, every device holds the whole array.
#[derive(Message)]
pub struct OpSharding {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(int64, repeated, tag = 3)]
    tile_assignment_dimensions: Vec<i64>,
    #[prost(int64, repeated, tag = 4)]
    tile_assignment_devices: Vec<i64>,
    #[prost(bool, tag = 6)]
    replicate_on_last_tile_dim: bool,
}

/// `OpSharding::OTHER`.
const TILED: i32 = 3;

impl OpSharding {
    pub fn of(shards: &Shards, shard: &ArrayType, devices: usize) -> Self {
        let whole = shards.whole();
        let parts = |(&all, &own): (&usize, &usize)| all.checked_div(own).unwrap_or(1) as i64;
        let mut tiles: Vec<i64> = whole.shape.iter().zip(&shard.shape).map(parts).collect();
        let count: i64 = tiles.iter().product();
        // A stack of the devices' own arrays has no cut that the caller would see.
        if whole.rank() != shard.rank() || count == 1 {
            return Self::default();
        }
        let mut order: Vec<i64> = (0..devices as i64).collect();
        order.sort_by_cached_key(|&device| shards.start(device as usize));
        let copies = Some(devices as i64 / count).filter(|&copies| copies > 1);
        tiles.extend(copies);
        Self {
            kind: TILED,
            tile_assignment_dimensions: tiles,
            tile_assignment_devices: order,
            replicate_on_last_tile_dim: copies.is_some(),
        }
    }
}
