//! `ndarray`'s arrays and views as arguments and results, without a copy.

use ndarray::{ArrayBase, Data, DataMut, Dimension};

use crate::{Element, Error, Input, Output, Result};

fn not_row_major() -> Error {
    Error::invalid("the array is not dense and row-major; `as_standard_layout` makes one that is")
}

/// Needs the `ndarray` feature. A call checks the whole shape.
///
/// ```
/// use hlolift::{Options, Program};
///
/// let text = "ENTRY main { x = f32[2,3] parameter(0)  ROOT y = f32[3,2] transpose(x), dimensions={1,0} }";
/// let function = Program::from_text(text).compile(&Options::native())?.load()?;
/// let (x, mut y) = (ndarray::array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]], ndarray::Array2::<f32>::zeros((3, 2)));
/// function.instance(1)?.call(&[(&x).try_into()?], &mut [(&mut y).try_into()?])?;
/// assert_eq!(y, x.t());
/// # Ok::<(), hlolift::Error>(())
/// ```
impl<'a, S: Data<Elem: Element>, D: Dimension> TryFrom<&'a ArrayBase<S, D>> for Input<'a> {
    type Error = Error;

    fn try_from(array: &'a ArrayBase<S, D>) -> Result<Self> {
        Ok(Input { shape: Some(array.shape()), ..array.as_slice().ok_or_else(not_row_major)?.into() })
    }
}

/// Needs the `ndarray` feature. A call checks the whole shape.
impl<'a, S: DataMut<Elem: Element>, D: Dimension> TryFrom<&'a mut ArrayBase<S, D>> for Output<'a> {
    type Error = Error;

    fn try_from(array: &'a mut ArrayBase<S, D>) -> Result<Self> {
        let shape = Some(array.shape().into());
        Ok(Output { shape, ..array.as_slice_mut().ok_or_else(not_row_major)?.into() })
    }
}
