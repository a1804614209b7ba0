//! Buffers: dense, row-major arrays in the host's memory. A type under 8 bits takes a byte for each element.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlolift::ArrayType;

use crate::abi::{Out, Query, Slice, Struct};
use crate::client::{Client, Device};
use crate::error::{Event, READY, Result, invalid, unimplemented};
use crate::layout::{MemoryLayout, copy_strided, row_major};
use crate::shape::Shape;
use crate::storage::{Release, Storage};

pub struct Buffer {
    pub shape: Arc<Shape>,
    device: &'static Device,
    contents: Mutex<Contents>,
}

struct Contents {
    /// `None` once it is deleted or donated.
    storage: Option<Arc<Storage>>,
    /// One for each view that a caller holds, such as a NumPy array.
    views: Vec<Arc<Storage>>,
}

impl Buffer {
    pub fn new(shape: Arc<Shape>, device: &'static Device, storage: Storage) -> Box<Self> {
        let contents = Contents { storage: Some(Arc::new(storage)), views: Vec::new() };
        Box::new(Self { shape, device, contents: Mutex::new(contents) })
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn storage(&self) -> Result<Arc<Storage>> {
        self.contents().storage.clone().map_or_else(|| invalid("the buffer has been deleted or donated"), Ok)
    }

    /// Deletes it, unless a caller has a view of it.
    pub fn donate(&self) {
        let mut contents = self.contents();
        if contents.views.is_empty() {
            contents.storage = None;
        }
    }
}

fn place(device: Option<&'static Device>, memory: Option<&'static Device>) -> Result<&'static Device> {
    memory.or(device).map_or_else(|| invalid("a buffer needs a device or a memory"), Ok)
}

fn require_row_major(layout: Option<&Struct<MemoryLayout>>, ty: &ArrayType) -> Result<()> {
    let strides = layout.map(|layout| layout.fields.strides(ty)).transpose()?;
    let differs = |((a, b), &size): ((&i64, i64), &usize)| *a != b && size > 1;
    match strides.is_some_and(|strides| strides.iter().zip(row_major(ty)).zip(&ty.shape).any(differs)) {
        true if ty.count() > 0 => unimplemented("a layout on the device that is not row-major"),
        _ => Ok(()),
    }
}

#[repr(C)]
pub struct FromHost<'a> {
    client: &'a Client,
    data: *const u8,
    element: i32,
    dimensions: Slice<'a, i64>,
    strides: Slice<'a, i64>,
    semantics: i32,
    device: Option<&'static Device>,
    memory: Option<&'static Device>,
    layout: Option<&'a Struct<MemoryLayout<'a>>>,
    done: Out<&'static Event>,
    buffer: Out<Box<Buffer>>,
}

pub fn from_host(arguments: &mut FromHost) -> Result<()> {
    let shape = Shape::from_api(arguments.element, arguments.dimensions.get())?;
    let (ty, dense) = (&shape.ty, row_major(&shape.ty));
    require_row_major(arguments.layout, ty)?;
    let strides = Some(arguments.strides.get()).filter(|strides| !strides.is_empty()).unwrap_or(&dense);
    if strides.len() != ty.rank() {
        return invalid(format!("{ty} cannot have {} strides", strides.len()));
    }
    let mut storage = Storage::uninitialised(ty.bytes())?;
    // SAFETY: the caller has such an array there, and the storage has room for it.
    unsafe { copy_strided(ty, (arguments.data, strides), (storage.bytes_mut().as_mut_ptr(), &dense)) };
    ty.element.canonicalise(storage.bytes_mut());
    arguments.buffer.set(Buffer::new(shape.into(), place(arguments.device, arguments.memory)?, storage))?;
    arguments.done.set(&READY)
}

#[repr(C)]
pub struct CreateView<'a> {
    client: &'a Client,
    data: *mut u8,
    dimensions: Slice<'a, i64>,
    element: i32,
    layout: Option<&'a Struct<MemoryLayout<'a>>>,
    device: Option<&'static Device>,
    release: Option<Release>,
    user: *mut c_void,
    stream: isize,
    buffer: Out<Box<Buffer>>,
    memory: Option<&'static Device>,
}

pub fn create_view(arguments: &mut CreateView) -> Result<()> {
    let shape = Shape::from_api(arguments.element, arguments.dimensions.get())?;
    let (ty, device) = (&shape.ty, place(arguments.device, arguments.memory)?);
    require_row_major(arguments.layout, ty)?;
    let start = NonNull::new(arguments.data).unwrap_or(NonNull::dangling());
    // SAFETY: the caller has such an array there until it is released, and does not change a buffer.
    let mut storage = unsafe { Storage::borrowed(start, ty.bytes(), arguments.release, arguments.user) };
    if ty.element.bits() < 8 || !start.addr().get().is_multiple_of(ty.element.bytes()) {
        storage = Storage::copy_of(storage.bytes())?;
        ty.element.canonicalise(storage.bytes_mut());
    }
    arguments.buffer.set(Buffer::new(shape.into(), device, storage))
}

#[repr(C)]
pub struct ToHost<'a> {
    buffer: &'a Buffer,
    layout: Option<&'a Struct<MemoryLayout<'a>>>,
    /// Null to ask for the size.
    destination: *mut u8,
    size: usize,
    done: Out<Option<&'static Event>>,
}

pub fn to_host(arguments: &mut ToHost) -> Result<()> {
    let (storage, ty) = (arguments.buffer.storage()?, &arguments.buffer.shape.ty);
    if arguments.destination.is_null() {
        arguments.size = ty.bytes();
        return arguments.done.set((ty.bytes() == 0).then_some(&READY));
    }
    if arguments.size < ty.bytes() {
        return invalid(format!("{ty} does not fit into {} bytes", arguments.size));
    }
    let dense = row_major(ty);
    let strides = arguments.layout.map_or_else(|| Ok(dense.clone()), |layout| layout.fields.strides(ty))?;
    // SAFETY: the storage holds the array, and the caller has room for it in its layout.
    unsafe { copy_strided(ty, (storage.bytes().as_ptr(), &dense), (arguments.destination, &strides)) };
    arguments.done.set(Some(&READY))
}

#[repr(C)]
pub struct CopyTo<'a> {
    buffer: &'a Buffer,
    device: &'static Device,
    copy: Out<Box<Buffer>>,
}

pub fn copy_to(CopyTo { buffer, device, copy }: &mut CopyTo) -> Result<()> {
    copy.set(Buffer::new(buffer.shape.clone(), device, Storage::copy_of(buffer.storage()?.bytes())?))
}

pub fn element_type(query: &mut Query<Buffer, i32>) -> Result<()> {
    query.answer.set(query.of.shape.code)
}

pub fn dimensions<'a>(query: &mut Query<'a, Buffer, Slice<'a, i64>>) -> Result<()> {
    query.answer.set(query.of.shape.dimensions[..].into())
}

pub fn dynamic_dimensions(query: &mut Query<Buffer, Slice<usize>>) -> Result<()> {
    query.answer.set([][..].into())
}

pub fn size(query: &mut Query<Buffer, usize>) -> Result<()> {
    query.answer.set(query.of.shape.ty.bytes())
}

pub fn device(query: &mut Query<Buffer, &'static Device>) -> Result<()> {
    query.answer.set(query.of.device)
}

pub fn delete(buffer: &mut &Buffer) -> Result<()> {
    // A caller's release may come back here, so the lock goes first.
    let storage = buffer.contents().storage.take();
    drop(storage);
    Ok(())
}

pub fn is_deleted(query: &mut Query<Buffer, bool>) -> Result<()> {
    query.answer.set(query.of.contents().storage.is_none())
}

pub fn ready_event(query: &mut Query<Buffer, &'static Event>) -> Result<()> {
    query.answer.set(&READY)
}

pub fn address(query: &mut Query<Buffer, *const u8>) -> Result<()> {
    query.answer.set(query.of.storage()?.bytes().as_ptr())
}

pub fn add_view(buffer: &mut &Buffer) -> Result<()> {
    let storage = buffer.storage()?;
    buffer.contents().views.push(storage);
    Ok(())
}

pub fn remove_view(buffer: &mut &Buffer) -> Result<()> {
    let view = buffer.contents().views.pop();
    view.map_or_else(|| invalid("the buffer has no external reference"), |_| Ok(()))
}
