//! Compiling, and what can be asked of an executable. One handle serves as `PJRT_Executable` and as a loaded one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hlolift::{ArrayType, Function, Options, Program, Shards};
use prost::Message;

use crate::abi::{Out, Query, Serialized, Slice, StringList, Strings, Struct};
use crate::callbacks::{Answer, Callbacks};
use crate::client::{Client, Device, MEMORY_KIND};
use crate::error::{Result, invalid, unimplemented};
use crate::layout::Layout;
use crate::protos::{CompileOptions, ComputationDevice, DeviceAssignment, OpSharding};
use crate::shape::Shape;

pub type Handle = Arc<Executable>;

pub struct Executable {
    pub function: Function,
    pub callbacks: Option<Answer>,
    /// In the order of hlolift's numbers: by replica, and then by partition.
    pub devices: Vec<&'static Device>,
    pub parameters: Arrays,
    pub outputs: Arrays,
    logical_ids: Vec<[i32; 2]>,
    assignment: DeviceAssignment,
    /// As they came.
    options: Vec<u8>,
    arena_bytes: usize,
    is_deleted: AtomicBool,
}

/// The parameters or the outputs on one device, with their tokens, and the lists that the API gives of them.
pub struct Arrays {
    pub shapes: Vec<Arc<Shape>>,
    codes: Vec<i32>,
    dimensions: Vec<i64>,
    ranks: Vec<usize>,
    #[expect(clippy::vec_box, reason = "the API takes a list of pointers")]
    layouts: Vec<Box<Layout>>,
    memory_kinds: Strings,
    shardings: Strings,
}

impl Arrays {
    fn new<'a>(
        types: impl Iterator<Item = &'a ArrayType>,
        shards: &[Shards],
        tokens: &[usize],
        devices: usize,
    ) -> Self {
        let sharding = |i, ty| shards.get(i).map_or_else(OpSharding::default, |s| OpSharding::of(s, ty, devices));
        let mut arrays: Vec<_> = types.enumerate().map(|(i, ty)| (Shape::of(ty), sharding(i, ty))).collect();
        tokens.iter().for_each(|&position| arrays.insert(position, (Shape::token(), OpSharding::default())));
        let (shapes, shardings): (Vec<_>, _) =
            arrays.into_iter().map(|(shape, sharding)| (Arc::new(shape), sharding.encode_to_vec())).unzip();
        let ranks: Vec<_> = shapes.iter().map(|shape| shape.dimensions.len()).collect();
        Self {
            codes: shapes.iter().map(|shape| shape.code).collect(),
            dimensions: shapes.iter().flat_map(|shape| shape.dimensions.clone()).collect(),
            layouts: ranks.iter().map(|&rank| Box::new(Layout(rank))).collect(),
            memory_kinds: Strings::new(vec![MEMORY_KIND.into(); shapes.len()]),
            shardings: Strings::new(shardings),
            ranks,
            shapes,
        }
    }

    fn bytes(&self) -> i64 {
        self.shapes.iter().map(|shape| shape.ty.bytes() as i64).sum()
    }
}

/// `PJRT_Program`.
#[repr(C)]
struct Code<'a> {
    bytes: Slice<'a, u8>,
    format: Slice<'a, u8>,
}

#[repr(C)]
pub struct Compile<'a> {
    client: &'a Client,
    program: &'a Struct<Code<'a>>,
    options: Slice<'a, u8>,
    executable: Out<Box<Handle>>,
}

pub fn compile(Compile { client, program, options, executable }: &mut Compile) -> Result<()> {
    let decoded =
        CompileOptions::decode(options.get()).or_else(|fault| invalid(format!("compile options: {fault}")))?;
    if program.fields.format.get() != b"mlir" {
        return unimplemented("programs in any format but `mlir`");
    } else if decoded.parameter_is_tupled_arguments {
        return unimplemented("arguments in a tuple");
    }
    let on_first_device = || DeviceAssignment {
        replica_count: 1,
        computation_count: 1,
        computation_devices: vec![ComputationDevice { replica_device_ids: vec![0] }],
    };
    let assignment = decoded.executable_build_options.and_then(|build| build.device_assignment);
    let assignment = assignment.unwrap_or_else(on_first_device);
    let (mut devices, mut logical_ids) = (Vec::new(), Vec::new());
    for replica in 0..assignment.replica_count {
        for (partition, ids) in (0..).zip(&assignment.computation_devices) {
            devices.push(client.device(ids.replica_device_ids.get(replica as usize).copied().unwrap_or(-1))?);
            logical_ids.push([replica, partition]);
        }
    }

    let mut settings = Options::native();
    (settings.name, settings.split_annotated) = (Some("program".to_owned()), Some(true));
    let compiled = Program::from_reader(program.fields.bytes.get(), "program")?.compile(&settings)?;
    let (signature, count) = (compiled.signature(), devices.len());
    if count == 0 || ![1, count].contains(&signature.devices) {
        return invalid(format!("the program is for {} devices, but is assigned {count}", signature.devices));
    } else if signature.parameters.iter().any(|parameter| parameter.size_of.is_some())
        || signature.result_sizes.iter().any(Option::is_some)
    {
        return unimplemented("bounded dimensions in a program's parameters or results");
    }
    let parameters = signature.parameters.iter().filter(|parameter| !parameter.is_seed).map(|parameter| &parameter.ty);
    let mut outputs = Arrays::new(signature.results.iter(), &signature.result_shards, &signature.token_results, count);
    // XLA gives an empty tuple one sharding.
    if outputs.shapes.is_empty() {
        outputs.shardings = Strings::new(vec![OpSharding::default().encode_to_vec()]);
    }
    let offer = decoded.env_option_overrides.get(Callbacks::OPTION);
    executable.set(Box::new(Arc::new(Executable {
        function: compiled.load()?,
        callbacks: offer.and_then(|number| Callbacks::numbered(number.int_field)),
        parameters: Arrays::new(parameters, &signature.parameter_shards, &signature.token_arguments, count),
        outputs,
        devices,
        logical_ids,
        assignment,
        options: options.get().to_vec(),
        arena_bytes: compiled.arena_bytes(),
        is_deleted: AtomicBool::new(false),
    })))
}

pub fn share(query: &mut Query<Handle, Box<Handle>>) -> Result<()> {
    query.answer.set(Box::new(query.of.clone()))
}

pub fn delete(executable: &mut &Handle) -> Result<()> {
    executable.is_deleted.store(true, Ordering::Relaxed);
    Ok(())
}

pub fn is_deleted(query: &mut Query<Handle, bool>) -> Result<()> {
    query.answer.set(query.of.is_deleted.load(Ordering::Relaxed))
}

pub fn name(query: &mut Query<Handle, Slice<u8>>) -> Result<()> {
    query.answer.set("program".into())
}

pub fn replicas(query: &mut Query<Handle, usize>) -> Result<()> {
    query.answer.set(query.of.assignment.replica_count as usize)
}

pub fn partitions(query: &mut Query<Handle, usize>) -> Result<()> {
    query.answer.set(query.of.assignment.computation_devices.len())
}

pub fn devices<'a>(query: &mut Query<'a, Handle, Slice<'a, &'static Device>>) -> Result<()> {
    query.answer.set(query.of.devices[..].into())
}

pub fn logical_ids<'a>(query: &mut Query<'a, Handle, Slice<'a, [i32; 2]>>) -> Result<()> {
    query.answer.set(query.of.logical_ids[..].into())
}

pub fn assignment(query: &mut Query<Handle, Serialized>) -> Result<()> {
    query.answer.set(query.of.assignment.encode_to_vec().into())
}

pub fn options(query: &mut Query<Handle, Serialized>) -> Result<()> {
    query.answer.set(query.of.options.clone().into())
}

/// -1 stands for an unknown size.
pub fn code_size(query: &mut Query<Handle, i64>) -> Result<()> {
    query.answer.set(-1)
}

/// The bytes of code, arguments, outputs, aliases and scratch, and then the same on a host that is no device.
pub fn memory_statistics(query: &mut Query<Handle, [[i64; 5]; 2]>) -> Result<()> {
    let Executable { function, parameters, outputs, arena_bytes, .. } = &**query.of;
    let donated = function.signature().parameters.iter().filter(|parameter| parameter.alias.is_some());
    let aliased = donated.map(|parameter| parameter.ty.bytes() as i64).sum();
    query.answer.set([[0, parameters.bytes(), outputs.bytes(), aliased, *arena_bytes as i64], [0; 5]])
}

pub fn output_count(query: &mut Query<Handle, usize>) -> Result<()> {
    query.answer.set(query.of.outputs.shapes.len())
}

pub fn output_types<'a>(query: &mut Query<'a, Handle, Slice<'a, i32>>) -> Result<()> {
    query.answer.set(query.of.outputs.codes[..].into())
}

/// The number of arrays, all their dimensions in a row, and their ranks.
#[repr(C)]
pub struct Dimensions(usize, *const i64, *const usize);

pub fn output_dimensions(query: &mut Query<Handle, Dimensions>) -> Result<()> {
    let Arrays { dimensions, ranks, .. } = &query.of.outputs;
    query.answer.set(Dimensions(ranks.len(), dimensions.as_ptr(), ranks.as_ptr()))
}

/// Which side of an executable a function is about.
pub const PARAMETERS: bool = false;
pub const OUTPUTS: bool = true;

fn side<const SIDE: bool>(executable: &Executable) -> &Arrays {
    if SIDE == OUTPUTS { &executable.outputs } else { &executable.parameters }
}

pub fn memory_kinds<const SIDE: bool>(query: &mut Query<Handle, StringList>) -> Result<()> {
    query.answer.set(side::<SIDE>(query.of).memory_kinds.list())
}

pub fn shardings<const SIDE: bool>(query: &mut Query<Handle, StringList>) -> Result<()> {
    query.answer.set(side::<SIDE>(query.of).shardings.list())
}

#[repr(C)]
pub struct Layouts(usize, *const Box<Layout>);

pub fn layouts<const SIDE: bool>(query: &mut Query<Handle, Layouts>) -> Result<()> {
    let layouts = &side::<SIDE>(query.of).layouts;
    query.answer.set(Layouts(layouts.len(), layouts.as_ptr()))
}
