//! The client and its devices. Each device has one memory, and one object stands for it, its memory and its description.

use std::ffi::c_void;
use std::sync::{LazyLock, OnceLock};

use hlolift::Executor;

use crate::abi::{Out, Query, Slice, Struct};
use crate::error::{Result, invalid};

/// JAX picks its lowering rules by this, and those for a CPU are the right ones.
const PLATFORM: &str = "cpu";
const VERSION: &str = concat!("hlolift ", env!("CARGO_PKG_VERSION"));
pub const MEMORY_KIND: &str = "device";
const MOST_DEVICES: i64 = 1024;

/// The threads and arenas of all programs that run on one device.
pub static EXECUTOR: LazyLock<Executor> = LazyLock::new(|| Executor::new(0));

pub struct Client {
    pub devices: Vec<&'static Device>,
}

#[repr(C)]
pub struct Device {
    /// A memory starts with a table of methods, which may be null.
    methods: usize,
    pub id: i32,
    name: String,
    /// For lists of one.
    itself: OnceLock<&'static Device>,
}

impl Device {
    /// Buffers may outlive their client, so the devices last as long as the process.
    fn first(count: usize) -> Vec<&'static Self> {
        static ALL: [OnceLock<Device>; MOST_DEVICES as usize] = [const { OnceLock::new() }; _];
        let device = |(id, slot): (i32, &'static OnceLock<Self>)| {
            let name = format!("HloliftDevice(id={id})");
            let device = slot.get_or_init(|| Self { methods: 0, id, name, itself: OnceLock::new() });
            *device.itself.get_or_init(|| device)
        };
        (0..).zip(&ALL[..count]).map(device).collect()
    }
}

impl Client {
    pub fn device(&self, id: i64) -> Result<&'static Device> {
        match usize::try_from(id).ok().and_then(|id| self.devices.get(id)) {
            Some(device) => Ok(device),
            None => invalid(format!("there is no device {id}, as the client has {}", self.devices.len())),
        }
    }
}

/// `PJRT_NamedValue`.
#[repr(C)]
pub struct NamedValue<'a> {
    name: Slice<'a, u8>,
    ty: i32,
    value: Value,
    length: usize,
}

#[repr(C)]
union Value {
    integer: i64,
    integers: *const i64,
}

const INTEGER: i32 = 1;
const INTEGERS: i32 = 2;

/// The versions of StableHLO that a client may write.
pub fn plugin_attributes(answer: &mut Out<Slice<Struct<NamedValue>>>) -> Result<()> {
    struct Attributes([Struct<NamedValue<'static>>; 2]);
    // SAFETY: their pointers lead to constants.
    unsafe impl Send for Attributes {}
    // SAFETY: as above.
    unsafe impl Sync for Attributes {}
    static ATTRIBUTES: LazyLock<Attributes> = LazyLock::new(|| {
        let version = |name: &'static str, numbers: &'static [i64; 3]| {
            let value = Value { integers: numbers.as_ptr() };
            Struct::new(NamedValue { name: name.into(), ty: INTEGERS, value, length: numbers.len() })
        };
        Attributes([
            version("stablehlo_current_version", &[1, 25, 0]),
            version("stablehlo_minimum_version", &[0, 9, 0]),
        ])
    });
    answer.set(ATTRIBUTES.0[..].into())
}

#[repr(C)]
pub struct Create<'a> {
    options: Slice<'a, Struct<NamedValue<'a>>>,
    key_value_store: [*const c_void; 4],
    client: Out<Box<Client>>,
}

pub fn create(Create { options, client, .. }: &mut Create) -> Result<()> {
    let mut count = 1;
    for option in options.get().iter().map(|option| &option.fields) {
        if option.name.get() == b"cpu_device_count" && option.ty == INTEGER {
            // SAFETY: the type says which field is set.
            count = unsafe { option.value.integer };
        }
    }
    if !(1..=MOST_DEVICES).contains(&count) {
        return invalid(format!("cpu_device_count is {count}, but must be from 1 to {MOST_DEVICES}"));
    }
    client.set(Box::new(Client { devices: Device::first(count as usize) }))
}

pub fn platform<H>(query: &mut Query<H, Slice<u8>>) -> Result<()> {
    query.answer.set(PLATFORM.into())
}

pub fn version(query: &mut Query<Client, Slice<u8>>) -> Result<()> {
    query.answer.set(VERSION.into())
}

pub fn zero<H>(query: &mut Query<H, i32>) -> Result<()> {
    query.answer.set(0)
}

pub fn yes<H>(query: &mut Query<H, bool>) -> Result<()> {
    query.answer.set(true)
}

pub fn devices<'a>(query: &mut Query<'a, Client, Slice<'a, &'static Device>>) -> Result<()> {
    query.answer.set(query.of.devices[..].into())
}

#[repr(C)]
pub struct LookUp<'a> {
    client: &'a Client,
    id: i32,
    device: Out<&'static Device>,
}

pub fn look_up(LookUp { client, id, device }: &mut LookUp) -> Result<()> {
    device.set(client.device((*id).into())?)
}

#[repr(C)]
pub struct DefaultAssignment<'a> {
    client: &'a Client,
    replicas: i32,
    partitions: i32,
    length: usize,
    devices: *mut i32,
}

pub fn default_assignment(arguments: &mut DefaultAssignment) -> Result<()> {
    let count = i64::from(arguments.replicas) * i64::from(arguments.partitions);
    for id in 0..count.min(arguments.length as i64) {
        let device = arguments.client.device(id)?;
        // SAFETY: the caller has room for `length` of them.
        unsafe { arguments.devices.add(id as usize).write(device.id) };
    }
    Ok(())
}

pub fn id(query: &mut Query<Device, i32>) -> Result<()> {
    query.answer.set(query.of.id)
}

pub fn name<'a>(query: &mut Query<'a, Device, Slice<'a, u8>>) -> Result<()> {
    query.answer.set(query.of.name.as_str().into())
}

pub fn itself<'a>(query: &mut Query<'a, Device, &'a Device>) -> Result<()> {
    query.answer.set(query.of)
}

pub fn only_itself<'a>(query: &mut Query<'a, Device, Slice<'a, &'static Device>>) -> Result<()> {
    query.answer.set(query.of.itself.get().map_or(&[][..], std::slice::from_ref).into())
}

pub fn memory_kind(query: &mut Query<Device, Slice<u8>>) -> Result<()> {
    query.answer.set(MEMORY_KIND.into())
}

/// A list of none, whichever of its length and its start comes first.
pub fn no_description_attributes(query: &mut Query<Device, [usize; 2]>) -> Result<()> {
    query.answer.set([0; 2])
}

/// A list, its owner, and what frees that.
#[repr(C)]
pub struct OwnedAttributes([usize; 3], extern "C" fn(usize));

pub fn no_attributes(query: &mut Query<Device, OwnedAttributes>) -> Result<()> {
    extern "C" fn free(_: usize) {}
    query.answer.set(OwnedAttributes([0; 3], free))
}
