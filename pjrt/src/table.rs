//! `PJRT_Api`: the table of functions, and its extensions.

use std::ffi::c_void;
use std::sync::LazyLock;

use crate::abi::{Entry, Struct, destroy, do_nothing, entry};
use crate::buffer::{self, Buffer};
use crate::client::{self, Client, Device};
use crate::error::{self, Error, unimplemented};
use crate::executable::{self, Handle, OUTPUTS, PARAMETERS};
use crate::execute;
use crate::layout::{self, Layout};

const VERSION: [i32; 2] = [0, 115];
const FUNCTIONS: usize = 138;

/// The function in a place of the table. Each has the name of its field, less `PJRT_`.
fn function(place: usize) -> Entry {
    match place {
        0 => entry!(destroy::<Error>),                         // Error_Destroy
        1 => entry!(error::message),                           // Error_Message
        2 => entry!(error::code),                              // Error_GetCode
        3 => entry!(do_nothing),                               // Plugin_Initialize
        4 => entry!(client::plugin_attributes),                // Plugin_Attributes
        5 => entry!(do_nothing),                               // Event_Destroy
        6 => entry!(error::is_ready),                          // Event_IsReady
        7 => entry!(do_nothing),                               // Event_Error
        8 => entry!(do_nothing),                               // Event_Await
        9 => entry!(error::on_ready),                          // Event_OnReady
        10 => entry!(client::create),                          // Client_Create
        11 => entry!(destroy::<Client>),                       // Client_Destroy
        12 => entry!(client::platform::<Client>),              // Client_PlatformName
        13 => entry!(client::zero::<Client>),                  // Client_ProcessIndex
        14 => entry!(client::version),                         // Client_PlatformVersion
        15 => entry!(client::devices),                         // Client_Devices
        16 => entry!(client::devices),                         // Client_AddressableDevices
        17 => entry!(client::look_up),                         // Client_LookupDevice
        18 => entry!(client::look_up),                         // Client_LookupAddressableDevice
        19 => entry!(client::devices),                         // Client_AddressableMemories
        20 => entry!(executable::compile),                     // Client_Compile
        21 => entry!(client::default_assignment),              // Client_DefaultDeviceAssignment
        22 => entry!(buffer::from_host),                       // Client_BufferFromHostBuffer
        23 => entry!(client::id),                              // DeviceDescription_Id
        24 => entry!(client::zero::<Device>),                  // DeviceDescription_ProcessIndex
        25 => entry!(client::no_description_attributes),       // DeviceDescription_Attributes
        26 => entry!(client::platform::<Device>),              // DeviceDescription_Kind
        27 => entry!(client::name),                            // DeviceDescription_DebugString
        28 => entry!(client::name),                            // DeviceDescription_ToString
        29 => entry!(client::itself),                          // Device_GetDescription
        30 => entry!(client::yes::<Device>),                   // Device_IsAddressable
        31 => entry!(client::id),                              // Device_LocalHardwareId
        32 => entry!(client::only_itself),                     // Device_AddressableMemories
        33 => entry!(client::itself),                          // Device_DefaultMemory
        35 => entry!(client::id),                              // Memory_Id
        36 => entry!(client::memory_kind),                     // Memory_Kind
        37 => entry!(client::name),                            // Memory_DebugString
        38 => entry!(client::name),                            // Memory_ToString
        39 => entry!(client::only_itself),                     // Memory_AddressableByDevices
        40 => entry!(destroy::<Handle>),                       // Executable_Destroy
        41 => entry!(executable::name),                        // Executable_Name
        42 => entry!(executable::replicas),                    // Executable_NumReplicas
        43 => entry!(executable::partitions),                  // Executable_NumPartitions
        44 => entry!(executable::output_count),                // Executable_NumOutputs
        45 => entry!(executable::code_size),                   // Executable_SizeOfGeneratedCodeInBytes
        47 => entry!(executable::memory_kinds::<OUTPUTS>),     // Executable_OutputMemoryKinds
        50 => entry!(destroy::<Handle>),                       // LoadedExecutable_Destroy
        51 => entry!(executable::share),                       // LoadedExecutable_GetExecutable
        52 => entry!(executable::devices),                     // LoadedExecutable_AddressableDevices
        53 => entry!(executable::delete),                      // LoadedExecutable_Delete
        54 => entry!(executable::is_deleted),                  // LoadedExecutable_IsDeleted
        55 => entry!(execute::execute),                        // LoadedExecutable_Execute
        58 => entry!(destroy::<Buffer>),                       // Buffer_Destroy
        59 => entry!(buffer::element_type),                    // Buffer_ElementType
        60 => entry!(buffer::dimensions),                      // Buffer_Dimensions
        61 => entry!(buffer::dimensions),                      // Buffer_UnpaddedDimensions
        62 => entry!(buffer::dynamic_dimensions),              // Buffer_DynamicDimensionIndices
        64 => entry!(buffer::size),                            // Buffer_OnDeviceSizeInBytes
        65 => entry!(buffer::device),                          // Buffer_Device
        66 => entry!(buffer::device),                          // Buffer_Memory
        67 => entry!(buffer::delete),                          // Buffer_Delete
        68 => entry!(buffer::is_deleted),                      // Buffer_IsDeleted
        69 => entry!(buffer::copy_to),                         // Buffer_CopyToDevice
        70 => entry!(buffer::to_host),                         // Buffer_ToHostBuffer
        71 => entry!(client::yes::<Buffer>),                   // Buffer_IsOnCpu
        72 => entry!(buffer::ready_event),                     // Buffer_ReadyEvent
        73 => entry!(buffer::address),                         // Buffer_UnsafePointer
        74 => entry!(buffer::add_view),                        // Buffer_IncreaseExternalReferenceCount
        75 => entry!(buffer::remove_view),                     // Buffer_DecreaseExternalReferenceCount
        76 => entry!(buffer::address),                         // Buffer_OpaqueDeviceMemoryDataPointer
        90 => entry!(executable::output_types),                // Executable_OutputElementTypes
        91 => entry!(executable::output_dimensions),           // Executable_OutputDimensions
        92 => entry!(buffer::copy_to),                         // Buffer_CopyToMemory
        93 => entry!(buffer::create_view),                     // Client_CreateViewOfDeviceBuffer
        96 => entry!(executable::memory_statistics),           // Executable_GetCompiledMemoryStats
        97 => entry!(client::zero::<Device>),                  // Memory_Kind_Id
        117 => entry!(executable::assignment),                 // LoadedExecutable_GetDeviceAssignment
        124 => entry!(executable::options),                    // Executable_GetCompileOptions
        128 => entry!(client::no_attributes),                  // Device_GetAttributes
        130 => entry!(executable::logical_ids),                // LoadedExecutable_AddressableDeviceLogicalIds
        132 => entry!(do_nothing),                             // Error_ForEachPayload
        134 => entry!(executable::memory_kinds::<PARAMETERS>), // Executable_ParameterMemoryKinds
        _ => entry!(|_: &mut ()| unimplemented("this function of the PJRT C API")),
    }
}

#[repr(C)]
struct Extension<const N: usize> {
    size: usize,
    kind: i32,
    next: *const c_void,
    functions: [Entry; N],
}

fn extension<const N: usize>(kind: i32, next: *const c_void, functions: [Entry; N]) -> *const c_void {
    Box::into_raw(Box::new(Extension { size: size_of::<Extension<N>>(), kind, next, functions })).cast()
}

const LAYOUTS: i32 = 4;
const SHARDINGS: i32 = 19;

#[repr(C)]
struct Functions {
    version: Struct<[i32; 2]>,
    table: [Entry; FUNCTIONS],
}

#[repr(transparent)]
pub struct Api(Struct<Functions>);

// SAFETY: nothing that it points to ever changes.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

pub static API: LazyLock<Api> = LazyLock::new(|| {
    let shardings = [entry!(executable::shardings::<PARAMETERS>), entry!(executable::shardings::<OUTPUTS>)];
    let layouts = [
        entry!(destroy::<Layout>),
        entry!(layout::serialize),
        entry!(layout::default),
        entry!(layout::of_buffer),
        entry!(layout::default),
        entry!(executable::layouts::<OUTPUTS>),
        entry!(executable::layouts::<PARAMETERS>),
    ];
    let extensions = extension(LAYOUTS, extension(SHARDINGS, std::ptr::null(), shardings), layouts);
    Api(Struct::extended(extensions, Functions { version: Struct::new(VERSION), table: std::array::from_fn(function) }))
});
