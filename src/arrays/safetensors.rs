//! `.safetensors` files, whose arrays are never copied.

use hlolift_frontend::{Literal, Storage};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::checked_type;
use super::entry::Contents;
use crate::{Array, ElementType, Error, Result};

/// The format's E4M3 is the one without infinities. Its types under 8 bits are packed, as ours are not.
const TYPES: [(Dtype, ElementType); 19] = [
    (Dtype::BOOL, ElementType::Pred),
    (Dtype::I8, ElementType::S8),
    (Dtype::I16, ElementType::S16),
    (Dtype::I32, ElementType::S32),
    (Dtype::I64, ElementType::S64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F8_E4M3, ElementType::F8E4M3Fn),
    (Dtype::F8_E4M3FNUZ, ElementType::F8E4M3Fnuz),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, ElementType::F8E5M2Fnuz),
    (Dtype::F8_E8M0, ElementType::F8E8M0Fnu),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::Bf16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
];

fn refused(cause: safetensors::SafeTensorError) -> Error {
    Error::invalid(cause.to_string())
}

pub(super) fn read(storage: &Storage) -> Result<Vec<(Option<String>, Contents)>> {
    // This checks that each array has the bytes of its shape, and that together they fill the file.
    let (header_bytes, metadata) = SafeTensors::read_metadata((**storage).as_ref()).map_err(refused)?;
    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let mut arrays = Vec::new();
    for (name, info) in tensors {
        let range = 8 + header_bytes + info.data_offsets.0..8 + header_bytes + info.data_offsets.1;
        let contents = match TYPES.iter().find(|(dtype, _)| *dtype == info.dtype) {
            Some(&(_, element)) => {
                Contents::Typed(Literal::shared(checked_type(element, &info.shape)?, storage.clone(), range))
            }
            None => Contents::Foreign(info.dtype.to_string()),
        };
        arrays.push((Some(name), contents));
    }
    Ok(arrays)
}

pub(super) fn serialise(arrays: &[Array]) -> Result<Vec<u8>> {
    let mut views = Vec::new();
    for (number, array) in arrays.iter().enumerate() {
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, element)| *element == array.ty().element) else {
            return Err(Error::invalid(format!("a .safetensors file cannot hold {}; write .npz", array.ty())));
        };
        views.push((
            format!("arr_{number}"),
            TensorView::new(dtype, array.ty().shape.to_vec(), array.bytes()).map_err(refused)?,
        ));
    }
    safetensors::serialize(views, None).map_err(refused)
}
