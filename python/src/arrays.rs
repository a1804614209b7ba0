//! Between NumPy's arrays and hlolift's.

use std::ptr;

use hlolift::{Array, ArrayType, ElementType};
use numpy::npyffi::{self, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::{Error, raise};

pub type NumPy<'py> = Bound<'py, PyUntypedArray>;

/// An array type, with the dtype that stands for its elements.
pub struct Typed {
    pub ty: ArrayType,
    dtype: Py<PyArrayDescr>,
}

pub fn element_named(name: &str) -> PyResult<ElementType> {
    let found = ElementType::ALL.iter().find(|element| element.name() == name);
    found.copied().ok_or_else(|| Error::new_err(format!("`{name}` is no element type")))
}

impl Typed {
    pub fn new(py: Python, ty: ArrayType) -> PyResult<Self> {
        let dtypes = py.import("hlolift._arrays")?.getattr("DTYPES")?;
        let dtype = dtypes.get_item(ty.element.name())?.cast_into::<PyArrayDescr>()?;
        assert_eq!(dtype.itemsize(), ty.element.bytes(), "the table of dtypes is right");
        Ok(Self { ty, dtype: dtype.unbind() })
    }

    /// The object, if compiled code can read it as an array of this type.
    pub fn view<'py>(&self, object: &Bound<'py, PyAny>) -> Option<NumPy<'py>> {
        let array = object.cast_exact::<PyUntypedArray>().ok()?;
        let fits = array.shape() == &self.ty.shape[..]
            && array.dtype().is_equiv_to(self.dtype.bind(object.py()))
            && array.is_c_contiguous()
            && array.is_aligned();
        // SAFETY: it has this type, and is dense.
        (fits && self.ty.element.is_canonical(unsafe { self.bytes(array) })).then(|| array.clone())
    }

    /// A new array, which must be filled before anything reads it.
    pub fn allocate<'py>(&self, py: Python<'py>) -> PyResult<NumPy<'py>> {
        let (dtype, shape) = (self.dtype.bind(py).clone().into_dtype_ptr(), &self.ty.shape);
        // SAFETY: sizes are within the limits, so they are the same as `npy_intp`, and NumPy only reads them. It takes
        // over the reference to the dtype, and returns a new array or null.
        unsafe {
            let class = npyffi::get_type_object(py, npyffi::NpyTypes::PyArray_Type);
            let (rank, sizes) = (shape.len() as i32, shape.as_ptr().cast::<npy_intp>().cast_mut());
            let (strides, data, base) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            let array = PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, rank, sizes, strides, data, 0, base);
            Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
        }
    }

    /// # Safety
    /// The array is dense and has this type. As with any of NumPy's own functions, the user must keep other threads from
    /// changing it meanwhile.
    pub unsafe fn bytes<'a>(&self, array: &'a NumPy) -> &'a [u8] {
        // SAFETY: the caller vouches for it.
        unsafe { &*self.memory(array) }
    }

    /// # Safety
    /// The array is from [`Typed::allocate`], and nothing else has it.
    #[expect(clippy::mut_from_ref, reason = "Python's objects are always shared")]
    pub unsafe fn bytes_mut<'a>(&self, array: &'a NumPy) -> &'a mut [u8] {
        // SAFETY: the caller vouches for it.
        unsafe { &mut *self.memory(array) }
    }

    fn memory(&self, array: &NumPy) -> *mut [u8] {
        // SAFETY: it is an array, and even an empty one has a pointer to its data.
        let data = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data };
        ptr::slice_from_raw_parts_mut(data.cast(), self.ty.bytes())
    }

    /// The bytes of an object that must be an array of this type.
    pub fn read<T>(&self, object: &Bound<PyAny>, reader: impl FnOnce(&[u8]) -> T) -> PyResult<T> {
        let array = self.view(object).ok_or_else(|| Error::new_err(format!("expected a dense array {}", self.ty)))?;
        // SAFETY: a view has this type.
        Ok(reader(unsafe { self.bytes(&array) }))
    }

    pub fn copy_of<'py>(&self, py: Python<'py>, bytes: &[u8]) -> PyResult<NumPy<'py>> {
        let array = self.allocate(py)?;
        // SAFETY: it is new.
        unsafe { self.bytes_mut(&array) }.copy_from_slice(bytes);
        Ok(array)
    }
}

/// A copy of an array that `_arrays.dense` has made.
pub fn from_numpy(object: &Bound<PyAny>) -> PyResult<Array> {
    let (py, array) = (object.py(), object.cast::<PyUntypedArray>()?);
    let name: String = py.import("hlolift._arrays")?.call_method1("element_of", (array.dtype(),))?.extract()?;
    let typed = Typed::new(py, ArrayType::new(element_named(&name)?, array.shape()))?;
    Array::from_bytes(typed.ty.element, array.shape(), typed.read(object, <[u8]>::to_vec)?).map_err(raise)
}

pub fn to_numpy<'py>(py: Python<'py>, array: &Array) -> PyResult<NumPy<'py>> {
    Typed::new(py, array.ty().clone())?.copy_of(py, array.bytes())
}
